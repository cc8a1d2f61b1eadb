"""Listing and steering workloads and their replicas, and their secrets."""

from collections.abc import Sequence
from typing import cast

from ...model.api.listings import AllocationRow, EndpointRow, RouteRow, WorkloadRow
from ...model.api.versions import VersionRow
from ...model.secrets import SecretChange, SecretRow
from ..exec import Exec
from .base import Requests, segment


class WorkloadRequests(Requests):
    def workloads(self, name: str | None = None) -> list[WorkloadRow]:
        return cast(list[WorkloadRow], self._call("GET", "workloads", {"name": name}))

    def allocations(self, name: str | None = None, *, finished: bool = False) -> list[AllocationRow]:
        """Those of a workload or a node, or the one with that id, which is found even if it is finished."""
        return cast(list[AllocationRow], self._call("GET", "allocations", {"name": name, "all": finished}))

    def endpoints(self, workload: str | None = None, *, private: bool = False) -> list[EndpointRow]:
        """One for each port of each healthy replica. Private ports are left out unless they are asked for."""
        return cast(list[EndpointRow], self._call("GET", "endpoints", {"name": workload, "all": private}))

    def routes(self, workload: str | None = None) -> list[RouteRow]:
        """By host and path, with the URLs at which the edges serve them."""
        return cast(list[RouteRow], self._call("GET", "routes", {"name": workload}))

    def scale(self, workload: str, count: int, *, version: int | None = None) -> WorkloadRow:
        """With `version`, this and the next three raise Conflict unless the workload is at that version."""
        return self._steer(workload, "scale", count=count, version=version)

    def restart(self, workload: str, *, version: int | None = None) -> WorkloadRow:
        return self._steer(workload, "restart", version=version)

    def promote(self, workload: str, *, version: int | None = None) -> WorkloadRow:
        return self._steer(workload, "promote", version=version)

    def rollback(self, workload: str, to: int | None = None, *, version: int | None = None) -> WorkloadRow:
        """Applies the document of version `to`, or of the last good one, as a new version."""
        return self._steer(workload, "rollback", to=to, version=version)

    def _steer(self, workload: str, action: str, **fields: int | None) -> WorkloadRow:
        body = {name: value for name, value in fields.items() if value is not None}
        return cast(WorkloadRow, self._call("POST", f"workloads/{segment(workload)}/{action}", body=body))

    def history(self, workload: str) -> list[VersionRow]:
        return cast(list[VersionRow], self._call("GET", f"workloads/{segment(workload)}/history"))

    def delete_workload(self, workload: str) -> WorkloadRow:
        """Returns the workload as it was. Its replicas stop afterwards."""
        return cast(WorkloadRow, self._call("DELETE", f"workloads/{segment(workload)}"))

    def secrets(self, name: str | None = None) -> list[SecretRow]:
        """Those with that name, or of that tenant. No request returns a value."""
        return cast(list[SecretRow], self._call("GET", "secrets", {"name": name}))

    def set_secret(self, name: str, value: str) -> SecretChange:
        """A name without a tenant is in the token's tenant, or the default one. A change rolls its users."""
        body = value.encode(errors="surrogatepass")
        return cast(SecretChange, self._call("PUT", f"secrets/{segment(name)}", body=body))

    def delete_secret(self, name: str) -> SecretRow:
        """Refused while a workload uses it."""
        return cast(SecretRow, self._call("DELETE", f"secrets/{segment(name)}"))

    def exec(
        self,
        replica: str,
        command: Sequence[str],
        *,
        slot: str | None = None,
        terminal: tuple[int, int] | None = None,
        term: str = "xterm",
    ) -> Exec:
        """Starts a command in an allocation, or a workload's one replica. `terminal` is rows and columns."""
        return Exec(self._call, f"allocations/{segment(replica)}/exec", slot, command, terminal, term)
