"""What a calm cluster's proxies must hold, and trials of what it does for a visitor and with a release."""

from tests.faults.soak.proxy import workload_of
from tests.faults.soak.traffic_rules import GOOD_STAYS
from tests.faults.soak.violations import require, within
from trimtab.model.messages import Assignment
from trimtab.model.spec.neighbours import services_of
from trimtab_services.registrar.proxies.orders import ProxyOrders
from trimtab_services.registrar.proxies.targets import peer_name

IN_STEP = "every proxy has the ready replicas"
REFUSED = "proxies refuse removed nodes, and only those"
WAKES = "a held request wakes its workload"
STAYS_AWAKE = "an open connection keeps a workload awake"
SLEEPS = "an idle workload sleeps"
BAD_GOES = "a bad version is rolled back"
PROMPT = "a replica stops once the proxies confirm"

_WAKES_WITHIN_S = 6
# Longer than a report takes to go stale, and `down_after` on top of that.
_STAYS_OPEN_S = 13
_SLEEPS_WITHIN_S = 16
_OUTAGE_S = 4
_VERDICT_WITHIN_S = 20
_CONFIRMED_WITHIN_S = 2.5


def check_proxies(cluster):
    view = cluster.rules.view
    afresh = ProxyOrders(view, cluster.settings)
    removed = {peer_name(key) for key in view.revocations.keys() - view.node_keys.keys()}
    for name, agent in cluster.agents.items():
        if not (has := agent.proxy.assignment):
            continue
        for service, replicas in agent.proxy.entrances().items():
            _check_targets(cluster, name, service, replicas.targets)
        for spec in (held.process.spec for held in agent.tasks.values() if held.alive):
            for service in services_of(spec).values():
                require(service.key in has.neighbours, IN_STEP, f"{name} is not told of {service.key}")
        if has.mesh and has.mesh.listens:
            require(set(has.mesh.refused) == removed, REFUSED, f"{name} refuses {has.mesh.refused}")
        # No change may have gone untold.
        due = Assignment(position=view.position, heartbeat_s=1, stats_s=1, templates=has.templates)
        afresh.add_to(due, name, agent.wall_clock)
        # A node goes on listening where a workload once woke, which a new registrar does not know.
        listens_on = has.mesh and has.mesh.listens and not (due.mesh and due.mesh.listens)
        for part in ("neighbours", "edge") if listens_on else ("neighbours", "edge", "mesh"):
            got, wanted = getattr(has, part), getattr(due, part)
            require(got == wanted, IN_STEP, f"{name} has {got}, and a new registrar would send {wanted}")


def _check_targets(cluster, node, service, targets):
    cluster.tally["services found in step"] += 1
    running = [each for each in cluster.rules.running if each.spec.id == workload_of(service)]
    ready = {
        held.record.task.id
        for p in running
        for held in cluster.agents[p.node].tasks.values()
        if held.process is p
    }
    listed = {target.allocation for target in targets}
    require(listed == ready, IN_STEP, f"{node} has {sorted(listed)} for {service}, not {sorted(ready)}")


def _roll_out(cluster, client, spec, rule):
    view, name = cluster.rules.view, spec.name

    def is_out():
        client.make_possible()
        workload = view.workloads.get(spec.id)
        return workload and workload.spec == spec and not workload.rollout

    require(
        within(cluster, _VERDICT_WITHIN_S, is_out), rule, f"{spec.command[0]} of {name} is not rolled out"
    )


def a_visitor_wakes_a_workload(cluster, client):
    """While the visitor stays, the scaler may restart, or the agent that reports the visit be paused."""
    view, chance, name = cluster.rules.view, cluster.chance, "default/napper"

    def entrances():
        every = ((agent, service) for agent in cluster.agents.values() for service in agent.proxy.entrances())
        return [(agent, service) for agent, service in every if workload_of(service) == name]

    def is_asleep():
        return not any(process.spec.id == name for process in cluster.rules.running)

    if name not in view.workloads or not entrances():
        _roll_out(cluster, client, client.release("napper"), GOOD_STAYS)
        require(within(cluster, _SLEEPS_WITHIN_S, is_asleep), SLEEPS, "it stays awake after its rollout")
    agent, service = chance.choice(entrances())
    visit = agent.proxy.connect(service, _WAKES_WITHIN_S + _STAYS_OPEN_S + 1)
    require(within(cluster, _WAKES_WITHIN_S, lambda: visit.allocation), WAKES, f"{agent.name} still holds it")
    if (roll := chance.random()) < 0.3:
        for copy in (copy for copy in cluster.policies if copy.service == "scaler"):
            copy.kill()
            copy.start()
    elif roll < 0.6:
        agent.pause()
        cluster.timeline.after(3, agent.resume)
    slept = within(cluster, _STAYS_OPEN_S, lambda: not view.workloads[name].replicas)
    require(not slept, STAYS_AWAKE, f"{agent.name} has a connection to it")
    agent.proxy.close(visit)
    require(within(cluster, _SLEEPS_WITHIN_S, is_asleep), SLEEPS, "it stays awake after its last visitor")


def a_bad_release_follows_a_good_one(cluster, client):
    view, withdrawn_at = cluster.rules.view, cluster.rules.traffic.withdrawn_at
    # Replicas that were not routed have the fixed wait.
    routed = [a.id for a in view.live_of["default/site"] if view.spec_of(a).routes]

    def note_delay(old, new):
        # A caller's node that has lost its HAProxy cannot confirm, so the whole wait is right.
        callers = (a.node for a in view.live_on.all() if view.spec_of(a).connect)
        if not all("proxy" in view.nodes[node].features for node in callers):
            return
        if getattr(new, "id", None) in routed and new.finished and not old.finished and new.withdrawn:
            took_s = cluster.timeline.now - withdrawn_at[new.id]
            require(took_s < _CONFIRMED_WITHIN_S, PROMPT, f"{new.id} took {took_s:.1f} s")

    view.listeners.append(note_delay)
    # Its canary shares an outage with the old version.
    spec = client.release("site", canary=1)
    cluster.set_database(down=True)
    cluster.timeline.run_for(_OUTAGE_S)
    cluster.set_database(down=False)
    _roll_out(cluster, client, spec, GOOD_STAYS)
    # A version that has only ever failed would excuse the next.
    cluster.timeline.run_for(_OUTAGE_S)
    good, bad = view.workloads["default/site"], client.release("site", bad=True)

    def is_back():
        now = view.workloads[bad.id]
        return now.version > good.version and now.spec.command == good.spec.command

    require(within(cluster, _VERDICT_WITHIN_S, is_back), BAD_GOES, f"{bad.command[0]} answers 500, and stays")
    view.listeners.remove(note_delay)


KINDS = a_visitor_wakes_a_workload, a_bad_release_follows_a_good_one
