"""Load per node over time, with the limit and the moves. Importing this needs the `plot` extra."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from trimtab.model.names import natural_order
from trimtab.placement.fleet import Floats

from .summary import Summary

_RESOURCES = ("CPU", "memory")
_MOST_LINES = 8
_MOST_NAMES = 64
_TOTALS_HEIGHT = 1.8
_OVERLOADED, _ABSENT = "#d62728", "#c8c8c8"
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def draw(summary: Summary, path: Path) -> None:
    """Lines for a few nodes and a heat map for many. Memory gets a panel if any is used.

    If bookings change, two more panels hold the cluster's bookings against its usage.
    """
    scenario, names = summary.scenario, sorted(summary.nodes, key=natural_order)
    loads = np.full((len(_RESOURCES), len(names), scenario.steps), np.nan)
    for row, name in enumerate(names):
        by_step = summary.nodes[name].loads
        loads[:, row, list(by_step)] = np.transpose(list(by_step.values()))
    shown = [resource for resource, values in enumerate(loads) if (values > 0).any()] or [0]
    step_s = scenario.written.step
    unit, unit_s = next((u for u in _UNITS if scenario.steps * step_s >= 3 * u[1]), _UNITS[-1])
    edges = np.arange(scenario.steps + 1, dtype=np.float64) * step_s / unit_s

    few = len(names) <= _MOST_LINES
    height = 3.0 if few else 1.5 + 0.11 * min(len(names), _MOST_NAMES)
    totals = range(len(_RESOURCES) if summary.events["rebook"] else 0)
    heights = [height] * len(shown) + [_TOTALS_HEIGHT] * len(totals)
    figure = Figure(figsize=(9 if few else 11, 0.5 + sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, resource in zip(panels, shown, strict=False):
        (_lines if few else _heat_map)(axes, summary, names, edges, loads[resource], resource)
    for axes, resource in zip(panels[len(shown) :], totals, strict=True):
        _totals(axes, summary, edges, resource)
    panels[-1].set_xlabel(unit)
    handles = panels[0].get_legend_handles_labels()[0]
    if summary.moves:
        handles += [
            Line2D([], [], ls="", marker="o", color="black", mfc="white", label="a replica leaves"),
            Line2D([], [], ls="", marker="o", color="black", label="it arrives"),
        ]
    if handles:
        figure.legend(handles=handles, loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100)


def _lines(
    axes: Axes, summary: Summary, names: list[str], edges: Floats, loads: Floats, resource: int
) -> None:
    for name, load in zip(names, loads, strict=True):
        axes.stairs(load, edges, baseline=None, label=name, linewidth=1.4)
    limit = summary.limits[resource]
    axes.axhline(limit, color="black", linestyle="--", linewidth=1, label="limit")
    _mark_moves(axes, summary, edges, dict(zip(names, loads, strict=True)), size=26)
    axes.set_ylim(0, 1.05 * float(np.nanmax(loads, initial=1)))
    axes.set_ylabel(f"{_RESOURCES[resource]} used")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0)
    axes.grid(alpha=0.25)


def _heat_map(
    axes: Axes, summary: Summary, names: list[str], edges: Floats, loads: Floats, resource: int
) -> None:
    image = axes.imshow(
        loads,
        cmap=LinearSegmentedColormap.from_list("load", ["white", "#4a90c8"]).with_extremes(
            over=_OVERLOADED, bad=_ABSENT
        ),
        # Most of the range goes to the loads near the limit.
        norm=PowerNorm(2, 0, summary.limits[resource] + 1e-9),
        aspect="auto",
        interpolation="nearest",
        extent=(0, float(edges[-1]), len(names) - 0.5, -0.5),
    )
    label = f"{_RESOURCES[resource]} used; red is over the limit, grey is absent"
    axes.figure.colorbar(image, ax=axes, extend="max", format=PercentFormatter(1), label=label, aspect=35)
    every = -(-len(names) // _MOST_NAMES)
    axes.set_yticks(range(0, len(names), every), names[::every], fontsize=7)
    rows = {name: np.full(len(edges), float(row)) for row, name in enumerate(names)}
    _mark_moves(axes, summary, edges, rows, size=16)


def _totals(axes: Axes, summary: Summary, edges: Floats, resource: int) -> None:
    unit, scale = (("cores", 1), ("GiB", 2**30))[resource]
    used, booked = (np.array(each)[:, resource] / scale for each in (summary.used, summary.booked))
    axes.stairs(used, edges, fill=True, color="#4a90c8", label="used")
    axes.stairs(booked, edges, baseline=None, color="black", linewidth=1.4, label="booked")
    axes.set_ylim(0)
    axes.set_ylabel(f"all {_RESOURCES[resource]}, {unit}")
    axes.legend(loc="upper right", ncols=2, frameon=False)
    axes.margins(x=0)
    axes.grid(alpha=0.25)


def _mark_moves(axes: Axes, summary: Summary, edges: Floats, heights: dict[str, Floats], size: int) -> None:
    """At the end of the step in which each was decided. `heights` says where a node is drawn at each step."""
    moves = [move for move in summary.moves if move.source in heights and move.target in heights]
    times = [edges[move.step + 1] for move in moves]
    sources = [heights[move.source][move.step] for move in moves]
    targets = [heights[move.target][move.step] for move in moves]
    axes.vlines(times, sources, targets, color="black", linewidth=0.6, alpha=0.2)
    axes.scatter(times, sources, size, "white", edgecolors="black", linewidths=0.8, zorder=3)
    axes.scatter(times, targets, size, "black", edgecolors="white", linewidths=0.6, zorder=3)
