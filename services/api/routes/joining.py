"""Join tokens, and their trade for a node's own credentials on the bus."""

import asyncio
import time

from fastapi import APIRouter, Request

from trimtab.bus.credentials import claims_of
from trimtab.changes import intents, machine_tokens
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.tokens import NewJoinToken
from trimtab.model.errors import Conflict, Unavailable
from trimtab.model.hosts import host_and_port, is_wildcard
from trimtab.model.messages import JoinReply, JoinRequest
from trimtab.model.reasons import Why
from trimtab.model.records import Node, NodeKey, Revocation
from trimtab.model.settings import Settings
from trimtab.model.strict import Strict
from trimtab.model.tokens import JoinToken, new_secret
from trimtab.model.units import format_duration
from trimtab.runtime.tls import ca_fingerprint

from ..cluster import Cause, TheCluster
from ..http.access import TheCaller, needs
from .tokens import Lifetime, issue

router = APIRouter()

# How long a name is kept for an agent that has its credentials and has not yet reported.
_RESERVED_S = 60.0


class JoinTokenRequest(Strict):
    ttl: Lifetime = 3600.0


def _urls(settings: Settings, request: Request) -> list[str]:
    api = settings.api
    if api.advertise:
        return [url.strip() for url in api.advertise.split(",")]
    if is_wildcard(api.host):
        # Nobody can dial "every address", and the caller has just shown one that works.
        return [str(request.base_url).rstrip("/")]
    return [f"{'https' if settings.tls.cert else 'http'}://{host_and_port(api.host, api.port)}"]


@router.post("/join-tokens")
async def create_join_token(
    request: Request, cluster: TheCluster, cause: Cause, asked: JoinTokenRequest | None = None
) -> NewJoinToken:
    secret, ttl_s = new_secret(), (asked or JoinTokenRequest()).ttl
    settings = cluster.runtime.settings
    wrapped = JoinToken(urls=_urls(settings, request), secret=secret, ca_fingerprint=ca_fingerprint(settings))

    await cluster.write(lambda draft: issue(draft, secret, ttl_s, cause, role="join"))
    return {"token": wrapped.encode()}


def claim_name(draft: Draft, asked: JoinRequest, issued_at: int, cause: str = "") -> None:
    """Gives the name to the key, whose credentials are dated `issued_at`."""
    view = draft.view
    held, node = view.node_keys.get(asked.name), view.nodes.get(asked.name)
    if _usable_from(view, asked.public_key) > issued_at:
        raise Unavailable("that key was revoked a moment ago; try again")
    if held and held.public_key == asked.public_key:
        return
    if node and node.state != "lost":
        raise Conflict(
            f"a node called {asked.name} is in the cluster, and is {node.state}: choose another name, "
            f"start the agent with that node's --dir, or run `trimtab node remove {asked.name}`"
        )
    if held and (not node or held.created_at > node.since) and draft.now < held.created_at + _RESERVED_S:
        raise Conflict(
            f"another agent has just joined as {asked.name}: choose another name. "
            f"This one is free again if that agent does not report within {format_duration(_RESERVED_S)}"
        )
    # Revocation goes by key, so a borrowed key would let its borrower cut its owner off.
    in_use = [
        *(key.public_key for key in view.node_keys.values()),
        *(t.bus_key for t in view.tokens.values()),
    ]
    if asked.public_key in in_use:
        raise Conflict("that key belongs to another node or a subscriber; each needs a key of its own")
    # The node must not come alive, nor the key be revoked, between these checks and the commit.
    draft.rely_on_keys([f"{Node.TYPE}/{asked.name}", f"{Revocation.TYPE}/{asked.public_key}"])
    key = NodeKey(name=asked.name, public_key=asked.public_key, created_at=draft.now)
    draft.write("join", "requested", Why.credentials_given(), key, cause=cause, target=asked.name)
    if held:
        intents.revoke(draft, held.public_key, Why.name_taken(node=asked.name), cause)


def _usable_from(view: View, public_key: str) -> int:
    """NATS counts whole seconds, and refuses credentials from the second of their key's revocation too."""
    revocation = view.revocations.get(public_key)
    return int(revocation.revoked_at) + 1 if revocation else 0


@router.post("/join")
@needs("join")
async def join(asked: JoinRequest, cluster: TheCluster, caller: TheCaller, cause: Cause) -> JoinReply:
    if (early_s := _usable_from(await cluster.read(), asked.public_key) - time.time()) > 0:
        await asyncio.sleep(min(early_s, 1.0) + 0.01)
    # Signing checks the key, so it comes before anything is written.
    jwt = cluster.runtime.keys.node_jwt(asked.name, asked.public_key)

    def change(draft: Draft) -> None:
        machine_tokens.check_claim(draft, asked.name, caller.token)
        claim_name(draft, asked, claims_of(jwt)["iat"], cause)

    await cluster.write(change)
    return JoinReply(jwt=jwt, nats_urls=cluster.bus_urls, ledger=cluster.view.position.ledger)
