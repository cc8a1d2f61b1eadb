"""Who is named for a change, and whose change a service's is said to follow."""

import json

from tests.support.world import Sandbox, spec
from trimtab.changes import intents, lifecycle, versions
from trimtab.ledger import codec
from trimtab.ledger.draft import Draft, Requester, SeededSource
from trimtab.ledger.origins import RecentOrigins
from trimtab.ledger.transaction import Note
from trimtab.ledger.view import View
from trimtab.model.actors import Origin, attribution
from trimtab.model.messages import Position
from trimtab.model.reasons import Why
from trimtab.model.records import replace


class Traced(SeededSource):
    def span(self, transaction_id, name, cause):
        return f"00-{'1' * 32}-{self.new_id()}-01"


class Watched(Sandbox):
    def __init__(self, **options):
        super().__init__(**options)
        self.source = Traced(7)

    def by(self, token, intent, *arguments, **more):
        """Returns the events that followed."""
        before = self.view.position.revision
        with Draft(self.view, self.now, "api", self.source, Requester(token)) as draft:
            intent(draft, *arguments, **more)
        for transaction in draft.transactions:
            self.view.fold(self.ledger.apply(transaction))
        return self.after(before)

    def after(self, before):
        self.settle()
        self.advance(30)
        entries = [entry for entry in self.ledger._log if entry.position.revision > before]
        return [event for entry in entries for event in codec.events_of(entry)]


def said(events, kind):
    return {attribution(json.loads(codec.encode(event))) for event in events if event.kind == kind}


def test_an_apply_is_its_tokens_and_the_services_follow_it():
    world = Watched()
    events = world.by("alice", versions.apply_workload, spec(replicas=20, resources={"cpu": 0.1}))
    assert (events[0].actor, events[0].actor_kind, events[0].follows) == ("alice", "token", None)
    assert said(events, "create") == {"the scaler, following alice's apply"}
    assert said(events, "place") == {"the allocator, following alice's apply"}
    assert [version.actor for version in world.view.versions.values()] == ["alice"]
    assert not any("alice" in codec.encode(a).decode() for a in world.live())


def test_a_stop_names_the_drain_and_not_the_deploy():
    world = Watched()
    world.by("alice", versions.apply_workload, spec(replicas=3))
    events = world.by("bob", intents.drain_node, world.view.nodes["n1"], 600)
    assert said(events, "stop") == {"the evictor, following bob's drain"}
    [drain], [move] = world.operations("drain"), world.operations("move")
    assert (drain.state, drain.actor, drain.actor_kind) == ("done", "bob", "token")
    assert (move.actor, move.follows) == ("evictor", Origin("bob", "token", "drain"))


def test_a_stop_names_who_deleted_the_workload_and_not_who_applied_it():
    world = Watched()
    world.by("alice", versions.apply_workload, spec())
    events = world.by("bob", intents.delete_workload, world.workload())
    assert said(events, "stop") == {"the scaler, following bob's delete"}


def test_what_lasts_knows_its_origin_after_a_restart():
    world = Watched(without=("evictor",))
    world.by("alice", versions.apply_workload, spec(replicas=3))
    world.by("bob", intents.drain_node, world.view.nodes["n1"], 600)
    world.by("carol", versions.apply_workload, spec(replicas=3, env={"A": "1"}))
    fresh = View(world.ledger.copy())
    assert str(fresh.origin_at(world.operations("drain")[0].trace)) == "bob's drain"
    assert str(fresh.origin_at(world.workload().trace)) == "carol's apply"


def test_a_lost_node_begins_a_chain_of_its_own():
    world = Watched()
    world.by("alice", versions.apply_workload, spec(replicas=3))
    world.change(lambda draft: lifecycle.lose(draft, draft.view.nodes["n1"], Why.requested()), "registrar")
    assert said(world.after(world.view.position.revision), "create") == {
        "the scaler, following the registrar's lose"
    }


def test_a_tenant_is_not_told_whose_work_preempted_its_own():
    world = Watched(nodes=1)
    world.by("alice", versions.apply_workload, spec(tenant="low", resources={"cpu": 3}, priority=0))
    events = world.by("bob", versions.apply_workload, spec(tenant="top", resources={"cpu": 3}, priority=90))
    theirs = [event for event in events if event.tenant == "low"]
    assert said(theirs, "preempt") and b"bob" not in codec.encode(theirs)


def test_a_request_follows_nothing_and_a_token_cannot_pass_for_a_service():
    world = Watched()
    world.by("alice", versions.apply_workload, spec())
    events = world.by("scaler", versions.scale_workload, world.workload(), 2, world.workload().trace)
    assert said(events, "scale") == {"scaler"}
    assert said(events, "create") == {"the scaler, following scaler's scale"}


def test_what_an_earlier_release_wrote_has_no_actor_and_is_given_none():
    stored = b'{"id":"t","service":"api","time":1,"notes":[{"kind":"apply","state":"done","reason":"r"}]}'
    [event] = codec.events_of(codec.load_entry(Position("l", 1, "h"), stored))
    assert (event.actor, event.actor_kind, event.follows) == (None, None, None)
    world = Watched()
    world.by("alice", versions.apply_workload, spec())
    [version] = world.view.versions.values()
    world.by("bob", lambda d: d.write("apply", "done", Why.requested(), replace(version, actor=None)))
    assert world.view.versions[version.name_in_type].actor is None


def test_a_host_that_an_apply_claims_first_is_not_what_later_decisions_follow():
    origins = RecentOrigins()
    for kind in ("host", "apply"):
        origins.learn(Note(kind, "done", "", traceparent="span"), "admin", "token")
    assert str(origins.get("span")) == "admin's apply"
