"""Which replicas may be moved to make room for another, and where each could go."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..ledger.charges import per_card
from ..ledger.view import View
from ..model.records import Allocation
from ..model.settings import Settings
from ..model.units import CARD, in_units
from ..queries.mobility import copy_time_s, data_rests, why_it_stays
from ..queries.volumes import stops_first, volume_of
from .fit import Fit, Need, cargo_of
from .fleet import POOL, Fleet, Ints, Mask
from .rank import group_members, replicas_staying, spread_counts

# The newcomer waits for the copy, and so do preemption and the pools.
_LONGEST_COPY_S = 600.0
# How often one search asks the fit function where a replica could go.
_MOST_FITS = 160
_NOWHERE = "no other node has room for it"


@dataclass(frozen=True, slots=True)
class RoomMove:
    allocation: Allocation
    target: str
    # The card that it changes to, if the target is its own node.
    devices: tuple[int, ...] = ()


class LoadLimits(Protocol):
    """What only the rebalancer knows."""

    def rests(self, allocation: Allocation) -> bool:
        """Whether it was moved too lately, or too often."""

    def bear(self, arrivals: Sequence[Allocation]) -> Mask:
        """The nodes that could take the load of all these."""


class Movers:
    """For one search, on behalf of a newcomer of that priority."""

    def __init__(
        self,
        view: View,
        settings: Settings,
        now: float,
        limits: LoadLimits | None,
        planned: Sequence[RoomMove],
        priority: int,
    ) -> None:
        self._view, self._settings, self._now, self._limits = view, settings, now, limits
        self._fleet, self._planned, self._priority = view.derived(Fleet), planned, priority
        # Moves that have a destination, which the evictor has yet to book.
        self._promised: list[RoomMove] = []
        self.any_making_way = False
        for operation in view.open_of.all():
            self.any_making_way |= operation.makes_room
            original = view.allocations.get(operation.allocation or "")
            if original and operation.state == "requested" and operation.target in view.nodes:
                self._promised.append(RoomMove(original, operation.target or "", operation.devices))
        # Room held on these would turn away the replicas that are on their way there.
        self.awaited = self._fleet.mask_of(*(move.target for move in (*self._promised, *planned)))
        # Whether something that passes by itself kept a replica from moving.
        self.for_now = False
        self._destinations: dict[str, tuple[Fit, Mask]] = {}
        self._fits_somewhere: dict[tuple[tuple[str, float], ...], bool] = {}

    @cached_property
    def cards(self) -> Ints:
        return self._fleet.free_cards()

    def bytes_to_carry(self, allocation: Allocation) -> int:
        """At least one for any volume, since even an empty one stops its replica."""
        cargo = cargo_of(self._view, allocation) if self._view.volumes else None
        return cargo.size + 1 if cargo else 0

    def hindrance(self, allocation: Allocation) -> str | None:
        """Why it cannot make way, if it cannot."""
        if not self._amounts_are_free(allocation):
            return _NOWHERE
        view, workload = self._view, self._view.workload_of(allocation)
        if (why := why_it_stays(view, allocation)) or not workload:
            self.for_now |= not allocation.healthy or view.operation_about(allocation.id) is not None
            # Its volumes may be unmeasured, or in a backup.
            self.for_now |= bool(workload and workload.spec.disruption.carry == "always")
            return why
        if cargo := cargo_of(view, allocation):
            if workload.spec.priority > self._priority:
                return "a carry would stop it, and its priority is higher"
            if copy_time_s(cargo.size, self._settings) > _LONGEST_COPY_S:
                return "its data would take too long to carry"
        elif stops_first(view, allocation, workload.spec) or view.spec_of(allocation).pins:
            return "it would have to stop first"
        if why := self._passing_hindrance(allocation):
            self.for_now = True
            return why
        if allocation.id not in self._destinations and len(self._destinations) >= _MOST_FITS:
            return "the search ended before it"
        if self.other_cards(allocation, ()) or self.elsewhere(allocation, ()):
            return None
        if self._rooms(allocation, ()).any():
            return "the nodes that have room for it are too busy"
        return self._port_in_the_way(allocation) or "no other node that its rules allow has room for it"

    def _port_in_the_way(self, allocation: Allocation) -> str | None:
        if not (ports := self._fixed_ports(allocation)):
            return None
        fleet, fit = self._fleet, self._allowed(allocation)[0]
        others = fit.but_for("port") & ~fleet.mask_of(allocation.node)
        if not others.any() or (others & fit.nodes).any():
            return None
        port = f"port {' or '.join(map(str, sorted(ports)))}"
        if (others & ~fleet.mask_at([allocation.address or ""])).any():
            return f"{port} is taken on the other nodes that have room for it"
        return f"the other nodes that have room for it share its address, so {port} is taken there too"

    def _amounts_are_free(self, allocation: Allocation) -> bool:
        """A quick look, which in a full cluster rules out nearly all."""
        fleet, key = self._fleet, tuple(allocation.resources.items())
        if key not in self._fits_somewhere:
            nodes = fleet.ready.copy()
            for name, amount in in_units(allocation.resources).items():
                nodes &= fleet.capacity[name] - fleet.booked[name] >= amount
            self._fits_somewhere[key] = bool(nodes.any())
        return self._fits_somewhere[key]

    def _passing_hindrance(self, allocation: Allocation) -> str | None:
        view, workload = self._view, self._view.workloads[allocation.workload_id]
        if workload.update or allocation.canary:
            return "its workload is being updated"
        volume = volume_of(view, allocation) if cargo_of(view, allocation) else None
        if (volume and data_rests(view, volume, self._now)) or (
            self._limits and self._limits.rests(allocation)
        ):
            return "it was moved lately"
        queued = view.open_of.count(allocation.workload_id)
        queued += sum(move.allocation.uid == allocation.uid for move in self._planned)
        # Where its siblings are matters to some rules, and a long queue would keep the newcomer waiting.
        allowed = workload.spec.disruption.max_parallel * self._settings.rebalancer.room_moves
        if queued >= (1 if self._minds_siblings(allocation) else allowed):
            return "other replicas of its workload are moving"
        return None

    def _minds_siblings(self, allocation: Allocation) -> bool:
        placement = self._view.workloads[allocation.workload_id].spec.placement
        return bool(placement.spread or placement.max_per_node or self._fixed_ports(allocation))

    def _fixed_ports(self, allocation: Allocation) -> set[int]:
        return {port.host for port in self._view.spec_of(allocation).ports.values() if port.host}

    def _allowed(self, allocation: Allocation) -> tuple[Fit, Mask]:
        """Where it fits, and is no worse spread or further from its group: nothing would move it back."""
        if allocation.id not in self._destinations:
            view, fleet = self._view, self._fleet
            workload, source = view.workloads[allocation.workload_id], fleet.rows[allocation.node or ""]
            need = Need(
                workload, view.version_of(allocation), leaving=allocation, brings=cargo_of(view, allocation)
            )
            fit, placement = Fit(view, need), workload.spec.placement
            nodes = fit.nodes & ~fleet.avoided
            # The trial has freed room there that is yet to be vacated.
            nodes &= ~fleet.mask_of(*(move.allocation.node for move in self._planned))
            if placement.spread:
                counts = spread_counts(fleet, placement.spread, replicas_staying(fit))
                nodes &= counts <= counts[source]
            if placement.together:
                members = group_members(fit, replicas_staying(fit))
                nodes &= members >= members[source]
            self._destinations[allocation.id] = fit, nodes
        return self._destinations[allocation.id]

    def _left_after(self, allocation: Allocation, before: Sequence[RoomMove]) -> dict[str, Ints]:
        """What each node would have free with it there, and with the moves that come before it."""
        fit, rows = self._allowed(allocation)[0], self._fleet.rows
        left = {name: fit.free(name) - asked for name, asked in fit.asked.items()}
        for move in (*self._promised, *before):
            for name, amount in in_units(move.allocation.resources).items():
                if name in left:
                    left[name][rows[move.target]] -= amount
        return left

    def _rooms(self, allocation: Allocation, before: Sequence[RoomMove], *, own: bool = False) -> Mask:
        """The other nodes on which it could be booked, or with `own` whether its own is one."""
        view, fleet, source = self._view, self._fleet, self._fleet.mask_of(allocation.node)
        nodes = self._allowed(allocation)[1] & (source if own else ~source)
        for left in self._left_after(allocation, before).values():
            nodes &= left >= 0
        ports = self._fixed_ports(allocation)
        for move in (*self._promised, *before):
            other, row = move.allocation, fleet.rows[move.target]
            if other.uid == allocation.uid and self._minds_siblings(allocation):
                nodes[:] = False
            elif ports and not ports.isdisjoint(other.ports.values()):
                nodes &= ~fleet.mask_at([view.nodes[move.target].address])
            elif self.bytes_to_carry(allocation) and self.bytes_to_carry(other):
                nodes[row] = False
            elif allocation.devices and other.devices and not own:
                nodes[row] &= self._has_cards_for(allocation, move.target, before)
        return nodes

    def _has_cards_for(self, allocation: Allocation, node: str, before: Sequence[RoomMove]) -> bool:
        """Whichever cards the evictor gives to those that go there before it."""
        others = [
            m.allocation for m in (*self._promised, *before) if m.target == node and m.allocation.devices
        ]
        cards, share = self.cards[self._fleet.rows[node]], per_card(allocation)
        enough = int((cards >= share).sum()) - sum(len(other.devices) for other in others)
        return enough >= len(allocation.devices) or cards.max() >= share + sum(map(per_card, others))

    def elsewhere(self, allocation: Allocation, before: Sequence[RoomMove]) -> RoomMove | None:
        """To the node that it fills best, which keeps the large gaps for others. Fixed machines first."""
        fleet, nodes = self._fleet, self._rooms(allocation, before)
        if self._limits and nodes.any():
            calm = self._limits.bear([allocation]).copy()
            earlier = (*self._planned, *before)
            for target in {move.target for move in earlier}:
                arrivals = [allocation, *(move.allocation for move in earlier if move.target == target)]
                calm[fleet.rows[target]] = self._limits.bear(arrivals)[fleet.rows[target]]
            self.for_now |= bool((nodes & ~calm).any())
            nodes &= calm
        if not len(rows := np.flatnonzero(nodes)):
            return None
        gap = np.zeros(len(rows))
        for name, left in self._left_after(allocation, before).items():
            gap += left[rows] / fleet.capacity[name][rows]
        # A node that holds nothing may be about to leave its pool.
        is_empty, in_pool = fleet.allocations[rows] == 0, fleet.labels[POOL][rows] > 0
        best = rows[np.lexsort((fleet.name_order[rows], gap, is_empty, in_pool))[0]]
        return RoomMove(allocation, fleet.names[best])

    def other_cards(self, allocation: Allocation, before: Sequence[RoomMove]) -> list[int]:
        """The cards of its own node to which a share of a GPU could change, the fullest first."""
        share = per_card(allocation)
        if not 0 < share < CARD or self.bytes_to_carry(allocation):
            return []
        if not self._rooms(allocation, before, own=True).any():
            return []
        free: list[int] = self.cards[self._fleet.rows[allocation.node or ""]].tolist()
        for move in before:
            for card in move.devices:
                free[card] -= per_card(move.allocation)
        fitting = (card for card, has in enumerate(free) if has >= share and card not in allocation.devices)
        return sorted(fitting, key=free.__getitem__)
