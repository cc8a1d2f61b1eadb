"""Secrets: what a value may be, what is shown of one, and which variables come to hold one."""

from collections.abc import Iterable, Mapping
from typing import Literal

from typing_extensions import TypedDict

from .errors import BadInput
from .references import references

MAX_VALUE_BYTES = 32 * 1024


class SecretRow(TypedDict):
    tenant: str
    name: str
    version: int
    updated_at: float
    # The names of the tenant's workloads that need it.
    used_by: list[str]


class SecretChange(SecretRow):
    change: Literal["created", "updated", "unchanged"]
    # Those of `used_by` whose replicas are being replaced.
    rolling: list[str]


def checked_value(data: bytes) -> str:
    """It becomes an environment variable. No error repeats any of it."""
    if not data:
        raise BadInput("the secret's value is empty")
    if len(data) > MAX_VALUE_BYTES:
        raise BadInput(f"a secret holds at most {MAX_VALUE_BYTES // 1024}KiB")
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise BadInput("a secret is UTF-8 text with no NUL character; encode anything else, with base64 say")


def secret_variables(secrets: Iterable[str], env: Mapping[str, str]) -> set[str]:
    """The variables of `secrets`, and those of `env` that are built from them."""
    found = set(secrets) - set(env)
    needs = {name: set(references(text)) for name, text in env.items()} if found else {}
    while more := {name for name, needed in needs.items() if name not in found and needed & found}:
        found |= more
    return found
