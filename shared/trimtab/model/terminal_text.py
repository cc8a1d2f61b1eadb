"""What is left to read of output that was written for a terminal."""

import re

# A progress bar begins each frame by going to the first column.
FRAME_START = re.compile(rb"\r|\x1b\[[01]?G")
_FRAME_START = re.compile(FRAME_START.pattern.decode())
_STRING_END = r"(?:\x07|\x1b\\|\Z)"
# Links, colours, the cursor's moves, character sets, and any of those that the end of the text cuts short.
_LAYOUT = re.compile(
    rf"\x1b\]8;[^\x07\x1b]*{_STRING_END}|\x1b\[[0-?]*[ -/]*(?:[@-~]|\Z)"
    r"|\x1b(?![\]PX^_\\])[ -/]*(?:[0-~]|\Z)|\x0f"
)
# What speaks to the terminal itself, to set its title or clipboard or to ring its bell.
_CONTROLS = re.compile(rf"\x1b[\]PX^_][^\x07\x1b]*{_STRING_END}|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def shown_line(line: str, *, controls: bool = False) -> str:
    """Its latest frame, without escape codes. With `controls`, those that do not just lay text out stay."""
    if line.isprintable():
        return line
    frames = _FRAME_START.split(line)
    frame = _backspaced(_LAYOUT.sub("", next(filter(_is_visible, reversed(frames)), frames[0])))
    return frame if controls else _CONTROLS.sub("", frame)


def shown_lines(text: str) -> list[str]:
    return [shown_line(line) for line in split_lines(text)]


def split_lines(text: str) -> list[str]:
    """At newlines alone, unlike `str.splitlines`."""
    return text.removesuffix("\n").split("\n") if text else []


def latest_frame(line: bytes) -> int:
    """Where the last frame with something to see begins, the code that begins it included."""
    end = len(line)
    for found in reversed(list(FRAME_START.finditer(line))):
        if _is_visible(line[found.end() : end].decode(errors="ignore")):
            return found.start()
        end = found.start()
    return 0


def _is_visible(frame: str) -> bool:
    return bool(frame and _CONTROLS.sub("", _LAYOUT.sub("", frame)).strip())


def _backspaced(frame: str) -> str:
    """A backspace erases nothing until something is written over."""
    if "\b" not in frame:
        return frame
    cells: list[str] = []
    column = 0
    for letter in frame:
        if letter == "\b":
            column = max(0, column - 1)
        else:
            cells[column : column + 1] = letter
            column += 1
    return "".join(cells)
