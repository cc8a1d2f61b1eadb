"""A cluster of the last release, upgraded by the manual's steps: the server first, and then the agent."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.support.cluster import Cluster, identities, is_alive, sleeper
from tests.support.released import install, released_source
from trimtab.client import Client
from trimtab.documents.schema import document_schema
from trimtab.host.folder import read_access
from trimtab.model.spec.levels import ADDED_AT
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.system.tls_trust import trusting

BANK = {
    "name": "bank",
    "tenant": "bank",
    "command": 'echo "$PASSWORD" >> data/rows; echo rows: $(cat data/rows); exec sleep 900',
    "volumes": {"data": "data"},
    "secrets": {"PASSWORD": "password"},
    "disruption": {"grace": "2s"},
}
WEB = {
    "name": "web",
    "tenant": "shop",
    "replicas": 2,
    "command": ["/usr/bin/env", "sh", "-c", "exec sleep 901"],
    "env": {"app.mode": "live"},
    "ports": ["http"],
    "limits": {"memory": "256MiB"},
    "files": {"index.html": "hello"},
    "health": {"command": ["test", "-f", "index.html"]},
}
REAPPLIED = [BANK, WEB, sleeper("watch", type="system", env={"A": "1"})]
# This release refuses to apply it, as the shell would drop that variable. What is stored must still open.
REFUSED = {"name": "shell", "command": "exec sleep 902", "slots": {"a": {"env": {"app.mode": "live"}}}}
SERVING = [*REAPPLIED, REFUSED]
DONE = {"name": "done", "type": "batch", "command": "echo once"}
# It waits, as the node has no engine. It sets each field of a template that the others leave out.
IMAGE = {
    "name": "image",
    "image": "example.test/app:1",
    "args": ["--fast"],
    "ports": {"http": {"to": 80, "host": 18080}},
    "resources": {"cpu": 0.5, "gpu": 0.5},
    "workdir": "/srv",
    "user": "1000:1000",
    "shm_size": "64MiB",
    "mounts": [{"from": "/srv/films", "at": "/films", "read_only": True}],
    "artifacts": [{"url": "https://example.test/a.tgz", "sha256": "0" * 64, "to": "/opt/a"}],
    "connect": {"self": "image/http"},
}
OTHERS = [
    {"kind": "tenant", "name": "shop", "limit": {"cpu": 2}, "grants": {"users": ["nobody"]}},
    {"kind": "pool", "name": "spare", "max": 0, "node": {"resources": {"cpu": 1, "memory": "1GiB"}}},
]
DOCUMENTS = [*REAPPLIED, DONE, IMAGE, *OTHERS]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its source, and an installation of it."""
    folder = tmp_path_factory.mktemp("released")
    source = released_source(folder / "source")
    return source, install(source, folder / "installed")


class Machine(Cluster):
    """It has the last release, until `upgrade` takes that away and leaves this one."""

    def __init__(self, root, installed):
        root.mkdir(0o711)
        super().__init__(root)
        self._installed = shutil.copytree(installed, root / "installed")
        self.environment |= {"PYTHONPATH": str(self._installed), "TRIMTAB_PASSPHRASE": "a long phrase"}
        # The release would refuse a setting that it does not know.
        self._later = {name: self.environment.pop(name) for name in ["TRIMTAB_AGENT__FIREWALL"]}

    def upgrade(self):
        self.environment |= self._later
        shutil.rmtree(self._installed)

    def serve(self, *options):
        self.up = self.spawn("server", "server", "--advertise=localhost", "--listen=127.0.0.1", *options)
        self.wait(lambda: "\nready" in self.output("server") or self.up.poll() is not None, "`ready`", 120)
        assert self.up.poll() is None, self.describe()
        self._http.close()
        self._http = httpx.Client(trust_env=False, timeout=15, verify=trusting(self.ca_file.read_text()))

    @property
    def ca_file(self):
        return self.folder / "keys" / "ca.pem"

    def client(self, token=None):
        url, admins = read_access(self.folder)
        return Client(url, token or admins, ca_file=self.ca_file)

    def start_agent(self, *options):
        named = ("--name=worker", "--dir=agent", "--resources=cpu=4,memory=4GiB")
        return self.spawn("agent", "agent", *named, *options)

    def serving(self):
        return {
            each for w in SERVING for each in identities(self.wait_running(w["name"], w.get("replicas", 1)))
        }

    def log_of(self, workload):
        [allocation] = self.wait_running(workload, 1)
        return self.client().logs(allocation["id"])["text"]


@pytest.fixture
def machines(released):
    # Unlike pytest's own folders, this one lets the workloads' users pass through.
    with tempfile.TemporaryDirectory(prefix="trimtab-test-") as folder:
        Path(folder).chmod(0o711)
        with (
            Machine(Path(folder, "server"), released[1]) as server,
            Machine(Path(folder, "worker"), released[1]) as worker,
        ):
            worker.environment["TRIMTAB_DIR"] = str(server.folder)
            yield server, worker


@pytest.mark.timeout(400)
def test_all_that_the_last_release_stored_opens_and_no_replica_restarts(machines):
    server, worker = machines
    server.serve("--port=0", "--bus-port=0", "--set=registrar.lost_after=60s")
    join_token = server.client().join_token()
    agent = worker.start_agent(f"--join={join_token}")
    server.run("secret", "set", "bank/password", stdin="hunter2")
    shops_token = server.client().create_token("shop", role="write", tenant="shop")["secret"]
    server.apply(REFUSED, *(each for each in DOCUMENTS if each is not WEB))
    server.client(shops_token).apply(json.dumps(WEB))
    before = server.serving()
    server.wait(lambda: server.get("workloads", name="done")[0]["status"] == "complete", "the job")
    server.run("backup", "cluster.backup")
    assert "caveat" not in server.get("nodes")[0], "this is not the last release"
    stored = [server.get(kind) for kind in ("tokens", "secrets", "volumes", "pools")]
    events = server.client().events(tail=1000)["events"]

    assert server.stop(signal.SIGTERM) == 0
    server.upgrade()
    server.serve("--set=registrar.lost_after=60s")
    admin, shop = server.client(), server.client(shops_token)
    for kind, rows in zip(("tokens", "secrets", "volumes", "pools"), stored, strict=True):
        for was, now in zip(rows, server.get(kind), strict=True):
            assert was == {field: now[field] for field in was}
    assert {e["id"] for e in events} <= {e["id"] for e in admin.events(tail=1000)["events"]}
    assert {each["change"] for each in admin.apply(json.dumps(DOCUMENTS))} == {"unchanged"}
    # Each is a new version, which would replace its replicas if its template's hash had changed.
    admin.apply(json.dumps([each | {"priority": 60} for each in REAPPLIED]))
    server.wait(lambda: all(w["status"] == "steady" for w in admin.workloads() if w["running"]), "version 2")

    # The old agent takes new work, and is spared what it cannot read. The old command works too.
    shop.apply(json.dumps(sleeper("plain", tenant="shop")))
    admin.apply(json.dumps(sleeper("later", limits={"processes": 9})))
    server.wait_running("plain", 1)
    said = " ".join(worker.run("why", "later", status=None).stdout.split())
    assert "upgrade the agent of worker, which does not know limits.processes" in said
    assert "until its agent is upgraded" in server.run("get", "nodes").stdout
    assert "rows:" in server.log_of("bank")
    assert server.serving() == before and "malformed" not in worker.output("agent")

    admin.maintain("worker", "10m")
    worker.upgrade()
    agent.terminate()
    assert agent.wait(30) == 0
    agent = worker.start_agent()
    server.wait(lambda: "until its agent" not in server.get("nodes")[0]["caveat"], "the new agent")
    admin.maintain("worker", "0")
    server.wait_running("later", 1)
    server.assert_audit_clean()
    assert server.serving() == before and "rows:" in server.log_of("bank")

    server.run("restore", "cluster.backup", "--yes")
    server.wait(lambda: not server.allocations("plain"), "what came after the backup to stop")
    assert server.serving() == before
    assert [each["name"] for each in shop.workloads()] == ["web"]
    assert len(server.allocations("done", all=True)) == 1

    # The next replica is the first to need the secret, and the volume under its tenant's own user.
    server.run("restart", "bank", "--wait")
    [rows] = (worker.root / "agent" / "volumes").rglob("rows")
    server.wait(lambda: rows.read_text() == "hunter2\n" * 2, "a second row")

    # It joined before nodes kept the api's address, and still finds out that it was removed while away.
    work = [each["pid"] for each in server.get("allocations") if each["pid"]]
    agent.terminate()
    agent.wait(30)
    admin.remove_node("worker")
    server.wait(
        lambda: "refuses 1 revoked" in (server.folder / "logs" / "registrar.log").read_text(), "the bus"
    )
    assert all(map(is_alive, work))
    assert worker.start_agent().wait(60) == 0, worker.output("agent")
    assert not any(map(is_alive, work)) and rows.read_text() == "hunter2\n" * 2


def in_release(released, program, given):
    environment = os.environ | {"PYTHONPATH": str(released[1])}
    command = [sys.executable, "-c", f"import json, sys; given = json.load(sys.stdin); {program}"]
    return subprocess.check_output(command, input=json.dumps(given), env=environment, text=True).splitlines()


def test_the_last_release_reads_and_hashes_its_documents_as_this_one_sends_them(released):
    specs = [WorkloadSpec.model_validate(each) for each in (*SERVING, DONE, IMAGE)]
    program = (
        "from trimtab.model.spec import WorkloadSpec as W; assert 'container' not in W.model_fields\n"
        "for sent in given: print(W.model_validate_json(sent).template_digest())"
    )
    sent = [spec.model_dump_json(exclude_defaults=True) for spec in specs]
    assert in_release(released, program, sent) == [spec.template_digest() for spec in specs]


def fields_in(schema, path=""):
    """The path of every property, through lists, maps and alternatives."""
    for key, part in enumerate(schema) if isinstance(schema, list) else schema.items():
        if key == "properties":
            for name, field in part.items():
                yield path + name
                yield from fields_in(field, f"{path}{name}.")
        elif isinstance(part, dict | list) and key not in ("default", "examples"):
            yield from fields_in(part, path)


def test_every_field_since_the_last_release_is_kept_from_its_agents(released):
    old = json.loads((released[0] / "docs" / "document.schema.json").read_text())
    added = set(fields_in(json.loads(document_schema()))) - set(fields_in(old))
    of_workloads = {path for path in added if path.partition(".")[0] in WorkloadSpec.model_fields}
    outermost = {path for path in of_workloads if path.rpartition(".")[0] not in added}
    # A mapping with nothing but `secret` is sent as that name alone.
    assert WorkloadSpec(name="w", command="x", secrets={"A": {"secret": "a"}}).model_dump()["secrets"] == {
        "A": "a"
    }
    # No agent is sent `rightsize`.
    known = {"secrets.secret", "rightsize", *(path.replace(".*", "") for path in ADDED_AT)}
    assert "container" in outermost and outermost <= known
