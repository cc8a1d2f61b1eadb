"""What all of a node's process trees share, and what it gives each of them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from trimtab.model.errors import BadInput, reported_as
from trimtab.model.messages import Task
from trimtab.model.settings import AgentSettings
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import Amounts

from ...cgroups.groups import Cgroup
from ...driver import CannotStart
from ...environment.gpus import Cards
from ...environment.variables import RESULT_FILE, environment_for
from ...isolation.enclosures import Enclosure, JoinedNamespaces, NewNamespaces
from ...isolation.tenancy import Tenancy
from ...isolation.user import User, named_user
from ...network.neighbours import Neighbours
from ...state import Folder, Run, TaskRecord
from ...system.process_discovery import ProcessFinder
from ...system.procfs import Process
from ...system.shells import PATH
from .launch import Surroundings, open_files_for
from .places import starting_directory


@dataclass(slots=True)
class Host:
    node: str
    cgroup: Cgroup | None
    finder: ProcessFinder
    settings: AgentSettings
    tenancy: Tenancy
    folder: Folder
    # Empty until the node knows it.
    address: Callable[[], str] = str
    cards: Cards = field(default_factory=Cards)
    neighbours: Neighbours | None = field(default=None, kw_only=True)
    # Where keepers and loggers go, if they must not stay in the agent's cgroup.
    shell_entrances: list[str] = field(default_factory=list)
    # Told a task's booking before its cgroup is made. It may block.
    expect_task: Callable[[Amounts, bool], None] = lambda _resources, _has_run: None

    def cgroup_of(self, home: Path) -> Cgroup | None:
        return self.cgroup.child(f"task-{home.name}") if self.cgroup else None

    def admit(self, task: Task, spec: WorkloadSpec) -> User | None:
        """The user of a new run, once it can reach its directory. It may block. Raises CannotStart."""
        user = self.tenancy.user_of(spec, confined=task.confined)
        if user and user.uid:
            with reported_as(CannotStart, "user", BadInput):
                self.tenancy.admit(user, self.folder)
        return user

    def for_run(self, home: Path, record: TaskRecord, user: User | None, given: list[str]) -> Surroundings:
        """`given` is its volumes and mounts. Raises CannotStart."""
        assert record.spec
        confined, work = record.task.confined, home / "work"
        view = self.tenancy.view(record.spec.tenant, user, work, given, confined=confined)
        if view and self.tenancy.means.hiding == "namespaces":
            enclosure: Enclosure = NewNamespaces(view, work, home / "run", self.shell_entrances)
        else:
            enclosure = self.tenancy.enclosure(view, confines_signals=True, confined=confined)
        return self._surroundings(home, record, record.task, user, enclosure)

    def beside_run(
        self,
        home: Path,
        record: TaskRecord,
        init: Process | None,
        *,
        terminal: bool = False,
        for_tenant: bool = False,
    ) -> Surroundings:
        """For a check or a guest: as the run was given them. It may block. Raises CannotStart.

        A guest `for_tenant` is not lent what the run has because an admin applied it.
        """
        run, spec, work = record.run, record.spec, home / "work"
        confined = record.task.confined or for_tenant
        assert isinstance(run, Run) and spec
        user = self.tenancy.user_of(spec, confined=confined)
        # The run keeps its user when the agent is given another, and only root can change this owner.
        if not (spec.user or os.geteuid()) and (owner := work.stat().st_uid) != (user.uid if user else 0):
            user = named_user(str(owner))
        if init is None:
            view = self.tenancy.view(spec.tenant, user, work, run.given, confined=confined)
            # An admin's check may signal the run, as `kill -0` does, though that is in another domain.
            enclosure = self.tenancy.enclosure(view, confines_signals=confined, confined=confined)
        elif init.alive:
            enclosure = JoinedNamespaces(
                init, work, terminal, self.tenancy.only_for_admins if for_tenant else None
            )
        else:
            raise CannotStart("the replica has ended")
        # Its id from before any adoption.
        task = record.task.model_copy(update={"id": run.marker})
        return self._surroundings(home, record, task, user, enclosure)

    def _surroundings(
        self, home: Path, record: TaskRecord, task: Task, user: User | None, enclosure: Enclosure
    ) -> Surroundings:
        spec = record.spec
        assert spec
        base = {"PATH": PATH} | self.tenancy.variables(spec.tenant, user, home / "work")
        base |= self.neighbours.variables(spec) if self.neighbours else {}
        work = home / "work"
        result = str(work / RESULT_FILE)
        if (
            task.run
            and user
            and not user.capabilities
            and type(enclosure) is Enclosure
            and user.closed_above(work)
        ):
            # Nothing makes it a way through the folders above the agent's.
            result = os.path.relpath(result, work / starting_directory(spec))
        environment = environment_for(
            task, spec, self.node, base, self.cards.variables(task), record.revealed, str(work), result
        )
        return Surroundings(record.spec_as_booked, home, user, environment, enclosure, open_files_for(spec))
