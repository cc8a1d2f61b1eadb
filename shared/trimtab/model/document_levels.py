"""Which agents understand which fields of a workload.

An agent refuses a whole assignment for one field that it does not know. So each says up to which level it
reads documents, and a spec that sets a later field is kept from it. A field that is left at its default is
never sent, and must therefore default to what earlier agents do.
"""

from .spec import WorkloadSpec

# What this release's agents read. An agent that does not say reads level 0.
DOCUMENT_LEVEL = 1

# Each field that was added after the first release, with the level that added it.
ADDED_AT = {
    "container": 1,
    "disruption.signal": 1,
    "health.headers": 1,
    "health.host": 1,
    "limits.open_files": 1,
    "limits.processes": 1,
    "ready": 1,
    "scratch": 1,
}
_SECTIONS = {path.partition(".")[0] for path in ADDED_AT}


def fields_above(level: int, spec: WorkloadSpec) -> list[str]:
    """Those that the spec sets, and an agent of that level does not know."""
    if level >= DOCUMENT_LEVEL:
        return []
    sent = spec.model_dump(include=_SECTIONS, exclude_defaults=True)
    return [path for path, added in ADDED_AT.items() if added > level and _has(sent, path)]


def level_needed(spec: WorkloadSpec) -> int:
    return max((ADDED_AT[path] for path in fields_above(0, spec)), default=0)


def _has(sent: object, path: str) -> bool:
    for step in path.split("."):
        if not isinstance(sent, dict) or step not in sent:
            return False
        sent = sent[step]
    return True
