"""The proxies' part of each assignment, and which nodes a change makes due for one."""

from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Node, NodeKey, Record, Revocation, Version, Workload
from trimtab.model.settings import Settings
from trimtab.model.spec.levels import PROXY_LEVEL
from trimtab.model.spec.neighbours import services_of
from trimtab.model.traffic import PEER_LIFE_S, Mesh, Traffic
from trimtab.queries.certificates import concerns_edges
from trimtab.queries.discovery import is_polled

from ..outgoing import Assignment
from .edges import Edges
from .neighbours import Neighbours
from .targets import peer_name, peer_of
from .uses import Uses
from .withdrawals import Withdrawals


def _published(record: Record | None) -> object:
    """As much of a record as its workload's routes and targets follow from."""
    if isinstance(record, Workload):
        return record.uid, record.version, record.spec, bool(record.update)
    if isinstance(record, Allocation) and record.wanted:
        return record.version, record.healthy and (record.address, record.ports)
    return None


def _proxy(record: Record | None) -> object:
    if isinstance(record, Node):
        return record.proxy_port, record.proxy_key, record.edge_ports, record.features
    return record


class ProxyOrders:
    def __init__(self, view: View, settings: Settings) -> None:
        self._view, self._uses, self._withdrawals = view, Uses(view), Withdrawals(view)
        self._route_wait_s = settings.discovery.forget_route_after
        self._neighbours, self._edges = Neighbours(view, self._uses, settings.edge), Edges(view, settings)
        # What has changed since `due`: workloads' targets; whether they are reached; any route; the rest.
        self._changed: set[str] = set()
        self._newly_reached: set[str] = set()
        self._edges_changed = False
        self._everything_changed = bool(self._withdrawals.unannounced())
        self._with_mesh: set[str] = set()
        # By node, the workloads that wake and have run there.
        self._woken_on: dict[str, set[str]] = {}
        # The workloads whose nodes were given spares.
        self._with_spares: set[str] = set()
        self._refused: list[str] | None = None
        # The latest revision that each edge has taken up.
        self._edges_at: dict[str, int] = {}

    @property
    def has_news(self) -> bool:
        return bool(self._changed or self._newly_reached) or self._edges_changed or self._everything_changed

    def note_change(self, old: Record | None, new: Record | None) -> None:
        record, uses = new or old, self._uses
        if isinstance(record, Allocation | Workload):
            self._withdrawals.note_change(old, new)
            if uses.is_reached(record.workload_id) and _published(old) != _published(new):
                self._note_targets(record.workload_id)
        elif isinstance(record, Version):
            self._note_version(old, new, record)
        elif isinstance(record, Node | NodeKey) and _proxy(old) != _proxy(new):
            had_edges = bool(uses.edges)
            uses.note_change(old, new)
            self._edges_at.pop(record.name, None)
            if bool(uses.edges) != had_edges:
                self._newly_reached.update(uses.routed)
                self._edges.forget()
            for workload_id in {a.workload_id for a in self._view.live_on[record.name]}:
                self._note_targets(workload_id)
        # A removed node may join again with the key that it had.
        if isinstance(record, Revocation) or (
            isinstance(new, NodeKey) and new.public_key in self._view.revocations
        ):
            self._refused = None
            self._everything_changed |= bool(new and self._with_mesh)
        if uses.edges and not isinstance(record, Allocation) and concerns_edges(old, new):
            self.note_edges()

    def _note_version(self, old: Record | None, new: Record | None, version: Version) -> None:
        uses = self._uses
        named = {version.workload_id, *(each.workload_id for each in services_of(version.spec).values())}
        before = {name: (uses.is_called(name), uses.is_routed(name)) for name in named}
        uses.note_change(old, new)
        for name in named:
            if before[name] != (uses.is_called(name), uses.is_routed(name)):
                self._newly_reached.add(name)
                self._neighbours.forget(name)
        if version.spec.routes:
            self.note_edges()

    def _note_targets(self, workload_id: str) -> None:
        if self._uses.is_reached(workload_id):
            self._changed.add(workload_id)
            self._neighbours.forget(workload_id)
        if self._uses.is_routed(workload_id):
            self.note_edges()

    def note_edges(self) -> None:
        self._edges.forget()
        self._edges_changed = bool(self._uses.edges)

    def due(self) -> set[str]:
        """The nodes whose proxies have yet to be told of a change."""
        nodes = set(self._uses.edges) if self._edges_changed else set()
        for allocation in self._withdrawals.unannounced():
            knowing = self._knowing(allocation.workload_id)
            self._withdrawals.announce(allocation, knowing if self._can_confirm(allocation) else None)
            nodes |= knowing
        for workload_id in self._changed:
            nodes |= self._knowing(workload_id)
            if workload_id in self._with_spares and not self._neighbours.has_spares(workload_id):
                self._with_spares.remove(workload_id)
                nodes |= self._hosts(workload_id)
        for workload_id in self._newly_reached:
            nodes |= self._hosts(workload_id)
        if self._everything_changed:
            nodes |= self._with_mesh
        self._changed, self._newly_reached = set(), set()
        self._edges_changed = self._everything_changed = False
        return nodes

    def _hosts(self, workload_id: str) -> set[str]:
        return {a.node for a in self._view.live_of[workload_id] if a.node and a.state != "pending"}

    def _knowing(self, workload_id: str) -> set[str]:
        """The nodes whose proxies are given its replicas."""
        nodes = self._uses.calling_nodes(workload_id)
        if self._neighbours.has_spares(workload_id):
            nodes |= {name for name in self._hosts(workload_id) if peer_of(self._view, name)}
        return nodes | self._uses.edges if self._uses.is_routed(workload_id) else nodes

    def _has_routes(self, allocation: Allocation) -> bool:
        """An outgoing replica also serves the routes that the coming version adds."""
        workload = self._view.workload_of(allocation)
        return bool(self._view.spec_of(allocation).routes or (workload and workload.spec.routes))

    def _can_confirm(self, allocation: Allocation) -> bool:
        """Not if its clients have another way to it, or come through an agent that does not say."""
        view, callers = self._view, self._uses.calling_nodes(allocation.workload_id)
        if any(name in view.nodes and view.nodes[name].document_level < PROXY_LEVEL for name in callers):
            return False
        return bool(self._uses.edges if self._has_routes(allocation) else callers)

    def hear(self, node: str, traffic: Traffic, wall_s: float) -> set[str]:
        """The nodes that may now stop a replica."""
        if node in self._uses.edges:
            self._edges_at[node] = traffic.revision
        done = self._withdrawals.hear(node, traffic)
        if done and is_polled(self._view, wall_s):
            # An outside proxy can have no private port.
            done = [a for a in done if all(port.private for port in self._view.spec_of(a).ports.values())]
        self._withdrawals.confirmed.update(a.id for a in done)
        return {a.node for a in done if a.node}

    def edges_have(self, revision: int) -> bool:
        """Whether there is an edge, and each that is not lost serves by that revision or a later one."""
        edges = [name for name in self._uses.edges if self._view.nodes[name].state != "lost"]
        return bool(edges) and all(self._edges_at.get(name, -1) >= revision for name in edges)

    def add_to(self, assignment: Assignment, name: str, wall_s: float) -> None:
        """The sender adds the certificates."""
        view, uses = self._view, self._uses
        self._with_mesh.discard(name)
        if not (node := view.nodes.get(name)):
            self._woken_on.pop(name, None)
            return
        assignment.neighbours = self._neighbours.for_node(node, assignment.templates.values())
        if name in uses.edges:
            assignment.edge = self._edges.for_node(name)
        for task in (task for task in assignment.tasks if task.linger_s):
            spec = assignment.templates[task.template]
            if task.id in self._withdrawals.confirmed:
                task.linger_s = 0.0
            elif uses.edges and self._has_routes(view.allocations[task.id]):
                task.linger_s = max(task.linger_s, self._route_wait_s, spec.disruption.grace)
        if not (peer := peer_of(view, name)):
            return
        listens = self._listens(name)
        if listens or assignment.neighbours or assignment.edge:
            self._with_mesh.add(name)
            assignment.mesh = Mesh(name=peer.name, address=node.address, listens=listens)
        if assignment.mesh and listens:
            assignment.mesh.spares = self._neighbours.spares(name)
            self._with_spares.update(key.partition(":")[0] for key in assignment.mesh.spares)
            assignment.mesh.refused = self._removed(wall_s)

    def _listens(self, name: str) -> bool:
        """Also for a workload that fell asleep there, or each waking would wait for a start or a reload."""
        view, is_reached = self._view, self._uses.is_reached
        hosted = {a.workload_id for a in view.live_on[name] if a.ports and is_reached(a.workload_id)}
        known = (view.workloads.get(each) for each in hosted | self._woken_on.pop(name, set()))
        if waking := {w.workload_id for w in known if w and w.spec.wakes and is_reached(w.workload_id)}:
            self._woken_on[name] = waking
        return bool(hosted or waking)

    def _removed(self, wall_s: float) -> list[str]:
        if self._refused is None:
            view = self._view
            back = {key.public_key for key in view.node_keys.values()}
            self._refused = sorted(
                peer_name(each.public_key)
                for each in view.revocations.values()
                if each.public_key not in back and wall_s - each.revoked_at < PEER_LIFE_S
            )
        return self._refused
