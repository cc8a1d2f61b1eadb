"""A simulated shell round a task's state machine, as services/agent/tasks/supervisor.py is the real one."""

from dataclasses import dataclass
from types import SimpleNamespace

from tests.faults.soak import image_volumes
from tests.faults.soak.disk import Directory
from tests.faults.soak.timeline import Signal
from trimtab.model.messages import Task
from trimtab.model.spec.workload import WorkloadSpec
from trimtab_services.agent.driver import CannotStart, Exit, Started, describe_exit, describe_out_of_memory
from trimtab_services.agent.environment.secrets import insist_on_secrets
from trimtab_services.agent.health.watch import PORTS, TIMEOUT, Probed
from trimtab_services.agent.restarts import counts_after_reboot
from trimtab_services.agent.state import ContainerRun
from trimtab_services.agent.tasks import actions, events
from trimtab_services.agent.tasks.machine import TaskMachine

NO_SPANS = SimpleNamespace(mark=lambda *span: "", open=lambda *span: "", close=lambda: None)
_LOOK_AGAIN_S = 0.2


@dataclass(eq=False)
class Process:
    """What really runs, whatever the ledger believes."""

    node: str
    task: Task
    spec: WorkloadSpec
    pid: int
    started_at: float
    secrets: dict[str, str]
    # Only in a history about data.
    directory: Directory | None = None
    hangs: bool = False
    ran_out_of_memory: bool = False
    exit_code: int | None = None
    ended_at: float = 0.0

    @property
    def uid_and_slot(self):
        """Runs of one version share a template."""
        return self.task.run or self.task.template.partition("/")[0], self.task.slot

    def __str__(self):
        return f"{self.spec.id}:{self.task.slot} ({self.task.id}) on {self.node}"


def copy_of(record):
    own = {name: getattr(record, name).copy() for name in ("former_ids", "secrets", "revealed")}
    return record.model_copy(update=own | {"run": record.run and record.run.model_copy()})


class Held:
    """Only `on_disk` and `process` outlive the agent."""

    def __init__(self, agent, record, on_disk=None, process=None):
        self.record, self.on_disk, self.process = record, on_disk, process
        self.machine = TaskMachine(record, agent.boot_id, NO_SPANS)
        self._agent, self._cluster, self._timeline = agent, agent.cluster, agent.timeline
        self._working, self._signals, self._passing = {}, {}, set()
        self._unsaved, self._saved_at = 0, 0.0

    @property
    def status(self):
        return self.machine.status

    @property
    def alive(self):
        return self.process is not None and self.process.exit_code is None

    @property
    def has_ended(self):
        return self.record.finished and not self._unsaved

    def tell(self, event):
        agent, before = self._agent, self.machine.phase
        agent.clock.seen_s = self._timeline.now
        for action in self.machine.handle(event, agent.clock):
            if isinstance(action, actions.Announce):
                agent.roster.outbox.changed(action.allocation)
            elif isinstance(action, actions.Save):
                self._save(action.status)
            else:
                lane = actions.lane_of(action)
                for each in [each for each in self._working if lane in (each, actions.JOB)]:
                    self._working.pop(each).close()
                self._working[lane] = self._work(lane, action)
                agent.spawn(self._working[lane])
        if self.machine.phase != before:
            self._cluster.tally[f"tasks' phases: {self.machine.phase}"] += 1
            if self.machine.phase == "lingering" and self._cluster.has_traffic:
                self._cluster.rules.traffic.lingers(agent, self)

    def wake(self):
        """Its process has ended, or what its checks would find has changed."""
        signals, self._signals = self._signals, {}
        for signal in signals.values():
            signal.set()

    def _news(self, lane, timeout_s=None):
        signal = self._signals[lane] = Signal()
        return signal, timeout_s

    def _save(self, status):
        now = self._timeline.now
        self._unsaved += 1
        self._saved_at = max(now, self._saved_at) + self._cluster.round_trip_s()
        self._agent.later(self._saved_at - now, self._write, status)

    def _write(self, status):
        self.on_disk = copy_of(self.record)
        self._unsaved -= 1
        self.tell(events.Saved(status))
        if self.has_ended:
            self._agent.collect()

    def _until_saved(self):
        while self._unsaved:
            yield max(0.0, self._saved_at - self._timeline.now) + 1e-4

    def _work(self, lane, work):
        yield from self._until_saved()
        hindered = self._agent.is_troubled and lane == actions.JOB and self._cluster.chance.random() < 0.3
        event = events.Hindered(1) if hindered else (yield from _WAYS[type(work)](self, work))
        del self._working[lane]
        self.tell(event)

    def _prepare(self, _):
        record, key = self.record, image_volumes.key_of(self.record.spec, self.record.task)
        try:
            insist_on_secrets(record)
        except CannotStart as error:
            return events.Ended(error.exit)
        yield 0.4 * self._cluster.chance.random() ** 2
        names = [image_volumes.NAME] if key else []
        if record.spec.image and record.status.image_volumes != names:
            record.status = record.status.model_copy(update={"image_volumes": names})
            self.tell(events.Amended())
        disk = self._agent.disk
        while record.awaits_its_volumes or (
            key and (disk.next_change(key) or not self._agent.take_turn(key, record))
        ):
            yield _LOOK_AGAIN_S
        if disk.lacks_data_of(record):
            return events.Ended(CannotStart("its data is missing").exit)
        return events.Proceed()

    def _launch(self, work):
        agent, record, cluster, pid = self._agent, self.record, self._cluster, next(self._cluster.pids)
        self.tell(events.Proceed())
        record.runs += 1
        record.run = ContainerRun(boot_id=agent.boot_id, container=str(pid))
        self._save(record.status)
        yield from self._until_saved()
        task, spec = record.task, record.spec
        directory = agent.disk.open(key) if (key := image_volumes.key_of(spec, task)) else None
        process = self.process = Process(
            agent.name, task, spec, pid, self._timeline.now, dict(record.revealed)
        )
        process.directory = directory if cluster.has_data else None
        cluster.rules.started(process, agent.facts.capacity)
        if "BROKEN" in spec.env:
            self._timeline.after(0.1, agent.end, process, 1)
        elif spec.runs_to_completion:
            longest_s = 3 if task.run else 6
            self._timeline.after(cluster.chance.uniform(0.5, longest_s), agent.end, process, 0)
        return (yield from self._attach(work))

    def _attach(self, _):
        yield 0.002
        run, process = self.record.run, self.process
        if not process or str(process.pid) != run.container:
            return events.Attached(None, alive=False)
        if run.boot_id != self._agent.boot_id and not counts_after_reboot(process.spec, process.exit_code):
            return events.Attached(None, alive=False)
        return events.Attached(Started(process.pid, process.started_at, []), self.alive)

    def _wait(self, work):
        """It may return early, as the machine looks at its clock."""
        if self.alive and work.longest_s:
            yield self._news(actions.JOB, work.longest_s + 1e-6)
        while self.alive and work.longest_s is None:
            yield self._news(actions.JOB)
        return events.Waited(self.alive)

    def _end(self, work):
        process = self.process
        if self.alive:
            # A shutdown waits for no proxy, and the next agent goes on with the stop that it began.
            if self._agent.leaving:
                self._agent.stopped_by_shutdown.add(process.pid)
            if (
                self.machine.phase == "stopping"
                and self.record.task.stop
                and process.pid not in self._agent.stopped_by_shutdown
            ):
                self._cluster.rules.traffic.signalled(process, self.record.task.id)
            yield max(0.0, work.grace_s) * self._cluster.chance.random() ** 2
            self._agent.end(process, 143)
        code = process.exit_code
        why = describe_out_of_memory(code, process.spec.limits) if process.ran_out_of_memory else None
        return events.Ended(Exit(code, why or describe_exit(code), process.ended_at - process.started_at))

    def _sleep(self, work):
        yield work.seconds
        return events.Proceed()

    def _release(self, _):
        yield 0.002
        return events.Released(self._agent.wall_clock, "")

    def _error(self, field):
        if self.process.hangs or not self.alive or "BROKEN" in self.process.spec.env:
            return "no answer"
        return "the database is down" if field == "ready" and self._cluster.database_is_down else None

    def _probe(self, probe):
        field = probe.field
        # No simulated process opens a private port to others.
        while field == PORTS:
            yield self._news(field)
        if field == TIMEOUT:
            yield probe.after_s + 0.002
            return Probed(probe)
        # One more pass of a healthy replica would change nothing, and most probes are such.
        while probe.after_s and field in self._passing and self.status.healthy and not self._error(field):
            yield self._news(field)
        yield probe.after_s + 0.002
        error = self._error(field)
        (self._passing.discard if error else self._passing.add)(field)
        return Probed(probe, self._timeline.now, error)


_WAYS = {
    actions.Prepare: Held._prepare,
    actions.Launch: Held._launch,
    actions.Attach: Held._attach,
    actions.Wait: Held._wait,
    actions.End: Held._end,
    actions.Sleep: Held._sleep,
    actions.Release: Held._release,
    actions.Probe: Held._probe,
}
