"""What open operations wait for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from trimtab.model.api.explanations import Finding
from trimtab.model.records import Operation
from trimtab.placement.fit import Fit, Need
from trimtab.queries.volumes import pins

from .case import FEW, Case, counted, finding, name_of, span
from .making_room import add_prospects, made_room_for, moves_under_way
from .room import no_room

_NOUNS = {
    "replace": "replacement",
    "preempt": "preemption",
    "evict": "eviction",
    "collect": "collection",
    "carry": "volume move",
}


def noun(operation: Operation) -> str:
    return _NOUNS.get(operation.kind, operation.kind)


def route(operation: Operation) -> str:
    if operation.kind == "drain":
        return f" of {operation.source}"
    if operation.source and operation.target and operation.source != operation.target:
        return f" from {operation.source} to {operation.target}"
    return f" on {node}" if (node := operation.source or operation.target) else ""


def of_open(case: Case, operations: Iterable[Operation]) -> Iterator[Finding]:
    alike: dict[tuple[str | None, str, bool], list[Operation]] = defaultdict(list)
    for operation in sorted(operations, key=lambda o: (o.state != "running", o.created_at, o.id)):
        alike[operation.workload_id, operation.kind, operation.lacks_room].append(operation)
    groups = sorted(alike.items(), key=lambda item: not item[0][2])
    for (_, _, stuck), group in groups[:FEW]:
        yield (stuck and _without_destination(case, group)) or _under_way(case, group)
    if rest := sum(len(group) for _, group in groups[FEW:]):
        yield finding(
            "waiting", "more", f"{counted(rest, 'more operation')}; `trimtab get operations` lists them"
        )


def _under_way(case: Case, group: Sequence[Operation]) -> Finding:
    details = []
    for operation in group[:FEW]:
        slot = f", slot {operation.slot}" if operation.slot else ""
        due = f" ({span(operation.deadline - case.now)} to its deadline)" if operation.deadline else ""
        progress = operation.progress or ("under way" if operation.state == "running" else "not taken up yet")
        details.append(f"{operation.id}{slot}{route(operation)}: {progress}{due}")
    first = group[0]
    if moves := moves_under_way(case, group):
        details += ["Room is being made for it:", *moves]
    if (transfer := case.view.transfers.get(first.id)) and transfer.open and not first.parent:
        details.append(f"`trimtab cancel {first.id}` calls it off, and leaves the slot as it was.")
    workload = case.view.workloads.get(first.workload_id or "")
    whose = f" of {name_of(workload)}" if workload else ""
    title = f"{counted(len(group), noun(first))}{whose} open: {made_room_for(case, first) or first.reason}"
    return finding("waiting", "operation", title, details)


def _without_destination(case: Case, group: Sequence[Operation]) -> Finding | None:
    """As the evictor asks: a replacement may have its original's room, and a move keeps its version."""
    view, first = case.view, group[0]
    originals = [
        view.allocations[o.allocation] for o in group if o.allocation and o.allocation in view.allocations
    ]
    if not originals or originals[0].finished or not (workload := view.workload_of(originals[0])):
        return None
    original, moving = originals[0], first.kind != "replace"
    version = view.version_of(original) if moving else workload
    if moving and pins(view, original):
        # The evictor's own words say what its data needs, too.
        return None
    stays = workload.spec.stays_on_its_node
    only, without = original.node if stays else first.target, () if moving else (original,)
    need = Need(workload, version, only=only, leaving=original, without=without, resources=first.resources)
    if fit := Fit(view, need):
        return None
    if any(operation.holds_room for operation in group):
        return None
    result = no_room(case, fit, originals, moving=moving)
    add_prospects(case, workload, first, result)
    what = f"moving {name_of(workload)} off {original.node}" if moving else f"version {workload.version}"
    result["title"] = f"{what}: {result['title']}"
    return result
