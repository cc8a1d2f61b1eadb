"""What must be true once the faults are over: first converged, then still, and in the end empty."""

from tests.faults.soak.data_rules import untidy
from tests.faults.soak.timeline import EPOCH
from tests.faults.soak.violations import require
from tests.support.world import held_by
from trimtab.ledger.view import View
from trimtab.queries.runs import job_of, progress_of
from trimtab.queries.status import workload_status
from trimtab_services.api.audit.shortfalls import shortfalls
from trimtab_services.api.audit.totals import audit
from trimtab_services.scaler.pools.compaction import looks_loose, working_nodes


def unconverged(cluster):
    """The first way in which the cluster is not yet as it was asked to be, if there is one."""
    view = cluster.rules.view
    if view.emergency:
        return "the emergency lasts"
    for name in sorted(view.nodes.keys() | cluster.agents.keys()):
        node = view.nodes.get(name)
        if not node or node.state != "ready" or name not in cluster.agents:
            return f"machine {name} {'exists' if name in cluster.agents else 'is gone'}; its node is {node}"
    for machine in view.machines.values():
        if machine.state != "ready" or machine.leaving:
            return f"machine {machine.name} is {machine.state}"
    for operation in view.operations.values():
        if operation.open and operation.kind != "collect":
            return f"{operation.kind} of {operation.workload_id} is {operation.state}: {operation.progress}"
    if why := _unfinished_jobs(view) or untidy(cluster):
        return why
    for workload in view.workloads.values():
        status = workload_status(view, workload, EPOCH + cluster.timeline.now)
        if workload.rollout or not (_is_over(view, workload) or status.up_to_date == status.desired):
            return f"{workload.workload_id} is {status.status}: {status.reason}"
        if workload.spec.backup and workload.spec.backup.every:
            return f"{workload.workload_id} is owed a backup"
        if workload.spec.wakes and workload.replicas:
            return f"{workload.workload_id} has no visitor, and is awake"
    booked = {}
    for allocation in view.allocations.values():
        if not allocation.finished:
            if not (allocation.healthy and allocation.holds_slot and view.workload_of(allocation)):
                return (
                    f"{allocation.id} of {allocation.workload_id} is {allocation.state}: {allocation.reason}"
                )
            if view.spec_of(allocation).type == "batch":
                return f"{allocation.workload_id} has yet to finish"
            warm_at = allocation.healthy_since + cluster.settings.scaler.warm_up
            if view.spec_of(allocation).autoscale and warm_at > EPOCH + cluster.timeline.now:
                return f"the autoscaler does not count {allocation.id} yet"
            booked[allocation.node, allocation.pid] = allocation
    for process in cluster.rules.running:
        allocation = booked.pop((process.node, process.pid), None)
        if not allocation:
            return f"{process} runs, and the ledger does not know"
    return next((f"{allocation.id} is booked and does not run" for allocation in booked.values()), None)


def _unfinished_jobs(view):
    for run in view.runs.values():
        if not run.finished:
            return f"run {run.id} of {run.workload_id} is {run.phase}: {progress_of(view, run)}"
    for name, workload in view.workloads.items():
        if workload.run:
            return f"{name} has outlived its run"
        if workload.spec.schedule and not job_of(view, workload).suspended:
            return f"{name} has not ticked since the faults ended"
    for name, gang in view.gangs.items():
        if set(gang.members) != {a.id for a in view.live_of[name]}:
            return f"the gang of {name} is not what runs"
    return None


def _is_over(view, workload):
    if workload.spec.on_demand:
        return True
    outcomes = {s.slot for s in view.slots_of[workload.workload_id] if s.outcome and s.uid == workload.uid}
    return workload.spec.type == "batch" and outcomes >= set(map(str, range(workload.replicas)))


def may_compact(cluster):
    view = cluster.rules.view
    return any(looks_loose(view, working_nodes(view, pool)) for pool in view.pools.values())


def check_books(cluster):
    mismatches = audit(cluster.ledger.copy())
    require(not mismatches, "rule 8, nothing leaks or is freed twice", "; ".join(mismatches))
    found = list(shortfalls(cluster.rules.view))
    require(not found, "`audit` finds no shortfall", "; ".join(found))


def check_views(cluster):
    truth = cluster.rules.view
    for copy in cluster.copies:
        if copy.view:
            copy.catch_up()
            due = View(cluster.ledger.copy(), copy.view.interest)
            require(
                held_by(copy.view) == held_by(due)
                and all(copy.view.versions_in_use(id) == truth.versions_in_use(id) for id in truth.workloads),
                "rule 3, every view follows the log",
                f"the view of {copy.name} differs from the ledger",
            )


def leftover(cluster):
    """The first thing that remains although every workload and the pool were deleted."""
    view = cluster.rules.view
    tables = "workloads", "versions", "slots", "allocations", "notices", "rosters", "machines", "pools"
    tables += (
        "frameworks",
        "offers",
        "refusals",
        "volumes",
        "collected",
        "jobs",
        "gangs",
        "set_aside",
        "backups",
        "bookings",
    )
    remains = [
        *(f"process {process}" for process in cluster.rules.running),
        *(f"record {record}" for table in tables for record in getattr(view, table).values()),
        # A key is remembered for a day.
        *(f"record {run}" for run in view.runs.values() if not run.key_kept_until),
        *(f"counter {name}" for name in cluster.ledger.counters),
        *(f"open operation {operation}" for operation in view.operations.values() if operation.open),
        *(f"machine {name}" for name, agent in cluster.agents.items() if not agent.facts.labels),
        # That of a fixed machine which died before it ever reported is kept for `gc.node_retention`.
        *(
            f"key of {name}"
            for name in view.node_keys.keys() - cluster.agents.keys()
            if name in view.nodes or name.startswith("spare-")
        ),
        *(f"data of {key} on {name}" for name, agent in cluster.agents.items() for key in _data_on(agent)),
        *(f"directory {id} on {name}" for name, agent in cluster.agents.items() for id in agent.tasks),
    ]
    return remains[0] if remains else None


def _data_on(agent):
    """A node that was removed keeps what it had. Only a slot that is used again has that set aside."""
    return [each.volume for each in agent.disk.directories if each not in agent.disk.from_before]
