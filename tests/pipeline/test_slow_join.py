"""The join against the slow reference, on jumbles of examples, labels, revisions and repeats."""

import math
import random
from collections import Counter
from contextlib import closing
from copy import deepcopy

import pytest

from stream_svm.join.folder import Folder
from stream_svm.join.pages import decode_page, encode_page
from stream_svm.join.rules import EXAMPLE_OUTCOMES, LABEL_OUTCOMES
from stream_svm.join.store import Store
from stream_svm.join.waiting import Waiting
from stream_svm.model import Model
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.pipeline import Pipeline
from tests.support.offline import events_of
from tests.support.slow_join import SlowJoin, held_by

OPTIONS = [
    ModelOptions(),
    ModelOptions(multiclass=True),
    ModelOptions(entity=("card",), flag_rate=0.2),
    ModelOptions(lam=0.01, per=("card",)),
]
START = 10**12


def jumble(rng, count, multiclass):
    """Messages with their times. Ids come again and again, and a few times are far off."""
    ids, stream = rng.choice([4, 15, 60]), []
    for n in range(count):
        id, classes = rng.randrange(ids), "01abcdef"[: 2 + multiclass * n // 50]
        features = {"x": rng.gauss(0, 1), "card": "c" * rng.randrange(1, 9)}
        message = {"id": rng.choice([id, str(id)]), "features": features}
        message |= {"label": rng.choice(classes), "weight": rng.choice([0, 0.5, 2])}
        left_out = rng.choice(3 * [["label"], ["features"]] + [[], ["id"], ["id", "label"]])
        left_out = left_out + ["weight"] * rng.randrange(2)
        time = START + n // 3 + rng.randrange(12) + rng.choice([0] * 30 + [30, 1000, -1000])
        stream.append(({k: v for k, v in message.items() if k not in left_out}, time))
    return stream


def any_wait(rng):
    return LabelWait(
        wait_ms=rng.choice([5, 5, 40, 10**9]),
        max_pending=rng.choice([None, None, 2, 9]),
        on_timeout=rng.choice([None, "0"]),
    )


class Fast:
    """The real pipeline, which commits after each batch and can restart from what it committed."""

    def __init__(self, options, label_wait, folder=None):
        self.pipeline = Pipeline(Model(options), Waiting(Store(folder)), label_wait)
        self.folder, self.pages, self.counts = folder, [], Counter()
        self.offset = self.spills = 0
        self.scores, self.probabilities = [], []

    def feed(self, stream):
        messages, times = zip(*stream, strict=True)
        events = events_of(self.pipeline.model, messages, times, first=self.offset)
        predictions, faults = self.pipeline.process(events)
        assert not faults
        self.scores += predictions.scores.scores.tolist()
        self.probabilities += predictions.scores.probabilities.tolist()
        self.offset += len(messages)
        self.commit()

    def commit(self):
        waiting = self.pipeline.waiting
        self.pages += map(encode_page, waiting.take_pages())
        if waiting.store.freeze_if_due():
            waiting.store.spill()
            self.spills += 1
        counts = self.pipeline.counts
        self.counts.update(
            {name: counts.pop(name, 0) for name in LABEL_OUTCOMES + EXAMPLE_OUTCOMES}
        )

    def restart(self, label_wait):
        """With the rows rebuilt from their pages."""
        old, waiting = self.pipeline, Waiting()
        self.close()
        store = Store(self.folder and Folder(self.folder.parent, temporary=True))
        store.expire(old.waiting.marks.oldest)
        for page in self.pages:
            store.apply(decode_page(page), 0)
        waiting.marks, waiting.clock = deepcopy((old.waiting.marks, old.waiting.clock))
        waiting.attach(store, 0)
        self.pipeline = Pipeline(Model.from_snapshot(old.model.snapshot()), waiting, label_wait)

    def close(self):
        self.pipeline.waiting.store.close()


def compare(seed, folder=None):
    rng, options = random.Random(seed), OPTIONS[seed % len(OPTIONS)]
    stream, label_wait = jumble(rng, 250, options.multiclass), any_wait(rng)
    slow = SlowJoin(Model(options), label_wait)
    with closing(Fast(options, label_wait, folder)) as fast:
        while stream:
            size = rng.choice([1, 2, 10, 40])
            batch, stream = stream[:size], stream[size:]
            fast.feed(batch)
            for message, time in batch:
                slow.feed(message, time)
            assert fast.pipeline.waiting.pending == slow.pending
            if rng.random() < 0.03 or not stream:
                fast.pipeline.pass_silence(10**9)
                fast.commit()
                slow.expire(math.inf)
            elif rng.random() < 0.15:
                label_wait = rng.choice([label_wait, any_wait(rng)])
                fast.restart(label_wait)
                slow.configure(label_wait)

    model = fast.pipeline.model
    assert fast.scores == slow.scores
    assert fast.probabilities == slow.probabilities
    assert fast.counts == slow.counts
    assert model.report() == slow.model.report()
    assert model.report().totals.examples == len(slow.counted)
    assert held_by(model) == slow.held
    assert fast.pipeline.waiting.marks.rows == len(fast.pipeline.waiting) == 0
    return fast


@pytest.mark.parametrize("seed", range(32))
def test_any_batches_and_restarts_give_the_slow_result(seed, monkeypatch):
    monkeypatch.setattr("stream_svm.join.segment._SPARE_ROWS", 2)
    compare(seed)


@pytest.mark.parametrize("seed", range(32, 40))
def test_so_do_rows_on_disk(seed, monkeypatch, tmp_path):
    monkeypatch.setattr("stream_svm.join.store.SEGMENT_BYTES", 500)
    assert compare(seed, Folder(tmp_path, temporary=True)).spills > 2


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("on_timeout", [None, "0"])
def test_no_score_depends_on_its_own_label_or_on_anything_later(options, on_timeout):
    def said(stream):
        fast = Fast(options, LabelWait(wait_ms=40, on_timeout=on_timeout))
        fast.feed(stream)
        return list(zip(fast.scores, fast.probabilities, strict=True))

    rng = random.Random(0)
    stream, other = (jumble(rng, 300, options.multiclass) for _ in range(2))
    whole = said(stream)
    for cut in range(20, 300, 60):
        earlier = said(stream[:cut])
        changed = said(stream[:cut] + other[cut:])
        assert earlier == whole[: len(earlier)] == changed[: len(earlier)]
        assert changed != whole
        last = {"id": "new", "features": {"x": 1, "card": "c"}}
        own = ({}, {"label": "0"}, {"label": "1"})
        assert len({said([*stream[:cut], (last | each, START + cut)])[-1] for each in own}) == 1
