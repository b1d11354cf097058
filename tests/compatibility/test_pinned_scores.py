"""Each learner and feature option gives the release's results, bit for bit.

Weights, `--on-timeout`, and entities with late labels have been learned otherwise since. So has
`--interactions`, but only by new models.
"""

import math

import pytest
from msgspec.structs import replace

from stream_svm.model.learner.learner import Learner
from tests.compatibility.pins import results, scores


@pytest.fixture(scope="module")
def pins():
    return results.read(scores.FILE)


OTHER_PROBABILITIES = ("weights-lambda", "weights-multiclass")
ONLY_STORED_MODELS = ("interactions", "interactions-multiclass")
OTHER_SCORES = (
    "weights",
    "late-entity",
    "on-timeout",
    "on-timeout-multiclass",
    "on-timeout-entity",
)


@pytest.mark.parametrize(
    "case", sorted(scores.CASES.keys() - {*OTHER_PROBABILITIES, *OTHER_SCORES, *ONLY_STORED_MODELS})
)
def test_as_the_release_scored(case, pins):
    results.check(scores.CASES[case](), pins[case])


@pytest.mark.parametrize("case", ONLY_STORED_MODELS)
def test_the_learner_of_a_stored_model_scores_as_the_release_did(case, pins, monkeypatch):
    def configure(learner, options, classes, original=Learner.configure):
        original(learner, replace(options, legacy_input=True), classes)

    monkeypatch.setattr(Learner, "configure", configure)
    results.check(scores.CASES[case](), pins[case])


@pytest.mark.parametrize("case", OTHER_PROBABILITIES)
def test_weights_move_only_the_probabilities_of_plain_and_multiclass_models(case, pins):
    found, pinned = (each["predictions"]["digests"] for each in (scores.CASES[case](), pins[case]))
    assert [column for column in pinned if found[column] != pinned[column]] == ["probability"]


@pytest.mark.parametrize("case", OTHER_SCORES)
def test_a_model_that_learns_otherwise_still_takes_the_same_examples_and_labels(case, pins):
    def accounts(result):
        summary, ids = result["summary"], result["predictions"]["digests"]["id"]
        labels = [summary.get(key) for key in ("pending", "expired", "unmatched_labels")]
        return ids, result["model"]["step"], results.counts_of(summary), labels

    found = scores.CASES[case]()
    assert accounts(found) == accounts(pins[case])
    assert found["summary"].get("repeated_labels") == pins[case]["summary"].get("repeated_labels")


def test_the_cases_reach_what_they_are_named_for(pins):
    assert pins.keys() == scores.CASES.keys()
    for case in ("many-rows", "many-rows-lambda"):
        assert pins[case]["model"]["features"] > 70_000  # Cells are chained past row 65,536.
    assert pins["many-scores"]["distinct_scores"] > 6144  # Then the histogram's bins merge.
    assert pins["drift"]["summary"]["drift_events"] > 0
    assert pins["max-features"]["predictions"] != pins["sparse"]["predictions"]
    assert pins["max-entities"]["predictions"] != pins["entity"]["predictions"]
    for case in ("threshold", "flag-rate", "late", "on-timeout-entity"):
        assert pins[case]["summary"]["flagged"] > 0
    for figure in ("pending", "expired", "unmatched_labels", "repeated_labels"):
        assert pins["late"]["summary"][figure] > 0
    assert not any(pin["summary"]["rejected"] for pin in pins.values() if "summary" in pin)


def test_one_bit_of_one_score_is_a_difference():
    predictions = [{"score": 0.1 * i} for i in range(30)]
    pinned = results.of_predictions(predictions)
    predictions[7]["score"] = math.nextafter(predictions[7]["score"], 1)
    assert len(results.differences(results.of_predictions(predictions), pinned)) == 1
