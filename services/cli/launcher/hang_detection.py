"""Telling a process that hangs from one that is slow, loading, or on a machine that stood still."""

import asyncio
import contextlib
import logging
import shutil
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import nats.errors
from nats.js.errors import NotFoundError

from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.bus.streams import store_pulse
from trimtab.host.child import Child
from trimtab.model.errors import TrimtabError
from trimtab.model.settings import NatsSettings
from trimtab.runtime.process import run_together
from trimtab.system.ticks import next_tick

from .ports import LOOPBACK

Heard = Callable[[], None]
# Asks a process for ever, and calls that function at each answer, however late it comes.
Probe = Callable[[Heard], Coroutine[Any, Any, None]]

LOOK_S = 1.0
# Looks are counted, not seconds, so the time in which the whole machine stood still is one look.
_LOOKS = 15
# One that computes, waits for a core or a disk, or has yet to answer at all, gets this many times as long.
_LONGER = 20
_ANSWER_WITHIN_S = 15.0
_LOOKS_A_TEST = 4
_ROOM_BYTES = 16 * 2**20


class Silence:
    def __init__(self) -> None:
        self._points, self._started = 0, False

    def heard(self) -> None:
        self._points, self._started = 0, True

    @property
    def was_just_heard(self) -> bool:
        return self._started and not self._points

    def is_hung(self, states: str) -> bool:
        """Takes one look, at the kernel's letter for each of its threads."""
        is_working = "T" not in states and (not self._started or "R" in states or "D" in states)
        self._points += 1 if is_working else _LONGER
        return self._points >= _LOOKS * _LONGER


async def until_hung(child: Child, probe: Probe) -> None:
    silence = Silence()

    async def look() -> None:
        while not silence.is_hung("R" if silence.was_just_heard else child.thread_states()):
            await next_tick(LOOK_S)

    await run_together(probe(silence.heard), look())


async def probe_service(beat_file: Path, heard: Heard) -> None:
    """Its event loop touches the file, whatever becomes of Redis and NATS."""
    seen = None
    while True:
        try:
            if seen is None:
                beat_file.touch(0o600)
            before, seen = seen, beat_file.stat().st_mtime_ns
            if before not in (None, seen):
                heard()
        except OSError:
            # Without the file there is no telling.
            seen = None
            heard()
        await next_tick(LOOK_S)


async def probe_redis(port: int, heard: Heard) -> None:
    """Any answer will do, such as that it wants a password or is loading."""
    while True:
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(LOOPBACK, port)
            with contextlib.closing(writer):
                while True:
                    writer.write(b"PING\r\n")
                    if not await reader.readline():
                        break
                    heard()
                    await next_tick(LOOK_S)
        await next_tick(LOOK_S)


async def probe_nats(url: str, credentials: Path, ca: Path | None, folder: Path, heard: Heard) -> None:
    """A disk that was full for a moment leaves JetStream locked or turned off, until NATS is restarted."""
    # The supervisor says what becomes of NATS.
    logging.getLogger("trimtab.bus").setLevel(logging.ERROR)
    while True:
        bus = Bus("supervisor", on_ticks=True)
        try:
            with contextlib.suppress(TrimtabError, OSError, nats.errors.Error):
                await bus.connect([url], credentials, ca)
                while not bus.client.is_closed:
                    if bus.connected and await _does_what_it_can(bus, folder):
                        heard()
                        await _hear_pongs(bus, heard)
                    await next_tick(LOOK_S)
        finally:
            await bus.close()
        await next_tick(LOOK_S)


async def _hear_pongs(bus: Bus, heard: Heard) -> None:
    """Between two tests of a JetStream that works, since those cost ten times as much."""
    with contextlib.suppress(OSError, nats.errors.Error):
        for _ in range(_LOOKS_A_TEST - 1):
            await next_tick(LOOK_S)
            await bus.client.flush(int(_ANSWER_WITHIN_S))
            heard()


async def _does_what_it_can(bus: Bus, folder: Path) -> bool:
    if shutil.disk_usage(folder).free < _ROOM_BYTES:
        # A restart would not bring JetStream back yet, and would cut the nodes off.
        return await bus.answers(_ANSWER_WITHIN_S)
    jetstream = bus.client.jetstream(timeout=_ANSWER_WITHIN_S)
    try:
        with contextlib.suppress(NotFoundError):
            await jetstream.stream_info(subjects.STREAM)
        await store_pulse(jetstream, NatsSettings(), trusting=True)
    except (TrimtabError, OSError, nats.errors.Error):
        return False
    return True
