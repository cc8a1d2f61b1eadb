"""Keeps libraries from loading what no service uses, which would cost each one memory."""

import importlib
import sys


def import_nats_without_websockets() -> None:
    """The NATS client loads aiohttp if it can. Only an agent that runs containers should pay for that."""
    # Nor does anybody use httpx's own command line, for which it loads Rich and Pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if "aiohttp" not in sys.modules:
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("nats")
        finally:
            del sys.modules["aiohttp"]
