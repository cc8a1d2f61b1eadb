"""One beat for the timers of a machine's services. Waking costs an idle process more than its work does."""

import asyncio


def to_next_tick(period_s: float) -> float:
    """The wait until the monotonic clock's next multiple of the period: over 0, and one period at most."""
    # In whole milliseconds, as the loop's timers are, so that a tick is never met twice.
    period_ms = max(1, round(period_s * 1000))
    return (period_ms - round(asyncio.get_running_loop().time() * 1000) % period_ms) / 1000


async def next_tick(period_s: float) -> None:
    await asyncio.sleep(to_next_tick(period_s))
