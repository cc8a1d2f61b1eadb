"""Applying, planning and deleting documents."""

import json
from collections.abc import Iterable, Mapping
from typing import cast

from ...model.api.plans import Plan
from ...model.api.versions import Applied, Deleted
from .base import SLOW_S, Requests

# Servers and proxies limit a URL, so the names of more files go in the body.
_FILES_IN_URL = 16


class DocumentRequests(Requests):
    def apply(
        self,
        data: bytes | str,
        source: str = "document",
        *,
        if_version: Iterable[int | str] = (),
        force: bool = False,
        owner: str | None = None,
        prune: bool = False,
    ) -> list[Applied]:
        """Applies all of a file's documents or none. Errors call the file `source`.

        `if_version` holds the version that a lone document's workload must be at, or `NAME=VERSION`s.
        With `force`, tenants' guarantees may add up to more than covers them, and `owner` takes over
        another's work. `prune` deletes what `owner` applied before and is not here.
        """
        files = {source: data.encode() if isinstance(data, str) else data}
        return self.apply_files(files, if_version, force=force, owner=owner, prune=prune)

    def apply_files(
        self,
        files: Mapping[str, bytes],
        if_version: Iterable[int | str] = (),
        *,
        force: bool = False,
        owner: str | None = None,
        prune: bool = False,
        may_prune: Iterable[str] = (),
    ) -> list[Applied]:
        """`read_paths` gives the files of a folder. If `may_prune` names anything, no more may be pruned."""
        guards = {"if_version": list(if_version), "may_prune": list(may_prune)}
        return cast(
            list[Applied], self._submit("apply", files, force=force, owner=owner, prune=prune, **guards)
        )

    def plan(
        self,
        data: bytes | str,
        source: str = "document",
        *,
        force: bool = False,
        owner: str | None = None,
        prune: bool = False,
    ) -> Plan:
        """What `apply` would do. It changes nothing."""
        files = {source: data.encode() if isinstance(data, str) else data}
        return self.plan_files(files, force=force, owner=owner, prune=prune)

    def plan_files(
        self,
        files: Mapping[str, bytes],
        *,
        force: bool = False,
        owner: str | None = None,
        prune: bool = False,
    ) -> Plan:
        return cast(Plan, self._submit("plan", files, force=force, owner=owner, prune=prune))

    def delete_files(
        self, files: Mapping[str, bytes], *, owner: str | None = None, force: bool = False
    ) -> list[Deleted]:
        """Deletes all that the documents name, or nothing. With `owner`, another's work needs `force`."""
        return cast(list[Deleted], self._submit("delete", files, force=force, owner=owner))

    def _submit(self, path: str, files: Mapping[str, bytes], **query: object) -> object:
        lengths, index = {name: len(data) for name, data in files.items()}, b""
        if len(files) > _FILES_IN_URL:
            index = json.dumps(lengths).encode()
            query["index"] = len(index)
        else:
            query |= {"source": list(lengths), "length": list(lengths.values())}
        return self._call("POST", path, query, index + b"".join(files.values()), SLOW_S)
