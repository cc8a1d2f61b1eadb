"""Asks the ledger, the journal, the recorder and the nodes about a past moment. Any of them may fail."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from trimtab.ledger import codec, journal
from trimtab.model.api.explanations import Kind, Missing, TimedLine
from trimtab.model.api.usage import Mark, UsageHistory, UsageKind
from trimtab.model.errors import BadInput, NotFound, TrimtabError, suggestion
from trimtab.model.units import format_duration
from trimtab.usage.reading import UsageReader

from ..cluster import Cluster
from ..event_search import Found, Wanted, search
from ..explain.past import occurrences
from ..explain.past.answer import likeliest
from ..explain.past.evidence import Evidence
from ..explain.past.trends import step_at
from ..http.access import Caller
from .listings import workload_id_of
from .logs.finding import Finding, subject_of
from .logs.query import LogQuery
from .logs.route import read_lines
from .logs.search_cursor import SearchCursor
from .usage import read_usage

T = TypeVar("T")
_Source = Literal["events", "changes", "usage", "logs"]

# For each round: finding a name that has gone, asking every source, and asking about one replica.
_PATIENCE_S = 6.0
_MOST_EVENTS = 1000
_LAST_LINES, _LONGEST_LINE = 10, 1024
# The user's clock may be ahead of the api's.
_AHEAD_S = 60.0


@dataclass(frozen=True, kw_only=True)
class _Only(Wanted):
    """Those events that have one of the kinds or codes."""

    kinds: tuple[str, ...] = ()
    codes: frozenset[str] = frozenset()

    def describes(self, event: codec.Event | journal.Change) -> bool:
        return (event.kind in self.kinds or event.code in self.codes) and super().describes(event)


@dataclass(frozen=True, kw_only=True)
class _Telling(Wanted):
    """Without the steps that would soon fill the limit."""

    def describes(self, event: codec.Event | journal.Change) -> bool:
        by_token = isinstance(event, journal.Change) or event.actor_kind == "token"
        return (by_token or occurrences.may_tell(event.kind, event.state)) and super().describes(event)


async def gather_evidence(
    cluster: Cluster, caller: Caller, name: str, kind: Kind | None, at: float
) -> Evidence:
    now = time.time()
    if at > now + _AHEAD_S:
        raise BadInput(f"at: that time is {format_duration(round(at - now))} in the future")
    if kind and kind != "workload" and kind != "node":
        raise BadInput(f"at: only a workload or a node can be explained at a past time, and no {kind}")
    kind, name = await _find(cluster, caller, name, kind)
    inquiry = _Inquiry(cluster, caller, Evidence(kind=kind, name=name, at=min(at, now), now=now))
    await inquiry.ask_all()
    await inquiry.ask_about_the_culprit()
    inquiry.evidence.missing.sort(key=lambda each: each["source"])
    return inquiry.evidence


async def _find(cluster: Cluster, caller: Caller, name: str, kind: UsageKind | None) -> tuple[UsageKind, str]:
    """What exists comes before what has gone, and a workload before a node."""
    view, caveat = await cluster.read(), ""
    if kind != "node":
        with contextlib.suppress(NotFound):
            return "workload", caller.find_workload(view, name).workload_id
    if kind != "workload" and name in view.nodes:
        return "node", name
    if kind != "node" and (remembered := workload_id_of(view, caller, name)):
        return "workload", remembered
    try:
        async with asyncio.timeout(_PATIENCE_S):
            if gone := await _find_gone(cluster, caller, name, kind):
                return gone
    except TimeoutError:
        caveat = "; the history did not answer in time"
    known = [w.workload_id if "/" in name else w.workload for w in view.applied if caller.sees(w.tenant)]
    hint = caveat or suggestion(name, [*known, *view.nodes])
    raise NotFound(f"no {kind or 'workload or node'} is called {name!r:.300}, now or in the history{hint}")


async def _find_gone(
    cluster: Cluster, caller: Caller, name: str, kind: UsageKind | None
) -> tuple[UsageKind, str] | None:
    with contextlib.suppress(NotFound):
        usage = await read_usage(cluster, caller, name, kind=kind)
        return usage["kind"], usage["name"]
    events = (await search(cluster, caller, Wanted(name=name), _MOST_EVENTS)).events
    ids = {f"{event['tenant']}/{event['workload']}" for event in events if event["workload"]}
    named = sorted(id for id in ids if name in (id, id.rpartition("/")[2]) and kind != "node")
    if len(named) > 1:
        raise BadInput(f"{name!r} is ambiguous: write {' or '.join(named)}")
    if named:
        return "workload", named[0]
    was_a_node = kind != "workload" and any(name in (event["from"], event["to"]) for event in events)
    return ("node", name) if was_a_node else None


class _Inquiry:
    def __init__(self, cluster: Cluster, caller: Caller, evidence: Evidence) -> None:
        self._cluster, self._caller, self.evidence = cluster, caller, evidence
        self._settings = cluster.runtime.settings
        # The log of a young cluster begins late, and yet lacks nothing.
        self._is_whole = False
        self._workload = evidence.name if evidence.kind == "workload" else None
        self._node = evidence.name if evidence.kind == "node" else None

    def _miss(
        self, source: _Source, code: Literal["expired", "unavailable", "partial", "denied"], text: str
    ) -> None:
        missing: Missing = {"source": source, "code": code, "text": text}
        if missing not in self.evidence.missing:
            self.evidence.missing.append(missing)

    async def _asking(self, source: _Source, answer: Awaitable[T]) -> T | None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                return await answer
        except TimeoutError:
            self._miss(source, "unavailable", f"no answer came in {_PATIENCE_S:g}s")
        except NotFound:
            self._miss(source, "expired", "none of it is kept")
        except TrimtabError as error:
            self._miss(source, "unavailable", str(error))
        return None

    async def _search(self, wanted: Wanted, most: int = _MOST_EVENTS) -> Found | None:
        return await self._asking("events", search(self._cluster, self._caller, wanted, most))

    async def ask_all(self) -> None:
        evidence, workload, node = self.evidence, self._workload, self._node
        at = evidence.at
        marks, (before, after, exits), versions, lines, _ = await asyncio.gather(
            self._read_usage(),
            asyncio.gather(
                self._search(_Telling(workload=workload, node=node, since=evidence.since, until=at)),
                self._search(_Telling(workload=workload, node=node, since=at, until=evidence.until)),
                self._search(_Only(workload=workload, node=node, since=at, kinds=("exit", "lose"))),
            ),
            self._find_version(),
            self._asking("logs", self._lines(evidence.name, at)),
            asyncio.gather(
                self._asking("logs", self._find_writers()), self._asking("events", self._see_start())
            ),
        )
        evidence.lines = lines or []
        near = [mark for mark in marks if evidence.since <= mark["time"] <= evidence.until]
        events = [event for found in (before, after) if found for event in found.events]
        evidence.occurrences = occurrences.merged(events, near)
        evidence.crashed = occurrences.crashed_replicas(events)
        earlier = occurrences.merged(versions, [mark for mark in marks if mark["time"] <= at])
        evidence.versions += filter(evidence.makes_a_version, earlier)
        self._note_stays(exits)
        self._note_bookings()
        for found in filter(None, (before, after)):
            self._note_reach(found)

    async def _see_start(self) -> None:
        self._is_whole = bool(await self._cluster.runtime.ledger.entries_between(1, 1))

    async def _read_usage(self) -> list[Mark]:
        """Returns its marks of all times."""
        evidence, settings = self.evidence, self._settings.history
        if self._node and not self._caller.sees(None):
            self._miss("usage", "denied", "a node's is of all its tenants, and this token is for one")
            return []
        reader = UsageReader(self._cluster.runtime.ledger.primary, settings)
        evidence.usage, marks = await asyncio.gather(
            self._asking("usage", self._usage(evidence.kind, evidence.name, None)),
            self._asking("usage", reader.marks(evidence.kind, evidence.name)),
        )
        if evidence.at < evidence.now - settings.retention:
            self._miss("usage", "expired", f"it is kept for {format_duration(settings.retention)}")
        elif evidence.usage and step_at(evidence.usage, evidence.at) is None:
            self._miss("usage", "partial", "none is recorded for then: nothing ran, or the recorder did not")
        return [mark.shown() for mark in marks or ()]

    async def _usage(self, kind: UsageKind, name: str, slot: str | None) -> UsageHistory:
        reader = UsageReader(self._cluster.runtime.ledger.primary, self._settings.history)
        usage = await reader.usage(
            kind, name, slot, self.evidence.since, self.evidence.until, self.evidence.now
        )
        # They are among the faults and changes.
        usage["marks"], usage["earlier_marks"] = [], 0
        return usage

    async def _find_version(self) -> Sequence[occurrences.Event]:
        """From the ledger's versions. If the one of that time may have gone, returns the event of it."""
        evidence, view = self.evidence, self._cluster.view
        if not self._workload:
            return []
        workload = view.workloads.get(self._workload)
        evidence.created_at = workload.created_at if workload else 0.0
        kept = {v.version: v for v in view.versions_of[self._workload] if workload and v.uid == workload.uid}
        then = max((number for number, v in kept.items() if v.created_at <= evidence.at), default=0)
        if workload and then and (then == workload.version or then + 1 in kept):
            evidence.versions.append(occurrences.of_version(kept[then]))
            return []
        wanted = _Only(workload=self._workload, until=evidence.at, codes=occurrences.VERSION_CODES)
        found = await self._search(wanted, 1)
        if found and found.reach["stopped_by"] and not found.events:
            self._miss("events", "partial", "there were too many to search them all for its version")
        return found.events if found else []

    async def _lines(self, name: str, until: float) -> list[TimedLine]:
        query, lines = LogQuery(name=name, until=until, backward=True, limit=_LAST_LINES), list[TimedLine]()
        while True:
            page = await read_lines(query, self._cluster, self._caller)
            lines[:0] = [
                {
                    "time": at,
                    "allocation": block["allocation"],
                    "workload": block["workload"],
                    "slot": block["slot"],
                    "text": text[:_LONGEST_LINE],
                }
                for block in page["blocks"]
                for at, text in zip(block["times"], block["lines"], strict=True)
            ]
            for said in (page["notice"], *(block["trouble"] for block in page["blocks"][:_LAST_LINES])):
                if said:
                    self._miss("logs", "partial", said)
            if len(lines) >= _LAST_LINES or not page["more"]:
                return lines[-_LAST_LINES:]
            query = LogQuery(name=name, cursor=page["cursor"], backward=True, limit=_LAST_LINES)

    async def _find_writers(self) -> None:
        """A replica that wrote both before and after the moment ran then, and its log outlives all else."""
        evidence = self.evidence
        cursor = SearchCursor(since=evidence.at, until=evidence.at, everything=True)
        subject = subject_of(self._cluster.view, self._caller, evidence.name)
        while cursor.asked_up_to is not None:
            await Finding(self._cluster, self._caller, subject, cursor).list_nodes()
        for log in cursor.sources:
            whose = f"{log.tenant}/{log.workload}"
            if self._workload in (None, whose) and self._node in (None, log.node):
                evidence.stays.append(occurrences.stay(log.allocation, whose, log.slot, log.node, None))

    def _note_stays(self, exits: Found | None) -> None:
        """A record says more than a log, and is the last word on whether its replica ran then."""
        evidence, view, at = self.evidence, self._cluster.view, self.evidence.at
        groups = (
            (view.live_on, view.finished_on)
            if self._node
            else (view.live_of, view.finished_of, view.in_runs_of)
        )
        stays = [each for each in evidence.stays if each["allocation"] not in view.allocations]
        ended = (
            each
            for event in (exits.events if exits else ())
            for each in occurrences.stays_ended_by(event, at)
        )
        stays += (each for each in ended if self._node in (None, each["node"]))
        stays += (
            occurrences.stay(a.id, a.applied_id, a.slot, a.node, a.version)
            for group in groups
            for a in group[evidence.name]
            if a.node and a.started_at and a.started_at <= at < (a.finished_at or at + 1)
            if self._caller.sees(a.tenant)
        )
        evidence.stays = list(
            {(each["workload"], each["slot"], each["node"]): each for each in stays}.values()
        )

    def _note_bookings(self) -> None:
        evidence, view = self.evidence, self._cluster.view
        names = {each["workload"] for each in evidence.stays} | {self._workload}
        evidence.bookings = {
            # A right-sized replica booked something else.
            (name, version.version): {} if version.spec.rightsize else version.spec.resources
            for name in names
            if name and (workload := view.workloads.get(name))
            for version in view.versions_of[name]
            if version.uid == workload.uid and version.created_at <= evidence.at
        }

    def _note_reach(self, found: Found) -> None:
        evidence, reach = self.evidence, found.reach
        if reach["stopped_by"]:
            self._miss("events", "partial", "there were too many around then to read them all")
        if (first := reach["log_since"]) is None or first <= evidence.since or self._is_whole:
            return
        kept = "crashes, kills, moves and deploys are known from usage, and tokens' changes from the journal"
        self._miss(
            "events",
            "expired",
            f"the oldest that is kept is from {evidence.when(first)}; before it, only {kept}",
        )
        if (first := reach["journal_since"] or evidence.now) > evidence.since:
            self._miss("changes", "expired", f"the journal of tokens' changes begins {evidence.when(first)}")

    async def ask_about_the_culprit(self) -> None:
        evidence, fault = self.evidence, likeliest(self.evidence)
        if fault and fault["kind"] in ("oom", "crash") and fault["allocation"] and fault["workload"]:
            evidence.culprits_usage, lines = await asyncio.gather(
                self._asking("usage", self._usage("workload", fault["workload"], fault["slot"])),
                self._asking("logs", self._lines(fault["allocation"], fault["time"])),
            )
            evidence.culprits_lines = lines or []
