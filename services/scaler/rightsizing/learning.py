"""What each right-sized slot has used: heard from the nodes, and recalled from the recorder."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trimtab.changes.policy import Sample
from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Workload
from trimtab.model.settings import Settings
from trimtab.queries.bookings import applied_for
from trimtab.usage.estimator import RESOURCES, Estimator, Step

# The applied workload's uid, and the slot.
Key = tuple[str, str]

_LONGEST_BETWEEN_LOOKS_S, _LOOKS_UNTIL_ENOUGH = 60.0, 20
# A booking that suits its usage gets only one look in so many, as a safety net.
_RARELY = 60


@dataclass(slots=True)
class Learnt:
    workload_id: str
    estimator: Estimator
    heard_at: float
    looked_at: float = -math.inf
    # It could not have what it needs at the last look, so another sample is no reason to hurry.
    is_held: bool = False
    # The replica's record, if the last look left it with all that it needs.
    content: Allocation | None = None


class Learning:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._look_every_s = min(
            _LONGEST_BETWEEN_LOOKS_S, settings.rightsize.shrink_after_s / _LOOKS_UNTIL_ENOUGH
        )
        self.slots: dict[Key, Learnt] = {}
        # Those that may have recorded history which they have not been given.
        self.unrecalled: dict[Key, None] = {}

    def hear(self, view: View, sample: Sample) -> Iterator[Allocation]:
        """Yields the replicas whose bookings are worth a look."""
        for allocation_id, used in sample.stats.allocations.items():
            allocation = view.allocations.get(allocation_id)
            if not allocation or allocation.node != sample.stats.node or not allocation.holds_slot:
                continue
            name = allocation.applied_id
            if name not in view.rightsized.groups and name not in view.bookings_of.groups:
                continue
            if not (applied := applied_for(view, allocation)):
                continue
            learnt = self._of(applied, allocation.slot, sample.at)
            learnt.heard_at, estimator = sample.at, learnt.estimator
            since = allocation.healthy_since
            if since is not None and sample.at - since >= self._settings.scaler.warm_up:
                estimator.add(sample.at, used.cpu, used.memory)
            else:
                # A start needs its memory too, but is neither load nor history to shrink on.
                estimator.needed(used.memory)
            booked = allocation.resources["memory"]
            is_short = not learnt.is_held and (estimator.change("memory", booked) or 0) > booked
            if (is_short and "memory" in applied.spec.rightsized) or self._is_due(
                learnt, allocation, sample.at
            ):
                learnt.looked_at = sample.at
                yield allocation

    def _is_due(self, learnt: Learnt, allocation: Allocation, now: float) -> bool:
        looks = abs(now - learnt.looked_at) / self._look_every_s
        if looks < 1 or looks >= _RARELY or allocation is not learnt.content:
            return looks >= 1
        return any(learnt.estimator.change(name, allocation.resources[name]) for name in RESOURCES)

    def _of(self, applied: Workload, slot: str, now: float) -> Learnt:
        if not (learnt := self.slots.get(key := (applied.uid, slot))):
            learnt = self.slots[key] = Learnt(applied.workload_id, Estimator(self._settings.rightsize), now)
            if now - applied.created_at > self._settings.history.step:
                self.unrecalled[key] = None
        return learnt

    def recall(self, key: Key, steps: Iterable[Step]) -> None:
        """The recorded history takes the place of what has been heard, if it is the longer."""
        if not (learnt := self.slots.get(key)):
            return
        recalled = Estimator(self._settings.rightsize)
        for step in steps:
            recalled.add_step(step)
        if recalled.history_s > learnt.estimator.history_s:
            recalled.needed(learnt.estimator.memory_peak)
            learnt.estimator, learnt.looked_at = recalled, -math.inf

    def know(self, applied: Workload, slot: str, steps: Iterable[Step], now: float) -> None:
        """The same before the slot has been heard of."""
        self._of(applied, slot, now)
        self.unrecalled.pop((applied.uid, slot), None)
        self.recall((applied.uid, slot), steps)

    def estimator_of(self, applied: Workload, slot: str) -> Estimator | None:
        learnt = self.slots.get((applied.uid, slot))
        return learnt.estimator if learnt else None

    def forget_what_has_gone(self, view: View, now: float) -> None:
        for key, learnt in list(self.slots.items()):
            workload = view.workloads.get(learnt.workload_id)
            is_sized = workload and (workload.spec.rightsize or view.bookings_of.count(learnt.workload_id))
            # A job's slots are silent between its runs, and a service's while it sleeps.
            is_stale = now - learnt.heard_at > self._settings.rightsize.window
            if not (workload and is_sized and workload.uid == key[0]) or is_stale:
                del self.slots[key]
                self.unrecalled.pop(key, None)
