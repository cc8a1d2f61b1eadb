"""Many new replicas that are alike wait as one record, so that what cannot fit costs nothing for each.

The record is the first one's allocation, with `more_slots`. The others get theirs as they are placed.
"""

from collections.abc import Container, Iterator
from functools import cached_property
from itertools import takewhile

from trimtab.ledger.draft import SEPARATE_NOTES, Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Workload, replace
from trimtab.queries.waiting import slots_apart

# Fewer have an event each, and so a record each.
FEWEST_IN_A_ROW = SEPARATE_NOTES + 1


def slots_after(allocation: Allocation) -> Iterator[str]:
    first = int(allocation.slot) + 1 if allocation.more_slots else 0
    return map(str, range(first, first + allocation.more_slots))


class Backlog:
    def __init__(self, view: View, workload: Workload) -> None:
        self._view, self._workload = view, workload
        spec = workload.spec
        self._alike = not (spec.gang or spec.on_every_node or spec.volumes or spec.slots is not None)

    @cached_property
    def _apart(self) -> set[str]:
        view, workload = self._view, self._workload
        earlier = (a for a in view.live_of[workload.workload_id] if a.uid != workload.uid or not a.wanted)
        sized = {booking.slot for booking in view.bookings_of[workload.applied_id]}
        return slots_apart(view, workload) | sized | {a.slot for a in earlier}

    def in_rows(self, slots: list[str], with_a_past: Container[str]) -> Iterator[tuple[str, int]]:
        """The slots that need a record, each with how many more it is to stand for."""
        row: list[str] = []
        for slot in slots:
            like = self._alike and len(slots) >= FEWEST_IN_A_ROW and slot.isdecimal()
            like = like and slot not in with_a_past and slot not in self._apart
            if row and not (like and slot == str(int(row[-1]) + 1)):
                yield from _as_records(row)
                row = []
            if like:
                row.append(slot)
            else:
                yield slot, 0
        yield from _as_records(row)

    def trimmed(self, draft: Draft, allocation: Allocation, wanted: set[str]) -> Allocation:
        """It stands for no slot from the first on that is unwanted, or no longer like the others."""
        apart, kept = self._apart, 0
        if self._alike and allocation.slot not in apart:
            like = takewhile(lambda slot: slot in wanted and slot not in apart, slots_after(allocation))
            kept = sum(1 for _ in like)
        if kept == allocation.more_slots:
            return allocation
        draft.rely_on(self._workload)
        shorter = replace(allocation, more_slots=kept)
        draft.write("wait", "running", Why.others_wait(count=1 + kept), shorter, cause=self._workload.trace)
        return draft.view.allocations[allocation.id]


def _as_records(row: list[str]) -> list[tuple[str, int]]:
    return [(row[0], len(row) - 1)] if len(row) >= FEWEST_IN_A_ROW else [(slot, 0) for slot in row]
