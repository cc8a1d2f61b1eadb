"""Amounts that read well, and the lines that put them into a document."""

import json
import math

from trimtab.model.units import Amounts, from_units, to_units, write_amounts

# Any other name is quoted: YAML could take it for a number or a keyword.
_USUAL = ("cpu", "memory", "disk", "gpu")


def rounded_up(resource: str, amount: float) -> int | float:
    """Two digits of cores, and five binary ones of memory. That adds too little to be advised away again."""
    units = max(1, to_units(resource, amount))
    step = max(2**20, 2 ** units.bit_length() // 32) if resource == "memory" else 10 ** len(str(units)[2:])
    return from_units(resource, math.ceil(units / step) * step)


def patch_for(resources: Amounts) -> str:
    """The whole field, so that pasting it loses no GPU or disk."""
    entries = (
        f"{n if n in _USUAL else json.dumps(n)}: {amount}" for n, amount in write_amounts(resources).items()
    )
    return f"resources: {{{', '.join(entries)}}}"
