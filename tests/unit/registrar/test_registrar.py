from tests.support.world import Sandbox
from trimtab.changes import intents
from trimtab.changes.reports import record_report
from trimtab.model.messages import Assignment, Report, TaskStatus
from trimtab.simulation.world import obey
from trimtab_services.registrar.assignments import assignment_for
from trimtab_services.registrar.liveness import Liveness
from trimtab_services.registrar.outgoing import encode, encode_template


def listen(world, liveness, seconds, heard):
    for _ in range(seconds):
        liveness.listened(1)
        for node in heard:
            liveness.heard(node)
        world.change(liveness.judge)
        world.advance(1)


def lost_nodes(world):
    return [node.name for node in world.view.nodes.values() if node.state == "lost"]


def test_a_repeated_late_or_foreign_report_changes_nothing():
    world = Sandbox()
    world.apply()
    (allocation,) = world.live()
    report = Report(id="r", tasks=[TaskStatus(id=allocation.id, number=5, state="running", restarts=1)])
    world.change(lambda draft: record_report(draft, "n1", report))
    position = world.view.position
    late = Report(id="q", tasks=[TaskStatus(id=allocation.id, number=4, state="failed")])
    foreign = Report(id="s", tasks=[TaskStatus(id=allocation.id, number=6, state="failed")])
    for node, again in (("n1", report), ("n1", late), ("n2", foreign)):
        world.change(lambda draft, node=node, again=again: record_report(draft, node, again))
    assert world.view.position == position


def test_an_agent_reads_the_assignment_that_was_built():
    world = Sandbox(nodes=1)
    world.apply("web", replicas=2, ports=["http"], env={"SAID": 'a "quoted" \u00e9'})
    world.apply("db", volumes={"data": {"at": "/data"}})
    built = assignment_for(world.view, "n1", world.settings)
    sent = encode(built, {key: encode_template(spec) for key, spec in built.templates.items()})
    read = Assignment.model_validate_json(sent)
    assert read.model_dump() == Assignment.model_validate(built, from_attributes=True).model_dump()
    assert len(read.tasks) == 3 and b'"schema":1' in sent and b"mount_grants" not in sent


def test_a_silent_node_is_lost_and_all_it_held_is_recovered():
    world = Sandbox()
    world.apply(replicas=3, ports=["http"])
    liveness = Liveness(world.settings.registrar)
    listen(world, liveness, 7, heard=["n2", "n3"])
    assert lost_nodes(world) == []
    listen(world, liveness, 1, heard=["n2", "n3"])
    assert (lost_nodes(world), world.status().healthy) == (["n1"], 3)
    assert not [name for name in world.ledger.counters if "n1" in name]


def test_time_in_which_the_registrar_was_deaf_is_not_silence():
    world = Sandbox()
    liveness = Liveness(world.settings.registrar)
    listen(world, liveness, 5, heard=["n2", "n3"])
    world.advance(600)
    liveness.fresh_grace()
    listen(world, liveness, 5, heard=["n2", "n3"])
    assert lost_nodes(world) == []


def test_when_most_nodes_vanish_together_nothing_is_replaced_until_they_are_back():
    world = Sandbox(nodes=5)
    world.apply(replicas=5)
    before, liveness = world.live(), Liveness(world.settings.registrar)
    listen(world, liveness, 60, heard=["n1", "n2"])
    assert (world.view.emergency, world.live()) == (True, before)
    listen(world, liveness, 10, heard=["n1", "n2", "n3", "n4"])
    assert (world.view.emergency, lost_nodes(world)) == (False, ["n5"])


def test_a_process_that_was_never_replaced_is_adopted_under_a_new_booking():
    world = Sandbox(nodes=1)
    world.apply(ports=["http"])
    (old,) = world.live()
    world.lose("n1")
    world.settle()
    world.come_back("n1", old)
    (new,) = world.live()
    assert (new.adopts, new.healthy, new.ports) == (old.id, True, old.ports)
    (task,) = assignment_for(world.view, "n1", world.settings).tasks
    assert (task.id, task.adopts, task.stop) == (new.id, old.id, False)


def test_a_process_that_was_replaced_is_booked_only_until_it_has_stopped():
    world = Sandbox(nodes=2)
    world.apply()
    (old,) = world.live()
    world.lose("n1")
    world.settle()
    world.agent = lambda allocation: None
    world.come_back("n1", old)
    assert {a.node: a.state for a in world.live()} == {"n1": "stopping", "n2": "running"}
    world.agent = obey
    world.settle()
    assert world.homes() == {"n2": 1}


def test_on_lost_wait_holds_the_slot_until_the_node_returns_or_is_removed():
    world = Sandbox()
    world.apply(replicas=2, disruption={"move": "stop-first"})
    world.lose("n1")
    world.lose("n2")
    world.advance(3600)
    assert world.homes() == {None: 2}
    world.come_back("n1")
    world.do(intents.remove_node, world.view.nodes["n2"])
    assert world.status().healthy == 2


def test_a_batch_slot_that_completed_while_cut_off_does_not_run_again():
    world = Sandbox(nodes=1)
    world.apply(type="batch")
    (old,) = world.live()
    world.lose("n1")
    world.settle()
    world.come_back("n1", old, state="complete")
    assert world.status().status == "complete"
    assert all(a.started_at is None for a in world.view.allocations.values() if a.id != old.id)
