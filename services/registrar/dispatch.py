"""Which nodes are due an assignment: when theirs changes, and while they show an older one. Pure."""

from itertools import islice

from trimtab.changes.divergence import accepted_at
from trimtab.ledger.view import View
from trimtab.model.messages import Position
from trimtab.model.records import Allocation, Record, Secret, Transfer, Version
from trimtab.model.settings import Settings
from trimtab.model.traffic import Traffic

from .assignments import assignment_for, node_to_tell, stats_interval_s
from .history import History
from .liveness import Liveness
from .outgoing import Assignment
from .proxies.orders import ProxyOrders
from .secrets import nodes_using
from .storage import nodes_in
from .turns import COMMON, Turns, awaiting_tenants

_RESEND_AFTER_S = 0.5
# An assignment that has not changed still renews the node's certificate.
_REFRESH_AFTER_S = 6 * 3600.0
_TOLD_AT_A_STRETCH = 50
_LONGEST_REST_S = 1.0
# Between stretches of nodes that are not known to lack anything, so that they never crowd the bus.
_UNHURRIED_S = 0.025


class Dispatch:
    def __init__(self, view: View, settings: Settings, history: History, liveness: Liveness) -> None:
        self._view, self._settings, self._history, self._liveness = view, settings, history, liveness
        self._proxies = ProxyOrders(view, settings)
        self._waiting = Turns(_LONGEST_REST_S)
        # Those that most likely have their assignment, as nearly all do when a registrar takes over.
        self._unhurried: dict[str, None] = {}
        self._unhurried_at_s = float("-inf")
        # The revision of each node's last assignment, and when it was sent.
        self._told: dict[str, tuple[int, float]] = {}
        self._stats_s = stats_interval_s(view, settings.registrar)

    @property
    def has_work(self) -> bool:
        return bool(self._unhurried or self._waiting) or self._proxies.has_news

    def note_change(self, old: Record | None, new: Record | None) -> None:
        self._proxies.note_change(old, new)
        if type(new) is Allocation:
            if node := node_to_tell(old, new):
                self._waiting.add(node, new.tenant)
            return
        if isinstance(new, Secret):
            self._waiting.add_all(sorted(nodes_using(self._view, new)), new.tenant)
        elif isinstance(old, Version) and isinstance(new, Version) and new.confined != old.confined:
            self._waiting.add_all((a.node for a in self._view.live_of[new.workload_id] if a.node), new.tenant)
        elif isinstance(new, Transfer):
            self._waiting.add_all(nodes_in(old, new))
        if node := node_to_tell(old, new):
            self._waiting.add(node, old.tenant if isinstance(old, Allocation) else COMMON)

    def note_position(self, name: str, position: Position | None, now_s: float) -> bool:
        """Whether the node is now due an assignment."""
        if told := self._told.get(name):
            # After an acceptance its revision may be higher, and of a history that is over.
            behind = not position or position.revision != told[0]
            if now_s - told[1] <= (_RESEND_AFTER_S if behind else _REFRESH_AFTER_S):
                return False
        elif name in self._unhurried:
            return False
        tenants, node = awaiting_tenants(self._view, name), self._view.nodes.get(name)
        if tenants or (told and behind) or (node and node.edge_ports):
            for lane in tenants or [COMMON]:
                self._waiting.add(name, lane)
        else:
            self._unhurried[name] = None
        return True

    def note_traffic(self, name: str, traffic: Traffic, wall_s: float) -> None:
        # A higher revision than it was told is of a history that is over.
        if name in self._told and traffic.revision <= self._told[name][0]:
            self._waiting.add_all(sorted(self._proxies.hear(name, traffic, wall_s)))

    def tell_edges(self) -> None:
        """Though nothing has changed for them, so that `edges_have` comes true of the present revision."""
        self._proxies.note_edges()

    def edges_have(self, revision: int) -> bool:
        return self._proxies.edges_have(revision)

    def wait_s(self, now_s: float) -> float | None:
        """How long until more are `due`, if nothing happens meanwhile."""
        if not self._history.trusted:
            return None
        waits = (
            self._waiting.wait_s(now_s),
            max(0.0, self._unhurried_at_s - now_s) if self._unhurried else None,
        )
        return min((each for each in waits if each is not None), default=None)

    def due(self, now_s: float) -> list[str]:
        """The next nodes, each of which the caller must `take`."""
        if self._stats_s != (stats_s := stats_interval_s(self._view, self._settings.registrar)):
            self._stats_s = stats_s
            self._told.clear()
        self._waiting.add_all(sorted(self._proxies.due()))
        if not self._history.trusted:
            return []
        names = self._waiting.take(now_s, _TOLD_AT_A_STRETCH)
        if self._unhurried and now_s >= self._unhurried_at_s:
            names += [name for name in islice(self._unhurried, _TOLD_AT_A_STRETCH) if name not in names]
            self._unhurried_at_s = now_s + _UNHURRIED_S * len(names) / _TOLD_AT_A_STRETCH
        return names

    def take(self, name: str, now_s: float, wall_s: float) -> Assignment | None:
        """What to send the node, if anything. The caller seals its secrets, and signs its certificate."""
        self._unhurried.pop(name, None)
        view, history, assignment = self._view, self._history, None
        node, removed = view.nodes.get(name), name not in view.node_keys
        # A lost node is told nothing until its processes have been adopted, or it would stop them.
        if history.trusted and history.in_step(name) and (removed or (node and node.state != "lost")):
            self._told[name] = view.position.revision, now_s
            history.told(name, view.position)
            assignment = assignment_for(view, name, self._settings)
            assignment.accepted_at = accepted_at(view)
            if advertised := self._settings.api.advertise:
                assignment.api_urls = [url.strip() for url in advertised.split(",")]
            self._proxies.add_to(assignment, name, wall_s)
        if removed:
            history.forget(name)
            self._told.pop(name, None)
            self._liveness.forget(name)
        return assignment
