"""What follows from a workload's fields."""

import hashlib
import json
from functools import lru_cache

from .jobs import Runs
from .provisions import (
    Mount,
    SecretUse,
    VolumeSpec,
)
from .rightsize import Ranges
from .routes import OwnCertificate, is_wildcard
from .sections import (
    Check,
)
from .workload_fields import WorkloadFields

_USUAL_RUNS, _PARALLEL_RUNS = Runs(), 10

# Changing one of these restarts replicas, and so does `checking`. Any other field takes effect in place.
_TEMPLATE_FIELDS = {
    *("command", "image", "args", "env", "resources", "limits", "ports", "workdir", "user", "shm_size"),
    *("volumes", "mounts", "artifacts", "files", "secrets", "connect", "container", "scratch"),
}


@lru_cache(maxsize=2**14)
def _digest_of_env(entries: tuple[tuple[str, str], ...]) -> str:
    return hashlib.sha256(json.dumps(sorted(entries)).encode()).hexdigest()[:8]


class WorkloadTraits(WorkloadFields):
    def port_named(self, name: str | None) -> str:
        """A check or a route may leave its port out if there is only one, or one called `http`."""
        return name or (next(iter(self.ports)) if len(self.ports) == 1 else "http")

    @property
    def id(self) -> str:
        return f"{self.tenant}/{self.name}"

    @property
    def runs_to_completion(self) -> bool:
        """Its replicas end by themselves, and are left to finish rather than replaced."""
        return self.type == "batch"

    @property
    def on_every_node(self) -> bool:
        """Its slots are the names of the nodes."""
        return self.type == "system"

    @property
    def keeps_a_count(self) -> bool:
        """So many replicas are to run at all times, on whichever nodes."""
        return self.type == "service"

    @property
    def on_demand(self) -> bool:
        """Applying it starts nothing: it runs when it is dispatched, or on its schedule."""
        return self.parameters is not None or self.schedule is not None

    @property
    def rightsized(self) -> Ranges:
        """The resources whose bookings follow usage."""
        return self.rightsize.ranges(self.limits, self.autoscale) if self.rightsize else {}

    @property
    def run_rules(self) -> Runs:
        return self.runs or _USUAL_RUNS

    @property
    def max_parallel_runs(self) -> int:
        overlaps = self.schedule.overlap == "allow" if self.schedule else self.parameters is not None
        return self.run_rules.max_parallel or (_PARALLEL_RUNS if overlaps and not self.pins else 1)

    @property
    def stays_on_its_node(self) -> bool:
        return self.on_every_node or self.move == "never"

    @property
    def count(self) -> int:
        """How many replicas the document asks for. A system workload's count follows the nodes instead."""
        if self.slots is not None:
            return len(self.slots)
        if self.autoscale:
            return self.autoscale.clamp(self.replicas or 0)
        return 1 if self.replicas is None else self.replicas

    @property
    def move(self) -> str:
        if self.disruption.move or self.runs_to_completion:
            return self.disruption.move or "never"
        return "stop-first" if self.pins or self.gang else "start-first"

    @property
    def pins(self) -> bool:
        """Whether the document keeps data on its slots' nodes. Its image may too: see queries.volumes."""
        return bool(self.volumes) or any(mount.pins for mount in self.mounts)

    @property
    def data_group(self) -> str | None:
        """The group with which it shares volumes or mounts, and so a node."""
        if not (self.volumes or self.mounts):
            return None
        places: list[VolumeSpec | Mount] = [*self.volumes.values(), *self.mounts]
        return next((place.group for place in places if place.group), None)

    @property
    def own_volumes(self) -> dict[str, VolumeSpec]:
        """Those that each slot has for itself."""
        return {name: volume for name, volume in self.volumes.items() if not volume.group}

    @property
    def group_volumes(self) -> dict[str, VolumeSpec]:
        return {name: volume for name, volume in self.volumes.items() if volume.group}

    @property
    def has_own_data(self) -> bool:
        """Whether the document pins its slots by more than its group's data."""
        if not (self.volumes or self.mounts):
            return False
        return bool(self.own_volumes) or any(mount.pins and not mount.group for mount in self.mounts)

    @property
    def stops_first(self) -> bool:
        return self.pins or self.move == "stop-first"

    @property
    def checks(self) -> dict[str, Check]:
        """Those that it has, by their fields."""
        return {field: check for field, check in (("health", self.health), ("ready", self.ready)) if check}

    @property
    def route_host(self) -> str:
        """The Host of an HTTP check that gives none."""
        host = next((route.host for route in self.routes if route.host), "")
        return "www" + host[1:] if is_wildcard(host) else host

    @property
    def needs_proxy(self) -> bool:
        """It can run only on a node that has one."""
        return bool(self.connect or self.private_ports)

    @property
    def private_ports(self) -> list[str]:
        return [name for name, port in self.ports.items() if port.private]

    @property
    def wakes(self) -> bool:
        """A request or a connection that finds no replica has one started."""
        return bool(self.autoscale and self.autoscale.requests)

    @property
    def checking(self) -> dict[str, Check]:
        """Its checks with what they leave to other fields filled in. A change to it is rolled out."""
        return {
            field: check.model_copy(
                update={"port": self.port_named(check.port), "host": check.host or self.route_host}
            )
            if check.http
            else check
            for field, check in self.checks.items()
        }

    @property
    def secret_uses(self) -> dict[str, SecretUse]:
        """By variable."""
        return {
            variable: SecretUse.model_construct(secret=use) if isinstance(use, str) else use
            for variable, use in self.secrets.items()
        }

    @property
    def secret_files(self) -> dict[str, str]:
        """By variable, the file's place."""
        return {variable: use.file for variable, use in self.secret_uses.items() if use.file}

    @property
    def kept_from_arguments(self) -> set[str]:
        """The variables of `secrets` that no command line may hold."""
        return {variable for variable, use in self.secret_uses.items() if not (use.file or use.in_arguments)}

    @property
    def replicas_secrets(self) -> set[str]:
        return {use.secret for use in self.secret_uses.values()}

    @property
    def rolling_secrets(self) -> set[str]:
        """Those whose change replaces its replicas. A batch replica runs to its end."""
        rolling = {use.secret for use in self.secret_uses.values() if use.on_change == "roll"}
        return set() if self.runs_to_completion else rolling

    @property
    def route_secrets(self) -> dict[str, str]:
        """By their places in the document. Only the edges get them."""
        return {
            f"routes[{number}].tls.{field}": name
            for number, route in enumerate(self.routes)
            if isinstance(route.tls, OwnCertificate)
            for field, name in route.tls
        }

    @property
    def secrets_needed(self) -> set[str]:
        for_backups = self.backup.secret_names if self.backup else ()
        return {*self.secret_names, *self.route_secrets.values(), *for_backups}

    @property
    def secret_names(self) -> set[str]:
        """Those that its replicas' nodes get."""
        return {*self.replicas_secrets, *filter(None, [self.registry_login])}

    def own_env(self, slot: str) -> dict[str, str]:
        """What the slot adds to `env`."""
        return self.slots[slot].env if isinstance(self.slots, dict) and slot in self.slots else {}

    def with_own_env(self, digest: str, slot: str) -> str:
        """The digest of one slot's template, so that a change to its `env` replaces it alone."""
        return f"{digest}+{_digest_of_env(tuple(env.items()))}" if (env := self.own_env(slot)) else digest

    @property
    def on_lost(self) -> str:
        waits = self.pins if self.gang else self.stops_first
        return self.disruption.on_lost or ("wait" if waits else "replace")

    def template_digest(self) -> str:
        """Equal for two specs whose replicas are interchangeable.

        Unset fields are left out, so a release that adds a field restarts nothing.
        """
        template = self.model_dump(mode="json", include=_TEMPLATE_FIELDS, exclude_defaults=True)
        if self.secrets:
            # `on_change` makes no difference to a replica.
            uses = self.secret_uses.items()
            template["secrets"] = {
                name: [use.secret, use.file, *{use.mode} - {"0400"}] if use.file else use.secret
                for name, use in uses
            }
            if shown := sorted(name for name, use in uses if use.in_arguments):
                template["secrets in arguments"] = shown
        return hashlib.sha256(json.dumps(template, sort_keys=True).encode()).hexdigest()[:12]
