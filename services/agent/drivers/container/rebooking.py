"""Giving a running container the weights of another booking."""

import asyncio
import logging

from trimtab.model.spec.workload import WorkloadSpec

from ...cgroups.groups import Cgroup
from ...engine.bookings import book_in_place, weights
from ...engine.connection import Engine
from ...engine.errors import EngineRefusal, EngineUnreachable

log = logging.getLogger(__name__)


async def rebook_container(engine: Engine, container: str, cgroup: Cgroup | None, spec: WorkloadSpec) -> bool:
    """The engine is told too, or systemd would put the old values back. False while that is away."""
    is_settled = True
    try:
        await (await engine.client()).update(container, weights(spec, await engine.traits()))
    except EngineUnreachable:
        is_settled = False
    except EngineRefusal as error:
        log.warning("the engine keeps the earlier booking of %s: %s", container, error)
    if cgroup:
        await asyncio.to_thread(book_in_place, cgroup, spec)
    return is_settled
