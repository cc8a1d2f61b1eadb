"""Trimtab as a contender: `trimtab up` as it is shipped, driven over HTTP."""

import contextlib
import json

import psutil
import redis

from tests.bench.speed import meters
from tests.bench.speed.simulated import SimulatedNodes
from tests.support.cluster import Cluster
from tests.support.scraping import Samples
from trimtab.host.folder import read_access, read_addresses
from trimtab.model.tokens import JoinToken
from trimtab.runtime.keys import ClusterKeys

SERVICES = (
    "api",
    "scaler",
    "allocator",
    "rebalancer",
    "evictor",
    "garbage-collector",
    "recorder",
    "registrar",
)
_MILLICORES_A_REPLICA = 10


class Trimtab:
    name = "Trimtab"

    def __init__(self, root, nodes=3, quick_to_lose=False):
        self.cluster, self._stack = Cluster(root), contextlib.ExitStack()
        self.nodes = [f"node-{number + 1}" for number in range(nodes)]
        self._settings = {"registrar.heartbeat": "1s", "registrar.lost_after": "2s"} if quick_to_lose else {}

    def __enter__(self):
        with self._stack as stack:
            cluster = stack.enter_context(self.cluster)
            size = "--nodes", str(len(self.nodes)), "--node-resources", "cpu=4,memory=8GiB"
            # A node that is killed to be lost must stay down.
            cluster.start(*size, *["--no-restart"] * bool(self._settings), settings=self._settings)
            password = ClusterKeys.open(cluster.folder / "keys").redis_password
            port = read_addresses(cluster.folder).ports["redis"]
            self.redis = stack.enter_context(redis.Redis(port=port, password=password, socket_timeout=60))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure):
        self._stack.__exit__(*failure)

    def call(self, method, path, **options):
        return self.cluster.request(method, f"/v1/{path}", timeout=120, **options).raise_for_status().json()

    def submit(self, name, count, script, *, spread=False, version=1, **fields):
        document = {
            "name": name,
            "replicas": count,
            "command": ["/bin/sh", "-c", script],
            "env": {"NODE": "${TRIMTAB_NODE}", "VERSION": str(version)},
            "resources": {"cpu": f"{_MILLICORES_A_REPLICA}m", "memory": "16MiB"},
            "placement": {"spread": "node"} if spread else {},
            "update": {"min_healthy": "1s"},
            "disruption": {"max_parallel": 10},
            **fields,
        }
        self.call("POST", "apply", content=json.dumps(document))

    def define_job(self, name, script, memory_mib):
        """As with Nomad, only the nodes' room limits how many run at once."""
        document = {
            "name": name,
            "type": "batch",
            "command": ["/bin/sh", "-c", script],
            "parameters": {"N": {"required": True}},
            "runs": {"max_parallel": 1000},
            "resources": {"cpu": f"{_MILLICORES_A_REPLICA}m", "memory": f"{memory_mib}MiB"},
        }
        self.call("POST", "apply", content=json.dumps(document))

    def dispatch(self, name, value):
        self.call("POST", "runs", json={"workload": name, "parameters": {"N": value}, "key": value})

    def has_completed(self, name, count):
        samples = Samples(self.cluster.request("GET", "/metrics").text)
        return samples("workload_ended_runs_total", workload=name, state="complete") == [count]

    def is_settled(self, name, version=1):
        (workload,) = self.call("GET", "workloads", params={"name": name})
        return (workload["status"], workload["version"]) == ("steady", version)

    def remove(self, name):
        self.call("DELETE", f"workloads/{name}")

    def admit(self, node, admitted):
        self.call("POST", f"nodes/{node}/{'uncordon' if admitted else 'cordon'}")

    def drain(self, node):
        self.call("POST", f"nodes/{node}/drain", json={"deadline": "10m"})

    def is_drained(self, node):
        return self.call("GET", "nodes", params={"name": node})[0]["state"] == "drained"

    def agent(self, node):
        return self.cluster.pid(node)

    def control_plane(self):
        return {name: psutil.Process(self.cluster.pid(name)) for name in ("redis", "nats", *SERVICES)}

    def simulate(self, count):
        secret = JoinToken.decode(self.call("POST", "join-tokens")["token"]).secret
        url = read_access(self.cluster.folder)[0]
        self.simulated = self._stack.enter_context(SimulatedNodes(url, secret, count))
        meters.until(lambda: len(self.call("GET", "nodes")) == count, f"{count} nodes", 900, 1 + count / 1000)

    def committed(self):
        """How many allocations hold a booking, by the ledger's own counter, which costs nothing to read."""
        return int(self.redis.hget("trimtab:counters", "tenant/default:cpu") or 0) // _MILLICORES_A_REPLICA
