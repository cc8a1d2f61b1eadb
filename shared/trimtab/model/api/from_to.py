"""The two nodes of a move. `from` is a keyword, so no class can declare it."""

from typing_extensions import TypedDict

FromTo = TypedDict("FromTo", {"from": str | None, "to": str | None})
