"""The recorded usage that a snapshot carries, so that right-sizing need not start from one sample."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from typing import Any

from trimtab.ledger.view import View
from trimtab.model.settings import RightsizeSettings
from trimtab.usage.estimator import Step
from trimtab.usage.reading import UsageReader
from trimtab.usage.recall import Wanted, recorded

# About 8 MB. More slots get coarser steps, down to about twenty for two weeks.
MOST_STEPS = 200_000
# Beyond this, the workloads that have most slots are each carried as their average replica.
MOST_SLOTS = 10_000


def wanted_for(view: View, running: Iterable[Mapping[str, Any]]) -> list[Wanted]:
    slots: dict[str, dict[str, None]] = {}
    for entry in running:
        if entry["workload"] in view.workloads:
            slots.setdefault(entry["workload"], {})[entry["slot"]] = None
    wanted: list[Wanted] = []
    for name in sorted(slots, key=lambda name: (len(slots[name]), name)):
        has_room = len(slots[name]) == 1 or len(wanted) + len(slots[name]) <= MOST_SLOTS
        since = view.workloads[name].created_at
        wanted += (Wanted(name, slot, since) for slot in (slots[name] if has_room else [""]))
    return wanted


async def history_of(
    reader: UsageReader, settings: RightsizeSettings, wanted: list[Wanted], now: float
) -> dict[str, list[list[float]]]:
    found, history = await recorded(reader, settings, wanted, now, points=MOST_STEPS), {}
    for each in sorted(wanted):
        if steps := found.steps(each):
            history[f"{each.workload}:{each.slot}".removesuffix(":")] = [_row(step, now) for step in steps]
        await asyncio.sleep(0)
    return history


def _row(step: Step, now: float) -> list[float]:
    measured_s = min(max(round(step.measured_s), 1), step.step_s)
    times = [round(now - step.start), step.step_s, measured_s]
    return [
        *times,
        round(step.cpu, 3),
        round(step.cpu_peak, 3),
        round(step.memory),
        math.ceil(step.memory_peak),
    ]
