"""Puts the explanation of a past moment together, with the likeliest answer first."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trimtab.model.api.explanations import Explanation, Finding, Happening, Occurrence, Stay, TimedLine
from trimtab.model.names import DEFAULT_TENANT, natural_order
from trimtab.model.units import format_size

from ..case import FEW, by_gravity, counted, finding, some, span
from .evidence import BEFORE_S, Evidence
from .occurrences import exit_code_of
from .trends import growth_before, is_in_a_gap, of_usage, replicas_measured, shutdown_around

_HISTORY, _MOST_LISTED = 20, 100
# A fault is the answer even if a change is many times nearer, and a kill rather than what it led to.
_WEIGHTS = {"oom": 30, "crash": 20, "lost": 20, "evict": 10}
_OTHER_FAULT = 5
# Nobody gives a time more exactly than this.
_BLUR_S = 5.0
# A strain at the very moment says more than a thing which happened longer ago than this.
_LATELY_S = 300.0
# A fault no longer than this before the moment comes ahead of any after it.
_SHORTLY_S = 120.0
_VERBS = {
    "oom": "ran out of memory",
    "crash": "crashed",
    "lost": "was lost",
    "evict": "was evicted",
    "move": "moved",
    "wait": "had to wait",
    "health failed": "became unhealthy",
    "ready failed": "stopped being ready",
}


def _remoteness(evidence: Evidence, each: Occurrence) -> float:
    """What came after the moment may be what is asked about, but it cannot be its cause."""
    apart = evidence.at - each["time"]
    weight = _WEIGHTS.get(each["kind"], _OTHER_FAULT if each["fault"] else 1)
    return (max(apart, -3 * apart) + _BLUR_S) / weight


def _ranked(evidence: Evidence) -> list[Occurrence]:
    """The likeliest answer first."""
    at, down = evidence.at, shutdown_around(evidence)
    recent = (each for each in evidence.occurrences if each["fault"] and 0 <= at - each["time"] <= _SHORTLY_S)
    floor = max((_remoteness(evidence, each) for each in recent), default=0.0)

    def rank(each: Occurrence) -> tuple[float, bool, float]:
        own, is_later = 0.0 if each is down else _remoteness(evidence, each), each["time"] > at
        return max(own, floor * is_later), is_later, own

    return sorted(evidence.occurrences, key=rank)


def likeliest(evidence: Evidence) -> Occurrence | None:
    return next(iter(_ranked(evidence)), None)


def _nearest(evidence: Evidence, among: Sequence[Occurrence], most: int) -> list[Occurrence]:
    chosen = heapq.nsmallest(most, among, key=lambda each: _remoteness(evidence, each))
    return sorted(chosen, key=lambda each: each["time"])


def look_back(evidence: Evidence) -> Explanation:
    faults = [each for each in evidence.occurrences if each["fault"]]
    changes = [each for each in evidence.occurrences if not each["fault"]]
    lead, usage = likeliest(evidence), of_usage(evidence)
    troubles, changed = list(_of_faults(evidence, lead)), _of_changes(evidence, changes)
    version, first = _of_version(evidence), None
    made = evidence.version_at(evidence.at)
    if usage and usage["level"] == "problem" and (not lead or abs(lead["time"] - evidence.at) > _LATELY_S):
        first = usage
    elif lead:
        first = troubles[0] if lead["fault"] else version if lead == made else changed
    elif made["kind"] == "delete" if made else evidence.created_at > evidence.at:
        first = version
    first = first or _of_calm(evidence)
    rest = (*troubles, version, _of_replicas(evidence), changed, usage, _of_log(evidence, troubles))
    findings = [first, *(each for each in (*rest, _of_missing(evidence)) if each and each is not first)]
    summary = _told(evidence, lead, when=True, why=False) if lead and first is not usage else first["title"]
    shown = _nearest(evidence, evidence.occurrences, _HISTORY)
    stays = sorted(evidence.stays_then(), key=lambda each: (each["workload"], natural_order(each["slot"])))
    return {
        "kind": evidence.kind,
        "name": evidence.name,
        "level": by_gravity(findings)[0]["level"],
        "summary": f"{_short(evidence.name)}: {summary}",
        "findings": findings,
        "history": [_happening(evidence, each) for each in shown],
        "earlier": evidence.occurrences.index(shown[0]) if shown else 0,
        "then": {
            "at": evidence.at,
            "since": evidence.since,
            "until": evidence.until,
            "version": made,
            "replicas": stays[:_MOST_LISTED],
            "replica_count": len(stays),
            "changes": _nearest(evidence, changes, _MOST_LISTED),
            "faults": _nearest(evidence, faults, _MOST_LISTED),
            "usage": evidence.usage,
            "lines": evidence.lines,
            "missing": evidence.missing,
        },
    }


def _short(name: str) -> str:
    return name.removeprefix(f"{DEFAULT_TENANT}/") if name.count("/") == 1 else name


def _told(evidence: Evidence, each: Occurrence, *, when: bool, why: bool = True) -> str:
    kind, node, workload = each["kind"], each["node"], each["workload"]
    if kind == "shutdown":
        if when and each is shutdown_around(evidence):
            return f"{node} was shut down around then, and came back {evidence.when(each['time'])}"
        return f"{node} came back from a shutdown" + f", {evidence.when(each['time'])}" * when
    whose = [_short(workload)] if workload and workload != evidence.name else []
    whose += [f"slot {each['slot']}"] * (each["slot"] is not None)
    where = (
        f"from {each['source']} to {node}" if each["source"] else f"on {node}" if node and workload else ""
    )
    if kind in _VERBS:
        words = [*(whose or ["replicas" if workload else node or ""]), _VERBS[kind], where]
    else:
        # Such as "backup failed": the backup of slot 0 failed.
        what, _, outcome = kind.partition(" ")
        words = [what, "of" * bool(whose), *whose, where, outcome]
    # Whoever wrote down a fault did not cause it.
    words.append(f"by {each['by']}" * bool(each["by"] and (kind == "evict" or not each["fault"])))
    said = " ".join(filter(None, words)) + f", {evidence.when(each['time'])}" * when
    return f"{said}: {each['reason']}" if why else said


def _happening(evidence: Evidence, each: Occurrence) -> Happening:
    text, id = _told(evidence, each, when=False), each["allocation"]
    return {
        "at": each["time"],
        "kind": each["kind"],
        "text": text,
        "id": id,
        "trace_id": None,
        "trace_url": None,
    }


def _of_calm(evidence: Evidence) -> Finding:
    said = f"in the {span(BEFORE_S)} before, or just after"
    if any(each["source"] != "logs" for each in evidence.missing):
        return finding("info", "calm", f"no fault or change is known {said}, but not all could be looked at")
    return finding("ok", "calm", f"nothing went wrong or was changed {said}")


def _of_faults(evidence: Evidence, lead: Occurrence | None) -> Iterator[Finding]:
    """One for each kind, and for each way of crashing, told by its likeliest."""
    kinds: dict[tuple[str, str], list[Occurrence]] = defaultdict(list)
    for each in _ranked(evidence):
        if each["fault"]:
            how = exit_code_of(evidence.record_of(each)) if each["kind"] == "crash" else ""
            kinds[each["kind"], how].append(each)
    for (kind, _), alike in list(kinds.items())[:FEW]:
        fault, details = alike[0], []
        if fault is lead and (grew := growth_before(evidence, fault)):
            written = evidence.bookings.get((fault["workload"] or "", fault["version"]), {})
            booking = (evidence.record_of(fault).get("resources") or written).get("memory")
            details.append(
                f"Its memory had grown {grew}{f', with {format_size(booking)} booked' if booking else ''}."
            )
        if kind == "shutdown":
            details.append("A node tells of a shutdown on its return, so when it began is not known.")
        made = evidence.version_at(fault["time"])
        if made and made["version"] and made["version"] == fault["version"]:
            by, before = f" by {made['by']}" * bool(made["by"]), span(fault["time"] - made["time"])
            details.append(f"It ran version {made['version']}, applied{by} {before} before that.")
        elif fault["version"]:
            details.append(f"It ran version {fault['version']}.")
        # Each replica on a node tells of the same shutdown.
        if len(alike) > 1 and kind != "shutdown":
            first, last = (evidence.when(pick(each["time"] for each in alike)) for pick in (min, max))
            times = f"all {first}" if first == last else f"the first {first} and the last {last}"
            details.append(f"It is one of {len(alike):,} such faults, {times}.")
        found = finding("problem", kind, _told(evidence, fault, when=True), details)
        if fault["allocation"] and fault["slot"] is not None:
            found["count"], found["allocations"], found["slots"] = 1, [fault["allocation"]], [fault["slot"]]
        found["last_lines"] = [line["text"] for line in evidence.culprits_lines if fault is lead]
        yield found


def _of_changes(evidence: Evidence, changes: list[Occurrence]) -> Finding | None:
    if not changes:
        return None
    shown = _nearest(evidence, changes, FEW)
    title = f"{counted(len(changes), 'change')} around then" + f"; the nearest {FEW}" * (len(changes) > FEW)
    return finding("info", "changes", title, (_told(evidence, each, when=True) for each in shown))


def _of_version(evidence: Evidence) -> Finding | None:
    if evidence.kind == "node":
        return None
    if not (made := evidence.version_at(evidence.at)):
        late = f"; it was created {evidence.when(evidence.created_at)}" * (evidence.created_at > evidence.at)
        return finding("info", "version", f"no version of it is known from then or before{late}")
    how = f" by {made['by']}" * bool(made["by"]) + f", {evidence.when(made['time'])}"
    if made["kind"] == "delete":
        return finding("info", "version", f"it had been deleted{how}")
    # The journal keeps no records, so there the number is only in the words.
    which = f"version {made['version']}" if made["version"] else "the version"
    return finding("info", "version", f"it was at {which}, applied{how}", [made["reason"]])


def _of_replicas(evidence: Evidence) -> Finding | None:
    stays, down = evidence.stays_then(), shutdown_around(evidence)
    measured = 0 if evidence.was_deleted or down else replicas_measured(evidence) or 0
    if not (stays or measured):
        return None
    groups: dict[str, list[Stay]] = defaultdict(list)
    for stay in stays:
        group = stay["node"] if evidence.kind == "workload" else _short(stay["workload"])
        groups[group + f", at version {stay['version']}" * bool(stay["version"])].append(stay)
    details = [
        f"{group}: slot{'s' * (len(groups[group]) > 1)} {some([stay['slot'] for stay in groups[group]])}"
        for group in heapq.nsmallest(FEW, groups, key=natural_order)
    ]
    if others := len(stays) - sum(len(groups[g]) for g in heapq.nsmallest(FEW, groups, key=natural_order)):
        details.append(f"And {others:,} more.")
    if measured > len(stays):
        details += (f"Usage counts {measured:,} about then.", *_sightings(evidence))
    title = f"{counted(len(stays), 'replica')} ran" if stays else "no record of its replicas of then is left"
    if stays and (down or is_in_a_gap(evidence)):
        doubt = f"{down['node']} may have been down" if down else "no usage is recorded for then"
        title = f"{counted(len(stays), 'replica')} had been placed, but may not have been running: {doubt}"
        return finding("info", "placed", title, details)
    return finding("info", "replicas", title, details)


def _sightings(evidence: Evidence) -> Iterator[str]:
    """For slots whose place then is not known: where each was at its nearest crash or move."""
    known = {(stay["workload"], stay["slot"]) for stay in evidence.stays}
    seen: dict[tuple[str, str], str] = {}
    for each in sorted(evidence.occurrences, key=lambda each: abs(each["time"] - evidence.at)):
        node = each["source"] if each["source"] and each["time"] > evidence.at else each["node"]
        if (
            each["allocation"]
            and node
            and (slot := (each["workload"] or "", each["slot"] or "")) not in known
        ):
            whose = f"{_short(slot[0])} slot" if evidence.kind == "node" else "Slot"
            seen.setdefault(slot, f"{whose} {slot[1]} was on {node} {evidence.when(each['time'])}.")
    return itertools.islice(seen.values(), FEW)


def _of_log(evidence: Evidence, troubles: list[Finding]) -> Finding | None:
    lines = evidence.lines
    if not lines or (lines == evidence.culprits_lines and troubles):
        return None

    def labelled(line: TimedLine) -> str:
        whose = line["workload"] * (evidence.kind == "node")
        several = whose or any(each["slot"] != line["slot"] for each in lines)
        return f"{whose}[{line['slot']}] {line['text']}" if several else line["text"]

    found = finding(
        "info", "log", f"the last line before then was written {evidence.when(lines[-1]['time'])}"
    )
    found["last_lines"] = [labelled(line) for line in lines]
    return found


def _of_missing(evidence: Evidence) -> Finding | None:
    details = [f"{each['source'].capitalize()}: {each['text']}." for each in evidence.missing]
    return finding("info", "missing", "this answer may lack something", details) if details else None
