"""`trimtab up --demo`. It only makes trouble: every decision that it narrates is the services' own."""

import json
import os
import signal
import sys
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from ruamel.yaml import YAML

from trimtab.client import Client
from trimtab.host.child import Child
from trimtab.host.console import say, warn
from trimtab.model.api.listings import AllocationRow, NodeRow
from trimtab.model.errors import TrimtabError

from .narrator import Narrator

_TENANT = "demo"
_EXAMPLES = ("web", "miners", "primes", "site", "small", "large")
# Two miners overload a node, and one does not.
_MINER_SHARE = 0.55
# Of a node's memory: the large replica fits beside no small one, and two small ones fit together.
_SMALL_SHARE, _LARGE_SHARE = 0.3, 0.75


def run(url: str, token: str, command: str, agents: Mapping[str, Child], edge_port: int | None) -> None:
    """Blocks until the demo is over. `command` is how this user runs trimtab."""
    try:
        _Demo(Client(url, token), agents).play(command, edge_port)
    except TrimtabError as error:
        warn(f"the demo stopped: {error}")


class _Demo:
    def __init__(self, client: Client, agents: Mapping[str, Child]) -> None:
        self._client = client
        self._agents = agents
        self._narrator = Narrator(client)

    def play(self, command: str, edge_port: int | None) -> None:
        if self._present(*_EXAMPLES):
            self._narrator.chapter("Removing what the last demo left.")
            self._delete(*_EXAMPLES)
        for node in self._usable_nodes():
            self._client.uncordon(node["name"])
        site = self._open_a_site(edge_port) if edge_port else None
        self._make_room()
        self._start_lopsided()
        self._crash_a_process()
        self._silence_a_node()
        self._run_a_batch_and_clean_up()
        web = self._healthy("web", 3)[0]
        self._narrator.chapter("The cluster has settled. Things to try in another terminal:")
        say(f"  curl http://{web['address']}:{web['ports']['http']}/")
        if site:
            say(f"  curl {site}")
        for hint in (
            "get allocations",
            "scale web 6",
            f"node drain {web['node']} --wait",
            "logs web",
            "events -f",
        ):
            say(f"  {command} {hint}")
        say("Ctrl-C here stops everything.")

    def _open_a_site(self, edge_port: int) -> str | None:
        """Returns its URL. The rest of the demo does without it."""
        url = f"http://localhost:{edge_port}/"
        self._narrator.chapter("First, a site behind the edge.")
        try:
            self._apply("site")
            self._healthy("site", 2)
        except TrimtabError as error:
            self._narrator.aside(f"no site: {error}")
            return None
        self._narrator.aside(f"it answers at {url} throughout what follows")
        return url

    def _usable_nodes(self) -> list[NodeRow]:
        usable = [n for n in self._client.nodes() if n["name"] in self._agents and n["state"] != "lost"]
        if len(usable) < 2:
            raise TrimtabError("it needs two nodes")
        return usable

    def _make_room(self) -> None:
        nodes = self._usable_nodes()
        memory = min(node["capacity"]["memory"] for node in nodes)
        small, large = (f"{int(share * memory) >> 20}MiB" for share in (_SMALL_SHARE, _LARGE_SHARE))
        self._narrator.chapter(
            f"1. Each node gets a replica of {small}. One of {large} then fits nowhere, "
            "until a move makes room."
        )
        try:
            self._book("small", small, len(nodes))
            self._book("large", large, 1)
            self._healthy("small", len(nodes))
        except TrimtabError as error:
            self._narrator.aside(f"no room was made ({error}): other work may have taken it")
        self._delete("small", "large")

    def _book(self, name: str, memory: str, replicas: int) -> None:
        """Idle replicas, of which only the booking matters."""
        document = {"name": name, "tenant": _TENANT, "replicas": replicas, "command": ["sleep", "infinity"]}
        self._client.apply(json.dumps(document | {"resources": {"cpu": 0.01, "memory": memory}}), name)
        self._healthy(name, replicas)

    def _start_lopsided(self) -> None:
        first, *others = self._usable_nodes()
        self._narrator.chapter(f"2. A lopsided start: only {first['name']} is open, so it gets both miners.")
        cores = _MINER_SHARE * first["capacity"]["cpu"]
        try:
            for node in others:
                self._client.cordon(node["name"])
            self._apply("miners", CORES=f"{cores:.3f}")
            self._healthy("miners", 2)
        finally:
            for node in others:
                self._client.uncordon(node["name"])
        self._apply("web")
        self._healthy("web", 3)

        self._narrator.chapter(
            "3. The miners use far more CPU than they booked. If that lasts, one is moved."
        )
        try:
            if cores > 1:
                raise TrimtabError("two miners cannot overload a node this large")
            self._narrator.until(lambda: len({a["node"] for a in self._replicas("miners")}) > 1, "a move", 45)
            self._healthy("miners", 2)
        except TrimtabError as error:
            self._narrator.aside(f"no move ({error}): the miners did not get enough CPU to overload a node")

    def _crash_a_process(self) -> None:
        self._narrator.chapter("4. A web server crashes (kill -9), and its agent starts it again.")
        victim = self._healthy("web", 3)[0]
        if victim["pid"] and victim["node"] in self._agents:
            os.kill(victim["pid"], signal.SIGKILL)
            self._narrator.until(
                lambda: victim["pid"] not in [a["pid"] for a in self._replicas("web")], "a restart"
            )

    def _silence_a_node(self) -> None:
        mining = {replica["node"] for replica in self._replicas("miners")}
        serving = {replica["node"] or "" for replica in self._healthy("web", 3)} & self._agents.keys()
        node = max(serving, key=lambda name: (name not in mining, name))
        self._narrator.chapter(
            f"5. {node} falls silent (its agent is frozen), and its work is replaced elsewhere."
        )
        self._agents[node].send(signal.SIGSTOP)
        try:
            self._narrator.until(lambda: self._state(node) == "lost", f"{node} to be lost")
            self._healthy("web", 3)
            self._narrator.chapter(f"6. {node} returns, and stops the copies that were replaced.")
        finally:
            self._agents[node].send(signal.SIGCONT)
        self._narrator.until(lambda: self._state(node) != "lost", f"{node} to return")

    def _run_a_batch_and_clean_up(self) -> None:
        self._narrator.chapter("7. A batch job runs to its end.")
        self._apply("primes")
        self._narrator.until(lambda: self._client.workloads(f"{_TENANT}/primes")[0]["outcome"], "the batch")
        for finished in self._replicas("primes", finished=True):
            self._narrator.aside(
                f"primes[{finished['slot']}] printed: {self._client.logs(finished['id'])['text'].strip()}"
            )

        self._narrator.chapter("8. Clean-up: the miners are deleted, and finished work is collected.")
        self._delete("miners", "primes")

    def _apply(self, example: str, **env: str) -> None:
        source = f"{example}.yaml"
        document = YAML(typ="safe").load(files("trimtab.examples").joinpath(source).read_text())
        # The examples call python3, and this is the one place where there is sure to be one.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        document["env"] = document.get("env", {}) | {"PATH": path} | env
        self._client.apply(json.dumps(document), source)

    def _delete(self, *workloads: str) -> None:
        for workload in self._present(*workloads):
            self._client.delete_workload(f"{_TENANT}/{workload}")
        self._narrator.until(lambda: not self._replicas(*workloads), "the replicas to stop")
        reachable = {node["name"] for node in self._client.nodes() if node["state"] != "lost"}

        def leftovers() -> list[AllocationRow]:
            return [each for each in self._replicas(*workloads, finished=True) if each["node"] in reachable]

        for finished in leftovers():
            self._client.collect(finished["id"])
        self._narrator.until(lambda: not leftovers(), "their directories to be removed")

    def _present(self, *workloads: str) -> list[str]:
        return [
            w["name"] for w in self._client.workloads() if w["tenant"] == _TENANT and w["name"] in workloads
        ]

    def _replicas(self, *workloads: str, finished: bool = False) -> list[AllocationRow]:
        rows = self._client.allocations(finished=finished)
        return [row for row in rows if row["tenant"] == _TENANT and row["workload"] in workloads]

    def _healthy(self, workload: str, count: int) -> list[AllocationRow]:
        def settled() -> list[AllocationRow]:
            replicas = self._replicas(workload)
            return replicas if len(replicas) == count and all(each["healthy"] for each in replicas) else []

        return self._narrator.until(settled, f"{count} healthy replicas of {workload}")

    def _state(self, node: str) -> str:
        return self._client.nodes(node)[0]["state"]
