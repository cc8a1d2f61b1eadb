"""What each node should be running, and which nodes need telling."""

from trimtab.ledger.view import View
from trimtab.model.reasons import Why
from trimtab.model.records import (
    FINISHED,
    Allocation,
    Node,
    NodeKey,
    Record,
    SetAside,
    Version,
    Volume,
    replace,
)
from trimtab.model.settings import GcSettings, RegistrarSettings, Settings
from trimtab.model.spec.sections import peers_variable
from trimtab.model.wire import SCHEMA
from trimtab.queries.grants import mount_grants, writable_grants
from trimtab.queries.up_to_date import stamps_now
from trimtab.queries.volumes import volume_of, volumes_used

from .outgoing import Assignment, CollectionRules, Task
from .storage import storage_orders

# Every service that reads stats gets every node's, so the fleet as a whole sends about this many a second.
_STATS_PER_INTERVAL = 250
# More would crowd the message. Without the list, an agent removes nothing as unknown.
_MOST_KNOWN = 5000


def stats_interval_s(view: View, settings: RegistrarSettings) -> float:
    """It doubles in steps, so that a growing fleet is seldom told of a change."""
    return settings.stats_interval * (1 << (max(len(view.nodes) - 1, 0) // _STATS_PER_INTERVAL).bit_length())


def _collection_rules(view: View, node: str, gc: GcSettings) -> CollectionRules:
    return CollectionRules(
        disk_limit=gc.disk_limit,
        inode_limit=gc.inode_limit,
        parallel=gc.parallel,
        image_retention_s=gc.image_retention,
        retention_s=gc.retention,
        log_retention_s=gc.log_retention,
        log_share=gc.log_share,
        known=[a.id for a in view.finished_on[node]] if view.finished_on.count(node) <= _MOST_KNOWN else None,
    )


def _was_asked_for(view: View, collection: str) -> bool:
    return bool((operation := view.operations.get(collection)) and operation.why.code == Why.requested.code)


def assignment_for(view: View, node: str, settings: Settings) -> Assignment:
    assignment = Assignment(
        schema_version=SCHEMA,
        position=view.position,
        collect=[a.id for a in view.finished_on[node] if a.collected_by],
        erase=[
            a.id for a in view.finished_on[node] if a.collected_by and _was_asked_for(view, a.collected_by)
        ],
        delete_volumes=[volume.name_in_type for volume in view.volumes_on[node] if volume.deleting],
        storage=storage_orders(view, node, settings.volumes),
        gc=_collection_rules(view, node, settings.gc),
        heartbeat_s=settings.registrar.heartbeat_s,
        stats_s=stats_interval_s(view, settings.registrar),
        removed=node not in view.node_keys,
    )
    # Runs of one version have like specs, and a copy for each would crowd the message.
    of_runs: dict[tuple[str, int], Version] = {}
    has_mounts = False
    for allocation in view.live_on[node]:
        if allocation.state != "pending":
            version = view.version_of(allocation)
            like = (
                of_runs.setdefault((version.applied_id, version.version), version) if version.run else version
            )
            template = (like if like is version or like.spec == version.spec else version).name_in_type
            spec = assignment.templates[template] = version.spec
            task = Task(
                id=allocation.id,
                slot=allocation.slot,
                template=template,
                version=allocation.version,
                stop=allocation.state == "stopping",
                ports=allocation.ports,
                adopts=allocation.adopts,
                reported=allocation.reported,
                confined=version.confined,
                traceparent=allocation.trace,
            )
            if allocation.withdrawn:
                discovery = settings.discovery
                task.linger_s = discovery.forget_route_after if spec.routes else discovery.forget_after
            if allocation.devices or allocation.image_volumes:
                task.devices = list(allocation.devices)
                task.image_volumes = list(allocation.image_volumes or ())
            if view.volumes:
                task.volumes_used = volumes_used(view, allocation)
                task.generation = volume.generation if (volume := volume_of(view, allocation)) else 0
            if spec.mounts:
                task.mount_grants, has_mounts = mount_grants(view, spec.tenant), True
            if allocation.resources != spec.resources:
                task.resources = allocation.resources
            if allocation.run or spec.gang:
                _add_run_and_gang(view, allocation, task)
            assignment.tasks.append(task)
    for spec in assignment.templates.values() if view.secrets else ():
        assignment.secret_stamps |= {
            f"{spec.tenant}/{n}": stamp for n, stamp in stamps_now(view, spec).items()
        }
    if has_mounts:
        assignment.writable_grants = writable_grants(view)
    return assignment


def _add_run_and_gang(view: View, allocation: Allocation, task: Task) -> None:
    run, gang = view.runs.get(allocation.run or ""), view.gangs.get(allocation.workload_id)
    task.run, task.only_scratch = allocation.run, bool(allocation.run and not (run and run.exclusive))
    task.variables = dict(run.parameters) if run else {}
    if gang and allocation.id in gang.members:
        task.variables |= {
            "TRIMTAB_RANK": str(gang.members.index(allocation.id)),
            "TRIMTAB_WORLD_SIZE": str(len(gang.members)),
            **{peers_variable(port): ",".join(peers) for port, peers in gang.peers.items()},
        }


def node_to_tell(old: Record | None, new: Record | None) -> str | None:
    """The node whose assignment this change alters, if any."""
    record = new or old
    if isinstance(record, Allocation):
        return record.node if _orders(old) != _orders(new) else None
    if isinstance(record, Node | NodeKey):
        return record.name
    if isinstance(old, Volume) and isinstance(new, Volume) and old.size != new.size:
        is_only_measured = replace(old, size=new.size, trace=new.trace) == new
        return None if is_only_measured else new.node
    return record.node if isinstance(record, Volume | SetAside) else None


def _orders(allocation: Record | None) -> tuple[object, ...] | None:
    if type(allocation) is not Allocation or allocation.state == "pending":
        return None
    if allocation.state in FINISHED:
        return ("collect",) if allocation.collected_by else None
    return allocation.version, allocation.size, allocation.state == "stopping", allocation.image_volumes or ()
