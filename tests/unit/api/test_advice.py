"""What `advise` makes of a cluster in memory and a history that is given."""

import asyncio
import random
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from tests.support.world import GiB, Sandbox, spec
from trimtab.model.errors import Unavailable
from trimtab.model.names import within
from trimtab.model.records import Booking, replace
from trimtab.placement import node_count
from trimtab.usage.estimator import Estimator, Step
from trimtab.usage.notes import StoredMark
from trimtab_services.api.advice import desk, subjects
from trimtab_services.api.advice.patch import patch_for, rounded_up
from trimtab_services.api.advice.subjects import Records
from trimtab_services.api.advice.survey import advice_on
from trimtab_services.cli.commands.advise import say_advice

MiB, HOUR, DAY = 2**20, 3600, 86400
BIG = {"cpu": 1, "memory": "4GiB"}


def advise(world, usage, days=8, marks=(), only=None, scope=None, measured_s=HOUR):
    """`usage` has cores and MiB, by name or by name and slot. The history begins at the world's time."""

    def steps(wanted):
        name = wanted.workload.removeprefix("default/")
        if not (used := usage.get((name, wanted.slot)) or usage.get(name)):
            return []
        cpu, memory = used[0], used[1] * MiB
        starts = (world.now + hour * HOUR for hour in range(round(days * 24)))
        return [Step(start, HOUR, measured_s, cpu, cpu, memory, memory) for start in starts]

    records = Records(world.view, lambda tenant: not scope or within(tenant, scope))
    chosen, _ = records.subjects(only and f"default/{only}")
    return advice_on(records, chosen, steps, {"default/web": marks}, world.settings, world.now + days * DAY)


def one(world, cpu, memory, **more):
    [row] = advise(world, {"web": (cpu, memory)}, only="web", **more)["workloads"]
    return row


def codes(row):
    return {each["code"].removeprefix("advice_") for each in row["remarks"]}


def mark(kind, at, version=1):
    return StoredMark(at, kind, "default/web", "0", "n1", None, version, None, "", "", "")


def test_an_over_booked_workload_frees_nodes_and_its_patch_settles_it():
    world = Sandbox()
    world.apply(replicas=6, resources=BIG)
    advice = advise(world, {"web": (0.2, 500)})
    [row] = advice["workloads"]
    assert (row["action"], row["confidence"], row["frees_nodes"]) == ("shrink", "high", 2)
    assert 0.2 < row["advised"]["cpu"] < 0.3 and 500 * MiB < row["advised"]["memory"] < 700 * MiB
    assert row["frees"]["memory"] == advice["frees"]["memory"] == 6 * (4 * GiB - row["advised"]["memory"])
    assert advice["nodes"] == {"present": 3, "as_booked": 3, "as_advised": 1, "complete": True}
    world.apply(replicas=6, **YAML(typ="safe").load(row["patch"]))
    world.advance(60)
    after = one(world, 0.2, 500)
    assert (after["action"], after["patch"], after["booked"]) == ("keep", None, row["advised"])
    assert after["confidence"] == "high" and not any(after["frees"].values())


def test_little_history_grows_a_booking_but_never_shrinks_one():
    world = Sandbox(nodes=1)
    world.apply(replicas=4, resources={"cpu": 1, "memory": "1GiB"})
    row = one(world, 0.1, 100, days=0.1)
    assert (row["action"], row["confidence"], row["patch"]) == ("wait", "low", None)
    assert row["estimate"]["memory"] < 200 * MiB and row["advised"] == row["booked"]
    row = one(world, 0.1, 3000, days=0.1)
    assert (row["action"], row["advised"]["cpu"], row["frees_nodes"]) == ("grow", 1, -1)
    [row] = advise(world, {})["workloads"]
    assert (row["action"], row["confidence"], row["estimate"]) == ("unknown", "none", {})


@pytest.mark.parametrize(
    ("fields", "action", "memory", "code"),
    [
        ({"limits": {"memory": "1500MiB"}}, "capped", 1500 * MiB, "at_limit"),
        ({"limits": {"memory": "1GiB"}}, "capped", GiB, "at_limit"),
        ({"rightsize": {"memory": {"max": "2GiB"}}}, "capped", GiB, "at_max"),
        ({"autoscale": {"max": 3, "memory": 0.8}}, "keep", GiB, "autoscaled"),
        ({}, "capped", 8 * GiB, "no_node_so_large"),
    ],
)
def test_bounds_hold(fields, action, memory, code):
    world = Sandbox()
    world.apply(resources={"cpu": 1, "memory": "1GiB"}, **fields)
    row = one(world, 0.9, 9000)
    assert (row["action"], row["advised"]["memory"]) == (action, memory)
    assert codes(row) - {"history", "automatic"} == {code}


def test_the_largest_slot_decides_unless_rightsize_books_each():
    world, usage = Sandbox(), {"web": (0.1, 100), ("web", "b"): (0.1, 1000)}
    world.apply(slots=["a", "b"], resources=BIG)
    [row] = advise(world, usage)["workloads"]
    assert row["advised"]["memory"] > 1000 * MiB and "slots_differ" in codes(row)
    assert [each["slot"] for each in row["slots"]] == ["b", "a"]
    world.apply(slots=["a", "b"], resources=BIG, rightsize={"cpu": False, "memory": {"min": "2GiB"}})
    [row] = advise(world, usage)["workloads"]
    assert row["automatic"] == ["memory"] and "at_min" in codes(row)
    assert row["frees"]["memory"] == 0
    fields = {"tenant": "default", "workload": "web", "uid": world.workload().uid, "slot": "b"}
    world.view.bookings["b"] = Booking(wanted={"memory": 5 * GiB}, held="no room", held_code="held", **fields)
    [row] = advise(world, usage)["workloads"]
    assert (row["action"], row["frees"]["memory"]) == ("grow", -GiB) and "held" in codes(row)
    assert YAML(typ="safe").load(row["patch"])["resources"] == {
        "cpu": row["advised"]["cpu"],
        "memory": "4GiB",
    }


def test_a_kill_grows_the_booking_once():
    world = Sandbox()
    world.apply(resources={"memory": "1GiB"}, limits={"memory": "1GiB"})
    kills = [mark("oom", world.now - 1), mark("oom", world.now + DAY)]
    row = one(world, 0.07, 100, marks=kills)
    assert (row["action"], row["oom_kills"], row["confidence"], row["patch"]) == ("capped", 1, "medium", None)
    world.apply(resources={"memory": "1GiB"}, limits={"memory": "4GiB"})
    assert one(world, 0.07, 100, marks=kills)["action"] == "keep"
    world.apply(resources={"memory": "1GiB"})
    kills.append(mark("oom", world.now + DAY, version=3))
    row = one(world, 0.07, 100, marks=kills)
    assert (row["action"], row["advised"]["memory"]) == ("grow", 1280 * MiB)
    world.apply(**YAML(typ="safe").load(row["patch"]))
    assert one(world, 0.07, 100, marks=kills)["action"] == "keep"
    # It was killed before anything was measured.
    [row] = advise(world, {}, marks=[mark("oom", world.now, version=4)])["workloads"]
    assert (row["action"], row["advised"]["memory"]) == ("grow", 1600 * MiB)


def test_a_new_program_makes_it_less_sure():
    world = Sandbox()
    world.apply(resources=BIG)
    world.apply(resources=BIG, command=["other"])
    assert one(world, 0.1, 100)["confidence"] == "high"
    key = f"{world.workload().uid}/2"
    world.view.versions[key] = replace(world.view.versions[key], created_at=world.now + 7 * DAY)
    row = one(world, 0.1, 100)
    assert row["confidence"] == "medium" and "new_version" in codes(row)


def test_the_step_that_it_shares_with_a_deleted_namesake_is_left_out():
    world = Sandbox()
    world.apply()
    world.now -= 1
    assert one(world, 1, 1000, days=1 / 24)["action"] == "grow"
    assert one(world, 1, 1000, days=1 / 24, marks=[mark("delete", world.now)])["action"] == "unknown"


def test_work_that_does_not_run_now_is_advised_on_and_frees_nothing():
    world = Sandbox()
    world.apply(replicas=0, resources=BIG, ports=["http"], autoscale={"min": 0, "max": 2, "requests": 5})
    row = one(world, 0.1, 100)
    assert row["patch"] and "not_running" in codes(row) and row["frees"] == {"cpu": 0, "memory": 0}


def test_a_short_job_shrinks_after_enough_runs():
    world = Sandbox()
    world.apply(type="batch", parameters={}, resources=BIG)
    assert one(world, 0.1, 100, measured_s=60, days=1)["action"] == "wait"
    row = one(world, 0.1, 100, measured_s=60, days=4)
    assert (row["action"], row["confidence"]) == ("shrink", "medium")


def test_a_system_workload_frees_room_on_every_node():
    world = Sandbox(nodes=2)
    world.apply(type="system", resources=BIG)
    world.apply("other", replicas=2, resources={"memory": "3GiB"})
    row = one(world, 0.1, 100)
    assert (row["replicas"], row["frees_nodes"]) == (2, 1)


@pytest.mark.parametrize(
    ("fields", "needed"),
    [
        ({}, 1),
        ({"placement": {"max_per_node": 3}}, 2),
        ({"disruption": {"move": "never"}}, 3),
        ({"volumes": {"data": "data"}}, 3),
    ],
)
def test_nodes_are_counted_within_the_rules(fields, needed):
    world = Sandbox()
    world.apply(replicas=6, resources=BIG, **fields)
    assert advise(world, {"web": (0.1, 100)})["nodes"]["as_advised"] == needed


def test_nodes_that_differ_are_packed_as_they_are():
    world = Sandbox(nodes=0)
    for name, memory in (("large", "8GiB"), ("small", "4GiB"), ("other", "4100MiB")):
        world.add(name, memory=memory)
    world.add("ssd", {"disk": "ssd"})
    world.apply("db", placement={"require": {"disk": "ssd"}}, resources={"memory": "8GiB"})
    world.apply(replicas=4, resources=BIG)
    assert advise(world, {"web": (0.5, 2200)})["nodes"] == {
        "present": 4, "as_booked": 4, "as_advised": 3, "complete": True
    }  # fmt: skip
    assert advise(world, {"web": (0.5, 100)})["nodes"]["as_advised"] == 2


def test_a_tenants_advice_is_the_same_whatever_others_run():
    world, usage = Sandbox(), {"shop/web": (0.1, 100), "rival/db": (0.1, 100)}
    world.apply(tenant="shop", replicas=3, resources=BIG)
    alone = advise(world, usage, scope="shop")
    world.apply("db", tenant="rival", replicas=3, resources=BIG, placement={"require": {"a": "b"}})
    world.apply("cache", tenant="rival", replicas=3, resources=BIG, disruption={"move": "never"})
    assert advise(world, usage, scope="shop") | {"made_at": 0} == alone | {"made_at": 0}
    assert len(advise(world, usage)["workloads"]) == 3


def test_beyond_its_limits_it_says_so_and_shrinks_nothing_unread(monkeypatch):
    monkeypatch.setattr(subjects, "MOST_SLOTS", 4)
    monkeypatch.setattr(subjects, "MOST_WORKLOADS", 2)
    monkeypatch.setattr(node_count, "_NODES_A_PART", 1)
    world = Sandbox()
    for name, replicas in (("web", 4), ("api", 1), ("idle", 0)):
        world.apply(name, replicas=replicas, resources=BIG)
    api, web = advise(world, {"web": (0.1, 100), "api": (0.1, 100)})["workloads"]
    assert (api["action"], web["action"]) == ("shrink", "wait") and "some_slots" in codes(web)
    assert one(world, 0.1, 100)["action"] == "shrink"
    counter = node_count.NodeCounter(Records(world.view, bool))
    assert counter.needed({}, lambda: True) == {
        "present": 3,
        "as_booked": 3,
        "as_advised": 3,
        "complete": False,
    }


def test_patches_read_well_lose_nothing_and_are_not_advised_away():
    chance, settings = random.Random(1), Sandbox(nodes=0).settings.rightsize
    for _ in range(300):
        estimator, cpu, memory = Estimator(settings), 10 ** chance.uniform(-3, 2), 2 ** chance.uniform(20, 40)
        estimator.add_step(Step(0, DAY, DAY, cpu, cpu, memory, memory))
        booked = {name: rounded_up(name, estimator.wish(name)) for name in ("cpu", "memory")}
        assert all(n >= estimator.wish(name) and not estimator.change(name, n) for name, n in booked.items())
        booked |= {"gpu": 0.5, "disk": GiB + 1, "yes": 2}
        assert spec(**YAML(typ="safe").load(patch_for(booked))).resources == booked
    assert patch_for({"cpu": rounded_up("cpu", 0.241), "memory": rounded_up("memory", 250 * MiB)}) == (
        "resources: {cpu: 0.25, memory: 256MiB}"
    )


@pytest.mark.wording
def test_the_table_has_the_change_the_nodes_and_the_patch(capsys):
    world = Sandbox()
    world.apply(replicas=6, resources=BIG)
    advice = advise(world, {"web": (0.2, 500)})
    say_advice(advice, in_full=False)
    said = capsys.readouterr().out
    assert "4GiB -> " in said and "need 3 nodes as booked, and 1 as advised" in said
    assert said.endswith(f"# web\n{advice['workloads'][0]['patch']}\n")


async def test_one_advice_is_made_at_a_time_and_the_queue_is_shared_and_bounded(monkeypatch):
    world, made, go = Sandbox(nodes=0), [], asyncio.Event()

    async def survey(reader, settings, records, only):
        made.append(only)
        await go.wait()
        return {"number": len(made)}

    monkeypatch.setattr(desk, "survey", survey)
    runtime = SimpleNamespace(view=world.view, settings=world.settings, ledger=SimpleNamespace(primary=None))
    asked, caller = desk.Desk(SimpleNamespace(runtime=runtime)), SimpleNamespace(sees=bool)

    async def begin(scope, name):
        task = asyncio.create_task(asked.fresh(caller, desk.Question(scope, name)))
        await asyncio.sleep(0.001)
        return task

    same = [await begin("shop", "0") for _ in range(3)]
    rest = [await begin("shop", str(number)) for number in range(1, 8)]
    with pytest.raises(Unavailable):
        await (await begin("shop", "too many"))
    rest.append(await begin("other", "0"))
    assert made == ["0"]
    go.set()
    assert [each["number"] for each in await asyncio.gather(*same, *rest)] == [1, 2, *range(2, 11)]
    assert await asked.recent(caller, desk.Question("shop", "0")) == {"number": 2}


def test_an_edge_is_kept_and_takes_work_like_any_node():
    world = Sandbox(2)
    world.join("edge", {"cpu": 4, "memory": 8 * GiB}, {}, edge_ports={"http": 80})
    world.apply(replicas=6, resources=BIG)
    assert advise(world, {"web": (0.2, 500)})["nodes"]["as_advised"] == 1


def test_it_advises_no_more_than_the_tenants_limit_leaves():
    world = Sandbox()
    world.tenant("default", limit={"memory": "4GiB"})
    world.apply("other", resources={"memory": "1GiB"})
    world.apply(replicas=2, resources={"cpu": 1, "memory": "1GiB"})
    row = one(world, 0.9, 2000)
    assert (row["action"], row["advised"]["memory"]) == ("capped", 1536 * MiB) and "over_limit" in codes(row)
    assert one(world, 0.9, 1200)["action"] == "grow"
