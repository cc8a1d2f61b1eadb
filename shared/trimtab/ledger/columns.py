"""Many allocations as the first of them, and a column for each field in which any other differs.

A burst's log entries are stored so. Each service reads them in a third of the time, and holds each
common value once.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, defstruct
from msgspec.structs import asdict, astuple, fields, replace

from ..model.records import Allocation
from .sharing import share_column, share_values

_FIELDS = Allocation.__struct_fields__
_Differences: Any = defstruct(
    "Differences",
    [(each.name, list[each.type] | None, None) for each in fields(Allocation)],  # type: ignore[name-defined]
    omit_defaults=True,
)


class Columns(Struct):
    first: Allocation
    differences: _Differences


def to_columns(allocations: Sequence[Allocation]) -> Columns:
    columns = zip(_FIELDS, zip(*map(astuple, allocations), strict=True), strict=True)
    differing = {name: column for name, column in columns if column.count(column[0]) < len(column)}
    return Columns(allocations[0], _Differences(**differing))


def from_columns(table: Columns) -> list[Allocation]:
    first, passing = table.first, dict[Any, Any]()
    share_values(first, passing)
    differing = {name: column for name, column in asdict(table.differences).items() if column}
    names = tuple(differing)
    rows = zip(*(share_column(name, column, passing) for name, column in differing.items()), strict=True)
    return [replace(first, **dict(zip(names, row, strict=False))) for row in rows]
