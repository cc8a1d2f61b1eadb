"""Advice on a real program, with the history's windows shortened: in a browser, and applied."""

import json

import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

from tests.support.cluster import Cluster
from trimtab.client import Client, Denied, NotFound
from trimtab.host.folder import read_access

MiB = 2**20
HOLDER = {
    "name": "holder",
    "tenant": "shop",
    "replicas": 2,
    "command": ["python3", "-c", "import time; held = b'x' * (40 << 20); time.sleep(600)"],
    "resources": {"cpu": 0.5, "memory": "700MiB"},
}


@pytest.fixture(scope="module")
def cluster(browser, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("advice")) as cluster:
        settings = {"history.step": "1s", "rightsize.window": "5m", "rightsize.shrink_after": "4s"}
        cluster.start("--nodes", "2", settings=settings)
        cluster.apply(HOLDER)
        cluster.wait(lambda: holder(cluster)["used"].get("memory", 0) > 40 * MiB, "its memory to be recorded")
        cluster.wait(lambda: holder(cluster)["frees_nodes"] == 1, "enough history to shrink on")
        yield cluster


def holder(cluster):
    [row] = cluster.get("advice", name="holder")["workloads"]
    return row


def test_the_dashboard_shows_it_for_the_cluster_and_for_the_workload(browser, cluster):
    url, token = read_access(cluster.folder)
    page, faults = browser.new_context(base_url=url).new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.goto(f"/#token={token}")
    page.get_by_role("link", name="Advice").click()
    expect(page.get_by_text("2 needed as booked, 1 as advised")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="shop/holder")).to_contain_text("shrink")
    page.get_by_role("searchbox").fill("nothing")
    expect(page.get_by_text("No workload matches")).to_be_visible()
    page.get_by_role("searchbox").fill("")
    page.get_by_role("link", name="shop/holder").click()
    panel = page.get_by_role("region", name="Advice")
    expect(panel).to_contain_text("by its 2 replicas alone")
    expect(panel).to_contain_text("resources: {cpu: ")
    assert faults == []


def test_a_confined_token_sees_only_its_own(cluster):
    admin = Client(*read_access(cluster.folder))
    shop, rival = (
        Client(admin.url, admin.create_token(role="read-only", tenant=tenant)["secret"])
        for tenant in ("shop", "rival")
    )
    assert [row["name"] for row in shop.advise()["workloads"]] == ["holder"]
    advice = rival.advise()
    assert (advice["workloads"], advice["nodes"]["as_booked"], advice["frees"]["memory"]) == ([], 0, 0)
    with pytest.raises(NotFound):
        rival.advise("holder")
    with pytest.raises(Denied):
        rival.advise("shop/holder")


def test_the_patch_is_applied_and_one_node_then_holds_it(cluster):
    assert "did you mean" in cluster.run("advise", "holdr", status=1).stderr
    patch = YAML(typ="safe").load(cluster.run("advise", "holder").stdout.splitlines()[-1])
    cluster.apply(HOLDER | patch)

    def is_rolled_out():
        return [(a["version"], a["healthy"]) for a in cluster.allocations("holder")] == [(2, True)] * 2

    cluster.wait(is_rolled_out, "the new version")
    advice = json.loads(cluster.run("advise", "-o", "json").stdout)
    [row] = advice["workloads"]
    assert 40 * MiB < row["booked"]["memory"] < 128 * MiB and row["oom_kills"] == 0
    assert all(a["resources"] == row["booked"] for a in cluster.allocations("holder"))
    assert (advice["nodes"]["as_booked"], advice["frees_nodes"]) == (1, 0)
