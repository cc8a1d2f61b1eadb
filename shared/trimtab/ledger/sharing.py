"""Decoding gives every record its own copy of each value. Like records hold one copy between them."""

import hashlib
from collections import deque
from collections.abc import Iterable
from itertools import repeat
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from msgspec.json import encode
from msgspec.structs import force_setattr
from pydantic import BaseModel

from ..model.records import Allocation, Node

# Enough for the names of 10,000 nodes and their workloads. Forgetting costs only another copy.
_MOST_NAMES = 2**16
_names: dict[Any, Any] = {}
_documents = WeakValueDictionary[tuple[type[BaseModel], bytes], BaseModel]()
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


def share_all(allocations: list[Any], passing: dict[Any, Any]) -> None:
    """`share_values` for thousands, a field at a time, since the loops are then the interpreter's own."""
    if len(_names) > _MOST_NAMES:
        _names.clear()
    for field in (*_NAMES, *_PASSING, "resources"):
        shared = share_column(field, list(map(attrgetter(field), allocations)), passing)
        deque(map(force_setattr, allocations, repeat(field), shared), maxlen=0)
    for allocation in allocations:
        if not allocation.ports:
            force_setattr(allocation, "ports", _NO_PORTS)


def share_description(node: Node) -> None:
    """A fleet has few kinds of machine."""
    for field in ("capacity", "labels", "edge_ports", "features"):
        value = getattr(node, field)
        members = tuple(value.items()) if isinstance(value, dict) else value
        force_setattr(node, field, _names.setdefault((field, members), value))
    for field in ("name", "address", "agent_version", "code"):
        value = getattr(node, field)
        force_setattr(node, field, _names.setdefault(value, value))


def shared_document(model: type[BaseModel], plain: Any) -> BaseModel:
    """A workload's is in each of its records and versions, and checking it is most of their cost."""
    if (document := _documents.get(key := (model, _digest(plain)))) is None:
        document = _documents[key] = model.model_validate(plain)
        # Most of a document's size is in sections and a list of field names that are the same in most.
        fields = vars(document)
        for name, section in fields.items():
            if isinstance(section, BaseModel) and name in plain:
                like = _documents.setdefault((type(section), _digest(plain[name])), section)
                fields[name] = like if like == section else section
        given = document.model_fields_set
        object.__setattr__(document, "__pydantic_fields_set__", _names.setdefault(frozenset(given), given))
    return document


def _digest(plain: Any) -> bytes:
    return hashlib.blake2b(encode(plain), digest_size=16).digest()
