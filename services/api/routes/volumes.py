"""Listing volumes and the copies that were set aside, and deleting them."""

import time
from typing import Annotated

from fastapi import APIRouter, Query

from trimtab.changes.transfers import discard
from trimtab.changes.volumes import delete_volume
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.volumes import VolumeRow
from trimtab.model.errors import BadInput, NotFound, suggestion
from trimtab.model.names import natural_order
from trimtab.model.reasons import DataWhy
from trimtab.model.records import SetAside, Volume
from trimtab.queries.lookup import by_id

from ..cluster import Cause, TheCluster
from ..http.access import Caller, TheCaller, needs
from ..volume_rows import copy_row, volume_row

router = APIRouter()


def _visible(view: View, caller: Caller) -> list[Volume | SetAside]:
    """Each slot's volume comes before its copies."""
    every: list[Volume | SetAside] = [*view.volumes.values(), *view.set_aside.values()]
    return sorted(
        (each for each in every if caller.sees(each.tenant)),
        key=lambda e: (e.tenant, e.workload, natural_order(e.slot), isinstance(e, SetAside), e.created_at),
    )


def _workload_id(view: View, caller: Caller, name: str) -> str:
    """The workload may be long gone. A bare name must not mean a live one to the user and another here."""
    visible = _visible(view, caller)
    known = {each.workload_id for each in (*visible, *view.applied) if caller.sees(each.tenant)}
    meant = sorted(each for each in known if name in (each, each.rpartition("/")[2]))
    if len(meant) > 1:
        raise BadInput(f"{name!r} is ambiguous: write {' or '.join(meant)}")
    if not meant:
        hint = suggestion(name, {volume.workload for volume in visible})
        raise NotFound(f"no workload called {name!r} has a volume{hint}")
    return meant[0]


def find_copy(view: View, workload_id: str, prefix: str) -> SetAside:
    copies = {copy.id: copy for copy in view.set_aside_of[workload_id]}
    try:
        return by_id(copies, prefix, "set-aside volume", lambda _: True)
    except NotFound as error:
        raise NotFound(f"{error}; `trimtab get volumes {workload_id}` lists them") from None


@router.get("/volumes")
@needs("read")
async def list_volumes(
    cluster: TheCluster,
    caller: TheCaller,
    name: str | None = None,
    set_aside: Annotated[bool, Query(alias="all", description="List set-aside copies too.")] = False,
) -> list[VolumeRow]:
    view, now = await cluster.read(), time.time()
    visible = _visible(view, caller)
    found = [each for each in visible if name in (None, each.node)]
    if name is not None and not found and name not in view.nodes:
        meant = _workload_id(view, caller, name)
        found = [each for each in visible if each.workload_id == meant]
    return [
        volume_row(view, each, now) if isinstance(each, Volume) else copy_row(each)
        for each in found
        if set_aside or isinstance(each, Volume)
    ]


@router.delete("/volumes/{name:path}")
@needs("write")
async def delete(
    name: str, cluster: TheCluster, caller: TheCaller, cause: Cause, slot: str | None = None
) -> list[VolumeRow]:
    """Those of all the workload's slots or of none, unless one slot is named.

    Their set-aside copies go too. Backups stay in their repository.
    """

    def change(draft: Draft) -> list[VolumeRow]:
        view = draft.view
        meant = _workload_id(view, caller, name)
        if not (found := [volume for volume in view.volumes_of[meant] if slot in (None, volume.slot)]):
            where = "" if slot is None else f" in slot {slot!r}"
            left = any(slot in (None, copy.slot) for copy in view.set_aside_of[meant])
            hint = "; delete a copy that is set aside with --set-aside ID" * left
            raise NotFound(f"{name} has no volume{where}{hint}")
        rows = []
        for volume in sorted(found, key=lambda volume: natural_order(volume.slot)):
            row = volume_row(view, volume, draft.now)
            delete_volume(draft, volume, cause)
            row["state"] = "deleting" if volume.name_in_type in view.volumes else "released"
            rows.append(row)
        return rows

    return await cluster.write(change)


# Not a parameter of the route above: an older server would ignore that, and delete the volumes.
@router.delete("/set-aside/{name:path}/{id}")
@needs("write")
async def delete_set_aside(
    name: str, id: str, cluster: TheCluster, caller: TheCaller, cause: Cause
) -> VolumeRow:
    """It is listed until its node has deleted it."""

    def change(draft: Draft) -> VolumeRow:
        copy = find_copy(draft.view, _workload_id(draft.view, caller, name), id)
        discard(draft, copy, DataWhy.copy_deletion_requested(node=copy.node), cause)
        return copy_row(draft.view.set_aside[copy.name_in_type])

    return await cluster.write(change)
