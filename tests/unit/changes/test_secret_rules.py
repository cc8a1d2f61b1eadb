"""Secrets' envelopes, who rolls for one, and where a value may go."""

import os

import pytest

from tests.support.world import Sandbox, spec
from trimtab.bus.credentials import new_user_key
from trimtab.changes import intents, machines, secrets, tenants, versions
from trimtab.documents.reading import validate_documents
from trimtab.ledger import codec
from trimtab.ledger.draft import Draft, SeededSource
from trimtab.ledger.transaction import Entry, Refused
from trimtab.model.errors import BadInput, Conflict
from trimtab.model.messages import Position, Task, TaskStatus
from trimtab.model.secrets import MAX_VALUE_BYTES, checked_value
from trimtab.model.spec.levels import fields_above
from trimtab.model.spec.pool import PoolSpec
from trimtab.runtime.secrets import decrypt, encrypt, open_on_node, seal_for_node
from trimtab_services.agent.engine.client import with_registry
from trimtab_services.agent.environment.secrets import mask
from trimtab_services.agent.environment.variables import check_words, environment_for, words_for
from trimtab_services.agent.state import TaskRecord

TASK = Task(id="a", slot="north", template="t", version=1)


def test_a_stored_envelope_opens_only_under_its_key_and_name_and_hides_the_length():
    key = os.urandom(32)
    envelope = encrypt(key, "media/db", "pässword\n")
    assert decrypt(key, "media/db", envelope) == "pässword\n"
    assert len(encrypt(key, "media/db", "x" * 100)) == len(envelope)
    for wrong in ((os.urandom(32), "media/db"), (key, "shop/db"), (key, "media/other")):
        with pytest.raises(ValueError, match="another key"):
            decrypt(*wrong, envelope)
    with pytest.raises(ValueError, match="format"):
        decrypt(key, "media/db", "2" + envelope[1:])


def test_a_nodes_envelope_opens_on_that_node_alone():
    (seed, public_key), (other_seed, _) = new_user_key(), new_user_key()
    envelope = seal_for_node(public_key, "hunter2")
    assert open_on_node(seed, envelope) == "hunter2"
    with pytest.raises(ValueError, match="another node"):
        open_on_node(other_seed, envelope)


@pytest.mark.parametrize(
    "data", [b"", b"a\0b", b"\xff", pytest.param(b"x" * (MAX_VALUE_BYTES + 1), id="long")]
)
def test_a_value_must_suit_a_variable(data):
    with pytest.raises(BadInput):
        checked_value(data)


def test_a_change_rolls_only_the_services_that_hold_it():
    world = Sandbox()
    world.do(secrets.set_secret, "default", "db", "one")
    world.apply("web", replicas=3, secrets={"PW": "db"})
    world.apply("job", type="batch", secrets={"PW": "db"})
    world.apply("other")
    world.apply("web", tenant="shop", secrets={"PW": "db"})
    before = {a.id: a.workload_id for a in world.view.allocations.values()}
    rolled = world.do(secrets.set_secret, "default", "db", "two")
    assert [workload.workload_id for workload in rolled] == ["default/web"]
    for _ in range(20):
        assert sum(a.healthy for a in world.live("web")) >= 3
        world.run_with({}, 1)
    gone = [name for id, name in before.items() if world.view.allocations[id].finished]
    assert gone == ["default/web"] * 3 and not world.workload().rollout


def test_a_secret_goes_only_after_its_users_or_with_its_tenant():
    world = Sandbox()
    for tenant in ("default", "shop/eu"):
        world.do(secrets.set_secret, tenant, "db", "one")
    world.apply("web", secrets={"PW": "db"})
    with pytest.raises(Conflict, match="used by web"):
        world.do(secrets.delete_secret, world.view.secrets["default/db"])
    world.do(intents.delete_workload, world.workload())
    world.do(secrets.delete_secret, world.view.secrets["default/db"])
    world.do(tenants.remove_tenant, "shop")
    assert not world.view.secrets


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"tenant": "shop/eu"}, "secrets.PW: tenant shop/eu has no secret called 'db'"),
        ({"image": "app", "registry_login": "hub"}, "registry_login: .* no secret called 'hub'"),
        ({"args": ["--password=${PW}"]}, r"args\[0\]: \$\{PW\} holds a secret"),
        ({"env": {"URL": "db://${PW}"}, "command": ["app", "${URL}"]}, r"command\[1\]: \$\{URL\}"),
        ({"release": {"command": ["migrate", "${PW}"]}}, r"release.command\[1\]: \$\{PW\}"),
        ({"slots": {"a": {"env": {"URL": "${PW}"}}}, "health": {"command": ["x", "${URL}"]}}, "health"),
    ],
)
def test_documents_that_are_refused(fields, complaint):
    world, usual = Sandbox(nodes=0), {"tenant": "shop", "secrets": {"PW": "db"}}
    world.do(secrets.set_secret, "shop", "db", "one")
    world.do(secrets.check_secrets, [spec(**usual, command=["sh", "-ec", "login ${PW}"])])
    with pytest.raises((Conflict, BadInput), match=complaint):
        world.do(secrets.check_secrets, [spec(**usual | fields)])


def test_a_value_enters_variables_as_it_is_and_no_command_line():
    workload = spec(
        command=["app", "${PW}", "${URL}", "${HOST}"],
        env={"URL": "db://${PW}@${HOST}", "HOST": "shared"},
        slots={"north": {"env": {"HOST": "own"}}},
        secrets={"PW": "db"},
    )
    environment = environment_for(TASK, workload, "n", {}, {}, {"db": "${HOST}\\1"})
    assert (environment["PW"], environment["URL"]) == ("${HOST}\\1", "db://${HOST}\\1@own")
    expected = ["app", "${PW}", "${URL}", "own"]
    assert words_for(workload, environment)[0] == check_words(workload.command, environment) == expected


def test_a_value_is_on_the_command_line_only_by_the_variable_that_allows_it():
    uses = {"PW": "db", "SHOWN": {"secret": "db", "in_arguments": True}}
    world, workload = Sandbox(nodes=0), spec(command=["app", "${SHOWN}"], secrets=uses)
    world.do(secrets.set_secret, "default", "db", "one")
    world.do(secrets.check_secrets, [workload])
    with pytest.raises(BadInput):
        world.do(secrets.check_secrets, [spec(command=["app", "${PW}"], secrets=uses)])
    environment = environment_for(TASK, workload, "n", {}, {}, {"db": "a 'b' ${PW}"})
    assert words_for(workload, environment)[0] == ["app", "a 'b' ${PW}"]


def test_values_are_masked_whole_by_line_and_when_cut():
    workload = spec(image="app", registry_login="hub", secrets={"KEY": "key"})
    revealed = {"key": "first line\nsecond (line)", "hub": "robot:hunter2"}
    status = TaskStatus(id="a", number=1, state="running")
    record = TaskRecord(task=TASK, spec=workload, status=status, revealed=revealed)
    assert mask(record, "a first line\nsecond (line) b second (line), hunter2") == "a *** b ***, ***"
    assert mask(record, "nd (line) and hunter2", cut=True) == "*** and ***"
    assert "hunter2" not in record.model_dump_json() + repr(record)


def test_a_login_goes_to_the_images_own_registry():
    names = ("app", "team/app:1", "localhost/app", "r.example.com:5000/app")
    expected = ["docker.io/library/app", "docker.io/team/app:1", *names[2:]]
    assert list(map(with_registry, names)) == expected


@pytest.mark.parametrize("apply_first", [True, False])
def test_of_an_apply_and_a_deletion_that_race_the_second_is_refused(apply_first):
    world = Sandbox()
    world.do(secrets.set_secret, "default", "db", "one")
    user = spec(secrets={"PW": "db"})
    with Draft(world.view, world.now, "test", world.source) as applying:
        secrets.check_secrets(applying, [user])
        versions.apply_workload(applying, user)
    with Draft(world.view, world.now, "test", world.source) as deleting:
        secrets.delete_secret(deleting, world.view.secrets["default/db"])
    first, second = (applying, deleting) if apply_first else (deleting, applying)
    world.ledger.apply(*first.transactions)
    with pytest.raises(Refused, match="secret/default/db"):
        world.ledger.apply(*second.transactions)


def test_no_event_holds_a_pools_commands_or_options():
    commands = dict.fromkeys(("create", "destroy", "list"), "cloud --key hush")
    pool = PoolSpec.model_validate(
        {"name": "p", "max": 1, "node": {"resources": {"cpu": 1, "memory": "1GiB"}}}
        | {"provider": "exec", "commands": commands}
    )
    with Draft(Sandbox().view, 0, "api", SeededSource()) as draft:
        machines.apply_pool(draft, pool)
    (made,) = draft.transactions
    events = codec.events_of(Entry(Position("L", 1, "h"), made.id, made.service, made.time, made.notes))

    assert b'"exec"' in codec.encode(events) and b"hush" not in codec.encode(events)
    told = codec.announcement(made.entry_at(Position("L", 1, "h")), codec.dump_entry(made)[0])
    assert codec.read_announcement(told) == (Position("L", 1, "h"), b"")


def test_only_a_file_is_part_of_the_template_and_a_plain_use_suits_any_agent():
    plain, spelled, kept, filed = (
        spec(secrets={"PW": use})
        for use in (
            "db",
            {"secret": "db"},
            {"secret": "db", "on_change": "keep"},
            {"secret": "db", "file": "pw"},
        )
    )
    assert spelled == plain and plain.template_digest() == kept.template_digest() == "c526f5703552"
    assert filed.template_digest() != plain.template_digest()
    needed = [fields_above(0, each) for each in (plain, kept, filed)]
    assert needed == [[], ["secrets.*.on_change"], ["secrets.*.file"]]


@pytest.mark.parametrize(
    ("use", "fields", "complaint"),
    [
        ({"file": "pw"}, {}, "secrets.PW.secret: this field is required$"),
        ({"secret": "db", "on_change": "never"}, {}, "secrets.PW.on_change: expected 'roll' or 'keep'"),
        ({"secret": "db", "flie": "pw"}, {}, "secrets.PW.flie: .*did you mean 'file'"),
        ({"secret": "db", "file": "../pw"}, {}, "secrets.PW.file: .*reaches outside"),
        ({"secret": "db", "file": "/etc/pw"}, {}, "secrets.PW.file: .*outside the replica's directory"),
        ({"secret": "db", "file": "data/pw"}, {"volumes": {"d": "data"}}, "secrets.PW.file: .*in a volume"),
        ({"secret": "db", "file": "pw"}, {"files": {"pw": "x"}}, "secrets.PW.file: something else is at"),
    ],
)
def test_uses_of_a_secret_that_are_refused(use, fields, complaint):
    with pytest.raises(BadInput, match=complaint):
        validate_documents([{"name": "w", "command": "x", "secrets": {"PW": use}, **fields}])
