"""One copy of a control-plane service: the glue of runtime/service.py and runtime/follower.py."""

from contextlib import suppress
from functools import cache, partial

from tests.faults.soak.timeline import Program, Signal
from trimtab.changes import machines
from trimtab.changes.policy import Driver, Sample, TrafficSample
from trimtab.ledger.draft import Draft, Requester
from trimtab.ledger.interest import EVERYTHING
from trimtab.ledger.transaction import Deposed, LogGap, Refused
from trimtab.ledger.view import View
from trimtab.model.errors import BadInput, Conflict, NotFound, QueueFull, Unavailable
from trimtab.runtime.entry_points import load_policy

RETRY_S = 0.25
_POLL_S = 1.0
_SWEEP_S = 60.0
_ATTEMPTS = 30
_policy = cache(load_policy)


def answer(coroutine):
    """The in-memory ledger never waits, so its coroutines need no loop."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("the in-memory ledger waited")


class Copy(Program):
    """It has its own view, clock and lease. `view` is None while it stands by."""

    interest = EVERYTHING

    def __init__(self, cluster, service, number):
        super().__init__(cluster.timeline, f"{service}#{number}")
        self.cluster, self.service = cluster, service
        self.reaches_ledger = True
        # It hears no events and polls in vain, so its view grows stale until it next commits.
        self.stale = False
        # Faults that strike between a decision and one of its next commits.
        self.traps = []
        self.view = self.lease = None
        self._runs = 0

    def start(self):
        self.up, self._runs = True, self._runs + 1
        self._stand_by()

    def kill(self):
        super().kill()
        self.view = self.lease = None

    def lead(self):
        """Returns the activities of the copy that holds the lease."""
        raise NotImplementedError

    def view_moved(self):
        pass

    def reconnected(self):
        if self.view:
            self._poll()

    def _stand_by(self):
        self.end_activities()
        self.view = self.lease = None
        self.spawn(self._campaign())

    def _acquire(self):
        return self.cluster.acquire(self.service, f"{self.name}.{self._runs}")

    def _campaign(self):
        while not (self.reaches_ledger and (lease := self._acquire())):
            yield 2 * RETRY_S
        self.lease, self.view = lease, View(self.cluster.ledger.copy(), self.interest)
        self.cluster.say(self.name, f"leads, with fencing token {lease.token}")
        self.spawn(*self.lead())
        while True:
            yield _POLL_S
            if self.reaches_ledger and self._acquire() != lease:
                self._stand_by()
                return
            self._poll()

    def hear(self, entry):
        if self.view and not self.stale and not (entry and self._offer(entry)):
            self._poll()

    def _poll(self):
        if self.reaches_ledger and not self.stale:
            self.catch_up()

    def _offer(self, entry):
        if entry.position.revision == self.view.position.revision + 1:
            self.view.fold(entry)
            self.view_moved()
        return self.view.position.revision >= entry.position.revision

    def catch_up(self):
        if not self.reaches_ledger:
            raise Unavailable("cut off from the ledger")
        try:
            for entry in answer(self.cluster.ledger.entries_after(self.view.position, 10_000)):
                self._offer(entry)
        except LogGap:
            self.cluster.tally["views rebuilt after a gap in the log"] += 1
            self.view = View(self.cluster.ledger.copy(), self.interest)
            if self.lease:
                self.end_activities()
                self.later(0, self._stand_by)

    def commit(self, transaction):
        cluster, lease = self.cluster, self.lease
        if self.traps and cluster.chance.random() < 0.5:
            self.traps.pop()(self)
        yield cluster.round_trip_s()
        if not self.reaches_ledger:
            raise Unavailable("cut off from the ledger")
        if cluster.chance.random() < cluster.lost_replies:
            cluster.tally["commits with no reply"] += 1
            if cluster.chance.random() < 0.5:
                # It timed out, and reaches the ledger all the same.
                self.timeline.after(
                    3 * cluster.chance.random() ** 3, cluster.commit_unheard, transaction, lease
                )
                raise Unavailable("no reply")
            # The client library sends it again.
            cluster.commit_unheard(transaction, lease)
            yield cluster.round_trip_s()
        try:
            entry = cluster.commit(transaction, lease)
        except Deposed:
            self._stand_by()
            yield RETRY_S
        except Refused:
            self.catch_up()
            yield 0.0
            raise
        if not self._offer(entry):
            self.catch_up()
            yield 0.0

    def transact(self, change, by=None):
        for _ in range(_ATTEMPTS):
            with Draft(self.view, self.wall_clock, self.service, self.cluster.source, by) as draft:
                result = change(draft)
            with suppress(Refused):
                for transaction in draft.transactions:
                    yield from self.commit(transaction)
                return result
        raise Conflict("the cluster kept changing under this request")


class Api(Copy):
    """It takes no lease: every copy serves."""

    def start(self):
        self.up, self.view = True, View(self.cluster.ledger.copy())

    def serve(self, change, reply):
        """`reply` hears whether the change was acknowledged, turned down, or has an unknown fate (None)."""
        try:
            self.catch_up()
            yield from self.transact(change, Requester("user"))
        except Unavailable:
            reply(None)
        except (BadInput, Conflict, NotFound, QueueFull):
            reply(False)
        else:
            reply(True)


class PolicyCopy(Copy):
    def lead(self):
        self._driver = Driver(self.service, _policy(self.service)(self.cluster.settings), self.view)
        self._wake = Signal()
        return [self._keep_deciding()]

    @property
    def interest(self):
        return _policy(self.service).interest

    @property
    def reads_stats(self):
        return self.view is not None and self._driver.policy.reads_stats

    @property
    def reads_traffic(self):
        return self.view is not None and self._driver.policy.reads_traffic

    @property
    def can_decide(self):
        return self.reaches_ledger and not self._paused

    def view_moved(self):
        self._wake.set()

    def hear_stats(self, stats):
        if self.view:
            self._driver.news.samples.append(Sample(self.wall_clock, stats))
            self._wake.set()

    def hear_traffic(self, node, traffic):
        if self.view:
            self._driver.news.traffic.append(TrafficSample(self.wall_clock, node, traffic))
            self._wake.set()

    def _keep_deciding(self):
        driver, sweep_at = self._driver, self.timeline.now + _SWEEP_S
        while True:
            if self.timeline.now >= sweep_at:
                driver.news.sweep, sweep_at = True, self.timeline.now + _SWEEP_S
            if driver.has_work(self.wall_clock):
                yield from self._decide_once(driver)
                continue
            due_in_s = (driver.policy.agenda.next_at or float("inf")) - self.wall_clock
            yield self._wake, max(0.001, min(due_in_s, sweep_at - self.timeline.now))
            # News comes in bursts, and a service takes a moment to wake.
            yield self.cluster.reaction_s

    def _decide_once(self, driver):
        seen, pause_s = self.view.position, 0.001
        transactions = driver.decide(self.wall_clock, self.cluster.source)
        for number, transaction in enumerate(transactions):
            try:
                yield from self.commit(transaction)
            except Refused as refusal:
                driver.refused(transaction)
                if self.view.position == seen:
                    self.cluster.rules.refused_for_nothing(transaction, refusal)
            except Unavailable:
                for unsent in transactions[number:]:
                    driver.refused(unsent)
                pause_s = RETRY_S
                break
        yield pause_s


class Scaler(PolicyCopy):
    def lead(self):
        return [*super().lead(), self._provide()]

    def _provide(self):
        cluster = self.cluster
        while True:
            yield 2 * RETRY_S
            for machine in [m for m in self.view.machines.values() if m.state in ("creating", "destroying")]:
                # No commit fences an act outside the ledger, so the lease is confirmed first.
                if not self.reaches_ledger or self._acquire() != self.lease:
                    break
                if machine.state == "creating":
                    cluster.create_machine(machine)
                else:
                    cluster.destroy_machine(machine.name)
                with suppress(Unavailable, Conflict):
                    yield from self.transact(partial(_record_step, machine))


def _record_step(machine, draft):
    current = draft.view.machines.get(machine.name)
    if current and current.state == machine.state:
        (machines.created if machine.state == "creating" else machines.destroyed)(draft, current)
