"""Tenants, and the tokens, frameworks and subscribers that act for them."""

from typing import TYPE_CHECKING, cast

from ...model.api.listings import RemovedTenant, TenantRow
from ...model.api.tokens import NewToken, TokenRow
from .base import Requests, segment

if TYPE_CHECKING:
    # These modules build models, which would slow the start of every command.
    from ...model.api.frameworks import FrameworkRow, OfferRow, Task
    from ...model.api.subscriptions import ConsumerRow, DeadLetterPage


class AccessRequests(Requests):
    def tenants(self, name: str | None = None) -> list[TenantRow]:
        """The tree, or that tenant's part of it. Each comes before those below it."""
        return cast(list[TenantRow], self._call("GET", "tenants", {"name": name}))

    def delete_tenant(self, tenant: str) -> RemovedTenant:
        """With it go the tenants below it, and all their workloads and frameworks."""
        return cast(RemovedTenant, self._call("DELETE", f"tenants/{segment(tenant)}"))

    def frameworks(self, name: str | None = None) -> "list[FrameworkRow]":
        return cast("list[FrameworkRow]", self._call("GET", "frameworks", {"name": name}))

    def offers(self, framework: str | None = None) -> "list[OfferRow]":
        return cast("list[OfferRow]", self._call("GET", "offers", {"name": framework}))

    def tasks(self, framework: str) -> "list[Task]":
        return cast("list[Task]", self._call("GET", f"frameworks/{segment(framework)}/tasks"))

    def delete_framework(self, framework: str) -> "FrameworkRow":
        """Returns it as it was. Its offers are taken back, and its tasks stop."""
        return cast("FrameworkRow", self._call("DELETE", f"frameworks/{segment(framework)}"))

    def consumers(self) -> "list[ConsumerRow]":
        """What is kept for subscribers' handlers, and how much waits in each."""
        from ...model.api.subscriptions import ConsumerRow

        return [ConsumerRow.model_validate(row) for row in self._call("GET", "subscribers")]

    def delete_subscriber(
        self, name: str, *, scope: str | None = None, handler: str | None = None
    ) -> "list[ConsumerRow]":
        """One handler's consumers, or all and the dead letters. `scope` is the tenant of its token."""
        from ...model.api.subscriptions import ConsumerRow

        rows = self._call("DELETE", f"subscribers/{segment(name)}", {"scope": scope, "handler": handler})
        return [ConsumerRow.model_validate(row) for row in rows]

    def dead_letters(
        self, subscriber: str, *, scope: str | None = None, after: int = 0, limit: int = 100
    ) -> "DeadLetterPage":
        from ...model.api.subscriptions import DeadLetterPage

        path, query = f"subscribers/{segment(subscriber)}/dead-letters", {"scope": scope, "after": after}
        return DeadLetterPage.model_validate(self._call("GET", path, {**query, "limit": limit}))

    def join_token(self, ttl: str = "1h") -> str:
        return cast(str, self._call("POST", "join-tokens", body={"ttl": ttl})["token"])

    def create_token(
        self,
        name: str | None = None,
        *,
        role: str,
        tenant: str | None = None,
        ttl: str | None = None,
        workload: str | None = None,
    ) -> NewToken:
        """The role is `admin`, `read-only`, `write`, `discovery`, or `dispatch` with a `workload`.

        A tenant confines it to that subtree.
        """
        body = {"name": name, "role": role, "tenant": tenant, "ttl": ttl}
        # A server of the last release refuses a field that it does not know.
        body |= {"workload": workload} if workload else {}
        return cast(NewToken, self._call("POST", "tokens", body=body))

    def tokens(self) -> list[TokenRow]:
        return cast(list[TokenRow], self._call("GET", "tokens"))

    def own_token(self) -> TokenRow:
        return cast(TokenRow, self._call("GET", "tokens/self"))

    def revoke_token(self, token: str) -> TokenRow:
        """By its id, its name or its secret. Returns it as it was."""
        return cast(TokenRow, self._call("POST", "tokens/revoke", body={"token": token}))
