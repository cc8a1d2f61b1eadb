"""Reading the cluster into samples. The view may move between two nodes or workloads, but not within one."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import get_args

from trimtab.changes.tenants import known_tenants
from trimtab.ledger.view import View
from trimtab.model.names import lineage
from trimtab.model.records import Node, NodeState, OperationKind, Workload
from trimtab.model.records.allocations import count_replicas
from trimtab.model.spec.tenant import TenantSpec
from trimtab.model.stats import Stats
from trimtab.model.units import from_units, to_units, total_units
from trimtab.placement import pool_status
from trimtab.queries.status import Status, workload_status

from ..cluster import Cluster
from ..http.access import Caller
from ..rows import usage_amounts
from ..vitals.copies import Services
from .certificates import add_certificates
from .event_counters import EventCounters
from .exposition import Exposition, paced
from .runs import add_runs
from .sums import Sums
from .traffic import add_traffic
from .volumes import add_volumes

_EMERGENCIES = {
    "emergency": "nodes-silent",
    "ledger-in-doubt": "ledger-in-doubt",
    "ledger-restored": "ledger-restored",
}
_NODE_STATES, _STATUSES = get_args(NodeState), get_args(Status)


def _amounts(units: Mapping[str, int]) -> dict[str, float]:
    return {resource: from_units(resource, n) for resource, n in {"cpu": 0, "memory": 0, **units}.items()}


class Scrape:
    def __init__(self, cluster: Cluster, caller: Caller, tally: EventCounters) -> None:
        self._cluster, self._caller, self._tally = cluster, caller, tally
        self._view: View = cluster.view
        self._samples = Exposition()
        self._sums = Sums()
        self._waiting = Counter[str]()
        self._capacity = Counter[str]()

    async def run(self, services: Services, ledger_up: bool) -> Exposition:
        view, whole = self._view, self._caller.sees(None)
        if whole:
            self._add_cluster(ledger_up)
            self._add_services(services)
            self._add_pools()
        async for node in paced(view.nodes.values()):
            stats = self._cluster.stats_of(node.name, once=True)
            booked = self._sum_node(node, stats)
            if whole:
                self._add_node(node, booked, stats)
        async for workload in paced(view.applied):
            if self._caller.sees(workload.tenant):
                self._add_workload(workload)
        with_data = {*view.volumes_of.groups, *view.set_aside_of.groups, *view.transfers_of.groups}
        async for workload_id in paced(with_data):
            if self._caller.sees(workload_id.rpartition("/")[0]):
                add_volumes(self._samples, view, workload_id, time.time())
        add_certificates(self._samples, view, self._cluster.runtime.settings.edge, self._caller.sees)
        await self._add_operations()
        await self._add_tenants()
        return self._samples

    def _add_cluster(self, ledger_up: bool) -> None:
        add, view = self._samples.add, self._view
        add("ledger_up", ledger_up)
        add("bus_up", self._cluster.runtime.bus.connected)
        add("ledger_revision", view.position.revision)
        add("rebalancing_paused", "rebalancing-paused" in view.flags)
        for flag, cause in _EMERGENCIES.items():
            add("emergency", flag in view.flags, cause)

    def _add_services(self, services: Services) -> None:
        add, roll = self._samples.add, services.roll(time.monotonic())
        working = {name for name, state, _ in roll if state in ("leading", "serving")}
        copies = Counter(name for name, _, copy in roll if copy)
        for name in dict.fromkeys(name for name, state, _ in roll if state != "unknown"):
            add("service_up", name in working, name)
            add("service_copies", copies[name], name)
        for name, state, copy in roll:
            if not copy:
                continue
            vitals, who = copy.vitals, (name, copy.vitals.process)
            add("service_info", 1, *who, vitals.version)
            if vitals.takes_lease:
                add("service_leading", state == "leading", *who)
            add("service_start_time_seconds", vitals.started_at, *who)
            add("service_lag_revisions", copy.lag, *who)
            add("service_commits_total", vitals.commits, *who)
            add("service_refusals_total", vitals.refusals, *who)
            add("service_unanswered_commits_total", vitals.unanswered, *who)
            add("service_malformed_messages_total", vitals.malformed, *who)
            add("service_resident_memory_bytes", vitals.memory, *who)
            add("service_cpu_seconds_total", vitals.cpu_s, *who)
            self._samples.add_histogram(
                "service_decision_duration_seconds",
                vitals.decisions_within,
                vitals.decisions,
                vitals.deciding_s,
                *who,
            )

    def _add_pools(self) -> None:
        add = self._samples.add
        for name, pool in self._view.pools.items():
            status = pool_status.pool_status(self._view, pool)
            self._samples.add_state("pool_status", status.status, get_args(pool_status.Status), name)
            add("pool_nodes", status.size, name)
            add("pool_min_nodes", pool.spec.min, name)
            add("pool_max_nodes", pool.spec.max, name)
            add("pool_joining_nodes", status.joining, name)
            add("pool_leaving_nodes", status.leaving, name)

    def _sum_node(self, node: Node, stats: Stats | None) -> dict[str, float]:
        """Returns what is booked there."""
        if node.state != "lost":
            for resource, amount in node.capacity.items():
                self._capacity[resource] += to_units(resource, amount)
        live, offers = self._view.live_on[node.name], self._view.offers_on[node.name]
        units = self._sums.add_node(live, offers, stats.allocations if stats else {})
        return {name: from_units(name, n) for name, n in (dict.fromkeys(node.capacity, 0) | units).items()}

    def _add_node(self, node: Node, booked: dict[str, float], stats: Stats | None) -> None:
        samples, name = self._samples, node.name
        samples.add("node_info", 1, name, node.pool or "", node.agent_version)
        samples.add_state("node_state", node.state, _NODE_STATES, name)
        samples.add("node_maintenance", node.maintained_until is not None, name)
        samples.add("node_allocations", self._view.live_on.count(name), name)
        samples.add_amounts("node", "capacity", node.capacity, name)
        samples.add_amounts("node", "booked", booked, name)
        if stats:
            samples.add_amounts("node", "used", usage_amounts(stats.usage), name)
            samples.add("node_filesystem_used_ratio", stats.disk_used, name)
            samples.add("node_inodes_used_ratio", stats.inodes_used, name)
            samples.add("node_cpu_contention_ratio", stats.contention, name)
            samples.add("node_malformed_messages_total", stats.malformed, name)

    def _add_workload(self, workload: Workload) -> None:
        samples, who = self._samples, (workload.tenant, workload.workload)
        status = workload_status(self._view, workload, time.time())
        samples.add("workload_info", 1, *who, workload.spec.type)
        samples.add("workload_version", workload.version, *who)
        samples.add_state("workload_status", status.status, _STATUSES, *who)
        samples.add("workload_desired_replicas", status.desired, *who)
        samples.add("workload_running_replicas", status.running, *who)
        samples.add("workload_healthy_replicas", status.healthy, *who)
        live = self._view.live_of[workload.workload_id]
        unready = [a for a in live if a.unready_since is not None and a.unready and a.holds_slot]
        samples.add("workload_unready_replicas", len(unready), *who)
        samples.add("workload_pending_replicas", status.pending, *who)
        samples.add("workload_up_to_date_replicas", status.up_to_date, *who)
        samples.add("workload_complete_replicas", status.complete, *who)
        counted = self._tally.of_workload.get(workload.uid) or Counter()
        samples.add("workload_restarts_total", counted["restarts"], *who)
        samples.add("workload_failed_allocations_total", counted["failed"], *who)
        samples.add("workload_lost_allocations_total", counted["lost"], *who)
        add_runs(samples, self._view, workload, time.time())
        add_traffic(samples, self._cluster.traffic, self._view, workload, time.monotonic())

        runs = [run for run in self._view.running_runs_of[workload.workload_id] if run.uid == workload.uid]
        owners = {workload.workload_id: workload.uid} | {run.job_id: run.id for run in runs}
        self._waiting[workload.tenant] += sum(count_replicas(self._view.waiting_of[name]) for name in owners)
        booked = total_units(
            [
                a.resources
                for name, uid in owners.items()
                for a in self._view.live_of[name]
                if a.uid == uid and a.node
            ]
        )
        samples.add_amounts("workload", "booked", _amounts(booked), *who)
        samples.add_amounts("workload", "used", self._sums.used_by(owners.values()), *who)

    async def _add_operations(self) -> None:
        counts = Counter[tuple[str, str]]()
        async for operation in paced(self._view.operations.values()):
            if operation.open and self._caller.sees(operation.tenant):
                counts[operation.kind, operation.state] += 1
        for (tenant, kind, state), count in self._tally.finished_operations.items():
            if self._caller.sees(tenant):
                counts[kind, state] += count
        for kind in get_args(OperationKind):
            for state in ("requested", "running"):
                self._samples.add("operations_open", counts[kind, state], kind, state)
            for state in ("done", "failed", "skipped"):
                self._samples.add("operations_finished_total", counts[kind, state], kind, state)

    async def _add_tenants(self) -> None:
        below: dict[str, Counter[str]] = defaultdict(Counter)
        held, waiting, samples = self._sums.held(), Counter[str](), self._samples
        async for tenant in paced(held.keys() | self._waiting.keys()):
            for path in lineage(tenant):
                below[path].update(held[tenant])
                waiting[path] += self._waiting[tenant]
        async for name in paced(sorted(filter(self._caller.sees, known_tenants(self._view)))):
            record = self._view.tenants.get(name)
            spec = record.spec if record else TenantSpec(name=name)
            shares = (n / total for each, n in below[name].items() if (total := self._capacity[each]))
            bounded = dict.fromkeys((*spec.guarantee, *spec.limit), 0)
            samples.add("tenant_weight", spec.weight, name)
            samples.add("tenant_share_ratio", min(1.0, max(shares, default=0.0)), name)
            samples.add("tenant_waiting_replicas", waiting[name], name)
            samples.add_amounts("tenant", "booked", _amounts(bounded | below[name]), name)
            samples.add_amounts("tenant", "guarantee", spec.guarantee, name)
            samples.add_amounts("tenant", "limit", spec.limit, name)
