"""What stats and traffic come to in one step, and how frames are stored."""

import numpy as np
import pytest

from tests.support.recording import frame_of
from tests.support.world import GiB, Sandbox
from trimtab.changes.policy import Sample, TrafficSample
from trimtab.ledger.interest import Interest
from trimtab.ledger.view import View
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.records import replace
from trimtab.model.traffic import Answers, Flow, Traffic
from trimtab.usage.frames import COLUMNS, Frame, packed, part_of, series_id, unpacked
from trimtab_services.recorder.tally import Tally


class Step:
    def __init__(self, nodes=2, **fields):
        self.world = Sandbox(nodes=nodes)
        self.world.apply(replicas=2, resources={"cpu": 0.5, "memory": "1GiB"}, **fields)
        self.tally, self.live = Tally(self.world.settings, 0), self.world.live()

    def hear(self, at, node, used):
        each = {id: Usage(cpu=cpu, memory=round(cpu * GiB)) for id, cpu in used.items()}
        stats = NodeStats(node=node, time=0, usage=Usage(cpu=1 + sum(used.values())), allocations=each)
        self.tally.hear(self.world.view, Sample(at, stats))

    def close(self, now=60):
        self.frames = self.tally.close(self.world.view, now).frames

    def of(self, kind, name, slot=""):
        row = self.frames["slots" if kind in ("slot", "rest") else "totals"].row_of(
            series_id(kind, name, slot)
        )
        return row if row is None else {name: pytest.approx(row[at]) for name, at in COLUMNS.items()}


def test_means_and_peaks_by_slot_workload_and_node():
    step = Step()
    first, second = step.live
    for at, cpu in enumerate((1, 1, 4)):
        step.hear(at, first.node, {first.id: cpu})
    step.hear(0, second.node, {second.id: 0.25})
    step.close()
    slot, whole = step.of("slot", "default/web", "0"), step.of("workload", "default/web")
    assert (slot["cpu"], slot["cpu_peak"], slot["memory_peak"], slot["cpu_booked"]) == (2, 4, 4 * GiB, 0.5)
    assert (whole["cpu"], whole["cpu_peak"], whole["cpu_booked"], whole["replicas"]) == (2.25, 4.25, 1, 2)
    node = step.of("node", first.node)
    assert (node["cpu"], node["cpu_peak"], node["memory_booked"], node["cpu_capacity"]) == (3, 5, GiB, 4)
    assert step.of("rest", first.node)["cpu"] == 1


def test_seats_and_summing_in_parts_change_no_figure(monkeypatch):
    def frames(interest):
        step = Step(nodes=4)
        step.world.apply("other", replicas=9, resources={"cpu": 0.25})
        view, chance = View(step.world.ledger.copy(), interest), np.random.default_rng(1)
        for at in range(5):
            for node in view.nodes:
                ids = ["unknown", *(a.id for a in step.world.view.live_on[node])][at // 3 :]
                each = {id: Usage(chance.random(), 2**20, 0, 2 * chance.random()) for id in ids}
                stats = NodeStats(node=node, time=0, usage=Usage(cpu=8), allocations=each)
                step.tally.hear(view, Sample(at, stats))
        return step.tally.close(view, 60).frames

    expected = frames(Interest())
    monkeypatch.setattr("trimtab_services.recorder.tally._ROWS_AT_ONCE", 1)
    for plane, frame in frames(Interest(running="seat")).items():
        assert frame.ids.tolist() == expected[plane].ids.tolist()
        assert frame.rows == pytest.approx(expected[plane].rows)


def test_a_node_speaks_only_for_what_the_ledger_has_on_it():
    step = Step()
    first, second = step.live
    step.hear(0, first.node, {second.id: 9, "unknown": 9})
    step.hear(0, "stranger", {second.id: 9})
    step.close()
    assert step.of("workload", "default/web") is None and step.of("node", "stranger") is None
    assert step.of("node", first.node)["replicas"] == 0


@pytest.mark.parametrize(("kind", "slots"), [("batch", 1), ("service", 0)])
def test_runs_make_no_series_of_their_own_and_one_after_another_do_not_add_up(kind, slots):
    step = Step(type=kind)
    for number in range(40):
        run = replace(step.live[0], id=f"a{number}", run=f"r{number}", uid=f"r{number}")
        step.world.view.allocations[run.id] = run
        step.hear(number, run.node, {run.id: 2})
    step.close()
    whole = step.of("workload", "default/web")
    assert (whole["cpu"], whole["cpu_peak"], whole["replicas"]) == (2, 2, 1)
    assert (len(step.frames["totals"].ids), len(step.frames["slots"].ids)) == (2, 1 + slots)


def test_a_node_whose_turn_misses_one_step_stays_in_the_sum_and_a_silent_one_leaves_it():
    step, sums = Step(), []
    first, second = step.live
    for at in (-5, 59):
        step.hear(at, second.node, {second.id: 1})
    for end in (60, 120, 180, 240):
        step.hear(end - 1, first.node, {first.id: 1})
        step.close(end)
        sums.append(step.of("workload", "default/web")["cpu"])
    assert sums == [2, 2, 2, 1]


def test_a_flood_of_stats_is_not_kept():
    step = Step()
    for number in range(1000):
        step.hear(0, step.live[0].node, {step.live[0].id: 1 + (number > 500)})
    step.close()
    assert step.of("workload", "default/web")["cpu_peak"] == 1


def test_only_an_edge_counts_requests_and_only_for_the_workloads_own_replicas():
    step = Step(ports=["http"], routes=[{"host": "web.test"}])
    step.world.apply("other")
    step.world.join("edge", {"cpu": 1}, edge_ports={"http": 80})
    replicas = {step.live[1].id: Answers(requests=5), step.world.live("other")[0].id: Answers(requests=2)}
    traffic = Traffic(workloads={"default/web": Flow(requests=7, replicas=replicas), "a/b": Flow(requests=1)})
    for node in ("edge", "n1"):
        step.tally.hear_traffic(step.world.view, TrafficSample(0, node, traffic))
    step.close()
    assert step.of("workload", "default/web")["requests"] == step.of("node", "edge")["requests"] == 7
    assert step.of("slot", "default/web", "1")["requests"] == 5 and len(step.frames["slots"].ids) == 1


def test_stored_peaks_are_never_low_and_bookings_are_exact():
    chance = np.random.default_rng(1)
    ids, used = chance.integers(1, 2**64, 3000, np.uint64), chance.uniform(1, 2**36, 3000)
    frame = frame_of(ids, memory=used, memory_peak=used, memory_booked=100 * 2**20, restarts=3)
    parts = list(frame.dump())
    ratios = Frame.load(parts).rows / np.maximum(frame.rows, 1)
    assert ((ratios[:, COLUMNS["memory_peak"]] >= 1) & (ratios[:, COLUMNS["memory_peak"]] < 1.0005)).all()
    assert (abs(ratios[:, COLUMNS["memory"]] - 1) < 0.002).all()
    assert (ratios[:, [COLUMNS["memory_booked"], COLUMNS["restarts"]]] == 1).all()
    assert all(
        Frame.load([parts[part_of(id, len(parts))]]).row_of(id) is not None for id in ids[:50].tolist()
    )
    assert len(Frame.load([parts[0][:-9], b"junk", None]).ids) == 0


def test_stored_bytes_have_no_line_that_could_pass_for_a_command():
    data = np.random.default_rng(1).bytes(100_000) + b"\r\nEXEC\r\n\x1b1\x1b0"
    assert b"\n" not in packed(data) and unpacked(packed(data)) == data
