"""Hands the recorded history to slots that this scaler has only begun to hear of, beside its other work."""

import asyncio
import time
from itertools import islice

from trimtab.runtime.service import Runtime
from trimtab.system.ticks import next_tick
from trimtab.usage.reading import UsageReader
from trimtab.usage.recall import Wanted, recorded

from .learning import Learning

_AT_ONCE, _PAUSE_S = 1000, 1.0


async def keep_recalling(runtime: Runtime, learning: Learning) -> None:
    """Until its turn has come, a slot has too little history to shrink on."""
    settings = runtime.settings
    reader = UsageReader(runtime.ledger.primary, settings.history)
    while True:
        await next_tick(_PAUSE_S)
        wanted = {}
        for key in list(islice(learning.unrecalled, _AT_ONCE)):
            del learning.unrecalled[key]
            workload = runtime.view.workloads.get(learning.slots[key].workload_id)
            if workload and workload.uid == key[0]:
                wanted[key] = Wanted(workload.workload_id, key[1], workload.created_at)
        if not wanted:
            continue
        found = await recorded(reader, settings.rightsize, list(wanted.values()), time.time())
        for key, each in wanted.items():
            # The average replica's would hide that this slot needs more than the others.
            learning.recall(key, found.own_steps(each))
            await asyncio.sleep(0)
