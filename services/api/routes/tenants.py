"""The tenant tree."""

from collections import Counter
from collections.abc import Container

from fastapi import APIRouter

from trimtab.changes.tenants import known_tenants, remove_tenant
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.listings import RemovedTenant, TenantRow
from trimtab.model.errors import Denied, NotFound, suggestion
from trimtab.model.names import lineage, within
from trimtab.model.records.allocations import count_replicas
from trimtab.model.spec.tenant import TenantSpec
from trimtab.model.units import from_units
from trimtab.queries.shares import TenantTotals

from ..cluster import Cause, TheCluster
from ..http.access import TheCaller, needs

router = APIRouter()


def _row(view: View, name: str, waiting: int, seen: Container[str] = ()) -> TenantRow:
    holdings, record = view.derived(TenantTotals), view.tenants.get(name)
    spec = record.spec if record else TenantSpec(name=name)
    held = holdings.below.get(name, Counter())
    shown = ("cpu", "memory", *spec.guarantee, *spec.limit, *sorted(+held))
    return {
        "name": name,
        "defined": record is not None,
        "owner": record.owner if record else None,
        "weight": spec.weight,
        "share": min(float(holdings.share_of(held)), 1.0),
        "guarantee": spec.guarantee,
        "limit": spec.limit,
        "limits_above": [
            {
                "tenant": whose,
                "resource": resource,
                "amount": from_units(resource, units) if whose in seen else None,
            }
            for whose, resource, units in holdings.limits(name)
            if whose != name
        ],
        "booked": {resource: from_units(resource, held[resource]) for resource in shown},
        "waiting": waiting,
    }


def _in_tree_order(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: name.split("/"))


@router.get("/tenants")
@needs("read")
async def list_tenants(cluster: TheCluster, caller: TheCaller, name: str | None = None) -> list[TenantRow]:
    """Each tenant comes before those below it. With a name: that tenant, and those below it."""
    if name is not None and not caller.sees(name):
        raise Denied(f"this token is confined to {caller.scope}, which does not cover {name!r}")
    view = await cluster.read()
    names = seen = set(filter(caller.sees, known_tenants(view)))
    if name is not None:
        if name not in names:
            raise NotFound(f"no tenant is called {name!r}{suggestion(name, names)}")
        names = {each for each in names if within(each, name)}
    waiting = Counter[str]()
    for workload_id in view.waiting_of.groups:
        levels = lineage(workload_id.rpartition("/")[0])
        waiting.update(dict.fromkeys(levels, count_replicas(view.waiting_of[workload_id])))
    return [_row(view, each, waiting[each], seen) for each in _in_tree_order(names)]


@router.delete("/tenants/{name:path}")
@needs("admin")
async def delete_tenant(name: str, cluster: TheCluster, cause: Cause) -> RemovedTenant:
    def change(draft: Draft) -> RemovedTenant:
        view = draft.view
        workloads = sorted(id for id, workload in view.workloads.items() if within(workload.tenant, name))
        removed: RemovedTenant = {
            "name": name,
            "tenants": _in_tree_order({each for each in known_tenants(view) if within(each, name)}),
            "workloads": [id for id in workloads if not view.workloads[id].run],
            "frameworks": sorted(f.id for f in view.frameworks.values() if within(f.tenant, name)),
            "secrets": sorted(id for id, secret in view.secrets.items() if within(secret.tenant, name)),
            "replicas": sum(a.holds_resources for id in workloads for a in view.live_of[id]),
        }
        remove_tenant(draft, name, cause)
        return removed

    return await cluster.write(change)
