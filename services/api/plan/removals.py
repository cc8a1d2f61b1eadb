"""What a plan says of the things that it would prune."""

from trimtab.changes.ownership import Ownable
from trimtab.ledger.view import View
from trimtab.model.api.plans import PlannedDocument
from trimtab.model.records import Pool, Tenant, Workload
from trimtab.model.records.allocations import count_replicas


def planned_removal(view: View, record: Ownable, caution: str | None) -> PlannedDocument:
    """`view` has the change, which nothing has acted on."""
    return {
        "kind": record.spec.kind,
        "tenant": record.tenant if isinstance(record, Workload) else None,
        "name": record.spec.name,
        "change": "deleted",
        "version": 0 if isinstance(record, Tenant) else record.version,
        "next_version": 0,
        "diff": [],
        "restarts": 0,
        "steps": _steps(view, record),
        "notes": [],
        "placements": [],
        "preempts": [],
        "makes_room": [],
        "why_no_moves": None,
        "carries": [],
        "problems": [str(caution)] if caution else [],
    }


def _steps(view: View, record: Ownable) -> list[str]:
    if isinstance(record, Tenant):
        return ["remove its weight, guarantee, limit and grants; its workloads and secrets stay"]
    if isinstance(record, Pool):
        counts = {"drain and destroy {} node{}": view.machines_of.count(record.name)}
    else:
        name = record.workload_id
        counts = {
            "stop {} replica{}": count_replicas(a for a in view.live_of[name] if a.wanted),
            "cancel {} run{}": view.queued_runs_of.count(name) + view.running_runs_of.count(name),
            "keep the data of {} slot{}": view.volumes_of.count(name),
        }
    return [words.format(count, "s" * (count != 1)) for words, count in counts.items() if count]
