"""`trimtab __complete WORD...`: what the last word, which may be empty, could become."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path
from typing import Any

from trimtab.client import Client
from trimtab.model.errors import BadInput, TrimtabError

from .catalog import COMMANDS, parser_of
from .commands.get import KINDS, plural_kind
from .terminal.output import say, short_ids, short_name

WANTS_PATH = 3
# A prompt must not hang on a cluster that does not answer.
_PATIENCE_S = 2.0
_MOST_RUNS = 50
# What a shell takes as it is.
_PLAIN = re.compile(r"[\w./-]+", re.ASCII)
_DELETABLE = ("workload", "volume", "pool", "node", "secret", "tenant", "framework")


def _named(rows: Iterable[Any]) -> list[str]:
    return [short_name(row.get("tenant"), row["name"]) for row in rows]


def _ids(rows: Iterable[Any]) -> list[str]:
    return list(short_ids(row["id"] for row in rows).values())


_LIVE: dict[str, Callable[[Client], list[str]]] = {
    "nodes": lambda client: _named(client.nodes()),
    "workloads": lambda client: _named(client.workloads()),
    "pools": lambda client: _named(client.pools()),
    "tenants": lambda client: [row["name"] for row in client.tenants()],
    "secrets": lambda client: _named(client.secrets()),
    "frameworks": lambda client: [row["name"] for row in client.frameworks()],
    "allocations": lambda client: _ids(client.allocations()),
    "finished": lambda client: _ids(row for row in client.allocations(finished=True) if row["finished_at"]),
    "jobs": lambda client: _named(row for row in client.workloads() if row["type"] == "batch"),
    "runs": lambda client: [row["id"] for row in client.runs(limit=_MOST_RUNS)],
    "unfinished": lambda client: [
        row["id"] for state in ("running", "queued") for row in client.runs(state=state, limit=_MOST_RUNS)
    ],
    "transfers": lambda client: _ids(filter(None, (row.get("transfer") for row in client.volumes()))),
    "copies": lambda client: _ids(row for row in client.volumes(set_aside=True) if row.get("id")),
    "backups": lambda client: _ids(client.backups()),
    "services": lambda client: [row["name"] for row in client.services()],
    "tokens": lambda client: _ids(client.tokens()),
}
# What a command's first argument, or one of its options, names.
_TAKES = {
    **dict.fromkeys(("scale", "restart", "promote", "rollback", "history", "advise"), "workloads"),
    **dict.fromkeys(("logs", "exec"), "workloads allocations runs"),
    **dict.fromkeys(("dispatch", "suspend", "resume", "token create --workload"), "jobs"),
    "cancel": "unfinished transfers",
    **dict.fromkeys(("volume backup", "volume restore"), "workloads"),
    **dict.fromkeys(("volume restore --set-aside", "delete --set-aside"), "copies"),
    "volume restore --backup": "backups",
    **dict.fromkeys(("move --to", "volume restore --to", "simulate --lose"), "nodes"),
    **{f"node {verb}": "nodes" for verb in ("cordon", "uncordon", "drain", "maintain", "remove")},
    "why": "workloads nodes allocations runs",
    "usage": "workloads nodes",
    "events": "workloads nodes runs",
    "events --node": "nodes",
    "move": "allocations",
    "gc": "finished",
    "secret set": "secrets",
    "token revoke": "tokens",
    "token create --tenant": "tenants",
}
# What the name after a kind may be, where that is not one of the kind itself.
_AFTER_KIND = {
    "allocations": "workloads nodes allocations",
    "operations": "workloads nodes",
    "runs": "workloads",
    "endpoints": "workloads",
    "routes": "workloads",
    "volumes": "workloads",
    "backups": "workloads",
    "offers": "frameworks",
}


def _live(sources: str) -> list[str]:
    found: list[str] = []

    def ask() -> None:
        with contextlib.suppress(TrimtabError):
            client = Client()
            for source in sources.split():
                found.extend(_LIVE[source](client))

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_PATIENCE_S)
    return list(found)


def _values(parameter: Any, place: str) -> Iterable[str] | None:
    if place in _TAKES:
        return _live(_TAKES[place])
    described = parameter.type_descriptor
    if described.choices:
        return [str(choice.value if isinstance(choice, Enum) else choice) for choice in described.choices]
    is_path = described.annotation in (Path, list[Path])
    return None if is_path or re.search("FILE|DIR", f"{parameter.metavar} {parameter.name}".upper()) else ()


def _after_kind(typed: str) -> Iterable[str]:
    try:
        kind = plural_kind(typed, KINDS)
    except BadInput:
        return ()
    return _live(_AFTER_KIND.get(kind, kind))


def candidates(before: list[str], current: str) -> Iterable[str] | None:
    """All that could follow those words, or None for a path."""
    if not before:
        return ["--help", "--version"] if current.startswith("-") else COMMANDS
    place, *rest = before
    if place not in COMMANDS:
        return ()
    if "--" in rest:
        return None
    command = parser_of(place)
    if below := getattr(command, "commands", None):
        if not rest or rest[0] not in below:
            return () if rest else [*below, *["--help"] * current.startswith("-")]
        command, place = below[rest[0]], f"{place} {rest.pop(0)}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = {
        flag: each
        for each in command.params
        if each not in arguments and not each.hidden
        for flag in (*each.opts, *each.secondary_opts)
    }
    given, awaited = [], None
    # Bash makes three words of NAME=VALUE.
    for word in re.sub("\0=(\0[^\0]*)?", "=", "\0".join(rest)).split("\0") if rest else ():
        if awaited is None and not word.startswith("-"):
            given.append(word)
        awaited = word if awaited is None and word in options and not options[word].is_flag else None
    if awaited:
        return _values(options[awaited], f"{place} {awaited}")
    if current.startswith("-"):
        return [*(flag for flag in options if flag.startswith("--")), "--help"]
    if place in ("get", "delete") and len(given) < 2:
        return _after_kind(given[0]) if given else KINDS if place == "get" else _DELETABLE
    if place == "top" and not given:
        return ("nodes", "workloads")
    if len(given) < len(arguments):
        return _values(arguments[len(given)], "" if given else place)
    return _values(arguments[-1], "") if arguments and arguments[-1].nargs < 0 else ()


def complete(words: list[str]) -> int:
    *before, current = words or [""]
    if (found := candidates(before, current)) is None:
        return WANTS_PATH
    say(*sorted({word for word in found if word.startswith(current) and _PLAIN.fullmatch(word)}))
    return 0
