"""A policy: a decision with no I/O, clock or unseeded chance, and the driver that feeds it what changed."""

import heapq
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from ..ledger.draft import Draft, Source
from ..ledger.interest import EVERYTHING, Interest
from ..ledger.transaction import Transaction
from ..ledger.view import View
from ..model.records import Record
from ..model.settings import Settings
from ..model.stats import Stats
from ..model.traffic import Traffic


@dataclass(frozen=True, slots=True)
class Sample:
    """A node's stats, timed by their arrival because the node's own clock may be wrong."""

    at: float
    stats: Stats
    # As they were sent, which is the cheapest way to keep them.
    data: bytes = b""


@dataclass(frozen=True, slots=True)
class TrafficSample:
    """What a node's proxy has carried, timed in the same way. Its node may name any workload in it."""

    at: float
    node: str
    traffic: Traffic


@dataclass(frozen=True, slots=True)
class Reading:
    """A figure from a workload's source outside the cluster, or why there is none."""

    uid: str
    source: str
    value: float | None
    problem: str = ""


@dataclass(slots=True)
class News:
    """What has happened since a policy last decided."""

    # Records that were written or deleted, as hints of where to look; the view has the truth.
    records: list[Record] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    traffic: list[TrafficSample] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    # Keys from the policy's agenda whose time has come.
    due: list[str] = field(default_factory=list)
    # Look at everything: at the start, and now and then as a safety net.
    sweep: bool = False


class Agenda:
    """When to look at something again. Each key keeps its earliest time."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    def add(self, key: str, at: float) -> None:
        if at < self._times.get(key, float("inf")):
            self._times[key] = at
            heapq.heappush(self._heap, (at, key))

    @property
    def next_at(self) -> float | None:
        while self._heap and self._times.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def take_due(self, now: float) -> list[str]:
        due = []
        while (at := self.next_at) is not None and at <= now:
            key = heapq.heappop(self._heap)[1]
            del self._times[key]
            due.append(key)
        return due


class Policy(ABC):
    """It may remember what it has derived from its inputs, but must work after losing all of that."""

    interest: ClassVar[Interest] = EVERYTHING
    reads_stats: ClassVar[bool] = False
    reads_traffic: ClassVar[bool] = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.agenda = Agenda()

    def needs_stats(self, view: View) -> bool:
        """While it does not, its service need not receive them. Asked at every change."""
        return True

    @abstractmethod
    def decide(self, draft: Draft, news: News) -> None:
        """Reads `draft.view` at `draft.now`, and writes its decisions into the draft."""


class Driver:
    """Runs one policy against one view: in a service, in the simulator and in tests alike."""

    def __init__(self, name: str, policy: Policy, view: View) -> None:
        self.name, self.policy, self.view = name, policy, view
        self.news = News(sweep=True)
        # Whether it has been kept from deciding, and what fell due meanwhile.
        self._held, self._missed = False, set[str]()
        view.listeners.append(self._hear)

    def close(self) -> None:
        self.view.listeners.remove(self._hear)

    def _hear(self, old: Record | None, new: Record | None) -> None:
        if record := new or old:
            self.news.records.append(record)

    def has_work(self, now: float) -> bool:
        next_at, news = self.policy.agenda.next_at, self.news
        timer = next_at is not None and next_at <= now
        return bool(timer or news.records or news.samples or news.traffic or news.readings or news.sweep)

    def decide(self, now: float, source: Source) -> list[Transaction]:
        news, self.news = self.news, News()
        news.due = self.policy.agenda.take_due(now)
        if self.view.doubt:
            # Whatever was decided on records that may be out of date would be carried out afterwards.
            self._missed.update(news.due)
            self._held = True
            return []
        if self._held:
            news.sweep, news.due = True, sorted(self._missed.union(news.due))
            self._held, self._missed = False, set()
        with Draft(self.view, now, self.name, source) as draft:
            self.policy.decide(draft, news)
        return draft.transactions

    def refused(self, transaction: Transaction) -> None:
        """Has the policy look again at what the transaction was about."""
        for note in transaction.notes:
            for key, record in note.records.items():
                if about := record or self.view.get(key):
                    self.news.records.append(about)
