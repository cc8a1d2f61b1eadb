"""Applying documents, and deleting workloads."""

from fastapi import APIRouter

from trimtab.changes import intents, ownership
from trimtab.ledger.draft import Draft
from trimtab.model.api.listings import WorkloadRow
from trimtab.model.api.versions import Applied, Deleted
from trimtab.model.records import Tenant, Workload, trace_id

from ..admission.deletion import delete_documents
from ..admission.pruning import Result
from ..admission.submission import TheDocuments, TheOwner, TheSubmission
from ..cluster import Cause, Cluster, TheCluster
from ..http.access import TheCaller, needs
from ..rows import trace_url, workload_row

router = APIRouter()


def _applied(cluster: Cluster, result: Result, owners: dict[str, str | None]) -> Applied:
    """`owners` are those from before, by key."""
    change, record = result
    trace = "" if change in ("unchanged", "deleted") else record.trace
    return {
        "kind": record.spec.kind,
        "tenant": record.tenant if isinstance(record, Workload) else None,
        "name": record.spec.name,
        "change": change,
        "owner": record.owner,
        "taken_over": owners.get(record.key, record.owner) != record.owner,
        "version": 0 if isinstance(record, Tenant) else record.version,
        "trace_id": trace_id(trace),
        "trace_url": trace_url(cluster, trace),
    }


@router.post("/apply")
@needs("write")
async def apply(submission: TheSubmission, cluster: TheCluster, cause: Cause) -> list[Applied]:
    """One transaction takes all the documents, and what is pruned."""

    def change(draft: Draft) -> list[Applied]:
        before = (ownership.record_of(draft.view, document) for document in submission.documents)
        owners = {record.key: record.owner for record in before if record}
        return [_applied(cluster, result, owners) for result in submission.apply(draft, cause)]

    return await cluster.write(change)


@router.post("/delete")
@needs("write")
async def delete_by_file(
    documents: TheDocuments,
    cluster: TheCluster,
    caller: TheCaller,
    owner: TheOwner,
    cause: Cause,
    force: bool = False,
) -> list[Deleted]:
    return await cluster.write(
        lambda draft: delete_documents(draft, caller, documents, None if force else owner, cause)
    )


@router.delete("/workloads/{name:path}")
@needs("write")
async def delete(name: str, cluster: TheCluster, caller: TheCaller, cause: Cause) -> WorkloadRow:
    def change(draft: Draft) -> WorkloadRow:
        workload = caller.find_workload(draft.view, name)
        row = workload_row(draft.view, workload)
        intents.delete_workload(draft, workload, cause)
        return row

    return await cluster.write(change)
