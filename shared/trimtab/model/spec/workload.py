"""A workload as its document describes it, with the checks that its fields agree."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import PurePosixPath
from typing import Self

from pydantic import model_validator

from ..errors import suggestion
from ..units import BadEntries
from .container import ContainerSpec
from .jobs import MAX_GANG
from .provisions import (
    SecretUse,
    connect_variable,
)
from .sections import (
    peers_variable,
)
from .workload_traits import WorkloadTraits

_NO_CONTAINER = ContainerSpec()


class BadField(ValueError):
    """A fault that only the whole document shows, with the way to the field that has it."""

    def __init__(self, path: tuple[str | int, ...], cause: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {cause}")
        self.path, self.cause = path, cause


class WorkloadSpec(WorkloadTraits):
    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.command is None and self.image is None:
            raise BadEntries({"command": "this field is required, unless there is an image"})
        if self.image is None and (mapped := [name for name, port in self.ports.items() if port.to]):
            cause = f"{mapped[0]}.to is a container's own port, so it needs an image; a process takes `host`"
            raise BadEntries({"ports": cause})
        if self.replicas is not None and self.slots is not None:
            raise BadEntries({"slots": "give replicas or slots, not both"})
        if self.on_every_node and (self.replicas is not None or self.slots is not None):
            cause = "a system workload runs once on every node, so it takes no replicas or slots"
            raise BadEntries({"replicas" if self.slots is None else "slots": cause})
        if not self.runs_to_completion and self.retries is not None:
            raise BadEntries(
                {"retries": f"this is for batch workloads; a {self.type} one is retried for ever"}
            )
        return self

    @model_validator(mode="after")
    def _ports_are_declared(self) -> Self:
        users: dict[tuple[str | int, ...], str | None] = {}
        for field, check in self.checks.items():
            if check.http or check.tcp:
                users[field, "tcp" if check.tcp else "port"] = check.tcp or check.port
        users |= {("routes", number, "port"): route.port for number, route in enumerate(self.routes)}
        for path, name in users.items():
            if not self.ports:
                raise BadField(path, "the workload has no ports; declare one, as in `ports: [http]`")
            if not (port := self.ports.get(self.port_named(name))):
                hint = suggestion(name or "", self.ports) or f"; the names there are {', '.join(self.ports)}"
                cause = f"{name!r} is not a name in `ports`" if name else "say which of `ports` is meant"
                raise BadField(path, cause + hint)
            if port.protocol != "tcp":
                raise BadField(path, f"{self.port_named(name)!r} is a UDP port, and this needs TCP")
        return self

    @model_validator(mode="after")
    def _can_change_as_asked(self) -> Self:
        if self.update.canary and self.runs_to_completion:
            raise BadEntries(
                {"update": "a batch workload's replicas are never replaced, so it has no canaries"}
            )
        if self.update.max_error_rate is not None and (not self.routes or self.runs_to_completion):
            lack = "a batch workload is never rolled out" if self.routes else "this workload has no `routes`"
            raise BadField(
                ("update", "max_error_rate"), f"it judges a rollout by routed requests, and {lack}"
            )
        if not self.autoscale:
            return self
        if self.wakes and not any(port.protocol == "tcp" for port in self.ports.values()):
            cause = "requests and connections need a TCP port; declare one, as in `ports: [http]`"
            raise BadField(("autoscale", "requests"), cause)
        if not self.keeps_a_count or self.slots is not None:
            raise BadEntries({"autoscale": "only a service with a count of replicas can autoscale"})
        for resource in self.autoscale.usage_targets:
            if not self.resources[resource]:
                raise BadEntries(
                    {"autoscale": f"autoscale.{resource} is usage over booking, so book some {resource}"}
                )
        return self

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        faults = chain(
            self._provision_faults(),
            self._group_faults(),
            self._run_faults(),
            self._gang_faults(),
            self._data_faults(),
            self.rightsize.faults(self.limits, self.autoscale) if self.rightsize else (),
        )
        if fault := next(faults, None):
            raise BadField(*fault)
        return self

    def _run_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        for field in ("timeout", "parameters", "schedule"):
            if getattr(self, field) is not None and not self.runs_to_completion:
                yield (field,), "this is for batch workloads, so it needs `type: batch`"
        if self.runs and not (self.runs_to_completion or self.release):
            yield ("runs",), "only a batch workload, or one with a release step, has runs"
        if self.runs and self.runs.max_parallel and not self.runs_to_completion:
            yield ("runs", "max_parallel"), "release steps always run one at a time"
        if self.release and self.runs_to_completion:
            yield ("release",), "a batch workload is not rolled out; start it `after` another job instead"
        if self.update.together and self.runs_to_completion and not self.on_demand:
            yield ("update", "together"), "a job that runs when it is applied cannot be rolled back"
        if self.pins and self.max_parallel_runs > 1:
            yield ("runs", "max_parallel"), "two runs must never share a volume or a writable mount"
        overlap = self.schedule.overlap if self.schedule else None
        if overlap == "allow" and self.max_parallel_runs == 1:
            yield ("schedule", "overlap"), "its runs go one at a time, so write queue"
        for name, parameter in (self.parameters or {}).items():
            if (
                name in self.env
                or name in self.secrets
                or any(name in self.own_env(s) for s in self.slots or ())
            ):
                yield ("parameters", name), "this variable is set in `env` or `secrets` too"
            if parameter.required and self.schedule:
                yield ("parameters", name), "a scheduled run is given no parameters, so this needs a default"

    def _gang_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        if not self.gang:
            return
        if self.on_every_node or self.autoscale:
            yield (
                ("gang",),
                "a gang has a fixed number of replicas, so it cannot autoscale or be a system workload",
            )
        if self.count > MAX_GANG:
            yield ("gang",), f"a gang has at most {MAX_GANG} members, and this has {self.count}"
        if self.update.canary:
            yield ("update", "canary"), "a gang is replaced whole, so it has no canaries"
        if self.disruption.move == "start-first":
            yield ("disruption", "move"), "a gang stops before it starts elsewhere"
        for name in self.private_ports:
            words = json.dumps([self.command, self.args, self.env])
            if re.search(rf"{(variable := peers_variable(name))}\b", words):
                cause = f"members reach each other directly, so a private port has no {variable}"
                yield ("ports", name, "private"), cause

    def _data_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        if self.backup and self.group_volumes:
            yield ("backup",), f"the volumes of the group {self.data_group} cannot be backed up"
        if self.backup and not (self.volumes or self.image):
            yield ("backup",), "this backs up `volumes`, and the workload has none"
        is_tied = self.stays_on_its_node or self.gang or self.data_group or any(m.pins for m in self.mounts)
        if self.disruption.carry == "always" and is_tied:
            cause = "work that never moves, a gang, a group and a writable mount are never carried"
            yield ("disruption", "carry"), cause

    def _group_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        groups: dict[tuple[str | int, ...], str | None] = {}
        groups |= {("volumes", name, "group"): volume.group for name, volume in self.volumes.items()}
        groups |= {("mounts", number, "group"): mount.group for number, mount in enumerate(self.mounts)}
        for path, group in groups.items():
            if group and not self.image:
                yield path, "this is for containers, so it needs an image"
            if group and (self.on_every_node or self.gang):
                yield path, "a group is on one node, so a system workload or a gang cannot be in one"
            if group and group != self.data_group:
                yield path, f"a workload is in one group at most, and this one is in {self.data_group}"
        for name, volume in self.volumes.items():
            if volume.read_only and not self.image:
                yield ("volumes", name, "read_only"), "this is for containers, so it needs an image"

    def _provision_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        for field in ("shm_size", "registry_login", "scratch"):
            if getattr(self, field) and not self.image:
                yield (field,), "this is for containers, so it needs an image"
        if not self.image and self.container != _NO_CONTAINER:
            yield ("container",), "this is for containers, so it needs an image"
        if self.pins and self.disruption.move == "start-first":
            yield ("disruption", "move"), "two copies must never share a volume or a writable mount"
        if self.pins and not self.disruption.max_unavailable:
            yield (
                ("disruption", "max_unavailable"),
                "a pinned slot is updated stop-first, so this must be 1 or more",
            )
        if self.name in self.after:
            yield ("after", self.after.index(self.name)), "a workload cannot start after itself"
        for variable in self.secrets:
            if variable in self.env:
                yield ("secrets", variable), "this variable is set in `env` too"
        for variable, use in self.secrets.items():
            if isinstance(use, SecretUse) and use.mode != "0400" and not (use.file and self.image):
                yield ("secrets", variable, "mode"), "this is for a container's `file`"
            if isinstance(use, SecretUse) and use.in_arguments and use.file:
                yield ("secrets", variable, "in_arguments"), "a file's path may always be in arguments"
        if len({connect_variable(name) for name in self.connect}) < len(self.connect):
            yield ("connect",), "two of these names would share one _ADDR variable"
        places: dict[tuple[str | int, ...], str] = {
            ("volumes", n, "at"): v.at for n, v in self.volumes.items()
        }
        places |= {("mounts", number, "at"): mount.at for number, mount in enumerate(self.mounts)}
        linked = [PurePosixPath(place.lstrip("/")) for place in places.values()]
        places |= {("files", path): path for path in self.files}
        secret_files: dict[tuple[str | int, ...], str] = {
            ("secrets", variable, "file"): place for variable, place in self.secret_files.items()
        }
        places |= secret_files
        for number, path in enumerate(self.scratch):
            if not path.startswith("/"):
                yield ("scratch", number), f"write {path!r} as the image's VOLUME does, beginning with /"
            places["scratch", number] = path
        taken: set[str] = set()
        for field_path, place in places.items():
            if place.lstrip("/") in taken:
                yield field_path, f"something else is at {place} too"
            taken.add(place.lstrip("/"))
        written: dict[tuple[str | int, ...], str] = {("files", path): path for path in self.files}
        written |= {("artifacts", number, "to"): each.to for number, each in enumerate(self.artifacts)}
        written |= secret_files
        # In a container, mounts cover one another instead.
        for field_path, place in () if self.image else written.items():
            if place.startswith("/"):
                yield field_path, f"{place!r} is outside the replica's directory; leave out the first /"
            if any(map(PurePosixPath(place).is_relative_to, linked)):
                yield field_path, f"{place!r} is in a volume or a mount, which is never written over"
