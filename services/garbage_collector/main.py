"""The garbage collector's service: its policy, and the trimming of history, which is no transaction."""

from trimtab.model.settings import Settings
from trimtab.runtime.process import run_together
from trimtab.runtime.service import Runtime, drive, run_service

from .history import keep_trimming
from .policy import GarbageCollector


async def serve(settings: Settings) -> None:
    async def work(runtime: Runtime) -> None:
        await run_together(drive(runtime, GarbageCollector(settings)), keep_trimming(runtime))

    await run_service(
        "garbage-collector", settings, lambda runtime: runtime.lead(work), GarbageCollector.interest
    )
