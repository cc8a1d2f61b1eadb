"""The ledger in Redis. With replicas, it neither acknowledges nor shows a revision that they lack."""

import secrets
from collections.abc import AsyncIterator, Sequence
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_json

from ..model.errors import TrimtabError, Unavailable
from ..model.messages import Position
from ..model.records import Record
from ..model.settings import MAX_CHANGES, Settings
from . import codec, journal
from .journal_in_redis import KEYS as _JOURNAL_KEYS
from .journal_in_redis import Journal, with_journal
from .primary import Primary
from .transaction import FORMAT_VERSION, Deposed, Entry, Lease, LogGap, Refused, Snapshot, Transaction

_PREFIX = "trimtab:"
_KEYS = [
    _PREFIX + name
    for name in ("head", "records", "versions", "counters", "log", "hashes", "applied", "fences")
]
_HEAD, _RECORDS, _VERSIONS, _COUNTERS, _LOG, _HASHES, _APPLIED, _FENCES = _KEYS
# Redis takes a few milliseconds over so many.
_RECORDS_IN_A_PART = 2000
_COMMIT = with_journal("commit.lua")
_LEASE = (files(__package__) / "lease.lua").read_text()


def _position(head: dict[bytes, bytes]) -> Position:
    if int(head[b"format"]) > FORMAT_VERSION:
        raise TrimtabError(
            f"the ledger has format {int(head[b'format'])}, and this release reads up to {FORMAT_VERSION}"
        )
    return Position(head[b"ledger"].decode(), int(head[b"revision"]), head[b"hash"].decode())


class RedisLedger:
    def __init__(
        self,
        url: str,
        password: str | None = None,
        log_length: int = 10_000,
        ca: Path | None = None,
        *,
        sentinels: Sequence[str] = (),
        primary: str = "trimtab",
        replicas: int | None = None,
        max_changes: int = MAX_CHANGES,
    ) -> None:
        self._primary = Primary(url, password, ca, sentinels, primary, replicas)
        self._log_length = log_length
        self._replicated: Position | None = None
        self.journal = Journal(self._primary, max_changes)

    @classmethod
    def from_settings(cls, settings: Settings, password: str, ca: Path | None) -> Self:
        redis = settings.redis
        return cls(
            redis.url,
            password,
            settings.ledger.log_length,
            ca,
            sentinels=redis.sentinels.replace(",", " ").split(),
            primary=redis.primary,
            replicas=redis.replicas,
            max_changes=settings.history.max_changes,
        )

    @property
    def primary(self) -> Primary:
        """For what is kept in the same Redis, outside the ledger."""
        return self._primary

    async def close(self) -> None:
        await self._primary.close()

    async def server_info(self) -> dict[str, object]:
        """What the primary says of itself."""
        async with self._primary.reached() as redis:
            return dict(await redis.info())

    async def head(self) -> Position:
        async with self._primary.reached() as redis:
            while not (head := await redis.hgetall(_HEAD)):
                identity = secrets.token_hex(8)
                fresh = {"format": FORMAT_VERSION, "ledger": identity, "revision": 0, "hash": identity}
                racing = redis.pipeline(transaction=True)
                for name, value in fresh.items():
                    racing.hsetnx(_HEAD, name, value)
                await racing.execute()
        return await self._once_replicated(_position(head))

    async def commit(self, transaction: Transaction, lease: Lease | None = None) -> Position:
        return (await self.commit_entry(transaction, lease))[0]

    async def commit_entry(self, transaction: Transaction, lease: Lease | None) -> tuple[Position, bytes]:
        """`commit`, which also gives the entry as the log stores it."""
        checks: dict[str, object] = {
            "id": transaction.id,
            "ledger": transaction.ledger,
            "reads": transaction.reads,
            "changes": {name: str(change) for name, change in transaction.changes.items()},
            "bounds": {name: str(bound) for name, bound in transaction.bounds.items()},
        }
        if lease:
            checks |= {"lease": lease.name, "fence": f"{lease.token} {lease.holder}"}
        if lines := journal.drafted(transaction):
            checks |= {"journal": lines, "journal_room": self.journal.room}
        entry, records = codec.dump_entry(transaction)
        arguments: list[str | bytes | int] = [to_json(checks), entry, self._log_length]
        arguments += chain.from_iterable(records.items())
        keys = _KEYS + _JOURNAL_KEYS
        [reply] = await self._primary.durably(["EVAL", _COMMIT, len(keys), *keys, *arguments])
        verdict, *details = (part.decode() for part in reply)
        if verdict == "deposed":
            raise Deposed(f"the lease of {details[0]} has passed to another holder")
        if verdict == "refused":
            raise Refused(details[0])
        self._replicated = Position(transaction.ledger, int(details[0]), details[1])
        return self._replicated, entry

    async def parts(self) -> AsyncIterator[list[tuple[str, Record, str]]]:
        """Each record that stays unchanged meanwhile, with its key and version. The log has the others."""
        async with self._primary.reached() as redis:
            server, passing = (await redis.info("server"))["run_id"], dict[Any, Any]()
            cursor, records = await redis.hscan(_RECORDS, 0, count=_RECORDS_IN_A_PART)
            while records or cursor:
                # One round trip for this part's versions and the next part's records.
                together = redis.pipeline(transaction=False).hmget(_VERSIONS, [*records] or [""])
                if cursor:
                    together.hscan(_RECORDS, cursor, count=_RECORDS_IN_A_PART)
                versions, *following = await together.execute()
                yield codec.load_part(records, versions, passing)
                cursor, records = following[0] if following else (0, {})
            # The client reconnects unasked, and a cursor means something else to a new process.
            if (await redis.info("server"))["run_id"] != server:
                raise Unavailable("Redis restarted while the ledger was being read")

    async def snapshot(self) -> Snapshot:
        await self.head()
        async with self._primary.reached() as redis:
            at_once = redis.pipeline(transaction=True)
            for key in (_HEAD, _RECORDS, _VERSIONS, _COUNTERS):
                at_once.hgetall(key)
            head, records, versions, counters = await at_once.execute()
        if not head:
            raise Unavailable("the ledger was emptied while it was being read")
        return Snapshot(
            await self._once_replicated(_position(head)),
            [
                record
                for key, stored in records.items()
                if (record := codec.load_record(key.decode(), stored))
            ],
            {key.decode(): version.decode() for key, version in versions.items()},
            {name.decode(): int(total) for name, total in counters.items()},
        )

    async def replace(self, snapshot: Snapshot) -> None:
        """In one step it becomes that snapshot's ledger, with an empty log. Leases and the journal stay."""
        keys, head = [key for key in _KEYS if key != _FENCES], snapshot.position
        arguments: list[str | bytes | int] = [FORMAT_VERSION, head.ledger, head.revision, head.hash]
        arguments.append(to_json({name: str(total) for name, total in snapshot.counters.items()}))
        for record in snapshot.records:
            arguments += record.key, codec.encode(record), snapshot.versions[record.key]
        script = (files(__package__) / "replace.lua").read_text()
        await self._primary.durably(["EVAL", script, len(keys), *keys, *arguments])

    async def trim(self, through: Position) -> None:
        """Forgets the log up to and including that revision."""
        script = (files(__package__) / "trim.lua").read_text()
        async with self._primary.reached() as redis:
            while await redis.eval(script, 3, _LOG, _HASHES, _APPLIED, through.revision, through.hash):
                pass

    async def entries_after(self, position: Position, limit: int = 256) -> list[Entry]:
        async with self._primary.reached() as redis:
            at_once = redis.pipeline(transaction=True)
            at_once.hgetall(_HEAD).xrange(_LOG, f"{position.revision + 1}-0", count=limit)
            head, stored = await at_once.execute()
        if head and _position(head) == position:
            return []
        entries = self._entries(head, stored)
        if not entries or not entries[0].follows(position):
            if self._primary.replicated:
                # A primary that was replaced still answers reads, and its past must not pass for the present.
                await self._primary.durably()
            raise LogGap(f"the log does not continue from revision {position.revision}")
        await self._once_replicated(entries[-1].position)
        return entries

    async def entries_between(self, first: int, last: int) -> list[Entry]:
        """Those of the revisions from `first` to `last` that the log still holds, for looking back."""
        async with self._primary.reached() as redis:
            at_once = redis.pipeline(transaction=True)
            at_once.hgetall(_HEAD).xrange(_LOG, f"{max(first, 0)}-0", f"{max(last, 0)}-1")
            entries = self._entries(*await at_once.execute())
        if entries:
            await self._once_replicated(entries[-1].position)
        return entries

    async def first_entry(self) -> Entry | None:
        """The oldest that the log holds."""
        async with self._primary.reached() as redis:
            at_once = redis.pipeline(transaction=True).hgetall(_HEAD).xrange(_LOG, count=1)
            return next(iter(self._entries(*await at_once.execute())), None)

    async def hash_at(self, revision: int) -> str | None:
        async with self._primary.reached() as redis:
            found = await redis.hget(_HASHES, revision)
        return found.decode() if found else None

    async def hashes_at(self, revisions: list[int]) -> dict[int, str | None]:
        if not revisions:
            return {}
        async with self._primary.reached() as redis:
            found = await redis.hmget(_HASHES, revisions)
        return {
            revision: each.decode() if each else None for revision, each in zip(revisions, found, strict=True)
        }

    async def acquire(self, name: str, holder: str, duration_s: float) -> Lease | None:
        return (await self.acquire_at(name, holder, duration_s))[0]

    async def acquire_at(
        self, name: str, holder: str, duration_s: float
    ) -> tuple[Lease | None, Position | None]:
        """`acquire`, which also gives the head, unless the ledger is empty."""
        keys = [f"{_PREFIX}lease:{name}", _FENCES, _HEAD]
        # Renewals wait too, or a primary that is cut off would go on vouching for its last holder.
        [(token, fields)] = await self._primary.durably(
            ["EVAL", _LEASE, len(keys), *keys, name, holder, round(duration_s * 1000)]
        )
        head = dict(zip(fields[::2], fields[1::2], strict=True))
        return Lease(name, holder, token) if token else None, _position(head) if head else None

    async def release(self, lease: Lease) -> None:
        await self.acquire(lease.name, lease.holder, 0)

    async def _once_replicated(self, position: Position) -> Position:
        """Whoever saw a revision that a failover then took back would find the ledger rewound."""
        if self._primary.replicated and position != self._replicated:
            # The primary may have changed since the read, so the one that waits must show that it holds it.
            latest, logged = await self._primary.durably(
                ["HGET", _HEAD, "hash"], ["HGET", _HASHES, position.revision]
            )
            if position.revision and position.hash.encode() not in (latest, logged):
                raise Unavailable("the ledger changed its history while it was being read")
            if not position.revision and not latest:
                raise Unavailable("the ledger was emptied while it was being read")
            self._replicated = position
        return position

    @staticmethod
    def _entries(head: dict[bytes, bytes], stored: list[tuple[bytes, dict[bytes, bytes]]]) -> list[Entry]:
        return [
            codec.load_entry(
                Position(head[b"ledger"].decode(), int(stream_id.split(b"-")[0]), fields[b"hash"].decode()),
                fields[b"entry"],
            )
            for stream_id, fields in stored
        ]
