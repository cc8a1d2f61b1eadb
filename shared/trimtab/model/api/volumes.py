"""Volumes, their backups and their transfers, as the api lists them."""

from typing import Literal

from typing_extensions import TypedDict

from .from_to import FromTo


class ReplicaAfter(TypedDict):
    """How a slot's replica does on restored data. It is `healthy` once it has been for `min_healthy`."""

    state: Literal["starting", "healthy", "failed", "unwanted"]
    reason: str


class TransferRow(FromTo):
    """A slot's data on its way to another node, to a backup, or back from one."""

    # That of its operation.
    id: str
    kind: Literal["carry", "backup", "restore"]
    phase: str
    # 0 while it is not known. `rate` is in bytes a second.
    size: int
    copied: int
    rate: int
    # How long a carry's last pass should take, or how long a backup held the replica still.
    pause_s: float | None
    # The backup that it made or fetched.
    backup: str | None
    # None but for a restore that is done.
    replica: ReplicaAfter | None


class BackupState(TypedDict):
    # The instant that the slot's latest backup holds, and when the next will be tried.
    last_at: float | None
    next_at: float | None
    overdue: bool
    # How many tries have failed since the latest that succeeded, and when and why the last of them did.
    failures: int
    failed_at: float | None
    problem: str


class BackupRow(TypedDict):
    id: str
    tenant: str
    workload: str
    slot: str
    # The instant whose state it holds.
    time: float
    size: int
    repository: str


class VolumeRow(TypedDict):
    """A slot's volumes or, with an `id`, a copy of them that was set aside. Those are listed on request."""

    tenant: str
    workload: str
    slot: str
    node: str
    # Empty for a copy, and if only a writable mount pins the slot.
    names: list[str]
    state: Literal["in use", "kept", "deleting", "released", "set aside"]
    allocation: str | None
    created_at: float
    # None until it has been measured.
    size: int | None
    # Why it cannot be carried to another node, if it cannot.
    stays: str | None
    transfer: TransferRow | None
    # None if its workload has no `backup`.
    backups: BackupState | None
    # These two are a copy's. Without `kept_until` it stays until somebody deletes it.
    id: str | None
    kept_until: float | None
