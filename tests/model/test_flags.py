"""`--threshold`, `--flag-rate` and `--flag-by`."""

import math
from itertools import pairwise

import numpy as np
import pytest

from stream_svm.cli.kinds import share
from stream_svm.errors import BadUsage
from stream_svm.model import Model
from stream_svm.model.batches import FLAGGED
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.pipeline import predict
from tests.support import streams
from tests.support.learning import feed, new_model, run_numbers
from tests.support.offline import events_of, replayed

N = 100_000
NOISE = np.random.default_rng(0).normal(size=N)
TIME = np.arange(N)


def flags_of(values, rate=0.005):
    """The flags of unlabelled traffic, from a model whose score rises with the value."""
    model = new_model(lam=1.0, flag_rate=rate)
    feed(model, [{"x": 1}, {"x": -1}], [1, 0])
    return run_numbers(model, values).flags == FLAGGED


@pytest.mark.parametrize("rate", [0.005, 0.1, 0.9])
def test_the_top_share_is_flagged(rate):
    flagged = flags_of(NOISE, rate)
    assert flagged.mean() == pytest.approx(rate, rel=0.03)
    assert (NOISE[flagged] > np.quantile(NOISE, 1 - rate)).mean() > 0.88


@pytest.mark.parametrize(
    "values",
    [NOISE.round(), NOISE * 0, NOISE + 9 * (TIME > N / 3), NOISE - 9 * (TIME > N / 3), TIME],
    ids=["ties", "constant", "leap", "fall", "ever higher"],
)
def test_the_rate_holds_without_a_flood(values):
    flagged = flags_of(values, 0.02)
    assert flagged.mean() == pytest.approx(0.02, rel=0.05)
    assert np.convolve(flagged, np.ones(1000)).max() < 20 + 200


def test_flags_saved_while_the_scores_were_low_are_not_spent_on_low_scores():
    flagged = flags_of(NOISE + 9 * (TIME < 1500))[1500:]
    assert np.convolve(flagged, np.ones(2000)).max() < 40
    assert np.quantile(NOISE[1500:][flagged], 0.05) > 1.5


def test_an_untaught_model_flags_nothing_and_saves_up_nothing():
    model = new_model(flag_rate=0.02)
    assert not (run_numbers(model, NOISE[:20_000]).flags == FLAGGED).any()
    assert model.report().flags.threshold is None
    flagged = run_numbers(model, NOISE[:1000], NOISE[:1000] > 2).flags == FLAGGED
    assert 10 <= flagged.sum() <= 30


def test_batches_and_takeovers_change_nothing():
    values, labels = NOISE[:9000], NOISE[:9000] + NOISE[-9000:] > 1
    whole, leader = new_model(flag_rate=0.1), new_model(flag_rate=0.1)
    follower, flags = Model.from_snapshot(leader.snapshot()), []
    for a, b in pairwise([0, 1, 7, 400, 1361, 6100, 6200, 9000]):
        flags += run_numbers(leader, values[a:b], labels[a:b]).flags.tolist()
        follower.apply_delta(leader.take_delta())
        leader, follower = follower, Model.from_snapshot(leader.snapshot())
    assert flags == run_numbers(whole, values, labels).flags.tolist()
    assert leader.snapshot() == follower.snapshot() == whole.snapshot()


@pytest.mark.parametrize("option", [{"threshold": 0.8}, {"flag_rate": 0.2}])
def test_a_late_label_is_counted_against_the_published_flag(option):
    stream = list(streams.examples(1500))
    result = replayed(streams.delayed(stream, 300), ModelOptions(**option), LabelWait(wait_ms=1))
    flags = result.pipeline.model.report().flags
    pairs = [(p["flagged"], e["label"]) for p, e in zip(result.predictions, stream, strict=True)]
    assert flags.true_positives == pairs.count((True, 1)) > 100
    assert flags.false_positives == pairs.count((True, 0))
    assert flags.false_negatives == pairs.count((False, 1))
    assert flags.true_negatives == pairs.count((False, 0))
    assert flags.flagged == flags.true_positives + flags.false_positives


@pytest.mark.parametrize(
    "option", [{"threshold": 0.8}, {"flag_rate": 0.2}, {"threshold": 0.8, "flag_rate": 0.05}]
)
def test_predict_flags_by_the_score_in_force_and_changes_nothing(option):
    model = replayed(streams.examples(500), ModelOptions(**option)).pipeline.model
    before, threshold = model.snapshot(), model.report().flags.threshold
    answers = predict(model, events_of(model, list(streams.examples(100, seed=1))), explained=True)
    assert [a["flagged"] for a in answers] == [a["score"] >= threshold for a in answers]
    assert {a["flagged"] for a in answers} == {True, False}
    assert model.snapshot() == before


@pytest.mark.parametrize("scale", [{"threshold": 0.97}, {"threshold": 600.0, "flag_by": "amount"}])
def test_given_both_a_prediction_is_flagged_if_either_says_so(scale):
    def flags(**options):
        said = replayed(streams.examples(1500), ModelOptions(**scale | options)).predictions
        return np.array([p["flagged"] for p in said])

    fixed, top = flags(), flags(threshold=None, flag_rate=0.2)
    assert (fixed & ~top).any() and (top & ~fixed).any()
    assert flags(flag_rate=0.2).tolist() == (fixed | top).tolist()


def test_flag_by_ranks_by_the_expected_amount_and_changes_no_score():
    stream = list(streams.examples(3000))
    said = replayed(stream, ModelOptions(flag_by="amount", flag_rate=0.1)).predictions
    assert [p["score"] for p in said] == [p["score"] for p in replayed(stream).predictions]
    flagged, chances = (np.array([p[key] for p in said]) for key in ("flagged", "probability"))
    expected = chances * [abs(example["features"]["amount"]) for example in stream]
    assert flagged.mean() == pytest.approx(0.1, rel=0.05)
    assert (expected[flagged] > np.quantile(expected, 0.9)).mean() > 0.88


@pytest.mark.parametrize("option", [{"threshold": 0.0}, {"threshold": 50.0}, {"flag_rate": 0.9}])
def test_a_negative_amount_counts_by_its_size_and_a_missing_one_is_never_flagged(option):
    model = new_model(flag_by="order.total", **option)
    assert feed(model, [{"order": {"total": 900}}]).flags[0] != FLAGGED  # It has no evidence.
    feed(model, [{"x": 1}, {"x": -1}] * 20, [1, 0] * 20)
    amounts = [500, -500, "500.00", 1e308, None, 0, "a lot", [500]]
    stream = [{"features": {"x": 1, "order": {"total": amount}}} for amount in amounts] * 20
    flags = [p["flagged"] for p in replayed(stream, model=model).predictions]
    assert flags[8:] == ([True] * 4 + [False] * 4) * 19


@pytest.mark.parametrize("wait", [None, LabelWait(wait_ms=300, on_timeout="0")])
def test_the_amount_caught_is_that_of_the_final_positives(wait):
    stream = list(streams.examples(900))
    options, messages = ModelOptions(flag_by="amount", flag_rate=0.2), stream
    if wait:  # Each is first reported positive, and then gets its real label.
        messages = [
            message
            for i, example in enumerate(stream)
            for message in [
                streams.unlabelled(example),
                *({"id": early["id"], "label": 1} for early in stream[max(i - 5, 0) : i][:1]),
                *map(streams.label_of, stream[i - 50 : i - 49] if i >= 50 else ()),
            ]
        ] + list(map(streams.label_of, stream[-50:]))
    times = [1_700_000_000_000 + i for i in range(len(messages))]
    results = [replayed(messages, options, wait, batch, times) for batch in (3000, 61)]
    for result in results:
        result.pipeline.pass_silence(1000)
    flags, other = (result.pipeline.model.report().flags for result in results)
    sums = {True: 0.0, False: 0.0}
    for said, example in zip(results[0].predictions, stream, strict=True):
        sums[said["flagged"]] += example["label"] * abs(example["features"]["amount"])
    assert (flags.caught_amount, flags.missed_amount) == pytest.approx((sums[True], sums[False]))
    assert flags.amount_recall == pytest.approx(sums[True] / sum(sums.values()))
    assert flags.amount_recall > flags.recall > 0.1
    assert flags == other == Model.from_snapshot(result.pipeline.model.snapshot()).report().flags


def test_a_flag_by_that_names_no_field_is_warned_of():
    options = ModelOptions(flag_by="amuont", flag_rate=0.1, text=("note",))
    result = replayed(streams.examples(1500), options)
    [advice] = result.pipeline.model.health().advice
    assert "--flag-by names 'amuont'" in advice.text and "did you mean 'amount'" in advice.text
    assert not any(p["flagged"] for p in result.predictions)


def test_the_options_may_change_at_any_restart():
    model, shares = new_model(), []
    for option in [{"flag_rate": 0.3}, {"flag_rate": 0.05}, {"threshold": 0.0}, {}]:
        model = Model.from_snapshot(model.snapshot())
        model.configure(ModelOptions(**option))
        predictions = replayed(streams.examples(1000), model=model).predictions
        shares.append(np.mean([p.get("flagged", np.nan) for p in predictions]))
    assert shares == pytest.approx([0.3, 0.05, 1, np.nan], abs=0.02, nan_ok=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flag_by": "amount"}, "--flag-by needs --flag-rate or --threshold"),
        ({"flag_by": "amount", "threshold": -1.0}, "--threshold must be an amount of 'amount'"),
        ({"flag_by": "a", "threshold": 9.0, "ignore": ("a",)}, "--flag-by .* --ignore names 'a'"),
        ({"flag_by": "a", "threshold": 9.0, "entity": ("a",)}, "--flag-by .* --entity names 'a'"),
        ({"flag_by": "a.b", "threshold": 9.0, "text": ("a",)}, "--flag-by .* --text names 'a'"),
        ({"threshold": 9.0}, "--threshold must be a probability"),
        ({"threshold": 0.5, "multiclass": True}, "--threshold .* --multiclass"),
        ({"flag_rate": 0.1, "classes": ("a", "b", "c")}, "--flag-rate .* --classes"),
        ({"threshold": math.nan}, "--threshold must"),
        ({"flag_rate": 0.0}, "--flag-rate must"),
        ({"flag_rate": 5.0}, "--flag-rate must .* not 500%"),
    ],
)
def test_senseless_options_are_refused_by_name(options, message):
    with pytest.raises(BadUsage, match=message):
        new_model(**options)


def test_a_share_is_a_fraction_or_a_percentage():
    assert share("0.7%") == share(" 0.007") == 0.007
    with pytest.raises(ValueError, match="not a share"):
        share("half")
