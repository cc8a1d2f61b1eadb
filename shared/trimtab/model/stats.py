"""`NodeStats` as the services read it: the same fields and limits, at a fraction of the cost."""

from collections.abc import Container
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from .messages import NodeStats, Usage

_Measure = Annotated[float, Meta(ge=0, le=1e15)]
_Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Usage(Struct, gc=False):
    cpu: _Measure = 0.0
    memory: _Whole = 0
    disk: _Whole = 0
    throttled: _Measure = 0.0


class _Stats(Struct, gc=False):
    node: str
    time: _Measure
    usage: _Usage
    contention: _Measure = 0.0
    disk_used: _Measure = 0.0
    inodes_used: _Measure = 0.0
    malformed: _Whole = 0
    allocations: dict[str, _Usage] = {}


AnyUsage = Usage | _Usage
Stats = NodeStats | _Stats
_DECODER = msgspec.json.Decoder(_Stats, strict=False)


def decode_stats(node: str, data: bytes) -> Stats:
    """`node` is the one in the subject, since the body could lie. Raises ValueError."""
    try:
        stats = _DECODER.decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    stats.node = node
    return stats


class LatestStats:
    """Each node's latest, kept as they were sent and decoded when somebody asks."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, bytes | Stats]] = {}
        # One question is often about many replicas of a node. These go when the next stats come.
        self._decoded: dict[str, Stats] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def keep(self, at: float, stats: Stats, data: bytes) -> None:
        self._kept[stats.node] = at, data or stats
        self._decoded.clear()

    def heard_at(self, node: str) -> float | None:
        kept = self._kept.get(node)
        return kept[0] if kept else None

    def of(self, node: str, *, once: bool = False) -> Stats | None:
        """`once` is for a walk over the fleet, which would otherwise leave all of it decoded."""
        if not (kept := self._kept.get(node)):
            return None
        if not isinstance(sent := kept[1], bytes):
            return sent
        if once:
            return decode_stats(node, sent)
        if not (stats := self._decoded.get(node)):
            stats = self._decoded[node] = decode_stats(node, sent)
        return stats

    def keep_only(self, nodes: Container[str]) -> None:
        self._kept = {node: kept for node, kept in self._kept.items() if node in nodes}
