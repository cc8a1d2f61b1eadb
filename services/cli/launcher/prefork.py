"""Forks of `up` that wait to become its services, so that their common modules are loaded once."""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from setproctitle import setproctitle

from trimtab.runtime.entry_points import CONTROL_PLANE, load_service

# What `python -m trimtab` runs.
_MAIN = "trimtab_services.cli.main:main"
_SHARED = ("trimtab_services.cli.commands.serve", "trimtab.runtime.service")
# An import after the fork writes all over the shared pages, which costs more than a small service's
# modules do. The api's are many, and its own.
_PRELOADED = [name for name in CONTROL_PLANE if name != "api"]


class Preforked:
    def __init__(self, main: Callable[[], None]) -> None:
        self.returncode: int | None = None
        reading, writing = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            _live(reading, main)
        os.close(reading)
        self._orders = os.fdopen(writing, "w")

    def become(self, arguments: Sequence[str], cwd: Path, environment: Mapping[str, str], log: Path) -> None:
        with self._orders:
            json.dump([arguments, str(cwd), dict(environment), str(log)], self._orders)

    def dismiss(self) -> None:
        if not self._orders.closed:
            self._orders.close()
            if self.poll() is None:
                os.waitpid(self.pid, 0)

    def poll(self) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode


@contextlib.contextmanager
def spares(count: int) -> Iterator[list[Preforked]]:
    """Call it while there is one thread and no event loop, as a fork would have them half."""
    main = pkgutil.resolve_name(_MAIN)
    for module in _SHARED:
        importlib.import_module(module)
    for name in _PRELOADED:
        load_service(name)
    sys.stdout.flush()
    sys.stderr.flush()
    # A collection writes to every object that it visits, and the page would then be shared no more.
    gc.freeze()
    made = [Preforked(main) for _ in range(count)]
    try:
        yield list(made)
    finally:
        for spare in made:
            spare.dismiss()


def _live(orders: int, main: Callable[[], None]) -> NoReturn:
    """It must never return into its parent's code."""
    status = 1
    try:
        if _prepare(orders):
            main()
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _prepare(orders: int) -> bool:
    """Makes it what a new process would be. False if it is not needed, or its parent has died."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(orders, 0)
    # Among them are the folder's lock, and the other spares' pipes.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    with open(0, "rb", closefd=False) as pipe:
        if not (said := pipe.read()):
            return False
    arguments, cwd, environment, log = json.loads(said)
    with open(os.devnull, "rb") as nothing, open(log, "ab") as output:
        for file, number in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    sys.argv[1:] = arguments
    setproctitle(" ".join(["trimtab", *arguments]))
    os.environ.clear()
    os.environ.update(environment)
    return True
