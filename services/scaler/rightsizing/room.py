"""How much of a larger booking can be had: under the tenant's limit, on the replica's node, or on any."""

import math

import numpy as np

from trimtab.ledger.charges import quota_used
from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Workload
from trimtab.model.units import Amounts, from_units, in_units, to_units
from trimtab.placement.fit import Fit, Need, cargo_of
from trimtab.placement.fleet import Fleet
from trimtab.queries.shares import TenantTotals

from ..pools import members

_MIB = 2**20


def at_most(wanted: Amounts, most: dict[str, int], booked: Amounts) -> Amounts:
    """Growth is cut down to `most`, which is in units. Nothing shrinks for that."""
    granted = dict(wanted)
    for name, units in most.items():
        if to_units(name, wanted[name]) > units and wanted[name] > booked[name]:
            granted[name] = max(booked[name], from_units(name, units - units % _MIB * (name == "memory")))
    return granted


def under_limits(view: View, allocation: Allocation, growing: list[str]) -> tuple[dict[str, int], str]:
    """The most that its tenant may book for it, and whose limit says so."""
    most, whose = dict[str, int](), ""
    if view.tenants:
        totals, own = view.derived(TenantTotals), quota_used(allocation)
        for path, name, limit in totals.limits(allocation.tenant):
            left = limit - totals.committed(path, name) + own.get(name, 0)
            if name in growing and left < most.get(name, math.inf):
                most[name], whose = left, path
    return most, whose


def on_its_node(view: View, allocation: Allocation, growing: list[str]) -> dict[str, int]:
    """Room that is held for other work is not its to take."""
    fleet, own = view.derived(Fleet), in_units(allocation.resources)
    row = fleet.rows[allocation.node or ""]
    return {
        name: int(fleet.capacity[name][row] - fleet.booked[name][row] - fleet.claimed[name][row]) + own[name]
        for name in growing
    }


def once_others_have_left(
    view: View, allocation: Allocation, growing: list[str], *, blocked_too: bool
) -> dict[str, int]:
    """The same, with what is stopping there or is to move. `blocked_too` counts moves that wait for room."""
    most = on_its_node(view, allocation, growing)
    for other in view.live_on[allocation.node or ""]:
        move = view.operation_about(other.id)
        leaves = move and move.kind == "move" and move.target != allocation.node
        leaves = leaves and move and (blocked_too or not move.lacks_room)
        if other.id != allocation.id and (leaves or other.state == "stopping"):
            for name in growing:
                most[name] += to_units(name, other.resources.get(name, 0))
    return most


def need_of(view: View, workload: Workload, allocation: Allocation, resources: Amounts) -> Need:
    """That of its move."""
    version, cargo = view.version_of(allocation), cargo_of(view, allocation)
    return Need(workload, version, leaving=allocation, brings=cargo, resources=resources)


def on_best_node(view: View, need: Need, wanted: Amounts) -> dict[str, int]:
    """What the node that comes nearest to `wanted` has beside its system replicas. Pools' count too."""
    asked = in_units({name: wanted[name] for name in ("memory", "cpu")})
    fit = Fit(view, need)
    fleet, rooms = fit.fleet, []
    if len(rows := np.flatnonzero(fit.eligible() & fleet.ready)):
        covered = [np.minimum(fleet.capacity[name][rows], asked[name]) for name in ("cpu", "memory")]
        row = rows[np.lexsort([fleet.capacity["memory"][rows], *covered])[-1]]
        system = [
            in_units(a.resources)
            for a in view.live_on[fleet.names[row]]
            if view.spec_of(a).on_every_node and a.uid != need.workload.uid
        ]
        rooms.append({n: int(fleet.capacity[n][row]) - sum(each[n] for each in system) for n in asked})
    for pool in () if fit.need.only else view.pools.values():
        if members.zones_that_hold(view, pool, fit.need.anywhere):
            room = members.room_on_new_node(view, pool)
            rooms.append({name: room.get(name, 0) for name in asked})
    nothing = dict.fromkeys(asked, 0)
    return max(rooms, key=lambda room: [min(room[name], asked[name]) for name in asked], default=nothing)
