"""The dashboard in a real browser, on one real cluster."""

import json
import os
import re
import shlex
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.cluster import Cluster, sleeper
from tests.support.joiner import Joiner
from trimtab.client import Client
from trimtab.host.folder import read_access
from trimtab.model.reasons import Why

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
JAEGER = "http://127.0.0.1:16686"


@pytest.fixture(scope="module")
def cluster(browser, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dashboard")) as cluster:
        cluster.start("--nodes", "1", settings={"tracing.jaeger_url": JAEGER})
        joining = ("--join", Client(*read_access(cluster.folder)).join_token(), "--label", f"rack={MARKUP}")
        joining += ("--label", "row=12", "--label", "role=maintenance")
        cluster.spawn("node-2", "agent", "--name", "node-2", "--dir", cluster.root / "node-2", *joining)
        cluster.wait(lambda: "node-2" in cluster.node_states(), "node-2 to join")
        talk = f"echo '{MARKUP}'; until [ -e go ]; do sleep 0.1; done; echo later; exec sleep 900"
        quickly = {"min_healthy": "0s"}
        cluster.apply(
            {"name": "web", "tenant": "media", "command": talk, "update": quickly},
            sleeper("payroll", tenant="office", update=quickly),
        )
        cluster.wait_running("web", 1)
        cluster.wait_running("payroll", 1)
        yield cluster


@pytest.fixture(scope="module")
def admin(cluster):
    return Client(*read_access(cluster.folder))


@pytest.fixture(scope="module")
def tab(browser, admin):
    """One for all the tests, since a new one takes a process of its own."""
    page, faults = browser.new_context(base_url=admin.url).new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.on("request", lambda sent: sent.url.startswith((admin.url, "file:")) or faults.append(sent.url))
    return page, faults


@pytest.fixture
def page(tab):
    """No page may throw, break its own security policy, or ask anybody but the api."""
    page, faults = tab
    yield page
    page.evaluate("sessionStorage.clear(); localStorage.clear()")
    seen, faults[:] = list(faults), []
    assert seen == []


@pytest.fixture
def operator(page, cluster):
    sign_in(page, read_access(cluster.folder)[1])
    expect(page.get_by_role("article", name="node-1")).to_be_visible()
    return page


@pytest.fixture
def apply(cluster, admin):
    """Applies workloads that roll out at once, and deletes them after the test."""
    applied = set()

    def apply(name, tenant="default", update=(), **fields):
        applied.add(f"{tenant}/{name}")
        cluster.apply(sleeper(name, tenant=tenant, update={"min_healthy": "0s", **dict(update)}, **fields))

    yield apply
    for name in applied:
        admin.delete_workload(name)


def sign_in(page, secret, remember=False):
    page.goto("/")
    page.get_by_label("Stay signed in").set_checked(remember)
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")


def agree(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def refused(page, verb, why):
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name=verb).click()
    expect(dialog.get_by_role("alert")).to_contain_text(why)
    page.keyboard.press("Escape")


def poll(page):
    page.evaluate("dispatchEvent(new Event('refresh'))")


def wait_for_canary(cluster, name, version):
    def promotable():
        [row] = cluster.get("workloads", name=name)
        return row["version"] == version and "trimtab promote" in row["reason"]

    cluster.wait(promotable, f"the canary of version {version}")


def test_only_its_own_files_are_served_without_a_token(page):
    front = page.request.get("/")
    assert "default-src 'none'" in front.headers["content-security-policy"]
    assert page.request.get("/", headers={"If-None-Match": front.headers["etag"]}).status == 304
    assert page.request.get("/static/assets.py").status == 401
    sign_in(page, "mistyped")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")


def test_the_command_signs_a_browser_in_and_no_url_holds_the_token(page, cluster, admin):
    assert f"the dashboard is at {admin.url}/" in cluster.output()
    copy = cluster.root / "handed.html"
    program = "import sys, urllib.request; urllib.request.urlretrieve(sys.argv[1], sys.argv[2])"
    browser = shlex.join([sys.executable, "-c", program, "%s", str(copy)])
    cluster.spawn("dashboard", "dashboard", environment={"BROWSER": browser, "TMPDIR": str(cluster.root)})
    cluster.wait(lambda: "opening it" in cluster.output("dashboard"), "the browser to be started")
    assert cluster.output("dashboard").splitlines()[0] == f"{admin.url}/"
    [secret] = re.findall(r"#token=([^\"]+)", copy.read_text())
    assert Client(admin.url, secret).own_token()["expires_at"]
    asked = []
    page.on("request", lambda sent: asked.append(sent.url.partition("#")[0]))
    page.goto(copy.as_uri())
    expect(page.get_by_role("article", name="node-1")).to_be_visible()
    assert secret not in " ".join([page.url, *asked, cluster.output("dashboard")])
    admin.revoke_token(secret)
    expect(page.get_by_label("Token")).to_be_visible()


def test_markup_is_text_and_an_update_keeps_the_selection(operator, cluster):
    operator.get_by_role("article", name="node-2").get_by_role("link", name="node-2").click()
    expect(operator.get_by_role("link", name=f"rack={MARKUP}")).to_be_visible()
    operator.keyboard.type("gl")
    expect(operator.get_by_role("link", name="media/web")).to_be_visible()
    expect(operator.get_by_role("heading", name="Choose a workload")).to_be_visible()
    operator.keyboard.type("j\n")
    log = operator.get_by_role("log")
    log.get_by_text(MARKUP).select_text()
    (cluster.root / cluster.allocations("web")[0]["dir"] / "go").touch()
    expect(log).to_contain_text("later")
    assert operator.evaluate("getSelection().toString()") == MARKUP
    assert operator.locator("main img, main b").count() == 0
    operator.keyboard.type("/later")
    expect(log).not_to_contain_text("bold")


def test_a_move_is_seen_to_happen(operator, admin):
    [before] = admin.allocations("web")
    [other] = {"node-1", "node-2"} - {before["node"]}
    source, target = (operator.get_by_role("article", name=name) for name in (before["node"], other))
    expect(source).to_contain_text("web")
    focused = target.get_by_role("link", name=other)
    focused.focus()
    move = admin.move(before["id"])
    expect(target).to_contain_text("web")
    expect(source).not_to_contain_text("web")
    expect(focused).to_be_focused()
    operator.keyboard.type("go")
    operator.get_by_placeholder("Filter operations").fill("move done")
    told = (
        operator.get_by_role("listitem")
        .filter(has_text=f"{before['node']} → {other}")
        .filter(has_text="done")
    )
    expect(told.first.get_by_role("link", name="trace")).to_have_attribute("href", move["trace_url"])


def test_a_drain_waits_for_confirmation(operator, cluster, admin):
    node = admin.allocations("payroll")[0]["node"]
    operator.goto(f"/#/node?name={node}")
    operator.get_by_role("button", name="Drain…").click()
    operator.get_by_label("Deadline").fill("soon")
    operator.keyboard.press("Enter")
    expect(operator.get_by_role("dialog").get_by_role("alert")).to_contain_text("soon")
    operator.keyboard.press("Escape")
    assert cluster.node_states()[node] == "ready"
    operator.get_by_role("button", name="Drain…").click()
    agree(operator, "Drain")
    expect(operator.locator(".heading")).to_contain_text("drained")
    expect(operator.get_by_role("region", name="Replicas")).to_contain_text("No live replicas")
    admin.uncordon(node)


def test_scale_and_roll_back(operator, cluster, admin):
    cluster.apply(sleeper("payroll", tenant="office", env={"MODE": MARKUP}, update={"min_healthy": "0s"}))
    operator.goto("/#/workload?name=office/payroll")
    expect(operator.get_by_role("region", name="Versions").locator("ins")).to_contain_text(MARKUP)
    operator.get_by_role("button", name="Roll back…").click()
    agree(operator, "Roll back")
    assert Why.rolling_back(version=1) in admin.history("payroll")[-1]["reason"]
    operator.get_by_role("button", name="Scale…").click()
    operator.keyboard.type("3")
    agree(operator, "Scale")
    expect(operator.get_by_role("img", name=re.compile("^3 healthy and up to date"))).to_be_visible()
    expect(operator.get_by_role("region", name="Why").locator(".summary")).to_contain_text("payroll")

    def bookings_agree():
        cards = cluster.get("dashboard/fleet")["cards"]
        shown = {card["name"]: card["loads"]["cpu"]["booked"] for card in cards}
        return shown == {node["name"]: node["booked"]["cpu"] for node in admin.nodes()}

    cluster.wait(bookings_agree, "the running sums to match the nodes' bookings")


def test_actions_during_a_canary_do_what_they_showed(operator, cluster, admin, apply):
    dialog, versions = operator.get_by_role("dialog"), operator.get_by_role("region", name="Versions")

    def try_out(version):
        apply("shop", replicas=2, env={"N": str(version)}, update={"canary": 1})
        wait_for_canary(cluster, "shop", version)

    apply("shop", replicas=2, update={"canary": 1})
    stable = cluster.wait_running("shop", 2)
    try_out(2)
    operator.goto("/#/workload?name=default/shop")
    operator.get_by_role("button", name="Promote…").click()
    expect(dialog).to_contain_text("Promote version 2")
    try_out(3)
    refused(operator, "Promote", "is at version 3, not 2")
    wait_for_canary(cluster, "shop", 3)

    expect(versions.get_by_role("row").filter(has_text="canary").first).to_contain_text("3")
    expect(versions.get_by_role("row").last).to_contain_text("stable")
    operator.get_by_role("button", name="Roll back…").click()
    expect(dialog.locator("option:checked")).to_contain_text("Version 1 (stable, 2 running)")
    operator.keyboard.press("Escape")

    operator.get_by_role("button", name="Restart…").click()
    expect(dialog).to_contain_text(re.compile("Every replica is replaced.*still wait to be promoted"))
    agree(operator, "Restart")
    old = {each["pid"] for each in stable}
    cluster.wait_running("shop", 3, lambda each: each["pid"] not in old and each["version"] != 3)
    wait_for_canary(cluster, "shop", version := admin.workloads("shop")[0]["version"])

    expect(operator.get_by_text(f"On version {version}")).to_be_visible()
    operator.get_by_role("button", name="Restart…").click()
    admin.promote("shop")
    refused(operator, "Restart", "promoted")


@pytest.mark.parametrize("verb", ["Scale", "Restart", "Roll back"])
def test_an_action_is_refused_once_its_workload_has_changed(operator, admin, apply, verb):
    def apply_twice():
        for number in "12":
            apply("idle", replicas=0, env={"N": number})

    def make_anew():
        admin.delete_workload("idle")
        apply_twice()

    apply_twice()
    operator.goto("/#/workload?name=default/idle")
    for change, why in ((make_anew, "made anew"), (lambda: apply("idle", replicas=0), "version 3, not 2")):
        operator.reload()
        operator.get_by_role("button", name=f"{verb}…").click()
        change()
        before = admin.history("idle")
        refused(operator, verb, why)
        assert admin.history("idle") == before


def test_a_move_is_offered_where_it_can_be_made_and_is_followed(operator, cluster, admin, apply):
    apply("fixed", disruption={"move": "never"})
    apply("stored", volumes={"data": {"at": "data"}}, disruption={"carry": "never"})
    apply("picky", placement={"require": {"row": "12"}})
    apply("roamer")
    move, main = operator.get_by_role("button", name="Move…"), operator.get_by_role("main")
    for name, why in (("fixed", "move: never"), ("stored", "its data is on"), ("picky", "label row is not")):
        operator.goto(f"/#/replica?name={cluster.wait_running(name, 1)[0]['id']}")
        expect(main).to_contain_text(re.compile(f"No move is possible now: [^\n]*{why}"))
        expect(move).to_have_count(0)

    [before] = cluster.wait_running("roamer", 1)
    [other] = {"node-1", "node-2"} - {before["node"]}
    operator.goto(f"/#/replica?name={before['id']}")
    move.click()
    expect(operator.get_by_role("combobox", name="To node").locator("option")).to_have_text(
        ["The best one", other]
    )
    admin.cordon(other)
    agree(operator, "Move")
    expect(main).to_contain_text("The move failed: no destination")
    admin.uncordon(other)
    poll(operator)
    move.click()
    operator.get_by_role("combobox", name="To node").select_option(other)
    agree(operator, "Move")
    [after] = cluster.wait_running("roamer", 1, lambda each: each["node"] == other)
    expect(operator).to_have_url(re.compile(after["id"]))
    operator.goto(f"/#/replica?name={before['id']}")
    expect(main).to_contain_text(f"Its slot is now held by {after['id'][:8]} on {other}")


def test_a_bad_link_keeps_the_token_and_signing_out_reaches_every_tab(page, cluster, admin):
    def node(tab):
        return tab.get_by_role("article", name="node-1")

    sign_in(page, read_access(cluster.folder)[1], remember=True)
    expect(node(page)).to_be_visible()
    for bad in ("mistyped", admin.create_token(role="discovery")["secret"]):
        page.goto(f"/#token={bad}")
        expect(page.get_by_role("status")).to_contain_text("Going back to the token")
        page.reload()
        expect(node(page)).to_be_visible()
    with page.context.new_page() as other:
        link = f"/#token={admin.create_token(role='read-only')['secret']}"
        other.goto(link)
        expect(other.locator(".who")).to_have_text("read-only")
        page.reload()
        expect(page.locator(".who")).to_have_text("admin")
        other.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        # This time the other tab has a token of its own, and is away when it happens.
        other.goto(link)
        expect(node(other)).to_be_visible()
        other.goto("/static/logo.svg")
        sign_in(page, read_access(cluster.folder)[1])
        page.get_by_role("button", name="Sign out").click()
        other.goto("/")
        expect(other.get_by_label("Token")).to_be_visible()


def test_trouble_is_listed_first_and_in_sight_on_a_phone(operator, cluster, apply):
    long = "a-" + "long" * 12
    cluster.apply({"kind": "tenant", "name": "zoo", "limit": {"cpu": 0.15}})
    apply(long, "zoo/" + "deep" * 10, resources={"cpu": 0.1})
    cluster.wait_running(long, 1)
    apply("waits", "zoo/team", resources={"cpu": 0.1})
    apply("x-crashes", "zoo/x", command="sleep 0.2; exit 139", resources={"cpu": 0.01})
    apply("y-job", "zoo/x", type="batch", command="exit 1", retries=0, resources={"cpu": 0.01})
    size = operator.viewport_size
    operator.set_viewport_size({"width": 360, "height": 740})
    try:
        operator.goto("/#/workloads?tenant=zoo")
        rows = operator.locator("tbody tr")
        order = ["x-crashes|y-job", "x-crashes|y-job", "waits", long]
        expect(rows).to_contain_text([re.compile(each) for each in order])
        expect(rows.filter(has_text="y-job").locator(".badge.bad")).to_have_text("failed")
        node = cluster.allocations(long)[0]["node"]
        for place, name in (("workloads", "Workloads"), (f"node?name={node}", "Replicas")):
            operator.goto(f"/#/{place}")
            row = operator.get_by_role("region", name=name).get_by_role("row").filter(has_text=long)
            box = row.locator(".badge").bounding_box()
            assert box["x"] + box["width"] < 348
            assert operator.evaluate("document.documentElement.scrollWidth <= innerWidth")
    finally:
        operator.set_viewport_size(size)


def test_a_limit_above_is_shown_and_its_size_only_to_those_who_see_it(page, cluster, admin):
    cluster.apply(
        {"kind": "tenant", "name": "group", "limit": {"cpu": 7}}, {"kind": "tenant", "name": "group/team"}
    )
    for scope, shown in (("group/team", "cpu"), ("group", "7\xa0cpu")):
        secret = admin.create_token(role="read-only", tenant=scope)["secret"]
        page.goto(f"/#token={secret}")
        expect(page.locator(".who")).to_have_text(f"read-only · {scope}")
        page.goto("/#/tenants")
        expect(page.get_by_role("cell", name=f"{shown} under the limit of group", exact=True)).to_be_visible()
    assert "cpu=7@group" in cluster.run("get", "tenants").stdout


def test_links_and_labels_choose_exactly_their_nodes(operator, admin):
    cards = operator.get_by_role("article")
    for words, found in (("row=1", 0), ("row=12", 1), ("ow=12", 0), ("row=", 1), ("node", 2)):
        operator.get_by_placeholder("Filter nodes").fill(words)
        expect(cards).to_have_count(found)
    operator.goto("/#/node?name=node-2")
    operator.get_by_role("link", name=f"rack={MARKUP}").click()
    expect(cards).to_contain_text(["node-2"])
    expect(cards).to_have_count(1)
    admin.maintain("node-1", "1h")
    try:
        operator.goto("/#/fleet")
        operator.get_by_role("link", name="1 maintenance").click()
        expect(cards).to_have_count(1)
        cards.get_by_role("link", name="node-1").click()
        expect(operator.locator(".heading .badge")).to_have_text("maintenance")
    finally:
        admin.maintain("node-1", "0s")


def test_the_timeline_looks_back_past_what_does_not_concern_it(operator, cluster, apply):
    apply("quiet", replicas=0)
    for number in range(550):
        cluster.request("POST", f"/v1/nodes/node-2/{'un' * (number % 2)}cordon").raise_for_status()
    operator.goto("/#/workload?name=default/quiet")
    expect(operator.get_by_role("region", name="Latest operations")).to_contain_text("version 1: created")
    operator.goto("/#/operations?q=nothing-like-it")
    expect(operator.get_by_text("No operation matches")).to_be_visible()


@pytest.mark.parametrize(("role", "buttons"), [("read-only", []), ("write", ["Scale…", "Restart…"])])
def test_a_confined_token_sees_and_is_offered_only_its_own(page, admin, role, buttons):
    secret, asked = admin.create_token(role=role, tenant="media")["secret"], set()
    page.on("request", lambda sent: "/v1/" in sent.url and asked.add(sent.url))
    sign_in(page, secret)
    expect(page.get_by_role("region", name="Latest operations")).to_contain_text("media/web")
    for place, shown, offered in (
        ("workloads", "Workloads", []),
        ("tenants", "Tenants", []),
        ("node?name=" + admin.allocations("payroll")[0]["node"], "Replicas", []),
        ("workload?name=media/web", "Versions", buttons),
    ):
        page.goto(f"/#/{place}")
        expect(page.get_by_role("region", name=shown)).to_be_visible()
        assert page.get_by_role("button", name=re.compile("…$")).all_inner_texts() == offered
    for url in sorted(asked):
        assert "payroll" not in page.request.get(url, headers={"Authorization": f"Bearer {secret}"}).text()
    page.goto("/#/workload?name=office/payroll")
    expect(page.get_by_role("main")).to_contain_text("confined to media")


def test_it_shows_which_node_cannot_keep_tenants_apart(operator, cluster, admin, tmp_path):
    # Playwright has this thread's event loop.
    with httpx.Client(base_url=admin.url, trust_env=False, timeout=15) as http, ThreadPoolExecutor() as apart:
        agent = Joiner(http, admin, tmp_path)
        apart.submit(agent.enter, cluster, "open", agent.join("open"), isolation_fault=MARKUP).result()
    card = operator.get_by_role("article", name="open")
    expect(card).to_contain_text("Does not keep tenants apart")
    card.get_by_role("link", name="open").click()
    expect(operator.get_by_role("main")).to_contain_text(f"only work that an admin applied: {MARKUP}")
    admin.remove_node("open")


def test_everything_says_so_while_a_hung_registrar_hides_a_dead_node(operator, cluster, admin):
    blind = "the registrar is down or hung, so Trimtab cannot see the nodes"
    cluster.wait(lambda: admin.workloads("web")[0]["outcome"] == "succeeded", "web to be steady")
    with cluster.no_restarts():
        os.kill(registrar := cluster.pid("registrar"), signal.SIGSTOP)
        try:
            [agent] = (each for each in cluster.processes() if "node-2" in (each.info["cmdline"] or ()))
            agent.kill()
            expect(operator.get_by_role("alert")).to_contain_text(blind, ignore_case=True)
            expect(operator.locator(".session .badge")).to_have_text("not live")
            expect(operator.get_by_role("article", name="node-2")).to_contain_text("was ready")
            expect(operator.get_by_role("main")).not_to_contain_text("all ready")
            health = cluster.request("GET", "/healthz").json()
            assert (health["status"], health["outages"][0]["part"]) == ("degraded", "registrar")
            for command in (("get", "nodes"), ("get", "services"), ("why", "web"), ("top",)):
                done = cluster.run(*command, "-o", "json")
                assert done.stderr.count(blind) == 1 and json.loads(done.stdout)
            waited = cluster.run("scale", "web", "1", "--wait", "--timeout", "1s", status=1)
            assert "when the nodes were last seen" in waited.stdout and blind in waited.stderr
        finally:
            os.kill(registrar, signal.SIGCONT)
    loss = operator.get_by_role("listitem").filter(has_text="node-2 was silent").locator(".badge").first
    operator.goto("/#/operations?q=lose")
    expect(loss).to_contain_class("bad")
    expect(operator.locator(".session .badge")).to_have_text("live")


def test_it_says_when_nothing_acts_and_when_nats_is_down(operator, cluster):
    alert, liveness = operator.get_by_role("alert"), operator.locator(".session .badge")
    with cluster.no_restarts():
        os.kill(cluster.pid("allocator"), signal.SIGTERM)
        expect(alert).to_contain_text("The allocator is down or hung, so no waiting replica is placed")
        expect(liveness).to_have_text("partly down")
        cluster.kill("nats")
        expect(alert).to_contain_text("NATS is down or hung, so Trimtab cannot see the nodes")
        expect(liveness).to_have_text("not live")
        assert "NATS is down" in cluster.run("get", "workloads").stderr
    expect(liveness).to_have_text("live")


def test_it_says_when_there_is_an_emergency_no_ledger_or_no_api(operator, cluster):
    def with_alarm(route):
        answer = route.fetch()
        alarm = '{"name": "emergency", "reason": "most nodes fell silent", "since": 1}'
        route.fulfill(response=answer, headers=answer.headers | {"trimtab-emergency": alarm})

    operator.route("**/v1/**", with_alarm)
    poll(operator)
    expect(operator.get_by_role("alert")).to_contain_text("Most nodes fell silent")
    operator.unroute_all(behavior="wait")
    with cluster.no_restarts():
        cluster.kill("redis")
        expect(operator.get_by_role("alert")).to_contain_text("ledger is not available")
        cluster.kill("api")
        expect(operator.get_by_role("alert")).to_contain_text("The api is unreachable")
        expect(operator.get_by_role("article", name="node-1")).to_be_visible()
        # As the next page is first drawn, before its own request can have failed.
        drawn = "addEventListener('hashchange', () => done(document.querySelector('.top').textContent))"
        top = operator.evaluate(f"new Promise((done) => {{ {drawn}; location.hash = '#/tenants' }})")
        assert "not live" in top and "The api is unreachable" in top
    expect(operator.get_by_role("alert")).to_be_empty()


def test_a_job_is_run_read_cancelled_and_suspended(operator, cluster, admin, apply):
    script = 'echo "got $WHAT"; echo "$WHAT" > "$TRIMTAB_RESULT"; exec sleep "$FOR"'
    parameters = {"WHAT": {"default": "nothing"}, "FOR": {"default": "900"}}
    apply("report", type="batch", command=script, parameters=parameters, schedule={"cron": "0 3 29 2 *"})
    operator.goto("/#/workload?name=default/report")
    runs = operator.get_by_role("region", name="Runs")
    for values in ({"WHAT": MARKUP, "FOR": "0"}, {}):
        operator.get_by_role("button", name="Run now…").click()
        for name, value in values.items():
            operator.get_by_role("dialog").get_by_label(name, exact=True).fill(value)
        agree(operator, "Run now")
        expect(runs.locator("tbody tr").first).to_contain_text("complete" if values else "running")
    operator.get_by_role("button", name="Suspend…").click()
    agree(operator, "Suspend")
    expect(operator.get_by_role("button", name="Resume…")).to_be_visible()
    assert "~" not in operator.locator("main").inner_text()
    runs.get_by_role("button", name="Cancel run…").click()
    agree(operator, "Cancel run")
    expect(runs.locator("tbody tr").first).to_contain_text("cancelled")
    runs.get_by_role("link").last.click()
    expect(operator.get_by_role("log")).to_contain_text(f"got {MARKUP}")
    expect(operator.get_by_role("region", name="Result")).to_contain_text(MARKUP)
    assert operator.locator("main img, main b").count() == 0

    operator.goto("/#token=" + admin.create_token(role="read-only")["secret"])
    operator.get_by_role("link", name="Workloads").first.click()
    operator.get_by_role("link", name="report").click()
    expect(runs).to_contain_text("cancelled")
    expect(operator.get_by_role("button", name=re.compile("Run now|Resume"))).to_have_count(0)


def test_a_workload_shows_its_volumes_backups_and_transfers(operator, cluster, apply):
    """The figures are added to the api's answer, as a real copy would be over before the page is drawn."""
    transfer = {"kind": "carry", "phase": "copying", "to": "node-2", "pause_s": 1.5}
    transfer |= {"size": 2**32, "copied": 2**30, "rate": 2**25}
    backups = {"last_at": time.time() - 7300, "overdue": True, "failures": 1, "problem": MARKUP}

    def with_figures(route):
        workload = route.fetch().json()
        (row,) = workload["volumes"]["rows"]
        copy = row | {"id": "c0ffee00c0ffee00", "state": "set aside", "names": [], "size": 2**31}
        workload["volumes"]["rows"] = [row | {"size": 2**32, "transfer": transfer, "backups": backups}, copy]
        route.fulfill(json=workload)

    apply("ledger", volumes={"data": {"at": "data"}})
    cluster.wait_running("ledger", 1)
    operator.route("**/dashboard/workload?*", with_figures)
    try:
        operator.goto("/#/workload?name=default/ledger")
        volumes = operator.get_by_role("region", name="Volumes")
        for text in (
            "1 GiB of 4 GiB at 32 MiB/s, expected pause 1.5 s",
            "2h ago",
            "overdue",
            MARKUP,
            "c0ffee00",
        ):
            expect(volumes).to_contain_text(text)
        expect(volumes.get_by_role("img", name="25% copied")).to_be_visible()
    finally:
        operator.unroute_all(behavior="ignoreErrors")
