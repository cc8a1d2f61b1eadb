"""Making a restored or accepted ledger agree with what the nodes run, disturbing as little as it can.

All nodes are taken in one transaction: a replica that has moved is missing from one node and unknown on
another, and seeing only the first would start it twice.
"""

from collections.abc import Iterator, Mapping

from ..ledger.charges import allocations_on, quota_used, slot_holders
from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.api.backup import Finding
from ..model.messages import HeldTask, Holdings, Report
from ..model.names import natural_order
from ..model.reasons import Reason, SizeWhy, Why
from ..model.records import FINISHED, Allocation, Flag, NodeKey, Slot, Version, Workload, replace
from ..model.units import in_units
from ..queries import shares, up_to_date
from ..queries.rollouts import size_for_now, slots_for_now
from ..queries.slots import meets_requirements
from . import divergence, lifecycle
from .digests import fresh_digest
from .image_volumes import record_image_volumes
from .limits import allow_what_runs
from .repinning import call_off_transfers, repin
from .reports import record_report

Fleet = Mapping[str, Holdings]


def unheard(view: View, fleet: Fleet) -> list[str]:
    """The nodes that should have answered, and have not."""
    silent = (name for name, node in view.nodes.items() if node.state != "lost" and name not in fleet)
    return sorted(name for name in silent if not _was_removed(view, name))


def _was_removed(view: View, name: str) -> bool:
    """Since the backup, as a restore keeps the revocations of the ledger that it replaces."""
    key = view.node_keys.get(name)
    revocation = view.revocations.get(key.public_key) if key else None
    return bool(key and revocation and revocation.revoked_at > key.created_at)


def _may_stay(view: View, name: str, holdings: Holdings) -> bool:
    """A revoked key may have joined again."""
    key = view.node_keys.get(name)
    return holdings.public_key not in view.revocations or bool(key and key.public_key == holdings.public_key)


def accept(draft: Draft, fleet: Fleet, cause: str = "") -> list[Finding]:
    """An operator says that this ledger is the truth from now on."""
    return _end_doubt(draft, fleet, Why.ledger_accepted(), cause)


def end_restore(draft: Draft, fleet: Fleet) -> list[Finding]:
    return _end_doubt(draft, fleet, Why.ledger_confirmed(), "")


def _end_doubt(draft: Draft, fleet: Fleet, why: Reason, cause: str) -> list[Finding]:
    view = draft.view
    # Nodes obey an acceptance only if it is later than their last, whatever the clocks say.
    last = max([divergence.accepted_at(view), *(holdings.accepted_at for holdings in fleet.values())])
    accepted = Flag(name="ledger-accepted", reason=why, since=max(draft.now, last + 1))
    draft.write("accept", "done", why, accepted, cause=cause)
    call_off_transfers(draft, cause)
    findings = reconcile(draft, fleet, cause)
    counts = (
        f"{sum(finding['action'] == action for finding in findings)} {said}"
        for action, said in (("keep", "kept"), ("adopt", "adopted"), ("stop", "to stop"), ("gone", "gone"))
    )
    reason = Why.ledger_reconciled(why=why, counts=", ".join(counts))
    while flag := view.doubt:
        draft.write("emergency", "done", reason, delete=[flag], cause=cause or flag.trace)
    return findings


def reconcile(draft: Draft, fleet: Fleet, cause: str = "") -> list[Finding]:
    """Books what these nodes run, to stay or to stop, and ends what they were wrongly thought to run."""
    view = draft.view
    fleet = {name: fleet[name] for name in sorted(fleet) if _may_stay(view, name, fleet[name])}
    volumes = dict(view.volumes)
    for name, holdings in fleet.items():
        _admit(draft, name, holdings, cause)
    findings: list[Finding] = []
    unbooked: list[tuple[str, HeldTask]] = []
    for name, holdings in fleet.items():
        findings += _correct(draft, name, holdings, bool(_strangers(view, name, holdings)), cause)
        # One whose room was only reserved is booked by now.
        unbooked += ((name, held) for held in _strangers(view, name, holdings))
    for holdings in fleet.values():
        for held in holdings.tasks:
            if held.status.state == "complete":
                _remember_completion(draft, held, cause)
    # Of two processes in one slot the healthy one stays, and of a service's slots the lowest.
    unbooked.sort(key=lambda each: (natural_order(each[1].task.slot), not each[1].status.healthy))
    unbooked.sort(key=lambda each: _needs_quota(view, each[1]))
    findings += [_book(draft, name, held, fleet, cause) for name, held in unbooked]
    allow_what_runs(draft, cause)
    repin(draft, fleet, volumes, cause)
    for name in {name for name, _ in unbooked}:
        # A placement that raced with this took the node for emptier than it is.
        draft.bound(allocations_on(name), view.live_on.count(name) + view.offers_on.count(name))
    return findings


def _admit(draft: Draft, name: str, holdings: Holdings, cause: str) -> None:
    view = draft.view
    key, before = view.node_keys.get(name), view.nodes.get(name)
    if not key or key.public_key != holdings.public_key:
        key = NodeKey(name=name, public_key=holdings.public_key, created_at=draft.now)
        draft.write("join", "requested", Why.credentials_valid(), key, cause=cause, target=name)
    record_report(draft, name, Report(id="", facts=holdings.facts))
    if view.nodes[name].owed_share and not (before and before.owed_share) and holdings.tasks:
        settled = replace(view.nodes[name], owed_share=False)
        draft.write("describe", "done", Why.has_its_share(node=name), settled, cause=cause)


def _strangers(view: View, name: str, holdings: Holdings) -> list[HeldTask]:
    """What the node runs with no booking."""
    booked = {known for a in view.live_on[name] if a.state != "pending" for known in (a.id, a.adopts)}
    return [h for h in holdings.tasks if h.status.state not in FINISHED and h.task.id not in booked]


def _correct(draft: Draft, name: str, holdings: Holdings, crowded: bool, cause: str) -> Iterator[Finding]:
    """Brings the node's bookings up to date. `crowded` says that it needs room for more."""
    view = draft.view
    record_report(draft, name, Report(id="", tasks=[held.status for held in holdings.tasks]))
    tasks = {held.task.id: held for held in holdings.tasks}
    for allocation in list(view.live_on[name]):
        held = tasks.get(allocation.id) or tasks.get(allocation.adopts or "")
        if held and allocation.state != "pending":
            if held.task.resources not in (None, allocation.resources) and view.doubt:
                # Other work may run in the room that it has given up since.
                allocation = replace(allocation, resources=held.resources)
                draft.write(
                    "rebook", "done", SizeWhy.booking_found(node=name), allocation, cause=cause, bounded=False
                )
            if held.task.stop:
                # An agent never takes a stop back.
                lifecycle.stop(draft, allocation, Why.already_stopping(), cause)
            now = view.allocations[allocation.id]
            yield _finding(now, "" if now.wanted else now.reason, adopted=False)
        elif allocation.reported or crowded or view.doubt:
            reason = Why.not_running(node=name)
            gone = replace(
                allocation, state="stopped", reason=reason, healthy_since=None, finished_at=draft.now
            )
            draft.write("exit", "done", reason, gone, cause=cause, source=name)
            yield _finding(gone, reason, adopted=False)
    if crowded:
        lifecycle.rescind_offers(draft, name, Why.node_crowded(node=name), cause)


def _remember_completion(draft: Draft, held: HeldTask, cause: str) -> None:
    """So that finished work is not done again."""
    if not (workload := draft.view.workloads.get(held.workload_id)):
        return
    if not workload.spec.runs_to_completion or held.uid != workload.uid:
        return
    slot = draft.view.slots.get(f"{workload.uid}/{held.task.slot}") or Slot(
        tenant=workload.tenant,
        workload=workload.workload,
        run=workload.run,
        uid=workload.uid,
        slot=held.task.slot,
    )
    # A release step's template is not its version's, but a run has only ever had one.
    digest = held.spec.with_own_env(
        workload.digest if workload.run else held.spec.template_digest(), slot.slot
    )
    done = replace(
        slot,
        outcome="complete",
        reason="",
        digest=digest,
        version=held.task.version,
        result=held.status.result,
    )
    # What a later version has done is not done again by this one, but an earlier version's run is no use.
    if slot.outcome != "complete" and (workload.has_template_of(done) or done.version > workload.version):
        reason = Why.completed_unrecorded()
        draft.write("exit", "done", reason, done, cause=cause)
        for rerun in _holders(draft, workload, slot.slot):
            lifecycle.stop(draft, rerun, reason, cause)


def _holders(draft: Draft, workload: Workload, slot: str) -> list[Allocation]:
    lifecycle.single_out(draft, workload.workload_id, slot)
    live = draft.view.live_of[workload.workload_id]
    return [a for a in live if a.slot == slot and a.uid == workload.uid and a.wanted and not a.canary]


def _needs_quota(view: View, held: HeldTask) -> bool:
    """A process that runs is kept, as under a lowered limit. A task that has none would be a new start."""
    if held.status.pid or held.status.healthy or not view.tenants:
        return False
    return bool(view.derived(shares.TenantTotals).limits(held.spec.tenant))


def _book(draft: Draft, name: str, held: HeldTask, fleet: Fleet, cause: str) -> Finding:
    view, task, status = draft.view, held.task, held.status
    workload = view.workloads.get(held.workload_id)
    if workload and workload.spec.type != held.spec.type:
        workload = None
    rivals = _holders(draft, workload, task.slot) if workload else []
    why_not = _why_unwanted(view, workload, name, held)
    for rival in rivals:
        # While the ledger is in doubt, its word that a silent node runs something counts for nothing.
        if not why_not and rival.state != "pending" and (rival.node in fleet or not view.doubt):
            why_not = Why.slot_runs_elsewhere(node=rival.node)
    if workload and not why_not and _needs_quota(view, held):
        asked = in_units(held.resources)
        freed = [(rival.tenant, quota_used(rival)) for rival in rivals]
        overrun = view.derived(shares.TenantTotals).over_limit(workload.tenant, asked, freed)
        why_not = overrun.reason if overrun else None
    reason = why_not or Why.adopted_running(node=name)
    for rival in [] if why_not else rivals:
        lifecycle.stop(draft, rival, Why.slot_taken(why=reason), cause)
    version = _version_of(draft, workload, held, cause)
    running, id_is_taken = status.state == "running", task.id in view.allocations
    allocation = Allocation(
        id=draft.new_id() if id_is_taken else task.id,
        adopts=task.id if id_is_taken else None,
        tenant=held.spec.tenant,
        workload=held.spec.name,
        run=task.run,
        uid=version.uid,
        slot=task.slot,
        version=version.version,
        digest=version.digest_for(task.slot),
        resources=held.resources,
        credit=held.resources if why_not else None,
        framework=workload.framework if workload else None,
        state="stopping" if why_not else "running" if running else "starting",
        reason=reason,
        node=name,
        address=view.nodes[name].address,
        ports=task.ports,
        devices=tuple(task.devices),
        image_volumes=() if status.image_volumes == [] else None,
        reported=status.number,
        healthy_since=draft.now if running and status.healthy and not why_not else None,
        unready_since=draft.now if running and status.unready and not why_not else None,
        was_ready=status.was_ready,
        restarts=status.restarts,
        pid=status.pid,
        dir=status.dir,
        created_at=draft.now,
        started_at=draft.now if running else None,
    )
    kind, state = ("stop", "requested") if why_not else ("adopt", "done")
    # The process exists whatever the bounds say, but its slot must still have one holder.
    draft.write(kind, state, reason, allocation, cause=cause, target=name, bounded=False)
    record_image_volumes(draft, view.allocations[allocation.id], status)
    allocation = view.allocations[allocation.id]
    why_not = None if allocation.wanted else allocation.why
    if workload and not why_not:
        draft.rely_on(workload)
        draft.bound(slot_holders(workload.uid, task.slot), 1)
        if not workload.is_current(allocation):
            return _finding(allocation, "a rollout will replace it with this ledger's version", adopted=True)
    return _finding(allocation, why_not or "", adopted=True)


def _why_unwanted(view: View, workload: Workload | None, node: str, held: HeldTask) -> Reason | None:
    slot = held.task.slot
    if held.task.stop or held.status.state == "stopping":
        return Why.already_stopping()
    if not workload:
        return Why.unknown_workload()
    if (memory := view.slots.get(f"{workload.uid}/{slot}")) and memory.outcome:
        return Why.slot_finished(outcome=memory.outcome)
    return None if _wants(view, workload, slot, node) else Why.unknown_slot(slot=slot)


def _wants(view: View, workload: Workload, slot: str, node: str) -> bool:
    if workload.spec.on_every_node:
        return slot == node and meets_requirements(workload, view.nodes[node])
    if (named := slots_for_now(workload)) is not None:
        return slot in named
    roster, size = view.rosters.get(workload.workload_id), size_for_now(workload)
    if roster and roster.uid == workload.uid:
        return slot in roster.slots
    if not slot.isdecimal() or workload.spec.runs_to_completion:
        return slot.isdecimal() and int(slot) < size
    # Scaling in leaves gaps among a service's numbers, so any will do while it is short of replicas.
    live = view.live_of[workload.workload_id]
    return int(slot) < size or len({a.slot for a in live if a.wanted and a.state != "pending"}) < size


def _version_of(draft: Draft, workload: Workload | None, held: HeldTask, cause: str) -> Version:
    """The version that the process runs. One that the ledger lacks gets a number that no apply can take."""
    view, spec = draft.view, held.spec
    uid = workload.uid if workload else held.uid
    kept = [version for version in view.versions_of[held.workload_id] if version.uid == uid]
    if alike := [version for version in kept if _is_as_in(view, version, held)]:
        version = max(alike, key=lambda each: (each.name_in_type == held.task.template, each.version))
        draft.rely_on(version)
        return version
    version = Version(
        tenant=spec.tenant,
        workload=spec.name,
        run=held.task.run,
        uid=uid,
        version=min([0, *(each.version for each in kept)]) - 1,
        spec=spec,
        digest=fresh_digest(draft, spec),
        secrets=up_to_date.stamps_now(view, spec) | held.secret_stamps,
        reason=Why.unknown_version(),
        confined=held.task.confined,
        abandoned=True,
        created_at=draft.now,
    )
    draft.write("adopt", "running", Why.unknown_version(), version, cause=cause)
    return version


def _is_as_in(view: View, version: Version, held: HeldTask) -> bool:
    """An agent of the first release does not say which values it holds, and they are taken to be right."""
    spec, slot = version.spec, held.task.slot
    if not up_to_date.interchangeable(spec, held.spec) or spec.own_env(slot) != held.spec.own_env(slot):
        return False
    stamps = up_to_date.stamps_of(view, version)
    return all(
        stamps.get(name) == held.secret_stamps[name]
        for name in spec.rolling_secrets & held.secret_stamps.keys()
    )


def _finding(allocation: Allocation, reason: str, *, adopted: bool) -> Finding:
    stays: Finding = {
        "action": "adopt" if adopted else "keep",
        "tenant": allocation.tenant,
        "workload": allocation.workload,
        "slot": allocation.slot,
        "node": allocation.node or "",
        "pid": allocation.pid,
        "reason": reason,
    }
    if not allocation.wanted:
        stays["action"] = "gone" if allocation.finished else "stop"
    return stays
