"""The JSON Schema of documents, for editors.

Pydantic's own describes a document once it is read. This widens it to what people write, as an editor's
parser sees it: there `1.10` is a number, and `${COUNT}` has not been filled in yet.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel

from ..model.spec.pool import PoolSpec
from ..model.spec.tenant import TenantSpec
from ..model.spec.workload import WorkloadSpec
from ..model.spec.workload_fields import DEFAULT_LIMITS, DEFAULT_RESOURCES
from ..model.units import SIZED
from . import fields as document_fields
from .reading import FOR_OTHER_READERS

Schema = dict[str, Any]

_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
_ZERO = r"0+\.?0*"
_VARIABLE = r"\$\{[^}]+\}"
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NAME = "[A-Za-z0-9][A-Za-z0-9_-]*"


def _written(pattern: str, *other_types: str, **keywords: Any) -> Schema:
    return {"type": [*other_types, "string"], "pattern": rf"^\s*({pattern})\s*$|{_VARIABLE}", **keywords}


def _with_unit(pattern: str, *examples: str) -> Schema:
    """The only bare number that it takes is 0."""
    return _written(f"{pattern}|{_ZERO}", "number", minimum=0, maximum=0, examples=list(examples))


def _any_case(*words: str) -> str:
    return "|".join("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)


_TEXT: Schema = {"type": ["string", "number", "boolean"]}
_SIZE = _with_unit(rf"{_NUMBER}\s*([kKmMgGtTpP][iI]?[bB]?|[bB])", "512MiB", "2GiB")
_DURATION = _with_unit(rf"({_NUMBER}\s*([mM][sS]|[sSmMhHdD])\s*)+", "500ms", "90s", "1h30m")
_COUNT = _written(rf"{_NUMBER}([eE][+-]?[0-9]+)?\s*[mM]?", "number", minimum=0)
_BOOLEAN = _written(_any_case("true", "false", "yes", "no", "on", "off", *"tfyn01"), "boolean")
_NAMES = {
    (WorkloadSpec, "name"): "[A-Za-z0-9][A-Za-z0-9_.-]*",
    (WorkloadSpec, "tenant"): f"{_NAME}(/{_NAME})*",
    (PoolSpec, "name"): _NAME,
    (TenantSpec, "name"): f"{_NAME}(/{_NAME})*",
}


def _amounts(*, limits: bool) -> Schema:
    known = {
        name: (_SIZE if name in SIZED else _COUNT) | {"description": meaning}
        for name, meaning in document_fields.RESOURCES.items()
        if not limits or name in DEFAULT_RESOURCES
    }
    if limits:
        known |= {
            name: _COUNT | {"description": document_fields.WORKLOAD[f"limits.{name}"]}
            for name in DEFAULT_LIMITS
        }
        return {"type": "object", "properties": known, "additionalProperties": False}
    return {
        "type": "object",
        "properties": known,
        "additionalProperties": _COUNT | {"description": "A resource that nodes declare, counted."},
        "propertyNames": {"not": {"enum": ["cpus", "CPU", "cores", "cup", "mem", "ram"]}},
    }


def _either(*branches: Schema) -> Schema:
    """As one schema where the types differ, since editors then name the very key that is wrong."""
    merged: Schema = {}
    types: list[str] = []
    for branch in branches:
        merged |= branch
        types += [branch["type"]] if isinstance(branch["type"], str) else branch["type"]
    if "enum" in merged and "object" in types:
        # Unlike a list of values, this says nothing of mappings.
        merged["pattern"] = f"^({'|'.join(merged.pop('enum'))})$"
    if "enum" in merged and "null" in types:
        merged["enum"] = [*merged["enum"], None]
    return merged | {"type": list(dict.fromkeys(types))}


_NOTHING: Schema = {"type": "null"}


class _Widening:
    def __init__(self, model: type[BaseModel], meanings: Mapping[str, str]) -> None:
        self._model, self._meanings = model, meanings
        self._read = model.model_json_schema()

    def document(self) -> Schema:
        return self._widened(self._read, "") | {"patternProperties": {FOR_OTHER_READERS.pattern: {}}}

    def _widened(self, read: Schema, path: str) -> Schema:
        if "$ref" in read:
            return self._widened(self._read["$defs"][read["$ref"].rpartition("/")[2]], path)
        if "anyOf" in read:
            return _either(*(self._widened(branch, path) for branch in read["anyOf"]))
        if read.get("const") is False:
            return {"type": "boolean"}
        if "const" in read or "enum" in read:
            return {"type": "string", "enum": read.get("enum") or [read["const"]]}
        if read["type"] == ["string", "number"]:
            return _COUNT
        bounds = {key: read[key] for key in _BOUNDS if key in read}
        match read["type"]:
            case "object" if "properties" in read:
                return self._section(read, path)
            case "object" if read["additionalProperties"] == {"type": ["string", "number"]}:
                return _amounts(limits=path == "limits")
            case "object":
                entry = self._entry(self._widened(read["additionalProperties"], path), path)
                return {"type": "object", "additionalProperties": entry}
            case "array":
                return {"type": "array", "items": self._widened(read["items"], path)}
            case "string" if "examples" in read:
                return _SIZE if "512MiB" in read["examples"] else _DURATION
            case "string" if pattern := _NAMES.get((self._model, path)):
                return _written(pattern, "number", "boolean")
            case "string":
                return _TEXT
            case "integer":
                return _written("[+-]?[0-9]+", "integer", **bounds)
            case "number":
                return _written(_NUMBER, "number", **bounds)
            case "boolean" if path == "rightsize":
                return {"type": "boolean"}
            case "boolean":
                return _BOOLEAN
        return _NOTHING

    def _section(self, read: Schema, path: str) -> Schema:
        fields = {}
        for name, field in read["properties"].items():
            inner = f"{path}.{name}".removeprefix(".")
            schema = self._widened(field, inner)
            if inner == "ports":
                schema = _either(schema, {"type": "array", "items": _written(_NAME), "uniqueItems": True})
            if "object" in schema["type"] and name not in read.get("required", ()):
                # A heading with nothing below it.
                schema = _either(schema, _NOTHING)
            fields[name] = {"description": self._meanings[inner]} | schema
            if isinstance(default := field.get("default"), str | int | float):
                is_duration = schema.get("examples") == _DURATION["examples"]
                fields[name]["default"] = f"{default:g}s" if is_duration else default
        required = {"required": read["required"]} if "required" in read else {}
        return {"type": "object", "properties": fields, "additionalProperties": False, **required}

    @staticmethod
    def _entry(full: Schema, path: str) -> Schema:
        """With the short form that the entries of this mapping may take."""
        if path in ("ports", "slots"):
            return _either(full, _NOTHING)
        return _either(full, _TEXT) if path in ("volumes", "placement.require") else full


def _of_kind(kind: str) -> Schema:
    return {"properties": {"kind": {"const": kind}}, "required": ["kind"]}


def _defined(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


@cache
def document_schema() -> str:
    """As JSON, in draft 7, which editors know best."""
    workload = _Widening(WorkloadSpec, document_fields.WORKLOAD).document()
    # It is the one that applies until `kind` says otherwise, so it offers every kind.
    workload["properties"]["kind"]["enum"] = ["workload", "pool", "tenant"]
    workload["anyOf"] = [{"required": ["command"]}, {"required": ["image"]}]
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Trimtab documents",
        "description": "A workload, a pool or a tenant, or a list of them.",
        "if": {"type": "array"},
        "then": {"items": _defined("document")},
        "else": _defined("document"),
        "definitions": {
            "document": {
                "type": ["object", "null"],
                "if": {"type": "object"},
                "then": {
                    "if": _of_kind("pool"),
                    "then": _defined("pool"),
                    "else": {
                        "if": _of_kind("tenant"),
                        "then": _defined("tenant"),
                        "else": _defined("workload"),
                    },
                },
            },
            "workload": workload,
            "pool": _Widening(PoolSpec, document_fields.POOL).document(),
            "tenant": _Widening(TenantSpec, document_fields.TENANT).document(),
        },
    }
    return json.dumps(schema, indent=1) + "\n"
