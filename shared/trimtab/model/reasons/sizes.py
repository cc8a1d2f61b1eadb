"""Why a booking is what it is."""

from enum import unique

from .base import Wordings


@unique
class SizeWhy(Wordings):
    """The reasons of `rightsize`."""

    # Why it changes
    booking_follows_usage = "{changes}"
    booking_after_oom_kill = "{changes}, after it was killed for lack of memory"
    booking_within_bounds = "{changes}, to keep within its bounds"
    booking_as_written = "{changes}, as `resources` has it"
    booking_short_of_written = "{changes}, which is still short of the {wanted} in `resources`"
    booking_outgrew_node = "{node} has no room for the {wanted} that it needs"
    booking_like_others = "{changes}, like the workload's other replicas"
    booking_kept = "its slot is sized by its own usage from now on, not like new slots"
    booking_kill_noted = "it was killed for lack of memory, and keeps its {amount}"
    booking_for_new_slots = "new slots start at {amounts}"
    booking_found = "its booking is the one that it has on {node}"
    booking_forgotten = "there is no booking to remember any more"

    # Why it does not
    booking_at_bound = "it needs {wanted}, and {field} is {bound}"
    booking_beyond_nodes = "it needs {wanted}, and no node that it may run on could hold more than {most}"
    booking_over_limit = "it needs {wanted}, and the limit of {tenant} leaves it {most}"
    booking_cannot_move = "it needs {wanted}, which {node} has no room for, and it stays there: {why}"
    booking_awaits_room = "it needs {wanted}, which {node} will have room for once other replicas have left"
    booking_without_room = "it needs {wanted}, which no node has room for"
    booking_unhindered = "nothing holds its booking back any more"
    booking_move_withdrawn = "it need not move for its booking now"
