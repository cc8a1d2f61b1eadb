"""The live cluster as a scenario."""

import time
from typing import Any

from fastapi import APIRouter

from trimtab.usage.reading import UsageReader

from ..cluster import TheCluster
from ..http.access import needs
from ..plan.snapshot import take_snapshot
from ..plan.snapshot_history import history_of, wanted_for

router = APIRouter()


@router.get("/snapshot")
@needs("read-all")
async def snapshot(cluster: TheCluster) -> dict[str, Any]:
    """A scenario for `trimtab simulate`. It holds every tenant's documents, with their `env`."""
    view = await cluster.read()
    stats = {name: sample for name in view.nodes if (sample := cluster.stats_of(name))}
    settings, now = cluster.runtime.settings, time.time()
    scenario = take_snapshot(view, settings, stats, now)
    reader = UsageReader(cluster.runtime.ledger.primary, settings.history)
    wanted = wanted_for(view, scenario["running"])
    return scenario | {"history": await history_of(reader, settings.rightsize, wanted, now)}
