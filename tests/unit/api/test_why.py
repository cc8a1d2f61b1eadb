"""What `why` and `top` say, and that following the advice works."""

import json
import random

import pytest

from tests.support.reasons import staged
from tests.support.world import GiB, Sandbox
from trimtab.changes import intents, lifecycle
from trimtab.model.errors import BadInput, NotFound
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.records import Flag, replace
from trimtab.simulation.world import obey
from trimtab_services.api.explain.answer import explain
from trimtab_services.api.explain.case import Case
from trimtab_services.api.explain.usage import top
from trimtab_services.cli.commands.top import _gauge
from trimtab_services.cli.commands.why import in_words


def case_of(world, **more):
    return Case(world.view, world.settings, world.now, **more)


def why(world, name="web", kind=None, **more):
    position = world.view.position
    explanation = explain(case_of(world, **more), name, kind)
    assert world.view.position == position
    print("\n".join(in_words(explanation)), end="\n\n=====\n")
    return json.loads(json.dumps(explanation))


def about(explanation, topic):
    return next(finding for finding in explanation["findings"] if finding["topic"] == topic)


def cordon(world, name):
    world.do(intents.cordon_node, world.view.nodes[name])


def lose(world, name):
    world.do(lifecycle.lose, world.view.nodes[name], staged(f"{name} was silent"))


def follow(world, fix):
    """Does as an operator who reads the advice would."""
    if change := fix["change"]:
        kind, name = change["kind"], change["name"]
        table = {"workload": world.view.workloads, "tenant": world.view.tenants, "pool": world.view.pools}
        document = table[kind][name].spec.model_dump(mode="json", exclude_defaults=True)
        for path, value in change.items():
            *parents, field = path.split(".")
            place = document
            for parent in parents:
                place = place.setdefault(parent, {})
            if value is None:
                del place[field]
            elif path not in ("kind", "name"):
                place[field] = value
        {"workload": world.apply, "tenant": world.tenant, "pool": world.pool}[kind](**document)
    elif fix["command"]:
        _, _, verb, node = fix["command"].split()
        assert verb == "uncordon"
        world.do(intents.uncordon_node, world.view.nodes[node])
    elif fix["text"].startswith("bring back the agent of"):
        world.come_back(fix["text"].split()[5].rstrip(","))
    else:
        assert fix["text"].startswith("add a node with")
        spec = world.workload().spec
        labels = {label: wanted[0] for label, wanted in spec.placement.require.items()}
        room = dict(amount.split() for amount in fix["text"].partition("room for ")[2].split(", "))
        world.add("new", labels, **room)
    world.advance(5)


def placed(world):
    return len({a.slot for a in world.live() if a.node and a.wanted})


def test_nodes_are_counted_per_cause_with_the_nearest_miss():
    world = Sandbox(0, settings={"rebalancer.room_moves": 0})
    for name, cpu in (("n1", 4), ("n2", 4), ("n3", 1), ("n4", 4)):
        world.add(name, {"disk": "ssd" if name != "n4" else "hdd"}, cpu=cpu)
    world.apply_on("n1", "big", resources={"cpu": 3.5})
    world.apply_on("n2", "small", resources={"cpu": 2.5})
    world.apply(replicas=2, resources={"cpu": 2}, placement={"require": {"disk": "ssd"}})
    room = about(why(world), "room")
    assert [(r["count"], r["cause"], r["nodes"]) for r in room["refused"]] == [
        (1, "label disk is not ssd", ["n4"]),
        (1, "needs cpu 2, 1 in all", ["n3"]),
        (2, "needs cpu 2, at most 1.5 free", ["n1", "n2"]),
    ]
    assert room["nearest"]["node"] == "n2"
    assert {"resource": "cpu", "asked": 2, "free": 1.5, "capacity": 4} in room["nearest"]["resources"]
    assert room["fixes"][0]["change"] == {"kind": "workload", "name": "default/web", "resources.cpu": 1.5}
    assert (room["count"], room["slots"]) == (2, ["0", "1"])


def crowded(seed):
    chance, world = random.Random(seed), Sandbox(0, without=["rebalancer"])
    for number in range(chance.randint(1, 4)):
        world.add(
            f"n{number}", {"zone": chance.choice("ab")}, cpu=chance.choice([2, 4]), gpu=chance.choice([0, 2])
        )
    for number, name in enumerate(list(world.view.nodes)):
        world.apply_on(name, f"other{number}", resources={"cpu": chance.choice([0.5, 1.7]), "memory": "3GiB"})
    for name in list(world.view.nodes):
        if chance.random() < 0.3:
            cordon(world, name)
    if seed % 4 == 0:
        world.tenant("default", limit={"cpu": 2})
    rules = [{}, {"require": {"zone": chance.choice("abc")}}, {"max_per_node": 1}]
    if seed % 7 == 0:
        one_a_node = {"placement": {"max_per_node": 1}} if seed % 2 else {"ports": {"http": {"host": 80}}}
        world.apply(replicas=5, **one_a_node)
        return world
    world.apply(
        replicas=chance.randint(1, 5),
        resources={"cpu": chance.choice([0.3, 1, 3]), "memory": chance.choice(["1GiB", "6GiB"])}
        | chance.choice([{}, {}, {"gpu": 0.6}, {"gpu": 3}]),
        placement=chance.choice(rules),
        ports={"http": {"host": 8080}} if seed % 3 == 0 else {},
    )
    return world


def test_following_any_one_fix_places_a_replica():
    followed = set()
    for seed in range(30):
        world = crowded(seed)
        before = placed(world)
        refusals = [f for f in why(world)["findings"] if f["topic"] in ("room", "limit")]
        assert len(refusals) == (before < world.workload().replicas), seed
        for finding in refusals:
            assert finding["fixes"], seed
            for fix in [fix for fix in finding["fixes"] if "; then " not in fix["text"]]:
                follow(world := crowded(seed), fix)
                assert placed(world) > before, (seed, fix)
                followed.add(" ".join(fix["text"].split()[:2]).partition(".")[0].rstrip("0123,"))
    assert followed == {
        *("lower resources", "remove placement", "raise placement", "remove ports"),
        *("raise limit", "uncordon n", "add a"),
    }


def test_a_limit_is_raised_for_all_that_wait_and_one_above_a_token_stays_private():
    world = Sandbox()
    world.tenant("media", limit={"cpu": 3})
    world.apply("secret-plan", tenant="media/vod", resources={"cpu": 2.25})
    world.apply(tenant="media/live", replicas=3, resources={"cpu": 1})
    confined = {"sees": lambda tenant: tenant == "media/live"}
    home = world.live("media/vod/secret-plan")[0]
    told = json.dumps([why(world, **confined), why(world, home.node, **confined)["history"]])
    told += json.dumps(top(case_of(world, **confined))["workloads"])
    assert "2.25" not in told and "secret-plan" not in told + json.dumps(why(world, home.node, **confined))
    for hidden in ("secret-plan", "secret-plam", home.id):
        with pytest.raises(NotFound) as error:
            why(world, hidden, **confined)
        assert "did you mean" not in str(error.value)
    (fix,) = about(why(world), "limit")["fixes"]
    follow(world, fix)
    assert world.status("media/live/web").healthy == 3


def test_a_pool_that_grows_and_then_is_at_its_max():
    world = Sandbox(0)
    world.provides = False
    world.pool(max=1)
    world.apply(resources={"cpu": 3})
    world.advance(10)
    assert about(why(world), "pool")["title"] == "pool fleet is adding 1 node for slot 0"
    world = Sandbox(0)
    world.pool(max=1)
    world.apply(replicas=2, resources={"cpu": 3})
    world.advance(10)
    room = about(why(world), "room")
    assert "Pool fleet is at its max of 1 node." in room["details"]
    follow(world, next(fix for fix in room["fixes"] if "pool" in fix["text"]))
    world.advance(10)
    assert placed(world) == 2


def test_a_providers_complaint_is_kept_from_a_confined_token():
    world = Sandbox(0)
    world.pool(max=1)
    failing = replace(world.view.pools["fleet"], failures=2, not_before=world.now + 60, reason="bad key k3y")
    world.do(lambda draft: draft.write("resize", "failed", staged("it failed"), failing))
    world.apply()
    assert "bad key k3y" in json.dumps(why(world))
    told = json.dumps(why(world, sees=lambda tenant: tenant == "default"))
    assert "has failed 2 times" in told and "k3y" not in told


def test_after_names_what_it_waits_for():
    world = Sandbox()
    world.apply(after=["db"])
    assert about(why(world), "after")["level"] == "problem"
    world.apply("db", resources={"cpu": 99})
    assert "`trimtab why db`" in about(why(world), "after")["details"][0]
    assert "can never be placed" in about(why(world, "db"), "room")["title"]


def test_a_pinned_slot_waits_for_its_node():
    world = Sandbox()
    world.apply(volumes={"data": "data"})
    home = world.live()[0].node
    assert "its data is on its node" in about(why(world), "rebalancer")["title"]
    lose(world, home)
    (fix,) = about(why(world), "lost")["fixes"]
    assert {"state", "lost", "pin", "restore"} == {
        finding["topic"] for finding in why(world, home)["findings"]
    }
    follow(world, fix)
    assert placed(world) == 1
    world.do(intents.remove_node, world.view.nodes[home])
    assert about(why(world), "pin")["fixes"][0]["command"] == "trimtab delete volume web --slot 0"


def test_a_crash_loop_shows_its_exit_and_last_lines_once():
    world = Sandbox()
    world.agent = lambda _: {
        "state": "failed",
        "exit_code": 3,
        "reason": "exited with 3",
        "last_lines": "a\nb\n",
    }
    world.apply(replicas=8)
    explanation = why(world)
    crash, back_off = explanation["findings"]
    assert (crash["count"], crash["exit_code"], crash["last_lines"]) == (8, 3, ["a", "b"])
    assert back_off["title"] == "8 replicas will be tried again in 1s"
    assert about(why(world, crash["allocations"][0]), "successor")
    world.agent = obey
    world.advance(2)
    world.advance(30)
    assert why(world)["level"] == "ok"


def test_a_rollout_says_what_it_waits_for():
    world = Sandbox()
    world.apply(replicas=3)
    world.advance(5)
    world.apply(replicas=3, env={"V": "2"}, update={"canary": 1})
    assert about(why(world), "rollout")["fixes"][0]["command"] == "trimtab promote web"
    world.apply(replicas=3, resources={"cpu": 5})
    room = about(why(world), "room")
    assert room["title"].startswith("version 3: ")
    follow(world, room["fixes"][0])
    for _ in range(10):
        world.advance(2)
    assert [a.resources["cpu"] for a in world.live()] == [4, 4, 4]


def test_a_rollback_shows_how_the_abandoned_version_failed():
    world = Sandbox()
    world.apply()
    world.advance(5)
    crash = {"state": "failed", "exit_code": 2, "reason": "exited with 2", "last_lines": "bad flag"}
    world.agent = lambda a: crash if (a.version, a.state) == (2, "starting") else obey(a)
    world.apply(env={"V": "2"})
    rollback = about(why(world), "rollback")
    assert (rollback["exit_code"], rollback["last_lines"]) == (2, ["bad flag"])


def test_restarts_inside_an_allocation_are_a_loop_until_it_has_stayed_up():
    world = Sandbox()
    world.apply()
    world.report(
        world.live()[0], state="running", restarts=4, exit_code=9, reason="restarting: exited with 9"
    )
    assert about(why(world), "crash")["title"] == "slot 0 keeps restarting: exited with 9"
    world.report(world.live()[0], state="running", healthy=True, restarts=4)
    world.advance(61)
    explanation = why(world)
    assert explanation["level"] == "ok" and "restart" in [each["kind"] for each in explanation["history"]]


def test_a_stuck_drain_is_explained_from_its_node_and_its_id():
    world = Sandbox(2)
    world.apply_on("n1", "web", resources={"cpu": 3})
    cordon(world, "n2")
    drain = world.drain("n1")
    room = about(why(world, drain[:6]), "room")
    assert room == about(why(world, "n1"), "room")
    assert [fix["command"] for fix in room["fixes"]] == ["trimtab node uncordon n2", None]
    follow(world, room["fixes"][0])
    world.advance(30)
    assert why(world, drain)["level"] == "ok"


def test_running_work_tells_of_its_moves_and_of_the_rebalancer():
    world = Sandbox(2)
    for name in ("web", "api"):
        world.apply_on("n1", name)
    hot = NodeStats(node="n1", time=0, usage=Usage(cpu=3.8))
    assert "may move slot 0" in about(why(world, stats_of={"n1": hot}.get), "rebalancer")["title"]
    world.run_with({"web": 1.9, "api": 1.9}, 30)
    (move,) = world.operations("move")
    explanation = why(world, move.workload, trace_url=lambda _: "link")
    assert move.reason in about(explanation, "placement")["details"][0]
    assert "rests" in about(explanation, "rebalancer")["title"]
    assert [each["kind"] for each in explanation["history"]] == ["version", "start", "move"]
    assert (explanation["history"][-1]["id"], explanation["history"][-1]["trace_url"]) == (move.id, "link")


def test_an_emergency_comes_first():
    world = Sandbox()
    world.apply()
    flag = Flag(name="emergency", reason="3 of 3 nodes fell silent", since=world.now)
    world.change(lambda draft: draft.write("emergency", "running", staged(flag.reason), flag))
    assert why(world)["findings"][0]["details"] == [flag.reason]


def test_many_replicas_make_a_short_answer():
    world = Sandbox(20)
    world.apply(replicas=300, resources={"cpu": 0.5})
    explanation = why(world)
    assert (about(explanation, "room")["count"], about(explanation, "placement")["count"]) == (140, 160)
    assert len(in_words(explanation)) < 35


def test_names_that_collide_or_are_mistyped():
    world = Sandbox()
    world.apply("n1")
    assert (why(world, "n1")["kind"], why(world, "n1", "node")["kind"]) == ("workload", "node")
    world.apply(tenant="a")
    world.apply(tenant="b")
    with pytest.raises(BadInput, match="a/web or b/web"):
        why(world)
    with pytest.raises(NotFound, match="did you mean 'web'"):
        why(world, "wbe")


def test_top_sorts_by_load_and_does_not_count_silence_as_idleness():
    world = Sandbox()
    world.apply(replicas=3, resources={"cpu": 1, "memory": "1GiB"})
    stats = {
        a.node: NodeStats(node=a.node, time=0, usage=usage, allocations={a.id: usage})
        for a, usage in zip(world.live(), (Usage(1, GiB), Usage(2, GiB)), strict=False)
    }
    loads = top(case_of(world, stats_of=stats.get))
    assert [node["load"] for node in loads["nodes"]] == [0.5, 0.25, None]
    assert (loads["workloads"][0]["load"], loads["workloads"][0]["booked"]["cpu"]) == (1.5, 3)
    limited = top(case_of(world, stats_of=stats.get), 1)
    assert (limited["nodes"], limited["node_count"], limited["used"]["cpu"]) == (loads["nodes"][:1], 3, 3)
    assert top(case_of(Sandbox(0)))["capacity"] == {}


def test_top_does_not_say_no_stats_of_work_that_books_nothing():
    world = Sandbox(1)
    world.apply(resources={"cpu": 0, "memory": 0})
    (replica,) = world.live()
    stats = NodeStats(node=replica.node, time=0, usage=Usage(1, GiB), allocations={replica.id: Usage(1, GiB)})
    assert _gauge(top(case_of(world, stats_of=lambda _: stats))["workloads"][0]) == "-"
    assert _gauge(top(case_of(world))["workloads"][0]) == "no stats"


def test_the_reason_for_a_node_outlasts_what_its_agent_says():
    world = Sandbox()
    world.apply()
    chosen = world.live()[0].reason
    for note in ("downloading app.tgz: 1MiB", "restarted: exit code 1"):
        world.report(world.live()[0], state="running", healthy=True, reason=note)
        assert world.live()[0].reason == note
        assert chosen in about(why(world), "placement")["details"][0]


def test_an_ancestors_totals_are_told_only_to_those_who_see_it():
    world = Sandbox()
    world.tenant("a", limit={"cpu": 3})
    for tenant in ("a/x", "a/y"):
        world.apply(tenant=tenant, replicas=2, resources={"cpu": 1})
    assert "holds 3 of 3" in about(why(world, "a/y/web"), "limit")["title"]
    confined = why(world, "a/y/web", sees=lambda tenant: tenant == "a/y")
    assert about(confined, "limit") and "3 of 3" not in json.dumps(confined)


def test_a_mistyped_connect_target_is_pointed_out():
    world = Sandbox()
    world.apply("store", ports=["db"])
    world.apply(connect={"db": "stor"})
    assert "did you mean 'store'" in about(why(world), "connect")["title"]
