"""A machine that is installed as the manual says, where a user also runs `trimtab up`."""

import json

import pytest

from tests.machine import manual
from tests.machine.machine import Machine
from tests.machine.work import add_image, apply, assert_out_of_memory, finished, greedy, job, running, sleeper

pytestmark = pytest.mark.timeout(3600)

MIB = 2**20
SLICE = "/sys/fs/cgroup/trimtab.slice"
SPIN = ["busybox", "ash", "-c", "while :; do :; done"]


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("machine")) as machine:
        machine.boot()
        machine.copy_checkout(manual.CURRENT)
        yield machine


@pytest.fixture(scope="module")
def installed(machine):
    return manual.install(machine, manual.CURRENT)


@pytest.fixture
def client(machine, installed):
    yield installed
    for row in installed.workloads():
        installed.delete_workload(f"{row['tenant']}/{row['name']}")
    machine.wait(lambda: not installed.allocations(), "all work to end")


def spinner(name, cpu, **fields):
    resources = {"cpu": cpu, "memory": "64MiB"}
    return {"name": name, "command": SPIN, "resources": resources, "disruption": {"grace": "1s"}, **fields}


def assert_shared_by_booking(machine, client, large, small):
    groups = [machine.cgroup_of(running(machine, client, name)["pid"]) for name in (large, small)]

    def used_us():
        return map(
            int, machine.run(f"awk '/^usage_usec/ {{print $2}}' {'/cpu.stat '.join(groups)}/cpu.stat").split()
        )

    large_before, small_before = used_us()

    def enough():
        large_now, small_now = used_us()
        spent = large_now - large_before, small_now - small_before
        return sum(spent) > 1e6 and spent

    large_us, small_us = machine.wait(enough, "them to spin")
    print(f"{large} to {small}: {large_us / small_us:.1f}")
    assert 6 <= large_us / small_us <= 11


def assert_tenants_apart(machine, client, folder, **fields):
    """`folder` holds the agent's, and the cluster's keys if they are anywhere near."""
    client.set_secret("bank/pin", "hidden-pin")
    vault = {
        "name": "vault",
        "tenant": "bank",
        "secrets": {"PIN": "pin"},
        "volumes": {"data": "/data"},
        **fields,
    }
    apply(client, vault | {"command": "echo hidden-row >data/rows; echo stored; exec sleep infinity"})
    row = running(machine, client, "vault")
    machine.wait(lambda: "stored" in client.logs(row["id"])["text"], "its data")
    files = f"{row['dir']}/data/rows " + machine.run(
        f"find {folder} -name node.creds -o -name admin-token -o -name rows -o -name agent.env"
    ).replace("\n", " ")
    assert "node.creds" in files and "admin-token" in files
    pry = f"""
        cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' |
            grep -e ^PIN= -e JOIN= -e ^TRIMTAB_ALLOCATION= | sort -u
        for file in {files}; do cat $file >/dev/null 2>&1 && echo read $file; done
        kill -0 {row["pid"]} 2>/dev/null && echo signalled
        echo done"""
    apply(client, job("pry", pry, tenant="shop", **fields))
    own = finished(machine, client, "pry")["id"]
    assert client.logs(own)["text"].split() == [f"TRIMTAB_ALLOCATION={own}", "done"]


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


def test_a_container_and_a_process_share_a_core_by_booking(machine, client):
    add_image(machine)
    apply(client, spinner("boxed", 0.8, image="busybox"), spinner("bare", 0.1))
    group = machine.cgroup_of(running(machine, client, "boxed")["pid"])
    running(machine, client, "bare")
    weights = f"cat {group}/cpu.weight {SLICE}/trimtab-*.scope/cpu.weight"
    machine.wait(lambda: machine.run(weights).split() == ["80", "10"], "the bookings to be weighed")
    assert_shared_by_booking(machine, client, "boxed", "bare")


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


def test_a_local_pool_has_limits_and_outlasts_its_server(machine, client):
    node = {"resources": {"cpu": 1, "memory": "512MiB"}}
    pooled = {"placement": {"pool": "near"}}
    apply(client, {"kind": "pool", "name": "near", "provider": "local", "min": 1, "max": 1, "node": node})
    apply(client, sleeper("pooled", **pooled), greedy("hungry", **pooled))
    assert_out_of_memory(finished(machine, client, "hungry"))
    pid = running(machine, client, "pooled")["pid"]
    assert machine.cgroup_of(pid).startswith(f"{SLICE}/trimtab-pools.service/")

    machine.run("systemctl restart trimtab-server")
    machine.wait(lambda: client.nodes(), "the api")
    assert running(machine, client, "pooled")["pid"] == pid
    apply(client, job("scratch", "mktemp", **pooled))
    assert finished(machine, client, "scratch")["exit_code"] == 0
    assert_tenants_apart(machine, client, "/var/lib/trimtab* /etc/trimtab", **pooled)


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


@pytest.mark.parametrize("user", ["root", "user"])
def test_doctor_finds_cgroups_v2_and_changes_nothing(machine, installed, user):
    groups = "find /sys/fs/cgroup -type d -name 'trimtab*' -prune"
    before = machine.run(groups)
    report = machine.run("/opt/trimtab/bin/trimtab doctor machine -o json", user=user)
    found = {each["check"]: each for each in json.loads(report)}
    assert found["cgroups"]["detail"] == "v2, with the cpu, memory and pids controllers"
    assert found["isolation"]["status"] == "ok"
    assert machine.run(groups) == before


def test_an_expired_join_token_is_tried_once(machine, client):
    token = client.join_token("1s")
    machine.run(f"""
        systemctl stop trimtab-agent
        printf '%s\\n' TRIMTAB_AGENT__{{JOIN={token},NAME=late,DIR=/var/lib/late}} >/etc/trimtab/agent.env
        sleep 1
        systemctl start trimtab-agent
    """)
    machine.wait(lambda: machine.unit("trimtab-agent", "ActiveState") == "failed", "the unit to give up")
    assert machine.run("journalctl -u trimtab-agent").count("cannot join") == 1


@pytest.fixture(params=["user", "root"])
def up(request, machine, installed):
    """The folder of a local cluster, which has the machine to itself."""
    user = request.param
    machine.run("systemctl stop trimtab-server trimtab-pools trimtab-agent")
    assert machine.run("pgrep -u trimtab", check=False) == ""
    settings = " ".join(f"{name}={value}" for name, value in manual.PATIENT.items())
    command = (
        f"{settings} setsid /opt/trimtab/bin/trimtab up --dir ~/cluster --nodes 1 >up.log 2>&1 </dev/null"
    )
    pid, folder = machine.run(f"{command} & echo $! ~/cluster", user=user).split()
    yield folder
    machine.run(f"kill {pid}; tail --pid {pid} -f /dev/null")


def test_up_has_limits_and_keeps_tenants_apart(machine, up):
    client = machine.client(up)
    apply(client, greedy("greedy"), sleeper("idle", limits={"cpu": 0.5}))
    assert_out_of_memory(finished(machine, client, "greedy"))
    group = machine.cgroup_of(running(machine, client, "idle")["pid"])
    assert machine.run(f"cat {group}/cpu.max") == "50000 100000\n"
    assert_tenants_apart(machine, client, up)
