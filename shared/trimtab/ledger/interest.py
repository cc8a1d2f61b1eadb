"""Which part of the ledger a service holds. What it leaves out costs it no memory, and never wakes it."""

import sys
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ..model.records import AcmeAccount, Allocation, Certificate, NodeKey, Record, Revocation, Token, replace
from ..model.units import Amounts

CREDENTIALS = frozenset[type[Record]]({AcmeAccount, Certificate, NodeKey, Revocation, Token})
_UNDER_WAY = frozenset({"starting", "running"})


@dataclass(frozen=True, slots=True)
class Interest:
    # The view has no table for these, so that reading one fails rather than finding nothing.
    without: frozenset[type[Record]] = frozenset()
    # How much it holds of a replica that is starting or running, as nearly all are.
    #   booking: all but the words and the details of its process.
    #   version: only which version it runs, for `View.versions_in_use`.
    #   seat: only a `Seat`, in `View.seats`; also while it is pending, and until it first restarts.
    # A service cannot write a replica that it does not hold whole.
    running: Literal["whole", "booking", "version", "seat"] = "whole"


EVERYTHING = Interest()


def is_under_way(allocation: Allocation) -> bool:
    """An adopter is kept whole, since it decides what becomes of the record that it adopted."""
    return allocation.state in _UNDER_WAY and not allocation.adopts


def booking_of(allocation: Allocation) -> Allocation:
    return replace(allocation, reason="", placed_because="", pid=None, dir=None)


class Seat(Struct, frozen=True, gc=False):
    """Whose a live replica is, where, and what it books. The names are those of an allocation."""

    applied_id: str
    run: str | None
    slot: str
    node: str
    resources: Amounts


def seat_of(allocation: Allocation) -> Seat | None:
    if not allocation.node:
        return None
    workload, slot, node = map(sys.intern, (allocation.applied_id, allocation.slot, allocation.node))
    return Seat(workload, allocation.run, slot, node, allocation.resources)
