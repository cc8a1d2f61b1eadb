"""A simulated shell round the registrar's state machine, as services/registrar/main.py is the real one."""

from contextlib import suppress

from tests.faults.soak.control import Copy, answer
from tests.faults.soak.rules import published
from tests.faults.soak.timeline import Signal
from trimtab.ledger.transaction import LogGap
from trimtab.model.errors import Conflict, Unavailable
from trimtab.model.messages import Assignment
from trimtab_services.registrar.actions import Read, Send, Wake
from trimtab_services.registrar.machine import RegistrarMachine

# The longest that still counts in full as time spent listening.
_ECHO_S = 0.5


class Registrar(Copy):
    def lead(self):
        self._machine = RegistrarMachine(self.view, self.cluster.settings, self.timeline.now)
        self._unread, self._wakes, self.logged = {}, {wake: Signal() for wake in Wake}, Signal()
        self.view.listeners.append(lambda old, new: self._do(self._machine.changed(old, new)))
        return [self._publish(), self._echo(), self._judge(), self._record(), self._tell()]

    def reconnected(self):
        super().reconnected()
        if self.view:
            self._machine.liveness.fresh_grace()

    def hear_heartbeat(self, name, heartbeat):
        if self.view:
            self._do(self._machine.heard_heartbeat(name, heartbeat, self.timeline.now))

    def hear_report(self, name, report):
        if self.view:
            self._unread[name] = report
            self._do(self._machine.heard_report(name, self.timeline.now))

    def hear_traffic(self, name, traffic):
        if self.view:
            self._do(self._machine.heard_traffic(name, traffic, self.wall_clock))

    def hear_holdings(self, name, holdings):
        if self.view:
            self._do(self._machine.heard_holdings(name, holdings))

    def _do(self, actions):
        """Returns the Read or Write that ends them, if one does."""
        for action in actions:
            if isinstance(action, Wake):
                self._wakes[action].set()
            elif isinstance(action, Send):
                self._send(action.node, "hear_receipt", action.receipt)
            else:
                return action
        return None

    def _publish(self):
        cluster, position = self.cluster, self.view.position
        while True:
            yield self.logged, None
            if not self.reaches_ledger:
                continue
            try:
                entries = answer(cluster.ledger.entries_after(position))
            except LogGap:
                entries = []
            position = cluster.ledger.position
            listeners = [copy for copy in cluster.copies if copy.lease]
            for entry in map(published, entries) if cluster.encodes else entries:
                for copy in listeners:
                    cluster.bus.send(self, copy, copy.hear, entry)

    def _echo(self):
        bus = self.cluster.bus
        while True:
            yield max(_ECHO_S, self._machine.next_echo_s())
            if self.name not in bus.mute and self.name not in bus.deaf:
                self._do(self._machine.echoed(self.timeline.now))

    def _judge(self):
        while True:
            yield self._wakes[Wake.LIVENESS], None
            with suppress(Unavailable, Conflict):
                yield from self.transact(self._machine.liveness.judge)

    def _record(self):
        machine = self._machine
        while True:
            yield self._wakes[Wake.ROUND], None
            yield self.cluster.reaction_s
            reports, self._unread = self._unread, {}
            actions = machine.begin_round(reports, self.timeline.now)
            try:
                while ask := self._do(actions):
                    self.cluster.tally[f"registrar's rounds: {machine.phase}"] += 1
                    outcome = yield from (
                        self._read(ask) if isinstance(ask, Read) else self.transact(ask.change)
                    )
                    actions = machine.ledger_answered(outcome, self.timeline.now)
            except (Unavailable, Conflict):
                machine.ledger_failed()

    def _read(self, ask):
        if ask.catch_up:
            self.catch_up()
        yield self.cluster.round_trip_s()
        if not self.reaches_ledger:
            raise Unavailable("cut off from the ledger")
        return {revision: answer(self.cluster.ledger.hash_at(revision)) for revision in ask.revisions}

    def _tell(self):
        dispatch = self._machine.dispatch
        while True:
            wait_s = dispatch.wait_s(self.timeline.now)
            yield self._wakes[Wake.SENDER], None if wait_s is None else max(wait_s, 0.001)
            for name in dispatch.due(self.timeline.now):
                if built := dispatch.take(name, self.timeline.now, self.wall_clock):
                    assignment = Assignment.model_validate(built, from_attributes=True)
                    self.cluster.rules.traffic.told(self.view, name, assignment)
                    assignment.secrets = self._secrets_for(assignment.templates.values())
                    self._send(name, "hear_assignment", assignment)

    def _secrets_for(self, specs):
        """They are not sealed here, as that is slow."""
        named = {f"{spec.tenant}/{each}" for spec in specs for each in spec.secret_names}
        return {id: secret.sealed for id, secret in self.view.secrets.items() if id in named}

    def _send(self, name, handler, message):
        if agent := self.cluster.agents.get(name):
            self.cluster.bus.send(self, agent, getattr(agent, handler), message)
