"""PostgreSQL and a web server, from the released commit through an upgrade, a reboot and a power cut.

The tests are steps of one history, on one machine.
"""

import re

import pytest

from tests.machine import manual
from tests.machine.machine import Machine
from tests.machine.work import add_image, apply, running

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
        apply(self.client, DB, WEB)
        self.replicas = self.identities()
        self.sql("create table rows (n serial)")
        self.committed = 0

    def identities(self):
        rows = [running(self.machine, self.client, name) for name in ("db", "web")]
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

    def assert_limited(self):
        db, web = (self.machine.cgroup_of(self.replicas[name][1]) for name in ("db", "web"))
        assert db.startswith("/sys/fs/cgroup/trimtab.slice/")
        limits = self.machine.run(f"cat {db}/memory.max {web}/memory.max {web}/cpu.max {web}/cpu.weight")
        assert limits.splitlines() == [str(512 * MIB), str(256 * MIB), "50000 100000", "20"]
        # No keeper or logger.
        left = self.machine.run(
            f"find /sys/fs/cgroup/system.slice/{AGENT}.service -name cgroup.procs | xargs cat"
        )
        assert left.split() == [self.machine.unit(AGENT, "MainPID")], self.machine.describe()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("machine")) as machine:
        machine.boot()
        machine.copy_checkout(manual.CURRENT)
        yield Site(machine)


def test_the_released_unit_sticks_and_the_manual_has_the_way_out(site):
    machine, old = site.machine, site.machine.unit(AGENT, "MainPID")
    machine.run(f"systemctl restart {AGENT}", check=False)
    machine.wait(lambda: "219/CGROUP" in machine.run(f"journalctl -u {AGENT}"), "the unit to stick")

    (way_out,) = manual.blocks(machine, manual.CURRENT, "If the agent fails with 219/CGROUP")
    manual.follow(machine, manual.CURRENT, way_out)
    site.wait_for_agent(besides=old)
    site.assert_undisturbed()


def test_an_upgrade_changes_no_pid_and_keeps_the_limits(site):
    machine, old = site.machine, site.machine.unit(AGENT, "MainPID")
    for block in manual.blocks(machine, manual.CURRENT, "Upgrading"):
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


@pytest.mark.parametrize("how", [f"systemctl restart {AGENT}", "kill -KILL {pid}"])
def test_the_agent_comes_back_and_changes_no_pid(site, how):
    old = site.machine.unit(AGENT, "MainPID")
    site.machine.run(how.format(pid=old))
    site.wait_for_agent(besides=old)
    site.assert_undisturbed()
    site.assert_limited()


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
