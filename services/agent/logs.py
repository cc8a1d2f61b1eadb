"""A task's output: one stream of bytes, kept in files whose names sort in order. The oldest are dropped."""

import codecs
import os
import time
from dataclasses import dataclass
from pathlib import Path

from trimtab.model.messages import LogsReply

from .state import Stored, load, write_atomically

REPLY_BYTES = 128 * 1024
# Each run begins a file, so a task that keeps restarting could pile up small ones.
_MAX_SMALL_FILES = 100
# An unfinished line is held back for this long, in case the rest follows.
_LINE_SETTLES_S = 0.5


class Dropped(Stored):
    """The files up to `last` held the stream's first `size` bytes."""

    last: str = ""
    size: int = 0
    mid_line: bool = False


@dataclass(frozen=True, slots=True)
class Piece:
    path: str
    start: int
    end: int
    modified: float


def _slice(pieces: list[Piece], start: int, end: int) -> bytes:
    data = b""
    for piece in pieces:
        if piece.start < end and piece.end > start:
            with open(piece.path, "rb") as file:
                file.seek(max(0, start - piece.start))
                data += file.read(min(end, piece.end) - max(start, piece.start))
    return data


def _tail_start(pieces: list[Piece], oldest: int, lines: int) -> int:
    if lines <= 0:
        return pieces[-1].end
    # The stream's last byte ends a line rather than beginning one.
    end = pieces[-1].end - 1
    while end > oldest:
        start = max(oldest, end - REPLY_BYTES)
        parts = _slice(pieces, start, end).rsplit(b"\n", lines)
        if len(parts) > lines:
            return start + len(parts[0]) + 1
        lines, end = lines - len(parts) + 1, start
    return oldest


class TaskLog:
    """Its methods block. Only one thread at a time may trim; any number may read."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "logs"
        self._dropped = home / "logs-dropped.json"

    def prefix_for(self, run: int) -> Path:
        self._folder.mkdir(0o700, exist_ok=True)
        return self._folder / f"{run:09d}"

    def last_run(self) -> int:
        """The number of the latest run that has left a file, or 0."""
        return max((int(path.name[:9]) for path in self._folder.glob("[0-9]" * 9 + "*")), default=0)

    def _list(self) -> tuple[Dropped, list[Piece]]:
        while True:
            dropped = load(self._dropped, Dropped) or Dropped()
            names = sorted(os.listdir(self._folder)) if self._folder.is_dir() else []
            pieces, offset = [], dropped.size
            for name in names:
                if name > dropped.last:
                    stat = os.stat(path := f"{self._folder}/{name}")
                    pieces.append(Piece(path, offset, offset + stat.st_size, stat.st_mtime))
                    offset += stat.st_size
            # A trim in the meantime would have shifted the offsets.
            if dropped == (load(self._dropped, Dropped) or Dropped()):
                return dropped, pieces

    def trim(self, file_size: int, files: int) -> None:
        """Drops the oldest files, down to the current one and as much as `files` full ones hold."""
        if len(os.listdir(self._folder)) <= files + 1:
            return
        _, pieces = self._list()
        surplus = [
            piece
            for later, piece in enumerate(reversed(pieces[:-1]))
            if pieces[-1].start - piece.start > file_size * files or later >= files + _MAX_SMALL_FILES
        ]
        if surplus:
            last, end = os.path.basename(surplus[0].path), surplus[0].end
            dropped = Dropped(last=last, size=end, mid_line=_slice(pieces, end - 1, end) not in b"\n")
            write_atomically(self._dropped, dropped.model_dump_json())
            for name in os.listdir(self._folder):
                if name <= last:
                    os.unlink(self._folder / name)

    def extent(self) -> tuple[int, float]:
        """How much was ever written, dropped files included, and when last; 0 if never."""
        dropped, pieces = self._list()
        return (pieces[-1].end, pieces[-1].modified) if pieces else (dropped.size, 0.0)

    def ending(self, lines: int, size: int) -> str:
        """Its last lines, cut to `size` bytes."""
        dropped, pieces = self._list()
        if not pieces:
            return ""
        end = pieces[-1].end
        start = _tail_start(pieces, max(dropped.size, end - size), lines)
        return _slice(pieces, start, end).decode(errors="replace")

    def read(self, cursor: int | None, tail: int | None, *, finished: bool) -> LogsReply:
        for _ in range(5):
            try:
                return self._read(cursor, tail, finished)
            except FileNotFoundError:
                continue
        return LogsReply(cursor=cursor or 0, more=True)

    def _read(self, cursor: int | None, tail: int | None, finished: bool) -> LogsReply:
        dropped, pieces = self._list()
        if not pieces:
            return LogsReply(cursor=dropped.size)
        oldest, end = dropped.size, pieces[-1].end
        if cursor is None or cursor < oldest:
            if dropped.mid_line:
                oldest += _slice(pieces, oldest, oldest + REPLY_BYTES).find(b"\n") + 1
            cursor = _tail_start(pieces, oldest, tail) if cursor is None and tail is not None else oldest
        cursor = min(cursor, end)
        data = _slice(pieces, cursor, cursor + REPLY_BYTES)
        more = cursor + len(data) < end
        settled = not more and (finished or abs(time.time() - pieces[-1].modified) > _LINE_SETTLES_S)
        if not settled and (b"\n" in data or not more):
            data = data[: data.rfind(b"\n") + 1]
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data, final=finished and not more)
        return LogsReply(text=text, cursor=cursor + len(data) - len(decoder.getstate()[0]), more=more)
