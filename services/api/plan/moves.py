"""The moves of a rehearsal, with what their data would cost, and the preview of a move or a drain."""

from collections.abc import Callable, Iterable, Iterator

from trimtab.ledger.draft import Draft
from trimtab.model.api.plans import CarryForecast, MovePreview, PlannedMove, RoomMove
from trimtab.model.names import natural_order
from trimtab.model.records import Allocation, Operation, Record, Transfer, Volume
from trimtab.model.settings import Settings
from trimtab.model.units import format_duration
from trimtab.queries.lookup import Visible

from .rehearsal import Rehearsal


class Moves:
    """Make it before the play begins, as that changes the volumes."""

    def __init__(self, world: Rehearsal) -> None:
        view = world.view
        self._world, self._volumes = world, dict[str, Volume](view.volumes)
        self._pools = {name: machine.pool for name, machine in view.machines.items()}
        carried = (t for t in view.transfers.values() if t.kind == "carry" and t.pause_s is not None)
        self._pauses = {t.volume: t.pause_s for t in sorted(carried, key=lambda t: t.since)}
        self.begun = set(view.transfers)
        # By id, each new move that makes room, and what that is for.
        self._newcomers: dict[str, Allocation | Operation] = {}
        view.listeners.append(self._note)

    def _note(self, old: Record | None, new: Record | None) -> None:
        if not old and isinstance(new, Operation) and new.makes_room:
            view, id = self._world.view, new.beneficiary or ""
            if newcomer := view.allocations.get(id) or view.operations.get(id):
                self._newcomers[new.id] = newcomer

    def making_room(self, sees: Visible) -> Iterator[tuple[Allocation | Operation, RoomMove]]:
        """Each with what it makes room for."""
        for id, newcomer in self._newcomers.items():
            move = self._world.view.operations[id]
            if move.state not in ("skipped", "failed"):
                row, shown = self.row(move), sees(move.tenant)
                yield (
                    newcomer,
                    {
                        "tenant": move.tenant if shown else None,
                        "workload": move.workload if shown else None,
                        "slot": move.slot if shown else None,
                        "from": row["from"],
                        "to": row["to"],
                        "carry": row["carry"] if shown else None,
                    },
                )

    def done(self) -> list[Operation]:
        """Even if the time ran out before a replica had proved itself on its new node."""
        view = self._world.view
        moves = (o for o in view.operations.values() if o.kind in ("move", "carry"))
        arrived = [o for o in moves if o.state == "done" or self._carry_of(o)]
        return sorted(arrived, key=lambda o: (o.workload_id, natural_order(o.slot or ""), o.created_at))

    def pool_left(self, move: Operation) -> str | None:
        return self._pools.get(move.source or "")

    def row(self, move: Operation) -> PlannedMove:
        target = move.target or ""
        if replacement := self._world.view.allocations.get(move.replacement or ""):
            target = replacement.node or target
        carry = self._carry_of(move)
        return {
            "tenant": move.tenant or "",
            "workload": move.workload or "",
            "slot": move.slot or "",
            "from": move.source,
            "to": self._world.labels.get(target, target) or None,
            "carry": self._forecast(move, carry) if carry else None,
        }

    def _carry_of(self, move: Operation) -> Transfer | None:
        transfer = self._world.view.transfers.get(move.id)
        return transfer if transfer and transfer.phase == "done" else None

    def _forecast(self, move: Operation, carry: Transfer) -> CarryForecast:
        volume, bandwidth = self._volumes.get(carry.volume), self._world.settings.volumes.bandwidth
        size = volume.size if volume else None
        return {
            "size": size,
            "bandwidth": bandwidth,
            "copy_s": size / bandwidth if size is not None and bandwidth else None,
            "pauses": move.allocation is not None,
            "last_pass_s": self._pauses.get(carry.volume),
        }


def preview_moves(
    settings: Settings,
    records: Iterable[Record],
    now: float,
    ask: Callable[[Draft], Operation],
    out_of_time: Callable[[], bool] = lambda: False,
    sees: Visible = lambda tenant: True,
) -> MovePreview:
    """What the move or the drain that `ask` requests would do."""
    world = Rehearsal(settings, records, now, out_of_time)
    moves, ended = Moves(world), {id for id, o in world.view.operations.items() if not o.open}
    asked = world.change(ask)
    complete = world.play_out(asked)
    own = [moves.row(o) for o in moves.done() if asked.id in (o.id, o.parent) and o.id not in ended]
    played, problems = world.view.operations[asked.id], []
    if complete and played.state != "done":
        fate = "wait" if played.open else "fail"
        problems.append(f"it would {fate}: {played.progress}")
    if asked.kind == "drain" and asked.deadline is not None and not asked.waits_for_data:
        problems += _past_deadline(own, asked.deadline - now, settings)
    making_room = [
        row
        for newcomer, row in moves.making_room(sees)
        if isinstance(newcomer, Operation) and asked.id in (newcomer.id, newcomer.parent)
    ]
    return {"moves": own, "makes_room": making_room, "problems": problems, "complete": complete}


def _past_deadline(moves: list[PlannedMove], allowed_s: float, settings: Settings) -> list[str]:
    """Copies take no time in a rehearsal."""
    carries = [move["carry"] for move in moves if move["carry"]]
    times = [carry["copy_s"] or 0 for carry in carries if carry["pauses"]]
    needed_s = max([*times, sum(times) / settings.volumes.parallel])
    if needed_s <= allowed_s:
        return []
    return [
        f"copying takes at least {format_duration(round(needed_s) or 1)}, so replicas would stop at the "
        "deadline and stay down until their data has arrived; give a longer --deadline"
    ]
