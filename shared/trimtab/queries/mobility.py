"""Which nodes the rebalancer would relieve, and which replicas it may take for that."""

import math

from ..ledger.view import View
from ..model.records import Allocation, Node, Volume
from ..model.settings import RebalancerSettings, Settings
from ..model.stats import Stats
from .transfers import failed_carries, why_data_stays, why_no_carry
from .volumes import pins, volume_of

# After any carry or restore, so that data never goes to and fro.
_DATA_RESTS_S = 86400.0
# For a copy that `volumes.bandwidth` does not limit: about what a gigabit link gives.
_USUAL_BYTES_A_SECOND = 100 * 2**20


def copy_time_s(size: int, settings: Settings) -> float:
    return size / (settings.volumes.bandwidth or _USUAL_BYTES_A_SECOND)


def is_portable(view: View, volume: Volume) -> bool:
    """Whether it may be carried though nobody has asked, and its node could stay."""
    workload = view.workloads.get(volume.workload_id)
    allowed = workload and workload.spec.disruption.carry == "always"
    return bool(allowed and volume.size is not None and not why_no_carry(view, volume))


def data_rests(view: View, volume: Volume, now: float) -> bool:
    """Whether it was lately carried or restored, or a carry was tried. It is read off the ledger."""
    # A generation is the time at which its transfer began, and the copy left behind tells when that ended.
    times = [volume.generation / 1000] if volume.generation else []
    times += (copy.created_at for copy in view.set_aside_of[volume.workload_id] if copy.slot == volume.slot)
    times += (transfer.since for transfer in failed_carries(view, volume))
    return any(abs(now - at) < _DATA_RESTS_S for at in times)


def why_data_holds_it(view: View, pinned: Allocation) -> str | None:
    """What keeps the rebalancer and compaction from moving a replica that `pins`."""
    volume, disruption = volume_of(view, pinned), view.workloads[pinned.workload_id].spec.disruption
    if not volume or disruption.carry != "always" or why_data_stays(view, pinned):
        return "its data is on its node"
    if not disruption.max_unavailable:
        return "a carry would stop it, and disruption.max_unavailable is 0"
    if any(transfer.slot == volume.slot for transfer in view.transfers_of[volume.workload_id]):
        return "its data is being carried, backed up or restored"
    return "its volumes have yet to be measured" if volume.size is None else None


def why_it_stays(view: View, allocation: Allocation) -> str | None:
    """What keeps the rebalancer from moving the replica, whatever the load."""
    if not (workload := view.workload_of(allocation)) or not allocation.holds_slot:
        return "it does not hold its slot"
    if workload.spec.on_every_node:
        return "a system replica belongs to its node"
    if workload.spec.gang:
        return "its gang would have to stop with it"
    if workload.spec.move == "never":
        return "disruption.move is never"
    if pins(view, allocation) and (why := why_data_holds_it(view, allocation)):
        return why
    if view.operation_about(allocation.id):
        return "another operation is already about it"
    return None if allocation.healthy else "it is not healthy"


def is_making_way(view: View, allocation: Allocation) -> bool:
    operation = view.operation_about(allocation.id)
    return operation is not None and operation.makes_room


def limits_crossed(node: Node, stats: Stats, settings: RebalancerSettings) -> list[str]:
    usage = stats.usage
    cores, memory = (node.capacity.get(resource) or math.inf for resource in ("cpu", "memory"))
    tests = {
        "last memory": usage.memory >= settings.memory_critical * memory,
        "memory": usage.memory > settings.memory_limit * memory,
        "cpu": usage.cpu > settings.cpu_limit * cores + 1e-9,
        "contention": stats.contention > settings.contention_limit,
    }
    return [what for what, over in tests.items() if over]
