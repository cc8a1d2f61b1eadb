"""Planning a change, and steering a workload's size and versions."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field, StrictInt
from pydantic.json_schema import SkipJsonSchema

from trimtab.changes import versions
from trimtab.changes.secrets import check_secrets
from trimtab.ledger.draft import Draft
from trimtab.model.api.listings import WorkloadRow
from trimtab.model.api.versions import VersionRow
from trimtab.model.errors import Conflict
from trimtab.model.records import Workload
from trimtab.model.strict import Strict
from trimtab.queries.rollouts import awaits_promotion

from ..admission.permissions import admit, insist_on_grants
from ..admission.references import insist_on_backup_secrets, refuse_cycles, refuse_unusable_neighbours
from ..admission.route_owners import claim_routes
from ..cluster import Cause, Cluster, TheCluster
from ..http.access import Caller, TheCaller, needs
from ..plan.document_diff import differences
from ..rows import origin_row, workload_row

router = APIRouter()


class ActionRequest(Strict):
    # The workload's version as the caller last saw it. The action is refused if it has another by now.
    version: Annotated[StrictInt, Field(ge=1)] | None = None
    # The dashboard's, from `stamp_of`.
    stamp: SkipJsonSchema[str | None] = None


def stamp_of(workload: Workload) -> str:
    """What a dialog relies on that can change under one version number."""
    size = None if workload.spec.autoscale else workload.replicas
    return f"{workload.uid} {awaits_promotion(workload)} {size}"


class ScaleRequest(ActionRequest):
    count: StrictInt


class RollbackRequest(ActionRequest):
    to: Annotated[StrictInt, Field(ge=1)] | None = None


async def _steer(
    cluster: Cluster,
    caller: Caller,
    name: str,
    asked: ActionRequest | None,
    intent: Callable[[Draft, Workload], object],
) -> WorkloadRow:
    def change(draft: Draft) -> WorkloadRow:
        workload = caller.find_workload(draft.view, name)
        if asked and asked.version is not None:
            versions.insist_on_version(draft, workload.workload_id, asked.version, "look again")
        if asked and asked.stamp not in (None, stamp_of(workload)):
            raise Conflict(
                f"{workload.workload_id} was scaled, promoted or made anew meanwhile, so look again"
            )
        intent(draft, workload)
        return workload_row(draft.view, draft.view.workloads[workload.workload_id])

    return await cluster.write(change)


@router.post("/workloads/{name:path}/scale")
@needs("write")
async def scale(
    name: str, asked: ScaleRequest, cluster: TheCluster, caller: TheCaller, cause: Cause
) -> WorkloadRow:
    return await _steer(
        cluster, caller, name, asked, partial(versions.scale_workload, count=asked.count, cause=cause)
    )


@router.post("/workloads/{name:path}/restart")
@needs("write")
async def restart(
    name: str, cluster: TheCluster, caller: TheCaller, cause: Cause, asked: ActionRequest | None = None
) -> WorkloadRow:
    return await _steer(cluster, caller, name, asked, partial(versions.restart_workload, cause=cause))


@router.post("/workloads/{name:path}/promote")
@needs("write")
async def promote(
    name: str, cluster: TheCluster, caller: TheCaller, cause: Cause, asked: ActionRequest | None = None
) -> WorkloadRow:
    return await _steer(cluster, caller, name, asked, partial(versions.promote_workload, cause=cause))


@router.post("/workloads/{name:path}/rollback")
@needs("write")
async def rollback(
    name: str, cluster: TheCluster, caller: TheCaller, cause: Cause, asked: RollbackRequest | None = None
) -> WorkloadRow:
    def roll_back(draft: Draft, workload: Workload) -> None:
        # The old document has to pass what it would have to pass in an apply.
        to = asked.to if asked else None
        claim_routes(draft, caller, [versions.earlier_version(draft.view, workload, to).spec], cause)
        restored = versions.roll_back(draft, workload, to, cause).spec
        admit(cluster.runtime.settings, caller, [restored])
        insist_on_grants(draft, caller, [restored])
        refuse_unusable_neighbours(draft.view, [restored])
        check_secrets(draft, [restored])
        insist_on_backup_secrets(draft, [restored])
        refuse_cycles(draft, [restored])

    return await _steer(cluster, caller, name, asked, roll_back)


@router.get("/workloads/{name:path}/history")
@needs("read")
async def history(name: str, cluster: TheCluster, caller: TheCaller) -> list[VersionRow]:
    view = await cluster.read()
    workload = caller.find_workload(view, name)
    kept = [version for version in view.versions_of[workload.workload_id] if version.uid == workload.uid]
    specs = {version.version: version.spec for version in kept}
    running = Counter(
        a.version
        for a in view.live_of[workload.workload_id]
        if a.uid == workload.uid and a.state == "running"
    )
    for run in view.running_runs_of[workload.workload_id]:
        if run.uid == workload.uid and run.trigger != "release":
            running.update(a.version for a in view.live_of[run.job_id] if a.state == "running")
    return [
        {
            "version": version.version,
            "current": version.version == workload.version,
            "abandoned": version.abandoned,
            "running": running[version.version],
            "reason": version.reason,
            "diff": differences(before, version.spec) if (before := specs.get(version.version - 1)) else None,
            "document": version.spec.model_dump(mode="json", exclude_defaults=True),
            "created_at": version.created_at,
            "actor": version.actor,
            "actor_kind": version.actor_kind,
            "follows": origin_row(version.follows),
        }
        for version in sorted(kept, key=lambda version: version.version)
    ]
