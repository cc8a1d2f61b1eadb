"""Tokens, as the api lists and issues them."""

from typing_extensions import TypedDict


class TokenRow(TypedDict):
    # None for the admin token in the keys folder, which the ledger does not hold.
    id: str | None
    name: str
    role: str
    # The subtree that it is confined to.
    tenant: str | None
    # The workload of that tenant that a dispatch token is for.
    workload: str | None
    created_at: float | None
    expires_at: float | None


class NewToken(TokenRow):
    # Shown this once: the ledger holds only its digest.
    secret: str


class NewJoinToken(TypedDict):
    token: str
