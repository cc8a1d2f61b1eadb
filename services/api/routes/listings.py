"""What `trimtab get` shows."""

import contextlib
import time
from typing import Annotated

from fastapi import APIRouter, Query

from trimtab.ledger.view import View
from trimtab.model.api.listings import AllocationRow, NodeRow, OperationRow, RouteRow, WorkloadRow
from trimtab.model.errors import BadInput, NotFound, suggestion
from trimtab.model.names import natural_order
from trimtab.model.records import Allocation, Operation, Workload
from trimtab.model.records.allocations import each_replica
from trimtab.model.records.base import is_of_a_run
from trimtab.queries.lookup import find_allocation, find_node, find_operation, run_meant
from trimtab.queries.runs import allocations_of_run

from ..cluster import TheCluster
from ..http.access import Caller, TheCaller, needs
from ..route_rows import route_rows, routes_of
from ..rows import allocation_row, node_reason, node_row, operation_row, workload_row

router = APIRouter()


@router.get("/nodes")
@needs("read")
async def list_nodes(cluster: TheCluster, caller: TheCaller, name: str | None = None) -> list[NodeRow]:
    view = await cluster.read()
    nodes = view.nodes.values() if name is None else [find_node(view, name)]
    return [
        {**node_row(cluster, node), "reason": node_reason(cluster.view, caller, node)}
        for node in sorted(nodes, key=lambda node: natural_order(node.name))
    ]


@router.get("/workloads")
@needs("read")
async def list_workloads(
    cluster: TheCluster, caller: TheCaller, name: str | None = None
) -> list[WorkloadRow]:
    view = await cluster.read()
    workloads = _workloads(view, caller) if name is None else [caller.find_workload(view, name)]
    return [workload_row(view, w) for w in sorted(workloads, key=lambda w: (w.tenant, w.workload))]


@router.get("/routes")
@needs("read")
async def list_routes(cluster: TheCluster, caller: TheCaller, name: str | None = None) -> list[RouteRow]:
    view = await cluster.read()
    if name is None:
        rows = route_rows(view, lambda workload: caller.sees(workload.tenant))
    else:
        rows = routes_of(view, caller.find_workload(view, name))
    if cluster.edges.is_behind(view, time.time()):
        for row in rows:
            row["pending"] = True
    return rows


@router.get("/allocations")
@needs("read")
async def list_allocations(
    cluster: TheCluster,
    caller: TheCaller,
    name: str | None = None,
    finished: Annotated[bool, Query(alias="all")] = False,
) -> list[AllocationRow]:
    view = await cluster.read()
    found = [a for a in allocations_named(view, caller, name, finished) if caller.sees(a.tenant)]
    found.sort(key=lambda a: (a.tenant, a.workload, natural_order(a.slot), a.created_at))
    return [allocation_row(cluster, allocation) for allocation in found]


@router.get("/operations")
@needs("read")
async def list_operations(
    cluster: TheCluster, caller: TheCaller, name: str | None = None
) -> list[OperationRow]:
    found = [o for o in _operations_named(await cluster.read(), caller, name) if caller.sees(o.tenant)]
    return [
        operation_row(cluster, operation) for operation in sorted(found, key=lambda o: (o.created_at, o.id))
    ]


def _workloads(view: View, caller: Caller) -> list[Workload]:
    return [workload for workload in view.applied if caller.sees(workload.tenant)]


def workload_id_of(view: View, caller: Caller, name: str) -> str | None:
    """A deleted workload is known by its name for as long as it has allocations."""
    with contextlib.suppress(NotFound):
        return caller.find_workload(view, name).workload_id
    remembered = view.live_of.groups.keys() | view.finished_of.groups.keys() | view.in_runs_of.groups.keys()
    visible = (
        known for known in remembered if not is_of_a_run(known) and caller.sees(known.rpartition("/")[0])
    )
    named = sorted(known for known in visible if name in (known, known.rpartition("/")[2]))
    if len(named) > 1:
        raise BadInput(f"{name!r} is ambiguous: write {' or '.join(named)}")
    return named[0] if named else None


def _unknown(view: View, caller: Caller, name: str, kinds: str) -> NotFound:
    known = [*(w.workload_id if "/" in name else w.workload for w in _workloads(view, caller)), *view.nodes]
    hint = suggestion(name, known) or "; `events`, `logs --since` and `why --at` also know what has gone"
    return NotFound(f"no {kinds} is called {name!r}{hint}")


def allocations_named(view: View, caller: Caller, name: str | None, finished: bool) -> list[Allocation]:
    return list(each_replica(_records_named(view, caller, name, finished)))


def _records_named(view: View, caller: Caller, name: str | None, finished: bool) -> list[Allocation]:
    if name is None:
        return [allocation for allocation in view.allocations.values() if finished or not allocation.finished]
    if workload_id := workload_id_of(view, caller, name):
        in_runs = (a for a in view.in_runs_of[workload_id] if finished or not a.finished)
        return [*view.live_of[workload_id], *(view.finished_of[workload_id] if finished else ()), *in_runs]
    if name in view.nodes:
        return [*view.live_on[name], *(view.finished_on[name] if finished else ())]
    if run := run_meant(view, name, caller.sees):
        return allocations_of_run(view, run)
    with contextlib.suppress(NotFound):
        return [find_allocation(view, name, caller.sees)]
    raise _unknown(view, caller, name, "workload, node or allocation")


def _operations_named(view: View, caller: Caller, name: str | None) -> list[Operation]:
    operations = view.operations.values()
    if name is None:
        return list(operations)
    if name in view.operations and caller.sees(view.operations[name].tenant):
        return [view.operations[name]]
    if workload_id := workload_id_of(view, caller, name):
        return [o for o in operations if f"{o.tenant}/{o.workload}" == workload_id]
    if name in view.nodes:
        return [operation for operation in operations if name in (operation.source, operation.target)]
    with contextlib.suppress(NotFound):
        return [find_operation(view, name, caller.sees)]
    if run := run_meant(view, name, caller.sees):
        return [operation for operation in operations if operation.run == run.id]
    with contextlib.suppress(NotFound):
        allocation = find_allocation(view, name, caller.sees)
        return [o for o in operations if allocation.id in (o.allocation, o.replacement)]
    raise _unknown(view, caller, name, "workload, node, allocation or operation")
