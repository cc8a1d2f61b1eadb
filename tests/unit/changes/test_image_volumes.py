"""The ledger learns of an image's volumes from an agent, and then treats them as declared ones."""

import pytest
from pydantic import ValidationError

from tests.support.reasons import gives
from tests.support.world import Sandbox, spec
from tests.unit.api.test_snapshot import replay
from tests.unit.changes.test_acceptance import accept, holdings_of, put_in_doubt
from tests.unit.cli.test_import import imported
from tests.unit.queries.test_volumes import the_volume
from trimtab.changes import intents, versions
from trimtab.changes.volumes import delete_volume, volumes_deleted
from trimtab.model.errors import Conflict
from trimtab.model.names import check_dotted_name
from trimtab.model.reasons import Why
from trimtab.model.spec.image_volumes import image_volume_name
from trimtab.queries import volumes
from trimtab.queries.mobility import why_it_stays
from trimtab.simulation.world import obey
from trimtab_services.api.plan.steps import workload_steps
from trimtab_services.registrar.assignments import assignment_for
from trimtab_services.scaler.pools.layout import may_move

DATA = "image.data"
KEY = "default/web/0"


class Engines(Sandbox):
    """Images called `db` have a VOLUME at /data. Agents start on it only once it is recorded."""

    def __init__(self):
        super().__init__(nodes=0)
        for name in ("n1", "n2", "n3"):
            self.join(name, {"cpu": 4, "memory": 2**33}, features=["containers"])
        self.agent, self.ran_on_data = self.with_engine, set()
        self.settle()

    def with_engine(self, allocation):
        own = self.view.spec_of(allocation)
        names = [DATA] if own.image.startswith("db") and not own.scratch else []
        if allocation.state == "starting" and names:
            if not allocation.image_volumes:
                return {"state": "starting", "image_volumes": names}
            sharers = [
                a for a in self.live() if a.slot == allocation.slot and a.started_at and a.image_volumes
            ]
            assert not sharers
            self.ran_on_data.add(allocation.node)
        return obey(allocation) | {"image_volumes": names}

    def with_released_agents(self, node, **fields):
        self.agent = obey
        self.apply_on(node, "web", **fields)
        self.agent = self.with_engine

    def upgrade_agent_of(self, allocation):
        self.report(allocation, state="running", healthy=True, image_volumes=[DATA])
        self.settle()

    def roll(self, **fields):
        self.apply(**fields)
        self.advance(60)
        assert self.status().status == "steady"
        return self.operations("replace")[-1]


@pytest.fixture
def world():
    return Engines()


def test_the_slot_is_pinned_and_its_node_told_so(world):
    world.apply_on("n2", "web", image="db")
    (replica,), volume = world.live(), the_volume(world)
    assert (volume.node, volume.names, volume.used) == ("n2", (DATA,), (DATA,))
    assert assignment_for(world.view, "n2", world.settings).tasks[0].image_volumes == [DATA]
    assert why_it_stays(world.view, replica) == "its data is on its node"
    assert not may_move(world.view, replica)
    with pytest.raises(Conflict, match="its data is on n2"):
        world.move(replica)
    with pytest.raises(Conflict, match="running on its volume"):
        world.do(delete_volume, volume)


@pytest.mark.parametrize("fields", [{"image": "web"}, {"image": "db", "scratch": ["/data"]}])
def test_an_image_with_nothing_to_keep_moves_and_costs_no_write(world, fields):
    changes = []
    world.view.listeners.append(lambda old, new: changes.append(getattr(new, "state", None)))
    world.apply(**fields)
    assert list(filter(None, changes)) == ["pending", "starting", "running"] and not world.view.volumes
    world.move(world.live()[0], "n3")
    world.advance(60)
    assert world.homes() == {"n3": 1}


@pytest.mark.parametrize("disruption", [{}, {"move": "start-first"}])
def test_an_update_stops_first_on_the_same_node_as_its_plan_says(world, disruption):
    world.apply_on("n2", "web", image="db:1")
    old = world.workload()
    _, new = world.change(lambda d: versions.apply_workload(d, spec(image="db:2", disruption=disruption)))
    assert "stopping first" in workload_steps(world.view, old, new)[0][0]
    assert world.roll(image="db:2", disruption=disruption).stop_first
    assert world.ran_on_data == {"n2"}


def test_canaries_take_the_place_of_replicas(world):
    world.apply(image="db:1", replicas=2)
    world.apply(image="db:2", replicas=2, update={"canary": 1})
    world.advance(60)
    assert sorted(a.version for a in world.live()) == [1, 2]


def test_no_canary_is_put_beside_a_replacement_that_has_yet_to_start(world):
    world.apply(image="db:1")
    world.agent = lambda allocation: None
    world.apply(image="db:2")
    world.apply(image="db:3", update={"canary": 1})
    assert not any(a.canary for a in world.live())
    world.agent = world.with_engine
    world.advance(60)
    assert [(a.version, a.healthy) for a in world.live()] == [(3, True)]


def test_a_snapshot_is_pinned_too(world):
    world.apply_on("n2", "web", image="db", disruption={"move": "start-first", "max_unavailable": 0})
    _, simulation, _ = replay(world)
    assert the_volume(simulation.world).node == "n2"


def test_a_compose_tmpfs_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """services: {a: {image: a, tmpfs: ["/data:size=1m", /dev/shm, /data, /v],
        volumes: [{type: tmpfs, target: /cache}, /v]}}"""
    assert imported(text)[0]["a"]["scratch"] == ["/cache", "/data"]


@pytest.mark.parametrize("without", [{"image": "web"}, {"image": "db", "scratch": ["/data"]}])
def test_a_version_without_it_is_free_and_a_rollback_finds_the_data_again(world, without):
    world.apply_on("n2", "web", image="db")
    world.roll(**without)
    assert volumes.user_of(world.view, the_volume(world)) is None
    if world.homes() != {"n3": 1}:
        world.move(world.live()[0], "n3")
        world.advance(60)
    world.do(intents.cordon_node, world.view.nodes["n2"])
    world.do(versions.roll_back, world.workload())
    world.advance(10)
    assert [(a.node, a.version) for a in world.live()] == [("n3", 2)]
    world.do(intents.uncordon_node, world.view.nodes["n2"])
    world.advance(60)
    assert [(a.node, a.version) for a in world.live()] == [("n2", 3)]
    assert world.ran_on_data == {"n2"}


def test_with_no_gap_allowed_it_says_why_and_scratch_ends_the_wait(world):
    never_down = {"disruption": {"max_unavailable": 0}}
    world.apply(image="db:1", **never_down)
    world.apply(image="db:2", **never_down)
    world.advance(10)
    assert gives(world.status().reason, Why.image_keeps_data)
    assert not world.roll(image="db:2", scratch=["/data"], **never_down).stop_first


def test_it_outlasts_a_failure_scaling_a_drain_and_its_workload(world):
    world.apply_on("n3", "web", image="db")
    world.exit(world.live()[0])
    world.advance(60)
    world.apply(image="db", replicas=0)
    world.apply(image="db")
    drain = world.drain("n3", 30)
    assert "pinned here by their data" in world.view.operations[drain].progress
    world.advance(60)
    assert "its data is on n3" in world.live()[0].reason
    world.do(intents.delete_workload, world.workload())
    world.advance(3 * 86400)
    world.do(intents.uncordon_node, world.view.nodes["n3"])
    world.apply(image="db:2")
    assert world.live()[0].healthy and world.ran_on_data == {"n3"}


def test_it_waits_for_a_lost_node_and_is_pinned_still_when_adopted(world):
    world.apply_on("n2", "web", image="db")
    (replica,) = world.live()
    world.lose("n2")
    world.advance(600)
    assert world.live()[0].reason == Why.predecessor_on_lost_node(node="n2")
    world.come_back("n2", replica)
    (adopted,) = world.live()
    assert adopted.adopts == replica.id and volumes.pins(world.view, adopted)


def test_a_replica_that_was_lost_or_stopped_before_it_was_recorded_pins_nothing(world):
    world.agent = lambda allocation: None
    world.apply_on("n1", "web", image="db")
    (first,) = world.live()
    world.apply(image="db", replicas=0)
    world.report(first, state="stopped", image_volumes=[DATA])
    world.apply_on("n2", "web", image="db")
    world.lose("n2")
    world.settle()
    assert not world.view.volumes and world.live()[0].node


@pytest.mark.parametrize("first", [0, 1])
def test_of_two_that_pull_at_once_in_one_slot_only_one_gets_the_data(world, first):
    world.agent = lambda allocation: None
    world.apply_on("n1", "web", image="db")
    world.drain("n1")
    winner = sorted(world.live(), key=lambda a: a.node)[first]
    world.report(winner, state="starting", image_volumes=[DATA])
    world.agent = world.with_engine
    world.advance(60)
    assert [a.id for a in world.live()] == [winner.id] and world.ran_on_data == {winner.node}


def test_a_replica_from_before_the_upgrade_is_pinned_without_a_restart(world):
    world.with_released_agents("n2", image="db")
    (replica,) = world.live()
    world.upgrade_agent_of(replica)
    world.advance(60)
    assert [a.id for a in world.live()] == [replica.id] and the_volume(world).node == "n2"


def test_its_data_counts_before_an_idle_volume_elsewhere_and_before_a_move_under_way(world):
    world.with_released_agents("n1", image="db", volumes={"old": "/old"})
    world.agent = obey
    world.do(intents.delete_workload, world.workload())
    world.with_released_agents("n2", image="db")
    (replica,) = world.live()
    world.agent = lambda allocation: None
    world.move(replica, "n3")
    world.upgrade_agent_of(replica)
    world.agent = world.with_engine
    world.advance(60)
    assert [a.id for a in world.live()] == [replica.id] and the_volume(world).node == "n2"


def test_a_volume_that_is_being_deleted_is_not_started_on(world):
    world.apply_on("n1", "web", image="db")
    world.roll(image="web")
    world.do(delete_volume, the_volume(world))
    world.ran_on_data.clear()
    world.apply(image="db")
    world.advance(10)
    assert not world.ran_on_data
    world.do(volumes_deleted, "n1", [KEY])
    world.advance(60)
    assert [a.image_volumes for a in world.live()] == [(DATA,)]


@pytest.mark.parametrize(("state", "home"), [("running", "n2"), ("starting", "n3")])
def test_a_restored_ledger_pins_it_where_it_has_run_or_else_where_the_directory_is(state, home):
    real, old = Engines(), Engines()
    real.apply_on("n2", "web", image="db")
    old.with_released_agents("n1", image="db")
    fleet = holdings_of(real)
    (held,) = fleet["n2"].tasks
    held.status = held.status.model_copy(update={"state": state, "image_volumes": [DATA]})
    fleet["n3"].volumes[KEY] = [DATA]
    for holdings in fleet.values():
        holdings.facts.features = ["containers"]
    put_in_doubt(old)
    accept(old, fleet)
    old.advance(60)
    assert old.homes() == {home: 1} and the_volume(old).node == home


def test_every_path_has_a_name_of_its_own():
    paths = ["/a/b", "/a.b", "/a b", "/a_b", "/é", "/.", "/" + "x" * 200, "/" + "x" * 201]
    assert len({check_dotted_name(image_volume_name(path)) for path in paths}) == len(paths)
    assert image_volume_name("/var/lib/mysql") == "image.var.lib.mysql"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scratch": ["/data"], "image": None}, "needs an image"),
        ({"scratch": ["data"]}, "beginning with /"),
        ({"scratch": ["/"]}, "below"),
        ({"scratch": ["/data", "/data/"]}, "something else is at /data"),
        ({"scratch": ["/data"], "volumes": {"data": "/data"}}, "something else is at /data"),
        ({"scratch": ["/data"], "mounts": [{"from": "/srv", "at": "/data"}]}, "something else is at /data"),
    ],
)
def test_scratch_is_refused_where_it_means_nothing(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        spec(**{"image": "db"} | fields)


def test_scratch_changes_the_template_only_when_it_is_set():
    assert spec(image="db", scratch=[]).template_digest() == "dc7dd654101c"
    assert spec(image="db", scratch=["/data"]).template_digest() != "dc7dd654101c"
