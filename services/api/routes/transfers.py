"""Backing volumes up, listing their backups, restoring them, and cancelling any of that or a carry."""

import itertools
from typing import Annotated, Self

from fastapi import APIRouter
from pydantic import Field, model_validator

from trimtab.changes import lifecycle, transfers
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.listings import OperationRow
from trimtab.model.api.volumes import BackupRow
from trimtab.model.errors import BadInput, Conflict, Denied, NotFound
from trimtab.model.names import DottedName, first_few, natural_order
from trimtab.model.reasons import DataWhy
from trimtab.model.records import Operation, Workload
from trimtab.model.strict import Strict
from trimtab.queries.lookup import find_node, find_operation
from trimtab.queries.volumes import pins

from ..cluster import Cause, TheCluster
from ..http.access import Caller, TheCaller, needs
from ..rows import operation_row
from ..volume_rows import backup_rows, is_wanted
from .volumes import find_copy

router = APIRouter()

Id = Annotated[str, Field(max_length=253)]
_SHORT_ID, _WHOLE_ID = 8, 64


class BackupRequest(Strict):
    slot: DottedName | None = Field(default=None, description="Default: every slot that has data.")


class RestoreRequest(Strict):
    slot: DottedName | None = Field(default=None, description="Default: every slot.")
    at: Annotated[float, Field(ge=0, lt=2**36)] | None = Field(
        default=None, description="Use each slot's latest backup by this time. Default: its latest."
    )
    backup: Id | None = Field(default=None, description="A backup's id, or its first 8 characters.")
    set_aside: Id | None = Field(default=None, description="The id of a copy that was set aside.")
    to: Id | None = Field(default=None, description="Default: the slot's node, or else the best one.")

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if sum(each is not None for each in (self.at, self.backup, self.set_aside)) > 1:
            raise ValueError("give only one of at, backup and set_aside")
        return self


@router.get("/backups")
@needs("read")
async def list_backups(cluster: TheCluster, caller: TheCaller, name: str | None = None) -> list[BackupRow]:
    """By slot, oldest first, as the repository listed them at the slot's latest backup or restore."""
    view = await cluster.read()
    if name is None:
        records = [record for record in view.backups.values() if caller.sees(record.tenant)]
    else:
        records = list(view.backups_of[caller.find_workload(view, name).workload_id])
    records.sort(key=lambda record: (record.tenant, record.workload, natural_order(record.slot)))
    return [row for record in records for row in backup_rows(record)]


def _with_backup(workload: Workload) -> Workload:
    if not workload.spec.backup:
        raise Conflict(f"{workload.workload_id} has no `backup` in its document, to name a repository")
    return workload


@router.post("/volumes/{name:path}/backup")
@needs("write")
async def back_up(
    name: str, cluster: TheCluster, caller: TheCaller, cause: Cause, asked: BackupRequest | None = None
) -> list[OperationRow]:
    """One operation a slot. If one slot is refused, all are."""
    slot = asked.slot if asked else None

    def change(draft: Draft) -> list[OperationRow]:
        workload = _with_backup(caller.find_workload(draft.view, name))
        own = draft.view.volumes_of[workload.workload_id]
        found = [v for v in own if v.slot == slot or (slot is None and v.used and not v.deleting)]
        if not found:
            where = "" if slot is None else f" in slot {slot!r}"
            raise NotFound(f"{workload.workload_id} has no volume with data{where}")
        found.sort(key=lambda volume: natural_order(volume.slot))
        return [operation_row(cluster, transfers.request_backup(draft, volume, cause)) for volume in found]

    return await cluster.write(change)


def _recorded_slots(view: View, workload: Workload) -> set[str]:
    with_data = {v.slot for v in view.volumes_of[workload.workload_id] if v.names}
    return with_data | {record.slot for record in view.backups_of[workload.workload_id]}


def _wanted_slots(view: View, workload: Workload) -> set[str]:
    spec, roster = workload.spec, view.rosters.get(workload.workload_id)
    numbered = itertools.chain(map(str, range(workload.replicas)), roster.slots if roster else ())
    possible = view.nodes if spec.on_every_node else numbered if spec.slots is None else spec.slots
    return {slot for slot in possible if is_wanted(view, workload, slot)}


def _slots(view: View, workload: Workload, asked: str | None) -> list[str]:
    """A fresh cluster has no record of the slots that the repository holds."""
    spec, recorded = workload.spec, _recorded_slots(view, workload)
    if asked is None:
        if not (slots := recorded or _wanted_slots(view, workload)):
            raise BadInput(f"{workload.workload_id} has no slot now; name the one to restore with --slot")
        return sorted(slots, key=natural_order)
    named = view.nodes if spec.on_every_node else spec.slots
    is_number = asked.isdecimal() and asked == str(int(asked))
    if asked not in recorded and not (is_number if named is None else asked in named):
        known = "numbers" if named is None else first_few(sorted({*named, *recorded}, key=natural_order))
        raise NotFound(f"{workload.workload_id} has no slot {asked!r}; its slots are {known or 'none'}")
    if asked not in recorded and (wanted := _wanted_slots(view, workload)) and asked not in wanted:
        known = first_few(sorted({*wanted, *recorded}, key=natural_order))
        raise NotFound(f"{workload.workload_id} has no slot {asked} now; its slots are {known}")
    return [asked]


def _backup_meant(view: View, workload: Workload, typed: str, slot: str | None) -> tuple[str, str]:
    """Its slot and id. The repository may hold backups that the ledger does not list."""
    if typed.strip("0123456789abcdef") or not _SHORT_ID <= len(typed) <= _WHOLE_ID:
        raise BadInput(
            f"{typed!r:.80} is not a backup's id, which has {_SHORT_ID} to {_WHOLE_ID} of 0-9 and a-f; "
            f"`trimtab get backups {workload.workload_id}` lists them"
        )
    listed = ((record.slot, e.id) for record in view.backups_of[workload.workload_id] for e in record.entries)
    found = [(its_slot, id) for its_slot, id in listed if id.startswith(typed)]
    if len(found) > 1:
        raise BadInput(f"{len(found)} backups have an id that starts with {typed!r}; give more of it")
    if found and slot not in (None, found[0][0]):
        raise BadInput(f"the backup {typed} is of slot {found[0][0]}, not of slot {slot}")
    if not found and len(slots := _slots(view, workload, slot)) > 1:
        raise NotFound(f"no listed backup has the id {typed}; to look in the repository, give --slot too")
    return found[0] if found else (slots[0], typed)


def _restore(draft: Draft, workload: Workload, asked: RestoreRequest, cause: str) -> list[Operation]:
    view, copy, backup_id = draft.view, None, ""
    if asked.set_aside is not None:
        copy = find_copy(view, workload.workload_id, asked.set_aside)
        if asked.slot not in (None, copy.slot):
            raise BadInput(f"the copy {copy.id} is of slot {copy.slot}, not of slot {asked.slot}")
        slots = [copy.slot]
    elif asked.backup is not None:
        slot, backup_id = _backup_meant(view, _with_backup(workload), asked.backup, asked.slot)
        slots = [slot]
    else:
        slots = _slots(view, _with_backup(workload), asked.slot)
    to = None if asked.to is None else find_node(view, asked.to)
    return [
        transfers.request_restore(
            draft, workload, slot, cause, to=to, at=asked.at, backup_id=backup_id, copy=copy
        )
        for slot in slots
    ]


@router.post("/volumes/{name:path}/restore")
@needs("write")
async def restore_volumes(
    name: str, cluster: TheCluster, caller: TheCaller, cause: Cause, asked: RestoreRequest | None = None
) -> list[OperationRow]:
    """One operation a slot. If one slot is refused, all are. A slot's present data is set aside."""

    def change(draft: Draft) -> list[OperationRow]:
        requested = _restore(draft, caller.find_workload(draft.view, name), asked or RestoreRequest(), cause)
        return [operation_row(cluster, operation) for operation in requested]

    return await cluster.write(change)


def _cancel(draft: Draft, caller: Caller, operation: Operation, cause: str) -> None:
    view = draft.view
    if operation.parent and not caller.is_admin:
        raise Denied(f"{operation.id} is a step of a drain, so cancelling it needs an admin token")
    if transfer := view.transfers.get(operation.id):
        transfers.cancel(draft, transfer, cause)
        return
    replica = view.allocations.get(operation.allocation or "")
    if operation.kind == "drain" and operation.open:
        raise Conflict(f"`trimtab node uncordon {operation.source}` calls off a drain")
    if not operation.open:
        raise Conflict(f"the operation {operation.id} is already over")
    if not (operation.kind == "move" and operation.state == "requested" and replica and pins(view, replica)):
        raise Conflict(f"{operation.id} is no carry, backup or restore, so it cannot be cancelled")
    if operation.parent:
        raise Conflict(
            f"its drain would ask again; `trimtab node uncordon {operation.source}` calls that off"
        )
    lifecycle.finish(draft, operation, "skipped", DataWhy.transfer_cancelled(), cause)


@router.post("/operations/{id}/cancel")
@needs("write")
async def cancel_operation(id: str, cluster: TheCluster, caller: TheCaller, cause: Cause) -> OperationRow:
    """It stays open until the slot is as it was. One that is about to end may still be done."""

    def change(draft: Draft) -> OperationRow:
        operation = find_operation(draft.view, id, caller.sees)
        _cancel(draft, caller, operation, cause)
        return operation_row(cluster, draft.view.operations[operation.id])

    return await cluster.write(change)
