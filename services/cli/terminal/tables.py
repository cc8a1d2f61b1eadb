"""The table that `trimtab get` shows for each kind."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trimtab.model.actors import attribution
from trimtab.model.api.listings import (
    AllocationRow,
    EndpointRow,
    NodeRow,
    OperationRow,
    PoolRow,
    RouteRow,
    ServiceRow,
    TenantRow,
    WorkloadRow,
)
from trimtab.model.api.runs import RunRow
from trimtab.model.hosts import host_and_port
from trimtab.model.secrets import SecretRow

from .output import (
    Column,
    age,
    amount_of,
    complain,
    length_of,
    moment,
    rounded_amount,
    say_columns,
    short_name,
)
from .volume_tables import say_backups, say_volumes

if TYPE_CHECKING:
    from trimtab.model.api.frameworks import FrameworkRow, OfferRow

_WIDEST_PARAMETERS = 40


def _pairs(values: Mapping[str, object]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(values.items()))


def _amounts(amounts: Mapping[str, float]) -> str:
    return ",".join(f"{resource}={rounded_amount(amounts, resource)}" for resource in amounts)


def _owners(rows: Sequence[Any]) -> list[Column[Any]]:
    """A column, if any of them has an owner."""
    return [("OWNER", lambda row: row.get("owner"))] if any(row.get("owner") for row in rows) else []


def _node_reason(node: NodeRow) -> str:
    until = node.get("maintained_until")
    maintenance = f"under maintenance until {moment(until)}" if until else ""
    return "; ".join(filter(None, (maintenance, node["reason"], node.get("caveat"))))


def _gpus_booked(node: NodeRow) -> str:
    cards = node["capacity"].get("gpu")
    return f"{rounded_amount(node['booked'], 'gpu')}/{cards}" if cards else ""


def _edge_ports(node: NodeRow) -> str:
    return _pairs(node.get("edge_ports", {}))


def _nodes(nodes: list[NodeRow]) -> None:
    say_columns(
        nodes,
        ("NAME", lambda n: n["name"]),
        ("STATE", lambda n: n["state"]),
        ("REPLICAS", lambda n: n["allocations"]),
        ("CPU BOOKED", lambda n: amount_of(n["booked"], n["capacity"], "cpu")),
        ("USED", lambda n: rounded_amount(n["usage"], "cpu")),
        ("MEMORY BOOKED", lambda n: amount_of(n["booked"], n["capacity"], "memory")),
        ("USED", lambda n: rounded_amount(n["usage"], "memory")),
        *[("GPU BOOKED", _gpus_booked)] * any(map(_gpus_booked, nodes)),
        *[("EDGE", _edge_ports)] * any(map(_edge_ports, nodes)),
        ("POOL", lambda n: n["pool"]),
        ("LABELS", lambda n: _pairs(n["labels"])),
        ("REASON", _node_reason),
    )


def _workloads(workloads: list[WorkloadRow]) -> None:
    say_columns(
        workloads,
        ("NAME", lambda w: short_name(w["tenant"], w["name"])),
        *_owners(workloads),
        ("TYPE", lambda w: w["type"]),
        ("VERSION", lambda w: w["version"]),
        ("DESIRED", lambda w: w["desired"]),
        ("HEALTHY", lambda w: w["healthy"]),
        ("PENDING", lambda w: w["pending"]),
        ("STATUS", lambda w: w["status"]),
        ("AGE", lambda w: age(w["created_at"])),
        ("REASON", lambda w: w["reason"]),
    )
    bad = "degraded", "failing", "failed", "rolled-back"
    troubled = (each for each in workloads if each["pending"] or each["status"] in bad)
    if first := next(troubled, None):
        complain(f"`trimtab why {short_name(first['tenant'], first['name'])}` says more")


def _state(allocation: AllocationRow) -> str:
    if allocation["state"] == "running" and not allocation["healthy"]:
        return "running (not ready)" if allocation.get("unready_since") else "running (unhealthy)"
    return allocation["state"] + " (canary)" * allocation.get("canary", False)


def _booked(allocation: AllocationRow) -> str:
    return _amounts({name: n for name, n in allocation["resources"].items() if name in ("cpu", "memory")})


def _allocations(allocations: list[AllocationRow]) -> None:
    say_columns(
        allocations,
        ("ID", lambda a: a["id"]),
        ("WORKLOAD", lambda a: short_name(a["tenant"], a["workload"])),
        *[("RUN", lambda a: a["run"])] * any(a.get("run") for a in allocations),
        ("SLOT", lambda a: a["slot"]),
        ("NODE", lambda a: a["node"]),
        ("VERSION", lambda a: a["version"]),
        ("STATE", _state),
        ("RESTARTS", lambda a: a["restarts"]),
        ("CPU", lambda a: rounded_amount(a["usage"], "cpu")),
        ("MEMORY", lambda a: rounded_amount(a["usage"], "memory")),
        *[("BOOKED", _booked)] * any(a.get("rebooked") for a in allocations),
        ("PORTS", lambda a: _pairs(a["ports"])),
        ("AGE", lambda a: age(a["created_at"])),
        ("REASON", lambda a: a["reason"]),
    )


def _took(run: RunRow) -> str:
    return length_of((run["finished_at"] or time.time()) - run["started_at"]) if run["started_at"] else ""


def _brief(parameters: Mapping[str, str]) -> str:
    text = _pairs(parameters)
    return text if len(text) <= _WIDEST_PARAMETERS else f"{text[: _WIDEST_PARAMETERS - 3]}..."


def _runs(runs: list[RunRow]) -> None:
    say_columns(
        runs,
        ("ID", lambda r: r["id"]),
        ("WORKLOAD", lambda r: short_name(r["tenant"], r["workload"])),
        ("TRIGGER", lambda r: r["trigger"]),
        ("VERSION", lambda r: r["version"]),
        ("STATE", lambda r: "cancelling" if r["cancelling"] else r["state"]),
        ("AGE", lambda r: age(r["created_at"])),
        ("TOOK", _took),
        *[("PARAMETERS", lambda r: _brief(r["parameters"]))] * any(r["parameters"] for r in runs),
        ("REASON", lambda r: r["reason"]),
    )
    if failed := next((run for run in reversed(runs) if run["state"] == "failed"), None):
        complain(f"`trimtab why {failed['id']}` says more about the latest failure")


def _operations(operations: list[OperationRow]) -> None:
    say_columns(
        operations,
        ("ID", lambda o: o["id"]),
        ("KIND", lambda o: o["kind"]),
        ("STATE", lambda o: o["state"]),
        ("WORKLOAD", lambda o: short_name(o["tenant"], o["workload"])),
        ("SLOT", lambda o: o["slot"]),
        ("FROM", lambda o: o["from"]),
        ("TO", lambda o: o["to"]),
        ("AGE", lambda o: age(o["created_at"])),
        ("ACTOR", attribution),
        ("TRACE", lambda o: o.get("trace_url") or o["trace_id"]),
        ("REASON", lambda o: "; ".join(filter(None, (o["reason"], o["progress"])))),
    )


def _endpoints(endpoints: list[EndpointRow]) -> None:
    say_columns(
        endpoints,
        ("WORKLOAD", lambda e: short_name(e["tenant"], e["workload"])),
        ("SLOT", lambda e: e["slot"]),
        ("PORT", lambda e: e["port_name"]),
        ("ENDPOINT", lambda e: "private" if e.get("private") else host_and_port(e["address"], e["port"])),
        ("PROTOCOL", lambda e: e["protocol"]),
        ("NODE", lambda e: e["node"]),
        ("VERSION", lambda e: e["version"]),
        ("ALLOCATION", lambda e: e["allocation"]),
    )


def _routes(routes: list[RouteRow]) -> None:
    say_columns(
        routes,
        ("HOST", lambda r: r["host"] or "*"),
        ("PATH", lambda r: r["path"]),
        ("WORKLOAD", lambda r: short_name(r["tenant"], r["workload"])),
        ("PORT", lambda r: r["port_name"]),
        ("TLS", lambda r: r["tls"]),
        ("HEALTHY", lambda r: r["healthy"]),
        ("URL", lambda r: " ".join(r["urls"])),
    )
    if routes and not routes[0]["urls"]:
        complain("no edge serves these routes; a node becomes one with `trimtab agent --edge`")


def _pools(pools: list[PoolRow]) -> None:
    say_columns(
        pools,
        ("NAME", lambda p: p["name"]),
        *_owners(pools),
        ("PROVIDER", lambda p: p["provider"]),
        ("SIZE", lambda p: p["size"]),
        ("MIN", lambda p: p["min"]),
        ("MAX", lambda p: p["max"]),
        ("JOINING", lambda p: p["joining"]),
        ("LEAVING", lambda p: p["leaving"]),
        ("NODE", lambda p: _pairs({name: rounded_amount(p["capacity"], name) for name in ("cpu", "memory")})),
        ("ZONES", lambda p: ",".join(p["zones"])),
        ("STATUS", lambda p: p["status"]),
        ("REASON", lambda p: p["reason"]),
    )


def _limits(tenant: TenantRow) -> str:
    """Its own, and then those that it shares, each with the tenant above that has it."""
    limits = [_amounts(tenant["limit"])]
    for above in tenant.get("limits_above", ()):
        resource, amount = above["resource"], above["amount"]
        limits.append(f"{resource if amount is None else _amounts({resource: amount})}@{above['tenant']}")
    return ",".join(filter(None, limits))


def _tenants(tenants: list[TenantRow]) -> None:
    top = min((tenant["name"].count("/") for tenant in tenants), default=0)
    say_columns(
        tenants,
        ("NAME", lambda t: "  " * (t["name"].count("/") - top) + t["name"]),
        *_owners(tenants),
        ("WEIGHT", lambda t: f"{t['weight']:.10g}"),
        ("SHARE", lambda t: f"{t['share']:.3f}"),
        ("GUARANTEE", lambda t: _amounts(t["guarantee"])),
        ("LIMIT", _limits),
        ("BOOKED", lambda t: _amounts({name: amount for name, amount in t["booked"].items() if amount})),
        ("WAITING", lambda t: t["waiting"]),
    )


def _secrets(secrets: list[SecretRow]) -> None:
    say_columns(
        secrets,
        ("NAME", lambda s: short_name(s["tenant"], s["name"])),
        ("VERSION", lambda s: s["version"]),
        ("AGE", lambda s: age(s["updated_at"])),
        ("USED BY", lambda s: ",".join(s["used_by"])),
    )


def _frameworks(frameworks: "list[FrameworkRow]") -> None:
    say_columns(
        frameworks,
        ("NAME", lambda f: short_name(f["tenant"], f["name"])),
        ("CONNECTION", lambda f: ("connected" if f["connected"] else "away") + ", muted" * f["muted"]),
        ("TASKS", lambda f: f["tasks"]),
        ("BOOKED", lambda f: _amounts(f["booked"])),
        ("OFFERS", lambda f: f["offers"]),
        ("OFFERED", lambda f: _amounts(f["offered"])),
        ("AGE", lambda f: age(f["created_at"])),
    )


def _offers(offers: "list[OfferRow]") -> None:
    say_columns(
        offers,
        ("ID", lambda o: o["id"]),
        ("FRAMEWORK", lambda o: short_name(o["tenant"], o["framework"])),
        ("NODE", lambda o: o["node"]),
        ("EXPIRES IN", lambda o: f"{o['expires_in']:.0f}s"),
        ("RESOURCES", lambda o: _amounts(o["resources"])),
    )


def _services(services: list[ServiceRow]) -> None:
    say_columns(
        services,
        ("NAME", lambda s: s["name"]),
        ("STATE", lambda s: s["state"]),
        ("PROCESS", lambda s: s["process"]),
        ("VERSION", lambda s: s["version"]),
        ("LAG", lambda s: s["lag"]),
        ("COMMITS", lambda s: s["commits"]),
        ("REFUSED", lambda s: s["refusals"]),
        ("CPU", lambda s: rounded_amount(s["usage"], "cpu")),
        ("MEMORY", lambda s: rounded_amount(s["usage"], "memory")),
        ("AGE", lambda s: s["started_at"] and age(s["started_at"])),
        ("REASON", lambda s: s.get("reason")),
    )


# The client has a method of the same name for each.
TABLES: dict[str, Callable[[list[Any]], None]] = {
    "nodes": _nodes,
    "workloads": _workloads,
    "allocations": _allocations,
    "runs": _runs,
    "operations": _operations,
    "endpoints": _endpoints,
    "routes": _routes,
    "pools": _pools,
    "tenants": _tenants,
    "secrets": _secrets,
    "frameworks": _frameworks,
    "offers": _offers,
    "volumes": say_volumes,
    "backups": say_backups,
    "services": _services,
}
