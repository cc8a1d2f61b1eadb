"""An assignment as the registrar builds it: the message's fields in structs, which cost a tenth as much.

Nothing is checked, since it all comes from the ledger. A field that has its default is left out.
"""

from typing import TYPE_CHECKING, Any

from msgspec import NODEFAULT, Raw, defstruct, field
from msgspec.json import Encoder
from msgspec.structs import replace
from pydantic import BaseModel

from trimtab.model import messages
from trimtab.model.spec.workload import WorkloadSpec


def _struct_of(model: type[BaseModel], *, always: tuple[str, ...] = ()) -> Any:
    """The fields in `always` must be given, and so are never left out."""
    fields = []
    for name, each in model.model_fields.items():
        if each.is_required() or name in always:
            default = field(default=NODEFAULT, name=each.alias)
        elif each.default_factory:
            default = field(default_factory=each.default_factory, name=each.alias)  # type: ignore[arg-type]
        else:
            default = field(default=each.default, name=each.alias)
        fields.append((name, Any, default))
    return defstruct(model.__name__, fields, kw_only=True, omit_defaults=True)


if TYPE_CHECKING:
    Assignment = messages.Assignment
    CollectionRules = messages.CollectionRules
    Task = messages.Task
else:
    # Settings are always stated, since another release's agent may have other defaults.
    Assignment = _struct_of(messages.Assignment, always=("schema_version", "gc", "heartbeat_s", "stats_s"))
    CollectionRules = _struct_of(messages.CollectionRules, always=(*messages.CollectionRules.model_fields,))
    Task = _struct_of(messages.Task)

_encode = Encoder(enc_hook=lambda part: Raw(part.model_dump_json())).encode


def encode_template(spec: WorkloadSpec) -> Raw:
    return Raw(_encode(messages.as_template(spec)))


def encode(assignment: Assignment, templates: dict[str, Raw]) -> bytes:
    """`templates` has at least the assignment's own, from `encode_template`."""
    own = {key: templates[key] for key in assignment.templates}
    return _encode(replace(assignment, templates=own))  # type: ignore[type-var]
