"""A user whose fleet is tight, and whose bookings are guesses."""

from functools import partial

from tests.faults.soak.client import Client
from tests.faults.soak.documents import document
from tests.faults.soak.timeline import EPOCH
from trimtab.changes import intents, tenants
from trimtab.model.spec.tenant import TenantSpec

# Longer than room takes to make.
_GIVES_UP_AFTER_S = 8


class RoomClient(Client):
    def __init__(self, cluster):
        super().__init__(cluster)
        self._stuck_since = {}

    def _draw_names(self):
        """The first are applied at once and scattered. The others come later, and find no room."""
        chance = self._chance
        scattered, late = chance.choice(
            (("tiles", ["giant", "pair"]), ("tiles", ["giant"]), ("shards", ["cards"]), ("door", ["gate"]))
        )
        self._late = late
        sized = ["swell", *chance.sample(["roomy", "elastic"], chance.randint(1, 2))]
        sized.append(chance.choice(("flock", "chore", "hoard", "probe", "tester")))
        return [*dict.fromkeys(["tiles", scattered]), *sized, *late], chance.choice(
            [*late, "swell", sized[-1]]
        )

    def _habits(self):
        own = {self._come_late: 6, self._limit_memory: 1, self._same_again: 1.5, self._even_out: 2}
        return {act: weight / 2 for act, weight in super()._habits().items()} | own

    def _apply_all(self):
        for name in self._names:
            arrive = partial(self._write, document(name, self._chance.randint(2, 3), 0))
            self._cluster.timeline.after(self._chance.uniform(4, 12) * (name in self._late), arrive)

    def _come_late(self):
        spec = document(self._chance.choice(self._late), 1, next(self._releases))
        if spec.id in self._view.workloads:
            self._write(deleting=spec)
        else:
            self._write(spec)

    def _limit_memory(self):
        limit = {"memory": self._chance.choice(("2GiB", "4GiB", "7GiB"))}
        self._cluster.ask(partial(tenants.apply_tenant, spec=TenantSpec(name="lab", limit=limit)))

    def _same_again(self):
        if workload := self._workload():
            self._write(workload.spec)

    def _even_out(self):
        self._cluster.ask(partial(intents.ask_rebalancer, dry_run=False))

    def apply(self, name, size):
        self._write(document(name, size, 0))

    def delete(self, name):
        self._write(deleting=document(name, 1, 0))

    def delete_all(self):
        for workload in self._view.applied:
            self._write(deleting=workload.spec)

    def make_possible(self):
        """More may have been asked for than the nodes hold, however it is arranged."""
        super().make_possible()
        view, now = self._view, EPOCH + self._cluster.timeline.now
        if "rebalancing-paused" in view.flags:
            self._cluster.ask(partial(intents.pause_rebalancing, paused=False))
        # One for which room is held, or that moves only for its booking, must get on without help.
        stuck = {a.workload_id for a in view.waiting_of.all() if not a.claims}
        stuck |= {o.workload_id for o in view.open_of.all() if o.lacks_room and not o.resources}
        self._stuck_since = {id: self._stuck_since.get(id, now) for id in sorted(stuck)}
        for id, since in self._stuck_since.items():
            if now - since > _GIVES_UP_AFTER_S and id in view.workloads:
                self._cluster.tally["workloads withdrawn for lack of room"] += 1
                self._write(deleting=view.workloads[id].spec)
