"""What is wrong with a cluster, from what the api knows of it. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trimtab.ledger.view import View
from trimtab.model.api.findings import Finding, Severity, of_cluster
from trimtab.model.messages import ISOLATION, SHARED_USER
from trimtab.model.names import natural_order
from trimtab.model.records import Node, Volume
from trimtab.model.settings import GcSettings
from trimtab.model.stats import Stats
from trimtab.model.storage import RESTIC, RSYNC
from trimtab.queries.backups import is_overdue
from trimtab.queries.diagnosis import CLOCK_CURE, SKEW_S, describe_skew, judge_disk, judge_server
from trimtab.queries.lookup import Visible
from trimtab.queries.proxies import lacks_proxy
from trimtab.queries.transfers import forbids_carry

_MOST_NAMED = 5
_ASK_THERE = "run `trimtab doctor machine` there, as the agent's user, for the cause and the cure"


@dataclass(frozen=True, slots=True)
class Seen:
    node: Node
    # Neither is known while its stats are not fresh.
    stats: Stats | None = None
    clock_ahead_s: float = 0.0


def _some(names: Sequence[str]) -> str:
    named = ", ".join(sorted(names, key=natural_order)[:_MOST_NAMED])
    return f"{named} and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else named


def _faults(seen: Seen, version: str, rules: GcSettings) -> Iterator[tuple[str, Severity, str, str, str]]:
    """Each is a check, its status, what is wrong, this node's figure, and the cure."""
    node, features = seen.node, set(seen.node.features)
    if node.state == "lost":
        cure = "start the agent there, or `trimtab node remove` a node that is gone for good"
        yield "nodes", "warn", "lost", "", cure
        return
    if node.agent_version != version:
        cure = "upgrade the server first, and then each agent; replicas keep running"
        what = f"the agent is not at the api's version, {version}"
        yield "versions", "warn", what, node.agent_version, cure
    if "containers-only" not in features:
        if not {"cpu-limit", "memory-limit"} <= features:
            yield "cgroups", "warn", "limits and bookings are not all enforced", "", _ASK_THERE
        if not {ISOLATION, SHARED_USER} & features:
            yield "isolation", "warn", "tenants are not kept apart", "", _ASK_THERE
    if lacks_proxy(node):
        yield "proxy", "warn", "there is no usable HAProxy, for `connect` and private ports", "", _ASK_THERE
    if not (stats := seen.stats):
        return
    if (status := judge_disk(stats.disk_used, stats.inodes_used, rules)) != "ok":
        what = "the disk is nearly full" if status == "fail" else "the disk is past the limits of collection"
        figure = f"{stats.disk_used:.0%}, inodes {stats.inodes_used:.0%}"
        cure = "free space there, or drain it; `trimtab gc --dry-run` shows what can go"
        yield "disk", status, what, figure, cure
    if abs(seen.clock_ahead_s) > SKEW_S:
        figure = f"{describe_skew(seen.clock_ahead_s)} the api's"
        yield "clock", "warn", "the clock differs", figure, CLOCK_CURE


def of_nodes(nodes: Sequence[Seen], version: str, rules: GcSettings) -> list[Finding]:
    """One finding for each kind of fault, however many nodes have it."""
    if not nodes:
        cure = "start `trimtab agent` on a machine, with a token from `trimtab node token`"
        return [of_cluster("nodes", "warn", "no node has joined", cure)]
    faults: defaultdict[tuple[str, Severity, str, str], list[str]] = defaultdict(list)
    for seen in nodes:
        for check, status, what, figure, cure in _faults(seen, version, rules):
            faults[check, status, what, cure].append(seen.node.name + (f" ({figure})" if figure else ""))
    live = [seen for seen in nodes if seen.node.state != "lost"]
    measured = sum(seen.stats is not None for seen in live)
    shared = [seen.node.name for seen in live if SHARED_USER in seen.node.features]
    users = f"agent.user is shared on {_some(shared)}" if shared else "tenants are kept apart"
    well = {
        "nodes": (len(live), "none is lost"),
        "versions": (len(live), f"every agent is at {version}"),
        "cgroups": (len(live), "limits and bookings are enforced"),
        "isolation": (len(live), users),
        "proxy": (len(live), "no agent lacks HAProxy"),
        "disk": (measured, "there is room"),
        "clock": (measured, f"within {SKEW_S:g} s of the api's"),
    }
    findings = []
    for check, (count, text) in well.items():
        found = [
            of_cluster(check, status, f"{what}: {_some(names)}", cure)
            for (name, status, what, cure), names in faults.items()
            if name == check
        ]
        if found:
            findings += found
        elif count:
            findings.append(of_cluster(check, "ok", f"{text} ({count} of {len(nodes)} nodes checked)"))
        else:
            findings.append(of_cluster(check, "skipped", "no node has reported lately"))
    engines = sum("containers" in seen.node.features for seen in live)
    return [*findings, of_cluster("engine", "ok", f"{engines} of {len(nodes)} nodes can run images")]


def _needs(view: View, volume: Volume) -> Iterator[str]:
    """The programs that its node must have."""
    if volume.names and not volume.deleting and (workload := view.workloads.get(volume.workload_id)):
        if workload.spec.backup:
            yield from (RSYNC, RESTIC)
        elif not forbids_carry(workload.spec):
            yield RSYNC


def of_programs(view: View, sees: Visible) -> Iterator[Finding]:
    """A node that lacks one is a warning only if that matters to some workload's data."""
    live = [node for node in view.nodes.values() if node.state != "lost"]
    volumes = [volume for volume in view.volumes.values() if sees(volume.tenant)]
    for program, use in ((RSYNC, "carried or backed up"), (RESTIC, "backed up or restored")):
        lacking = {node.name for node in live if program not in node.features}
        homes = {volume.node for volume in volumes if program in _needs(view, volume)}
        cure = f"install {program} there, and restart the agent"
        if at_stake := sorted(lacking & homes):
            detail = f"there is no {program}, so its volumes cannot be {use}: {_some(at_stake)}"
            yield of_cluster(program, "warn", detail, cure)
        elif homes and lacking and len(live) - len(lacking) <= 1:
            detail = f"there is no {program}, so volumes have no other node to go to: {_some([*lacking])}"
            yield of_cluster(program, "warn", detail, cure)
        elif lacking:
            yield of_cluster(
                program, "ok", f"it is missing only where no volume needs it: {_some([*lacking])}"
            )
        elif live:
            yield of_cluster(program, "ok", "every node has it")


def of_backups(view: View, sees: Visible, now: float) -> Iterator[Finding]:
    records = [record for record in view.backups.values() if sees(record.tenant)]
    late = {record.workload_id for record in records if is_overdue(view, record, now)}
    failing = {record.workload_id for record in records if record.failures} - late
    for what, names in (("overdue", late), ("the last try failed", failing)):
        if names:
            cure = f"`trimtab why {min(names)}` has the cause"
            yield of_cluster("backups", "warn", f"{what}: {_some([*names])}", cure)
    if records and not (late or failing):
        yield of_cluster("backups", "ok", "none is overdue, or has failed")


def of_services(copies: Sequence[tuple[str, str, str | None]], version: str) -> list[Finding]:
    """Each copy is a service's name, its state and its version."""
    findings = []
    if down := [name for name, state, _ in copies if state == "down"]:
        cure = "start what is down, and read its log; `trimtab get services` shows each copy"
        findings.append(of_cluster("services", "fail", f"down: {_some(down)}", cure))
    if other := sorted({f"{name} ({own})" for name, _, own in copies if own not in (None, version)}):
        detail = f"not at the api's version, {version}: {_some(other)}"
        findings.append(of_cluster("services", "warn", detail, "upgrade and restart every service"))
    if any(state == "unknown" for _, state, _ in copies):
        findings.append(of_cluster("services", "skipped", "they cannot be heard while NATS is down"))
    return findings or [of_cluster("services", "ok", f"each one runs, at {version}")]


def of_redis(info: Mapping[str, object], now: float) -> list[Finding]:
    """From its INFO, which answered at `now`."""
    findings = []
    if str(info.get("aof_enabled")) == "0":
        cure = "set `appendonly yes` and `appendfsync always`"
        findings.append(
            of_cluster("redis", "fail", "it keeps no append-only file, so a crash loses commits", cure)
        )
    if info.get("aof_last_write_status") == "err":
        findings.append(of_cluster("redis", "fail", "it cannot write its file", "free space on its disk"))
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction" and info.get("maxmemory"):
        detail = f"it may drop the ledger's keys for room ({policy})"
        findings.append(of_cluster("redis", "fail", detail, "set `maxmemory-policy noeviction`"))
    if isinstance(micros := info.get("server_time_usec"), int) and abs(micros / 1e6 - now) > SKEW_S:
        detail = f"Redis's clock is {describe_skew(micros / 1e6 - now)} the api's"
        findings.append(of_cluster("clock", "warn", detail, CLOCK_CURE))
    return [of_cluster("redis", *judge_server("redis-server", str(info.get("redis_version")))), *findings]
