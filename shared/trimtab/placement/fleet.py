"""Nodes and their bookings as arrays, a row for each node, so that all are filtered and scored at once."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..ledger.charges import books_the_same, per_card
from ..ledger.view import View
from ..model.reasons import Why
from ..model.records import Allocation, Node, Offer, Operation, Record, SetAside, Transfer, Volume, Workload
from ..model.spec.levels import DOCUMENT_LEVEL
from ..model.units import CARD, Amounts, to_units

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# The column of labels that holds a node's pool. No real label can have this name.
POOL = "#pool"
_MOST_CARDS = 256
_DENSE_TALLIES = 16


class Columns:
    """Whole-number arrays by name, of one length. A name that was never set reads as zeros."""

    def __init__(self, length: int) -> None:
        self._zeros: Ints = np.zeros(length, np.int64)
        self.arrays: dict[str, Ints] = {}

    def __getitem__(self, name: str) -> Ints:
        return self.arrays.get(name, self._zeros)

    def writable(self, name: str) -> Ints:
        if name not in self.arrays:
            self.arrays[name] = self._zeros.copy()
        return self.arrays[name]

    def any_in(self, row: int) -> bool:
        return any(array[row] for array in self.arrays.values())

    def clear_row(self, row: int) -> None:
        for array in self.arrays.values():
            array[row] = 0

    def grow(self, by: int) -> None:
        self._zeros = np.pad(self._zeros, (0, by))
        self.arrays = {name: np.pad(array, (0, by)) for name, array in self.arrays.items()}


class Tallies:
    """Replicas on each row, by workload. Only the workloads being placed just now are kept as arrays."""

    def __init__(self) -> None:
        self.sparse: dict[str, dict[int, int]] = {}
        self._dense: dict[str, Ints] = {}

    def add(self, uid: str, row: int, count: int) -> None:
        rows = self.sparse.setdefault(uid, {})
        if total := rows.get(row, 0) + count:
            rows[row] = total
        else:
            del rows[row]
            if not rows:
                del self.sparse[uid]
        if (dense := self._dense.get(uid)) is not None:
            if row < len(dense):
                dense[row] += count
            else:
                del self._dense[uid]

    def array(self, uid: str, length: int) -> Ints:
        dense = self._dense.pop(uid, None)
        if dense is None or len(dense) != length:
            dense = np.zeros(length, np.int64)
            rows = self.sparse.get(uid, {})
            dense[list(rows)] = list(rows.values())
        self._dense[uid] = dense
        if len(self._dense) > _DENSE_TALLIES:
            del self._dense[next(iter(self._dense))]
        return dense


class Cards:
    """GPUs: a row for each node, and a column for each card."""

    def __init__(self) -> None:
        self._booked: Ints = np.zeros((0, 1), np.int64)
        self.free: Ints = np.zeros((0, 1), np.int64)
        # For each node, how many are wholly free, and the most that is free on any one.
        self.whole: Ints = np.zeros(0, np.int64)
        self.most: Ints = np.zeros(0, np.int64)
        # The rows for which those three are out of date.
        self.stale: set[int] = set()

    def book(self, row: int, devices: tuple[int, ...], units: int) -> None:
        self.widen(max(devices) + 1)
        for device in set(devices):
            self._booked[row, device] += units
        self.stale.add(row)

    def count(self, capacity: Ints) -> None:
        for row in self.stale:
            present = int(capacity[row]) // CARD
            free = [CARD - n if card < present else 0 for card, n in enumerate(self._booked[row].tolist())]
            self.free[row], self.whole[row], self.most[row] = free, free.count(CARD), max(free)
        self.stale.clear()

    def widen(self, cards: int) -> None:
        if (more := cards - self._booked.shape[1]) > 0:
            self._booked, self.free = (
                np.pad(each, ((0, 0), (0, more))) for each in (self._booked, self.free)
            )
            self.stale.update(range(len(self.free)))

    def grow(self, by: int) -> None:
        self._booked, self.free = (np.pad(each, ((0, by), (0, 0))) for each in (self._booked, self.free))
        self.whole, self.most = np.pad(self.whole, (0, by)), np.pad(self.most, (0, by))


def _count(using: dict[int, Counter[str]], port: int, address: str, sign: int) -> None:
    users = using.setdefault(port, Counter())
    users[address] += sign
    if not users[address]:
        del users[address]
        if not users:
            del using[port]


class Fleet:
    """Get it with `view.derived(Fleet)`. Amounts are in the ledger's units; callers never write to it."""

    def __init__(self, view: View) -> None:
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.capacity, self.booked = Columns(0), Columns(0)
        # Room that is being kept for waiting replicas.
        self.claimed = Columns(0)
        # Those for which moves are making it, by id and with the node. Its cards and ports are kept too.
        self.newcomers: dict[str, tuple[str, Allocation | Operation]] = {}
        # The `disk` that volumes take: those that are there, set aside, or on their way.
        self.stored = Columns(0)
        self._cards = Cards()
        # A label's values as codes from 1; 0 is a node without the label.
        self.labels = Columns(0)
        self.features = Columns(0)
        self.label_codes: dict[str, dict[str, int]] = {}
        self.exists: Mask = np.zeros(0, np.bool_)
        self.ready: Mask = np.zeros(0, np.bool_)
        self.avoided: Mask = np.zeros(0, np.bool_)
        self.admins_only: Mask = np.zeros(0, np.bool_)
        # By how many levels of documents each node's agent is behind this release.
        self.levels_behind: Ints = np.zeros(0, np.int64)
        self.allocations: Ints = np.zeros(0, np.int64)
        # Replicas that hold resources, and those of them that are staying.
        self.holding, self.staying = Tallies(), Tallies()
        self.addresses_using: dict[int, Counter[str]] = {}
        # By port, the addresses at which a node's own proxy has it.
        self.proxies_using: dict[int, Counter[str]] = {}
        self.rows_at: dict[str, set[int]] = {}
        self.groups: dict[tuple[str, str], set[str]] = {}
        # Lets a caller know that nothing has changed but what it wrote itself.
        self.updates = 0
        self._free_rows: list[int] = []
        self._name_order: Ints | None = None
        of_data = view.volumes, view.set_aside, view.transfers
        for table in (view.nodes, view.workloads, view.offers, view.operations, *of_data):
            for record in table.values():
                self.update(None, record)
        for live in view.live_of.groups.values():
            self._book_all(live.values())

    def _book_all(self, allocations: Iterable[Allocation]) -> None:
        """`update` for one workload's at the start, when a service has all of them to take in."""
        rows, like, known = [], None, self.rows
        for a in allocations:
            row = known.get(a.node or "") if a.state == "running" and not a.devices else None
            if row is None or (like := like or a).uid != a.uid or like.resources != a.resources:
                self.update(None, a)
            else:
                rows.append(row)
                for port in a.ports.values():
                    _count(self.addresses_using, port, a.address or "", 1)
        if like:
            np.add.at(self.allocations, rows, 1)
            for resource, amount in like.resources.items():
                np.add.at(self.booked.writable(resource), rows, to_units(resource, amount))
            for tallies in (self.holding, self.staying):
                others = tallies.sparse.get(like.uid, {})
                tallies.sparse[like.uid] = dict(Counter(rows))
                for row, count in others.items():
                    tallies.add(like.uid, row, count)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def name_order(self) -> Ints:
        """The last tie-break, so that a choice does not depend on the order in which nodes were seen."""
        if self._name_order is None:
            by_name = sorted(range(len(self)), key=lambda row: (len(self.names[row]), self.names[row]))
            self._name_order = np.argsort(np.array(by_name, np.int64))
        return self._name_order

    def mask_of(self, *nodes: str | None) -> Mask:
        mask = np.zeros(len(self), np.bool_)
        mask[[self.rows[node] for node in nodes if node in self.rows]] = True
        return mask

    def mask_at(self, addresses: Iterable[str]) -> Mask:
        mask = np.zeros(len(self), np.bool_)
        mask[[row for address in addresses for row in self.rows_at.get(address, ())]] = True
        return mask

    def labelled(self, label: str, values: Iterable[str]) -> Mask:
        codes = self.label_codes.get(label, {})
        allowed = np.zeros(len(codes) + 1, np.bool_)
        allowed[[codes[value] for value in values if value in codes]] = True
        return allowed[self.labels[label]]

    def free_cards(self) -> Ints:
        """A new array. A card that a node does not have has nothing free."""
        return self.cards.free.copy()

    @property
    def cards(self) -> Cards:
        """Counted again only for the nodes that have changed."""
        if self._cards.stale:
            self._cards.count(self.capacity["gpu"])
        return self._cards

    def update(self, old: Record | None, new: Record | None) -> None:
        if books_the_same(old, new):
            return
        self.updates += 1
        for record, sign in ((old, -1), (new, 1)):
            if isinstance(record, Allocation):
                if record.holds_resources:
                    self._book(record, sign)
                elif record.phase == "claiming":
                    self._add(self.claimed, self._row(record.prefers or ""), record, sign)
                    if record.code == Why.making_room.code:
                        self._note_newcomer(record.prefers or "", record, sign)
            elif isinstance(record, Operation) and record.holds_room:
                self._keep(record.room_on or "", record.room, sign)
                self._note_newcomer(record.room_on or "", record, sign)
            elif isinstance(record, Offer):
                self._book_room(self._row(record.node), record, sign)
            elif isinstance(record, Node):
                self._describe(record, present=sign > 0)
            elif isinstance(record, Workload) and record.spec.placement.together:
                group = record.tenant, record.spec.placement.together
                self.groups[group] = self.groups.get(group, set()) ^ {record.uid}
                if not self.groups[group]:
                    del self.groups[group]
            elif isinstance(record, Volume | SetAside) and record.size:
                self._store(record.node, record.size, sign)
            elif isinstance(record, Transfer) and record.open and record.phase != "queued":
                self._expect(record, sign)
        if isinstance(old, Allocation):
            self._free_if_unused(old.node or old.prefers)
        elif isinstance(old, Offer):
            self._free_if_unused(old.node)
        elif isinstance(old, Node):
            self._free_if_unused(old.name)
        elif isinstance(old, Volume | SetAside):
            self._free_if_unused(old.node)
        elif isinstance(old, Transfer):
            self._free_if_unused(old.target)
            self._free_if_unused(old.room_on)
        elif isinstance(old, Operation):
            self._free_if_unused(old.room_on)

    def _note_newcomer(self, node: str, newcomer: Allocation | Operation, sign: int) -> None:
        if sign > 0:
            self.newcomers[newcomer.id] = node, newcomer
        else:
            del self.newcomers[newcomer.id]

    def _store(self, node: str, size: int, sign: int) -> None:
        row = self._row(node)
        self.stored.writable("disk")[row] += sign * to_units("disk", size)

    def _expect(self, transfer: Transfer, sign: int) -> None:
        if transfer.target and transfer.size:
            self._store(transfer.target, transfer.size, sign)
        if transfer.room_on:
            self._keep(transfer.room_on, transfer.room, sign)

    def _keep(self, node: str, room: Amounts, sign: int) -> None:
        row = self._row(node)
        for resource, amount in room.items():
            self.claimed.writable(resource)[row] += sign * to_units(resource, amount)

    def _book(self, allocation: Allocation, sign: int) -> None:
        row = self._row(allocation.node or "")
        self._book_room(row, allocation, sign)
        self.holding.add(allocation.uid, row, sign)
        if allocation.wanted:
            self.staying.add(allocation.uid, row, sign)
        for port in allocation.ports.values():
            _count(self.addresses_using, port, allocation.address or "", sign)

    def _book_room(self, row: int, holder: Allocation | Offer, sign: int) -> None:
        self.allocations[row] += sign
        self._add(self.booked, row, holder, sign)
        if holder.devices:
            self._cards.book(row, holder.devices, sign * per_card(holder))

    @staticmethod
    def _add(columns: Columns, row: int, holder: Allocation | Offer, sign: int) -> None:
        for resource, amount in holder.resources.items():
            columns.writable(resource)[row] += sign * to_units(resource, amount)

    def _describe(self, node: Node, present: bool) -> None:
        row = self._row(node.name)
        self._cards.stale.add(row)
        self.exists[row], self.ready[row] = present, present and node.takes_work
        self.avoided[row] = present and node.avoided_until is not None
        self.admins_only[row] = present and bool(node.isolation_fault)
        self.levels_behind[row] = max(DOCUMENT_LEVEL - node.document_level, 0) if present else 0
        for port in node.own_ports:
            _count(self.proxies_using, port, node.address, 1 if present else -1)
        if not present:
            self.capacity.clear_row(row)
            self.labels.clear_row(row)
            self.features.clear_row(row)
            self.rows_at[node.address].discard(row)
            if not self.rows_at[node.address]:
                del self.rows_at[node.address]
            return
        self.rows_at.setdefault(node.address, set()).add(row)
        for resource, amount in node.capacity.items():
            self.capacity.writable(resource)[row] = to_units(resource, amount)
        self._cards.widen(min(int(node.capacity.get("gpu", 0)), _MOST_CARDS))
        for feature in node.features:
            self.features.writable(feature)[row] = 1
        for label, value in (node.labels | ({POOL: node.pool} if node.pool else {})).items():
            codes = self.label_codes.setdefault(label, {})
            self.labels.writable(label)[row] = codes.setdefault(value, len(codes) + 1)

    def _row(self, node: str) -> int:
        if node not in self.rows:
            if not self._free_rows:
                self._grow(max(8, len(self) // 4))
            row = self.rows[node] = self._free_rows.pop()
            self.names[row], self._name_order = node, None
        return self.rows[node]

    def _free_if_unused(self, node: str | None) -> None:
        if (row := self.rows.get(node or "")) is None:
            return
        if not (
            self.exists[row] or self.allocations[row] or self.claimed.any_in(row) or self.stored.any_in(row)
        ):
            del self.rows[self.names[row]]
            self._free_rows.append(row)

    def _grow(self, by: int) -> None:
        self._free_rows += reversed(range(len(self), len(self) + by))
        self.names += [""] * by
        for columns in (self.capacity, self.booked, self.claimed, self.stored, self.labels, self.features):
            columns.grow(by)
        self._cards.grow(by)
        self.exists, self.ready = np.pad(self.exists, (0, by)), np.pad(self.ready, (0, by))
        self.avoided, self.allocations = np.pad(self.avoided, (0, by)), np.pad(self.allocations, (0, by))
        self.admins_only = np.pad(self.admins_only, (0, by))
        self.levels_behind = np.pad(self.levels_behind, (0, by))
