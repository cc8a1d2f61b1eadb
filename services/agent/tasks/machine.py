"""Every decision in one task's life, with no clock and no I/O: events go in, and actions come out.

`supervisor.py` is the shell that carries out the actions, and the fault simulator has another.
"""

import logging
from dataclasses import replace
from typing import Any

from trimtab.model.messages import Task
from trimtab.model.reasons import Reason, TaskWhy
from trimtab.model.spec.workload import WorkloadSpec

from ..driver import Exit, Started
from ..environment.secrets import mask
from ..health.verdicts import check_name, check_of
from ..health.watch import Probe, Probed, Tell, Watch
from ..restarts import after_exit
from ..state import AnyRun, TaskRecord
from ..system.pauses import Pauses
from . import events
from .actions import Action, Announce, Attach, End, Job, Launch, Listen, Prepare, Release, Save, Sleep, Wait
from .phases import STEPS, Phase
from .spans import Spans

log = logging.getLogger(__name__)

_NO_REASON = Reason.of("", "")


class TaskMachine:
    def __init__(self, record: TaskRecord, boot_id: str, spans: Spans) -> None:
        self.record, self._boot_id, self._spans = record, boot_id, spans
        self.phase: Phase = "finished" if record.finished else "new"
        # What may be reported: it follows the record once that is on disk, so a number is never used twice.
        self.status = record.status
        self._suspending = self._listening = False
        # The span that the next start belongs under.
        self._cause = record.task.traceparent if not record.runs else ""
        if record.run and record.status.state == "running" and not record.status.healthy:
            self._cause = record.status.traceparent
        # The last status, which waits for the release.
        self._ending: dict[str, Any] = {}

    def handle(self, event: events.Event, clock: Pauses) -> list[Action]:
        self._clock = clock
        self._actions: list[Action] = []
        match event:
            case Probed():
                self._follow(self._watch.probed(event, clock))
            case events.Assigned(task, spec):
                self._assigned(task, spec)
            case events.Saved(status):
                if status.id == self.record.task.id and status.number > self.status.number:
                    self.status = status
                    self._actions.append(Announce(status.id))
            case events.Proceed():
                self._proceed()
            case events.Progressed(progress) if self.phase == "preparing":
                self._report(healthy=False, pid=None, reason=progress, traceparent=self._cause)
            case events.Attached(started, alive):
                self._attached(started, alive=alive)
            case events.Silent():
                self._listening = False
                self._follow(self._watch.fell_silent())
            case events.Waited(alive):
                self._waited(alive=alive)
            case events.Ended(ended):
                self._ended(ended)
            case events.Released():
                self._released(event)
            case events.Amended():
                self._report()
            case events.Suspend():
                self._suspending = True
                self._reconsider()
            case events.Hindered(retry_s):
                self._step("hindered", Sleep(retry_s))
        return self._actions

    @property
    def _interrupted(self) -> bool:
        return self.record.task.stop or self._suspending

    @property
    def _run(self) -> AnyRun:
        assert self.record.run
        return self.record.run

    @property
    def _spec(self) -> WorkloadSpec:
        assert self.record.spec
        return self.record.spec

    def _step(self, phase: Phase, *jobs: Job) -> None:
        assert phase in STEPS[self.phase], f"a task cannot go from {self.phase} to {phase}"
        # A start or a stop lasts as long as its phase.
        if self.phase in ("launching", "stopping"):
            self._spans.close()
        self.phase = phase
        self._actions += jobs

    def _save(self) -> None:
        self._actions.append(Save(self.record.status))

    def _report(self, **changes: Any) -> None:
        record = self.record
        if "healthy" in changes:
            changes.setdefault("unready", False)
        if "reason" in changes:
            changes |= {"reason": str(changes["reason"]), "code": changes["reason"].code}
        number = max(record.status.number, record.task.reported) + 1
        record.status = record.status.model_copy(update=changes | {"number": number})
        self._save()

    def _assigned(self, task: Task, spec: WorkloadSpec | None) -> None:
        """A stop, another spec or booking, or a new id. A stop is never taken back."""
        record, before = self.record, self.record.task
        if before.stop and not task.stop:
            task = task.model_copy(update={"stop": True})
        if record.runs and (before.run or before.variables):
            # Its checks and `exec` get what it was started with, whatever the ledger has since forgotten.
            task = task.model_copy(update=before.model_dump(include={"run", "variables", "only_scratch"}))
        changed = (task.stop, task.linger_s) != (before.stop, before.linger_s)
        changed |= spec not in (None, record.spec)
        record.task, record.spec = task, spec or record.spec
        if task.stop and record.run and record.run.ordered_at_uptime_s is None:
            record.run.ordered_at_uptime_s = self._clock.seen_s
        if task.id != before.id:
            record.former_ids.append(before.id)
        if task.id != before.id or task.reported > record.status.number:
            self._report(id=task.id, traceparent=self._spans.mark("adopt", task.traceparent))
        elif (changed or task.resources != before.resources) and not record.finished:
            self._save()
        if changed:
            self._reconsider()

    def _reconsider(self) -> None:
        """The other phases run to their end, and look at the orders then."""
        if self.phase in ("running", "lingering") and self._interrupted:
            self._linger()
        elif self.phase == "running":
            self._follow(self._watch.respecified(self._clock))
        elif self.phase in ("preparing", "queued", "backing_off") and self._interrupted:
            self._resume()

    def _proceed(self) -> None:
        if self.phase == "preparing":
            self._step("queued", Launch())
        elif self.phase == "queued":
            self._step("launching")
            self._cause = self._spans.open("start", self._cause)
        else:
            self._resume()

    def _resume(self) -> None:
        """Goes on from the record alone."""
        record = self.record
        if record.run:
            self._step("attaching", Attach())
        elif record.task.stop:
            span = self._spans.mark("stop", record.task.traceparent)
            self._finish("stopped", record.status.exit_code, _NO_REASON, span)
        elif record.last_exit and self._spec.gang:
            reason = TaskWhy.not_restarted_alone(exit=record.last_exit)
            self._finish("failed", None, reason, self._spans.mark("exit", "", reason))
        elif self._suspending:
            self._ending = {}
            self._step("releasing", Release(wants_last_lines=False))
        else:
            self._step("preparing", Prepare())

    def _attached(self, started: Started | None, *, alive: bool) -> None:
        record = self.record
        if started is None:
            if record.run and record.run.boot_id != self._boot_id:
                record.last_exit = TaskWhy.node_rebooted()
            record.run = None
            self._resume()
        elif self._run.unhealthy:
            self._kill()
        elif self._run.kill_at_uptime_s is not None:
            self._stop()
        elif not alive:
            self._step("reaping", End(0))
        elif self._interrupted:
            self._linger()
        else:
            self._step("running", Wait(None))
            self._watch, self._listening = Watch(record, started), False
            self._follow(self._watch.begin(self._clock))

    def _follow(self, steps: list[Tell | Probe]) -> None:
        if self._run.unhealthy:
            self._step("condemned", Wait(0))
            return
        for step in steps:
            if isinstance(step, Tell):
                self._tell(step)
            else:
                self._actions.append(step)
        if not self._listening and self._spec.health and self._spec.health.silent_for:
            self._listening = True
            self._actions.append(Listen())

    def _tell(self, told: Tell) -> None:
        status, ready = self.record.status, bool(self._spec.ready)
        span = self._spans.mark("healthy", self._cause) if told.healthy else self._cause
        if told.healthy and ready:
            # What becomes of its readiness from here on is no part of its start.
            self._cause = ""
        self._report(
            state="running",
            pid=self._watch.started.pid,
            healthy=told.healthy,
            unready=told.unready,
            was_ready=status.was_ready or (ready and (told.healthy or status.healthy)),
            reason=told.reason,
            traceparent=span,
        )

    @property
    def _linger_left_s(self) -> float:
        ordered_at_s = self._run.ordered_at_uptime_s
        if ordered_at_s is None or self._suspending:
            return 0.0
        return max(0.0, self.record.task.linger_s - self._clock.elapsed_s(ordered_at_s))

    def _linger(self) -> None:
        self._step("lingering", Wait(self._linger_left_s))

    def _waited(self, *, alive: bool) -> None:
        if not alive or self.phase == "running":
            # A check that failed as the run ended by itself says less than its exit code.
            self._run.unhealthy = ""
            self._step("reaping", End(0))
        elif self.phase == "condemned":
            self._kill()
        elif self._linger_left_s:
            self._linger()
        else:
            self._stop()

    def _kill(self) -> None:
        run, now_s = self._run, self._clock.seen_s
        if run.kill_at_uptime_s is None:
            run.kill_at_uptime_s = now_s + self._spec.disruption.grace
            self._cause = self._spans.mark("unhealthy", "" if run.passed else self._cause, run.unhealthy)
            self._report(healthy=False, reason=run.verdict, traceparent=self._cause)
        self._step("killing", End(run.kill_at_uptime_s - now_s))

    def _stop(self) -> None:
        record, run, now_s = self.record, self._run, self._clock.seen_s
        self._step("stopping")
        self._stop_span = self._spans.open("stop", record.task.traceparent)
        if run.kill_at_uptime_s is None or run.boot_id != self._boot_id:
            run.kill_at_uptime_s = now_s + self._spec.disruption.grace
        if record.task.stop and record.status.state != "stopping":
            self._report(state="stopping", healthy=False, reason=_NO_REASON, traceparent=self._stop_span)
        else:
            self._save()
        self._actions.append(End(run.kill_at_uptime_s - now_s))

    def _ended(self, ended: Exit) -> None:
        record = self.record
        if self.phase == "killing":
            self._exited(replace(ended, reason=self._run.verdict))
        elif self.phase != "stopping":
            self._exited(ended)
        elif record.task.stop:
            self._finish("stopped", ended.code, _NO_REASON, self._stop_span)
        else:
            record.run, record.last_exit = None, TaskWhy.node_shut_down()
            self._report(healthy=False, pid=None, reason=record.last_exit)
            self._resume()

    def _exited(self, ended: Exit) -> None:
        record, run = self.record, self.record.run
        check, batch = check_of(self._spec), self._spec.runs_to_completion
        unhealthy, passed = bool(run and run.unhealthy), not (run and check and not run.passed)
        reason = Reason.of(ended.reason_code, mask(record, ended.reason))
        record.status = record.status.model_copy(update={"crash_code": reason.code})
        if check and not (passed or unhealthy or batch):
            reason = TaskWhy.exited_before_healthy(exit=reason, check=check_name(check))
        # A check's verdict has said so already.
        if run and run.port_taken and ended.code != 0 and not unhealthy:
            reason = TaskWhy.port_taken(exit=reason, problem=run.port_taken)
        # Dying at once is part of the start; a later crash is a cause of its own.
        parent = self._cause if record.status.state == "starting" or unhealthy or not passed else ""
        self._cause = self._spans.mark("exit", parent, reason)
        # Exiting with 0 when told to end does not complete a task.
        code = None if unhealthy else ended.code
        verdict, record.streak = after_exit(
            record.streak, batch=batch, exit_code=code, ran_s=ended.ran_s, passed=passed
        )
        log.log(
            logging.DEBUG if verdict == "complete" else logging.INFO, "task %s: %s", record.task.id, reason
        )
        if record.task.stop and verdict != "complete":
            self._finish("stopped", ended.code, reason, self._cause)
        elif self._spec.gang and not batch:
            self._finish("failed", ended.code, reason, self._cause)
        elif verdict == "restart":
            self._back_off(ended.code, reason)
        else:
            if not batch:
                reason = TaskWhy.failed_starts(count=record.streak.failed_starts, exit=reason)
            self._finish(verdict, ended.code, reason, self._cause)

    def _back_off(self, exit_code: int | None, reason: Reason) -> None:
        record = self.record
        record.run, record.last_exit = None, reason
        self._report(
            healthy=False,
            pid=None,
            restarts=record.status.restarts + 1,
            crash=str(reason),
            exit_code=exit_code,
            reason=TaskWhy.restarting(exit=reason),
            traceparent=self._cause,
        )
        self._step("backing_off", Sleep(0 if self._interrupted else record.streak.delay_s))

    def _finish(self, state: str, exit_code: int | None, reason: Reason, span: str) -> None:
        self._ending = {"state": state, "exit_code": exit_code, "reason": reason, "traceparent": span}
        wants_result = bool(self.record.task.run) and state != "stopped"
        self._step("releasing", Release(wants_last_lines=state == "failed", wants_result=wants_result))

    def _released(self, event: events.Released) -> None:
        if self._ending:
            self.record.run, self.record.finished_at = None, event.at
            self._report(
                healthy=False, pid=None, last_lines=event.last_lines, result=event.result, **self._ending
            )
        else:
            self._save()
        self._step("finished" if self._ending else "suspended")
