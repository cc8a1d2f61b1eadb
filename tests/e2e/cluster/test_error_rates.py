"""Rollouts judged by what their replicas answer to real requests."""

import json

import pytest

from tests.support.one_edge import OneEdge, requests_to, site
from trimtab.model.reasons import Why


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with OneEdge(tmp_path_factory.mktemp("error-rates")) as cluster:
        yield cluster.start()


def deploy(cluster, workload):
    return cluster.run("apply", "--wait", "-f", "-", stdin=json.dumps(workload), status=None)


def serving(cluster, name):
    assert deploy(cluster, site(name, replicas=2)).returncode == 0
    cluster.ask_once_routed(name).raise_for_status()


def test_a_version_that_passes_its_check_and_answers_500_is_rolled_back(cluster):
    serving(cluster, "shop")
    with requests_to(cluster, "shop", "/cart") as statuses:
        assert deploy(cluster, site("shop", replicas=2, env={"FAILS": "/cart"})).returncode == 1
        cluster.wait(lambda: cluster.workload("shop")["status"] == "rolled-back", "the old version")
        cluster.wait_running("shop", 2, lambda each: each["version"] != 2)
    assert set(statuses) == {200, 500}
    assert Why.too_many_errors.code in {event["code"] for event in cluster.get("events", tail=200)["events"]}
    assert {cluster.ask("shop", "/cart").status_code for _ in range(4)} == {200}


def test_an_outage_that_both_versions_share_is_not_blamed_on_the_new_one(cluster):
    serving(cluster, "bank")
    with requests_to(cluster, "bank", "/fail") as statuses:
        assert deploy(cluster, site("bank", replicas=2, env={"EDITION": "2"})).returncode == 0
    assert set(statuses) == {500}
    cluster.wait_running("bank", 2, lambda each: each["version"] == 2)
