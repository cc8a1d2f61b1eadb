"""Finding services, policies and providers: built in or installed, through entry points, or in a file."""

import functools
import importlib.util
import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from ..model.errors import BadInput, TrimtabError, suggestion

CONTROL_PLANE = (
    "registrar",
    "api",
    "scaler",
    "allocator",
    "evictor",
    "rebalancer",
    "garbage-collector",
    "recorder",
)


# A fork that looked again would copy many of its parent's pages in reading every package's metadata.
@functools.cache
def load_service(name: str) -> Any:
    """A Policy class, which the shared runtime drives, or a coroutine function that takes the Settings."""
    return _load("trimtab.services", "service", name)


def load_policy(name: str) -> Any:
    """A service's Policy class alone, which needs neither Redis nor NATS."""
    return _load("trimtab.policies", "policy", name)


def load_check(name: str) -> Any:
    """A function that takes the Settings, and returns its findings about this machine."""
    return _load("trimtab.checks", "check", name)


def provider_names() -> list[str]:
    return sorted(entry_points(group="trimtab.providers").names)


def load_provider(name: str) -> Any:
    """A subclass of `trimtab.provider.Provider`."""
    return _load("trimtab.providers", "provider", name)


def _load(group: str, kind: str, name: str) -> Any:
    found = entry_points(group=group)
    if name not in found.names:
        hint = suggestion(name, found.names) or f"; there are: {', '.join(sorted(found.names))}"
        raise BadInput(f"no {kind} is called {name!r}{hint}")
    try:
        return found[name].load()
    except Exception as error:
        raise _broken(f"{kind} {name} ({found[name].value})", error, found[name].module) from None


def load_file(path: Path) -> dict[str, Any]:
    """Runs a user's file, and returns what it defines."""
    spec = importlib.util.spec_from_file_location("trimtab_served", path.absolute())
    if not (path.is_file() and spec and spec.loader):
        raise BadInput(f"{path}: there is no such file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As for a script, so that it can import the files beside it.
    sys.path.insert(0, str(path.absolute().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise _broken(str(path), error, spec.name) from None
    return vars(module)


def _broken(what: str, error: Exception, module: str) -> BadInput:
    """Names the last line of the user's own module that ran."""
    if isinstance(error, SyntaxError):
        return BadInput(f"{error.filename or what}:{error.lineno or 1}: SyntaxError: {error.msg}")
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") == module:
            what = f"{frame.f_code.co_filename}:{line}"
    cause = str(error) if isinstance(error, TrimtabError) else f"{type(error).__name__}: {error}"
    return BadInput(f"{what}: {cause}")
