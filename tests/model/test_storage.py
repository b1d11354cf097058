"""The model file, the size of deltas, and going back to an older model."""

import json

import msgspec
import pytest

from stream_svm.errors import Fatal
from stream_svm.model import Model, Totals
from stream_svm.model.file import load, save
from tests.support.learning import coefficients, feed, mixed_stream, new_model, scores_of


@pytest.fixture
def path(tmp_path):
    model = new_model()
    feed(model, *mixed_stream(50))
    save(model, tmp_path / "model.json")
    return tmp_path / "model.json"


def test_a_loaded_model_goes_on_as_the_saved_one_does(options, stream, path):
    features, labels = stream
    model = new_model(**options)
    feed(model, features[:300], labels[:300])
    save(model, path)
    loaded = load(path)
    for each in (model, loaded):
        feed(each, features[300:], labels[300:])
    assert loaded.snapshot() == model.snapshot()
    assert list(path.parent.iterdir()) == [path]


def test_a_plain_multiclass_file_has_weights_for_each_class(path):
    model = new_model(lam=0.1, multiclass=True)
    feed(model, [{"x": 1}, {"x": -1}] * 20, ["up", "down"] * 20)
    save(model, path)
    saved = json.loads(path.read_text())
    score = -2 * saved["weights"]["down"]["x"] + saved["bias"]["down"]
    assert scores_of(model, [{"x": -2}]) == pytest.approx([score])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[]", "not a model file"),
        (lambda text: text.replace("AAAA", "AAAB", 1), "checksum"),
        (lambda text: '{"format": 4, "other": []}', "format 4, which is newer"),
    ],
)
def test_an_unusable_file_is_refused_by_name(path, spoil, cause):
    path.write_text(spoil(path.read_text()))
    with pytest.raises(Fatal, match=rf"model\.json.*{cause}"):
        load(path)


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(Fatal, match=r"cannot read .*absent\.json"):
        load(tmp_path / "absent.json")
    with pytest.raises(Fatal, match=r"cannot write .*absent/model\.json"):
        save(new_model(), tmp_path / "absent" / "model.json")


def test_an_unusable_snapshot_is_refused():
    with pytest.raises(Fatal, match="newer"):
        Model.from_snapshot(msgspec.msgpack.encode({"format": 4}))
    with pytest.raises(Fatal, match="cut short"):
        Model.from_snapshot(new_model().snapshot()[:-1])


def test_a_delta_follows_the_change_and_not_the_model():
    sizes = []
    for count in (100, 50_000):
        model = new_model()
        feed(model, [{"k": str(i)} for i in range(count)], [0, 1] * (count // 2))
        model.take_delta()
        feed(model, [{"k": "new"}], [1])
        sizes.append(len(model.take_delta()))
    assert sizes[0] == sizes[1] < 4000


def test_the_sampled_norm_of_a_large_model_is_close():
    model = new_model(lam=1e-6)
    feed(model, [{"k": str(i)} for i in range(50_000)], [0, 1] * 25_000)
    exact = sum(weight**2 for weight in coefficients(model)[0].values()) ** 0.5
    assert model.report().weight_norm == pytest.approx(exact, rel=0.05)


def test_rewinding_brings_back_the_scores_and_keeps_the_totals(options, stream):
    features, labels = stream
    model = new_model(**options)
    feed(model, features[:100], labels[:100])
    older = Model.from_snapshot(model.snapshot())
    feed(model, features[100:], labels[:99:-1])
    model.take_delta()
    follower, totals = Model.from_snapshot(model.snapshot()), model.report().totals

    model.rewind(Model.from_snapshot(older.snapshot()))  # It takes over that one's arrays.
    assert (model.step, model.report().totals) == (100, totals)
    assert feed(model, *stream).scores.tolist() == feed(older, *stream).scores.tolist()
    follower.apply_delta(model.take_delta())
    assert follower.snapshot() == model.snapshot()


def test_rewinding_keeps_every_class_number():
    older, model = new_model(multiclass=True), new_model(multiclass=True)
    feed(older, [{"k": name} for name in "ab" * 20], list("ab" * 20))
    feed(model, [{"k": name} for name in "cb" * 20], list("cb" * 20))
    model.rewind(older)
    assert model.classes.outputs[:3] == ("c", "b", "a")
    assert feed(model, [{"k": "a"}, {"k": "b"}]).classes.tolist() == [2, 1]
    assert scores_of(model, [{"k": "c"}]) == scores_of(older, [{"k": "c"}])


def test_clearing_the_totals_keeps_the_model(path):
    model, features = load(path), mixed_stream(5)[0]
    before = scores_of(model, features)
    model.clear_totals()
    assert (model.report().totals, model.step) == (Totals(), 50)
    assert scores_of(model, features) == before


def test_a_delta_holds_a_step_that_is_too_small_to_move_a_weight():
    model, follower = new_model(), new_model()
    feed(model, [{"k": "a"}], [1], [1e-200])
    follower.apply_delta(model.take_delta())
    assert follower.snapshot() == model.snapshot()
