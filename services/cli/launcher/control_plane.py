"""Redis, NATS and the control services, as children on this machine."""

import asyncio
import os
import signal
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

from trimtab.host.child import Child, Launch, eventually, trimtab_launch
from trimtab.host.console import say, warn
from trimtab.host.folder import Addresses, DamagedAddresses, read_addresses, write_addresses
from trimtab.model.errors import BadInput, Conflict, TrimtabError
from trimtab.model.hosts import host_and_port, is_wildcard
from trimtab.model.settings import ApiSettings
from trimtab.runtime.entry_points import CONTROL_PLANE
from trimtab.runtime.keys import ClusterKeys
from trimtab.runtime.process import BEAT_FILE

from .hang_detection import probe_nats, probe_redis, probe_service
from .options import Options
from .ports import LOOPBACK, accepts_connections, free_port, is_held_by, why_taken
from .prefork import Preforked
from .servers import configure_nats, configure_redis
from .supervisor import Supervisor

_USUAL_PORTS = {"api": ApiSettings().port, "nats": 7422, "edge": 7480}
_PORT_OPTIONS = {"api": "--port", "nats": "--bus-port", "edge": "--edge-port"}
_CHECK_CERTIFICATE_S = 60.0
_CURES = {
    "redis": "If one of its files is damaged, put it back, or run `trimtab restore BACKUP --dir` here",
    "nats": "If one of its files is damaged, remove it: what NATS keeps is made again from the ledger",
}


class ControlPlane:
    def __init__(self, options: Options) -> None:
        self._options, self._folder, self._exposure = options, options.folder, options.exposure
        self.keys = ClusterKeys.create(self._folder / "keys", warn)
        self.servers = {name: Child(self._folder, name) for name in ("redis", "nats")}
        self.services = {name: Child(self._folder, name) for name in CONTROL_PLANE}
        self._listen = self._exposure.listen if self._exposure else LOOPBACK
        self._host = self._exposure.local_host if self._exposure else LOOPBACK
        self._certificate = b""
        self._ports = self._earlier_ports()

    def _earlier_ports(self) -> dict[str, int]:
        try:
            earlier = read_addresses(self._folder)
        except DamagedAddresses as error:
            if self._exposure and None in (self._options.port, self._options.bus_port):
                raise BadInput(
                    f"{error.path} is damaged, and held the ports that nodes and logins know: give them "
                    f"as --port and --bus-port, or remove it if they are {_USUAL_PORTS['api']} and "
                    f"{_USUAL_PORTS['nats']}"
                ) from None
            warn(f"{error.path} is damaged; writing a new one")
            return {}
        return dict(earlier.ports) if earlier else {}

    @property
    def url(self) -> str:
        return self._url("api", self._host)

    @property
    def nats_url(self) -> str:
        return self._url("nats", self._host)

    @property
    def edge_port(self) -> int | None:
        return self._ports.get("edge")

    @property
    def ca_file(self) -> Path | None:
        if not self._exposure:
            return None
        return self._exposure.own.ca if self._exposure.own else self.keys.ca_file

    def advertised(self, name: str) -> list[str]:
        """The URLs of `api` or `nats` for other machines."""
        return [self._url(name, host) for host in (self._exposure.advertised if self._exposure else ())]

    def _url(self, name: str, host: str) -> str:
        schemes = {"api": "https", "nats": "tls"} if self._exposure else {"api": "http", "nats": "nats"}
        return f"{schemes[name]}://{host_and_port(host, self._ports[name])}"

    def _fixed_ports(self) -> dict[str, int]:
        """Those that were asked for. A server's never move unasked, since other machines know them."""
        asked = {"api": self._options.port, "nats": self._options.bus_port}
        for name, port in asked.items():
            if port is None and self._exposure:
                asked[name] = self._ports.get(name, _USUAL_PORTS[name])
        asked["edge"] = self._options.edge_port
        return {name: port for name, port in asked.items() if port}

    def _is_left_over(self, name: str, port: int | None) -> bool:
        """Whether a killed run holds the port. Its children give theirs up, and its proxy is taken over."""
        if port is None or port != self._ports.get(name):
            return False
        if name == "edge":
            return is_held_by("haproxy", port) and Child(self._folder, self._options.nodes[0]).recorded
        return (self.servers | self.services)[name].alive

    def check_ports(self) -> None:
        """Refuses a port that something else holds."""
        fixed = self._fixed_ports()
        for one, other in combinations(fixed, 2):
            if fixed[one] == fixed[other]:
                raise BadInput(
                    f"{_PORT_OPTIONS[one]} and {_PORT_OPTIONS[other]} cannot share port {fixed[one]}"
                )
        if self._exposure and (why := why_taken(0, self._listen)):
            raise BadInput(f"--listen: cannot listen on {self._listen}: {why}")
        for name, port in fixed.items():
            if self._is_left_over(name, port):
                continue
            if why := why_taken(port, self._listen):
                option = _PORT_OPTIONS[name]
                raise Conflict(
                    f"cannot listen on port {port}: {why}; choose another with {option}, or 0 for any"
                )

    def choose_ports(self) -> None:
        """Agents and clients remember addresses, so each port stays as it was if it can."""
        chosen = self._fixed_ports()
        preferred = ({"api": _USUAL_PORTS["api"]} if self._options.port is None else {}) | self._ports
        for name, host in {"api": self._listen, "nats": self._listen, "redis": LOOPBACK}.items():
            if name not in chosen:
                chosen[name] = free_port(preferred.get(name), besides=chosen.values(), host=host)
        if self._options.edge and "edge" not in chosen:
            last = self._ports.get("edge", _USUAL_PORTS["edge"] if self._options.edge_port is None else None)
            kept = last if self._is_left_over("edge", last) else None
            chosen["edge"] = kept or free_port(last, besides=chosen.values())
        self._ports = chosen
        ca = self.ca_file
        if ca and ca.is_relative_to(self._folder):
            ca = ca.relative_to(self._folder)
        write_addresses(self._folder, Addresses(self.url, chosen, str(ca) if ca else None))

    async def start_servers(self, supervisor: Supervisor) -> None:
        folder, ports, tls = self._folder, self._ports, None
        if self._exposure:
            self._certificate = self._exposure.current_certificate(folder, self.keys)
            tls = self._exposure.files(folder)
        commands = {
            "redis": configure_redis(folder / "redis", ports["redis"], self.keys),
            "nats": configure_nats(folder / "nats", ports["nats"], self.keys, self._listen, tls),
        }
        # A burst leaves NATS with as much garbage as this allows, and Go is slow to give memory back.
        environment = {"GOGC": "50", **os.environ}
        probes = {
            "redis": partial(probe_redis, ports["redis"]),
            "nats": partial(
                probe_nats, self.nats_url, self.keys.service_credentials, self.ca_file, folder / "nats"
            ),
        }
        for name, command in commands.items():
            launch = Launch(command, folder / name, environment, _CURES[name])
            supervisor.start(self.servers[name], launch, probe=probes[name])
        bus_host = LOOPBACK if is_wildcard(self._listen) else self._listen
        await eventually(
            lambda: accepts_connections(ports["redis"]) and accepts_connections(ports["nats"], bus_host)
        )

    def start_service(self, supervisor: Supervisor, name: str, spare: Preforked) -> None:
        settings = {
            **self._options.settings,
            "cluster.keys": str(self.keys.folder),
            "redis.url": f"redis://{LOOPBACK}:{self._ports['redis']}",
            "nats.url": self.nats_url,
            "nats.disk": str(self._folder / "nats"),
            "api.port": str(self._ports["api"]),
        }
        if self._exposure:
            files = self._exposure.files(self._folder)
            settings |= {
                "api.host": self._listen,
                "api.advertise": ",".join(self.advertised("api")),
                "nats.advertise": ",".join(self.advertised("nats")),
                "tls.cert": str(files.cert),
                "tls.key": str(files.key),
                "tls.ca": str(self.ca_file),
            }
        if name == "scaler":
            pools = {"scaler.pools_dir": str(self._options.pools_dir), "scaler.local_api": self.url}
            for_agents = self._options.agent_settings
            settings = for_agents | settings | pools | {"agent.hide": for_agents["agent.hide"]}
        launch = trimtab_launch(self._folder, ["serve", name], settings)
        beat_file = self._folder / "run" / f"{name}.beat"
        launch = replace(launch, environment={**launch.environment, BEAT_FILE: str(beat_file)})
        probe = partial(probe_service, beat_file)
        supervisor.start(self.services[name], launch, spare=spare, probe=probe, takes_lease=name != "api")

    async def keep_certificate_current(self) -> None:
        """Never returns."""
        while True:
            await asyncio.sleep(_CHECK_CERTIFICATE_S)
            await self.follow_certificate()

    async def follow_certificate(self) -> None:
        """Stops what presents an outdated certificate, for the supervisor to start again."""
        if not self._exposure:
            return
        try:
            current = self._exposure.current_certificate(self._folder, self.keys)
        except (TrimtabError, OSError) as error:
            warn(f"keeping the certificate in use: {error}")
            return
        if current != self._certificate:
            self._certificate = current
            say("the certificate was renewed, so NATS and the api restart")
            for child in (self.servers["nats"], self.services["api"]):
                child.send(signal.SIGTERM)

    async def stop_services(self) -> None:
        await _stop(self.services)

    async def stop_servers(self) -> None:
        await _stop(self.servers)


async def _stop(children: Mapping[str, Child]) -> None:
    await asyncio.gather(*(child.stop() for child in children.values()))
    for child in children.values():
        child.forget()
