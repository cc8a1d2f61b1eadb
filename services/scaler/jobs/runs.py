"""Starts queued runs in their turn, each as a batch workload of its own, and ends them when that has."""

import heapq

from trimtab.changes import runs
from trimtab.changes.divergence import accepted_at
from trimtab.ledger.charges import running_runs
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.errors import BadInput
from trimtab.model.names import natural_order
from trimtab.model.reasons import Why
from trimtab.model.records import Run, Version, Workload, replace
from trimtab.model.spec.jobs import Runs
from trimtab.model.spec.sections import Update
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.queries.rollouts import version_for_new
from trimtab.queries.runs import allocations_of_run, turn_of
from trimtab.queries.slots import batch_slots

RELEASE_SLOT = "release"


def cancel_orphans(draft: Draft, workload_id: str) -> None:
    """The runs of a deleted workload of this name, and what it remembered of them."""
    view = draft.view
    uid = workload.uid if (workload := view.workloads.get(workload_id)) else None
    for run in [run for run in view.running_runs_of[workload_id] if run.uid != uid]:
        runs.cancel(draft, run, Why.workload_deleted())
    for run in [run for run in view.queued_runs_of[workload_id] if run.uid != uid]:
        runs.cancel(draft, run, Why.workload_deleted())
        draft.cut_if_large()
    if (job := view.jobs.get(workload_id)) and job.uid != uid:
        draft.write("forget", "done", Why.owner_deleted(), delete=[job])


def start_queued(draft: Draft, workload: Workload) -> list[Run]:
    view, name, started = draft.view, workload.workload_id, []
    while view.queued_runs_of.count(name) and (free := _free_turns(view, workload)) > 0:
        for run in heapq.nsmallest(free, view.queued_runs_of[name], key=turn_of):
            if _start(draft, workload, run):
                started.append(run)
    return started


def _free_turns(view: View, workload: Workload) -> int:
    name, spec = workload.workload_id, workload.spec
    if not spec.runs_to_completion:
        # Release steps: a migration is never begun beside another.
        return 1 - view.running_runs_of.count(name)
    version = version_for_new(view, workload)
    if version.unreleased or view.emergency:
        return 0
    running, alone = view.running_runs_of[name], version.spec.max_parallel_runs == 1
    # One that runs alone has the slots' data to itself: also beside the workload's own replicas.
    if (alone and (view.live_of.count(name) or any(s.waits_for for s in view.slots_of[name]))) or any(
        run.exclusive for run in running
    ):
        return 0
    return version.spec.max_parallel_runs - view.running_runs_of.count(name)


def _start(draft: Draft, workload: Workload, run: Run) -> bool:
    """Or else ends it, since it must not start any more."""
    view = draft.view
    draft.rely_on(workload)
    source = version_for_new(view, workload)
    if run.trigger == "release":
        if (
            not workload.rollout
            or workload.rollout.release != run.id
            or workload.rollout_phase != "releasing"
        ):
            runs.end(draft, run, "skipped", Why.release_superseded(version=run.version))
            return False
        source = view.versions[f"{workload.uid}/{workload.version}"]
        spec, parameters = _release_spec(view, source.spec), {}
    elif run.created_at < accepted_at(view):
        runs.end(draft, run, "skipped", Why.run_before_restore())
        return False
    else:
        sizes = {"replicas": None, "slots": source.spec.slots or workload.spec.slots}
        spec = source.spec.model_copy(update=sizes)
        try:
            parameters = runs.with_defaults(spec, run.parameters)
        except BadInput as error:
            runs.end(draft, run, "failed", Why.parameters_changed(version=source.version, why=error))
            return False
    exclusive = run.trigger != "release" and spec.max_parallel_runs == 1
    # An earlier start that timed out may still reach the ledger.
    draft.bound(running_runs(run.workload_id), 1 if run.trigger == "release" else spec.max_parallel_runs)
    # `runs` keeps it from agents that would not pass its variables on.
    plain = {"schedule": None, "parameters": None, "release": None, "update": Update(), "runs": Runs()}
    spec = spec.model_copy(update=plain)
    own = Workload(
        tenant=run.tenant,
        workload=run.workload,
        run=run.id,
        uid=run.id,
        spec=spec,
        version=source.version,
        digest=source.digest,
        replicas=len(spec.slots) if spec.slots is not None else workload.replicas,
        confined=source.confined,
        created_at=draft.now,
        updated_at=draft.now,
    )
    version = Version(
        tenant=run.tenant,
        workload=run.workload,
        run=run.id,
        uid=run.id,
        spec=spec,
        version=source.version,
        digest=source.digest,
        confined=source.confined,
        secrets=source.secrets,
        created_at=draft.now,
    )
    reason = Why.run_started(version=source.version)
    running = replace(
        run,
        state="running",
        reason=reason,
        version=source.version,
        parameters=parameters,
        exclusive=exclusive,
        started_at=draft.now,
    )
    draft.write("run", "running", reason, running, own, version, cause=run.trace)
    return True


def _release_spec(view: View, spec: WorkloadSpec) -> WorkloadSpec:
    """It has what a replica has, but for its ports, its checks and its data."""
    assert spec.release
    # A member of its own group starts only after this step, so waiting for it would be for ever.
    after = [name for name in spec.after if not _is_held_with(view, spec, name)]
    changes = {
        **dict.fromkeys(("health", "ready", "autoscale", "rightsize", "replicas")),
        "type": "batch",
        "slots": [RELEASE_SLOT],
        "command": spec.release.command,
        "args": [],
        "timeout": spec.release.timeout,
        "resources": spec.resources | (spec.release.resources or {}),
        "ports": {},
        "routes": [],
        "volumes": {},
        "mounts": [mount for mount in spec.mounts if not mount.pins],
        "after": after,
        "gang": False,
        # On a lost node it may still be migrating, so it must not begin again elsewhere.
        "disruption": spec.disruption.model_copy(
            update={"move": "never", "on_lost": "wait", "max_unavailable": 0}
        ),
    }
    return spec.model_copy(update=changes)


def _is_held_with(view: View, spec: WorkloadSpec, name: str) -> bool:
    other = view.workloads.get(f"{spec.tenant}/{name}")
    rollout = other.rollout if other else None
    return bool(rollout and rollout.then and rollout.together and rollout.together == spec.update.together)


def end_if_over(draft: Draft, run: Run) -> None:
    view = draft.view
    own, slots = view.workloads.get(run.job_id), list(view.slots_of[run.job_id])
    if run.state != "running" or view.live_of.count(run.job_id) or any(slot.waits_for for slot in slots):
        return
    if not own:
        runs.end(draft, run, "cancelled", run.why if run.cancelling else Why.workload_deleted())
        return
    if batch_slots(own) - {slot.slot for slot in slots if slot.outcome}:
        return
    slots.sort(key=lambda slot: natural_order(slot.slot))
    run = replace(run, result=next((slot.result for slot in slots if slot.result), None))
    draft.write("forget", "done", Why.run_over(), delete=[own, *slots], cause=run.trace)
    if not (failed := next((slot for slot in slots if slot.outcome == "failed"), None)):
        runs.end(draft, replace(run, exit_code=0), "complete", Why.run_completed())
        return
    attempts = [a for a in allocations_of_run(view, run) if a.state == "failed"]
    if last := max(reversed(attempts), key=lambda a: a.finished_at or 0, default=None):
        run = replace(run, exit_code=last.exit_code, last_lines=last.last_lines)
    why = Why.run_out_of_retries if failed.failures > 1 else Why.run_failed
    runs.end(draft, run, "failed", why(failure=failed.reason, count=failed.failures))
