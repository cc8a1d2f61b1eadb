"""Starting the carry of a volume that a replica runs on, as that replica's move."""

from trimtab.ledger.charges import DISTURBED
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Operation, Workload
from trimtab.model.settings import Settings
from trimtab.model.storage import RSYNC
from trimtab.placement.fit import Cargo, Fit, Need, booked_on
from trimtab.placement.rank import choose
from trimtab.queries.transfers import failed_carries, why_data_stays
from trimtab.queries.volumes import volume_of

from .. import budget
from ..room import without_room
from ..successors import successor
from . import carry, steps


def may_carry(view: View, request: Operation, workload: Workload, original: Allocation) -> bool:
    is_asked = request.parent or request.code == Why.requested.code
    return bool(is_asked or workload.spec.disruption.carry == "always") and not why_data_stays(view, original)


def start_carry(
    draft: Draft, request: Operation, workload: Workload, original: Allocation, settings: Settings
) -> Reason | None:
    view, volume = draft.view, volume_of(draft.view, original)
    assert volume
    # A broken replica waits for its turn too, since its carry takes time.
    if obstacle := budget.no_turn(view, workload, settings) or steps.no_turn(
        view, (volume.workload_id, volume.slot), volume.node, settings
    ):
        return obstacle
    version = view.version_of(original)
    cargo = Cargo(volume.size or 0, RSYNC)
    fit = Fit(
        view,
        Need(
            workload,
            version,
            only=request.target,
            leaving=original,
            brings=cargo,
            resources=request.resources,
        ),
    )
    elsewhere = ~fit.fleet.mask_of(original.node)
    if not (fit.nodes & elsewhere).any():
        return without_room(draft, request, workload, original, Why.no_other_node() if fit else fit.explain())
    idle = elsewhere & ~fit.fleet.mask_of(*steps.busy_nodes(view, settings))
    avoid = [each.target or "" for each in failed_carries(view, volume)]
    if not (choice := choose(fit, settings, among=idle, avoid=avoid)):
        return Why.waiting_for_turn(setting="volumes.parallel", limit=settings.volumes.parallel)
    new = successor(draft, request, workload, original)
    draft.bound(DISTURBED, settings.evictor.max_parallel)
    carry.begin(
        draft,
        request,
        volume,
        original,
        booked_on(draft, new, version.spec, choice.node, "pending", request.why),
    )
    return None
