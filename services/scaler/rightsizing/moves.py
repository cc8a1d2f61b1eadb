"""Whether a replica whose booking has outgrown its node has anywhere to go, and may try that now."""

import math

from trimtab.changes.room import is_on
from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Operation, Workload
from trimtab.model.settings import Settings
from trimtab.placement.fit import Fit, Need
from trimtab.placement.room import Room, find_room
from trimtab.queries.move_cooldown import Cooldowns

from ..pools import members
from .room import need_of

# A search for moves that would make room is costly, and a full cluster may have many to search for.
_SEARCH_AGAIN_S, _BETWEEN_SEARCHES_S = 600.0, 1.0
# By then the rebalancer or a pool has taken up a move that lacks room, if either can.
_TAKEN_UP_WITHIN_S = 60.0


def fits_elsewhere(view: View, need: Need) -> bool:
    fit = Fit(view, need)
    return bool((fit.nodes & ~fit.fleet.mask_of(need.leaving.node if need.leaving else None)).any())


def _pool_could_add_node(view: View, need: Need) -> bool:
    growing = (pool for pool in view.pools.values() if len(members.staying(view, pool)) < pool.spec.max)
    return any(members.zones_that_hold(view, pool, need.anywhere) for pool in growing)


def waits_in_vain(view: View, workload: Workload, move: Operation, now: float) -> bool:
    """No room is on its way, and meanwhile the replica takes none where it is, and cannot be preempted."""
    if not move.lacks_room or move.room_on or now - move.created_at < _TAKEN_UP_WITHIN_S:
        return False
    original = view.allocations[move.allocation or ""]
    need = need_of(view, workload, original, move.resources or original.resources)
    is_coming = any(map(members.on_its_way, view.machines.values()))
    return not (is_coming or _pool_could_add_node(view, need) or fits_elsewhere(view, need))


class Moves:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.cooldowns = Cooldowns(settings.rebalancer)
        # By allocation.
        self._searched_at: dict[str, float] = {}
        self._last_search_at = -math.inf

    def rests(self, allocation: Allocation, now: float) -> bool:
        return not self.cooldowns.moves_left(allocation, now)

    def has_somewhere(self, view: View, need: Need, now: float) -> bool:
        """Another node as it is, one that a pool would add, or one that a few other moves would free."""
        leaving = need.leaving
        assert leaving
        if fits_elsewhere(view, need) or _pool_could_add_node(view, need):
            return True
        if (
            not is_on(view, self._settings)
            or abs(now - self._last_search_at) < _BETWEEN_SEARCHES_S
            or abs(now - self._searched_at.get(leaving.id, -math.inf)) < _SEARCH_AGAIN_S
        ):
            return False
        self._searched_at[leaving.id] = self._last_search_at = now
        return isinstance(find_room(view, need, self._settings, now), Room)

    def forget_old(self, now: float) -> None:
        self.cooldowns.forget_old(now)
        self._searched_at = {id: at for id, at in self._searched_at.items() if now - at < _SEARCH_AGAIN_S}
