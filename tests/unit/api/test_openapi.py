"""The OpenAPI document, and that the client and the commands keep to it."""

import contextlib
import inspect
import json
import re
import subprocess
import sys
from unittest.mock import MagicMock

import pytest
from fastapi.openapi.models import OpenAPI

import trimtab.client
from tests.support.checkout import CHECKOUT
from trimtab.client import Client
from trimtab.client.transport import Transport
from trimtab_services.api.http.openapi import openapi_text
from trimtab_services.api.http.route_titles import TAGS, TITLES
from trimtab_services.api.main import routed_app

# Agents, proxies, browsers, editors and `trimtab.subscriber` make these requests; `fetch_ca` needs no client.
FOR_OTHERS = {
    *(
        "join",
        "getHealth",
        "getRemoval",
        "getCa",
        "getSchema",
        "getOpenApi",
        "getSchema",
        "discoverForPrometheus",
        "discoverForTraefik",
    ),
    *("registerSubscriber", "addDeadLetter", "forgetTasks", "acceptOffer", "declineOffer"),
    *(f"{verb}Framework" for verb in ("register", "poll", "mute", "revive", "disconnect")),
}


@pytest.fixture(scope="module")
def text():
    return openapi_text(routed_app())


@pytest.fixture(scope="module")
def operations(text):
    paths = json.loads(text)["paths"]
    return {(method.upper(), path): each for path in paths for method, each in paths[path].items()}


def test_it_is_valid_and_its_references_resolve(text):
    document = json.loads(text)
    OpenAPI.model_validate(document)
    references = re.findall(r'"#/components/(\w+)/([^"]+)"', text)
    assert references and all(name in document["components"][kind] for kind, name in references)


def test_every_route_has_a_title_a_role_and_the_real_errors(operations):
    assert set(operations) == set(TITLES), "list each route in services/api/http/route_titles.py"
    assert len({each["operationId"] for each in operations.values()}) == len(operations)
    for operation in operations.values():
        assert operation["tags"][0] in TAGS and "422" not in operation["responses"]
        assert operation.get("security") == [] or "admin" in operation["x-roles"]
    drain, nodes = operations["POST", "/v1/nodes/{name}/drain"], operations["GET", "/v1/nodes"]
    assert drain["x-roles"] == ["admin"] and "409" in drain["responses"]
    assert nodes["responses"]["200"]["content"]["application/json"]["schema"]["items"]["$ref"].endswith(
        "/NodeRow"
    )


def methods():
    return {name: method for name, method in inspect.getmembers(Client, callable) if name[0] != "_"}


def test_the_client_makes_every_request_that_is_for_users(operations, monkeypatch):
    class Sent(Exception):
        pass

    sent = []

    def exchange(_, method, path, *rest, **more):
        sent.append((method, f"/{path}"))
        raise Sent

    monkeypatch.setattr(Transport, "_exchange", exchange)
    client = Client("http://127.0.0.1:1", "unused")
    for method in methods().values():
        wanted = [p for p in list(inspect.signature(method).parameters.values())[1:] if p.default is p.empty]
        with contextlib.suppress(Sent):
            method(
                client, **{p.name: "x" if "str" in str(p.annotation)[:12] else MagicMock() for p in wanted}
            )
    ids = {
        (method, re.sub("{.*?}", "x", path)): each["operationId"]
        for (method, path), each in operations.items()
    }
    # The object that `exec` returns makes the requests that continue it.
    assert {ids[request] for request in sent} | {"continueExec"} == set(ids.values()) - FOR_OTHERS


def test_the_types_in_its_signatures_are_public():
    written = " ".join(str(inspect.signature(method).return_annotation) for method in methods().values())
    named = set(re.findall(r"\b[A-Z]\w+", written)) - {"Any", "None", "Iterator"}
    assert {"NodeRow", "Backup"} <= named <= set(trimtab.client.__all__)
    assert all(getattr(trimtab.client, name) for name in trimtab.client.__all__)


def test_the_client_loads_no_heavy_library():
    loaded = (
        "import sys, trimtab.client; sys.exit(bool({'pydantic', 'prometheus_client'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", loaded]).returncode == 0


def test_commands_reach_the_api_only_through_the_client():
    other_ways = re.compile(r"\b(httpx|http\.client|urllib\.request|Transport|_transport|_call)\b")
    files = [p for p in (CHECKOUT / "services/cli").rglob("*.py") if "launcher" not in p.parts]
    # The one that speaks HTTP itself posts alerts to the user's webhook, and knows nothing of the api.
    (webhook,) = [p for p in files if other_ways.search(p.read_text())]
    assert (
        webhook == CHECKOUT / "services/cli/alerts/webhook.py" and "trimtab.client" not in webhook.read_text()
    )
