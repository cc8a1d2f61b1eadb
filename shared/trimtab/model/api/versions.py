"""What applying and deleting documents did, and the versions that came of it."""

from typing import Any, Literal

from typing_extensions import TypedDict

from ..actors import ActorKind
from .listings import OriginRow


class Applied(TypedDict):
    kind: str
    # None for a pool or a tenant.
    tenant: str | None
    name: str
    # `deleted` is for what was pruned.
    change: Literal["created", "updated", "scaled", "unchanged", "deleted"]
    owner: str | None
    # It existed with another owner, or with none.
    taken_over: bool
    # 0 for a tenant, which has no versions.
    version: int
    trace_id: str | None
    # A link to the trace, if Jaeger's address is known.
    trace_url: str | None


class Deleted(TypedDict):
    kind: str
    tenant: str | None
    name: str
    change: Literal["deleted", "absent"]


class FieldChange(TypedDict):
    # Such as `resources.memory`. The values are as a document has them, and None where it has none.
    field: str
    old: Any
    new: Any
    # It belongs to the template, so that replicas or nodes have to be replaced.
    replaces: bool


class VersionRow(TypedDict):
    version: int
    current: bool
    # It was rolled back from.
    abandoned: bool
    running: int
    reason: str
    # From the version before; None if that is not kept.
    diff: list[FieldChange] | None
    # Without its size.
    document: dict[str, Any]
    created_at: float
    # The token's name, or the service that decided. None if an earlier release made it.
    actor: str | None
    actor_kind: ActorKind | None
    follows: OriginRow | None
