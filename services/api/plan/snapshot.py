"""A live cluster as a scenario that is at rest when the cluster is."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, count, islice
from typing import Any

from trimtab.ledger.view import View
from trimtab.model.names import natural_order
from trimtab.model.records import Allocation, Node, Pool, Workload
from trimtab.model.settings import Settings
from trimtab.model.spec.levels import DOCUMENT_LEVEL
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.stats import Stats
from trimtab.model.storage import RSYNC
from trimtab.model.traffic import PROXY, USUAL_PROXY_PORT
from trimtab.model.units import Amounts, in_units, write_amounts
from trimtab.queries.bookings import booking_of
from trimtab.simulation.reading import OTHER_LOAD_ID, SCHEMA

from .snapshot_runs import add_runs, is_only_run_again, playable

Json = dict[str, Any]

# The scaler's others are a folder and a list of URLs, on which no decision depends.
_POLICY_SETTINGS: Json = {
    "scaler": {"warm_up"},
    "allocator": True,
    "rebalancer": True,
    "rightsize": True,
    "evictor": True,
    "gc": True,
    "volumes": True,
}
# Load that belongs to no allocation is played by a system workload that books nothing.
_OTHER_LOAD = {
    "tenant": "unmanaged",
    "name": "other-programs",
    "type": "system",
    "command": ["true"],
    "resources": {"cpu": 0, "memory": 0},
    "priority": 10**9,
}
_NOTICEABLE_SHARE = 0.01


def take_snapshot(view: View, settings: Settings, stats: Mapping[str, Stats], now: float) -> Json:
    """`stats` has the latest of each node that has any."""
    nodes = sorted((n for n in view.nodes.values() if n.state != "lost"), key=lambda n: natural_order(n.name))
    applied = sorted(view.applied, key=lambda workload: workload.workload_id)
    slots = {workload.workload_id: _slots(view, workload, nodes) for workload in applied}
    documents = {name: _document(view, view.workloads[name], list(wanted)) for name, wanted in slots.items()}
    placed = playable(view, [a for a in _placed(view, nodes) if a.slot in slots[a.applied_id]], documents)
    sections = settings.model_dump(mode="json", include=_POLICY_SETTINGS)
    scenario: Json = {
        "schema": SCHEMA,
        "step": "10s",
        "steps": 60,
        "settings": {f"{name}.{key}": value for name in sections for key, value in sections[name].items()},
        "without": ["rebalancer"] if "rebalancing-paused" in view.flags else [],
        "nodes": [_node(view, node) for node in nodes],
        "documents": [
            *(
                {"kind": "tenant", **tenant.spec.model_dump(mode="json", exclude_defaults=True)}
                for _, tenant in sorted(view.tenants.items())
            ),
            *(_pool(pool) for _, pool in sorted(view.pools.items())),
            *documents.values(),
        ],
        "confined": [name for name in slots if view.workloads[name].confined],
        "running": [_running(view, a, now - settings.rightsize.window) for a in placed],
        "volumes": list(_volumes(view, documents, slots, placed)),
        "usage": {
            f"{a.applied_id}:{a.slot}": _series(used.cpu, used.memory)
            for a in placed
            if (sample := stats.get(a.node or "")) and (used := sample.allocations.get(a.id))
        },
        "timeline": [{"at": 0, "drain": node.name} for node in nodes if node.state == "draining"],
    }
    add_runs(scenario, view, applied, placed, now)
    if OTHER_LOAD_ID not in view.workloads and (other := _other_load(nodes, stats)):
        scenario["documents"].append(_OTHER_LOAD)
        scenario["running"][:0] = ({"workload": OTHER_LOAD_ID, "slot": n.name, "node": n.name} for n in nodes)
        scenario["usage"] |= other
    return scenario


def _node(view: View, node: Node) -> Json:
    return {
        "name": node.name,
        "resources": write_amounts(node.capacity),
        "labels": node.labels,
        "address": node.address,
        "state": "ready" if node.takes_work else "cordoned",
        "containers": "containers" in node.features,
        "processes": "containers-only" not in node.features,
        "isolates": not node.isolation_fault,
        "upgraded": node.document_level >= DOCUMENT_LEVEL,
        "rsync": RSYNC in node.features,
        "proxy": PROXY in node.features,
        "proxy_port": node.proxy_port or USUAL_PROXY_PORT,
        "edge_ports": node.edge_ports,
    } | ({"pool": node.pool} if node.pool in view.pools else {})


def _running(view: View, allocation: Allocation, since: float) -> Json:
    applied = view.workloads[allocation.applied_id]
    entry: Json = {"workload": allocation.applied_id, "slot": allocation.slot, "node": allocation.node}
    if allocation.run:
        entry["run"] = allocation.run
    if learnt := _learnt(applied, allocation):
        entry["resources"] = write_amounts(learnt)
    booking = booking_of(view, applied, allocation.slot)
    if booking and booking.kill and booking.kill.at > since and "memory" in applied.spec.rightsized:
        entry["needs_memory"] = f"{booking.kill.floor}B"
    return entry


def _learnt(applied: Workload, allocation: Allocation) -> Amounts:
    """What `rightsize` has made of its booking."""
    booked, spec = allocation.resources, applied.spec
    return {name: booked[name] for name in spec.rightsized if booked[name] != spec.resources[name]}


def _volumes(
    view: View, documents: Mapping[str, Json], slots: Mapping[str, Collection[str]], placed: list[Allocation]
) -> Iterator[Json]:
    """Those of the slots that are played, unless a replica there has done without."""
    homes = {(a.applied_id, a.slot): a.node for a in placed}
    for name, document in documents.items():
        if not (view.volumes_of.count(name) and WorkloadSpec.model_validate(document).has_own_data):
            continue
        for volume in sorted(view.volumes_of[name], key=lambda each: natural_order(each.slot)):
            node, slot = view.nodes.get(volume.node), volume.slot
            is_played = slot in document.get("slots", slots[name]) and not volume.deleting
            if (
                is_played
                and node
                and node.state != "lost"
                and homes.get((name, slot), node.name) == node.name
            ):
                yield {"workload": name, "slot": slot, "node": node.name, "size": f"{volume.size or 0}B"}


def _pool(pool: Pool) -> Json:
    """A simulation needs no provider, and its commands and options are for admins' eyes only."""
    document = pool.spec.model_dump(
        mode="json", exclude_defaults=True, exclude={"provider", "commands", "options"}
    )
    return {"kind": "pool", **document} | ({"min": 0, "max": 0} if pool.deleted else {})


def _series(cpu: float, memory: int) -> Json:
    return {"cpu": [round(cpu, 3)], "memory": [memory]}


def _document(view: View, workload: Workload, slots: list[str]) -> Json:
    """At its current size, less the slots that must not start: finished, or waiting for a lost node."""
    spec = workload.spec
    document = spec.model_dump(mode="json", exclude_defaults=True, exclude={"replicas", "slots"})
    if spec.release and not workload.unreleased:
        document = {key: value for key, value in document.items() if key not in ("release", "runs")}
    if not spec.pins and any(a.image_volumes for a in view.live_of[workload.workload_id]):
        document |= _as_if_declared(document)
    if is_only_run_again(view, workload):
        rules = document.get("runs", {}) | {"max_parallel": spec.max_parallel_runs}
        document |= {"parameters": {}, "runs": rules}
    if spec.on_every_node:
        return document
    left_out = {
        slot.slot
        for slot in view.slots_of[workload.workload_id]
        if slot.uid == workload.uid and "parameters" not in document and not spec.schedule
        if slot.waits_for or slot.outcome == "complete" or (slot.outcome and workload.is_current(slot))
    }
    # A simulation has no source and no traffic, and would misread that. Named slots cannot autoscale.
    if spec.autoscale and (spec.autoscale.sources or spec.wakes or left_out):
        del document["autoscale"]
    if spec.slots is None and not left_out:
        return document | {"replicas": workload.replicas}
    kept = [slot for slot in slots if slot not in left_out]
    if isinstance(spec.slots, dict):
        return document | {"slots": {slot: {"env": spec.own_env(slot)} for slot in kept}}
    return document | {"slots": kept}


def _as_if_declared(document: Json) -> Json:
    """A simulation pulls no image, and so would find none of its volumes."""
    refused = ("move", "start-first"), ("max_unavailable", 0)
    disruption = dict(entry for entry in document.get("disruption", {}).items() if entry not in refused)
    return {"volumes": {"image": {"at": "/volumes-of-its-image"}}, "disruption": disruption}


def _slots(view: View, workload: Workload, nodes: list[Node]) -> dict[str, None]:
    """Those that it wants, in order. The scaler may have yet to stop what a smaller size leaves over."""
    if workload.spec.on_every_node:
        return dict.fromkeys(node.name for node in nodes)
    if workload.spec.slots is not None:
        return dict.fromkeys(workload.spec.slots)
    roster = view.rosters.get(workload.workload_id)
    kept = dict.fromkeys(roster.slots if roster and roster.uid == workload.uid else ())
    unused = (slot for slot in map(str, count()) if slot not in kept)
    return dict.fromkeys(islice(chain(kept, unused), workload.replicas))


def _placed(view: View, nodes: list[Node]) -> list[Allocation]:
    """The replicas that hold their slots, oldest first.

    A scenario knows only a workload's latest version. An outdated replica whose node has no room for
    that is left out, and so waits to be placed.
    """
    placed = []
    for node in nodes:
        free = Counter(in_units(node.capacity))
        ports: set[int] = set()
        live = (a for a in view.live_on[node.name] if a.holds_slot and view.workload_of(a))
        holders = [(a, w) for a in live if (w := view.workloads.get(a.applied_id))]
        # A release step is not played, so it must not take the room of a replica that is.
        holders = [(a, w) for a, w in holders if not a.run or w.spec.runs_to_completion]
        for allocation, workload in sorted(holders, key=lambda h: (not h[1].is_current(h[0]), h[0].id)):
            asked = in_units(workload.spec.resources | _learnt(workload, allocation))
            fixed = {port.host for port in workload.spec.ports.values() if port.host}
            if all(free[resource] >= units for resource, units in asked.items()) and not fixed & ports:
                free.subtract(asked)
                ports |= fixed
                placed.append(allocation)
    return sorted(placed, key=lambda a: (a.started_at is None, a.started_at or a.created_at, a.id))


def _other_load(nodes: list[Node], stats: Mapping[str, Stats]) -> Json:
    usage = {}
    for node in nodes:
        if sample := stats.get(node.name):
            cpu = max(sample.usage.cpu - sum(used.cpu for used in sample.allocations.values()), 0)
            memory = max(sample.usage.memory - sum(used.memory for used in sample.allocations.values()), 0)
            amounts = {"cpu": cpu, "memory": memory}
            if any(n > _NOTICEABLE_SHARE * node.capacity.get(name, 0) for name, n in amounts.items()):
                usage[f"{OTHER_LOAD_ID}:{node.name}"] = _series(cpu, memory)
    return usage
