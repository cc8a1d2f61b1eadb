"""Each refusal, on one real cluster."""

import asyncio
import json
import re
import shutil
import stat
import time
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from tests.support.cluster import Cluster, is_alive, sleeper
from tests.support.joiner import Joiner, bearer
from trimtab.bus import subjects
from trimtab.client import Client
from trimtab.host.folder import read_access
from trimtab.model.errors import Conflict, Denied, NotFound, TrimtabError
from trimtab.model.settings import build_settings
from trimtab.model.tokens import JoinToken, secret_digest
from trimtab_services.api.admission.permissions import is_under
from trimtab_services.api.main import build_app

OPEN = {"GET /healthz", "GET /v1/ca", "GET /v1/removal", "GET /v1/schema"}
DISCOVERING = {"GET /v1/endpoints", "GET /v1/discovery/traefik", "GET /v1/discovery/prometheus"}
READING_RUNS = {"GET /v1/runs", "GET /v1/runs/x"}
READING = {
    *DISCOVERING,
    *READING_RUNS,
    "GET /v1/rebalancing",
    "GET /metrics",
    "GET /v1/openapi.json",
    *(f"GET /v1/{kind}" for kind in ("tenants", "frameworks", "offers", "frameworks/x/tasks")),
    "GET /v1/volumes",
    "GET /v1/backups",
    "GET /v1/routes",
    *(
        f"GET /v1/dashboard/{page}"
        for page in ("fleet", "node", "workloads", "workload", "replicas", "runs", "move", "timeline")
    ),
    *(f"GET /v1/{kind}" for kind in ("nodes", "workloads", "allocations", "operations", "events", "pools")),
    "GET /v1/checks",
    "GET /v1/why",
    "GET /v1/top",
    "GET /v1/usage",
    "GET /v1/advice",
    "GET /v1/dashboard/advice",
    "GET /v1/allocations/x/logs",
    "GET /v1/tokens/self",
    "GET /v1/secrets",
    "GET /v1/workloads/x/history",
    "POST /v1/plan",
    "POST /v1/logs",
    "POST /v1/access-log",
    "POST /v1/gc/preview",
    "POST /v1/allocations/x/move/preview",
}
WRITING = {
    "POST /v1/apply",
    "POST /v1/delete",
    "POST /v1/runs",
    "POST /v1/runs/x/cancel",
    *(
        f"POST /v1/workloads/x/{verb}"
        for verb in ("scale", "restart", "rollback", "promote", "suspend", "resume")
    ),
    "DELETE /v1/workloads/x",
    *(f"POST /v1/allocations/x/{verb}" for verb in ("move", "exec", "exec/x")),
    "POST /v1/gc",
    "DELETE /v1/volumes/x",
    "DELETE /v1/set-aside/x/x",
    *(f"POST /v1/volumes/x/{verb}" for verb in ("backup", "restore")),
    "POST /v1/operations/x/cancel",
    *(f"{method} /v1/secrets/x" for method in ("PUT", "DELETE")),
    *(f"{method} /v1/frameworks/x" for method in ("PUT", "DELETE")),
    *(f"POST /v1/frameworks/x/{verb}" for verb in ("poll", "mute", "revive", "disconnect", "forget")),
    *(f"POST /v1/offers/x/{verb}" for verb in ("accept", "decline")),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("security")) as cluster:
        cluster.start("--nodes", "2")
        talk = {"command": "echo $TRIMTAB_WORKLOAD speaks; exec sleep 900"}
        cluster.apply(
            {"name": "web", "tenant": "media/live", **talk},
            {"name": "web", "tenant": "media2", **talk},
            {"name": "payroll", "tenant": "media2", **talk},
        )
        cluster.wait_running("web", 2)
        cluster.wait_running("payroll", 1)
        yield cluster


@pytest.fixture(scope="module")
def admin(cluster):
    return Client(*read_access(cluster.folder))


@pytest.fixture(scope="module")
def media(admin):
    return Client(admin.url, admin.create_token(role="write", tenant="media")["secret"])


@pytest.fixture(scope="module")
def http(admin):
    with httpx.Client(base_url=admin.url, trust_env=False, timeout=15) as client:
        yield client


def refusal(call, *arguments):
    with pytest.raises(TrimtabError) as raised:
        call(*arguments)
    return raised.type, str(raised.value)


@pytest.fixture
def joiner(http, admin, tmp_path):
    return lambda: Joiner(http, admin, tmp_path)


@pytest.mark.parametrize(
    ("role", "tenant", "allowed"),
    [
        (None, None, set()),
        ("join", None, {"POST /v1/join"}),
        (
            "read-only",
            None,
            READING
            | {"GET /v1/audit", "GET /v1/services", "GET /v1/snapshot", "POST /v1/nodes/x/drain/preview"},
        ),
        ("discovery", None, DISCOVERING),
        ("discovery", "media", DISCOVERING),
        ("dispatch", "uploads", READING_RUNS | {"POST /v1/runs"}),
        ("read-only", "media", READING),
        ("write", "media", READING | WRITING),
    ],
)
def test_every_route_refuses_what_it_has_not_declared(admin, http, role, tenant, allowed):
    if role == "join":
        secret = JoinToken.decode(admin.join_token()).secret
    elif role == "dispatch":
        admin.apply(json.dumps(sleeper("x", tenant=tenant, type="batch", parameters={"INPUT": {}})))
        secret = admin.create_token(role=role, workload="x")["secret"]
        admin.delete_workload("x")
    else:
        secret = role and admin.create_token(role=role, tenant=tenant)["secret"]
    app = build_app(Mock(runtime=Mock(settings=build_settings({}))))
    routes = {
        f"{method} {re.sub('{.*?}', 'x', route.path)}"
        for route in iter_route_contexts(app.routes)
        for method in route.methods
    }
    listening = {route for route in routes if " /v1/subscribers" in route and role in ("read-only", "write")}
    answered = {
        route
        for route in (routes | {"GET /v1/unheard-of"}) - listening
        if http.request(*route.split(), headers=bearer(secret)).status_code != (403 if role else 401)
    }
    assert answered == allowed | OPEN


def test_a_read_only_token_reads_and_changes_nothing(cluster, admin):
    made = cluster.run("token", "create", "viewer")
    assert "read-only token viewer" in made.stderr
    viewer = Client(admin.url, made.stdout.removesuffix("\n"))
    assert len(viewer.workloads()) == 3
    cluster.wait(lambda: "speaks" in viewer.logs(viewer.allocations("payroll")[0]["id"])["text"], "a log")
    assert refusal(viewer.scale, "payroll", 0) == (Denied, "this token is read-only")
    assert admin.workloads("payroll")[0]["desired"] == 1
    shown = json.dumps([viewer.events(tail=1000), viewer.own_token(), admin.tokens()])
    assert "token viewer was made" in shown
    assert secret_digest(made.stdout.strip()) not in shown
    stored = b"".join(path.read_bytes() for path in (cluster.folder / "redis").rglob("*.aof"))
    assert secret_digest(made.stdout.strip()).encode() in stored
    assert made.stdout.strip().encode() not in stored


def test_a_tenant_sees_only_its_subtree(cluster, admin, media):
    [foreign], [own] = admin.allocations("payroll"), media.allocations("web")
    move = admin.move(foreign["id"])
    assert [(w["tenant"], w["name"]) for w in media.workloads("web")] == [("media/live", "web")]
    cluster.wait(lambda: "speaks" in media.logs(own["id"])["text"], "its own log")
    events = media.events(tail=1000)["events"]
    assert {event["tenant"] for event in events} == {"media/live"}
    assert media.events(tail=1)["events"]
    seen = [events, media.nodes(), media.workloads(), media.allocations(finished=True), media.operations()]
    seen += [call(node) for call in (media.allocations, media.operations) for node in ("node-1", "node-2")]
    seen += [media.events({"revision": 0, "ledger": admin.events()["ledger"]})]
    seen += [refusal(call, "payrol")[1] for call in (media.workloads, media.allocations, media.operations)]
    assert not re.search("media2|payroll", json.dumps(seen))

    lookups = (media.workloads, media.allocations, media.operations, media.delete_workload)
    by_id = (media.logs, media.move, media.collect, media.allocations, media.operations)
    for calls, real, absent, kind in [
        (lookups, "media2/payroll", "media2/nothing", Denied),
        (lookups, "payroll", "nothing", NotFound),
        (by_id, foreign["id"], "f" * 12, NotFound),
        (by_id, foreign["id"][:6], "f" * 6, NotFound),
        (by_id, move["id"], "f" * 12, NotFound),
    ]:
        for call in calls:
            assert refusal(call, real) == (kind, refusal(call, absent)[1].replace(absent, real))

    cluster.wait(lambda: admin.allocations(foreign["id"])[0]["finished_at"], "the move")
    assert media.collect(everything=True) == {"collecting": [], "kept": 0}
    assert admin.collect()["kept"] == 1


def test_a_tenant_writes_only_in_its_subtree(admin, media):
    own = sleeper("own", tenant="media", replicas=0)
    kind, text = refusal(media.apply, json.dumps([own, sleeper("new", tenant="media2")]))
    assert (kind, "confined to media," in text) == (Denied, True)
    assert "add `tenant: media`" in refusal(media.apply, json.dumps([own, sleeper("bare")]))[1]
    assert refusal(media.scale, "media2/web", 0)[0] is Denied
    assert [workload["desired"] for workload in admin.workloads()] == [1, 1, 1]
    assert media.apply(json.dumps(own))[0]["change"] == "created"
    assert media.delete_workload("own")["tenant"] == "media"


def test_revoked_and_expired_tokens_are_refused(cluster, admin, joiner):
    for handle in ("id", "name", "secret"):
        made = admin.create_token("brief", role="admin")
        holder = Client(admin.url, made["secret"])
        assert refusal(lambda: holder.create_token("brief", role="admin"))[0] is Conflict  # noqa: B023
        admin.revoke_token(made[handle])
        assert refusal(holder.nodes)[0] is Denied
    assert made["secret"] not in refusal(admin.revoke_token, made["secret"])[1]

    agent, token = joiner(), admin.join_token()
    assert "revoked join token" in cluster.run("token", "revoke", token).stdout
    agent.secret = JoinToken.decode(token).secret
    assert agent.ask("late").status_code == 401
    agent.secret = JoinToken.decode(admin.join_token("1ms")).secret
    time.sleep(0.002)
    assert agent.ask("late").json() == {"error": "that token has expired"}


@pytest.mark.parametrize(
    "asked",
    [
        {"role": "write"},
        {"role": "admin", "tenant": "a"},
        {"role": "join"},
        {"role": "read-only", "tenant": ""},
    ],
)
def test_a_token_that_makes_no_sense_is_not_made(cluster, asked):
    assert cluster.request("POST", "/v1/tokens", json=asked).status_code == 400


def test_login_checks_the_token_and_keeps_it_private(cluster, admin, monkeypatch):
    secret = cluster.run("token", "create", "--tenant", "media").stdout
    saved = Path(cluster.environment["XDG_CONFIG_HOME"]) / "trimtab" / "login.json"
    assert "in clear" in cluster.run("login", "http://api.invalid", status=2).stderr
    cluster.run("login", admin.url, stdin="tt_wrong", status=1)
    assert not saved.exists()
    assert "write token" in cluster.run("login", admin.url, stdin=secret).stdout
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    monkeypatch.delitem(cluster.environment, "TRIMTAB_DIR")
    monkeypatch.setitem(cluster.environment, "XDG_STATE_HOME", str(cluster.root / "state"))
    listed = json.loads(cluster.run("get", "workloads", "-o", "json").stdout)
    assert [workload["tenant"] for workload in listed] == ["media/live"]
    saved.unlink()


def test_maintenance_shows_until_it_is_ended(cluster, admin):
    cluster.run("node", "maintain", "node-1", "--for", "10m")
    assert "under maintenance until" in cluster.run("get", "nodes", "node-1").stdout
    assert admin.maintain("node-1", "0")["maintained_until"] is None


async def test_a_node_neither_speaks_as_another_nor_reads_its_assignment(joiner):
    agent, errors = joiner(), asyncio.Queue()
    client = await agent.connect(agent.join("curious"), errors.put)
    await client.publish(subjects.from_node("node-1", "report"), b"{}")
    await client.subscribe(subjects.to_node("node-1", "assignment"))
    for act in ("publish", "subscription"):
        assert f"permissions violation for {act}" in str(await asyncio.wait_for(errors.get(), 10)).lower()
    await client.close()


def test_only_a_lost_nodes_name_can_be_taken_and_its_key_is_then_revoked(cluster, joiner):
    first, second, third = joiner(), joiner(), joiner()
    assert "is in the cluster" in second.ask("node-1").json()["error"]
    credentials = first.join("contested")
    assert "has just joined" in second.ask("contested").json()["error"]
    assert "belongs to another node" in second.ask("other", first.key).json()["error"]
    first.enter(cluster, "contested", credentials)
    cluster.wait(lambda: cluster.node_states()["contested"] == "lost", "its silence to make it lost")
    taken = second.join("contested")
    assert "has just joined" in third.ask("contested").json()["error"]
    cluster.wait(lambda: not first.admitted(credentials), "the old key to be refused")
    assert second.admitted(taken)


def test_a_removed_node_stops_its_work_and_stays_cut_off(cluster, admin, joiner, tmp_path):
    agent = joiner()
    before = agent.join("returning")
    agent.enter(cluster, "returning", before)
    cluster.apply(sleeper("everywhere", type="system"))

    def on_node_2():
        return [each["pid"] for each in admin.allocations("node-2") if each["workload"] == "everywhere"]

    cluster.wait(lambda: any(on_node_2()), "work on node-2")
    work = [each["pid"] for each in admin.allocations("node-2") if each["pid"]]
    removed = shutil.copy(next((cluster.folder / "nodes" / "node-2").glob("*.creds")), tmp_path)
    assert agent.admitted(removed)

    admin.remove_node("node-2")
    admin.remove_node("returning")
    after = agent.join("returning")

    def only_the_new_credentials_work():
        return [agent.admitted(each) for each in (removed, before, after)] == [False, False, True]

    cluster.wait(lambda: not any(map(is_alive, work)), "node-2's work to stop")
    cluster.wait(only_the_new_credentials_work, "the revocations")
    with cluster.no_restarts():
        cluster.kill("nats")
        shutil.rmtree(cluster.folder / "nats" / "accounts")
    cluster.wait(only_the_new_credentials_work, "the revocations to be restored")


async def test_revocation_drops_a_live_connection_and_spares_the_stream(cluster, admin, joiner):
    agent = joiner()
    credentials = agent.join("dropped")
    await asyncio.to_thread(agent.enter, cluster, "dropped", credentials)
    node = await agent.connect(credentials, asyncio.Queue().put)
    service = await agent.connect(cluster.folder / "keys" / "service.creds", asyncio.Queue().put)
    admin.remove_node("dropped")
    await asyncio.to_thread(cluster.wait, lambda: node.is_closed, "the server to hang up")
    assert (await service.jetstream().stream_info(subjects.STREAM)).state.messages
    await service.close()


def test_a_node_that_cannot_keep_tenants_apart_says_so_and_runs_no_tenants_command(
    cluster, admin, media, joiner
):
    agent = joiner()
    credentials = agent.join("open")
    facts = {"capacity": {"cpu": 1, "memory": 2**30}, "labels": {"open": "yes"}, "address": "127.0.0.1"}
    facts |= {"agent_version": "test", "isolation_fault": "there is no Landlock"}
    report = subjects.from_node("open", "report"), json.dumps({"id": "1", "facts": facts}).encode()
    for client, name in ((admin, "admins"), (media, "tenants")):
        client.apply(json.dumps(sleeper(name, tenant="media", placement={"require": {"open": "yes"}})))

    def refuses_both():
        # It has no agent, so each look keeps it from being lost.
        assert agent.admitted(credentials, then=report)
        asked = {"url": f"{admin.url}/v1/allocations/admins/exec", "json": {"command": ["true"]}}
        answer = httpx.post(**asked, headers=bearer(secret), trust_env=False, timeout=30)
        [waiting] = media.allocations("tenants") or [{"reason": ""}]
        return "only an admin may run" in answer.text and "an admin applied" in waiting["reason"]

    secret = admin.create_token(role="write", tenant="media")["secret"]
    cluster.wait(refuses_both, "the refusals")
    assert "an admin applied: there is no Landlock" in cluster.run("get", "nodes", "open").stdout
    for name in ("admins", "tenants"):
        admin.delete_workload(name)
    admin.remove_node("open")


def test_only_an_admin_defines_a_pool_or_sees_its_commands(admin, media):
    commands = {"create": "true hush", "destroy": "true hush", "list": "true hush"}
    node = {"resources": {"cpu": 1, "memory": "1GiB"}}
    pool = {
        "kind": "pool",
        "name": "rented",
        "provider": "exec",
        "max": 0,
        "node": node,
        "commands": commands,
    }
    both = json.dumps([sleeper("rider", tenant="media"), pool])
    viewer = Client(admin.url, admin.create_token(role="read-only")["secret"])
    for call in (media.apply, media.plan, viewer.plan):
        assert "needs an admin token" in refusal(call, both)[1]
    unknown = json.dumps([sleeper("rider", tenant="media"), pool | {"provider": "locl", "commands": None}])
    assert "did you mean 'local'" in refusal(admin.apply, unknown)[1]
    assert admin.pools() == [] and refusal(admin.workloads, "rider")[0] is NotFound

    admin.apply(json.dumps(pool))
    assert admin.pools("rented")[0]["commands"] == commands
    assert "hush" in json.dumps(admin.events())
    shown = json.dumps([viewer.pools(), media.pools(), viewer.events(), viewer.snapshot()])
    assert "pool rented was created" in shown and "hush" not in shown
    admin.delete_pool("rented")


def test_a_tenant_autoscales_only_on_allowed_sources(cluster, admin, media):
    def scaled(**fields):
        return json.dumps(sleeper("scaled", tenant="media", replicas=0, **fields))

    source = {"url": admin.url, "query": "up", "target": 1}
    asking = scaled(autoscale={"min": 0, "max": 0, "prometheus": source})
    assert "scaler.allowed_sources" in refusal(media.apply, asking)[1]
    admin.apply(asking)
    media.apply(scaled())
    assert "scaler.allowed_sources" in refusal(media.rollback, "scaled")[1]
    assert media.workloads("scaled")[0]["version"] == 2
    admin.delete_workload("scaled")


@pytest.mark.parametrize(
    ("url", "allowed", "expected"),
    [
        ("http://Metrics.test:80/", "http://metrics.test", True),
        ("redis://user:word@queue.test/2", "redis://queue.test:6379", True),
        ("http://metrics.test/media/x", "http://metrics.test/media/", True),
        ("http://metrics.test/media2", "http://metrics.test/media", False),
        ("http://metrics.test/media/%2e%2e/x", "http://metrics.test/media", False),
        ("http://metrics.test.other.test", "http://metrics.test", False),
        ("http://metrics.test@other.test", "http://metrics.test", False),
        ("http://metrics.test:9090", "http://metrics.test:909", False),
        ("https://metrics.test", "http://metrics.test", False),
        ("redis://queue.test?port=1", "redis://queue.test", False),
        ("http://metrics.test", "", False),
    ],
)
def test_sources_are_compared_by_their_parts(url, allowed, expected):
    assert is_under(url, allowed) is expected
