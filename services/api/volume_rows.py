"""Volumes, their copies, backups and transfers, as the rows that users see."""

from trimtab.ledger.view import View
from trimtab.model.api.volumes import BackupRow, BackupState, ReplicaAfter, TransferRow, VolumeRow
from trimtab.model.records import Backups, SetAside, Transfer, Volume, Workload
from trimtab.queries.backups import is_overdue, next_try_at
from trimtab.queries.numbering import wants_slot
from trimtab.queries.slots import system_slots
from trimtab.queries.transfers import transfers_of_slot, under_way, why_no_carry
from trimtab.queries.volumes import user_of


def is_wanted(view: View, workload: Workload, slot: str) -> bool:
    if workload.spec.on_every_node:
        return slot in system_slots(view, workload)
    return wants_slot(view, workload, slot)


def _replica_after(view: View, restore: Transfer, now: float) -> ReplicaAfter:
    """All that had started in the slot had ended before the restore did."""
    workload = view.workloads.get(restore.workload_id)
    ended = (a for a in view.finished_of[restore.workload_id] if a.slot == restore.slot)
    since = (a for a in ended if (a.finished_at or 0) > restore.since and a.state in ("failed", "complete"))
    last = max(since, key=lambda a: a.finished_at or 0, default=None)
    own = (a for a in view.live_of[restore.workload_id] if a.slot == restore.slot and a.holds_slot)
    holder = next(own, None)
    if workload and holder and holder.healthy:
        # A process that is about to crash is healthy for an instant too.
        if now - (holder.healthy_since or now) >= workload.spec.update.min_healthy:
            return {"state": "healthy", "reason": f"{holder.id} is healthy on {holder.node}"}
        if not last:
            return {"state": "starting", "reason": f"{holder.id} is waiting out min_healthy"}
    if last and last.state == "failed":
        return {"state": "failed", "reason": f"{last.id} has failed: {last.reason}"}
    if not (workload and is_wanted(view, workload, restore.slot)):
        return {"state": "unwanted", "reason": "no replica is wanted in the slot now"}
    if not holder:
        return {"state": "starting", "reason": "its replica has yet to be made"}
    state = "not healthy yet" if holder.state == "running" else holder.state
    return {"state": "starting", "reason": f"{holder.id} is {state}: {holder.reason}".removesuffix(": ")}


def transfer_row(view: View, transfer: Transfer, now: float) -> TransferRow:
    is_restored = transfer.kind == "restore" and transfer.phase == "done"
    return {
        "id": transfer.id,
        "kind": transfer.kind,
        "phase": transfer.phase,
        "from": transfer.source,
        "to": transfer.target,
        "size": transfer.size,
        "copied": transfer.copied,
        "rate": transfer.rate,
        "pause_s": transfer.pause_s,
        "backup": transfer.result.id if transfer.result else None,
        "replica": _replica_after(view, transfer, now) if is_restored else None,
    }


def backup_state(view: View, record: Backups, now: float) -> BackupState:
    return {
        "last_at": record.entries[-1].at if record.entries else None,
        "next_at": next_try_at(view, record),
        "overdue": is_overdue(view, record, now),
        "failures": record.failures,
        "failed_at": record.failed_at,
        "problem": record.problem,
    }


def backup_rows(record: Backups) -> list[BackupRow]:
    return [
        {
            "id": entry.id,
            "tenant": record.tenant,
            "workload": record.workload,
            "slot": record.slot,
            "time": entry.at,
            "size": entry.size,
            "repository": record.repository,
        }
        for entry in record.entries
    ]


def _bare_row(record: Volume | SetAside) -> VolumeRow:
    return {
        "tenant": record.tenant,
        "workload": record.workload,
        "slot": record.slot,
        "node": record.node,
        "names": [],
        "state": "kept",
        "allocation": None,
        "created_at": record.created_at,
        "size": record.size,
        "stays": None,
        "transfer": None,
        "backups": None,
        "id": None,
        "kept_until": None,
    }


def volume_row(view: View, volume: Volume, now: float) -> VolumeRow:
    user, backups, slot = user_of(view, volume), view.backups.get(volume.name_in_type), volume.slot
    waiting = transfers_of_slot(view, volume.workload_id, slot)
    transfer = under_way(view, volume.workload_id, slot) or next(iter(waiting), None)
    why = why_no_carry(view, volume)
    return _bare_row(volume) | {
        "names": list(volume.names),
        "state": "deleting" if volume.deleting else "in use" if user else "kept",
        "allocation": user.id if user else None,
        "stays": str(why) if why else None,
        "transfer": transfer_row(view, transfer, now) if transfer else None,
        "backups": backup_state(view, backups, now) if backups else None,
    }


def copy_row(copy: SetAside) -> VolumeRow:
    return _bare_row(copy) | {
        "state": "deleting" if copy.state == "deleting" else "set aside",
        "id": copy.id,
        "kept_until": copy.kept_until,
    }
