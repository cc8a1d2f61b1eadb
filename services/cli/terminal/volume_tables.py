"""The tables of `get volumes` and `get backups`."""

from collections.abc import Sequence

from trimtab.model.api.volumes import BackupRow, TransferRow, VolumeRow

from .output import age, complain, moment, rounded_size, say_columns, say_table, short_ids, short_name


def _progress(transfer: TransferRow) -> str:
    what = transfer["kind"] + f" to {transfer['to']}" * bool(transfer["to"])
    parts = [f"{what} ({transfer['id']}): {transfer['phase']}"]
    if transfer["copied"]:
        whole = f" of {rounded_size(transfer['size'])}" * bool(transfer["size"])
        rate = f" at {rounded_size(transfer['rate'])}/s" * bool(transfer["rate"])
        parts.append(rounded_size(transfer["copied"]) + whole + rate)
    if transfer["kind"] == "carry" and transfer["pause_s"] is not None:
        parts.append(f"expected pause {transfer['pause_s']:.1f}s")
    return ", ".join(parts)


def _trouble(volume: VolumeRow) -> str:
    if not (state := volume.get("backups")):
        return ""
    notes = ["its backup is overdue"] * state["overdue"]
    if state["failed_at"]:
        notes.append(f"its latest backup failed {age(state['failed_at'])} ago: {state['problem']}")
    return "; ".join(notes)


def _note(volume: VolumeRow) -> str:
    if volume["state"] == "set aside":
        return f"kept until {moment(until) if (until := volume['kept_until']) else 'it is deleted'}"
    transfer = volume.get("transfer")
    return "; ".join(filter(None, (transfer and _progress(transfer), _trouble(volume))))


def _last_backup(volume: VolumeRow) -> str:
    if not (state := volume.get("backups")):
        return ""
    return f"{age(state['last_at'])} ago" if state["last_at"] else "none yet"


def say_volumes(volumes: list[VolumeRow]) -> None:
    say_columns(
        volumes,
        ("WORKLOAD", lambda v: short_name(v["tenant"], v["workload"])),
        ("SLOT", lambda v: v["slot"]),
        ("NODE", lambda v: v["node"]),
        ("VOLUMES", lambda v: "" if v.get("id") else ",".join(v["names"]) or "(a mount)"),
        ("STATE", lambda v: v["state"]),
        ("SIZE", lambda v: rounded_size(v.get("size"))),
        ("AGE", lambda v: age(v["created_at"])),
        *[("BACKUP", _last_backup)] * any(map(_last_backup, volumes)),
        *[("ID", lambda v: v["id"])] * any(v.get("id") for v in volumes),
        *[("NOTE", _note)] * any(map(_note, volumes)),
    )


def say_backups(backups: list[BackupRow], volumes: Sequence[VolumeRow] = ()) -> None:
    """What is wrong with a slot's backups is said beside its latest, or in a row of its own."""
    slots = {(v["tenant"], v["workload"], v["slot"]): v for v in volumes if v.get("backups")}
    latest = {(b["tenant"], b["workload"], b["slot"]): b for b in backups}
    short, rows = short_ids(b["id"] for b in backups), []
    for b in backups:
        key = b["tenant"], b["workload"], b["slot"]
        note = _trouble(slots[key]) if key in slots and latest[key] is b else ""
        when = moment(b["time"]), age(b["time"])
        rows.append((short[b["id"]], short_name(*key[:2]), key[2], *when, rounded_size(b["size"]), note))
    for key, volume in slots.items():
        if key not in latest:
            rows.append(("", short_name(*key[:2]), key[2], "", "", "", _trouble(volume) or "none yet"))
    say_table(("ID", "WORKLOAD", "SLOT", "TIME", "AGE", "SIZE", "NOTE"), rows)
    if not backups:
        complain("a slot's backups are listed from its first backup or restore in this cluster on")
