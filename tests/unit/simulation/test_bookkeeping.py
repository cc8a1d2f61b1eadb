"""Whatever tenants, frameworks and nodes do, in whatever order, every total agrees with the records."""

import sys
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.reasons import staged
from tests.support.world import GiB, Sandbox, spec
from trimtab.changes import frameworks, intents, tenants, versions
from trimtab.model.errors import BadInput, Conflict, NotFound
from trimtab.model.messages import TaskStatus
from trimtab.model.records import Allocation
from trimtab.model.spec.tenant import TenantSpec
from trimtab.placement.fleet import Fleet
from trimtab.queries.shares import TenantTotals
from trimtab.simulation.world import POLICIES
from trimtab_services.api.audit.totals import audit

NODES = {
    "n1": {"cpu": 4, "memory": 8 * GiB, "gpu": 2},
    "n2": {"cpu": 3, "memory": 4 * GiB, "gpu": 1},
    "n3": {"cpu": 2, "memory": 4 * GiB},
}
TENANTS = ["a", "a/x", "a/x/deep", "a/y", "b"]
KINDS = {
    "first": {},
    "tried": {"update": {"canary": 1}},
    "alone": {"disruption": {"move": "stop-first"}},
    "batch": {"type": "batch"},
}
UNITS = {"cpu": 1000, "memory": 1, "gpu": 1000}
CARD = UNITS["gpu"]

node, tenant, pick = st.sampled_from(list(NODES)), st.sampled_from(TENANTS), st.integers(0, 20)
size = st.fixed_dictionaries(
    {
        "cpu": st.sampled_from([0.5, 1, 2, 3]),
        "memory": st.sampled_from(["512MiB", "2GiB"]),
        "gpu": st.sampled_from([0, 0, 0.3, 0.6, 1, 2]),
    }
)
quota = st.dictionaries(st.sampled_from(["cpu", "gpu"]), st.integers(0, 4))
workload = st.tuples(tenant, st.sampled_from(list(KINDS)), st.integers(0, 3), size, st.sampled_from([10, 90]))
# Who acts after a step: some services in some order, or all of them until they have settled.
turns = st.lists(st.sampled_from([*POLICIES, "allocator", "agents", "time", "everyone"]), max_size=6)


def levels(path):
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def units(amounts):
    return Counter({name: round(amount * UNITS[name]) for name, amount in (amounts or {}).items() if amount})


def flat(totals):
    return {(key, name): n for key, amounts in totals.items() for name, n in amounts.items() if n}


class Totals:
    """Added up from the ledger's records, with none of the code that keeps the real ones."""

    def __init__(self, view):
        self.capacity, self.booked, self.cards, self.kept = Counter(), Counter(), Counter(), Counter()
        self.below, self.own, self.of_framework, self.claimed = Counter(), Counter(), Counter(), Counter()
        for each in view.nodes.values():
            if each.state != "lost":
                self.capacity += units(each.capacity)
        for offer in view.offers.values():
            self.book(offer, units(offer.resources))
        for each in view.allocations.values():
            if each.node and each.state in ("pending", "starting", "running", "stopping"):
                self.book(each, units(each.resources) - units(each.credit))
            elif each.state == "pending" and each.claims:
                for name, n in units(each.resources).items():
                    self.kept[each.prefers, name] += n
                    self.claimed.update({(path, name): n for path in levels(each.tenant)})

    def book(self, holder, charged):
        asked = units(holder.resources)
        self.booked.update({(holder.node, name): n for name, n in asked.items()})
        assert len(set(holder.devices)) == len(holder.devices) == -(-asked["gpu"] // CARD)
        self.cards.update(
            {(holder.node, card): asked["gpu"] // len(holder.devices) for card in holder.devices}
        )
        for name, n in charged.items():
            self.below.update({(path, name): n for path in levels(holder.tenant)})
            self.own[holder.tenant, name] += n
            if holder.framework:
                self.of_framework[f"{holder.tenant}/{holder.framework}", name] += n

    def counters(self):
        return {
            **{f"node/{node}/{name}": n for (node, name), n in self.booked.items()},
            **{f"node/{node}/gpu/{card}": n for (node, card), n in self.cards.items()},
            **{f"tenant/{path}:{name}": n for (path, name), n in self.below.items()},
        }


class Bookkeeping(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = Sandbox(nodes=0)
        self.view = self.world.view
        # What each lost node still runs, and all that was ever held, for returning it late.
        self.cut_off, self.past_offers, self.past_replicas = {}, {}, {}
        self.launched = 0
        for name, capacity in NODES.items():
            self.world.join(name, capacity)

    def ask(self, intent, *arguments):
        before = self.view.position
        try:
            self.world.change(lambda draft: intent(draft, *arguments))
        except (BadInput, Conflict, NotFound):
            assert self.view.position == before

    def then(self, order):
        for who in order:
            self.totals_agree()
            if who == "everyone":
                self.world.advance(1)
            elif who == "time":
                self.world.now += 1
            elif who == "agents":
                self.world.answer()
            else:
                self.world.turn(who)

    def one_of(self, records, number):
        records = sorted(records, key=lambda record: record.key)
        return records[number % len(records)]

    def placed(self):
        return [a for a in self.view.allocations.values() if a.state in ("starting", "running")]

    @initialize(workloads=st.lists(workload, min_size=2, max_size=4), of=tenant, guarantee=quota, room=quota)
    def begin(self, workloads, of, guarantee, room):
        self.define_tenant(of, 1, guarantee, room, [])
        for each in workloads:
            self.apply(each, 0, ["everyone"])
        self.register(of, "f", ["allocator"])

    @rule(workload=workload, version=st.integers(0, 1), order=turns)
    def apply(self, workload, version, order):
        of, name, replicas, resources, priority = workload
        fields = {"replicas": replicas, "resources": resources, "priority": priority, **KINDS[name]}
        self.ask(versions.apply_workload, spec(name, tenant=of, command=[f"v{version}"], **fields))
        self.then(order)

    @precondition(lambda self: any(not w.framework for w in self.view.workloads.values()))
    @rule(number=pick, resources=size, order=turns)
    def roll_out(self, number, resources, order):
        old = self.one_of((w for w in self.view.workloads.values() if not w.framework), number).spec
        self.apply((old.tenant, old.name, old.count, resources, old.priority), 2, order)

    @precondition(lambda self: self.view.workloads)
    @rule(
        verb=st.sampled_from([intents.delete_workload, versions.promote_workload, versions.roll_back]),
        number=pick,
        order=turns,
    )
    def command_workload(self, verb, number, order):
        self.ask(verb, self.one_of(self.view.workloads.values(), number))
        self.then(order)

    @rule(name=tenant, weight=st.sampled_from([0.1, 1, 3]), guarantee=quota, room=quota, order=turns)
    def define_tenant(self, name, weight, guarantee, room, order):
        limit = {resource: guarantee.get(resource, 0) + n for resource, n in room.items()}
        fields = {"name": name, "weight": weight, "guarantee": guarantee, "limit": limit}
        self.ask(tenants.apply_tenant, TenantSpec.model_validate(fields))
        self.then(order)

    @rule(name=tenant, order=turns)
    def remove_tenant(self, name, order):
        existed = name in tenants.known_tenants(self.view)
        # The replicas of a workload that was deleted earlier are charged until they have gone.
        leaving = [a for a in self.view.allocations.values() if a.node and not a.finished]
        leaving = [a for a in leaving if name in levels(a.tenant) and not self.view.workload_of(a)]
        self.ask(tenants.remove_tenant, name)
        if existed or not leaving:
            assert not [path for path, _ in Totals(self.view).below if name in levels(path)]
        self.then(order)

    @precondition(placed)
    @rule(number=pick, state=st.sampled_from(["complete", "failed"]), order=turns)
    def exit(self, number, state, order):
        self.world.report(self.one_of(self.placed(), number), state=state, exit_code=int(state == "failed"))
        self.then(order)

    @precondition(placed)
    @rule(number=pick, order=turns)
    def move(self, number, order):
        self.ask(intents.move_allocation, self.one_of(self.placed(), number), None)
        self.then(order)

    @rule(of=tenant, name=st.sampled_from("fg"), order=turns)
    def register(self, of, name, order):
        self.ask(frameworks.register, of, name)
        self.then(order)

    @precondition(lambda self: self.view.frameworks)
    @rule(
        verb=st.sampled_from(["mute", "revive", "disconnect", "remove_framework"]), number=pick, order=turns
    )
    def command_framework(self, verb, number, order):
        framework = self.one_of(self.view.frameworks.values(), number)
        self.ask(getattr(frameworks, verb), framework, staged("it asked"))
        if verb == "remove_framework":
            assert not [id for id, _ in Totals(self.view).of_framework if id == framework.id]
        self.then(order)

    @precondition(lambda self: self.view.offers)
    @rule(number=pick, parts=st.lists(st.sampled_from([0.25, 0.5, 1]), max_size=2), order=turns)
    def accept(self, number, parts, order):
        offer, tasks = self.one_of(self.view.offers.values(), number), []
        for part in parts:
            self.launched += 1
            has = offer.resources.get
            resources = {"cpu": has("cpu", 0) * part, "memory": 0, "gpu": min(has("gpu", 0), 1) * part}
            tasks.append(spec(f"t{self.launched}", tenant=offer.tenant, type="batch", resources=resources))
        self.ask(frameworks.accept, offer.id, tasks)
        self.then(order)

    @precondition(lambda self: self.view.offers)
    @rule(number=pick, refuse_s=st.sampled_from([0, 5, 100]), order=turns)
    def decline(self, number, refuse_s, order):
        self.ask(frameworks.decline, self.one_of(self.view.offers.values(), number).id, refuse_s)
        self.then(order)

    @rule()
    def return_late(self):
        before = self.world.ledger.copy().counters
        for offer_id in self.past_offers.keys() - self.view.offers.keys():
            self.ask(frameworks.decline, offer_id)
            self.ask(frameworks.accept, offer_id, [])
        for each in self.past_replicas.values():
            now, home = self.view.allocations.get(each.id), self.view.nodes.get(each.node)
            if now and now.finished and home and home.state != "lost":
                self.world.report(now, state="stopped")
        assert self.world.ledger.counters == before

    @rule(name=node, verb=st.sampled_from(["lose", "remove", "drain", "uncordon"]), order=turns)
    def command_node(self, name, verb, order):
        record = self.view.nodes.get(name)
        if not record or (name in self.cut_off and verb != "remove"):
            self.bring_back(name)
        elif verb == "lose":
            self.cut_off[name] = [a for a in self.view.live_on[name] if a.state != "pending"]
            self.world.lose(name)
        elif verb == "remove":
            self.cut_off.pop(name, None)
            self.ask(intents.remove_node, record)
        elif verb == "drain":
            self.ask(intents.drain_node, record, 30)
        else:
            self.ask(intents.uncordon_node, record)
        self.then(order)

    def bring_back(self, name):
        ran = self.cut_off.pop(name, [])
        tasks = [TaskStatus(id=a.id, number=99, state="running", healthy=True, pid=77) for a in ran]
        self.world.join(name, NODES[name], tasks=tasks)

    @rule(service=st.sampled_from(POLICIES), order=turns)
    def restart(self, service, order):
        self.world.start(service)
        self.then(order)

    @rule(seconds=st.sampled_from([5, 20, 90]), asleep=st.booleans(), order=turns)
    def wait(self, seconds, asleep, order):
        if asleep:
            self.world.now += seconds
        else:
            self.world.advance(seconds)
        self.then(order)

    @invariant()
    def totals_agree(self):
        view, ledger = self.view, self.world.ledger.copy()
        totals, holdings, fleet = Totals(view), view.derived(TenantTotals), view.derived(Fleet)
        assert {r.key: r for r in ledger.records if isinstance(r, Allocation)} == {
            a.key: a for a in view.allocations.values()
        }
        kept = {
            n: v for n, v in ledger.counters.items() if n.startswith(("node/", "tenant/")) and "#" not in n
        }
        assert kept == totals.counters()

        assert {name: n for name, n in holdings.capacity.items() if n} == totals.capacity
        for part in ("below", "own", "of_framework", "claimed"):
            assert flat(getattr(holdings, part)) == getattr(totals, part), part
        for columns, expected in ((fleet.booked, totals.booked), (fleet.claimed, totals.kept)):
            rows = {name: {r: columns[r][row] for r in UNITS} for name, row in fleet.rows.items()}
            assert flat(rows) == expected
        for name in view.nodes:
            free = [CARD - totals.cards[name, card] for card in range(NODES[name].get("gpu", 0))]
            assert list(fleet.free_cards()[fleet.rows[name]][: len(free)]) == free
            assert fleet.cards.whole[fleet.rows[name]] == free.count(1000)
            assert fleet.cards.most[fleet.rows[name]] == max(free, default=0)

        for (name, resource), n in totals.booked.items():
            assert view.nodes[name].state != "lost" and n <= units(NODES[name])[resource]
        for (name, card), n in totals.cards.items():
            assert card < NODES[name]["gpu"] and n <= CARD
        for each in view.allocations.values():
            assert not (each.holds_slot and each.credit), "a slot's holder is charged in full"
        assert audit(ledger) == []
        self.past_offers |= view.offers
        self.past_replicas |= {a.id: a for a in self.placed()}

    def teardown(self):
        if sys.exc_info()[0]:
            return
        world, view = self.world, self.view
        for name in NODES:
            if name in self.cut_off or name not in view.nodes:
                self.bring_back(name)
            self.ask(intents.uncordon_node, view.nodes[name])
        world.advance(3600)
        self.totals_agree()
        assert view.offers == {}
        # A rollout with no room keeps trying, but books nothing.
        settled = Totals(view).counters()
        for service in POLICIES:
            world.start(service)
        world.advance(60)
        assert Totals(view).counters() == settled, "something was left undone until a restart"

        for name in ("a", "b"):
            self.ask(tenants.remove_tenant, name)
        world.advance(60)
        self.totals_agree()
        assert (world.ledger.counters, view.workloads, view.frameworks, view.refusals) == ({}, {}, {}, {})


TestBookkeeping = Bookkeeping.TestCase
TestBookkeeping.settings = settings(max_examples=35, stateful_step_count=30)
