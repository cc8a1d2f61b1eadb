"""Reading a task's output: one stream of bytes, with a line of ours wherever some of it was dropped."""

import codecs
import time
from itertools import pairwise
from pathlib import Path

from trimtab.model.messages import LogsReply
from trimtab.model.units import format_size

from .log_files import LogFiles, Piece

REPLY_BYTES = 128 * 1024
# An unfinished line is held back for this long, in case the rest follows.
_LINE_SETTLES_S = 0.5
_ROTATED = "trimtab: {} of earlier output was dropped, to keep the log within its allowance\n"
_LOST = "trimtab: output was dropped here, because the node could not write it (is its disk full?)\n"


def _slice(pieces: list[Piece], start: int, end: int) -> bytes:
    """Where output was lost it has newlines, so that every byte keeps its place."""
    data = b""
    for piece in pieces:
        if piece.start < end and piece.end > start:
            data = data.ljust(piece.start - start, b"\n")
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


def _unbroken(pieces: list[Piece], cursor: int) -> tuple[int, int | None]:
    """Where the output that follows the cursor stops, and where it goes on if some was lost there."""
    for piece, following in pairwise(pieces):
        if piece.end < following.start and cursor < following.start:
            return max(cursor, piece.end), following.start
    return pieces[-1].end, None


class TaskLog:
    """Its methods block."""

    def __init__(self, home: Path) -> None:
        self._files = LogFiles(home)

    def prefix_for(self, run: int) -> Path:
        self._files.folder.mkdir(0o700, exist_ok=True)
        return self._files.folder / f"{run:09d}"

    def last_run(self) -> int:
        """The number of the latest run that has left a file, or 0."""
        return max((int(path.name[:9]) for path in self._files.folder.glob("[0-9]" * 9 + "*")), default=0)

    def extent(self) -> tuple[int, float]:
        """How much was ever written, dropped files included, and when last; 0 if never."""
        pieces = self._files.pieces()
        return (pieces[-1].end, pieces[-1].modified) if pieces else (0, 0.0)

    def ending(self, lines: int, size: int) -> str:
        """Its last lines, cut to `size` bytes."""
        if not (pieces := self._files.pieces()):
            return ""
        end = pieces[-1].end
        start = _tail_start(pieces, max(pieces[0].start, end - size), lines)
        text = ""
        while start < end and (reply := _read_from(pieces, start, finished=True)).cursor > start:
            text, start = text + reply.text, reply.cursor
        return text

    def read(self, cursor: int | None, tail: int | None, *, finished: bool) -> LogsReply:
        for _ in range(5):
            try:
                return self._read(cursor, tail, finished)
            except FileNotFoundError:
                continue
        return LogsReply(cursor=cursor or 0, more=True)

    def _read(self, cursor: int | None, tail: int | None, finished: bool) -> LogsReply:
        if not (pieces := self._files.pieces()):
            return LogsReply()
        oldest, mark = pieces[0].start, ""
        if cursor is None and tail is not None and (tail <= 0 or oldest < pieces[-1].end):
            start = _tail_start(pieces, oldest, tail)
            cursor = start if start > oldest or tail <= 0 else None
        if (cursor := cursor or 0) < oldest:
            # A file seldom begins where a line does.
            first = _slice(pieces, oldest, min(oldest + REPLY_BYTES, _unbroken(pieces, oldest)[0]))
            oldest += first.find(b"\n") + 1
            cursor, mark = oldest, _ROTATED.format(format_size(oldest - cursor))
        reply = _read_from(pieces, min(cursor, pieces[-1].end), finished)
        reply.text = mark + reply.text
        return reply


def _read_from(pieces: list[Piece], cursor: int, finished: bool) -> LogsReply:
    end, resumes = _unbroken(pieces, cursor)
    data = _slice(pieces, cursor, min(end, cursor + REPLY_BYTES))
    more = cursor + len(data) < end
    if resumes is not None and not more:
        text = data.decode(errors="replace")
        # Lines are held back until they are whole or settled, so nearly every cursor is at the start of one.
        text += _LOST if text.endswith("\n") or not text else f"\n{_LOST}"
        return LogsReply(text=text, cursor=resumes, more=resumes < pieces[-1].end)
    settled = not more and (finished or abs(time.time() - pieces[-1].modified) > _LINE_SETTLES_S)
    if not settled and (b"\n" in data or not more):
        data = data[: data.rfind(b"\n") + 1]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data, final=finished and not more)
    return LogsReply(text=text, cursor=cursor + len(data) - len(decoder.getstate()[0]), more=more)
