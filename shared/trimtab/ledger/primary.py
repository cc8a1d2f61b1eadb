"""The connection to whichever Redis is the primary, and the wait for its replicas."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import redis.asyncio
import redis.exceptions
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff

from ..model.errors import BadInput, Unavailable
from ..model.hosts import host_and_port
from .connections import pool_for
from .sentinels import Address, Sentinels

_SOCKET_TIMEOUT_S = 5
_SENTINEL_TIMEOUT_S = 2
# Must end before the socket's timeout would cut it.
_REPLICATION_MS = 2000
_BARRIER = "trimtab:barrier"


class Primary:
    def __init__(
        self,
        url: str,
        password: str | None,
        ca: Path | None,
        sentinels: Sequence[str],
        name: str,
        replicas: int | None,
    ) -> None:
        self._password, self._ca = password, ca
        self._replicas = int(bool(sentinels)) if replicas is None else replicas
        # Whether a failover could take back what the primary alone has seen.
        self.replicated = bool(self._replicas)
        self._sentinels: Sentinels | None = None
        self._address: Address | None = None
        self._clients: dict[Address | None, Any] = {}
        if sentinels:
            clients = [self._client("redis.sentinels", each, _SENTINEL_TIMEOUT_S) for each in sentinels]
            self._sentinels, self._scheme = Sentinels(clients, name), urlsplit(sentinels[0]).scheme
        else:
            self._clients[None] = self._client("redis.url", url, _SOCKET_TIMEOUT_S)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()
        if self._sentinels:
            await self._sentinels.close()

    @contextlib.asynccontextmanager
    async def reached(self) -> AsyncIterator[Any]:
        """A client. Whatever goes wrong with it is Unavailable, and has the sentinels asked again."""
        async with self._reached() as (_, client):
            yield client

    async def durably(self, *commands: Sequence[Any]) -> list[Any]:
        """Their replies, once the replicas hold everything that these commands wrote or saw."""
        async with self._reached() as (address, client):
            if len(commands) == 1 and not self.replicated:
                return [await client.execute_command(*commands[0])]
            # WAIT covers only its own connection's writes. A pipeline has one, and is repeated as a whole.
            together = client.pipeline(transaction=False)
            for command in commands:
                together.execute_command(*command)
            if not self.replicated:
                return list(await together.execute())
            # A read or a repeated commit writes nothing. This is replicated like a write, and needs no disk.
            together.publish(_BARRIER, "").wait(self._replicas, _REPLICATION_MS)
            *replies, _, reached = await together.execute()
            if reached < self._replicas:
                raise Unavailable(
                    f"the ledger is not available: {reached} of the {self._replicas} replica(s) "
                    "that a write must reach confirmed it"
                )
            # A primary that has been replaced may keep a replica for a while, and both will be overwritten.
            if self._sentinels and await self._sentinels.primary() != address:
                raise Unavailable("the ledger is not available: its primary has just been replaced")
            return list(replies)

    @contextlib.asynccontextmanager
    async def _reached(self) -> AsyncIterator[tuple[Address | None, Any]]:
        if self._sentinels and not self._address:
            self._address = found = await self._sentinels.primary()
            if found not in self._clients:
                url = f"{self._scheme}://{host_and_port(*found)}"
                self._clients[found] = self._client("redis.sentinels", url, _SOCKET_TIMEOUT_S)
        address = self._address
        try:
            yield address, self._clients[address]
        except (OSError, redis.exceptions.RedisError, Unavailable) as error:
            self._address = None
            if isinstance(error, Unavailable):
                raise
            # A pipeline's error quotes the whole command before the cause.
            cause = str(error).rpartition("caused error: ")[2]
            raise Unavailable(f"the ledger is not available: {cause}") from error

    def _client(self, setting: str, url: str, timeout_s: float) -> Any:
        verification: dict[str, Any] = {}
        if url.startswith("rediss://"):
            verification = {"ssl_check_hostname": True, "ssl_ca_certs": str(self._ca) if self._ca else None}
        try:
            pool = pool_for(
                url,
                password=self._password,
                protocol=2,
                # Otherwise each connection reads the library's metadata, to tell Redis its version.
                driver_info=None,
                socket_timeout=timeout_s,
                socket_connect_timeout=2,
                # A retry may repeat a commit, which the script recognises by its id. A server that is
                # silent may have been replaced, so only a broken connection is tried again.
                retry=Retry(ConstantBackoff(0.05), 1, (redis.exceptions.ConnectionError,)),
                **verification,
            )
        except ValueError as error:
            raise BadInput(f"setting {setting}: {error}") from None
        return redis.asyncio.Redis.from_pool(pool)
