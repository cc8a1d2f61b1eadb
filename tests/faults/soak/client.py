"""A user who keeps changing things through the api, and remembers what was acknowledged."""

from functools import cache, partial
from itertools import count

from trimtab.model.errors import Conflict
from trimtab.model.names import within
from trimtab.model.pool import PoolSpec
from trimtab.model.spec import WorkloadSpec
from trimtab.model.tenant import TenantSpec
from trimtab.policy import frameworks, intents, machines, tenants, versions, volumes

from .image_volumes import IMAGE_WITH_VOLUME
from .rules import require

WORKLOADS = {
    "web": {"resources": {"cpu": 0.5}, "ports": ["http"], "disruption": {"max_parallel": 2}},
    "edge": {"ports": {"http": {"host": 80}}, "placement": {"max_per_node": 1}, "priority": 70},
    "db": {"resources": {"cpu": 1}, "priority": 80, "disruption": {"move": "stop-first", "on_lost": "wait"}},
    "cams": {"slots": True, "disruption": {"move": "stop-first", "max_parallel": 2, "max_unavailable": 2}},
    "tried": {"update": {"canary": 1}, "placement": {"spread": "zone"}},
    "infer": {"tenant": "lab/vision", "resources": {"cpu": 0.5, "gpu": 0.5}},
    "train": {"tenant": "lab", "type": "batch", "retries": 9, "resources": {"cpu": 1, "gpu": 1}},
    # Most of its images have a VOLUME. It outranks the rest, as only one node will do for a slot.
    "store": {"image": True, "priority": 95, "disruption": {"max_parallel": 2}},
    "auto": {"resources": {"cpu": 0.5}, "autoscale": {"max": 3, "cpu": 0.7, "down_after": "2s"}},
    "logs": {"type": "system", "priority": 90},
    "burst": {"resources": {"cpu": 1}, "placement": {"pool": "spare"}},
    # It asks for more than there is, so that others must preempt it.
    "filler": {"resources": {"cpu": 1.75}, "priority": 10, "placement": {"require": {"fixed": "yes"}}},
}
_POOL = PoolSpec.model_validate(
    {
        "name": "spare",
        "max": 3,
        "idle": "4s",
        "join_within": "20s",
        "node": {"resources": {"cpu": 3, "memory": "4GiB"}},
    }
)
_LIMITED = TenantSpec.model_validate({"name": "lab", "limit": {"cpu": 2.5}})


@cache
def document(name, size, release, broken=False, grace="1s"):
    fields = {"name": name, "command": [f"release-{release}"], **WORKLOADS[name]}
    fields["disruption"] = {"grace": grace, **fields.get("disruption", {})}
    fields["update"] = {"deadline": "12s", "min_healthy": "500ms", **fields.get("update", {})}
    if release % 3 == 2:
        fields["limits"] = {"processes": 100}
    if "image" in fields:
        fields["image"] = "plain" if release % 4 == 3 else f"{IMAGE_WITH_VOLUME}:{release}"
        fields["update"]["canary"] = int(release % 5 == 4)
    if "slots" in fields:
        fields["slots"] = [f"cam-{number}" for number in range(size)]
    elif fields.get("type") != "system" and "autoscale" not in fields:
        fields["replicas"] = size + 6 * (name == "filler")
    return WorkloadSpec.model_validate(fields | {"env": {"BROKEN": "yes"} if broken else {}})


class Client:
    def __init__(self, cluster):
        self._cluster, self._chance, self._view = cluster, cluster.chance, cluster.rules.view
        self._names = ["db", *self._chance.sample([name for name in WORKLOADS if name != "db"], 4)]
        self._releases, self._requests = count(1), count()
        # For each workload, its requests in order as [document or None, fate, when sent, when answered].
        self._writes = {}
        self.busy = False

    def begin(self):
        self._cluster.ask(lambda draft: tenants.apply_tenant(draft, _LIMITED))
        self._cluster.ask(lambda draft: machines.apply_pool(draft, _POOL))
        if self._chance.random() < 0.25:
            self._cluster.ask(lambda draft: frameworks.register(draft, "lab", "sweeps"))
        for name in self._names:
            self._write(document(name, self._chance.randint(1, 3), 0))

    def keep_busy(self):
        if self.busy:
            acts = {
                self._update: 4,
                self._scale: 3,
                self._move: 4,
                self._drain: 1.5,
                self._uncordon: 1.5,
                self._delete: 1,
                self._promote: 1,
                partial(self.delete_volumes, lambda volume: self._chance.random() < 0.5): 1,
                self._remove_tenant: 0.3,
            }
            self._chance.choices(list(acts), acts.values())[0]()
            self._answer_offers()
            self._cluster.timeline.after(self._chance.expovariate(0.5), self.keep_busy)

    def make_possible(self):
        """Withdraws what could never converge. A user's answer to the cluster, asked again each second."""
        view = self._view
        for workload in list(view.workloads.values()):
            if workload.workload == "filler":
                self._write(None, workload.spec)
            elif "BROKEN" in workload.spec.env:
                self._write(document(workload.workload, 2, next(self._releases)))
        self._promote()
        for node in view.nodes.values():
            if node.name not in self._cluster.agents and not node.pool:
                self._about("nodes", node.name, intents.remove_node)
            elif node.state not in ("ready", "lost") and not node.pool:
                self._about("nodes", node.name, intents.uncordon_node)
        self.delete_volumes(lambda volume: volume.node not in view.nodes)
        for name in view.frameworks:
            self._about("frameworks", name, frameworks.remove_framework)
        if "lab" in view.tenants and view.tenants["lab"].spec.limit:
            self._cluster.ask(lambda draft: tenants.apply_tenant(draft, TenantSpec(name="lab")))

    def delete_everything(self):
        for workload in list(self._view.workloads.values()):
            self._write(None, workload.spec)
        self._about("pools", _POOL.name, machines.delete_pool)

    def delete_volumes(self, chosen):
        for key, volume in self._view.volumes.items():
            if chosen(volume) and not volume.deleting:
                self._about("volumes", key, volumes.delete_volume)

    def check_writes(self):
        """The ledger holds the last acknowledged write, or one that may have come after it."""
        for workload_id, writes in self._writes.items():
            acknowledged = [write for write in writes if write[1]]
            latest = max((write[2] for write in acknowledged), default=-1)
            possible = [
                spec for spec, fate, _, answered in writes if fate is None or (fate and answered > latest)
            ]
            held = self._view.workloads.get(workload_id)
            require(
                not acknowledged or (held and held.rolled_back) or (held and held.spec) in possible,
                "rule 1, no acknowledged write is lost",
                f"{workload_id} is {held and held.spec.command}, which is not what was last acknowledged",
            )

    def _write(self, spec, deleting=None):
        confined = self._cluster.mixed and self._chance.random() < 0.5

        def change(draft):
            if spec:
                versions.apply_workload(draft, spec, confined=confined)
            else:
                intents.delete_workload(draft, _find(draft, "workloads", deleting.id))

        self._remember(change, spec, [(spec or deleting).id])

    def _remember(self, change, spec, workload_ids):
        write = [spec, None, next(self._requests), None]
        for workload_id in workload_ids:
            self._writes.setdefault(workload_id, []).append(write)

        def reply(fate):
            write[1], write[3] = fate, next(self._requests)
            self._cluster.tally["writes acknowledged"] += bool(fate)

        self._cluster.ask(change, reply)

    def _about(self, table, name, intent, *more):
        self._cluster.ask(lambda draft: intent(draft, _find(draft, table, name), *more))

    def _pick(self, records):
        return self._chance.choice(records) if records else None

    def _update(self):
        name, broken = self._chance.choice(self._names), self._chance.random() < 0.15
        self._write(document(name, self._chance.randint(1, 3), next(self._releases), broken))

    def _scale(self):
        if workload := self._pick([w for w in self._view.workloads.values() if not w.framework]):
            release = int(workload.spec.command[0].removeprefix("release-"))
            # Another grace makes a version that replicas take in place.
            grace = self._chance.choice(("1s", "900ms"))
            self._write(document(workload.workload, self._chance.randint(0, 3), release, grace=grace))

    def _delete(self):
        if workload := self._pick(list(self._view.workloads.values())):
            self._write(None, workload.spec)

    def _remove_tenant(self):
        owned = [spec.id for name in self._names if within((spec := document(name, 1, 0)).tenant, "lab")]
        self._remember(partial(tenants.remove_tenant, name="lab"), None, owned)

    def _answer_offers(self):
        """As a framework that takes some offers, declines some, and lets the rest expire."""
        for offer in self._view.offers:
            if (roll := self._chance.random()) < 0.3:
                fields = {"name": f"task-{next(self._releases)}", "tenant": "lab", "type": "batch"}
                task = WorkloadSpec.model_validate(fields | {"command": ["task"], "resources": {"cpu": 0.5}})
                self._cluster.ask(partial(frameworks.accept, offer_id=offer, tasks=[task]))
            elif roll < 0.6:
                self._cluster.ask(partial(frameworks.decline, offer_id=offer))

    def _move(self):
        if allocation := self._pick([a for a in self._view.allocations.values() if a.healthy]):
            self._about("allocations", allocation.id, partial(intents.move_allocation, to=None))

    def _drain(self):
        if node := self._pick([node for node in self._view.nodes.values() if not node.pool]):
            self._about("nodes", node.name, intents.drain_node, self._chance.choice((4, 15)))

    def _uncordon(self):
        if node := self._pick([n for n in self._view.nodes.values() if n.state != "ready" and not n.pool]):
            self._about("nodes", node.name, intents.uncordon_node)

    def _promote(self):
        for workload in self._view.workloads.values():
            if versions.awaits_promotion(workload):
                self._about("workloads", workload.workload_id, versions.promote_workload)


def _find(draft, table, name):
    if not (record := getattr(draft.view, table).get(name)):
        raise Conflict(f"{name} has gone")
    return record
