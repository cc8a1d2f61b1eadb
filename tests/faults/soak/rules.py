"""The design's rules that must hold at every instant, judged from the log and from the processes' marks."""

import dataclasses
from collections import Counter

from tests.faults.soak import readiness
from tests.faults.soak.data_rules import DataRules
from tests.faults.soak.gang_rules import GangRules
from tests.faults.soak.image_volumes import key_of
from tests.faults.soak.promises import Promises
from tests.faults.soak.release_rules import ReleaseRules, is_rollback
from tests.faults.soak.room_rules import RoomRules
from tests.faults.soak.run_rules import RunRules
from tests.faults.soak.traffic_rules import TrafficRules
from tests.faults.soak.violations import Violation, require
from trimtab.ledger import codec
from trimtab.ledger.view import View
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Flag, Node, Operation, Run, Version, Workload

_STAGE = {"pending": 0, "starting": 1, "running": 2, "stopping": 3}
_SLACK = 1e-6


class Rules:
    def __init__(self, cluster):
        self._cluster = cluster
        # The truth, which no service can be sure to have.
        self.view = View(cluster.ledger.copy())
        self._changes = []
        self.view.listeners.append(lambda old, new: self._changes.append((old, new)))
        self.leases, self.running, self._ever_started = {}, [], set()
        self.last_decision = None
        self.promises = Promises(cluster, self.view)
        self.traffic = TrafficRules(cluster, self.view)
        self.data = DataRules(cluster, self.view)
        self.room = RoomRules(cluster, self.view)
        self._of_jobs = [rules(cluster, self.view) for rules in (RunRules, ReleaseRules, GangRules)]
        # The workloads whose document a rollback wrote, and no apply since.
        self.rolled_back = set()

    def started(self, process, capacity):
        self._cluster.say(process.node, f"START {process}")
        self._cluster.tally["processes started"] += 1
        task, spec = process.task, process.spec
        if spec.move == "stop-first" and spec.on_lost == "wait":
            # A lost gang is replaced unless it has data, which its next version may be the first to have.
            for other in (each for each in self.running if not spec.gang or each.spec.on_lost == "wait"):
                require(
                    # A restore does not wait for a process on a lost node, whose data it has replaced.
                    other.uid_and_slot != process.uid_and_slot
                    or any(map(self.data.is_superseded, (other, process))),
                    "one copy of a stop-first slot",
                    f"{process} started while {other} runs",
                )
        if process.directory:
            self.data.started(process)
        elif key := key_of(spec, task):
            self._started_on_data(process, key)
        for rules in self._of_jobs:
            rules.started(process)
        self.running.append(process)
        self._ever_started.add(task.id)
        here = [(self._booking_of(p), p.task) for p in self.running if p.node == process.node]
        _no_overbooking(f"the processes on {process.node}", capacity, here)

    def _booking_of(self, process):
        """A rebooking takes effect when its agent hears of it."""
        held = self._cluster.agents[process.node].roster.find(process.task.id)
        return held.record.resources if held else process.spec.resources

    def _started_on_data(self, process, key):
        self._cluster.tally["starts on a volume"] += 1
        volume, rule = self.view.volumes.get(key), "data stays with its slot"
        require(
            volume and volume.node == process.node,
            rule,
            f"{process} writes where the ledger has no volume of its slot",
        )
        for name, agent in self._cluster.agents.items():
            require(
                name == process.node or key not in agent.volumes, rule, f"{process} left its data on {name}"
            )
        for other in self.running:
            require(key_of(other.spec, other.task) != key, rule, f"{process} started while {other} runs")

    def exited(self, process):
        self._cluster.say(process.node, f"EXIT {process} with {process.exit_code}")
        self.running.remove(process)
        for rules in (self.promises, *self._of_jobs):
            rules.exited(process)

    def unlisted(self, node, allocation_id):
        allocation = self.view.allocations.get(allocation_id)
        require(
            not (allocation and allocation.wanted),
            "rule 9, agents keep their work",
            f"{node} stops {allocation_id}, which the ledger wants",
        )

    def refused_for_nothing(self, transaction, refusal):
        raise Violation(
            "rule 5, one fit function",
            f"the ledger refused the {transaction.service} though nothing had changed: {refusal}",
        )

    def committed(self, entry, lease):
        was_emergency = self.view.emergency
        self._changes.clear()
        self.view.fold(entry)
        self._tell(entry)
        require(
            not lease or lease == self.leases[lease.name],
            "rule 2, a deposed leader cannot write",
            f"{lease} wrote after {self.leases.get(entry.service)} was granted",
        )
        actor = ("user", "token") if entry.service == "api" else (entry.service, "service")
        require(
            (entry.actor, entry.actor_kind) == actor,
            "every change has an actor",
            f"{entry.actor} is not {actor}",
        )
        for note in entry.notes:
            require(note.reason.strip(), "rule 10, every decision has a reason", f"{note.kind} has none")
            require(note.code, "rule 11, every event has a code", f"{note.kind} has none: {note.reason}")
            # Usage from the storm is still among what bookings are learnt from, until the scaler restarts.
            is_learning = note.kind == "rebook" and not self._cluster.is_calm
            if note.kind not in ("collect", "forget", "measure") and not is_learning:
                self.last_decision = self._cluster.timeline.now, entry.service, note
        readiness.check(self._cluster, entry, self._changes)
        for old, new in self._changes:
            if isinstance(new or old, Workload) and (old and old.spec) != (new and new.spec):
                self.rolled_back.discard((new or old).workload_id)
                if new and is_rollback(entry, new):
                    self.rolled_back.add(new.workload_id)
            if isinstance(new, Allocation):
                self._allocation(entry, old, new)
            elif isinstance(new, Operation) and new.allocation:
                self._disturbance(old, new, was_emergency)
            elif isinstance(new or old, Workload) and entry.service != "api" and not (new or old).run:
                _keeps_what_was_applied(entry, old, new)
            elif isinstance(new, Node) and new.state == "lost" and old.state != "lost":
                self._lost(new, was_emergency)
            elif isinstance(old, Allocation):
                require(
                    old.finished, "rule 8, only what has finished is collected", f"{old.id} was {old.state}"
                )
            elif isinstance(new, Flag) and not old:
                self._cluster.tally["emergencies"] += new.name == "emergency"
        for rules in (self.promises, self.traffic, self.data, self.room, *self._of_jobs):
            rules.committed(entry, self._changes)

    def _tell(self, entry):
        cluster = self._cluster
        for note in entry.notes if cluster.log else ():
            about = f"{note.workload}:{note.slot or '*'} " if note.workload else ""
            states = (f"{r.id}={r.state}" for r in note.records.values() if isinstance(r, Allocation))
            runs = (f"run:{r.id}={r.phase}" for r in note.records.values() if isinstance(r, Run))
            where = f"[{note.source or ''}>{note.target or ''}] " if note.source or note.target else ""
            cluster.say(
                entry.service,
                f"r{entry.position.revision} {note.kind} {note.state} {about}{where}{note.reason} "
                + " ".join((*states, *runs)),
            )

    def _allocation(self, entry, old, new):
        view = self.view
        if old:
            require(
                _STAGE.get(old.state, 4) < _STAGE.get(new.state, 4) or old.state == new.state,
                "an allocation's state only moves forward",
                f"{new.id} went from {old.state} to {new.state}",
            )
        if new.wanted and (not old or (old.state, new.state) == ("pending", "starting")):
            slot = view.slot_of(new)
            require(
                not (slot and slot.outcome == "complete"),
                "a complete slot never runs again",
                f"{new.id} was made or placed for {new.workload_id}:{new.slot}",
            )
            self._cluster.tally["processes adopted"] += bool(new.adopts)
        if new.holds_slot:
            holders = [a.id for a in view.live_of[new.workload_id] if a.holds_slot and _same_slot(a, new)]
            require(len(holders) == 1, "rule 2, a slot has one holder", f"{holders} hold {new.slot}")
        if new.holds_resources and not (old and (old.node, old.resources) == (new.node, new.resources)):
            self._booked(new)
        if new.wanted and new.node and (_orders(old) != _orders(new) if old else not new.adopts):
            self._given(new)
        if old and old.holds_slot and new.state == "stopping":
            self._stopped(entry, new)

    def _given(self, new):
        node, version = self.view.nodes[new.node], self.view.version_of(new)
        self._cluster.tally["tenants' own versions given to nodes"] += version.confined
        require(
            not (version.confined and node.isolation_fault),
            "only an admin's work where tenants are not apart",
            f"{node.name} was given version {version.version} of {new.workload_id}",
        )
        require(
            node.document_level or not ("processes" in version.spec.limits or version.spec.gang or new.run),
            "an agent is sent only what it can read",
            f"{node.name} was given version {version.version} of {new.workload_id}",
        )

    def _booked(self, new):
        view = self.view
        node = view.nodes.get(new.node)
        require(
            node and node.state != "lost", "rule 8, nothing leaks", f"{new.id} is on {new.node}, now gone"
        )
        here = [(a.resources, a) for a in (*view.live_on[new.node], *view.offers_on[new.node])]
        _no_overbooking(f"the bookings on {new.node}", node.capacity, here)
        self.room.booked(new)

    def _stopped(self, entry, original):
        # One that was turned away from its image's volume before it ever ran is not disturbed.
        never_ran = not self._ever_started & {original.id, original.adopts}
        turned_away = entry.service == "registrar" and never_ran and bool(self.view.spec_of(original).image)
        is_reconciled = any(note.kind == "accept" for note in entry.notes)
        require(
            entry.service in ("evictor", "scaler")
            or turned_away
            or is_reconciled
            or not self.view.workload_of(original),
            "rule 7, only the evictor disturbs",
            f"the {entry.service} stopped {original.id}",
        )
        operation = self.view.operation_about(original.id)
        if entry.service == "evictor" and operation and original.reason.startswith("replaced by"):
            require(
                operation.replacement in self._ever_started,
                "rule 6, a move has a destination",
                f"{original.id} is stopped though its replacement never ran",
            )

    def _disturbance(self, old, new, was_emergency):
        if new.state == "done" and not (old and old.state == "done"):
            who = " by the rebalancer" * (new.requested_by == "rebalancer")
            self._cluster.tally[f"{new.kind} operations done{who}"] += 1
        if new.state != "running" or (old and old.state == "running"):
            return
        require(not was_emergency, "rule 9, nothing moves in an emergency", f"{new.kind} {new.id} began")
        running = [o for o in self.view.operations.values() if o.allocation and o.state == "running"]
        own = sum(o.workload_id == new.workload_id for o in running)
        workload = self.view.workloads.get(new.workload_id)
        require(
            len(running) <= self._cluster.settings.evictor.max_parallel
            and (not workload or own <= workload.spec.disruption.max_parallel),
            "rule 7, one budget",
            f"{own} replicas of {new.workload_id} and {len(running)} in all are being disturbed",
        )

    def _lost(self, node, was_emergency):
        self._cluster.tally["nodes lost"] += 1
        require(
            not was_emergency,
            "rule 9, nothing is replaced in an emergency",
            f"{node.name} was given up while most of the fleet is silent",
        )


def published(entry):
    """The entry as a service reads it back from its announcement, or None if that leaves it out."""
    position, stored = codec.read_announcement(codec.announcement(entry, codec.dump_entry(entry)[0]))
    heard = codec.load_entry(position, stored) if stored else None
    events = codec.events_of(heard or entry)
    heard = heard and dataclasses.replace(heard, notes=list(heard.notes))
    require(
        heard in (entry, None)
        and [change.key for event in events for change in event.records]
        == [key for note in entry.notes for key in note.records]
        and max(len(codec.encode(event)) for event in events) < 256 * 1024,
        "rule 3, every transaction becomes events",
        f"revision {entry.position.revision} does not survive publication",
    )
    return heard


def _orders(allocation):
    return allocation.node, allocation.version


def _same_slot(one, other):
    return (one.uid, one.slot) == (other.uid, other.slot)


def _no_overbooking(whose, capacity, holders):
    """`holders` pairs resources with whatever has their `ports` and `devices`."""
    used = Counter()
    for resources, holder in holders:
        used.update(resources)
        used.update(f"port {port}" for port in getattr(holder, "ports", {}).values())
        used.update({f"card {card}": min(resources["gpu"], 1) for card in holder.devices})
    for name, amount in used.items():
        most = 1 if " " in name else capacity.get(name, 0)
        require(amount <= most + _SLACK, "rule 2, no overbooking", f"{whose} take {amount} of {most} {name}")


def _keeps_what_was_applied(entry, old, new):
    """A service may roll a workload back or autoscale it, but only from the user's latest word."""
    kept = old and new and old.uid == new.uid
    if kept and new.version == old.version:
        kept = new.spec == old.spec and (new.replicas == old.replicas or new.spec.autoscale)
    elif kept:
        failed = (note for note in entry.notes if note.code == Why.rollout_failed.code)
        given_up = f"{Version.TYPE}/{old.uid}/{old.version}"
        kept = new.version == old.version + 1 and any(given_up in note.records for note in failed)
    require(
        kept,
        "rule 1, no acknowledged write is lost",
        f"the {entry.service} overwrote {(old or new).workload_id}",
    )
