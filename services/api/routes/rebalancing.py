"""Asking the rebalancer, and pausing it."""

import time

from fastapi import APIRouter

from trimtab.changes import intents
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.rebalancing import Condition, MoveRow, Rebalanced, RebalancingState
from trimtab.model.errors import Unavailable
from trimtab.model.reasons import Why
from trimtab.model.records import Flag, Proposal
from trimtab.model.strict import Strict

from ..cluster import Cause, Cluster, TheCluster
from ..http.access import needs
from ..rows import row_of

router = APIRouter()

# On top of the time that a standby takes to get the lease.
_PATIENCE_S = 3.0


class RebalanceRequest(Strict):
    dry_run: bool = False


def _condition(flag: Flag | None) -> Condition | None:
    return row_of(Condition, flag) if flag else None


def _state(view: View) -> RebalancingState:
    return {"paused": _condition(view.flags.get("rebalancing-paused")), "emergency": _condition(view.alarm)}


def _row(move: Proposal) -> MoveRow:
    return row_of(MoveRow, move, **{"from": move.source, "to": move.target})


@router.get("/rebalancing")
@needs("read")
async def show_state(cluster: TheCluster) -> RebalancingState:
    return _state(await cluster.read())


@router.post("/rebalancing/pause")
async def pause(cluster: TheCluster, cause: Cause) -> RebalancingState:
    await cluster.write(lambda draft: intents.pause_rebalancing(draft, True, cause))
    return _state(cluster.view)


@router.post("/rebalancing/resume")
async def resume(cluster: TheCluster, cause: Cause) -> RebalancingState:
    await cluster.write(lambda draft: intents.pause_rebalancing(draft, False, cause))
    return _state(cluster.view)


@router.post("/rebalance")
async def rebalance(cluster: TheCluster, cause: Cause, asked: RebalanceRequest | None = None) -> Rebalanced:
    dry_run = bool(asked and asked.dry_run)
    request_id = (await cluster.write(lambda draft: intents.ask_rebalancer(draft, dry_run, cause))).id
    patience_s = cluster.runtime.settings.ledger.lease + _PATIENCE_S
    await _wait_for_answer(cluster, request_id, patience_s)
    moves = await cluster.write(lambda draft: _close(draft, request_id))
    if moves is None:
        raise Unavailable(
            f"no rebalancer answered in {patience_s:g}s, so the request was withdrawn; is one running?"
        )
    return {**_state(cluster.view), "dry_run": dry_run, "moves": [_row(move) for move in moves]}


async def _wait_for_answer(cluster: Cluster, request_id: str, patience_s: float) -> None:
    ends_at = time.monotonic() + patience_s
    while (left_s := ends_at - time.monotonic()) > 0 and not cluster.closing:
        asked = cluster.view.rebalance_requests.get(request_id)
        if not asked or asked.moves is not None:
            return
        await cluster.wait_beyond(cluster.view.position.revision, left_s)


def _close(draft: Draft, request_id: str) -> tuple[Proposal, ...] | None:
    """Deletes the request. Returns its answer, even one that came at the last moment."""
    if not (asked := draft.view.rebalance_requests.get(request_id)):
        return None
    if asked.moves is None:
        draft.write("rebalance", "failed", Why.no_rebalancer(), delete=[asked], cause=asked.trace)
    else:
        draft.write("rebalance", "done", Why.answer_collected(), delete=[asked], cause=asked.trace)
    return asked.moves
