"""What goes wrong. Each seed draws its own mix, since some bugs show only when other faults are absent."""

from itertools import count

from tests.faults.soak.cluster import CANNOT_ISOLATE
from trimtab.model.spec.levels import DOCUMENT_LEVEL
from trimtab.model.storage import RESTIC, RSYNC

# A record dated ahead holds up whatever waits on it for that long, so this stays within the time to converge.
_FURTHEST_AHEAD_S = 20.0
_FURTHEST_BEHIND_S = 3600.0


class Faults:
    def __init__(self, cluster):
        self._cluster, self._chance = cluster, cluster.chance
        # How to end each fault that is under way, and whom it has struck. Nobody has two at once.
        self._cures, self._struck, self._numbers = {}, set(), count()
        self._raging = self._replaced = False
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("_fault_")]
        self._kinds = self._chance.sample(kinds, self._chance.randint(3, len(kinds)))

    def begin(self):
        cluster, pick = self._cluster, self._chance.choice
        cluster.bus.drops, cluster.bus.repeats = pick((0, 0.03, 0.2)), pick((0, 0.1))
        cluster.bus.delays = pick((0, 0.05, 0.3))
        cluster.lost_replies, cluster.slow_commits = pick((0, 0.03, 0.15)), pick((0, 0.05, 0.3))
        self._raging = True
        self._strike()

    def end(self):
        cluster, self._raging = self._cluster, False
        cluster.bus.drops = cluster.bus.repeats = cluster.bus.delays = 0.0
        cluster.lost_replies = cluster.slow_commits = 0.0
        for program in (*cluster.copies, *cluster.agents.values()):
            program.traps.clear()
        for number in list(self._cures):
            self._cure(number)
        for agent in cluster.agents.values():
            self._upgrade(agent, {"isolation_fault": ""})

    def _upgrade(self, agent, isolation):
        if agent.learn_facts(document_level=DOCUMENT_LEVEL, **isolation):
            agent.reconnected()

    def _strike(self):
        if self._raging:
            self._chance.choice(self._kinds)()
            self._cluster.timeline.after(self._chance.expovariate(0.7), self._strike)

    def _lasting(self, what, victims, longest_s, cure):
        cluster, number, names = self._cluster, next(self._numbers), [victim.name for victim in victims]
        cluster.tally[f"fault: {what}"] += 1
        cluster.say("FAULT", f"{what}: {' '.join(names)}")
        self._struck.update(names)
        self._cures[number] = what, names, cure
        cluster.timeline.after(self._chance.uniform(0.2, longest_s), self._cure, number)

    def _cure(self, number):
        if number in self._cures:
            what, names, cure = self._cures.pop(number)
            self._cluster.say("OVER", f"{what}: {' '.join(names)}")
            self._struck.difference_update(names)
            cure()

    def _spared(self, programs):
        return [program for program in programs if program.up and program.name not in self._struck]

    def _leaders(self):
        return self._some([copy for copy in self._cluster.copies if copy.view])

    def _agents(self):
        return self._some(self._cluster.agents.values())

    def _some(self, programs):
        """One of them, or none."""
        spared = self._spared(programs)
        return [self._chance.choice(spared)] if spared else []

    def _restart(self, agent):
        if self._cluster.agents.get(agent.name) is agent:
            agent.start()

    def _crash(self, copy, what="service crash"):
        if self._spared([copy]):
            copy.kill()
            self._lasting(what, [copy], 6, copy.start)

    def _pause(self, program, what="paused leader"):
        if self._spared([program]):
            program.pause()
            self._lasting(what, [program], 12, program.resume)

    def _fault_crash(self):
        for copy in self._leaders():
            self._crash(copy)

    def _fault_scaler_outage(self):
        """Both copies, so that schedules miss their ticks."""
        for copy in self._spared(copy for copy in self._cluster.policies if copy.service == "scaler"):
            copy.kill()
            self._lasting("outage of the scaler", [copy], 14, copy.start)

    def _fault_crash_in_mid_decision(self):
        for copy in self._leaders():
            copy.traps.append(lambda copy: self._crash(copy, "crash in mid-decision"))

    def _fault_pause_in_mid_decision(self):
        for copy in self._leaders():
            copy.traps.append(self._pause)

    def _fault_stale_view(self):
        for copy in self._leaders():
            copy.stale = True
            self._lasting("stale view", [copy], 10, lambda copy=copy: setattr(copy, "stale", False))

    def _fault_ledger_partition(self):
        copies = self._spared(self._cluster.copies) if self._chance.random() < 0.3 else self._leaders()

        def reach(reaches):
            for copy in copies:
                copy.reaches_ledger = reaches

        reach(False)
        self._lasting("cut off from the ledger", copies, 8, lambda: reach(True))

    def _cut(self, what, programs, longest_s, sides=None):
        bus, names = self._cluster.bus, {program.name for program in programs}
        sides = sides or (bus.mute, bus.deaf)
        for side in sides:
            side.update(names)

        def heal():
            for side in sides:
                side.difference_update(names)
            for program in programs if len(sides) > 1 else ():
                program.reconnected()

        self._lasting(what, programs, longest_s, heal)

    def _fault_service_partition(self):
        self._cut("service cut off from the bus", self._leaders(), 10)

    def _fault_node_partition(self):
        self._cut("node partition", self._agents(), 20)

    def _fault_one_way_partition(self):
        bus = self._cluster.bus
        self._cut("one-way partition", self._agents(), 16, [self._chance.choice((bus.mute, bus.deaf))])

    def _fault_mass_partition(self):
        spared = self._spared(self._cluster.agents.values())
        if len(spared) < 3 or self._chance.random() < 0.5:
            return
        cut = self._chance.sample(spared, self._chance.randint(3, len(spared)))
        self._cut("mass partition", cut, 20)

    def _fault_agent_restart(self):
        for agent in self._agents():
            agent.kill()
            self._lasting("agent restart", [agent], 10, lambda agent=agent: self._restart(agent))

    def _fault_upgrade(self):
        """The new agent may find that it cannot keep tenants apart, or that it now can."""
        for agent in self._agents() if self._cluster.mixed else ():
            if agent.facts.labels:
                agent.kill()
                self._upgrade(agent, self._chance.choice((CANNOT_ISOLATE, {"isolation_fault": ""})))
                self._lasting("agent upgrade", [agent], 3, lambda agent=agent: self._restart(agent))

    def _fault_agent_pause(self):
        for agent in self._agents():
            self._pause(agent, "paused agent")

    def _fault_agent_pause_before_a_start(self):
        for agent in self._agents():
            agent.traps.append(lambda agent: self._pause(agent, "paused agent"))

    def _fault_reboot(self):
        for agent in self._agents():
            agent.power_off()
            self._lasting("reboot", [agent], 14, lambda agent=agent: self._restart(agent))

    def _fault_shutdown(self):
        """The next agent may come before it is over."""
        for agent in self._agents():
            agent.shut_down()
            self._lasting("shutdown", [agent], 6, lambda agent=agent: self._restart(agent))

    def _fault_machine_dies(self):
        """For good. Another takes its place, and in the end the user removes it."""
        for agent in self._agents():
            if not self._replaced and agent.facts.labels:
                self._replaced = True
                self._cluster.tally["fault: machine dies"] += 1
                self._cluster.destroy_machine(agent.name)
                self._cluster.add_machine(f"{agent.name}b", agent.facts.capacity, agent.facts.labels)

    def _fault_process_crash(self):
        for agent in self._agents():
            if alive := [held for held in agent.tasks.values() if held.alive]:
                held = self._chance.choice(alive)
                self._cluster.tally["fault: process crash"] += 1
                agent.end(held.process, 1)

    def _fault_process_hang(self):
        for agent in self._agents():
            if checked := [held for held in agent.tasks.values() if held.alive and held.record.spec.health]:
                held = self._chance.choice(checked)
                held.process.hangs = True
                held.wake()
                self._lasting("process hang", [], 8, lambda hung=held.process: setattr(hung, "hangs", False))

    def _fault_node_trouble(self):
        """Some of its tasks' jobs fail with an error of the node's own."""
        for agent in self._agents():
            agent.is_troubled = True
            self._lasting("node trouble", [], 6, lambda agent=agent: setattr(agent, "is_troubled", False))

    def _fault_database_outage(self):
        cluster = self._cluster
        if not cluster.database_is_down:
            cluster.set_database(down=True)
            self._lasting(
                "outage of the workloads' database", [], 16, lambda: cluster.set_database(down=False)
            )

    def _fault_overload(self):
        cluster = self._cluster
        for agent in self._agents():
            pids = [held.process.pid for held in agent.tasks.values() if held.alive][:2]
            cluster.hot.update(pids)
            self._lasting("overload", [], 30, lambda pids=pids: cluster.hot.difference_update(pids))

    def _fault_clock_jump(self):
        self._jump(self._leaders() + self._agents())

    def _fault_jump_of_the_scalers_clock(self):
        self._jump(self._some(c for c in self._cluster.policies if c.service == "scaler" and c.view))

    def _jump(self, programs):
        ahead, behind = _FURTHEST_AHEAD_S, self._chance.choice((_FURTHEST_AHEAD_S, _FURTHEST_BEHIND_S))
        for program in programs:
            program.skew_s = self._chance.choice((ahead, -behind)) * self._chance.random()
            what = f"clock jump {'forward' if program.skew_s > 0 else 'back'}"
            self._lasting(what, [program], 15, lambda program=program: setattr(program, "skew_s", 0.0))

    def _fault_ledger_clock_jump(self):
        """Leases end early, or late."""
        cluster = self._cluster
        cluster.ledger_skew_s = self._chance.uniform(-4, 4)
        self._lasting("jump of the ledger's clock", [], 8, lambda: setattr(cluster, "ledger_skew_s", 0.0))


class WebFaults(Faults):
    def _restart_with(self, what, agent, setting):
        """The agent restarts with that turned the other way, and after a while again as it was."""

        def turn():
            agent.kill()
            setattr(agent, setting, not getattr(agent, setting))
            agent.learn_facts()
            self._restart(agent)

        turn()
        self._lasting(what, [agent], 12, turn)

    def _fault_haproxy_goes(self):
        for agent in self._agents():
            if agent.has_haproxy:
                self._restart_with("HAProxy is uninstalled", agent, "has_haproxy")

    def _fault_edge_comes_or_goes(self):
        for agent in self._agents():
            if agent.facts.labels:
                self._restart_with("an edge is turned on or off", agent, "is_edge")


class RoomFaults(Faults):
    def begin(self):
        super().begin()
        self._swing()

    def _swing(self):
        cluster = self._cluster
        if self._raging:
            cluster.appetites.swing()
            if self._chance.random() < 0.15:
                self._kill_for_memory(self._chance.randint(1, 3))
            cluster.timeline.after(self._chance.expovariate(0.5), self._swing)

    def _kill_for_memory(self, times, slot=None):
        """At a peak that no sample shows, and perhaps again as soon as it has restarted."""
        cluster = self._cluster
        sized = [
            p for p in cluster.rules.running if cluster.appetites.of(p) and slot in (None, p.uid_and_slot)
        ]
        if self._raging and sized:
            process = self._chance.choice(sized)
            cluster.kill_for_memory(process)
            if times > 1:
                cluster.timeline.after(1.5, self._kill_for_memory, times - 1, process.uid_and_slot)


class DataFaults(Faults):
    def __init__(self, cluster):
        super().__init__(cluster)
        self._kinds += [self._fault_in_a_transfer] * len(self._kinds)

    def end(self):
        self._cluster.rules.data.traps.clear()
        super().end()
        for agent in self._cluster.agents.values():
            agent.programs = [RSYNC, RESTIC]
            self._upgrade(agent, {})

    def _fault_in_a_transfer(self):
        self._cluster.rules.data.traps.append(self._strike_transfer)

    def _strike_transfer(self, transfer):
        """One of its nodes, the evictor or the ledger, just as it has entered a phase."""
        cluster, pick = self._cluster, self._chance.choice
        evictors = [copy for copy in cluster.policies if copy.service == "evictor" and copy.view]
        nodes = [
            cluster.agents[name] for name in (transfer.source, transfer.target) if name in cluster.agents
        ]
        of_nodes = self._fault_agent_restart, self._fault_reboot, self._fault_node_partition
        of_nodes += self._fault_cut_link, self._fault_full_disk
        if self._raging:
            self._agents, self._leaders = lambda: self._some(nodes), lambda: self._some(evictors)
            pick(
                (
                    *of_nodes,
                    *of_nodes,
                    self._fault_crash,
                    self._fault_ledger_partition,
                    self._fault_machine_dies,
                )
            )()
            del self._agents, self._leaders

    def _fault_cut_link(self):
        links = self._cluster.cut_links
        for agent in self._agents():
            links.add(agent.name)
            self._lasting("link between nodes cut", [], 9, lambda name=agent.name: links.discard(name))

    def _fault_full_disk(self):
        for agent in self._agents():
            agent.disk.is_full = True
            self._lasting("full disk", [], 6, lambda disk=agent.disk: setattr(disk, "is_full", False))

    def _fault_repository_outage(self):
        cluster = self._cluster
        cluster.repository_is_down = True
        self._lasting(
            "outage of the repository", [], 8, lambda: setattr(cluster, "repository_is_down", False)
        )
