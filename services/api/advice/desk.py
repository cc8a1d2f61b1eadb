"""Advice is costly, so one is made at a time, and those who ask the same share it."""

import asyncio
import time
from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from trimtab.model.api.advice import Advice
from trimtab.model.errors import BadInput, Unavailable
from trimtab.usage.reading import UsageReader

from ..cluster import Cluster
from ..http.access import Caller
from .subjects import Records
from .survey import survey

_MOST_WAITING, _MOST_WAITING_A_TENANT, _MOST_KEPT = 32, 8, 32
# A page that stays open has its advice made again after this long, or after so many times what that took.
_KEPT_S, _KEPT_FOR_EFFORT = 5.0, 20
_PAGE_WAITS_S = 1.0


class Question(NamedTuple):
    # All that decides what a caller sees.
    scope: str | None
    # The tenant/name and uid, if it is about one workload.
    workload: str | None = None
    uid: str | None = None


class Desk:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._turn = cluster, asyncio.Lock()
        # Those that have yet to begin: one that has may be older than the asker's last change.
        self._waiting: dict[Question, asyncio.Task[Advice]] = {}
        self._for_pages: dict[Question, asyncio.Task[Advice]] = {}
        self._kept: dict[Question, tuple[float, Advice]] = {}

    async def question(self, caller: Caller, name: str | None) -> Question:
        view = await self._cluster.read()
        if name is None:
            return Question(caller.scope)
        workload = caller.find_workload(view, name)
        if workload.framework:
            raise BadInput(f"{name} is a task of the framework {workload.framework}, which chooses its size")
        return Question(caller.scope, workload.applied_id, workload.uid)

    async def fresh(self, caller: Caller, question: Question) -> Advice:
        return await asyncio.shield(self._ask(caller, question))

    async def recent(self, caller: Caller, question: Question) -> Advice | None:
        """For a page that polls. None while the first is being made."""
        good_until, advice = self._kept.get(question, (0.0, None))
        if question not in self._for_pages and time.monotonic() >= good_until:
            self._for_pages[question] = self._ask(caller, question)
            while len(self._for_pages) > _MOST_KEPT:
                del self._for_pages[next(iter(self._for_pages))]
        if making := self._for_pages.get(question):
            await asyncio.wait([making], timeout=_PAGE_WAITS_S)
            if making.done():
                self._for_pages.pop(question, None)
                making.result()
                return self._kept.get(question, (0.0, advice))[1]
        return advice

    def _ask(self, caller: Caller, question: Question) -> asyncio.Task[Advice]:
        if question not in self._waiting:
            own = sum(each.scope == question.scope for each in self._waiting)
            if len(self._waiting) >= _MOST_WAITING or own >= _MOST_WAITING_A_TENANT:
                raise Unavailable("the api is busy: too many requests for advice are waiting")
            task = self._waiting[question] = asyncio.create_task(self._make(caller, question))
            # Whoever asked may have gone by the time that it fails.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._waiting[question]

    async def _make(self, caller: Caller, question: Question) -> Advice:
        async with self._turn:
            del self._waiting[question]
            runtime, began = self._cluster.runtime, time.monotonic()
            reader = UsageReader(runtime.ledger.primary, runtime.settings.history)
            advice = await survey(
                reader, runtime.settings, Records(runtime.view, caller.sees), question.workload
            )
        took_s = time.monotonic() - began
        self._kept.pop(question, None)
        self._kept[question] = time.monotonic() + max(_KEPT_S, _KEPT_FOR_EFFORT * took_s), advice
        while len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return advice


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.advice
    return desk


TheDesk = Annotated[Desk, Depends(_desk)]
