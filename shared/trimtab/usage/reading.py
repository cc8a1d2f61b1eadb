"""Reading the history. It knows nothing of tokens: the caller decides who may see a name."""

import math
from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

import numpy as np

from ..ledger.primary import Primary
from ..model.api.usage import MarkKind, UsageHistory, UsageKind, UsageSeries, Values
from ..model.names import natural_order
from ..model.settings import HistorySettings
from . import notes
from .frames import COLUMNS, COUNTS, MEASURED, Frame, Ids, part_of, series_id
from .layout import DIRECTORY, INDEX, Listed, Plane, marks_key, shard_of

MOST_POINTS, MOST_MARKS = 720, 1000
# No command is given more to do than this, so that the ledger's never wait long.
PARTS_AT_ONCE = 32


class UsageReader:
    def __init__(self, primary: Primary, settings: HistorySettings) -> None:
        self._primary, self._settings = primary, settings

    async def index(self) -> list[Listed]:
        async with self._primary.reached() as redis:
            return Listed.all_in(await redis.hgetall(INDEX))

    async def frame(self, listed: Listed) -> Frame:
        return await self._parts(listed, range(listed.parts))

    async def frame_of(self, listed: Listed, series: Ids) -> Frame:
        """Only those series, for which only their parts are read."""
        numbers = sorted({part_of(each, listed.parts) for each in series.tolist()})
        frame = await self._parts(listed, numbers)
        kept = np.isin(frame.ids, series, assume_unique=True)
        return Frame(frame.ids[kept], frame.rows[kept])

    async def _parts(self, listed: Listed, numbers: Sequence[int]) -> Frame:
        """Each few are unpacked as they come, so that a large frame does not hold up the event loop."""
        some = [Frame.empty()]
        async with self._primary.reached() as redis:
            for first in range(0, len(numbers), PARTS_AT_ONCE):
                some.append(Frame.load(await redis.hmget(listed.key, numbers[first : first + PARTS_AT_ONCE])))
        return Frame(
            np.concatenate([each.ids for each in some]), np.concatenate([each.rows for each in some])
        )

    async def frames(self, listed: Sequence[Listed], step_s: int) -> AsyncIterator[tuple[int, Frame]]:
        """Every series at once, for each step of that length in which one of these begins."""
        steps: dict[int, list[Listed]] = {}
        for each in listed:
            steps.setdefault(each.start - each.start % step_s, []).append(each)
        for start, members in sorted(steps.items()):
            whole = await self.frame(members[0])
            for each in members[1:]:
                whole = Frame.merged([whole, await self.frame(each)])
            yield start, whole

    async def workloads_called(self, name: str) -> notes.Directory:
        """Those of any tenant that have history, deleted ones too, with their slots."""
        bare = notes.bare_name(name)
        async with self._primary.reached() as redis:
            directory = notes.load_directory(await redis.hget(DIRECTORY, shard_of(bare)))
        return {id: slots for id, slots in directory.items() if name in (id, notes.bare_name(id))}

    async def marks(self, kind: UsageKind, name: str) -> list[notes.StoredMark]:
        owner = notes.owner_of(kind, name)
        async with self._primary.reached() as redis:
            return [mark for _, mark in notes.load_marks(await redis.get(marks_key(shard_of(owner))), owner)]

    async def marks_of(
        self, workloads: Sequence[str], kinds: Sequence[MarkKind]
    ) -> dict[str, list[notes.StoredMark]]:
        """By tenant/name, with one read of each shard."""
        names = {notes.owner_of("workload", name): name for name in workloads}
        found: dict[str, list[notes.StoredMark]] = {}
        for shard in set(map(shard_of, names)):
            async with self._primary.reached() as redis:
                stored = await redis.get(marks_key(shard))
            for owner, mark in notes.load_marks(stored):
                if mark.kind in kinds and owner in names:
                    found.setdefault(names[owner], []).append(mark)
        return found

    async def usage(
        self, kind: UsageKind, name: str, slot: str | None, since: float, until: float, now: float
    ) -> UsageHistory:
        """In the finest steps that reach back to `since`. A name that has no history has only gaps."""
        begin = max(since, now - self._settings.retention)
        chosen = frames_for(await self.index(), "slots" if slot else "totals", begin, until)
        step_s, times = self._settings.step_s, range(0)
        if chosen:
            step_s = math.lcm(*{each.step_s for each in chosen})
            first, end = chosen[0].start, max(min(until, now), chosen[-1].start + 1)
            step_s *= math.ceil((end - first) / step_s / (MOST_POINTS - 1))
            times = range(first - first % step_s, math.ceil(end), step_s)
        points = await self._points(series_id("slot" if slot else kind, name, slot or ""), chosen, times)
        marks = [
            mark.shown()
            for mark in await self.marks(kind, name)
            if begin <= mark.time <= until and (not slot or mark.slot in (None, slot))
        ]
        slots = (await self.workloads_called(name)).get(name, {}) if kind == "workload" else {}
        return {
            "kind": kind,
            "name": name,
            "slot": slot,
            "since": since,
            "until": until,
            "step_s": step_s,
            "times": list(times),
            "series": _series(points, len(times), kind),
            "slots": sorted(filter(None, slots), key=natural_order),
            "marks": marks[-MOST_MARKS:],
            "earlier_marks": max(0, len(marks) - MOST_MARKS),
        }

    async def _points(self, series: int, chosen: list[Listed], times: range) -> Frame:
        """A frame whose ids are places in `times`."""
        places, rows, chosen = [], [], [each for each in chosen if each.parts]
        async with self._primary.reached() as redis:
            for first in range(0, len(chosen), PARTS_AT_ONCE):
                some, together = chosen[first : first + PARTS_AT_ONCE], redis.pipeline(transaction=False)
                for each in some:
                    together.hget(each.key, part_of(series, each.parts))
                for each, part in zip(some, await together.execute(), strict=True):
                    if (row := Frame.load([part]).row_of(series)) is not None:
                        places.append((each.start - times.start) // times.step)
                        rows.append(row.copy())
        return Frame.folded(np.array(places, np.uint64), np.array(rows)) if rows else Frame.empty()


def frames_for(index: list[Listed], plane: Plane, since: float, until: float) -> list[Listed]:
    """The finest tier's that has lost nothing since then, and the finer ones that it has yet to take in."""
    held = [each for each in index if each.plane == plane and each.state != "writing"]
    if not held:
        return []
    begin = max(since, min(each.first for each in held))
    tier = min(each.tier for each in held if each.first <= begin)
    return [
        each
        for each in held
        if since < each.end and each.start < until
        if each.tier == tier or (each.tier < tier and each.state == "whole")
    ]


def _series(points: Frame, length: int, kind: UsageKind) -> UsageSeries:
    series: dict[str, Values] = {name: [None] * length for name in UsageSeries.__annotations__}
    shown = [name for name in series if kind == "node" or not name.endswith("_capacity")]
    rows: list[list[Any]] = points.rows.tolist()
    for place, row in zip(points.ids.tolist(), rows, strict=True):
        for name in shown if row[MEASURED] else COUNTS:
            value = row[COLUMNS[name]]
            whole = name in COUNTS or name.startswith("memory")
            series[name][place] = round(value) if whole else round(value, 5)
        for name in ("cpu", "memory") if row[MEASURED] else ():
            # Rounding must not lift a mean above its peak.
            series[name][place] = min(series[name][place] or 0, series[f"{name}_peak"][place] or 0)
    return cast(UsageSeries, series)
