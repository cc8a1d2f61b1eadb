"""Seals the passwords in documents' URLs: those that arrive, and those that a ledger holds in clear."""

import contextlib
import logging
from collections.abc import Iterable
from typing import TypeVar, cast

from trimtab.ledger.draft import Draft
from trimtab.model.errors import BadInput, TrimtabError
from trimtab.model.reasons import Why
from trimtab.model.records import Version, Workload, replace
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.runtime.service import Runtime
from trimtab.runtime.url_logins import Key, sealed
from trimtab.system.ticks import next_tick

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 5.0

D = TypeVar("D")


def with_sealed_urls(runtime: Runtime, documents: Iterable[D]) -> list[D]:
    """Raises BadInput."""
    return [
        cast(D, sealed(lambda: runtime.keys.secrets_key, each)) if isinstance(each, WorkloadSpec) else each
        for each in documents
    ]


def seal_stored(draft: Draft, key: Key) -> None:
    """Their digests stay, so no replica restarts."""
    records: list[Workload | Version] = [*draft.view.workloads.values(), *draft.view.versions.values()]
    for record in records:
        # What was sealed under another key is hidden already.
        with contextlib.suppress(BadInput):
            if (spec := sealed(key, record.spec)) is not record.spec:
                draft.write("secret", "done", Why.password_sealed(), replace(record, spec=spec))


async def keep_sealed(runtime: Runtime) -> None:
    """A restored ledger arrives as a new view."""
    done = None
    while True:
        if (view := runtime.view) is not done:
            try:
                await runtime.transact(lambda draft: seal_stored(draft, lambda: runtime.keys.secrets_key))
                done = view
            except TrimtabError as error:
                log.warning("cannot seal the passwords in stored URLs yet: %s", error)
        await next_tick(_LOOK_EVERY_S)
