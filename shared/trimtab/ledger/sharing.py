"""Decoding gives every record its own copy of each value. Like allocations hold one copy between them."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import force_setattr

from ..model.records import Allocation

# Enough for the names of 10,000 nodes and their workloads. Forgetting costs only another copy.
_MOST_NAMES = 2**15
_names: dict[Any, Any] = {}
_NO_PORTS: dict[str, int] = {}
_NAMES = frozenset({"tenant", "workload", "uid", "slot", "digest", "code", "node", "address"})
_PASSING = frozenset({"trace", "reason", "placed_because", "created_at", "started_at", "healthy_since"})


def share_values(a: Allocation, passing: dict[Any, Any]) -> None:
    """It stays equal to what it was. `passing` holds the words and times of those that are read with it."""
    if len(_names) > _MOST_NAMES:
        _names.clear()
    put, name, value = force_setattr, _names.setdefault, passing.setdefault
    # Written out, since a loop over the fields takes twice as long, and this is done for every write.
    put(a, "tenant", name(a.tenant, a.tenant))
    put(a, "workload", name(a.workload, a.workload))
    put(a, "uid", name(a.uid, a.uid))
    put(a, "slot", name(a.slot, a.slot))
    put(a, "digest", name(a.digest, a.digest))
    put(a, "code", name(a.code, a.code))
    put(a, "node", name(a.node, a.node))
    put(a, "address", name(a.address, a.address))
    put(a, "resources", name((*a.resources.items(),), a.resources))
    put(a, "trace", value(a.trace, a.trace))
    put(a, "reason", value(a.reason, a.reason))
    put(a, "created_at", value(a.created_at, a.created_at))
    if a.started_at:
        put(a, "placed_because", value(a.placed_because, a.placed_because))
        put(a, "started_at", value(a.started_at, a.started_at))
        put(a, "healthy_since", value(a.healthy_since, a.healthy_since))
    if not a.ports:
        put(a, "ports", _NO_PORTS)


def share_column(field: str, values: list[Any], passing: dict[Any, Any]) -> Iterable[Any]:
    """The same for one field of many."""
    if field == "resources":
        return [_names.setdefault((*each.items(),), each) for each in values]
    if field in _NAMES or field in _PASSING:
        return map((_names if field in _NAMES else passing).setdefault, values, values)
    return values
