"""The examples that a young model with `--interactions` keeps, and learns again."""

import numpy as np
import pytest
from click.testing import CliRunner

from stream_svm.cli import main
from stream_svm.model import Model
from stream_svm.model.encoding.grids import GRIDS
from stream_svm.model.file import load, save
from stream_svm.model.learner.rehearsal import KEPT_EXAMPLES, KEPT_TERMS, LONGEST_KEPT, YOUTH
from stream_svm.model.storage.formats import read_image
from tests.support.learning import feed, mixed_stream, new_model, scores_of, within_batch

CLASSES = ["low", "middle", "high"]


def kept_in(model):
    """How many examples its snapshot holds."""
    sections = read_image(model.snapshot()).sections
    assert ("kept_terms" in sections) == ("kept_examples" in sections)
    return sections["kept_examples"].shape[0] if "kept_examples" in sections else 0


def feed_late(model, features, labels):
    """Each label comes just after its example, as one that may yet change."""
    doubled = [row for row in features for _ in range(2)]
    labels = [each for label in labels for each in (None, label)]
    said = feed(model, doubled, labels, late=within_batch(np.arange(len(doubled)) // 2 * 2))
    return said.classes[::2]


def test_clean_labels_are_learned_sooner_than_labels_that_may_change_which_are_never_kept():
    """The label is the parity of the first bit that is set, which takes large weights."""
    bits = np.random.default_rng(0).random((1500, 16)) < 0.15
    features = [{f"b{i}": str(bit) for i, bit in enumerate(row)} for row in bits]
    labels = (bits.argmax(axis=1) % 2).tolist()
    rehearsing, waiting = new_model(interactions=True), new_model(interactions=True)
    errors = (feed(rehearsing, features, labels).classes != labels).sum()
    assert errors < 0.9 * (feed_late(waiting, features, labels) != labels).sum()
    assert (kept_in(rehearsing), kept_in(waiting)) == (KEPT_EXAMPLES, 0)


@pytest.mark.parametrize(
    "options", [{"cross": ("x,y",)}, {"interactions": True, "legacy_input": True}]
)
def test_other_models_keep_none(options):
    model = new_model(**options)
    feed(model, *mixed_stream(50))
    assert not kept_in(model)


@pytest.mark.parametrize("classes", [None, CLASSES])
@pytest.mark.parametrize("age", [0, YOUTH - 600])
def test_neither_batches_nor_restores_change_a_bit_as_the_rings_wrap_or_go(classes, age):
    features, labels = mixed_stream(900, classes=classes)
    for i, row in enumerate(features):
        row["wide"] = [float(i * j % 7) for j in range(i % 3 * 60)]
    whole, pieces = (new_model(interactions=True, multiclass=bool(classes)) for _ in range(2))
    whole.learner.progress["clock"] = pieces.learner.progress["clock"] = age
    expected = feed(whole, features, labels).scores.tolist()
    follower, scores, journals = Model.from_snapshot(pieces.snapshot()), [], set()
    for start in range(0, 900, 50):
        scores += feed(pieces, features[start:][:50], labels[start:][:50]).scores.tolist()
        follower.apply_delta(delta := pieces.take_delta())
        journals.add(bool(read_image(delta).journal))
        assert follower.snapshot() == pieces.snapshot()
        if start % 150 == 0:
            pieces = Model.from_snapshot(follower.snapshot())
    assert scores == expected
    assert journals == {False, True}
    if age:
        assert kept_in(whole) == kept_in(follower) == 0
    else:
        assert whole.learner.kept.ring.rows[0]["terms"] > KEPT_TERMS


def test_an_example_that_is_too_long_is_learned_but_not_kept():
    model, example = new_model(interactions=True), {"tags": list(map(str, range(LONGEST_KEPT)))}
    feed(model, [example], [1])
    assert scores_of(model, [example])[0] > 0
    assert not kept_in(model)


@pytest.mark.parametrize("value", ["red", "a colour with no weight"])
def test_forget_drops_them_all(value):
    model, follower = new_model(interactions=True), new_model(interactions=True)
    feed(model, *mixed_stream(100))
    follower.apply_delta(model.take_delta())
    assert kept_in(follower)
    model.forget("colour", value)
    follower.apply_delta(model.take_delta())
    assert kept_in(model) == kept_in(follower) == 0
    feed(model, *mixed_stream(10, seed=1))
    assert 0 < kept_in(model) <= 10


def test_forget_drops_them_from_a_file_even_if_the_value_has_no_weight_of_its_own(tmp_path):
    model, path = new_model(interactions=True, max_features=5), tmp_path / "model.json"
    feed(model, *mixed_stream(20))
    feed(model, [{"colour": "mauve"}] * 2, [0, 1])  # The model is full, so this shares a row.
    save(model, path)
    assert kept_in(load(path))
    command = ["model", "forget", "colour=mauve", str(path)]
    assert "kept examples" in CliRunner().invoke(main, command).output
    assert not kept_in(load(path))
    assert "holds nothing" in CliRunner().invoke(main, command).output


def test_a_rollback_leaves_none_of_the_examples_that_it_undid():
    features, labels = mixed_stream(300)
    model = new_model(interactions=True)
    feed(model, features[:100], labels[:100])
    older = model.snapshot()
    feed(model, features[100:200], [1 - label for label in labels[100:200]])
    model.rewind(Model.from_snapshot(older))
    runs = [feed(m, features[200:], labels[200:]) for m in (model, Model.from_snapshot(older))]
    assert runs[0].scores.tolist() == runs[1].scores.tolist()


def test_a_shard_publishes_every_weight_that_a_rehearsal_moves():
    features, labels = mixed_stream(200)
    model = new_model(interactions=True)
    model.set_shards(2)
    feed(model, features, labels)
    model.take_changes()
    before = model.learner.svm.w.sums[: model.learner.vocabulary.rows].copy()
    feed(model, [{"other": "field"}] * 10, [0, 1] * 5)  # These have none of the earlier rows.
    moved = np.flatnonzero((model.learner.svm.w.sums[: len(before)] != before).any(axis=(1, 2)))
    assert len(moved) > GRIDS
    assert model.learner.step_counts.by_row[moved].all()
