"""The registrar's decisions, with no clock and no I/O. Each public method is an event, and returns actions.

What nodes say is dealt with in rounds: their positions are checked against the log, and then the reports of
those that are in step are recorded. `main.py` is the shell that carries out the actions.
"""

import logging
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar

from trimtab.changes import acceptance, divergence
from trimtab.changes.reports import record_report
from trimtab.ledger.draft import BATCH_RECORDS, FLOOD_OF_NOTES, Draft
from trimtab.ledger.view import View
from trimtab.model.messages import Heartbeat, Holdings, Position, Receipt, Report, Standing
from trimtab.model.records import Flag, Node, Record
from trimtab.model.settings import Settings
from trimtab.model.traffic import Traffic

from .actions import Action, Read, Send, Wake, Write
from .dispatch import Dispatch
from .history import History, revision_of
from .liveness import Liveness

log = logging.getLogger(__name__)

T = TypeVar("T")

_CALM_ECHO_S = 1.0

Phase = Literal[
    "idle", "catching_up", "checking", "rechecking", "doubting", "adopting", "restoring", "recording"
]
# A round skips the phases that it does not need.
STEPS: dict[Phase, set[Phase]] = {
    "idle": {"catching_up", "checking", "restoring", "recording", "idle"},
    # A stranger may have joined, or obeyed the last leader, a moment ago.
    "catching_up": {"checking", "restoring", "recording", "idle"},
    "checking": {"rechecking", "doubting", "adopting", "recording", "idle"},
    # A node that seems to have diverged may only be ahead of the view.
    "rechecking": {"doubting", "adopting", "recording", "idle"},
    "doubting": {"adopting", "recording", "idle"},
    # For nodes that have not obeyed the ledger since it was accepted, as they may have been away.
    "adopting": {"recording", "idle"},
    "restoring": {"recording", "idle"},
    "recording": {"idle"},
}


class RegistrarMachine:
    def __init__(self, view: View, settings: Settings, now_s: float) -> None:
        self.phase: Phase = "idle"
        self.liveness = Liveness(settings.registrar)
        self._view, self._history = view, History(view, settings.registrar)
        self.dispatch = Dispatch(view, settings, self._history, self.liveness)
        self._echo_s, self._echoed_at_s = min(0.25, settings.registrar.lost_after / 10), now_s
        # Before the echo that may be on its way, and before the next.
        self._pauses_s = self._echo_s, self._echo_s
        self.reports: dict[str, Report] = {}
        self._awaited: list[str] = []
        # Of the round under way: who is yet to be judged, who was a stranger, and what is being written.
        self._open: dict[str, Standing] = {}
        self._strangers: list[str] = []
        self._behind: dict[str, Holdings] = {}
        self._batch: dict[str, Report] = {}

    def next_echo_s(self) -> float:
        """The pause before the next echo, which is longer while nothing waits for time to pass."""
        is_calm = self._history.waited and not self._has_work and not self._view.emergency
        pause_s = _CALM_ECHO_S if is_calm and self.liveness.calm_s >= _CALM_ECHO_S else self._echo_s
        self._pauses_s = self._pauses_s[1], pause_s
        return pause_s

    def echoed(self, now_s: float) -> list[Action]:
        """It has heard its own message on the bus, and so could have heard the nodes'."""
        listened_s = min(now_s - self._echoed_at_s, max(self._pauses_s) + self._echo_s)
        self._echoed_at_s = now_s
        self.liveness.listened(listened_s)
        self._history.listened(listened_s)
        return [Wake.LIVENESS, *[Wake.ROUND] * self._has_work, *self._resume_sending()]

    def changed(self, old: Record | None, new: Record | None) -> list[Wake]:
        if isinstance(new, Flag) and new.name == "ledger-accepted":
            self._history.start_over()
        elif isinstance(new, Node):
            self.liveness.changed(new)
        self.dispatch.note_change(old, new)
        return self._resume_sending()

    def heard_heartbeat(self, node: str, heartbeat: Heartbeat, now_s: float) -> list[Action]:
        self._heard(node, now_s)
        self._history.heard(node, heartbeat)
        return self._answer(node, heartbeat.position, now_s) if self._history.in_step(node) else [Wake.ROUND]

    def heard_report(self, node: str, now_s: float) -> list[Action]:
        """The shell reads only each node's latest, and hands that to `begin_round`."""
        self._heard(node, now_s)
        return [Wake.ROUND]

    def heard_traffic(self, node: str, traffic: Traffic, wall_s: float) -> list[Action]:
        self.dispatch.note_traffic(node, traffic, wall_s)
        return [*self._resume_sending()]

    def heard_holdings(self, node: str, holdings: Holdings) -> list[Action]:
        self._history.holdings[node] = holdings
        return [Wake.ROUND]

    def begin_round(self, reports: dict[str, Report], now_s: float) -> list[Action]:
        for node, report in reports.items():
            self._history.heard(node, report)
        self.reports |= reports
        self._strangers, self._behind = [], {}
        if self._history.has_strangers:
            return self._step("catching_up", Read([], catch_up=True))
        return self._check(now_s)

    def ledger_failed(self) -> None:
        """Ends the round. Agents repeat whatever gets no receipt."""
        self._step("idle")

    def ledger_answered(self, outcome: Any, now_s: float) -> list[Action]:
        """With the outcome of the round's latest Read or Write."""
        match self.phase:
            case "catching_up":
                return self._check(now_s)
            case "checking" | "rechecking":
                return [*self._judge(outcome), *self._act_on_verdicts(now_s)]
            case "doubting":
                if outcome:
                    log.error("%s", outcome)
                for node, standing in self._open.items():
                    self._history.judged(node, standing)
                return self._adopt(now_s)
            case "adopting":
                for node, holdings in self._behind.items():
                    self._history.believe(node, holdings)
                return self._record(now_s)
            case "restoring":
                log.info("the restored ledger has adopted what %d node(s) run", outcome)
                self._history.holdings.clear()
                return self._record(now_s)
            case _:
                receipts = (Send(node, receipt) for node, receipt in outcome.items())
                again = [Wake.ROUND] * bool(self.reports)
                return self._step("idle", *receipts, *again, *self._resume_sending())

    @property
    def _has_work(self) -> bool:
        return self._history.has_work or bool(self.reports)

    def _heard(self, node: str, now_s: float) -> None:
        # Or the long pauses between echoes would be added to its silence.
        ahead_s = now_s - self._echoed_at_s - self._echo_s
        self.liveness.heard(node, 0.0 if ahead_s < 0 else ahead_s if ahead_s < _CALM_ECHO_S else _CALM_ECHO_S)

    def _step(self, phase: Phase, *actions: Action) -> list[Action]:
        assert phase in STEPS[self.phase], f"the registrar cannot go from {self.phase} to {phase}"
        self.phase = phase
        return list(actions)

    def _resume_sending(self) -> list[Wake]:
        return [Wake.SENDER] if self.dispatch.has_work else []

    def _answer(self, name: str, position: Position | None, now_s: float) -> list[Action]:
        node = self._view.nodes.get(name)
        if name in self._view.node_keys and (not node or node.state == "lost"):
            return [Send(name, Receipt(wants_full_report=True))]
        return [Wake.SENDER] if self.dispatch.note_position(name, position, now_s) else []

    def _check(self, now_s: float) -> list[Action]:
        if "ledger-restored" in self._view.flags:
            # Again at each heartbeat, so that the answers are fresh when the last one comes.
            return [*map(_ask_for_holdings, self._history.skip_checks()), *self._end_restore(now_s)]
        self._open = self._history.to_judge()
        self._strangers = [node for node in self._open if not self._history.in_step(node)]
        return self._step("checking", self._read(catch_up=False)) if self._open else self._record(now_s)

    def _read(self, *, catch_up: bool) -> Read:
        return Read(sorted(set(map(revision_of, self._open.values()))), catch_up)

    def _judge(self, hashes: dict[int, str | None]) -> list[Send]:
        """Leaves open the nodes that have diverged."""
        history, questions = self._history, []
        for node, standing in list(self._open.items()):
            verdict = history.verdict(node, standing, hashes[revision_of(standing)])
            if verdict == "diverged":
                continue
            if verdict == "in-step":
                if standing.position or node in self._view.node_keys:
                    history.believe(node, standing)
            elif verdict == "behind" and isinstance(standing, Holdings):
                self._behind[node] = standing
            elif not history.in_step(node) and not self._view.doubt:
                questions.append(_ask_for_holdings(node))
            history.judged(node, self._open.pop(node))
        return questions

    def _act_on_verdicts(self, now_s: float) -> list[Action]:
        if not self._open:
            return self._adopt(now_s)
        if self.phase == "checking" and not self._view.doubt:
            return self._step("rechecking", self._read(catch_up=True))
        for node in self._open:
            self._history.forget(node)
        return self._step("doubting", Write(partial(_raise_doubt, self._open)))

    def _adopt(self, now_s: float) -> list[Action]:
        self._behind = {node: held for node, held in self._behind.items() if not self._history.in_step(node)}
        if self._behind and not self._view.doubt:
            return self._step("adopting", Write(partial(acceptance.reconcile, fleet=self._behind)))
        return self._record(now_s)

    def _end_restore(self, now_s: float) -> list[Action]:
        if self._history.waited:
            fleet = dict(self._history.holdings)
            if not (awaited := acceptance.unheard(self._view, fleet)):
                return self._step("restoring", Write(partial(_end_restore, fleet)))
            if awaited != self._awaited:
                log.warning("the restored ledger waits for %s", ", ".join(awaited))
            self._awaited = awaited
        return self._record(now_s)

    def _record(self, now_s: float) -> list[Action]:
        history = self._history
        welcomed = filter(history.in_step, self._strangers)
        answers = [action for node in welcomed for action in self._answer(node, None, now_s)]
        reports = take_first(self.reports) if history.trusted else {}
        self._batch = {node: report for node, report in reports.items() if history.in_step(node)}
        if self._batch:
            return self._step("recording", *answers, Write(partial(_record_reports, self._batch)))
        return self._step("idle", *answers, *self._resume_sending())


def take_first(by_node: dict[str, T]) -> dict[str, T]:
    """The nodes that have waited longest. Few at a time, so that other work goes on in between."""
    return {node: by_node.pop(node) for node in list(islice(by_node, BATCH_RECORDS))}


def _ask_for_holdings(node: str) -> Send:
    return Send(node, Receipt(wants_holdings=True))


def _raise_doubt(diverged: dict[str, Standing], draft: Draft) -> str | None:
    for node, standing in diverged.items():
        # An acceptance may have overtaken the verdict.
        if standing.position and standing.accepted_at >= divergence.accepted_at(draft.view):
            return divergence.raise_doubt(draft, node, standing.position)
    return None


def _end_restore(fleet: dict[str, Holdings], draft: Draft) -> int:
    if "ledger-restored" in draft.view.flags:
        acceptance.end_restore(draft, fleet)
    return len(fleet)


def _record_reports(reports: dict[str, Report], draft: Draft) -> dict[str, Receipt]:
    receipts, left = {}, sum(len(report.tasks) for report in reports.values())
    for name, report in reports.items():
        before, copies = draft.view.nodes.get(name), {each.id for each in draft.view.set_aside_on[name]}
        if record_report(draft, name, report):
            # Facts have no order, so these may be a late message of the agent before. The live one confirms.
            changed = before is not None and before is not draft.view.nodes.get(name)
            # Nor do the lists of what is on its disk.
            changed |= copies != {each.id for each in draft.view.set_aside_on[name]}
            receipts[name] = Receipt(report=report.id, wants_full_report=changed)
        elif not report.facts:
            receipts[name] = Receipt(wants_full_report=True)
        # A few left for a transaction of their own would each be an event.
        if (left := left - len(report.tasks)) >= FLOOD_OF_NOTES or not report.tasks:
            draft.cut_if_large()
    return receipts
