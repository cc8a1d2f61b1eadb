"""What a view holds of the ledger, and how a burst's entries are stored."""

import pytest

from tests.support.world import Sandbox, held_by
from trimtab.changes import lifecycle
from trimtab.ledger import codec
from trimtab.ledger.draft import Draft, SeededSource
from trimtab.ledger.interest import CREDENTIALS, Interest, seat_of
from trimtab.ledger.view import View
from trimtab.model.reasons import Why
from trimtab.model.records.phases import IllegalStep
from trimtab.placement.fleet import Fleet


def followed(interest=None):
    """A busy world, and a view that has read all of it from the stored log."""
    world = Sandbox(nodes=0)
    view = View(world.ledger.copy(), *filter(None, [interest]))
    for number in range(20):
        world.add(f"n{number}", gpu=1)
    world.apply(replicas=30, ports=["http"], resources={"cpu": 0.1, "gpu": 0.25})
    world.apply("other", replicas=3)
    world.exit(world.live()[0])
    world.lose("n3")
    world.advance(10)
    for entry in world.ledger._log:
        view.fold(codec.load_entry(entry.position, codec.dump_entry(entry)[0]))
    return world, view


def test_entries_in_columns_read_and_publish_as_they_were_written():
    world, view = followed()
    assert held_by(view) == held_by(world.view)
    assert sum(b'"differences"' in codec.dump_entry(entry)[0] for entry in world.ledger._log)
    for entry in world.ledger._log:
        stored = codec.load_entry(entry.position, codec.dump_entry(entry)[0])
        assert codec.encode(codec.events_of(stored)) == codec.encode(codec.events_of(entry))


def test_like_replicas_hold_their_common_values_once():
    replicas = list(followed()[1].live_of["default/web"])
    for field in ("uid", "digest", "resources"):
        assert len({id(getattr(a, field)) for a in replicas}) == 1


def test_a_kind_that_is_left_out_cannot_be_mistaken_for_an_empty_table():
    _, view = followed(Interest(without=CREDENTIALS))
    assert view.nodes and not hasattr(view, "node_keys")


def test_a_replica_that_is_held_in_part_cannot_be_written():
    world, view = followed(Interest(running="booking"))
    replica = view.allocations[world.live()[1].id]
    assert (replica.node, replica.reason) == (world.live()[1].node, "")
    with pytest.raises(IllegalStep), Draft(view, 0, "rebalancer", SeededSource()) as draft:
        lifecycle.stop(draft, replica, Why.workload_deleted(), "")


def test_versions_in_use_are_known_without_the_running_replicas():
    world, view = followed(Interest(running="version"))
    assert view.allocations.keys() == {a.id for a in world.view.allocations.values() if a.finished}
    for name in world.view.workloads:
        assert view.versions_in_use(name) == world.view.versions_in_use(name) != set()


def test_a_fleet_that_is_built_at_once_is_the_one_that_followed_each_change():
    world, _ = followed()
    world.apply("other", replicas=30, ports=["http"])
    built, kept = Fleet(View(world.ledger.copy())), world.view.derived(Fleet)

    def by_node(fleet):
        return {
            name: (
                fleet.allocations[row],
                {resource: fleet.booked[resource][row] for resource in ("cpu", "memory", "gpu")},
                [
                    {uid: rows[row] for uid, rows in t.sparse.items() if row in rows}
                    for t in (fleet.holding, fleet.staying)
                ],
            )
            for name, row in fleet.rows.items()
        }

    assert (by_node(built), built.addresses_using) == (by_node(kept), kept.addresses_using)


def test_each_placed_replica_has_a_seat_or_is_held_whole():
    world, view = followed(Interest(running="seat"))
    whole = {a.id: a for a in world.view.allocations.values() if a.finished or a.restarts}
    assert view.allocations == whole != {}
    seats = {a.id: seat_of(a) for a in world.view.live_on.all() if a.id not in whole}
    assert view.seats == seats == View(world.ledger.copy(), view.interest).seats != {}
