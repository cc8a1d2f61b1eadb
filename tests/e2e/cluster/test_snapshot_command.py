"""From a real cluster to "what if I lose this node?"."""

import json

from tests.support.cluster import Cluster, sleeper

SETTINGS = {"rebalancer.cpu_limit": "0.8", "history.step": "1s", "rightsize.shrink_after": "2s"}


def test_a_snapshot_is_at_rest_until_a_node_is_lost(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.start("--nodes", "2", settings=SETTINGS)
        cluster.apply(sleeper("web", replicas=2), {"name": "job", "type": "batch", "command": ["true"]})
        cluster.wait_running("web", 2, lambda each: each["usage"])
        cluster.wait(lambda: cluster.get("workloads", name="job")[0]["complete"], "the job to complete")
        lost = cluster.allocations("web")[0]["node"]

        def has_history():
            history = json.loads(cluster.run("snapshot").stdout).get("history", {})
            return all(sum(step[2] for step in history.get(f"default/web:{n}", ())) > 2 for n in (0, 1))

        cluster.wait(has_history, "some seconds of recorded usage")
        cluster.run("snapshot", "now.json")

        file = cluster.root / "now.json"
        snapshot = json.loads(file.read_text())
        assert file.stat().st_mode & 0o077 == 0
        assert snapshot["settings"]["rebalancer.cpu_limit"] == 0.8
        assert snapshot["usage"].keys() == {"default/web:0", "default/web:1"}
        events = json.loads(cluster.run("simulate", file, "--lose", lost, "-o", "json").stdout)["events"]
        assert {(event["step"], event["workload"]) for event in events} == {(1, "web")}
        assert {(event["kind"], event["node"] == lost) for event in events} == {
            ("stop", True),
            ("start", False),
        }
        events = json.loads(cluster.run("simulate", file, "--rightsize", "-o", "json").stdout)["events"]
        assert {e["slot"] for e in events if (e["step"], e["kind"]) == (0, "rebook")} == {"0", "1"}
