"""Finding past events: in the ledger's log as far back as that reaches, and then in the journal."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct, structs
from msgspec.json import Decoder

from trimtab.ledger import codec, journal
from trimtab.ledger.in_redis import RedisLedger
from trimtab.ledger.transaction import Entry
from trimtab.model.api.events import EventReach
from trimtab.model.messages import OperationEvent
from trimtab.model.records import Node, Run, Token
from trimtab.model.records.base import is_of_a_run

from .cluster import Cluster
from .http.access import Caller

PATIENCE_S = 5.0
MAX_BYTES = 64 * 2**20
_PAGE = 100
# Entries are in the order of their commits, and dated by the clocks of several services.
_DISORDER_S = 10.0
_SHORTEST_ID = 4

Short = Literal["tail", "time", "size"]


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """An event must meet all that is given."""

    # As tenant/name.
    workload: str | None = None
    # Whatever has or had this name: any tenant's workload, a node, or a run whose id begins so.
    name: str | None = None
    node: str | None = None
    # A name, which `token:` or `service:` may come before.
    actor: str | None = None
    since: float | None = None
    until: float | None = None

    def describes(self, event: codec.Event | journal.Change) -> bool:
        kind = event.actor_kind if isinstance(event, codec.Event) else "token"
        workload = event.workload and f"{event.tenant}/{event.workload}"
        if (
            self.workload not in (None, workload)
            or (self.actor is not None and self.actor not in (event.actor, f"{kind}:{event.actor}"))
            or (self.since is not None and event.time < self.since)
            or (self.until is not None and event.time > self.until)
        ):
            return False
        if self.node is not None and self.node not in _nodes_and_runs(event)[0]:
            return False
        if self.name is None or self.name in (event.workload, workload):
            return True
        nodes, runs = _nodes_and_runs(event)
        is_an_id = len(self.name) >= _SHORTEST_ID
        return self.name in nodes or (is_an_id and any(run.startswith(self.name) for run in runs if run))


class _Whereabouts(Struct):
    node: str | None = None
    run: str | None = None


_whereabouts = Decoder(_Whereabouts | None).decode


def _nodes_and_runs(
    event: codec.Event | journal.Change,
) -> tuple[Collection[str | None], Collection[str | None]]:
    if isinstance(event, journal.Change):
        return (event.source, event.target, *event.nodes), event.runs
    nodes, runs = {event.source, event.target}, set[str | None]()
    for change in event.records:
        kind, _, name = change.key.partition("/")
        if kind in (Node.TYPE, Run.TYPE):
            (nodes if kind == Node.TYPE else runs).add(name)
        elif record := _whereabouts(change.record):
            nodes.add(record.node)
            runs.add(record.run)
    return nodes, runs


def _matching(entry: Entry, caller: Caller, wanted: Wanted) -> Iterable[codec.Event]:
    every = codec.events_of(entry, for_admin=caller.is_admin)
    return [event for event in every if caller.sees(event.tenant) and wanted.describes(event)]


def _shown(encoded: bytes) -> dict[str, Any]:
    event = OperationEvent.model_validate_json(encoded)
    event.records = [
        change
        for change in event.records
        if not (change.key.startswith(f"{Token.TYPE}/") or is_of_a_run(change.key))
    ]
    return event.model_dump(mode="json")


def events_in(entries: list[Entry], caller: Caller, wanted: Wanted) -> list[dict[str, Any]]:
    return [_shown(codec.encode(event)) for entry in entries for event in _matching(entry, caller, wanted)]


def _as_event(kept: journal.Journalled) -> codec.Event:
    said = structs.asdict(kept.change)
    del said["runs"], said["nodes"]
    return codec.Event(
        id=f"{kept.transaction}-{kept.change.part}",
        revision=kept.revision,
        hash=kept.hash,
        transaction=kept.transaction,
        actor_kind="token",
        records=[],
        **said,
    )


@dataclass
class Found:
    reach: EventReach
    # Oldest first, in the form of `GET /v1/events`. Those from the journal have no records.
    events: list[dict[str, Any]] = field(default_factory=list)


async def workload_events(
    cluster: Cluster,
    caller: Caller,
    workload_id: str,
    since: float | None,
    until: float | None,
    most: int = 200,
) -> Found:
    """The latest `most` events of tenant/name between two times, with its runs', that the caller sees."""
    return await search(cluster, caller, Wanted(workload=workload_id, since=since, until=until), most)


async def search(
    cluster: Cluster,
    caller: Caller,
    wanted: Wanted,
    most: int,
    *,
    up_to: int | None = None,
    log_only: bool = False,
) -> Found:
    """The latest `most` that the caller may see, up to that revision. Raises Unavailable without Redis."""
    ledger, ends_at = cluster.runtime.ledger, time.monotonic() + PATIENCE_S
    last = cluster.view.position.revision if up_to is None else up_to
    first, (began, losses) = await ledger.first_entry(), await ledger.journal.reach()
    subtree = wanted.workload.rpartition("/")[0] if wanted.workload else caller.scope
    reach: EventReach = {
        "log_since": first.time if first else None,
        "journal_since": began and max(began, journal.latest_loss(losses, subtree)),
        "stopped_by": None,
        "stopped_at": None,
    }
    found, size = Found(reach), 0

    async def newest_first() -> AsyncIterator[tuple[float, Iterable[codec.Event]]]:
        """Each step's time, and its events. The journal takes over wherever the log turns out to end."""
        unread = last
        async for entry in _log(ledger, first, last, wanted):
            unread = entry.position.revision - 1
            yield entry.time, reversed(list(_matching(entry, caller, wanted)))
        if log_only:
            return
        # Unless it was trimmed meanwhile, the log had all from its first entry.
        now_first = await ledger.first_entry()
        unread = min(unread, now_first.position.revision - 1) if now_first else unread
        identity = cluster.view.position.ledger
        async for page in ledger.journal.pages(wanted.since or 0.0, wanted.until):
            for kept in map(journal.parsed, page):
                change = kept.change
                is_new = change.ledger != identity or kept.revision <= unread
                if is_new and caller.sees(change.tenant) and wanted.describes(change):
                    yield change.time, [_as_event(kept)]
            yield change.time, ()

    def stop(by: Short, at: float) -> Found:
        reach["stopped_by"], reach["stopped_at"] = by, at
        return found

    try:
        async with contextlib.aclosing(newest_first()) as steps:  # type: ignore[type-var]
            async for at, events in steps:
                for event in events:
                    if len(found.events) >= most:
                        return stop("tail", at)
                    if size > MAX_BYTES:
                        return stop("size", at)
                    size += len(encoded := codec.encode(event))
                    found.events.append(_shown(encoded))
                if time.monotonic() > ends_at:
                    return stop("time", at)
        return found
    finally:
        found.events.reverse()


async def _log(ledger: RedisLedger, first: Entry | None, last: int, wanted: Wanted) -> AsyncIterator[Entry]:
    """The entries that could be of the time wanted, newest first."""
    oldest = first.position.revision if first else last + 1
    if wanted.until is not None:
        last = await _last_by(ledger, oldest, last, wanted.until + _DISORDER_S)
    # Most searches want only the last few, and an entry may be large.
    size = 4
    while last >= oldest and (entries := await ledger.entries_between(last - size + 1, last)):
        for entry in reversed(entries):
            if wanted.since is not None and entry.time < wanted.since - _DISORDER_S:
                return
            yield entry
            await asyncio.sleep(0)
        last, size = last - size, min(size * 2, _PAGE)


async def _last_by(ledger: RedisLedger, first: int, last: int, at: float) -> int:
    """The last of those revisions that is not later than `at`, or the one before them all."""
    while first <= last:
        middle = (first + last) // 2
        if any(entry.time > at for entry in await ledger.entries_between(middle, middle)):
            last = middle - 1
        else:
            first = middle + 1
    return last
