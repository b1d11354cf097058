"""Memory follows what is learned and stops at the bound. Deltas follow the input."""

import msgspec
import numpy as np
import pytest

from stream_svm.errors import Fatal
from stream_svm.model import Model, budget
from stream_svm.model.budget import Room
from stream_svm.model.storage.forms import Image
from stream_svm.model.svm.multiclass import DIRECT_ROWS
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.state import shard_state
from tests.support import streams
from tests.support.learning import feed, new_model, scores_of
from tests.support.offline import replayed

CLASSES = tuple(f"c{number}" for number in range(100))
BOUND = 4_000_000
BOTH_LEARNERS = pytest.mark.parametrize("lam", [None, 1e-3])


def words(count, seed=0, classes=CLASSES):
    """Twenty words, of which two tell the class."""
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count).tolist()
    noise = random.integers(50_000, size=(count, 18)).tolist()
    texts = [
        f"{y} {y}x " + " ".join(f"w{n}" for n in row) for y, row in zip(labels, noise, strict=True)
    ]
    return [{"note": text} for text in texts], labels


def vectors(count, length=1536):
    numbers = np.random.default_rng(0).normal(0, 0.025, (count, length)).round(4)
    return [{"v": row} for row in numbers.tolist()], (numbers[:, 0] > 0).tolist()


def allocated(model):
    """Less the matrix of cells, whose greatest size is fixed."""

    def size(part):
        return sum(map(size, part)) if isinstance(part, tuple) else getattr(part, "nbytes", 0)

    return size(tuple(vars(model.learner).values())) - model.learner.svm.w.direct.nbytes


def has_journal(delta):
    return bool(msgspec.msgpack.decode(delta, type=Image).journal)


@pytest.fixture
def bounded(monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES", BOUND)
    monkeypatch.setattr(budget, "_MOST_SHARED_ROWS", 1024)


@pytest.mark.parametrize(("lam", "most"), [(None, 8 * 72), (1e-3, 2 * 72)])
def test_a_feature_has_weights_only_for_the_classes_that_it_was_stepped_on(lam, most):
    model = new_model(lam=lam, classes=CLASSES, text=("note",))
    feed(model, *words(500))
    assert len(model.snapshot()) / model.report().features < most


@BOTH_LEARNERS
@pytest.mark.parametrize("more", [{}, {"cross": ("note,note",)}, {"per": ("shop",)}])
def test_memory_levels_off_at_the_bound_and_a_new_class_is_still_learned(bounded, lam, more):
    model = new_model(lam=lam, multiclass=True, text=("note",), **more)
    follower, sizes = Model.from_snapshot(model.snapshot()), []
    for seed in range(3):
        features, labels = words(600, seed, CLASSES[: 10 if seed < 2 else 11])
        features = [row | {"shop": i} for i, row in enumerate(features)]
        for start in range(0, 600, 200):
            feed(model, features[start : start + 200], labels[start : start + 200])
            follower.apply_delta(model.take_delta())
        sizes.append(len(model.snapshot()))
    assert sizes[2] < min(1.1 * sizes[1], BOUND)
    assert allocated(model) < 4 * BOUND
    assert follower.snapshot() == model.snapshot()
    if not lam and "cross" not in more:  # Those are slower to take up any new class.
        said = feed(model, [{"note": "c10 c10x"}]).classes[0]
        assert model.classes.outputs[said] == "c10"


@pytest.mark.parametrize("more", [{}, {"per": ("shop",), "cross": ("a,a",), "interactions": True}])
def test_the_largest_examples_are_learned_within_the_bound(bounded, more):
    model = new_model(classes=CLASSES, **more)
    tags = {"shop": "s", "a": [f"{tag:x}" for tag in range(99_000)]}
    numbers = {"shop": "s", "a": list(range(99_000))}
    feed(model, [tags, numbers, tags], CLASSES[:3])
    assert model.step == 3
    assert len(model.snapshot()) < BOUND
    assert allocated(model) < 4 * BOUND
    assert scores_of(Model.from_snapshot(model.snapshot()), [tags]) == scores_of(model, [tags])


@BOTH_LEARNERS
def test_rows_past_the_table_learn_as_those_in_it_do(lam):
    stream, runs = words(300), []
    for idle_rows in (0, DIRECT_ROWS):
        model = new_model(lam=lam, classes=CLASSES, text=("note",))
        model.learner.reserve(Room(idle_rows, 0, 0))
        model.learner.budget.size["rows"] += idle_rows
        feed(model, *stream)
        runs.append(feed(Model.from_snapshot(model.snapshot()), *stream).scores.tolist())
    assert runs[0] == runs[1]


def test_shards_at_the_bound_go_on_learning_from_each_other(bounded):
    busy, idle = (new_model(classes=CLASSES[:10], text=("note",)) for _ in range(2))
    busy.set_shards(2)
    idle.set_shards(2)
    for seed in range(15):
        feed(busy, *words(100, seed, CLASSES[:10]))
        idle.merge(busy.take_changes())
        busy.take_delta()
    features, labels = words(100, 99, CLASSES[:10])
    assert (np.array(CLASSES)[feed(idle, features).classes] == labels).mean() > 0.9
    assert len(idle.snapshot()) < BOUND


def test_deltas_of_embeddings_are_in_proportion_to_the_input():
    features, labels = vectors(60)
    model = new_model()
    follower, written = Model.from_snapshot(model.snapshot()), 0
    follower.apply_delta(model.take_delta())
    for start in range(0, 60, 5):
        feed(model, features[start : start + 5], labels[start : start + 5])
        follower.apply_delta(delta := model.take_delta())
        written += len(delta)
    assert written < 1.5 * len(msgspec.json.encode(features))
    assert follower.snapshot() == model.snapshot()


def test_a_journal_gives_the_same_model_with_late_labels_weights_and_entities():
    options = ModelOptions(
        per=("country",), entity=("country",), interactions=True, class_weight=("balanced",)
    )
    stream = [row | {"weight": i % 3} for i, row in enumerate(streams.examples(200))]
    messages = [*streams.delayed(stream[:150], 9), *stream[150:]]
    pipeline = replayed([], options, LabelWait(wait_ms=1000)).pipeline
    model, follower, journals = pipeline.model, Model(options), 0
    for start in range(0, len(messages), 50):
        replayed(messages[start : start + 50], batch=7, pipeline=pipeline)
        follower.apply_delta(delta := model.take_delta())
        journals += has_journal(delta)
        assert follower.snapshot() == model.snapshot()
    assert journals > 3


def test_journals_that_are_slow_to_learn_again_call_for_a_snapshot(monkeypatch):
    monkeypatch.setattr(shard_state, "_MOST_JOURNAL_SECONDS", 0.0)
    state = shard_state.ShardState(shard_state.Head(0, 1), new_model())
    state.take_delta()
    feed(state.model, *vectors(5))
    assert not state.slow_to_restore
    state.take_delta()
    assert state.slow_to_restore
    state.snapshot()
    assert not state.slow_to_restore


def test_a_journal_passes_over_what_a_snapshot_had_and_refuses_a_gap():
    features, labels = vectors(15, 200)
    model = new_model()
    model.take_delta()
    feed(model, features[:5], labels[:5])
    follower = Model.from_snapshot(model.snapshot())
    feed(model, features[5:10], labels[5:10])
    follower.apply_delta(delta := model.take_delta())
    assert has_journal(delta)
    assert follower.snapshot() == model.snapshot()
    feed(model, features[10:], labels[10:])
    with pytest.raises(Fatal, match="do not follow"):
        new_model().apply_delta(model.take_delta())
