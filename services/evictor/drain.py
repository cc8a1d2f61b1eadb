"""Emptying a node: a move for each replica, system ones last, and a stop for what outlasts the deadline."""

from trimtab.ledger.charges import allocations_on
from trimtab.ledger.draft import Draft
from trimtab.model.records import Allocation, Operation, replace
from trimtab.policy import lifecycle
from trimtab.policy.base import Agenda
from trimtab.policy.volumes import is_for, pins

from . import budget

_NAMED_OBSTACLES = 3
_NAMED_PINS = 12


def advance_drain(draft: Draft, drain: Operation, agenda: Agenda) -> None:
    view = draft.view
    node = view.nodes.get(drain.source or "")
    if not node or node.state == "lost":
        lifecycle.finish(draft, drain, "failed", f"{drain.source} was {'lost' if node else 'removed'} first")
        return
    if node.state != "draining":
        lifecycle.finish(draft, drain, "skipped", "it was called off")
        return
    left = sorted(view.live_on[node.name], key=lambda a: (a.workload_id, len(a.slot), a.slot, a.id))
    if not left:
        lifecycle.rescind_offers(draft, node.name, drain.reason, drain.trace)
        draft.bound(allocations_on(node.name), 0)
        done = replace(
            drain,
            state="done",
            progress="; ".join([f"{node.name} is empty", *_pinned(draft, node.name)]),
            finished_at=draft.now,
        )
        draft.write_operation(done, replace(node, state="drained"))
        return

    deadline = drain.deadline or float("inf")
    if deadline > draft.now:
        agenda.add(drain.key, deadline)
    only_system = all(view.spec_of(a).type == "system" for a in left)
    obstacles = []
    for allocation in left:
        # The allocator takes back a destination that was only booked.
        if allocation.state not in ("starting", "running") or view.emergency:
            continue
        if deadline <= draft.now or only_system or allocation.canary:
            why = "is being drained" if deadline > draft.now else "reached the deadline of its drain"
            draft.rely_on(node)
            lifecycle.rely_on_calm(draft)
            lifecycle.stop(draft, allocation, f"{node.name} {why}", drain.trace)
        elif obstacle := _ask_to_leave(draft, drain, allocation, agenda):
            obstacles.append(f"{allocation.workload_id} slot {allocation.slot}: {obstacle}")
    if view.emergency:
        obstacles = [budget.IN_EMERGENCY]
    progress = "; ".join([f"{len(left)} left", *obstacles[:_NAMED_OBSTACLES], *_pinned(draft, node.name)])
    if progress != drain.progress:
        draft.write_operation(replace(drain, progress=progress))


def _pinned(draft: Draft, node: str) -> list[str]:
    view = draft.view
    owners = ((v, view.workloads.get(v.workload_id)) for v in view.volumes_on[node])
    slots = sorted(
        f"{v.workload_id} slot {v.slot}" for v, workload in owners if workload and is_for(v, workload.spec)
    )
    if len(slots) > _NAMED_PINS:
        slots[_NAMED_PINS:] = [f"{len(slots) - _NAMED_PINS} more"]
    return [f"pinned here by their data, so they cannot move: {', '.join(slots)}"] if slots else []


def _ask_to_leave(draft: Draft, drain: Operation, allocation: Allocation, agenda: Agenda) -> str | None:
    """Returns what keeps it here, other than waiting for its turn."""
    workload = draft.view.workload_of(allocation)
    if not workload or workload.spec.type == "system" or not allocation.holds_slot:
        return None
    if under_way := draft.view.operation_about(allocation.id):
        blocked = under_way.state == "requested" and not under_way.progress.startswith(budget.NO_TURN)
        return under_way.progress if blocked else None
    if pins(draft.view, allocation):
        return None
    if workload.spec.move == "never":
        return "it never moves, so it runs until it ends or the deadline comes"
    failures = lifecycle.failures_of(draft.view, allocation, allocation.digest)
    if failures and failures.not_before > draft.now:
        agenda.add(drain.key, failures.not_before)
        return f"its replacement failed: {failures.reason}"
    lifecycle.request(
        draft, "move", allocation, f"{drain.source} is being drained", drain.trace, parent=drain.id
    )
    return None
