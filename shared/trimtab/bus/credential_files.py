"""Whether NATS's seeds, JWTs and `.creds` files are whole. It loads no cryptography, for the agent's sake."""

import base64
import binascii
import json
import re
from typing import NamedTuple

_JWT = r"[\w-]+\.([\w-]+)\.[\w-]{86}"
_CREDENTIALS = re.compile(
    r"-+BEGIN NATS USER JWT-+\s+(\S+)\s+-+END NATS USER JWT-+\s.*"
    r"-+BEGIN USER NKEY SEED-+\s+(\S+)\s+-+END USER NKEY SEED-{5,}",
    re.DOTALL,
)


class Credentials(NamedTuple):
    jwt: str
    name: str
    public_key: str
    seed: str


def is_seed(text: str) -> bool:
    """Two bytes of prefix, 32 of key and a checksum, in base 32."""
    if not re.fullmatch("S[A-Z2-7]{57}", text):
        return False
    raw = base64.b32decode(text + "======")
    return binascii.crc_hqx(raw[:-2], 0) == int.from_bytes(raw[-2:], "little")


def _holder(jwt: str) -> tuple[str, str] | None:
    if not (parts := re.fullmatch(_JWT, jwt, re.ASCII)):
        return None
    try:
        claims = json.loads(base64.urlsafe_b64decode(parts[1] + "=="))
        return str(claims["name"]), str(claims["sub"])
    except (ValueError, KeyError, TypeError):
        return None


def is_jwt(text: str) -> bool:
    return _holder(text) is not None


def read_credentials(text: str) -> Credentials | None:
    if not (text.isascii() and "\0" not in text and (parts := _CREDENTIALS.match(text))):
        return None
    holder = _holder(parts[1])
    return Credentials(parts[1], *holder, parts[2]) if holder and is_seed(parts[2]) else None
