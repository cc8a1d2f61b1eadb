"""PostgreSQL and a web server, from the released commit through an upgrade, a reboot and a power cut.

The tests are steps of one history, on one machine. The last ones try other work on what it has become.
"""

import json
import re

import pytest

from tests.e2e.machine import manual
from tests.e2e.machine.work import (
    SLICE,
    add_image,
    apply,
    assert_out_of_memory,
    assert_shared_by_booking,
    assert_tenants_apart,
    clear,
    finished,
    greedy,
    running,
    sleeper,
    spinner,
)
from trimtab.runtime.keys import ClusterKeys

pytestmark = pytest.mark.timeout(3600)

AGENT = "trimtab-agent"
MIB = 2**20
PSQL = "/usr/local/postgresql/bin/psql -h 127.0.0.1 -p 5433 -U app postgres -qAt -v ON_ERROR_STOP=1"
DB = {
    "name": "db",
    "command": """PATH=/usr/local/postgresql/bin:$PATH
        [ -e data/pg/PG_VERSION ] || initdb -A trust -U app data/pg
        exec postgres -D data/pg -p 5433 -k ''""",
    "volumes": {"data": "/data"},
    "ports": {"pg": {"host": 5433}},
    "health": {"tcp": "pg", "interval": "10s", "timeout": "10s", "failures": 30, "start_within": "10m"},
    "resources": {"cpu": 0.5, "memory": "256MiB"},
    "limits": {"memory": "512MiB"},
    "disruption": {"grace": "2m"},
}
# It holds memory from before the upgrade.
WEB = {
    "name": "web",
    "command": [
        *("python3", "-c"),
        "import runpy; held = b'x' * (100 * 2**20); runpy.run_module('http.server', run_name='__main__')",
        "8080",
    ],
    "ports": {"http": {"host": 8080}},
    "health": {"http": "/", "interval": "10s", "timeout": "10s", "failures": 30, "start_within": "10m"},
    "resources": {"cpu": 0.2, "memory": "128MiB"},
    "limits": {"cpu": 0.5, "memory": "256MiB"},
}
# The machine has one core to book.
LITTLE = {"resources": {"cpu": 0.01, "memory": "32MiB"}}
CALLER = {"name": "caller", "command": "echo $WEB_ADDR; exec sleep infinity", "connect": {"web": "web"}}
# It needs its child for some time after the signal, which systemd would send to both.
SLOW_TO_STOP = """
import signal, subprocess, time
def stop(*_):
    time.sleep(3)
    open("notes/stopped", "w").write(f"its child's status was {child.poll()}")
    raise SystemExit
child = subprocess.Popen(["sleep", "infinity"])
signal.signal(signal.SIGTERM, stop)
print("ready", flush=True)
signal.pause()
"""
SLOW_IN_A_CONTAINER = """
trap 'trap "echo again >>/notes/stopped" TERM; busybox sleep 3; echo once >>/notes/stopped; exit' TERM
echo ready
while :; do busybox sleep 1; done
"""


class Site:
    def __init__(self, machine):
        self.machine, self.client = machine, manual.install(machine, manual.RELEASED)
        apply(self.client, DB, WEB, CALLER | LITTLE)
        self.replicas = self.identities()
        self.door = machine.wait(
            lambda: self.client.logs(self.replicas["caller"][0])["text"], "a line"
        ).strip()
        self.sql("create table rows (n serial)")
        self.committed = 0

    def identities(self):
        rows = [running(self.machine, self.client, name) for name in ("db", "web", "caller")]
        return {row["workload"]: (row["id"], row["pid"], row["restarts"]) for row in rows}

    def sql(self, statement):
        self.machine.wait(lambda: self.machine.run(f"{PSQL} -c 'select 1'"), "PostgreSQL")
        return self.machine.run(f"{PSQL} -c '{statement}'").strip()

    def commit(self):
        self.sql("insert into rows select from generate_series(1, 100)")
        self.committed += 100

    def assert_serves(self):
        assert self.sql("select count(*) from rows") == str(self.committed)
        self.machine.wait(lambda: self.machine.run("busybox wget -qO- http://127.0.0.1:8080/"), "a page")

    def wait_for_agent(self, besides):
        def connected():
            pid = self.machine.unit(AGENT, "MainPID")
            return pid not in ("0", besides) and "is connected" in self.machine.run(
                f"journalctl -b _PID={pid}"
            )

        self.machine.wait(connected, "a new agent")

    def assert_undisturbed(self):
        self.machine.wait(lambda: not self.client.audit()["mismatches"], "a clean audit")
        assert self.identities() == self.replicas
        self.machine.run("; ".join(f"kill -0 {pid}" for _, pid, _ in self.replicas.values()))
        self.commit()
        self.assert_serves()
        self.machine.wait(lambda: self.machine.run(f"busybox wget -qO- http://{self.door}/"), "`connect`")

    def assert_limited(self):
        db, web = (self.machine.cgroup_of(self.replicas[name][1]) for name in ("db", "web"))
        assert db.startswith("/sys/fs/cgroup/trimtab.slice/")
        limits = self.machine.run(f"cat {db}/memory.max {web}/memory.max {web}/cpu.max {web}/cpu.weight")
        assert limits.splitlines() == [str(512 * MIB), str(256 * MIB), "50000 100000", "20"]
        # No keeper, logger or proxy.
        left = self.machine.run(
            f"find /sys/fs/cgroup/system.slice/{AGENT}.service -name cgroup.procs | xargs cat"
        )
        assert left.split() == [self.machine.unit(AGENT, "MainPID")], self.machine.describe()


@pytest.fixture(scope="module")
def site(machine):
    return Site(machine)


@pytest.fixture
def client(machine, site):
    """Of a cluster without work."""
    clear(machine, site.client)
    return site.client


def test_the_released_unit_sticks_and_the_manual_has_the_way_out(site):
    machine, old = site.machine, site.machine.unit(AGENT, "MainPID")
    machine.run(f"systemctl restart {AGENT}", check=False)
    # Debian 13's systemd starts it even so.
    if int(machine.run("systemctl --version").split()[1]) < 257:
        machine.wait(lambda: "219/CGROUP" in machine.run(f"journalctl -u {AGENT}"), "the unit to stick")

    (way_out,) = manual.blocks(machine, manual.CURRENT, "If the agent fails with 219/CGROUP")
    manual.follow(machine, manual.CURRENT, way_out)
    site.wait_for_agent(besides=old)
    site.assert_undisturbed()


def test_an_upgrade_changes_no_pid_and_keeps_the_limits(site):
    machine, old = site.machine, site.machine.unit(AGENT, "MainPID")
    first, *rest = manual.blocks(machine, manual.CURRENT, "Upgrading")
    machine.install_quickly()
    for block in (manual.without_pip(first), *rest):
        wait = "until [ $(journalctl -o cat -u trimtab-server | grep -c '^ready') -gt 1 ]; do sleep 2; done"
        by_hand = {"restart trimtab-server": wait} if "restart trimtab-server" in block else {}
        block = f"export TRIMTAB_DIR={manual.SERVER_FOLDER}\n{block.replace('worker-1', 'machine')}"
        manual.follow(machine, manual.CURRENT, block, by_hand)
    site.wait_for_agent(besides=old)
    site.assert_undisturbed()
    site.assert_limited()

    def memory():
        return running(machine, site.client, "web")["usage"].get("memory", 0)

    site.machine.wait(lambda: "isolation" in site.client.nodes()[0]["features"], "the new agent's facts")
    last = memory()
    machine.wait(
        lambda: machine.run("busybox wget -qO- http://127.0.0.1:8080/") and memory() != last, "a sample"
    )
    assert 100 * MIB < memory() < 200 * MIB


@pytest.mark.parametrize(
    "how",
    [
        f"echo TRIMTAB_AGENT__EDGE=true >>/etc/trimtab/agent.env; systemctl restart {AGENT}",
        "kill -KILL {pid}",
    ],
    ids=["restart", "kill"],
)
def test_the_agent_comes_back_and_changes_no_pid_and_cuts_no_connection(site, how):
    machine, old = site.machine, site.machine.unit(AGENT, "MainPID")
    machine.run(f"""
        rm -f /tmp/ask /tmp/answer
        exec 3<>/dev/tcp/{site.door.replace(":", "/")}
        (until [ -e /tmp/ask ]; do sleep 1; done; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3) \\
            </dev/null >/tmp/answer 2>&1 &
        {how.format(pid=old)}""")
    site.wait_for_agent(besides=old)
    site.assert_undisturbed()
    site.assert_limited()
    machine.run("touch /tmp/ask")
    assert machine.wait(lambda: machine.run("head -1 /tmp/answer"), "an answer").startswith("HTTP/1.0 200")


def test_the_unit_serves_a_private_port_on_80_and_443_and_closes_it_to_others(site, tmp_path):
    machine, client = site.machine, site.client
    keys = ClusterKeys.create(tmp_path / "keys")
    for name, text in zip(("cert", "key"), keys.issue_certificate(["localhost"]), strict=True):
        client.set_secret(name, text)
    machine.write("/root/site-ca.pem", keys.ca_file.read_text())
    hidden = {
        "name": "hidden",
        "command": "echo behind the edge >index.html; exec busybox httpd -f -p $PORT_HTTP",
        "ports": {"http": {"host": 8081, "private": True}},
        "routes": [{"host": "localhost", "tls": {"cert": "cert", "key": "key"}}],
    }
    apply(client, hidden | LITTLE)
    running(machine, client, "hidden")
    fetch = "import urllib.request as r; a = r.urlopen('http://localhost/'); print(a.url, a.read().decode())"
    said = machine.wait(lambda: machine.run(f'SSL_CERT_FILE=site-ca.pem python3 -c "{fetch}"'), "the page")
    assert said.strip() == "https://localhost/ behind the edge"
    open_ports = machine.run("""
        ip netns add outside
        ip link add wire type veth peer name wire netns outside
        ip address add 192.0.2.1/24 dev wire; ip link set wire up
        ip -n outside address add 192.0.2.2/24 dev wire; ip -n outside link set wire up
        for port in 80 443 8080 8081; do
            ip netns exec outside bash -c "</dev/tcp/192.0.2.1/$port" && echo $port
        done
        ip netns delete outside""")
    assert open_ports.split() == ["80", "443", "8080"]


def test_a_reboot_gives_each_replica_its_grace_and_keeps_every_row(site):
    machine, client = site.machine, site.client
    add_image(machine)
    common = {"volumes": {"notes": "/notes"}, "disruption": {"grace": "2m"}}
    apply(
        client,
        {"name": "slow", "command": ["python3", "-c", SLOW_TO_STOP], **common},
        {
            "name": "boxed",
            "image": "busybox",
            "command": ["busybox", "ash", "-c", SLOW_IN_A_CONTAINER],
            **common,
        },
    )
    for name in ("slow", "boxed"):
        allocation = running(machine, client, name)["id"]
        machine.wait(lambda: "ready" in client.logs(allocation)["text"], "its handler")  # noqa: B023
    site.commit()
    # The workloads need no server to come back, and the machine is slow.
    machine.run("systemctl disable trimtab-server")
    machine.reboot()

    site.assert_serves()
    notes = machine.run(
        f"cd /var/lib/{AGENT}/volumes/default; cat boxed/*/notes/stopped slow/*/notes/stopped"
    )
    machine.wait(
        lambda: machine.run("nft list ruleset | grep 'dport 8081 reject'"), "the private port's rule"
    )
    assert notes == "once\nits child's status was None"
    assert re.search(
        r"database system was shut down", machine.run(f"cat /var/lib/{AGENT}/allocations/*/logs/*")
    )


def test_a_power_cut_keeps_every_committed_row(site):
    machine = site.machine
    machine.run("systemctl enable trimtab-server; systemctl disable docker; sync")
    site.commit()
    machine.cut_power()
    machine.boot()

    site.assert_serves()
    site.client = machine.client(manual.SERVER_FOLDER)
    site.wait_for_agent(besides="0")

    def reported():
        now = site.identities()
        return machine.run(f"cat /proc/{now['db'][1]}/comm") == "postgres\n" and now

    before, site.replicas = site.replicas, machine.wait(reported, "the new pids")
    assert site.replicas["db"][0] == before["db"][0]
    site.assert_limited()


def test_processes_share_a_core_by_booking_and_their_memory_is_protected(machine, client):
    apply(client, spinner("large", 0.8), spinner("small", 0.1))
    task = machine.cgroup_of(running(machine, client, "large")["pid"])

    def protected():
        return machine.run(
            f"cd {task}; cat memory.low ../memory.low ../../memory.low {SLICE}/memory.low"
        ).split()

    booked = [str(size * MIB) for size in (64, 128, 128, 128)]
    machine.wait(lambda: protected() == booked, "every group above to be protected")
    assert_shared_by_booking(machine, client, "large", "small")
    machine.run("systemctl daemon-reload")
    machine.wait(lambda: protected() == booked, "the protection to outlast a reload")

    bounds = {"cpu": {"min": 0.4, "max": 0.4}, "memory": {"min": "48MiB", "max": "48MiB"}}
    apply(client, spinner("large", 0.8, rightsize=bounds))
    machine.wait(
        lambda: machine.run(f"cd {task}; cat cpu.weight memory.low").split() == ["40", str(48 * MIB)],
        "the same group to follow a new booking",
    )


def test_the_kernel_would_kill_work_before_the_agent_or_the_servers(machine, client):
    apply(client, sleeper("idle"))
    spared = [machine.unit("trimtab-agent", "MainPID"), f"$(cat {manual.SERVER_FOLDER}/run/redis.pid)"]
    pids = [running(machine, client, "idle")["pid"], *spared]
    work, *scores = (int(machine.run(f"cat /proc/{pid}/oom_score_adj")) for pid in pids)
    assert work > 0 and scores == [-900, -900]


def test_a_pipeline_whose_producer_passes_the_limit_fails(machine, client):
    apply(client, greedy("greedy"))
    assert_out_of_memory(finished(machine, client, "greedy"))
    assert machine.unit("trimtab-agent", "NRestarts") == "0"


def test_a_tenant_finds_nothing_of_another_or_of_the_cluster(machine, client):
    assert_tenants_apart(machine, client, "/var/lib/trimtab* /etc/trimtab")


def test_work_is_limited_again_after_someone_stops_its_scope(machine, client):
    apply(client, sleeper("idle", limits={"memory": "64MiB"}))
    old = running(machine, client, "idle")["pid"]
    scope = machine.cgroup_of(old).split("/")[5]
    machine.run(f"systemctl stop {scope}")
    machine.wait(lambda: running(machine, client, "idle")["pid"] != old, "a restart")
    group = machine.cgroup_of(running(machine, client, "idle")["pid"])
    assert group.startswith(f"{SLICE}/{scope}/") and int(machine.run(f"cat {group}/memory.max")) == 64 * MIB


def test_a_pools_script_can_make_a_temporary_file(machine, client):
    commands = {
        "create": "mktemp /tmp/pool.XXXXXX; mktemp -p /var/tmp pool.XXXXXX",
        "destroy": ":",
        "list": ":",
    }
    pool = {"kind": "pool", "name": "far", "provider": "exec", "min": 1, "max": 1, "commands": commands}
    apply(client, pool | {"node": {"resources": {"cpu": 1, "memory": "512MiB"}}})
    machine.wait(lambda: machine.run("ls /tmp/pool.* /var/tmp/pool.*"), "the script's files")
    client.delete_pool("far")


def test_a_local_pool_has_limits(machine, client):
    node = {"resources": {"cpu": 1, "memory": "512MiB"}}
    apply(client, {"kind": "pool", "name": "near", "provider": "local", "min": 1, "max": 1, "node": node})
    apply(client, greedy("hungry", placement={"pool": "near"}))
    assert_out_of_memory(finished(machine, client, "hungry"))


@pytest.mark.parametrize("user", ["root", "user"])
def test_doctor_finds_cgroups_v2_and_changes_nothing(machine, client, user):
    groups = "find /sys/fs/cgroup -type d -name 'trimtab*' -prune"
    before = machine.run(groups)
    report = machine.run("/opt/trimtab/bin/trimtab doctor machine -o json", user=user)
    found = {each["check"]: each for each in json.loads(report)}
    assert found["cgroups"]["detail"] == "v2, with the cpu, memory and pids controllers"
    assert found["isolation"]["status"] == "ok"
    assert machine.run(groups) == before
