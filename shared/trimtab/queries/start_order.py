"""What a version waits for before any replica of it starts: release steps, and the workloads in `after`."""

from collections.abc import Iterable

from ..ledger.view import View
from ..model.reasons import Reason, Why
from ..model.records import Version, Workload
from ..model.spec.workload import WorkloadSpec
from .runs import job_of
from .slots import batch_slots, complete_count


def awaited(view: View, version: Version | Workload) -> Reason | None:
    """Why it may not start yet. A workload stands for its current version."""
    if version.unreleased:
        return _release_awaited(view, view.workloads.get(version.workload_id))
    return awaited_workload(view, version.spec)


def _release_awaited(view: View, workload: Workload | None) -> Reason:
    if not workload or not (rollout := workload.rollout) or rollout.phase != "releasing":
        failure = workload and workload.rollout and workload.rollout.failure
        return Why.never_released(why=failure or "it was given up")
    group = view.rolling_together[f"{workload.tenant}/{rollout.together}"]
    steps = ((each, view.runs.get(each.rollout.release or "")) for each in (workload, *group) if each.rollout)
    late = next((each for each, run in steps if run and not run.finished), workload)
    return Why.awaiting_release(what=f"version {late.version}" if late is workload else late.workload)


def awaited_workload(view: View, spec: WorkloadSpec) -> Reason | None:
    """One healthy replica is enough, or a degraded service would stop restarts.

    So is a workload that sleeps: only a caller that has started can wake it.
    """
    for name in spec.after:
        if not (earlier := view.workloads.get(f"{spec.tenant}/{name}")):
            return Why.after_missing(name=name)
        if earlier.spec.on_demand:
            if not job_of(view, earlier).succeeded_at:
                return Why.after_incomplete(name=name, state="has had no successful run yet")
        elif earlier.spec.runs_to_completion:
            if complete_count(view, earlier) < earlier.replicas:
                state = "has failed" if _has_failed(view, earlier) else "is not complete yet"
                return Why.after_incomplete(name=name, state=state)
        elif not earlier.asleep and not any(
            a.healthy and a.uid == earlier.uid for a in view.live_of[earlier.workload_id]
        ):
            return Why.after_unhealthy(name=name)
    return None


def waits_in_vain(view: View, spec: WorkloadSpec) -> bool:
    """A job that it starts after has used up its retries."""
    found = (view.workloads.get(f"{spec.tenant}/{name}") for name in spec.after)
    return any(earlier and _has_failed(view, earlier) for earlier in found)


def _has_failed(view: View, job: Workload) -> bool:
    slots = view.slots_of[job.workload_id]
    failed = {s.slot for s in slots if s.uid == job.uid and s.outcome == "failed" and job.is_current(s)}
    return bool(failed and failed & batch_slots(job))


def starting_after(view: View, candidates: Iterable[str], changed: set[str]) -> set[str]:
    """Those of these workloads for which one that has changed may have opened the way, on any version."""
    found = set()
    # An intersection walks the smaller side, so thousands that wait with no `after` cost nothing.
    ordered = view.workloads_with_after.groups.keys() & candidates
    ordered |= view.versions_with_after.groups.keys() & candidates
    for workload in filter(None, map(view.workloads.get, ordered)):
        versions = view.versions_of[workload.workload_id] if workload.update else [workload]
        if any(f"{workload.tenant}/{name}" in changed for each in versions for name in each.spec.after):
            found.add(workload.workload_id)
    return found
