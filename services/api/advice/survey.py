"""Making the advice: the history is read in small pieces on the loop, and the rest is done in a thread."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import get_args

from trimtab.model.api.advice import Action, Advice, WorkloadAdvice
from trimtab.model.errors import Unavailable
from trimtab.model.reasons import AdviceWhy, Reason
from trimtab.model.settings import Settings
from trimtab.model.units import from_units, to_units
from trimtab.placement.node_count import NodeCounter
from trimtab.usage.estimator import RESOURCES, Step
from trimtab.usage.notes import StoredMark
from trimtab.usage.reading import UsageReader
from trimtab.usage.recall import MOST_POINTS, Recorded, Wanted

from .bookings import Advised, Adviser, remark, roughly
from .subjects import Records, Subject

_READ_FOR_S = 30.0
# Processor time, for the fleet and then for the workloads one by one.
_PACK_FOR_S, _PACK_EACH_FOR_S = 5.0, 2.0


def _wanted(subject: Subject, slot: str) -> Wanted:
    return Wanted(subject.workload.workload_id, slot, subject.workload.created_at)


async def survey(reader: UsageReader, settings: Settings, records: Records, only: str | None) -> Advice:
    """Of every workload in the records, or of the one with that tenant/name."""
    now = time.time()
    subjects, left_out = await asyncio.to_thread(records.subjects, only)
    found = await asyncio.to_thread(lambda: Recorded([_wanted(s, slot) for s in subjects for slot in s.read]))
    try:
        # A part of the history would not do: it may lack the peak.
        async with asyncio.timeout(_READ_FOR_S):
            until = max((each.end for each in await reader.index()), default=None)
            marks = await reader.marks_of([s.workload.workload_id for s in subjects], ("oom", "delete"))
            await found.read(reader, settings.rightsize, now, MOST_POINTS)
    except TimeoutError:
        raise Unavailable(
            f"the history could not be read in {_READ_FOR_S:g}s; ask for one workload"
        ) from None
    remarks = [AdviceWhy.advice_left_out(count=left_out)] if left_out else []
    if until is None:
        remarks.append(AdviceWhy.advice_nothing_recorded())
    elif now - until > 2 * settings.history.step_s + 10:
        remarks.append(AdviceWhy.advice_not_recording(age=roughly(now - until)))

    def steps(wanted: Wanted) -> list[Step]:
        """`rightsize` teaches a slot nothing but its own history."""
        is_sized = wanted.slot and records.workloads[wanted.workload].spec.rightsize
        return found.own_steps(wanted) if is_sized else found.steps(wanted)

    return await asyncio.to_thread(advice_on, records, subjects, steps, marks, settings, now, remarks)


def advice_on(
    records: Records,
    subjects: list[Subject],
    steps: Callable[[Wanted], list[Step]],
    marks: Mapping[str, Sequence[StoredMark]],
    settings: Settings,
    now: float,
    remarks: Sequence[Reason] = (),
) -> Advice:
    def on(subject: Subject) -> Advised:
        own = marks.get(subject.workload.workload_id, ())
        return Adviser(
            subject, records, lambda slot: steps(_wanted(subject, slot)), own, settings.rightsize, now
        ).advise()

    advised = sorted(map(on, subjects), key=lambda each: _rank(each.row))
    counter, changed = NodeCounter(records), [each for each in advised if each.sizes]
    nodes = counter.needed(
        {id: size for each in changed for id, size in each.sizes.items()}, _after(_PACK_FOR_S)
    )
    frees_nodes, out_of_time = nodes["as_booked"] - nodes["as_advised"], _after(_PACK_EACH_FOR_S)
    for row, sizes in sorted(changed, key=lambda each: -abs(each.row["frees"]["memory"])):
        row["frees_nodes"] = frees_nodes if len(changed) == 1 else counter.freed_by(sizes, out_of_time)
    rows = [each.row for each in advised]
    return {
        "workloads": rows,
        "frees": {n: from_units(n, sum(to_units(n, row["frees"][n]) for row in rows)) for n in RESOURCES},
        "frees_nodes": frees_nodes,
        "nodes": nodes,
        "remarks": list(map(remark, remarks)),
        "made_at": now,
    }


def _rank(row: WorkloadAdvice) -> tuple[object, ...]:
    frees = row["frees"]
    return (
        get_args(Action).index(row["action"]),
        -abs(frees["memory"]),
        -abs(frees["cpu"]),
        row["tenant"],
        row["name"],
    )


def _after(seconds: float) -> Callable[[], bool]:
    ends_at = time.thread_time() + seconds
    return lambda: time.thread_time() > ends_at
