"""Which of the nodes that fit is best. Each preference only breaks the ties of the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..model.reasons import Reason, Why
from ..model.settings import Settings
from ..model.units import to_units
from .fit import Fit
from .fleet import POOL, Fleet, Floats, Ints, Mask
from .prospects import is_outdated
from .stranding import Mix, added_stranding

# Of a card or a node: stranding that differs by less is left to the next preference.
_NEAR_TIE = 0.1
# Of a node's disk. Volumes grow, so data goes beyond this only if it must.
_NEARLY_FULL = 0.8


@dataclass(frozen=True, slots=True)
class Choice:
    node: str
    reason: Reason


def choose(
    fit: Fit,
    settings: Settings,
    *,
    among: Mask | None = None,
    prefers: str | None = None,
    avoid: Sequence[str] = (),
    load: Floats | None = None,
) -> Choice | None:
    """`avoid` lists nodes where the slot failed, oldest first. `load` ranks by usage instead of bookings."""
    running = fit.nodes.copy() if among is None else fit.nodes & among
    rows = np.flatnonzero(running)
    if (fitting := len(rows)) <= 1:
        return Choice(fit.fleet.names[rows[0]], Why.only_fit()) if fitting else None
    decisive = ""
    for why, costs in _preferences(fit, settings, prefers, avoid, load, running):
        candidates = costs[rows]
        if np.count_nonzero(worse := candidates != candidates.min()):
            running[rows[worse]] = False
            rows, decisive = rows[~worse], decisive or why
        if len(rows) == 1:
            break
    return Choice(fit.fleet.names[rows[0]], Why.best_fit(count=fitting, preference=decisive))


def choose_several(fit: Fit, settings: Settings, most: int) -> list[Choice]:
    """The nodes that `choose` would give to that many like replicas in a row, as far as one ranking can tell.

    That is until a node would be chosen again. Where a booking changes other nodes' standing, it is one.
    """
    fleet, need, rows = fit.fleet, fit.need, np.flatnonzero(fit.nodes)
    placement = need.workload.spec.placement
    if (
        min(most, len(rows)) <= 1
        or settings.allocator.strategy == "pack"
        or fleet.labels[POOL][rows].any()
        or fleet.avoided.any()
        or placement.together
        or placement.spread not in (None, "node")
        or any(port.host for port in need.spec.ports.values())
        or _nearly_full(fit) is not None
    ):
        return [choice] if (choice := choose(fit, settings)) else []
    reasons, costs = zip(*_preferences(fit, settings, None, (), None, fit.nodes), strict=True)
    first = costs[0][rows]
    near = rows[first <= np.partition(first, min(most, len(rows)) - 1)[min(most, len(rows)) - 1]]
    best = near[np.lexsort([cost[near] for cost in reversed(costs)])[:most]]
    # Each stays the choice only if it beats those before it, which have a replica more by then.
    afterwards = (costs[0] + 1 if placement.spread else _booked_fraction(fit, 2))[best]
    beaten = costs[0][best[1:]] >= np.minimum.accumulate(afterwards)[:-1]
    count = 1 + int(beaten.argmax() if beaten.any() else len(beaten))
    decisive = next(why for why, cost in zip(reasons, costs, strict=True) if np.ptp(cost[rows]))
    said = [Why.best_fit(count=len(rows), preference=why) for why in (decisive, reasons[0])]
    return [Choice(fleet.names[row], said[number > 0]) for number, row in enumerate(best[:count].tolist())]


def _preferences(
    fit: Fit,
    settings: Settings,
    prefers: str | None,
    avoid: Sequence[str],
    load: Floats | None,
    running: Mask,
) -> Iterator[tuple[str, Ints | Floats | Mask]]:
    """Each reason with a cost for every node. `running` shrinks as the caller applies them."""
    fleet, placement = fit.fleet, fit.need.workload.spec.placement
    if avoid:
        recency = np.zeros(len(fleet), np.int64)
        for rank, node in enumerate(avoid, 1):
            if node in fleet.rows:
                recency[fleet.rows[node]] = rank
        yield f"away from {avoid[-1]}, where it failed", recency
    if np.count_nonzero(fleet.avoided):
        yield "away from nodes where starts keep failing", fleet.avoided
    if prefers:
        yield "the one that was meant for it", ~fleet.mask_of(prefers)
    own = replicas_staying(fit)
    if placement.spread:
        yield f"spreading over {placement.spread}", spread_counts(fleet, placement.spread, own)
    if placement.together:
        yield f"beside its group {placement.together}", -group_members(fit, own)
    if (nearly_full := _nearly_full(fit)) is not None:
        yield "with disk to spare for its volumes", nearly_full
    if fit.need.brings:
        yield "one that its pool will keep", _soon_gone(fit)
    if load is not None:
        yield "the least loaded", load
    in_pool = fleet.labels[POOL] > 0
    if np.count_nonzero(in_pool & running):
        yield "a fixed machine, which is paid for anyway", in_pool
    # Only one kind of node is left by now.
    if settings.allocator.strategy == "pack" or in_pool[running].all():
        for_gpus = fit.view.derived(Mix).arrays().for_gpus
        if not for_gpus:
            yield "already in use", fleet.allocations == 0
        stranded, rows = np.zeros(len(fleet)), np.flatnonzero(running)
        stranded[rows] = np.rint(added_stranding(fit.view, fit.asked, rows) / _NEAR_TIE)
        yield "where it strands least", stranded
        if for_gpus:
            yield "with the least GPU left", fit.free("gpu")
        if fit.need.brings:
            yield "with the most free disk", -fit.free("disk")
        yield "the fullest", -_booked_fraction(fit)
    else:
        if fit.need.brings:
            # A little more disk does not outweigh the bookings.
            free = fit.free("disk")
            yield "with the most free disk", 2 * free < max(free[running].max(), 0)
        yield "the least booked", _booked_fraction(fit)
        if fit.need.brings:
            yield "with the most free disk", -fit.free("disk")
        yield "with the fewest of its replicas", own
        yield "with the fewest allocations", fleet.allocations
    yield "first by name", fleet.name_order


def _nearly_full(fit: Fit) -> Mask | None:
    """The nodes that have little disk left for its volumes. None if it has none, or there is no such node."""
    need, fleet = fit.need, fit.fleet
    if not (need.brings or (need.spec.volumes and "disk" in fleet.stored.arrays)):
        return None
    stored = fleet.stored["disk"] + (to_units("disk", need.brings.size) if need.brings else 0)
    capacity = fleet.capacity["disk"]
    full = (capacity > 0) & (stored > 0) & (stored + fleet.booked["disk"] > _NEARLY_FULL * capacity)
    return full if full.any() else None


def _soon_gone(fit: Fit) -> Mask:
    """Data that went there would have to be carried again."""
    view = fit.view
    owned = ((machine, view.pools[machine.pool]) for machine in view.machines.values())
    return fit.fleet.mask_of(
        *(m.name for m, pool in owned if m.leaving or pool.deleted or is_outdated(pool, m))
    )


def replicas_staying(fit: Fit) -> Ints:
    own = fit.fleet.staying.array(fit.need.workload.uid, len(fit.fleet))
    return own - fit.fleet.mask_of(fit.need.leaving.node) if fit.need.leaving else own


def spread_counts(fleet: Fleet, label: str, replicas: Ints) -> Ints:
    """For each node, the replicas that share its value of the label. Nodes without the label come last."""
    if label == "node":
        return replicas
    codes = fleet.labels[label]
    by_code = np.bincount(codes, replicas).astype(np.int64)
    by_code[0] = replicas.sum() + 1
    return by_code[codes]


def group_members(fit: Fit, own: Ints) -> Ints:
    fleet, workload = fit.fleet, fit.need.workload
    members = own.copy()
    for uid in fleet.groups.get((workload.tenant, workload.spec.placement.together or ""), ()):
        if uid != workload.uid:
            for row, count in fleet.staying.sparse.get(uid, {}).items():
                members[row] += count
    return members


def _booked_fraction(fit: Fit, replicas: int = 1) -> Floats:
    """The largest fraction of any resource that it asks for, once it is there."""
    fullest = np.zeros(len(fit.fleet))
    for resource, asked in fit.asked.items():
        capacity = np.maximum(fit.fleet.capacity[resource], 1)
        np.maximum(fullest, (capacity - fit.free(resource) + replicas * asked) / capacity, out=fullest)
    return fullest
