"""The health of each field."""

import numpy as np
import pytest

from stream_svm.model import Examples, Model
from stream_svm.model.checkpoint import image_of
from stream_svm.model.health.fields import MOST_FIELDS
from stream_svm.options import LabelWait, ModelOptions
from tests.support.learning import feed, new_model
from tests.support.offline import replayed


def people(count, seed=0):
    random = np.random.default_rng(seed)
    ages, chances = random.integers(18, 80, count), random.random((count, 4))
    features = [
        {
            "age": age,
            "job": ["clerk", "nurse", "cook"][int(3 * a)],
            "home": {"loss": 1500 + 1000 * b if c < 0.05 else 0, "pets": 2 if d < 0.3 else None},
            "vector": [a, b, c],
            "note": "a few words " * int(1 + 3 * d),
        }
        for age, (a, b, c, d) in zip(ages.tolist(), chances.tolist(), strict=True)
    ]
    return features, (ages + random.normal(0, 5, count) > 50).tolist()


def traffic(model, features, labels=None, batch=1000):
    numbers, scores = model.number_labels(labels or [None] * len(features))[0], []
    for at in range(0, len(features), batch):
        packed, part = model.pack(features[at : at + batch]), numbers[at : at + batch]
        examples = Examples(
            packed.data, packed.bounds[:-1], part, np.ones(len(part)), from_stream=True
        )
        scores += model.run(examples).scores.tolist()
    return scores


def health(model):
    return {each.field: each for each in model.fields.report()}


def broken(model):
    return {name: each.broken for name, each in health(model).items() if each.broken}


BEFORE, AFTER = people(6000), people(5000, seed=1)


@pytest.fixture(scope="module")
def snapshot():
    model = new_model(text=("note",))
    traffic(model, *BEFORE)
    return model.snapshot()


@pytest.fixture
def model(snapshot):
    return Model.from_snapshot(snapshot)


def test_a_healthy_stream(model):
    traffic(model, *AFTER)
    fields = health(model)
    assert set(fields) == {"age", "job", "home.loss", "home.pets", "vector", "note"}
    assert next(iter(fields)) == "age"
    assert fields["age"].contribution > 3 * fields["home.loss"].contribution
    assert all(fields[name].contribution > 0 for name in ("job", "vector", "note"))
    assert fields["age"].presence == 1
    assert fields["home.pets"].usual_presence == pytest.approx(0.3, abs=0.03)
    assert max(each.shift for each in fields.values()) < 0.2
    assert model.take_warnings(final=True) == []


def scaled_loss(row):
    return row | {"home": row["home"] | {"loss": row["home"]["loss"] * 100}}


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("field", "fault", "change"),
    [
        ("age", "missing", lambda row: row | {"age": None}),
        ("job", "missing", lambda row: row | {"job": ""}),
        ("note", "missing", lambda row: row | {"note": None}),
        ("age", "rescaled", lambda row: row | {"age": row["age"] / 100}),
        ("home.loss", "rescaled", scaled_loss),
        ("vector", "rescaled", lambda row: row | {"vector": [100 * x for x in row["vector"]]}),
        ("age", "retyped", lambda row: row | {"age": "unknown"}),
        ("age", "zeroed", lambda row: row | {"age": 0}),
    ],
)
def test_a_break_is_named_once_and_ends_when_it_is_mended(model, labelled, field, fault, change):
    features, labels = AFTER[0], AFTER[1] if labelled else None
    traffic(model, list(map(change, features)), labels)
    assert broken(model) == {field: fault}
    assert health(model)[field].shift > 0.9
    (warning,) = model.take_warnings()
    assert f"field {field!r}" in warning
    traffic(model, features, labels)
    assert (broken(model), model.take_warnings()) == ({}, [])


def test_a_renamed_field_is_told_with_its_new_name(model):
    rows = [{"years" if k == "age" else k: v for k, v in row.items()} for row in AFTER[0]]
    traffic(model, rows)
    assert (health(model)["age"].presence, health(model)["age"].renamed_to) == (0, "years")


def test_drift_shifts_a_field_and_does_not_break_it(model):
    traffic(model, [row | {"job": "pilot", "age": row["age"] + 60} for row in AFTER[0][:3500]])
    assert min(health(model)[name].shift for name in ("job", "age")) > 0.5
    assert not broken(model)


def test_batches_and_restarts_make_no_difference(snapshot):
    model, follower = new_model(text=("note",)), new_model(text=("note",))
    for at in range(0, 6000, 430):
        traffic(model, BEFORE[0][at : at + 430], BEFORE[1][at : at + 430], batch=32)
        follower.apply_delta(model.take_delta())
        model = Model.from_snapshot(follower.snapshot())
    assert image_of(model).fields == image_of(Model.from_snapshot(snapshot)).fields


def test_only_traffic_counts_and_no_score_changes():
    watched, plain = new_model(), new_model()
    assert traffic(watched, *BEFORE) == feed(plain, *BEFORE).scores.tolist()
    assert image_of(plain).fields == {}


def test_a_late_label_is_not_another_example():
    messages = [{"id": i, "features": {"x": i % 7}} for i in range(300)]
    messages += [{"id": i, "label": i % 2} for i in range(300)]
    model = replayed(messages, label_wait=LabelWait(wait_ms=1000)).pipeline.model
    assert (model.step, model.fields.examples) == (300, 300)


def test_derived_features_are_not_fields():
    messages = [
        {
            "features": {"card": f"c{i % 9}", "amount": i % 13, "opened": "2020-01-01"},
            "label": i % 2,
        }
        for i in range(300)
    ]
    options = ModelOptions(entity=("card",), datetime=("opened",), time_field="at")
    fields = health(replayed(messages, options, times=list(range(300))).pipeline.model)
    assert set(fields) == {"card", "amount", "opened"}
    assert all(each.contribution > 0 for each in fields.values())


def test_an_example_that_is_a_list_is_one_field():
    model = new_model()
    traffic(model, [row["vector"] for row in BEFORE[0]], BEFORE[1])
    assert list(health(model)) == ["(vector)"]
    assert health(model)["(vector)"].contribution > 0


def test_endless_names_are_bounded_and_crowd_out_no_field():
    model = new_model()
    rows = [{f"k{i}.{j}": 1 for j in range(5)} | {"x" * 200: 1} for i in range(2000)]
    traffic(model, rows[:500] + [row | {"late": 1} for row in rows[500:]])
    assert health(model)["late"].presence == 1
    assert len(health(model)) <= MOST_FIELDS
    assert not broken(model)


def test_a_rollback_keeps_a_break_and_ignoring_the_field_ends_it(model, snapshot):
    traffic(model, [row | {"age": None} for row in AFTER[0]])
    model.rewind(Model.from_snapshot(snapshot))
    assert broken(model) == {"age": "missing"}
    model.configure(ModelOptions(text=("note",), ignore=("age",)), accept_changes=True)
    traffic(model, AFTER[0])
    assert "age" not in health(model)
    assert model.health().advice == []


def test_each_suspect_field_is_warned_of_once():
    model, warnings = new_model(categorical=("zip",)), []
    for start in range(0, 3000, 500):
        features = [
            {
                "uid": f"u{i}",
                "price": f"{i % 200}.5",
                "note": f"I saw {i} ships",
                "zip": str(i),
                "town": f"t{i % 300}",
            }
            for i in range(start, start + 500)
        ]
        traffic(model, features, [0, 1] * 250)
        warnings += model.take_warnings()
    advice = [warning.split("pass ")[1].split(" (")[0] for warning in warnings]
    assert sorted(advice) == ["--ignore uid", "--numeric price", "--text note"]
