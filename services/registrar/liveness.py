"""Judges which nodes are lost. Silence counts only while the registrar could have heard them."""

from trimtab.changes import lifecycle
from trimtab.changes.node_silence import judge_silence
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.records import Node
from trimtab.model.settings import RegistrarSettings

# Agents need a moment to reconnect after an outage of ours, however short `lost_after` is.
_LEAST_FRESH_GRACE_S = 5.0


class Liveness:
    def __init__(self, settings: RegistrarSettings) -> None:
        self._settings = settings
        # A clock that runs only while the registrar hears its own echo on the bus.
        self._listened_s = 0.0
        self._heard_at: dict[str, float] = {}
        self._excused_until = 0.0
        self._doubtful_s = (settings.heartbeat_s + settings.lost_after) / 2
        # All nodes are looked over this often. In between, only those that could by then be in doubt.
        self._look_over_s = (self._doubtful_s - settings.heartbeat_s) / 2
        self._looked_over_at = float("-inf")
        self._watched: dict[str, None] = {}
        self.fresh_grace()

    def listened(self, seconds: float) -> None:
        self._listened_s += seconds

    def heard(self, node: str, ahead_s: float = 0.0) -> None:
        """`ahead_s` is the listening that has yet to be counted."""
        self._heard_at[node] = self._listened_s + ahead_s

    @property
    def calm_s(self) -> float:
        """How long the next judgement can wait, since no node is near its time."""
        return 0.0 if self._watched else self._look_over_s

    def changed(self, node: Node) -> None:
        self._watched[node.name] = None

    def forget(self, node: str) -> None:
        self._heard_at.pop(node, None)

    def fresh_grace(self) -> None:
        self._heard_at.clear()
        self._looked_over_at = float("-inf")
        self._excused_until = self._listened_s + max(0.0, _LEAST_FRESH_GRACE_S - self._settings.lost_after)

    def silence_s(self, node: str) -> float:
        # A node that is new to us starts its silence now.
        return self._listened_s - self._heard_at.setdefault(node, max(self._listened_s, self._excused_until))

    def _to_watch(self, view: View) -> list[Node]:
        if self._listened_s - self._looked_over_at >= self._look_over_s:
            self._looked_over_at, quiet_s = self._listened_s, self._doubtful_s - self._look_over_s
            self._watched = {
                name: None
                for name, node in view.nodes.items()
                if node.maintained_until or (node.state != "lost" and self.silence_s(name) > quiet_s)
            }
        return [view.nodes[name] for name in self._watched if name in view.nodes]

    def judge(self, draft: Draft) -> None:
        view, lost_after = draft.view, self._settings.lost_after
        if view.doubt:
            # Silence means nothing while the ledger may list nodes that left long ago, and lack others.
            self.fresh_grace()
            return
        for node in [node for node in self._to_watch(view) if node.maintained_until]:
            self.heard(node.name)
            if (node.maintained_until or 0) <= draft.now:
                lifecycle.end_maintenance(draft, node, node.trace)
        present = (node for node in self._to_watch(view) if node.state != "lost")
        silent = [node for node in present if self.silence_s(node.name) > self._doubtful_s]
        overdue = [node for node in silent if self.silence_s(node.name) > lost_after]
        was_emergency = view.emergency
        judge_silence(draft, silent, overdue, lost_after)
        if was_emergency and not view.emergency:
            # The rest may be just behind them.
            self.fresh_grace()
