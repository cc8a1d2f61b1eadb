"""Which part of the ledger a service holds. What it leaves out costs it no memory, and never wakes it."""

from dataclasses import dataclass
from typing import Literal

from ..model.records import AcmeAccount, Allocation, Certificate, NodeKey, Record, Revocation, Token, replace

CREDENTIALS = frozenset[type[Record]]({AcmeAccount, Certificate, NodeKey, Revocation, Token})
_UNDER_WAY = frozenset({"starting", "running"})


@dataclass(frozen=True, slots=True)
class Interest:
    # The view has no table for these, so that reading one fails rather than finding nothing.
    without: frozenset[type[Record]] = frozenset()
    # How much it holds of a replica that is starting or running, as nearly all are.
    #   booking: all but the words and the details of its process.
    #   version: only which version it runs, for `View.versions_in_use`.
    # A service cannot write a replica that it does not hold whole.
    running: Literal["whole", "booking", "version"] = "whole"


EVERYTHING = Interest()


def is_under_way(allocation: Allocation) -> bool:
    """An adopter is kept whole, since it decides what becomes of the record that it adopted."""
    return allocation.state in _UNDER_WAY and not allocation.adopts


def booking_of(allocation: Allocation) -> Allocation:
    return replace(allocation, reason="", placed_because="", pid=None, dir=None)
