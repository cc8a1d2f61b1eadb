"""What each level of the tenant tree holds, and so whose turn it is: weighted dominant resource fairness."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from ..ledger.charges import books_the_same, quota_used
from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.names import lineage
from ..model.reasons import Reason, Why
from ..model.records import Allocation, Node, Offer, Record, Tenant
from ..model.units import format_amount, from_units, to_units

Units = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Overrun:
    # For records, which the tenant's own tokens read. An ancestor's totals would tell of its neighbours.
    reason: Reason
    with_totals: str


class TenantTotals:
    """Get it with `view.derived(TenantTotals)`. Amounts are in the ledger's units, as its counters are."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.capacity = Counter[str]()
        # By tenant: with all below it, by itself, and what is being made free for its waiting work.
        self.below: dict[str, Counter[str]] = defaultdict(Counter)
        self.own: dict[str, Counter[str]] = defaultdict(Counter)
        self.claimed: dict[str, Counter[str]] = defaultdict(Counter)
        self.of_framework: dict[str, Counter[str]] = defaultdict(Counter)
        for record in (*view.nodes.values(), *view.allocations.values(), *view.offers.values()):
            self.update(None, record)

    def update(self, old: Record | None, new: Record | None) -> None:
        if books_the_same(old, new):
            return
        for record, sign in ((old, -1), (new, 1)):
            if isinstance(record, Node) and record.state != "lost":
                self.capacity.update({name: sign * to_units(name, n) for name, n in record.capacity.items()})
            elif isinstance(record, Allocation) and record.phase == "claiming":
                for path in lineage(record.tenant):
                    _add(
                        self.claimed,
                        path,
                        {name: to_units(name, n) for name, n in record.resources.items()},
                        sign,
                    )
            elif isinstance(record, Allocation | Offer) and (used := quota_used(record)):
                for path in lineage(record.tenant):
                    _add(self.below, path, used, sign)
                _add(self.own, record.tenant, used, sign)
                if record.framework:
                    _add(self.of_framework, f"{record.tenant}/{record.framework}", used, sign)

    def share_of(self, held: Units | None) -> Fraction:
        """The largest fraction of the cluster's total of any resource. Exact, so that true ties are ties."""
        shares = (Fraction(n, self.capacity[name]) for name, n in (held or {}).items() if self.capacity[name])
        return max(shares, default=Fraction(0))

    def held(self, tenant: str, resource: str) -> int:
        return self.below[tenant][resource] if tenant in self.below else 0

    def committed(self, tenant: str, resource: str) -> int:
        return self.held(tenant, resource) + (self.claimed[tenant][resource] if tenant in self.claimed else 0)

    def guarantee(self, tenant: str) -> dict[str, int]:
        record = self._view.tenants.get(tenant)
        return {name: to_units(name, n) for name, n in record.spec.guarantee.items() if n} if record else {}

    def limits(self, tenant: str) -> list[tuple[str, str, int]]:
        """Each limit that covers the tenant: whose it is, the resource, and the amount."""
        records = (self._view.tenants.get(path) for path in lineage(tenant))
        return [(r.tenant, name, to_units(name, n)) for r in records if r for name, n in r.spec.limit.items()]

    def over_limit(
        self, tenant: str, asked: Units, given_back: Iterable[tuple[str, Units]] = (), claimed: bool = False
    ) -> Overrun | None:
        """Why the tenant may not book that much more, once those tenants have given those amounts back.

        If the amount is already `claimed`, it is not counted twice.
        """
        given_back = list(given_back)
        for path, resource, limit in self.limits(tenant):
            back = sum(amounts.get(resource, 0) for giver, amounts in given_back if path in lineage(giver))
            more = asked.get(resource, 0) - back
            committed = self.committed(path, resource) - claimed * asked.get(resource, 0)
            if more > 0 and committed + more > limit:
                figures = asked[resource], committed, limit
                needs, has, most = (format_amount(resource, from_units(resource, n)) for n in figures)
                asks = partial(Why.over_limit, tenant=path, resource=resource, needs=needs)
                in_full = asks(held=f", and holds {has} of {most}")
                return Overrun(in_full if path == tenant else asks(held=""), in_full)
        return None


def _add(totals: dict[str, Counter[str]], key: str, amounts: Units, sign: int) -> None:
    total = totals[key]
    for name, amount in amounts.items():
        total[name] += sign * amount
    if sign < 0 and not any(total.values()):
        del totals[key]


def _less(held: Counter[str] | None, offers: Iterable[Offer]) -> Units:
    for offer in offers:
        held = Counter(held) - Counter(quota_used(offer))
    return held or {}


class Turns:
    """Ranks tenants down the tree: a guarantee that is not met, the weighted share, fewer grants, the name.

    A tenant that also has children competes with them as one more child, of weight 1.
    """

    def __init__(self) -> None:
        self._grants = Counter[str]()

    def granted(self, tenant: str) -> None:
        self._grants.update([*lineage(tenant), f"{tenant}/"])

    def rank(
        self, view: View, tenant: str, without: Sequence[Offer] = ()
    ) -> list[tuple[bool, Fraction, int, str]]:
        """A sort key: the most deserving is the lowest. It is as if those offers had not been made."""
        holdings, key = view.derived(TenantTotals), []
        for path in lineage(tenant):
            record, guarantee = view.tenants.get(path), holdings.guarantee(path)
            held = _less(holdings.below.get(path), (o for o in without if path in lineage(o.tenant)))
            owed = bool(guarantee) and all(held.get(name, 0) < n for name, n in guarantee.items())
            share = holdings.share_of(held) / Fraction(str(record.spec.weight) if record else 1)
            key.append((not owed, share, self._grants[path], path))
        own = _less(holdings.own.get(tenant), (o for o in without if o.tenant == tenant))
        return [*key, (True, holdings.share_of(own), self._grants[f"{tenant}/"], tenant)]

    def forget_all_but(self, tenants: Iterable[str]) -> None:
        kept = {path for tenant in tenants for path in lineage(tenant)}
        self._grants = Counter(
            {path: n for path, n in self._grants.items() if path.removesuffix("/") in kept}
        )


def in_turns(workload_ids: Iterable[str]) -> list[str]:
    """One of each tenant, and then another of each, so that nobody's few wait behind another's many."""
    seen, ranked = Counter[str](), []
    for name in sorted(workload_ids):
        seen[tenant := name.rpartition("/")[0]] += 1
        ranked.append((seen[tenant], name))
    return [name for _, name in sorted(ranked)]


def rely_on_limits(draft: Draft, tenant: str) -> None:
    """Refuses a booking that was judged by a limit which has been set or lowered since."""
    draft.rely_on_keys(f"{Tenant.TYPE}/{path}" for path in lineage(tenant))
