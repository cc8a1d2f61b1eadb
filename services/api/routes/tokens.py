"""Making, listing and revoking tokens. A secret is shown once, and only its digest is stored."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field

from trimtab.changes import intents, runs
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.tokens import NewToken, TokenRow
from trimtab.model.errors import BadInput, Conflict
from trimtab.model.names import DottedName, TenantPath
from trimtab.model.reasons import Why
from trimtab.model.records import Token, Workload
from trimtab.model.strict import Strict
from trimtab.model.tokens import new_secret, secret_digest
from trimtab.model.units import Duration, format_duration
from trimtab.queries.lookup import find_token, find_workload

from ..cluster import Cause, TheCluster
from ..http.access import TheCaller, needs
from ..rows import row_of

router = APIRouter()

Lifetime = Annotated[Duration, Field(gt=0)]


class TokenRequest(Strict):
    name: DottedName | None = None
    role: Literal["admin", "write", "read-only", "discovery", "dispatch"]
    tenant: TenantPath | None = None
    workload: str | None = Field(default=None, description="The one that a dispatch token is for.")
    ttl: Lifetime | None = None


class RevokeRequest(Strict):
    # In the body, because it may be the secret, and URLs end up in logs.
    token: str


def _row(token: Token) -> TokenRow:
    return row_of(TokenRow, token, tenant=token.scope, workload=token.dispatches)


def _describe(token: Token) -> str:
    return f"{token.role} token {token.name or token.id}"


def _withdraw(draft: Draft, tokens: Iterable[Token], fate: str, cause: str) -> None:
    for token in tokens:
        reason = Why.token_withdrawn(token=_describe(token), fate=fate)
        draft.write("token", "done", reason, delete=[token], cause=cause)
        if token.bus_key:
            intents.revoke(draft, token.bus_key, reason, cause, token.expires_at)


def issue(draft: Draft, secret: str, ttl_s: float | None, cause: str, **fields: Any) -> Token:
    """Also clears out the tokens that have expired. `fields` are the new one's role, name and scope."""
    digest, expires_at = secret_digest(secret), draft.now + ttl_s if ttl_s else None
    token = Token(id=draft.new_id(), digest=digest, created_at=draft.now, expires_at=expires_at, **fields)
    expired = [t for t in draft.view.tokens.values() if t.expires_at and t.expires_at <= draft.now]
    _withdraw(draft, expired, "has expired", cause)
    if token.name and any(other.name == token.name for other in draft.view.tokens.values()):
        raise Conflict(f"a token is already called {token.name}: revoke it, or choose another name")
    lifetime = f", good for {format_duration(round(expires_at - draft.now))}" if expires_at else ""
    reason = Why.token_made(token=_describe(token), lifetime=lifetime)
    draft.write("token", "done", reason, token, cause=cause)
    return token


def _dispatchable(view: View, name: str, tenant: str | None) -> Workload:
    workload = find_workload(view, name, lambda owner: tenant in (None, owner))
    runs.check_dispatchable(workload)
    return workload


@router.post("/tokens")
async def create_token(asked: TokenRequest, cluster: TheCluster, cause: Cause) -> NewToken:
    if asked.role == "admin" and asked.tenant:
        raise BadInput("an admin token cannot be confined to a tenant; use the role write")
    if asked.role == "write" and not asked.tenant:
        raise BadInput("a write token needs a tenant; only an admin token writes everywhere")
    if (asked.role == "dispatch") != (asked.workload is not None):
        raise BadInput("a dispatch token needs a workload, and no other role takes one")
    secret = new_secret()

    def change(draft: Draft) -> Token:
        job = None if asked.workload is None else _dispatchable(draft.view, asked.workload, asked.tenant)
        scope, name = job.tenant if job else asked.tenant, asked.name or ""
        return issue(
            draft,
            secret,
            asked.ttl,
            cause,
            role=asked.role,
            name=name,
            scope=scope,
            dispatches=job and job.workload,
        )

    return {**_row(await cluster.write(change)), "secret": secret}


@router.get("/tokens")
async def list_tokens(cluster: TheCluster) -> list[TokenRow]:
    tokens = (await cluster.read()).tokens.values()
    return [_row(token) for token in sorted(tokens, key=lambda token: token.created_at)]


@router.get("/tokens/self")
@needs("read")
async def show_own_token(caller: TheCaller) -> TokenRow:
    if caller.token:
        return _row(caller.token)
    return {
        "id": None,
        "name": "",
        "role": "admin",
        "tenant": None,
        "workload": None,
        "created_at": None,
        "expires_at": None,
    }


@router.post("/tokens/revoke")
async def revoke_token(asked: RevokeRequest, cluster: TheCluster, cause: Cause) -> TokenRow:
    if secret_digest(asked.token) == secret_digest(cluster.runtime.keys.admin_token):
        raise Conflict(
            "that is the admin token of the keys folder, which the ledger does not hold: "
            "write a new secret into its file, `admin-token`, and restart the api"
        )

    def change(draft: Draft) -> TokenRow:
        token = find_token(draft.view, asked.token)
        _withdraw(draft, [token], "was revoked", cause)
        return _row(token)

    return await cluster.write(change)
