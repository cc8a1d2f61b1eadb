"""The scaler's service: its policy, the poller that feeds it, and the providers that carry out its orders."""

from trimtab.model.settings import Settings
from trimtab.runtime.process import run_together
from trimtab.runtime.service import Runtime, drive, run_service

from .policy import Scaler
from .providers.executor import Executor
from .rightsizing.recollection import keep_recalling
from .sources.poller import poll


async def serve(settings: Settings) -> None:
    async def work(runtime: Runtime) -> None:
        scaler = Scaler(settings)
        recalling = keep_recalling(runtime, scaler.rightsizer.learning)
        await run_together(drive(runtime, scaler, poll), Executor(runtime).run(), recalling)

    await run_service("scaler", settings, lambda runtime: runtime.lead(work))
