"""The harness's own logic: what it sends, what it accepts, and how it judges."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import workloads
from benchmarks.figures import Failed, spread
from benchmarks.speed import commands, programs, report
from benchmarks.speed.__main__ import main
from benchmarks.speed.caller import Caller
from benchmarks.speed.peers.learner import Learner
from benchmarks.speed.results import TARGETS, WORKLOADS, Results
from benchmarks.speed.selection import select
from benchmarks.speed.trial import Trial, check_predictions
from tests.compatibility import upgrade


def published(ids, probability=lambda id: id / 10):
    rows = ({"id": str(id), "prediction": 1, "probability": probability(id)} for id in ids)
    return [json.dumps(row).encode() for row in rows]


def test_a_stream_repeats_its_rows_under_fresh_ids_and_labels_trail_across_backlogs():
    workload = workloads.Workload("w", "numeric", [(b'{"x":0}', 0), (b'{"x":1}', 1)], label_delay=2)
    messages = [*workload.messages(range(2)), *workload.messages(range(2, 4))]
    assert [(key, json.loads(value)) for key, value in messages] == [
        (b"0", {"id": "0", "features": {"x": 0}}),
        (b"1", {"id": "1", "features": {"x": 1}}),
        (b"0", {"id": "0", "label": 0}),
        (b"2", {"id": "2", "features": {"x": 0}}),
        (b"1", {"id": "1", "label": 1}),
        (b"3", {"id": "3", "features": {"x": 1}}),
    ]


@pytest.mark.parametrize(
    "values",
    [
        published([0, 2]),
        published([0, 1, 1, 2]),
        published([0, 2, 1]),
        published([0, 1, 2], lambda _: 0.5),
        [b'{"id": "%d", "features": {}}' % id for id in range(3)],
    ],
    ids=["lost", "repeated", "reordered", "constant", "copied"],
)
def test_only_real_predictions_count(values):
    assert check_predictions("peer", range(3), published(range(3))) == [1, 1, 1]
    with pytest.raises(Failed):
        check_predictions("peer", range(3), values)


@pytest.mark.parametrize("name", ["sms_spam", "dense500", "embeddings"])
def test_fresh_rows_do_not_repeat_and_depend_on_their_id_alone(name):
    workload, ids = workloads.load(name, None), [*range(300), *range(20_000, 20_300)]
    rows = list(map(workload.row, ids))
    assert len({features for features, _ in rows}) == len(ids)
    assert [workload.label(id) for id in ids] == [label for _, label in rows]
    assert [workload.row(id) for id in reversed(ids)] == rows[::-1]


def test_an_embedding_is_a_list_of_unit_length():
    vector = json.loads(workloads.load("embeddings", None).row(7)[0])["embedding"]
    assert len(vector) == 1536
    assert np.linalg.norm(vector) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "rows"),
    [("elec2", 6000), ("sms_spam", 6000), ("late_labels", 6000), ("embeddings", 1500)],
)
def test_the_peers_learner_beats_the_majority_class(name, rows):
    workload = workloads.load(name, None)
    learner, right = Learner(workload.kind), []
    for _, value in workload.messages(range(rows)):
        row = msgspec.json.decode(value)
        if answer := learner.handle(row["id"], row.get("features"), row.get("label")):
            right.append((answer["prediction"] == 1) == workload.label(int(answer["id"])))
    positive = np.mean([workload.label(id) for id in range(rows // 2, rows)])
    assert len(right) == rows
    assert np.mean(right[rows // 2 :]) > max(positive, 1 - positive) + 0.1


@pytest.mark.parametrize("slow_round", range(5))
def test_a_one_off_cost_in_the_warm_up_does_not_shrink_the_backlogs(slow_round, monkeypatch):
    """The program takes 4 µs a row, 5 ms a backlog, and half a second more once."""
    costs = []

    def stage(_topic, ids, *_):
        costs.append(4e-6 * len(ids) + 0.005 + 0.5 * (len(costs) == slow_round))
        cluster.records = lambda *_: [SimpleNamespace(offset=int)] * len(ids)
        return len(ids)

    spent = []
    cluster = SimpleNamespace(
        stage=stage, release=lambda: spent.append(costs[-1]), span=lambda _: (0, 0)
    )
    child = Mock(cpu_seconds=lambda: sum(spent))
    workload = Mock(messages=lambda ids: ids, label_input=False, row_bytes=100)
    monkeypatch.setattr(Trial, "_verify", lambda *_: {})
    trial = Trial(cluster, child, "input", workload, copies=False, ordered=True)
    trial.warm_up(1)
    assert trial.rows_for(1) == pytest.approx(250_000, rel=0.1)


def test_requests_count_only_once_the_backlog_is_seen_to_outlast_them(monkeypatch):
    wait = 1
    monkeypatch.setattr(Caller, "_ask", lambda _: wait)
    caller = Caller("127.0.0.1", iter([]))
    for wait in (2, 3, 4):  # noqa: B007
        caller.round()
    assert set(caller.waits) == {2, 3}


def test_ratios_come_from_medians_and_need_both_sides():
    results = Results({})
    for program, costs in {"stream-svm": [4, 5, 60], "plain": [100], "copy": [2]}.items():
        for cost in costs:
            sample = {"cpu_us": cost, "per_second": 1, "peak_mb": 1, "messages": 1}
            results.add("elec2", program, sample)
    stored = msgspec.json.decode(msgspec.json.encode(results), type=Results)
    assert [(verdict.value, verdict.met) for verdict in stored.verdicts] == [
        (20, True),
        (2.5, False),
    ]
    assert not stored.passed
    assert "| stream-svm ÷ copy loop | 2.50 | ≤ 2.3 | **no** |" in report.markdown(stored)
    assert "| stream-svm ÷ copy loop | 2.50 |\n" in report.markdown(stored)


@pytest.mark.parametrize(("seconds", "status"), [(0.2, 0), (2, 1)])
def test_a_missed_target_fails_the_command(seconds, status, monkeypatch, tmp_path):
    def timed(command):
        return {"seconds": seconds if "--help" in command else 3}

    monkeypatch.setattr(commands, "_timed", timed)
    monkeypatch.setattr("benchmarks.speed.__main__._PACKAGES", ())  # Some need the bench extra.
    result = CliRunner().invoke(main, ["--only", "help", "--out", tmp_path], catch_exceptions=False)
    assert result.exit_code == status


def test_a_default_run_has_the_programs_of_every_target_and_no_needless_slow_one():
    chosen = select([])
    for target in TARGETS:
        assert {target.above, target.below} & programs.PROGRAMS.keys() <= {*chosen[target.part]}
    assert [part for part in WORKLOADS if "quix" in chosen[part]] == ["elec2", "elec2_16kb"]
    assert max(upgrade.RELEASES, key=upgrade.RELEASES.get) == programs.RELEASE


def test_spread_shows_the_median_and_the_range():
    assert spread([1234.5, 0.5, 99.99]) == "100 (0.500–1,234)"


def test_filters_pick_parts_and_programs():
    assert select(["elec2/copy", "help", "e*2/stream-svm"]) == {
        "elec2": ["stream-svm", "copy"],
        "help": ["stream-svm"],
    }
    with pytest.raises(ValueError, match="elec3"):
        select(["elec3"])
