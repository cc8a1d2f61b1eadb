"""Bookings that follow usage, on the in-memory cluster."""

from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from tests.support.stored_world import ALWAYS, DATA, StoredWorld
from tests.support.world import GiB, Sandbox, spec
from tests.unit.api.test_plan import plan
from tests.unit.api.test_why import about, why
from tests.unit.changes.test_acceptance import accept, holdings_of, put_in_doubt
from trimtab.changes import intents, runs, versions
from trimtab.documents.reading import read_documents
from trimtab.ledger.draft import Draft
from trimtab.model.errors import BadInput
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.reasons import SizeWhy, TaskWhy
from trimtab.model.records import NEW_SLOTS
from trimtab_services.api.rows import allocation_row
from trimtab_services.cli.terminal import tables
from trimtab_services.registrar.assignments import assignment_for
from trimtab_services.registrar.outgoing import encode, encode_template
from trimtab_services.scaler.rightsizing import policy
from trimtab_services.scaler.rightsizing.memory import known_or_blank

MiB = 2**20
# It shrinks after 100 s of history.
SHORT = {"rightsize.window": "1400s"}
LARGE = {"cpu": 2, "memory": "2GiB"}


def sandbox(nodes=2):
    return Sandbox(nodes, settings=SHORT, without=["rebalancer"])


def use(world, mib, seconds=120, cpu=0.2, name="web", **others):
    world.run_with({name: {"cpu": cpu, "memory": mib * MiB}, **others}, seconds, every_s=5)


def memory(world, name="web"):
    return [a.resources["memory"] / MiB for a in world.live(name) if a.wanted]


def booking(world, slot="0", name="web"):
    return world.view.bookings[f"{world.workload(name).uid}/{slot}"]


def kill(world, how=TaskWhy.node_out_of_memory, name="web", state="running"):
    (replica,) = world.live(name)
    world.now += 1
    restarts = replica.restarts + (state == "running")
    world.report(replica, state=state, restarts=restarts, crash="out of memory", crash_code=how.code)
    world.settle()


def shrunk(nodes=2, **fields):
    world = sandbox(nodes)
    world.apply(**{"resources": LARGE, "rightsize": True} | fields)
    use(world, 200)
    return world


def test_it_shrinks_in_place_on_enough_history_and_then_rests():
    world = sandbox()
    world.apply(resources=LARGE, rightsize=True, replicas=2)
    ids = [a.id for a in world.live()]
    use(world, 200, seconds=90)
    assert memory(world) == [2048, 2048]
    use(world, 200, seconds=30)
    assert all(200 < each < 260 for each in memory(world))
    assert all(0.2 < a.resources["cpu"] < 0.3 for a in world.live())
    assert [a.id for a in world.live()] == ids
    assert booking(world).code == SizeWhy.booking_follows_usage.code
    position = world.view.position
    use(world, 200, seconds=300)
    assert world.view.position == position


def test_it_grows_with_the_first_sample_that_is_over():
    world = sandbox()
    world.apply(rightsize=True)
    use(world, 500, seconds=5)
    assert memory(world)[0] > 500


def test_the_same_document_changes_nothing():
    world = shrunk()
    position = world.view.position
    assert world.apply(resources=LARGE, rightsize=True)[0] == "unchanged"
    assert world.view.position == position


def test_adding_and_removing_it_restarts_nothing():
    world = sandbox()
    world.apply(resources=LARGE)
    (first,) = world.live()
    world.apply(resources=LARGE, rightsize=True)
    use(world, 200)
    assert memory(world)[0] < 260
    world.apply(resources=LARGE)
    (last,) = world.live()
    assert (last.id, last.resources) == (first.id, first.resources)
    assert not world.view.bookings


def test_without_the_section_it_waits_in_place_if_no_node_has_the_room_that_it_gave_up():
    world = shrunk(1)
    (first,) = world.live()
    world.apply_on(first.node, "other", resources={"memory": "7GiB"})
    world.apply(resources=LARGE)
    use(world, 200, seconds=30)
    assert booking(world).held_code == SizeWhy.booking_without_room.code
    assert booking(world).code == SizeWhy.booking_short_of_written.code
    world.do(intents.delete_workload, world.workload("other"))
    use(world, 200, seconds=30)
    assert [(a.id, a.resources["memory"]) for a in world.live()] == [(first.id, 2 * GiB)]
    assert not world.view.bookings


def test_new_replicas_start_at_the_learnt_size():
    world = shrunk()
    (learnt,) = memory(world)
    world.do(versions.scale_workload, world.workload(), 3)
    assert memory(world) == [learnt] * 3
    world.apply(resources=LARGE, rightsize=True, replicas=3, env={"A": "1"})
    world.advance(120)
    assert {a.version for a in world.live()} == {2}
    assert memory(world) == [learnt] * 3
    world.lose(world.live()[0].node)
    world.advance(120)
    assert memory(world) == [learnt] * 3
    assert all(a.healthy for a in world.live())


def test_replicas_that_waited_at_the_written_size_are_placed_at_the_learnt_one():
    world = shrunk(1, replicas=6)
    assert all(a.healthy and a.resources["memory"] < 260 * MiB for a in world.live())


def test_room_that_is_given_back_goes_to_waiting_work_at_once():
    world = sandbox(1)
    world.apply(resources={"memory": "6GiB"}, rightsize=True)
    world.apply("other", resources={"memory": "6GiB"})
    use(world, 200)
    assert world.live("other")[0].healthy


def test_each_slot_has_its_own_size_and_one_that_needed_no_change_keeps_it():
    world = sandbox(1)
    world.apply(resources={"memory": "1GiB"}, rightsize={"cpu": False}, slots=["big", "a", "b", "c", "d"])
    for _ in range(30):
        used = {a.id: Usage(memory=(940 if a.slot == "big" else 100) * MiB) for a in world.live()}
        world.publish(NodeStats(node="n1", time=world.now, usage=Usage(), allocations=used))
        world.advance(5)
    assert booking(world, NEW_SLOTS).resources["memory"] < 130 * MiB
    world.exit(world.live()[-1])
    assert memory(world)[-1] == 1024
    assert all(each < 130 for each in memory(world)[:-1])


def test_a_raised_figure_is_a_new_start_and_a_rollback_returns_to_what_was_learnt():
    world = shrunk(update={"canary": 1})
    (learnt,) = memory(world)
    raised = {"resources": LARGE | {"memory": "3GiB"}, "rightsize": True}
    world.apply(**raised, update={"canary": 1})
    use(world, 200, seconds=30)
    assert memory(world) == [learnt, 3072]
    world.do(versions.roll_back, world.workload())
    world.advance(200)
    assert memory(world) == [learnt]
    world.apply(**raised)
    use(world, 200, seconds=90)
    assert memory(world) == [3072]
    use(world, 200, seconds=60)
    assert memory(world)[0] < 260


def test_a_booking_that_outgrows_its_node_moves_at_its_new_size():
    world = sandbox()
    world.apply_on("n1", "other", resources={"memory": "7GiB"})
    world.apply_on("n1", "web", rightsize=True)
    use(world, 1500, seconds=60)
    (move,) = world.operations("move")
    (replica,) = world.live()
    assert (move.state, move.code, replica.node) == ("done", SizeWhy.booking_outgrew_node.code, "n2")
    assert replica.resources["memory"] == move.resources["memory"] > 1500 * MiB
    assert booking(world).resources == replica.resources


def test_a_pool_grows_for_it():
    world = sandbox(0)
    world.pool(max=2)
    world.apply("other", resources={"memory": "7GiB"}, disruption={"move": "never"})
    world.apply(rightsize=True)
    world.advance(10)
    assert len(world.view.nodes) == 1
    use(world, 1500, seconds=60)
    assert len(world.view.nodes) == 2 and memory(world)[0] > 1500


@pytest.mark.parametrize(
    ("nodes", "fields", "held"),
    [
        (1, {}, SizeWhy.booking_without_room),
        (2, {"disruption": {"move": "never"}}, SizeWhy.booking_cannot_move),
        (2, {"volumes": {"data": "data"}}, SizeWhy.booking_cannot_move),
        (2, {"gang": True}, SizeWhy.booking_cannot_move),
    ],
)
def test_what_cannot_move_takes_what_its_node_has(nodes, fields, held):
    world = sandbox(nodes)
    world.apply_on("n1", "other", resources={"memory": "7GiB"}, disruption={"move": "never"})
    world.apply_on("n1", "web", rightsize=True, **fields)
    use(world, 1500, seconds=60)
    assert memory(world) == [1024] and booking(world).held_code == held.code
    assert not world.operations("move")
    world.do(intents.delete_workload, world.workload("other"))
    use(world, 1500, seconds=30)
    assert memory(world)[0] > 1500 and not booking(world).held


def test_it_stays_within_its_bounds_its_limits_and_any_node():
    world = sandbox()
    world.apply("low", rightsize={"memory": {"min": "300MiB"}})
    assert memory(world, "low") == [300]
    world.apply("max", rightsize={"memory": {"max": "300MiB"}})
    world.apply("limit", rightsize=True, limits={"memory": "400MiB"})
    used = {"low": {"memory": MiB}, "max": {"memory": GiB}, "limit": {"memory": 399 * MiB}}
    world.run_with(used, 150, every_s=5)
    assert [memory(world, name)[0] for name in used] == [300, 300, 400]
    assert booking(world, name="max").held_code == SizeWhy.booking_at_bound.code
    world.apply("max", rightsize={"memory": {"max": "200MiB"}})
    assert memory(world, "max") == [200]
    world.add("n3")
    world.apply(rightsize=True)
    use(world, 8100, seconds=60)
    assert memory(world) == [8192] and booking(world).held_code == SizeWhy.booking_beyond_nodes.code


def test_it_stays_within_its_tenants_limit():
    world = sandbox()
    world.tenant("default", limit={"memory": "1GiB"})
    world.apply(rightsize=True, replicas=2)
    use(world, 700, seconds=30)
    assert sum(memory(world)) == 1024
    assert SizeWhy.booking_over_limit.code in {each.held_code for each in world.view.bookings.values()}


def test_it_leaves_alone_what_autoscale_aims_at():
    world = shrunk(autoscale={"min": 1, "max": 4, "cpu": 0.7})
    assert [a.resources["cpu"] for a in world.live()] == [2] and memory(world)[0] < 260
    world = shrunk()
    world.apply(resources=LARGE, rightsize=True, autoscale={"min": 1, "max": 4, "cpu": 0.7})
    assert [a.resources["cpu"] for a in world.live()] == [2]


def test_kills_at_start_up_raise_it_at_once_and_do_not_add_up():
    world = sandbox()
    world.apply(resources={"memory": "400MiB"}, rightsize=True)
    kill(world)
    assert memory(world) == [500] and booking(world).code == SizeWhy.booking_after_oom_kill.code
    for state in ("running", "failed", "running", "failed"):
        world.start("scaler")
        kill(world, state=state)
        world.advance(5)
    assert memory(world) == [500]
    use(world, 100, seconds=1300)
    assert memory(world) == [500]
    use(world, 100, seconds=200)
    assert memory(world)[0] < 130


def test_a_kill_that_only_the_waiting_successor_tells_of_counts_once():
    world = sandbox()
    world.apply(resources={"memory": "400MiB"}, rightsize=True)
    world.stop("scaler")
    world.stop("allocator")
    kill(world, state="failed")
    world.start("scaler")
    world.advance(5)
    assert memory(world) == [500]


def test_a_new_slot_does_not_build_on_the_raise_that_it_started_with():
    world = sandbox()
    world.apply(resources={"memory": "400MiB"}, rightsize=True)
    kill(world)
    world.do(versions.scale_workload, world.workload(), 2)
    assert memory(world) == [500, 500]
    new = next(a for a in world.live() if a.slot == "1")
    world.report(new, state="running", restarts=1, crash="oom", crash_code=TaskWhy.node_out_of_memory.code)
    world.advance(5)
    assert booking(world, "1").kill and memory(world) == [500, 500]


def test_a_kill_by_its_limit_books_the_limit_and_another_crash_nothing():
    world = sandbox()
    world.apply(rightsize=True, limits={"memory": "300MiB"})
    kill(world, TaskWhy.exited)
    assert memory(world) == [64]
    kill(world, TaskWhy.out_of_memory, state="failed")
    assert memory(world) == [300]


def test_a_jobs_next_run_starts_at_what_the_last_needed():
    world = sandbox()
    world.apply(type="batch", parameters={}, rightsize=True, limits={"memory": "2GiB"})

    def start():
        world.do(runs.dispatch, world.workload(), {})
        return next(a for a in world.view.in_runs_of["default/web"] if a.wanted)

    first = start()
    use(world, 500, seconds=20)
    world.exit(first, "complete")
    second = start()
    assert 500 * MiB < second.resources["memory"] < 700 * MiB
    world.exit(second, crash_code=TaskWhy.out_of_memory.code)
    assert start().resources["memory"] == 2 * GiB


def test_a_new_scaler_does_not_shrink_on_too_little():
    world = sandbox()
    world.apply(rightsize=True)
    use(world, 900)
    (grown,) = memory(world)
    world.start("scaler")
    use(world, 100, seconds=90)
    assert memory(world) == [grown]


def test_compaction_gives_the_freed_nodes_back():
    world = sandbox(0)
    world.pool(idle="30s")
    world.apply(resources={"memory": "6GiB"}, rightsize=True, replicas=3)
    world.advance(10)
    assert len(world.view.nodes) == 3
    use(world, 200, seconds=400)
    assert len(world.view.nodes) == 1


def test_records_go_with_their_slots_and_their_workload():
    world = shrunk(replicas=3)
    world.do(versions.scale_workload, world.workload(), 1)
    world.drivers["scaler"].news.sweep = True
    world.settle()
    assert {each.slot for each in world.view.bookings.values()} == {NEW_SLOTS, world.live()[0].slot}
    world.do(intents.delete_workload, world.workload())
    assert not world.view.bookings


def test_an_agent_is_told_the_booking_and_never_the_section():
    world = shrunk(1)
    assignment = assignment_for(world.view, "n1", world.settings)
    assert assignment.tasks[0].resources == world.live()[0].resources
    templates = {key: encode_template(spec) for key, spec in assignment.templates.items()}
    assert b"rightsize" not in encode(assignment, templates)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"rightsize": "always"}, "expected true, false, or bounds"),
        ({"rightsize": {"cpu": {"min": 2, "max": 1}}}, "min is more than max"),
        ({"rightsize": {"memory": {"max": 512}}}, "without a unit"),
        ({"rightsize": {"memory": {"min": "2GiB"}}, "limits": {"memory": "1GiB"}}, "limits.memory"),
        ({"rightsize": {"cpu": {"max": 1}}, "autoscale": {"max": 2, "cpu": 0.5}}, "autoscale.cpu"),
        ({"rightsize": {"cpu": False, "memory": False}}, "nothing is left"),
    ],
)
def test_a_section_that_cannot_be_kept_is_refused(fields, said):
    with pytest.raises(ValidationError, match=said):
        spec(**fields)


def test_other_replicas_are_moved_to_make_room_for_it():
    world = Sandbox(3, settings=SHORT)
    world.apply_on("n1", "fixed", resources={"memory": "7GiB"}, disruption={"move": "never"})
    world.apply_on("n1", "web", rightsize={"cpu": False})
    world.apply_on("n2", "a", resources={"memory": "3GiB"})
    world.apply_on("n3", "b", resources={"memory": "3GiB"})
    use(world, 5200, seconds=120)
    assert memory(world)[0] > 5200 and len(world.operations("move")) == 2


@pytest.mark.parametrize("other", ["a drain", "a rollout"])
def test_a_move_that_waits_gives_way_to(other):
    world = sandbox()
    world.pool(max=1)
    world.provides = False
    for node in ("n1", "n2"):
        world.apply_on(node, f"on-{node}", resources={"memory": "7GiB"}, disruption={"move": "never"})
    world.apply_on("n1", "web", rightsize=True)
    use(world, 1500, seconds=10)
    (move,) = world.operations("move")
    assert move.open
    if other == "a drain":
        world.drain("n1")
    else:
        world.apply(rightsize=True, env={"A": "1"})
    world.advance(30)
    assert world.view.operations[move.id].progress_code == SizeWhy.booking_move_withdrawn.code
    (replica,) = world.live()
    assert replica.healthy and replica.id != move.allocation


def test_a_system_replica_on_a_small_node_starts_within_it():
    world = sandbox(1)
    world.apply(type="system", rightsize=True)
    use(world, 1500, seconds=20)
    world.add("small", memory="1GiB")
    assert all(a.healthy for a in world.live()) and len(world.live()) == 2


def test_why_says_what_changed_a_booking_and_what_holds_it_back():
    world = sandbox()
    world.apply(rightsize={"memory": {"max": "300MiB"}})
    use(world, 500, seconds=20)
    for name in ("web", world.live()[0].id):
        explanation = why(world, name)
        assert "300MiB" in about(explanation, "booking")["title"]
        assert booking(world).reason in about(explanation, "booking")["details"][0]
        held = about(explanation, "booking-held")
        assert booking(world).held in held["title"] and "rightsize.memory.max" in str(held["fixes"])


def test_a_size_that_only_a_removed_node_could_hold_is_cut_to_those_that_are_left():
    world = sandbox(1)
    world.apply(rightsize=True)
    use(world, 5000, seconds=20)
    world.add("small", memory="4GiB")
    world.do(intents.remove_node, world.view.nodes["n1"])
    world.drivers["scaler"].news.sweep = True
    world.advance(5)
    assert [(a.node, a.resources["memory"]) for a in world.live()] == [("small", 4 * GiB)]


def test_a_fault_in_a_files_bounds_is_told_once_with_its_place():
    with pytest.raises(BadInput) as refusal:
        read_documents(b"name: w\ncommand: [x]\nrightsize: {cpu: false, memory: {max: 512}}\n", "f")
    (line,) = str(refusal.value).splitlines()
    assert line.startswith("f:3:34: rightsize.memory.max: ")


SMALL_POOL = {"node": {"resources": {"cpu": 1, "memory": "400MiB"}}, "idle": "20s"}
FIVE = {"replicas": 5, "resources": {"cpu": 0.1, "memory": "300MiB"}}


def five_on_one_node(most):
    world = Sandbox(0, settings=SHORT)
    world.pool(max=most, **SMALL_POOL)
    world.apply(**FIVE, rightsize=True)
    use(world, 20, seconds=400, cpu=0.01)
    assert list(world.homes().values()) == [5] and len(world.view.nodes) == 1
    return world


@pytest.mark.parametrize("most", [5, 3])
def test_without_the_section_moves_and_new_nodes_give_it_what_they_can_of_its_document(most):
    world = five_on_one_node(most)
    planned = plan(world, spec(**FIVE))
    (document,) = planned["documents"]
    assert "book `resources` again for 5 replicas" in document["steps"][-1]
    assert document["restarts"] == len(planned["new_nodes"]) == most - 1
    short = ["2 replicas would book less than `resources`"] * (most < 5)
    assert [each.partition(":")[0] for each in document["problems"]] == short
    before = len(world.operations("move"))
    world.apply(**FIVE)
    use(world, 20, seconds=900, cpu=0.01)
    assert memory(world).count(300) == len(world.view.nodes) == most
    assert sum(move.state == "done" for move in world.operations("move")[before:]) == most - 1
    explanation = why(world)
    assert ("2 booked below" in explanation["summary"]) == (most < 5)
    if most < 5:
        assert len(about(explanation, "booking-short")["details"]) == 2
    position = world.view.position
    use(world, 20, seconds=900, cpu=0.01)
    assert world.view.position == position


def test_it_grows_in_place_in_the_room_that_anothers_move_leaves():
    world = five_on_one_node(3)
    before = len(world.operations("move"))
    # They fill the node, and then each needs a little more.
    use(world, 62, seconds=30, cpu=0.01)
    use(world, 76, seconds=60, cpu=0.01)
    assert all(80 < each <= 100 for each in memory(world))
    assert [move.state for move in world.operations("move")[before:]] == ["done"]


def test_why_tells_of_a_kill_after_the_replica_has_moved():
    world = sandbox()
    world.apply_on("n1", "other", resources={"memory": "7GiB"})
    world.apply_on("n1", "web", resources={"memory": "1GiB"}, rightsize=True)
    kill(world)
    world.advance(30)
    assert world.homes() == {"n2": 1}
    assert about(why(world), "booking-kill")["title"].startswith("slot 0 was killed for lack of memory 30s")


@pytest.mark.parametrize(("used", "rivals"), [(200, 1), (3000, 0)])
def test_an_older_ledger_takes_the_booking_that_the_node_has(used, rivals):
    real, older = sandbox(1), sandbox(1)
    for world in (real, older):
        world.apply(resources=LARGE, rightsize=True)
    use(real, used)
    real.apply("other", replicas=rivals, resources={"memory": "7GiB"})
    put_in_doubt(older)
    older.apply("other", replicas=rivals, resources={"memory": "7GiB"})
    accept(older, holdings_of(real))
    use(older, used, seconds=30)
    assert memory(real) != [2048]
    assert [(a.id, a.resources) for a in older.live()] == [(a.id, a.resources) for a in real.live()]
    assert [a.state for a in older.live("other")] == ["running"] * rivals
    older.exit(older.live()[0])
    older.advance(30)
    assert memory(older) == memory(real)


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ("{memory: 128MiB}", "bounds as in"),
        ("{memory: {min: 200MiB, max: 100MiB}}", "min is more than max"),
        ("{memory: {min: 64, max: 512}}", "without a unit"),
        ("{min: 32MiB, max: 1GiB}", "{memory: {min"),
    ],
)
def test_a_slip_in_the_section_is_told_by_its_cause(section, said):
    with pytest.raises(BadInput) as refusal:
        read_documents(f"name: w\ncommand: [x]\nrightsize: {section}\n".encode(), "f")
    assert all(said in line for line in str(refusal.value).splitlines())


def test_the_table_of_allocations_has_the_bookings_once_they_differ_from_the_document(capsys):
    for world, differs in ((shrunk(), True), (shrunk(rightsize=False), False)):
        cluster = SimpleNamespace(view=world.view, stats_of=lambda node: None)
        tables._allocations([allocation_row(cluster, a) for a in world.live()])
        table = capsys.readouterr().out
        assert ("BOOKED" in table) == (f"memory={memory(world)[0]:.0f}MiB" in table) == differs


def test_news_of_the_size_of_new_slots_names_no_slot():
    world = shrunk()
    applied = world.workload()
    with Draft(world.view, world.now, "scaler", world.source) as draft:
        draft.write(
            "rebook", "running", SizeWhy.booking_kept(), known_or_blank(world.view, applied, NEW_SLOTS)
        )
    assert [note.slot for note in draft.transactions[0].notes] == [None]


@pytest.mark.parametrize(("nodes", "fields"), [(1, {}), (2, DATA), (1, {"type": "system"})])
def test_a_killed_service_starts_again_though_there_is_no_room_for_its_raise(nodes, fields):
    world = sandbox(nodes)
    world.apply_on("n1", "other", resources={"memory": "7GiB"}, disruption={"move": "never"})
    world.apply_on("n1", "web", resources={"memory": "1GiB"}, rightsize=True, **fields)
    kill(world, state="failed")
    use(world, 100, seconds=60)
    (replica,) = world.live()
    assert replica.healthy and memory(world) == [1024] and booking(world, replica.slot).held
    world.do(intents.delete_workload, world.workload("other"))
    use(world, 100, seconds=30)
    assert memory(world) == [1280]


def test_a_killed_service_that_fits_no_node_at_its_new_size_gets_one_from_a_pool():
    world = sandbox(1)
    world.apply("other", resources={"memory": "7GiB"}, disruption={"move": "never"})
    world.apply(resources={"memory": "1GiB"}, rightsize=True)
    world.pool(max=1)
    kill(world, state="failed")
    use(world, 100, seconds=60)
    assert world.live()[0].healthy and memory(world) == [1280]


def test_a_carry_that_failed_is_not_tried_again_for_a_day():
    world = StoredWorld(2, without=["rebalancer"])
    world.apply_on("n1", "other", resources={"memory": "7GiB"})
    world.apply_on("n1", "web", rightsize=True, **ALWAYS)
    world.measure(1, "web")
    world.fail_transfers()
    world.run_with({"web": {"memory": 1500 * MiB}}, 3000, every_s=60)
    assert len(world.operations("move")) == 1 and memory(world) == [1024]


def test_a_move_for_which_no_room_is_coming_is_withdrawn_and_it_takes_what_its_node_has():
    world = sandbox(1)
    world.pool(max=1)
    world.apply("other", resources={"memory": "7GiB"}, disruption={"move": "never"})
    world.apply(rightsize=True)
    world.provides = False
    use(world, 1500, seconds=10)
    world.apply("rival", resources={"memory": "7GiB"}, disruption={"move": "never"})
    use(world, 1500, seconds=80)
    assert world.operations("move")[0].open
    world.provides = True
    world.stop("evictor")
    use(world, 1500, seconds=30)
    world.start("evictor")
    use(world, 1500, seconds=30)
    assert [move.state for move in world.operations("move")] == ["skipped"] and memory(world) == [1024]


def test_memory_that_is_not_right_sized_is_no_reason_to_look_at_every_sample(monkeypatch):
    world, looks, rebook = Sandbox(1, without=["rebalancer"]), [], policy.rebook
    world.apply(rightsize={"memory": False})
    monkeypatch.setattr(policy, "rebook", lambda *given: looks.append(1) or rebook(*given))
    use(world, 500, seconds=100)
    assert 0 < len(looks) <= 3


@pytest.mark.parametrize("gang", [False, True])
def test_replicas_that_are_killed_together_all_start_again(gang):
    world = sandbox(1)
    world.apply("other", resources={"memory": "6GiB"}, disruption={"move": "never"})
    world.apply(resources={"memory": "1GiB"}, rightsize=True, replicas=2, gang=gang)
    world.now += 1
    for replica in world.live():
        world.report(replica, state="failed", crash="oom", crash_code=TaskWhy.node_out_of_memory.code)
    use(world, 100, seconds=60)
    assert [a.healthy for a in world.live()] == [True, True]
    world.do(intents.delete_workload, world.workload("other"))
    use(world, 100, seconds=30)
    assert max(memory(world)) == 1280
