"""The documents of an `apply` or a `plan`, and the one change that both make of them."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request
from pydantic import TypeAdapter, ValidationError

from trimtab.changes import machines, ownership, tenants, versions
from trimtab.changes.secrets import check_secrets
from trimtab.documents.reading import Document, read_files
from trimtab.ledger.draft import Draft
from trimtab.model.errors import BadInput, Conflict, reported_as, suggestion
from trimtab.model.names import check_label
from trimtab.model.records import Pool, Tenant
from trimtab.model.spec.pool import PoolSpec
from trimtab.model.spec.tenant import TenantSpec
from trimtab.model.spec.workload import WorkloadSpec

from ..cluster import TheCluster
from ..http.access import Caller, TheCaller
from .own_certificates import refuse_unusable_certificates
from .permissions import admit, insist_on_grants
from .pruning import Pruning, Result, full_name
from .references import insist_on_backup_secrets, refuse_cycles, refuse_unusable_neighbours
from .route_owners import claim_routes
from .sealing import with_sealed_urls

_GUARD = re.compile(r"(?:(.+)=)?([0-9]{1,18})")
T = TypeVar("T")

_READ_AT_ONCE = 1024
_INDEX = TypeAdapter(dict[str, int])


@dataclass(frozen=True)
class Submission:
    caller: Caller
    documents: list[Document]
    # The version that a document's workload or pool must be at, by the document's id.
    expected: dict[str, int]
    # Guarantees may then add up to more than covers them, and another owner's work is taken over.
    force: bool
    owner: str | None = None
    pruning: Pruning | None = None

    def apply(self, draft: Draft, cause: str = "") -> list[Result]:
        results = self.preview(draft, cause)
        if self.pruning:
            self.pruning.confirm(draft, results)
        return results

    def preview(self, draft: Draft, cause: str = "") -> list[Result]:
        """The same change, without refusing what looks like a slip: a plan is how one finds out."""
        for document in self.documents:
            if document.id in self.expected:
                _insist(draft, document, self.expected[document.id])
            if self.owner and (record := ownership.record_of(draft.view, document)):
                ownership.claim(draft, record, self.owner, cause, force=self.force)
        pruned = self.pruning.prune(draft, self.caller, self.documents, cause) if self.pruning else []
        workloads = [document for document in self.documents if isinstance(document, WorkloadSpec)]
        insist_on_grants(draft, self.caller, workloads)
        granting = [document for document in self.documents if isinstance(document, TenantSpec)]
        claim_routes(draft, self.caller, workloads, cause, granting)
        refuse_unusable_neighbours(draft.view, workloads)
        check_secrets(draft, workloads)
        insist_on_backup_secrets(draft, workloads)
        results = [_apply(draft, self.caller, document, cause, self.owner) for document in self.documents]
        refuse_cycles(draft, workloads)
        changed = [r.tenant for change, r in results if isinstance(r, Tenant) and change != "unchanged"]
        if changed and not self.force:
            tenants.check_guarantees(draft, changed)
        return results + pruned


def _apply(draft: Draft, caller: Caller, document: Document, cause: str, owner: str | None) -> Result:
    if isinstance(document, TenantSpec):
        return tenants.apply_tenant(draft, document, cause, owner), draft.view.tenants[document.name]
    if isinstance(document, PoolSpec):
        return machines.apply_pool(draft, document, cause, owner)
    return versions.apply_workload(draft, document, cause, confined=not caller.is_admin, owner=owner)


def _insist(draft: Draft, document: Document, version: int) -> None:
    if isinstance(document, WorkloadSpec):
        versions.insist_on_version(draft, document.id, version)
        return
    pool = draft.view.pools.get(document.name)
    if (now := pool.version if pool else 0) != version:
        raise Conflict(f"{document.id} is at version {now}, not {version}: it has changed, so plan again")
    draft.rely_on_keys([f"{Pool.TYPE}/{document.name}"])


def _expected(guards: list[str], documents: list[Document]) -> dict[str, int]:
    versioned: list[Document] = [each for each in documents if not isinstance(each, TenantSpec)]
    by_name: dict[str | None, list[Document]] = {None: versioned}
    for document in versioned:
        for name in (document.name, full_name(document)):
            by_name.setdefault(name, []).append(document)
    expected: dict[str, int] = {}
    for guard in guards:
        place = f"--if-version {guard:.200}"
        if not (parts := _GUARD.fullmatch(guard)):
            raise BadInput(f"{place}: expected a version, or NAME=VERSION")
        if not (named := by_name.get(parts[1])):
            if any(parts[1] in (None, document.name) for document in documents):
                raise BadInput(f"{place}: a tenant has no version")
            hint = suggestion(parts[1], filter(None, by_name))
            raise BadInput(f"{place}: none of the documents has that name{hint}")
        if len(named) > 1:
            choices = " or ".join(f"{full_name(document)}={parts[2]}" for document in named[:3])
            raise BadInput(f"{place}: say which document is meant, as in {choices}")
        if expected.setdefault(named[0].id, int(parts[2])) != int(parts[2]):
            raise BadInput(f"{place}: {named[0].id} was already given version {expected[named[0].id]}")
    return expected


def _split(body: bytes, sources: list[str], lengths: list[int]) -> list[tuple[str, bytes]]:
    if len(sources) != len(lengths) or sum(lengths) != len(body) or min(lengths) < 0:
        raise BadInput(
            "several files need a source and a length each, and the lengths must add up to the body's"
        )
    ends = accumulate(lengths)
    return [
        (source, body[end - length : end]) for source, length, end in zip(sources, lengths, ends, strict=True)
    ]


async def _aside_if(large: bool, work: Callable[[], T]) -> T:
    """For something small, handing it to a thread and back takes longer than doing it."""
    return await asyncio.to_thread(work) if large else work()


async def _documents(
    request: Request,
    source: Annotated[list[str] | None, Query()] = None,
    length: Annotated[list[int] | None, Query()] = None,
    index: Annotated[int, Query(ge=0)] = 0,
) -> list[Document]:
    """The body is a file as it was saved, or several end to end.

    A folder's names would not fit in a URL, so the first `index` bytes may give them, with their lengths.
    """
    body = await request.body()
    if index:
        try:
            lengths = _INDEX.validate_json(body[:index], strict=True)
        except ValidationError:
            raise BadInput("index: the body must begin with a JSON object of names and lengths") from None
        body, source, length = body[index:], list(lengths), list(lengths.values())
    files = _split(body, source or ["document"], length or [len(body)])
    # YAML's anchors can make a great deal of a few bytes.
    return await _aside_if(len(body) > _READ_AT_ONCE or b"&" in body, partial(read_files, files))


async def _owner(owner: str | None = None) -> str | None:
    with reported_as(BadInput, "--owner", ValueError):
        return None if owner is None else check_label(owner)


TheDocuments = Annotated[list[Document], Depends(_documents)]
TheOwner = Annotated[str | None, Depends(_owner)]


async def _pruning(
    cluster: TheCluster,
    owner: TheOwner,
    prune: bool = False,
    may_prune: Annotated[list[str] | None, Query()] = None,
) -> Pruning | None:
    if may_prune and not prune:
        raise BadInput("--may-prune needs --prune")
    if not prune:
        return None
    if not owner:
        raise BadInput("--prune needs --owner, which says whose work it may delete")
    return Pruning.begin(await cluster.read(), owner, may_prune or ())


async def _submission(
    # Before the documents, which can take seconds to read.
    pruning: Annotated[Pruning | None, Depends(_pruning)],
    documents: TheDocuments,
    cluster: TheCluster,
    caller: TheCaller,
    owner: TheOwner,
    if_version: Annotated[list[str] | None, Query()] = None,
    force: bool = False,
) -> Submission:
    many = len(documents) > 1
    await _aside_if(many, partial(admit, cluster.runtime.settings, caller, documents))
    await refuse_unusable_certificates(cluster, documents)
    documents = await _aside_if(many, partial(with_sealed_urls, cluster.runtime, documents))
    return Submission(caller, documents, _expected(if_version or [], documents), force, owner, pruning)


TheSubmission = Annotated[Submission, Depends(_submission)]
