"""Plays a scenario on an in-memory world, a step at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from trimtab.changes import intents, lifecycle, machines, runs, tenants, versions
from trimtab.changes.node_silence import judge_silence
from trimtab.changes.volumes import pin
from trimtab.documents.reading import Document
from trimtab.ledger.draft import Draft
from trimtab.model.errors import BadInput, Conflict, NotFound, QueueFull, suggestion
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Node, Record, Run, replace
from trimtab.model.spec.levels import DOCUMENT_LEVEL
from trimtab.model.spec.tenant import TenantSpec
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.storage import RESTIC, RSYNC
from trimtab.placement.fit import Fit, Need, booked_on
from trimtab.placement.prospects import zones_of
from trimtab.queries.lookup import find_node, find_workload
from trimtab.simulation.scenario import Dispatch, Happening, Running, Scenario, SimulatedNode
from trimtab.simulation.world import World

from . import bookings, jobs, volumes

Event = dict[str, Any]
T = TypeVar("T")

_DRAIN_DEADLINE_S = 600.0
_NOTHING = Usage()


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    events: list[Event]
    # What each live node used, before the services decided. Empty if nobody asked for stats.
    usage: dict[str, Usage]


class Simulation:
    def __init__(self, scenario: Scenario, *, measure: bool = False) -> None:
        """With `measure`, steps have their usage even when no service reads stats."""
        self.scenario = scenario
        self.world = World(scenario.settings, scenario.written.without)
        if scenario.written.start:
            self.world.now = scenario.written.start.timestamp()
        documents = (*scenario.documents, *(document for applied in scenario.applied for document in applied))
        self._workloads = [document for document in documents if isinstance(document, WorkloadSpec)]
        # With no usage and no rebalancer, only the scaler may need stats, and they are slow to make.
        follows = any(
            spec.autoscale or (spec.rightsize and scenario.written.history) for spec in self._workloads
        )
        self._measure = bool(
            measure or scenario.written.usage or follows or "rebalancer" in self.world.drivers
        )
        self._series = self._by_workload("usage", scenario.written.usage, with_slots=True)
        history = self._by_workload("history", scenario.written.history, with_slots=True)
        self.past = bookings.Past(self.world, history)
        executions = self._by_workload("runs", scenario.written.runs, with_slots=False)
        for key, name in zip(scenario.written.runs, executions, strict=False):
            if not any(s.id == name and (s.runs_to_completion or s.release) for s in self._workloads):
                raise BadInput(
                    f"{scenario.source}: runs.{key}: it is no batch workload, and has no release step"
                )
        self._exits = jobs.Exits(self.world, executions)
        # Any other scenario acts only at its steps, as it always has.
        self._has_runs = bool(
            executions
            or any(spec.on_demand or spec.release for spec in self._workloads)
            or any(entry.dispatch for entry in scenario.written.timeline)
            or any(entry.run for entry in scenario.written.running)
        )
        self._events: list[Event] = []
        self._step = 0
        self._silent: set[str] = set()
        self._sizes = volumes.Sizes(self.world)
        self._begin()
        self.world.view.listeners.append(self._note)

    def steps(self) -> Iterator[Step]:
        scenario, world, began = self.scenario, self.world, self.world.now
        timeline: dict[int, list[int]] = {}
        for number, entry in enumerate(scenario.written.timeline):
            timeline.setdefault(entry.at, []).append(number)
        for self._step in range(scenario.steps):
            world.now = began + self._step * scenario.written.step
            self._sizes.measure()
            for number in timeline.get(self._step, ()):
                with self._at(f"timeline[{number}]"):
                    self._happen(scenario.written.timeline[number], scenario.applied[number])
            if self._silent or world.view.emergency:
                # The first may only end an emergency, and the second then loses those that are still silent.
                for _ in range(2):
                    world.change(self._judge_silence, "registrar")
            self.past.tell_scaler()
            usage = self._report_usage() if self._measure else {}
            world.settle()
            if self._has_runs:
                self._exits.play_until(began + (self._step + 1) * scenario.written.step, self._silent)
            events, self._events = self._events, []
            yield Step(self._step, events, usage)

    @contextmanager
    def _at(self, place: str) -> Iterator[None]:
        try:
            yield
        except (BadInput, Conflict, NotFound) as error:
            raise BadInput(f"{self.scenario.source}: {place}: {error}") from None

    def _by_workload(self, section: str, entries: dict[str, T], *, with_slots: bool) -> dict[str, T]:
        """A key is a workload, with or without its tenant. One of usage may end in `:slot`."""
        by_name = dict[str, set[str]]()
        for spec in self._workloads:
            for name in (spec.name, spec.id):
                by_name.setdefault(name, set()).add(spec.id)
        found = {}
        for key, entry in entries.items():
            name, colon, slot = key.partition(":") if with_slots else (key, "", "")
            with self._at(f"{section}.{key}"):
                if name not in by_name:
                    raise BadInput(f"no document defines this workload{suggestion(name, by_name)}")
                if len(by_name[name]) > 1:
                    raise BadInput(f"it is ambiguous: write {' or '.join(sorted(by_name[name]))}")
                if colon and not any(
                    s.id in by_name[name] and _could_be_slot(s, slot) for s in self._workloads
                ):
                    raise BadInput(f"{name} has no slot {slot!r}")
            found[min(by_name[name]) + colon + slot] = entry
        return found

    def _begin(self) -> None:
        world, written = self.world, self.scenario.written
        # Later entries are younger, and all are older than what the scenario starts.
        start = world.now
        world.now -= len(written.running) + 1
        self._apply(self.scenario.documents)
        world.change(partial(jobs.no_ticks_before, start=start))
        for number, node in enumerate(written.nodes):
            with self._at(f"nodes[{number}]"):
                self._join(node)
        names = _unambiguous_names([d for d in self.scenario.documents if isinstance(d, WorkloadSpec)])
        of_runs = []
        for number, entry in enumerate(written.running):
            with self._at(f"running[{number}]"):
                workload = find_workload(world.view, names.get(entry.workload) or entry.workload)
                if workload.unreleased:
                    world.change(partial(jobs.already_released, workload=workload))
                if entry.run is None:
                    world.change(partial(_already_running, entry=entry, workload_id=workload.workload_id))
                else:
                    run = world.change(partial(jobs.already_dispatched, workload=workload, key=entry.run))
                    of_runs.append((number, entry, run))
            world.now += 1
        with self._at("running"):
            world.change(jobs.already_gangs)
        self._store(names)
        # The scaler starts the runs, and their replicas are then put where the scenario has them.
        while of_runs and "scaler" in world.drivers and world.turn("scaler"):
            pass
        for number, entry, run in of_runs:
            with self._at(f"running[{number}]"):
                if run.job_id not in world.view.workloads:
                    raise BadInput(f"{run.workload_id} cannot have so many runs at once (runs.max_parallel)")
                world.change(partial(_already_running, entry=entry, workload_id=run.job_id))
        with self._at("running"):
            world.change(jobs.already_gangs)
        world.now += 1

    def _store(self, names: dict[str, str | None]) -> None:
        world, listed = self.world, self._sizes.listed
        for number, entry in enumerate(self.scenario.written.volumes):
            with self._at(f"volumes[{number}]"):
                workload = find_workload(world.view, names.get(entry.workload) or entry.workload)
                name, key = workload.workload_id, f"{workload.workload_id}/{entry.slot}"
                if not workload.spec.has_own_data:
                    raise BadInput(f"{name} has no volumes of its own")
                if not _could_be_slot(workload.spec, entry.slot):
                    raise BadInput(f"{name} has no slot {entry.slot!r}")
                if key in listed:
                    raise BadInput(f"slot {entry.slot} of {name} is listed twice")
                listed[key] = entry.size
                if entry.node is not None:
                    world.change(
                        partial(volumes.already_stored, entry=entry, workload=workload, node=entry.node)
                    )

    def _join(self, node: SimulatedNode) -> None:
        world = self.world
        known = world.view.nodes.get(node.name)
        if known and known.state != "lost" and node.name not in self._silent:
            raise BadInput(f"there is already a node called {node.name}")
        if node.pool and node.name not in world.view.machines:
            world.change(partial(_already_in_pool, node=node))
        self._silent.discard(node.name)
        programs = ["containers"] * node.containers + [RSYNC, RESTIC] * (node.rsync and node.upgraded)
        world.join(
            node.name,
            node.resources,
            node.labels,
            features=programs + ["containers-only"] * (not node.processes),
            address=node.address,
            isolation_fault="" if node.isolates else Why.scenario_event(),
            document_level=DOCUMENT_LEVEL if node.upgraded else 0,
            proxy=node.proxy,
            proxy_port=node.proxy_port,
            edge_ports=node.edge_ports,
        )
        if node.state == "cordoned":
            world.change(lambda draft: intents.cordon_node(draft, draft.view.nodes[node.name]))

    def _apply(self, documents: list[Document]) -> None:
        confined = set(self.scenario.written.confined)
        self.world.change(partial(_apply_all, documents=documents, confined=confined))

    def _happen(self, entry: Happening, specs: list[Document]) -> None:
        world, view = self.world, self.world.view
        if entry.join:
            self._join(entry.join)
        self._apply(specs)
        if entry.delete in view.pools and f"default/{entry.delete}" not in view.workloads:
            world.change(partial(machines.delete_pool, pool=view.pools[entry.delete or ""]))
        elif entry.delete is not None:
            world.change(partial(intents.delete_workload, workload=find_workload(view, entry.delete)))
        if entry.drain is not None:
            world.change(
                partial(intents.drain_node, node=find_node(view, entry.drain), deadline_s=_DRAIN_DEADLINE_S)
            )
        if entry.lose is not None and find_node(view, entry.lose).state != "lost":
            self._silent.add(entry.lose)
        for name, suspended in ((entry.suspend, True), (entry.resume, False)):
            if name is not None:
                world.change(partial(runs.suspend, workload=find_workload(view, name), suspended=suspended))
        if entry.dispatch:
            self._dispatch(entry.dispatch)

    def _dispatch(self, asked: Dispatch) -> None:
        world, workload = self.world, find_workload(self.world.view, asked.workload)
        for _ in range(asked.count):
            try:
                world.change(
                    partial(runs.dispatch, workload=workload, parameters=asked.parameters, key=asked.key)
                )
            except QueueFull as refusal:
                who = {"tenant": workload.tenant, "workload": workload.workload}
                self._event("dispatch_refused", None, **who, time=world.now, reason=str(refusal))

    def _judge_silence(self, draft: Draft) -> None:
        """As the registrar would: in an emergency they stay silent without being lost."""
        nodes = (draft.view.nodes.get(name) for name in self._silent)
        silent = [node for node in nodes if node and node.state != "lost"]
        self._silent = {node.name for node in silent}
        judge_silence(draft, silent, silent, self.scenario.settings.registrar.lost_after)

    def _report_usage(self) -> dict[str, Usage]:
        world, totals = self.world, {}
        for node in world.view.nodes.values():
            if node.state != "lost" and node.name not in self._silent:
                each = {
                    a.id: self._usage_of(a) for a in world.view.live_on[node.name] if a.state == "running"
                }
                total = totals[node.name] = Usage(
                    sum(u.cpu for u in each.values()), sum(u.memory for u in each.values())
                )
                world.publish(NodeStats(node=node.name, time=world.now, usage=total, allocations=each))
        return totals

    def _usage_of(self, allocation: Allocation) -> Usage:
        workload_id = allocation.applied_id
        series = self._series.get(f"{workload_id}:{allocation.slot}") or self._series.get(workload_id)
        if not series:
            return _NOTHING
        cpu = series.cpu[min(self._step, len(series.cpu) - 1)] if series.cpu else 0.0
        return Usage(cpu, int(series.memory[min(self._step, len(series.memory) - 1)]) if series.memory else 0)

    def _note(self, old: Record | None, new: Record | None) -> None:
        if isinstance(new, Allocation):
            ran = isinstance(old, Allocation) and old.started_at is not None and not old.finished
            if (new.state == "running" and not ran) or (new.finished and ran):
                replica = {
                    "tenant": new.tenant,
                    "workload": new.workload,
                    "slot": new.slot,
                    "reason": new.reason,
                }
                devices = {"devices": list(new.devices)} if new.devices else {}
                run = {"run": new.run} if new.run else {}
                size = {"resources": bookings.of(new)} if not ran and self._is_rightsized(new) else {}
                self._event("stop" if ran else "start", new.node, **replica, **devices, **run, **size)
            elif ran and isinstance(old, Allocation) and old.resources != new.resources:
                who = {"tenant": new.tenant, "workload": new.workload, "slot": new.slot}
                run = {"run": new.run} if new.run else {}
                self._event("rebook", new.node, **who, resources=bookings.of(new), **run)
        elif isinstance(new, Run) and not (isinstance(old, Run) and old.state == new.state):
            self._event("run", None, **jobs.described(new), time=self.world.now)
        elif isinstance(new, Node) and old is None:
            self._event("node_added", new.name, labels=new.labels)
        elif isinstance(old, Node) and new is None:
            self._event("node_removed", old.name)

    def _is_rightsized(self, allocation: Allocation) -> bool:
        return allocation.applied_id in self.world.view.rightsized.groups

    def _event(self, kind: str, node: str | None, **more: object) -> None:
        self._events.append({"step": self._step, "kind": kind, "node": node, **more})


def _could_be_slot(spec: WorkloadSpec, slot: str) -> bool:
    """A service that has been scaled may have any number among its slots."""
    if spec.slots is not None:
        return slot in spec.slots
    is_number = slot.isdecimal() and len(slot) < 10 and str(int(slot)) == slot
    return spec.on_every_node or (is_number and (spec.keeps_a_count or int(slot) < spec.count))


def _apply_all(draft: Draft, documents: list[Document], confined: set[str]) -> None:
    for document in documents:
        if isinstance(document, WorkloadSpec):
            # Simulated replicas are proven as soon as they start.
            update = document.update.model_copy(update={"min_healthy": 0.0})
            spec = volumes.without_scheduled_backups(document).model_copy(update={"update": update})
            versions.apply_workload(draft, spec, confined=spec.id in confined)
        elif isinstance(document, TenantSpec):
            tenants.apply_tenant(draft, document)
        else:
            machines.apply_pool(draft, document)


def _already_in_pool(draft: Draft, node: SimulatedNode) -> None:
    pools, zone = draft.view.pools, node.labels.get("zone")
    if not (pool := pools.get(node.pool or "")):
        raise BadInput(f"no document defines the pool {node.pool!r}{suggestion(node.pool or '', pools)}")
    zones = zones_of(pool)
    if zone is None or not pool.spec.zones:
        zone = zones[draft.view.machines_of.count(pool.name) % len(zones)]
    machine = machines.new_machine(draft, pool, node.name, zone)
    draft.write(
        "resize",
        "done",
        Why.in_scenario(),
        replace(machine, state="ready", labels=machine.labels | node.labels),
    )


def _unambiguous_names(specs: list[WorkloadSpec]) -> dict[str, str | None]:
    names: dict[str, str | None] = {}
    for spec in specs:
        names[spec.name] = None if spec.name in names else spec.id
    return names


def _already_running(draft: Draft, entry: Running, workload_id: str) -> None:
    view = draft.view
    workload, node = view.workloads[workload_id], find_node(view, entry.node)
    name, slot = workload.applied_id, node.name if workload.spec.on_every_node else entry.slot
    if workload.spec.on_demand:
        raise BadInput(f"{name} has replicas only in its runs, so give this entry a `run`")
    if not workload.spec.on_every_node and not _could_be_slot(view.workloads[name].spec, slot):
        raise BadInput(f"{name} has no slot {slot!r}")
    # A run's replicas have been made already, and wait for a node.
    lifecycle.single_out(draft, workload_id, slot)
    made = next((a for a in view.live_of[workload_id] if a.slot == slot), None)
    if made and made.node:
        raise BadInput(f"slot {slot} of {name} is listed twice")
    if (data := view.volumes.get(f"{name}/{slot}")) and data.node != node.name:
        raise BadInput(f"slot {slot} of {name} has its volumes on {data.node}, not on {node.name}")
    # It may have drifted from its placement rules or be on a cordoned node, but it cannot overbook.
    resources = bookings.already_learnt(draft, view.workloads[name], slot, entry)
    if shortage := Fit(view, Need(workload, workload, only=node.name, resources=resources)).shortage():
        raise BadInput(f"{name} does not fit on {node.name}: {shortage}")
    new = replace(
        made or lifecycle.new_allocation(draft, workload, slot, Why.in_scenario()), resources=resources
    )
    placed = booked_on(draft, new, workload.spec, node.name, "starting", Why.in_scenario())
    if made:
        draft.write("place", "done", placed.why, placed, bounded=False)
    running = replace(placed, state="running", started_at=draft.now, healthy_since=draft.now)
    draft.write("start", "done", placed.why, running, *pin(draft, running), bounded=False)
