"""What a simulation came to, gathered a step at a time."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from trimtab.model.names import natural_order
from trimtab.model.records import Allocation, Node, Operation, Record
from trimtab.model.records.allocations import each_replica

from .bookings import Census
from .run import Simulation, Step

_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Moved:
    step: int
    # Tenant, workload and slot.
    replica: tuple[str, str, str]
    source: str
    target: str


@dataclass(slots=True)
class NodeHistory:
    """Loads are fractions of the node's size, for CPU and then memory."""

    peak: tuple[float, float] = (0.0, 0.0)
    last: tuple[float, float] = (0.0, 0.0)
    overloaded_steps: int = 0
    # By step, for those in which it was live.
    loads: dict[int, tuple[float, float]] = field(default_factory=dict)


class Summary:
    def __init__(self, simulation: Simulation, *, keep_loads: bool = False) -> None:
        """Make it before the first step, and `add` each."""
        self.scenario, self.view = simulation.scenario, simulation.world.view
        rebalancer = self.scenario.settings.rebalancer
        self.limits = rebalancer.cpu_limit, rebalancer.memory_limit
        self.events = Counter[str]()
        self.moves: list[Moved] = []
        self.nodes: dict[str, NodeHistory] = {}
        self.losses = 0
        self.past = simulation.past
        self.at_start = Census(self.view)
        # At each step, if loads are kept: the cores and bytes that are booked, and that are used.
        self.booked: list[tuple[float, float]] = []
        self.used: list[tuple[float, float]] = []
        # By tenant and workload: how many runs ended in each state or were refused, and the first setback.
        self.runs: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.setbacks: dict[tuple[str, str], str] = {}
        self.last_change: int | None = None
        self._keep_loads, self._step = keep_loads, 0
        # Kept here because a node that is removed in a step has still reported in it.
        self._capacity = {name: node.capacity for name, node in self.view.nodes.items()}
        self.view.listeners.append(self._note)

    def add(self, step: Step) -> None:
        self._step = step.number + 1
        if step.events:
            self.events.update(event["kind"] for event in step.events)
            self.last_change = step.number
        for event in step.events:
            state = "refused" if event["kind"] == "dispatch_refused" else event.get("state")
            if state and state not in ("queued", "running"):
                self.runs[event["tenant"], event["workload"]][state] += 1
                if state != "complete":
                    self.setbacks.setdefault(
                        (event["tenant"], event["workload"]), f"{state}: {event['reason']}"
                    )
        if self._keep_loads:
            is_same = self.booked and not step.events
            self.booked.append(self.booked[-1] if is_same else Census(self.view).booked())
            each = step.usage.values()
            self.used.append((sum(u.cpu for u in each), sum(u.memory for u in each)))
        for name, usage in step.usage.items():
            cores, memory = self._capacity[name].get("cpu"), self._capacity[name].get("memory")
            load = usage.cpu / cores if cores else 0.0, usage.memory / memory if memory else 0.0
            if not (node := self.nodes.get(name)):
                node = self.nodes[name] = NodeHistory()
            node.last, node.peak = load, (max(node.peak[0], load[0]), max(node.peak[1], load[1]))
            node.overloaded_steps += max(load[0] - self.limits[0], load[1] - self.limits[1]) > _ROUNDING
            if self._keep_loads:
                node.loads[step.number] = load

    def busiest(self) -> list[str]:
        """The nodes that were overloaded longest, and then those with the highest peak."""
        by_name = sorted(self.nodes, key=natural_order)
        return sorted(by_name, key=lambda n: (-self.nodes[n].overloaded_steps, -max(self.nodes[n].peak)))

    def waiting(self) -> list[Allocation]:
        pending = (a for a in self.view.allocations.values() if a.state == "pending" and a.holds_slot)
        return sorted(each_replica(pending), key=lambda a: (a.tenant, a.workload, natural_order(a.slot)))

    def runs_by_state(self) -> dict[tuple[str, str], Counter[str]]:
        """With those that are still queued or running."""
        counts = defaultdict(Counter[str], {who: ended.copy() for who, ended in self.runs.items()})
        for run in self.view.runs.values():
            if not run.finished:
                counts[run.tenant, run.workload][run.state] += 1
        return dict(sorted(counts.items()))

    def unfinished(self) -> list[Operation]:
        return [o for o in self.view.operations.values() if o.open and o.kind != "collect"]

    def _note(self, old: Record | None, new: Record | None) -> None:
        if isinstance(new, Node):
            self._capacity[new.name] = new.capacity
            self.losses += new.state == "lost" and isinstance(old, Node) and old.state != "lost"
        elif isinstance(new, Operation) and new.kind == "move" and new.state == "done":
            if isinstance(old, Operation) and old.state == "done":
                return
            replica = new.tenant or "", new.workload or "", new.slot or ""
            self.moves.append(Moved(self._step, replica, new.source or "", new.target or ""))
