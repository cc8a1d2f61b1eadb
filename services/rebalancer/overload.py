"""Three answers to overload: relieving a node that has it, preventing it, and evicting as a last resort."""

from itertools import compress

import numpy as np

from trimtab.changes import lifecycle
from trimtab.ledger.draft import FROM_STATS, Draft
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, replace
from trimtab.model.units import format_size
from trimtab.placement.fleet import Floats, Mask
from trimtab.placement.rank import choose

from . import carrying
from .load_forecast import CPU, MEMORY, LoadForecast, Move
from .loads import RESOURCES, Loads

# Among moves that gain at least this much of the best, priority, age and `together` decide.
_AS_GOOD = 0.98
# A node this far below its limit has no use for history: the load that made it has ended.
_QUIET = 0.5

# Fractions of a node: the least relief worth a move, and the least gain that excuses a hot destination.
_WORTHWHILE = 0.05
_EXCUSING_GAIN = 0.1

# Risk that a move brings to its destination counts double: it is apt to cost a second move.
_DESTINATION_WEIGHT = 2.0
# How many times wider than forecast load may be spread in the hours that a move should last.
_STRAYING = 2.0

# A replica, the risk that its node sheds with it, and the gain by destination.
_Option = tuple[Allocation, float, Floats]


def relieve(forecast: LoadForecast, node: str, short: str) -> Move | None:
    """The first candidate whose move ends the overload, or else the move that helps most.

    The fast path, for an overload that is plainly sustained. `short` is cpu, memory or contention.
    """
    row, resource = forecast.fleet.rows[node], MEMORY if short == "memory" else CPU
    limit, before = float(forecast.limit[resource, 0]), float(forecast.recent()[resource, row])
    if before <= limit and short != "contention":
        return None
    best: tuple[float, Move] | None = None
    for allocation in forecast.candidates(node):
        load, copy_s = forecast.load_of(allocation), forecast.copy_s(allocation)
        if copy_s is not None and best and forecast.copy_s(best[1].allocation) is None:
            # Data moves only if nothing else would help.
            break
        after = float(forecast.recent(-load)[resource, row])
        ends_it = after <= limit < before
        if not ends_it and before - after < _WORTHWHILE:
            continue
        if copy_s is not None and not _is_worth_carrying(forecast, node, short, before - after, copy_s):
            continue
        fit, nodes = forecast.fit(allocation)
        fullness = forecast.fullness(load)
        tiers = [forecast.calm_with(load), forecast.under_limits(load)]
        if resource == CPU:
            worse_falls = np.maximum(fullness[CPU], after) <= before - _EXCUSING_GAIN + 1e-9
            tiers.append(worse_falls & (fullness[MEMORY] <= forecast.limit[MEMORY]))
        choices = (
            choose(fit, forecast.settings, among=nodes & tier, load=fullness[resource]) for tier in tiers
        )
        if not (choice := next(filter(None, choices), None)):
            continue
        there = float(fullness[resource, forecast.fleet.rows[choice.node]])
        what = "has work waiting for a CPU" if short == "contention" else f"is at {before:.0%} of its {short}"
        reason = Why.overloaded(node=node, what=what, after=after, target=choice.node, there=there)
        move = Move(
            allocation, choice.node, reason, "memory" if resource == MEMORY else "cpu", before - after
        )
        if ends_it and there <= limit:
            return move
        # Rounded, so that noise in the measurements does not outweigh priority and age.
        worse = round(max(after, there), 1)
        if not best or worse < best[0]:
            best = worse, move
    return best[1] if best else None


def _is_worth_carrying(forecast: LoadForecast, node: str, short: str, relief: float, copy_s: float) -> bool:
    memory = float(forecast.recent()[MEMORY, forecast.fleet.rows[node]])
    return relief >= carrying.gain_needed(_WORTHWHILE, copy_s) and carrying.comes_in_time(
        forecast.loads.nodes[node], short, memory, copy_s, forecast.settings.rebalancer
    )


def endangered(forecast: LoadForecast) -> list[str]:
    """Nodes whose risk is more than a move must gain, worst first."""
    risks = np.where(forecast.recent() > _QUIET * forecast.limit, forecast.risks(), 0).sum(axis=0)
    rows = np.flatnonzero(forecast.known & (risks > forecast.settings.rebalancer.min_gain))
    names = forecast.fleet.names
    return [names[row] for row in sorted(rows, key=lambda row: (-risks[row], names[row]))]


def prevent(forecast: LoadForecast, node: str, candidates: list[Allocation]) -> Move | None:
    """The move that most lowers the summed chance of overload at both ends. Data is the last resort."""
    least, copies = forecast.settings.rebalancer.min_gain, [(a, forecast.copy_s(a)) for a in candidates]
    move = _lower_risk(forecast, node, [a for a, copy_s in copies if copy_s is None], least)
    # An overload that has come is for `relieve` to judge, by how long it has lasted.
    for allocation, copy_s in () if forecast.loads.nodes[node].over else copies:
        if not move and copy_s is not None and copy_s <= carrying.LONGEST_FOR_A_RISK_S:
            move = _lower_risk(forecast, node, [allocation], carrying.gain_needed(least, copy_s))
    return move


def _lower_risk(forecast: LoadForecast, node: str, candidates: list[Allocation], least: float) -> Move | None:
    row = forecast.fleet.rows[node]
    risks = forecast.risks()[:, row]
    options: list[_Option] = []
    for allocation in candidates:
        load = forecast.load_of(allocation)
        relief = float((risks - forecast.risks(-load)[:, row]).sum())
        if relief > least:
            allowed = forecast.fit(allocation)[1] & forecast.under_limits(load)
            gains = relief - _DESTINATION_WEIGHT * forecast.added_risk(load)
            options.append((allocation, relief, np.where(allowed, gains, 0)))
    enough = max([least, *(_AS_GOOD * float(gains.max()) for _, _, gains in options)])
    resource, chance = int(risks.argmax()), min(float(risks.sum()), 1.0)
    for (allocation, relief, _), among in _most_lasting(forecast, row, options, enough):
        fit, load = forecast.fit(allocation)[0], forecast.load_of(allocation)
        if choice := choose(fit, forecast.settings, among=among, load=forecast.expected(load)[resource]):
            target, left, short = choice.node, max(chance - relief, 0), RESOURCES[resource]
            reason = Why.overload_risk(node=node, chance=chance, resource=short, target=target, left=left)
            gain = relief - float(forecast.added_risk(load)[forecast.fleet.rows[target]])
            return Move(allocation, target, reason, "risk", gain)
    return None


def _most_lasting(
    forecast: LoadForecast, row: int, options: list[_Option], enough: float
) -> list[tuple[_Option, Mask]]:
    """Of the moves that gain enough, those that do best if load strays further than forecast.

    They leave both nodes the most margin, so that neither soon needs another move. Priority comes first.
    """
    good = [option for option in options if option[2].max() > enough]
    if not good:
        return []
    priorities = [forecast.view.workloads[option[0].workload_id].spec.priority for option in good]
    before, scored = forecast.risks(wider=_STRAYING).sum(axis=0), []
    for option in compress(good, np.equal(priorities, min(priorities))):
        load = forecast.load_of(option[0])
        left = forecast.risks(-load, slice(row, row + 1), _STRAYING).sum()
        gains = before[row] - left - (forecast.risks(load, wider=_STRAYING).sum(axis=0) - before)
        scored.append((option, np.where(option[2] > enough, gains, -np.inf)))
    best = max(float(gains.max()) for _, gains in scored)
    near = best - (1 - _AS_GOOD) * abs(best)
    return [(option, gains >= near) for option, gains in scored if gains.max() >= near]


def evict_one(draft: Draft, loads: Loads, node: str) -> bool:
    """When memory is about to run out and nothing can move, chooses a victim before the kernel does.

    Of the replicas that use more than they booked, it is the lowest in priority and then the furthest over.
    """
    view = draft.view
    if any(a.state == "stopping" for a in view.live_on[node]) or any(
        o.kind == "evict" for o in view.open_on[node]
    ):
        # Memory is about to come free.
        return False
    over = [
        (workload.spec.priority, -excess, allocation.id)
        for allocation in view.live_on[node]
        if allocation.holds_slot and (workload := view.workload_of(allocation))
        if (excess := loads.memory_of(allocation) - allocation.resources.get("memory", 0)) > 0
    ]
    if not over:
        return False
    victim = view.allocations[min(over)[2]]
    if under_way := view.operation_about(victim.id):
        if (carry := view.transfers.get(under_way.id)) and carry.open and carry.step != "failed":
            # The evictor gives it up, and then the replica can be evicted.
            why = Why.cannot_wait(node=node)
            failed = replace(carry, step="failed", problem=str(why), problem_code=why.code)
            draft.write("move", "running", why, failed, cause=under_way.trace)
            draft.cut()
        if under_way.state == "running":
            return False
        lifecycle.finish(draft, under_way, "skipped", Why.cannot_wait(node=node))
    reason = Why.node_out_of_memory(
        node=node,
        used=format_size(loads.memory_of(victim)),
        booked=format_size(victim.resources.get("memory", 0)),
    )
    lifecycle.request(draft, "evict", victim, reason, FROM_STATS)
    return True
