"""Keeps the revocations in NATS's copy of the account equal to the ledger's, whatever NATS forgets."""

import asyncio
import json
import logging
import time
from collections.abc import Mapping

import nats.errors
from nats.aio.client import Client

from trimtab.bus import credentials
from trimtab.model.errors import Unavailable
from trimtab.model.records import NodeKey, Record, Revocation
from trimtab.runtime.keys import ClusterKeys
from trimtab.runtime.process import run_together, wait_for_event
from trimtab.runtime.service import Runtime

from . import system_account
from .system_account import PATIENCE_S

log = logging.getLogger(__name__)

# A removed node stays connected this long, to hear that it must stop its work.
_FAREWELL_S = 2.0
# A node removed this recently may not have heard so from the previous leader.
_RECENT_S = 60.0
_RETRY_S = 0.25
# A safety net: a deposed leader may have written last.
_CHECK_AGAIN_S = 30.0


class Revocations:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Each server has its own loop, so that one that is down delays no other.
        self._due = {url.strip(): asyncio.Event() for url in (runtime.settings.nats.url or "").split(",")}
        # When the farewell of each removed node's key ends.
        self._spared: dict[str, float] = {}
        self._clients: dict[str, Client] = {}

    async def run(self) -> None:
        view, bus = self._runtime.view, self._runtime.bus
        now = time.time()
        for revocation in view.revocations.values():
            if now - revocation.revoked_at < _RECENT_S:
                self._spare(revocation.public_key)
        view.listeners.append(self._note_change)
        bus.on_reconnect.append(self._check_all)
        try:
            await run_together(*map(self._keep_equal, self._due))
        finally:
            view.listeners.remove(self._note_change)
            bus.on_reconnect.remove(self._check_all)
            for url in list(self._clients):
                await self._hang_up(url)

    def _note_change(self, old: Record | None, new: Record | None) -> None:
        if isinstance(old, NodeKey) and not new:
            self._spare(old.public_key)
        elif isinstance(new or old, Revocation):
            self._check_all()

    def _check_all(self) -> None:
        for due in self._due.values():
            due.set()

    def _spare(self, public_key: str) -> None:
        self._spared[public_key] = time.monotonic() + _FAREWELL_S

    async def _keep_equal(self, url: str) -> None:
        complaint = ""
        while True:
            now = time.monotonic()
            self._spared = {key: until for key, until in self._spared.items() if until > now}
            next_at = min(self._spared.values(), default=now + _CHECK_AGAIN_S)
            try:
                await self._correct(url)
                complaint = ""
            except Unavailable as error:
                if complaint != (complaint := str(error)):
                    log.warning("revocations are not confirmed yet: %s", complaint)
                next_at = time.monotonic() + _RETRY_S
            await wait_for_event(self._due[url], max(0.001, next_at - time.monotonic()))

    async def _correct(self, url: str) -> None:
        runtime = self._runtime
        wanted = {key: int(record.revoked_at) for key, record in runtime.view.revocations.items()}
        spared = set(self._spared)
        try:
            earlier, client = self._clients.get(url), await self._connected(url)
            # Any server of a cluster may answer a lookup, so one that is back may be behind unseen.
            doubted = client is not earlier and len(self._due) > 1
            held = await _held(client, runtime.keys)
            # Sparing a key only puts off its revocation; it undoes none.
            wanted = {key: at for key, at in wanted.items() if key not in spared} | {
                key: held[key] for key in spared & held.keys()
            }
            if held != wanted or doubted:
                await _replace(client, runtime.keys, wanted)
                log.info("the bus now refuses %d revoked key(s)", len(wanted))
        except (OSError, TimeoutError, ValueError, LookupError, nats.errors.Error) as error:
            await self._hang_up(url)
            raise Unavailable(f"{url}: {str(error) or type(error).__name__}") from error

    async def _hang_up(self, url: str) -> None:
        if client := self._clients.pop(url, None):
            await system_account.hang_up(client)

    async def _connected(self, url: str) -> Client:
        if (client := self._clients.get(url)) and client.is_connected:
            return client
        client = self._clients[url] = Client()

        async def lost() -> None:
            if self._clients.get(url) is client:
                self._due[url].set()

        await system_account.connect(client, url, self._runtime, lost)
        return client


async def _held(client: Client, keys: ClusterKeys) -> dict[str, int]:
    account = credentials.public_key_of(keys.seed("account"))
    answer = await client.request(f"$SYS.REQ.ACCOUNT.{account}.CLAIMS.LOOKUP", b"", PATIENCE_S)
    return dict(credentials.claims_of(answer.data.decode())["nats"].get("revocations", {}))


async def _replace(client: Client, keys: ClusterKeys, wanted: Mapping[str, int]) -> None:
    account = keys.account_jwts[credentials.public_key_of(keys.seed("account"))]
    jwt = credentials.with_revocations(keys.seed("operator"), account, wanted)
    answer = await client.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode(), PATIENCE_S)
    if refusal := json.loads(answer.data).get("error"):
        raise Unavailable(f"NATS refused the account's new JWT: {refusal}")
    if await _held(client, keys) != wanted:
        raise Unavailable("NATS kept another JWT for the account")
