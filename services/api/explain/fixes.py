"""What would let a refused replica in. A change is offered only if the fit function agrees."""

import math
from collections.abc import Iterator

import numpy as np

from trimtab.model.api.explanations import Fix
from trimtab.model.records import Node, Pool, Workload, replace
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import CARD, SIZED, Amounts, from_units, write_amounts
from trimtab.placement.fit import Fit
from trimtab.placement.fleet import Floats, Mask
from trimtab.queries.bookings import sized_as
from trimtab.queries.shares import TenantTotals

from .case import Case, counted, fix, listed
from .proxies import ways_to_carry
from .trust import ways_onto

_MIB = 2**20
# A replica that is cut to less than this share of what it asked for is no longer the same replica.
_LEAST_SHARE = 0.1


def share_free(fit: Fit) -> Floats:
    """For each node, how much of the replica fits, going by the resource that is scarcest there."""
    share = np.ones(len(fit.fleet))
    for resource, asked in fit.asked.items():
        np.minimum(share, fit.free(resource) / asked, out=share)
    return share


def best_of(fit: Fit, nodes: Mask) -> str:
    rows = np.flatnonzero(nodes)
    order = np.lexsort((fit.fleet.name_order[rows], -share_free(fit)[rows]))
    return fit.fleet.names[int(rows[order[0]])]


def of_nodes(case: Case, fit: Fit, among: Mask) -> Iterator[Fix]:
    """For nodes that have just one thing wrong with them."""
    closed = (case.view.nodes[fit.fleet.names[row]] for row in np.flatnonzero(fit.but_for("state") & among))
    openings: dict[str, Fix] = {}
    for node in sorted(closed, key=lambda node: node.name):
        kind = "cordoned" if node.state == "drained" else node.state
        if kind not in openings and (opening := way_to_open(case, node)):
            openings[kind] = opening | {"text": f"{opening['text']}, which has room"}
    yield from openings.values()
    if fit.need.spec.image and not fit.need.only and (profile := compose_engine(case)):
        yield profile
    elif fit.need.spec.image and (nodes := fit.but_for("engine") & among).any():
        yield fix(f"start a container engine on {best_of(fit, nodes)}, and restart its agent")
    for obstacle in ("trust", "agent", "proxy"):
        if (nodes := fit.but_for(obstacle) & among).any():
            node = case.view.nodes[best_of(fit, nodes)]
            yield from [*ways_onto(node, fit.need.version)] or ways_to_carry(case, node, fit.need.spec)


def compose_engine(case: Case) -> Fix | None:
    """Compose's usual agents are containers themselves, and never have an engine."""
    present = (node for node in case.view.nodes.values() if node.state != "lost")
    if not case.settings.api.under_compose or any("containers" in node.features for node in present):
        return None
    return fix(
        "start the compose profile `containers`, whose agent has the host's engine, and so is root there",
        "echo COMPOSE_PROFILES=containers >> .env && docker compose up -d --wait",
    )


def way_to_open(case: Case, node: Node) -> Fix | None:
    machine = case.view.machines.get(node.name)
    if node.takes_work or (machine and machine.leaving):
        return None
    if node.state == "lost":
        comes_back_open = node.returns_as == "ready" and not node.maintained_until
        return fix(f"bring back the agent of {node.name}") if comes_back_open else None
    steps = [f"trimtab node uncordon {node.name}"] * (node.state != "ready")
    steps += [f"trimtab node maintain {node.name} --for 0"] * bool(node.maintained_until)
    what = {"ready": "end the maintenance of", "draining": "call off the drain of"}.get(
        node.state, "uncordon"
    )
    return fix(f"{what} {node.name}", " && ".join(steps))


def new_node(fit: Fit) -> Fix:
    return fix(f"add a node with {_needs(fit)}")


def new_nodes(fit: Fit, members: int) -> Fix:
    return fix(f"add nodes for {counted(members, 'more member')}, each with {_needs(fit)}")


def _needs(fit: Fit) -> str:
    spec, require = fit.need.spec, fit.need.workload.spec.placement.require
    has = [f"the label {label}={wanted[0]}" for label, wanted in require.items()]
    has += ["a container engine"] * bool(spec.image) + ["HAProxy"] * spec.needs_proxy
    whole_cards = {"gpu": math.ceil(spec.resources.get("gpu", 0))}
    has.append(f"room for {listed(fit.need.asks | whole_cards)}")
    return " and ".join(has)


def larger_pool(case: Case, pool: Pool, more: int = 1) -> Fix:
    size = case.view.machines_of.count(pool.name) + more
    return fix(
        f"raise the max of pool {pool.name} to {size}", change=_change("pool", pool.name, {"max": size})
    )


def of_rules(fit: Fit, among: Mask) -> Iterator[Fix]:
    """Placement rules take effect in place, so nothing restarts."""
    for what, change, relaxed in relaxed_rules(fit.need.workload):
        again = Fit(fit.view, replace(fit.need, workload=relaxed))
        if (nodes := again.nodes & among).any():
            yield fix(f"{what}, and it fits on {best_of(again, nodes)}", change=change)


def relaxed_rules(workload: Workload, gang: int = 0) -> Iterator[tuple[str, dict[str, object], Workload]]:
    """Each way to relax one rule: in words, as a change, and as the workload would then be."""
    rules = workload.spec.placement
    tries: list[tuple[str, object, dict[str, object]]] = [
        (f"require.{label}", None, {"require": {k: v for k, v in rules.require.items() if k != label}})
        for label in rules.require
    ]
    if rules.pool:
        tries.append(("pool", None, {"pool": None}))
    if rules.max_per_node:
        tries.append(("max_per_node", rules.max_per_node + 1, {"max_per_node": rules.max_per_node + 1}))
    if rules.max_per_node and gang > rules.max_per_node + 1:
        tries.append(("max_per_node", None, {"max_per_node": None}))
    for field, value, update in tries:
        relaxed = workload.spec.model_copy(update={"placement": rules.model_copy(update=update)})
        what = f"remove placement.{field}" if value is None else f"raise placement.{field} to {value}"
        yield what, change_of(workload, {f"placement.{field}": value}), replace(workload, spec=relaxed)


def booking_field(fit: Fit, resource: str, section: str = "resources") -> str:
    """The field that lowers what it books."""
    applied = sized_as(fit.view, fit.need.workload)
    is_learnt = applied and resource in applied.spec.rightsized
    return f"rightsize.{resource}.max" if is_learnt else f"{section}.{resource}"


def of_template(fit: Fit, among: Mask) -> Iterator[Fix]:
    spec, workload = fit.need.spec, fit.need.workload
    run = fit.view.runs.get(workload.run or "")
    section = "release.resources" if run and run.trigger == "release" else "resources"
    if (nodes := fit.but_for("size") & among).any():
        node = best_of(fit, nodes)
        less = _what_is_free(fit, fit.fleet.rows[node])
        if less and _fits(fit, spec, fit.need.asks | less, among):
            fields: dict[str, object] = {
                booking_field(fit, name, section): n for name, n in write_amounts(less).items()
            }
            settings = " and ".join(f"{field} to {amount}" for field, amount in fields.items())
            yield fix(f"lower {settings}, and it fits on {node}", change=change_of(workload, fields))
    if fixed := {f"ports.{name}.host": None for name, port in spec.ports.items() if port.host}:
        ports = {name: port.model_copy(update={"host": None}) for name, port in spec.ports.items()}
        if _fits(fit, spec.model_copy(update={"ports": ports}), fit.need.asks, among):
            text = f"remove {' and '.join(fixed)}, so that a free port is chosen"
            yield fix(text, change=change_of(workload, dict(fixed)))


def _what_is_free(fit: Fit, row: int) -> dict[str, int | float]:
    less = {}
    for resource, asked in fit.asked.items():
        free = int(fit.free(resource)[row])
        if resource == "gpu":
            cards = fit.fleet.free_cards()[row]
            free = int((cards == CARD).sum()) * CARD or int(cards.max())
        if free < asked:
            free -= free % _MIB if resource in SIZED else 0
            if free < _LEAST_SHARE * asked:
                return {}
            less[resource] = from_units(resource, free)
    return less


def _fits(fit: Fit, spec: WorkloadSpec, resources: Amounts, among: Mask) -> bool:
    need = replace(fit.need, version=replace(fit.need.version, spec=spec), resources=resources)
    return bool((Fit(fit.view, need).nodes & among).any())


def limits_in_the_way(fit: Fit, count: int, *, together: bool = False) -> dict[str, dict[str, int | float]]:
    """By tenant, each limit that refuses one replica, or all `together`, as it must be for `count`."""
    holdings, needed = fit.view.derived(TenantTotals), dict[str, dict[str, int | float]]()
    for tenant, resource, limit in holdings.limits(fit.need.workload.tenant):
        held, asked = holdings.committed(tenant, resource), fit.asked.get(resource, 0)
        if asked and held + asked * (count if together else 1) > limit:
            needed.setdefault(tenant, {})[resource] = from_units(resource, held + count * asked)
    return needed


def higher_limits(case: Case, needed: dict[str, dict[str, int | float]]) -> Fix:
    if not all(map(case.sees, needed)):
        return fix("ask an admin to raise the limit")
    fields: dict[str, dict[str, object]] = {
        tenant: {f"limit.{name}": n for name, n in write_amounts(amounts).items()}
        for tenant, amounts in needed.items()
    }
    steps = (f"{field} of tenant {tenant} to {n}" for tenant in fields for field, n in fields[tenant].items())
    change = _change("tenant", *next(iter(fields.items()))) if len(fields) == 1 else None
    return fix(f"raise {' and '.join(steps)}", change=change)


def change_of(workload: Workload, fields: dict[str, object]) -> dict[str, object]:
    return _change("workload", workload.applied_id, fields)


def _change(kind: str, name: str, fields: dict[str, object]) -> dict[str, object]:
    return {"kind": kind, "name": name, **fields}
