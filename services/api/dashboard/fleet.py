"""The heat map, and the totals above it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from fastapi import APIRouter, Response

from trimtab.model.records import Node
from trimtab.model.units import from_units
from trimtab.queries.trust import caveat

from ..cluster import Cluster, TheCluster
from ..http.access import Caller, TheCaller, needs
from ..rows import node_reason
from .fleet_summary import FleetSummary
from .nodes import condition, is_chosen
from .paging import answer
from .workloads import replica_order

router = APIRouter()

# So few nodes are drawn as cards, with their replicas.
_CARDS_UP_TO = 24
_REPLICAS_ON_A_CARD = 40


class _Load(NamedTuple):
    capacity: float
    booked: float
    # None where it is not measured, or the node is silent.
    used: float | None


def _load(cluster: Cluster, node: Node, resource: str) -> _Load:
    booked = cluster.view.derived(FleetSummary).booked.get(node.name)
    stats = cluster.stats_of(node.name) if resource in ("cpu", "memory") else None
    return _Load(
        node.capacity.get(resource, 0),
        from_units(resource, booked[resource]) if booked else 0,
        round(getattr(stats.usage, resource), 3) if stats else None,
    )


def _total(loads: Iterable[_Load]) -> dict[str, float | None]:
    every = list(loads)
    measured = [load.used for load in every if load.used is not None]
    return {
        "capacity": sum(load.capacity for load in every),
        "booked": sum(load.booked for load in every),
        "used": sum(measured) if measured else None,
    }


def _tile(cluster: Cluster, node: Node, load: _Load) -> tuple[object, ...]:
    """The node's name, state and replicas, and the percentages booked and used."""
    booked, used = (
        round(100 * amount / load.capacity) if load.capacity and amount is not None else None
        for amount in (load.booked, load.used)
    )
    return node.name, condition(cluster.view, node), cluster.view.live_on.count(node.name), booked, used


def _card(cluster: Cluster, caller: Caller, node: Node, resources: list[str]) -> dict[str, object]:
    stats = cluster.stats_of(node.name)
    usage = stats.allocations if stats else {}
    seen = sorted((a for a in cluster.view.live_on[node.name] if caller.sees(a.tenant)), key=replica_order)
    return {
        "name": node.name,
        "state": condition(cluster.view, node),
        "reason": node_reason(cluster.view, caller, node),
        "caveat": caveat(node),
        "pool": node.pool,
        "edge_ports": node.edge_ports,
        "loads": {resource: _load(cluster, node, resource)._asdict() for resource in resources},
        "count": cluster.view.live_on.count(node.name),
        "replicas": [
            {
                "id": a.id,
                "tenant": a.tenant,
                "workload": a.workload,
                "run": a.run,
                "slot": a.slot,
                "state": a.state,
                "healthy": a.healthy,
                "unready_since": a.unready_since,
                "resources": a.resources,
                "usage": usage.get(a.id, {}),
            }
            for a in seen[:_REPLICAS_ON_A_CARD]
        ],
    }


@router.get("/fleet")
@needs("read")
async def fleet(
    cluster: TheCluster,
    caller: TheCaller,
    resource: str = "cpu",
    q: str = "",
    state: str = "",
    label: str = "",
) -> Response:
    view = await cluster.read()
    nodes = list(view.nodes.values())
    resources = ["cpu", "memory", *(["gpu"] if any(node.capacity.get("gpu") for node in nodes) else [])]
    resource = resource if resource in resources else "cpu"
    loads = {each: {node.name: _load(cluster, node, each) for node in nodes} for each in resources}
    present = [node.name for node in nodes if node.state != "lost"]
    shown = [node for node in nodes if is_chosen(view, node, q, state, label)]
    few = len(shown) <= _CARDS_UP_TO
    pools: dict[str, list[tuple[object, ...]]] = {}
    for node in () if few else shown:
        pools.setdefault(node.pool or "", []).append(_tile(cluster, node, loads[resource][node.name]))
    rows = [view.derived(FleetSummary).row(w) for w in view.applied if caller.sees(w.tenant)]
    replicas = Counter({key: sum(row[key] for row in rows) for key in ("healthy", "pending")})
    for run in (run for group in view.running_runs_of.groups.values() for run in group.values()):
        for replica in view.live_of[run.job_id] if caller.sees(run.tenant) else ():
            replicas.update(
                healthy=int(replica.healthy), pending=(replica.state == "pending") + replica.more_slots
            )
    return answer(
        {
            "resource": resource,
            "nodes": Counter(condition(view, node) for node in nodes),
            "workloads": Counter(row["status"] for row in rows),
            "replicas": replicas,
            "totals": {each: _total(loads[each][name] for name in present) for each in resources},
            "cards": [_card(cluster, caller, node, resources) for node in shown] if few else [],
            "pools": list(pools.items()),
        }
    )
