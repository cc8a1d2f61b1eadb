"""The moves that make room: those under way, those that would, or why none would do."""

from collections.abc import Iterable, Iterator, Sequence

from trimtab.changes.room import Claim, Newcomer, RoomMoves, plan_room
from trimtab.ledger.draft import Draft, SeededSource
from trimtab.model.api.explanations import Finding
from trimtab.model.names import DEFAULT_TENANT
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Operation, Workload
from trimtab.placement.fleet import Fleet, Mask
from trimtab.placement.room import NoRoom
from trimtab.queries.mobility import limits_crossed
from trimtab.queries.move_cooldown import Cooldowns

from .case import FEW, Case, counted, fix

# Whatever else is said of the replica covers these.
_NEEDLESS = {why.code for why in (Why.room_exists, Why.room_on_no_node)}


class _LatestLoad:
    """The rebalancer has forecasts. This has only the records, and each node's latest stats."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._cooldowns: Cooldowns | None = None
        self._calm: Mask | None = None

    def rests(self, allocation: Allocation) -> bool:
        case = self._case
        if not self._cooldowns:
            self._cooldowns = Cooldowns(case.settings.rebalancer)
            for operation in case.view.operations.values():
                if operation.kind == "move" and operation.requested_by == "rebalancer":
                    self._cooldowns.note(operation)
        return not self._cooldowns.moves_left(allocation, case.now)

    def bear(self, arrivals: Sequence[Allocation]) -> Mask:
        case, fleet = self._case, self._case.view.derived(Fleet)
        if self._calm is None:
            self._calm = fleet.ready.copy()
            for name, node in case.view.nodes.items():
                if (stats := case.stats_of(name)) and limits_crossed(node, stats, case.settings.rebalancer):
                    self._calm[fleet.rows[name]] = False
        return self._calm


def _search(case: Case, workload: Workload, newcomer: Newcomer) -> list[Claim] | NoRoom:
    with Draft(case.view, case.now, "api", SeededSource()) as draft:
        return plan_room(draft, workload, newcomer, case.settings, _LatestLoad(case))


def _refusal(found: list[Claim] | NoRoom) -> str | None:
    return found.reason if isinstance(found, NoRoom) and found.reason.code not in _NEEDLESS else None


def why_no_moves(case: Case, workload: Workload, newcomer: Newcomer) -> str | None:
    """None where moves would do, or are beside the point."""
    found = _search(case, workload, newcomer)
    return _refusal(found) if isinstance(found, NoRoom) else _hindrance(case)


def _hindrance(case: Case) -> str | None:
    if case.view.emergency:
        return "nothing is moved in an emergency"
    return "rebalancing is paused" if "rebalancing-paused" in case.view.flags else None


def add_prospects(case: Case, workload: Workload, newcomer: Newcomer, result: Finding) -> None:
    """To a finding about something that fits nowhere."""
    if result["topic"] == "limit":
        return
    found, details = _search(case, workload, newcomer), result["details"]
    if isinstance(found, NoRoom):
        details += [f"No moves would make room: {why}."] if (why := _refusal(found)) else []
        return
    moves = [move for claim in found for move in claim.room.moves]
    if not moves:
        details.append(f"Moves that are under way will leave room on {found[0].room.node}.")
        return
    hindrance = _hindrance(case)
    details.append(
        f"{counted(len(moves), 'move')} would make room, but {hindrance}:"
        if hindrance
        else f"{counted(len(moves), 'move')} would make room, unless a forecast of load forbids it, "
        "or no rebalancer is running:"
    )
    details += _few(
        [_route(case, move.allocation, move.allocation.node, move.target) + "." for move in moves]
    )
    if hindrance and not case.view.emergency:
        result["fixes"].insert(0, fix("let the rebalancer make room", "trimtab rebalance --resume"))


def moves_under_way(case: Case, newcomers: Iterable[Newcomer]) -> list[str]:
    """A line for each open move that makes room for one of them."""
    ids = {newcomer.id for newcomer in newcomers}
    moves = (move for move in case.view.derived(RoomMoves).open.values() if move.beneficiary in ids)
    return _few(list(_progress(case, sorted(moves, key=lambda move: (move.created_at, move.id)))))


def _progress(case: Case, moves: Iterable[Operation]) -> Iterator[str]:
    for move in moves:
        state = "under way" if move.state == "running" else "waiting for its turn"
        # Its id and its progress are its own tenant's.
        said = f"{move.progress or state} ({move.id})" if case.sees(move.tenant) else state
        yield f"{_route(case, move, move.source, move.target)}: {said}."


def _route(case: Case, moved: Allocation | Operation, source: str | None, target: str | None) -> str:
    whose = f"Slot {moved.slot} of {_name(moved)}" if case.sees(moved.tenant) else "Another tenant's replica"
    return (
        f"{whose}, to another GPU of {source}" if source == target else f"{whose}, from {source} to {target}"
    )


def _name(record: Allocation | Operation) -> str:
    return f"{record.tenant}/" * (record.tenant != DEFAULT_TENANT) + (record.workload or "")


def _few(lines: list[str]) -> list[str]:
    return lines if len(lines) <= FEW + 1 else [*lines[:FEW], f"And {len(lines) - FEW} more."]


def made_room_for(case: Case, move: Operation) -> str | None:
    """The move's own reason names nobody outside its tenant, though the caller may see more."""
    if not move.makes_room:
        return None
    id = move.beneficiary or ""
    newcomer = case.view.allocations.get(id) or case.view.operations.get(id)
    if not (newcomer and case.sees(newcomer.tenant)):
        return None
    return f"to make room for {_name(newcomer)} slot {newcomer.slot}"
