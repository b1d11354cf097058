"""`--reasons`."""

from itertools import pairwise

import numpy as np
import pytest

from stream_svm import StreamSVM
from stream_svm.model import UNLABELLED, Examples, Model
from stream_svm.model.batches import FLAGGED
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.pipeline import predict
from tests.support import streams
from tests.support.learning import feed, mixed_stream, new_model, run_numbers
from tests.support.offline import events_of, replayed

EVERY = 100


def messages(count, classes=None):
    pairs = zip(*mixed_stream(count, classes=classes), strict=True)
    return [{"id": i, "features": x, "label": y} for i, (x, y) in enumerate(pairs)]


def by_feature_name(reasons):
    """As `?explain=true` names them."""
    marks = {"note": ":", "colour": "=", "tags": "="}
    named = {}
    for feature, value, part in (reason.values() for reason in reasons):
        name = f"{feature}{marks[feature]}{value}" if feature in marks else feature
        named[name.replace("<2-digit number>", "#2").replace(" ", "")] = part
    return named


def shared_among_fields(contributions, tenant):
    shares = {}
    for name, part in contributions.items():
        factors = name.replace(" ", "").split("×")
        factors = factors[1:] if len(factors) > 1 and factors[0] == tenant else factors
        for factor in factors:
            shares[factor] = shares.get(factor, 0.0) + part / len(factors)
    return {name: part for name, part in shares.items() if part}


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"lam": 0.01},
        {"classes": ("low", "middle", "high")},
        {"cross": ("colour,x", "x,y"), "interactions": True},
        {"per": ("colour",), "cross": ("x,y",)},
    ],
    ids=str,
)
def test_they_are_the_contributions_at_the_time_of_scoring(option):
    options = ModelOptions(text=("note",), reasons=EVERY, **option)
    stream, model = messages(400, option.get("classes")), Model(options)
    published = replayed(stream, options).predictions
    for start, end in pairwise([0, 20, 150, 399]):
        replayed(stream[start:end], model=model)
        [then] = predict(model, events_of(model, [stream[end]]), explained=True)
        tenant = "per" in option and f"colour={stream[end]['features']['colour']}"
        reasons, expected = published[end]["reasons"], then["contributions"]
        assert by_feature_name(reasons) == pytest.approx(shared_among_fields(expected, tenant))
        parts = [reason["contribution"] for reason in reasons]
        assert sum(parts) + then["bias"] == pytest.approx(published[end]["score"])
        assert parts == sorted(parts, reverse=published[end]["prediction"] != -1)
        assert then["reasons"] == reasons


def test_only_flags_have_them_and_they_are_what_raised_the_score_most():
    stream = messages(600)
    every = replayed(stream, ModelOptions(reasons=EVERY)).predictions
    said = replayed(stream, ModelOptions(reasons=2, flag_rate=0.8)).predictions
    assert [p["score"] for p in said] == [p["score"] for p in replayed(stream).predictions]
    assert {(p["flagged"], "reasons" in p) for p in said} == {(True, True), (False, False)}
    assert any(p["flagged"] and p["score"] < 0 for p in said)
    for some, whole in zip(said, every, strict=True):
        highest = sorted(whole["reasons"], key=lambda reason: -reason["contribution"])[:2]
        assert some.get("reasons", highest) == highest


@pytest.mark.parametrize("shift", [0, 9, -9, -1], ids=["steady", "leap", "fall", "dip"])
def test_the_scores_that_are_passed_over_as_too_low_are_never_flagged(shift):
    model = new_model(lam=1.0, flag_rate=0.05, reasons=1)
    feed(model, [{"x": 1}, {"x": -1}], [1, 0])
    values = np.random.default_rng(0).normal(size=(60, 250))
    values[20:] += shift
    passed_over = 0
    for some in values:
        coming = Examples(b"", some, np.full(len(some), UNLABELLED), some)
        lowest, said = model.monitor.reasons_wanted(coming).lowest_score, run_numbers(model, some)
        passed_over += (said.scores < lowest).sum()
        flagged = said.flags == FLAGGED
        assert [reason.value for [reason] in said.reasons[flagged]] == some[flagged].tolist()
    assert passed_over > values.size / 2


def test_batches_takeovers_and_late_labels_change_nothing():
    options = ModelOptions(text=("note",), entity=("colour",), reasons=3, flag_rate=0.3)
    stream, wait = list(streams.delayed(messages(300), 40)), LabelWait(wait_ms=1, on_timeout="0")
    whole = replayed(stream, options, wait).predictions
    assert replayed(stream, options, wait, batch=7).predictions == whole
    assert sum(len(p.get("reasons", ())) for p in whole) > 150

    stream, model, said = messages(300), Model(options), []
    for start, end in pairwise([0, 1, 90, 300]):
        said += replayed(stream[start:end], model=model).predictions
        model = Model.from_snapshot(model.snapshot())
    assert said == replayed(stream, options).predictions


def test_names_and_values_are_those_of_the_input():
    features = {
        "amount": 57.16,
        "user": {"age": 41, "country": "a=b"},
        "zip": 1012,
        "tags": ["new"],
        "vector": [0.5],
        "note": "FREE 0800 好吃",
        "url": "é" * 200,
        "card": "c1",
    }
    options = {"text": ("note",), "categorical": ("zip",), "entity": ("card",), "lam": 1.0}
    stream = [{"features": features, "label": 1}] * 4
    times = [1_700_000_000_000 + 2000 * i for i in range(4)]
    said = replayed(stream, ModelOptions(reasons=EVERY, **options), times=times).predictions
    assert said[0]["reasons"] == []
    found = [(reason["feature"], reason["value"]) for reason in said[3]["reasons"]]
    assert set(found) >= {
        ("amount", 57.16),
        ("user.age", 41),
        ("user.country", "a=b"),
        ("zip", "1012"),
        ("tags", "new"),
        ("vector.0", 0.5),
        ("url", "é" * 126 + "…"),
        *(("note", words) for words in ("free", "free 0800", "<4-digit number>", "好吃")),
        ("card.count_30d", 3),
        ("card.idle", 2),
    }
    assert type(dict(found)["user.age"]) is int


def test_an_entitys_features_are_told_as_counts_seconds_and_shares():
    stream = [{"id": n, "features": {"card": "c1"}} for n in range(7)]
    stream[4:4] = [{"id": 0, "label": 1}]
    stream[-1:-1] = [{"id": 4, "label": 1}]
    options = ModelOptions(entity=("card",), lam=1.0, reasons=EVERY)
    times = [1_700_000_000_000 + 1000 * n for n in range(len(stream))]

    def last_values(messages, wait):
        said = replayed(messages, options, wait, times=times[: len(messages)]).predictions[-1]
        return {reason["feature"]: reason["value"] for reason in said["reasons"]}

    told = last_values(stream, LabelWait(wait_ms=60_000, on_timeout="0"))
    assert (told["card.count_30d"], told["card.idle"], told["card.reported_30d"]) == (6, 2, 2)
    assert told["card.reported_share_30d"] == pytest.approx(2 / 6, abs=0.002)
    told = last_values([{"features": {"card": "c1"}, "label": y} for y in (0, 1, 1, 1, 1)], None)
    assert told["card.positives_in_a_row"] == 3


def test_the_estimator_gives_the_same():
    stream, model = messages(200), StreamSVM(text="note")
    assert model.reasons_one(stream[0]["features"]) == []
    model.learn_many([m["features"] for m in stream[:-1]], [m["label"] for m in stream[:-1]])
    said = replayed(stream, ModelOptions(text=("note",), reasons=2)).predictions[-1]
    assert model.reasons_one(stream[-1]["features"], 2) == said["reasons"] != []
    with pytest.raises(ValueError, match="n must be"):
        model.reasons_one({}, 0)
