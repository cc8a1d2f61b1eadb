"""What replicas book and use, added up in one look at each, a node at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trimtab.ledger.charges import quota_used
from trimtab.model.records import Allocation, Offer
from trimtab.model.stats import AnyUsage
from trimtab.model.units import Amounts, in_units


@dataclass(slots=True)
class _Owner:
    """A workload or a run."""

    tenant: str
    # What the latest of its replicas book, and how many of those its tenant has yet to be charged for.
    resources: Amounts
    units: tuple[tuple[str, int], ...]
    uncharged: int = 0
    cpu: float = 0.0
    memory: int = 0
    disk: int = 0


class Sums:
    def __init__(self) -> None:
        self._owners: dict[str, _Owner] = {}
        self._held: dict[str, Counter[str]] = defaultdict(Counter)

    def add_node(
        self, live: Iterable[Allocation], offers: Iterable[Offer], usages: Mapping[str, AnyUsage]
    ) -> dict[str, int]:
        """Returns the units that the allocations book."""
        owners, booked = self._owners, defaultdict[str, int](int)
        for allocation in live:
            owner, resources = owners.get(allocation.uid), allocation.resources
            if owner is None:
                units = tuple(in_units(resources).items())
                owner = owners[allocation.uid] = _Owner(allocation.tenant, resources, units)
            elif resources is not owner.resources and resources != owner.resources:
                self._charge(owner)
                owner.resources, owner.units = resources, tuple(in_units(resources).items())
            for resource, n in owner.units:
                booked[resource] += n
            if allocation.credit:
                self._held[allocation.tenant].update(quota_used(allocation))
            else:
                owner.uncharged += 1
            if (usage := usages.get(allocation.id)) is not None:
                owner.cpu += usage.cpu
                owner.memory += usage.memory
                owner.disk += usage.disk
        for offer in offers:
            self._held[offer.tenant].update(quota_used(offer))
        return booked

    def _charge(self, owner: _Owner) -> None:
        held = self._held[owner.tenant]
        for resource, n in owner.units:
            if n and owner.uncharged:
                held[resource] += n * owner.uncharged
        owner.uncharged = 0

    def used_by(self, uids: Iterable[str]) -> dict[str, float]:
        used = {"cpu": 0.0, "memory": 0.0, "disk": 0.0}
        for owner in filter(None, map(self._owners.get, uids)):
            used["cpu"] += owner.cpu
            used["memory"] += owner.memory
            used["disk"] += owner.disk
        return used

    def held(self) -> dict[str, Counter[str]]:
        """By tenant, without those below it. TenantTotals has this, but is built in one long step."""
        for owner in self._owners.values():
            self._charge(owner)
        return self._held
