"""`model export`: ONNX Runtime must score as the model does, or the export must be refused."""

import json
import math
import re
import sys
from pathlib import Path

import msgspec
import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

from stream_svm.cli import main
from stream_svm.errors import Fatal
from stream_svm.export import save_onnx
from stream_svm.model.file import save
from stream_svm.options import ModelOptions
from tests.support.learning import feed, new_model

EXTREMES = [0.0, -0.0, 5e-324, 1.25, math.nextafter(1.25, 0), -2.0, 1e300, -1e12, math.inf]


def stream(count, seed=0, classes=None):
    """Every kind of number that has terms of its own, a vector, and categories. All have gaps."""
    random = np.random.default_rng(seed)
    rows, labels = [], []
    for _ in range(count):
        x, *vector = random.normal(size=4).tolist()
        colour = int(random.integers(3 + seed))
        row = {
            "x": x,
            "user": {"spent": math.exp(3 * x)},
            "vector": vector,
            "colour": f"é={colour}",
        }
        row |= {"count": int(random.poisson(2)), "member": x > 1, "constant": 7, "zero": 0}
        row = {name: value for name, value in row.items() if random.random() < 0.9}
        row["always"] = float(random.choice([0, 1, 1.25, -2]))
        if random.random() < 0.1:
            row["rare"] = random.uniform(-1, 2)
        signal = x + vector[1] + colour - 1 + row["always"] + random.normal() / 3
        rows.append(row)
        labels.append(classes[np.digitize(signal, [-1, 1])] if classes else int(signal > 0))
    return rows, labels


def value_at(row, path):
    if path in row:
        return row[path]
    head, _, rest = path.partition(".")
    return value_at(row.get(head, {}), rest) if rest else None


def run_onnx(path, rows):
    session, inputs = onnxruntime.InferenceSession(path), {}
    for field in session.get_inputs():
        values, width = [value_at(row, field.name) for row in rows], field.shape[1]
        if field.type == "tensor(string)":
            tags = [v if type(v) is list else [] if v is None else [str(v)] for v in values]
            width = max(1, *map(len, tags))
            inputs[field.name] = np.array([own + [""] * (width - len(own)) for own in tags], object)
        else:
            padded = [[None] * width if v is None else np.atleast_1d(v) for v in values]
            inputs[field.name] = np.array(padded, float)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def taught(rows, labels=None, **options):
    model = new_model(**options)
    feed(model, rows, labels or [i % 2 for i in range(len(rows))])
    return model


def assert_alike(model, path, rows, onnx_rows=None):
    save_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    ours, theirs = feed(model, rows), run_onnx(path, onnx_rows or rows)
    assert theirs["score"] == pytest.approx(ours.scores, rel=1e-9, abs=1e-9)
    assert theirs["probability"] == pytest.approx(ours.probabilities, abs=1e-9)
    return ours, theirs


def inputs_of(path):
    fields = onnxruntime.InferenceSession(path).get_inputs()
    return {field.name: (field.type[7:-1], field.shape[1]) for field in fields}


@pytest.mark.parametrize("count", [3, 600])
@pytest.mark.parametrize("lam", [None, 0.01])
@pytest.mark.parametrize("classes", [None, ("low", "middle", "high")])
def test_onnx_runtime_scores_as_the_model_does(path, classes, lam, count):
    model = taught(*stream(count, classes=classes), lam=lam, multiclass=bool(classes))
    numbers = ("x", "count", "constant", "zero", "always", "rare")
    rows = [*stream(150, seed=1)[0], {}, *({name: v} for name in numbers for v in EXTREMES)]
    ours, theirs = assert_alike(model, path, rows)
    if classes:
        assert theirs["prediction"].tolist() == [model.classes.outputs[i] for i in ours.classes]
    else:
        assert list(theirs) == ["score", "probability"]


@pytest.mark.parametrize("classes", [None, ("low", "middle", "high")])
def test_the_probability_follows_the_calibration_over_its_whole_range(path, classes):
    """The graph has its own copy of the curve. Noisy labels keep its far ends off 0 and 1."""
    random = np.random.default_rng(0)
    x = random.normal(size=3000) * 3
    signal = x + 8 * random.normal(size=len(x))
    labels = [classes[np.digitize(s, [-3, 3])] if classes else int(s > 0) for s in signal]
    model = taught([{"x": value} for value in x], labels, lam=0.1, classes=classes or ())
    sweep = [{"x": sign * size} for sign in (-1, 1) for size in np.geomspace(0.01, 1e5, 300)]
    ours, _ = assert_alike(model, path, sweep)
    assert np.abs(ours.scores).max() > 1000
    assert ours.probabilities.max() < 1 - 1e-7


@pytest.mark.parametrize("lam", [None, 0.01])
def test_a_list_of_strings_scores_as_its_tags_do(path, lam):
    lists = [["new", "red"], ["red"], [], ["big", "new", "new", "unseen"], ["big"]]
    rows = [{"tags": tags, "x": i % 3} for i, tags in enumerate(lists * 20)]
    model = taught(rows, [int("new" in row["tags"]) for row in rows], lam=lam)
    ours, _ = assert_alike(model, path, rows[:10])
    assert len(set(ours.scores[:5])) == 5


def test_a_model_mixed_from_shards_scores_alike(path):
    shards = [new_model(), new_model()]
    for seed, shard in enumerate(shards):
        shard.set_shards(2)
        feed(shard, *stream(200, seed))
    shards[0].merge(shards[1].take_changes())
    assert_alike(shards[0], path, stream(100, seed=2)[0])


def test_each_field_is_one_input(path):
    save_onnx(taught(*stream(200), categorical=("count",), ignore=("zero", "constant")), path)
    numbers = dict.fromkeys(["x", "user.spent", "member", "always", "rare"], ("double", 1))
    strings = dict.fromkeys(["colour", "count"], ("string", None))
    assert inputs_of(path) == numbers | strings | {"vector": ("double", 3)}


def test_fields_are_read_as_the_options_say(path):
    rows = [{"zip": 1000 + i % 7, "price": str(i % 5), "id": f"r{i}"} for i in range(200)]
    model = taught(rows, categorical=("zip",), numeric=("price",), ignore=("id",))
    assert_alike(model, path, [*rows[:40], {"zip": 9, "price": "0.5"}])


def test_what_was_learned_under_earlier_options_is_left_out(path):
    rows = [{"zip": i % 7, "note": f"word {i % 3}", "x": i % 4} for i in range(100)]
    model = taught(rows, text=("note",))
    model.configure(ModelOptions(categorical=("zip",), ignore=("note",)), True)
    feed(model, rows, [i % 2 for i in range(100)])
    assert_alike(model, path, rows)
    assert inputs_of(path) == {"x": ("double", 1), "zip": ("string", None)}


def test_a_list_of_features_is_one_input(path):
    rows = np.random.default_rng(0).normal(size=(100, 4)).tolist()
    assert_alike(taught(rows), path, rows, [{"features": row} for row in rows])


def test_a_long_vector_is_scored_alike(path):
    rows = [{"v": row} for row in np.random.default_rng(0).normal(size=(60, 130)).tolist()]
    assert_alike(taught(rows), path, rows[:10])


def test_only_lists_are_vectors_and_they_may_have_holes(path):
    rows = [{"pm2.5": i, "v": [i, None, -i], "wide.0": 1, "wide.900": i} for i in range(50)]
    assert_alike(taught(rows), path, rows)
    scalars = dict.fromkeys(["pm2.5", "wide.0", "wide.900"], ("double", 1))
    assert inputs_of(path) == scalars | {"v": ("double", 3)}


def test_a_field_may_have_an_outputs_name(path, caplog):
    rows = [{"score": i % 3, "_0": i % 4, "": "a"} for i in range(50)]
    renamed = [{"features.score": r["score"], "_0": r["_0"], "features.": "a"} for r in rows]
    assert_alike(taught(rows), path, rows, renamed)
    assert "the field 'score' is the input 'features.score'" in caplog.text


def test_an_empty_string_is_missing(path):
    model = taught([{"a": "", "b": ""}, {"a": "x"}] * 20)
    assert_alike(model, path, [{"a": ""}, {"a": "x"}])


def test_an_earlier_releases_model_may_know_an_empty_string_and_the_export_says_so(path, caplog):
    model = taught([{"a": "", "b": ""}, {"a": "x"}] * 20, legacy_input=True)
    assert_alike(model, path, [{}, {"a": "x"}], [{"a": "", "b": ""}, {"a": "x"}])
    assert "tells an empty 'a' from a missing one" in caplog.text


def test_a_class_that_was_never_taught_takes_no_part(path):
    model = taught([{"x": 1.0}, {"x": 2.0}], ["only", "only"], multiclass=True)
    model.number_labels(["named but untaught"])
    _, theirs = assert_alike(model, path, [{"x": -50.0}, {"x": 1.0}])
    assert theirs["prediction"].tolist() == ["only", "only"]


@pytest.mark.parametrize(
    ("options", "rows", "named"),
    [
        ({"text": ("note",)}, [{"note": "a b"}], "--text note"),
        ({"entity": ("card",)}, [{"x": 1}], "--entity card"),
        ({"datetime": ("born",)}, [{"x": 1}], "--datetime born"),
        ({"time_field": "at"}, [{"x": 1}], "--time-field at (its hour and weekday)"),
        ({"max_features": 2}, [{"a": "x", "b": "y", "c": "z"}], "--max-features 2"),
        ({}, [{"size": 1}, {"size": "large"}], "'size', which held both numbers and strings"),
        ({}, [{"url": "x" * 300}], "'url': a name and value pass 255 bytes"),
        ({"categorical": ("x",)}, [{"x": 1e-30}], "'x': a category is a number too long"),
        ({}, [{}], "no feature yet"),
    ],
)
def test_what_onnx_cannot_express_is_refused_by_name(path, options, rows, named):
    with pytest.raises(Fatal, match=f"ONNX cannot express .*{re.escape(named)}"):
        save_onnx(taught(rows, **options), path)
    assert not list(path.parent.iterdir())


def test_an_ignored_time_field_is_no_obstacle(path):
    rows = [{"x": i} for i in range(20)]
    assert_alike(taught(rows, time_field="at", ignore=("at",)), path, rows)


def test_an_option_or_a_term_that_the_graph_does_not_know_is_refused(path, monkeypatch):
    model = taught([{"x": "a"}])
    model.learner.vocabulary.entries.rows["kind"][1] = 200
    with pytest.raises(Fatal, match="the feature 'x=a'"):
        save_onnx(model, path)
    later = msgspec.defstruct("Later", [("novel", bool, False)], bases=(ModelOptions,))
    monkeypatch.setattr("stream_svm.export.fields.ModelOptions", later)
    model.options = later(novel=True)
    with pytest.raises(Fatal, match="cannot express --novel"):
        save_onnx(model, path)


def export(*arguments):
    return CliRunner().invoke(main, ["model", "export", *map(str, arguments)])


def test_the_command_exports_a_file_by_the_suffix(tmp_path, path):
    rows, labels = stream(100)
    model, file = taught(rows, labels), tmp_path / "model.json"
    save(model, file, labels={0: -1, 1: 1})
    assert export(file, "--to", path).output == f"Saved the model at step 100 to {path}.\n"
    assert run_onnx(path, rows)["score"] == pytest.approx(feed(model, rows).scores)
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert (metadata["step"], json.loads(metadata["classes"])) == ("100", [-1, 1])
    assert export(file, "--to", tmp_path / "model.bin").exit_code == 0
    assert (tmp_path / "model.bin").read_bytes() == file.read_bytes()


def test_without_onnx_the_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "stream_svm.export")
    result = export("--to", path)
    assert result.exit_code == 1
    assert "pip install 'stream-svm[onnx]'" in result.output


def test_the_documented_example_runs(path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/export.md").read_text()
    rows = [{"amount": 12.5, "country": "NL"}, {"country": "BR"}, {"amount": 900.0}]
    model, names = taught(rows * 20), {}
    save_onnx(model, path)
    monkeypatch.chdir(path.parent)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["score"] == pytest.approx(feed(model, rows).scores)


def vectors(count, lengths, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=lengths[i % len(lengths)]).tolist() for i in range(count)]


@pytest.mark.parametrize("lengths", [[140], [140] * 20 + [100], [127, 128, 140]])
def test_a_long_list_scores_alike_even_if_the_field_has_also_held_short_ones(path, lengths):
    """Past its head, a long list's numbers have no knots or magnitudes, and a short one's do."""
    rows = [{"a": 1.0 * (i % 3), "v": v} for i, v in enumerate(vectors(200, lengths))]
    rows, model = rows[:21], taught(rows)
    padded = [row | {"v": row["v"] + [math.nan] * (140 - len(row["v"]))} for row in rows]
    assert_alike(model, path, rows, padded)


def test_many_numbered_fields_are_not_read_as_a_long_list(path):
    lists = vectors(100, [140])
    rows = [{f"v.{i}": value for i, value in enumerate(each)} for each in lists]
    assert_alike(taught(rows), path, rows, [{"v": each} for each in lists])
