"""What takes a replica's place in a move or replacement: its version, and its allocation."""

from trimtab.changes import lifecycle
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Operation, Version, Workload, replace
from trimtab.model.units import Amounts
from trimtab.queries.bookings import resources_for


def version_for(
    view: View, request: Operation, workload: Workload, original: Allocation
) -> Workload | Version:
    """The replacement's. A move keeps the replica's version: it must not try out a new one on the side."""
    return workload if request.kind == "replace" and not request.renews else view.version_of(original)


def digest_for(view: View, request: Operation, workload: Workload, original: Allocation) -> str:
    if request.kind != "replace":
        return original.digest
    return version_for(view, request, workload, original).digest_for(original.slot)


def resources_for_successor(
    view: View, request: Operation, workload: Workload, original: Allocation
) -> Amounts:
    if request.kind == "replace" and not request.renews:
        return resources_for(view, workload, workload.spec, original.slot)
    return request.resources or original.resources


def successor(draft: Draft, request: Operation, workload: Workload, original: Allocation) -> Allocation:
    new = lifecycle.new_allocation(draft, workload, original.slot, request.why)
    if request.kind == "replace" and not request.renews:
        return new
    new = replace(new, crashes=original.crashes)
    digest = digest_for(draft.view, request, workload, original)
    return replace(
        new, version=original.version, digest=digest, resources=request.resources or original.resources
    )
