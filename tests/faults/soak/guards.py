"""Guards that can be broken on purpose, to show that the simulator notices."""

import math
from contextlib import contextmanager
from unittest.mock import patch

from tests.faults.soak.duties import Duties
from trimtab.changes import adoption, completion, digests, gangs, lifecycle, node_silence, room, versions
from trimtab.changes.policy import TrafficSample
from trimtab.ledger.in_memory import MemoryLedger
from trimtab.model.records import Allocation, replace
from trimtab.model.spec import workload, workload_traits
from trimtab.placement.fit import Fit
from trimtab.placement.fleet import Fleet
from trimtab.queries import numbering, start_order, up_to_date, waiting
from trimtab.queries.hosts import HostOwners
from trimtab_services.agent.state import TaskRecord
from trimtab_services.agent.storage import settling
from trimtab_services.agent.tasks import roster
from trimtab_services.allocator import gangs as placing
from trimtab_services.api.audit import shortfalls
from trimtab_services.evictor.volumes import steps, undo
from trimtab_services.garbage_collector import runs as run_history
from trimtab_services.registrar.proxies import orders, targets
from trimtab_services.registrar.proxies.orders import ProxyOrders, _published
from trimtab_services.registrar.proxies.targets import Served
from trimtab_services.registrar.proxies.withdrawals import Withdrawals
from trimtab_services.scaler.jobs import schedules
from trimtab_services.scaler.rightsizing import rebooking, wishes
from trimtab_services.scaler.traffic import error_rates
from trimtab_services.scaler.traffic.confidence import Tally
from trimtab_services.scaler.traffic.demand import Demand


def _ledger_ignores(alter):
    apply = MemoryLedger.apply
    return patch.object(MemoryLedger, "apply", lambda ledger, *commit: apply(ledger, *alter(*commit)))


def _never_wait():
    recover = lifecycle.recover
    return patch.object(lifecycle, "recover", lambda *facts, may_return: recover(*facts, may_return=False))


@contextmanager
def _secrets_never_age():
    """`audit` goes blind too, so that it is the processes' own values that show it."""
    with (
        patch.object(up_to_date, "has_old_secrets", lambda *facts: False),
        patch.object(digests, "has_old_secrets", lambda *facts: False),
        patch.object(shortfalls, "has_old_secrets", lambda *facts: False),
    ):
        yield


def _trust_every_node():
    update = Fleet.update

    def forgetful(fleet, old, new):
        update(fleet, old, new)
        fleet.admins_only[:] = False

    return patch.object(Fleet, "update", forgetful)


def _forget_ticks():
    """Only the runs that are still in the history then say which ticks were handled."""
    handle = schedules._handle

    def forgetful(draft, workload, schedule, job, first):
        earliest = max(job.scheduled_since, draft.now - schedule.catch_up)
        first = next(schedule.ticks_after(earliest))
        handle(draft, workload, schedule, replace(job, ticked_until=earliest), first)

    return patch.object(schedules, "_handle", forgetful)


def _book_what_fits():
    def seat(*facts):
        seating = gangs.seat(*facts)
        return gangs.Seating(seating.seats) if seating.seats and len(facts[3]) == 1 else seating

    book = placing._book

    def book_some(draft, workload, members, seats, agenda):
        book(draft, workload, members[: len(seats)], seats, agenda)

    return patch.multiple(placing, seat=seat, _book=book_some)


def _confirm_at_once():
    """The first proxy to speak stands for all."""
    hear = Withdrawals.hear

    def hasty(withdrawals, node, traffic):
        for each in withdrawals._open.values():
            each.awaited = each.awaited and {node}
        return hear(withdrawals, node, traffic)

    return patch.object(Withdrawals, "hear", hasty)


def _alter_assignments(alter):
    add_to = ProxyOrders.add_to

    def altered(orders, assignment, *facts):
        add_to(orders, assignment, *facts)
        alter(assignment)

    return patch.object(ProxyOrders, "add_to", altered)


def _published_but_for_health(record):
    return _published(replace(record, healthy_since=None) if isinstance(record, Allocation) else record)


def _wait_for_ever(assignment):
    for task in assignment.tasks:
        task.linger_s *= 1000


def _refuse_nobody(assignment):
    if assignment.mesh:
        assignment.mesh.refused = []


def _ignore_in_flows(*fields):
    """The scaler does."""
    learn = Demand.learn

    def blind(demand, view, sample):
        zeros = dict.fromkeys(fields, 0)
        flows = {name: flow.model_copy(update=zeros) for name, flow in sample.traffic.workloads.items()}
        traffic = sample.traffic.model_copy(update={"workloads": flows})
        return learn(demand, view, TrafficSample(sample.at, sample.node, traffic))

    return patch.object(Demand, "learn", blind)


def _forget_generations(assignment):
    assignment.storage.generations, assignment.storage.set_aside = {}, []
    for task in assignment.tasks:
        task.generation = 0


def _keep_nothing_for_good():
    flip = steps.flip
    return patch.object(steps, "flip", lambda draft, *facts: flip(draft, *facts[:-1], facts[-1] or draft.now))


def _finish_early():
    """The source's agent is a stand-in, so this one guard is the simulator's own."""
    return patch.object(Duties, "may_finish", lambda duties, order: duties.orders[order.id].finish)


def _hold_no_room():
    free = Fit.free

    def heedless(fit, resource):
        waiting = fit.need.waiting
        is_another = waiting and not waiting.claims
        return free(fit, resource) + (fit.fleet.claimed[resource] if is_another else 0)

    return patch.object(Fit, "free", heedless)


def _size_freely(resources_of):
    ranges_for = wishes.ranges_for

    def unbounded(applied, spec):
        ranges = ranges_for(applied, spec)
        return ranges and ranges | dict.fromkeys(resources_of(ranges), (0, math.inf))

    return patch.object(wishes, "ranges_for", unbounded)


def _forget_kills():
    remembering = rebooking.remembering
    return patch.object(rebooking, "remembering", lambda *facts: replace(remembering(*facts), kill=None))


# Each returns a context in which that guard is gone.
GUARDS = {
    "fencing": lambda: _ledger_ignores(lambda transaction, lease: (transaction, None)),
    "versions": lambda: _ledger_ignores(lambda transaction, lease: (replace(transaction, reads={}), lease)),
    "bounds": lambda: _ledger_ignores(lambda transaction, lease: (replace(transaction, bounds={}), lease)),
    "waits-for": _never_wait,
    "emergency": lambda: patch.object(node_silence, "_EMERGENCY_NODES", 10**6),
    "trust": _trust_every_node,
    "assignment-order": lambda: patch.object(roster, "refusal", lambda *positions: None),
    "volume-first": lambda: patch.object(TaskRecord, "awaits_its_volumes", property(lambda record: False)),
    "template": lambda: patch.object(
        workload_traits, "_TEMPLATE_FIELDS", workload_traits._TEMPLATE_FIELDS - {"command"}
    ),
    "secrets": _secrets_never_age,
    "rerun": lambda: patch.object(completion, "take_new_template", lambda *facts: None),
    "after": lambda: patch.object(waiting, "awaited", lambda *facts: None),
    "highest-first": lambda: patch.object(numbering, "keeps_data", lambda *facts: False),
    "adoption-limit": lambda: patch.object(adoption, "charge_in_full", lambda *facts: ""),
    "ticks": _forget_ticks,
    "keys": lambda: patch.object(run_history, "KEY_KEPT_S", 0),
    "whole-gang": _book_what_fits,
    "release-gate": lambda: patch.object(start_order, "_release_awaited", lambda *facts: None),
    "together": lambda: patch.object(versions, "rolling_with", lambda *facts: []),
    "all-proxies": _confirm_at_once,
    "confirmation": lambda: patch.object(Withdrawals, "hear", lambda *facts: []),
    "longest-wait": lambda: _alter_assignments(_wait_for_ever),
    "host-owners": lambda: patch.object(HostOwners, "may_serve", lambda *facts: True),
    "needs-proxy": lambda: patch.object(workload.WorkloadSpec, "needs_proxy", False),
    "private": lambda: patch.object(targets, "Served", lambda node, _, target: Served(node, False, target)),
    "pushes": lambda: patch.object(orders, "_published", _published_but_for_health),
    "removed-nodes": lambda: _alter_assignments(_refuse_nobody),
    "waking": lambda: _ignore_in_flows("held", "connections"),
    "open-connections": lambda: _ignore_in_flows("open"),
    "sleeping": lambda: patch.object(Demand, "take", lambda *facts: 1.0),
    "error-rate": lambda: patch.object(error_rates, "fails", lambda *tallies: False),
    "shared-outage": lambda: patch.object(error_rates, "_baseline", lambda *facts: Tally()),
    "generations": lambda: _alter_assignments(_forget_generations),
    "set-aside": _keep_nothing_for_good,
    "last-pass": _finish_early,
    "going-back": lambda: patch.object(undo, "_start_at_home", lambda *facts: None),
    "leftovers": lambda: patch.object(settling, "leftovers", lambda *facts: []),
    "making-room": lambda: patch.object(room, "is_on", lambda *facts: False),
    "held-room": _hold_no_room,
    "shrinking": lambda: patch.object(wishes, "_may_shrink", lambda *facts: False),
    "booking-bounds": lambda: _size_freely(lambda ranges: ranges),
    "autoscale-apart": lambda: _size_freely(lambda ranges: {"cpu"} - ranges.keys()),
    "booking-limit": lambda: patch.object(rebooking.room, "under_limits", lambda *facts: ({}, "")),
    "oom-raise": lambda: patch.object(wishes, "OOM_KILLS", ()),
    "one-raise": _forget_kills,
}
