"""Teaching a new rebalancer the recorded usage, as if it had heard that itself."""

import numpy as np

from trimtab.ledger.view import View
from trimtab.model.records import Allocation
from trimtab.usage.frames import COLUMNS, MEASURED, Frame, series_id

from .loads import Loads
from .series import BUCKET_S

_USED = [COLUMNS["cpu"], COLUMNS["memory"]]
_AT_ONCE = 8192


class Recollection:
    def __init__(self, loads: Loads, view: View, now: float) -> None:
        self._loads, self._now = loads, now
        # By series: a node's name or a slot's replica, and since when the series has been about that.
        wanted: dict[int, tuple[str | Allocation, float]] = {
            series_id("rest", name): (name, 0.0) for name in view.nodes
        }
        for name in view.live_of.groups:
            # An earlier workload may have had the same name, and a job's slots are shared by all its runs.
            if (workload := view.workloads.get(name)) and not workload.run:
                for replica in view.live_of[name]:
                    if replica.node and replica.uid == workload.uid:
                        wanted[series_id("slot", name, replica.slot)] = replica, workload.created_at
        self._ids = np.fromiter(wanted, np.uint64, len(wanted))
        self._about = [about for about, _ in wanted.values()]
        self._since = np.array([since for _, since in wanted.values()])
        self._rows = np.full(len(wanted), -1, np.intp)

    def __len__(self) -> int:
        return len(self._ids)

    def learn(self, start: int, frame: Frame) -> None:
        """One bucket, each later than the last."""
        series = self._loads.series
        for persistence in series.persistence:
            persistence.fade(BUCKET_S)
        if not len(frame.ids):
            return
        at = np.minimum(frame.ids.searchsorted(self._ids), len(frame.ids) - 1)
        found = (frame.ids[at] == self._ids) & (frame.rows[at, MEASURED] != 0) & (start >= self._since)
        known, new = np.flatnonzero(found & (self._rows >= 0)), np.flatnonzero(found & (self._rows < 0))
        used = frame.rows[:, _USED].astype(np.float64)
        self._rows[new] = [self._take_row(self._about[each]) for each in new.tolist()]
        for first in range(0, len(self), _AT_ONCE):
            some = known[first : first + _AT_ONCE]
            series.recall(self._rows[some], used[at[some]])
            some = new[first : first + _AT_ONCE]
            series.begin(self._rows[some], self._now, used[at[some]], is_mean=True)
        series.backdate(self._rows[found], start)

    def _take_row(self, about: str | Allocation) -> int:
        if isinstance(about, Allocation):
            return self._loads.add_slot(about)
        row = self._loads.recalled[about] = self._loads.series.take_row()
        return row
