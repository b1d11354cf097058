"""Shards that exchange their changes learn one model."""

import numpy as np
import pytest

from stream_svm.model import Model
from tests.support.learning import feed, mixed_stream, new_model, scores_of, strongest


def new_shards(count, **options):
    shards = [new_model(**options) for _ in range(count)]
    for shard in shards:
        shard.set_shards(count)
    return shards


def commit(shards):
    changes = [shard.take_changes() for shard in shards]
    for shard in shards:
        shard.take_delta()
    return changes


def deliver(shards, changes):
    for sender, message in enumerate(changes):
        for receiver, shard in enumerate(shards):
            if message and receiver != sender:
                shard.merge(message)


def error_of(shards, features, labels, per_round, busy=None):
    """Deal the examples at random. Each round's changes arrive after the next round."""
    dealt = np.random.default_rng(0).integers(busy or len(shards), size=len(labels))
    on_their_way = []
    for start in range(0, len(labels), per_round):
        for number, shard in enumerate(shards):
            mine = start + np.flatnonzero(dealt[start : start + per_round] == number)
            feed(shard, [features[i] for i in mine], [labels[i] for i in mine])
        arriving, on_their_way = on_their_way, commit(shards)
        deliver(shards, arriving)
    deliver(shards, on_their_way)
    assert {shard.step for shard in shards} == {len(labels)}
    assert sum(shard.report().totals.examples for shard in shards) == len(labels)
    return sum(shard.report().totals.zero_one_loss for shard in shards) / len(labels)


@pytest.fixture(scope="module")
def many_features():
    """Enough to learn that a shard on its own falls well behind."""
    random = np.random.default_rng(0)
    tags, x = random.integers(500, size=(30_000, 6)), random.normal(size=30_000)
    signal = random.normal(size=500)[tags].sum(axis=1) + x + 2 * random.normal(size=len(x))
    rows = zip(tags.astype(str).tolist(), x.tolist(), strict=True)
    return [{"tags": tags, "x": x} for tags, x in rows], (signal > 0).tolist()


@pytest.mark.parametrize("lam", [None, 1e-3])
@pytest.mark.parametrize(
    ("count", "busy", "per_round", "within"),
    [(4, 4, 200, 1.05), (4, 2, 200, 1.05), (4, 4, 5000, 1.2), (16, 16, 1000, 1.2)],
)
def test_shards_do_about_as_well_as_one_model(many_features, lam, count, busy, per_round, within):
    alone = error_of(new_shards(1, lam=lam), *many_features, per_round=30_000)
    assert error_of(new_shards(count, lam=lam), *many_features, per_round, busy) < within * alone


def test_shards_that_never_hear_from_each_other_do_worse(many_features):
    alone = error_of(new_shards(1), *many_features, per_round=30_000)
    assert error_of(new_shards(4), *many_features, per_round=30_000) > 1.1 * alone


def test_an_idle_shard_learns_features_classes_and_calibration_from_a_busy_one(options, stream):
    busy, idle = shards = new_shards(2, **options)
    if "multiclass" in options:
        idle.number_labels(["high", "middle", "low"])
    error_of(shards, *stream, per_round=10, busy=1)
    theirs, ours = feed(busy, stream[0]), feed(idle, stream[0])
    agree = (
        np.array(busy.classes.outputs)[theirs.classes]
        == np.array(idle.classes.outputs)[ours.classes]
    )
    assert agree.mean() > 0.9  # Not all: its means over time see only every tenth iterate.
    assert np.abs(theirs.probabilities - ours.probabilities).mean() < 0.04
    assert idle.report().features == busy.report().features


def test_merged_changes_are_not_published_again():
    first, second, third = new_shards(3)
    feed(first, [{"k": "first"}], [1])
    second.merge(first.take_changes())
    assert (first.take_changes(), second.take_changes()) == (None, None)
    feed(second, [{"k": "second"}], [0])
    third.merge(second.take_changes())
    assert third.step == 1
    assert [name for name, _ in strongest(third, 5)] == ["k=second"]


def test_a_follower_sees_merges_and_publishes_only_its_own_learning(options, stream):
    features, labels = stream
    leader, other = new_shards(2, **options)
    follower = Model.from_snapshot(leader.snapshot())
    follower.set_shards(2)
    feed(leader, features[:200], labels[:200])
    feed(other, features[200:400], labels[200:400])
    leader.merge(other.take_changes())
    leader.take_changes()
    follower.apply_delta(leader.take_delta())
    assert follower.snapshot() == leader.snapshot()
    for shard in (leader, follower):
        feed(shard, features[400:], labels[400:])
    assert follower.take_changes() == leader.take_changes()


def test_a_rewind_is_not_published():
    (shard, _), older = new_shards(2), new_model()
    feed(shard, *mixed_stream(50))
    shard.rewind(older)
    assert shard.take_changes() is None
    assert scores_of(shard, [{"x": 1}]) == [0]
