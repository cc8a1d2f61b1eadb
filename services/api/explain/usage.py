"""`top`: what nodes and workloads use, against what they have booked."""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from trimtab.ledger.view import View
from trimtab.model.api.explanations import Load, NodeLoad, Top, WorkloadLoad
from trimtab.model.messages import Usage
from trimtab.model.names import natural_order
from trimtab.model.records import Allocation, Node
from trimtab.model.stats import AnyUsage
from trimtab.model.units import Amounts, from_units
from trimtab.placement.fleet import Fleet

from .case import Case

_MEASURED = ("cpu", "memory")


def top(case: Case, limit: int | None = None) -> Top:
    nodes = [node_load(case, node) for node in case.view.nodes.values()]
    workloads = _workload_loads(case)
    present = [node for node in nodes if node["state"] != "lost"]
    return {
        "nodes": heapq.nsmallest(limit or len(nodes), nodes, key=_most_loaded_first),
        "workloads": heapq.nsmallest(limit or len(workloads), workloads, key=_most_loaded_first),
        "node_count": len(nodes),
        "workload_count": len(workloads),
        "capacity": _total([node["capacity"] for node in present]),
        "booked": _total([node["booked"] for node in present]),
        "used": _total([node["used"] for node in present]),
    }


def _most_loaded_first(row: Load) -> tuple[float, tuple[int, str]]:
    return 1 if row["load"] is None else -row["load"], natural_order(row["name"])


def _total(amounts: list[Amounts]) -> Amounts:
    return (
        {name: round(sum(each.get(name, 0) for each in amounts), 3) for name in _MEASURED}
        if any(amounts)
        else {}
    )


def _used(usage: AnyUsage | None) -> Amounts:
    return {"cpu": round(usage.cpu, 3), "memory": usage.memory} if usage else {}


def _load(used: Amounts, of: Mapping[str, float]) -> float | None:
    return max((round(amount / of[name], 4) for name, amount in used.items() if of.get(name)), default=None)


def _booked_on(view: View, node: Node) -> Amounts:
    fleet = view.derived(Fleet)
    return {name: from_units(name, int(fleet.booked[name][fleet.rows[node.name]])) for name in node.capacity}


def node_load(case: Case, node: Node) -> NodeLoad:
    stats = case.stats_of(node.name)
    used = _used(stats.usage if stats else None)
    return {
        "name": node.name,
        "state": node.state,
        "replicas": case.view.live_on.count(node.name),
        "capacity": node.capacity,
        "booked": _booked_on(case.view, node),
        "used": used,
        "load": _load(used, node.capacity),
    }


def _workload_loads(case: Case) -> list[WorkloadLoad]:
    samples = (case.stats_of(node) for node in case.view.nodes)
    usages = {id: usage for stats in samples if stats for id, usage in stats.allocations.items()}
    rows: list[WorkloadLoad] = []
    placed_of: dict[str, list[Allocation]] = defaultdict(list)
    for live in case.view.live_of.groups.values():
        if (own := [a for a in live.values() if a.node]) and case.sees(own[0].tenant):
            placed_of[own[0].applied_id] += own
    traffic = {w.workload_id: case.traffic_of(w) for w in case.view.applied if case.sees(w.tenant)}
    for name, flow in traffic.items():
        # One without a replica may be called all the same.
        if flow and (flow["requests"] or flow["connections"] or flow["held"]):
            placed_of.setdefault(name, [])
    for name, placed in placed_of.items():
        # The load is of the replicas that were measured, so that a silent node does not lower it.
        measured = [a for a in placed if a.id in usages]
        total = Usage(sum(usages[a.id].cpu for a in measured), sum(usages[a.id].memory for a in measured))
        used = _used(total if measured else None)
        booked = _total([a.resources for a in placed])
        against = booked if len(measured) == len(placed) else _total([a.resources for a in measured])
        load = _load(used, against)
        rows.append(
            WorkloadLoad(
                name=name,
                replicas=len(placed),
                booked=booked,
                used=used,
                load=load,
                traffic=traffic.get(name),
            )
        )
    return rows
