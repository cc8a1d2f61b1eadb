"""Seals, encodes and sends the assignments that `dispatch.py` says are due."""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec import Raw

from trimtab.bus import subjects
from trimtab.model.records import Record, Version
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.runtime.process import wait_for_turn
from trimtab.runtime.service import Runtime
from trimtab.runtime.url_logins import for_node

from .certificates.serving import sealed_for_edge
from .dispatch import Dispatch
from .outgoing import Assignment, encode, encode_template
from .proxies.identities import certify
from .secrets import sealed_for
from .storage import add_credentials

log = logging.getLogger(__name__)


class AssignmentSender:
    def __init__(self, runtime: Runtime, dispatch: Dispatch, on_told: Callable[[str], None]) -> None:
        self._runtime, self._dispatch, self._on_told = runtime, dispatch, on_told
        # As they were encoded, since many nodes are sent the same.
        self._templates: dict[str, Raw] = {}

    def note_change(self, old: Record | None) -> None:
        if isinstance(old, Version):
            self._templates.pop(old.name_in_type, None)

    async def run(self, wake: asyncio.Event) -> None:
        while True:
            await wait_for_turn(wake, self._dispatch.wait_s(time.monotonic()))
            for name in self._dispatch.due(time.monotonic()):
                if assignment := self._dispatch.take(name, time.monotonic(), time.time()):
                    await self._send(name, assignment)
                    self._on_told(name)

    async def _send(self, name: str, assignment: Assignment) -> None:
        runtime, view = self._runtime, self._runtime.view
        if view.secrets:
            assignment.secrets = sealed_for(view, runtime.keys, name, assignment.templates.values())
        if assignment.storage.transfers:
            add_credentials(assignment.storage, view, runtime.keys, name, time.time())
        if assignment.edge:
            assignment.edge.certificates = sealed_for_edge(view, runtime.keys, name)
        if assignment.mesh:
            assignment.mesh = certify(assignment.mesh, runtime.keys, view.nodes[name].proxy_key, time.time())
        for key, spec in assignment.templates.items():
            if key not in self._templates:
                self._templates[key] = encode_template(self._opened(spec))
        encoded = encode(assignment, self._templates)
        await runtime.bus.send_encoded(subjects.to_node(name, "assignment"), encoded)

    def _opened(self, spec: WorkloadSpec) -> WorkloadSpec:
        try:
            return for_node(lambda: self._runtime.keys.secrets_key, spec)
        except ValueError as error:
            # Its download is then refused, and its task says so.
            log.error("%s: cannot read the password of an artifact: %s", spec.id, error)
            return spec
