"""The control plane's health, its garbage and its backups."""

from typing import TYPE_CHECKING, cast

from ...model.api.collection import Collection, CollectionPreview
from ...model.api.findings import Checkup
from ...model.api.listings import AuditReport, ServiceRow
from .base import SLOW_S, Requests

if TYPE_CHECKING:
    # These modules build models, which would slow the start of every command.
    from ...model.api.backup import Backup, Reconciliation, Restorable


class UpkeepRequests(Requests):
    def services(self, name: str | None = None) -> list[ServiceRow]:
        """One for each copy of a service, and one for each service that has none."""
        return cast(list[ServiceRow], self._call("GET", "services", {"name": name}))

    def collect(self, allocation: str | None = None, *, everything: bool = False) -> Collection:
        """Starts removing one finished allocation or all. With neither, it says what is being removed."""
        return cast(Collection, self._call("POST", "gc", body={"allocation": allocation, "all": everything}))

    def preview_collection(
        self, allocation: str | None = None, *, everything: bool = False
    ) -> CollectionPreview:
        """What `collect` would remove or, with neither argument, what age, count and full disks would."""
        asked = {"allocation": allocation, "all": everything}
        return cast(CollectionPreview, self._call("POST", "gc/preview", body=asked))

    def audit(self) -> AuditReport:
        return cast(AuditReport, self._call("GET", "audit", timeout_s=SLOW_S))

    def checks(self) -> Checkup:
        """What would bite the cluster later, with the cures."""
        return cast(Checkup, self._call("GET", "checks"))

    def backup(self, *, keys: bool = False) -> "Backup":
        """With `keys` it holds the cluster's secrets in clear. `backup_file.write_backup` seals them."""
        from ...model.api.backup import Backup

        return Backup.model_validate(self._call("GET", "backup", {"keys": keys}, timeout_s=SLOW_S))

    def restore(self, backup: "Restorable", *, dry_run: bool = False) -> "Reconciliation":
        """Says what is to come. It has happened once `rebalancing` shows no emergency."""
        body = backup.model_dump(include={"taken_at", "account", "ledger", "journal"})
        return cast("Reconciliation", self._call("POST", "restore", {"dry_run": dry_run}, body, SLOW_S))

    def accept_ledger(self, *, dry_run: bool = False) -> "Reconciliation":
        body = {"dry_run": dry_run}
        return cast("Reconciliation", self._call("POST", "ledger/accept", body=body, timeout_s=SLOW_S))
