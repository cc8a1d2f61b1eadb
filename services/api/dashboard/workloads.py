"""Workloads and replicas, a page at a time, with those in trouble first."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from fastapi import APIRouter, Response

from trimtab.changes.versions import earlier_version
from trimtab.ledger.view import View
from trimtab.model.api.listings import WorkloadRow
from trimtab.model.errors import BadInput, Conflict, NotFound
from trimtab.model.names import natural_order, within
from trimtab.model.records import Allocation, SetAside, Volume, Workload
from trimtab.model.records.allocations import each_replica
from trimtab.queries.lookup import find_node
from trimtab.queries.rollouts import awaits_promotion, canary_health
from trimtab.queries.runs import allocations_of_run

from ..cluster import TheCluster
from ..http.access import TheCaller, needs
from ..route_rows import routes_of
from ..routes.rollouts import stamp_of
from ..rows import allocation_row
from ..volume_rows import copy_row, volume_row
from .fleet_summary import FleetSummary
from .paging import Offset, answer, matches, page
from .runs import about_runs

router = APIRouter()

_URGENCY = {"failed": 0, "failing": 0, "degraded": 1, "rolled-back": 2}
_WAITING, _UNDER_WAY, _SETTLED = 3, 4, 5


def _workload_order(row: WorkloadRow) -> tuple[object, ...]:
    settled = row["status"] in ("steady", "complete")
    otherwise = _WAITING if row["pending"] else _SETTLED if settled else _UNDER_WAY
    return _URGENCY.get(row["status"], otherwise), row["tenant"], row["name"]


def replica_order(a: Allocation) -> tuple[object, ...]:
    """One that keeps crashing is healthy between its crashes."""
    place = a.tenant, a.workload, len(a.slot), a.slot, a.created_at
    return -(a.finished_at or 0), a.healthy, not (a.restarts or a.crashes), *place


@router.get("/workloads")
@needs("read")
async def workloads(
    cluster: TheCluster,
    caller: TheCaller,
    q: str = "",
    tenant: str = "",
    status: str = "",
    offset: Offset = 0,
) -> Response:
    view = await cluster.read()
    seen = [
        view.derived(FleetSummary).row(workload)
        for workload in view.applied
        if caller.sees(workload.tenant) and (not tenant or within(workload.tenant, tenant))
    ]
    named = [row for row in seen if not q or matches(q, f"{row['tenant']}/{row['name']}", row["type"])]
    chosen = [row for row in named if status in ("", row["status"])]
    statuses = Counter(row["status"] for row in named)

    def with_traffic(row: WorkloadRow) -> dict[str, object]:
        return {**row, "traffic": cluster.traffic_of(view.workloads[f"{row['tenant']}/{row['name']}"])}

    return answer(page(chosen, offset, _workload_order, with_traffic) | {"statuses": statuses})


def _usual_rollback(view: View, workload: Workload) -> int | None:
    with contextlib.suppress(Conflict, NotFound):
        return earlier_version(view, workload, None).version
    return None


def _volumes(view: View, workload: Workload) -> dict[str, object]:
    """The first page, which has those that something is happening to."""
    name, now = workload.workload_id, time.time()
    busy = {transfer.slot for transfer in view.transfers_of[name]}
    busy |= {record.slot for record in view.backups_of[name] if record.failures}
    every: list[Volume | SetAside] = [*view.volumes_of[name], *view.set_aside_of[name]]
    return page(
        every,
        0,
        lambda each: (each.slot not in busy, natural_order(each.slot), isinstance(each, SetAside)),
        lambda each: volume_row(view, each, now) if isinstance(each, Volume) else copy_row(each),
    )


@router.get("/workload")
@needs("read")
async def workload(cluster: TheCluster, caller: TheCaller, name: str) -> Response:
    """With what decides which buttons make sense."""
    view = await cluster.read()
    found = caller.find_workload(view, name)
    spec, (healthy, wanted) = found.spec, canary_health(view, found)
    return answer(
        {
            **view.derived(FleetSummary).row(found),
            "resources": spec.resources,
            "scalable": not spec.on_every_node
            and spec.slots is None
            and not (found.framework or spec.on_demand),
            "autoscale": spec.autoscale and {"min": spec.autoscale.min, "max": spec.autoscale.max},
            "awaits_promotion": awaits_promotion(found),
            "promotable": awaits_promotion(found) and healthy >= wanted,
            "stable": found.rollout.stable if found.rollout else None,
            "rolls_back_to": _usual_rollback(view, found),
            "stamp": stamp_of(found),
            "runs": about_runs(view, found),
            "routes": routes_of(view, found),
            "traffic": cluster.traffic_of(found),
            "volumes": _volumes(view, found),
        }
    )


@router.get("/replicas")
@needs("read")
async def replicas(
    cluster: TheCluster,
    caller: TheCaller,
    workload: str | None = None,
    node: str | None = None,
    run: str | None = None,
    finished: bool = False,
    started: bool = False,
    q: str = "",
    offset: Offset = 0,
) -> Response:
    view = await cluster.read()
    found: Iterable[Allocation]
    if workload is not None:
        name = caller.find_workload(view, workload).workload_id
        in_runs = (a for a in view.in_runs_of[name] if a.finished == finished)
        found = chain((view.finished_of if finished else view.live_of)[name], in_runs)
    elif node is not None:
        found = (view.finished_on if finished else view.live_on)[find_node(view, node).name]
    elif run is not None:
        found = allocations_of_run(view, caller.find_run(view, run))
    else:
        raise BadInput("name a workload, a node or a run")
    chosen = [
        a
        for a in each_replica(found)
        if caller.sees(a.tenant)
        and (not started or a.dir or a.dir_removed)
        and (not q or matches(q, a.id, f"{a.applied_id}[{a.slot}]", a.run, a.node, a.state))
    ]
    return answer(page(chosen, offset, replica_order, lambda a: allocation_row(cluster, a)))
