"""Subscribers as users run them: `trimtab serve FILE.py`, with a URL and a token, beside one real cluster."""

import asyncio
import contextlib
import json
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import nats
import pytest

from tests.support.checkout import CHECKOUT
from tests.support.cluster import Cluster, sleeper
from trimtab.client import Client
from trimtab.host.folder import read_access

EXAMPLES = CHECKOUT / "examples" / "subscribers"
PRELUDE = """
import asyncio, json, os, time
from trimtab.subscriber import Subscriber
subscriber = Subscriber({name!r})

def note(**fields):
    with open("{name}.jsonl", "a") as file:
        file.write(json.dumps(fields) + "\\n")
"""


class Rig:
    def __init__(self, cluster):
        self.cluster, self.wait = cluster, cluster.wait
        self.url, self.admin = read_access(cluster.folder)
        self.client = Client(self.url, self.admin)
        self.running = []

    def token(self, tenant=None, role="write"):
        return self.client.create_token(role=role, tenant=tenant)["secret"]

    def write(self, name, handlers):
        (self.cluster.root / f"{name}.py").write_text(PRELUDE.format(name=name) + textwrap.dedent(handlers))

    def serve(self, name, token=None, copies=1, file=None, **variables):
        """It is given no way to the cluster's folder."""
        environment = {"TRIMTAB_DIR": "none", "TRIMTAB_URL": self.url, "TRIMTAB_TOKEN": token or self.admin}
        started = [
            self.cluster.spawn(
                f"{name}{n}", "serve", file or f"{name}.py", environment=environment | variables
            )
            for n in range(copies)
        ]
        self.running += started
        for n, process in enumerate(started):
            self.wait(
                lambda n=n, process=process: "subscribed" in self.log(name, n) or process.poll() is not None,
                f"{name} to subscribe",
            )
        return started[0]

    def log(self, name, copy=0):
        return self.cluster.output(f"{name}{copy}")

    def notes(self, name, at_least=0):
        file = self.cluster.root / f"{name}.jsonl"
        file.touch()
        self.wait(lambda: file.read_text().count("\n") >= at_least, f"{at_least} notes of {name}")
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]]

    def apply(self, tenant, name, **fields):
        return self.client.apply(json.dumps(sleeper(name, tenant=tenant, **{"replicas": 0} | fields)))[0]

    def http(self, method, path, token=None, **options):
        headers = {"Authorization": f"Bearer {token or self.admin}"}
        return httpx.request(
            method, f"{self.url}/v1/subscribers{path}", headers=headers, trust_env=False, **options
        )

    def settled(self, name):
        rows = [row for row in self.http("GET", "").json() if row["subscriber"] == name]
        return rows and not any(row["waiting"] or row["unacknowledged"] for row in rows)

    @contextlib.asynccontextmanager
    async def bus(self, grant=None):
        """A plain NATS client with a subscriber's credentials or the services', and the errors it gets."""
        credentials, errors = self.cluster.folder / "keys" / "service.creds", []
        if grant:
            credentials = self.cluster.root / "grant.creds"
            credentials.write_text(grant["credentials"])

        async def record(error):
            errors.append(str(error).lower())

        urls = (grant or self.http("PUT", "/any", json={}).json())["nats_urls"]
        client = await nats.connect(
            urls, user_credentials=str(credentials), error_cb=record, allow_reconnect=False
        )
        try:
            yield client, errors
        finally:
            await client.close()


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("subscribers")) as cluster:
        yield cluster.start("--nodes", "1")


@pytest.fixture
def rig(cluster):
    yield (rig := Rig(cluster))
    for process in rig.running:
        process.kill()
        process.wait()


def test_one_that_was_down_during_100_operations_receives_them_all_in_order(rig):
    token = rig.token("down", "read-only")
    rig.apply("down", "before")
    rig.write("patient", '@subscriber.on_operation(kind="apply")\ndef seen(event): note(name=event.workload)')
    stop(rig.serve("patient", token))
    for number in range(100):
        rig.apply(("down", "down/a/b", "down/a")[number % 3], f"w{number}")
    rig.apply("downstairs", "foreign")
    rig.serve("patient", token)
    rig.wait(lambda: rig.settled("patient"), "every event to be acknowledged")
    assert [note["name"] for note in rig.notes("patient", 100)] == [f"w{number}" for number in range(100)]


async def test_a_failing_message_is_retried_and_then_becomes_a_dead_letter(rig):
    token = rig.token("retry")
    rig.write(
        "picky",
        """
        @subscriber.on_operation(kind="apply", attempts=3, backoff_s=0.2)
        async def check(event, context):
            note(name=event.workload, attempt=context.attempt, at=time.time())
            if event.workload == "bad" or (event.workload == "flaky" and context.attempt == 1):
                raise ValueError("not this one")
        """,
    )
    rig.serve("picky", token)
    async with rig.bus() as (bus, _):
        await bus.jetstream().publish("trimtab.op.apply.done.retry", b"{not json")
    for name in ("bad", "flaky", "good"):
        rig.apply("retry", name)
    notes = rig.notes("picky", 6)
    rig.wait(lambda: rig.settled("picky"), "every event to be settled")
    attempts = {name: [n["attempt"] for n in notes if n["name"] == name] for name in ("bad", "flaky", "good")}
    assert attempts == {"bad": [1, 2, 3], "flaky": [1, 2], "good": [1]}
    first, second, third = (note["at"] for note in notes if note["name"] == "bad")
    assert second - first >= 0.19 and third - second >= 0.39

    malformed, bad = rig.http("GET", "/picky/dead-letters", token).json()["dead_letters"]
    assert malformed["body"] == "{not json" and "malformed" in malformed["error"]
    assert (bad["error"], bad["attempts"]) == ("ValueError: not this one", 3)
    assert json.loads(bad["body"])["workload"] == "bad"

    other = rig.token("other")
    assert rig.http("GET", "/picky/dead-letters", other).json()["dead_letters"] == []
    assert rig.http("GET", "/picky/dead-letters?scope=retry", other).status_code == 403
    assert rig.http("GET", "", other).json() == []
    assert rig.http("DELETE", "/picky", other).status_code == 404
    assert rig.http("DELETE", "/picky", rig.token("retry", "read-only")).status_code == 403
    stop(rig.running[0])
    assert len(rig.http("DELETE", "/picky?scope=retry").json()) == 2
    assert rig.http("GET", "", token).json() == []
    assert rig.http("GET", "/picky/dead-letters", token).json()["dead_letters"] == []


def test_copies_share_events_and_a_stopped_one_finishes_its_event(rig):
    rig.write(
        "pair",
        """
        @subscriber.on_operation(kind="apply", tenant="pair")
        def work(event):
            note(name=event.workload, pid=os.getpid())
            while event.workload == "slow" and not os.path.exists("release"):
                time.sleep(0.02)
        """,
    )
    rig.serve("pair", copies=2)
    rig.apply("pair", "slow")
    busy = next(each for each in rig.running if each.pid == rig.notes("pair", 1)[0]["pid"])
    for number in range(10):
        rig.apply("pair", f"w{number}")
    assert {note["pid"] for note in rig.notes("pair", 11)[1:]} == {p.pid for p in rig.running if p != busy}
    busy.terminate()
    rig.cluster.holds(lambda: busy.poll() is None, "it waits for its handler", 0.3)
    (rig.cluster.root / "release").touch()
    assert busy.wait(20) == 0
    rig.wait(lambda: rig.settled("pair"), "every event to be acknowledged")
    assert sorted(note["name"] for note in rig.notes("pair")) == ["slow", *(f"w{n}" for n in range(10))]


def test_requests_continue_the_trace_and_stats_arrive(rig):
    rig.write(
        "follow",
        """
        @subscriber.on_operation(kind="apply", tenant="traced")
        async def react(event, context):
            if event.workload == "cause":
                [row] = await context.cluster.workloads("traced/cause")
                effect = {"name": "effect", "tenant": row["tenant"], "command": "true", "replicas": 0}
                await context.cluster.apply(json.dumps(effect))
            note(name=event.workload, event=event.traceparent, own=context.traceparent)

        @subscriber.on_stats()
        def watch(stats, context):
            open(f"stats-{context.client.nodes(stats.node)[0]['name']}", "w").close()
        """,
    )
    rig.serve("follow")
    trace_id = rig.apply("traced", "cause")["trace_id"]
    cause, effect = rig.notes("follow", 2)
    assert effect["name"] == "effect" and cause["own"] != cause["event"]
    assert {each.split("-")[1] for each in (cause["own"], effect["event"], effect["own"])} == {trace_id}
    rig.wait((rig.cluster.root / "stats-node-1").exists, "the node's stats")


@pytest.fixture
def webhook():
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(500 if len(posts) == 1 else 204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", posts
        server.shutdown()


def test_the_examples_report_a_failure_and_count_its_hours(rig, webhook):
    url, posts = webhook
    token = rig.token("billed", "read-only")
    rig.serve("notifier", token, file=EXAMPLES / "notifier.py", WEBHOOK_URL=url, no_proxy="127.0.0.1")
    job = {"type": "batch", "retries": 0, "replicas": 1, "resources": {"cpu": 0.25, "memory": "64MiB"}}
    rig.apply("billed/team", "doomed", command=["sh", "-c", "sleep 0.3; exit 3"], **job)
    rig.serve("resource-hours", token, file=EXAMPLES / "resource_hours.py")

    def exits():
        found = [post for post in posts if post[1]["event"]["kind"] == "exit"]
        return len(found) == 2 and found

    (refused, _), (headers, body) = rig.wait(exits, "the refused post to be repeated")
    assert body["text"].startswith("exit billed/team/doomed: ")
    assert headers["Idempotency-Key"] == refused["Idempotency-Key"] == body["event"]["id"]

    rig.wait(lambda: rig.settled("resource-hours"), "every event to be counted")
    [ran] = rig.client.allocations("doomed", finished=True)
    hours = (ran["finished_at"] - ran["started_at"]) / 3600
    printed = subprocess.check_output([sys.executable, EXAMPLES / "resource_hours.py"], cwd=rig.cluster.root)
    counted = json.loads(printed)["billed/team"]
    assert hours > 0 and (counted["cpu"], counted["memory_gib"]) == pytest.approx((hours / 4, hours / 16))


async def test_a_tenants_subscriber_is_refused_outside_its_subtree(rig):
    token = rig.token("media")
    rig.write("nosy", '@subscriber.on_operation(tenant="bank")\ndef seen(event): ...')
    assert rig.serve("nosy", token).wait(20) == 1
    assert "confined to media, which does not cover bank" in rig.log("nosy")
    assert rig.http("PUT", "/nosy", token, json={"stats": True}).status_code == 403
    wildcard = {"operations": [{"handler": "h", "kinds": ["a.b.bank"]}]}
    assert rig.http("PUT", "/nosy", token, json=wildcard).status_code == 400

    wanted = {"operations": [{"handler": "h", "kinds": ["apply"]}]}
    grant, theirs = (
        rig.http("PUT", "/same", each, json=wanted).json() for each in (token, rig.token("bank"))
    )
    pull = "$JS.API.CONSUMER.MSG.NEXT.TRIMTAB_OPERATIONS."
    own, foreign = (pull + each["consumers"][0]["name"] for each in (grant, theirs))
    unheard = [
        "trimtab.op.>",
        "trimtab.service.commits",
        "trimtab.op.*.*.bank",
        "trimtab.op.*.*.*",
        "trimtab.op.*.*._",
        "trimtab.stats.*",
    ]
    unheard += [
        "trimtab.node.>",
        "_INBOX.>",
        f"{theirs['inbox']}.>",
        theirs["dead_letters"],
        "trimtab.relay.>",
    ]
    unsaid = [
        own,
        foreign,
        f"{theirs['relay']}.{foreign}",
        "trimtab.op.apply.done.media",
        grant["dead_letters"],
    ]
    unsaid += [f"$JS.API.{verb}.TRIMTAB_OPERATIONS" for verb in ("STREAM.MSG.GET", "CONSUMER.CREATE")]
    async with rig.bus(grant) as (bus, errors):
        core = await bus.subscribe("trimtab.op.apply.*.media")
        inbox = await bus.subscribe(f"{grant['inbox']}.*")
        for subject in unheard:
            await bus.subscribe(subject)
        for subject in unsaid:
            await bus.publish(subject, b"")
        await bus.flush()
        rig.apply("bank", "vault")
        rig.apply("media", "player")
        assert json.loads((await core.next_msg(10)).data)["workload"] == "player"

        # The relay takes requests in order, so had it passed on either of the first two, it would show.
        await bus.publish(f"{grant['relay']}.{foreign}", b"1", reply=f"{grant['inbox']}.foreign")
        await bus.publish(f"{grant['relay']}.{own}", b"1", reply="trimtab.op.apply.done.media")
        await bus.publish(f"{grant['relay']}.{own}", b"1", reply=f"{grant['inbox']}.own")
        message = await inbox.next_msg(10)
        assert (json.loads(message.data)["workload"], message.metadata.num_delivered) == ("player", 1)
        assert inbox.pending_msgs == core.pending_msgs == 0
    assert len(errors) == len(unheard + unsaid)
    for subject, error in zip(unheard + unsaid, errors, strict=True):
        assert "permissions violation" in error and subject.lower() in error


async def test_a_revoked_token_is_cut_off(rig):
    token = rig.token("gone")
    rig.write("doomed", "@subscriber.on_operation()\ndef seen(event): ...")
    process = rig.serve("doomed", token)
    grant = rig.http("PUT", "/doomed", token, json={}).json()
    async with rig.bus(grant) as (bus, _):
        rig.client.revoke_token(token)
        await asyncio.to_thread(rig.wait, lambda: not bus.is_connected, "NATS to drop the connection")
    with pytest.raises(nats.errors.Error, match=r"(?i)authorization"):
        async with rig.bus(grant):
            pass
    assert process.wait(20) == 1
    assert "revoked" in rig.log("doomed") and "Traceback" not in rig.log("doomed")


def test_it_goes_on_after_nats_loses_its_storage_and_the_api_restarts(rig):
    rig.apply("storm", "before")
    rig.write("hardy", '@subscriber.on_operation(kind="apply")\ndef seen(event): note(name=event.workload)')
    rig.serve("hardy", rig.token("storm"))
    rig.apply("storm", "first")
    rig.notes("hardy", 1)
    with rig.cluster.no_restarts():
        rig.cluster.kill("nats")
        [storage] = rig.cluster.folder.glob("*/jetstream")
        shutil.rmtree(storage)
        rig.apply("storm", "during")
        rig.cluster.kill("api")
    rig.wait(lambda: rig.cluster.get("nodes"), "the api")
    rig.apply("storm", "after")
    rig.wait(lambda: {"name": "after"} in rig.notes("hardy"), "the event after the loss")
    assert list(dict.fromkeys(note["name"] for note in rig.notes("hardy"))) == ["first", "during", "after"]
