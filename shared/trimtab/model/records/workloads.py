"""Workloads, and what they remember."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from ..actors import ActorKind, Origin
from ..spec.workload import WorkloadSpec
from .allocations import Allocation
from .base import OfWorkload, Places, origin_in
from .phases import ROLLOUT_STEPS, RolloutPhase, check_step


def _template_in(digest: str) -> tuple[str, str]:
    """A digest is TEMPLATE[-GENERATION][+OWN_ENV]."""
    shared, _, own_env = digest.partition("+")
    return shared.partition("-")[0], own_env


class Watch(Struct, frozen=True, kw_only=True):
    """How the stable version answered before its last replica went, which a new scaler could not learn."""

    since: float
    requests: int
    errors: int


class Rollout(Struct, frozen=True, kw_only=True):
    # None only in the first release's records, until they are migrated.
    phase: RolloutPhase | None = None
    started_at: float
    # The version to go back to; None if no earlier one was healthy.
    stable: int | None = None
    promoted: bool = True
    # The size before it began, beyond which the workload does not grow until it has succeeded.
    size: int | None = None
    slots: tuple[str, ...] | None = None
    # The slots that it concerns, when nothing but their own `env` has changed.
    only: tuple[str, ...] | None = None
    # While it is held back, as `releasing` or `failed`: the phase that it would go on to.
    then: RolloutPhase | None = None
    # The run of its release step.
    release: str | None = None
    failure: str = ""
    # The group with whose other rollouts it succeeds or fails.
    together: str | None = None
    # It is a rollback, which the answers to requests never undo.
    goes_back: bool = False
    watch: Watch | None = None
    # Why it replaces no more replicas: too many requests fail, and there is no way back.
    halted: str = ""

    def ungated(self) -> Self:
        return replace(
            self, phase=self.then or self.phase, then=None, release=None, failure="", together=None
        )

    def concerns(self, slot: str) -> bool:
        return self.only is None or slot in self.only


class Workload(OfWorkload, frozen=True, kw_only=True):
    TYPE = "workload"

    # Tells this workload from an earlier, deleted one of the same name.
    uid: str
    spec: WorkloadSpec
    version: int
    digest: str
    replicas: int
    # As in its current version.
    confined: bool = False
    # The framework whose task it is.
    framework: str | None = None
    # The name given to `apply --owner`, whose `--prune` may delete it.
    owner: str | None = None
    rollout: Rollout | None = None
    # Why the last version that was applied is not the one that runs.
    rolled_back: str = ""
    created_at: float
    updated_at: float

    def digest_for(self, slot: str) -> str:
        return self.spec.with_own_env(self.digest, slot)

    @property
    def rollout_phase(self) -> RolloutPhase:
        return (self.rollout and self.rollout.phase) or "done"

    @property
    def unreleased(self) -> bool:
        """As in its current version."""
        return bool(self.rollout and self.rollout.then)

    @property
    def update(self) -> Rollout | None:
        """Its rollout, if that takes over from an earlier version."""
        rollout = self.rollout
        return None if not rollout or "deploying" in (rollout.phase, rollout.then) else rollout

    @property
    def awake_for_rollout(self) -> bool:
        """A workload that sleeps runs one replica to prove each version, unless it was to begin with none."""
        rule = self.spec.autoscale
        if not (self.rollout and rule and rule.requests and rule.max) or self.unreleased:
            return False
        return not (self.version == 1 and self.spec.replicas == 0)

    @property
    def asleep(self) -> bool:
        rule = self.spec.autoscale
        return bool(rule and rule.requests and rule.max and not self.replicas and not self.rollout)

    def check_step_from(self, old: Self) -> None:
        if (old.uid, old.version) == (self.uid, self.version):
            check_step(ROLLOUT_STEPS, old.rollout_phase, self.rollout_phase, self.key)

    def is_current(self, record: "Allocation | Slot") -> bool:
        """Whether that runs, or has failed on, what its slot should have now: see queries.up_to_date."""
        return record.digest == self.digest_for(record.slot)

    def template_for(self, slot: str) -> tuple[str, str]:
        return _template_in(self.digest_for(slot))

    def has_template_of(self, record: "Allocation | Slot") -> bool:
        """The same, whatever its checks and its secrets' values."""
        return _template_in(record.digest) == self.template_for(record.slot)

    def places(self) -> Places:
        spec = self.spec
        trait = (
            "runs_to_completion"
            if spec.runs_to_completion
            else "on_every_node"
            if spec.on_every_node
            else None
        )
        group = self.rollout.together if self.rollout else None
        return {
            "workloads_with": trait,
            "rightsized": self.workload_id if spec.rightsize and not self.run else None,
            "workloads_with_after": self.workload_id if spec.after else None,
            "rolling_together": group and f"{self.tenant}/{group}",
            "rolling_with_trace": (self.rollout and self.trace) or None,
            "workloads_spread_over": spec.placement.spread,
            "workloads_of_priority": str(spec.priority),
            "tasks_of": self.framework and f"{self.tenant}/{self.framework}",
        }

    @property
    def name_in_type(self) -> str:
        return self.workload_id


class Version(OfWorkload, frozen=True, kw_only=True):
    """A spec as it was applied, kept while an allocation or the history needs it."""

    TYPE = "version"

    uid: str
    version: int
    spec: WorkloadSpec
    digest: str
    reason: str = ""
    # Somebody other than an admin applied its document.
    confined: bool = False
    # It was rolled back from, so no later rollback returns to it unasked.
    abandoned: bool = False
    # Its release step, or one of its group's, has not succeeded. No replica of it may start.
    unreleased: bool = False
    # By name, the stamp of each secret when its digest was new. None if the first release wrote it.
    secrets: dict[str, str] | None = None
    created_at: float
    # Who made it, and after whose change. A draft fills them in; an earlier release's records have none.
    actor: str | None = None
    actor_kind: ActorKind | None = None
    follows: Origin | None = None

    @property
    def origin(self) -> Origin | None:
        return self.follows or origin_in(self.actor, self.actor_kind, "apply", self.tenant)

    def digest_for(self, slot: str) -> str:
        return self.spec.with_own_env(self.digest, slot)

    def places(self) -> Places:
        name = self.workload_id
        return {"versions_of": name, "versions_with_after": name if self.spec.after else None}

    @property
    def name_in_type(self) -> str:
        return f"{self.uid}/{self.version}"


class Roster(OfWorkload, frozen=True, kw_only=True):
    """A service's numbered slots, while scaling in has left gaps among them."""

    TYPE = "roster"

    uid: str
    slots: tuple[str, ...]

    @property
    def name_in_type(self) -> str:
        return self.workload_id


class Slot(OfWorkload, frozen=True, kw_only=True):
    """What a slot remembers beyond its allocations. A slot with nothing to remember has no record."""

    TYPE = "slot"

    uid: str
    slot: str
    outcome: Literal["complete", "failed"] | None = None
    # The template that completed, or that the failures were counted against.
    digest: str = ""
    # The version that completed. 0 if the first release recorded that, which kept no digest for it either.
    version: int = 0
    failures: int = 0
    failed_on: tuple[str, ...] = ()
    failed_at: float = 0.0
    not_before: float = 0.0
    waits_for: str | None = None
    reason: str = ""
    # What a run's replica left in TRIMTAB_RESULT.
    result: str | None = None

    def places(self) -> Places:
        cut_off = self.waits_for and f"{self.workload_id}/{self.slot}"
        return {"slots_of": self.workload_id, "slots_waiting_for": self.waits_for, "slots_cut_off": cut_off}

    @property
    def name_in_type(self) -> str:
        return f"{self.uid}/{self.slot}"


class Notice(OfWorkload, frozen=True, kw_only=True):
    """Something that a service wants a workload's owner to know, said once."""

    TYPE = "notice"

    author: str
    text: str

    def places(self) -> Places:
        return {"notices_of": self.workload_id}

    @property
    def name_in_type(self) -> str:
        return f"{self.workload_id}/{self.author}"
