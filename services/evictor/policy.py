"""Carries out every disturbance of a replica that is still wanted, within one budget."""

from trimtab.changes.policy import News, Policy
from trimtab.changes.room import RoomMoves
from trimtab.ledger.draft import Draft
from trimtab.ledger.interest import CREDENTIALS, Interest
from trimtab.model.records import Allocation, Booking, Flag, Node, OfWorkload, Operation, Record, Transfer
from trimtab.model.settings import Settings
from trimtab.queries.start_order import starting_after

from .drain import advance_drain
from .handover import advance
from .room import is_awaited
from .start import try_to_start
from .volumes.tending import advance_transfers, start_transfers


class Evictor(Policy):
    interest = Interest(without=CREDENTIALS)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # Workloads with a request that waits for something other workloads hold: room, or the cluster's cap.
        self._blocked: set[str] = set()

    def decide(self, draft: Draft, news: News) -> None:
        view = draft.view
        a_transfer_ended = advance_transfers(draft, self.settings, self.agenda)
        for drain in sorted(view.running_operations["drain"], key=_age):
            advance_drain(draft, drain, self.agenda)
            draft.cut()
        ids = {r.workload_id for r in news.records if isinstance(r, OfWorkload | Operation)} | set(news.due)
        if news.sweep:
            ids |= view.open_of.groups.keys()
        elif a_transfer_ended or any(map(_may_unblock, news.records)):
            ids |= self._blocked
        else:
            ids |= starting_after(view, self._blocked, set(filter(None, ids)))
        # A move that makes room is dropped as soon as that is no longer needed.
        making_room = view.derived(RoomMoves).open.values()
        ids |= {o.workload_id for o in making_room if o.state == "requested" and not is_awaited(view, o)}
        concerned = sorted(id for id in ids if id and id in view.open_of.groups)
        self._blocked -= ids

        # What ends frees the budget for what starts.
        for workload_id in concerned:
            for operation in sorted(view.open_of[workload_id], key=_age):
                transfer = view.transfers.get(operation.id)
                if operation.state == "running" and not (transfer and transfer.open):
                    advance(draft, operation, self.agenda)
            draft.cut()
        requests = [o for id in concerned for o in view.open_of[id] if o.state == "requested"]
        for request in sorted(requests, key=_urgency):
            if not try_to_start(draft, request, self.settings):
                self._blocked.add(request.workload_id or "")
                patience_s = view.workloads[request.workload_id or ""].spec.update.deadline
                if (look_again_at := request.deadline or request.created_at + patience_s) > draft.now:
                    self.agenda.add(request.workload_id or "", look_again_at)
            draft.cut_if_large()
        draft.cut()
        start_transfers(draft, news, self.settings, self.agenda)


def _age(operation: Operation) -> tuple[float, str]:
    return operation.created_at, operation.id


def _urgency(operation: Operation) -> tuple[bool, bool, float, int, str, str]:
    """A drain has a deadline, so its moves go first. Then come those that something waits for."""
    slot = operation.slot or ""
    return not operation.parent, not operation.makes_room, operation.created_at, len(slot), slot, operation.id


def _may_unblock(record: Record) -> bool:
    if isinstance(record, Allocation):
        return record.finished
    if isinstance(record, Booking):
        return record.shrunk
    return isinstance(record, Node | Flag) or (isinstance(record, Operation | Transfer) and not record.open)
