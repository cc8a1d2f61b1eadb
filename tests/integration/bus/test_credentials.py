"""What a real NATS server lets each kind of credentials do."""

import asyncio
import stat
from concurrent.futures import ThreadPoolExecutor

import nats
import pytest

from tests.support.servers import bare_nats
from trimtab.bus import subjects
from trimtab.bus.credentials import credentials_text, new_account_key, new_user_key
from trimtab.model.errors import BadInput
from trimtab.runtime.keys import ClusterKeys


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return ClusterKeys.create(tmp_path_factory.mktemp("cluster") / "keys")


@pytest.fixture(scope="module")
def url(keys, tmp_path_factory):
    with bare_nats(tmp_path_factory.mktemp("nats"), keys) as url:
        yield url


@pytest.fixture
async def service(keys, url):
    client = await nats.connect(url, user_credentials=str(keys.service_credentials))
    yield client
    await client.close()


def node_credentials(keys, folder):
    seed, public_key = new_user_key()
    path = folder / "node.creds"
    path.write_text(credentials_text(keys.node_jwt("a", public_key), seed))
    return str(path)


@pytest.fixture
async def node(keys, url, tmp_path):
    """Node `a`, with the server's complaints in `.refusals`."""
    refusals = asyncio.Queue()
    client = await nats.connect(url, user_credentials=node_credentials(keys, tmp_path), error_cb=refusals.put)
    client.refusals = refusals
    yield client
    await client.close()


async def refusal(node):
    return str(await asyncio.wait_for(node.refusals.get(), 10)).lower()


async def subscribe(client, subject):
    """Returns once the server has the subscription, which a flush alone does not promise."""
    subscription = await client.subscribe(subject)
    await client.flush()
    await client.flush()
    return subscription


@pytest.mark.parametrize(
    "subject",
    [
        subjects.from_node("b", "report"),
        subjects.stats("b"),
        subjects.to_node("a", "assignment"),
        subjects.operation("move", "done", None),
        "_INBOX.unasked",
    ],
)
async def test_a_node_publishes_on_its_own_subjects_alone(service, node, subject):
    heard = await subscribe(service, ">")
    own = [subjects.from_node("a", "heartbeat"), subjects.stats("a")]
    for each in [subject, *own]:
        await node.publish(each, b"{}")
    assert f'permissions violation for publish to "{subject.lower()}"' in await refusal(node)
    assert [(await heard.next_msg(10)).subject for _ in own] == own


@pytest.mark.parametrize(
    "subject", [subjects.to_node("b", "*"), subjects.OPERATIONS, subjects.COMMITS, "_INBOX.>", ">"]
)
async def test_a_node_cannot_listen_elsewhere(node, subject):
    await node.subscribe(subject)
    assert "permissions violation for subscription" in await refusal(node)


async def test_a_node_answers_what_it_is_asked(service, node):
    requests = await subscribe(node, subjects.to_node("a", "*"))
    answer = asyncio.ensure_future(service.request(subjects.to_node("a", "logs"), b"?", timeout=10))
    await (await requests.next_msg(10)).respond(b"a line")
    assert (await answer).data == b"a line"


async def test_services_have_jetstream(service):
    await service.jetstream().add_stream(name="kept", subjects=["kept"])
    assert (await service.jetstream().publish("kept", b"x")).seq == 1


@pytest.mark.parametrize("stranger", ["no credentials", "another cluster's"])
async def test_strangers_cannot_connect(url, tmp_path, stranger):
    other = node_credentials(ClusterKeys.create(tmp_path / "keys"), tmp_path)
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await nats.connect(
            url, user_credentials=None if stranger == "no credentials" else other, allow_reconnect=False
        )


@pytest.mark.parametrize(
    "public_key", ["", "U" * 56, "ü", new_account_key()[1][:55], new_account_key()[1]], ids=range(5)
)
def test_only_a_users_key_is_signed(keys, public_key):
    with pytest.raises(BadInput, match="public_key"):
        keys.node_jwt("a", public_key)


def test_racing_creators_agree_on_one_private_set_of_keys(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        tokens = set(pool.map(lambda _: ClusterKeys.create(tmp_path / "keys").admin_token, range(8)))
    assert len(tokens) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["keys"]
    assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]


def test_missing_or_newer_keys_name_the_setting(tmp_path):
    (tmp_path / "format").write_text("2")
    for folder in (None, tmp_path / "absent", tmp_path):
        with pytest.raises(BadInput, match=r"cluster\.keys"):
            ClusterKeys.open(folder)
