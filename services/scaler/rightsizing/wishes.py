"""What a replica should book, whatever room there is: by its usage, its OOM kills and its bounds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, SizeWhy, TaskWhy
from trimtab.model.records import Allocation, Booking, Kill, Workload
from trimtab.model.settings import RightsizeSettings
from trimtab.model.spec.rightsize import Ranges
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import Amounts, format_amount, format_size
from trimtab.queries.bookings import raised_at, ranges_for, within
from trimtab.usage.estimator import CPU_SPANS_A_WINDOW, RESOURCES, Estimator, Resource, memory_after_kill

OOM_KILLS = (TaskWhy.out_of_memory.code, TaskWhy.node_out_of_memory.code)

Cause = Literal["kill", "usage", "bounds", "written", "others"]
# The weightiest first.
_REASONS: dict[Cause, SizeWhy] = {
    "kill": SizeWhy.booking_after_oom_kill,
    "usage": SizeWhy.booking_follows_usage,
    "bounds": SizeWhy.booking_within_bounds,
    "written": SizeWhy.booking_as_written,
    "others": SizeWhy.booking_like_others,
}


@dataclass(frozen=True, slots=True)
class Wish:
    amount: float
    cause: Cause
    evidence: str = ""


@dataclass(frozen=True)
class Case:
    """One replica, and all that is known of its slot."""

    view: View
    applied: Workload
    allocation: Allocation
    # That of the version which it runs.
    spec: WorkloadSpec
    booking: Booking
    estimator: Estimator | None
    now: float
    settings: RightsizeSettings

    @cached_property
    def ranges(self) -> Ranges:
        return ranges_for(self.applied, self.spec)

    @cached_property
    def kill(self) -> Kill | None:
        """Its slot's latest, while that counts. No kill builds on what an earlier one added."""
        known, crashes = self.booking.kill, self.allocation.crashes
        since = self.now - self.settings.window
        known = known if known and known.at > since else None
        if "memory" not in self.ranges:
            return None
        if not crashes or crashes.code not in OOM_KILLS or crashes.last_at <= (known.at if known else since):
            return known
        before = known.before if known else self._before_others_kills(since)
        if crashes.code == TaskWhy.out_of_memory.code:
            # It used all of its limit, unless that has changed since. The limit does not follow the booking.
            if crashes.digest != self.allocation.digest or "memory" not in self.spec.limits:
                return known
            floor = self.spec.limits["memory"]
        else:
            seen = max(before, self.estimator.memory_peak if self.estimator else 0)
            floor = memory_after_kill(seen)
        return Kill(at=crashes.last_at, before=before, floor=int(max(floor, known.floor if known else 0)))

    def _before_others_kills(self, since: float) -> float:
        """A new slot may have started at the size that another's kill brought about."""
        booked = self.allocation.resources["memory"]
        kills = (each.kill for each in self.view.bookings_of[self.applied.workload_id])
        return min((k.before for k in kills if k and k.at > since and k.floor == booked), default=booked)

    def floor(self, resource: Resource) -> float:
        return self.kill.floor if self.kill and resource == "memory" else 0


def wishes(case: Case) -> dict[str, Wish]:
    """Only for the resources that should change."""
    found = ((name, _wish(case, name)) for name in RESOURCES)
    return {name: wish for name, wish in found if wish and wish.amount != case.allocation.resources[name]}


def _wish(case: Case, resource: Resource) -> Wish | None:
    if not (bounds := case.ranges.get(resource)):
        return Wish(case.spec.resources[resource], "written")
    booked, floor = case.allocation.resources[resource], within(resource, case.floor(resource), bounds)
    by_usage = _by_usage(case, resource, floor, bounds[1])
    if case.floor(resource) and floor > booked and not (by_usage and by_usage.amount > floor):
        return Wish(floor, "kill")
    if by_usage:
        return Wish(within(resource, by_usage.amount, bounds), "usage", by_usage.evidence)
    return Wish(within(resource, booked, bounds), "bounds")


def _by_usage(case: Case, resource: Resource, least: float, most: float) -> Wish | None:
    estimator, booked = case.estimator, case.allocation.resources[resource]
    if not estimator or (amount := estimator.change(resource, booked, least, most)) is None:
        return None
    if amount < booked and not _may_shrink(case, resource):
        return None
    if resource == "memory":
        return Wish(amount, "usage", f"its peak was {format_size(estimator.memory_peak)}")
    # A first burst would be booked until there is enough history to shrink on.
    if estimator.history_s < case.settings.window / CPU_SPANS_A_WINDOW:
        return None
    return Wish(amount, "usage", f"it uses {format_amount('cpu', estimator.cpu_busy)} when busy")


def _may_shrink(case: Case, resource: Resource) -> bool:
    """History says nothing of a version that is just coming in, or of one that was given more."""
    raised = raised_at(case.view, case.applied, resource)
    return not case.applied.update and (raised is None or case.now - raised >= case.settings.shrink_after_s)


def at_bound(case: Case) -> tuple[Amounts, Reason] | None:
    """What it needs beyond its `max` or its limit."""
    for resource in reversed(RESOURCES):
        if not (bounds := case.ranges.get(resource)):
            continue
        needs = max(case.floor(resource), (case.estimator and case.estimator.wish(resource)) or 0)
        if needs > bounds[1]:
            is_limit = case.spec.limits.get(resource) == bounds[1]
            field = f"limits.{resource}" if is_limit else f"rightsize.{resource}.max"
            wanted: Amounts = {resource: within(resource, needs, (0, needs))}
            bound = format_amount(resource, bounds[1])
            return wanted, SizeWhy.booking_at_bound(wanted=in_words(wanted), field=field, bound=bound)
    return None


def in_words(amounts: Amounts) -> str:
    return " and ".join(f"{name} {format_amount(name, amount)}" for name, amount in amounts.items())


def reason_for(before: Amounts, after: Amounts, wished: dict[str, Wish]) -> Reason:
    changed = {name: wish for name, wish in wished.items() if after[name] != before[name]}
    changes = ", ".join(
        f"{name} from {format_amount(name, before[name])} to {format_amount(name, after[name])}"
        + f" ({wish.evidence})" * bool(wish.evidence)
        for name, wish in changed.items()
    )
    causes = {wish.cause for wish in changed.values()}
    short = {n: w.amount for n, w in changed.items() if w.cause == "written" and after[n] < w.amount}
    if short and "kill" not in causes:
        return SizeWhy.booking_short_of_written(changes=changes, wanted=in_words(short))
    return next(why for cause, why in _REASONS.items() if cause in causes)(changes=changes)
