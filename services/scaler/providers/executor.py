"""Starts each machine's next step when it is due and its pool has room for another."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Literal

from trimtab.changes import machine_tokens
from trimtab.model.errors import Conflict, Unavailable
from trimtab.provider import PoolSpec, ProviderError
from trimtab.runtime.process import cancel_all, run_together, wait_for_event
from trimtab.runtime.service import Runtime
from trimtab.system.ticks import next_tick

from .steps import Steps
from .strays import find_strays

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.25
_TEND_EVERY_S = 1.0
# A busy ledger wakes the executor at every commit.
_REST_S = 0.05

Kind = Literal["create", "destroy", "tend", "list"]


@dataclass(frozen=True, slots=True)
class _Job:
    kind: Kind
    pool: str
    task: asyncio.Task[None]


class Executor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._steps = runtime, Steps(runtime)
        # By the machine's name, or by the pool's id for a listing. So no machine has two steps at once.
        self._jobs: dict[str, _Job] = {}
        self._strays: dict[str, set[str]] = {}
        self._listed_at: dict[str, float] = {}
        self._tended_at = float("-inf")
        self._wake = asyncio.Event()

    async def run(self) -> None:
        self._runtime.follower.wakers.add(self._wake)
        try:
            await run_together(self._dispatch(), self._withdraw_tokens())
        finally:
            self._runtime.follower.wakers.discard(self._wake)
            await cancel_all(*(job.task for job in self._jobs.values()))

    async def _dispatch(self) -> None:
        while True:
            self._reap()
            # An older ledger may order a machine destroyed that has since been put to work.
            if self._runtime.view.doubt:
                self._strays.clear()
            else:
                self._start_orders()
                self._start_rounds()
            await asyncio.sleep(_REST_S)
            await wait_for_event(self._wake, _LOOK_EVERY_S if self._runtime.view.pools else None)

    async def _withdraw_tokens(self) -> None:
        while True:
            if machine_tokens.spent(self._runtime.view):
                with contextlib.suppress(Unavailable, Conflict):
                    await self._runtime.transact(machine_tokens.withdraw_spent)
            await next_tick(_TEND_EVERY_S)

    def _reap(self) -> None:
        for name, job in list(self._jobs.items()):
            machine = self._runtime.view.machines.get(name)
            if job.task.done():
                del self._jobs[name]
                if not job.task.cancelled():
                    job.task.result()
            elif job.kind != "destroy" and machine and machine.state == "destroying":
                job.task.cancel()

    def _start_orders(self) -> None:
        view, now = self._runtime.view, time.time()
        busy = Counter(job.pool for job in self._jobs.values() if job.kind in ("create", "destroy"))
        ordered = [m for m in view.machines.values() if m.state in ("creating", "destroying")]
        # Those that keep failing go last, so that they cannot take every turn.
        for machine in sorted(ordered, key=lambda machine: (machine.failures, machine.created_at)):
            pool = view.pools[machine.pool]
            due_at = pool.not_before if machine.state == "creating" else machine.not_before
            if machine.name in self._jobs or due_at > now or busy[pool.name] >= pool.spec.max_parallel:
                continue
            busy[pool.name] += 1
            if machine.state == "creating":
                self._start(machine.name, "create", pool.name, self._steps.create(pool.spec, machine))
            else:
                self._start(machine.name, "destroy", pool.name, self._steps.destroy(pool.spec, machine))
        for pool in view.pools.values():
            strays = self._strays.get(pool.name, set())
            while strays and busy[pool.name] < pool.spec.max_parallel:
                if (name := strays.pop()) not in self._jobs:
                    busy[pool.name] += 1
                    self._start(name, "destroy", pool.name, self._destroy_stray(pool.spec, name))

    def _start_rounds(self) -> None:
        view, now = self._runtime.view, time.monotonic()
        every_s = self._runtime.settings.scaler.list_every
        for pool in view.pools.values():
            if pool.spec.id not in self._jobs and now - self._listed_at.setdefault(pool.name, now) >= every_s:
                self._listed_at[pool.name] = now
                self._start(pool.spec.id, "list", pool.name, self._look_for_strays(pool.spec))
        if now - self._tended_at >= _TEND_EVERY_S:
            self._tended_at = now
            for machine in view.machines.values():
                if machine.state in ("joining", "ready") and machine.name not in self._jobs:
                    spec = view.pools[machine.pool].spec
                    self._start(machine.name, "tend", spec.name, self._steps.tend(spec, machine))

    def _start(self, key: str, kind: Kind, pool: str, step: Coroutine[Any, Any, None]) -> None:
        job = self._jobs[key] = _Job(kind, pool, asyncio.create_task(step))
        job.task.add_done_callback(lambda _: self._wake.set())

    async def _look_for_strays(self, pool: PoolSpec) -> None:
        try:
            self._strays[pool.name] = await find_strays(self._runtime, self._steps, pool)
        except (ProviderError, Unavailable) as error:
            log.warning("pool %s: not looking for stray machines this time: %s", pool.name, error)

    async def _destroy_stray(self, pool: PoolSpec, name: str) -> None:
        log.warning("pool %s: destroying %s, which has no record", pool.name, name)
        try:
            await self._steps.remove(pool, name)
        except ProviderError as error:
            log.warning("pool %s: cannot destroy %s yet: %s", pool.name, name, error)
