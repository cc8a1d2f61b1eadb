"""The ledger's twin in memory, for the simulator. One test suite holds it to the same protocol as Redis."""

import time
from collections import deque
from collections.abc import Callable
from itertools import islice

from ..model.messages import Position
from ..model.records import Record
from .transaction import Deposed, Entry, Lease, LogGap, Refused, Snapshot, Transaction, next_position


class MemoryLedger:
    def __init__(
        self, identity: str = "memory", log_length: int = 10_000, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.position = Position(identity, 0, identity)
        self.counters: dict[str, int] = {}
        self._records: dict[str, Record] = {}
        self._versions: dict[str, str] = {}
        self._log: deque[Entry] = deque()
        self._log_length = log_length
        self._applied: dict[str, Entry] = {}
        self._fences: dict[str, Lease] = {}
        self._expires_at: dict[str, float] = {}
        self._clock = clock

    def apply(self, transaction: Transaction, lease: Lease | None = None) -> Entry:
        """`commit`, for callers with no event loop."""
        if transaction.ledger != self.position.ledger:
            raise Refused("it was decided on another ledger")
        if earlier := self._applied.get(transaction.id):
            return earlier
        for name, total in self._check(transaction, lease).items():
            if total:
                self.counters[name] = total
            else:
                self.counters.pop(name, None)
        for note in transaction.notes:
            for key, record in note.records.items():
                if record:
                    self._records[key], self._versions[key] = record, transaction.id
                elif self._records.pop(key, None):
                    del self._versions[key]
        self.position = next_position(self.position, transaction.id)
        entry = transaction.entry_at(self.position)
        self._log.append(entry)
        self._applied[entry.id] = entry
        if len(self._log) > self._log_length:
            del self._applied[self._log.popleft().id]
        return entry

    def _check(self, transaction: Transaction, lease: Lease | None) -> dict[str, int]:
        if lease and self._fences.get(lease.name) != lease:
            raise Deposed(f"the lease of {lease.name} has passed to another holder")
        for key, version in transaction.reads.items():
            if self._versions.get(key, "") != version:
                raise Refused(f"{key} has changed")
        totals = {name: self.counters.get(name, 0) + change for name, change in transaction.changes.items()}
        for name, total in totals.items():
            if total < 0:
                raise Refused(f"{name} would fall below 0")
        for name, bound in transaction.bounds.items():
            if totals.get(name, self.counters.get(name, 0)) > bound:
                raise Refused(f"{name} would exceed {bound}")
        return totals

    def copy(self) -> Snapshot:
        """`snapshot`, for callers with no event loop."""
        return Snapshot(
            self.position, list(self._records.values()), dict(self._versions), dict(self.counters)
        )

    async def head(self) -> Position:
        return self.position

    async def commit(self, transaction: Transaction, lease: Lease | None = None) -> Position:
        return self.apply(transaction, lease).position

    async def snapshot(self) -> Snapshot:
        return self.copy()

    async def entries_after(self, position: Position, limit: int = 256) -> list[Entry]:
        if position == self.position:
            return []
        start = self._index(position.revision + 1)
        if start is None or not self._log[start].follows(position):
            raise LogGap(f"the log does not continue from revision {position.revision}")
        return list(islice(self._log, start, start + limit))

    async def hash_at(self, revision: int) -> str | None:
        index = self._index(revision)
        return None if index is None else self._log[index].position.hash

    def _index(self, revision: int) -> int | None:
        index = revision - (self.position.revision - len(self._log) + 1)
        return index if 0 <= index < len(self._log) else None

    async def acquire(self, name: str, holder: str, duration_s: float) -> Lease | None:
        fence = self._fences.get(name)
        if not fence or fence.holder != holder:
            if fence and self._clock() < self._expires_at[name]:
                return None
            fence = self._fences[name] = Lease(name, holder, fence.token + 1 if fence else 1)
        self._expires_at[name] = self._clock() + duration_s
        return fence

    async def release(self, lease: Lease) -> None:
        if self._fences.get(lease.name) == lease:
            self._expires_at[lease.name] = self._clock()
