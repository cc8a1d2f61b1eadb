"""How two documents differ, field by field, in the units that documents are written in."""

from collections.abc import Iterator
from typing import Any

from trimtab.documents.reading import Document
from trimtab.model.api.versions import FieldChange
from trimtab.model.spec.tenant import TenantSpec
from trimtab.model.spec.workload import WorkloadSpec

_IDENTITY = {"kind", "name", "tenant"}


def differences(old: Document | None, new: Document) -> list[FieldChange]:
    """A field that one leaves out is compared by its default. A list is one value."""
    specs = [old, new] if old else [new]
    written = [spec.model_dump(mode="json", exclude=_IDENTITY, exclude_defaults=True) for spec in specs]
    before, after = (spec.model_dump(mode="json", exclude_none=True) if spec else {} for spec in (old, new))
    order = list(type(new).model_fields)
    paths = sorted({path for each in written for path in _leaves(each)}, key=lambda p: (order.index(p[0]), p))
    sections = {path[:length] for path in paths for length in range(len(path))}
    return [
        {
            "field": ".".join(path),
            "old": _at(before, path),
            "new": _at(after, path),
            "replaces": bool(old and _changes_template(old, new, path)),
        }
        for path in paths
        if path not in sections and _at(before, path) != _at(after, path)
    ]


def _leaves(values: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key)


def _at(values: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        values = values.get(step) if isinstance(values, dict) else None
    return values


def _changes_template(old: Document, new: Document, path: tuple[str, ...]) -> bool:
    field = path[0]
    if isinstance(old, WorkloadSpec) and isinstance(new, WorkloadSpec):
        if field == "slots":
            kept = set(old.slots or ()) & set(new.slots or ()) & set(path[1:2] or old.slots or ())
            return any(old.own_env(slot) != new.own_env(slot) for slot in kept)
        if field in ("health", "ready", "routes") and not old.runs_to_completion:
            return old.model_copy(update={field: getattr(new, field)}).checking != old.checking
    if isinstance(old, TenantSpec):
        return False
    return old.model_copy(update={field: getattr(new, field)}).template_digest() != old.template_digest()
