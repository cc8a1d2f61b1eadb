"""The agent: runs and measures what its node is assigned.

`control/link.py` talks to the bus, `tasks/roster.py` decides what an assignment means, `tasks/machine.py`
decides each task's life, and `tasks/collector.py` clears what tasks leave.
"""

import asyncio
import logging
import os
import signal
from importlib.metadata import version

from trimtab.model.errors import BadInput, reported_as
from trimtab.model.messages import NodeFacts
from trimtab.model.names import check_name
from trimtab.model.settings import AgentSettings, Settings
from trimtab.model.tokens import JoinToken
from trimtab.runtime.process import run_together
from trimtab.runtime.tracing import Tracing

from .cgroups.home import claim_cgroup
from .control import claim
from .control.facts import declared_labels, declared_resources, machine_capacity
from .control.link import Link
from .control.stats import Sampler
from .drivers.process.host import Host
from .drivers.process.launch import prepare_to_be_a_parent
from .engine.connection import Engine, engine_socket
from .environment.gpus import VISIBLE, find_cards
from .isolation.tenancy import Tenancy
from .logs.export_switch import log_export
from .logs.library import Held
from .network.proxy.identity import node_key
from .network.proxy.program import find_haproxy
from .network.proxy.upkeep import Proxy
from .prerequisites import insist_on_prerequisites
from .state import Folder
from .storage.transfers.duty import find_programs
from .system import oom
from .system.process_discovery import ProcessFinder
from .system.procfs import hide_argument
from .tasks.cgroup_upkeep import follow_rebookings, keep_booked, take_in
from .tasks.logger_handover import renew_loggers
from .tasks.node import Node

log = logging.getLogger(__name__)


def _proxy(folder: Folder, agent: AgentSettings, facts: NodeFacts, host: Host) -> Proxy | None:
    try:
        program = find_haproxy()
    except OSError as error:
        if agent.edge:
            raise BadInput(f"--edge needs HAProxy, and {error}") from None
        log.warning("this node takes no work with `connect` or a private port, because %s", error)
        return None
    with reported_as(BadInput, f"cannot keep the proxy's state in {folder.path}"):
        return Proxy(program, folder, agent, facts, host.shell_entrances)


async def serve(settings: Settings) -> None:
    """Cancelling it leaves the workloads running. SIGUSR1 ends them too, until the next start."""
    settings = await claim.resolve(settings)
    shutdown = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, shutdown.set)
    prepare_to_be_a_parent()

    agent = settings.agent
    if agent.name is None or agent.dir is None:
        raise BadInput("an agent needs --name and --dir (the settings agent.name and agent.dir)")
    with reported_as(BadInput, "--name", ValueError):
        check_name(agent.name)
    insist_on_prerequisites(agent)
    resources, labels = declared_resources(agent.resources), declared_labels(agent.labels)
    cards = find_cards(resources, os.environ.get(VISIBLE))
    token = JoinToken.decode(agent.join) if agent.join else None
    if agent.join:
        try:
            hide_argument(agent.join)
        except OSError as error:
            log.warning("other users may see the join token in the list of processes: %s", error)
    socket = engine_socket(agent.docker)
    tenancy = Tenancy(agent, socket)
    folder = Folder(agent.dir, agent.name)
    if not folder.joined and token is None:
        folder.close()
        why = folder.damage if folder.damaged else f"node {agent.name} has not joined"
        raise BadInput(f"{why}: give --join, with a token from `trimtab node token`")
    if folder.damaged:
        log.warning("%s; joining again, and keeping what runs", folder.damage)

    if tenancy.shared_user:
        tenancy.admit(tenancy.shared_user, folder)
    if fault := tenancy.means.fault:
        log.warning("this node takes only work that an admin applied, because %s", fault)
    oom.spare(os.getpid())
    home = claim_cgroup(folder.path) if agent.cgroups else None
    facts = NodeFacts(
        capacity=machine_capacity(folder.path) | cards.resources | resources,
        labels=cards.labels | labels,
        address=agent.address or "",
        agent_version=version("trimtab"),
        isolation_fault=tenancy.means.fault,
        features=home.features if home else [],
    )
    facts.features += [*tenancy.features, *find_programs()]
    with reported_as(BadInput, f"cannot keep the node's key in {folder.path}"):
        facts.proxy_key = node_key(folder).public_pem
    if not agent.processes:
        facts.features.append("containers-only")
    tracing = Tracing("agent", folder.identity.name)
    engine = Engine(socket, folder, facts, agent, cards)
    host = Host(
        agent.name, None, ProcessFinder(agent.name), agent, tenancy, folder, lambda: facts.address, cards
    )
    if home:
        host.cgroup, host.shell_entrances, host.expect_task = home.group, home.shell_entrances, home.expect
        engine.parents |= home.container_parents
    proxy = _proxy(folder, agent, facts, host)
    node = Node(folder, host, engine, tracing, facts, proxy)
    export = log_export(
        folder.path,
        agent.name,
        node.library,
        lambda: [Held(task.home, task.record, node.has_ended(task)) for task in node.tasks.values()],
    )
    try:
        await engine.look()
        node.recover()
        if export:
            await export.begin()
        if home:
            take_in(home, host, node)
        sampler = Sampler(node, is_slice=bool(resources))

        async def work() -> None:
            await run_together(
                shutdown.wait(),
                node.follow(),
                node.collector.run(),
                node.keeper.run(),
                engine.watch(node.outbox.want_full_report),
                Link(node, sampler, facts, settings.nats.url, token).run(),
                sampler.measure_disk(),
                follow_rebookings(node),
                *([keep_booked(home, node)] if home else []),
                renew_loggers(node.unfinished(), host),
            )
            if shutdown.is_set():
                await node.suspend()

        # Connections outlast the rest, since a replica needs its neighbours to finish the job in hand.
        await run_together(
            work(),
            node.stamper.run(),
            node.neighbours.run(),
            node.keep_ports_closed(),
            *([proxy.run()] if proxy else []),
            *([export.run()] if export else []),
        )
        if export:
            await export.finish()
        await node.firewall.release()
        if not shutdown.is_set():
            folder.forget_cluster()
            await asyncio.to_thread(node.forget_logs)
            log.warning(
                "node %s was removed from the cluster; to come back it needs a join token", agent.name
            )
        await node.neighbours.release()
    finally:
        await node.detach()
        await engine.close()
        if export:
            await export.close()
        if home:
            home.remove()
        tracing.close()
        folder.close()
