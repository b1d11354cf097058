"""Entity history and the calendar, through the pipeline."""

import math
import random
from collections import OrderedDict
from datetime import datetime

import numba
import numpy as np
import pytest
from msgspec.structs import replace

from stream_svm import StreamSVM
from stream_svm.errors import BadUsage, Reason
from stream_svm.features.tokens import this_thread
from stream_svm.features.walk import rules_for, walk
from stream_svm.join.waiting import Waiting
from stream_svm.model import UNLABELLED, Examples, Model
from stream_svm.options import Fields, LabelWait, ModelOptions
from stream_svm.pipeline.pipeline import Pipeline, predict
from tests.support import payments
from tests.support.learning import coefficients
from tests.support.offline import events_of, replayed

HOUR = 3_600_000
CARD = ModelOptions(entity=("card",))
ROUNDING = 1 / 2000


@numba.njit
def count_tokens(data, start, rules, tokens):
    return walk(data, start, rules, tokens)[1]


def features_of(model, features, time=0, fields=None):
    """The tokens that the model would score, by name."""
    events = events_of(
        model, [features if fields else {"features": features}], [time], fields=fields
    )
    examples = Examples(events.data, events.bounds[:1], np.array([UNLABELLED]), np.ones(1))
    examples, tokens = model.enrich(examples, events.times), this_thread.tokens
    data = np.frombuffer(examples.data, np.uint8)
    count = count_tokens(data, examples.starts[0], rules_for(model.options), tokens)
    return {
        tokens.letters[start : start + length].tobytes().decode(): value
        for start, length, value in tokens.items[:count][["start", "length", "value"]].tolist()
    }


def after(rows, options=CARD):
    """The model after (features, label, time) rows."""
    messages = [{"features": features, "label": label} for features, label, _ in rows]
    return replayed(messages, options, times=[time for *_, time in rows]).pipeline.model


def test_each_feature_is_what_the_manual_says():
    model = after(
        [
            ({"card": "other", "amount": 999}, 0, 0),
            ({"card": "a", "amount": 10}, 0, 0),
            ({"card": "a", "amount": 20}, 1, HOUR),
            ({"card": "a"}, 1, 2 * HOUR),
        ]
    )
    expected = {"amount": 45, "card.idle": math.log1p(3600)}
    for name, hours in {"1h": 1, "1d": 24, "30d": 720}.items():
        faded = [0.5 ** (age / hours) for age in (3, 2, 1)]
        expected[f"card.count_{name}"] = math.log1p(sum(faded))
        expected[f"card.positives_{name}"] = math.log((1 + sum(faded[1:])) / (1 + sum(faded) / 2))
    expected |= {"card.positives_in_a_row": math.log1p(2), "card.run_age": math.log1p(7200)}
    expected |= {"card.amount.vs_usual": (45 - 15) / 15, "card.amount.lately_unusual": 1 / 4}
    found = features_of(model, {"card": "a", "amount": 45}, 3 * HOUR)
    assert found == pytest.approx(expected, abs=ROUNDING)


def test_late_positives_are_dated_at_their_examples_and_can_be_taken_back():
    days, day = [0, 12, 15, 19, 20], 24 * HOUR
    examples = [{"id": n, "features": {"card": "a" if n in days else "b"}} for n in range(21)]
    positives = [{"id": n, "label": 1} for n in (15, 0, 19, 12)]
    messages = [*examples, *positives, {"id": 19, "label": 0}]
    times = [n * day for n in range(21)] + [20 * day] * 5
    wait = LabelWait(wait_ms=30 * day, on_timeout="0")
    model = replayed(messages, CARD, wait, times=times).pipeline.model
    found = features_of(model, {"card": "a"}, 20 * day + 6 * HOUR)
    expected = {"days_since_reported": 5.25, "days_since_outbreak": 8.25, "outbreak_days": 4}
    for half_life in 1, 7, 30:
        faded = [0.5 ** ((20.25 - n) / half_life) for n in days]
        expected[f"reported_{half_life}d"] = math.log1p(sum(faded[:3]))
        expected[f"reported_share_{half_life}d"] = math.sqrt(sum(faded[:3]) / sum(faded))
    found = {name[5:]: x for name, x in found.items() if not name.startswith(("card.c", "card.i"))}
    assert found == pytest.approx(expected, abs=ROUNDING)


def test_a_new_value_has_an_empty_past_and_a_missing_one_has_none():
    model = after([({"card": "a", "x": 1}, 1, 0)])
    new = features_of(model, {"card": "b", "x": 1})
    assert new.pop("x") == 1 and len(new) == 7 and not any(new.values())
    assert features_of(model, {"card": None, "x": 1}) == features_of(model, {"x": 1}) == {"x": 1}


@pytest.mark.parametrize(
    ("name", "before", "now"),
    [
        ("card", {"card": 7}, {"card": "7"}),
        ("card", {"card": ["a", "b"]}, {"card": "a"}),
        ("user.id", {"user": {"id": 1}}, {"user.id": 1}),
        ("c" * 200, {"c" * 200: 1, "n" * 300: 2}, {"c" * 200: 1, "n" * 300: 2}),
    ],
)
def test_a_value_is_the_same_however_it_is_written(name, before, now):
    model = after([(before, 0, 0)], ModelOptions(entity=(name,)))
    assert features_of(model, now)[f"{name}.count_1h"] == pytest.approx(math.log(2), abs=ROUNDING)


def test_the_value_is_a_feature_only_if_it_is_also_categorical():
    assert "card=7" not in features_of(Model(CARD), {"card": 7})
    assert "card=7" in features_of(Model(replace(CARD, categorical=("card",))), {"card": 7})


def test_eight_numbers_are_followed_whatever_their_size():
    numbers = {f"n{i}": value for i, value in enumerate([0, -5, 1e300, -1e300, 1e-300, *range(7)])}
    found = features_of(after([({"card": 1} | numbers, 1, 0)] * 5), {"card": 1} | numbers)
    assert [found.get(f"card.{name}.vs_usual") for name in numbers] == [0] * 8 + [None] * 4


def test_a_value_that_cannot_be_read_is_refused():
    faults = Model(CARD).pack([{"card": b"\x01"}, {"card": list(map(str, range(100_002)))}]).faults
    assert [fault.reason for fault in faults.values()] == [
        Reason.BAD_FEATURE,
        Reason.TOO_MANY_FEATURES,
    ]


def test_a_multiclass_model_has_no_positives():
    model = after([({"card": 1}, "b", 0), ({"card": 1}, "a", 0)], replace(CARD, multiclass=True))
    assert {name.split("_")[0] for name in features_of(model, {"card": 1})} == {
        "card.count",
        "card.idle",
    }


def test_a_straggler_does_not_wipe_a_history_and_a_wild_time_does_not_freeze_it():
    def count(times, now):
        model = after([({"card": 1}, 0, 10**12 + time) for time in times])
        return math.expm1(features_of(model, {"card": 1}, 10**12 + now)["card.count_1h"])

    assert count([0, -(10**12), 0], 0) == pytest.approx(3, abs=0.01)
    model = after([({"card": 1}, 0, time) for time in (0, 0, 10**13, 0, 0)])
    assert math.expm1(features_of(model, {"card": 1})["card.count_30d"]) > 4.9
    assert count([10**12, 0, 0], HOUR) == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_the_longest_idle_goes_first_through_deltas_and_snapshots(seed):
    rng, options = random.Random(seed), replace(CARD, max_entities=[1, 5, 40][seed % 3])
    model, follower, counts = Model(options), Model(options), OrderedDict()
    for _ in range(30):
        cards = [rng.randrange(60) for _ in range(rng.randrange(30))]
        replayed([{"features": {"card": card, f"n{card % 3}": 1}} for card in cards], model=model)
        for card in cards:
            counts[card] = counts.pop(card, 0) + 1
            if len(counts) > options.max_entities:
                counts.popitem(last=False)
        follower.apply_delta(model.take_delta())
        assert follower.snapshot() == model.snapshot()
        model, follower = follower, rng.choice([model, Model.from_snapshot(model.snapshot())])
    found = [math.expm1(features_of(model, {"card": card})["card.count_1h"]) for card in range(60)]
    assert found == pytest.approx([counts.get(card, 0) for card in range(60)], abs=0.05)


def known(model, cards):
    return [card for card in cards if "card.idle" in features_of(model, {"card": card})]


def test_the_limit_may_change_at_a_restart():
    model = after([({"card": card}, 0, 0) for card in "abcda"])
    follower = Model.from_snapshot(model.snapshot())
    model.configure(replace(CARD, max_entities=2))
    follower.apply_delta(model.take_delta())
    assert known(model, "abcd") == known(follower, "abcd") == ["a", "d"]


def test_pooled_shards_keep_the_latest_history_of_each_value():
    one = after([({"card": "a", "x": 1, "y": 5}, 0, 0), ({"card": "b", "x": 1}, 0, 0)])
    two = after([({"card": "a", "y": 2, "x": 1}, 0, HOUR), ({"card": "c"}, 0, 0)])
    probe = {"card": "a", "x": 3, "y": 3}
    expected = features_of(two, probe, HOUR)
    one.pool_entities([one, two], CARD)
    assert features_of(one, probe, HOUR) == expected
    assert known(one, "abcd") == ["a", "b", "c"]


def test_a_rollback_keeps_the_history_and_an_archive_has_none():
    model = after([({"card": "a"}, 0, 0)])
    archived = Model.from_snapshot(model.snapshot(with_history=False))
    replayed([{"features": {"card": "b"}, "label": 1}], model=model)
    model.rewind(archived)
    assert (known(archived, "ab"), known(model, "ab"), model.step) == ([], ["a", "b"], 1)


def run_payments(made, frauds, batch=1000):
    messages = [payment | {"label": 1} if payment["txn"] in frauds else payment for payment in made]
    pipeline = Pipeline(Model(payments.OPTIONS), Waiting(), payments.WAIT)
    scores = []
    for start in range(0, len(messages), batch):
        events = events_of(pipeline.model, messages[start : start + batch], fields=payments.FIELDS)
        scores += pipeline.process(events).predictions.scores.scores.tolist()
    return scores, pipeline.model


@pytest.fixture(scope="module")
def paid():
    made, chargebacks = payments.payments(3000)
    frauds = {chargeback["original"]["txn"] for chargeback in chargebacks}
    return made, frauds, *run_payments(made, frauds)


def test_no_later_label_or_event_changes_a_score(paid):
    made, frauds, scores, _ = paid
    now = 2000
    other = [*made[: now + 1], *(p | {"amount": 1e6, "card": "c1"} for p in made[now + 1 :])]
    flipped = frauds ^ set(range(now, len(made)))
    changed, _ = run_payments(other, flipped)
    assert changed[: now + 1] == scores[: now + 1]
    assert run_payments(made, flipped)[0][now + 10] != scores[now + 10]


def test_batches_do_not_change_the_history(paid):
    made, frauds, scores, model = paid
    found, other = run_payments(made, frauds, batch=37)
    assert found == scores
    assert other.snapshot(with_history=False) == model.snapshot(with_history=False)
    ours, theirs = (each.entities.stored.dump(whole=True) for each in (model, other))
    for arrays in ours, theirs:  # A report is stamped with its batch, where rollbacks begin too.
        arrays["reports"] = arrays["reports"][["key", "date", "change", "applied"]]
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_an_example_is_learned_with_the_features_that_it_was_scored_on():
    def weight_of_count(later):
        messages = [{"id": n, "features": {"card": 1}} for n in range(2 + later)]
        options, wait = replace(CARD, lam=1.0), LabelWait(wait_ms=1)
        run = replayed([*messages, {"id": 1, "label": 1}], options, wait, batch=2)
        return coefficients(run.pipeline.model)[0]["card.count_1h"]

    assert weight_of_count(later=0) == weight_of_count(later=50) > 0


def test_predict_uses_the_history_explains_it_and_changes_nothing(paid):
    made, _, _, model = paid
    before, payment = model.snapshot(), made[-1]
    asked = [payment, payment | {"amount": 4 * payment["amount"]}, payment]
    usual, odd, again = predict(
        model, events_of(model, asked, fields=payments.FIELDS), explained=True
    )
    assert odd["score"] > usual["score"] and again == usual and model.snapshot() == before
    parts = odd["contributions"]
    assert max(parts, key=parts.get) == "card.amount.vs_usual"
    assert sum(parts.values()) + odd["bias"] == pytest.approx(odd["score"], abs=1e-4)


def test_the_estimator_learns_as_the_pipeline_does(paid, tmp_path):
    made, frauds = paid[0][:300], paid[1]
    model = Model(payments.OPTIONS)
    messages = [payment | {"label": payment["txn"] in frauds} for payment in made]
    events = events_of(model, messages, fields=payments.FIELDS)
    expected = Pipeline(model, Waiting(), None).process(events).predictions.scores.scores.tolist()

    svm, scores = StreamSVM(entity=["card", "terminal"], time_field="at", ignore="txn"), []
    for payment in made:
        row = payment | {"at": datetime.fromisoformat(payment["at"])}
        scores.append(svm.score_one(row))
        svm.learn_one(row, payment["txn"] in frauds)
    assert scores == expected
    svm.save(tmp_path / "model.json")
    assert StreamSVM.load(tmp_path / "model.json").score_one(made[-1]) == svm.score_one(made[-1])
    with pytest.raises(ValueError, match="`time_field`"):
        svm.learn_one({"at": "soon"}, True)


TIMED = Fields(features=".", time="at", timezone="Asia/Kolkata")


def test_the_time_field_gives_the_hour_and_weekday_in_the_zone():
    options = ModelOptions(time_field="at", timezone="Asia/Kolkata")
    message = {"at": "2024-03-03T18:45:00Z", "x": 1}
    assert list(features_of(Model(options), message, fields=TIMED)) == [
        "x",
        "at.hour=0",
        "at.weekday=Mon",
    ]
    assert list(features_of(Model(replace(options, ignore=("at",))), message, fields=TIMED)) == [
        "x"
    ]


def test_a_datetime_feature_gives_its_age_too():
    model = Model(ModelOptions(datetime=("user.opened",)))
    found = features_of(model, {"user": {"opened": "1970-01-02 06:00"}}, 72 * HOUR)
    assert found == {"user.opened.hour=6": 1, "user.opened.weekday=Fri": 1, "user.opened.age": 1.75}
    assert features_of(model, {"user": {"opened": None}, "x": 1}) == {"x": 1}
    (fault,) = replayed([{"features": {"user.opened": "soon"}}], model=model).faults.values()
    assert fault.reason == Reason.BAD_FEATURE and "--datetime" in fault.detail


@pytest.mark.parametrize("mine", ["entity", "datetime"])
@pytest.mark.parametrize("other", ["text", "numeric"])
def test_two_readings_of_one_field_are_refused_by_name(mine, other):
    with pytest.raises(BadUsage, match=f"--{other} and --{mine} both name 'x'"):
        Model(ModelOptions(**{mine: ("x",), other: ("x",)}))
