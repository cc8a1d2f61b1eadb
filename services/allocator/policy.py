"""Gives waiting allocations a node, and frameworks offers: tenants take turns by their fair shares."""

from collections.abc import Iterable, Iterator
from functools import partial

from trimtab.changes.limits import lower_allowances
from trimtab.changes.policy import News, Policy
from trimtab.changes.room import MovesFirst
from trimtab.changes.tenants import known_tenants
from trimtab.changes.volumes import pin
from trimtab.ledger.draft import Draft
from trimtab.ledger.interest import CREDENTIALS, Interest
from trimtab.ledger.view import View
from trimtab.model.names import natural_order
from trimtab.model.reasons import Why
from trimtab.model.records import (
    Allocation,
    Booking,
    Machine,
    Node,
    Offer,
    OfWorkload,
    Operation,
    Pool,
    Record,
    SetAside,
    Tenant,
    Transfer,
    Volume,
    Workload,
    replace,
)
from trimtab.model.settings import Settings
from trimtab.placement.fleet import Fleet
from trimtab.queries import proxies, start_order, trust
from trimtab.queries.shares import Turns
from trimtab.queries.transfers import under_way
from trimtab.queries.volumes import group_volume_of, is_for, volume_of
from trimtab.queries.waiting import cut_off_on, has_completed

from . import avoidance
from .claims import ROOM_FREED
from .offers import Offering
from .placer import Placer

# In the placer's units. A longer pass would keep its first decisions from the ledger, and newcomers waiting.
_EFFORT_IN_A_PASS = 1500


class Allocator(Policy):
    interest = Interest(without=CREDENTIALS)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # Workloads with a replica that must wait for its predecessor to be gone.
        self._in_line: set[str] = set()
        # Those that no node would take even if it were empty, so that a replica's end is nothing to them.
        self._unsuited: set[str] = set()
        self._deferred = False
        self._turns, self._offering = Turns(), Offering(settings.allocator, self.agenda)
        # Those for which moves were making room at the last pass.
        self._newcomers: set[str] = set()
        self._moves = MovesFirst(settings, self.agenda)

    def decide(self, draft: Draft, news: News) -> None:
        view = draft.view
        lower_allowances(draft)
        for name in sorted(_nodes_to_review(view, news) & view.nodes.keys()):
            avoidance.review(draft, view.nodes[name], self.settings.allocator, self.agenda)
        offered = len(view.offers)
        self._offering.begin(draft)
        newcomers, self._newcomers = self._newcomers, set(view.derived(Fleet).newcomers)
        if news.sweep:
            self._turns.forget_all_but(known_tenants(view))
            ids = {a.workload_id for a in view.allocations.values() if a.state == "pending"}
            self._in_line = set(ids)
        else:
            ids = {record.workload_id for record in news.records if isinstance(record, OfWorkload)} | set(
                news.due
            )
            # A run's replicas have their workload's volumes.
            with_data = {record.workload_id for record in news.records if isinstance(record, Volume)}
            ids |= {run.job_id for name in with_data for run in view.running_runs_of[name]}
            # As the view has them: after a failed commit, the news holds what was never written.
            current = (view.allocations.get(r.id) for r in news.records if isinstance(r, Allocation))
            self._in_line |= {a.workload_id for a in current if a and a.phase == "reserved"}
            if (
                ROOM_FREED in news.due
                or self._deferred
                or newcomers - self._newcomers
                or len(view.offers) < offered
                # A group's members may be any of them.
                or any(isinstance(record, Volume) and record.group for record in news.records)
                or any(_may_free_room(view, r) for r in news.records if not isinstance(r, Allocation))
            ):
                ids |= view.waiting_of.groups.keys() | self._in_line
            elif any(_may_free_room(view, r) for r in news.records if isinstance(r, Allocation)):
                ids |= (view.waiting_of.groups.keys() - self._unsuited) | self._in_line
            ids |= start_order.starting_after(view, view.waiting_of.groups.keys(), ids)
        for workload_id in sorted(ids & self._in_line):
            self._start_reserved(draft, workload_id)
        self._unsuited -= ids
        waiting = [view.workloads[id] for id in ids if id in view.waiting_of.groups and id in view.workloads]
        self._take_turns(draft, sorted(waiting, key=lambda workload: _turn(view, workload)))

    def _take_turns(self, draft: Draft, workloads: list[Workload]) -> None:
        """The most deserving tenant gets one replica placed, or one offer, again and again."""
        view, placer = draft.view, Placer(draft, self.settings, self.agenda, self._turns, self._moves)
        for workload in [w for w in workloads if w.spec.on_every_node]:
            for allocation in [a for a in view.waiting_of[workload.workload_id] if a.uid == workload.uid]:
                placer.place_on_new_node(workload, allocation)
                draft.cut_if_large()
        by_tenant: dict[str, list[Workload]] = {}
        for workload in workloads:
            by_tenant.setdefault(workload.tenant, []).append(workload)
            meant = (a for a in view.waiting_of[workload.workload_id] if a.prefers in view.nodes)
            for allocation in _in_order(workload, meant):
                if not placer.must_let_system_replicas_in(allocation):
                    placer.place_as_meant(workload, allocation)
                draft.cut_if_large()
        queues = {tenant: _queue(view, own) for tenant, own in by_tenant.items()}
        tenants, uncounted = queues.keys() | self._offering.tenants(view), placer.effort
        while tenants and placer.effort - uncounted < _EFFORT_IN_A_PASS:
            placer.contested = len(tenants) > 1
            tenant = (
                min(tenants, key=partial(self._turns.rank, view)) if len(tenants) > 1 else next(iter(tenants))
            )
            served = False
            for workload, allocation in queues.get(tenant, ()):
                before = placer.effort
                served = not placer.must_let_system_replicas_in(allocation) and placer.place(
                    workload, allocation
                )
                draft.cut_if_large()
                if served:
                    break
                # Refusals end no pass, or the next would begin with the same ones.
                uncounted += placer.effort - before
            if served or self._offering.take_turn(draft, tenant):
                self._turns.granted(tenant)
            else:
                tenants.remove(tenant)
            draft.cut_if_large()
        if tenants:
            self.agenda.add(ROOM_FREED, draft.now)
        self._deferred = placer.deferred
        self._unsuited |= placer.unsuited

    def _start_reserved(self, draft: Draft, workload_id: str) -> None:
        """Starts the second half of stop-first moves: a booked destination whose original has gone."""
        view = draft.view
        self._in_line.discard(workload_id)
        # A canary waits for the slot's replica to be replaced, so that must not wait for the canary.
        occupied = {a.slot for a in view.live_of[workload_id] if a.state != "pending" and not a.canary}
        # Once the workload is deleted, nothing remembers that the original may run on a lost node.
        for allocation in [
            a for a in view.live_of[workload_id] if a.phase == "reserved" and view.workload_of(a)
        ]:
            volume = volume_of(view, allocation)
            transfer = under_way(view, allocation.applied_id, allocation.slot)
            if (volume and volume.closed_by) or (
                transfer and view.operations[transfer.id].replacement == allocation.id
            ):
                # The evictor flips the pin, or takes this booking back.
                self._in_line.add(workload_id)
                continue
            node = view.nodes[allocation.node or ""]
            version = view.version_of(allocation)
            why = trust.refusal(node, version) or proxies.refusal(view, node, version.spec)
            shared = group_volume_of(view, version.spec)
            if shared and (shared.deleting or shared.node != node.name):
                why = why or "does not have its group's data"
            if volume and volume.node != node.name and is_for(volume, version.spec):
                why = why or "does not have its data"
            gate = start_order.awaited(view, version)
            if why or gate or not node.takes_work:
                reason = gate or Why.destination_closed(node=node.name, why=why or "no longer takes work")
                unbooked = replace(allocation, node=None, address=None, ports={}, devices=(), reason=reason)
                draft.write("wait", "running", reason, unbooked, cause=allocation.trace)
            elif (
                allocation.slot in occupied or cut_off_on(view, allocation) or has_completed(view, allocation)
            ):
                self._in_line.add(workload_id)
            else:
                reason = Why.predecessor_stopped()
                starting = replace(allocation, state="starting", reason=reason)
                draft.write(
                    "place",
                    "done",
                    reason,
                    starting,
                    *pin(draft, starting),
                    cause=allocation.trace,
                    target=node.name,
                )


def _in_order(workload: Workload, waiting: Iterable[Allocation]) -> list[Allocation]:
    return sorted((a for a in waiting if a.uid == workload.uid), key=lambda a: natural_order(a.slot))


def _queue(view: View, workloads: list[Workload]) -> Iterator[tuple[Workload, Allocation]]:
    for workload in workloads:
        for first in _in_order(workload, view.waiting_of[workload.workload_id]):
            allocation: Allocation | None = first
            while allocation:
                yield workload, allocation
                allocation = _left_waiting(view, allocation)


def _left_waiting(view: View, allocation: Allocation) -> Allocation | None:
    """The record for the rest of those that it stood for, if some have just been served."""
    for count in range(1, allocation.more_slots + 1):
        rest = view.allocations.get(allocation.id_after(count))
        if not (rest and rest.node):
            return rest
    return None


def _nodes_to_review(view: View, news: News) -> set[str]:
    if news.sweep:
        return {node.name for node in view.nodes.values() if node.avoided_until}
    failed_on = {r.node or "" for r in news.records if isinstance(r, Allocation) and r.state == "failed"}
    due = {key.removeprefix(f"{Node.TYPE}/") for key in news.due}
    return failed_on | due | {r.name for r in news.records if isinstance(r, Node) and r.avoided_until}


def _may_free_room(view: View, record: Record) -> bool:
    if isinstance(record, Operation):
        # Room that was being made may not come.
        return record.makes_room and not record.open
    if isinstance(record, Booking):
        return record.shrunk
    if not isinstance(record, Allocation):
        is_over = isinstance(record, Transfer) and not record.open and record.kind != "backup"
        return is_over or isinstance(record, Node | Pool | Machine | Tenant | Offer | SetAside)
    current = view.allocations.get(record.id)
    if record.claims:
        return not (current and current.phase == "claiming")
    # The second case is a placement of ours that was refused, whose room others were denied.
    return record.node is not None and not record.collected_by and not (current and current.holds_resources)


def _turn(view: View, workload: Workload) -> tuple[int, float, str]:
    oldest = min(a.created_at for a in view.waiting_of[workload.workload_id])
    return -workload.spec.priority, oldest, workload.workload_id
