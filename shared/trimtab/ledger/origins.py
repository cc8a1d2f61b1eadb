"""With which change each recent span's chain of decisions began, so that the next link can name it too."""

from ..model.actors import ActorKind, Origin
from .transaction import Note

_GENERATION = 2048
# What a service decides or finds by itself. Its other writes only keep records, and explain nothing.
_SERVICES_BEGIN = frozenset(
    {"lose", "join", "remove", "drain", "resize", "move", "evict", "preempt", "scale", "rollback", "run"}
    | {"backup", "replace"}
)


def origin_of(note: Note, actor: str, actor_kind: ActorKind) -> Origin | None:
    """What a decision follows if this note is its cause."""
    if note.follows:
        return note.follows
    # An `exec` rewrites its allocation, but is not why anything happens to that later.
    # A host is claimed on the way to an apply, and is written before it.
    begins = note.kind not in ("exec", "host") if actor_kind == "token" else note.kind in _SERVICES_BEGIN
    return Origin(actor, actor_kind, note.kind, note.tenant) if begins else None


class RecentOrigins:
    """By traceparent. Allocations keep none themselves: they are too many, and written too often."""

    def __init__(self) -> None:
        self._new: dict[str, Origin] = {}
        self._old: dict[str, Origin] = {}

    def learn(self, note: Note, actor: str, actor_kind: ActorKind) -> None:
        # The first note of a span is the decision, and the others come with it.
        if note.traceparent not in self._new and (origin := origin_of(note, actor, actor_kind)):
            if len(self._new) >= _GENERATION:
                self._old, self._new = self._new, {}
            self._new[note.traceparent] = origin

    def get(self, traceparent: str) -> Origin | None:
        return self._new.get(traceparent) or self._old.get(traceparent)
