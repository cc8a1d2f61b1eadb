"""`${NAME}` in a document's text. What is put in its place is never looked at again.

Before a `{`, each `$$` stands for one `$`. So `$${NAME}` is the text `${NAME}`, and any text can be written.
"""

import re
from collections.abc import Callable, Iterator

from .shell_script import Script

_DOLLARS = re.compile(r"(?<!\$)(\$+)\{(?:([^${}]+)\})?")
_BEFORE_A_BRACE = re.compile(r"(?<!\$)\$+(?=\{)")

ValueOf = Callable[[str], str | None]


def _pieces(text: str) -> Iterator[tuple[str, str | None]]:
    """Literal text, each time with the name that is referred to after it, if any."""
    at = 0
    for found in _DOLLARS.finditer(text):
        pairs, odd = divmod(len(found[1]), 2)
        before, at = text[at : found.start()] + "$" * pairs, found.end()
        yield (before, found[2]) if odd and found[2] else (before + "$" * odd + found[0].lstrip("$"), None)
    yield text[at:], None


def references(text: str) -> list[str]:
    return [name for _, name in _pieces(text) if name]


def is_reference(text: str) -> bool:
    return any(text == f"${{{name}}}" for name in references(text))


def escape(text: str) -> str:
    """How a document says exactly this text."""
    return _BEFORE_A_BRACE.sub(lambda dollars: dollars[0] * 2, text)


def unescape(text: str) -> str:
    return expand(text, lambda _: None) if "$${" in text else text


def _resolved(text: str, value_of: ValueOf, script: Script | None) -> Iterator[tuple[str, str | None]]:
    """The same pieces, with only the references that are left."""
    held: list[str] = []
    for literal, name in _pieces(text):
        held.append(literal)
        value = value_of(name) if name else None
        if script:
            script.read(literal)
            value = None if value is None else script.inert(value)
            script.read(f"${{{name}}}" if name and value is None else "")
        if value is not None:
            held.append(value)
        elif name:
            yield "".join(held), name
            held = []
    yield "".join(held), None


def expand(text: str, value_of: ValueOf, *, in_script: bool = False) -> str:
    """The final text. A name with no value stays as typed, as does one whose value a script cannot hold."""
    pieces = _resolved(text, value_of, Script() if in_script else None)
    return "".join(literal + (f"${{{name}}}" if name else "") for literal, name in pieces)


def fill(text: str, value_of: ValueOf, *, in_script: bool = False) -> str:
    """The same as a document's text, which can be expanded later with the values staying as they are."""
    pieces = _resolved(text, value_of, Script() if in_script else None)
    return "".join(f"{escape(each + '{')[:-1]}${{{name}}}" if name else escape(each) for each, name in pieces)
