"""Owners, pruning and deleting by file."""

import pytest

from tests.support.jobs import JobsSandbox
from tests.support.world import spec
from trimtab.changes import ownership, versions
from trimtab.ledger.draft import Draft
from trimtab.ledger.transaction import Refused
from trimtab.model.errors import Conflict, Denied
from trimtab.model.reasons import Why
from trimtab.model.records import Token
from trimtab.model.spec.pool import PoolSpec
from trimtab.model.spec.tenant import TenantSpec
from trimtab_services.api.admission.deletion import delete_documents
from trimtab_services.api.admission.pruning import Pruning, cautions
from trimtab_services.api.admission.submission import Submission
from trimtab_services.api.http.access import Caller
from trimtab_services.api.plan.planning import make_plan

ADMIN = Caller(None, "")
TEAM = Caller(Token(id="t", name="t", digest="", role="write", scope="team", created_at=0), "")
TENANT = TenantSpec(name="team")
WEB, DB = spec("web"), spec("db", volumes={"data": {"at": "data"}})


def pool(**fields):
    node = {"resources": {"cpu": 4, "memory": "8GiB"}}
    return PoolSpec.model_validate({"name": "fleet", "min": 1, "max": 3, "node": node, **fields})


class Git(JobsSandbox):
    def request(self, *documents, owner="shop", prune=False, named=(), force=False, caller=ADMIN):
        pruning = Pruning.begin(self.view, owner, named) if prune else None
        return Submission(caller, list(documents), {}, force, owner, pruning)

    def push(self, *documents, **options):
        """Returns what was pruned."""
        results = self.do(self.request(*documents, **options).apply)
        self.advance(30)
        return [record.spec.id for change, record in results if change == "deleted"]

    def plan(self, *documents, **options):
        preview = self.request(*documents, **options).preview
        return make_plan(self.settings, self.view.records(), self.now, preview)["documents"]

    def owned(self, owner="shop"):
        return [record.spec.id for record in ownership.owned(self.view, owner)]


@pytest.fixture
def world():
    return Git(without=["rebalancer"])


@pytest.fixture
def bare():
    return Git(nodes=0, without=["rebalancer"])


def test_an_owner_outlasts_every_other_change(world):
    world.push(WEB, pool(), TENANT)
    world.push(spec(env={"V": "2"}), pool(max=4), TenantSpec(name="team", weight=2), owner=None)
    world.do(versions.scale_workload, world.workload(), 3)
    world.do(versions.restart_workload, world.workload())
    world.advance(60)
    world.do(versions.roll_back, world.workload(), 1)
    assert world.workload().version == 4
    assert world.owned() == ["default/web", "pool fleet", "tenant team"]


@pytest.mark.parametrize("document", [WEB, pool(), TENANT])
def test_the_unowned_is_taken_on_and_anothers_needs_force(world, document):
    world.push(document, owner=None)
    replicas = [a.id for a in world.live()]
    assert [each["field"] for each in world.plan(document)[0]["diff"]] == ["owner"]
    world.push(document)
    with pytest.raises(Conflict):
        world.push(spec("new"), document, owner="blog")
    assert (world.owned(), world.owned("blog")) == ([document.id], [])
    world.push(document, owner="blog", force=True)
    assert (world.owned(), world.owned("blog")) == ([], [document.id])
    assert [a.id for a in world.live()] == replicas


def test_pruning_takes_only_the_owners_documents_and_no_data(world):
    inside = spec("inside", tenant="team")
    world.push(WEB, DB, TENANT)
    world.push(spec("theirs"), owner="blog")
    world.push(inside, owner=None)
    assert world.push(WEB) == []
    planned = world.plan(WEB, prune=True)
    assert [(d["name"], d["change"]) for d in planned[1:]] == [("db", "deleted"), ("team", "deleted")]
    assert world.push(WEB, prune=True, force=True) == ["default/db", "tenant team"]
    assert set(world.view.workloads) == {"default/web", "default/theirs", "team/inside"}
    assert not world.live("db")
    assert not world.view.tenants
    assert [volume.deleting for volume in world.view.volumes.values()] == [False]


def test_runs_go_with_their_workload_and_never_alone(world):
    job = spec("job", type="batch", parameters={"A": {"default": "1"}})
    world.push(WEB, job)
    world.dispatch()
    assert world.push(WEB, job, prune=True) == []
    assert world.states() == ["running"]
    assert world.push(WEB, prune=True) == ["default/job"]
    assert set(world.view.workloads) == {"default/web"}


def test_a_refused_document_prunes_nothing(world):
    world.push(WEB, DB)
    with pytest.raises(Conflict):
        world.push(spec("web", type="batch"), prune=True)
    assert world.owned() == ["default/db", "default/web"]


def test_a_renamed_workload_takes_over_its_route(world):
    routed = {"ports": ["http"], "routes": [{"host": "shop.example.com"}]}
    world.push(spec("old", **routed))
    assert world.push(spec("new", **routed), prune=True) == ["default/old"]


@pytest.mark.parametrize(("work", "owner"), [(WEB, "blog"), (WEB, None), (DB, "shop")])
def test_a_pool_with_others_work_or_a_volume_stays(bare, work, owner):
    bare.push(pool(), TENANT)
    bare.push(work, owner=owner)
    with pytest.raises(Conflict):
        bare.push(TENANT, prune=True, force=True, named=["pool:fleet", "db"])
    with pytest.raises(Conflict):
        bare.do(delete_documents, ADMIN, [pool()], None)
    assert not bare.view.pools["fleet"].deleted


def test_a_pool_goes_with_its_owners_work(bare):
    bare.push(pool(), WEB, TENANT)
    assert bare.plan(TENANT, prune=True)[-1]["steps"]
    assert bare.push(TENANT, prune=True) == ["default/web", "pool fleet"]
    bare.advance(600)
    assert bare.owned() == ["tenant team"]


def test_a_confined_token_prunes_and_learns_only_its_own(world):
    kept, gone = spec("kept", tenant="team"), spec("gone", tenant="team/sub")
    world.push(kept, gone, pool(), TENANT, *(spec(f"other{n}") for n in range(8)))
    planned = world.plan(kept, prune=True, caller=TEAM)
    assert [(d["name"], d["problems"]) for d in planned] == [("kept", []), ("gone", [])]
    assert world.push(kept, prune=True, caller=TEAM) == ["team/sub/gone"]
    assert len(world.owned()) == 11


def slips(world, *documents):
    with Draft(world.view, world.now, "api", world.source) as draft:
        results = world.request(*documents, prune=True).preview(draft)
        return {why.code for why in cautions(draft.view, results).values()}


def test_pruning_most_of_an_owners_work_must_be_confirmed(world):
    names = [f"w{n}" for n in range(6)]
    world.push(WEB, *map(spec, names))
    assert slips(world, WEB) == {Why.prunes_most.code}
    for named in ([], names[1:]):
        with pytest.raises(Conflict):
            world.push(WEB, prune=True, force=True, named=named)
    assert len(world.push(WEB, prune=True, named=names)) == 6


@pytest.mark.parametrize("needs", [{"after": ["db"]}, {"connect": {"db": "db"}}])
def test_so_must_pruning_what_another_workload_needs(world, needs):
    world.push(spec("db", ports=["pg"]), TENANT)
    world.push(spec(**needs), owner="blog")
    assert slips(world, TENANT) == {Why.pruned_but_needed.code}
    with pytest.raises(Conflict):
        world.push(TENANT, prune=True)
    assert world.push(TENANT, prune=True, named=["default/db"]) == ["default/db"]


@pytest.mark.parametrize("rival", [spec("new"), pool(), TENANT, spec("old", env={"V": "2"})])
def test_the_loser_of_a_race_does_not_prune_the_winners_work(world, rival):
    world.push(WEB, spec("old"))
    slow = world.request(WEB, spec("mine"), prune=True)
    with Draft(world.view, world.now, "api", world.source) as draft:
        slow.apply(draft)
    world.push(rival)
    with pytest.raises(Refused):
        world.ledger.apply(*draft.transactions)
    with pytest.raises(Conflict):
        world.do(slow.apply)
    assert rival.id in world.owned()


def test_what_was_taken_over_during_a_prune_is_left_alone(world):
    world.push(WEB, DB)
    slow = world.request(WEB, prune=True)
    with Draft(world.view, world.now, "api", world.source) as draft:
        slow.apply(draft)
    world.push(DB, owner="blog", force=True)
    with pytest.raises(Refused):
        world.ledger.apply(*draft.transactions)
    world.do(slow.apply)
    assert world.owned("blog") == ["default/db"]


def test_deleting_by_file_is_all_or_nothing_and_spares_a_tenants_work(world):
    inside = spec("inside", tenant="team")
    world.push(DB, TENANT, inside)
    with pytest.raises(Conflict):
        world.do(delete_documents, ADMIN, [DB], "blog")
    for foreign in (DB, WEB, TENANT):
        with pytest.raises(Denied):
            world.do(delete_documents, TEAM, [inside, foreign], None)
    rows = world.do(delete_documents, ADMIN, [TENANT, DB, WEB], "shop")
    assert {r["name"]: r["change"] for r in rows} == {"db": "deleted", "web": "absent", "team": "deleted"}
    assert world.owned() == ["team/inside"]
    assert world.view.volumes
