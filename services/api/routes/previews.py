"""What an apply, a move or a drain would do. Each is played on a copy of the cluster."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from fastapi import APIRouter

from trimtab.ledger.draft import Draft
from trimtab.model.api.plans import MovePreview, Plan

from ..admission.submission import TheSubmission
from ..cluster import Cluster, TheCluster
from ..http.access import TheCaller, needs
from ..plan.moves import preview_moves
from ..plan.planning import make_plan
from .allocations import MoveRequest, ask_to_move
from .nodes import DrainRequest, ask_to_drain

T = TypeVar("T")

router = APIRouter()

_PLAY_FOR_S = 20.0


async def _rehearse(cluster: Cluster, play: Callable[..., T], change: Callable[[Draft], object]) -> T:
    # Each holds a copy of the cluster, and competes with requests for the interpreter.
    async with cluster.planning:
        records, ends_at = (await cluster.read()).records(), time.monotonic() + _PLAY_FOR_S
        return await asyncio.to_thread(
            play,
            cluster.runtime.settings,
            records,
            time.time(),
            change,
            lambda: cluster.closing or time.monotonic() > ends_at,
        )


@router.post("/plan")
@needs("read")
async def plan(submission: TheSubmission, cluster: TheCluster) -> Plan:
    return await _rehearse(cluster, partial(make_plan, sees=submission.caller.sees), submission.preview)


@router.post("/allocations/{prefix:path}/move/preview")
@needs("read")
async def preview_move(
    prefix: str, cluster: TheCluster, caller: TheCaller, asked: MoveRequest | None = None
) -> MovePreview:
    play = partial(preview_moves, sees=caller.sees)
    return await _rehearse(cluster, play, lambda draft: ask_to_move(draft, caller, prefix, asked))


@router.post("/nodes/{name:path}/drain/preview")
@needs("read-all")
async def preview_drain(name: str, cluster: TheCluster, asked: DrainRequest | None = None) -> MovePreview:
    return await _rehearse(cluster, preview_moves, lambda draft: ask_to_drain(draft, name, asked))
