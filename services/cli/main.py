"""The `trimtab` command. Only the module of the command that was typed is imported, to start quickly."""

import gc
import os
import sys

from trimtab.model.errors import BadInput, TrimtabError

from .catalog import COMMANDS, build, parser_of
from .terminal.output import complain
from .typo_hints import command_hint

_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def _run(words: list[str]) -> None:
    if words[:1] == ["__complete"]:
        from .completing import complete

        sys.exit(complete(words[1:]))
    if words[:1] == ["get"]:
        from .commands.get import get, plain_arguments

        if arguments := plain_arguments(words[1:]):
            get(*arguments)
            return
    if len(words) == 2 and words[0] == "serve" and not words[1].startswith("-"):
        # There is nothing to parse, and a parser would cost each forked service megabytes.
        from .commands.serve import serve

        serve(words[1])
        return
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if not words or words[0].startswith("-"):
        app = build(["get"] if words == ["--version"] else COMMANDS)
    elif words[0] in COMMANDS:
        app = build(words[:1])
    else:
        raise BadInput(f"there is no command {words[0]!r}{command_hint(words, COMMANDS)}")
    if words[1:] and words[0] in COMMANDS and app.registered_groups and not words[1].startswith("-"):
        known = parser_of(words[0]).commands
        if words[1] not in known:
            raise BadInput(f"{words[0]} has no command {words[1]!r}{command_hint(words, known, 1)}")
    app(words, prog_name="trimtab")


def main() -> None:
    # Our matrices are small, and on a busy machine BLAS's threads spend longer waiting than working.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Loading modules makes many objects and no garbage, and a service holds many and makes few cycles.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        _run(sys.argv[1:])
    except TrimtabError as error:
        for line in str(error).split("\n"):
            complain(f"error: {line}")
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Otherwise Python complains once more, when it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
