"""Asking the cluster about what no event announces. All of this blocks."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client.parser import text_string_to_metric_families

from trimtab.client import Client
from trimtab.model.api.volumes import VolumeRow
from trimtab.model.errors import TrimtabError

from .memory import Kind, Trouble
from .policy import Sight

# The time that a renewal is given to succeed, or a tenth of what the certificate has left if that is less.
_RENEWAL_S = 3 * 3600.0
_CERTIFICATE = "trimtab_certificate_"


def look(client: Client, subscriber: str, *, statuses: bool, thorough: bool, hearing: bool) -> Sight:
    """With `thorough`, also at what changes slowly. `hearing` says that an event has come lately."""
    sight, scope = Sight(), client.own_token()["tenant"]
    emergency = client.rebalancing()["emergency"]
    outages = client.outages
    sight.add("outage", _grouped("outage", ((None, each["part"], each["reason"]) for each in outages)))
    if any(outage["stale"] for outage in outages):
        sight.add("unreachable", [])
        return sight
    if scope is None:
        lost = ((None, node["name"], node["reason"]) for node in client.nodes() if node["state"] == "lost")
        sight.add("node_lost", _grouped("node_lost", lost))
        sight.add("emergency", [Trouble(kind="emergency", causes=[emergency["reason"]])] if emergency else [])
    if thorough:
        sight.add("backup_overdue", overdue_backups(client.volumes()))
        has_tls = any(route["tls"] != "off" for route in client.routes())
        sight.add("certificate_expiring", expiring(client.metrics() if has_tls else "", time.time()))
    own = [row for row in client.consumers() if (row.subscriber, row.scope) == (subscriber, scope)]
    is_behind = any(row.waiting for row in own)
    deaf = "its api answers, but its events do not arrive; can this machine reach NATS?"
    sight.add("unreachable", [Trouble(kind="unreachable", causes=[deaf])] * (is_behind and not hearing))
    if statuses and not is_behind:
        sight.statuses = {f"{row['tenant']}/{row['name']}": row["status"] for row in client.workloads()}
    return sight


def blind(error: TrimtabError) -> Sight:
    return Sight({"unreachable"}, [Trouble(kind="unreachable", causes=[str(error)])])


def _grouped(kind: Kind, found: Iterable[tuple[str | None, str, str]]) -> list[Trouble]:
    """One for each workload, from the workload, the name and the cause of each member."""
    causes: dict[str | None, dict[str, str]] = defaultdict(dict)
    for workload, member, cause in found:
        causes[workload][member] = cause
    return [
        Trouble(kind=kind, workload=workload, members=list(of), count=len(of), causes=list(of.values()))
        for workload, of in causes.items()
    ]


def overdue_backups(volumes: list[VolumeRow]) -> list[Trouble]:
    late = (
        (f"{row['tenant']}/{row['workload']}", row["slot"], backups["problem"])
        for row in volumes
        if (backups := row["backups"]) and backups["overdue"]
    )
    return _grouped("backup_overdue", late)


def expiring(metrics: str, now: float) -> list[Trouble]:
    wanted = "".join(line for line in metrics.splitlines(keepends=True) if line.startswith(_CERTIFICATE))
    hosts: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            host = "{tenant}/{workload}".format_map(sample.labels), sample.labels["host"]
            hosts[host][sample.name.removeprefix(_CERTIFICATE)] = sample.value

    def late() -> Iterator[tuple[str, str, str]]:
        for (workload, host), figures in hosts.items():
            if end := figures.get("expiry_time_seconds"):
                renewal = min(figures["renewal_time_seconds"], end)
                if now >= renewal + min(_RENEWAL_S, (end - renewal) / 10):
                    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(end))
                    yield workload, host, f"that of {host} {'expires' if now < end else 'expired'} at {when}"

    return _grouped("certificate_expiring", late())
