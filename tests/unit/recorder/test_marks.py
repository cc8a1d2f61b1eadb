"""Which changes of the ledger become marks, and which marks are kept."""

import pytest

from tests.support.recording import happenings
from tests.support.world import Sandbox
from trimtab.changes import intents, versions
from trimtab.ledger.view import View
from trimtab.model.reasons import TaskWhy
from trimtab.usage.notes import StoredMark, load_marks
from trimtab_services.recorder.main import _INTEREST
from trimtab_services.recorder.marks import Marker, may_be_marked, thinned


def test_a_workloads_life():
    world, flagged = Sandbox(nodes=2), set()
    view = View(world.ledger.copy(), _INTEREST)
    view.listeners.append(
        lambda old, new: may_be_marked(old, new) and flagged.add(view.position.revision + 1)
    )
    for change in (
        lambda: world.apply(),
        lambda: world.apply(env={"A": "1"}),
        lambda: world.do(versions.roll_back, world.workload(), None),
        lambda: world.move(world.live()[0]),
        lambda: world.report(world.live()[0], state="running", healthy=True, restarts=1, crash="it fell"),
        lambda: world.lose(world.live()[0].node),
        lambda: world.apply(replicas=2),
        lambda: world.do(intents.delete_workload, world.workload()),
    ):
        change()
        world.advance(120)
    for entry in world.ledger._log:
        if entry.follows(view.position):
            view.fold(entry)
    marks = [each.mark for each in happenings(world) if each.mark.workload]
    assert [(mark.kind, mark.version) for mark in marks] == [
        *(("deploy", 1), ("deploy", 2), ("rollback", 3), ("move", None)),
        *(("crash", 3), ("lost", 3), ("scale", 3), ("delete", None)),
    ]
    move, crash = marks[3:5]
    assert {move.source, move.node} == {"n1", "n2"}
    assert (crash.slot, crash.node, crash.allocation) == ("0", move.node, move.allocation)
    marker = Marker(world.view)
    assert {entry.position.revision for entry in world.ledger._log if list(marker.read(entry))} - flagged == {
        1,
        2,
    }


def test_a_nodes_life():
    world = Sandbox(nodes=2)
    world.apply_on("n1", "web")
    world.drain("n1")
    world.advance(120)
    world.lose("n1")
    world.come_back("n1")
    kinds = [each.mark.kind for each in happenings(world) if "node n1" in each.owners]
    assert kinds == ["join", "drain", "move", "lost", "join"]


@pytest.mark.parametrize(
    ("how", "kind"),
    [
        (lambda: TaskWhy.out_of_memory(limit="1GiB", status=137), "oom"),
        (lambda: TaskWhy.node_out_of_memory(status=137), "oom"),
        (lambda: TaskWhy.killed(signal="SIGKILL", status=137), "crash"),
    ],
)
def test_a_kill_for_memory_is_told_from_another_and_each_restart_is_counted(how, kind):
    world = Sandbox(nodes=1)
    world.apply()
    marker, [replica] = Marker(world.view), world.live()
    for restarts in (1, 4):
        world.report(
            replica, state="running", restarts=restarts, crash=how(), crash_code=how().code, exit_code=137
        )
    last = TaskWhy.failed_starts(count=3, exit=how())
    world.report(replica, state="failed", reason=last, code=last.code, crash_code=how().code, exit_code=137)
    found = [each for entry in world.ledger._log for each in marker.read(entry) if each.allocation]
    assert [(each.mark.kind, each.restarts) for each in found] == [(kind, 1), (kind, 3), (kind, 0)]


def test_neither_a_crash_loop_nor_a_tenant_with_many_names_pushes_out_other_marks():
    def mark(time, kind, name):
        return f"workload {name}", StoredMark(time, kind, name, "0", "n1", None, 1, None, "", "", "")

    early = [mark(0, "deploy", "a/loop"), *(mark(time, "crash", "b/quiet") for time in (1, 2, 3))]
    loop = [mark(10 + time, "crash", "a/loop") for time in range(500)]
    many = [mark(1000 + time, "deploy", f"c/task-{time}") for time in range(500)]
    kept = load_marks(stored := thinned(early + loop + many, 5000))
    assert len(stored) <= 5000 and kept[:4] == early and loop[-1] in kept and many[-1] in kept
