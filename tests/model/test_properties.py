"""What holds for every kind of model."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_svm.model import NO_CLASS, Examples, Model
from stream_svm.model.encoding.terms import CACHED_NUMBERS
from stream_svm.model.encoding.vocabulary import STANDARD
from stream_svm.model.learner.rehearsal import YOUTH
from tests.support.learning import explain, feed, new_model, scores_of, within_batch

quick = settings(
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
cuts = st.lists(st.integers(0, 600), max_size=6).map(lambda at: [0, *sorted(at), 600])
values = st.floats() | st.integers() | st.booleans() | st.none() | st.text(max_size=3)
examples = st.dictionaries(st.sampled_from(["a", "b", "note"]), values)
rows = st.lists(st.tuples(examples, st.integers(0, 1), st.sampled_from([0, 1e-9, 1, 1e9])))


def columns(parts):
    parts = [part._replace(ends=part.steps[:0]) for part in parts]  # Those are places in a batch.
    parts = [part._replace(class_scores=part.class_scores.sum(axis=1)) for part in parts]
    joined = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return [(c[name] if name else c).tolist() for c in joined for name in c.dtype.names or [None]]


@quick
@given(rows)
def test_any_values_give_finite_scores_and_a_hinge_loss_above_the_error(options, rows):
    model = new_model(**options)
    for example, label, weight in rows * 3:
        before = model.report().totals
        scores = feed(model, [example], [label], [weight])
        after = model.report()
        assert np.isfinite([scores.scores[0], after.objective, after.weight_norm]).all()
        assert 0 <= scores.probabilities[0] <= 1
        errors = after.totals.zero_one_loss - before.zero_one_loss
        assert after.totals.hinge_loss >= before.hinge_loss + errors
        assert errors or scores.classes[0] == model.number_labels([label])[0][0]


@quick
@given(cuts)
def test_batch_boundaries_change_nothing(options, stream, cuts):
    features, labels = stream
    whole, pieces = new_model(**options), new_model(**options)
    parts = [feed(pieces, features[a:b], labels[a:b]) for a, b in pairwise(cuts)]
    assert columns(parts) == columns([feed(whole, features, labels)])
    assert pieces.snapshot() == whole.snapshot()


@quick
@given(cuts)
def test_a_follower_can_take_over_at_any_delta(options, stream, cuts):
    features, labels = stream
    unbroken, leader = new_model(**options), new_model(**options)
    follower, parts = Model.from_snapshot(leader.snapshot()), []
    for a, b in pairwise(cuts):
        parts.append(feed(leader, features[a:b], labels[a:b]))
        follower.apply_delta(leader.take_delta())
        assert follower.snapshot() == leader.snapshot()
        leader, follower = follower, Model.from_snapshot(leader.snapshot())
    assert columns(parts) == columns([feed(unbroken, features, labels)])
    assert leader.report() == unbroken.report()


def test_scoring_changes_nothing_and_agrees_with_learning(options, stream):
    features, labels = stream
    model = new_model(**options)
    model.number_labels(labels)
    for i in range(200):
        before = model.snapshot()
        alone = scores_of(model, features[i : i + 5])[0]
        explain(model, model.pack([features[i]]), 0)
        assert model.snapshot() == before
        assert feed(model, [features[i]], [labels[i]]).scores[0] == alone


def test_contributions_and_bias_sum_to_the_score(options, stream):
    features, labels = stream
    model = new_model(**options)
    feed(model, features[:500], labels[:500])
    packed = model.pack(features[500:])
    for i, score in enumerate(scores_of(model, features[500:])):
        parts, bias = explain(model, packed, i)
        assert sum(parts.values()) + bias == pytest.approx(score, abs=1e-10)
        assert {"x", "y", f"colour={features[500 + i]['colour']}"} <= parts.keys()


def run_late(model, features, labels, delay):
    """Score each example, and give its label `delay` examples later."""
    count = len(labels)
    order = np.argsort(np.r_[np.arange(count), np.arange(count) + delay + 0.5])
    late, example = order >= count, order % count
    model.number_labels(labels)
    sources = within_batch(np.argsort(order)[example])
    given = [labels[i] if is_late else None for i, is_late in zip(example, late, strict=True)]
    return feed(model, [features[i] for i in example], given, late=sources).scores[~late]


def test_a_label_that_follows_at_once_is_the_same_as_one_that_came_with_it(options, stream):
    together, apart = new_model(**options), new_model(**options)
    if options.get("interactions"):  # A younger model rehearses, but only labels that are final.
        together.learner.progress["clock"] = apart.learner.progress["clock"] = YOUTH
    assert run_late(apart, *stream, delay=0).tolist() == feed(together, *stream).scores.tolist()
    assert apart.snapshot() == together.snapshot()


def test_a_late_label_is_judged_by_the_score_that_was_published():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 2))
    y = np.where(x[:, 0] + random.normal(size=500) > 0, 1, -1)
    model = new_model()
    margins = y * run_late(model, x.tolist(), y.tolist(), delay=50)
    assert model.report().totals.zero_one_loss == (margins <= 0).sum()
    assert model.report().totals.hinge_loss == pytest.approx(np.maximum(0, 1 - margins).sum())


def test_confusion_and_majority_counts():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 2))
    y = (x[:, 0] + random.normal(size=500) > -0.5).astype(int)
    model = new_model()
    said = feed(model, x.tolist(), y.tolist()).classes
    totals = model.report().totals
    assert np.bincount(2 * said + y).tolist() == [
        totals.true_negatives,
        totals.false_negatives,
        totals.false_positives,
        totals.true_positives,
    ]
    majority = 2 * (np.cumsum(y) - y) > np.arange(500)
    assert totals.majority_errors == (majority != y).sum()


def test_a_multiclass_model_predicts_no_class_until_it_is_taught_one():
    model = new_model(multiclass=True)
    scores = feed(model, [{"x": 1}] * 3, [None, "a", "b"])
    assert scores.classes[0] == NO_CLASS
    assert [model.classes.outputs[number] for number in scores.classes] == [None, None, "a"]


def test_a_class_number_that_was_never_handed_out_is_refused():
    model = new_model()
    packed = model.pack([{"x": 1}])
    with pytest.raises(ValueError, match="class numbers"):
        model.run(Examples(packed.data, packed.bounds[:1], np.array([2]), np.ones(1)))


def test_numbers_that_share_a_shortcut_keep_their_own_rows():
    numbers = np.random.default_rng(1).normal(size=(20, 2 * CACHED_NUMBERS + 5))
    model = new_model()
    feed(model, numbers.tolist(), (numbers[:, 0] > 0).tolist())
    assert (model.learner.vocabulary.entries.rows["kind"] == STANDARD).sum() == numbers.shape[1]
    restored = Model.from_snapshot(model.snapshot())  # It looks up every row.
    assert columns([feed(model, numbers.tolist())]) == columns([feed(restored, numbers.tolist())])
