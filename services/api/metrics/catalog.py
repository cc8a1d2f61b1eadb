"""Every metric, without the prefix that all share. None has a label for an allocation, a slot or a run."""

from functools import lru_cache
from typing import Literal, NamedTuple

PREFIX = "trimtab_"


class Kind(NamedTuple):
    type: Literal["gauge", "counter", "histogram"]
    labels: tuple[str, ...]
    help: str


def _group(subject: str, labels: str, helps: dict[str, str]) -> dict[str, Kind]:
    """A name may be followed by labels of its own. It is a counter if it ends in `_total`."""
    kinds = {}
    for words, text in helps.items():
        name, *more = words.split()
        counts = name.endswith("_total")
        kinds[subject + name] = Kind("counter" if counts else "gauge", (*labels.split(), *more), text)
    return kinds


@lru_cache(maxsize=256)
def resource_metric(subject: str, measure: str, resource: str) -> str:
    """A metric has one unit, so only the resources that are counted share one."""
    unit = {"cpu": "cores", "memory": "bytes", "disk": "bytes"}.get(resource)
    return f"{subject}_{resource}_{measure}_{unit}" if unit else f"{subject}_resource_{measure}"


def _resources(subject: str, labels: str, helps: dict[str, str]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for measure, text in helps.items():
        for resource, noun in (("cpu", "CPU"), ("memory", "Memory"), ("disk", "Disk space")):
            kinds |= _group("", labels, {resource_metric(subject, measure, resource): f"{noun} {text}."})
        # Agents do not measure the use of counted resources.
        if measure != "used":
            name = f"{resource_metric(subject, measure, '')} resource"
            kinds |= _group("", labels, {name: f"GPUs or other counted resources {text}."})
    return kinds


_CLUSTER = {
    "ledger_up": "Whether Redis answered this scrape. If not, other metrics show the last known state.",
    "bus_up": "Whether this API server is connected to NATS.",
    "ledger_revision": "The latest ledger revision that this API server has seen.",
    "emergency cause": "1 during an emergency: nodes-silent, ledger-in-doubt or ledger-restored.",
    "rebalancing_paused": "Whether an operator has paused the rebalancer.",
    "service_up service": "Whether the service has a leader or, if it needs none, a running copy.",
    "service_copies service": "How many copies of the service are reporting, including standbys.",
}
_SERVICE = {
    "info version": "Always 1. The label is the version that this copy runs.",
    "leading": "1 if this copy is the leader, and 0 if it is a standby.",
    "start_time_seconds": "When this copy started, in Unix time.",
    "lag_revisions": "How many ledger revisions this copy was behind the API server when it last reported.",
    "commits_total": "Transactions that this copy committed.",
    "refusals_total": "Transactions that were refused, mostly because of a concurrent change.",
    "unanswered_commits_total": "Transactions that Redis did not answer.",
    "malformed_messages_total": "Messages that this copy could not parse, and skipped.",
    "resident_memory_bytes": "The resident memory of this copy.",
    "cpu_seconds_total": "The CPU time that this copy has used.",
}
_NODE = {
    "info pool agent_version": "Always 1. The labels are the node's pool and its agent's version.",
    "state state": "Whether the node is in this state.",
    "maintenance": "Whether the node is under maintenance.",
    "allocations": "Replicas on the node that have not finished.",
    "filesystem_used_ratio": "The used fraction of the filesystem that holds the agent's folder.",
    "inodes_used_ratio": "The used fraction of the inodes on the agent's filesystem.",
    "cpu_contention_ratio": "The fraction of time that work on the node waited for a CPU.",
    "malformed_messages_total": "Messages that the agent could not parse, and skipped.",
}
_WORKLOAD = {
    "info type": "Always 1. The label is the workload's type.",
    "version": "The workload's current version.",
    "status status": "Whether the workload has this status.",
    "desired_replicas": "Replicas that the workload should have.",
    "running_replicas": "Replicas that are running.",
    "healthy_replicas": "Replicas that are healthy.",
    "unready_replicas": "Running replicas that get no traffic because their `ready` check fails.",
    "pending_replicas": "Replicas that are waiting to start.",
    "up_to_date_replicas": "Healthy replicas of the current version.",
    "complete_replicas": "Replicas of a batch workload that have completed.",
    "restarts_total": "Restarts of replicas in place, on the same node.",
    "failed_allocations_total": "Replicas that failed.",
    "lost_allocations_total": "Replicas that were lost with their node.",
}
_RUNS = {
    "queued_runs": "Runs that wait for their turn, including release steps.",
    "running_runs": "Runs that have started and not ended, including release steps.",
    "ended_runs_total state": "Dispatched and scheduled runs that have ended. A skipped tick is one.",
    "last_success_time_seconds": "When a dispatched or scheduled run last completed, in Unix time.",
}
_TRAFFIC = {
    "requests_total": "Requests that the edges took for the workload's routes.",
    "request_errors_total": "Requests that were answered with a status of 500 or more, or not at all.",
    "connections_total": "Connections that others' `connect` made to the workload.",
    "open_requests": "Requests and `connect` connections that replicas have in hand.",
    "held_requests": "Requests and `connect` connections that wait for a replica.",
}
_SCHEDULE = {
    "suspended": "Whether the schedule is suspended.",
    "next_tick_time_seconds": "The schedule's next tick, in Unix time. Absent while it is suspended.",
    "success_due_time_seconds": "When the next success is due, in Unix time. Absent while it is suspended.",
}
_CERTIFICATE = {
    "expiry_time_seconds": "When the host's certificate expires, in Unix time.",
    "renewal_time_seconds": "When it is due to be renewed, or your own to be replaced, in Unix time.",
    "missing": "Whether the host lacks a certificate. Absent if none is to be ordered, and it names none.",
}
_VOLUMES = {
    "volume_bytes": "What the volumes of all its slots take on disk, as last measured.",
    "volume_set_aside_bytes": "What the copies that carries and restores have set aside take on disk.",
    "backup_last_time_seconds": "The oldest of its slots' last backups, in Unix time, if each has one.",
    "backup_overdue_slots": "Slots whose scheduled backup is overdue.",
    "backup_failing_slots": "Slots whose latest try at a backup did not succeed.",
    "transfers_open kind": "Carries, backups or restores that are queued or under way.",
    "transfers_size_bytes kind": "What the open ones have to copy in all. Absent while there is none.",
    "transfers_copied_bytes kind": "What the open ones have copied so far. Absent while there is none.",
}
_OPERATIONS = {
    "open": "Operations that are requested or running.",
    "finished_total": "Operations that have ended.",
}
_TENANT = {
    "weight": "The tenant's weight among its siblings.",
    "share_ratio": "The largest fraction of any of the cluster's resources that it has booked.",
    "waiting_replicas": "Replicas that have no node yet, including those of the tenants below it.",
}
_POOL = {
    "status status": "Whether the pool has this status.",
    "nodes": "Nodes that have joined the pool and are not leaving.",
    "min_nodes": "The pool's minimum size.",
    "max_nodes": "The pool's maximum size.",
    "joining_nodes": "Nodes that were requested and have not joined yet.",
    "leaving_nodes": "Nodes that are being drained or destroyed.",
}

CATALOG = {
    **_group("", "", _CLUSTER),
    **_group("service_", "service process", _SERVICE),
    "service_decision_duration_seconds": Kind(
        "histogram", ("service", "process"), "How long a decision took, excluding its commit."
    ),
    **_group("node_", "node", _NODE),
    **_resources("node", "node", {"capacity": "in total", "booked": "reserved", "used": "in use"}),
    **_group("workload_", "tenant workload", _WORKLOAD | _RUNS | _TRAFFIC),
    "workload_request_duration_seconds": Kind(
        "histogram", ("tenant", "workload"), "How long a request waited for its answer to begin."
    ),
    **_resources(
        "workload",
        "tenant workload",
        {"booked": "reserved by replicas and runs", "used": "used by replicas and runs"},
    ),
    **_group("schedule_", "tenant workload", _SCHEDULE),
    **_group("certificate_", "tenant workload host", _CERTIFICATE),
    **_group("", "tenant workload", _VOLUMES),
    **_group("operations_", "kind state", _OPERATIONS),
    **_group("tenant_", "tenant", _TENANT),
    **_resources(
        "tenant",
        "tenant",
        {
            "booked": "reserved by the tenant and those below it",
            "guarantee": "guaranteed to the tenant",
            "limit": "in the tenant's quota",
        },
    ),
    **_group("pool_", "pool", _POOL),
}
