"""What happens and has happened: explanations, usage, logs and events."""

from typing import Any, cast

from ...model.api.advice import Advice
from ...model.api.events import EventPage
from ...model.api.explanations import Explanation, Top
from ...model.api.listings import OperationRow
from ...model.api.log_pages import AccessLogPage, LogLines, LogPage
from ...model.api.usage import UsageHistory
from .base import SLOW_S, Requests, segment


class ObservingRequests(Requests):
    def operations(self, name: str | None = None) -> list[OperationRow]:
        """Those about a workload, a node or an allocation, or the one with that id. Oldest first."""
        return cast(list[OperationRow], self._call("GET", "operations", {"name": name}))

    def why(self, name: str, kind: str | None = None, *, at: float | None = None) -> Explanation:
        """Of a workload, a node, an allocation or an operation. `kind` says which, if names collide.

        With `at`, a Unix time, it is of a workload or a node as it was then, even one that has gone.
        """
        return cast(Explanation, self._call("GET", "why", {"name": name, "kind": kind, "at": at}))

    def top(self, limit: int | None = None) -> Top:
        """Nodes and workloads, the most loaded first, and at most `limit` of each."""
        return cast(Top, self._call("GET", "top", {"limit": limit}))

    def usage(
        self,
        name: str,
        *,
        slot: str | None = None,
        since: float | None = None,
        until: float | None = None,
        kind: str | None = None,
    ) -> UsageHistory:
        """Of a workload, a slot or a node, between two Unix times. By default it is the last hour's."""
        asked = {"name": name, "slot": slot, "since": since, "until": until, "kind": kind}
        return cast(UsageHistory, self._call("GET", "usage", asked))

    def advise(self, workload: str | None = None) -> Advice:
        """What every workload, or that one, should book by its recorded usage. It changes nothing."""
        return cast(Advice, self._call("GET", "advice", {"name": workload}, timeout_s=SLOW_S))

    def snapshot(self) -> dict[str, Any]:
        """The live cluster as a scenario for the simulator."""
        return cast(dict[str, Any], self._call("GET", "snapshot", timeout_s=SLOW_S))

    def logs(self, allocation: str, *, cursor: int | None = None, tail: int | None = None) -> LogPage:
        """A page from `cursor` on, or from `tail` lines before the end, or from the oldest line kept."""
        path = f"allocations/{segment(allocation)}/logs"
        return cast(LogPage, self._call("GET", path, {"cursor": cursor, "tail": tail}))

    def log_lines(
        self,
        name: str,
        *,
        cursor: str | None = None,
        backward: bool = False,
        follow: bool = False,
        tail: int | None = None,
        everything: bool = False,
        limit: int | None = None,
        controls: bool = False,
        since: float | None = None,
        until: float | None = None,
        grep: str | None = None,
        timestamps: bool = False,
    ) -> LogLines:
        """A page of a workload's or an allocation's lines. Pass its `cursor` for the next.

        Any of the last four begins a search, whose lines have `times` and come in their order. Its cursor
        remembers them, and goes on in the same direction only. A page may be empty and still have `more`.
        """
        asked = {"name": name, "cursor": cursor, "backward": backward, "controls": controls}
        asked |= {"follow": follow, "all": everything}
        counts = {key: value for key, value in (("tail", tail), ("limit", limit)) if value is not None}
        search = {"since": since, "until": until, "grep": grep, "timestamps": timestamps or None}
        given = {key: value for key, value in search.items() if value is not None}
        return cast(LogLines, self._call("POST", "logs", body={**asked, **counts, **given}))

    def access_log(
        self,
        workload: str | None,
        *,
        cursor: str | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> AccessLogPage:
        """A page of a workload's requests or, for None, of those that matched no route."""
        asked = {
            "name": workload,
            "unrouted": workload is None,
            "cursor": cursor,
            "follow": follow,
            "tail": tail,
        }
        return cast(AccessLogPage, self._call("POST", "access-log", body=asked))

    def events(
        self,
        after: EventPage | None = None,
        *,
        tail: int = 100,
        wait_s: float = 0.0,
        name: str | None = None,
        node: str | None = None,
        actor: str | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> EventPage:
        """The last `tail` events, or those that follow an earlier page, waiting up to `wait_s` for one.

        `name` is a workload, a run or a node. `since` and `until` are Unix seconds.
        """
        wanted = {"name": name, "node": node, "actor": actor, "since": since, "until": until}
        start = {"after": after["revision"], "ledger": after["ledger"]} if after else {"tail": tail}
        return cast(
            EventPage, self._call("GET", "events", {**start, **wanted, "wait": wait_s}, timeout_s=wait_s + 15)
        )

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return self._transport.text("metrics", SLOW_S)
