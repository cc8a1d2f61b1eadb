"""When a batch slot counts as complete, and when it runs again."""

from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.names import first_few, natural_order
from ..model.records import Slot, Workload, replace
from .slots import batch_slots


def completed(draft: Draft, workload: Workload, slot: Slot, digest: str, version: int) -> Slot | None:
    """The slot's record after a run has succeeded. None if it has been given another template meanwhile."""
    draft.rely_on(workload)
    done = replace(slot, outcome="complete", reason="", digest=digest, version=version)
    return done if workload.has_template_of(done) else None


def take_new_template(draft: Draft, old: Workload, new: Workload, cause: str) -> None:
    """The unfinished slots take the change. If it concerns none of those, the complete ones run again."""
    before, wanted = batch_slots(old), batch_slots(new)
    done = {s.slot: s for s in draft.view.slots_of[new.workload_id] if _is_complete(s, new)}
    changed = {slot for slot in wanted | done.keys() if old.template_for(slot) != new.template_for(slot)}
    if not changed:
        return
    # One of them may be completing just now, and one is enough to show that this version will run.
    if (unfinished := (changed & wanted) - done.keys()) and not before <= done.keys():
        draft.rely_on_keys([f"{Slot.TYPE}/{new.uid}/{min(unfinished)}"])
        # The first release did not record what a slot had run.
        known = [
            replace(slot, digest=old.digest_for(slot.slot), version=old.version)
            for slot in done.values()
            if not slot.version
        ]
        if known:
            draft.write("apply", "running", "its complete slots do not run again", *known, cause=cause)
    elif again := [done[slot] for slot in sorted(changed & done.keys())]:
        # One that may still run on a lost node goes on waiting for it.
        cut_off = [replace(s, outcome=None, failures=0, version=0) for s in again if s.waits_for]
        forgotten = [s for s in again if not s.waits_for]
        reason = f"its complete slots run again, as version {new.version}"
        draft.write("apply", "running", reason, *cut_off, delete=forgotten, cause=cause)


def ran_another_template(view: View, workload: Workload) -> list[Slot]:
    """Its slots that had completed when the others took a change."""
    slots = view.slots_of[workload.workload_id]
    other = [s for s in slots if _is_complete(s, workload) and s.version and not workload.has_template_of(s)]
    wanted = batch_slots(workload) if other else set()
    return sorted((slot for slot in other if slot.slot in wanted), key=lambda slot: natural_order(slot.slot))


def caveat(view: View, workload: Workload) -> str:
    """What a batch workload's status must add, lest it be taken to have run this version throughout."""
    said = []
    if kept := ran_another_template(view, workload):
        ran = " or ".join(map(str, sorted({slot.version for slot in kept})))
        said.append(f"{_named([s.slot for s in kept])} completed at version {ran}, and will not run again")
    live = (
        a for a in view.live_of[workload.workload_id] if a.uid == workload.uid and a.holds_slot and a.node
    )
    if running := sorted((a.slot for a in live if not workload.has_template_of(a)), key=natural_order):
        said.append(f"{_named(running)} will finish an earlier version, then run version {workload.version}")
    return "; ".join(said)


def _is_complete(slot: Slot, workload: Workload) -> bool:
    return slot.uid == workload.uid and slot.outcome == "complete"


def _named(slots: list[str]) -> str:
    return f"slot{'s' * (len(slots) > 1)} {first_few(slots)}"
