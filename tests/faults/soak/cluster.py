"""Everything in one history: the ledger, the bus, two copies of each service, and the machines."""

import random
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count

from tests.faults.soak.agent import Agent
from tests.faults.soak.appetites import Appetites
from tests.faults.soak.control import Api, PolicyCopy, Scaler, answer
from tests.faults.soak.network import Bus
from tests.faults.soak.registrar import Registrar
from tests.faults.soak.rules import Rules
from tests.faults.soak.timeline import Timeline
from tests.support.reasons import staged
from trimtab.ledger.draft import SeededSource
from trimtab.ledger.in_memory import MemoryLedger
from trimtab.ledger.transaction import Deposed, Refused
from trimtab.model.messages import NodeFacts, Usage
from trimtab.model.records import NodeKey
from trimtab.model.settings import build_settings
from trimtab.model.spec.levels import DOCUMENT_LEVEL
from trimtab.model.storage import RESTIC, RSYNC
from trimtab.simulation.world import POLICIES

GiB = 2**30
CANNOT_ISOLATE = {"isolation_fault": "its kernel is too old"}

# Waits of minutes and hours are cut to seconds. Leases, heartbeats and `lost_after` keep their defaults.
SETTINGS = build_settings(
    {
        "ledger.log_length": 100,
        "registrar.stats_interval": "3s",
        "allocator.starved_after": "8s",
        "allocator.avoid_for": "5s",
        "rebalancer.sustain": "4s",
        # A new rebalancer knows of earlier moves only for `gc.retention`, so no rest may outlast that.
        "rebalancer.cooldown": "2s",
        "rebalancer.moves_a_day": 1000,
        "evictor.max_parallel": 4,
        "discovery.forget_after": "0.5s",
        "discovery.forget_route_after": "3s",
        "volumes.keep_source": "4s",
        "gc.retention": "10s",
        "gc.failed_retention": "12s",
        "gc.max_finished": 6,
        "rightsize.window": "20s",
        "rightsize.shrink_after": "6s",
    }
)


def is_about_data(seed):
    return seed % 12 in (4, 7)


def is_about_room(seed):
    return seed % 12 == 10


class Cluster:
    def __init__(self, seed, log):
        self.seed = seed
        self.chance, self.source = random.Random(seed), SeededSource(seed + 2**64)
        self.settings, self.timeline, self.tally, self.log = SETTINGS, Timeline(), Counter(), log
        self.bus = Bus(self.timeline, self.chance, self.tally)
        self.ledger_skew_s = 0.0
        self.ledger = MemoryLedger(
            log_length=SETTINGS.ledger.log_length, clock=lambda: self.timeline.now + self.ledger_skew_s
        )
        self.rules = Rules(self)
        self.reaction_s = self.chance.choice((0.02, 0.05, 0.15))
        # Encoding is slow, so only some seeds send the log through it.
        self.encodes = self.chance.random() < 0.1
        self.lost_replies, self.slow_commits = 0.0, 0.0
        # Processes that use far more than they booked, by pid.
        self.hot, self.pids = set(), count(100)
        # Some nodes have an old agent or cannot keep tenants apart, and some work minds that.
        self.mixed = self.chance.random() < 0.4
        # Every `ready` check fails meanwhile, and so does every request.
        self.database_is_down = False
        # Its nodes have proxies, which visitors use. The first node is an edge, and the fourth may have none.
        self.has_traffic = seed % 3 == 2
        self._edges = ["n1", "n2"][: self.chance.randint(1, 2)] if self.has_traffic else []
        self._bare = ["n4"] * (self.has_traffic and self.chance.random() < 0.6)
        self.has_data = is_about_data(seed)
        # The nodes that no other can reach, though the bus can. And by slot, what the repository holds.
        self.cut_links, self.backups, self.repository_is_down = set(), {}, False
        self.is_tight, self.appetites = is_about_room(seed), Appetites(self)
        self.agents, self.is_calm = {}, False
        self.apis = [Api(self, "api", number) for number in (1, 2)]
        self.registrars = [Registrar(self, "registrar", number) for number in (1, 2)]
        self.policies = [
            (Scaler if name == "scaler" else PolicyCopy)(self, name, number)
            for name in POLICIES
            for number in (1, 2)
        ]
        self.copies = [*self.apis, *self.registrars, *self.policies]
        for copy in self.copies:
            copy.start()

    def say(self, who, what):
        if self.log:
            self.log(f"{self.timeline.now:8.3f} {who:<20} {what}")

    def round_trip_s(self):
        return self.chance.random() if self.chance.random() < self.slow_commits else 0.002

    def acquire(self, service, holder):
        if lease := answer(self.ledger.acquire(service, holder, self.settings.ledger.lease)):
            self.rules.leases[service] = lease
        return lease

    def commit(self, transaction, lease):
        before = self.ledger.position
        try:
            entry = self.ledger.apply(transaction, lease)
        except Refused as refusal:
            self.tally["commits fenced" if isinstance(refusal, Deposed) else "commits refused"] += 1
            self.say(transaction.service, f"refused ({transaction.notes[0].kind}): {refusal}")
            raise
        if self.ledger.position is not before:
            self.tally["commits"] += 1
            self.rules.committed(entry, lease)
            for registrar in self.registrars:
                if registrar.lease:
                    registrar.logged.set()
        return entry

    def commit_unheard(self, transaction, lease):
        with suppress(Refused):
            self.commit(transaction, lease)

    def ask(self, change, reply=lambda acknowledged: None):
        """Through either api. If that dies meanwhile, there is no reply."""
        if apis := [api for api in self.apis if api.up]:
            api = self.chance.choice(apis)
            api.spawn(api.serve(change, reply))

    def has_haproxy(self, name):
        """A machine that takes another's place has its name and a letter, and is like it."""
        return name[:2] not in self._bare

    def is_edge(self, name):
        return name[:2] in self._edges

    def draw_programs(self):
        return self.chance.choice([[RSYNC, RESTIC]] * 8 + [[RSYNC], []]) if self.has_data else []

    def add_machine(self, name, capacity, labels, pooled=False, up_to_date=False):
        facts = NodeFacts(capacity=capacity, labels=labels, address=name, agent_version="simulated")
        facts.document_level = DOCUMENT_LEVEL
        if self.mixed and not (pooled or up_to_date) and self.chance.random() < 0.4:
            facts = facts.model_copy(update=self.chance.choice(({"document_level": 0}, CANNOT_ISOLATE)))
        facts.features += [] if pooled else ["containers"]
        agent = self.agents[name] = Agent(self, name, facts)
        self.timeline.after(self.chance.uniform(0.1, 1.5), self._join, agent, pooled)

    def _join(self, agent, pooled):
        def reply(acknowledged):
            if acknowledged and not agent.joined and self.agents.get(agent.name) is agent:
                agent.joined = True
                agent.start()

        if not agent.joined and self.agents.get(agent.name) is agent:
            self.ask(partial(_admit, agent.name, pooled), reply)
            self.timeline.after(1, self._join, agent, pooled)

    def create_machine(self, machine):
        if machine.name not in self.agents:
            self.tally["machines created"] += 1
            self.add_machine(machine.name, machine.capacity, {}, pooled=True)

    def destroy_machine(self, name):
        if agent := self.agents.pop(name, None):
            self.say(name, "is destroyed")
            agent.power_off()
            self.rules.data.destroyed(agent)

    def kill_for_memory(self, process):
        self.tally["fault: OOM kill"] += 1
        process.ran_out_of_memory = True
        self.agents[process.node].end(process, 137)

    def set_database(self, *, down):
        self.database_is_down = down
        for held in (held for agent in self.agents.values() for held in agent.tasks.values()):
            held.wake()

    def usage_of(self, process):
        if usage := self.appetites.of(process):
            return usage
        booked = process.spec.resources
        return Usage(3.0 if process.pid in self.hot else 0.4 * booked["cpu"], int(booked["memory"] / 2))


def _admit(name, pooled, draft):
    machine = draft.view.machines.get(name)
    if name in draft.view.node_keys or (pooled and (not machine or machine.state == "destroying")):
        return
    draft.rely_on(*filter(None, [machine]))
    draft.write(
        "admit", "done", staged(f"{name} may join"), NodeKey(name=name, public_key=name, created_at=draft.now)
    )
