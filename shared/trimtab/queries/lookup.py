"""Finding what a user named."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from ..ledger.view import View
from ..model.errors import BadInput, Conflict, NotFound, suggestion
from ..model.names import natural_order
from ..model.records import Allocation, Node, Operation, Run, Token, Workload
from ..model.tokens import JoinToken, secret_digest

T = TypeVar("T")
_SHORTEST_PREFIX = 4
_MOST_LISTED = 8

# Whether the user may know of a tenant. What they may not know of is not found, nor counted, nor suggested.
Visible = Callable[[str | None], bool]


def _everything(_: object) -> bool:
    return True


def find_workload(view: View, name: str, visible: Visible = _everything) -> Workload:
    """By tenant/name, or by the name alone if only one of the `visible` tenants has it."""
    if (exact := view.workloads.get(name)) and not exact.run and visible(exact.tenant):
        return exact
    candidates = [workload for workload in view.applied if visible(workload.tenant)]
    named = [workload for workload in candidates if workload.workload == name]
    if len(named) > 1:
        raise BadInput(f"{name!r} is ambiguous: write {' or '.join(sorted(w.workload_id for w in named))}")
    if not named:
        known = [workload.workload_id if "/" in name else workload.workload for workload in candidates]
        raise NotFound(f"no workload is called {name!r}{suggestion(name, known)}")
    return named[0]


def find_node(view: View, name: str) -> Node:
    if name not in view.nodes:
        raise NotFound(f"no node is called {name!r}{suggestion(name, view.nodes)}")
    return view.nodes[name]


def find_allocation(view: View, prefix: str, visible: Visible = _everything) -> Allocation:
    """It is one replica, also where a record stands for several."""
    known = view.allocations
    if (exact := known.get(prefix)) is None or exact.more_slots:
        shared = (a for a in view.waiting_of.all() if a.more_slots and visible(a.tenant))
        numbers = (
            (a, n) for a in shared for n in range(a.more_slots + 1) if a.id_after(n).startswith(prefix)
        )
        if found := {a.id_after(n): a.after(n) for a, n in numbers}:
            known = known | found
    return by_id(known, prefix, "allocation", lambda allocation: visible(allocation.tenant))


def find_replica(view: View, name: str, slot: str | None, visible: Visible = _everything) -> Allocation:
    """By an allocation's id, or by a workload or run that has one started replica, in all or in that slot."""
    try:
        workload = find_workload(view, name, visible)
    except NotFound as unknown:
        if run := run_meant(view, name, visible):
            started = _started(view.live_of[run.job_id])
        elif slot is not None or name.strip("0123456789abcdef"):
            raise unknown from None
        else:
            return find_allocation(view, name, visible)
    else:
        started = _started(view.live_of[workload.workload_id])
        if not any(slot in (None, allocation.slot) for allocation in started):
            started += _started(view.in_runs_of[workload.workload_id])
    if len(runs := sorted({a.run for a in started if a.run})) > 1:
        raise BadInput(f"{name} has {len(runs)} runs in progress: give the id of one, {_listed(runs)}")
    slots = sorted({allocation.slot for allocation in started}, key=natural_order)
    if slot is None and len(slots) > 1:
        raise BadInput(f"{name} has {len(slots)} replicas: give an id, or --slot with {_listed(slots)}")
    if chosen := [allocation for allocation in started if slot in (None, allocation.slot)]:
        # During a move, the one that still holds the slot.
        return min(chosen, key=lambda allocation: (not allocation.holds_slot, allocation.created_at))
    if slots:
        raise NotFound(f"{name} has no running replica in slot {slot!r}; try {_listed(slots)}")
    raise Conflict(f"{name} has no running replica; `trimtab why {name}` explains")


def _started(allocations: Iterable[Allocation]) -> list[Allocation]:
    return [allocation for allocation in allocations if allocation.state in ("starting", "running")]


def _listed(words: list[str]) -> str:
    return ", ".join(words[:_MOST_LISTED]) + ", ..." * (len(words) > _MOST_LISTED)


def find_operation(view: View, prefix: str, visible: Visible = _everything) -> Operation:
    return by_id(view.operations, prefix, "operation", lambda operation: visible(operation.tenant))


def find_run(view: View, prefix: str, visible: Visible = _everything) -> Run:
    return by_id(view.runs, prefix, "run", lambda run: visible(run.tenant))


def run_meant(view: View, prefix: str, visible: Visible = _everything) -> Run | None:
    """Where an allocation's id would do too."""
    if prefix in view.allocations:
        return None
    try:
        run = find_run(view, prefix, visible)
    except NotFound:
        return None
    if prefix != run.id and any(
        a.id.startswith(prefix) and visible(a.tenant) for a in view.allocations.values()
    ):
        raise BadInput(f"a run and an allocation have an id that starts with {prefix!r}; give more of it")
    return run


def find_token(view: View, text: str) -> Token:
    """By its name, its secret or its id. The error does not repeat the text, which may be a secret."""
    with contextlib.suppress(BadInput):
        text = JoinToken.decode(text).secret
    digest = secret_digest(text)
    found = [
        token for token in view.tokens.values() if token.digest == digest or (text and token.name == text)
    ]
    if len(found) > 1:
        raise BadInput(f"{len(found)} tokens have that name: write {' or '.join(t.id for t in found)}")
    if found:
        return found[0]
    with contextlib.suppress(NotFound):
        return by_id(view.tokens, text, "token", _everything)
    raise NotFound("no token has that id, name or secret; `trimtab token list` shows them")


def by_id(table: Mapping[str, T], prefix: str, what: str, shown: Callable[[T], bool]) -> T:
    if prefix in table and shown(table[prefix]):
        return table[prefix]
    candidates = table if len(prefix) >= _SHORTEST_PREFIX else ()
    ids = [known for known in candidates if known.startswith(prefix) and shown(table[known])]
    if len(ids) > 1:
        alike = _listed(sorted(ids))
        raise BadInput(f"{len(ids)} {what}s have an id that starts with {prefix!r}; give more of it: {alike}")
    if not ids:
        hint = f"; a short id needs {_SHORTEST_PREFIX} characters" * (len(prefix) < _SHORTEST_PREFIX)
        raise NotFound(f"no {what} has the id {prefix!r}{hint}")
    return table[ids[0]]
