"""A cluster in one process: the in-memory ledger, the production policies, and agents that obey at once."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypeVar

from ..changes import lifecycle, machines
from ..changes.policy import Driver, Sample, TrafficSample
from ..changes.reports import record_report
from ..ledger.draft import Draft, SeededSource
from ..ledger.in_memory import MemoryLedger
from ..ledger.transaction import Refused
from ..ledger.view import View
from ..model.errors import TrimtabError
from ..model.messages import NodeFacts, NodeStats, Report, TaskStatus
from ..model.reasons import Why
from ..model.records import Allocation, Machine, NodeKey, Record
from ..model.settings import Settings
from ..model.spec.levels import DOCUMENT_LEVEL, PROXY_LEVEL
from ..model.traffic import EDGE, PROXY, USUAL_PROXY_PORT, Traffic
from ..model.units import Amounts
from ..placement.prospects import features_of, has_proxy, level_of
from ..queries.transfers import lacks
from ..runtime.entry_points import load_policy
from .transfers import obey_transfer, storage_of

T = TypeVar("T")

POLICIES = ("scaler", "allocator", "evictor", "rebalancer", "garbage-collector")
# An arbitrary start, far enough from 0 that "never" and "long ago" differ.
_EPOCH = 1_000_000_000.0
_MAX_ROUNDS = 100_000
_AWAITS_AGENT = ("starting", "stopping")


def obey(allocation: Allocation) -> dict[str, Any] | None:
    """What a perfect agent reports for a starting or stopping allocation."""
    return {"state": "running", "healthy": True} if allocation.state == "starting" else {"state": "stopped"}


class World:
    def __init__(self, settings: Settings, without: Iterable[str] = (), seed: int = 0) -> None:
        self.settings, self.now = settings, _EPOCH
        self.ledger = MemoryLedger(log_length=settings.ledger.log_length, clock=lambda: self.now)
        self.view = View(self.ledger.copy())
        self.source = SeededSource(seed)
        # Returns TaskStatus fields, or None to leave the allocation as it is for now.
        self.agent: Callable[[Allocation], dict[str, Any] | None] = obey
        self.transfer_agent = obey_transfer
        # Off, machines stay as they were ordered until somebody else moves them on.
        self.provides = True
        self._unanswered: dict[str, None] = {}
        self._ordered: dict[str, None] = {}
        self.view.listeners.append(self._note_orders)
        self.drivers: dict[str, Driver] = {}
        if "rebalancer" in without:
            # Or preemption and the pools would wait for its moves.
            never = settings.rebalancer.model_copy(update={"room_moves": 0})
            settings = settings.model_copy(update={"rebalancer": never})
        for name in POLICIES:
            if name not in without:
                self.start(name, settings)

    def start(self, name: str, settings: Settings | None = None) -> None:
        """Starts a service, with no memory of an earlier run."""
        self.stop(name)
        self.drivers[name] = Driver(name, load_policy(name)(settings or self.settings), self.view)

    def stop(self, name: str) -> None:
        if driver := self.drivers.pop(name, None):
            driver.close()

    def change(self, change: Callable[[Draft], T], service: str = "api") -> T:
        with Draft(self.view, self.now, service, self.source) as draft:
            result = change(draft)
        for transaction in draft.transactions:
            self.view.fold(self.ledger.apply(transaction))
        return result

    def join(
        self,
        name: str,
        capacity: Amounts,
        labels: Mapping[str, str] = {},
        tasks: Iterable[TaskStatus] = (),
        features: Iterable[str] = (),
        address: str | None = None,
        isolation_fault: str = "",
        document_level: int = DOCUMENT_LEVEL,
        proxy: bool = True,
        proxy_port: int = USUAL_PROXY_PORT,
        edge_ports: Mapping[Literal["http", "https"], int] = {},
    ) -> None:
        """A node joins, or a lost one returns with the `tasks` that it still has."""
        proxy = proxy and document_level >= PROXY_LEVEL
        edge_ports = edge_ports if proxy else {}
        facts = NodeFacts(
            capacity=capacity,
            labels=dict(labels),
            address=address or name,
            agent_version="simulated",
            features=list({*features, *[PROXY] * proxy, *[EDGE] * bool(edge_ports)}),
            proxy_port=proxy_port if proxy else 0,
            edge_ports=dict(edge_ports),
            isolation_fault=isolation_fault,
            document_level=document_level,
        )

        def admit(draft: Draft) -> None:
            if name not in draft.view.node_keys:
                key = NodeKey(name=name, public_key=name, created_at=draft.now)
                draft.write("admit", "done", Why.admitted(node=name), key)
            record_report(draft, name, Report(id="", facts=facts, tasks=list(tasks)))

        self.change(admit, "registrar")

    def lose(self, name: str) -> None:
        self.change(
            lambda draft: lifecycle.lose(draft, draft.view.nodes[name], Why.node_lost(node=name)), "registrar"
        )

    def report(self, allocation: Allocation, **status: Any) -> None:
        self.change(lambda draft: _report(draft, allocation, status), "registrar")

    def publish(self, stats: NodeStats) -> None:
        for driver in self.drivers.values():
            if driver.policy.reads_stats:
                driver.news.samples.append(Sample(self.now, stats))

    def publish_traffic(self, node: str, traffic: Traffic) -> None:
        for driver in self.drivers.values():
            if driver.policy.reads_traffic:
                driver.news.traffic.append(TrafficSample(self.now, node, traffic))

    def settle(self) -> None:
        """Lets services and agents act until none has anything more to do at this instant."""
        for _ in range(_MAX_ROUNDS):
            if not any([*map(self.turn, list(self.drivers)), self.answer(), self.provide()]):
                return
        raise TrimtabError("the services never settled")

    def advance(self, seconds: float) -> None:
        """Lets time pass, stopping wherever a service asked to be woken."""
        end = self.now + seconds
        self.settle()
        while self.now < end:
            wakes = (driver.policy.agenda.next_at for driver in self.drivers.values())
            self.now = min([end, *(at for at in wakes if at is not None)])
            self.settle()

    def turn(self, name: str) -> bool:
        """One decision of one service. False if it had nothing to look at."""
        driver = self.drivers[name]
        if not driver.has_work(self.now):
            return False
        for transaction in driver.decide(self.now, self.source):
            try:
                self.view.fold(self.ledger.apply(transaction))
            except Refused as refusal:
                # Nothing races here, so this would be refused again for ever.
                raise TrimtabError(f"the ledger refused the {name}'s decision: {refusal}") from refusal
        return True

    def answer(self) -> bool:
        """The agents act on their orders. False if none did anything."""
        if not (self._unanswered or self.view.running_transfers.groups or self.view.set_aside):
            return False
        before = self.view.position
        self.change(self._answer_all, "registrar")
        return self.view.position != before

    def provide(self) -> bool:
        """Providers deliver and destroy at once. False if they had nothing to do."""
        orders = [self.view.machines[name] for name in self._ordered] if self.provides else []
        for machine in orders:
            if machine.state == "destroying":
                self.change(partial(machines.destroyed, machine=machine), "scaler")
            else:
                self.change(partial(machines.created, machine=machine), "scaler")
                self.deliver(machine)
        return bool(orders)

    def deliver(self, machine: Machine) -> None:
        pool = self.view.pools[machine.pool]
        self.join(
            machine.name,
            machine.capacity,
            features=features_of(pool),
            isolation_fault=pool.isolation_fault,
            document_level=level_of(pool),
            proxy=has_proxy(pool),
        )

    def _answer_all(self, draft: Draft) -> None:
        for allocation_id in list(self._unanswered):
            allocation = draft.view.allocations[allocation_id]
            if allocation.collected_by:
                record_report(draft, allocation.node or "", Report(id="", collected=[allocation.id]))
            elif status := self.agent(allocation):
                _report(draft, allocation, status)
        view = draft.view
        for transfer in list(view.running_transfers.all()):
            if (said := self.transfer_agent(view, transfer, self.now)) and not lacks(view, said[0]):
                record_report(draft, said[0], Report(id="", storage=storage_of(view, said[0], said[1])))
        for node in sorted({copy.node for copy in view.set_aside.values() if copy.state != "kept"}):
            if not lacks(view, node):
                record_report(draft, node, Report(id="", storage=storage_of(view, node)))

    def _note_orders(self, old: Record | None, new: Record | None) -> None:
        if isinstance(new, Allocation) and new.node and (new.state in _AWAITS_AGENT or new.collected_by):
            self._unanswered[new.id] = None
        elif isinstance(old, Allocation):
            self._unanswered.pop(old.id, None)
        elif isinstance(new, Machine) and new.state in ("creating", "destroying"):
            self._ordered[new.name] = None
        elif isinstance(old, Machine):
            self._ordered.pop(old.name, None)


def _report(draft: Draft, allocation: Allocation, fields: dict[str, Any]) -> None:
    current = draft.view.allocations[allocation.id]
    status = TaskStatus(
        id=current.id, number=current.reported + 1, **{"restarts": current.restarts, **fields}
    )
    record_report(draft, current.node or "", Report(id="", tasks=[status]))
