"""The registrar's shell: it tells `machine.py` what the nodes say, and carries out what that decides."""

import asyncio
import contextlib
import time

from nats.aio.msg import Msg

from trimtab.bus import subjects
from trimtab.ledger.draft import BATCH_RECORDS
from trimtab.model.errors import Conflict, Unavailable
from trimtab.model.messages import Heartbeat, Report
from trimtab.model.records import Node, Record
from trimtab.model.settings import Settings
from trimtab.model.traffic import Traffic
from trimtab.runtime.holdings import ECHO, read_holdings
from trimtab.runtime.process import run_together, wait_for_event, wait_for_turn
from trimtab.runtime.service import Runtime, run_service
from trimtab.system.ticks import to_next_tick

from .actions import Action, Read, Send, Wake, Write
from .assignment_sender import AssignmentSender
from .certificates.keeper import CertificateKeeper
from .machine import RegistrarMachine
from .publisher import Publisher
from .revocations import Revocations
from .stream_copies import StreamCopies
from .turns import COMMON, Turns, awaiting_tenants

# Well within the second after which an agent repeats its report.
_LONGEST_REST_S = 0.3


async def serve(settings: Settings) -> None:
    async def lead(runtime: Runtime) -> None:
        await runtime.lead(lambda _: Registrar(runtime).run())

    await run_service("registrar", settings, lead)


class Registrar:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._publisher = runtime, Publisher(runtime)
        self._machine = RegistrarMachine(runtime.view, runtime.settings, time.monotonic())
        self._sender = AssignmentSender(runtime, self._machine.dispatch, self._queue_report)
        # By subject: the node, and its last heartbeat as it came and as it was read.
        self._heartbeats: dict[bytes, tuple[str, bytes, Heartbeat]] = {}
        self._unread: dict[str, bytes] = {}
        self._reporting = Turns(_LONGEST_REST_S)
        self._wakes = {wake: asyncio.Event() for wake in Wake}

    async def run(self) -> None:
        runtime, view = self._runtime, self._runtime.view
        async with contextlib.AsyncExitStack() as stack:
            view.listeners.append(self._note_change)
            stack.callback(view.listeners.remove, self._note_change)
            runtime.bus.on_reconnect.append(self._machine.liveness.fresh_grace)
            stack.callback(runtime.bus.on_reconnect.remove, self._machine.liveness.fresh_grace)
            stack.push_async_callback(
                await runtime.bus.subscribe(subjects.FROM_NODES, self._receive, self._receive_repeat)
            )
            await run_together(
                self._publisher.run(),
                self._echo(),
                self._judge(),
                self._record(),
                self._sender.run(self._wakes[Wake.SENDER]),
                Revocations(runtime).run(),
                StreamCopies(runtime).run(),
                CertificateKeeper(runtime, self._machine.dispatch, self._wakes[Wake.SENDER].set).run(),
            )

    def _note_change(self, old: Record | None, new: Record | None) -> None:
        if isinstance(old, Node) and not new:
            self._heartbeats.pop(subjects.from_node(old.name, "heartbeat").encode(), None)
        self._sender.note_change(old)
        for wake in self._machine.changed(old, new):
            self._wakes[wake].set()

    def _receive_repeat(self, subject: bytes, data: bytes) -> bool:
        """Nearly every heartbeat is the same as the node's last, and calls for no answer."""
        if not (known := self._heartbeats.get(subject)) or known[1] != data:
            return False
        for action in self._machine.heard_heartbeat(known[0], known[2], time.monotonic()):
            if not isinstance(action, Wake):
                # To hear it twice does no harm.
                return False
            self._wakes[action].set()
        return True

    def _queue_report(self, node: str) -> None:
        """Again after each assignment, since the agent reports on that only once it has its receipt."""
        if node in self._unread:
            for lane in awaiting_tenants(self._runtime.view, node) or [COMMON]:
                self._reporting.add(node, lane)
            self._wakes[Wake.ROUND].set()

    async def _receive(self, raw: Msg) -> None:
        node, machine = subjects.node_of(raw.subject), self._machine
        if node == ECHO:
            await self._do(machine.echoed(time.monotonic()))
        elif raw.subject.endswith(".holdings"):
            if holdings := read_holdings(self._runtime, raw):
                await self._do(machine.heard_holdings(node, holdings))
        elif raw.subject.endswith(".report"):
            # A later report holds all that an unanswered one did, so under load most are never read.
            if (data := self._runtime.bus.whole(raw)) is not None:
                self._unread[node] = data
                self._queue_report(node)
                await self._do(machine.heard_report(node, time.monotonic()))
        elif raw.subject.endswith(".traffic"):
            if traffic := self._runtime.bus.read(raw, Traffic):
                await self._do(machine.heard_traffic(node, traffic, time.time()))
        elif heartbeat := self._runtime.bus.read(raw, Heartbeat):
            if node in self._runtime.view.nodes and raw.subject.endswith(".heartbeat"):
                self._heartbeats[raw.subject.encode()] = node, raw.data, heartbeat
            await self._do(machine.heard_heartbeat(node, heartbeat, time.monotonic()))

    async def _do(self, actions: list[Action]) -> None:
        runtime, machine = self._runtime, self._machine
        for action in actions:
            match action:
                case Wake():
                    self._wakes[action].set()
                case Send(node, receipt):
                    await runtime.bus.send(subjects.to_node(node, "receipt"), receipt)
                case Read(revisions, catch_up):
                    if catch_up:
                        await runtime.follower.catch_up()
                    hashes = await runtime.ledger.hashes_at(revisions)
                    await self._do(machine.ledger_answered(hashes, time.monotonic()))
                case Write(change):
                    await self._do(machine.ledger_answered(await runtime.transact(change), time.monotonic()))

    async def _echo(self) -> None:
        while True:
            await self._runtime.bus.send(subjects.from_node(ECHO, "heartbeat"), Heartbeat())
            await asyncio.sleep(to_next_tick(self._machine.next_echo_s()))

    async def _judge(self) -> None:
        while True:
            await wait_for_event(self._wakes[Wake.LIVENESS], None)
            with contextlib.suppress(Unavailable, Conflict):
                await self._runtime.transact(self._machine.liveness.judge)

    async def _record(self) -> None:
        while True:
            await wait_for_turn(self._wakes[Wake.ROUND], self._reporting.wait_s(time.monotonic()))
            try:
                await self._do(self._machine.begin_round(self._read_reports(), time.monotonic()))
            except (Unavailable, Conflict):
                self._machine.ledger_failed()
            await self._publisher.let_catch_up()

    def _read_reports(self) -> dict[str, Report]:
        """One transaction's worth: enough that like changes share an event, and no more to wait behind."""
        reports = {}

        def read(node: str) -> int:
            subject, data = subjects.from_node(node, "report"), self._unread.pop(node)
            if report := self._runtime.bus.parse(subject, data, Report):
                reports[node] = report
            return len(report.tasks) if report and report.tasks else 1

        self._reporting.take(time.monotonic(), BATCH_RECORDS, read)
        return reports
