"""Filling estimators from the recorded history, in bounded time and memory."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..model.errors import Unavailable
from ..model.settings import RightsizeSettings
from .estimator import CPU_SPANS, CPU_SPANS_A_WINDOW, MEMORY_SPANS, Estimator, Step
from .frames import COLUMNS, MEASURED, Ids, Table, series_id
from .layout import Listed, Plane
from .reading import UsageReader

log = logging.getLogger(__name__)

PATIENCE_S = 10.0
# So many series times steps are learnt in a second or two. More series get coarser steps.
MOST_POINTS = 400_000
_READ = [MEASURED, *(COLUMNS[name] for name in ("cpu", "cpu_peak", "memory", "memory_peak", "replicas"))]


class Wanted(NamedTuple):
    # tenant/name, with no run.
    workload: str
    # "" stands for the workload's average replica.
    slot: str = ""
    # An earlier workload may have had the same name: give this one's `created_at`.
    since: float = 0.0


class Recorded:
    """The steps that were read of some slots."""

    def __init__(self, wanted: Sequence[Wanted]) -> None:
        self._ids: dict[Plane, Ids] = {
            "slots": np.unique(np.array([_id("slots", each) for each in wanted if each.slot], np.uint64)),
            "totals": np.unique(np.array([_id("totals", each) for each in wanted], np.uint64)),
        }
        self._frames: dict[Plane, list[Listed]] = {"slots": [], "totals": []}
        self._tables: dict[Plane, Table] = {}

    async def read(self, reader: UsageReader, settings: RightsizeSettings, now: float, points: int) -> None:
        """The newest first, so that a read which is cut short leaves no hole."""
        index = await reader.index()
        turns: list[tuple[int, Listed]] = []
        most = points // max(1, sum(map(len, self._ids.values())))
        for plane, ids in self._ids.items():
            self._frames[plane] = tiling(index, plane, settings, now, most) if len(ids) else []
            self._tables[plane] = np.zeros((len(ids), len(self._frames[plane]), len(_READ)), np.float32)
            turns += enumerate(self._frames[plane])
        for number, listed in sorted(turns, key=lambda turn: -turn[1].end):
            if listed.parts:
                ids = self._ids[listed.plane]
                frame = await reader.frame_of(listed, ids)
                self._tables[listed.plane][ids.searchsorted(frame.ids), number] = frame.rows[:, _READ]

    def steps(self, wanted: Wanted) -> list[Step]:
        """The slot's own, and where its older ones have been dropped, its workload's average replica."""
        if not wanted.slot or not (frames := self._frames["slots"]):
            return list(self._steps("totals", wanted))
        own = self.own_steps(wanted)
        # A slot that is younger than the oldest frame has lost nothing, and may be unlike the others.
        if not own or own[0].start > frames[0].start:
            return own
        return [*self._steps("totals", wanted, own[0].start), *own]

    def own_steps(self, wanted: Wanted) -> list[Step]:
        return list(self._steps("slots", wanted)) if wanted.slot else []

    def _steps(self, plane: Plane, wanted: Wanted, before: float = np.inf) -> Iterator[Step]:
        if not (frames := self._frames[plane]) or frames[0].end > before:
            return
        rows = self._tables[plane][self._ids[plane].searchsorted(np.uint64(_id(plane, wanted)))].tolist()
        for listed, (measured_s, cpu, cpu_peak, memory, peak, replicas) in zip(frames, rows, strict=True):
            if measured_s and wanted.since < listed.end <= before:
                # A peak is not lowered by a replica that ran for a part of the step.
                each, whole = replicas or 1.0, max(replicas, 1.0)
                measured_s = min(measured_s * min(each, 1.0), listed.end - max(wanted.since, listed.start))
                used = cpu / each, cpu_peak / whole, memory / each, max(peak / whole, memory / each)
                yield Step(listed.start, listed.step_s, measured_s, *used)


def _id(plane: Plane, wanted: Wanted) -> int:
    if plane == "slots":
        return series_id("slot", wanted.workload, wanted.slot)
    return series_id("workload", wanted.workload)


def tiling(
    index: list[Listed], plane: Plane, settings: RightsizeSettings, now: float, most: int
) -> list[Listed]:
    """Frames that hold the window once, the oldest first: as fine as an estimator needs, if `most` allows."""
    held = [e for e in index if e.plane == plane and now - settings.window < e.end and e.start < now]
    cpu_span_s = settings.window / CPU_SPANS_A_WINDOW
    chosen = {each for each in held if each.state == "whole"}
    for step_s in sorted({each.step_s for each in held if each.tier}, reverse=True):
        tier = next(each.tier for each in held if each.step_s == step_s)
        within: dict[int, list[Listed]] = defaultdict(list)
        for each in held:
            if each.tier == tier - 1 and each.state == "folded":
                within[each.start - each.start % step_s].append(each)
        for each in sorted((e for e in chosen if e.tier == tier), key=lambda e: -e.start):
            is_recent = each.end > now - cpu_span_s * CPU_SPANS
            needed_s = cpu_span_s if is_recent else settings.window / MEMORY_SPANS
            finer = within[each.start]
            is_complete = finer and finer[0].first <= max(each.first, now - settings.window)
            if step_s > needed_s and is_complete and len(chosen) + len(finer) - 1 <= most:
                chosen.remove(each)
                chosen.update(finer)
    return sorted(chosen, key=lambda each: (each.start, each.end))


async def recorded(
    reader: UsageReader,
    settings: RightsizeSettings,
    wanted: Sequence[Wanted],
    now: float,
    patience_s: float = PATIENCE_S,
    points: int = MOST_POINTS,
) -> Recorded:
    """Any part of the history is better than none, and none is no fault."""
    found = Recorded(wanted)
    try:
        async with asyncio.timeout(patience_s):
            if wanted:
                await found.read(reader, settings, now, points)
    except (Unavailable, TimeoutError) as error:
        log.warning(
            "going on without all of the recorded usage: %s", str(error) or "reading it took too long"
        )
    return found


async def recall(
    reader: UsageReader,
    settings: RightsizeSettings,
    wanted: Iterable[Wanted],
    now: float,
    patience_s: float = PATIENCE_S,
) -> dict[Wanted, Estimator]:
    """An estimator for each, empty where nothing was recorded. It knows nothing of tokens."""
    estimators = {each: Estimator(settings) for each in wanted}
    found = await recorded(reader, settings, list(estimators), now, patience_s)
    for each, estimator in estimators.items():
        for step in found.steps(each):
            estimator.add_step(step)
        await asyncio.sleep(0)
    return estimators
