import random

import pytest
from pydantic import ValidationError

from tests.support.proxied import ROUTED, Proxied
from tests.support.reasons import gives
from tests.support.world import spec
from trimtab.changes import secrets, versions
from trimtab.model.reasons import Why
from trimtab.model.traffic import Answers, Flow
from trimtab.simulation.world import obey
from trimtab_services.scaler.traffic.confidence import RISK, Tally
from trimtab_services.scaler.traffic.error_rates import fails


def none(_):
    return 0


def serving(replicas=1, each=50, world=None, **fields):
    world = world or Proxied()
    world.apply(**ROUTED, replicas=replicas, command=["v1"], **fields)
    world.serve(40, none, each)
    return world


def roll_to(world, command, **fields):
    world.apply(**ROUTED, replicas=world.workload().replicas, command=[command], **fields)


def only(world, command, errors=50):
    return lambda replica: errors * (world.command_of(replica) == command)


def until_over(world, failing, each=50, **more):
    """How many seconds somebody would wait for the outcome."""
    for seconds in range(200):
        if world.status().outcome:
            return seconds
        world.serve(1, failing, each, **more)
    raise AssertionError(world.status())


def alarmed(chance, rate, old_rate, requests):
    """It looks after every request."""
    new = old = Tally()
    for _ in range(requests):
        new = new.plus(Tally(1, chance.random() < rate))
        old = old.plus(Tally(1, chance.random() < old_rate))
        if new.surely_above(max(0.05, old.rate)) and fails(new, old, 0.05):
            return True
    return False


@pytest.mark.parametrize(("rate", "old_rate"), [(0.05, 0), (0.3, 0.3), (0.9, 0.9)])
def test_false_alarms_are_as_rare_as_promised_however_often_it_looks(rate, old_rate):
    chance, trials = random.Random(1), 1000
    assert sum(alarmed(chance, rate, old_rate, 300) for _ in range(trials)) <= 2 * RISK * trials


def test_the_exact_chance_of_a_false_alarm_at_the_limit_is_below_the_risk():
    # By number of errors, the chance of having got there with no alarm.
    quiet, false_alarm = [1.0], 0.0
    for requests in range(1, 2001):
        quiet = [0.95 * same + 0.05 * less for same, less in zip([*quiet, 0], [0, *quiet], strict=True)]
        while fails(Tally(requests, len(quiet) - 1), Tally(), 0.05):
            false_alarm += quiet.pop()
    assert 0 < false_alarm < RISK


@pytest.mark.parametrize(("rate", "old_rate", "requests"), [(1, 0, 20), (0.5, 0, 50), (0.2, 0.01, 500)])
def test_a_bad_version_is_found_out(rate, old_rate, requests):
    chance = random.Random(2)
    assert all(alarmed(chance, rate, old_rate, requests) for _ in range(100))


@pytest.mark.parametrize(("each", "errors", "within_s"), [(50, 50, 2), (50, 10, 4), (1, 1, 21)])
def test_one_replica_that_answers_500_is_rolled_back_before_anybody_is_told_of_success(
    each, errors, within_s
):
    world = serving(each=each)
    roll_to(world, "v2")
    assert until_over(world, only(world, "v2", errors), each) <= within_s
    assert (world.status().status, world.status().outcome) == ("rolled-back", "failed")
    assert gives(world.status().reason, Why.too_many_errors, old=1, old_errors=0, limit="5%")
    world.serve(30, only(world, "v2", errors), each)
    assert (world.commands(), world.workload().version) == (["v1"], 3)


@pytest.mark.parametrize("replaced_first", [0, 3])
def test_a_rollback_does_not_wait_for_replicas_that_linger(replaced_first):
    world = serving(4)
    world.agent = lambda a: None if a.state == "stopping" and lingering else obey(a)
    lingering = not replaced_first
    roll_to(world, "v2")
    while world.commands().count("v2") < replaced_first:
        world.serve(1, none)
    lingering = True
    world.serve(15, only(world, "v2"))
    assert [world.command_of(a) for a in world.live() if a.wanted] == ["v1"] * 4
    assert world.status().status == "rolled-back" and world.workload().rollout


def test_of_many_replicas_few_are_ever_replaced():
    world = serving(10)
    good = {a.id for a in world.live()}
    roll_to(world, "v2")
    world.serve(20, only(world, "v2"))
    assert len(good & {a.id for a in world.live()}) >= 9
    assert world.commands() == ["v1"] * 10


@pytest.mark.parametrize(("each", "within_s"), [(0, 1), (500, 1), (50, 5), (1, 11)])
def test_a_good_version_is_watched_no_longer_than_it_takes(each, within_s):
    world = serving(each=each)
    roll_to(world, "v2")
    world.serve(1, none, each)
    assert 1 + until_over(world, none, each) <= within_s + 1
    assert (world.commands(), world.status().outcome) == (["v2"], "succeeded")


def test_without_traffic_it_is_not_watched_at_all():
    world = serving(each=0)
    roll_to(world, "v2")
    world.advance(1)
    assert world.status().outcome == "succeeded"


def test_a_handful_of_failures_decides_nothing():
    world = serving(each=1)
    roll_to(world, "v2")
    world.serve(3, only(world, "v2", 5), each=5)
    assert gives(world.status().reason, Why.watching_answers)
    world.carry(16)
    assert (world.commands(), world.status().outcome) == (["v2"], "succeeded")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rate", [0.3, 1])
@pytest.mark.parametrize(("replicas", "begins_s"), [(1, -20), (1, -1), (1, 0), (6, 3)])
def test_an_outage_that_the_old_version_shares_is_not_blamed(seed, rate, replicas, begins_s):
    world, chance = serving(replicas), random.Random(seed)

    def outage(_):
        return sum(chance.random() < rate for _ in range(50))

    world.serve(max(0, -begins_s), outage)
    roll_to(world, "v2", update={"min_healthy": "1.5s"})
    world.serve(max(0, begins_s), none)
    until_over(world, outage)
    assert (world.commands(), world.status().outcome) == (["v2"] * replicas, "succeeded")


@pytest.mark.parametrize("errors", [500, 999])
def test_a_version_that_fails_a_shade_more_than_the_old_one_is_not_watched_for_long(errors):
    def failing(replica):
        return errors + (world.command_of(replica) == "v2")

    world = serving(each=0)
    world.serve(1, failing, each=1000)
    roll_to(world, "v2")
    assert until_over(world, failing, each=1000) <= 12
    assert (world.commands(), world.status().outcome) == (["v2"], "succeeded")


def test_an_outage_that_worsens_during_a_rollout_is_not_blamed():
    world = serving()
    world.serve(30, lambda _: 25)
    roll_to(world, "v2", update={"min_healthy": "3s"})
    until_over(world, lambda _: 50)
    assert (world.commands(), world.status().outcome) == (["v2"], "succeeded")


def test_good_answers_from_before_the_clock_was_set_back_do_not_pass_for_the_latest():
    world = serving()
    world.now -= 20
    world.serve(3, lambda _: 50)
    roll_to(world, "v2", update={"min_healthy": "0s"})
    until_over(world, lambda _: 50)
    assert (world.commands(), world.status().outcome) == (["v2"], "succeeded")


def test_an_old_version_that_fails_a_little_excuses_no_more_than_that():
    world = serving()
    world.serve(30, lambda _: 5)
    roll_to(world, "v2")
    until_over(world, lambda replica: 30 if world.command_of(replica) == "v2" else 5)
    assert world.status().status == "rolled-back"


@pytest.mark.parametrize(("shared", "status"), [(True, "steady"), (False, "rolled-back")])
def test_a_new_scaler_goes_on_watching_and_knows_how_the_old_version_did(shared, status):
    world = serving(each=2)
    world.serve(5, lambda _: 2 * shared, each=2)
    roll_to(world, "v2")
    world.serve(2, lambda replica: 2 * (shared or world.command_of(replica) == "v2"), each=2)
    assert (world.workload().rollout_phase, world.commands()) == ("watching", ["v2"])
    world.advance(3)
    world.start("scaler")
    world.settle()
    until_over(world, lambda _: 50)
    assert world.status().status == status


def test_a_node_on_which_both_versions_fail_is_not_the_new_ones_fault():
    world = serving(8, world=Proxied(nodes=8))
    bad = world.live()[0].node

    def there(replica):
        return 50 * (replica.node == bad)

    world.serve(30, there)
    # Each new replica then starts where an old one was, and the first on the bad node.
    roll_to(world, "v2", disruption={"move": "stop-first"})
    assert [a.node for a in world.live() if world.command_of(a) == "v2"] == [bad]
    until_over(world, there)
    assert world.status().outcome == "succeeded"


def test_only_an_edge_is_believed_and_only_about_the_workloads_own_replicas():
    world = serving()
    world.apply("other", **ROUTED | {"routes": [{"host": "other.test"}]})
    roll_to(world, "v2", update={"min_healthy": "5s"})
    lie = Flow(requests=999, errors=999, replicas={world.live()[-1].id: Answers(requests=999, errors=999)})
    world.carry(10, n1={"web": lie}, e1={"other": lie})
    assert (world.commands(), world.status().outcome) == (["v2"], "succeeded")


def test_a_canary_that_goes_bad_is_rejected_and_the_old_replicas_never_notice():
    world = serving(2)
    good = [a.id for a in world.live()]
    roll_to(world, "v2", update={"canary": 1})
    world.serve(100, none)
    assert world.workload().rollout_phase == "canary"
    world.serve(10, only(world, "v2"))
    assert ([a.id for a in world.live()], world.status().status) == (good, "rolled-back")


def test_a_group_waits_for_the_watch_and_goes_back_as_one():
    world, group = Proxied(), {"together": "shop"}
    for command in ("v1", "v2"):
        world.apply_together(
            spec(**ROUTED, command=[command], update=group), spec("worker", command=[command], update=group)
        )
        world.serve(10, only(world, "v2", 1), each=1)
    assert (world.commands("worker"), world.status("worker").outcome) == (["v2"], None)
    world.serve(20, only(world, "v2", 1), each=1)
    assert world.commands() + world.commands("worker") == ["v1", "v1"]


def test_without_rollback_it_halts_and_fails_until_it_answers_well():
    world = serving(4)
    roll_to(world, "v2", update={"rollback": False})
    world.serve(100, only(world, "v2"))
    assert world.commands().count("v1") >= 2
    assert (world.status().status, world.status().outcome) == ("failing", "failed")
    assert gives(world.status().reason, Why.too_many_errors)
    world.serve(30, none)
    assert (world.commands(), world.status().outcome) == (["v2"] * 4, "succeeded")


def test_an_outage_that_both_versions_share_does_not_prolong_a_halt():
    world = serving(4)
    roll_to(world, "v2", update={"rollback": False})
    world.serve(10, only(world, "v2"))
    world.serve(30, lambda _: 50)
    assert world.status().status == "failing"
    world.serve(40, none)
    assert (world.commands(), world.status().outcome) == (["v2"] * 4, "succeeded")


def test_a_higher_limit_lets_a_halted_version_go_on():
    world = serving(4)
    roll_to(world, "v2", update={"rollback": False})
    world.serve(10, only(world, "v2"))
    roll_to(world, "v2", update={"rollback": False, "max_error_rate": 1})
    until_over(world, only(world, "v2"))
    assert (world.commands(), world.status().outcome) == (["v2"] * 4, "succeeded")


def test_a_bad_secret_halts_its_roll_and_spares_the_replicas_that_have_the_old_one():
    world = Proxied()
    world.do(secrets.set_secret, "default", "key", "good")
    serving(4, world=world, secrets={"KEY": "key"})
    good = {a.id for a in world.live()}
    world.do(secrets.set_secret, "default", "key", "bad")
    world.serve(100, lambda replica: 50 * (replica.id not in good))
    assert len(good & {a.id for a in world.live()}) >= 2
    assert (world.workload().version, world.status().outcome) == (2, "failed")


@pytest.mark.parametrize("change", [versions.restart_workload, versions.roll_back])
def test_a_restart_and_a_rollback_are_never_undone(change):
    world = serving()
    roll_to(world, "v2")
    world.serve(20, none)
    [before] = world.live()
    world.do(change, world.workload())
    world.serve(60, lambda replica: 50 * (replica.id != before.id))
    assert (world.workload().version, world.status().outcome) == (3, "succeeded")


def test_a_first_deployment_has_nothing_to_be_compared_with():
    world = Proxied()
    roll = {**ROUTED, "command": ["v1"]}
    world.apply(**roll)
    assert until_over(world, only(world, "v1")) == 1
    assert world.status().outcome == "succeeded"


def test_a_version_applied_during_the_watch_goes_back_to_the_last_that_passed():
    world = serving(each=1)
    roll_to(world, "v2")
    world.serve(5, only(world, "v2", 1), each=1)
    roll_to(world, "v3")
    world.serve(30, lambda replica: 50 * (world.command_of(replica) != "v1"))
    assert world.commands() == ["v1"]


def test_a_rejected_version_gets_a_fresh_trial_when_it_is_applied_again():
    world = serving()
    roll_to(world, "v2")
    world.serve(10, only(world, "v2"))
    roll_to(world, "v2")
    until_over(world, none)
    assert (world.commands(), world.status().outcome) == (["v2"], "succeeded")


@pytest.mark.parametrize("rate", [0, 0.05, 1])
def test_the_limit_needs_routes(rate):
    with pytest.raises(ValidationError, match=r"update\.max_error_rate"):
        spec(update={"max_error_rate": rate})
