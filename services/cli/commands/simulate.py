"""`trimtab simulate` and `trimtab snapshot`. They import late, so that `trimtab --help` loads no numpy."""

import json
import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trimtab.model.errors import BadInput, TrimtabError, reported_as

from ..terminal.output import Format, FormatOption, count_of, say, say_json, write

if TYPE_CHECKING:
    from ..simulate.run import Simulation, Step

_PLOT_FORMATS = (".png", ".svg", ".pdf")


def simulate(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A scenario, as JSON or YAML; - is standard input.")
    ],
    output: FormatOption = Format.TEXT,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw each node's load and the moves, as .png, .svg or .pdf."),
    ] = None,
    lose: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NODE|LABEL=VALUE", help="Fail this node, or all with this label. May be repeated."
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Override the scenario's number of steps.")
    ] = None,
    rightsize: Annotated[
        bool, typer.Option("--rightsize", help="Turn `rightsize` on for every workload that can have it.")
    ] = False,
) -> None:
    """Simulate a scenario with the real scheduler and a virtual clock. It needs no cluster."""
    from trimtab.simulation.reading import read_scenario, with_losses, with_rightsizing

    from ..simulate.report import report
    from ..simulate.run import Simulation
    from ..simulate.summary import Summary

    if plot:
        _check_plot(plot)
    with reported_as(BadInput, f"cannot read {file}"):
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    scenario = with_losses(read_scenario(data, "<stdin>" if file == "-" else file, steps), lose or [])
    if rightsize:
        scenario = with_rightsizing(scenario)
    for_people = output == Format.TEXT
    simulation = Simulation(scenario, measure=for_people or bool(plot))
    summary, events = Summary(simulation, keep_loads=bool(plot)), []
    for step in _with_progress(simulation) if for_people and sys.stderr.isatty() else simulation.steps():
        summary.add(step)
        if not for_people:
            events += step.events
    if plot:
        from ..simulate.plot import draw

        with reported_as(TrimtabError, f"cannot write {plot}"):
            draw(summary, plot)
    if for_people:
        report(summary)
    else:
        say_json({"events": events})


def _with_progress(simulation: "Simulation") -> "Iterable[Step]":
    from rich.console import Console
    from rich.progress import track

    total = simulation.scenario.steps
    return track(simulation.steps(), "simulating", total, console=Console(stderr=True), transient=True)


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_FORMATS:
        raise BadInput(f"--plot: end the name {str(path)!r} with one of {', '.join(_PLOT_FORMATS)}")
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        cause = "it is a folder" if os.path.isdir(path) else f"there is no folder {path.parent}"
        raise BadInput(f"--plot: cannot write {path}: {cause}")
    if not find_spec("matplotlib"):
        raise TrimtabError("--plot needs matplotlib: install it, or Trimtab with its `plot` extra")


def snapshot(
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="Where to write it; - is standard output.")
    ] = "-",
) -> None:
    """Save the running cluster as a scenario for `simulate`. The file contains every workload's env."""
    from trimtab.client import Client

    scenario = Client().snapshot()
    if file == "-":
        write(_as_text(scenario))
        return
    with (
        reported_as(BadInput, f"cannot write {file}"),
        open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream,
    ):
        stream.write(_as_text(scenario))
    counts = ("nodes", "node"), ("documents", "workload"), ("running", "replica")
    say(f"wrote {file}: " + ", ".join(count_of(len(scenario[key]), thing) for key, thing in counts))


def _as_text(scenario: dict[str, Any]) -> str:
    """Indented, but for the history, which has a line for each slot."""
    text = json.dumps({key: value for key, value in scenario.items() if key != "history"}, indent=2)
    lines = [
        f"    {json.dumps(slot)}: {json.dumps(steps, separators=(',', ':'))}"
        for slot, steps in scenario.get("history", {}).items()
    ]
    history = ',\n  "history": {\n' + ",\n".join(lines) + "\n  }" if lines else ""
    return text.removesuffix("\n}") + history + "\n}\n"
