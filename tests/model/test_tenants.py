"""`--per`, and forgetting a value."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.quality.tenants import compare
from benchmarks.tenants import mail
from stream_svm.cli import main
from stream_svm.model import UNLABELLED, Examples, Model, budget
from stream_svm.model.encoding.vocabulary import OWN
from stream_svm.model.file import save
from stream_svm.model.svm.weights import DETAIL, PLAIN
from stream_svm.options import LabelWait, ModelOptions
from tests.support import streams
from tests.support.learning import explain, feed, mixed_stream, new_model, scores_of, tenants
from tests.support.offline import replayed

SHOPS = ["acme", "acme2", "bolt"]


def shops(count, classes=None):
    """The last shop wants the opposite of the others."""
    features, labels = mixed_stream(count, classes=classes)
    features = [row | {"shop": SHOPS[i % 3]} for i, row in enumerate(features)]
    return features, [1 - y if i % 3 == 2 and not classes else y for i, y in enumerate(labels)]


def as_shop(features, shop):
    return [row | {"shop": shop} for row in features]


def test_tenants_do_as_well_as_outside_crosses_and_start_as_well_as_one_model():
    one, _, outside, per = compare(list(mail(20_000, 50))).values()
    assert per.overall <= outside.overall < 0.7 * one.overall
    assert per.first_ten <= one.first_ten


@pytest.mark.parametrize(("legacy", "term"), [(True, (1.5, PLAIN)), (False, (1.05, DETAIL))])
def test_a_stored_model_keeps_the_size_and_rate_of_its_tenants_words(legacy, term):
    model = new_model(per=("shop",), text=("note",), legacy_input=legacy)
    feed(model, [{"shop": "acme", "note": "word"}], [1])
    model, packed = (
        Model.from_snapshot(model.snapshot()),
        model.pack([{"shop": "acme", "note": "word"}]),
    )
    example = Examples(packed.data, packed.bounds[:1], np.array([UNLABELLED]), np.ones(1))
    x = model.learner.run(model.learner.batch_of(example, learning=False), 0, 1)
    assert x[x["kind"] == OWN][["value", "group"]].tolist() == [term]


def test_a_new_tenant_scores_by_the_shared_weights_alone():
    features, labels = shops(300)
    model = new_model(per=("shop",))
    feed(model, features, labels)
    assert scores_of(model, as_shop(features, "new")) == scores_of(model, as_shop(features, None))
    parts, _ = explain(model, model.pack(features), 0)
    assert {"x", "shop=acme", "shop=acme × x"} <= parts.keys()


def test_each_tenants_losses_are_those_of_its_published_scores(tmp_path):
    stream = list(streams.examples(300))
    options = ModelOptions(per=("country",), entity=("country",), interactions=True)
    run = replayed(streams.delayed(stream, 7), options, LabelWait(wait_ms=1000), batch=50)
    save(run.pipeline.model, tmp_path / "model.json")
    show = ["model", "show", str(tmp_path / "model.json")]
    shown = json.loads(CliRunner().invoke(main, [*show, "--json"]).stdout)["tenants"]
    assert shown.keys() == set("ABCDE")
    for country, tenant in shown.items():
        labels = {
            row["id"]: row["label"] for row in stream if row["features"]["country"] == country
        }
        hinge, errors = streams.losses([p for p in run.predictions if p["id"] in labels], labels)
        figures = [tenant[name] for name in ("examples", "zero_one_loss", "hinge_loss")]
        assert figures == pytest.approx([len(labels), errors / len(labels), hinge / len(labels)])
    assert (
        f"examples {shown['A']['examples']}  zero_one_loss" in CliRunner().invoke(main, show).stdout
    )


def test_one_tenant_cannot_crowd_out_the_rest(monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES", 2_000_000)
    model = new_model(per=("shop",), max_features=1000)
    junk = [{"shop": "greedy", "tags": [f"{i}-{j}" for j in range(50)]} for i in range(1000)]
    feed(model, junk, [0, 1] * 500)
    features = [{"shop": f"s{i % 10}", "kind": str(i // 10 % 2)} for i in range(2000)]
    labels = [(i + i // 10) % 2 for i in range(2000)]
    assert feed(model, features, labels).classes[-100:].tolist() == labels[-100:]
    assert 100 < max(tenant.weights for tenant in tenants(model)) < 2_000_000 / 16 / 200


def test_nor_can_one_tenant_with_many_classes(monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES", 40_000_000)
    model, rng = (
        new_model(per=("shop",), multiclass=True, max_features=100_000),
        np.random.default_rng(0),
    )
    junk = [
        {"shop": "greedy", "tags": [f"w{i}" for i in rng.choice(30_000, 3000)]} for _ in range(300)
    ]
    feed(model, junk, [f"k{i % 100}" for i in range(300)])
    feed(model, [{"shop": "late", "tags": ["w1"]}] * 10, ["k1", "k2"] * 5)
    assert [tenant.weights > 0 for tenant in tenants(model)] == [True, True]


def test_shards_share_tenants_weights_and_counts():
    features, labels = shops(1800)
    pair = [new_model(per=("shop",), cross=("x,y",)) for _ in range(2)]
    for shard in pair:
        shard.set_shards(2)
    for start in range(0, 1800, 30):
        for shard, mine in zip(pair, ([0, 1], [2]), strict=True):
            chosen = [i for i in range(start, start + 30) if i % 3 in mine]
            feed(shard, [features[i] for i in chosen], [labels[i] for i in chosen])
        for shard, changes in zip(
            pair, [shard.take_changes() for shard in pair[::-1]], strict=True
        ):
            shard.merge(changes)
            shard.take_delta()
    for shard in pair:
        assert (feed(shard, features).classes != labels).mean() < 0.15
        assert {t.value: t.examples for t in tenants(shard)} == dict.fromkeys(SHOPS, 600)
        shard.forget("shop", "bolt")
        assert shard.take_changes() is None
        assert b"bolt" not in shard.snapshot()


@pytest.mark.parametrize(
    "options",
    [
        {"per": ("shop",), "cross": ("x,colour",), "interactions": True},
        {"per": ("shop",), "max_features": 100},
        {"per": ("shop",), "lam": 0.01, "multiclass": True},
        {"per": ("colour",), "cross": ("shop,x",), "interactions": True, "multiclass": True},
        {},
    ],
)
@pytest.mark.parametrize("name", ["acme", "acme" + "é" * 200])
def test_a_forgotten_value_is_a_stranger_and_the_others_are_untouched(options, name):
    features, labels = shops(240, ["low", "middle", "high"] if "multiclass" in options else None)
    names = {"acme": name, "acme2": name + "2", "bolt": "bolt"}
    features = [row | {"shop": names[row["shop"]]} for row in features]
    model = new_model(text=("note",), **options)
    follower = Model.from_snapshot(model.snapshot())
    feed(model, features, labels)
    follower.apply_delta(model.take_delta())
    theirs, others = features[::3], features[1::3] + features[2::3]
    stranger, before = scores_of(model, as_shop(theirs, "new")), scores_of(model, others)
    assert scores_of(model, theirs) != stranger

    assert model.forget("shop", name)
    assert not model.forget("shop", name)
    follower.apply_delta(model.take_delta())
    for each in (model, follower):
        assert (scores_of(each, theirs), scores_of(each, others)) == (stranger, before)
        each.forget("shop", name + "2")
        assert b"acme" not in each.snapshot()
        feed(each, features, labels)
    assert follower.snapshot() == model.snapshot()


def test_forgetting_removes_an_entitys_history():
    def scores(country):
        packed = model.pack([{"x": 1.0, "country": country}])
        asked = Examples(packed.data, packed.bounds[:1], np.array([UNLABELLED]), np.ones(1))
        return model.run(model.enrich(asked, np.zeros(1, np.int64))).scores.tolist()

    stream = list(streams.examples(200))
    model = replayed(stream, ModelOptions(entity=("country",))).pipeline.model
    other, stranger = scores("B"), scores("Z")
    assert scores("A") != stranger
    assert model.forget("country", "A")
    model = Model.from_snapshot(model.snapshot())
    assert (scores("A"), scores("B"), model.entities.size) == (stranger, other, 4)


def test_only_the_field_itself_names_a_tenant():
    model = new_model(per=("shop",))
    feed(model, [{"shop.size": "big", "shop": "acme"}, {"shop": {"size": "big"}}], [1, 0])
    assert len(tenants(model)) == 1 and model.forget("shop", "acme")
    assert not tenants(model)


def test_a_waiting_example_is_forgotten_whatever_its_ignored_fields_hold():
    options = ModelOptions(per=("shop",), ignore=("blob",))
    messages = [{"id": s, "features": {"blob": [0] * 100_001, "shop": s}} for s in SHOPS]
    waiting = replayed(messages, options, LabelWait(wait_ms=1)).pipeline.waiting
    waiting.forget("shop", "acme", options, 0)
    assert waiting.pending == 2
