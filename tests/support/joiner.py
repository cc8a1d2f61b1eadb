"""Joining a cluster and knocking at its bus, as an agent does."""

import asyncio
import json
import time

import nats

from trimtab.bus import subjects
from trimtab.bus.credentials import credentials_text, new_user_key
from trimtab.model.tokens import JoinToken


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"} if secret else {}


class Joiner:
    """An agent's key and credentials, without the agent."""

    def __init__(self, http, admin, folder):
        self._http, self._folder = http, folder
        self.secret = JoinToken.decode(admin.join_token()).secret
        self._seed, self.key = new_user_key()

    def ask(self, name, key=None):
        body = {"name": name, "public_key": key or self.key}
        return self._http.post("/v1/join", headers=bearer(self.secret), json=body)

    def join(self, name):
        reply = self.ask(name).raise_for_status().json()
        path = self._folder / f"{time.time_ns()}.creds"
        path.write_text(credentials_text(reply["jwt"], self._seed))
        self.nats_url = reply["nats_urls"][0]
        return path

    def connect(self, credentials, error_cb):
        return nats.connect(
            self.nats_url, user_credentials=str(credentials), allow_reconnect=False, error_cb=error_cb
        )

    def admitted(self, credentials, then=None):
        """An unreachable server is an AssertionError, which `wait` takes for "not yet"."""

        async def attempt():
            client = await self.connect(credentials, asyncio.Queue().put)
            if then:
                await client.publish(*then)
                await client.flush()
            await client.close()

        try:
            asyncio.run(attempt())
        except (OSError, nats.errors.Error) as error:
            if "authorization violation" not in str(error).lower():
                raise AssertionError(repr(error)) from None
            return False
        return True

    def enter(self, cluster, name, credentials, **more):
        """Reports until the cluster lists the node, and then says no more."""
        facts = {"capacity": {"cpu": 0}, "address": "127.0.0.1", "agent_version": "test", **more}
        message = json.dumps({"id": "1", "facts": facts}).encode()
        report = subjects.from_node(name, "report"), message
        cluster.wait(lambda: self.admitted(credentials, then=report) and name in cluster.node_states(), name)
