"""Ending a tree of processes."""

import signal
from collections.abc import Awaitable, Callable

from . import pauses
from .procfs import Process, uptime_s


async def end_tree(
    find_members: Callable[[], Awaitable[set[Process]]], main: Process | None, number: int, grace_s: float
) -> None:
    """Returns once no member is left."""
    began_s = uptime_s()
    members = await find_members()

    def main_first() -> list[Process]:
        """Or the task's own process could see its children die, and exit as if it were done."""
        return sorted(members, key=lambda member: member != main)

    if grace_s > 0:
        # Once only: what a task starts in order to clean up is left to finish.
        for process in main_first():
            process.send(number)
            process.send(signal.SIGCONT)
    while members:
        left_s = grace_s - pauses.elapsed_s(began_s)
        if left_s <= 0:
            for process in main_first():
                process.send(signal.SIGKILL)
        await next(iter(members)).ends_within(left_s if left_s > 0 else 0.5)
        members = await find_members()
