"""What an explanation is made from, and the pieces that every one is made of."""

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from trimtab.ledger.view import View
from trimtab.model.api.explanations import Finding, Fix, Level, TrafficSummary
from trimtab.model.names import DEFAULT_TENANT, natural_order
from trimtab.model.records import Allocation, OfWorkload, Workload
from trimtab.model.settings import Settings
from trimtab.model.stats import Stats
from trimtab.model.units import Amounts, format_amount, format_duration
from trimtab.queries.lookup import Visible

# How many things are named before the rest are counted.
FEW = 5
_GRAVEST_FIRST: tuple[Level, ...] = ("problem", "waiting", "ok", "info")


@dataclass(frozen=True, slots=True)
class Case:
    view: View
    settings: Settings
    now: float
    sees: Visible = lambda _: True
    # A node's latest stats, if they are fresh.
    stats_of: Callable[[str], Stats | None] = lambda _: None
    trace_url: Callable[[str], str | None] = lambda _: None
    traffic_of: Callable[[Workload], TrafficSummary | None] = lambda _: None

    def since(self, then: float) -> str:
        return span(self.now - then)


def span(seconds: float) -> str:
    """To the second while that matters."""
    step = 1 if seconds < 600 else 60 if seconds < 36000 else 3600
    return format_duration(max(0, round(seconds / step) * step))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def some(names: Collection[str]) -> str:
    first = ", ".join(heapq.nsmallest(FEW, names, key=natural_order))
    return first if len(names) <= FEW else f"{first} and {len(names) - FEW:,} more"


def listed(amounts: Amounts) -> str:
    return ", ".join(f"{name} {format_amount(name, amount)}" for name, amount in amounts.items() if amount)


def name_of(record: OfWorkload) -> str:
    return record.workload if record.tenant == DEFAULT_TENANT else record.applied_id


def who(replicas: Sequence[Allocation]) -> str:
    if len(replicas) > 1:
        return counted(len(replicas), "replica")
    return f"{'the canary of ' * replicas[0].canary}slot {replicas[0].slot}"


def first_of(replicas: Iterable[Allocation]) -> list[Allocation]:
    return heapq.nsmallest(FEW, replicas, key=lambda a: natural_order(a.slot))


def fix(text: str, command: str | None = None, change: dict[str, object] | None = None) -> Fix:
    return {"text": text, "command": command, "change": change}


def finding(
    level: Level,
    topic: str,
    title: str,
    details: Iterable[str | None] = (),
    *,
    about: Sequence[Allocation] = (),
    fixes: Iterable[Fix] = (),
) -> Finding:
    first = first_of(about)
    return {
        "level": level,
        "topic": topic,
        "title": title,
        "details": list(filter(None, details)),
        "count": len(about),
        "slots": [a.slot for a in first],
        "allocations": [a.id for a in first],
        "refused": [],
        "nearest": None,
        "exit_code": None,
        "last_lines": [],
        "fixes": list(fixes),
    }


def by_gravity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: _GRAVEST_FIRST.index(each["level"]))
