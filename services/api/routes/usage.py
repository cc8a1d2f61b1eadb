"""`trimtab usage`: what the recorder has kept of a workload, a slot or a node."""

import time
from typing import Annotated

from fastapi import APIRouter, Query

from trimtab.model.api.usage import UsageHistory, UsageKind
from trimtab.model.errors import BadInput, NotFound, suggestion
from trimtab.model.records.allocations import each_replica
from trimtab.usage.reading import UsageReader

from ..cluster import Cluster, TheCluster
from ..http.access import Caller, TheCaller, needs

router = APIRouter()

_USUAL_SPAN_S = 3600.0
Time = Annotated[float | None, Query(ge=0, le=1e11, allow_inf_nan=False)]


@router.get("/usage")
@needs("read")
async def read_usage(
    cluster: TheCluster,
    caller: TheCaller,
    name: Annotated[str, Query(min_length=1, max_length=1024)],
    slot: Annotated[str | None, Query(max_length=256)] = None,
    since: Time = None,
    until: Time = None,
    kind: UsageKind | None = None,
) -> UsageHistory:
    """A workload, also a deleted one, one of its slots, or a node. By default the hour before `until`."""
    now, slot = time.time(), slot or None
    until = now if until is None else until
    since = max(0.0, until - _USUAL_SPAN_S) if since is None else since
    if since >= until:
        raise BadInput("`since` must be before `until`, which is now unless it is given")
    reader = UsageReader(cluster.runtime.ledger.primary, cluster.runtime.settings.history)
    kind, name = await _find(cluster, caller, reader, name, kind)
    if slot and kind == "node":
        raise BadInput(f"{name} is a node, which has no slots")
    usage = await reader.usage(kind, name, slot, since, until, now)
    # The directory forgets names sooner than the frames do, if they are very many.
    if slot and slot not in usage["slots"] and all(used is None for used in usage["series"]["cpu"]):
        known = {*usage["slots"], *(each.slot for each in each_replica(cluster.view.live_of[name]))}
        if slot not in known and all(mark["slot"] != slot for mark in usage["marks"]):
            raise NotFound(f"{name} has no slot {slot!r}{suggestion(slot, known)}")
    return usage


async def _find(
    cluster: Cluster, caller: Caller, reader: UsageReader, name: str, kind: UsageKind | None
) -> tuple[UsageKind, str]:
    """What exists comes before what has gone, and a workload before a node."""
    view, may_be_node = await cluster.read(), kind != "workload" and caller.sees(None)
    unknown = NotFound(f"no node is called {name!r}{suggestion(name, view.nodes if may_be_node else ())}")
    if kind != "node":
        try:
            return "workload", caller.find_workload(view, name).workload_id
        except NotFound as error:
            unknown = error
    if may_be_node and name in view.nodes:
        return "node", name
    if kind != "node":
        gone = sorted(id for id in await reader.workloads_called(name) if caller.sees(id.rpartition("/")[0]))
        if len(gone) > 1:
            raise BadInput(f"{name!r} is ambiguous: write {' or '.join(gone)}")
        if gone:
            return "workload", gone[0]
    if may_be_node and await reader.marks("node", name):
        return "node", name
    raise unknown
