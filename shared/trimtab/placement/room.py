"""The cheapest few moves after which a replica that fits nowhere would fit, or why there are none.

The search is bounded whatever the size of the fleet, so it may miss a way that exists.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice

import numpy as np

from ..ledger.charges import per_card
from ..ledger.view import View
from ..model.reasons import Reason, Why
from ..model.records import Allocation, replace
from ..model.settings import Settings
from ..model.units import CARD, Amounts, format_units, from_units, in_units
from ..queries.mobility import is_making_way
from .fit import Fit, Need
from .fleet import Floats, Ints, Mask
from .movers import LoadLimits, Movers, RoomMove

# Nodes whose replicas are looked at, and those of them for which moves are worked out.
_NODES_SEEN, _NODES_TRIED = 128, 24
# On one node: the replicas that are asked about, those that are combined, and the sets given destinations.
_REPLICAS_SEEN, _REPLICAS_COMBINED, _SETS_TRIED = 48, 10, 12

# Bytes to carry, moves, the highest priority among them, and their size as a part of the node.
Cost = tuple[int, int, int, float]


@dataclass(frozen=True, slots=True)
class Room:
    node: str
    # Empty if moves that are under way for others leave enough.
    moves: tuple[RoomMove, ...]
    # What is on its way out of the node already, and is counted on.
    leaving: tuple[Allocation, ...] = ()
    # What the newcomer will book there.
    amounts: Amounts = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class NoRoom:
    # It names nodes and amounts, and no workload.
    reason: Reason
    # Load, health or a rest was in the way, so the answer may change though no booking does.
    for_now: bool = False


def find_room(
    view: View,
    need: Need,
    settings: Settings,
    now: float,
    limits: LoadLimits | None = None,
    planned: Sequence[RoomMove] = (),
) -> Room | NoRoom:
    """Without `limits` it goes by bookings alone. `planned` are moves that the view has booked on trial."""
    if not (most := settings.rebalancer.room_moves):
        return NoRoom(Why.room_making_off())
    fit = Fit(view, need)
    if fit.over_limit:
        return NoRoom(fit.over_limit.reason)
    fleet, request = fit.fleet, need.leaving and view.operation_about(need.leaving.id)
    updating = request and request.kind == "replace"
    elsewhere = ~fleet.mask_of(need.leaving.node if need.leaving and not updating else None)
    if (fit.nodes & elsewhere).any():
        return NoRoom(Why.room_exists())
    seats = fit.eligible() & fit.but_for("size", "port", "max_per_node", "kept") & elsewhere & ~fleet.avoided
    if not seats.any():
        return NoRoom(Why.room_on_no_node())
    movers = Movers(view, settings, now, limits, planned, need.workload.spec.priority)
    if short := _short_in_all(fit, movers):
        return NoRoom(short)
    open_seats = seats & ~movers.awaited & fit.but_for("size", "port", "max_per_node")
    if not open_seats.any():
        return NoRoom(Why.room_awaits_others(node=fleet.names[int(seats.argmax())]), for_now=True)

    best: tuple[Cost, Room] | None = None
    closest: _Seat | None = None
    free, tried = {name: fit.free(name) for name in fit.asked}, 0
    for row in _by_lack(fit, open_seats):
        seat = _Seat(fit, movers, free, row)
        if seat.suffices(()) and seat.fits(()):
            if any(is_making_way(view, a) for a in seat.leaving) or planned:
                return seat.room(())
            return NoRoom(Why.room_coming(node=seat.node))
        closest = closest or seat
        if not seat.suffices(seat.candidates()):
            continue
        found = seat.cheapest(most, best[0] if best else None)
        best = (found[0], seat.room(found[1])) if found else best
        if (tried := tried + 1) == _NODES_TRIED:
            break
    if best:
        return best[1]
    assert closest
    return NoRoom(closest.why_not(most), movers.for_now or bool((seats & ~open_seats).any()))


def _short_in_all(fit: Fit, movers: Movers) -> Reason | None:
    """Moves gather what is free, and add nothing to it."""
    for resource, asked in fit.asked.items():
        free = int(np.maximum(fit.free(resource), 0)[fit.fleet.ready].sum())
        if free < asked and not movers.any_making_way:
            needs, has = (format_units(resource, n) for n in (asked, free))
            return Why.room_short_in_all(resource=resource, needs=needs, free=has)
    return None


def _by_lack(fit: Fit, seats: Mask) -> Iterator[int]:
    lack: Floats = np.zeros(len(fit.fleet))
    for resource, asked in fit.asked.items():
        lack += np.maximum(asked - fit.free(resource), 0) / asked
    if gpu := fit.asked.get("gpu"):
        emptiest = np.sort(fit.fleet.free_cards(), axis=1)[:, -max(gpu // CARD, 1) :]
        lack += np.maximum(min(gpu, CARD) - emptiest, 0).sum(axis=1) / gpu
    rows = np.flatnonzero(seats)
    yield from (rows[np.lexsort((fit.fleet.name_order[rows], lack[rows]))][:_NODES_SEEN].tolist())


class _Seat:
    """One node, and what would have to leave it."""

    def __init__(self, fit: Fit, movers: Movers, free: dict[str, Ints], row: int) -> None:
        self._fit, self._movers, self._row = fit, movers, row
        view, need = fit.view, fit.need
        self.node = fit.fleet.names[row]
        gone = [a for a in need.without if isinstance(a, Allocation) and a.node == self.node]
        here = [a for a in view.live_on[self.node] if a not in gone]
        self.leaving = [a for a in here if a.state == "stopping" or is_making_way(view, a)]
        self._staying = [a for a in here if a.state != "stopping" and not is_making_way(view, a)]
        short = Counter({name: asked - int(free[name][row]) for name, asked in fit.asked.items()})
        for allocation in self.leaving:
            short.subtract(in_units(allocation.resources))
        self._short = {name: short[name] for name in fit.asked if short[name] > 0}
        self._gpu = fit.asked.get("gpu", 0)
        self._cards: list[int] = movers.cards[row].tolist() if self._gpu else []
        self._cards = self._cards_without([*gone, *self.leaving])
        self._ports = {port.host for port in need.spec.ports.values() if port.host}
        self._on_ports = {a.id for a in self._staying if not self._ports.isdisjoint(a.ports.values())}
        cap = need.workload.spec.placement.max_per_node
        self._siblings_over = sum(a.uid == need.workload.uid for a in self._staying) + 1 - cap if cap else 0
        self._gives: dict[str, dict[str, int]] = {}
        self._candidates: list[Allocation] | None = None
        self._hindered = Counter[str]()

    def room(self, moves: tuple[RoomMove, ...]) -> Room:
        amounts = {name: from_units(name, asked) for name, asked in self._fit.asked.items()}
        return Room(self.node, moves, tuple(self.leaving), amounts)

    def _cards_without(self, gone: Sequence[Allocation]) -> list[int]:
        cards = list(self._cards)
        for allocation in gone if cards else ():
            for device in allocation.devices:
                cards[device] += per_card(allocation)
        return cards

    def _has_cards(self, cards: list[int]) -> bool:
        return not self._gpu or sum(free >= min(self._gpu, CARD) for free in cards) >= max(
            self._gpu // CARD, 1
        )

    def _use(self, allocation: Allocation) -> float:
        """How much of what the node lacks its leaving would give."""
        gives = self._gives[allocation.id] = in_units(allocation.resources)
        use = sum(min(gives.get(name, 0) / short, 1) for name, short in self._short.items())
        use += len(self._short) + 2 if allocation.id in self._on_ports else 0
        use += self._siblings_over > 0 and allocation.uid == self._fit.need.workload.uid
        if allocation.devices and not self._has_cards(self._cards):
            # By how nearly free its card would be.
            use += max(self._cards[device] + per_card(allocation) for device in allocation.devices) / CARD
        return use

    def candidates(self) -> list[Allocation]:
        """The replicas that would help, and that may leave for somewhere: the most useful first."""
        if self._candidates is None:
            uses = [(use, a) for a in self._staying if (use := self._use(a))]
            uses.sort(key=lambda each: (-each[0], self._cost([each[1]]), each[1].id))
            able = (a for _, a in uses[:_REPLICAS_SEEN] if self._can_leave(a))
            self._candidates = list(islice(able, _REPLICAS_COMBINED))
        return self._candidates

    def _can_leave(self, allocation: Allocation) -> bool:
        if hindrance := self._movers.hindrance(allocation):
            self._hindered[hindrance] += 1
        return not hindrance

    def _has_amounts(self, gone: Sequence[Allocation]) -> bool:
        return all(
            sum(self._gives[a.id].get(name, 0) for a in gone) >= short for name, short in self._short.items()
        )

    def suffices(self, gone: Sequence[Allocation]) -> bool:
        """By sums, which spares the fit function all the sets that could not do."""
        return (
            self._has_amounts(gone)
            and self._on_ports <= {a.id for a in gone}
            and sum(a.uid == self._fit.need.workload.uid for a in gone) >= self._siblings_over
            and self._has_cards(self._cards_without(gone))
        )

    def fits(self, gone: Sequence[Allocation]) -> bool:
        need = self._fit.need
        without = (*need.without, *self.leaving, *gone)
        return bool(Fit(self._fit.view, replace(need, only=self.node, without=without)))

    def _cost(self, gone: Sequence[Allocation]) -> Cost:
        view, capacity = self._fit.view, self._fit.view.nodes[self.node].capacity
        owners = (view.workloads.get(a.workload_id) for a in gone)
        return (
            sum(self._movers.bytes_to_carry(a) for a in gone),
            len(gone),
            max((owner.spec.priority for owner in owners if owner), default=0),
            sum(n / capacity[name] for a in gone for name, n in a.resources.items() if capacity.get(name)),
        )

    def cheapest(self, most: int, to_beat: Cost | None) -> tuple[Cost, tuple[RoomMove, ...]] | None:
        best = None
        for count in range(1, most + 1):
            if to_beat and to_beat[:2] < (0, count):
                break
            enough = filter(self.suffices, combinations(self.candidates(), count))
            by_cost = sorted(((self._cost(gone), gone) for gone in enough), key=lambda each: each[0])
            for cost, gone in by_cost[:_SETS_TRIED]:
                if to_beat and to_beat <= cost:
                    break
                if (moves := self._moves_of(gone)) and self.fits(gone):
                    best, to_beat = (cost, moves), cost
        return best

    def _moves_of(self, gone: Sequence[Allocation]) -> tuple[RoomMove, ...] | None:
        """Each goes where it fits most tightly, the largest first. A share of a GPU may only change cards."""
        moves: list[RoomMove] = []
        cards = self._cards_without(gone)
        for allocation in sorted(gone, key=lambda a: self._cost([a])[3], reverse=True):
            move = self._movers.elsewhere(allocation, moves)
            for card in self._movers.other_cards(allocation, moves) if self._gpu and not move else ():
                after = [free - per_card(allocation) * (number == card) for number, free in enumerate(cards)]
                if self._has_cards(after):
                    move, cards = RoomMove(allocation, self.node, (card,)), after
                    break
            if not move:
                return None
            moves.append(move)
        return (
            tuple(moves)
            if self._has_amounts([m.allocation for m in moves if m.target != self.node])
            else None
        )

    def why_not(self, most: int) -> Reason:
        lacks = [f"{name} {format_units(name, short)}" for name, short in self._short.items()]
        lacks += ["a GPU with enough free"] * ("gpu" not in self._short and not self._has_cards(self._cards))
        taken = {port for a in self._staying for port in a.ports.values()} & self._ports
        lacks += [f"port {port}" for port in sorted(taken)]
        lacks += ["a place under max_per_node"] * (self._siblings_over > 0)
        lacking = " and ".join(lacks) or "what is kept for another"
        able = self.candidates()
        if self._hindered and not self.suffices(able):
            causes = "; ".join(f"{count}: {why}" for why, count in self._hindered.most_common(3))
            return Why.room_replicas_stay(node=self.node, lacks=lacking, causes=causes)
        if any(map(self.suffices, combinations(able, min(most, len(able))))):
            return Why.room_without_destinations(node=self.node, lacks=lacking)
        return Why.room_takes_too_many(node=self.node, lacks=lacking, most=most)
