"""`StreamSVM`, as river and its users call it."""

import copy
import doctest
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from river import checks, compose, datasets, evaluate, feature_extraction, metrics, preprocessing
from scipy import sparse

from stream_svm import StreamSVM, estimator
from stream_svm.cli.replay import replay

PHISHING = list(datasets.Phishing().take(400))
SEGMENTS = list(datasets.ImageSegments().take(400))
EITHER = pytest.mark.parametrize(
    ("multiclass", "rows"), [(False, PHISHING), (True, SEGMENTS)], ids=["binary", "multiclass"]
)


def taught(rows, **parameters):
    model = StreamSVM(**parameters)
    model.learn_many(*zip(*rows, strict=True))
    return model


def scores(model, rows):
    return model.score_many([x for x, _ in rows])


def separable(labels):
    return [({"kind": f"k{i}"}, label) for i, label in enumerate(labels)] * 30


def run_replay(folder, rows, *flags):
    examples, output = folder / "examples.jsonl", folder / "predictions.jsonl"
    examples.write_text("".join(json.dumps({"features": x, "label": y}) + "\n" for x, y in rows))
    result = CliRunner().invoke(replay, map(str, [examples, "--predictions", output, *flags]))
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in output.read_text().splitlines()]


@pytest.mark.parametrize("parameters", [{}, {"multiclass": True}], ids=["binary", "multiclass"])
def test_passes_all_of_rivers_checks(parameters):
    model = StreamSVM(**parameters)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_the_examples_in_the_docs_and_the_docstring_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    river_part, _ = page.replace("```", "").split("\n## scikit-learn\n")
    examples = doctest.DocTestParser().get_doctest(river_part, {}, "docs", None, 0)
    for result in (doctest.DocTestRunner().run(examples), doctest.testmod(estimator)):
        assert result.attempted > 0
        assert result.failed == 0


@EITHER
def test_says_what_replay_says(tmp_path, multiclass, rows):
    model = StreamSVM(multiclass=multiclass)
    published = run_replay(tmp_path, rows, *["--multiclass"] * multiclass)
    for step, ((x, y), said) in enumerate(zip(rows, published, strict=True)):
        label = said["prediction"] if multiclass else said["prediction"] == 1
        assert model.predict_one(x) == (label if step else None)
        assert model.score_one(x) == said["score"]
        if step > 10:
            assert model.predict_proba_one(x)[label if multiclass else True] == said["probability"]
        model.learn_one(x, y)


@EITHER
def test_model_files_pass_to_and_from_the_command_line(tmp_path, multiclass, rows):
    path = tmp_path / "model.json"
    taught(rows[:100], multiclass=multiclass, class_weight="balanced").save(path)
    run_replay(tmp_path, rows[100:200], "--warm-start", path, "--save", tmp_path / "next.json")
    loaded = StreamSVM.load(tmp_path / "next.json")
    loaded.learn_many(*zip(*rows[200:], strict=True))

    unbroken = taught(rows, multiclass=multiclass, class_weight="balanced")
    assert scores(loaded, rows) == scores(unbroken, rows)
    assert loaded.predict_proba_one(rows[0][0]) == unbroken.predict_proba_one(rows[0][0])
    assert repr(loaded) == repr(unbroken)


def test_a_plain_models_file_scores_with_a_dot_product(tmp_path):
    model, (x, _) = taught(PHISHING, lam=0.01), PHISHING[0]
    model.save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())
    dot = sum(saved["weights"][name] * value for name, value in x.items())
    assert dot + saved["bias"] == pytest.approx(model.score_one(x))
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_saving_is_one_write_with_the_labels_in_it(tmp_path, monkeypatch):
    model, synced = taught(separable([7, "x"]), multiclass=True), []
    monkeypatch.setattr("os.fsync", synced.append)
    model.save(tmp_path / "model.json")
    assert len(synced) == 1
    assert json.loads((tmp_path / "model.json").read_text())["labels"] == {"0": 7, "1": "x"}
    with pytest.raises(FileNotFoundError, match="missing"):
        model.save(tmp_path / "missing" / "model.json")


def test_a_bad_file_is_refused_by_name(tmp_path):
    path = tmp_path / "model.json"
    with pytest.raises(FileNotFoundError):
        StreamSVM.load(path)
    StreamSVM().save(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"model\.json is cut short"):
        StreamSVM.load(path)


@pytest.mark.parametrize(
    ("labels", "parameters"),
    [
        ([False, True], {}),
        ([0, 1], {}),
        ([-1, 1], {}),
        ([-1.0, 1.0], {}),
        (["false", "true"], {}),
        (["ham", "spam"], {"classes": ["ham", "spam"], "class_weight": {"spam": 2}}),
        ([True, False], {"classes": [True, False], "class_weight": {False: 2}}),
        ([7, 3, 5], {"classes": np.array([3, 5, 7])}),
        ([7, 3, 5], {"multiclass": True}),
        (["7", "3", "5"], {"multiclass": True}),
    ],
)
def test_labels_come_back_as_they_were_given(tmp_path, labels, parameters):
    rows = separable(labels)
    model = taught(rows, **parameters)
    model.save(tmp_path / "model.json")
    for each in (model, StreamSVM.load(tmp_path / "model.json")):
        assert repr(each.predict_many([x for x, _ in rows[: len(labels)]])) == repr(labels)
        assert repr(sorted(each.predict_proba_one({}))) == repr(sorted(labels))
        assert scores(taught(rows, **each.clone()._get_params()), rows) == scores(model, rows)


def test_labels_that_python_holds_equal_are_one_class():
    model = taught(separable([0, 1, 2]), multiclass=True)
    model.learn_many([{}, {}], [True, 2.0])
    probabilities = model.predict_proba_one({})
    assert set(probabilities) == {0, 1, 2}
    assert sum(probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("parameters", [{}, {"classes": ["ham", "spam"]}, {"classes": [1, 2, 3]}])
def test_an_untaught_model_says_none(parameters):
    model = StreamSVM(**parameters)
    assert model.predict_one({"a": 1}) is None
    assert model.predict_many(pd.DataFrame({"a": [1, 2]})).isna().all()


def test_no_label_is_made_up_for_a_class_not_yet_taught():
    for label, other in ((1, None), (True, False)):
        model = taught([({"a": 1.0}, label)], lam=0.01)
        assert model.predict_many([{"a": 1.0}, {"a": -100.0}]) == [label, other]


def test_labels_of_plus_and_minus_one_are_two_classes_to_rivers_metrics():
    signed = [(x, 1 if y else -1) for x, y in PHISHING]
    ours = evaluate.progressive_val_score(signed, StreamSVM(), metrics.MacroF1())
    plain = evaluate.progressive_val_score(PHISHING, StreamSVM(), metrics.MacroF1())
    assert sorted(ours.cm.classes) == [-1, 1]
    assert ours.get() == pytest.approx(plain.get(), abs=0.01)


def test_a_refused_batch_uses_up_no_classes():
    model = taught(separable(["first"]), multiclass=True)
    with pytest.raises(ValueError, match=r"row 99: .*limit of 100 classes"):
        model.learn_many([{}] * 100, range(100))
    model.learn_one({"a": 1}, "second")
    assert list(model.predict_proba_one({})) == ["first", "second"]


def test_a_multiclass_model_knows_only_the_classes_it_was_taught():
    model = StreamSVM(multiclass=True)
    model.learn_one({"a": 1}, "weightless", w=0)
    assert (model.predict_one({"a": 1}), model.predict_proba_one({"a": 1})) == (None, {})
    assert model.predict_proba_many(pd.DataFrame({"a": [1, 2]})).shape == (2, 0)
    model.learn_one({"a": 1}, "first")
    assert (model.predict_one({"a": 1}), model.predict_proba_one({})) == ("first", {"first": 1})


@EITHER
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.clone(include_attributes=True),
    ],
    ids=["deepcopy", "pickle", "clone"],
)
def test_a_copy_learns_on_by_itself(multiclass, rows, duplicate):
    model = taught(rows[:200], multiclass=multiclass, ignore=())
    before, twin = scores(model, rows), duplicate(model)
    twin.learn_many(*zip(*rows[200:], strict=True))
    assert scores(model, rows) == before
    assert scores(twin, rows) == scores(taught(rows, multiclass=multiclass), rows)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        pd.DataFrame,
        lambda table: table.tolist(),
        lambda table: (dict(enumerate(row)) for row in table),
        lambda table: [dict(zip(np.arange(len(row)), row, strict=True)) for row in table],
        lambda table: [pd.Series(row) for row in table],
    ],
    ids=["array", "frame", "lists", "numpy values", "numpy names", "series"],
)
def test_every_form_of_batch_teaches_the_same(convert):
    table = np.array([list(x.values()) for x, _ in PHISHING], np.float32)
    labels, weights = np.array([y for _, y in PHISHING]), np.arange(len(table)) % 3
    rows = [{str(i): value for i, value in enumerate(row)} for row in table.tolist()]
    one, many = StreamSVM(categorical=[0]), StreamSVM(categorical=[0])
    for x, y, w in zip(rows, labels.tolist(), weights.tolist(), strict=True):
        one.learn_one(x, y, w)
    many.learn_many(convert(table), labels, weights)
    assert list(many.score_many(convert(table))) == [one.score_one(x) for x in rows]


def test_a_frames_gaps_are_missing_and_its_index_is_kept():
    rows = [{"n": 1, "c": "a"}, {"c": "b", "f": 0.5}, {"n": 3, "f": 2.5}]
    frame = pd.DataFrame(rows, index=["x", "y", "z"]).astype({"n": "Int64", "c": "category"})
    model = StreamSVM()
    model.learn_many(frame, pd.Series([True, False, True]))
    expected = taught(zip(rows, [True, False, True], strict=True))
    assert model.score_many(frame).tolist() == expected.score_many(rows)
    assert model.predict_many(frame).to_dict() == dict(
        zip("xyz", expected.predict_many(rows), strict=True)
    )
    assert model.predict_proba_many(frame).loc["y"].to_dict() == expected.predict_proba_one(rows[1])


def test_a_sparse_frame_teaches_what_its_rows_do_and_is_never_made_dense(monkeypatch):
    random, words = np.random.default_rng(0), feature_extraction.BagOfWords()
    texts = pd.Series([" ".join(f"w{i}" for i in random.zipf(1.5, 8)) for _ in range(200)])
    labels, frame = texts.str.contains("w2 "), words.transform_many(texts)
    frame["length"] = texts.str.len()
    rows = [words.transform_one(text) | {"length": len(text)} for text in texts]
    for method in ("__array__", "__iter__", "to_dense"):
        monkeypatch.setattr(pd.arrays.SparseArray, method, None)
    model = StreamSVM()
    model.learn_many(frame, labels)
    expected = taught(zip(rows, labels, strict=True)).score_many(rows)
    assert model.score_many(frame).tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("fill", "rows"),
    [
        (0, [{}, {"a": 5}, {}]),
        (np.nan, [{"a": 0}, {"a": 5}, {"a": 0}]),
        (5, [{"a": 0}, {"a": 5}, {"a": 0}]),
    ],
)
def test_a_sparse_columns_fill_is_absent_only_if_it_is_zero_or_missing(fill, rows):
    frame = pd.DataFrame({"a": pd.arrays.SparseArray([0.0, 5.0, 0.0], fill_value=fill)})
    model = taught([({"a": 0}, 1), ({"a": 5}, 0), ({}, 0)] * 20)
    assert model.score_many(frame).tolist() == model.score_many(rows)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_teaches_what_its_non_zeros_do(form):
    table, labels = np.array([list(x.values()) for x, _ in PHISHING]), [y for _, y in PHISHING]
    rows = [{i: value for i, value in enumerate(row) if value} for row in table.tolist()]
    model, expected = StreamSVM(), taught(zip(rows, labels, strict=True))
    model.learn_many(form(table), labels)
    assert model.score_many(form(table)) == expected.score_many(rows)
    assert model.score_one(form(table[:1])) == expected.score_one(rows[0])
    with pytest.raises(ValueError, match="one row of a sparse matrix, not 2"):
        model.learn_one(form(table[:2]), True)


@pytest.mark.parametrize("missing", [pd.NA, pd.NaT, np.nan], ids=repr)
def test_pandas_missing_values_are_missing_wherever_they_are(missing):
    def example(gap, i):
        return {"a": gap, "at": gap, "b": i % 2, "user": {"age": gap}, "v": [gap, i % 3]}

    ours, expected = StreamSVM(time_field="at"), StreamSVM(time_field="at")
    for i in range(20):
        ours.learn_one(pd.Series(example(missing, i)) if i % 3 else example(missing, i), i % 2)
        expected.learn_one(example(None, i), i % 2)
    assert ours.score_one(example(missing, 1)) == expected.score_one(example(None, 1)) > 0


@pytest.mark.parametrize("table", [pd.DataFrame, np.array])
def test_labels_and_weights_may_be_a_table_of_one_column(table):
    (X, y), w = zip(*PHISHING, strict=True), [i % 3 for i in range(len(PHISHING))]
    model, expected = StreamSVM(), StreamSVM()
    model.learn_many(X, table([[label] for label in y]), table([[weight] for weight in w]))
    expected.learn_many(X, y, w)
    assert model.score_many(X) == expected.score_many(X)
    with pytest.raises(ValueError, match="the labels must be one column, not 2"):
        model.learn_many([{}, {}], table([[0, 1], [1, 0]]))


@EITHER
def test_an_empty_batch_is_no_error(multiclass, rows):
    model = taught(rows, multiclass=multiclass)
    model.learn_many([], [])
    assert model.predict_many([]) == model.predict_proba_many([]) == []


def test_works_in_a_pipeline_and_in_progressive_validation():
    pipeline = preprocessing.StandardScaler() | StreamSVM()
    accuracy = evaluate.progressive_val_score(PHISHING, pipeline, metrics.Accuracy(), delay=5)
    assert accuracy.get() > 0.8
    frame = pd.DataFrame([x for x, _ in PHISHING])
    pipeline.learn_many(frame, pd.Series([y for _, y in PHISHING]))
    assert pipeline.predict_many(frame).tolist() == [pipeline.predict_one(x) for x, _ in PHISHING]
    assert (pipeline.score_one(PHISHING[0][0]) > 0) == pipeline.predict_one(PHISHING[0][0])


def test_progressive_validation_passes_weights_on():
    model = StreamSVM()
    weightless = [(x, y, {"w": 0}) for x, y in PHISHING[:20]]
    evaluate.progressive_val_score(weightless, model, metrics.LogLoss())
    assert model.score_one(PHISHING[0][0]) == 0


def test_rivers_word_pairs_can_name_features():
    pipeline = compose.Pipeline(feature_extraction.BagOfWords(ngram_range=(2, 2)), StreamSVM())
    for _ in range(30):
        pipeline.learn_one("man bites dog", True)
        pipeline.learn_one("dog bites man", False)
    assert [pipeline.predict_one(text) for text in ("man bites", "dog bites")] == [True, False]


@pytest.mark.parametrize(
    ("x", "y", "w", "cause"),
    [
        ({"a": 1}, 2, 1, "row 1: label '2' .* `classes`"),
        ({"a": 1}, None, 1, "a label must be .* not None"),
        ({"a": 1}, [1], 1, r"a label must be .* not \[1\]"),
        ({"a": 1}, float("nan"), 1, "finite number"),
        ({"a": 1}, 1, -1, "weight -1 "),
        ({"a": 1}, 1, float("nan"), "weight nan "),
        ({"a": 1}, 1, "2", "weight '2' "),
        ({"a": 1}, 1, 10**400, "weight 1000"),
        ({"a": {"b": object()}}, 1, 1, r"row 1: feature 'a\.b' is not a number"),
        ({"price": "dear"}, 1, 1, "feature 'price' is not a number, but `numeric` names it"),
        ("words", 1, 1, "the features must be"),
        (None, 1, 1, "the features must be"),
    ],
)
def test_unusable_input_is_refused_and_nothing_is_learned(x, y, w, cause):
    model = StreamSVM(numeric="price")
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=cause):
        model.learn_many([{"a": 1}, x], [1, y], [1, w])
    assert pickle.dumps(model) == before


def test_columns_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="2 rows, 1 labels"):
        StreamSVM().learn_many([{}, {}], [True])


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"lam": 0}, "`lam` must be a positive number"),
        ({"max_features": 0}, "`max_features` must be"),
        ({"classes": ["alone"]}, "`classes` needs two"),
        ({"class_weight": {"spam": 2}}, "`class_weight` 'spam=2'"),
        ({"text": "a", "ignore": "a"}, "both name 'a'"),
    ],
)
def test_senseless_parameters_are_refused(parameters, cause):
    with pytest.raises(ValueError, match=cause):
        StreamSVM(**parameters)


def test_warns_of_undeclared_text():
    model = StreamSVM()
    with pytest.warns(UserWarning, match="'note' looks like free text") as caught:
        for i in range(300):
            model.learn_one({"note": f"this is note number {i}"}, i % 2)
    assert len(caught) == 1


def test_needs_no_pandas():
    script = """
import sys
sys.modules["pandas"] = None
from stream_svm import StreamSVM
model = StreamSVM()
model.learn_many([[1.0], [-1.0]] * 20, [1, 0] * 20)
print(model.predict_many([[1.0], [-1.0]]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[1, 0]\n", done.stderr
