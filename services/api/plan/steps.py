"""The steps that a change takes, in words."""

import shlex
from collections.abc import Collection, Iterator

from trimtab.ledger.view import View
from trimtab.model.messages import ROOT_FILES
from trimtab.model.names import first_few, natural_order
from trimtab.model.records import Allocation, Pool, Tenant, Workload
from trimtab.model.records.allocations import each_replica
from trimtab.model.spec.image_volumes import is_image_volume
from trimtab.model.units import format_amount, format_duration, from_units
from trimtab.placement.pool_status import pool_status
from trimtab.queries import groups, numbering, start_order, up_to_date
from trimtab.queries.bookings import short_of_written
from trimtab.queries.carriers import carriers, edges, why_unseen
from trimtab.queries.completion import ran_another_template
from trimtab.queries.rollouts import (
    LONGEST_WATCH_S,
    awaits_promotion,
    is_judged_by_errors,
    rolling_with,
    size_for_now,
)
from trimtab.queries.runs import next_ticks
from trimtab.queries.shares import TenantTotals
from trimtab.queries.slots import batch_slots, system_slots
from trimtab.queries.volumes import canaries_run_beside, shares_data

_TICKS_SHOWN = 3


def _count(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def workload_steps(view: View, old: Workload | None, new: Workload) -> tuple[list[str], int]:
    """The steps, and how many replicas they restart. `view` has the change, which nothing has acted on."""
    steps, restarts = _on_demand(view, old, new) if new.spec.on_demand else _replica_steps(view, old, new)
    is_new = not old or new.version != old.version
    return [*(_gate(view, new) if is_new else ()), *steps, *_change_of_trust(view, old, new)], restarts


def _gate(view: View, workload: Workload) -> Iterator[str]:
    release, others = workload.spec.release, rolling_with(view, workload)
    if release and workload.rollout and workload.rollout.release:
        command = release.command if isinstance(release.command, str) else shlex.join(release.command)
        yield (
            f"run the release step `{command}`, for {format_duration(release.timeout)} at most; "
            "if it fails, no replica is touched"
        )
    if awaited := [other.workload for other in others if other.rollout and other.rollout.release]:
        yield f"wait for the release step of {first_few(awaited)}"
    if others:
        names = first_few([other.workload for other in others])
        group = workload.spec.update.together
        yield f"roll out together with {names} (group {group}): if one fails, all go back"
    elif group := workload.spec.update.together:
        peers = (each for each in view.applied if each.tenant == workload.tenant and each.uid != workload.uid)
        if not any(peer.spec.update.together == group for peer in peers):
            yield f"roll out alone: no other workload is in the group {group}"


def _on_demand(view: View, old: Workload | None, new: Workload) -> tuple[list[str], int]:
    own = sum(a.holds_slot and a.uid == new.uid for a in each_replica(view.live_of[new.workload_id]))
    steps = [f"stop {_count(own, 'replica')}, as it now runs only on demand"] if own else []
    if not old:
        steps.append("store it, and start nothing now")
    elif new.version != old.version:
        going = view.running_runs_of.count(new.workload_id)
        kept = f"; let {_count(going, 'run')} in progress finish" * bool(going)
        steps.append(f"use version {new.version} for the runs that start from now on{kept}")
    return steps, 0


def notes_on(view: View, workload: Workload, now: float) -> list[str]:
    """How it runs, whether or not that changes."""
    spec, notes = workload.spec, []
    if schedule := spec.schedule:
        ticks = "; ".join(map(schedule.show, next_ticks(view, workload, now, _TICKS_SHOWN)))
        notes.append(f"it runs {schedule.in_words()}")
        notes.append(
            f"next: {ticks}" if ticks else f"suspended, until `trimtab resume {workload.workload_id}`"
        )
    elif spec.on_demand:
        notes.append("it runs only when it is dispatched")
    if backup := spec.backup:
        when = backup.schedule.in_words() if backup.schedule else "only on demand"
        notes.append(f"its volumes are backed up {when}, to {backup.repository}")
    used = {name for volume in view.volumes_of[workload.workload_id] for name in volume.used}
    dropped = sorted(name for name in used - spec.volumes.keys() if not is_image_volume(name))
    if dropped and (empty := sorted(spec.own_volumes.keys() - used)):
        notes.append(
            f"the volume {', '.join(empty)} starts empty; {', '.join(dropped)} is kept, and not used"
        )
    if spec.gang:
        notes.append(f"it is a gang of {workload.replicas}: all start together, or none does")
    if spec.wakes and spec.autoscale and not spec.autoscale.min:
        unseen, idle = why_unseen(view, workload, carriers(view, workload)), spec.autoscale.down_after
        notes.append(
            f"it cannot sleep: {unseen}"
            if unseen
            else f"it sleeps after {format_duration(idle)} without traffic, and traffic wakes it"
        )
    return notes


def _replica_steps(view: View, old: Workload | None, new: Workload) -> tuple[list[str], int]:
    spec = new.spec
    holders = [a for a in each_replica(view.live_of[new.workload_id]) if a.holds_slot and a.uid == new.uid]
    outdated = {a.slot for a in holders if a.node and not new.is_current(a) and not spec.runs_to_completion}
    size = size_for_now(old) if old and not old.spec.on_demand else 0
    named = system_slots(view, new) if spec.on_every_node else spec.slots
    if named is None and not (old and old.spec.slots is not None):
        planned = groups.steps(size, new.replicas, len(outdated))
    else:
        # Slots with names do not stand in for each other, so the group can both shrink and grow.
        wanted = set(map(str, range(new.replicas)) if named is None else named)
        present = {a.slot for a in holders}
        present |= {s.slot for s in view.slots_of[new.workload_id] if s.uid == new.uid and s.outcome} & wanted
        present |= batch_slots(old) & wanted if old else set()
        size, kept = len(present), len(present & wanted)
        planned = groups.steps(size, kept, len(outdated & wanted) + size - kept)
        planned += groups.steps(kept, len(wanted), 0)
    leaving = _leaving(view, new, named, {a.slot for a in holders})
    steps, restarts = [], dict(planned).get("roll", 0)
    for what, count in planned:
        if what == "shrink":
            steps.append(f"shrink from {size} to {_count(size - count, 'replica')}{leaving}")
            size -= count
        elif what == "roll":
            steps += _roll(view, new, count)
        else:
            held = new.rollout and new.rollout.size is not None
            when = (
                "" if not restarts else ", once that has succeeded" if held else ", without waiting for that"
            )
            steps.append(f"grow from {size} to {_count(size + count, 'replica')}{when}")
    started = sum(bool(a.node) for a in holders)
    if spec.gang and steps and started and not spec.runs_to_completion:
        again = f", then start {new.replicas} together" * bool(new.replicas)
        steps, restarts = [f"stop all {started} members of the gang{again}"], min(started, new.replicas)
    elif old and spec.runs_to_completion and (runs := _runs(view, old, new))[0]:
        steps, restarts = runs[0] + steps, runs[1]
    elif new.awake_for_rollout and not new.replicas and not (old and old.version == new.version):
        steps = ["start 1 replica to prove the version, and stop it again unless it has traffic"]
        steps += [f"wait for `trimtab promote {new.workload_id}`"] * awaits_promotion(new)
    elif old and new.version != old.version and not restarts:
        steps.insert(0, "update in place")
    elif restarts and _only_for_secrets(view, new, holders):
        steps.insert(0, "give the replicas their secrets' current values")
    if not restarts and (short := short_of_written(view, new)):
        steps.append(
            f"book `resources` again for {_count(len(short), 'replica')}; "
            "one whose node has no room for that is moved"
        )
    if old and old.spec.on_demand and "grow" in dict(planned):
        steps.append("run it now, as it no longer has a schedule or parameters")
    if (restarts or "grow" in dict(planned)) and (gate := start_order.awaited_workload(view, spec)):
        steps.insert(0, f"wait: {gate}")
    return steps, restarts


def _runs(view: View, old: Workload, new: Workload) -> tuple[list[str], int]:
    """What a batch workload's new template does, and how many slots it starts afresh."""
    changed = {s for s in batch_slots(old) & batch_slots(new) if old.template_for(s) != new.template_for(s)}
    if not changed:
        return [], 0
    done = {s.slot for s in view.slots_of[new.workload_id] if s.uid == new.uid and s.outcome == "complete"}
    live = [a for a in each_replica(view.live_of[new.workload_id]) if a.uid == new.uid and a.holds_slot]
    running = {a.slot for a in live if a.node and not new.has_template_of(a)} & changed
    runs = changed - done - ({a.slot for a in live if a.node} - running)
    steps = [f"let {_count(len(running), 'running slot')} finish first"] if running else []
    steps += [f"run {_count(len(runs), 'slot')} with the new template"] if runs else []
    if kept := ran_another_template(view, new):
        named = f"slot{'s' * (len(kept) > 1)} {first_few([slot.slot for slot in kept])}"
        steps.append(f"do not run again what is complete: {named}")
    return steps, len(runs - {a.slot for a in live if not a.node})


def _only_for_secrets(view: View, workload: Workload, holders: list[Allocation]) -> bool:
    running = {a.version: view.version_of(a) for a in holders if not workload.is_current(a)}.values()
    return all(
        up_to_date.interchangeable(version.spec, workload.spec)
        and up_to_date.has_old_secrets(view, version, workload.spec)
        for version in running
    )


def _leaving(view: View, workload: Workload, named: Collection[str] | None, held: set[str]) -> str:
    """Names the slots that stop, where they have data. Otherwise their load at that moment decides."""
    if not numbering.keeps_data(view, workload):
        return ""
    if named is None and workload.spec.keeps_a_count:
        named = numbering.slots_with_data(view, workload, workload.replicas)
    slots = sorted(held.difference(batch_slots(workload) if named is None else named), key=natural_order)
    if len(slots) == 1:
        return f": slot {slots[0]} stops, and its data is kept"
    return f": slots {first_few(slots)} stop, and their data is kept" if slots else ""


def _change_of_trust(view: View, old: Workload | None, new: Workload) -> list[str]:
    """Who applies it can matter though the document is the same."""
    if not old or old.confined == new.confined:
        return []
    steps, nodes = [], view.nodes.values()
    if not new.spec.image and any(ROOT_FILES in node.features for node in nodes):
        steps.append(
            "do without root's files, which only an admin's versions may use"
            if new.confined
            else "use root's files from each replica's next start, as an admin has applied it"
        )
    if not new.confined and any(node.isolation_fault for node in nodes):
        steps.append("be allowed on nodes that cannot keep tenants apart, as an admin has applied it")
    return steps


def _roll(view: View, workload: Workload, count: int) -> list[str]:
    spec, steps = workload.spec, []
    if awaits_promotion(workload):
        canaries = min(spec.update.canary, count)
        noun = "1 canary" if canaries == 1 else f"{canaries} canaries"
        beside = canaries_run_beside(view, workload)
        steps.append(f"start {noun} {'beside the' if beside else 'in place of'} running replicas")
        steps.append(f"wait for `trimtab promote {workload.workload_id}`")
        count -= 0 if beside else canaries
    if count:
        keeps_data = any(shares_data(view, a, spec) for a in view.live_of[workload.workload_id])
        first = "stopping" if spec.stops_first or keeps_data else "starting"
        steps.append(
            f"roll {_count(count, 'replica')}, {min(spec.disruption.max_parallel, count)} at a time, "
            f"{first} first; each must stay healthy for {format_duration(spec.update.min_healthy)}"
        )
    if edges(view) and is_judged_by_errors(view, workload):
        steps.append(
            f"if it has traffic, watch that for up to {format_duration(LONGEST_WATCH_S)}: "
            f"the version fails if over {spec.update.error_limit * 100:g}% of its requests do"
        )
    return steps


def tenant_steps(view: View, tenant: Tenant) -> list[str]:
    """A limit below what is held stops nothing, which may surprise."""
    holdings, steps = view.derived(TenantTotals), []
    for resource, limit in tenant.spec.limit.items():
        if (held := from_units(resource, holdings.held(tenant.tenant, resource))) > limit:
            has, most = (format_amount(resource, amount) for amount in (held, limit))
            steps.append(f"keep its {resource} {has}, and book no more until that is below {most}")
    return steps


def pool_steps(view: View, pool: Pool) -> tuple[list[str], int]:
    """The same for a pool and its nodes. Growth for waiting work shows only when the change is played."""
    status = pool_status(view, pool)
    size = status.size + status.joining
    planned = groups.steps(size, min(max(size, pool.spec.min), pool.spec.max), status.outdated)
    words = {
        "shrink": f"shrink from {size} to {_count(pool.spec.max, 'node')}, draining each first",
        "grow": f"grow from {size} to {_count(pool.spec.min, 'node')}",
    }
    # A pool below its minimum does not wait for the roll.
    ordered = sorted(planned, key=lambda step: step[0] == "roll")
    steps = [
        words.get(what) or f"roll {_count(count, 'node')}, 1 at a time: add one, drain the old, destroy it"
        for what, count in ordered
    ]
    return steps, dict(planned).get("roll", 0)
