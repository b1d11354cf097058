import gc
import math
import random
import struct
import sys
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_svm.errors import Reason
from stream_svm.join.keys import keys_of
from stream_svm.join.pages import decode_page
from stream_svm.join.waiting import Waiting, deal
from stream_svm.model import Model
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.pipeline import Pipeline
from tests.support import streams
from tests.support.offline import events_of, replayed
from tests.support.slow_join import SlowJoin
from tests.support.streams import label_of, unlabelled

WAIT = LabelWait(wait_ms=1000, max_pending=100)
A, B, C = streams.examples(3)
batch_sizes = pytest.mark.parametrize("batch", [1, 1000])


def outcome(run):
    counts = {name: n for name, n in run.pipeline.counts.items() if n and name != "predictions"}
    return len(run.predictions), run.pipeline.model.step, counts


def key(id):
    return tuple(keys_of([str(id)])[0][0].tolist())


def listed(table, columns=("low", "high")):
    return table.store.rows[table.living()][list(columns)].tolist()


def restored_from(pages):
    waiting = Waiting()
    for page in pages:
        waiting.apply(page)
    return waiting


def feed(pipeline, messages, times, partitions):
    first = sum(pipeline.counts.values())  # It only has to rise, as offsets do.
    events = events_of(pipeline.model, messages, times, partitions, first * 1000)
    return pipeline.process(events).predictions


@batch_sizes
@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([unlabelled(A), label_of(A)], (1, 1, {"joined": 1})),
        ([label_of(A), unlabelled(A)], (1, 1, {"joined": 1})),
        ([unlabelled(A), unlabelled(B), label_of(B), label_of(A)], (2, 2, {"joined": 2})),
        ([unlabelled(A), label_of(A), label_of(A)], (1, 1, {"joined": 1, "repeated": 1})),
        ([label_of(A), label_of(A), unlabelled(A)], (1, 1, {"joined": 1, "repeated": 1})),
        ([A, label_of(A)], (1, 1, {"repeated": 1})),
        ([label_of(A), A], (1, 1, {"repeated": 1})),
        ([unlabelled(A), A, label_of(A)], (2, 1, {"replaced": 1, "repeated": 1})),
        ([unlabelled(A), unlabelled(A), label_of(A)], (2, 1, {"replaced": 1, "joined": 1})),
        ([unlabelled(A) | {"id": 7}, label_of(A) | {"id": "7"}], (1, 1, {"joined": 1})),
        ([unlabelled(A), label_of(B)], (1, 0, {})),
        ([{"label": 1}], (0, 0, {Reason.BAD_ID: 1})),
    ],
)
def test_each_prediction_takes_at_most_one_label(messages, expected, batch):
    assert outcome(replayed(messages, label_wait=WAIT, batch=batch)) == expected


@batch_sizes
@pytest.mark.parametrize("options", [ModelOptions(), ModelOptions(lam=0.01)])
def test_losses_are_those_of_the_published_scores(options, batch):
    stream = list(streams.examples(300))
    run = replayed(streams.delayed(stream, 50), options, WAIT, batch)
    hinge, errors = streams.losses(run.predictions, {e["id"]: e["label"] for e in stream})
    totals = run.pipeline.model.report().totals
    assert (totals.examples, totals.zero_one_loss) == (300, errors)
    assert totals.hinge_loss == pytest.approx(hinge, abs=1e-9)


@batch_sizes
def test_a_label_right_behind_its_example_teaches_what_a_labelled_example_does(batch):
    stream = [e | {"weight": 1 + n % 3} for n, e in enumerate(streams.examples(100))]
    on_example = [m for e in stream for m in (unlabelled(e) | {"weight": e["weight"]}, label_of(e))]
    on_label = [m for e in stream for m in (unlabelled(e), label_of(e) | {"weight": e["weight"]})]
    for messages in (on_example, on_label):
        run = replayed(messages, label_wait=WAIT, batch=batch)
        assert run.predictions == replayed(stream).predictions


@batch_sizes
def test_a_label_past_the_wait_is_not_learned(batch):
    messages = [unlabelled(A), unlabelled(B), label_of(A), label_of(B)]
    run = replayed(messages, label_wait=WAIT, batch=batch, times=[0, 0, 1000, 1001])
    run.pipeline.pass_silence(1001)
    assert outcome(run) == (2, 1, {"joined": 1, "timeout": 1, "unmatched": 1})
    assert not any(len(table) for table in run.pipeline.waiting.tables)


def waiting_at(times, label_wait=WAIT):
    stream = [{"id": n, "features": {"x": 1}} for n in range(len(times))]
    return replayed(stream, label_wait=label_wait, times=times).pipeline


def test_rows_expire_as_the_clock_passes():
    pipeline = waiting_at([0, 500, 900, 1500, 1600, 1700])
    assert listed(pipeline.waiting.examples) == list(map(key, range(1, 6)))
    assert pipeline.counts["timeout"] == 1


@batch_sizes
def test_a_label_that_has_expired_does_not_make_the_next_one_a_repeat(batch):
    messages = [label_of(A), label_of(A), unlabelled(A)]
    wait = LabelWait(wait_ms=10_000)
    run = replayed(messages, label_wait=wait, batch=batch, times=[0, 60_000, 61_000])
    assert outcome(run) == (1, 1, {"joined": 1, "unmatched": 1})


@pytest.mark.parametrize("wild", [10**9, -(10**9)])
def test_a_wild_time_neither_expires_other_rows_nor_keeps_them(wild):
    times = [*range(0, 500, 100), wild, *range(500, 1000, 100)]
    assert waiting_at(times).counts["timeout"] == 0
    later = waiting_at([*times, 1900, 1900, 1900, 1901, 1901, 1901])
    assert listed(later.waiting.examples) == list(map(key, [5] * (wild > 0) + [*range(11, 17)]))


@pytest.mark.parametrize(
    ("burst", "expired"), [([10**6] * 15, 0), ([10**6] * 18, 3), ([10**13] * 500, 0)]
)
def test_a_leap_forward_counts_once_it_lasts_unless_it_passes_the_present(burst, expired):
    assert waiting_at([0, 1, 2, *burst]).counts["timeout"] == expired


def test_a_burst_of_stragglers_waits_from_the_clock():
    pipeline = waiting_at([10**6] * 5 + list(range(80)) + [10**6] * 5)
    assert pipeline.waiting.pending == 90


@pytest.mark.parametrize("start", [0, 10**13], ids=["a back-fill", "a fast producer"])
def test_the_clock_follows_times_that_run_on_for_a_whole_wait(start):
    pipeline = waiting_at([10**12] * 5 + list(range(start, start + 110_000, 100)))
    assert pipeline.waiting.clock.reading == start + 109_700
    assert pipeline.counts["timeout"] >= 70


def test_in_a_silence_the_clock_runs_on_by_the_time_elapsed():
    minute = 60_000
    pipeline = waiting_at([n * minute for n in range(10)], LabelWait(wait_ms=10 * minute))
    pending = []
    for _ in range(12):
        pipeline.pass_silence(minute)
        pending.append(pipeline.waiting.pending)
    assert pending == [10, 10, 10, 9, 8, 7, 6, 5, 4, 0, 0, 0]


NEGATIVES = LabelWait(wait_ms=1000, on_timeout="0")


@batch_sizes
def test_with_a_timeout_label_positives_are_learned_no_sooner_than_negatives(batch):
    stream = list(streams.examples(200))
    messages, times = [], []
    for n, example in enumerate(stream):
        some = [unlabelled(example), label_of(example)] if n % 2 else [example]
        messages += some if example["label"] else [unlabelled(example)]
        times += [100 * n] * (len(messages) - len(times))
    run = replayed(messages, label_wait=NEGATIVES, batch=batch, times=times)
    assert all(n - 12 <= p["step"] <= max(n - 10, 0) for n, p in enumerate(run.predictions))

    run.pipeline.pass_silence(1001)
    hinge, errors = streams.losses(run.predictions, {e["id"]: e["label"] for e in stream})
    totals = run.pipeline.model.report().totals
    assert (totals.examples, totals.zero_one_loss) == (200, errors)
    assert totals.hinge_loss == pytest.approx(hinge, abs=1e-9)
    assert run.pipeline.counts["timeout"] == sum(not e["label"] for e in stream)


def test_with_a_timeout_label_a_full_table_learns_a_sample_that_no_label_has_chosen():
    def learned(label):
        stream = [{"id": n, "features": {"x": 1}, "label": label} for n in range(500)]
        wait = LabelWait(wait_ms=1000, max_pending=10, on_timeout="0")
        pipeline = replayed(stream, label_wait=wait, times=list(range(0, 5000, 10))).pipeline
        assert pipeline.model.step + pipeline.waiting.pending + pipeline.counts["overflow"] == 500
        return pipeline.model.step

    assert learned(1) == learned(None) == 40


def test_a_burst_of_deadlines_is_learned_whole_and_in_order(monkeypatch):
    def snapshot():
        pipeline = replayed(streams.examples(300), label_wait=NEGATIVES).pipeline
        pipeline.pass_silence(1001)
        assert pipeline.model.step == 300
        return pipeline.model.snapshot()

    at_once = snapshot()
    monkeypatch.setattr("stream_svm.join.join._SPARE_STEPS", 7)
    assert snapshot() == at_once


def test_every_table_is_bounded_by_max_pending():
    stream = list(streams.examples(900))
    messages = [*map(unlabelled, stream[:300]), *map(label_of, stream[300:600]), *stream[600:]]
    run = replayed(messages, label_wait=WAIT)
    assert [len(table) for table in run.pipeline.waiting.tables] == [100, 100, 100]
    assert outcome(run) == (600, 300, {"overflow": 200, "unmatched": 200})


def test_the_size_of_a_commit_follows_the_change_and_not_the_table():
    def change_size(waiting_rows):
        label_wait = LabelWait(wait_ms=1000)
        pipeline = replayed(
            map(unlabelled, streams.examples(waiting_rows)), None, label_wait
        ).pipeline
        pipeline.waiting.forget_changes()
        replayed([label_of(A), unlabelled(B) | {"id": "new"}], pipeline=pipeline)
        return sum(map(len, pipeline.waiting.take_changes()))

    assert change_size(10) == change_size(5000)


POOL = list(streams.examples(6, classes=["a", "b", "c"]))
jumbles = st.lists(
    st.sampled_from([*POOL, *map(unlabelled, POOL), *map(label_of, POOL)]), max_size=40
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(jumbles, st.integers(1, 7))
def test_neither_batches_nor_restarts_change_the_join(messages, batch):
    options, label_wait = ModelOptions(multiclass=True), LabelWait(wait_ms=1, max_pending=3)
    whole = replayed(messages, options, label_wait)

    model, stored, predictions = Model(options), Waiting(), []
    for start in range(0, len(messages), batch):
        restored = restored_from(stored.snapshot())
        pipeline = Pipeline(model, restored, label_wait)
        predictions += replayed(messages[start : start + batch], pipeline=pipeline).predictions
        for page in restored.take_changes():
            stored.apply(page)

    assert predictions == whole.predictions
    assert model.report() == whole.pipeline.model.report()
    assert list(map(listed, stored.tables)) == list(map(listed, whole.pipeline.waiting.tables))


def random_message(rng, ids, classes):
    id = rng.randrange(ids)
    message = {"id": rng.choice([id, str(id)]), "features": {"x": rng.gauss(0, 1), "n": "a" * id}}
    message |= {"label": rng.choice(classes), "weight": rng.choice([0, 0.5, 2])}
    left_out = rng.choice(3 * [["label"], ["features"]] + [[], ["id"], ["id", "label"]])
    left_out = left_out + ["weight"] * rng.randrange(2)
    return {name: value for name, value in message.items() if name not in left_out}


@pytest.mark.parametrize("seed", range(40))
def test_the_join_equals_the_slow_one_and_a_follower_equals_both(seed, monkeypatch):
    monkeypatch.setattr("stream_svm.join.table._SPARE_ROWS", 0)
    monkeypatch.setattr("stream_svm.join.join._SPARE_STEPS", 0)
    rng, options = random.Random(seed), ModelOptions(multiclass=seed % 2 == 1)
    label_wait = LabelWait(
        wait_ms=rng.choice([5, 40, 10**30]),
        max_pending=rng.choice([2, 9, 10**30]),
        on_timeout=rng.choice([None, "0"]),
    )
    slow, pipeline = (
        SlowJoin(Model(options), label_wait),
        Pipeline(Model(options), Waiting(), label_wait),
    )
    follower, scores, ids = Waiting(), [], rng.choice([4, 40])

    for turn in range(40):
        classes = list("abcdefgh")[: 2 + turn // 5] if options.multiclass else [0, 1]
        messages = [random_message(rng, ids, classes) for _ in range(rng.randrange(25))]
        messages.insert(rng.randrange(25), rng.choice([b"{", None, {"label": classes[0]}]))
        times = [4 * turn + rng.randrange(12) for _ in messages]
        times[rng.randrange(len(times))] += rng.choice([0, 1000, -1000])
        partitions = [rng.randrange(3) for _ in messages]
        scores += feed(pipeline, messages, times, partitions).scores.scores.tolist()
        for message, time, partition in zip(messages, times, partitions, strict=True):
            if isinstance(message, dict) and message.keys() != {"label"}:
                slow.feed(message, time, partition)
        if rng.random() < 0.05 and label_wait.wait_ms < 100:
            pipeline.pass_silence(100)
            slow.expire(math.inf)
        if rng.random() < 0.1:
            follower = restored_from(pipeline.waiting.snapshot())
        if rng.random() < 0.5:
            continue
        for page in pipeline.waiting.take_changes():
            follower.apply(page)
        assert not pipeline.waiting.changed and not follower.changed
        assert list(follower.snapshot()) == list(pipeline.waiting.snapshot())
        for table, rows in zip(follower.tables, slow.tables, strict=True):
            assert listed(table, ["time", "partition"]) == [row[:2] for row in rows.values()]
            for id, found in zip(rows, listed(table), strict=True):
                assert found == key(id) or not isinstance(id, str)
        if rng.random() < 0.2:
            follower.clock, counts = pipeline.waiting.clock, pipeline.counts
            pipeline, follower = Pipeline(pipeline.model, follower, label_wait), pipeline.waiting
            pipeline.counts.update(counts)

    assert scores == slow.scores
    assert pipeline.model.report() == slow.model.report()
    others = {"predictions", "skipped", *Reason}
    assert Counter({k: n for k, n in pipeline.counts.items() if k not in others}) == slow.counts


def test_keys_are_siphash_of_the_id_as_text():
    # The first is a published test vector. The others are from `openssl mac SIPHASH`.
    assert [struct.pack("<QQ", *key(id)).hex() for id in ["", "abcdefgh", "abcdefghijk"]] == [
        "a3817f04ba25a8e66df67214c7550293",
        "8c93e201ac8e8396897e3133e447eda3",
        "6c86ecd81cda7df5af8ddd2ef2ff486f",
    ]
    numbers = [0, 7, -1, -33, 200, 10**9, -(2**63), 2**63 - 1, 2**63, 2**64 - 1]
    keys, present = keys_of([None, *numbers, "é" * 1024])
    assert list(map(tuple, keys[1:].tolist())) == [*map(key, numbers), key("é" * 1024)]
    assert present.tolist() == [False] + 11 * [True]


def test_the_stored_pages_keep_their_form():
    def contents(page):
        table, removed, rows, payloads = decode_page(page)
        return [table, removed.tobytes(), rows.tobytes(), payloads.tolist()]

    pipeline = Pipeline(Model(ModelOptions()), Waiting(), WAIT)
    example = {"id": "a", "features": {"x": 1}, "weight": 2}
    feed(pipeline, [example, {"id": "b", "label": 1, "weight": 3}], [10, 11], [4, 5])
    width = 1
    examples, labels = map(contents, pipeline.waiting.take_changes())
    assert examples[:3] == [0, b"", struct.pack("<QQqdii", *key("a"), 10, 2, 4, width)]
    assert [payload[34 + 8 * width :] for payload in examples[3]] == [b"\x81\xa1x\x01"]
    assert labels == [1, b"", struct.pack("<QQqdii", *key("b"), 11, 3, 5, 1), [b""]]

    feed(pipeline, [{"id": "a", "label": 0}], [12], [6])
    assert list(map(contents, pipeline.waiting.take_changes())) == [
        [0, struct.pack("<QQ", *key("a")), b"", []],
        [2, b"", struct.pack("<QQqdii", *key("a"), 12, math.nan, 6, 0), [b""]],
    ]


def test_pages_drawn_late_show_the_table_as_it_was():
    label_wait, stream = LabelWait(wait_ms=1000, max_pending=5000), list(streams.examples(15_000))
    pipeline = replayed(map(unlabelled, stream[:5000]), label_wait=label_wait).pipeline
    waiting = pipeline.waiting
    expected, snapshot, delta = list(waiting.snapshot()), waiting.snapshot(), waiting.take_changes()
    first = next(snapshot)
    replayed([*map(label_of, stream[:5000:2]), *map(unlabelled, stream[5000:])], pipeline=pipeline)
    assert [first, *snapshot] == list(delta) == expected
    assert len(expected) > 1 and max(map(len, expected)) < 420_000
    assert restored_from(expected).pending == 5000


def test_memory_levels_off_with_ever_new_ids():
    pipeline = Pipeline(Model(ModelOptions()), Waiting(), WAIT)

    def held_after(start, end):
        stream = [{"id": n, "features": {"x": 1}, "label": 1} for n in range(start, end)]
        replayed(streams.delayed(stream, 120), pipeline=pipeline)
        replayed(streams.delayed(stream, 50), pipeline=pipeline)
        pipeline.waiting.forget_changes()
        del stream
        gc.collect()
        sys._clear_type_cache()  # It holds up to 4,096 names that calls of kernels looked up.
        return tracemalloc.get_traced_memory()[0]

    held_after(0, 200)  # Kernels are loaded before the count starts.
    tracemalloc.start()
    try:
        early = held_after(200, 6000)
        assert held_after(6000, 16_000) < early + 150_000
    finally:
        tracemalloc.stop()


def test_dealt_rows_follow_their_partition_in_order_of_time():
    old = [Pipeline(Model(ModelOptions()), Waiting(), WAIT) for _ in range(2)]
    feed(old[0], [unlabelled(A), label_of(C)], [20, 21], [0, 2])
    feed(old[1], [unlabelled(B)], [10], [3])
    new = [Waiting() for _ in range(3)]
    deal([pipeline.waiting for pipeline in old], new)
    assert [list(map(listed, waiting.tables)) for waiting in new] == [
        [[key(B["id"]), key(A["id"])], [], []],
        [[], [], []],
        [[], [key(C["id"])], []],
    ]
    run = replayed([label_of(A)], pipeline=Pipeline(old[0].model, new[0], WAIT))
    assert outcome(run) == (0, 1, {"joined": 1})
