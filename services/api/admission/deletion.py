"""`delete -f`: deleting what some documents name."""

from trimtab.changes import ownership
from trimtab.documents.reading import Document
from trimtab.ledger.draft import Draft
from trimtab.model.api.versions import Deleted
from trimtab.model.errors import Denied
from trimtab.model.reasons import Why
from trimtab.model.spec.workload import WorkloadSpec

from ..http.access import Caller
from .pruning import may_write


def delete_documents(
    draft: Draft, caller: Caller, documents: list[Document], owner: str | None, cause: str = ""
) -> list[Deleted]:
    """It removes as little as pruning does. With `owner`, another owner's work is refused."""
    # By spelling, so that a refusal does not tell what exists.
    if foreign := [document.id for document in documents if not may_write(caller, document)]:
        raise Denied(f"{foreign[0]}: this token may delete only the workloads of the tenant {caller.scope}")
    rows: list[Deleted] = []
    for document in sorted(documents, key=lambda each: not isinstance(each, WorkloadSpec)):
        if record := ownership.record_of(draft.view, document):
            if owner:
                ownership.refuse_another_owners(record, owner, "deletes it anyway")
            ownership.remove(draft, record, Why.deleted_by_file(name=document.id), cause)
        rows.append(
            {
                "kind": document.kind,
                "tenant": document.tenant if isinstance(document, WorkloadSpec) else None,
                "name": document.name,
                "change": "deleted" if record else "absent",
            }
        )
    return rows
