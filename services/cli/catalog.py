"""Which commands there are, and building the ones that are needed."""

from collections.abc import Iterable
from importlib import import_module
from keyword import iskeyword
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# The sections of `--help`. Each command is the function (or the group) of that name in that module.
SECTIONS = {
    "Start here": {
        "up": "up",
        "apply": "workloads",
        "get": "get",
        "why": "why",
        "dashboard": "dashboard",
    },
    "See what is going on": {
        "logs": "logs",
        "events": "events",
        "top": "top",
        "usage": "usage",
        "advise": "advise",
        "alerts": "alerts",
        "exec": "exec",
    },
    "Change workloads": {
        "plan": "plan",
        "scale": "workloads",
        "restart": "rollouts",
        "promote": "rollouts",
        "rollback": "rollouts",
        "history": "rollouts",
        "delete": "workloads",
        "secret": "secrets",
        "import": "importing",
    },
    "Run jobs": {
        "dispatch": "runs",
        "cancel": "runs",
        "suspend": "runs",
        "resume": "runs",
    },
    "Look after the fleet": {
        "node": "node",
        "move": "upkeep",
        "rebalance": "rebalance",
        "gc": "upkeep",
        "simulate": "simulate",
        "snapshot": "simulate",
    },
    "Check and recover": {
        "doctor": "doctor",
        "audit": "upkeep",
        "volume": "volume",
        "backup": "recovery",
        "restore": "recovery",
        "ledger": "recovery",
    },
    "Set up": {
        "server": "server",
        "agent": "agent",
        "serve": "serve",
        "token": "access",
        "login": "access",
        "completion": "completion",
        "schema": "schema",
    },
}
COMMANDS = {name: module for section in SECTIONS.values() for name, module in section.items()}


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        longest = max(map(len, COMMANDS))
        for title, names in SECTIONS.items():
            # Each first sentence whole: the formatter folds what is too long.
            rows = [(name.ljust(longest), self.commands[name].get_short_help_str(200)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"trimtab {version('trimtab')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Runs processes and containers on a fleet of machines, and keeps correcting where they run.

    To try it, run `trimtab up --demo`, and `trimtab get workloads` in another terminal.
    """


def build(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """The program with those commands. Only their modules are imported."""
    app = typer.Typer(
        cls=_InSections,
        callback=_options,
        epilog="`trimtab COMMAND --help` describes a command. Commands find the cluster through TRIMTAB_URL "
        "and TRIMTAB_TOKEN, or else TRIMTAB_DIR, a saved login, or the local cluster.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in names:
        command = getattr(
            import_module(f"{__package__}.commands.{COMMANDS[name]}"), name + "_" * iskeyword(name)
        )
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def parser_of(name: str) -> Any:
    """A command as Typer parses it: its `params`, and for a group its `commands`."""
    program: Any = typer.main.get_command(build([name]))
    return program.commands[name]
