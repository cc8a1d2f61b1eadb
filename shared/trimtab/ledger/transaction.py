"""The one way to write: what a transaction holds, and what every ledger must do with it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from msgspec import Struct, field

from ..model.actors import ActorKind, Origin
from ..model.errors import TrimtabError
from ..model.messages import Position
from ..model.records import Record

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to write as `name`. The token rises each time the lease changes hands."""

    name: str
    holder: str
    token: int


R = TypeVar("R")


class NoteOf(Struct, Generic[R]):
    """What a transaction did to one tenant, and why. It becomes one or more operation events."""

    kind: str
    state: str
    reason: str
    code: str = ""
    tenant: str | None = None
    workload: str | None = None
    slot: str | None = None
    source: str | None = field(default=None, name="from")
    target: str | None = field(default=None, name="to")
    traceparent: str = ""
    follows: Origin | None = None
    # By key; None deletes. A key appears in one note of a transaction at most.
    records: dict[str, R] = {}


class Note(NoteOf[Record | None]):
    """With its records decoded."""


class Transaction(Struct):
    id: str
    ledger: str
    service: str
    time: float
    # A record's version is the id of the transaction that last wrote it; "" says that it is absent.
    reads: dict[str, str] = {}
    notes: list[Note] = []
    changes: dict[str, int] = {}
    # The most that a counter may hold afterwards. None may ever fall below zero.
    bounds: dict[str, int] = {}
    actor: str | None = None
    actor_kind: ActorKind | None = None
    # The tenant to which the actor's token is confined.
    scope: str | None = None

    def entry_at(self, position: Position) -> "Entry":
        return Entry(position, self.id, self.service, self.time, self.notes, self.actor, self.actor_kind)


@dataclass(frozen=True, slots=True)
class Entry:
    """A committed transaction, as the log keeps it."""

    position: Position
    id: str
    service: str
    time: float
    notes: Iterable[Note]
    # None if an earlier release wrote it.
    actor: str | None = None
    actor_kind: ActorKind | None = None

    def follows(self, position: Position) -> bool:
        return self.position == next_position(position, self.id)


@dataclass(frozen=True, slots=True)
class Snapshot:
    position: Position
    records: list[Record]
    versions: dict[str, str]
    counters: dict[str, int]


class Refused(TrimtabError):
    """A check failed and nothing was written. Catch up, and decide again."""


class Deposed(Refused):
    """The lease has passed to another holder."""


class LogGap(TrimtabError):
    """The log no longer continues from that position: it was trimmed, rewound or replaced."""


def next_position(position: Position, transaction_id: str) -> Position:
    """The same sum as in commit.lua."""
    chained = hashlib.sha1((position.hash + transaction_id).encode(), usedforsecurity=False)
    return Position(position.ledger, position.revision + 1, chained.hexdigest()[:16])


class Ledger(Protocol):
    async def head(self) -> Position:
        """The latest position. An empty store becomes a new ledger with a new identity."""

    async def commit(self, transaction: Transaction, lease: Lease | None = None) -> Position:
        """Applies all of it or raises Refused. A repeat changes nothing and gives the first answer."""

    async def snapshot(self) -> Snapshot:
        """All of it at one moment, during which Redis answers nobody else."""

    async def entries_after(self, position: Position, limit: int = 256) -> list[Entry]:
        """The next entries, or LogGap."""

    async def hash_at(self, revision: int) -> str | None:
        """None if the log does not hold that revision."""

    async def acquire(self, name: str, holder: str, duration_s: float) -> Lease | None:
        """Takes or renews a lease. None while somebody else holds it."""

    async def release(self, lease: Lease) -> None: ...
