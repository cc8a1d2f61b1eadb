"""Records and log entries as JSON, and entries as the messages that tell of them."""

import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import NODEFAULT, Raw, Struct, defstruct, field
from msgspec.json import Decoder, Encoder, decode
from msgspec.structs import astuple
from pydantic import BaseModel

from ..model.actors import ActorKind
from ..model.messages import OperationEvent, Position
from ..model.reasons import Reason
from ..model.records import AcmeAccount, Allocation, Certificate, Node, Pool, Record, Secret, replace
from .columns import Columns, from_columns, to_columns
from .migration import migrated
from .sharing import share_all, share_description, share_values, shared_document
from .transaction import Entry, Note, NoteOf, Transaction
from .view import RECORD_TYPES

# Leaves room for the envelope within the 256 KiB that an event may have.
_EVENT_RECORD_BYTES = 224 * 1024
# A larger entry holds many like values, and is compressed. Zlib's output never begins with `{`.
_PLAIN_ENTRY_BYTES = 8 * 1024
_ANNOUNCED_BYTES = 512 * 1024
_DELETED = Raw(b"null")
# Stands for the next row of the entry's columns, which it has if it puts so many allocations.
_IN_COLUMNS, _FEWEST_ROWS = Raw(b"0"), 8
_SEALED = tuple(f"{kind.TYPE}/" for kind in (Secret, Certificate, AcmeAccount))
_ALLOCATION = f"{Allocation.TYPE}/"
_POOL = f"{Pool.TYPE}/"
_POOLS_OWN = ("commands", "options")


class _StoredEntry(Struct):
    id: str
    service: str
    time: float
    notes: list[NoteOf[Raw]]
    actor: str | None = None
    actor_kind: ActorKind | None = None
    columns: Raw = _DELETED


class _Change(Struct):
    key: str
    record: Raw = _DELETED


if TYPE_CHECKING:

    class Event(OperationEvent):
        records: list[_Change]  # type: ignore[assignment]

else:
    # An `OperationEvent` whose records stay in JSON until they are needed: many times quicker to handle.
    Event = defstruct(
        "Event",
        [
            (
                name,
                list[_Change] if name == "records" else each.annotation,
                field(default=NODEFAULT if each.is_required() else each.default, name=each.alias),
            )
            for name, each in OperationEvent.model_fields.items()
        ],
        kw_only=True,
    )


def _to_plain(value: Any) -> Any:
    if isinstance(value, Reason):
        return str(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    # One of numpy's numbers.
    return value.item()


encode = Encoder(enc_hook=_to_plain).encode
# Like all that reads here, it raises ValueError.
load_event = Decoder(Event).decode
_load_entry = Decoder(_StoredEntry).decode
_load_columns = Decoder(Columns | None, strict=False).decode
_load_position = Decoder(Position).decode
_DECODERS: dict[str, Decoder[Any]] = {
    kind.TYPE: Decoder(kind | None, strict=False, dec_hook=shared_document) for kind in RECORD_TYPES
}
_NOTE_FIELDS = Note.__struct_fields__[:-1]


def load_record(key: str, stored: bytes | Raw, passing: dict[Any, Any] | None = None) -> Record | None:
    """None for a type that only a later release knows. For `passing`, see `share_values`."""
    decoder = _DECODERS.get(key.partition("/")[0])
    record: Record | None = decoder.decode(stored) if decoder else None
    if type(record) is Allocation:
        share_values(record, {} if passing is None else passing)
        if record.code:
            return record
    elif type(record) is Node:
        share_description(record)
    return record and migrated(record)


def load_part(
    stored: dict[bytes, bytes], versions: list[bytes | None], passing: dict[Any, Any]
) -> list[tuple[str, Record, str]]:
    """`load_record` for thousands, each with its key and version. One with no version has just gone."""
    part: list[tuple[str, Record, str]] = []
    allocations, load_allocation = [], _DECODERS[Allocation.TYPE].decode
    written_by = {
        version: passing.setdefault(version, version.decode()) for version in {*versions} if version
    }
    for key, raw, version in zip(map(bytes.decode, stored), stored.values(), versions, strict=False):
        if not version:
            continue
        if key.startswith(_ALLOCATION):
            read = load_allocation(raw)
            allocations.append(allocation := read if read.code else migrated(read))
            part.append((key, allocation, written_by[version]))
        elif record := load_record(key, raw):
            part.append((key, record, written_by[version]))
    share_all(allocations, passing)
    return part


def _description(note: NoteOf[Any]) -> dict[str, Any]:
    return {name: getattr(note, name) for name in _NOTE_FIELDS}


def _with(note: NoteOf[Any], records: dict[str, Raw]) -> NoteOf[Raw]:
    return NoteOf(*astuple(note)[:-1], records)  # type: ignore[call-arg]


def _encoded(note: Note) -> NoteOf[Raw]:
    return _with(note, {key: Raw(encode(each)) if each else _DELETED for key, each in note.records.items()})


def dump_entry(transaction: Transaction | Entry) -> tuple[bytes, dict[str, bytes]]:
    """The log's entry, and each record that it changes; a deleted one is empty."""
    notes = list(transaction.notes)
    changed = {key: record for note in notes for key, record in note.records.items()}
    stored = {key: encode(record) if record else b"" for key, record in changed.items()}
    rows = {key: record for key, record in changed.items() if type(record) is Allocation}
    if len(rows) < _FEWEST_ROWS:
        rows = {}
    described = [
        _with(
            note, {key: _IN_COLUMNS if key in rows else Raw(stored[key] or b"null") for key in note.records}
        )
        for note in notes
    ]
    columns = Raw(encode(to_columns(list(rows.values())))) if rows else _DELETED
    who = transaction.actor, transaction.actor_kind
    entry = encode(
        _StoredEntry(transaction.id, transaction.service, transaction.time, described, *who, columns)
    )
    return (zlib.compress(entry, 1) if len(entry) > _PLAIN_ENTRY_BYTES else entry), stored


class _StoredNotes:
    """Decoded only when they are read: many an entry is fetched just to be published, or is already known."""

    def __init__(self, entry: _StoredEntry) -> None:
        self._entry = entry
        self._decoded: list[Allocation] | None = None

    def _rows(self) -> Iterator[Allocation]:
        if self._decoded is None:
            columns = _load_columns(self._entry.columns)
            self._decoded = from_columns(columns) if columns else []
        return iter(self._decoded)

    def __iter__(self) -> Iterator[Note]:
        notes, rows, passing = [], self._rows(), dict[Any, Any]()
        for note in self._entry.notes:
            records: dict[str, Record | None] = {}
            for key, raw in note.records.items():
                if raw == _IN_COLUMNS:
                    records[key] = next(rows)
                elif key.partition("/")[0] in _DECODERS:
                    records[key] = load_record(key, raw, passing)
            notes.append(Note(*astuple(note)[:-1], records))  # type: ignore[call-arg]
        return iter(notes)

    def encoded(self) -> list[NoteOf[Raw]]:
        rows = self._rows()
        return [
            _with(
                note, {k: Raw(encode(next(rows))) if r == _IN_COLUMNS else r for k, r in note.records.items()}
            )
            for note in self._entry.notes
        ]


def load_entry(position: Position, stored: bytes) -> Entry:
    try:
        entry = _load_entry(stored if stored.startswith(b"{") else zlib.decompress(stored))
    except zlib.error as error:
        raise ValueError(f"it is no entry of the log: {error}") from None
    return Entry(
        position,
        entry.id,
        entry.service,
        entry.time,
        _StoredNotes(entry),
        entry.actor,
        entry.actor_kind,
    )


def announcement(entry: Entry, stored: bytes) -> bytes:
    """What a writer tells the other services: the position, and the entry unless they must read it."""
    # What is sealed, and a pool's credentials, stay off the bus.
    withheld = any(key.startswith((*_SEALED, _POOL)) for note in entry.notes for key in note.records)
    return encode(entry.position) + b"\n" + (b"" if withheld or len(stored) > _ANNOUNCED_BYTES else stored)


def read_announcement(data: bytes) -> tuple[Position, bytes]:
    position, _, stored = data.partition(b"\n")
    return _load_position(position), stored


def _in_parts(records: dict[str, Raw], for_admin: bool) -> Iterator[list[_Change]]:
    part: list[_Change] = []
    size = 0
    for key, stored in records.items():
        if key.startswith(_SEALED) and (secret := _DECODERS[key.partition("/")[0]].decode(stored)):
            stored = Raw(encode(replace(secret, sealed="")))
        elif key.startswith(_POOL) and not for_admin and (pool := decode(stored)):
            # They often hold a cloud's credentials.
            pool["spec"] = {name: value for name, value in pool["spec"].items() if name not in _POOLS_OWN}
            stored = Raw(encode(pool))
        needs = len(stored) + len(key) + 32
        if part and size + needs > _EVENT_RECORD_BYTES:
            yield part
            part, size = [], 0
        part.append(_Change(key, stored))
        size += needs
    yield part


def events_of(entry: Entry, *, for_admin: bool = False) -> list[Event]:
    notes = entry.notes.encoded() if isinstance(entry.notes, _StoredNotes) else map(_encoded, entry.notes)
    parts = [(note, records) for note in notes for records in _in_parts(note.records, for_admin)]
    return [
        Event(
            id=f"{entry.id}-{number}",
            ledger=entry.position.ledger,
            revision=entry.position.revision,
            hash=entry.position.hash,
            transaction=entry.id,
            part=number,
            parts=len(parts),
            time=entry.time,
            service=entry.service,
            actor=entry.actor,
            actor_kind=entry.actor_kind,
            records=records,
            **_description(note),
        )
        for number, (note, records) in enumerate(parts, 1)
    ]
