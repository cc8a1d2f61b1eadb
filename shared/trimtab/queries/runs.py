"""How a workload's runs stand."""

from itertools import islice
from typing import cast

from ..ledger.view import View
from ..model.api.runs import RunRow
from ..model.records import Allocation, Job, Run, Workload, trace_id


def job_of(view: View, workload: Workload) -> Job:
    """Its record, or a blank one to start from."""
    job = view.jobs.get(workload.workload_id)
    if job and job.uid == workload.uid:
        return job
    return Job(tenant=workload.tenant, workload=workload.workload, uid=workload.uid)


def runs_of(view: View, workload_id: str) -> list[Run]:
    """Oldest first."""
    groups = view.finished_runs_of, view.running_runs_of, view.queued_runs_of
    return sorted((run for group in groups for run in group[workload_id]), key=turn_of)


def turn_of(run: Run) -> tuple[float, float, str]:
    return run.created_at, run.scheduled_for or 0, run.id


def allocations_of_run(view: View, run: Run) -> list[Allocation]:
    return [*view.finished_of[run.job_id], *view.live_of[run.job_id]]


def next_ticks(view: View, workload: Workload, now: float, count: int) -> list[float]:
    schedule = workload.spec.schedule
    if not schedule or job_of(view, workload).suspended:
        return []
    return list(islice(schedule.ticks_after(now), count))


def progress_of(view: View, run: Run) -> str:
    """Its reason, or what one of its replicas waits for."""
    if run.phase != "running":
        return run.reason
    waiting = next(iter(view.waiting_of[run.job_id]), None)
    return f"waiting: {waiting.reason}" if waiting else run.reason


def summary(view: View, workload: Workload, now: float) -> str:
    """For the status of a workload that runs only on demand."""
    name, job, schedule = workload.workload_id, job_of(view, workload), workload.spec.schedule
    counts = (view.running_runs_of.count(name), "running"), (view.queued_runs_of.count(name), "queued")
    said = [job.failure, ", ".join(f"{count} {state}" for count, state in counts if count)]
    if stuck := next((a for run in view.running_runs_of[name] for a in view.waiting_of[run.job_id]), None):
        said.append(f"run {stuck.run} is waiting: {stuck.reason}")
    if schedule:
        ticks = next_ticks(view, workload, now, 1)
        said.append(f"next at {schedule.show(ticks[0])}" if ticks else "its schedule is suspended")
    return "; ".join(filter(None, said)) or "it runs when it is dispatched"


def as_row(run: Run) -> RunRow:
    """From the record alone, which is all that a subscriber has."""
    derived = {
        "cancelling": run.phase == "cancelling",
        "key": run.idempotency_key,
        "collected": run.key_kept_until is not None,
        "trace_id": trace_id(run.trace),
        "trace_url": None,
        "cursor": "_".join(map(str, turn_of(run))),
    }
    names = RunRow.__annotations__
    return cast(RunRow, {name: derived[name] if name in derived else getattr(run, name) for name in names})
