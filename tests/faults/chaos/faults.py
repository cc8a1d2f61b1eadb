"""Doing each kind of fault to the testbed, and undoing it."""

import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil

from tests.faults.chaos import engines, machines, tearing
from tests.faults.chaos.plan import BUSES, ENGINES, GROUPS, MACHINES, NODES, PRIMARY, REDISES, STORAGE
from tests.faults.chaos.stream import stream_behind

_RESYNC_WITHIN_S = 90
# Past the 20 s for which the fault lasts.
_HANG_ENDS_WITHIN_S = 20


@contextmanager
def kill(testbed, name, _=""):
    with testbed.holding(name) as part:
        part.process.kill()
        part.process.wait()
        yield
        part.start()


@contextmanager
def pause(testbed, name, _=""):
    with testbed.holding(name) as part:
        part.process.send_signal(signal.SIGSTOP)
        yield
        # Two pauses may add up to a hang, if it had no time to answer between them.
        testbed.restart_if_ended(part, may_hang=True)
        part.process.send_signal(signal.SIGCONT)


@contextmanager
def hang(testbed, name, _):
    """Nothing continues it. The product's watcher has to end it."""
    with testbed.holding(name) as part:
        part.process.send_signal(signal.SIGSTOP)
        yield
        try:
            part.process.wait(_HANG_ENDS_WITHIN_S)
        except subprocess.TimeoutExpired:
            testbed.left_hanging.append(f"nothing ended {name}")
            part.process.send_signal(signal.SIGCONT)
        testbed.restart_if_ended(part, may_hang=True)


def isolate(testbed, target, _=""):
    inside = _members(target)
    pairs = [(name, other) for name in inside for other in MACHINES if other not in inside]
    return testbed.network.dropping([*pairs, *(pair[::-1] for pair in pairs)])


def cut(testbed, name, detail):
    way, other = detail.split()
    there = [(name, end) for end in _members(testbed.primary() if other == PRIMARY else other)]
    back = [pair[::-1] for pair in there]
    return testbed.network.dropping({"to": there, "from": back, "and": there + back}[way])


@contextmanager
def reboot(testbed, name, _=""):
    """The agent and the engine die with all that they started."""
    with testbed.holding(name) as agent, testbed.holding(ENGINES[name]) as engine:
        machines.kill_all(name)
        agent.process.wait()
        engine.process.wait()
        engines.remove_cgroups(engine.folder)
        shutil.rmtree(engines.state_folder(engine.name), ignore_errors=True)
        yield
        testbed.new_boot(name)
        # An agent that has lost a task's record goes by the age of its other files.
        earlier = psutil.boot_time() - 1
        for path in agent.folder.glob("allocations/*/*"):
            os.utime(path, (earlier, earlier))
        engine.start()
        agent.start()


def failover(testbed, name, how):
    """The primary is away for long enough that the sentinels replace it."""
    return _ACTIONS[how](testbed, name)


def vanish(testbed, name, how):
    """The agent is away for long enough that its node is lost, while its tasks run on."""
    return _ACTIONS[how](testbed, name)


@contextmanager
def wipe_nats(testbed, target, _):
    with ExitStack() as stack:
        for name in _members(target):
            stack.enter_context(kill(testbed, name))
            for folder in [path for path in testbed.parts[name].folder.iterdir() if path.is_dir()]:
                shutil.rmtree(folder)
        yield


@contextmanager
def tear(testbed, name, what):
    folder, chance = testbed.parts[name].folder, random.Random(testbed.chance.random())
    with (reboot if what == "power" else kill)(testbed, name):
        if name in NODES:
            torn = tearing.tear_node(folder, chance, what)
        elif name in BUSES:
            torn = tearing.tear_nats(folder, chance)
        else:
            torn = tearing.tear_redis(folder, chance)
        testbed.torn += torn
        with testbed.parts[name].log.open("a") as log:
            log.writelines(f"chaos: tore {path}, to {path.stat().st_size} bytes\n" for path in torn)
        yield


@contextmanager
def freeze(testbed, target, _):
    """Whole machines stand still, with their watchers, tasks and containers. Nor does their kernel answer."""
    frozen = _members(target)
    with ExitStack() as stack:
        for part in testbed.parts.values():
            if part.machine in frozen:
                stack.enter_context(testbed.holding(part.name))
        stopped = machines.stop_all(*frozen)
        with isolate(testbed, target):
            yield
        machines.send(stopped, signal.SIGCONT)


@contextmanager
def full_disk(testbed, name, resource):
    """It takes again whatever is freed meanwhile."""
    part = testbed.parts[name]
    ballast, over = part.folder / "ballast", threading.Event()
    ballast.mkdir()

    def keep_full():
        for number in itertools.count():
            try:
                (ballast / str(number)).write_bytes(bytes(2**20 if resource == "bytes" else 0))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                if over.wait(0.2):
                    return

    # Redis exits when it cannot write its log, and NATS's watcher ends it. An agent has to live through it.
    part.disk_is_full = part.met_full_disk = name not in NODES
    with ThreadPoolExecutor(1) as pool:
        filling = pool.submit(keep_full)
        try:
            yield
        finally:
            over.set()
        filling.result()
    shutil.rmtree(ballast)
    part.disk_is_full = False


_ACTIONS = {
    action.__name__.replace("_", "-"): action
    for action in (
        kill,
        pause,
        hang,
        isolate,
        cut,
        reboot,
        failover,
        vanish,
        wipe_nats,
        tear,
        freeze,
        full_disk,
    )
}


def _members(target):
    return GROUPS.get(target, [target])


def _await(condition, what):
    deadline = time.monotonic() + _RESYNC_WITHIN_S
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"{what} did not catch up in {_RESYNC_WITHIN_S}s")
        time.sleep(0.5)


def inflict(testbed, faults, say):
    """Returns when the last fault has been undone."""

    def strike(number, fault, earlier):
        # Faults may take longer than was planned.
        for each in earlier:
            each.result()
        if PRIMARY in fault.claims:
            _await(testbed.replication_is_whole, "Redis's replicas")
            for name in REDISES:
                testbed.parts[name].met_full_disk = False
        if STORAGE in fault.claims:
            _await(lambda: not stream_behind(testbed), "The stream's copies")
        target = testbed.primary() if fault.target == PRIMARY else fault.target
        say(f"{number:4} {fault}" + f" ({target})" * (target != fault.target))
        with _ACTIONS[fault.kind](testbed, target, fault.detail):
            time.sleep(fault.lasts_s)

    began, started, latest = time.monotonic(), [], {}
    with ThreadPoolExecutor(len(faults) + 1) as pool:
        for number, fault in enumerate(faults, 1):
            time.sleep(max(0, began + fault.at_s - time.monotonic()))
            if any(each.done() and each.exception() for each in started):
                break
            earlier = [latest[claim] for claim in fault.claims if claim in latest]
            started.append(pool.submit(strike, number, fault, earlier))
            latest |= dict.fromkeys(fault.claims, started[-1])
        for each in started:
            each.result()
