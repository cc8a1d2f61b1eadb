"""A workload's `Booking` records as a whole: the size of new slots, and forgetting those that have gone."""

from trimtab.ledger.draft import FROM_STATS, Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import SizeWhy
from trimtab.model.records import NEW_SLOTS, Allocation, Booking, Workload, replace
from trimtab.queries.bookings import booking_of

from .wishes import in_words


def known_or_blank(view: View, applied: Workload, slot: str) -> Booking:
    return booking_of(view, applied, slot) or Booking(
        tenant=applied.tenant, workload=applied.workload, uid=applied.uid, slot=slot
    )


def with_runs(view: View, name: str) -> list[str]:
    return [name, *(run.job_id for run in view.running_runs_of[name])]


def replicas_of(view: View, name: str) -> list[Allocation]:
    """The holders of its slots, and of its runs' slots."""
    return [a for each in with_runs(view, name) for a in view.live_of[each] if a.holds_slot]


def size_new_slots(draft: Draft, applied: Workload) -> None:
    """At the upper quartile of the others, so that one outlier does not set it."""
    view, names = draft.view, applied.spec.rightsized
    own = [
        b for b in view.bookings_of[applied.workload_id] if b.uid == applied.uid and b.slot and b.resources
    ]
    if not own or not names:
        return
    remembered, kept = {each.slot for each in own}, {}
    for replica in replicas_of(view, applied.workload_id):
        if replica.node and replica.slot not in remembered and replica.uid in (applied.uid, replica.run):
            amounts, spec = {name: replica.resources[name] for name in names}, view.spec_of(replica)
            kept[replica.slot] = replace(
                known_or_blank(view, applied, replica.slot),
                resources=amounts,
                start={name: spec.resources[name] for name in names},
            )
    typical = {}
    for name in names:
        known = [each for each in (*own, *kept.values()) if name in each.resources]
        if known := sorted(known, key=lambda each: (each.resources[name], each.slot)):
            typical[name] = known[len(known) * 3 // 4]
    resources = {name: each.resources[name] for name, each in typical.items()}
    start = {name: each.start[name] for name, each in typical.items()}
    before = known_or_blank(view, applied, NEW_SLOTS)
    if (before.resources, before.start) == (resources, start):
        return
    reason = SizeWhy.booking_for_new_slots(amounts=in_words(resources))
    # A slot that has needed no change must not take the new size for its own.
    for booking in kept.values():
        draft.write("rebook", "running", SizeWhy.booking_kept(), booking)
        draft.cut_if_large()
    draft.rely_on(applied)
    new = replace(before, resources=resources, start=start, reason=reason, changed_at=draft.now)
    draft.write("rebook", "running", reason, new, cause=FROM_STATS)


def forget(draft: Draft, name: str) -> None:
    view = draft.view
    if not view.bookings_of.count(name):
        return
    applied, replicas = view.workloads.get(name), replicas_of(view, name)
    kept: set[str] = set()
    if applied and not applied.spec.rightsize:
        # Only what has yet to get its document's booking back.
        kept = {a.slot for a in replicas if a.resources != view.spec_of(a).resources}
    elif applied:
        kept = {NEW_SLOTS, *(a.slot for a in view.live_of[name]), *(s.slot for s in view.slots_of[name])}
        kept.update(applied.spec.slots or ())
        if applied.spec.slots is None and not applied.spec.on_every_node:
            # Between two replicas, or two runs, a slot has none.
            roster = view.rosters.get(name)
            kept.update(roster.slots if roster else map(str, range(applied.replicas)))
    for booking in list(view.bookings_of[name]):
        if not applied or booking.uid != applied.uid or booking.slot not in kept:
            draft.write("forget", "done", SizeWhy.booking_forgotten(), delete=[booking])
            draft.cut_if_large()
