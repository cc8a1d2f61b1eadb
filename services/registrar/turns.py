"""Nodes that wait to be told or to be heard, in a lane for each tenant on whose account they wait. Pure.

A lane with few nodes is served at once. Crowded lanes take turns in a round, after which they rest, so that
the next round takes in many changes at the cost of one.
"""

from collections.abc import Callable, Iterable

from trimtab.ledger.view import View

# For what concerns no tenant in particular.
COMMON = ""
_FEW = 20
_REST_PER_NODE_S = 0.003


def awaiting_tenants(view: View, node: str) -> list[str]:
    """Those with a replica there that is to start, to become healthy or to stop."""
    live = view.live_on[node]
    return sorted({a.tenant for a in live if a.state != "pending" and not a.healthy})


class Turns:
    def __init__(self, longest_rest_s: float) -> None:
        self._longest_rest_s, self._rests_until_s = longest_rest_s, float("-inf")
        # In order, so that the nodes of one workload report together and share its events.
        self._lanes: dict[str, dict[str, None]] = {}
        self._lanes_of: dict[str, list[str]] = {}
        # The lanes of the latest round; how many nodes each has yet to be served; and how many were.
        self._crowded: set[str] = set()
        self._left: dict[str, int] = {}
        self._served = 0
        self._few_went_last = False

    def __len__(self) -> int:
        return len(self._lanes_of)

    def add(self, node: str, lane: str = COMMON) -> None:
        if node not in (nodes := self._lanes.setdefault(lane, {})):
            nodes[node] = None
            self._lanes_of.setdefault(node, []).append(lane)

    def add_all(self, nodes: Iterable[str], lane: str = COMMON) -> None:
        for node in nodes:
            self.add(node, lane)

    def wait_s(self, now_s: float) -> float | None:
        """How long until `take` has something, if no more are added."""
        if not self._lanes:
            return None
        return 0.0 if self._left or self._short_lanes() else max(0.0, self._rests_until_s - now_s)

    def take(self, now_s: float, budget: int, cost: Callable[[str], int] = lambda _: 1) -> list[str]:
        """The next nodes, until their cost reaches the budget. `cost` is called once for each."""
        if not self._left and now_s >= self._rests_until_s:
            self._crowded, self._served = set(), 0
        if self._left or not self._crowded:
            for lane, nodes in self._lanes.items():
                if len(nodes) > _FEW and lane not in self._crowded:
                    self._crowded.add(lane)
                    self._left[lane] = len(nodes)
        # They alternate, so that neither kind can starve the other.
        short = {} if self._few_went_last and self._left else self._short_lanes()
        self._few_went_last = bool(short)
        taken = self._in_turn(short or self._left, budget, cost)
        if taken and not self._few_went_last:
            self._served += len(taken)
            self._rests_until_s = now_s + min(self._served * _REST_PER_NODE_S, self._longest_rest_s)
        return taken

    def _short_lanes(self) -> dict[str, int]:
        lanes = self._lanes.items()
        return {lane: len(nodes) for lane, nodes in lanes if len(nodes) <= _FEW and lane not in self._crowded}

    def _in_turn(self, left: dict[str, int], budget: int, cost: Callable[[str], int]) -> list[str]:
        taken = []
        while left and budget > 0:
            count = left.pop(lane := next(iter(left)))
            if lane in self._lanes:
                taken.append(node := next(iter(self._lanes[lane])))
                budget -= cost(node)
                self._remove(node)
                if count > 1 and lane in self._lanes:
                    left[lane] = count - 1
        return taken

    def _remove(self, node: str) -> None:
        for lane in self._lanes_of.pop(node):
            del self._lanes[lane][node]
            if not self._lanes[lane]:
                del self._lanes[lane]
