"""The rules about data. Processes number their writes, which are followed from directory to directory."""

from itertools import count

from tests.faults.soak.timeline import EPOCH
from tests.faults.soak.violations import require
from trimtab.model.records import Allocation, Node, SetAside, Transfer, Volume
from trimtab.queries.numbering import wants_slot
from trimtab.queries.shares import TenantTotals
from trimtab_services.registrar.history import revision_of

NOT_LOST = "no acknowledged write is lost"
ONE_WRITER = "one writer of a slot's data"
NOT_STALE = "nothing starts on a superseded copy"
GOES_BACK = "a failed carry leaves its replica running"

_WRITE_EVERY_S = 0.6
# Most can go wrong while the replica is down.
_TRAP_ODDS = {
    **{("carry", phase): 0.15 for phase in ("preparing", "copying")},
    **{("carry", phase): 0.5 for phase in ("stopping", "finishing", "verifying", "returning", "done")},
    **{("restore", phase): 0.3 for phase in ("fetching", "stopping", "done")},
    **{("backup", phase): 0.03 for phase in ("copying", "uploading")},
}


class DataRules:
    def __init__(self, cluster, view):
        self._cluster, self._view, self._numbers = cluster, view, count(1)
        # By slot, the directory that was last served, until its volume is deleted.
        self._served = {}
        # By slot and node, the revision at which the ledger last gave up the directory there.
        self._left_at = {}
        # The slots and copies that a user has deleted, with their nodes, and the writes that went with those.
        self._deleted, self._given_up = set(), set()
        # The transfers whose source was lost, though it may have returned.
        self._lost_source = set()
        # Faults that strike as a transfer enters its next phase.
        self.traps = []
        # The volumes of a ledger that has been put back, for as long as nodes may go by that.
        self.forgotten = []

    def is_superseded(self, process):
        if not (directory := process.directory):
            return False
        records = (each.get(directory.volume) for each in (self._view.volumes, *self.forgotten))
        return not any(v and v.node == process.node and v.generation <= directory.generation for v in records)

    def started(self, process):
        directory, key = process.directory, process.directory.volume
        for other in self._cluster.rules.running:
            require(
                not other.directory
                or other.directory.volume != key
                or (other.directory is not directory and any(map(self.is_superseded, (process, other)))),
                ONE_WRITER,
                f"{process} started while {other} runs",
            )
        if self.is_superseded(process):
            heard = revision_of(self._cluster.agents[process.node].roster)
            require(heard < self._left_at.get((key, process.node), 0), NOT_STALE, f"{process} did")
            self._cluster.tally["starts on a superseded copy by a node that had not heard"] += 1
        else:
            last = self._served.get(key, directory)
            is_whole = directory.writes[: len(last.writes)] == last.writes
            require(
                is_whole or directory.restored_at > last.generation,
                NOT_LOST,
                f"{process} has {directory.writes[-3:]}, and {last.writes[-3:]} were acknowledged",
            )
            self._cluster.tally["starts on data that had come from elsewhere"] += directory is not last
            self._served[key] = directory
        self._keep_writing(process)

    def _keep_writing(self, process):
        if process.exit_code is None:
            self.write(process)
            self._cluster.timeline.after(_WRITE_EVERY_S, self._keep_writing, process)

    def write(self, process):
        directory = process.directory
        directory.writes.append(next(self._numbers))
        self._cluster.tally["writes to volumes"] += 1
        served = self._served.get(directory.volume, directory)
        require(
            served is directory or served.restored_at > directory.generation or not served.generation,
            NOT_LOST,
            f"{process} writes to a copy that was carried away",
        )

    def removed(self, node, name, directory):
        """Unless a user asked for it, each of its writes must be somewhere else."""
        if (node, name) in self._deleted:
            self._given_up.update(directory.writes)
        others = (each for agent in self._cluster.agents.values() for each in agent.disk.directories)
        lost = set(directory.writes).difference(self._given_up, *(each.writes for each in others))
        require(not lost, NOT_LOST, f"{node} removed {name}, the last copy of {sorted(lost)[-3:]}")

    def destroyed(self, agent):
        """A fault or the user may destroy a fixed machine with all that it has. The scaler may not."""
        for directory in agent.disk.directories:
            if agent.facts.labels:
                self._given_up.update(directory.writes)
            else:
                self.removed(agent.name, directory.volume, directory)

    def committed(self, entry, changes):
        for old, new in changes:
            if isinstance(old or new, Volume):
                self._volume(entry, old, new)
            elif isinstance(new, Node) and new.state == "lost":
                self._lost_source.update(each.id for each in self._view.transfers_from[new.name])
            elif isinstance(new, SetAside) and new.state == "deleting" and old.state != "deleting":
                self._cluster.tally[f"copies deleted by the {entry.service}"] += 1
                if entry.service == "api":
                    self._deleted.add((new.node, new.id))
            elif isinstance(new, Transfer) and (not old or old.phase != new.phase):
                self._cluster.tally[f"{new.kind} phases: {new.phase}"] += 1
                if new.kind == "carry" and new.phase == "failed":
                    self._went_back(new, changes)
                elif self.traps and self._cluster.chance.random() < _TRAP_ODDS.get((new.kind, new.phase), 0):
                    self._cluster.timeline.after(0.3 * self._cluster.chance.random(), self.traps.pop(), new)

    def _volume(self, entry, old, new):
        key = (old or new).name_in_type
        if old and (not new or (new.node, new.generation) != (old.node, old.generation)):
            self._left_at[key, old.node] = entry.position.revision
        if new and new.deleting:
            self._deleted.add((new.node, key))
        elif not new:
            self._deleted.discard((old.node, key))
            if served := self._served.pop(key, None):
                self._given_up.update(served.writes)

    def _went_back(self, carry, changes):
        view = self._view
        move, node = view.operations[carry.id], view.nodes.get(carry.source)
        workload, new = view.workloads.get(carry.workload_id), view.allocations.get(move.replacement)
        if not (new and view.workload_of(new) and node) or carry.id in self._lost_source or carry.hurried:
            return
        if not move.stop_first:
            said = (a.code for _, a in changes if isinstance(a, Allocation) and a.id == move.allocation)
            require(move.progress_code not in said, GOES_BACK, f"the carry {carry.id} stopped its replica")
            return
        slot = view.slot_of(new)
        if (
            not wants_slot(view, workload, carry.slot)
            # The ledger was put back, and the data may be elsewhere.
            or self.forgotten
            or (slot and slot.not_before > EPOCH)
            # Its node can no longer keep tenants apart, and so may not start it again.
            or (view.version_of(new).confined and node.isolation_fault)
            # Its replacement's quota was freed, and the limit may have been lowered since.
            or (view.derived(TenantTotals).limits(carry.tenant) and new.finished_at < move.finished_at)
        ):
            return
        self._cluster.tally["replicas that went back"] += 1
        there = [a for a in view.live_on[node.name] if (a.uid, a.slot) == (new.uid, new.slot) and a.wanted]
        require(there, GOES_BACK, f"{carry.volume} is down after the carry {carry.id}: {move.progress}")


def untidy(cluster):
    """The first way in which the disks are not yet as the ledger has them, if there is one."""
    view = cluster.rules.view
    for copy in view.set_aside.values():
        if copy.state != "kept" or copy.kept_until:
            return f"the copy {copy.name_in_type} is {copy.state}, until {copy.kept_until}"
    for name, agent in cluster.agents.items():
        disk, listed = agent.disk, {copy.id for copy in view.set_aside_on[name]}
        if disk.incoming:
            return f"{name} still has what {min(disk.incoming)} brought"
        if listed != disk.set_aside.keys():
            return f"{name} has the copies {sorted(disk.set_aside)}, and the ledger lists {sorted(listed)}"
        for key, directory in disk.slots.items():
            volume = view.volumes.get(key)
            if volume and volume.generation > directory.generation:
                return f"{name} has not set aside its old copy of {key}"
    return None
