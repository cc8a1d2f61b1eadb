"""What the scaler needs to know about a pool's machines."""

from collections import Counter
from collections.abc import Sequence

from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Machine, Pool
from trimtab.model.traffic import EDGE
from trimtab.model.units import in_units
from trimtab.placement.fit import Fit, Need, with_resources
from trimtab.placement.packing import Size
from trimtab.placement.prospects import Prospects, prospect_name, zones_of
from trimtab.queries.bookings import resources_for


def staying(view: View, pool: Pool) -> list[Machine]:
    """Those that count towards its size, whether here or on their way."""
    return sorted((m for m in view.machines_of[pool.name] if m.state != "destroying"), key=lambda m: m.name)


def on_its_way(machine: Machine | None) -> bool:
    return machine is not None and machine.state in ("creating", "joining")


def is_edge(view: View, name: str) -> bool:
    """Names in DNS lead to it, which no other node can take over."""
    node = view.nodes.get(name)
    return node is not None and EDGE in node.features


def work_on(view: View, node: str) -> list[Allocation]:
    """A system replica is there for the node's sake, and is no reason to keep it."""
    return [a for a in view.live_on[node] if not view.spec_of(a).on_every_node]


def zones_that_hold(view: View, pool: Pool, need: Need) -> tuple[str | None, ...]:
    """Where a new, empty node of the pool could take the replica."""
    fit = Fit(view.derived(Prospects).view, with_resources(view, need))
    rows = fit.fleet.rows
    return tuple(
        z for z in zones_of(pool) if (name := prospect_name(pool, z)) in rows and fit.nodes[rows[name]]
    )


def room_on_new_node(view: View, pool: Pool) -> Size:
    """Its capacity, less the system replicas that it will get."""
    room = Counter(in_units(pool.spec.node.resources))
    for workload in view.workloads_with["on_every_node"]:
        if zones_that_hold(view, pool, Need(workload, workload)):
            room.subtract(in_units(resources_for(view, workload, workload.spec)))
    return dict(room)


def emptiest_zone(view: View, pool: Pool, zones: Sequence[str | None]) -> str | None:
    sizes = Counter(machine.zone for machine in view.machines_of[pool.name] if machine.state != "destroying")
    return min(zones, key=lambda zone: sizes[zone])


def zones_to_keep(view: View, pool: Pool) -> set[str | None]:
    """Each keeps a node while a workload that could run there spreads over zones."""
    if not pool.spec.zones or pool.deleted:
        return set()
    spreading = (
        w
        for w in view.workloads_spread_over["zone"]
        if view.live_of.count(w.workload_id) and not w.spec.on_every_node
    )
    return {zone for workload in spreading for zone in zones_that_hold(view, pool, Need(workload, workload))}
