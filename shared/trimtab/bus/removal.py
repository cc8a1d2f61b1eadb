"""The cluster's word that a node's credentials were withdrawn, which that node can check by itself.

It is signed with the key that signed those credentials, so no other server can give it.
"""

import base64

from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from ..model.messages import Removal
from .credentials import claims_of, sign


def _statement(public_key: str, revoked_at: int) -> bytes:
    """No JWT has a space in it, so this cannot pass for anything else that the key signs."""
    return f"trimtab has revoked {public_key} at {revoked_at}".encode()


def signed_removal(account_seed: str, public_key: str, revoked_at: int) -> Removal:
    signature = sign(account_seed, _statement(public_key, revoked_at))
    return Removal(revoked_at=revoked_at, signature=base64.b64encode(signature).decode())


def withdraws(removal: Removal, jwt: str) -> bool:
    """False too for an earlier removal, after which the node has joined again."""
    claims = claims_of(jwt)
    issuer = VerifyKey(base64.b32decode(claims["iss"])[1:33])
    try:
        issuer.verify(_statement(claims["sub"], removal.revoked_at), base64.b64decode(removal.signature))
    except (CryptoError, ValueError):
        return False
    return removal.revoked_at >= int(claims["iat"])
