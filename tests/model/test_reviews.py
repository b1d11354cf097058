"""`--review-rate`."""

from itertools import pairwise

import numpy as np
import pytest

from stream_svm.errors import BadUsage
from stream_svm.model import Model
from stream_svm.options import ModelOptions
from stream_svm.pipeline.pipeline import predict
from tests.support import streams
from tests.support.learning import feed, new_model, run_numbers
from tests.support.offline import events_of, replayed

N = 20_000
NOISE = np.random.default_rng(0).normal(size=N)
TIME = np.arange(N)


def taught(rate):
    model = new_model(lam=1.0, review_rate=rate)
    feed(model, [{"x": 1}, {"x": -1}], [1, 0])
    return model


@pytest.mark.parametrize("rate", [0.005, 0.02, 0.3, 0.9])
def test_those_nearest_the_boundary_are_picked_at_the_rate(rate):
    said = run_numbers(taught(rate), NOISE)
    distances = np.abs(said.scores)
    assert said.reviews.mean() == pytest.approx(rate, rel=0.05)
    near = np.quantile(distances, min(2 * rate, (1 + rate) / 2))  # Its short window is rough.
    assert (distances[said.reviews] < near).mean() > 0.9


@pytest.mark.parametrize(
    "values",
    [NOISE.round(), NOISE + 9 * (TIME > N / 3), NOISE + 9 * (TIME < N / 3), NOISE + TIME / 2000],
    ids=["ties", "leap", "fall", "ever farther"],
)
def test_the_rate_holds_without_a_flood(values):
    reviews = run_numbers(taught(0.02), values).reviews
    assert reviews.mean() == pytest.approx(0.02, rel=0.05)
    assert np.convolve(reviews, np.ones(500)).max() < 20


@pytest.mark.parametrize("option", [{}, {"multiclass": True}])
def test_an_untaught_model_asks_at_its_rate(option):
    reviews = run_numbers(new_model(review_rate=0.02, **option), NOISE[:3000]).reviews
    assert reviews.reshape(3, -1).sum(axis=1) == pytest.approx([20] * 3, abs=1)


@pytest.mark.parametrize("classes", [None, ("low", "middle", "high")])
def test_batches_and_takeovers_change_nothing(classes):
    options = ModelOptions(review_rate=0.05, classes=classes or ())
    stream, said = list(streams.examples(900, classes=classes)), []
    leader, follower = Model(options), Model(ModelOptions(classes=classes or ()))
    for start, end in pairwise([0, 1, 7, 400, 450, 900]):
        said += replayed(stream[start:end], model=leader).predictions
        follower.apply_delta(leader.take_delta())
        leader, follower = follower, Model.from_snapshot(leader.snapshot())
    assert said == replayed(stream, options).predictions
    assert 40 < sum(p["review"] for p in said) < 50


def test_predict_answers_and_changes_nothing():
    model = replayed(streams.examples(500), ModelOptions(review_rate=0.3)).pipeline.model
    before = model.snapshot()
    answers = predict(model, events_of(model, list(streams.examples(100, seed=1))), False)
    asked = [a["review"] for a in sorted(answers, key=lambda a: abs(a["score"]))]
    assert asked == sorted(asked, reverse=True) and 10 < sum(asked) < 50
    assert model.snapshot() == before


def test_a_rollback_forgets_how_near_the_later_weights_scored():
    model = taught(0.1)
    older = Model.from_snapshot(model.snapshot())
    expected = run_numbers(Model.from_snapshot(model.snapshot()), NOISE[:500]).reviews
    run_numbers(model, NOISE[-333:] / 100)
    model.rewind(older)
    follower = taught(0.1)
    follower.apply_delta(model.take_delta())
    assert run_numbers(follower, NOISE[:500]).reviews.tolist() == expected.tolist()


def test_a_rate_of_nothing_or_everything_is_refused():
    for rate in 0.0, 2.0:
        with pytest.raises(BadUsage, match="--review-rate must"):
            new_model(review_rate=rate)
