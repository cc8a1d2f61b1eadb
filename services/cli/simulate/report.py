"""A simulation's summary, for an operator who asked "what if?"."""

from collections import Counter
from collections.abc import Sequence

from trimtab.model.units import format_amount, format_duration, format_size

from ..terminal.output import count_of, say, say_table, short_name
from .bookings import Census
from .summary import Summary

_BUSIEST_SHOWN = 5
_ROWS_SHOWN = 20
_RUN_STATES = ("complete", "failed", "skipped", "cancelled", "refused", "running", "queued")


def report(summary: Summary) -> None:
    scenario, step_s = summary.scenario, summary.scenario.written.step
    changed = (
        "nothing changed"
        if summary.last_change is None
        else f"the last change was at step {summary.last_change}"
    )
    span = f"{count_of(scenario.steps, 'step')} of {format_duration(step_s)}"
    say(f"simulated {format_duration(scenario.steps * step_s)} in {span}; {changed}", "")
    say(*(f"{name:<27}{figure}" for name, figure in _figures(summary).items()))
    _sizes(summary)
    _busiest(summary)
    _runs(summary)
    _left_over(summary)
    if emergency := summary.view.flags.get("emergency"):
        say("", f"It ends in an emergency: {emergency.reason}")


def _figures(summary: Summary) -> dict[str, object]:
    most_moved = "0"
    for (tenant, workload, slot), count in Counter(m.replica for m in summary.moves).most_common(1):
        most_moved = f"{count} ({short_name(tenant, workload)}[{slot}])"
    return {
        "moves": len(summary.moves),
        "most moves of one replica": most_moved,
        "starts": summary.events["start"],
        "stops": summary.events["stop"],
        **({"bookings changed": summary.events["rebook"]} if summary.view.rightsized.groups else {}),
        "nodes added": summary.events["node_added"],
        "nodes removed": summary.events["node_removed"],
        "nodes lost": summary.losses,
        "overloaded node-steps": sum(node.overloaded_steps for node in summary.nodes.values()),
        "replicas left waiting": len(summary.waiting()),
    }


def _sizes(summary: Summary) -> None:
    if not summary.view.rightsized.groups:
        return
    rows, after = [], Census(summary.view)
    for when, census in (("start", summary.at_start), ("end", after)):
        nodes, (cpu, memory) = census.nodes_needed(), census.booked()
        needed = "about " * (not nodes["complete"]) + str(nodes["as_booked"])
        rows.append([when, nodes["present"], needed, format_amount("cpu", cpu), format_size(memory)])
    _table(["AT THE", "NODES", "NODES NEEDED", "CPU BOOKED", "MEMORY BOOKED"], rows)
    if waiting := len(summary.waiting()):
        say(f"Not counted, for want of a node: {count_of(waiting, 'replica')}.")
    if unknown := summary.past.too_short_for(after.placed):
        enough = format_duration(summary.scenario.settings.rightsize.shrink_after_s)
        say(f"Not shrunk, with less than {enough} of usage known: {count_of(unknown, 'replica')}.")


def _busiest(summary: Summary) -> None:
    rows = []
    for name in summary.busiest()[:_BUSIEST_SHOWN]:
        history, node = summary.nodes[name], summary.view.nodes.get(name)
        state = node.state if node else "removed"
        last = (None if state in ("lost", "removed") else f"{load:.0%}" for load in history.last)
        peaks = (f"{load:.0%}" for load in history.peak)
        rows.append([name, state, summary.view.live_on.count(name), *peaks, *last, history.overloaded_steps])
    loads = "PEAK CPU", "PEAK MEMORY", "LAST CPU", "LAST MEMORY"
    _table(["BUSIEST", "STATE", "REPLICAS", *loads, "OVERLOADED"], rows)


def _runs(summary: Summary) -> None:
    rows = [
        [short_name(*who), *(counts[state] for state in _RUN_STATES), summary.setbacks.get(who)]
        for who, counts in summary.runs_by_state().items()
    ]
    _table(["RUNS OF", *map(str.upper, _RUN_STATES), "FIRST SETBACK"], rows)


def _left_over(summary: Summary) -> None:
    by_workload: dict[str, list[str]] = {}
    for allocation in summary.waiting():
        by_workload.setdefault(short_name(allocation.tenant, allocation.workload), []).append(
            allocation.reason
        )
    _table(["WAITING", "REPLICAS", "WHY"], [[name, len(why), why[0]] for name, why in by_workload.items()])
    _table(
        ["UNFINISHED", "WORKLOAD", "FROM", "WHY"],
        [
            [o.kind, short_name(o.tenant, o.workload), o.source, o.progress or o.reason]
            for o in summary.unfinished()
        ],
    )
    notices = sorted(summary.view.notices.values(), key=lambda notice: notice.key)
    _table(["WORKLOAD", "NOTICE"], [[short_name(n.tenant, n.workload), n.text] for n in notices])


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say("")
        say_table(headings, rows[:_ROWS_SHOWN])
    if len(rows) > _ROWS_SHOWN:
        say(f"and {len(rows) - _ROWS_SHOWN} more")
