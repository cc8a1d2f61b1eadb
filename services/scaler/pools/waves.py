"""Puts the moves that lead to a packing in an order in which each has room before its replica stops."""

from collections import defaultdict

import numpy as np

from trimtab.placement.fleet import Ints

from .layout import Layout

# Items, each with the row of the node that it goes to.
Wave = list[tuple[int, int]]

# A plan lasts as many start-ups as it has waves, and the pool may not stay as it is for that long.
_MOST_WAVES = 40


def waves_to(layout: Layout, homes: Ints) -> list[Wave] | None:
    """None if some moves could only ever wait for each other's room."""
    homes = _without_exchanges(layout, homes)
    now, waves, stepped_aside = layout.homes.copy(), list[Wave](), set[int]()
    while (pending := np.flatnonzero(now != homes)).size:
        free, wave = layout.free(now), Wave()
        for item in pending.tolist():
            if (free[homes[item]] >= layout.sizes[item]).all():
                free[homes[item]] -= layout.sizes[item]
                wave.append((item, int(homes[item])))
        if not wave:
            wave = _step_aside(layout, now, homes, stepped_aside)
        if not wave or len(waves) == _MOST_WAVES:
            return None
        for item, row in wave:
            now[item] = row
        waves.append(wave)
    return waves


def _without_exchanges(layout: Layout, homes: Ints) -> Ints:
    """An item stays if one of the same size would take its place, and that one goes on in its stead."""
    homes, moving = homes.copy(), np.flatnonzero(homes != layout.homes).tolist()
    leaving = defaultdict[tuple[bytes, int], list[int]](list)
    for item in moving:
        leaving[layout.sizes[item].tobytes(), int(layout.homes[item])].append(item)
    for item in moving:
        while homes[item] != layout.homes[item]:
            others = leaving[layout.sizes[item].tobytes(), int(homes[item])]
            while others and homes[others[-1]] == layout.homes[others[-1]]:
                others.pop()
            if not others or not layout.allowed(item)[homes[others[-1]]]:
                break
            other = others.pop()
            homes[item], homes[other] = homes[other], homes[item]
    return homes


def _step_aside(layout: Layout, now: Ints, homes: Ints, stepped_aside: set[int]) -> Wave:
    """Breaks a ring of moves: an item that is in another's way waits on a third node, at most once."""
    pending, free = np.flatnonzero(now != homes), layout.free(now)
    choices = []
    for item in pending.tolist():
        coming = layout.sizes[pending[homes[pending] == now[item]]]
        if len(coming) and item not in stepped_aside:
            lets_in = (coming <= free[now[item]] + layout.sizes[item]).all(axis=1).any()
            choices.append((not lets_in, layout.weights[item], item))
    for *_, item in sorted(choices):
        rows = (free >= layout.sizes[item]).all(axis=1)
        rows[now[item]] = False
        if rows.any() and (rows := rows & layout.allowed(item)).any():
            stepped_aside.add(item)
            # Best where no other move is waiting for the room.
            awaited = np.bincount(homes[pending], minlength=len(rows))
            return [(item, int(min(np.flatnonzero(rows), key=awaited.__getitem__)))]
    return []
