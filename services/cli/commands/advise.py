"""`trimtab advise`."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from trimtab.client import Advice, Client, WorkloadAdvice

from ..terminal.output import (
    Format,
    FormatOption,
    count_of,
    length_of,
    rounded_amount,
    say,
    say_columns,
    say_json,
    short_name,
)


def advise(
    name: Annotated[str | None, typer.Argument(help="A workload. Default: all of them.")] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Say what workloads should book, by their recorded usage, and what that would free."""
    advice = Client().advise(name)
    if output is Format.JSON:
        say_json(advice)
    else:
        say_advice(advice, in_full=name is not None)


def say_advice(advice: Advice, *, in_full: bool) -> None:
    if not (rows := advice["workloads"]):
        say("no workloads")
        return
    say_columns(
        rows,
        ("WORKLOAD", _name),
        ("ADVICE", lambda row: row["action"]),
        ("CPU", lambda row: _change(row, "cpu")),
        ("MEMORY", lambda row: _change(row, "memory")),
        ("REPLICAS", lambda row: row["replicas"]),
        ("FREES", lambda row: _amounts(row["frees"])),
        ("NODES", lambda row: "?" if row["frees_nodes"] is None else row["frees_nodes"] or ""),
        ("SURE", lambda row: row["confidence"]),
        ("HISTORY", lambda row: length_of(row["history_s"]) if row["history_s"] else ""),
        *([] if in_full else [("NOTES", _notes)]),
    )
    if in_full:
        _say_grounds(rows[0])
    say("", *_totals(advice), *(each["reason"] for each in advice["remarks"]))
    if patched := [row for row in rows if row["patch"]]:
        say("", "Put this in place of `resources` in the document, and apply it:")
        for row in patched:
            say("", f"# {_name(row)}", *(row["patch"] or "").splitlines())


def _name(row: WorkloadAdvice) -> str:
    return short_name(row["tenant"], row["name"])


def _notes(row: WorkloadAdvice) -> str:
    """Without the one that another column has."""
    return "; ".join(each["reason"] for each in row["remarks"] if each["code"] != "advice_history")


def _change(row: WorkloadAdvice, resource: str) -> str:
    booked, advised = row["booked"][resource], row["advised"][resource]
    if advised != booked:
        return f"{_exact(booked, resource)} -> {_exact(advised, resource)}"
    if row["action"] == "wait" and (estimate := row["estimate"].get(resource, booked)) < booked:
        return f"{_exact(booked, resource)} ({_exact(estimate, resource)}?)"
    return _exact(booked, resource)


def _exact(amount: float, resource: str) -> str:
    """As the patch has it."""
    if resource == "cpu":
        return f"{amount:g}"
    return f"{amount / 2**30:g}GiB" if amount and not amount % 2**30 else f"{amount / 2**20:.0f}MiB"


def _amounts(amounts: Mapping[str, float]) -> str:
    return ", ".join(
        "-" * (amount < 0)
        + (f"{abs(amount):g} cpu" if name == "cpu" else rounded_amount({name: abs(amount)}, name))
        for name, amount in amounts.items()
        if amount
    )


def _say_grounds(row: WorkloadAdvice) -> None:
    say("")
    if used := row["used"]:
        say(
            f"A replica uses {used['cpu']:g} cpu when busy, and {rounded_amount(used, 'memory')} at its peak."
        )
    say(*(f"- {each['reason']}" for each in row["remarks"]))
    if row["slots"]:
        say("")
        say_columns(
            row["slots"],
            ("SLOT", lambda slot: slot["slot"]),
            ("CPU", lambda slot: _exact(slot["estimate"]["cpu"], "cpu")),
            ("MEMORY", lambda slot: _exact(slot["estimate"]["memory"], "memory")),
        )


def _totals(advice: Advice) -> Iterator[str]:
    frees, nodes = advice["frees"], advice["nodes"]
    freed = _amounts({name: amount for name, amount in frees.items() if amount > 0})
    taken = _amounts({name: -amount for name, amount in frees.items() if amount < 0})
    if freed or taken:
        effects = filter(None, (freed and f"frees {freed}", taken and f"takes {taken} more"))
        yield f"Following this {' and '.join(effects)}."
    about = "" if nodes["complete"] else "about "
    yield (
        f"Packed tightly, the replicas need {about}{count_of(nodes['as_booked'], 'node')} as booked, "
        f"and {about}{nodes['as_advised']} as advised. The cluster has {nodes['present']}."
    )
