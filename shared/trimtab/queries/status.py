"""How a workload is doing. It is derived from the records when asked, so it is never out of date."""

import math
from dataclasses import dataclass
from typing import Literal

from ..ledger.view import View
from ..model.names import natural_order
from ..model.reasons import TaskWhy, Why
from ..model.records import Allocation, Slot, Workload
from ..model.records.allocations import count_replicas
from . import runs, start_order
from .completion import caveat
from .crashes import slow_crash_loop
from .degradation import degradation
from .rollouts import awaits_promotion, canary_health, rolling_with, way_back
from .silence_trial import silence_trial_ends_at
from .slots import batch_slots, complete_count, desired_count, failures_of
from .trust import kept_behind
from .up_to_date import is_stale
from .waiting import is_shut_in

Status = Literal[
    "steady", "converging", "rolling", "degraded", "rolled-back", "failing", "failed", "complete"
]


@dataclass(frozen=True, slots=True)
class WorkloadStatus:
    desired: int
    running: int
    healthy: int
    pending: int
    # Healthy replicas of the current version, and batch slots that have completed.
    up_to_date: int
    complete: int
    status: Status
    reason: str
    # For somebody who waits: it is as asked, it will not get there by itself, or (None) not yet.
    outcome: Literal["succeeded", "failed"] | None


def workload_status(view: View, workload: Workload, now: float) -> WorkloadStatus:
    live = [a for a in view.live_of[workload.workload_id] if a.uid == workload.uid]
    # Spelt out, since this is every replica of a steady workload and a property costs a call for each.
    healthy = [a for a in live if a.state == "running" and a.healthy_since is not None and a.replaces is None]
    holders = live if len(healthy) == len(live) else [a for a in live if a.holds_slot]
    slots = [s for s in view.slots_of[workload.workload_id] if s.uid == workload.uid]
    desired = desired_count(view, workload)
    complete = complete_count(view, workload)
    current = [a for a in healthy if a.version == workload.version]
    status, reason, outcome = _of_runs(view, workload, now) or _judge(
        view, workload, live, holders, slots, desired, len(current), complete, now
    )
    if workload.rollout and workload.rollout.halted:
        halted = Why.version_failed(version=workload.version, why=workload.rollout.halted)
        status, reason, outcome = "failing", halted, "failed"
    elif status == "steady" and workload.asleep:
        reason = Why.asleep()
    elif status == "steady" and workload.awake_for_rollout and not workload.replicas:
        outcome = None
    min_healthy = workload.spec.update.min_healthy
    if status == "steady" and [a for a in current if now - (a.healthy_since or now) < min_healthy]:
        # A process that is about to crash is healthy for an instant too.
        outcome = None
    if status in ("steady", "converging", "rolling") and (degraded := degradation(workload, live, now)):
        # Whoever waits for a rollout should hear how that ends.
        given_up = outcome == "failed" or (degraded.hopeless and not way_back(view, workload))
        status, outcome = "degraded", "failed" if given_up else None
        reason = "; ".join(filter(None, (degraded.reason, reason)))
    if workload.rolled_back and status == "degraded":
        reason, outcome = f"{reason}; {workload.rolled_back}", "failed"
    elif workload.rolled_back:
        status, reason, outcome = (
            "rolled-back",
            "; ".join(filter(None, (workload.rolled_back, reason))),
            "failed",
        )
    elif workload.update and status in ("steady", "converging"):
        status, reason, outcome = "rolling", reason or _proving(view, workload), None
    elif workload.rollout_phase == "releasing" and status == "failing":
        outcome = "failed"
    elif status == "failing" and way_back(view, workload):
        # Whoever waits should hear of the rollback, unless the version could never even start.
        outcome = outcome if _never_starts(view, workload, holders) else None
    notices = [notice.text for notice in view.notices_of[workload.workload_id]]
    if workload.spec.runs_to_completion:
        notices.insert(0, caveat(view, workload))
    not_enforced = TaskWhy.limit_not_enforced.code
    warnings = [f"slot {a.slot}: {a.reason}" for a in current if a.code == not_enforced][:1]
    unhealthy = [a for a in holders if not a.healthy] if len(healthy) < len(holders) else []
    return WorkloadStatus(
        desired=desired,
        running=len(healthy) + sum(a.state == "running" for a in unhealthy),
        healthy=len(healthy),
        pending=count_replicas(a for a in unhealthy if a.state == "pending"),
        up_to_date=len(current),
        complete=complete,
        status=status,
        reason="; ".join(filter(None, (reason, *notices, *warnings))),
        outcome=outcome,
    )


def _proving(view: View, workload: Workload) -> str:
    if workload.rollout_phase == "watching":
        return Why.watching_answers(version=workload.version)
    others = ", ".join(other.workload for other in rolling_with(view, workload))
    return f"version {workload.version} is proving itself" + f", together with {others}" * bool(others)


def _of_runs(
    view: View, workload: Workload, now: float
) -> tuple[Status, str, Literal["succeeded", "failed"] | None] | None:
    """For a version that waits for a release step, and a workload whose replicas are all in runs."""
    if workload.rollout and (gate := workload.unreleased and start_order.awaited(view, workload)):
        if workload.rollout_phase == "failed":
            return "failing", f"version {workload.version} has failed: {workload.rollout.failure}", "failed"
        reason, run = (
            f"version {workload.version} waits: {gate}",
            view.runs.get(workload.rollout.release or ""),
        )
        waiting = view.waiting_of[run.job_id] if run else ()
        if stuck := next((a for a in waiting if a.code != Why.new_slot.code), None):
            reason += f", which is waiting: {stuck.reason}"
            if stuck.code == Why.never_fits.code or start_order.waits_in_vain(view, workload.spec):
                return "failing", reason, "failed"
        return "converging", reason, None
    if workload.spec.on_demand:
        waiting = (
            a for run in view.running_runs_of[workload.workload_id] for a in view.waiting_of[run.job_id]
        )
        failing = runs.job_of(view, workload).failure or any(a.code == Why.never_fits.code for a in waiting)
        return "degraded" if failing else "steady", runs.summary(view, workload, now), "succeeded"
    return None


def _judge(
    view: View,
    workload: Workload,
    live: list[Allocation],
    holders: list[Allocation],
    slots: list[Slot],
    desired: int,
    current: int,
    complete: int,
    now: float,
) -> tuple[Status, str, Literal["succeeded", "failed"] | None]:
    batch = workload.spec.runs_to_completion
    waiting = sorted([a for a in holders if a.state == "pending"], key=lambda a: natural_order(a.slot))
    troubled = [s for s in slots if s.failures and workload.is_current(s) and s.outcome != "complete"]
    wanted_slots = batch_slots(workload) if troubled else set()
    if troubled:
        proven_before = now - max(workload.spec.update.min_healthy, 1.0)
        serving = {
            a.slot
            for a in holders
            if a.sound and (a.healthy_since or 0) <= proven_before and (batch or workload.is_current(a))
        }
        troubled = [s for s in troubled if s.slot not in serving and (not batch or s.slot in wanted_slots)]

    if batch and complete == desired and not live:
        return "complete", "", "succeeded"
    # A gang that was just made smaller has yet to be judged at its new size.
    judged = [] if workload.spec.gang and len(waiting) > desired else waiting
    if never := next(
        (a for a in judged if a.code == Why.never_fits.code and a.version == workload.version), None
    ):
        return "failing", f"{_count(waiting)} waiting: {never.reason}", "failed"
    if troubled:
        worst = max(troubled, key=lambda slot: (slot.outcome == "failed", slot.failures))
        given_up = worst.outcome == "failed" or not batch
        reason = (
            f"slot {worst.slot} has failed {worst.failures} time{'s' * (worst.failures > 1)}: {worst.reason}"
        )
        ended = {s.slot for s in slots if s.outcome == "complete" or (s.outcome and workload.is_current(s))}
        if batch and not live and ended.issuperset(wanted_slots):
            return "failed", reason, "failed"
        return "failing" if given_up else "converging", reason, "failed" if given_up else None
    down = [a for a in holders if a.restarts and a.state == "running" and not (a.healthy or a.unready)]
    if crashing := next((a for a in down if not slow_crash_loop(a, now)), None):
        times = f"{crashing.restarts} time{'s' * (crashing.restarts > 1)}"
        return "failing", f"slot {crashing.slot} was restarted {times}: {crashing.reason}", None
    # Only a named slot can have a digest of its own.
    suspects = holders if workload.spec.slots else [a for a in holders if a.digest != workload.digest]
    behind = [] if batch else [a for a in suspects if not workload.is_current(a)]
    if (waiting or behind) and (gate := start_order.awaited(view, workload)):
        reason = (
            f"version {workload.version} waits: {gate}" if behind else f"{_count(waiting)} waiting: {gate}"
        )
        if start_order.waits_in_vain(view, workload.spec):
            return "failing", reason, "failed"
        if behind:
            return "rolling", reason, None
    if awaits_promotion(workload):
        if stale := [a for a in holders if a.node and is_stale(view, workload, a)]:
            waits = f"version {workload.version} waits to be promoted"
            tried = (failures_of(view, a, view.version_of(a).digest_for(a.slot)) for a in stale)
            waits = next((f"slot {s.slot} has failed: {s.reason}; {waits}" for s in tried if s), waits)
            return "rolling", f"{_count(stale)} of an earlier version still to start anew; {waits}", None
        healthy, wanted = canary_health(view, workload)
        if healthy >= wanted:
            promote = f"`trimtab promote {workload.workload_id}` rolls it out"
            return "rolling", f"the canaries of version {workload.version} are healthy; {promote}", None
        unplaced = next((f": {a.reason}" for a in live if a.canary and a.wanted and not a.node), "")
        return (
            "rolling",
            f"{healthy} of {wanted} canaries of version {workload.version} are healthy{unplaced}",
            None,
        )
    if outdated := [a for a in behind if a.node]:
        operations = view.open_of[workload.workload_id]
        doing = next((f": {o.progress}" for o in operations if o.progress), "")
        if held := next((o for o in operations if o.holds_room), None):
            doing = f": other replicas are leaving {held.room_on} to make room"
        if not doing and (shut_in := next((a for a in outdated if is_shut_in(view, workload, a)), None)):
            doing = f": slot {shut_in.slot} must stay on {shut_in.node}, which takes no work now"
        if now < (silence_trial_ends_at(view, workload) or 0) < math.inf:
            doing = ": its first replica has to outlast health.silent_for"
        if _replacement_never_fits(view, workload):
            return "failing", f"version {workload.version}{doing}", "failed"
        return (
            "rolling",
            f"{_count(outdated)} still to be replaced by version {workload.version}{doing}",
            None,
        )
    if waiting:
        return "converging", f"{_count(waiting)} waiting: {waiting[0].reason}", None
    for holder in holders if current < len(holders) and not batch else ():
        if why := kept_behind(view, workload, holder):
            stays = f"slot {holder.slot} stays at version {holder.version}"
            return "converging", f"{stays}, as {holder.node} {why}", "failed"
    if batch:
        return "converging", f"{complete} of {desired} complete", None
    if current == len(holders) == desired:
        # A replica serves as usual while its data is being copied.
        booked_for_data = len([a for a in live if a.replaces is not None and a.phase == "reserved"])
        leaving = len(live) - booked_for_data - desired
        if not leaving:
            return "steady", "", "succeeded"
        return "converging", f"{leaving} more starting or stopping", None
    word = "up to date" if sum(a.healthy for a in holders) > current else "healthy"
    return "converging", f"{current} of {desired} {word}", None


def _replacement_never_fits(view: View, workload: Workload) -> bool:
    said = next((o.progress_code for o in view.open_of[workload.workload_id] if o.progress), "")
    return said == Why.replacement_never_fits.code


def _never_starts(view: View, workload: Workload, holders: list[Allocation]) -> bool:
    return (
        any(a.code == Why.never_fits.code and a.version == workload.version for a in holders)
        or _replacement_never_fits(view, workload)
        or start_order.waits_in_vain(view, workload.spec)
    )


def _count(replicas: list[Allocation]) -> str:
    count = count_replicas(replicas)
    return f"{count} replica{'s' * (count > 1)}"
