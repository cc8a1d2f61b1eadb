"""Names. They end up in subjects, keys and paths, so their alphabet is small."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

MAX_NAME_LENGTH = 63
MAX_TENANT_DEPTH = 8
DEFAULT_TENANT = "default"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_DOTTED = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]*")


def _checker(pattern: re.Pattern[str], alphabet: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if len(text) > MAX_NAME_LENGTH:
            raise ValueError(f"a name has at most {MAX_NAME_LENGTH} characters, and this has {len(text)}")
        if not pattern.fullmatch(text):
            raise ValueError(
                f"{text!r} is not a valid name: use {alphabet}, starting with a letter or a digit"
            )
        return text

    return check


check_name = _checker(_NAME, "ASCII letters, digits, '-' and '_'")
check_dotted_name = _checker(_DOTTED, "ASCII letters, digits, '-', '_' and '.'")
check_label = _checker(_LABEL, "ASCII letters, digits, '-', '_', '.' and '/'")


def check_tenant(path: str) -> str:
    segments = path.split("/")
    if len(segments) > MAX_TENANT_DEPTH:
        raise ValueError(f"a tenant's path has at most {MAX_TENANT_DEPTH} segments")
    for segment in segments:
        check_name(segment)
    return path


def within(tenant: str, ancestor: str) -> bool:
    """Whether `tenant` is `ancestor` or lies below it."""
    return tenant == ancestor or tenant.startswith(ancestor + "/")


@lru_cache(maxsize=4096)
def lineage(tenant: str) -> tuple[str, ...]:
    """Each level of the tree from the top down to the tenant itself."""
    segments = tenant.split("/")
    return tuple("/".join(segments[: depth + 1]) for depth in range(len(segments)))


def natural_order(name: str) -> tuple[int, str]:
    """A sort key that puts slot 2 before slot 10."""
    return len(name), name


# Nodes and tenants' segments are tokens of NATS subjects, where a dot separates.
Name = Annotated[str, AfterValidator(check_name)]
DottedName = Annotated[str, AfterValidator(check_dotted_name)]
Label = Annotated[str, AfterValidator(check_label)]
TenantPath = Annotated[str, AfterValidator(check_tenant)]


def first_few(names: Sequence[str], total: int | None = None) -> str:
    """A list for a message. `total` is for when `names` are themselves only the first."""
    shown = names[:12]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + f" and {more} more" * (more > 0)
