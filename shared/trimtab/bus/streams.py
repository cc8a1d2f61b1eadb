"""JetStream's streams, which are made on first use and again whenever NATS has lost them."""

import contextlib
import functools
import logging
import shutil
from dataclasses import replace

from nats.js.api import StorageType, StreamConfig, StreamInfo
from nats.js.client import JetStreamContext
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from ..model.errors import Unavailable, reported_as
from ..model.settings import NatsSettings
from . import subjects

log = logging.getLogger(__name__)

_MIB = 2**20
# With this much room on the disk, each stream has its full size.
_AMPLE_BYTES = 2048 * _MIB
# A few of the largest messages.
_LEAST_BYTES = 4 * _MIB
# "Insufficient resources" and "insufficient storage". A cluster has only words for it.
_NO_ROOM = (10023, 10047)
_PULSES = StreamConfig(
    name=subjects.PULSE_STREAM, subjects=[subjects.STORED_PULSE], storage=StorageType.FILE, max_msgs=1
)


def fitting_size(full: int, held: int, free: int) -> int:
    """A stream stops growing on a disk that fills, but drops nothing that it holds to make room."""
    return min(full, max(_LEAST_BYTES, held, full * (free + held) // _AMPLE_BYTES))


def _size(config: StreamConfig, nats: NatsSettings, held: int) -> int | None:
    """None if the disk is out of sight, or the stream has no size."""
    if not (nats.disk and config.max_bytes):
        return None
    with reported_as(Unavailable, f"setting nats.disk: cannot measure {nats.disk}"):
        return fitting_size(config.max_bytes, held, shutil.disk_usage(nats.disk).free)


async def ensure_stream(jetstream: JetStreamContext, config: StreamConfig, nats: NatsSettings) -> StreamInfo:
    """A stream that exists keeps its messages, and is brought to the replicas and the size that fit now."""
    config = replace(config, num_replicas=nats.replicas)
    try:
        info = await jetstream.stream_info(config.name or "")
    except NotFoundError:
        return await _create(jetstream, replace(config, max_bytes=_size(config, nats, 0) or config.max_bytes))
    size, fitting = info.config.max_bytes or 0, _size(config, nats, info.state.bytes)
    # Free space is never the same twice.
    if fitting and (abs(fitting - size) > size / 8 or fitting == config.max_bytes):
        size = fitting
    if (info.config.num_replicas, info.config.max_bytes or 0) != (nats.replicas, size):
        try:
            return await jetstream.update_stream(replace(config, max_bytes=size))
        except APIError as error:
            _warn_once(
                f"{config.name} keeps its size, and stays on {info.config.num_replicas} server(s) "
                f"(nats.replicas is {nats.replicas}): {error.description}"
            )
    return info


@functools.lru_cache(maxsize=16)
def _warn_once(text: str) -> None:
    log.warning("%s", text)


async def _create(jetstream: JetStreamContext, config: StreamConfig) -> StreamInfo:
    """NATS reserves a stream's size, so one that it has no room for is made smaller."""
    while True:
        try:
            return await jetstream.add_stream(config)
        except APIError as error:
            no_room = error.err_code in _NO_ROOM or "insufficient storage" in (error.description or "")
            if not no_room or (size := config.max_bytes or 0) <= _LEAST_BYTES:
                raise Unavailable(
                    f"NATS cannot keep {config.name} on {config.num_replicas} server(s) (nats.replicas): "
                    f"{error.description}"
                ) from None
            config = replace(config, max_bytes=max(_LEAST_BYTES, size // 2))


async def store_pulse(jetstream: JetStreamContext, nats: NatsSettings, *, trusting: bool = False) -> None:
    """Has NATS write a message to its disk, in a stream that no subscriber reads.

    `trusting` saves looking at that stream first, unless it turns out to be gone.
    """
    if trusting:
        with contextlib.suppress(NoStreamResponseError):
            await jetstream.publish(subjects.STORED_PULSE, b"pulse")
            return
    await ensure_stream(jetstream, _PULSES, nats)
    await jetstream.publish(subjects.STORED_PULSE, b"pulse")
