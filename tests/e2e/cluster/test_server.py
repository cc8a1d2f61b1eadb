"""`trimtab server`, joined over TLS from other machines."""

import json
import re
import signal
import socket
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.cluster import TRIMTAB, Cluster, identities, pids, sleeper
from tests.support.network import HUB_ADDRESS, spoke_address, star_network
from trimtab.host.folder import read_addresses
from trimtab.model.tokens import JoinToken
from trimtab.runtime.keys import ClusterKeys
from trimtab.system.tls_trust import fingerprint
from trimtab_services.cli.main import main

WEB = sleeper("web", replicas=2, placement={"max_per_node": 1})
LOST_AFTER_S = 2


class Server(Cluster):
    """It is asked through the command, which can run inside its namespace."""

    def serve(self, *options):
        self.up = self.spawn("server", "server", *options)
        self.wait(lambda: "\nready" in self.output("server") or self.up.poll() is not None, "`ready`", 120)
        assert self.up.poll() is None, self.describe()

    def get(self, kind, **query):
        done = self.run("get", kind, "-o", "json", status=None)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def apply(self, *documents):
        self.run("apply", "-f", "-", stdin=json.dumps(documents))


@pytest.fixture
def root():
    """Unlike pytest's own folders, it lets `nobody` pass through."""
    with tempfile.TemporaryDirectory(prefix="trimtab-test-") as folder:
        Path(folder).chmod(0o711)
        yield Path(folder)


def machine(root, name, entrance):
    (root / name).mkdir()
    (root / name).chmod(0o711)
    made = Server(root / name, [*entrance, *TRIMTAB])
    if name != "server":
        del made.environment["TRIMTAB_DIR"]
    return made


def start_agent(node, **environment):
    arguments = ["--name", node.root.name, "--dir", "agent", "--resources", "cpu=1,memory=1GiB"]
    return node.spawn("agent", "agent", *arguments, environment=environment)


def ports_beyond_loopback(pid):
    """Of everything that listens in the network namespace of that process."""
    tables = [path.read_text().splitlines()[1:] for path in Path(f"/proc/{pid}/net").glob("tcp*")]
    listening = [row.split()[1] for table in tables for row in table if row.split()[3] == "0A"]
    return {int(address[-4:], 16) for address in listening if not address.startswith("0100007F:")}


def test_nodes_on_other_machines_keep_their_pids_through_maintenance(root):
    with (
        star_network(2) as (hub, first, second),
        machine(root, "server", hub) as server,
        machine(root, "east", first) as east,
        machine(root, "west", second) as west,
    ):
        server.serve("--advertise", HUB_ADDRESS, f"--set=registrar.lost_after={LOST_AFTER_S}s")
        token = server.run("node", "token").stdout.strip()
        assert JoinToken.decode(token).urls == [f"https://{HUB_ADDRESS}:7420"]
        agents = {node: start_agent(node, TRIMTAB_AGENT__JOIN=token) for node in (east, west)}
        server.apply(WEB)
        before = server.wait_running("web", 2)
        addresses = {node["name"]: node["address"] for node in server.get("nodes")}
        assert addresses == {"east": spoke_address(1), "west": spoke_address(2)}
        assert {psutil.Process(pid).username() for pid in pids(before)} == {"trimtab-default"}
        identity = json.loads((east.root / "agent" / "node.json").read_text())
        assert identity["nats_urls"] == [f"tls://{HUB_ADDRESS}:7422"]
        assert ports_beyond_loopback(server.pid("api")) == {7420, 7422}

        # The admin works from another machine, having logged in as the server said.
        login = re.search(r"trimtab (login .*)", server.output("server"))[1].split()
        west.run(*login, stdin=ClusterKeys.open(server.folder / "keys").admin_token)
        west.run("node", "maintain", "east", "--for", "10m")
        agents[east].terminate()
        assert agents[east].wait(15) == 0
        # Longer than the grace that a new registrar gives, too.
        server.holds(lambda: server.node_states()["east"] != "lost", "east is not lost", 3 * LOST_AFTER_S)
        start_agent(east)
        server.wait(lambda: "is connected" in east.output("agent"), "east to return")
        server.assert_audit_clean()
        assert identities(server.wait_running("web", 2)) == identities(before)

        assert server.stop(signal.SIGTERM) == 0
        assert "eof_received" not in server.output("server")
        assert not server.processes()
        assert east.copies(WEB["command"]) | west.copies(WEB["command"]) == pids(before)

        # A new name brings a new certificate from the same CA, which the nodes accept.
        server.serve("--advertise", f"{HUB_ADDRESS},trimtab.example.com")
        server.assert_audit_clean()
        assert identities(server.wait_running("web", 2)) == identities(before)


def test_a_server_with_the_users_certificate_speaks_only_tls(tmp_path):
    theirs = ClusterKeys.create(tmp_path / "their-ca")
    for name, text in zip(("cert.pem", "key.pem"), theirs.issue_certificate(["localhost"]), strict=True):
        (tmp_path / name).write_text(text)
    options = ["--listen=127.0.0.1", "--port=0", "--bus-port=0"]
    options += ["--tls-cert=cert.pem", "--tls-key=key.pem", f"--tls-ca={theirs.ca_file}"]
    with Server(tmp_path) as server:
        refusal = server.run("server", "--advertise=other.example.com", *options, status=2).stderr
        assert "not valid for other.example.com" in refusal and not server.folder.exists()

        server.serve("--advertise=localhost", *options)
        token = server.run("node", "token").stdout.strip()
        assert JoinToken.decode(token).ca_fingerprint == fingerprint(theirs.ca_file.read_text())
        server.spawn(
            "agent", "agent", "--name=near", "--dir=agent", environment={"TRIMTAB_AGENT__JOIN": token}
        )
        server.wait(lambda: server.node_states() == {"near": "ready"}, "the node to join")
        server.wait(lambda: server.get("nodes")[0]["usage"], "its stats")

        ports = read_addresses(server.folder).ports
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://127.0.0.1:{ports['api']}/healthz", trust_env=False)
        with socket.create_connection(("127.0.0.1", ports["nats"]), timeout=10) as plain:
            lines = plain.makefile("rb")
            assert json.loads(lines.readline().removeprefix(b"INFO"))["tls_required"]
            plain.sendall(b"CONNECT {}\r\nPING\r\n")
            assert b"PONG" not in lines.read()

        server.environment["TRIMTAB_CA_FILE"] = str(server.folder / "keys" / "ca.pem")
        assert "is not trusted" in server.run("get", "nodes", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("server --advertise https://a:1", "without a scheme or a port"),
        ("server --advertise 0.0.0.0", "nobody can dial"),
        ("server --advertise a --tls-cert a.pem", "together"),
        ("server --advertise a --set agent.name=me", "runs no agents"),
        ("up --set tls.cert=a.pem", "`trimtab server`"),
        ("up --set agent.claim=a", "agent.claim"),
        ("up --set agent.join_file=a", "agent.join_file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_created(tmp_path, monkeypatch, capsys, arguments, complaint):
    monkeypatch.setattr("sys.argv", ["trimtab", *arguments.split(), f"--dir={tmp_path / 'cluster'}"])
    monkeypatch.setattr(
        "trimtab_services.cli.launcher.foreground.run_cluster", lambda _: pytest.fail("it was accepted")
    )
    with pytest.raises(SystemExit, match="2"):
        main()
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "cluster").exists()
