"""Why no node takes a replica: nodes counted per cause, the nearest miss, and what pools would do."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from trimtab.model.api.explanations import Finding, Fix, NearestMiss, Refused
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Pool
from trimtab.model.units import from_units
from trimtab.placement.fit import Fit, Obstacle
from trimtab.placement.fleet import Mask
from trimtab.placement.prospects import Prospects
from trimtab.queries import proxies, trust
from trimtab.queries.shares import Overrun
from trimtab.queries.volumes import group_volume_of

from . import fixes
from .case import FEW, Case, counted, finding, fix, listed, name_of, span, who

# What is given up, step by step, in the search for the nearest miss: first what passes by itself.
_EVER_FURTHER: tuple[tuple[Obstacle, ...], ...] = (
    ("state",),
    ("size",),
    ("port", "max_per_node"),
    ("trust", "agent", "proxy"),
    ("label", "engine"),
    ("size", "state", "port", "max_per_node"),
    get_args(Obstacle),
)


def no_room(case: Case, fit: Fit, replicas: Sequence[Allocation], *, moving: bool = False) -> Finding:
    """A replica that is `moving` keeps its template, and its own node is of no use to it."""
    need = fit.need
    if fit.pinned and fit.pinned not in case.view.nodes:
        return _data_is_gone(fit, replicas)
    among = ~fit.fleet.mask_of(need.leaving.node if moving and need.leaving else None)
    has_room = bool((fit.but_for() & among).any())
    result = finding("problem", "room", f"{who(replicas)} cannot be placed: no node has room", about=replicas)
    result["details"].append(f"{'Each' if len(replicas) > 1 else 'It'} asks for {listed(need.asks)}.")
    if not has_room:
        _survey(case, fit, among, result, replicas)
        # Only the current version can be edited, and a system workload's rules choose its slots.
        if not need.spec.on_every_node:
            result["fixes"][:0] = fixes.of_rules(fit, among)
        if not moving and need.spec.template_digest() == need.workload.spec.template_digest():
            result["fixes"][:0] = fixes.of_template(fit, among)
    if fit.over_limit:
        _over_limit(case, fit, fit.over_limit, result, replicas, has_room)
    return result


def _survey(case: Case, fit: Fit, among: Mask, result: Finding, replicas: Sequence[Allocation]) -> None:
    only, subject = fit.need.only, who(replicas)
    count_refusals(fit, among, result)
    result["fixes"] += fixes.of_nodes(case, fit, among)
    if only:
        tie = "its data is" if fit.pinned else "it belongs"
        result["title"] = f"{subject} cannot be placed: {tie} on {only}, which cannot take it"
        if only in case.view.nodes and fit.but_for("size").any():
            result["details"].append(f"`trimtab why {only}` shows what has the room there.")
        return
    if not case.view.nodes:
        result["title"] = f"{subject} cannot be placed: no node has joined yet"
    elif not fit.eligible().any():
        result["title"] = f"{subject} can never be placed: no node would do, even empty"
    elif not fit.but_for("size").any():
        result["title"] = f"{subject} cannot be placed: every node is ruled out"
    elif not fit.over_limit and fit.explain().code == Why.never_fits.code:
        wanted = counted(fit.need.workload.replicas or 1, "replica")
        result["details"].append(f"Even empty, these nodes could not hold all {wanted}.")
    _ask_pools(case, fit, result, subject)
    if result["level"] == "problem" and not fit.need.workload.spec.placement.pool:
        result["fixes"].append(fixes.new_node(fit))


def count_refusals(fit: Fit, among: Mask, result: Finding) -> None:
    result["refused"] = [_refused(fit, nodes, cause) for nodes, cause in fit.refusals()]
    result["nearest"] = _nearest(fit, among)


def _refused(fit: Fit, nodes: Mask, cause: str) -> Refused:
    rows = np.flatnonzero(nodes)
    first = rows[np.argsort(fit.fleet.name_order[rows])[:FEW]]
    return {"count": len(rows), "cause": cause, "nodes": [fit.fleet.names[row] for row in first]}


def _nearest(fit: Fit, among: Mask) -> NearestMiss | None:
    candidates = (fit.but_for(*ignored) & among for ignored in _EVER_FURTHER)
    if (nodes := next((nodes for nodes in candidates if nodes.any()), None)) is None:
        return None
    node = fixes.best_of(fit, nodes)
    row = fit.fleet.rows[node]
    return {
        "node": node,
        "obstacles": fit.obstacles_on(node),
        "resources": [
            {
                "resource": resource,
                "asked": from_units(resource, asked),
                "free": from_units(resource, max(0, int(fit.free(resource)[row]))),
                "capacity": from_units(resource, int(fit.fleet.capacity[resource][row])),
            }
            for resource, asked in fit.asked.items()
        ],
    }


def _ask_pools(case: Case, fit: Fit, result: Finding, subject: str) -> None:
    view, named = case.view, fit.need.workload.spec.placement.pool
    if named and named not in view.pools:
        result["details"].append(f"There is no pool {named}.")
    prospects = view.derived(Prospects).view
    new = Fit(prospects, fit.need.anywhere)
    suited = {node.pool for name, node in prospects.nodes.items() if new.nodes[new.fleet.rows[name]]}
    unsuited = {node.pool: name for name, node in prospects.nodes.items() if node.pool not in suited}
    for pool_name, node in list(unsuited.items())[:FEW]:
        if named in (None, pool_name):
            result["details"].append(f"Even {node} would not do: {'; '.join(new.obstacles_on(node))}.")
            prospect = prospects.nodes[node]
            if trust.refusal(prospect, fit.need.version) or proxies.refusal(view, prospect, fit.need.spec):
                result["details"].append(
                    f"The last node of {pool_name} said so. The pool tries again once its document changes."
                )
    for pool in (pool for name, pool in sorted(view.pools.items()) if name in suited):
        if pool.failures:
            result["details"].append(failing_pool(case, pool))
        elif view.machines_of.count(pool.name) >= pool.spec.max:
            result["details"].append(f"Pool {pool.name} is at its max of {counted(pool.spec.max, 'node')}.")
            result["fixes"].append(fixes.larger_pool(case, pool))
        elif not fit.over_limit and not view.emergency:
            result["level"], result["topic"] = "waiting", "pool"
            result["title"] = f"{subject} will be placed once pool {pool.name} has added a node"


def failing_pool(case: Case, pool: Pool) -> str:
    retry = f"in {span(pool.not_before - case.now)}" if pool.not_before > case.now else "now"
    failures = counted(pool.failures, "time")
    # A provider's complaint is one of the cluster's own events.
    cause = f": {pool.reason}" if case.sees(None) else "."
    return f"Pool {pool.name} would grow, but has failed {failures}, and tries again {retry}{cause}"


def _over_limit(
    case: Case, fit: Fit, overrun: Overrun, result: Finding, replicas: Sequence[Allocation], has_room: bool
) -> None:
    needed = fixes.limits_in_the_way(fit, len(replicas))
    # What a tenant further up holds would tell of the caller's neighbours.
    visible = all(map(case.sees, needed))
    cause = overrun.with_totals if visible else "a tenant above its own is at its limit"
    result["topic"], result["title"] = "limit", f"{who(replicas)} cannot be placed: {cause}"
    raising = fixes.higher_limits(case, needed)
    if has_room:
        result["details"].append("A node has room, so only the limit is in the way.")
        result["fixes"] = [raising]
    else:
        result["details"].append("Without that limit, it would still find no node.")
        result["fixes"] = [_both(raising, other) for other in result["fixes"]] or [raising]


def _both(first: Fix, second: Fix) -> Fix:
    return fix(f"{first['text']}; then {second['text']}")


def _data_is_gone(fit: Fit, replicas: Sequence[Allocation]) -> Finding:
    shared = group_volume_of(fit.view, fit.need.spec)
    first = shared if shared and shared.node == fit.pinned else replicas[0]
    afresh = fix(
        f"give up the data of slot {first.slot}, and start it afresh",
        f"trimtab delete volume {name_of(first)} --slot {first.slot}",
    )
    title = f"{who(replicas)} cannot be placed: its data is on {fit.pinned}, which was removed"
    return finding("problem", "pin", title, about=replicas, fixes=[afresh])
