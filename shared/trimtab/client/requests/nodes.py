"""Nodes and pools, and the moves between nodes."""

from typing import cast

from ...model.api.listings import NodeRow, OperationRow, PoolRow
from ...model.api.plans import MovePreview
from ...model.api.rebalancing import Rebalanced, RebalancingState
from .base import SLOW_S, Requests, segment


class NodeRequests(Requests):
    def nodes(self, name: str | None = None) -> list[NodeRow]:
        return cast(list[NodeRow], self._call("GET", "nodes", {"name": name}))

    def pools(self, name: str | None = None) -> list[PoolRow]:
        return cast(list[PoolRow], self._call("GET", "pools", {"name": name}))

    def delete_pool(self, pool: str) -> PoolRow:
        """It is listed until its nodes have been drained and destroyed."""
        return cast(PoolRow, self._call("DELETE", f"pools/{segment(pool)}"))

    def move(self, allocation: str, to: str | None = None) -> OperationRow:
        path = f"allocations/{segment(allocation)}/move"
        return cast(OperationRow, self._call("POST", path, body={"to": to}))

    def preview_move(self, allocation: str, to: str | None = None) -> MovePreview:
        path = f"allocations/{segment(allocation)}/move/preview"
        return cast(MovePreview, self._call("POST", path, body={"to": to}, timeout_s=SLOW_S))

    def rebalance(self, *, dry_run: bool = False) -> Rebalanced:
        """The moves that the rebalancer has requested, or in a dry run would request."""
        return cast(Rebalanced, self._call("POST", "rebalance", body={"dry_run": dry_run}, timeout_s=SLOW_S))

    def rebalancing(self) -> RebalancingState:
        return cast(RebalancingState, self._call("GET", "rebalancing"))

    def pause_rebalancing(self) -> RebalancingState:
        return cast(RebalancingState, self._call("POST", "rebalancing/pause"))

    def resume_rebalancing(self) -> RebalancingState:
        return cast(RebalancingState, self._call("POST", "rebalancing/resume"))

    def maintain(self, node: str, duration: str) -> NodeRow:
        """For that long the node takes no new work, and silence does not make it lost. `0` ends it."""
        path = f"nodes/{segment(node)}/maintain"
        return cast(NodeRow, self._call("POST", path, body={"duration": duration}))

    def cordon(self, node: str) -> NodeRow:
        return cast(NodeRow, self._call("POST", f"nodes/{segment(node)}/cordon"))

    def uncordon(self, node: str) -> NodeRow:
        return cast(NodeRow, self._call("POST", f"nodes/{segment(node)}/uncordon"))

    def drain(self, node: str, deadline: str | None = None) -> OperationRow:
        """The usual deadline is 10 minutes, and waits for volumes that are being carried."""
        path = f"nodes/{segment(node)}/drain"
        return cast(OperationRow, self._call("POST", path, body={"deadline": deadline} if deadline else {}))

    def preview_drain(self, node: str, deadline: str | None = None) -> MovePreview:
        path = f"nodes/{segment(node)}/drain/preview"
        return cast(
            MovePreview,
            self._call("POST", path, body={"deadline": deadline} if deadline else {}, timeout_s=SLOW_S),
        )

    def remove_node(self, node: str) -> NodeRow:
        """Returns the node as it was."""
        return cast(NodeRow, self._call("DELETE", f"nodes/{segment(node)}"))
