"""Keeps each pool at the size and template that it should have."""

from collections import Counter
from collections.abc import Iterable

from trimtab.changes import intents, lifecycle, machines
from trimtab.changes.policy import Agenda, News
from trimtab.changes.room import MovesFirst
from trimtab.ledger.charges import allocations_on
from trimtab.ledger.draft import Draft
from trimtab.model.reasons import DataWhy, Reason, Why
from trimtab.model.records import Allocation, Machine, Node, Pool, replace
from trimtab.model.settings import Settings
from trimtab.model.units import format_duration
from trimtab.placement.prospects import is_outdated, zones_of
from trimtab.queries.groups import Member, next_to_replace, surplus
from trimtab.queries.transfers import holds_data

from ..usage import Usages
from . import data, members
from .compactor import Compactor
from .growth import grow

_NEXT_POOL = "next pool"


class Pools:
    def __init__(self, settings: Settings, usages: Usages, agenda: Agenda) -> None:
        self._settings, self._usages, self._agenda = settings, usages, agenda
        self._moves = MovesFirst(settings, agenda)
        self._compactors: dict[str, Compactor] = {}
        # By pool and node. A restart begins the wait anew, which errs on the side of keeping a node.
        self._spare_since: dict[str, dict[str, float]] = {}
        # By pool, its version and the carries that a new node of it did not help.
        self._in_vain: dict[str, tuple[int, set[str]]] = {}
        # By machine, the data that keeps it in the pool which is being looked at.
        self._hindrances: dict[str, Reason] = {}
        self._to_tend: dict[str, None] = {}

    def decide(self, draft: Draft, news: News) -> None:
        view = draft.view
        if not view.pools:
            return
        eventful = any(not isinstance(r, Allocation) or r.state != "running" for r in news.records)
        if view.emergency:
            return
        if eventful or news.sweep or any(key != _NEXT_POOL for key in news.due):
            self._to_tend |= dict.fromkeys(sorted(view.pools))
        # One in a pass: its searches may take a second, and several would outlast the lease.
        for name in list(self._to_tend)[:1]:
            del self._to_tend[name]
            self._hindrances = {}
            resizing = self._keep_minimum, self._roll, self._grow, self._shrink
            for step in (self._follow_machines, *resizing, self._say_what_hinders):
                if name in view.pools:
                    step(draft, view.pools[name])
                    draft.cut()
        if self._to_tend:
            self._agenda.add(_NEXT_POOL, draft.now)

    def _follow_machines(self, draft: Draft, pool: Pool) -> None:
        view = draft.view
        if pool.not_before > draft.now:
            self._agenda.add(pool.key, pool.not_before)
        for machine in members.staying(view, pool):
            node = view.nodes.get(machine.name)
            if members.on_its_way(machine):
                if node:
                    machines.joined(draft, machine)
                elif machine.deadline and self._has_come(draft, pool, machine.deadline):
                    machines.creation_failed(
                        draft, machine, f"it did not join within {format_duration(pool.spec.join_within)}"
                    )
            elif holds_data(view, machine.name):
                self._follow_data(draft, pool, machine, node)
            elif not node:
                machines.retire(draft, machine, Why.machine_without_node(), machine.trace)
            elif node.state == "lost" and self._has_come(draft, pool, node.since + pool.spec.join_within):
                draft.rely_on(node)
                reason = Why.machine_lost(time=format_duration(pool.spec.join_within))
                machines.retire(draft, machine, reason, node.trace)
            elif machine.leaving and node.state == "drained":
                self._release(draft, machine, Why.machine_drained(leaving=machine.leaving))
            elif machine.leaving and node.state in ("ready", "cordoned"):
                _drain(draft, machine, node)
            draft.cut_if_large()

    def _follow_data(self, draft: Draft, pool: Pool, machine: Machine, node: Node | None) -> None:
        """A machine that is leaving is drained of its data, or else goes back to work."""
        view, name = draft.view, machine.name
        if not node or node.state == "lost":
            if why := data.immovable(view, name):
                self._hindrances[name] = why
        elif not machine.leaving:
            return
        elif why := data.immovable(view, name) or (
            data.left_behind(view, name) if self._has_tried(draft, pool, node) else None
        ):
            machines.keep(draft, machine, why)
        elif node.state in ("ready", "cordoned") and not view.transfers_to.count(name):
            _drain(draft, machine, node)

    def _has_tried(self, draft: Draft, pool: Pool, node: Node) -> bool:
        view = draft.view
        if node.state != "draining":
            return node.state == "drained"
        # Only a machine that is being replaced keeps others waiting.
        is_replaced = any(machine.replaces == node.name for machine in view.machines_of[pool.name])
        since = data.without_room_since(view, node.name) if is_replaced else None
        is_stuck = since is not None and self._has_come(draft, pool, since + data.ROOM_WITHIN_S)
        return is_stuck or (not view.transfers_from.count(node.name) and data.keeps_failing(view, node.name))

    def _may_leave(self, draft: Draft, pool: Pool, machine: Machine, *, replaced: bool = False) -> bool:
        """As far as its data goes."""
        if not holds_data(draft.view, machine.name):
            return True
        if why := data.hindrance(draft.view, machine, draft.now, replaced=replaced):
            self._hindrances[machine.name] = why
            self._has_come(draft, pool, machine.not_before)
        return not why and not draft.view.transfers_to.count(machine.name)

    def _say_what_hinders(self, draft: Draft, pool: Pool) -> None:
        """Unless its provider is failing, which comes first."""
        names = sorted(self._hindrances)
        said = str(self._hindrances[names[0]]) if names else ""
        said += f"; data keeps {len(names) - 1} more" * (len(names) > 1)
        if said != pool.reason and not pool.failures:
            reason = self._hindrances[names[0]] if names else DataWhy.pool_unhindered(pool=pool.name)
            state = "running" if names else "done"
            draft.write("resize", state, reason, replace(pool, reason=said), cause=pool.trace)

    def _grow(self, draft: Draft, pool: Pool) -> None:
        version, carries = self._in_vain.get(pool.name, (pool.version, set()))
        carries = {id for id in carries if version == pool.version and id in draft.view.operations}
        self._in_vain[pool.name] = pool.version, carries
        if not pool.deleted:
            grow(draft, pool, carries, self._moves)

    def _has_come(self, draft: Draft, pool: Pool, at: float) -> bool:
        if at > draft.now:
            self._agenda.add(pool.key, at)
        return at <= draft.now

    def _keep_minimum(self, draft: Draft, pool: Pool) -> None:
        view = draft.view
        if pool.deleted or pool.not_before > draft.now:
            return
        staying = members.staying(view, pool)
        useful = [m for m in staying if not m.leaving and not _is_lost(draft, m)]
        uncovered = sorted(members.zones_to_keep(view, pool) - {machine.zone for machine in useful}, key=str)
        needed = max(pool.spec.min - len(useful), len(uncovered))
        for _ in range(min(needed, pool.spec.max - len(staying))):
            if uncovered:
                machines.order(draft, pool, uncovered.pop(0), "a workload spreads over its zones", "")
            else:
                zone = members.emptiest_zone(view, pool, zones_of(pool))
                machines.order(draft, pool, zone, f"its minimum is {pool.spec.min}", pool.trace)
            draft.cut_if_large()

    def _roll(self, draft: Draft, pool: Pool) -> None:
        """Add, drain, destroy, one node at a time. The pool is one over its maximum meanwhile."""
        view = draft.view
        staying = {machine.name: machine for machine in members.staying(view, pool)}
        # A lost machine that its data keeps is no longer on its way out.
        under_way = {name for name, m in staying.items() if m.leaving and name not in self._hindrances}
        for successor in staying.values():
            if (old := staying.get(successor.replaces or "")) and not (
                old.leaving and old.name in self._hindrances
            ):
                under_way.add(old.name)
                if successor.state != "ready" or old.leaving:
                    continue
                if self._may_leave(draft, pool, old):
                    self._leave(draft, old, Why.machine_replaced(machine=successor.name), successor.trace)
                elif why := self._hindrances.get(old.name):
                    machines.keep(draft, old, why)
        if pool.deleted or pool.not_before > draft.now or len(staying) > pool.spec.max:
            return
        ready = (m for m in staying.values() if m.state == "ready" and not _is_lost(draft, m))
        group = [_member(draft, pool, machine) for machine in ready]
        # Those without data go first, so that the others' data finds new nodes and is carried only once.
        plain = [member.name for member in group if not holds_data(view, member.name)]
        turns = [] if under_way else next_to_replace(group, len(group), under_way, plain)
        if turn := next(
            (t for t in turns if self._may_leave(draft, pool, staying[t.name], replaced=True)), None
        ):
            zone = staying[turn.name].zone
            zone = zone if zone in zones_of(pool) else members.emptiest_zone(view, pool, zones_of(pool))
            machines.order(
                draft, pool, zone, f"{turn.name} has an old template", pool.trace, replaces=turn.name
            )

    def _shrink(self, draft: Draft, pool: Pool) -> None:
        view = draft.view
        staying = {machine.name: machine for machine in members.staying(view, pool)}
        if pool.deleted and not view.machines_of.count(pool.name):
            draft.write("delete", "done", Why.pool_deleted(pool=pool.name), delete=[pool], cause=pool.trace)
            self._compactors.pop(pool.name, None)
            self._spare_since.pop(pool.name, None)
            self._in_vain.pop(pool.name, None)
            return
        # A node that is being replaced and its successor count as one.
        counted = {
            n: m
            for n, m in staying.items()
            if not m.leaving and (pool.deleted or m.replaces not in staying or staying[m.replaces].leaving)
        }
        group = [_member(draft, pool, machine) for machine in counted.values()]
        if (excess := len(group) - (0 if pool.deleted else pool.spec.max)) > 0:
            why = Why.pool_emptying() if pool.deleted else Why.pool_over_max(max=pool.spec.max)
            free = surplus((m for m in group if not holds_data(view, m.name)), len(group))
            laden = (m for m in group if holds_data(view, m.name))
            free += sorted(laden, key=lambda m: (not m.outdated, data.bytes_on(view, m.name), m.name))
            free.sort(key=lambda member: members.is_edge(view, member.name) and not member.broken)
            for member in free:
                if excess and self._may_leave(draft, pool, counted[member.name]):
                    self._leave(draft, counted[member.name], why, pool.trace)
                    excess -= 1
                    draft.cut_if_large()
            return
        if not pool.deleted:
            self._release_spare(draft, pool, {n: m for n, m in counted.items() if not _is_lost(draft, m)})

    def _release_spare(self, draft: Draft, pool: Pool, counted: dict[str, Machine]) -> None:
        view, keep = draft.view, members.zones_to_keep(draft.view, pool)
        compactor = self._compactors.setdefault(
            pool.name, Compactor(self._settings, self._usages, self._agenda)
        )
        # Compaction has already waited out `idle`.
        earlier = self._spare_since.get(pool.name, {}) | dict.fromkeys(
            compactor.decide(draft, pool, keep), float("-inf")
        )
        draft.cut()
        awaited = {o.target for o in view.open_of.all()} | {a.prefers for a in view.waiting_of.all()}
        awaited |= {m.replaces for m in view.machines_of[pool.name] if members.on_its_way(m)}
        if _grows_for_a_gang(draft, counted):
            awaited |= counted.keys()
        empty = (name for name in counted if name not in awaited and _is_spare(draft, name))
        copy_s = {name: data.time_to_free_s(view, name, draft.now, self._settings) for name in empty}
        waits = {
            name: max(pool.spec.idle, seconds) for name, seconds in copy_s.items() if seconds is not None
        }
        spare = self._spare_since[pool.name] = {
            # A clock that was set back must not keep a node for as long again.
            name: min(earlier.get(name, draft.now), draft.now)
            for name in waits
        }
        idle = {name for name, since in spare.items() if self._has_come(draft, pool, since + waits[name])}
        ready = [machine for machine in counted.values() if machine.state == "ready"]
        in_zone = Counter(machine.zone for machine in ready)
        # Ranked among all, so that the zones stay even.
        for member in (
            surplus((_member(draft, pool, machine) for machine in ready), len(ready)) if idle else ()
        ):
            machine = counted[member.name]
            needed = in_zone.total() <= pool.spec.min or (machine.zone in keep and in_zone[machine.zone] == 1)
            if machine.name not in idle or needed or _is_last_refuge(draft, pool, machine, spare):
                continue
            if not view.volumes_on.count(machine.name) or not data.hindrance(view, machine, draft.now):
                in_zone[machine.zone] -= 1
                self._release(draft, machine, Why.machine_spare(time=format_duration(pool.spec.idle)))

    def _release(self, draft: Draft, machine: Machine, reason: Reason) -> None:
        """Either this or a placement that races with it is refused."""
        draft.cut()
        lifecycle.rescind_offers(draft, machine.name, reason)
        system_replicas = draft.view.live_on.count(machine.name)
        if system_replicas or holds_data(draft.view, machine.name):
            draft.bound(allocations_on(machine.name), system_replicas)
            self._leave(draft, machine, reason, "")
            released = Why.machine_released(machine=machine.name, why=reason)
            intents.drain_node(draft, draft.view.nodes[machine.name], None, "", released)
        else:
            machines.retire(draft, machine, reason, machine.trace if machine.leaving else "")
        draft.cut()

    @staticmethod
    def _leave(draft: Draft, machine: Machine, reason: Reason, cause: str) -> None:
        if members.on_its_way(machine) or _is_lost(draft, machine):
            machines.retire(draft, machine, reason, cause)
        else:
            leaving = replace(machine, leaving=reason)
            draft.write("resize", "requested", reason, leaving, cause=cause, source=machine.name)


def _drain(draft: Draft, machine: Machine, node: Node) -> None:
    reason = Why.node_leaves_pool(node=node.name, pool=machine.pool, why=machine.leaving)
    intents.drain_node(draft, node, None, machine.trace, reason)


def _is_last_refuge(draft: Draft, pool: Pool, machine: Machine, spare: Iterable[str]) -> bool:
    """One spare node stays while another's volumes have yet to leave: no pool grows for those at rest."""
    view = draft.view
    if not any(m.leaving and view.volumes_on.count(m.name) for m in view.machines_of[pool.name]):
        return False
    others = (view.machines[name] for name in spare if name != machine.name)
    return not any(other.state == "ready" and not other.leaving for other in others)


def _is_lost(draft: Draft, machine: Machine) -> bool:
    node = draft.view.nodes.get(machine.name)
    return node is not None and node.state == "lost"


def _grows_for_a_gang(draft: Draft, own: dict[str, Machine]) -> bool:
    """Its other members count on the room that there is already, and hold none of it."""
    view = draft.view
    promised = (a for a in view.waiting_of.all() if a.prefers in own and not a.claims)
    return any(view.spec_of(a).gang for a in promised)


def _is_spare(draft: Draft, name: str) -> bool:
    """A node that an operator has cordoned or is maintaining is wanted for something."""
    node = draft.view.nodes.get(name)
    return bool(
        node
        and (node.takes_work or node.state == "drained")
        and not members.work_on(draft.view, name)
        and not (holds_data(draft.view, name) and draft.view.open_on.count(name))
        and (node.state == "drained" or not members.is_edge(draft.view, name))
    )


def _member(draft: Draft, pool: Pool, machine: Machine) -> Member:
    return Member(
        machine.name,
        waiting=members.on_its_way(machine),
        broken=_is_lost(draft, machine),
        outdated=is_outdated(pool, machine),
        busy=draft.view.live_on.count(machine.name),
        domain=machine.zone,
    )
