"""Room that is held for a waiting replica while others leave it, by moving, by preemption or by ending."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from trimtab.changes import lifecycle
from trimtab.changes.gangs import Seat
from trimtab.ledger.charges import quota_used
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.names import lineage
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Offer, Workload, replace
from trimtab.model.units import to_units
from trimtab.placement.fit import Fit
from trimtab.placement.prospects import Prospects
from trimtab.queries.shares import TenantTotals

ROOM_FREED = "room freed"

# Nodes are ranked by sums alone; ports and cards are checked on this many of the best.
_NODES_CHECKED = 20


def is_leaving(view: View, allocation: Allocation) -> bool:
    operation = view.operation_about(allocation.id)
    return allocation.state == "stopping" or (operation is not None and operation.beneficiary is not None)


def _will_end(view: View, allocation: Allocation) -> bool:
    return view.spec_of(allocation).runs_to_completion or is_leaving(view, allocation)


def _ending_on(view: View, node: str, waiting: Allocation) -> list[Allocation]:
    """The members of its own gang that are booked on trial will be there with it."""
    others = (a for a in view.live_on[node] if a.code != Why.gang_trial.code or a.uid != waiting.uid)
    return [a for a in others if _will_end(view, a)]


def _fits_without(fit: Fit, node: str, gone: Sequence[Allocation]) -> bool:
    """Offers on the node count as gone too, since they are rescinded for a claim."""
    need = replace(fit.need, only=node, without=(*gone, *fit.view.offers_on[node]))
    return can_book(Fit(fit.view, need))


def can_book(fit: Fit) -> bool:
    return bool(fit) and not fit.outgrown_limit()


def node_is_coming(view: View, waiting: Allocation) -> bool:
    machine = view.machines.get(waiting.prefers or "")
    return machine is not None and machine.name not in view.nodes and machine.state != "destroying"


def kept_seat(fit: Fit, claimant: Allocation) -> Seat | None:
    """The one that it has claimed, if that will still come free."""
    view, node = fit.view, claimant.prefers or ""
    ending = _ending_on(view, node, claimant)
    return Seat(node, ending) if _fits_without(fit, node, ending) else None


def offered_seat(fit: Fit, _: Allocation) -> Seat | None:
    return next(
        (Seat(node) for node in sorted(fit.view.offers_on.groups) if _fits_without(fit, node, ())), None
    )


def seat_as_batch_ends(fit: Fit, waiting: Allocation) -> Seat | None:
    """Only where batch work is in the way: it ends by itself, so the room is not held for ever."""
    view = fit.view
    nodes = {
        a.node or ""
        for w in view.workloads_with["runs_to_completion"]
        for a in view.live_of[w.workload_id]
        if a.node
    }
    eligible = fit.eligible() & fit.fleet.ready
    ending = {n: _ending_on(view, n, waiting) for n in nodes if eligible[fit.fleet.rows[n]]}
    enough = [node for node, gone in ending.items() if _by_sums(fit, node)(gone)]
    for node in sorted(enough, key=lambda node: (len(ending[node]), node))[:_NODES_CHECKED]:
        if _fits_without(fit, node, ending[node]):
            return Seat(node, ending[node])
    return None


def seat_by_preemption(fit: Fit, _: Allocation) -> Seat | None:
    """With the fewest and least important victims whose leaving makes it fit."""
    view, workload = fit.view, fit.need.workload
    rights = _Rights(view, workload, fit.asked)
    eligible, by_node = fit.eligible() & fit.fleet.ready, dict[str, list[Allocation]]()
    for other in rights.weaker_workloads():
        for allocation in view.live_of[other.workload_id]:
            placed = allocation.holds_slot and allocation.state != "pending" and allocation.uid == other.uid
            if (
                placed
                and eligible[fit.fleet.rows[allocation.node or ""]]
                and not view.operation_about(allocation.id)
            ):
                by_node.setdefault(allocation.node or "", []).append(allocation)
    leaving = {node: [a for a in view.live_on[node] if is_leaving(view, a)] for node in by_node}

    def cost(victims: list[Allocation]) -> tuple[int, int, int]:
        priorities = [view.workloads[victim.workload_id].spec.priority for victim in victims]
        return max(priorities, default=-(10**10)), len(victims), sum(priorities)

    candidates = {node: rights.takeable(found) for node, found in by_node.items()}
    estimates = {
        node: _fewest(view, found, leaving[node], _by_sums(fit, node)) for node, found in candidates.items()
    }
    ranked = sorted((cost(victims), node) for node, victims in estimates.items() if victims is not None)
    best: tuple[tuple[int, int, int], str, list[Allocation]] | None = None
    for estimate, node in ranked[:_NODES_CHECKED]:
        if best and best[0] <= estimate:
            break
        victims = _fewest(view, candidates[node], leaving[node], partial(_fits_without, fit, node))
        if victims is not None and (not best or cost(victims) < best[0]):
            best = cost(victims), node, victims
    if not best:
        return None
    node, victims = best[1:]
    return Seat(node, [*leaving[node], *victims], [(victim, rights.reason(victim)) for victim in victims])


def claim(draft: Draft, waiting: Allocation, seat: Seat, reason: Reason) -> None:
    """Holds the room, and asks the evictor to preempt the victims."""
    lifecycle.rescind_offers(draft, seat.node, Why.room_needed())
    claimant = replace(waiting, prefers=seat.node, claims=True, reason=reason)
    trace = draft.write("wait", "running", reason, claimant, cause=waiting.trace, target=seat.node)
    for victim, why in seat.victims:
        draft.rely_on(victim)
        lifecycle.request(draft, "preempt", victim, why, trace, beneficiary=waiting.id)


def _by_sums(fit: Fit, node: str) -> Callable[[Sequence[Allocation]], bool]:
    row, offered = fit.fleet.rows[node], [offer.resources for offer in fit.view.offers_on[node]]
    short = {name: asked - int(fit.free(name)[row]) for name, asked in fit.asked.items()}

    def suffices(gone: Sequence[Allocation]) -> bool:
        freed = [*offered, *(allocation.resources for allocation in gone)]
        return all(sum(to_units(name, each.get(name, 0)) for each in freed) >= n for name, n in short.items())

    return suffices


def _fewest(
    view: View,
    candidates: list[Allocation],
    leaving: list[Allocation],
    suffices: Callable[[Sequence[Allocation]], bool],
) -> list[Allocation] | None:
    """Takes them all, then spares each that it can: the important first, then the small, then the old."""
    if not suffices([*leaving, *candidates]):
        return None
    victims = list(candidates)
    for candidate in sorted(candidates, key=lambda a: _worth(view, a), reverse=True):
        rest = [victim for victim in victims if victim is not candidate]
        if suffices([*leaving, *rest]):
            victims = rest
    return victims


def _worth(view: View, allocation: Allocation) -> tuple[int, float, float, str]:
    size = view.derived(TenantTotals).share_of(quota_used(allocation))
    return (
        view.workloads[allocation.workload_id].spec.priority,
        -float(size),
        -(allocation.started_at or 0),
        allocation.id,
    )


class _Rights:
    """Whom a waiting replica may displace: borrowers, within its tenant's guarantee; and lower priorities."""

    def __init__(self, view: View, workload: Workload, asked: dict[str, int]) -> None:
        self._view, self._workload, self._holdings = view, workload, view.derived(TenantTotals)
        self._own_line = lineage(workload.tenant)
        # The deepest level whose guarantee covers this replica. All outside it may be borrowing from it.
        self._guaranteed = next((p for p in reversed(self._own_line) if self._covers(p, asked)), None)

    def _covers(self, tenant: str, asked: dict[str, int]) -> bool:
        guarantee = self._holdings.guarantee(tenant)
        within = all(
            self._holdings.committed(tenant, name) + asked.get(name, 0) <= n for name, n in guarantee.items()
        )
        return within and bool(guarantee.keys() & asked.keys())

    def _reclaims_from(self, tenant: str) -> bool:
        return self._guaranteed is not None and self._guaranteed not in lineage(tenant)

    def weaker_workloads(self) -> list[Workload]:
        view, priority = self._view, self._workload.spec.priority
        lower = (
            w
            for p in view.workloads_of_priority.groups
            if int(p) < priority
            for w in view.workloads_of_priority[p]
        )
        found = {w.workload_id: w for w in lower if w.spec.disruption.max_unavailable}
        if self._guaranteed:
            found |= {id: w for id, w in view.workloads.items() if self._reclaims_from(w.tenant)}
        return [w for _, w in sorted(found.items()) if not w.spec.on_every_node]

    def takeable(self, found: list[Allocation]) -> list[Allocation]:
        """As many of one node's replicas, least important first, as their own tenants' guarantees allow."""
        taken, result = self._already_taken.copy(), []
        for victim in sorted(found, key=lambda a: _worth(self._view, a)):
            used = quota_used(victim)
            levels = [path for path in lineage(victim.tenant) if path not in self._own_line]
            if all(self._is_borrowed(victim, path, used, taken) for path in levels):
                taken.update({(path, name): n for path in levels for name, n in used.items()})
                result.append(victim)
        return result

    @cached_property
    def _already_taken(self) -> Counter[tuple[str, str]]:
        """What tenants hold but may not keep. Were offers counted, guaranteed work would look borrowed."""
        view, taken = self._view, Counter[tuple[str, str]]()
        victims = (view.allocations.get(o.allocation or "") for o in view.open_preemptions["preempt"])
        holders: list[Allocation | Offer] = [*filter(None, victims), *view.offers.values()]
        for holder in holders:
            used = quota_used(holder)
            taken.update({(path, name): n for path in lineage(holder.tenant) for name, n in used.items()})
        return taken

    def _is_borrowed(
        self, victim: Allocation, tenant: str, used: dict[str, int], taken: Counter[tuple[str, str]]
    ) -> bool:
        """An owner takes back whatever is over another's guarantee; priority must leave that whole."""
        guarantee = {name: n for name, n in self._holdings.guarantee(tenant).items() if name in used}
        over = {
            name: self._holdings.held(tenant, name) - taken[tenant, name] - n for name, n in guarantee.items()
        }
        least = dict.fromkeys(used, 1) if self._reclaims_from(victim.tenant) else used
        return not guarantee or any(amount >= least[name] for name, amount in over.items())

    def reason(self, victim: Allocation) -> Reason:
        """It names no other tenant, as the victim's owner may not see them."""
        if self._reclaims_from(victim.tenant):
            return Why.capacity_reclaimed()
        who = self._workload.workload if victim.tenant == self._workload.tenant else "another tenant's work"
        return Why.lower_priority(who=who, priority=self._workload.spec.priority)


def pool_will_grow(view: View, fit: Fit) -> bool:
    """A new node is better than an outage."""
    prospects = view.derived(Prospects).view
    if not prospects.nodes or fit.need.only or fit.over_limit:
        return False
    new = Fit(prospects, fit.need.anywhere)
    pools = (
        view.pools[node.pool or ""]
        for name, node in prospects.nodes.items()
        if new.nodes[new.fleet.rows[name]]
    )
    return any(view.machines_of.count(pool.name) < pool.spec.max and not pool.failures for pool in pools)
