"""Volumes and their backups."""

from typing import cast

from ...model.api.listings import OperationRow
from ...model.api.volumes import BackupRow, VolumeRow
from .base import Requests, segment


class VolumeRequests(Requests):
    def volumes(self, name: str | None = None, *, set_aside: bool = False) -> list[VolumeRow]:
        """One for each slot with data, of a workload or on a node. The workload may have been deleted.

        With `set_aside`, also one for each copy that a carry or a restore has left behind.
        """
        return cast(list[VolumeRow], self._call("GET", "volumes", {"name": name, "all": set_aside}))

    def backups(self, workload: str | None = None) -> list[BackupRow]:
        """Of volumes: by slot, oldest first."""
        return cast(list[BackupRow], self._call("GET", "backups", {"name": workload}))

    def back_up_volumes(self, workload: str, slot: str | None = None) -> list[OperationRow]:
        """One operation for that slot, or for each that has data."""
        path = f"volumes/{segment(workload)}/backup"
        return cast(list[OperationRow], self._call("POST", path, body={"slot": slot}))

    def restore_volumes(
        self,
        workload: str,
        slot: str | None = None,
        *,
        at: float | None = None,
        backup: str | None = None,
        set_aside: str | None = None,
        to: str | None = None,
    ) -> list[OperationRow]:
        """From the latest backup, the latest by the Unix time `at`, or the backup or copy with that id.

        One operation a slot. What a slot has now is set aside.
        """
        asked = {"slot": slot, "at": at, "backup": backup, "set_aside": set_aside, "to": to}
        path = f"volumes/{segment(workload)}/restore"
        return cast(list[OperationRow], self._call("POST", path, body=asked))

    def cancel_operation(self, operation: str) -> OperationRow:
        """A carry, a backup or a restore. It stays open until the slot is as it was."""
        return cast(OperationRow, self._call("POST", f"operations/{segment(operation)}/cancel"))

    def delete_set_aside(self, workload: str, copy: str) -> VolumeRow:
        """Destroys one copy that was set aside, by its id."""
        return cast(VolumeRow, self._call("DELETE", f"set-aside/{segment(workload)}/{segment(copy)}"))

    def delete_volumes(self, workload: str, slot: str | None = None) -> list[VolumeRow]:
        """Destroys the data of one slot, or of all. Each is listed until its node has done that."""
        return cast(list[VolumeRow], self._call("DELETE", f"volumes/{segment(workload)}", {"slot": slot}))
