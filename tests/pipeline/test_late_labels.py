"""What each label does, case by case. test_slow_join.py has them jumbled together."""

import gc
import struct
import sys
import tracemalloc

import numpy as np
import pytest

from stream_svm.errors import Reason
from stream_svm.join.keys import keys_of
from stream_svm.join.pages import encode_page
from stream_svm.join.rules import EXAMPLE_OUTCOMES, LABEL_OUTCOMES
from stream_svm.join.waiting import Waiting
from stream_svm.model import Model
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.pipeline import Pipeline
from tests.support import streams
from tests.support.offline import replayed
from tests.support.streams import label_of, unlabelled

WAIT, NEGATIVES = LabelWait(wait_ms=1000), LabelWait(wait_ms=1000, on_timeout="0")
A, B = streams.examples(2)
batch_sizes = pytest.mark.parametrize("batch", [1, 1000])


def outcomes(pipeline):
    names = (*LABEL_OUTCOMES, *EXAMPLE_OUTCOMES, *Reason)
    return {name: count for name in names if (count := pipeline.counts[name])}


def outcome(run):
    return len(run.predictions), run.pipeline.model.step, outcomes(run.pipeline)


def key(id):
    return tuple(keys_of([str(id)])[0][0].tolist())


def listed(pipeline):
    """The keys of the rows that wait, oldest first."""
    runs = pipeline.waiting.in_order(pipeline.model.options)
    return [key for rows, _ in runs for key in rows[["key", "key_high"]].tolist()]


def learned(pipeline):
    """How many negatives and positives the model holds."""
    return pipeline.model.learner.svm.classes.counts.tolist()


def counted(pipeline):
    """How many negatives and positives the losses have taken."""
    totals = pipeline.model.report().totals
    positives = totals.true_positives + totals.false_negatives
    return [totals.examples - positives, positives]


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
def test_each_prediction_is_learned_at_most_once(messages, expected, batch):
    assert outcome(replayed(messages, label_wait=WAIT, batch=batch)) == expected


X, NO, YES = unlabelled(A), {"id": A["id"], "label": 0}, {"id": A["id"], "label": 1}
UNKNOWN = {"id": A["id"], "weight": 0}
NEITHER, NEGATIVE, POSITIVE = [0, 0], [1, 0], [0, 1]


@batch_sizes
@pytest.mark.parametrize(
    ("timed", "final", "expected"),
    [
        ({0: X}, NEGATIVE, {"timeout": 1}),
        ({0: X, 1: YES}, POSITIVE, {"joined": 1}),
        ({0: X, 1: NO, 2: YES}, POSITIVE, {"joined": 1, "revised": 1}),
        ({0: X, 1: YES, 2: NO}, NEGATIVE, {"joined": 1, "revised": 1}),
        ({0: X | YES, 1: NO}, NEGATIVE, {"revised": 1}),
        ({0: X, 2: YES, 1: NO}, POSITIVE, {"joined": 1, "repeated": 1}),
        ({0: NO, 1: YES, 2: X}, POSITIVE, {"joined": 1, "revised": 1}),
        ({0: YES, 1: X | NO}, NEGATIVE, {"repeated": 1}),
        ({1: YES, 0: X | NO}, POSITIVE, {"revised": 1}),
        ({0: X, 1: UNKNOWN}, NEITHER, {"withdrawn": 1}),
        ({0: UNKNOWN, 1: X}, NEITHER, {"withdrawn": 1}),
        ({0: X, 1: YES, 2: UNKNOWN | YES}, NEITHER, {"joined": 1, "withdrawn": 1}),
        ({0: X, 1: UNKNOWN, 2: YES}, POSITIVE, {"withdrawn": 1, "revised": 1}),
        ({0: X, 1: YES, 2: X}, POSITIVE, {"joined": 1, "replaced": 1}),
        ({0: X | NO, 1: X | YES}, POSITIVE, {"revised": 1, "replaced": 1}),
        ({0: X, 2: YES, 1: X | NO}, POSITIVE, {"joined": 1, "replaced": 1}),
        ({0: X, 1: YES, 1001: NO}, POSITIVE, {"joined": 1, "unmatched": 1}),
    ],
)
def test_the_latest_label_is_learned_and_counted_once(timed, final, expected, batch):
    pipeline = replayed(timed.values(), None, NEGATIVES, batch, times=list(timed)).pipeline
    assert learned(pipeline) == final
    pipeline.pass_silence(1001)
    assert (learned(pipeline), counted(pipeline), outcomes(pipeline)) == (final, final, expected)


@batch_sizes
def test_with_no_assumed_label_the_losses_take_the_first_label_at_once(batch):
    pipeline = replayed([X, UNKNOWN, NO, YES], label_wait=WAIT, batch=batch).pipeline
    assert (learned(pipeline), counted(pipeline)) == (POSITIVE, NEGATIVE)


@pytest.mark.parametrize(("first", "then", "joined"), [(1000, 10, 1), (10, 1000, 0)])
def test_an_example_keeps_the_wait_that_it_was_given(first, then, joined):
    old = replayed([X], label_wait=LabelWait(wait_ms=first, on_timeout="0")).pipeline
    new = Pipeline(old.model, old.waiting, LabelWait(wait_ms=then, on_timeout="0"))
    replayed([unlabelled(B)] * 5 + [YES], pipeline=new, times=[500] * 6)
    assert new.counts["joined"] == learned(new)[1] == joined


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
    assert not listed(run.pipeline)


def waiting_at(times, label_wait=WAIT):
    stream = [{"id": n, "features": {"x": 1}} for n in range(len(times))]
    return replayed(stream, label_wait=label_wait, times=times).pipeline


def test_rows_expire_as_the_clock_passes():
    pipeline = waiting_at([0, 500, 900, 1500, 1600, 1700])
    assert listed(pipeline) == list(map(key, range(1, 6)))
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
    assert listed(later)[-6:] == list(map(key, range(11, 17)))


@pytest.mark.parametrize(
    ("burst", "expired"), [([10**6] * 15, 0), ([10**6] * 18, 3), ([10**13] * 500, 0)]
)
def test_a_leap_forward_counts_once_it_lasts_unless_it_passes_the_present(burst, expired):
    assert waiting_at([0, 1, 2, *burst]).counts["timeout"] == expired


def test_a_burst_of_stragglers_waits_from_the_clock():
    pipeline = waiting_at([10**6] * 5 + list(range(80)) + [10**6] * 5)
    assert pipeline.waiting.pending == 90


def after_a_leap_to(start):
    pipeline = waiting_at([10**12] * 5 + list(range(start, start + 110_000, 100)))
    assert pipeline.waiting.clock.reading == start + 109_700
    return pipeline


def test_the_clock_follows_a_fast_producer_whose_times_run_on_for_a_whole_wait():
    assert after_a_leap_to(10**13).counts["timeout"] >= 70


def test_a_back_fill_keeps_its_own_waits_but_leaves_only_after_the_rows_before_it():
    pipeline = after_a_leap_to(0)
    labels = [{"id": id, "label": 1} for id in (0, 1050, 1104)]
    replayed(labels, pipeline=pipeline, times=[109_900] * 3)
    assert outcomes(pipeline) == {"joined": 2, "timeout": 1}
    pipeline.pass_silence(1001)
    assert outcomes(pipeline) == {"joined": 2, "timeout": 1103, "unmatched": 1}


def test_in_a_silence_the_clock_runs_on_by_the_time_elapsed():
    minute = 60_000
    pipeline = waiting_at([n * minute for n in range(10)], LabelWait(wait_ms=10 * minute))
    pending = []
    for _ in range(12):
        pipeline.pass_silence(minute)
        pending.append(pipeline.waiting.pending)
    assert pending == [10, 10, 10, 9, 8, 7, 6, 5, 4, 0, 0, 0]


@batch_sizes
def test_an_assumed_label_is_learned_at_once_and_the_losses_wait_for_the_final_one(batch):
    stream = list(streams.examples(200))
    messages, times = [], []
    for n, example in enumerate(stream):
        some = [unlabelled(example), label_of(example)] if n % 2 else [example]
        messages += some if example["label"] else [unlabelled(example)]
        times += [100 * n] * (len(messages) - len(times))
    run = replayed(messages, label_wait=NEGATIVES, batch=batch, times=times)
    assert [p["step"] for p in run.predictions] == list(range(200))
    assert 187 <= sum(counted(run.pipeline)) <= 190

    run.pipeline.pass_silence(1001)
    hinge, errors = streams.losses(run.predictions, {e["id"]: e["label"] for e in stream})
    totals = run.pipeline.model.report().totals
    assert (totals.examples, totals.zero_one_loss) == (200, errors)
    assert totals.hinge_loss == pytest.approx(hinge, abs=1e-9)
    assert run.pipeline.counts["timeout"] == sum(not e["label"] for e in stream)


def test_with_an_assumed_label_max_pending_learns_a_sample_that_no_label_has_chosen():
    def steps(label):
        stream = [{"id": n, "features": {"x": 1}, "label": label} for n in range(500)]
        wait = LabelWait(wait_ms=1000, max_pending=10, on_timeout="0")
        pipeline = replayed(stream, label_wait=wait, times=list(range(0, 5000, 10))).pipeline
        assert pipeline.model.step + pipeline.counts["overflow"] == 500
        return pipeline.model.step

    assert steps(1) == steps(None) == 50


def test_otherwise_max_pending_drops_the_oldest():
    stream = list(streams.examples(300))
    run = replayed(map(unlabelled, stream), label_wait=LabelWait(wait_ms=1000, max_pending=100))
    assert listed(run.pipeline) == [key(example["id"]) for example in stream[200:]]
    assert outcome(run) == (300, 0, {"overflow": 200})


@batch_sizes
def test_a_row_that_is_both_due_and_one_too_many_is_counted_alike_in_any_batch(batch):
    stream, wait = map(unlabelled, streams.examples(6)), LabelWait(wait_ms=10, max_pending=4)
    run = replayed(stream, label_wait=wait, batch=batch, times=[0, 9, 9, 11, 11, 11])
    assert outcome(run) == (6, 0, {"overflow": 2})


def test_a_burst_of_deadlines_is_counted_whole_and_in_order(monkeypatch):
    def snapshot():
        pipeline = replayed(streams.examples(300), label_wait=NEGATIVES).pipeline
        pipeline.pass_silence(1001)
        assert sum(counted(pipeline)) == 300
        return pipeline.model.snapshot()

    at_once = snapshot()
    monkeypatch.setattr("stream_svm.join.join._WINDOWS", np.array([3, 7]))
    assert snapshot() == at_once


def test_a_commit_holds_only_the_rows_that_changed():
    pipeline = replayed(map(unlabelled, streams.examples(5000)), label_wait=WAIT).pipeline
    pipeline.waiting.take_pages()
    replayed([label_of(A), unlabelled(B) | {"id": "new"}], pipeline=pipeline)
    (page,) = pipeline.waiting.take_pages()
    assert (page.changed.tolist(), page.first, len(page.new.rows)) == ([0], 5000, 1)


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


def test_pages_encoded_late_show_the_rows_as_they_were():
    stream = list(streams.examples(15_000))
    pipeline = replayed(map(unlabelled, stream[:5000]), label_wait=WAIT).pipeline
    pages = pipeline.waiting.take_pages()
    expected = list(map(encode_page, pages))
    replayed([*map(label_of, stream[:5000:2]), *map(unlabelled, stream[5000:])], pipeline=pipeline)
    assert list(map(encode_page, pages)) == expected
    assert len(expected) > 1 and max(map(len, expected)) < 420_000


def test_memory_levels_off_with_ever_new_ids():
    pipeline = Pipeline(Model(ModelOptions()), Waiting(), WAIT)

    def held_after(start, end):
        stream = [{"id": n, "features": {"x": 1}, "label": 1} for n in range(start, end)]
        times = list(range(2 * start, 2 * end))
        replayed(streams.delayed(stream, 50), pipeline=pipeline, times=times, batch=100)
        pipeline.waiting.take_pages()
        del stream, times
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
