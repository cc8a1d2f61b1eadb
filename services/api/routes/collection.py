"""Collecting finished allocations on request, and showing what would go."""

import asyncio
import time

from fastapi import APIRouter

from trimtab.changes import intents
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.collection import Collection, CollectionPreview
from trimtab.model.errors import BadInput, NotFound
from trimtab.model.messages import PressureReply
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation
from trimtab.model.strict import Strict
from trimtab.model.units import format_duration
from trimtab.model.wire import Message
from trimtab.queries.lookup import find_allocation, run_meant
from trimtab.queries.retention import Fate, fates
from trimtab.queries.runs import allocations_of_run

from ..cluster import Cause, Cluster, TheCluster
from ..http.access import Caller, TheCaller, needs
from ..rows import allocation_row
from .logs.erasing import erase_archived, erase_forgotten

router = APIRouter()

_ASKED = Why.requested()
_NODES_ASKED_AT_ONCE = 256


class CollectRequest(Strict):
    allocation: str | None = None
    all: bool = False


def _choose(view: View, asked: CollectRequest, caller: Caller) -> tuple[list[Allocation], list[Allocation]]:
    """The finished allocations that the caller sees, and those of them that it asks to have removed."""
    if asked.all and asked.allocation is not None:
        raise BadInput("give an allocation or all, not both")
    finished = [a for a in view.allocations.values() if a.finished and caller.sees(a.tenant)]
    if asked.allocation is None:
        return finished, finished if asked.all else []
    if run := run_meant(view, asked.allocation, caller.sees):
        return finished, [intents.check_finished(each) for each in allocations_of_run(view, run)]
    return finished, [intents.check_finished(find_allocation(view, asked.allocation, caller.sees))]


@router.post("/gc")
@needs("write")
async def collect(asked: CollectRequest, cluster: TheCluster, caller: TheCaller, cause: Cause) -> Collection:
    """Each allocation's record goes when its agent has confirmed that the directory is gone."""

    def change(draft: Draft) -> Collection:
        finished, chosen = _choose(draft.view, asked, caller)
        intents.collect(draft, chosen, _ASKED, cause)
        going = chosen or [a for a in finished if a.collected_by and not a.record_stays]
        return {"collecting": [allocation_row(cluster, a) for a in going], "kept": len(finished) - len(going)}

    try:
        _, chosen = _choose(await cluster.read(), asked, caller)
    except NotFound:
        if not (archived := await erase_forgotten(cluster, caller, asked.allocation or "")):
            raise
        return {"collecting": [], "kept": 0, "erased": archived}
    await cluster.require_ledger()
    await erase_archived(cluster, chosen, insist=not asked.all)
    return await cluster.write(change)


@router.post("/gc/preview")
@needs("read")
async def preview(asked: CollectRequest, cluster: TheCluster, caller: TheCaller) -> CollectionPreview:
    """Changes nothing. Age and count are judged here, and a disk's pressure by its agent."""
    view, now = await cluster.read(), time.time()
    finished, chosen = _choose(view, asked, caller)
    shown = finished if asked.allocation is None else chosen
    nodes, gc = {a.node or "" for a in shown}, cluster.runtime.settings.gc
    fate_of = {fate.allocation.id: fate for node in nodes for fate in fates(view.finished_on[node], gc, now)}
    lost = {name for name in nodes if name in view.nodes and view.nodes[name].state == "lost"}
    disks = await _ask_disks(cluster, nodes & view.nodes.keys() - lost)
    answer: CollectionPreview = {"going": [], "staying": []}
    for allocation in sorted(shown, key=lambda a: (a.finished_at or 0, a.id)):
        disk = disks.get(allocation.node or "", PressureReply())
        if allocation.node in lost:
            goes, reason = False, f"until {allocation.node}, which is lost, returns or is removed"
        elif chosen:
            goes, reason = True, _ASKED
        else:
            goes, reason = _verdict(fate_of.get(allocation.id), disk, now)
            if not goes and allocation.node in view.nodes and allocation.node not in disks:
                reason += f"; {allocation.node} did not say how full its disk is"
        row, size = allocation_row(cluster, allocation), disk.sizes.get(allocation.id)
        answer["going" if goes else "staying"].append({"allocation": row, "size": size, "reason": reason})
    return answer


def _verdict(fate: Fate | None, disk: PressureReply, now: float) -> tuple[bool, str]:
    if not fate:
        return True, "it is being removed"
    if fate.stays_until is None:
        return True, f"{fate.reason}" + "; its record stays" * fate.record_stays
    if pressed := disk.going.get(fate.allocation.id):
        return True, f"{pressed}; its record stays"
    reason = f"for another {format_duration(round(fate.stays_until - now))}"
    if fate.allocation.dir_removed:
        return False, f"{reason}, without its directory: {fate.allocation.dir_removed}"
    return False, reason + ", as its slot's latest failure" * fate.latest_failure


async def _ask_disks(cluster: Cluster, nodes: set[str]) -> dict[str, PressureReply]:
    answers, turns = {}, asyncio.Semaphore(_NODES_ASKED_AT_ONCE)

    async def ask(node: str) -> None:
        async with turns:
            if answer := await cluster.ask(node, "pressure", Message(), PressureReply):
                answers[node] = answer

    await asyncio.gather(*map(ask, nodes))
    return answers
