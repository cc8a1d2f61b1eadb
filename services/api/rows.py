"""Records as the rows that users see."""

import time
from dataclasses import asdict
from typing import TypeVar, cast

from trimtab.changes.node_silence import is_silent
from trimtab.ledger.view import View
from trimtab.model.actors import Origin
from trimtab.model.api.listings import AllocationRow, NodeRow, OperationRow, OriginRow, WorkloadRow
from trimtab.model.api.runs import RunRow
from trimtab.model.records import Allocation, Node, Operation, Run, Workload, trace_id
from trimtab.model.stats import AnyUsage
from trimtab.model.units import Amounts, from_units, total_units
from trimtab.queries.runs import as_row, progress_of
from trimtab.queries.status import workload_status
from trimtab.queries.trust import caveat

from .cluster import Cluster
from .http.access import Caller
from .volume_rows import transfer_row

Row = TypeVar("Row")


def row_of(shape: type[Row], record: object, /, **others: object) -> Row:
    """A typed dictionary with each of its fields taken from `others`, or else from the record's attribute."""
    names = shape.__annotations__
    return cast(Row, {name: others[name] if name in others else getattr(record, name) for name in names})


def usage_amounts(usage: AnyUsage | None) -> Amounts:
    return {"cpu": round(usage.cpu, 3), "memory": usage.memory, "disk": usage.disk} if usage else {}


def node_reason(view: View, caller: Caller, node: Node) -> str:
    """That of an avoided node quotes a failure, which may be any tenant's."""
    if is_silent(view, node):
        return "silent; it keeps its work during the emergency"
    if node.avoided_until and node.state == "ready" and not caller.sees(None):
        return "avoided, as starts keep failing"
    return node.reason


def node_row(cluster: Cluster, node: Node) -> NodeRow:
    live = cluster.view.live_on[node.name]
    booked = dict.fromkeys(node.capacity, 0) | total_units([allocation.resources for allocation in live])
    stats = cluster.stats_of(node.name, once=True)
    return row_of(
        NodeRow,
        node,
        features=list(node.features),
        caveat=caveat(node),
        booked={resource: from_units(resource, units) for resource, units in booked.items()},
        usage=usage_amounts(stats.usage if stats else None),
        allocations=cluster.view.live_on.count(node.name),
    )


def workload_row(view: View, workload: Workload) -> WorkloadRow:
    return row_of(
        WorkloadRow,
        workload_status(view, workload, time.time()),
        name=workload.workload,
        tenant=workload.tenant,
        owner=workload.owner,
        type=workload.spec.type,
        version=workload.version,
        created_at=workload.created_at,
        updated_at=workload.updated_at,
    )


def allocation_row(cluster: Cluster, allocation: Allocation) -> AllocationRow:
    stats = None if allocation.finished else cluster.stats_of(allocation.node)
    version = cluster.view.versions.get(f"{allocation.uid}/{allocation.version}")
    return row_of(
        AllocationRow,
        allocation,
        rebooked=bool(version and allocation.resources != version.spec.resources),
        unready_since=allocation.unready_since if allocation.unready else None,
        devices=list(allocation.devices),
        usage=usage_amounts(stats.allocations.get(allocation.id) if stats else None),
    )


def trace_url(cluster: Cluster, traceparent: str) -> str | None:
    jaeger = cluster.runtime.settings.tracing.jaeger_url
    return f"{jaeger.rstrip('/')}/trace/{trace_id(traceparent)}" if jaeger and traceparent else None


def origin_row(origin: Origin | None) -> OriginRow | None:
    return cast(OriginRow, asdict(origin)) if origin else None


def operation_row(cluster: Cluster, operation: Operation) -> OperationRow:
    ends, trace = {"from": operation.source, "to": operation.target}, operation.trace
    transfer = cluster.view.transfers.get(operation.id)
    return row_of(
        OperationRow,
        operation,
        **ends,
        follows=origin_row(operation.follows),
        transfer=transfer and transfer_row(cluster.view, transfer, time.time()),
        trace_id=trace_id(trace),
        trace_url=trace_url(cluster, trace),
    )


def run_row(cluster: Cluster, run: Run) -> RunRow:
    return as_row(run) | {
        "reason": progress_of(cluster.view, run),
        "trace_url": trace_url(cluster, run.trace),
    }
