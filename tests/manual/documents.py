"""Each field of a workload, a pool and a tenant, from the schema that editors use."""

import json

from tests.manual.markdown import code, default, table
from trimtab.documents.fields import RESOURCES
from trimtab.documents.schema import document_schema
from trimtab.model.units import format_duration

# The guide that explains a field. Editors show the descriptions too, so those hold no links.
_GUIDES = {
    "artifacts": ("artifacts", "files"),
    "autoscaling": ("autoscale",),
    "connect": ("connect",),
    "containers": ("image", "container"),
    "routes": ("routes",),
    "health": ("health", "ready"),
    "pools": ("placement.pool",),
    "providers": ("provider", "commands"),
    "rightsizing": ("rightsize",),
    "rollouts": ("update", "after"),
    "secrets": ("secrets", "registry_login"),
    "stopping": ("disruption.signal",),
    "tenants": ("priority", "guarantee", "limit"),
    "volumes": ("volumes", "scratch", "mounts", "user", "workdir", "grants"),
}
_LINKS = {path: f" [Guide](../guides/{page}.md)" for page, paths in _GUIDES.items() for path in paths}


def _default(field):
    value = field.get("default")
    if value is not None and "90s" in field.get("examples", ()):
        return code(format_duration(float(value.removesuffix("s"))))
    return default(value)


def _rows(schema, prefix=""):
    for key, step in (("items", "[]"), ("additionalProperties", ".NAME")):
        if isinstance(schema.get(key), dict):
            yield from _rows(schema[key], prefix + step)
    for name, field in schema.get("properties", {}).items():
        if name not in RESOURCES or field["description"] != RESOURCES[name]:
            path = f"{prefix}.{name}".removeprefix(".")
            shown = "required" if name in schema.get("required", ()) else _default(field)
            yield code(path), shown, field["description"] + _LINKS.get(path, "")
            yield from _rows(field, path)


def blocks():
    kinds = json.loads(document_schema())["definitions"]
    header = ("field", "default", "meaning")
    return {
        **{kind: table(header, _rows(kinds[kind])) for kind in ("workload", "pool", "tenant")},
        "resources": table(("resource", "amount"), [(code(name), text) for name, text in RESOURCES.items()]),
    }
