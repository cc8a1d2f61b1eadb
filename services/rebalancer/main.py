"""The rebalancer's service: its policy, which first learns what the recorder has kept."""

import asyncio
import logging
import time

from trimtab.ledger.view import View
from trimtab.model.errors import Unavailable
from trimtab.model.settings import Settings
from trimtab.runtime.service import Runtime, drive, run_service
from trimtab.usage.reading import UsageReader

from .loads import Loads
from .policy import Rebalancer
from .recollection import Recollection
from .series import BUCKET_S, WINDOW_S

log = logging.getLogger(__name__)

_PATIENCE_S = 10.0
# So many series times buckets are read and learnt within a second.
_MOST_POINTS, _FEWEST_BUCKETS = 500_000, 5


async def recall(loads: Loads, view: View, reader: UsageReader, now: float) -> None:
    """Any part of the history is better than none, and none is no fault."""
    recollection = Recollection(loads, view, now)
    span_s = min(WINDOW_S, BUCKET_S * max(_FEWEST_BUCKETS, _MOST_POINTS // max(len(recollection), 1)))
    try:
        async with asyncio.timeout(_PATIENCE_S):
            fine = [
                each
                for each in await reader.index()
                if (each.plane, each.tier) == ("slots", 0) and now - WINDOW_S <= each.start < now
            ]
            latest = [each for each in fine if each.start > fine[-1].start - span_s]
            async for start, frame in reader.frames(latest, int(BUCKET_S)):
                recollection.learn(start, frame)
    except (Unavailable, TimeoutError) as error:
        log.warning(
            "starting without all of the recorded usage: %s", str(error) or "reading it took too long"
        )


async def serve(settings: Settings) -> None:
    async def work(runtime: Runtime) -> None:
        policy, reader = Rebalancer(settings), UsageReader(runtime.ledger.primary, settings.history)
        policy.expects_stats = True
        await recall(policy.loads, runtime.view, reader, time.time())
        await drive(runtime, policy)

    await run_service("rebalancer", settings, lambda runtime: runtime.lead(work), Rebalancer.interest)
