"""Moving allocations, and reading their logs."""

from typing import Annotated

from fastapi import APIRouter, Query

from trimtab.changes import intents
from trimtab.ledger.draft import Draft
from trimtab.model.api.listings import OperationRow
from trimtab.model.api.log_pages import LogPage
from trimtab.model.errors import Conflict, NotFound, Unavailable
from trimtab.model.messages import LogsReply, LogsRequest
from trimtab.model.records import Allocation, Operation
from trimtab.model.strict import Strict
from trimtab.queries.lookup import find_allocation, find_node

from ..cluster import Cause, TheCluster
from ..http.access import Caller, TheCaller, needs
from ..rows import operation_row
from .logs import router as lines_router
from .logs.fetching import why_gone

router = APIRouter()
router.include_router(lines_router)

Offset = Annotated[int | None, Query(ge=0, lt=2**63)]


class MoveRequest(Strict):
    to: str | None = None


def ask_to_move(
    draft: Draft, caller: Caller, prefix: str, asked: MoveRequest | None, cause: str = ""
) -> Operation:
    allocation = find_allocation(draft.view, prefix, caller.sees)
    target = find_node(draft.view, asked.to) if asked and asked.to is not None else None
    return intents.move_allocation(draft, allocation, target, cause)


@router.post("/allocations/{prefix:path}/move")
@needs("write")
async def move(
    prefix: str, cluster: TheCluster, caller: TheCaller, cause: Cause, asked: MoveRequest | None = None
) -> OperationRow:
    return await cluster.write(lambda d: operation_row(cluster, ask_to_move(d, caller, prefix, asked, cause)))


@router.get("/allocations/{prefix:path}/logs")
@needs("read")
async def logs(
    prefix: str, cluster: TheCluster, caller: TheCaller, cursor: Offset = None, tail: Offset = None
) -> LogPage:
    # Followers ask often, by whole ids, and a log does not depend on the latest revision.
    view = cluster.view if prefix in cluster.view.allocations else await cluster.read()
    allocation = find_allocation(view, prefix, caller.sees)
    if allocation.node is None:
        raise Conflict(f"allocation {allocation.id} has no log, because it was never on a node")
    if why := why_gone(cluster, allocation):
        return _what_is_left(allocation, why, cursor, tail)
    if allocation.node not in view.nodes:
        raise NotFound(f"the log of {allocation.id} is on {allocation.node}, which was removed")
    if view.nodes[allocation.node].state == "lost":
        raise Unavailable(f"the log of {allocation.id} is on {allocation.node}, which is lost")
    request = LogsRequest(allocation=allocation.id, cursor=cursor, tail=tail)
    if not (reply := await cluster.ask(allocation.node, "logs", request, LogsReply)):
        raise Unavailable(f"the log of {allocation.id} is on {allocation.node}, which does not answer")
    if reply.error:
        raise NotFound(f"{allocation.node}: {reply.error}")
    return {"text": reply.text, "cursor": reply.cursor, "more": reply.more}


def _what_is_left(allocation: Allocation, why: str, cursor: int | None, tail: int | None) -> LogPage:
    """Whoever has a cursor has been reading the real log, and is not shown its end again."""
    if cursor is not None:
        return {"text": "", "cursor": cursor, "more": False}
    lines = (allocation.last_lines or "").splitlines(keepends=True)
    shown = lines if tail is None else lines[max(0, len(lines) - tail) :]
    note = f"trimtab: {why}\n"
    return {"text": note + "".join(shown), "cursor": 0, "more": False}
