"""The registrar's state machine, with the test as its shell."""

import random
from contextlib import suppress

import pytest

from tests.faults.soak.control import answer
from tests.support.world import Sandbox
from trimtab.changes import acceptance, divergence
from trimtab.model.errors import Unavailable
from trimtab.model.messages import Heartbeat, Holdings, NodeFacts, Position, Receipt, Report
from trimtab_services.registrar.actions import Read, Send, Write
from trimtab_services.registrar.machine import STEPS, RegistrarMachine

FACTS = NodeFacts(capacity={"cpu": 4}, address="a", agent_version="1")


class Shell:
    def __init__(self, world=None):
        self.world, self.now_s, self.sent, self.steps = world or Sandbox(nodes=2), 0.0, [], set()
        self.view = self.world.view
        self.machine = RegistrarMachine(self.view, self.world.settings, self.now_s)
        self.view.listeners.append(self.machine.changed)
        self.ledger_fails = lambda: False

    def do(self, actions):
        for action in actions:
            if isinstance(action, Send):
                self.sent.append((action.node, action.receipt))
            elif isinstance(action, Read | Write):
                self._step(self.machine.ledger_answered, self._outcome(action))

    def _outcome(self, action):
        if self.ledger_fails():
            self.machine.ledger_failed()
            raise Unavailable("no reply")
        if isinstance(action, Write):
            return self.world.change(action.change, "registrar")
        return {revision: answer(self.world.ledger.hash_at(revision)) for revision in action.revisions}

    def _step(self, event, given):
        before = self.machine.phase
        actions = event(given, self.now_s)
        self.steps.add((before, self.machine.phase))
        self.do(actions)

    def round(self, **reports):
        with suppress(Unavailable):
            self._step(self.machine.begin_round, reports)
        assert self.machine.phase == "idle"

    def beat(self, node, position=None, **fields):
        self.do(self.machine.heard_heartbeat(node, Heartbeat(position=position, **fields), self.now_s))

    def show(self, node, position, **fields):
        holdings = Holdings(position=position, facts=FACTS, public_key=node, jwt="", **fields)
        self.do(self.machine.heard_holdings(node, holdings))

    def listen(self, seconds):
        for _ in range(4 * seconds):
            self.now_s += 0.25
            self.do(self.machine.echoed(self.now_s))

    def told(self):
        dispatch = self.machine.dispatch
        return [node for node in dispatch.due(self.now_s) if dispatch.take(node, self.now_s, self.now_s)]

    @property
    def lost_position(self):
        return Position(self.view.position.ledger, self.view.position.revision + 100, "lost")

    def restore(self):
        """As far as the registrar can tell."""
        flag = divergence.flag_of_restore(0, self.world.now)
        self.world.change(lambda draft: draft.write("restore", "running", flag.reason, flag))


def test_nobody_is_told_or_believed_until_all_are_heard():
    shell = Shell()
    shell.round(n1=Report(id="r", position=shell.view.position))
    assert (shell.told(), shell.sent) == ([], [])
    shell.beat("n2", shell.view.position)
    shell.round()
    assert (shell.told(), shell.sent) == (["n1", "n2"], [("n1", Receipt(report="r"))])


def test_an_assignment_is_repeated_only_while_the_node_shows_an_older_one():
    shell = Shell()
    shell.listen(3)
    shell.beat("n1")
    shell.round()
    assert shell.told() == ["n1"]
    for seconds, position, told in (0, None, []), (1, None, ["n1"]), (1, shell.view.position, []):
        shell.listen(seconds)
        shell.beat("n1", position)
        assert shell.told() == told


@pytest.mark.parametrize("last_beat_s", [10 + tenths / 10 for tenths in range(0, 24, 3)])
def test_echoes_are_seldom_while_all_is_well_and_a_node_is_still_lost_on_time(last_beat_s):
    shell, echo_at_s, echoes = Shell(), 0.0, []
    for tick in range(400):
        shell.now_s = tick / 20
        if tick % 20 == round(last_beat_s * 20) % 20:
            for node in ("n1", "n2") if shell.now_s < last_beat_s + 0.5 else ("n2",):
                shell.beat(node, shell.view.position)
            shell.round()
        if shell.now_s >= echo_at_s - 0.001:
            echo_at_s = shell.now_s + shell.machine.next_echo_s()
            echoes.append(shell.now_s)
            shell.machine.echoed(shell.now_s)
            shell.world.change(shell.machine.liveness.judge)
        if shell.view.nodes["n1"].state == "lost":
            break
    assert 5.75 <= shell.now_s - last_beat_s <= 6.26
    assert sum(5 <= at_s < 10 for at_s in echoes) == 5


def test_a_new_leader_first_tells_the_nodes_that_have_something_to_start():
    world = Sandbox(nodes=120)
    world.agent = lambda allocation: None
    world.apply_on("n120", "web")
    shell = Shell(world)
    for node in world.view.nodes:
        shell.beat(node, world.view.position)
    shell.round()
    told = shell.told()
    assert told[0] == "n120" and len(told) < 60 and not shell.told()
    while (wait_s := shell.machine.dispatch.wait_s(shell.now_s)) is not None:
        shell.now_s += wait_s + 0.001
        told += shell.told()
    assert sorted(told) == sorted(world.view.nodes)


def test_a_lost_node_is_asked_for_a_full_report_and_told_nothing():
    shell = Shell()
    shell.world.lose("n1")
    shell.beat("n1")
    shell.beat("n2")
    shell.round()
    assert (shell.told(), shell.sent) == (["n2"], [("n1", Receipt(wants_full_report=True))])


def test_a_node_that_is_ahead_holds_everything_up_even_while_the_doubt_cannot_be_written():
    shell = Shell()
    shell.beat("n1", shell.view.position)
    shell.beat("n2", shell.lost_position)
    shell.ledger_fails = lambda: shell.machine.phase == "doubting"
    shell.round()
    shell.listen(3)
    assert not shell.view.doubt and shell.told() == []
    shell.ledger_fails = lambda: False
    shell.round()
    assert shell.view.doubt and shell.told() == []


def test_a_restore_ends_when_every_node_has_shown_what_it_runs():
    shell = Shell()
    shell.restore()
    shell.listen(3)
    for node in "n1", "n2":
        assert shell.view.doubt
        shell.beat(node, shell.lost_position)
        shell.round()
        assert shell.sent[-1] == (node, Receipt(wants_holdings=True))
        shell.show(node, shell.lost_position)
        shell.round()
    assert not shell.view.doubt


def test_whatever_is_heard_it_takes_only_the_steps_of_the_table_and_tells_nothing_in_doubt():
    steps = set()
    for seed in range(20):
        shell, chance = Shell(), random.Random(seed)
        shell.ledger_fails = lambda chance=chance: chance.random() < 0.1
        for _ in range(60):
            node, roll = chance.choice(("n1", "n2")), chance.random()
            position = chance.choice((None, shell.view.position, shell.view.position, shell.lost_position))
            standing = {
                "position": position,
                "accepted_at": chance.choice((0, divergence.accepted_at(shell.view))),
            }
            if roll < 0.25:
                shell.beat(node, **standing)
            elif roll < 0.5:
                shell.show(node, **standing)
            elif roll < 0.6:
                shell.listen(1)
            elif roll < 0.7 and shell.view.doubt:
                shell.world.change(lambda draft: acceptance.accept(draft, {}))
            elif roll < 0.72 and not shell.view.doubt:
                shell.restore()
            else:
                shell.round(**{node: Report(id="r", facts=FACTS, **standing)})
            assert not (shell.told() and shell.view.doubt), seed
        steps |= shell.steps
    assert all(then in STEPS[phase] for phase, then in steps)
    assert {then for _, then in steps} == STEPS.keys()


def test_a_node_is_asked_to_confirm_facts_that_have_changed():
    shell = Shell()
    for node in ("n1", "n2"):
        shell.beat(node)
    for id, asks_again in (("changes", True), ("confirms", False)):
        shell.round(n1=Report(id=id, facts=FACTS))
        assert shell.sent[-1] == ("n1", Receipt(report=id, wants_full_report=asks_again))
