"""The one budget: whether a replica may be disturbed now, whoever asks."""

from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Workload
from trimtab.model.records.allocations import count_replicas
from trimtab.model.settings import Settings
from trimtab.queries.rollouts import size_for_now


def is_broken(allocation: Allocation) -> bool:
    """It has crashed, or failed its check until it was restarted, and serves nobody."""
    return not (allocation.healthy or allocation.unready) and allocation.restarts > 0


def no_turn(view: View, workload: Workload, settings: Settings) -> Reason | None:
    """Why no further disturbance may begin, if none may."""
    at_once = workload.spec.disruption.max_parallel
    if sum(o.state == "running" for o in view.open_of[workload.workload_id]) >= at_once:
        return Why.waiting_for_turn(setting="max_parallel", limit=at_once)
    running = view.running_operations
    if sum(running.count(kind) for kind in ("move", "replace", "preempt")) >= settings.evictor.max_parallel:
        return Why.waiting_for_turn(setting="evictor.max_parallel", limit=settings.evictor.max_parallel)
    return None


def no_gap(view: View, workload: Workload, allocation: Allocation) -> Reason | None:
    """Why the replica may not stop before its replacement is healthy, if it may not."""
    if not allocation.sound:
        return None
    holders = [a for a in view.live_of[workload.workload_id] if a.holds_slot and a.uid == workload.uid]
    desired = size_for_now(workload) if workload.spec.keeps_a_count else count_replicas(holders)
    # Those that have ceased to be ready cover for each other, but not for one that serves.
    healthy = sum(a.healthy if allocation.healthy else a.sound for a in holders)
    allowed = workload.spec.disruption.max_unavailable
    if healthy - 1 < desired - allowed:
        return Why.too_few_healthy(left=healthy - 1, desired=desired, allowed=allowed)
    return None
