"""A gang that waits for room. Whatever is offered has been tried, by booking all its members on trial."""

import bisect
import math
from collections.abc import Iterator, Sequence

from trimtab.changes.gangs import Seating, Way, free_seat, seat
from trimtab.ledger.draft import Draft, SeededSource
from trimtab.model.api.explanations import Finding, Fix
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Node, Record, Workload, replace
from trimtab.model.units import from_units, write_amounts
from trimtab.placement.fit import Fit, Need
from trimtab.placement.prospects import Prospects

from . import fixes
from .case import FEW, Case, counted, finding, fix, listed, span
from .making_room import add_prospects
from .room import count_refusals, failing_pool

# Each trial places every member, and holds up the api meanwhile.
_MOST_TRIED = 64
_TENTHS = range(9, 0, -1)
_MIB = 2**20


def _trial(
    case: Case, workload: Workload, members: Sequence[Allocation], *changed: Record, last: Sequence[Way] = ()
) -> Seating:
    with Draft(case.view, case.now, "api", SeededSource()) as draft:
        draft.write("trial", "done", Why.gang_trial(), *changed)
        return seat(draft, workload, members, [free_seat(case.settings), *last])


def of_gang(case: Case, workload: Workload, members: Sequence[Allocation]) -> Finding:
    size, version = len(members), case.view.version_of(members[0])
    result = finding("problem", "gang", "", about=members)

    def note_refusals(fit: Fit, _: Allocation) -> None:
        count_refusals(fit, fit.fleet.exists, result)

    seating = _trial(case, workload, members, last=[note_refusals])
    if not seating.refusal:
        hint = "If this lasts more than a few seconds, no allocator is running."
        title = f"all {size} members of its gang fit, and will be placed in the allocator's next turn"
        return finding("waiting", "turn", title, [hint], about=members)
    fitting, fit = len(seating.seats), Fit(case.view, Need(workload, version, waiting=members[0]))
    never = seating.refusal.code == Why.never_fits.code
    result["title"] = (
        f"its gang {'can never' if never else 'cannot'} start: {fitting} of its {size} members would fit"
    )
    result["details"].append(f"Each asks for {listed(members[0].resources)}, and all start together or none.")
    if needed := fixes.limits_in_the_way(fit, size, together=True):
        result["topic"], result["refused"], result["nearest"] = "limit", [], None
        result["details"].append("Together they would take a tenant over its limit.")
        result["fixes"] = [fixes.higher_limits(case, needed)]
    else:
        _ask_pools(case, fit, size - fitting, result)
        if not never and result["level"] == "problem":
            add_prospects(case, workload, members[0], result)
            result["details"].append(
                "If batch work has the room, that is kept for the gang once it has waited "
                f"{span(case.settings.allocator.starved_after)}."
            )
    if result["level"] == "problem":
        result["fixes"][:0] = _changes(case, fit, members, fitting)
        if not (needed or fit.pinned or workload.spec.placement.pool):
            result["fixes"].append(fixes.new_nodes(fit, size - fitting))
    if result["refused"]:
        result["details"].append(f"{f'With {fitting} placed, the next' if fitting else 'It'} is refused by:")
    return result


def _changes(case: Case, fit: Fit, members: Sequence[Allocation], fitting: int) -> Iterator[Fix]:
    workload, spec = fit.need.workload, fit.need.spec
    if len(members) <= _MOST_TRIED:
        yield from _openings(case, workload, members)
        for what, change, relaxed in fixes.relaxed_rules(workload, len(members)):
            if not _trial(case, relaxed, members).refusal:
                yield fix(f"{what}, and all fit", change=change)
        if spec.template_digest() == workload.spec.template_digest():
            yield from filter(None, (_less_of(case, fit, members, name) for name in ("cpu", "memory")))
    if fitting and spec.slots is None and not spec.autoscale:
        change = fixes.change_of(workload, {"replicas": fitting})
        yield fix(f"lower replicas to {fitting}, if it can do with that many", change=change)


def _openings(case: Case, workload: Workload, members: Sequence[Allocation]) -> Iterator[Fix]:
    """The fewest closed nodes, taken by name, that let all of them in."""
    opened: list[Node] = []
    ways: list[Fix] = []
    for _, node in sorted(case.view.nodes.items()):
        if (
            node.state in ("cordoned", "drained")
            and len(ways) < FEW
            and (way := fixes.way_to_open(case, node))
        ):
            ready = replace(node, state="ready", maintained_until=None)
            before, after = (_trial(case, workload, members, *opened, *more) for more in ([], [ready]))
            if len(after.seats) > len(before.seats):
                opened.append(ready)
                ways.append(way)
            if not after.refusal:
                text = ", ".join(way["text"] for way in ways)
                yield fix(f"{text}, and all fit", " && ".join(way["command"] or "" for way in ways))
                return


def _less_of(case: Case, fit: Fit, members: Sequence[Allocation], resource: str) -> Fix | None:
    workload, version, asked = fit.need.workload, fit.need.version, fit.asked.get(resource, 0)
    step = _MIB if resource == "memory" else 1
    cuts = [{resource: from_units(resource, n)} for t in _TENTHS if (n := asked * t // 10 // step * step)]

    def all_fit(less: dict[str, int | float]) -> bool:
        spec = version.spec.model_copy(update={"resources": version.spec.resources | less})
        smaller = [replace(member, resources=member.resources | less) for member in members]
        return not _trial(case, workload, smaller, replace(version, spec=spec)).refusal

    if (mildest := bisect.bisect_left(cuts, True, key=all_fit)) == len(cuts):
        return None
    amount = write_amounts(cuts[mildest])[resource]
    field = fixes.booking_field(fit, resource)
    return fix(f"lower {field} to {amount}, and all fit", change=fixes.change_of(workload, {field: amount}))


def _ask_pools(case: Case, fit: Fit, missing: int, result: Finding) -> None:
    view, prospects = case.view, case.view.derived(Prospects).view
    new, rules = Fit(prospects, fit.need.anywhere), fit.need.workload.spec.placement
    suited = {
        n.pool: new.fleet.rows[name] for name, n in prospects.nodes.items() if new.nodes[new.fleet.rows[name]]
    }
    alone = any(port.host for port in fit.need.spec.ports.values())
    left = missing
    for pool in (pool for name, pool in sorted(view.pools.items()) if name in suited and not fit.pinned):
        if pool.failures:
            result["details"].append(failing_pool(case, pool))
            continue
        by_size = (int(new.free(name)[suited[pool.name]]) // asked for name, asked in new.asked.items())
        each = max(1, min(1 if alone else missing, rules.max_per_node or missing, *by_size))
        present = view.machines_of.count(pool.name)
        left -= each * max(0, pool.spec.max - present)
        if (wanted := present + math.ceil(missing / each)) > pool.spec.max:
            result["details"].append(f"Pool {pool.name} would need {counted(wanted, 'node')}, above its max.")
            result["fixes"].append(fixes.larger_pool(case, pool, wanted - present))
    if left <= 0 and not view.emergency:
        result["level"], result["topic"], result["fixes"] = "waiting", "pool", []
        result["title"] += ", until a pool has added nodes for the rest"
