"""A replica that fits on no node runs after a move, which no visitor notices."""

import json

from tests.support.cluster import identities
from tests.support.one_edge import OneEdge, requests_to, site

SETTINGS = {"rebalancer.sustain": "1s", "rebalancer.pace": "1s", "rebalancer.cooldown": "0"}


def booking(memory):
    return {"cpu": 0.01, "memory": memory}


def test_900_mib_run_beside_three_times_300_after_exactly_one_move(tmp_path):
    with OneEdge(tmp_path) as cluster:
        # With no cooldown, only the policy itself can be what keeps them still.
        cluster.start(3, SETTINGS, "cpu=2,memory=1GiB")
        cluster.apply(site("small", replicas=3, resources=booking("300MiB")))
        before = cluster.wait_running("small", 3)
        assert len({each["node"] for each in before}) == 3
        cluster.ask_once_routed("small").raise_for_status()
        large = json.dumps(site("large", resources=booking("900MiB")))

        def moves():
            return [each for each in cluster.get("operations") if each["kind"] in ("move", "preempt")]

        (planned,) = cluster.request("POST", "/v1/plan", content=large).json()["documents"]
        assert [each["workload"] for each in planned["makes_room"]] == ["small"] and not planned["problems"]
        with requests_to(cluster, "small") as statuses:
            cluster.run("apply", "--wait", "-f", "-", stdin=large)
            cluster.wait(lambda: {each["state"] for each in moves()} == {"done"}, "the move's end")
            after = [*cluster.wait_running("small", 3), *cluster.wait_running("large", 1)]
            cluster.holds(lambda: identities(cluster.get("allocations")) == identities(after), "no move", 4)
        assert set(statuses) == {200}
        (move,) = moves()
        assert (move["kind"], move["workload"]) == ("move", "small")
        assert cluster.ask_once_routed("large").json()["node"] == move["from"]
        assert len(identities(before) & identities(after)) == 2
        assert "room for large" in cluster.run("why", "small").stdout
        cluster.assert_audit_clean()
