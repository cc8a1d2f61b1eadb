"""The leader's loops that keep every routed host in certificates. The ledger holds all their state."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from msgspec import DecodeError, json

from trimtab.model.errors import Conflict, Unavailable
from trimtab.model.records import (
    AcmeAccount,
    Allocation,
    Certificate,
    Flag,
    Host,
    Node,
    Record,
    Secret,
    Tenant,
    Workload,
)
from trimtab.queries.certificates import unread
from trimtab.runtime.process import rest_after, retry, run_together, wait_for_event
from trimtab.runtime.service import RETRY_S, Runtime

from . import own, tidying
from .ordering import Ordering
from .orders import ORDER_S, Failed, Order, Outcome

log = logging.getLogger(__name__)

# Also how soon a step of the clock is noticed.
_LOOK_AGAIN_S = 60.0
_LONGEST_REST_S = 2.0
# An edge's answer to a challenge never changes, so one that is silent must not hold up renewals.
_EDGES_S, _EDGES_POLL_S = 30.0, 0.05


class EdgeDispatch(Protocol):
    def tell_edges(self) -> None: ...

    def edges_have(self, revision: int) -> bool: ...


class CertificateKeeper:
    def __init__(self, runtime: Runtime, dispatch: EdgeDispatch, wake_sender: Callable[[], None]) -> None:
        self._runtime, self._dispatch, self._wake_sender = runtime, dispatch, wake_sender
        self._ordering = Ordering(runtime.settings.edge, runtime.keys)
        self._changes: list[asyncio.Event] = []
        self._all_readable = False

    async def run(self) -> None:
        view = self._runtime.view
        view.listeners.append(self._note_change)
        try:
            ordering = [self._repeat(self._order_next)] if self._runtime.settings.edge.acme_email else []
            await run_together(self._repeat(self._tend), *ordering)
        finally:
            view.listeners.remove(self._note_change)

    def _note_change(self, old: Record | None, new: Record | None) -> None:
        if _matters(old) != _matters(new):
            for changed in self._changes:
                changed.set()

    async def _repeat(self, step: Callable[[], Awaitable[float]]) -> None:
        """A step returns when it is next due."""
        self._changes.append(changed := asyncio.Event())
        while True:
            began, due_at = time.monotonic(), time.time() + _LOOK_AGAIN_S
            try:
                if self._runtime.view.doubt:
                    self._all_readable = False
                else:
                    await self._drop_unreadable()
                    due_at = min(due_at, await step())
            except (Unavailable, Conflict):
                due_at = time.time() + 1
            await rest_after(began, _LONGEST_REST_S)
            await wait_for_event(changed, max(0.001, due_at - time.time()))

    async def _drop_unreadable(self) -> None:
        if not self._all_readable:
            await self._runtime.transact(partial(tidying.drop_unreadable, keys=self._runtime.keys))
            self._all_readable = True

    async def _tend(self) -> float:
        runtime, keys = self._runtime, self._runtime.keys
        for brought in unread(runtime.view, time.time()):
            found = await asyncio.to_thread(own.read, keys, brought, time.time())
            await runtime.transact(partial(own.take_up, keys=keys, brought=brought, found=found))
        await runtime.transact(tidying.tidy_hosts)
        await runtime.transact(partial(tidying.tidy_certificates, settings=runtime.settings.edge))
        return float("inf")

    async def _order_next(self) -> float:
        runtime, ordering = self._runtime, self._ordering
        at, host = ordering.next_host(runtime.view, time.time()) or (float("inf"), "")
        if at > time.time():
            return at
        await runtime.transact(ordering.open_account)
        await self._let_edges_learn()
        if order := await runtime.transact(partial(ordering.begin, host=host)):
            finish = partial(ordering.finish, host=host, outcome=await ask_issuer(order))
            # The issuer counts each certificate, so this one is kept until the ledger is back.
            if why := await retry(lambda: runtime.transact(finish), (Unavailable, Conflict), RETRY_S):
                log.warning("%s has no new certificate: %s", host, why)
            else:
                log.info("%s has a new certificate", host)
        return 0.0

    async def _let_edges_learn(self) -> None:
        """The issuer may ask any of them."""
        revision = self._runtime.view.position.revision
        self._dispatch.tell_edges()
        self._wake_sender()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EDGES_S):
                while not self._dispatch.edges_have(revision):
                    await asyncio.sleep(_EDGES_POLL_S)


async def ask_issuer(order: Order) -> Outcome:
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", f"{__package__}.issuer", stdin=pipe, stdout=pipe
        )
    except OSError as error:
        return Failed(detail=f"cannot start a process to ask it: {error.strerror}", ordered=False)
    try:
        async with asyncio.timeout(ORDER_S):
            output, _ = await process.communicate(json.encode(order))
        outcome: Outcome = json.decode(output, type=Outcome)
    # uvloop raises RuntimeError on writing to a child that has already ended.
    except (TimeoutError, DecodeError, RuntimeError):
        return Failed(detail="it did not end in time, or was killed")
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    return outcome


def _matters(record: Record | None) -> object:
    match record:
        case None | Allocation():
            return None
        case Workload() if not record.run and (record.spec.routes or record.update):
            return record.spec.routes, bool(record.update), record.updated_at
        case Node() if record.edge_ports:
            return record.edge_ports, record.state
        case Certificate() | AcmeAccount() | Host() | Secret() | Tenant() | Flag():
            return record
    return None
