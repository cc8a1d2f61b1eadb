"""Removes what is finished, oldest first: directories through their agents, and then the records.

It judges age and count. A disk's pressure is for its agent to judge, as the ledger may be on that disk.
"""

from trimtab.changes import collected, intents, lifecycle
from trimtab.changes.policy import News, Policy
from trimtab.ledger.charges import allocations_of
from trimtab.ledger.draft import Draft
from trimtab.ledger.interest import Interest
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import (
    Allocation,
    Node,
    NodeKey,
    OfWorkload,
    Operation,
    Revocation,
    Run,
    SetAside,
    Slot,
    Token,
    Workload,
)
from trimtab.queries.retention import fates, retention_s

from . import access, runs

KEPT_VERSIONS = 10
_SURVEY_KEPT_S = 60.0
_FINISHED_ON = "finished-on"


class GarbageCollector(Policy):
    interest = Interest(running="version")

    def decide(self, draft: Draft, news: News) -> None:
        view = draft.view
        nodes: set[str] = set()
        operations: set[str] = set()
        workloads: set[str] = set()
        # The keys of records that lapse by themselves.
        lapsing: set[str] = set()
        histories: set[str] = set()
        if news.sweep:
            histories = set(view.finished_runs_of.groups)
            nodes, operations = set(view.finished_on.groups), set(view.operations)
            workloads = {*view.versions_of.groups, *view.notices_of.groups, *view.collected}
            tables = view.nodes, view.node_keys, view.tokens, view.revocations, view.runs, view.set_aside
            lapsing = {record.key for table in tables for record in table.values()}
        for key in news.due:
            kind, _, name = key.partition("/")
            if kind == _FINISHED_ON:
                nodes.add(name)
            elif kind == runs.RUNS_OF:
                histories.add(name)
            elif kind == Operation.TYPE:
                operations.add(name)
            else:
                lapsing.add(key)
        for record in news.records:
            if isinstance(record, Run) and record.key_kept_until:
                lapsing.add(record.key)
            elif isinstance(record, Run | Workload) and record.workload_id in view.finished_runs_of.groups:
                # Not at once, since a busy job would have its history sorted for every run.
                self.agenda.add(f"{runs.RUNS_OF}/{record.workload_id}", draft.now + 1)
            if isinstance(record, Allocation):
                if record.finished:
                    nodes.add(record.node or "")
                    workloads.add(record.workload_id)
                    operations.update(o.id for o in view.open_on[record.node or ""] if o.kind == "collect")
                    operations.add(record.collected_by or "")
            elif isinstance(record, Node):
                nodes.add(record.name)
                lapsing.add(record.key)
                # A copy is kept for as long as its successor's node is lost.
                for volume in view.volumes_on[record.name] if view.set_aside else ():
                    lapsing.update(copy.key for copy in view.set_aside_of[volume.workload_id])
            elif isinstance(record, NodeKey | Token | Revocation | SetAside):
                lapsing.add(record.key)
            elif isinstance(record, Operation):
                operations.add(record.id)
                if record.id in view.transfers and record.workload_id:
                    lapsing.update(copy.key for copy in view.set_aside_of[record.workload_id])
            elif isinstance(record, OfWorkload) and not isinstance(record, Slot):
                workloads.add(record.workload_id)

        for key in sorted(lapsing):
            self._lapse(draft, key)
            draft.cut_if_large()
        if unread := [
            s for s in view.rebalance_requests.values() if s.created_at < draft.now - _SURVEY_KEPT_S
        ]:
            draft.write("forget", "done", Why.answers_unread(), delete=unread)
        for node in sorted(nodes):
            self._allocations(draft, node)
            draft.cut_if_large()
        for operation_id in sorted(operations & view.operations.keys()):
            self._operation(draft, view.operations[operation_id])
            draft.cut_if_large()
        for workload_id in sorted(histories):
            runs.trim(draft, workload_id, self.agenda)
        for workload_id in sorted(workloads):
            _leftovers(draft, workload_id)
            draft.cut_if_large()

    def _lapse(self, draft: Draft, key: str) -> None:
        record = draft.view.get(key)
        if not record or (at := access.lapses_at(draft, record, self.settings.gc)) is None:
            return
        if at <= draft.now:
            access.forget(draft, record, self.settings.gc)
        else:
            self.agenda.add(key, at)

    def _allocations(self, draft: Draft, name: str) -> None:
        """`name` is a node's, or "" for allocations that never had one."""
        node = draft.view.nodes.get(name)
        # A lost node's records are what lets its processes be adopted when it returns.
        if node and node.state == "lost":
            return
        finished = draft.view.finished_on[name]
        if bare := [
            a for a in finished if a.collected_by and (not node or (a.dir_removed and not a.record_stays))
        ]:
            collected.forget(draft, bare, Why.no_directory())
        going: dict[tuple[Reason, bool], list[Allocation]] = {}
        for fate in fates(draft.view.finished_on[name], self.settings.gc, draft.now):
            if fate.reason:
                going.setdefault((fate.reason, fate.record_stays), []).append(fate.allocation)
            elif fate.stays_until is not None:
                self.agenda.add(f"{_FINISHED_ON}/{name}", fate.stays_until)
        for (reason, record_stays), allocations in going.items():
            intents.collect(draft, allocations, reason, record_stays=record_stays)

    def _operation(self, draft: Draft, operation: Operation) -> None:
        if not operation.open:
            expires_at = (operation.finished_at or 0) + retention_s(self.settings.gc, operation.state)
            if expires_at <= draft.now:
                transfer = draft.view.transfers.get(operation.id)
                old = [operation, transfer] if transfer else [operation]
                draft.write("forget", "done", Why.old_operations(), delete=old)
            else:
                self.agenda.add(operation.key, expires_at)
        elif operation.kind == "collect" and not any(
            a.collected_by == operation.id for a in draft.view.finished_on[operation.source or ""]
        ):
            lifecycle.finish(draft, operation, "done", Why.removed())


def _leftovers(draft: Draft, workload_id: str) -> None:
    """Versions that neither the history nor any allocation needs, and notices on a workload that has gone."""
    view = draft.view
    workload = view.workloads.get(workload_id)
    old = [
        version
        for version in view.versions_of[workload_id]
        if not workload or version.uid != workload.uid or version.version <= workload.version - KEPT_VERSIONS
    ]
    if old:
        used = view.versions_in_use(workload_id)
        if workload and workload.rollout and workload.rollout.stable:
            used.add((workload.uid, workload.rollout.stable))
        for version in old:
            if (version.uid, version.version) not in used:
                draft.bound(allocations_of(version.uid, version.version), 0)
                draft.write(
                    "forget", "done", Why.version_not_needed(version=version.version), delete=[version]
                )
    if not workload and (notices := list(view.notices_of[workload_id])):
        draft.write("forget", "done", Why.owner_deleted(), delete=notices)
    if (memory := view.collected.get(workload_id)) and (not workload or workload.uid != memory.uid):
        draft.write("forget", "done", Why.owner_deleted(), delete=[memory])
