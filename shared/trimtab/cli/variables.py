"""`--var` and `--env-file`."""

import json
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from ..model.document_text import MAX_FILE_BYTES, Fault, Item, read_bounded
from ..model.errors import BadInput
from .output import complain

VarOption = Annotated[
    list[str] | None,
    typer.Option("--var", metavar="NAME=VALUE", help="Fills in ${NAME}. May be repeated."),
]
EnvFileOption = Annotated[
    list[str] | None,
    typer.Option("--env-file", metavar="FILE", help="NAME=VALUE lines; --var wins. May be repeated."),
]


def parse_vars(assignments: list[str] | None) -> dict[str, str]:
    values = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals or not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
            raise BadInput(f"--var {name!r:.60}: write NAME=VALUE, with a name of letters, digits and _")
        values[name] = value
    return values


def filled(files: dict[str, bytes], assignments: list[str], env_files: list[str]) -> dict[str, bytes]:
    """The documents with their variables filled in, as JSON. Unused values never leave this machine."""
    from ..model.document_variables import Variables
    from ..model.documents import read_files, without_others_keys
    from ..model.env_file import read_env_file
    from ..model.references import expand, references

    given = parse_vars(assignments)
    values: dict[str, str] = {}

    def value_in_file(text: str, above: Mapping[str, str], _: int) -> str:
        known = ChainMap(given, dict(above) if "${" in text else {}, values)
        if sum(len(known.get(name, "")) for name in references(text)) > MAX_FILE_BYTES:
            raise ValueError("this value expands to too much")
        return expand(text, known.get)

    for path in env_files:
        values |= read_env_file(read_bounded(path), path, os.environ, value_in_file)
    variables = Variables(values | given)
    documents: list[Any] = []

    def fill(typed: Item, faults: list[Fault]) -> Item:
        documents.append((item := variables.fill(typed, faults)).plain())
        return item

    # Checked here, where faults still have the lines that the user typed.
    read_files(files.items(), fill)
    for name in sorted(given.keys() - variables.used):
        complain(f"warning: --var {name} fills in nothing")
    written = list(map(without_others_keys, documents))
    return {", ".join(files): json.dumps(written, ensure_ascii=False).encode()}
