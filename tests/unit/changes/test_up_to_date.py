"""Replicas converge on the current template, checks and secrets, and start only after their `after`."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reasons import staged
from tests.support.world import Sandbox, spec
from trimtab.changes import secrets, versions
from trimtab.model.errors import TrimtabError
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, replace
from trimtab.queries.rollouts import awaits_promotion
from trimtab.simulation.world import obey
from trimtab_services.api.plan.planning import make_plan

KEYED = {"replicas": 3, "secrets": {"KEY": "key"}}


class Keyed(Sandbox):
    """Remembers the value that each replica was started with, as its agent would."""

    def __init__(self, **fields):
        super().__init__()
        self.held, self.fails = {}, lambda allocation: False
        self.agent = self._start
        self.set("old")
        self.apply(**KEYED | {"command": ["v1"]} | fields)
        self.advance(5)

    def _start(self, allocation):
        if allocation.state == "starting":
            self.held.setdefault(allocation.id, self.view.secrets["default/key"].sealed)
            if self.fails(allocation):
                return {"state": "failed", "reason": "exit status 3"}
        return obey(allocation)

    def set(self, value):
        return self.do(secrets.set_secret, "default", "key", value)

    def act(self, intent, *arguments):
        self.do(intent, self.workload(), *arguments)

    def running(self):
        return sorted((self.view.spec_of(a).command[0], self.held[a.adopts or a.id]) for a in self.live())


def ids(world, name="web"):
    return [a.id for a in world.live(name)]


def planned(world, name="web", **fields):
    def apply(draft):
        return [versions.apply_workload(draft, spec(name, **fields))]

    return make_plan(world.settings, world.view.records(), world.now, apply)["documents"][0]


@pytest.mark.parametrize("move", ["start-first", "stop-first"])
@pytest.mark.parametrize("then", ["wait", "rollback", "promote", "apply"])
@pytest.mark.parametrize("pause_s", [0, 60])
def test_a_secret_set_while_a_canary_waits_reaches_every_replica(move, then, pause_s):
    fields = {"disruption": {"move": move}}
    world = Keyed(**fields)
    world.apply(**KEYED, **fields, command=["v2"], update={"canary": 1})
    world.advance(5)
    world.set("new")
    for _ in range(pause_s * 2):
        assert sum(a.healthy and a.holds_slot for a in world.live()) >= 2
        world.advance(0.5)
    renewed = [a.id for a in world.live() if a.version == 1]
    if then == "apply":
        world.apply(**KEYED, **fields, command=["v1"])
    elif then != "wait":
        world.act(versions.roll_back if then == "rollback" else versions.promote_workload)
    world.advance(60)
    waiting = ["v1"] * (3 if move == "start-first" else 2) + ["v2"]
    commands = {"wait": waiting, "promote": ["v2"] * 3}.get(then, ["v1"] * 3)
    assert world.running() == [(command, "new") for command in commands]
    assert awaits_promotion(world.workload()) == (then == "wait")
    if pause_s and then in ("rollback", "apply"):
        assert set(renewed) <= set(ids(world))


def test_a_secret_that_only_the_stable_version_has_reaches_it_too():
    world = Keyed()
    world.apply(replicas=3, command=["v2"], update={"canary": 1})
    assert len(world.set("new")) == 1
    world.advance(60)
    assert world.running() == [("v1", "new")] * 3 + [("v2", "old")]


def test_a_restart_while_a_canary_waits_replaces_every_replica_and_promotes_nothing():
    world = Keyed()
    world.apply(**KEYED, command=["v2"], update={"canary": 1})
    before = ids(world)
    world.act(versions.restart_workload)
    assert "still to start anew" in world.status().reason
    world.advance(60)
    assert not set(before) & set(ids(world))
    assert [command for command, _ in world.running()] == ["v1", "v1", "v1", "v2"]
    assert "trimtab promote" in world.status().reason


@pytest.mark.parametrize("canary", [0, 1])
def test_a_value_that_fails_gets_no_further_than_one_slot_and_is_tried_until_it_works(canary):
    world = Keyed()
    before = ids(world)
    world.apply(**KEYED, command=["v2" if canary else "v1"], update={"canary": canary})
    world.fails = lambda allocation: not allocation.canary
    world.set("new")
    world.advance(600)
    assert [a.id for a in world.live() if not a.canary] == before
    assert {a.slot for a in world.view.allocations.values() if a.state == "failed"} == {"0"}
    assert world.status().outcome == (None if canary else "failed")
    assert "exit status 3" in world.status().reason
    world.fails = lambda allocation: False
    world.advance(200)
    assert {value for _, value in world.running()} == {"new"}
    assert world.status().status == ("rolling" if canary else "steady")


def test_an_automatic_rollback_does_not_keep_an_old_value():
    world = Keyed()
    world.apply(**KEYED, command=["v2"], update={"min_healthy": "1m"})
    world.fails = lambda allocation: world.view.spec_of(allocation).command == ["v2"]
    world.set("new")
    world.advance(600)
    assert (world.running(), world.status().status) == ([("v1", "new")] * 3, "rolled-back")


def test_on_change_keep_leaves_replicas_alone_until_it_is_taken_away():
    world, kept = (
        Keyed(),
        {"replicas": 3, "command": ["v1"], "secrets": {"KEY": {"secret": "key", "on_change": "keep"}}},
    )
    before = ids(world)
    world.apply(**kept)
    assert world.set("new") == []
    world.apply(**kept, priority=60)
    world.act(versions.scale_workload, 4)
    world.advance(60)
    assert (ids(world)[:3], world.running()) == (before, [("v1", "new")] + [("v1", "old")] * 3)
    assert "current values" in planned(world, **KEYED, command=["v1"])["steps"][0]
    world.apply(**KEYED, command=["v1"])
    world.advance(60)
    assert world.running() == [("v1", "new")] * 3


STEPS = st.one_of(
    st.tuples(st.just("apply"), st.sampled_from(["v1", "v2", "bad"]), st.integers(0, 1), st.integers(1, 2)),
    st.tuples(st.sampled_from(["set", "rollback", "restart", "promote", "move", "lose", "return"])),
    st.tuples(st.just("wait"), st.sampled_from([0.5, 2, 30])),
)


@given(st.lists(STEPS, max_size=10), st.sampled_from(["start-first", "stop-first"]))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_whatever_is_done_every_replica_comes_to_hold_the_current_value(steps, move):
    fields = {"disruption": {"move": move, "on_lost": "replace"}}
    world, lost = Keyed(**fields), None
    world.fails = lambda allocation: world.view.spec_of(allocation).command == ["bad"]
    intents = {"rollback": versions.roll_back, "restart": versions.restart_workload}
    for number, (step, *more) in enumerate([*steps, ("return",)]):
        with suppress(TrimtabError):
            if step == "apply":
                check = {"command": "x", "timeout": f"{more[2]}s"}
                world.apply(**KEYED, **fields, command=[more[0]], update={"canary": more[1]}, health=check)
            elif step == "set":
                world.set(f"value {number}")
            elif step == "wait":
                world.advance(*more)
            elif step == "move":
                world.move(world.live()[0])
            elif step == "lose" and lost is None:
                lost = [a for a in world.view.live_on["n1"] if a.state == "running"]
                world.lose("n1")
            elif step == "return" and lost is not None:
                world.come_back("n1", *lost)
                lost = None
            elif step in (*intents, "promote"):
                world.act(intents.get(step, versions.promote_workload))
    world.fails = lambda allocation: False
    world.advance(400)
    assert {value for _, value in world.running()} == {world.view.secrets["default/key"].sealed}
    if not awaits_promotion(workload := world.workload()):
        running = [world.view.spec_of(a) for a in world.live()]
        assert [(each.command, each.health) for each in running] == [
            (workload.spec.command, workload.spec.health)
        ] * 3


def test_what_the_first_release_stored_restarts_nothing_and_still_rolls_for_a_secret():
    world = Keyed(health={"command": "x"})
    # It kept no stamps, and gave a check's new timing the digest of the old.
    first = world.view.versions[f"{world.workload().uid}/1"]
    patient = spec(**KEYED, command=["v1"], health={"command": "x", "timeout": "9s"})
    stored = [
        replace(first, secrets=None),
        replace(first, secrets=None, version=2, spec=patient.model_copy(update={"replicas": None})),
        replace(world.workload(), version=2, spec=patient),
    ]
    world.do(lambda draft: draft.write("apply", "done", staged(), *stored))
    before = ids(world)
    world.do(versions.apply_workload, patient.model_copy(update={"priority": 60}))
    world.advance(60)
    assert ids(world) == before
    world.set("new")
    world.act(versions.roll_back, 2)
    world.advance(60)
    assert world.running() == [("v1", "new")] * 3


CHECK = {"http": "/", "silent_for": "1h"}
CHECKED = {"replicas": 3, "ports": ["http"], "health": CHECK, "ready": {"tcp": "http"}}


@pytest.mark.parametrize(
    "change",
    [
        *(
            {"health": CHECK | {field: "1ms"}}
            for field in ("timeout", "interval", "start_within", "silent_for")
        ),
        *({"health": CHECK | more} for more in ({"failures": 1}, {"host": "a"}, {"headers": {"A": "b"}})),
        {"ready": {"tcp": "http", "timeout": "1ms"}},
        {"ready": None},
        {"routes": [{"host": "a.test"}]},
    ],
)
def test_any_change_to_a_check_rolls_out_and_back(change):
    world = Sandbox()
    world.apply(**CHECKED)
    good, plan = ids(world), planned(world, **CHECKED | change)
    assert plan["restarts"] == 3 and all(each["replaces"] for each in plan["diff"])
    world.agent = lambda a: {"state": "running"} if a.state == "starting" else obey(a)
    world.apply(**CHECKED | change)
    assert [a.id for a in world.live() if a.version == 1] == good
    world.advance(1000)
    assert (ids(world), world.status().status) == (good, "rolled-back")


@pytest.mark.parametrize("outlasts", [True, False])
def test_one_replica_tries_a_shorter_silent_for_before_the_others_get_it(outlasts):
    world = Sandbox()
    world.apply(replicas=3)
    good = ids(world)
    world.apply(replicas=3, health={"silent_for": "20s"})
    world.advance(20)
    (trying,) = (a for a in world.live() if a.id not in good)
    assert "has to outlast health.silent_for" in world.status().reason
    if not outlasts:
        world.report(trying, state="running", healthy=True, restarts=1, reason="silent for 20s")
    world.advance(10)
    assert world.status().status == ("steady" if outlasts else "rolled-back")
    assert len(set(good) & set(ids(world))) == (0 if outlasts else 3)


def starts_of(world):
    """A list that fills with the version of each replica of web that is given a node."""
    started = []

    def note(old, new):
        if isinstance(new, Allocation) and (new.workload, new.state) == ("web", "starting"):
            started.append(new.version)

    world.view.listeners.append(note)
    return started


@pytest.mark.parametrize(
    "fields",
    [
        {"replicas": 2},
        {"replicas": 2, "update": {"canary": 1}},
        {"replicas": 2, "disruption": {"move": "stop-first"}},
        {"replicas": 2, "update": {"canary": 1}, "disruption": {"move": "stop-first"}},
        {"type": "system"},
    ],
)
def test_a_new_version_waits_for_its_after_however_long_that_takes(fields):
    world = Sandbox()
    world.apply(**fields)
    good, started = ids(world), starts_of(world)
    world.apply("gate", type="batch")
    new = fields | {"command": ["v2"], "after": ["gate"]}
    gated = Why.after_incomplete(name="gate", state="is not complete yet")
    assert f"would wait: {gated}" in planned(world, **new)["problems"][0]
    world.apply(**new)
    world.advance(2000)
    assert (world.status().status, world.status().outcome) == ("rolling", None)
    world.exit(*world.live("gate"))
    world.advance(2000)
    assert (ids(world), started, world.status().outcome) == (good, [], "failed")
    assert Why.after_incomplete(name="gate", state="has failed") in world.status().reason

    world.exit(world.live()[0])
    world.advance(5)
    assert set(started) == {1} and world.status().healthy == len(good)

    world.apply("gate", type="batch", command=["mended"])
    world.exit(*world.live("gate"), state="complete")
    world.advance(5)
    if "update" in fields:
        world.do(versions.promote_workload, world.workload())
    world.advance(20)
    assert (world.status().outcome, {a.version for a in world.live()}) == ("succeeded", {2})


@pytest.mark.parametrize("how", ["move", "drain", "scale", "restart"])
def test_every_other_start_waits_for_after_too(how):
    world = Sandbox()
    world.apply_on("n3", "db")
    world.apply_on("n1", "web", after=["db"])
    world.report(*world.live("db"), state="running", healthy=False)
    (first,), started = world.live(), starts_of(world)
    {
        "move": lambda: world.move(first),
        "drain": lambda: world.drain("n1"),
        "scale": lambda: world.do(versions.scale_workload, world.workload(), 2),
        "restart": lambda: world.do(versions.restart_workload, world.workload()),
    }[how]()
    world.advance(500)
    assert not started and world.view.allocations[first.id].healthy
    world.report(*world.live("db"), state="running", healthy=True)
    world.advance(5)
    assert started and world.status().outcome == "succeeded"


def test_a_stop_first_replacement_does_not_start_if_its_after_has_gone_meanwhile():
    world = Sandbox()
    world.apply("db")
    world.apply(after=["db"], disruption={"move": "stop-first"})
    world.agent, started = lambda allocation: None, starts_of(world)
    world.do(versions.restart_workload, world.workload())
    world.report(*world.live("db"), state="running", healthy=False)
    world.agent = obey
    world.advance(5)
    assert not started
    world.report(*world.live("db"), state="running", healthy=True)
    world.advance(5)
    assert world.status().outcome == "succeeded"


def finish(world, *slots, state="complete"):
    for replica in world.live("job"):
        if replica.slot in slots or not slots:
            world.exit(replica, state=state)


def job(world):
    return [(a.slot, a.version) for a in world.live("job")]


JOB = {"type": "batch", "replicas": 2}


def test_a_complete_job_runs_again_for_a_new_template_and_for_nothing_else():
    world, fields = Keyed(), JOB | {"secrets": {"KEY": "key"}}
    world.apply("job", **fields)
    finish(world)
    world.set("new")
    world.apply("job", **fields, priority=60, retries=2, health={"silent_for": "1m"})
    assert (job(world), world.status("job").status, world.status("job").reason) == ([], "complete", "")

    plan = planned(world, "job", **fields, command=["v2"])
    assert (plan["steps"], plan["restarts"], len(plan["placements"])) == (
        ["run 2 slots with the new template"],
        2,
        2,
    )
    world.stop("scaler")
    world.apply_together(spec("job", **fields, command=["v2"]), spec("next", after=["job"]))
    assert (world.status("job").complete, world.status("job").outcome) == (0, None)
    world.start("scaler")
    world.settle()
    assert (job(world), world.status("next").running) == ([("0", 3), ("1", 3)], 0)
    finish(world)
    assert (world.status("job").outcome, world.status("next").running) == ("succeeded", 1)


def test_only_the_unfinished_slots_of_a_partly_done_job_take_a_change_and_its_status_says_so():
    world, fields = Sandbox(), {"type": "batch", "replicas": 3}
    world.apply("job", **fields)
    finish(world, "0")
    finish(world, "1", state="failed")
    assert planned(world, "job", **fields, command=["v2"])["steps"] == [
        "let 1 running slot finish first",
        "run 2 slots with the new template",
        "do not run again what is complete: slot 0",
    ]
    world.apply("job", **fields, command=["v2"])
    assert job(world) == [("1", 2), ("2", 1)]
    assert "slot 2 will finish an earlier version, then run version 2" in world.status("job").reason
    finish(world)
    assert (job(world), world.status("job").outcome) == ([("2", 2)], None)
    finish(world)
    status = world.status("job")
    assert (status.status, status.reason) == (
        "complete",
        "slot 0 completed at version 1, and will not run again",
    )


def test_a_change_that_concerns_only_complete_slots_runs_those():
    world = Sandbox()
    world.apply("job", type="batch", slots={"a": {"env": {"N": "1"}}, "b": None, "c": None})
    finish(world, "a", "b")
    world.apply("job", type="batch", slots={"a": {"env": {"N": "2"}}, "b": None, "c": None})
    assert [slot for slot, _ in job(world)] == ["a", "c"]
    finish(world, "a")
    world.apply("job", type="batch", slots=["a", "b"], command=["v3"])
    assert job(world) == [("a", 3), ("b", 3)]


def test_an_earlier_template_that_completed_on_a_lost_node_does_not_count():
    world = Sandbox()
    world.apply_on("n1", "job", type="batch")
    (first,) = world.live("job")
    world.lose("n1")
    world.apply("job", type="batch", command=["v2"])
    world.come_back("n1", first, state="complete")
    assert (job(world), world.status("job").complete) == ([("0", 2)], 0)
