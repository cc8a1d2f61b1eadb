"""Every metric, without the prefix that all share. None has a label for an allocation or a slot."""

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
    "ledger_up": "Whether Redis answered this scrape. If not, the rest is the last known state.",
    "bus_up": "Whether this api is connected to NATS.",
    "ledger_revision": "The latest revision of the ledger that this api has.",
    "emergency cause": "Whether this emergency holds all movement.",
    "rebalancing_paused": "Whether an operator has paused the rebalancer.",
    "service_up service": "Whether a copy of the service leads or, if it takes no lease, runs.",
    "service_copies service": "Copies of the service that are heard, standbys included.",
}
_SERVICE = {
    "info version": "Always 1. The release that the copy runs.",
    "leading": "Whether the copy holds the service's lease.",
    "start_time_seconds": "When the copy started, in Unix time.",
    "lag_revisions": "How many revisions its view was behind this api's when it last reported.",
    "commits_total": "Transactions that the ledger took from it.",
    "refusals_total": "Transactions that the ledger refused, mostly for losing a race.",
    "unanswered_commits_total": "Transactions that Redis did not answer.",
    "malformed_messages_total": "Messages that it could not read, and skipped.",
    "resident_memory_bytes": "Its resident memory.",
    "cpu_seconds_total": "The CPU time that it has used.",
}
_NODE = {
    "info pool agent_version": "Always 1. The node's pool and its agent's release.",
    "state state": "Whether the node is in this state.",
    "maintenance": "Whether it is under maintenance.",
    "allocations": "Its unfinished allocations.",
    "filesystem_used_ratio": "The fraction in use of its agent's filesystem.",
    "inodes_used_ratio": "The fraction in use of that filesystem's inodes.",
    "cpu_contention_ratio": "The fraction of the time in which its work waited for a CPU.",
    "malformed_messages_total": "Messages that its agent could not read, and skipped.",
}
_WORKLOAD = {
    "info type": "Always 1. The workload's type.",
    "version": "Its current version.",
    "status status": "Whether it has this status.",
    "desired_replicas": "Replicas that it should have.",
    "running_replicas": "Replicas that run.",
    "healthy_replicas": "Replicas that are healthy.",
    "unready_replicas": "Replicas that run, and are withdrawn by their `ready` check.",
    "pending_replicas": "Replicas that wait to start.",
    "up_to_date_replicas": "Healthy replicas of the current version.",
    "complete_replicas": "Slots of a batch that have completed.",
    "restarts_total": "Restarts of its processes within their allocations.",
    "failed_allocations_total": "Its allocations that ended as failed.",
    "lost_allocations_total": "Its allocations that were lost with their node.",
}
_OPERATIONS = {
    "open": "Operations that are requested or running.",
    "finished_total": "Operations that have ended.",
}
_TENANT = {
    "weight": "The tenant's weight among its siblings.",
    "share_ratio": "The largest fraction of any of the cluster's resources that it has booked.",
    "waiting_replicas": "Replicas without a node, with those of the tenants below it.",
}
_POOL = {
    "status status": "Whether the pool has this status.",
    "nodes": "Its nodes that have joined and are staying.",
    "min_nodes": "Its least size.",
    "max_nodes": "Its greatest size.",
    "joining_nodes": "Nodes that were asked for and have yet to join.",
    "leaving_nodes": "Nodes that are being drained or destroyed.",
}

CATALOG = {
    **_group("", "", _CLUSTER),
    **_group("service_", "service process", _SERVICE),
    "service_decision_duration_seconds": Kind(
        "histogram", ("service", "process"), "How long a decision took, without its commit."
    ),
    **_group("node_", "node", _NODE),
    **_resources("node", "node", {"capacity": "that it has", "booked": "booked on it", "used": "in use"}),
    **_group("workload_", "tenant workload", _WORKLOAD),
    **_resources(
        "workload", "tenant workload", {"booked": "booked for its replicas", "used": "that its replicas use"}
    ),
    **_group("operations_", "kind state", _OPERATIONS),
    **_group("tenant_", "tenant", _TENANT),
    **_resources(
        "tenant",
        "tenant",
        {
            "booked": "booked by it and the tenants below it",
            "guarantee": "that it is guaranteed",
            "limit": "that it may book at most",
        },
    ),
    **_group("pool_", "pool", _POOL),
}
