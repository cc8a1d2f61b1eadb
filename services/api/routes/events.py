"""Operation events, past and new. The caller keeps its own place, so any copy can carry on."""

import contextlib
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query

from trimtab.ledger.view import View
from trimtab.model.api.events import EventPage
from trimtab.model.errors import BadInput, Denied, NotFound, suggestion
from trimtab.queries.lookup import run_meant

from ..cluster import TheCluster
from ..event_search import Wanted, events_in, search
from ..http.access import Caller, TheCaller, needs

router = APIRouter()

_PAGE = 100
_MAX_TAIL = 10_000

Moment = Annotated[float | None, Query(ge=0, lt=2**36, allow_inf_nan=False, description="In Unix seconds.")]
Named = Annotated[str | None, Query(min_length=1, max_length=600)]


def _narrowed(view: View, caller: Caller, wanted: Wanted) -> Wanted:
    """A name that a workload has now means that one alone, as in every other command."""
    if wanted.name:
        with contextlib.suppress(NotFound):
            return replace(wanted, name=None, workload=caller.find_workload(view, wanted.name).workload_id)
    return wanted


def _insist_on_known(view: View, caller: Caller, name: str) -> None:
    if name not in view.nodes and not run_meant(view, name, caller.sees):
        known = [w.workload_id if "/" in name else w.workload for w in view.applied if caller.sees(w.tenant)]
        hint = suggestion(name, [*known, *view.nodes])
        raise NotFound(
            f"no workload, run or node is called {name!r}, now or in the events that are kept{hint}"
        )


@router.get("/events")
@needs("read")
async def list_events(
    cluster: TheCluster,
    caller: TheCaller,
    after: Annotated[int | None, Query(ge=0)] = None,
    ledger: str | None = None,
    tail: Annotated[int, Query(ge=0, le=_MAX_TAIL)] = 100,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
    name: Named = None,
    node: Named = None,
    actor: Named = None,
    since: Moment = None,
    until: Moment = None,
) -> EventPage:
    """The last `tail` events; or those after a revision of `ledger`, waiting `wait` seconds for one.

    `name` is a workload, a run or a node, even one that has gone. Beyond the ledger's log only the changes
    that tokens made are kept, without their records. `reach` says how far back the search got.
    """
    if since is not None and until is not None and since > until:
        raise BadInput("since is later than until, so no event can be between them")
    await cluster.require_ledger()
    asked = Wanted(name=name, node=node, actor=actor, since=since, until=until)
    wanted = _narrowed(cluster.view, caller, asked)
    if after is not None and ledger in (None, cluster.view.position.ledger):
        await cluster.wait_beyond(after, wait)
        if caller.token and caller.token.id not in cluster.view.tokens:
            raise Denied("that token has been revoked")
    head = cluster.view.position
    if after is None or after > head.revision or ledger not in (None, head.ledger):
        # A follower that has lost its place has seen what the journal holds.
        lost = after is not None
        found = await search(cluster, caller, wanted, tail, up_to=head.revision, log_only=lost)
        if name and wanted == Wanted(name=name) and not (lost or found.events or found.reach["stopped_by"]):
            _insist_on_known(cluster.view, caller, name)
        return {
            "events": found.events,
            "ledger": head.ledger,
            "revision": head.revision,
            "gap": lost,
            "reach": found.reach,
        }
    last = min(head.revision, after + _PAGE)
    entries = await cluster.runtime.ledger.entries_between(after + 1, last) if last > after else []
    gap = len(entries) < last - after
    if gap and not entries:
        last = max(last, head.revision - cluster.runtime.settings.ledger.log_length)
    return {"events": events_in(entries, caller, wanted), "ledger": head.ledger, "revision": last, "gap": gap}
