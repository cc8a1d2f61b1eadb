"""A real cluster whose first node is an edge, and workloads to put behind it."""

import contextlib
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support import web_site
from tests.support.cluster import Cluster
from trimtab_services.cli.launcher.ports import LOOPBACK, free_port


def site(name, **fields):
    """It is routed by its name."""
    return {
        "name": name,
        "command": web_site.COMMAND,
        "resources": {"cpu": 0.01, "memory": "32MiB"},
        "ports": ["http"],
        "health": {"http": "/live", "timeout": "10s"},
        "routes": [{"host": f"{name}.test", "tls": "off"}],
        "update": {"min_healthy": "100ms"},
        **fields,
    }


def caller(target):
    """Its only job is to make the node open an address for `target`, and to say which."""
    return {
        "name": f"calls-{target}",
        "command": 'echo "$TARGET_HOST $TARGET_PORT"; exec sleep 3600',
        "resources": {"cpu": 0.01, "memory": "1MiB"},
        "connect": {"target": target},
    }


def address_given_to(cluster, workload):
    """For a `caller` that has been applied."""
    cluster.wait_running(workload["name"], 1)
    host, port = cluster.wait(lambda: cluster.run("logs", workload["name"]).stdout.split()[-2:], "an address")
    return host, int(port)


@contextlib.contextmanager
def requests_to(cluster, name, path="/"):
    """Yields how often each status has come."""
    statuses, done = Counter(), threading.Event()

    def ask():
        while not done.wait(0.01):
            statuses[cluster.ask(name, path).status_code] += 1

    with ThreadPoolExecutor() as threads:
        asking = threads.submit(ask)
        try:
            cluster.wait(lambda: statuses.total() >= 100, "some requests")
            yield statuses
        finally:
            done.set()
        asking.result()


class OneEdge(Cluster):
    def start(self, nodes=1, settings=None, node_resources=None):
        self.edge = LOOPBACK, free_port()
        sizes = ("--node-resources", node_resources) if node_resources else ()
        return super().start(
            "--nodes", str(nodes), "--edge-port", str(self.edge[1]), *sizes, settings=settings
        )

    def ask(self, name, path="/"):
        """One request, with no retry."""
        url, headers = f"http://{LOOPBACK}:{self.edge[1]}{path}", {"Host": f"{name}.test"}
        return self._http.get(url, headers=headers, timeout=90)

    def dial(self, address=None):
        return socket.create_connection(address or self.edge, timeout=90)

    def workload(self, name):
        return next(each for each in self.get("workloads") if each["name"] == name)

    def ask_once_routed(self, name, path="/"):
        """A request that comes before its route reaches no workload, and wakes none."""

        def answered():
            with contextlib.suppress(httpx.ConnectError):
                response = self.ask(name, path)
                return response.status_code != 404 and [response]

        return self.wait(answered, f"a route to {name}")[0]

    def wait_asleep(self, name):
        self.wait(lambda: not (self.workload(name)["desired"] or self.allocations(name)), f"{name} to sleep")
