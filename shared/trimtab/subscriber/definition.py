"""What a user writes: a name, and handlers."""

import inspect
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, TypeVar

from pydantic import ValidationError

from ..model.api.frameworks import Enrolment
from ..model.api.runs import RunRow
from ..model.api.subscriptions import Pattern
from ..model.errors import BadInput, reported_as
from ..model.messages import NodeStats, OperationEvent
from ..model.names import DEFAULT_TENANT, check_name, check_tenant
from ..model.settings import Settings
from .context import Context
from .framework import Framework, Offer
from .handlers import MAX_BACKOFF_S, Handler, OperationHandler
from .offers import OfferHandler
from .running import run
from .runs import END_STATES, for_each_end

OnOperation = TypeVar(
    "OnOperation", bound=Callable[[OperationEvent], object] | Callable[[OperationEvent, Context], object]
)
OnRunEnd = TypeVar("OnRunEnd", bound=Callable[[RunRow], object] | Callable[[RunRow, Context], object])
OnStats = TypeVar("OnStats", bound=Callable[[NodeStats], object] | Callable[[NodeStats, Context], object])
OnTimer = TypeVar("OnTimer", bound=Callable[[float], object] | Callable[[float, Context], object])
OnOffer = TypeVar(
    "OnOffer", bound=Callable[[Offer], Awaitable[object]] | Callable[[Offer, Context], Awaitable[object]]
)


class Subscriber:
    """A service for `trimtab serve`. The cluster keeps its place under `name`, which its copies share."""

    def __init__(self, name: str) -> None:
        with reported_as(BadInput, "the subscriber's name", ValueError):
            self.name = check_name(name)
        self._operations: dict[str, OperationHandler] = {}
        self._stats: dict[str, Handler] = {}
        self._timers: list[tuple[Handler, float]] = []
        self._offers: OfferHandler | None = None

    def on_operation(
        self,
        *,
        kind: str | Sequence[str] = (),
        state: str | Sequence[str] = (),
        tenant: str | None = None,
        start: Literal["now", "all"] = "now",
        attempts: int = 8,
        backoff_s: float = 1.0,
        name: str | None = None,
    ) -> Callable[[OnOperation], OnOperation]:
        """Has a function handle each matching event at least once. `tenant` includes all below it.

        If it raises, the event comes again after `backoff_s`, doubled each time, and becomes a dead
        letter after `attempts`. Its place is kept under its pattern and `name`, by default the function's.
        """
        if attempts < 1:
            raise BadInput(f"attempts must be at least 1, not {attempts}")
        if not 0 < backoff_s <= MAX_BACKOFF_S:
            raise BadInput(f"backoff_s must be above 0 and at most {MAX_BACKOFF_S:g}, not {backoff_s}")

        def register(function: OnOperation) -> OnOperation:
            handler = Handler(function)
            handler.name = name or handler.name.lstrip("_")
            try:
                pattern = Pattern(
                    handler=handler.name,
                    kinds=_listed(kind),
                    states=_listed(state),
                    tenant=tenant,
                    start=start,
                )
            except ValidationError as error:
                first = error.errors()[0]
                place = str(first["loc"][0]).removesuffix("s")
                raise BadInput(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None
            if handler.name in self._operations:
                raise BadInput(f"two handlers are called {handler.name}: give one a `name`")
            self._operations[handler.name] = OperationHandler(handler, pattern, attempts, backoff_s)
            return function

        return register

    def on_run_end(
        self,
        *,
        workload: str | None = None,
        tenant: str | None = None,
        start: Literal["now", "all"] = "now",
        attempts: int = 8,
        backoff_s: float = 1.0,
        name: str | None = None,
    ) -> Callable[[OnRunEnd], OnRunEnd]:
        """Has a function handle each run that has ended, in whatever state, at least once.

        `workload` is a name or a tenant/name. The other arguments are those of `on_operation`.
        """

        def register(function: OnRunEnd) -> OnRunEnd:
            handler = Handler(function)
            self.on_operation(
                kind="run",
                state=END_STATES,
                tenant=tenant,
                start=start,
                attempts=attempts,
                backoff_s=backoff_s,
                name=name or handler.name.lstrip("_"),
            )(for_each_end(handler, workload))
            return function

        return register

    def on_stats(self) -> Callable[[OnStats], OnStats]:
        """Has a function handle each node's latest stats. They are neither kept nor tried again."""

        def register(function: OnStats) -> OnStats:
            handler = Handler(function)
            if handler.name in self._stats:
                raise BadInput(f"two handlers of stats are called {handler.name}")
            self._stats[handler.name] = handler
            return function

        return register

    def on_timer(self, *, every_s: float) -> Callable[[OnTimer], OnTimer]:
        """Calls a function with the time: at the start, and `every_s` after each call ends, in every copy."""
        if not 0 < every_s < math.inf:
            raise BadInput(f"every_s must be a number of seconds above 0, not {every_s}")

        def register(function: OnTimer) -> OnTimer:
            self._timers.append((Handler(function), every_s))
            return function

        return register

    def on_offer(
        self, *, tenant: str = DEFAULT_TENANT, minimum: Mapping[str, str | float] | None = None
    ) -> Callable[[OnOffer], OnOffer]:
        """Makes the subscriber a framework of `tenant`, and has an async function answer its offers.

        None holds less than `minimum`. One that the function leaves unanswered is declined.
        """
        try:
            framework = Framework(check_tenant(tenant), self.name)
            enrolment = Enrolment.model_validate({"minimum": minimum or {}})
        except ValidationError as error:
            raise BadInput(f"minimum: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        except ValueError as error:
            raise BadInput(f"tenant: {error}") from None

        def register(function: OnOffer) -> OnOffer:
            handler = Handler(function)
            if not inspect.iscoroutinefunction(inspect.unwrap(function)):
                raise BadInput(f"handler {handler.name} must be async, to await its answer to an offer")
            if self._offers:
                raise BadInput(f"subscriber {self.name} is one framework, so it has one handler of offers")
            self._offers = OfferHandler(handler, framework, enrolment)
            return function

        return register

    @property
    def framework(self) -> Framework:
        if not self._offers:
            raise BadInput(f"subscriber {self.name} is not a framework: it has no @subscriber.on_offer()")
        return self._offers.framework

    async def __call__(self, settings: Settings) -> None:
        """Runs until it is cancelled."""
        if not (self._operations or self._stats or self._timers or self._offers):
            raise BadInput(f"subscriber {self.name} has no handler: add one with @subscriber.on_operation()")
        await run(
            self.name,
            settings,
            list(self._operations.values()),
            list(self._stats.values()),
            self._timers,
            self._offers,
        )


def _listed(words: str | Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)
