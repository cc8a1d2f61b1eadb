"""The dashboard in a real browser, on one real cluster."""

import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.cluster import Cluster, sleeper
from tests.support.joiner import Joiner
from tests.support.network import loopback_alone
from trimtab.client import Client
from trimtab.local.folder import read_access

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
JAEGER = "http://127.0.0.1:16686"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    # Chromium drops its requests whenever an interface appears, as one does with each container.
    with loopback_alone(), chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def cluster(browser, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dashboard")) as cluster:
        cluster.start("--nodes", "1", settings={"tracing.jaeger_url": JAEGER})
        joining = ("--join", Client(*read_access(cluster.folder)).join_token(), "--label", f"rack={MARKUP}")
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
    page, faults = browser.new_page(base_url=admin.url), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.on("request", lambda sent: sent.url.startswith((admin.url, "file:")) or faults.append(sent.url))
    return page, faults


@pytest.fixture
def page(tab):
    """No page may throw, break its own security policy, or ask anybody but the api."""
    page, faults = tab
    yield page
    page.evaluate("sessionStorage.clear()")
    seen, faults[:] = list(faults), []
    assert seen == []


@pytest.fixture
def operator(page, cluster):
    sign_in(page, read_access(cluster.folder)[1])
    expect(page.get_by_role("article", name="node-1")).to_be_visible()
    return page


def sign_in(page, secret):
    page.goto("/")
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")


def agree(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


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
    assert "rolled back to version 1" in admin.history("payroll")[-1]["reason"]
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


def test_it_says_when_there_is_an_emergency_no_ledger_or_no_api(operator, cluster):
    def with_alarm(route):
        answer = route.fetch()
        alarm = '{"name": "emergency", "reason": "most nodes fell silent", "since": 1}'
        route.fulfill(response=answer, headers=answer.headers | {"trimtab-emergency": alarm})

    operator.route("**/v1/**", with_alarm)
    operator.evaluate("dispatchEvent(new Event('refresh'))")
    expect(operator.get_by_role("alert")).to_contain_text("Most nodes fell silent")
    operator.unroute_all(behavior="wait")
    with cluster.no_restarts():
        cluster.kill("redis")
        expect(operator.get_by_role("alert")).to_contain_text("ledger is not available")
        cluster.kill("api")
        expect(operator.get_by_role("alert")).to_contain_text("The api is unreachable")
        expect(operator.get_by_role("article", name="node-1")).to_be_visible()
    expect(operator.get_by_role("alert")).to_be_empty()
