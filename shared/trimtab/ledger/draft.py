"""How a decision is written down: a draft turns changed records into transactions.

While a draft is open the view shows its writes, so each step of a decision sees the steps before
it. Closing the draft puts the view back as it was; only the ledger's answer changes it for good.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol, Self

from ..model.actors import ActorKind, Origin
from ..model.reasons import Reason, Why
from ..model.records import Allocation, Operation, Record, Run, Version, replace
from ..model.records.phases import IllegalStep
from .charges import books_the_same, charges
from .interest import is_under_way
from .origins import origin_of
from .transaction import Note, Transaction
from .view import View

# Enough to spread one disk sync over many records, few enough to keep Redis responsive.
BATCH_RECORDS = 250
# Up to this many like changes stay separate events, each with its own slot and reason.
SEPARATE_NOTES = 12
# Unless the transaction has this many in all.
FLOOD_OF_NOTES = 200
_MAX_REASON_LENGTH = 2000

# The cause of a decision that stats led to. They carry no trace, or an idle cluster would make thousands.
FROM_STATS = "stats"
# The cause of a write that begins a trace of its own, even beside others in one transaction.
NEW_TRACE = "new"


_ATTRIBUTED = frozenset({Operation, Run, Version})


@dataclass(frozen=True, slots=True)
class Requester:
    """The token on whose request a draft is made."""

    name: str
    # The tenant to which it is confined.
    scope: str | None = None


class Source(Protocol):
    """Where a decision gets what it may not make up itself. The simulator's is seeded."""

    def new_id(self) -> str: ...

    def span(self, transaction_id: str, name: str, cause: str) -> str:
        """The traceparent of a new span under the traceparent `cause`, or of a new trace."""


class SeededSource:
    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)

    def new_id(self) -> str:
        return f"{self._random.getrandbits(64):016x}"

    def span(self, transaction_id: str, name: str, cause: str) -> str:
        return ""


class Draft:
    def __init__(
        self, view: View, now: float, service: str, source: Source, by: Requester | None = None
    ) -> None:
        self.view, self.now, self.service = view, now, service
        self.actor, self._scope = (by.name, by.scope) if by else (service, None)
        self.actor_kind: ActorKind = "token" if by else "service"
        self.transactions: list[Transaction] = []
        self._source = source
        self._undo: list[tuple[str, Record | None, str]] = []
        self._open: Transaction | None = None
        self._note_by_key: dict[str, Note] = {}
        self._span_by_cause: dict[str, str] = {}
        self._rising_bounds: dict[str, int] = {}
        # By the traceparents that it has made or been given as causes.
        self._origins: dict[str, Origin | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._undo_to(0)
        if self.view.interest.running != "whole":
            self._refuse_parts()

    def _refuse_parts(self) -> None:
        """To write a replica that is held in part would lose the rest. A trial may, being taken back."""
        for key in (key for each in self.transactions for note in each.notes for key in note.records):
            if type(held := self.view.get(key)) is Allocation and is_under_way(held):
                raise IllegalStep(f"the {self.service} holds only a part of {key}, and cannot write it")

    def _undo_to(self, length: int) -> None:
        while len(self._undo) > length:
            self.view.put(*self._undo.pop())

    def savepoint(self) -> Callable[[], None]:
        """Returns a function that takes back, once, all that is written or relied on from now until then."""
        writes, transactions, open_now = len(self._undo), len(self.transactions), self._open
        spans, bounds = dict(self._span_by_cause), dict(self._rising_bounds)
        saved = open_now and replace(
            open_now,
            reads=dict(open_now.reads),
            notes=[replace(note, records=dict(note.records)) for note in open_now.notes],
            changes=dict(open_now.changes),
            bounds=dict(open_now.bounds),
        )

        def roll_back() -> None:
            self._undo_to(writes)
            self.view.update_derived()
            del self.transactions[transactions:]
            self._open, self._span_by_cause, self._rising_bounds = saved, spans, bounds
            self._note_by_key = {key: note for note in (saved.notes if saved else ()) for key in note.records}

        return roll_back

    def new_id(self) -> str:
        return self._source.new_id()[:12]

    def write(
        self,
        kind: str,
        state: str,
        reason: Reason,
        *put: Record,
        delete: Sequence[Record] = (),
        cause: str = "",
        source: str | None = None,
        target: str | None = None,
        bounded: bool = True,
    ) -> str:
        """Puts and deletes records, as one event for each workload. Returns the traceparent they carry.

        The transaction is refused if any of them changed since the view saw it. `cause` is the
        traceparent of what led to this. With `bounded` off, it records a fact even if that overbooks.
        """
        transaction = self._transaction()
        for place, each in enumerate(put):
            if type(each) is Allocation and each.more_slots:
                put = *put[:place], self._apart(each, cause), *put[place + 1 :]
        if cause == NEW_TRACE:
            self._span_by_cause[cause] = self._source.span(transaction.id, kind, "")
        elif cause not in self._span_by_cause:
            self._span_by_cause[cause] = self._source.span(transaction.id, kind, cause)
        trace = self._span_by_cause[cause]
        origin = self._origin_at(cause) if trace and cause else None
        notes: dict[tuple[str | None, str | None], Note] = {}
        words, kept = reason[:_MAX_REASON_LENGTH], len(put)
        for number, record in enumerate((*put, *delete)):
            owner = getattr(record, "tenant", None), getattr(record, "workload", None)
            if (note := notes.get(owner)) is None:
                slot = getattr(record, "slot", None) or None
                # One tenant is not told who acted in another.
                known = origin and (origin.tenant is None or owner[0] in (None, origin.tenant))
                note = notes[owner] = Note(
                    kind,
                    state,
                    words,
                    reason.code,
                    *owner,
                    slot,
                    source,
                    target,
                    trace,
                    origin if known else None,
                )
                transaction.notes.append(note)
                if trace and not self._origins.get(trace):
                    self._origins[trace] = origin_of(note, self.actor, self.actor_kind)
            elif note.slot != getattr(record, "slot", note.slot):
                note.slot = None
            new = None if number >= kept else _as_written(record, trace)
            if new and type(new) in _ATTRIBUTED and not self.view.get(new.key):
                who = {"actor": self.actor, "actor_kind": self.actor_kind, "follows": note.follows}
                new = replace(new, **who)  # type: ignore[arg-type]
            self._change(transaction, note, record.key, new, bounded)
        # The decision may be holding one.
        self.view.update_derived()
        return trace

    def _apart(self, allocation: Allocation, cause: str) -> Allocation:
        """So a decision may treat a record that stands for several replicas as the first of them."""
        if allocation.phase == "waiting" and not allocation.prefers:
            return allocation
        # They end with it, and the scaler makes anew those that are still wanted.
        if not allocation.finished:
            self.leave_waiting(self.view.allocations[allocation.id], 1, cause)
        return replace(allocation, more_slots=0)

    def leave_waiting(self, allocation: Allocation, taken: int, cause: str) -> None:
        """Writes the record for the replicas that it stood for, other than the first `taken`."""
        if (left := allocation.more_slots + 1 - taken) > 0:
            rest = allocation.after(taken, left - 1)
            self.write("wait", "running", Why.others_wait(count=left), rest, cause=cause)

    def _origin_at(self, cause: str) -> Origin | None:
        # A request follows nothing, whichever trace its sender names.
        if self.actor_kind == "token":
            return None
        if cause not in self._origins:
            self._origins[cause] = self.view.origin_at(cause)
        return self._origins[cause]

    def write_operation(self, operation: Operation, *put: Record, cause: str | None = None) -> str:
        """Writes an operation's new state, with the records that change along with it."""
        return self.write(
            operation.kind,
            operation.state,
            operation.news,
            operation,
            *put,
            cause=operation.trace if cause is None else cause,
            source=operation.source,
            target=operation.target,
        )

    def rely_on(self, *records: Record) -> None:
        """Refuses the transaction if one of these, which it only read, has changed."""
        self.rely_on_keys([record.key for record in records])

    def rely_on_keys(self, keys: Iterable[str]) -> None:
        """The same by key, so that a record's absence can be relied on too."""
        reads = self._transaction().reads
        for key in keys:
            if key not in reads:
                reads[key] = self.view.written_by(key)

    def bound(self, counter: str, at_most: int) -> None:
        """Refuses the transaction if it would leave the counter above `at_most`."""
        self._transaction().bounds[counter] = at_most

    def cut(self) -> None:
        """Ends the transaction. What follows is committed or refused by itself."""
        transaction, self._open = self._open, None
        if transaction and transaction.notes:
            transaction.changes = {name: change for name, change in transaction.changes.items() if change}
            for name, bound in self._rising_bounds.items():
                # A counter that is already over its bound, because the bound was lowered, may still fall.
                if transaction.changes.get(name, 0) > 0:
                    transaction.bounds.setdefault(name, bound)
            # Those that were left waiting may have been placed after all.
            notes = [note for note in transaction.notes if note.records or note.code != Why.others_wait.code]
            transaction.notes = _merged(notes)
            self.transactions.append(transaction)
        self._note_by_key, self._span_by_cause, self._rising_bounds = {}, {}, {}

    def cut_if_large(self) -> None:
        """Call between independent steps, so that they are committed in batches."""
        if len(self._note_by_key) >= BATCH_RECORDS:
            self.cut()

    def _transaction(self) -> Transaction:
        if not self._open:
            self._open = Transaction(
                self._source.new_id(),
                self.view.position.ledger,
                self.service,
                self.now,
                actor=self.actor,
                actor_kind=self.actor_kind,
                scope=self._scope,
            )
        return self._open

    def _change(
        self, transaction: Transaction, note: Note, key: str, new: Record | None, bounded: bool
    ) -> None:
        version = self.view.written_by(key)
        transaction.reads.setdefault(key, version)
        old = self.view.put(key, new, transaction.id)
        self._undo.append((key, old, version))
        if old and new:
            new.check_step_from(old)
        if earlier := self._note_by_key.get(key):
            del earlier.records[key]
        note.records[key] = new
        self._note_by_key[key] = note
        if books_the_same(old, new):
            return
        changes = transaction.changes
        for name, amount, _ in charges(old, self.view):
            changes[name] = changes.get(name, 0) - amount
        for name, amount, bound in charges(new, self.view):
            changes[name] = changes.get(name, 0) + amount
            if bounded and bound is not None:
                self._rising_bounds[name] = bound


def _as_written(record: Record, trace: str) -> Record:
    if type(record) is Allocation and type(reason := record.reason) is Reason:
        return replace(record, trace=trace, reason=str(reason), code=reason.code)
    said = {"trace": trace}
    for words, code in record.REASONS:
        if isinstance(given := getattr(record, words), Reason):
            said[words], said[code] = str(given), given.code
        elif not given:
            said[code] = ""
    return replace(record, **said)


def of_many(count: int, first: str) -> str:
    return f"{count} replicas; the first: {first}"


def _merged(notes: list[Note]) -> list[Note]:
    """Many like changes to one workload become one note, so that a large batch is not a flood of events."""
    if len(notes) <= SEPARATE_NOTES:
        return notes
    alike: dict[tuple[str | None, ...], list[Note]] = {}
    for note in notes:
        alike.setdefault((note.kind, note.state, note.tenant, note.workload), []).append(note)
    merged, separate = [], SEPARATE_NOTES if len(notes) < FLOOD_OF_NOTES else 1
    for group in alike.values():
        first = group[0]
        # Whoever waits for a run hears of it by itself.
        if len(group) <= separate or first.workload is None or first.kind == "run":
            merged += group
            continue
        shared = {
            name: getattr(first, name) if len(set(map(attrgetter(name), group))) == 1 else None
            for name in ("slot", "source", "target", "follows")
        }
        records = {key: record for note in group for key, record in note.records.items()}
        reason = of_many(len(group), first.reason)
        merged.append(replace(first, reason=reason, records=records, **shared))  # type: ignore[arg-type]
    return merged
