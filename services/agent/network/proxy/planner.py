"""Gathers what a plan needs from outside the assignment: this node's key and ports, and names' addresses."""

import asyncio
import contextlib
import errno
import ipaddress
import logging
import random
import socket
import time
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from trimtab.model.errors import BadInput
from trimtab.model.hosts import host_and_port, is_loopback
from trimtab.model.messages import Assignment, NodeFacts
from trimtab.model.settings import AgentSettings
from trimtab.model.traffic import EDGE, PROXY, USUAL_PROXY_PORT, Edge, Replicas
from trimtab.runtime.secrets import open_on_node

from ...state import Folder, TaskRecord
from .binds import claim, everywhere, probe
from .identity import node_key
from .plan import Bind, Plan, add_local_replicas, backends_for, connect_backends, server_name
from .process import Haproxy

log = logging.getLogger(__name__)

# For agents that share a machine. Below the ports that are booked, and those that the kernel hands out.
_OTHER_PEER_PORTS = range(10_000, 20_000)
_LOOKUP_S, _LOOKUP_AGAIN_S = 2.0, 30.0


class Planner:
    def __init__(self, folder: Folder, settings: AgentSettings, facts: NodeFacts, haproxy: Haproxy) -> None:
        """Adds to the node's facts. Raises BadInput for a port that it was given and cannot have."""
        self._folder, self._haproxy, self.key = folder, haproxy, node_key(folder)
        self._addresses: dict[str, str | None] = {}
        self._looked_up_at_s = 0.0
        # An address that was not given is found later, on the route to the bus.
        bus = next((urlsplit(url).hostname for url in folder.identity.nats_urls), None)
        self._port = self._peer_port(settings, facts.address or bus or "")
        self._publish_on = settings.publish_on
        # A full disk must not keep the agent down. The port is saved again when the proxy is next started.
        with contextlib.suppress(OSError):
            haproxy.remember(port=self._port)
        facts.features.append(PROXY)
        facts.proxy_port = self._port
        self._http = self._edge_binds(settings, settings.http_port, "--http-port")
        self._https = self._edge_binds(settings, settings.https_port, "--https-port")
        if settings.edge:
            facts.features.append(EDGE)
            facts.edge_ports = {"http": settings.http_port}
            if settings.https_port:
                facts.edge_ports["https"] = settings.https_port

    def _fault(self, bind: Bind) -> OSError | None:
        try:
            if all(held.port != bind.port for held in self._haproxy.binds):
                probe(bind)
        except OSError as error:
            return error
        return None

    def _take(self, port: int) -> OSError | None:
        if fault := self._fault(Bind("0.0.0.0", port)):
            return fault
        try:
            self._claim = claim(port)
        except OSError as error:
            return None if any(held.port == port for held in self._haproxy.binds) else error
        return None

    def _peer_port(self, settings: AgentSettings, address: str) -> int:
        if port := settings.proxy_port:
            if fault := self._take(port):
                raise BadInput(f"setting agent.proxy_port: cannot listen on port {port}: {fault.strerror}")
            return port
        # The usual one is for a node that other machines reach, perhaps through a firewall.
        usual = [] if is_loopback(address) else [USUAL_PROXY_PORT]
        ports = [*filter(None, [self._haproxy.port]), *usual, *random.sample(_OTHER_PEER_PORTS, 32)]
        return next((port for port in ports if not self._take(port)), ports[0])

    def _edge_binds(self, settings: AgentSettings, port: int, option: str) -> list[Bind]:
        if not (settings.edge and port):
            return []
        hosts = settings.edge_host
        binds = [Bind(host, port) for host in hosts.split(",")] if hosts else everywhere(port)
        for bind in binds:
            if fault := self._fault(bind):
                cure = "; run the agent as root, or give a port above 1023" * (fault.errno == errno.EACCES)
                place = host_and_port(bind.host, port)
                raise BadInput(f"{option}: cannot listen on {place}: {fault.strerror}{cure}")
        return binds

    @property
    def is_stale(self) -> bool:
        return bool(self._addresses) and time.monotonic() - self._looked_up_at_s > _LOOKUP_AGAIN_S

    async def plan(
        self,
        assignment: Assignment | None,
        records: Iterable[TaskRecord],
        doors: Mapping[str, list[Bind]],
        neighbours: Mapping[str, Replicas],
    ) -> Plan:
        mesh = assignment.mesh if assignment else None
        mesh = mesh if mesh and self.key.is_in(mesh.certificate) else None
        plan = Plan(backends=connect_backends(doors, neighbours, mesh), mesh=mesh)
        if assignment:
            plan.revision, plan.edge = assignment.position.revision, assignment.edge
            plan.backends |= backends_for(assignment, mesh)
        if plan.edge:
            plan.certificates = self._opened(plan.edge)
            # HAProxy cannot listen for TLS without a certificate.
            plan.http, plan.https = list(self._http), list(self._https) if plan.certificates else []
        if mesh and mesh.listens:
            add_local_replicas(plan, mesh, records)
        await self._put_addresses_for_names(plan)
        if mesh and mesh.listens and (own := self._address(mesh.address)):
            hosts = self._publish_on or (own if is_loopback(own) else "::" if ":" in own else "0.0.0.0")
            plan.peers = [Bind(host, self._port) for host in hosts.split(",")]
        return plan

    def _opened(self, edge: Edge) -> dict[str, str]:
        opened, seed = {}, self._folder.seed if edge.certificates else ""
        for host, sealed in edge.certificates.items():
            try:
                opened[host] = open_on_node(seed, sealed)
            except ValueError as error:
                log.error("cannot open the certificate of %s: %s", host, error)
        return opened

    def _address(self, host: str) -> str | None:
        """Always an IP address, so whatever a node calls itself stays out of the proxy's text."""
        try:
            return str(ipaddress.ip_address(host.partition("%")[0]))
        except ValueError:
            return self._addresses.get(host)

    async def _put_addresses_for_names(self, plan: Plan) -> None:
        hosts = {target.address for backend in plan.backends.values() for target in backend.servers.values()}
        hosts |= {plan.mesh.address} if plan.mesh else set()
        known, is_stale, self._addresses = self._addresses, self.is_stale, {}
        names = [host for host in hosts if not self._address(host)]
        self._addresses = {name: known.get(name) for name in names}
        if asked := [name for name in names if is_stale or name not in known]:
            await asyncio.gather(*map(self._look_up, asked))
            self._looked_up_at_s = time.monotonic()
        for backend in plan.backends.values():
            for server, target in list(backend.servers.items()):
                if (address := self._address(target.address)) != target.address:
                    del backend.servers[server]
                    if address:
                        moved = target.model_copy(update={"address": address})
                        backend.servers[server_name(moved)] = moved
        plan.local = {label: at for label, host in plan.local.items() if (at := self._address(host))}

    async def _look_up(self, name: str) -> None:
        try:
            async with asyncio.timeout(_LOOKUP_S):
                found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
            self._addresses[name] = self._address(str(min(found, key=lambda each: each[0])[4][0]))
        except (OSError, ValueError) as error:
            log.warning("proxy: cannot look up %r: %s", name, error)
