"""An older ledger meets the nodes of a cluster that has moved on."""

import random
from collections import Counter

import pytest

from tests.support.reasons import staged
from tests.support.world import Sandbox
from trimtab.changes import acceptance, divergence, intents, secrets
from trimtab.changes.restoration import restored_ledger
from trimtab.ledger.copies import copy_of
from trimtab.ledger.view import View
from trimtab.model.api.backup import Restorable
from trimtab.model.messages import Assignment, HeldTask, Holdings, NodeFacts, Position, Standing, TaskStatus
from trimtab.model.records import Token
from trimtab_services.api.audit.totals import audit
from trimtab_services.registrar.assignments import assignment_for


def holdings_of(world):
    fleet = {}
    for name, node in world.view.nodes.items():
        given = Assignment.model_validate(
            assignment_for(world.view, name, world.settings), from_attributes=True
        )
        tasks = [
            HeldTask(
                task=task,
                spec=given.templates[task.template],
                status=TaskStatus(id=task.id, number=5, state="running", healthy=True),
                secret_stamps={id.rpartition("/")[2]: stamp for id, stamp in given.secret_stamps.items()},
            )
            for task in given.tasks
        ]
        facts = NodeFacts(capacity=node.capacity, address=name, agent_version="simulated")
        fleet[name] = Holdings(facts=facts, public_key=name, jwt="", tasks=tasks)
    return fleet


def twins(**fields):
    """The same seed gives both the same history."""
    worlds = Sandbox(), Sandbox()
    for world in worlds:
        world.apply(**{"replicas": 4} | fields)
    return worlds


def put_in_doubt(world):
    world.change(lambda draft: divergence.raise_doubt(draft, "n1", Position("other", 9, "")))


def accept(world, fleet):
    # Two real ledgers never make up the same ids.
    world.source = type(world.source)(99)
    return Counter(finding["action"] for finding in world.do(acceptance.accept, fleet))


def homes(world):
    return {(a.id, a.node) for a in world.live()}


def test_in_doubt_nothing_is_decided_and_afterwards_it_is():
    world, _ = twins()
    before = homes(world)
    put_in_doubt(world)
    world.apply(replicas=1)
    world.drain("n1")
    world.advance(120)
    assert homes(world) == before
    accept(world, holdings_of(world))
    world.advance(10)
    assert len(world.live()) == 1 and "n1" not in world.homes()


def test_an_empty_ledger_keeps_what_is_applied_again_and_stops_the_rest():
    real, empty = Sandbox(), Sandbox(nodes=0)
    real.apply(replicas=4)
    real.apply("forgotten")
    put_in_doubt(empty)
    empty.source = type(empty.source)(7)
    empty.apply(replicas=4)
    assert accept(empty, holdings_of(real)) == {"adopt": 4, "stop": 1}
    empty.advance(60)
    assert homes(empty) == homes(real) and not empty.live("forgotten")


def test_an_adopted_slot_is_replaced_only_if_its_own_env_differs():
    real, empty = Sandbox(), Sandbox(nodes=0)
    real.apply(slots={"a": {"env": {"URL": "1"}}, "b": {"env": {"URL": "2"}}})
    put_in_doubt(empty)
    empty.source = type(empty.source)(7)
    empty.apply(slots={"a": {"env": {"URL": "1"}}, "b": {"env": {"URL": "other"}}})
    assert accept(empty, holdings_of(real)) == {"adopt": 2}
    empty.advance(60)
    assert [a.slot for a in empty.live() if (a.id, a.node) in homes(real)] == ["a"]


@pytest.mark.parametrize("seed", range(15))
def test_whatever_moved_since_is_adopted_where_it_is(seed):
    chance, (older, real) = random.Random(seed), twins(disruption={"move": "stop-first"})
    real.add("n4")
    for _ in range(chance.randrange(1, 6)):
        moved = chance.choice(real.live())
        real.move(moved, chance.choice(sorted(real.view.nodes.keys() - {moved.node})))
        real.advance(30)
    older.stop("rebalancer")
    put_in_doubt(older)
    assert "stop" not in accept(older, holdings_of(real))
    assert homes(older) == homes(real) and not older.view.doubt


def test_a_nodes_position_is_judged_by_its_hash():
    view = twins()[0].view
    head = view.position

    def verdict(revision, logged, ledger=head.ledger):
        return divergence.judge_history(view, Standing(position=Position(ledger, revision, "h")), logged)

    assert [verdict(2, "h"), verdict(2, None)] == ["in-step", "unproven"]
    others = verdict(2, "x"), verdict(2, "h", "other"), verdict(head.revision + 1, None)
    assert set(others) == {"diverged"}


def test_a_restore_brings_back_no_access_that_the_live_ledger_has_withdrawn():
    world, token = twins()[0], Token(id="t", role="admin", digest="d", created_at=0)
    world.change(lambda draft: draft.write("token", "done", staged(), token))
    backup = Restorable(taken_at=0, account="", ledger=copy_of(world.ledger.copy()))
    world.change(lambda draft: draft.write("token", "done", staged(), delete=[token]))
    world.advance(5)
    world.do(intents.remove_node, world.view.nodes["n3"])
    snapshot = restored_ledger(backup, "new", world.now, world.view)
    view = View(snapshot)
    assert audit(snapshot) == [] and view.doubt and not view.tokens
    assert acceptance.unheard(view, {}) == ["n1", "n2"]
    assert list(View(restored_ledger(backup, "new", world.now)).tokens) == ["t"]


@pytest.mark.parametrize("since", ["restart", "secret", "check"])
def test_an_adopted_replica_is_replaced_if_its_secret_or_its_check_is_not_this_ledgers(since):
    fields = {"replicas": 4, "secrets": {"KEY": "key"}}
    older, newer = Sandbox(), Sandbox()
    for world in (older, newer):
        world.do(secrets.set_secret, "default", "key", "one")
        world.apply(**fields)
    if since == "check":
        newer.apply(**fields, health={"command": "x"})
    else:
        newer.do(secrets.set_secret, "default", "key", "two" if since == "secret" else "one")
    newer.advance(10)
    put_in_doubt(older)
    assert accept(older, holdings_of(newer))["adopt"] == 4
    older.advance(10)
    assert len(homes(older) & homes(newer)) == (4 if since == "restart" else 0)
    assert older.status().outcome == "succeeded"
