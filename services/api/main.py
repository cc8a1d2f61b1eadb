"""The api service: what users want, and what they see. Any number of copies may run, so it takes no lease."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn
from fastapi import FastAPI

from trimtab.model.errors import BadInput, TrimtabError, reported_as
from trimtab.model.hosts import host_and_port, is_loopback
from trimtab.model.settings import Settings
from trimtab.runtime.process import run_together, wait_for_event
from trimtab.runtime.service import Runtime, run_service
from trimtab.runtime.tls import CertificateFiles, ca_certificate, ca_file, why_untrusted
from trimtab.system.ticks import to_next_tick

from . import dashboard
from .admission.sealing import keep_sealed
from .advice.desk import Desk
from .cluster import Cluster
from .http import openapi
from .http.connections import Connections, connection_limit
from .http.errors import answer_failures
from .http.gate import Gate
from .metrics import route as metrics
from .routes import (
    advice,
    allocations,
    audit,
    collection,
    discovery,
    doctor,
    events,
    exec,
    frameworks,
    joining,
    listings,
    nodes,
    pools,
    previews,
    rebalancing,
    recovery,
    rollouts,
    runs,
    secrets,
    services,
    snapshot,
    subscribers,
    tenants,
    tokenless,
    tokens,
    transfers,
    usage,
    volumes,
    why,
    workloads,
)
from .routes.logs import access as access_log
from .vitals import copies

_ROUTED = (
    runs,
    services,
    openapi,
    tenants,
    frameworks,
    listings,
    workloads,
    previews,
    rollouts,
    allocations,
    access_log,
    exec,
    collection,
    nodes,
    volumes,
    transfers,
    pools,
    joining,
    events,
    why,
    usage,
    advice,
    audit,
    doctor,
    tokens,
    secrets,
    subscribers,
    discovery,
    rebalancing,
    snapshot,
    recovery,
    dashboard,
)


def routed_app() -> FastAPI:
    app = FastAPI(title="Trimtab", docs_url=None, redoc_url=None, openapi_url=None, redirect_slashes=False)
    for module in _ROUTED:
        app.include_router(module.router, prefix="/v1")
    app.include_router(tokenless.router)
    app.include_router(metrics.router)
    return app


def build_app(cluster: Cluster) -> FastAPI:
    app = routed_app()
    app.state.cluster, app.state.ca = cluster, ca_certificate(cluster.runtime.settings)
    app.state.services, app.state.exporter = copies.Services(cluster.runtime), metrics.Exporter()
    app.state.advice = Desk(cluster)
    answer_failures(app)
    app.add_middleware(Gate, cluster=cluster)
    app.add_middleware(dashboard.Assets)
    return app


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.ended = asyncio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own looks ten times a second whether to end. Tick 0 renews the Date header."""
        await self.on_tick(0)
        while not await wait_for_event(self.ended, to_next_tick(1)):
            await self.on_tick(0)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process handles signals itself, by cancelling `serve`."""
        yield


def _listen(host: str, port: int) -> socket.socket:
    with reported_as(TrimtabError, f"the api cannot listen on {host_and_port(host, port)}"):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096, dualstack_ipv6=host == "::")


async def _answer_requests(runtime: Runtime) -> None:
    cluster = Cluster(runtime)
    await runtime.watch_traffic(cluster.receive_traffic)
    app = build_app(cluster)
    await app.state.services.listen()
    tls = runtime.settings.tls
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=1,
        ssl_certfile=tls.cert,
        ssl_keyfile=tls.key,
    )
    config.load()
    server = _Server(config)
    connections = Connections(config, server.server_state, connection_limit())
    with _listen(runtime.settings.api.host, runtime.settings.api.port) as listener:
        # It is given no socket, since `connections` accepts for it.
        serving = asyncio.ensure_future(server.serve([]))
        try:
            await run_together(
                asyncio.shield(serving),
                connections.run(listener),
                app.state.exporter.count(runtime),
                keep_sealed(runtime),
                runtime.watch_stats(lambda samples: cluster.receive(*samples)),
                cluster.pollers.run(),
                app.state.services.events.run(),
            )
        finally:
            listener.close()
            cluster.close()
            server.ended.set()
            await serving


def _check_tls(settings: Settings) -> None:
    tls, host = settings.tls, settings.api.host
    if tls.cert and tls.key:
        # Join tokens name the CA, so with the wrong one no node could join.
        if why := why_untrusted(CertificateFiles(tls.cert, tls.key), ca := ca_file(settings), None):
            raise BadInput(f"setting tls.cert: {tls.cert} is not valid under the CA {ca} (tls.ca): {why}")
    elif not is_loopback(host):
        raise BadInput(
            f"the api will not listen on {host!r} (api.host) without TLS, since tokens would travel "
            "in clear: set tls.cert and tls.key, or use `trimtab server`, which makes them"
        )


async def serve(settings: Settings) -> None:
    _check_tls(settings)
    await run_service("api", settings, _answer_requests)
