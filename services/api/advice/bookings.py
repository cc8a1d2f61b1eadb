"""What one workload should book, how sure that is, and why."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trimtab.model.api.advice import Action, Remark, SlotAdvice, WorkloadAdvice
from trimtab.model.reasons import AdviceWhy, Reason
from trimtab.model.records import Allocation, Version
from trimtab.model.settings import RightsizeSettings
from trimtab.model.units import Amounts, format_amount, format_duration, from_units, to_units
from trimtab.queries.bookings import within
from trimtab.usage.estimator import RESOURCES, Confidence, Estimator, Resource, Step, memory_after_kill
from trimtab.usage.notes import StoredMark

from .patch import patch_for, rounded_up
from .subjects import Records, Subject

_SLOTS_DIFFER, _SLOTS_SHOWN = 1.5, 20
_WORTH_WAITING = 0.8
_CAPS = {
    AdviceWhy.advice_at_limit.code,
    AdviceWhy.advice_at_max.code,
    AdviceWhy.advice_no_node_so_large.code,
    AdviceWhy.advice_over_limit.code,
}
_PROGRAM = ("command", "image", "args", "env", "artifacts", "files")


class Advised(NamedTuple):
    row: WorkloadAdvice
    # By allocation, the cpu and memory of those that would change.
    sizes: dict[str, Amounts]


def remark(reason: Reason) -> Remark:
    return {"code": reason.code, "reason": str(reason)}


def roughly(seconds: float) -> str:
    unit = next((unit for unit in (86400, 3600, 60) if seconds >= 2 * unit), 1)
    return format_duration(max(0, seconds) // unit * unit)


class Adviser:
    def __init__(
        self,
        subject: Subject,
        records: Records,
        steps_of: Callable[[str], list[Step]],
        marks: Sequence[StoredMark],
        settings: RightsizeSettings,
        now: float,
    ) -> None:
        self._subject, self._records, self._settings, self._now = subject, records, settings, now
        self._workload, self._spec = subject.workload, subject.workload.spec
        self._ranges, self._remarks = self._spec.rightsized, dict[Reason, None]()
        born = self._workload.created_at
        self._kills = [m for m in marks if m.kind == "oom" and m.time >= max(born, now - settings.window)]
        # The step in which it was created holds the peaks of the one that was deleted.
        since = born if any(mark.kind == "delete" for mark in marks) else 0
        self._measured_s = 0.0
        self._estimators = {
            slot: self._learn(steps)
            for slot in subject.read
            if (steps := [step for step in steps_of(slot) if step.start >= since])
        }
        self._reads_all = len(subject.read) == len(subject.slots)
        self._oldest = max(self._estimators.values(), key=lambda e: e.history_s, default=None)
        self._can_shrink = bool(self._oldest and self._oldest.can_shrink and self._reads_all)
        if self._oldest:
            # A slot that seldom runs holds nothing up: the others have shown what a replica needs.
            for estimator in self._estimators.values():
                estimator.history_s = self._oldest.history_s

    def _learn(self, steps: list[Step]) -> Estimator:
        estimator = Estimator(self._settings)
        for step in steps:
            estimator.add_step(step)
        self._measured_s = max(self._measured_s, estimator.history_s)
        return estimator

    def _say(self, reason: Reason) -> None:
        self._remarks[reason] = None

    def advise(self) -> Advised:
        confidence, replicas = self._confidence(), self._subject.replicas
        booked, advised, estimate = Amounts(), Amounts(), Amounts()
        sizes: dict[str, Amounts] = {a.id: {name: a.resources[name] for name in RESOURCES} for a in replicas}
        waits = False
        for name in RESOURCES:
            if name in self._ranges and replicas:
                booked[name] = max(a.resources[name] for a in replicas)
                for a in replicas:
                    sizes[a.id][name] = self._for_replica(name, a)
                advised[name] = max(size[name] for size in sizes.values())
            else:
                booked[name] = self._spec.resources[name]
                advised[name] = self._for_document(name)
                if advised[name] != booked[name]:
                    for size in sizes.values():
                        size[name] = advised[name]
            if (wish := self._wish(name)) and self._is_fixed(name):
                estimate[name] = booked[name]
            elif wish:
                estimate[name] = self._bounded(name, wish, readable=name not in self._ranges)
                waits |= not self._can_shrink and estimate[name] < _WORTH_WAITING * booked[name]
        sizes = {a.id: sizes[a.id] for a in replicas if sizes[a.id] != {n: a.resources[n] for n in RESOURCES}}
        changes = [advised[name] - booked[name] for name in RESOURCES]
        changes += (sizes[a.id][n] - a.resources[n] for a in replicas if a.id in sizes for n in self._ranges)
        actions: dict[Action, object] = {
            "capped": any(reason.code in _CAPS for reason in self._remarks),
            "grow": max(changes) > 0,
            "shrink": min(changes) < 0,
            "wait": waits,
            "keep": estimate,
            "unknown": True,
        }
        written = {n: advised[n] for n in RESOURCES if n not in self._ranges and advised[n] != booked[n]}
        slots = self._slots()
        if self._ranges:
            self._say(AdviceWhy.advice_automatic(resources=" and ".join(self._ranges)))
        if written and not replicas:
            self._say(AdviceWhy.advice_not_running())
        row: WorkloadAdvice = {
            "tenant": self._workload.tenant,
            "name": self._workload.workload,
            "version": self._workload.version,
            "replicas": len(replicas),
            "action": next(action for action, holds in actions.items() if holds),
            "automatic": list(self._ranges),
            "confidence": confidence,
            "history_s": round(self._measured_s),
            "oom_kills": len(self._kills),
            "booked": booked,
            "used": self._used(),
            "estimate": estimate,
            "advised": advised,
            "frees": {name: self._frees(name, sizes) for name in RESOURCES},
            "frees_nodes": None if sizes else 0,
            "slots": slots,
            "remarks": list(map(remark, self._remarks)),
            "patch": patch_for(self._spec.resources | written) if written else None,
        }
        return Advised(row, sizes)

    def _is_fixed(self, resource: str) -> bool:
        return bool(self._spec.autoscale and resource in self._spec.autoscale.usage_targets)

    def _for_document(self, resource: Resource) -> int | float:
        """A document has one figure for all its slots, so the largest decides."""
        booked = self._spec.resources[resource]
        if self._is_fixed(resource):
            self._say(AdviceWhy.advice_autoscaled(resource=resource))
        if self._is_fixed(resource) or resource in self._ranges or not (wish := self._wish(resource)):
            return booked
        amount = self._bounded(resource, wish, readable=True)
        if self._floor(resource) > booked:
            return max(amount, booked)
        largest = max(self._estimators.values(), key=lambda each: each.wish(resource) or 0, default=None)
        if not largest or largest.change(resource, booked) is None:
            return booked
        if wish > booked:
            return max(amount, booked)
        return min(amount, booked) if self._reads_all else booked

    def _for_replica(self, resource: Resource, replica: Allocation) -> int | float:
        """`rightsize` has the last word. It has made every change but those that something holds up."""
        booking = self._subject.bookings.get(replica.slot)
        if not booking or resource not in booking.wanted:
            return replica.resources[resource]
        if booking.held and not any(each.code == booking.held_code for each in self._remarks):
            self._say(Reason.of(booking.held_code, booking.held))
        return within(resource, booking.wanted[resource], self._ranges[resource])

    def _wish(self, resource: Resource) -> float:
        return max([self._floor(resource), *(each.wish(resource) or 0 for each in self._estimators.values())])

    def _floor(self, resource: Resource) -> float:
        """Samples miss the spike that kills. Going by the version that died, it never feeds on itself."""
        if resource != "memory":
            return 0
        if resource in self._ranges:
            kills = [each.kill for each in self._subject.bookings.values() if each.kill]
            return max((k.floor for k in kills if k.at > self._now - self._settings.window), default=0)
        floors, peak = [0.0], self._used().get("memory", 0)
        for number in {kill.version or 0 for kill in self._kills}:
            if not (version := self._subject.versions.get(number)):
                # All that is known is that what it books now has been enough since.
                floors.append(self._spec.resources["memory"])
            elif limit := version.spec.limits.get("memory"):
                # While the limit stays, it needs more than it can be given.
                is_stuck = limit >= self._spec.limits.get("memory", math.inf)
                floors.append(memory_after_kill(limit) if is_stuck else limit)
            else:
                floors.append(memory_after_kill(max(version.spec.resources["memory"], peak)))
        return max(floors)

    def _bounded(self, resource: Resource, wish: float, *, readable: bool) -> int | float:
        limit = self._spec.limits.get(resource, math.inf)
        least, most = self._ranges.get(resource, (0, limit))
        amount = max(rounded_up(resource, wish) if readable else wish, least)
        room = self._records.most_on_a_node(self._workload, resource, amount)
        quota, whose = math.inf, ""
        if resource not in self._ranges:
            quota, whose = self._records.most_under_limits(self._subject, resource)
        if quota < min(wish, most, room):
            left = format_amount(resource, quota)
            self._say(AdviceWhy.advice_over_limit(resource=resource, tenant=whose, most=left))
        elif room < min(wish, most):
            self._say(
                AdviceWhy.advice_no_node_so_large(resource=resource, most=format_amount(resource, room))
            )
        elif wish > most == limit:
            needed = format_amount(resource, rounded_up(resource, wish))
            self._say(
                AdviceWhy.advice_at_limit(
                    resource=resource, limit=format_amount(resource, limit), needed=needed
                )
            )
        elif wish > most:
            self._say(AdviceWhy.advice_at_max(resource=resource, most=format_amount(resource, most)))
        elif wish < least:
            self._say(AdviceWhy.advice_at_min(resource=resource, least=format_amount(resource, least)))
        if room < amount and resource == "memory":
            room = room // 2**20 * 2**20
        return from_units(resource, to_units(resource, min(amount, most, room, quota)))

    def _confidence(self) -> Confidence:
        span, doubts = roughly(self._measured_s), []
        if not self._oldest:
            self._say(AdviceWhy.advice_no_history())
        elif not self._oldest.can_shrink:
            self._say(
                AdviceWhy.advice_short_history(span=span, needed=roughly(self._settings.shrink_after_s))
            )
        else:
            self._say(AdviceWhy.advice_history(span=span))
        if self._kills:
            times = "once" if len(self._kills) == 1 else f"{len(self._kills)} times"
            doubts.append(AdviceWhy.advice_killed(times=times, age=roughly(self._now - self._kills[-1].time)))
        if (new := self._new_program()) and (age_s := self._now - new.created_at) < self._measured_s / 2:
            doubts.append(AdviceWhy.advice_new_version(version=new.version, age=roughly(age_s)))
        if not self._reads_all:
            read, slots = len(self._subject.read), len(self._subject.slots)
            doubts.append(AdviceWhy.advice_some_slots(read=read, slots=slots))
        self._remarks |= dict.fromkeys(doubts)
        if not self._can_shrink or not self._oldest:
            return "low" if self._oldest or self._kills else "none"
        return "medium" if doubts else self._oldest.confidence

    def _new_program(self) -> Version | None:
        """The first version to run what it runs now, if an earlier one is known to have run another."""
        first = None
        for _, version in sorted(self._subject.versions.items(), reverse=True):
            if all(getattr(version.spec, name) == getattr(self._spec, name) for name in _PROGRAM):
                first = version
            elif not version.abandoned:
                return first
        return None

    def _used(self) -> Amounts:
        if not (estimators := self._estimators.values()):
            return {}
        cpu, memory = max(e.cpu_busy for e in estimators), max(e.memory_peak for e in estimators)
        return {"cpu": round(cpu, 3), "memory": round(memory)}

    def _slots(self) -> list[SlotAdvice]:
        wishes: dict[str, Amounts] = {
            slot: {name: from_units(name, to_units(name, e.wish(name) or 0)) for name in RESOURCES}
            for slot, e in self._estimators.items()
        }
        spreads = {name: [each[name] for each in wishes.values()] for name in RESOURCES if wishes}
        if not (differing := [n for n, each in spreads.items() if max(each) > _SLOTS_DIFFER * min(each)]):
            return []
        if any(name not in self._ranges and not self._is_fixed(name) for name in differing):
            self._say(AdviceWhy.advice_slots_differ())
        ranked = sorted(wishes, key=lambda slot: -wishes[slot][differing[-1]])
        return [{"slot": slot, "estimate": wishes[slot]} for slot in ranked[:_SLOTS_SHOWN]]

    def _frees(self, resource: str, sizes: dict[str, Amounts]) -> int | float:
        changed = (a for a in self._subject.replicas if a.id in sizes)
        units = (
            to_units(resource, a.resources[resource]) - to_units(resource, sizes[a.id][resource])
            for a in changed
        )
        return from_units(resource, sum(units))
