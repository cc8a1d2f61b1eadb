"""The one fit function. Every service that asks whether a replica can go somewhere asks here."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal

import numpy as np
from msgspec import Struct

from ..ledger.charges import per_card, quota_used
from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.messages import CONTAINERS_ONLY
from ..model.reasons import Reason, Why
from ..model.records import NEW_SLOTS, Allocation, AllocationState, Offer, Version, Workload, replace
from ..model.spec.levels import DOCUMENT_LEVEL, PROXY_LEVEL, fields_above, level_needed
from ..model.spec.workload import WorkloadSpec
from ..model.storage import RSYNC
from ..model.traffic import PROXY
from ..model.units import CARD, Amounts, format_units, in_units, to_units
from ..queries import proxies, trust
from ..queries.bookings import resources_for
from ..queries.shares import Overrun, TenantTotals, rely_on_limits
from ..queries.volumes import group_node, group_volume_of, pinned_to, pins, volume_of
from .fleet import POOL, Fleet, Ints, Mask
from .prospects import Prospects
from .stranding import card_to_share

# Below the range from which Linux numbers outgoing connections.
DYNAMIC_PORTS = range(20000, 32000)


class Cargo(Struct, frozen=True):
    """A slot's data that comes with its replica, and the program that a node needs to take it in."""

    size: int
    program: str


def cargo_of(view: View, allocation: Allocation) -> Cargo | None:
    """What a move of the replica would carry."""
    volume = volume_of(view, allocation)
    return Cargo(volume.size or 0, RSYNC) if volume and pins(view, allocation) else None


class Need(Struct, frozen=True):
    """What one replica asks of a node."""

    # Its placement rules hold for every version.
    workload: Workload
    # The version to be run, whose resources and ports are booked. A workload stands for its current one.
    version: Version | Workload
    only: str | None = None
    # The allocation that it takes over from.
    leaving: Allocation | None = None
    # What to take as gone.
    without: tuple[Allocation | Offer, ...] = ()
    # Its own record, if it has one: room that is being kept for it is no obstacle.
    waiting: Allocation | None = None
    # With this, its slot is not pinned.
    brings: Cargo | None = None
    # What it books, where `waiting` or `leaving` does not say that. A fit fills it in.
    resources: Amounts | None = None

    @property
    def spec(self) -> WorkloadSpec:
        return self.version.spec

    @property
    def asks(self) -> Amounts:
        return self.spec.resources if self.resources is None else self.resources

    @property
    def anywhere(self) -> "Need":
        """Without what ties it to the nodes that there are, to be tried on those that pools could add."""
        return Need(self.workload, self.version, resources=self.resources)


def with_resources(view: View, need: Need) -> Need:
    """A replica keeps its booking as long as it keeps its version. Any other starts at its slot's."""
    if need.resources is not None:
        return need
    own = need.waiting or need.leaving
    if own and own.version == need.version.version:
        return replace(need, resources=own.resources)
    slot = own.slot if own else NEW_SLOTS
    return replace(need, resources=resources_for(view, need.workload, need.spec, slot))


Obstacle = Literal[
    "pin", "label", "engine", "trust", "agent", "proxy", "size", "cargo", "state", "max_per_node", "port",
    "kept",
]  # fmt: skip


class _Filter(Struct, frozen=True):
    about: Obstacle
    passes: Mask
    # Says why, given the nodes that it turned away.
    refusal: Callable[[Mask], str]
    resource: str = ""


class Fit:
    """Which nodes could take the replica now. Bookings may fill a node completely."""

    def __init__(self, view: View, need: Need) -> None:
        need = with_resources(view, need)
        slot = need.waiting or need.leaving
        # The node that has the slot's data.
        self.pinned = pinned_to(view, slot, need.spec) if slot else group_node(view, need.spec)
        if need.brings:
            self.pinned = None
        if self.pinned and not need.only:
            need = replace(need, only=self.pinned)
        self.view, self.need = view, need
        self.fleet = view.derived(Fleet)
        self.asked = {name: to_units(name, n) for name, n in need.asks.items() if n}
        self._gone = [holder for holder in need.without if holder.node]
        self.over_limit = self.over_limit_now() if view.tenants else None
        self._considered = (
            self.fleet.exists & self.fleet.mask_of(need.only) if need.only else self.fleet.exists
        )
        self._lasting, self._booking = list(self._lasting_filters()), list(self._booking_filters())
        self._filters = [*self._lasting, *self._passing_filters(), *self._booking]
        self.nodes = self._through(self._filters)
        if self.over_limit:
            self.nodes[:] = False

    def __bool__(self) -> bool:
        return bool(self.nodes.any())

    def _through(self, filters: Iterable[_Filter]) -> Mask:
        nodes = self._considered.copy()
        for check in filters:
            nodes &= check.passes
        return nodes

    def explain(self) -> Reason:
        """Why it does not fit: nodes counted by the first cause that turned each away, with amounts."""
        if self.pinned and self.pinned not in self.view.nodes:
            shared = group_volume_of(self.view, self.need.spec)
            owner = shared if shared and shared.node == self.pinned else self.need.workload
            return Why.pinned_to_removed_node(node=self.pinned, workload=owner.applied_id)
        if self.need.only and not self._considered.any():
            return Why.no_such_node(node=self.need.only)
        if self.over_limit:
            workload = self.need.workload
            limits = self.view.derived(TenantTotals).limits(workload.tenant)
            wanted = (workload.replicas or 1) if workload.spec.keeps_a_count or workload.spec.gang else 1
            if any(wanted * self.asked.get(name, 0) > n for _, name, n in limits):
                return Why.never_fits(causes=self.over_limit.reason)
            return self.over_limit.reason
        causes, prospects = self._causes(), self.view.derived(Prospects).view
        if prospects.nodes and not self.need.only:
            if new_node := Fit(prospects, replace(self.need.anywhere, brings=self.need.brings)):
                return Why.waiting_for_pool(causes="".join(f"{cause}; " for cause in causes))
            causes += new_node._causes()
        if not causes and not self._considered.any():
            return Why.no_nodes()
        pin = [f"its data is on {self.pinned}"] if self.pinned == self.need.only and self.pinned else []
        return (Why.never_fits if self._hopeless() else Why.no_room)(causes="; ".join([*pin, *causes]))

    def eligible(self) -> Mask:
        """The nodes that it would fit if they were ready and empty."""
        return self._through(self._lasting)

    def _causes(self) -> list[str]:
        causes = []
        for refused, cause in self.refusals():
            count = int(np.count_nonzero(refused))
            who = self.fleet.names[int(refused.argmax())] if count == 1 else f"{count} nodes"
            causes.append(f"{who}: {cause}")
        return causes

    def refusals(self) -> Iterator[tuple[Mask, str]]:
        """Each cause, with the nodes that it was the first to turn away."""
        left = self._considered.copy()
        for check in self._filters:
            if np.count_nonzero(refused := left & ~check.passes):
                yield refused, check.refusal(refused)
                left &= check.passes

    def but_for(self, *ignored: Obstacle) -> Mask:
        """The nodes that would take it without those obstacles, and without its tenant's limits."""
        return self._through(check for check in self._filters if check.about not in ignored)

    def obstacles_on(self, node: str) -> list[str]:
        """All that turns one node away. What it is too small for is not called short of room as well."""
        mask, said = self.fleet.mask_of(node), dict[object, str]()
        for check in self._filters:
            if (mask & ~check.passes).any():
                said.setdefault(check.resource or id(check), check.refusal(mask))
        return list(said.values())

    def shortage(self) -> str | None:
        """What the nodes lack in resources or ports, whatever their state and the placement rules say."""
        for check in self._booking:
            if (refused := self._considered & ~check.passes).any():
                return check.refusal(refused)
        return None

    def _hopeless(self) -> bool:
        """Whether the nodes could not hold what the workload wants, even if all were ready and empty."""
        workload = self.need.workload
        all_at_once = workload.spec.keeps_a_count or workload.spec.gang
        wanted = (workload.replicas or 1) if all_at_once and not self.need.only else 1
        room = np.where(self.eligible(), workload.spec.placement.max_per_node or wanted, 0)
        for resource, asked in self.asked.items():
            room = np.minimum(room, self.fleet.capacity[resource] // asked)
        if any(port.host for port in self.need.spec.ports.values()):
            return sum(bool(room[list(rows)].any()) for rows in self.fleet.rows_at.values()) < wanted
        return int(room.sum()) < wanted

    def _lasting_filters(self) -> Iterator[_Filter]:
        """Those that would turn an empty node away too."""
        fleet, need, placement = self.fleet, self.need, self.need.workload.spec.placement
        if self.pinned:
            yield _Filter("pin", fleet.mask_of(self.pinned), lambda _: f"its data is on {self.pinned}")
        if (home := group_node(self.view, need.spec)) not in (None, self.pinned):
            apart = f"the data of its group {need.spec.data_group} is on {home}"
            yield _Filter("pin", fleet.mask_of(home), lambda _: apart)
        required = placement.require | ({POOL: [placement.pool]} if placement.pool else {})
        for label, wanted in required.items():
            yield _Filter("label", fleet.labelled(label, wanted), partial(_lacks_label, label, wanted))
        if need.spec.image:
            yield _Filter("engine", fleet.features["containers"] > 0, lambda _: "no container engine")
        else:
            yield _Filter("engine", fleet.features[CONTAINERS_ONLY] == 0, lambda _: "runs only containers")
        if need.version.confined:
            yield _Filter("trust", ~fleet.admins_only, lambda _: trust.ADMINS_ONLY)
        if np.count_nonzero(fleet.levels_behind) and (level := level_needed(need.spec)):
            yield _Filter("agent", fleet.levels_behind <= DOCUMENT_LEVEL - level, self._unknown_fields)
        if need.spec.needs_proxy:
            old = fleet.levels_behind > DOCUMENT_LEVEL - PROXY_LEVEL
            yield _Filter("proxy", old | (fleet.features[PROXY] > 0), lambda _: proxies.NO_PROXY)
            if old.any() and proxies.connects_to_private(self.view, need.spec):
                yield _Filter("agent", ~old, lambda _: proxies.FORWARDS_IN_CLEAR)
        if cargo := need.brings:
            yield _Filter("agent", fleet.features[cargo.program] > 0, lambda _: f"no {cargo.program}")
        for port in need.spec.ports.values():
            if port.host and port.protocol == "tcp" and (addresses := fleet.proxies_using.get(port.host)):
                yield _Filter("port", ~fleet.mask_at(addresses), partial(_proxy_has_port, port.host))
        for resource, asked in self.asked.items():
            yield _enough(resource, asked, fleet.capacity[resource], "in all")

    def _passing_filters(self) -> Iterator[_Filter]:
        """Those about a node's state just now, and the workload's other replicas."""
        fleet, workload = self.fleet, self.need.workload
        yield _Filter("state", fleet.ready, self._states)
        if fleet.newcomers and not (self.need.waiting and self.need.waiting.claims):
            yield from self._kept_filters()
        if cap := workload.spec.placement.max_per_node:
            siblings = (
                (a.node, 1) for a in self._gone if isinstance(a, Allocation) and a.uid == workload.uid
            )
            held = self._less(fleet.holding.array(workload.uid, len(fleet)), siblings)
            yield _Filter("max_per_node", held < cap, lambda _: f"already at max_per_node {cap}")

    def _kept_filters(self) -> Iterator[_Filter]:
        """A claim holds amounts. The cards and ports that are being vacated for it have to be held apart."""
        ports = {port.host for port in self.need.spec.ports.values() if port.host}
        if not ports and "gpu" not in self.asked:
            return
        own, kept = {id for id, _, _ in self._own_room()}, []
        for id, (node, newcomer) in self.fleet.newcomers.items():
            if id not in own and (workload := self.view.workloads.get(newcomer.workload_id or "")):
                wants_cards = "gpu" in self.asked and workload.spec.resources.get("gpu")
                if wants_cards or any(port.host in ports for port in workload.spec.ports.values()):
                    kept.append(node)
        yield _Filter("kept", ~self.fleet.mask_of(*kept), lambda _: "room is being made there for another")

    def _own_room(self) -> Iterator[tuple[str, str, Amounts]]:
        """Room that is held for its move's request. A share that changes cards borrows the newcomers'."""
        leaving = self.need.leaving
        if not (self.fleet.newcomers and leaving and (request := self.view.operation_about(leaving.id))):
            return
        for id, (node, newcomer) in self.fleet.newcomers.items():
            if id == request.id or (request.devices and node == request.target):
                yield id, node, newcomer.resources if isinstance(newcomer, Allocation) else newcomer.room

    def _booking_filters(self) -> Iterator[_Filter]:
        """Those that could not be passed over without booking something twice."""
        for port in self.need.spec.ports.values():
            if port.host:
                yield _Filter("port", self._port_is_free(port.host), partial(_port_taken, port.host))
        for resource, asked in self.asked.items():
            yield _enough(resource, asked, self.free(resource), "free")
        if (cargo := self.need.brings) and cargo.size:
            disk = _enough("disk", cargo.size + self.asked.get("disk", 0), self.free("disk"), "free")
            # A node that offers no disk has not said how much it has.
            yield _Filter("cargo", disk.passes | (self.fleet.capacity["disk"] == 0), disk.refusal, "disk")
        if gpu := self.asked.get("gpu"):
            cards = self.fleet.free_cards()
            for holder in self._gone:
                cards[self.fleet.rows[holder.node or ""], list(holder.devices)] += per_card(holder)
            if self._gone:
                enough = (cards >= min(gpu, CARD)).sum(axis=1) >= max(gpu // CARD, 1)
            else:
                enough = self.fleet.cards.most >= gpu if gpu < CARD else self.fleet.cards.whole >= gpu // CARD
            yield _Filter("size", enough, partial(_no_card, gpu, cards))

    def free(self, resource: str) -> Ints:
        fleet, own = self.fleet, self.need.waiting
        back = [(holder.node, to_units(resource, holder.resources.get(resource, 0))) for holder in self._gone]
        if own and own.phase == "claiming":
            back.append((own.prefers, to_units(resource, own.resources.get(resource, 0))))
        if fleet.newcomers:
            back += ((node, to_units(resource, room.get(resource, 0))) for _, node, room in self._own_room())
        taken = fleet.booked[resource]
        if resource in fleet.claimed.arrays:
            taken = taken + fleet.claimed[resource]
        # Volumes grow unasked, and must not keep a replica from the only node that it can run on.
        if resource == "disk" and not self.pinned:
            taken = taken + fleet.stored[resource]
        return fleet.capacity[resource] - self._less(taken, back)

    def _less(self, values: Ints, amounts: Iterable[tuple[str | None, int]]) -> Ints:
        for node, amount in amounts:
            values = values - amount * self.fleet.mask_of(node)
        return values

    def over_limit_now(self) -> Overrun | None:
        need, tenant = self.need, self.need.workload.tenant
        gone = {holder.key: holder for holder in (*self._gone, need.leaving) if holder}
        back = [(holder.tenant, quota_used(holder)) for holder in gone.values()]
        if need.waiting and (
            own := need.waiting.resources if need.waiting.phase == "claiming" else need.waiting.credit
        ):
            back.append((tenant, in_units(own)))
        return self.view.derived(TenantTotals).over_limit(tenant, self.asked, back)

    def outgrown_limit(self) -> Reason | None:
        """A claim keeps its quota from others, but the limit may have fallen, or victims not have left."""
        claimant = self.need.waiting
        if not claimant or claimant.phase != "claiming":
            return None
        back = [(holder.tenant, quota_used(holder)) for holder in self.need.without]
        overrun = self.view.derived(TenantTotals).over_limit(claimant.tenant, self.asked, back, claimed=True)
        return overrun.reason if overrun else None

    def _port_is_free(self, port: int) -> Mask:
        vacated = {a.address for a in self._gone if isinstance(a, Allocation) and port in a.ports.values()}
        return ~self.fleet.mask_at(self.fleet.addresses_using.get(port, {}).keys() - vacated)

    def _unknown_fields(self, refused: Mask) -> str:
        oldest = DOCUMENT_LEVEL - int(self.fleet.levels_behind[refused].max())
        return trust.too_old_for(fields_above(oldest, self.need.spec))

    def _states(self, refused: Mask) -> str:
        nodes = (self.view.nodes[self.fleet.names[row]] for row in np.flatnonzero(refused))
        states = {"under maintenance" if node.state == "ready" else node.state for node in nodes}
        return " or ".join(sorted(states))


def _lacks_label(label: str, wanted: list[str], _: Mask) -> str:
    if label == POOL:
        return f"not in pool {wanted[0]}"
    return f"label {label} is not {' or '.join(wanted)}"


def _no_card(asked: int, cards: Ints, refused: Mask) -> str:
    if asked < CARD:
        return f"needs {asked / CARD:g} of one GPU, at most {cards[refused].max() / CARD:g} free on any"
    return f"needs {asked // CARD} whole GPUs, at most {(cards[refused] == CARD).sum(axis=1).max()} free"


def _devices(view: View, node: str, resources: Amounts) -> tuple[int, ...]:
    """Whole cards are alike. For a fraction, the card on which it strands least."""
    if not (gpu := to_units("gpu", resources.get("gpu", 0))):
        return ()
    fleet = view.derived(Fleet)
    row = fleet.rows[node]
    if gpu < CARD:
        return (card_to_share(view, in_units(resources), row),)
    return tuple(
        [card for card, free in enumerate(fleet.cards.free[row].tolist()) if free == CARD][: gpu // CARD]
    )


def _port_taken(port: int, _: Mask) -> str:
    return f"port {port} is taken"


def _proxy_has_port(port: int, _: Mask) -> str:
    return f"port {port} is its proxy's"


def _enough(resource: str, asked: int, has: Ints, what: str) -> _Filter:
    return _Filter("size", has >= asked, partial(_too_little, resource, asked, has, what), resource)


def _too_little(resource: str, asked: int, has: Ints, what: str, refused: Mask) -> str:
    needed, most = format_units(resource, asked), format_units(resource, max(0, int(has[refused].max())))
    return f"needs {resource} {needed}, {'at most ' * int(np.count_nonzero(refused) > 1)}{most} {what}"


def booked_on(
    draft: Draft,
    allocation: Allocation,
    spec: WorkloadSpec,
    node: str,
    state: AllocationState,
    reason: Reason,
) -> Allocation:
    """The allocation with its node and ports, for the caller to write. A racing cordon refuses it."""
    record, fleet = draft.view.nodes[node], draft.view.derived(Fleet)
    draft.rely_on(record)
    rely_on_limits(draft, allocation.tenant)
    ports = {name: port.host for name, port in spec.ports.items() if port.host}
    # Starting from the id keeps a port that was just freed from being handed straight out again.
    offset = zlib.crc32(allocation.id.encode())
    for name in spec.ports:
        if name not in ports:
            turns = (DYNAMIC_PORTS[(offset + n) % len(DYNAMIC_PORTS)] for n in range(len(DYNAMIC_PORTS)))
            users = fleet.addresses_using, fleet.proxies_using
            unused = (p for p in turns if not any(record.address in using.get(p, ()) for using in users))
            # With none left, the ledger refuses the booking.
            ports[name] = next((p for p in unused if p not in ports.values()), DYNAMIC_PORTS[0])
    return replace(
        allocation,
        node=node,
        address=record.address,
        ports=ports,
        state=state,
        reason=reason,
        prefers=None,
        follows=False,
        claims=False,
        devices=_devices(draft.view, node, allocation.resources),
    )
