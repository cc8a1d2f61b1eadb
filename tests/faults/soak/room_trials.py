"""Trials of a calm, tight fleet, in which it is known what must happen."""

from tests.faults.soak.room_rules import HELD, IN_PLACE, NO_SPIRAL
from tests.faults.soak.violations import require, within

ONE_MOVE = "one move makes room, and nothing moves afterwards"
RELEASED = "room that nobody wants is released"
SHRINKS = "an over-booked pool shrinks"
KEPT = "`apply` does not undo a learnt booking"
GROWS = "a booking grows at once after an OOM kill"

_PROMPTLY_S = 15
# Past a sweep, and any wait of the rebalancer's.
_AFTERWARDS_S = 65
_SHRINKS_WITHIN_S = 90
_GROWS_WITHIN_S = 2


def _running(cluster, name):
    return [process for process in cluster.rules.running if process.spec.name == name]


def _begin(cluster, client, name, size, count):
    view = cluster.rules.view
    client.delete_all()
    cluster.appetites.calm_down()

    def is_empty():
        client.delete_volumes(lambda volume: True)
        return not (view.live_on.groups or view.machines)

    require(
        within(cluster, 60, is_empty, 1), "rule 8, nothing leaks", "deleted replicas or idle machines remain"
    )
    client.apply(name, size)
    require(within(cluster, 30, lambda: len(_running(cluster, name)) == count), "convergence", f"no {name}")


def a_move_makes_room(cluster, client):
    """Other work comes while the room is being made. Sometimes the newcomer is deleted instead."""
    view, moves = cluster.rules.view, {}

    def note(_, new):
        if getattr(new, "kind", None) in ("move", "preempt"):
            moves[new.id] = new

    nodes = len([node for node in view.nodes.values() if not node.pool])
    _begin(cluster, client, "tiles", nodes - 2, nodes)
    cluster.timeline.run_for(cluster.settings.registrar.stats_interval + 1)
    view.listeners.append(note)
    client.apply("giant", 1)
    require(within(cluster, _PROMPTLY_S, lambda: moves, 0.02), ONE_MOVE, "no move is asked for")
    (move,) = moves.values()
    if cluster.chance.random() < 0.3:
        client.delete("giant")
        cluster.timeline.run_for(_PROMPTLY_S)
        held = [a for a in view.waiting_of.all() if a.claims] or [
            each for each in moves.values() if each.open
        ]
        require(not held, RELEASED, f"{held and held[0].id} is still open")
    else:
        # One on each node would be the natural place for these.
        client.apply("crumbs", nodes)
        require(within(cluster, _PROMPTLY_S, lambda: _running(cluster, "giant")), HELD, "it does not run")
        require(_running(cluster, "giant")[0].node == move.source, HELD, f"it is not on {move.source}")
        cluster.timeline.run_for(_AFTERWARDS_S)
        require(len(moves) == 1, ONE_MOVE, "; ".join(each.reason for each in moves.values()))
    view.listeners.remove(note)


def an_over_booked_pool_shrinks(cluster, client):
    view = cluster.rules.view

    def booked():
        return {a.slot: a.resources for a in view.live_of["default/roomy"] if a.holds_slot}

    _begin(cluster, client, "roomy", 3, 3)
    first = _running(cluster, "roomy")
    shrank = within(cluster, _SHRINKS_WITHIN_S, lambda: all(each["cpu"] < 1 for each in booked().values()))
    require(shrank, SHRINKS, f"it still books {booked()}")
    moved = {o.allocation for o in view.operations.values() if o.kind == "move"}
    for process in first:
        require(process.exit_code is None or process.task.id in moved, IN_PLACE, f"{process} has ended")
    is_one = within(cluster, _SHRINKS_WITHIN_S, lambda: len(view.machines) == 1)
    require(is_one, SHRINKS, f"it has {len(view.machines)} machines for {booked()}")

    learnt, running = booked(), _running(cluster, "roomy")
    client.apply("roomy", 3)
    cluster.timeline.run_for(1)
    require((booked(), _running(cluster, "roomy")) == (learnt, running), KEPT, f"it books {booked()}")

    raised = None
    for _ in range(3):
        victim = next(each for each in _running(cluster, "roomy") if each.task.slot == "0")
        cluster.kill_for_memory(victim)
        grew = within(cluster, _GROWS_WITHIN_S, lambda: booked()["0"]["memory"] > learnt["0"]["memory"])
        require(grew, GROWS, f"slot 0 still books {booked()['0']}")
        raised = raised or booked()["0"]["memory"]
        is_back = within(cluster, 30, lambda: len(_running(cluster, "roomy")) == 3)
        require(is_back, "convergence", "a killed replica does not return")
        require(booked()["0"]["memory"] <= raised, NO_SPIRAL, f"it has come to {booked()['0']}")


KINDS = a_move_makes_room, an_over_booked_pool_shrinks
