"""The harness's own logic: what it sends, what it accepts, and how it judges."""

import json

import msgspec
import pytest
from click.testing import CliRunner

from benchmarks import workloads
from benchmarks.figures import Failed, spread
from benchmarks.speed import commands, programs, report
from benchmarks.speed.__main__ import main
from benchmarks.speed.peers.learner import Learner
from benchmarks.speed.results import Results
from benchmarks.speed.selection import select
from benchmarks.speed.trial import check_predictions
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


@pytest.mark.parametrize("name", ["elec2", "sms_spam", "late_labels"])
def test_the_peers_learner_beats_the_majority_class(name):
    workload = workloads.load(name, None)
    learner, right = Learner(workload.kind), []
    for _, value in workload.messages(range(6000)):
        row = json.loads(value)
        if answer := learner.handle(row["id"], row.get("features"), row.get("label")):
            right.append((answer["prediction"] == 1) == workload.row(int(answer["id"]))[1])
    positive = sum(label for _, label in workload.rows[3000:6000]) / 3000
    assert len(right) == 6000
    assert sum(right[3000:]) / 3000 > max(positive, 1 - positive) + 0.1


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
    assert "| stream-svm ÷ copy loop | 2.50 | ≤ 2.2 | **no** |" in report.markdown(stored)


@pytest.mark.parametrize(("seconds", "status"), [(0.2, 0), (2, 1)])
def test_a_missed_target_fails_the_command(seconds, status, monkeypatch, tmp_path):
    def timed(command):
        return {"seconds": seconds if "--help" in command else 3}

    monkeypatch.setattr(commands, "_timed", timed)
    monkeypatch.setattr("benchmarks.speed.__main__._PACKAGES", ())  # Some need the bench extra.
    result = CliRunner().invoke(main, ["--only", "help", "--out", tmp_path], catch_exceptions=False)
    assert result.exit_code == status


def test_the_release_runs_only_when_it_is_named():
    assert "release" not in select([])["elec2"] + select(["elec2"])["elec2"]
    assert select(["adult/release"]) == {"adult": ["release"]}
    assert programs.RELEASE == upgrade.RELEASE


def test_spread_shows_the_median_and_the_range():
    assert spread([1234.5, 0.5, 99.99]) == "100 (0.500–1,234)"


def test_filters_pick_parts_and_programs():
    assert select(["elec2/copy", "help", "e*/stream-svm"]) == {
        "elec2": ["stream-svm", "copy"],
        "help": ["stream-svm"],
    }
    with pytest.raises(ValueError, match="elec3"):
        select(["elec3"])
