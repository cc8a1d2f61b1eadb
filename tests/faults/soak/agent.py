"""A machine: a simulated shell round the agent's roster, as node.py and link.py are the real one."""

from tests.faults.soak import image_volumes
from tests.faults.soak.disk import Disk
from tests.faults.soak.duties import Duties
from tests.faults.soak.proxy import Proxy
from tests.faults.soak.task import Held, copy_of
from tests.faults.soak.timeline import Program, Signal
from trimtab.model.messages import Holdings, NodeStats, Usage
from trimtab.model.spec.levels import PROXY_LEVEL, TRANSFER_LEVEL
from trimtab.model.storage import RESTIC, RSYNC
from trimtab.model.traffic import EDGE, PROXY
from trimtab_services.agent.environment.secrets import take_sealed
from trimtab_services.agent.state import Identity
from trimtab_services.agent.system.pauses import Pauses
from trimtab_services.agent.tasks.events import Assigned, Proceed, Suspend
from trimtab_services.agent.tasks.outbox import FULL_REPORT_S, RESEND_S, longer_patience_s
from trimtab_services.agent.tasks.roster import Roster, new_record


class Agent(Program):
    def __init__(self, cluster, name, facts):
        super().__init__(cluster.timeline, name)
        self.cluster, self.facts, self.boot_id = cluster, facts, "boot"
        self.stopped_by_shutdown = set()
        self._identity = Identity(name=name, ledger=cluster.ledger.position.ledger)
        self.roster, self.clock = Roster(lambda: self._identity, lambda: None), Pauses(0.0)
        self.disk = Disk(self)
        self.duties, self.programs = Duties(self), cluster.draw_programs()
        self.up = self.joined = self.is_troubled = False
        # Faults that strike just as the order to start something arrives.
        self.traps = []
        self.proxy, self.pauses = Proxy(self), 0
        self.has_haproxy, self.is_edge = cluster.has_haproxy(name), cluster.is_edge(name)
        self.learn_facts()

    def learn_facts(self, **changes):
        """Returns whether they have changed."""
        before, facts = self.facts, self.facts.model_copy(update=changes)
        has_proxy = self.has_haproxy and facts.document_level >= PROXY_LEVEL
        is_edge = has_proxy and self.is_edge
        others = [each for each in facts.features if each not in (PROXY, EDGE, RSYNC, RESTIC)]
        others += self.programs if facts.document_level >= TRANSFER_LEVEL else ()
        facts.features = others + [PROXY] * has_proxy + [EDGE] * is_edge
        facts.proxy_port, facts.proxy_key = (7423, self.name) if has_proxy else (0, "")
        facts.edge_ports = {"http": 8080} if is_edge else {}
        self.facts = facts
        return facts != before

    @property
    def tasks(self):
        return self.roster.tasks

    @property
    def volumes(self):
        """The slots whose data is on its disk."""
        return self.disk.slots

    def start(self):
        """It knows only what the last agent put on disk."""
        self.kill()
        self.up, self.leaving, self._turns = True, False, {}
        self._news, self._answered, self._offer = Signal(), Signal(), Signal()
        last, self.clock = self.roster, Pauses(self.timeline.now)
        self.roster = Roster(lambda: self._identity, self._news.set)
        self.roster.assignment, self.duties = last.assignment, Duties(self)
        for held in last.tasks.values():
            if held.on_disk:
                record = copy_of(held.on_disk)
                self.tasks[record.task.id] = Held(self, record, held.on_disk, held.process)
                self.roster.outbox.changed(record.task.id)
                if record.run and (key := image_volumes.key_of(record.spec, record.task)):
                    self._turns[key] = record
        self.spawn(self._follow(), self._heartbeats(), self._reports(), self._full_reports(), self._stats())
        if self.cluster.has_traffic:
            self.spawn(self.proxy.upkeep())

    def take_disk_of(self, removed):
        if self.cluster.has_data:
            self.disk, removed.disk.agent = removed.disk, self
            self.disk.from_before, self.disk.is_full = list(self.volumes.values()), False

    def pause(self):
        self.clock.seen_s, self.pauses = self.timeline.now, self.pauses + 1
        super().pause()

    def resume(self):
        self.clock.see(self.timeline.now)
        super().resume()

    def shut_down(self):
        """In good order: it leaves the bus, and ends its processes."""
        self.leaving = True
        self.proxy.stop()
        for held in self.roster.unfinished():
            held.tell(Suspend())

    def power_off(self):
        self.kill()
        self.proxy.stop()
        self.boot_id += "+"
        for held in self.tasks.values():
            if held.alive:
                self.end(held.process, 137)

    def reconnected(self):
        if self.up:
            self.roster.outbox.want_full_report()
            self._answered.set()

    def end(self, process, exit_code):
        """Processes end whether or not their agent is there to see it."""
        if process.exit_code is None:
            if process.directory and exit_code == 143:
                self.cluster.rules.data.write(process)
            process.exit_code, process.ended_at = exit_code, self.timeline.now
            self.cluster.rules.exited(process)
            for held in self.tasks.values():
                if held.process is process:
                    held.wake()

    def hear_receipt(self, receipt):
        if self.roster.outbox.receive(receipt):
            self._answered.set()
        if receipt.wants_holdings:
            self._to_registrars("hear_holdings", self.holdings())

    def holdings(self):
        return Holdings(
            position=self.roster.position,
            accepted_at=self._identity.accepted_at,
            facts=self.facts,
            public_key=self.name,
            jwt="",
            tasks=self.roster.held_tasks(),
            volumes={key: [] for key in self.volumes},
            storage=self.disk.report([]),
        )

    def hear_assignment(self, assignment):
        if assignment.accepted_at > self._identity.accepted_at:
            ledger = assignment.position.ledger
            self._identity = Identity(name=self.name, ledger=ledger, accepted_at=assignment.accepted_at)
            self.roster.assignment = self.roster.offered = None
        if self.traps and any(task.id not in self.tasks for task in assignment.tasks):
            self.traps.pop()(self)
            self.receive(self.hear_assignment, assignment)
        elif self.roster.consider(assignment):
            self._offer.set()
        else:
            self.cluster.tally["outdated assignments refused"] += 1

    def _follow(self):
        roster = self.roster
        while not self.leaving:
            if roster.assignment:
                self._obey(roster.assignment)
            while not (offered := roster.offered):
                yield self._offer, None
            # It is being written to disk.
            yield 0.002
            roster.take_up(offered)

    def _obey(self, assignment):
        for task, spec, held in self.roster.orders():
            if not held:
                self.tasks[task.id] = Held(self, new_record(task, spec, None))
                continue
            if task.stop > held.record.task.stop and all(each.id != task.id for each in assignment.tasks):
                self.cluster.rules.unlisted(self.name, task.id)
            held.tell(Assigned(task, spec))
        for held in self.roster.unfinished():
            for name in take_sealed(held.record, assignment):
                held.record.revealed[name] = held.record.secrets[name]
            if held.machine.phase == "new":
                held.tell(Proceed())
        self.proxy.changed.set()
        self.collect()
        self.duties.follow(assignment.storage.transfers)

    def take_turn(self, key, record):
        """With a slot's data. It lasts until the task has finished."""
        if self.is_free(key):
            self._turns[key] = record
        return self._turns[key] is record

    def is_free(self, key):
        return key not in self._turns or self._turns[key].finished

    def collect(self):
        assignment, outbox = self.roster.assignment, self.roster.outbox
        if not assignment:
            return
        self.disk.settle()
        for key in filter(self.is_free, assignment.delete_volumes):
            self.disk.delete(key)
            outbox.volume_deleted(key)
        for allocation in assignment.collect:
            held = self.tasks.get(allocation)
            if not held or held.has_ended:
                self.tasks.pop(allocation, None)
                outbox.collected(allocation)

    def _to_registrars(self, handler, message):
        for registrar in self.cluster.registrars:
            if registrar.lease and not self.leaving:
                self.cluster.bus.send(self, registrar, getattr(registrar, handler), self.name, message)

    def send_traffic(self, traffic):
        self._to_registrars("hear_traffic", traffic)
        for copy in self.cluster.policies:
            if copy.reads_traffic and not self.leaving:
                self.cluster.bus.send(self, copy, copy.hear_traffic, self.name, traffic)

    def _heartbeats(self):
        while True:
            self._to_registrars("hear_heartbeat", self.roster.heartbeat())
            yield self.cluster.settings.registrar.heartbeat_s

    def _reports(self):
        roster, patience_s = self.roster, RESEND_S
        while True:
            while roster.outbox.empty:
                yield self._news, None
            self._answered.is_set, due_at = False, self.timeline.now + patience_s
            self._to_registrars("hear_report", roster.report(self.facts, self._storage))
            yield self._answered, patience_s
            answered = self.timeline.now < due_at
            patience_s = RESEND_S if answered else longer_patience_s(patience_s, roster.assignment)

    def _storage(self):
        return self.disk.report(list(self.duties.statuses.values())) if self.cluster.has_data else None

    def _full_reports(self):
        while True:
            # A late report of what is on its disk may be put right only by one of these.
            yield FULL_REPORT_S / 5 if self.cluster.has_data else FULL_REPORT_S
            self.roster.outbox.want_full_report()

    def _stats(self):
        cluster = self.cluster
        period_s = cluster.settings.registrar.stats_interval
        while True:
            # In step with the other nodes, so that one decision takes in all their stats.
            yield period_s - (self.timeline.now + 1e-6) % period_s + 1e-6
            each = {id: cluster.usage_of(held.process) for id, held in self.tasks.items() if held.alive}
            cpu = min(sum(usage.cpu for usage in each.values()), self.facts.capacity["cpu"])
            total = Usage(cpu, sum(usage.memory for usage in each.values()))
            stats = NodeStats(node=self.name, time=self.wall_clock, usage=total, allocations=each)
            for copy in cluster.policies:
                if copy.reads_stats:
                    cluster.bus.send(self, copy, copy.hear_stats, stats)
