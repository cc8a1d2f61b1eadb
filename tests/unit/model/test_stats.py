"""The services' reading of stats takes and refuses what `NodeStats` does."""

import json

import msgspec
import pytest

from trimtab.model.messages import NodeStats
from trimtab.model.stats import LatestStats, decode_stats

FIGURES = [0, 1, 0.5, 2.0, "3", None, -1, 1e15, 1e308, 2**63 - 1, 2**63, 10**400, float("nan"), float("inf")]


def bodies(figure):
    plain = {"node": "n1", "time": 1, "usage": {}, "of_a_later_release": [1]}
    for name in NodeStats.model_fields.keys() - {"schema_version", "node", "usage", "allocations"}:
        yield plain | {name: figure}
    for name in ("cpu", "memory", "disk", "throttled"):
        yield plain | {"usage": {name: figure}}
        yield plain | {"allocations": {"a": {name: figure}}}


@pytest.mark.parametrize("figure", FIGURES, ids=lambda figure: str(figure)[:20])
def test_it_agrees_with_the_message(figure):
    for body in bodies(figure):
        data = json.dumps(body).encode()
        try:
            expected = NodeStats.model_validate_json(data).model_dump(exclude={"schema_version"})
        except ValueError:
            with pytest.raises(ValueError, match=r"\w"):
                decode_stats("n1", data)
        else:
            assert msgspec.to_builtins(decode_stats("n1", data)) == expected


@pytest.mark.parametrize(
    "data", [b"", b"null", b'{"node": "\xff"}', b'{"x": ' + b"[" * 100_000], ids=range(4)
)
def test_what_is_no_message_is_refused(data):
    with pytest.raises(ValueError, match=r"\w"):
        decode_stats("n1", data)


def test_the_latest_are_kept_under_the_node_that_sent_them():
    latest = LatestStats()
    for cpu in (1, 2):
        data = json.dumps({"node": "liar", "time": 1, "usage": {"cpu": cpu}}).encode()
        latest.keep(cpu, decode_stats("n1", data), data)
        assert (latest.of("n1").node, latest.of("n1").usage.cpu, latest.of("liar")) == ("n1", cpu, None)
    latest.keep_only(["n2"])
    assert latest.of("n1") is latest.heard_at("n1") is None
