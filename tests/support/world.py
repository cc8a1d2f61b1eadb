"""An in-memory cluster for policy tests, which checks the ledger after every step."""

from collections import Counter
from functools import partial

from trimtab.changes import intents, machines, tenants, versions
from trimtab.changes.policy import Reading
from trimtab.model.messages import NodeStats, TaskStatus, Usage
from trimtab.model.records.allocations import each_replica
from trimtab.model.settings import build_settings
from trimtab.model.spec.pool import PoolSpec
from trimtab.model.spec.tenant import TenantSpec
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import parse_amounts
from trimtab.queries.status import workload_status
from trimtab.simulation.world import World
from trimtab_services.api.audit.totals import audit

GiB = 2**30


def spec(name="web", **fields):
    return WorkloadSpec.model_validate({"name": name, "command": ["true"], **fields})


class Sandbox(World):
    def __init__(self, nodes=3, cpu=4, settings=None, without=()):
        super().__init__(build_settings(settings or {}), without)
        for number in range(1, nodes + 1):
            self.add(f"n{number}", cpu=cpu)

    def add(self, name, labels=None, **resources):
        self.join(name, parse_amounts({"cpu": 4, "memory": "8GiB", **resources}), labels or {})
        self.settle()

    def settle(self):
        super().settle()
        assert audit(self.ledger.copy()) == []

    def do(self, intent, *arguments):
        result = self.change(lambda draft: intent(draft, *arguments))
        self.settle()
        return result

    def apply(self, name="web", *, confined=False, **fields):
        return self.do(partial(versions.apply_workload, confined=confined), spec(name, **fields))

    def pool(self, name="fleet", node=None, **fields):
        template = {"resources": {"cpu": 4, "memory": "8GiB"}, **(node or {})}
        self.do(
            machines.apply_pool,
            PoolSpec.model_validate({"name": name, "max": 10, "node": template, **fields}),
        )

    def tenant(self, name, **fields):
        self.do(tenants.apply_tenant, TenantSpec.model_validate({"name": name, **fields}))

    def apply_together(self, *specs):
        self.change(lambda draft: [versions.apply_workload(draft, each) for each in specs])
        self.settle()

    def read(self, value, name="web", source="redis"):
        """The workload's source gives this figure, or None."""
        self.drivers["scaler"].news.readings.append(
            Reading(self.workload(name).uid, source, value, "no answer")
        )
        self.settle()

    def apply_on(self, node, name, **fields):
        """Places it on that node without tying it there."""
        others = [n.name for n in self.view.nodes.values() if n.name != node and n.state == "ready"]
        for other in others:
            self.do(intents.cordon_node, self.view.nodes[other])
        self.apply(name, **fields)
        for other in others:
            self.do(intents.uncordon_node, self.view.nodes[other])

    def drain(self, node, deadline_s=600):
        return self.do(intents.drain_node, self.view.nodes[node], deadline_s).id

    def move(self, allocation, to=None):
        return self.do(intents.move_allocation, allocation, self.view.nodes[to] if to else None).id

    def workload(self, name="web"):
        return self.view.workloads[_id(name)]

    def status(self, name="web"):
        return workload_status(self.view, self.workload(name), self.now)

    def live(self, name="web"):
        return sorted(
            each_replica(self.view.live_of[_id(name)]), key=lambda a: (len(a.slot), a.slot, a.created_at)
        )

    def homes(self, name="web"):
        return Counter(a.node for a in self.live(name))

    def operations(self, kind):
        return [o for o in self.view.operations.values() if o.kind == kind]

    def exit(self, allocation, state="failed", **more):
        self.report(allocation, state=state, exit_code=int(state == "failed"), reason="it exited", **more)
        self.settle()

    def come_back(self, node, *allocations, state="running"):
        """A lost node returns, still holding these allocations' processes."""
        record = self.view.nodes[node]
        tasks = [TaskStatus(id=a.id, number=9, state=state, healthy=True, pid=77) for a in allocations]
        self.join(node, record.capacity, record.labels, tasks)
        self.settle()

    def run_with(self, usage, seconds, every_s=1, other=None, silent=(), contention=None):
        """Lets time pass while each workload's replicas use `usage[name]`: cores, or Usage fields."""
        for _ in range(round(seconds / every_s)):
            for node in self.view.nodes.values():
                if node.state == "lost" or node.name in silent:
                    continue
                each = {
                    a.id: _usage(usage.get(a.workload, 0))
                    for a in self.view.live_on[node.name]
                    if a.state != "pending"
                }
                parts = [*each.values(), _usage((other or {}).get(node.name, 0))]
                total = Usage(cpu=sum(u.cpu for u in parts), memory=sum(u.memory for u in parts))
                waiting = (contention or {}).get(node.name, 0)
                self.publish(
                    NodeStats(
                        node=node.name, time=self.now, usage=total, allocations=each, contention=waiting
                    )
                )
            self.advance(every_s)


def _id(name):
    return name if "/" in name else f"default/{name}"


def _usage(given):
    return Usage(**given) if isinstance(given, dict) else Usage(cpu=given)


def held_by(view):
    """Each record with its version, to compare views."""
    return {record.key: (record, view.written_by(record.key)) for record in view.records()}
