"""Chooses which bookings to look at: those that samples, OOM kills or a document call into question."""

from itertools import islice

from trimtab.changes.policy import Agenda, News
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import SizeWhy
from trimtab.model.records import Allocation, Node, Operation, Workload
from trimtab.model.settings import Settings
from trimtab.queries.bookings import applied_for, resources_for

from . import memory
from .learning import Learning
from .moves import Moves
from .rebooking import is_stranded, rebook
from .wishes import OOM_KILLS, Case

# New replicas must not wait behind all the bookings of a large cluster.
_LOOKS_AT_ONCE, _REVIEWED_AT_ONCE = 250, 1000
# A workload with more has the size of its new slots worked out once a sweep, and not after each change.
_FEW_SLOTS = 200
# Of a long queue only the head is resized: the rest would find no room either.
_WAITING_AT_ONCE = 250
_AWAITS_ROOM = SizeWhy.booking_awaits_room.code


class Rightsizer:
    def __init__(self, settings: Settings, agenda: Agenda) -> None:
        self._settings, self._agenda = settings, agenda
        self.learning = Learning(settings)
        self._moves = Moves(settings)
        self._has_begun = False
        # Allocations by id, and applied workloads with whether their placed replicas are concerned.
        self._to_look_at: dict[str, None] = {}
        self._to_review: dict[str, bool] = {}
        # By node, the allocations that wait for others to leave it.
        self._held_on: dict[str, dict[str, None]] = {}

    def decide(self, draft: Draft, news: News) -> None:
        self._hear(draft, news)
        if draft.view.emergency:
            return
        # Twice, so that waiting replicas are resized before the allocator sees the room that others gave up.
        for _ in range(2):
            self._work(draft)
        if self._to_look_at or self._to_review:
            self._agenda.add("rightsize", draft.now)
        draft.cut()

    def _work(self, draft: Draft) -> None:
        view, effort = draft.view, 0
        while self._to_review and effort < _REVIEWED_AT_ONCE:
            name, wholly = self._to_review.popitem()
            self._review(draft, name, wholly)
            effort += 1 + view.live_of.count(name)
        for allocation_id in list(islice(self._to_look_at, _LOOKS_AT_ONCE)):
            del self._to_look_at[allocation_id]
            if allocation := view.allocations.get(allocation_id):
                self._look_at(draft, allocation)

    def _hear(self, draft: Draft, news: News) -> None:
        view = draft.view
        sized = view.rightsized.groups, view.bookings_of.groups
        records = news.records
        if not self._has_begun:
            # What an earlier scaler may have left undone.
            self._has_begun = True
            records = [*view.operations.values(), *view.live_on.all(), *view.rightsized.all(), *records]
        if news.sweep:
            self.learning.forget_what_has_gone(view, draft.now)
            self._moves.forget_old(draft.now)
            self._held_on = {node: ids for node, ids in self._held_on.items() if node in view.nodes}
            self._to_review = dict.fromkeys((*sized[0], *sized[1]), False) | self._to_review
        for record in records:
            if isinstance(record, Allocation):
                if _is_in_question(view, record):
                    self._to_look_at[record.id] = None
                if self._held_on and record.finished:
                    self._to_look_at |= self._held_on.pop(record.node or "", {})
            elif isinstance(record, Workload):
                if not record.run and any(record.workload_id in names for names in sized):
                    self._to_review[record.workload_id] = True
            elif isinstance(record, Operation) and record.resources:
                self._moves.cooldowns.note(record)
                if record.state == "done" and record.replacement:
                    self._to_look_at[record.replacement] = None
            elif isinstance(record, Node) and record.state == "draining":
                moves = (o.allocation for o in view.open_on[record.name] if o.resources and o.allocation)
                self._to_look_at |= dict.fromkeys(moves)
        for sample in news.samples if any(sized) else ():
            self._to_look_at |= dict.fromkeys(a.id for a in self.learning.hear(view, sample))

    def _review(self, draft: Draft, name: str, wholly: bool) -> None:
        view = draft.view
        memory.forget(draft, name)
        if not (applied := view.workloads.get(name)):
            return
        memory.size_new_slots(draft, applied)
        if wholly:
            self._to_look_at |= dict.fromkeys(a.id for a in memory.replicas_of(view, name) if a.node)
        for each in memory.with_runs(view, name):
            for waiting in islice(view.waiting_of[each], _WAITING_AT_ONCE):
                workload, spec = view.workload_of(waiting), view.spec_of(waiting)
                learnt = resources_for(view, workload, spec, waiting.slot) if workload else waiting.resources
                if waiting.resources != learnt or is_stranded(waiting, spec):
                    self._to_look_at[waiting.id] = None

    def _look_at(self, draft: Draft, allocation: Allocation) -> None:
        view = draft.view
        applied = applied_for(view, allocation)
        version = view.versions.get(f"{allocation.uid}/{allocation.version}")
        if learnt := self.learning.slots.get((applied.uid, allocation.slot)) if applied else None:
            learnt.content = None
        if not (applied and version and _may_change(view, allocation)):
            return
        before = memory.known_or_blank(view, applied, allocation.slot)
        estimator, settings = learnt.estimator if learnt else None, self._settings.rightsize
        case = Case(view, applied, allocation, version.spec, before, estimator, draft.now, settings)
        if allocation.finished and (not case.kill or case.kill == before.kill):
            return
        workload = view.workload_of(allocation) or applied
        is_held = rebook(draft, case, workload, self._moves)
        if (
            allocation.node
            and memory.known_or_blank(view, applied, allocation.slot).held_code == _AWAITS_ROOM
        ):
            self._held_on.setdefault(allocation.node, {})[allocation.id] = None
        if learnt:
            learnt.is_held, learnt.content = is_held, None if is_held else allocation
        has_changed = memory.known_or_blank(view, applied, allocation.slot) != before
        if has_changed and view.bookings_of.count(applied.workload_id) <= _FEW_SLOTS:
            self._to_review.setdefault(applied.workload_id, False)
        draft.cut_if_large()


def _is_in_question(view: View, allocation: Allocation) -> bool:
    """It has been killed for memory, or books other than its document says though nothing sizes it."""
    if allocation.applied_id in view.rightsized.groups:
        return bool(allocation.crashes and allocation.crashes.code in OOM_KILLS)
    version = view.versions.get(f"{allocation.uid}/{allocation.version}")
    return bool(version and allocation.resources != version.spec.resources)


def _may_change(view: View, allocation: Allocation) -> bool:
    """Not while room or quota is held for it elsewhere. A failed one may still teach its slot."""
    if allocation.state == "failed":
        return True
    if not allocation.holds_slot or allocation.credit or allocation.prefers or allocation.phase == "reserved":
        return False
    move = view.operation_about(allocation.id)
    return not move or bool(move.resources and move.state == "requested")
