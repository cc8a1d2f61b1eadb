"""Gives a NATS server its copy of a stream back.

One whose own records were torn can forget that it had a copy, and NATS never tells it again. The stream
works meanwhile, until one more server fails.
"""

import asyncio
import contextlib
import json
import logging
from dataclasses import replace

import nats.errors
from nats.aio.client import Client
from nats.js.api import StreamInfo

from trimtab.bus import subjects
from trimtab.model.errors import Unavailable
from trimtab.runtime.service import Runtime

from . import system_account
from .system_account import PATIENCE_S

log = logging.getLogger(__name__)

_STREAMS = (subjects.STREAM, subjects.DEAD_LETTER_STREAM, subjects.PULSE_STREAM)
_LOOK_S = 2.0
# Looks are counted, not seconds, so the time in which the whole machine stood still is one look.
_LOOKS = 5
# A server that has a copy, even one that is far behind, answers the stream's leader every second.
_SILENT_NS = 3 * 10**9
_NOT_A_MEMBER = 10040
_ERRORS = (Unavailable, OSError, ValueError, LookupError, nats.errors.Error)


def _holders(info: StreamInfo) -> set[str]:
    if not (info.cluster and info.cluster.leader):
        return set()
    # NATS gives 0 for one that it has never heard.
    heard = (peer for peer in info.cluster.replicas or () if 0 < (peer.active or 0) < _SILENT_NS)
    return {info.cluster.leader, *(peer.name or "" for peer in heard)}


class StreamCopies:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.settings.nats
        self._jetstream = runtime.bus.client.jetstream(timeout=PATIENCE_S)
        self._urls = [url.strip() for url in (self._settings.url or "").split(",")]

    async def run(self) -> None:
        if self._settings.replicas > 1:
            await asyncio.gather(*map(self._keep_whole, _STREAMS))
        await asyncio.Event().wait()

    async def _keep_whole(self, stream: str) -> None:
        looks, lacking = 0, set[str]()
        while True:
            await asyncio.sleep(_LOOK_S)
            earlier, lacking = lacking, set()
            try:
                info = await self._jetstream.stream_info(stream)
                holders, wanted = _holders(info), info.config.num_replicas or 1
                # Without most of the copies, there is no telling which are good.
                if wanted / 2 < len(holders) < wanted:
                    lacking = await self._servers() - holders
                looks = looks + 1 if lacking and lacking == earlier else 0
                if looks >= _LOOKS:
                    looks = 0
                    await self._give_back(info, lacking)
            except _ERRORS as error:
                log.debug("cannot see to the copies of %s: %r", stream, error)

    async def _servers(self) -> set[str]:
        """Their names, if all hear each other. While one is away, a copy is missing for good reason."""
        client, names = Client(), set[str]()
        try:
            await system_account.connect(client, self._urls[0], self._runtime)
            answers = await client.subscribe(client.new_inbox())
            await client.publish("$SYS.REQ.SERVER.PING", reply=answers.subject)
            with contextlib.suppress(TimeoutError):
                while len(names) < max(len(self._urls), self._settings.replicas):
                    names.add(json.loads((await answers.next_msg(PATIENCE_S)).data)["server"]["name"])
                return names
            return set()
        finally:
            await system_account.hang_up(client)

    async def _give_back(self, info: StreamInfo, lacking: set[str]) -> None:
        stream, holders = info.config.name or "", _holders(info)
        log.warning("%s has lost its copy of %s; making a new one", " and ".join(sorted(lacking)), stream)
        # Of all changes, only a removal reaches a server that has forgotten the stream.
        for server in lacking:
            await self._remove(stream, server)
        # NATS looks for new servers only when the count rises.
        for count in (len(holders), info.config.num_replicas):
            await self._jetstream.update_stream(replace(info.config, num_replicas=count))

    async def _remove(self, stream: str, server: str) -> None:
        """Until NATS says that it is no member. Shrinking sooner might keep it, and drop a good copy."""
        subject, asked = f"$JS.API.STREAM.PEER.REMOVE.{stream}", json.dumps({"peer": server}).encode()
        for _ in range(_LOOKS):
            answer = json.loads((await self._runtime.bus.client.request(subject, asked, PATIENCE_S)).data)
            if answer.get("error", {}).get("err_code") == _NOT_A_MEMBER:
                return
            await asyncio.sleep(_LOOK_S / 4)
        raise Unavailable(f"NATS does not take {server} out of {stream}")
