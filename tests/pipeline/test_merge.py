"""The order of events depends on the records alone."""

import random

import pytest

from stream_svm.limits import NO_TIME
from stream_svm.model import Model
from stream_svm.options import ModelOptions
from stream_svm.pipeline import merge
from stream_svm.pipeline.merge import Merge
from tests.support.offline import events_of
from tests.support.slow_merge import slow_merge

MODEL = Model(ModelOptions())


def merged(partitions, rng, restarts=0.0):
    """(partition, offset) of each time, fetched in any amounts, and started again at random."""
    order, done, merging = [], [0] * len(partitions), None
    while len(order) < sum(map(len, partitions)):
        if merging is None or rng.random() < restarts:
            merging, fetched = Merge(len(partitions)), done.copy()
        n = rng.randrange(len(partitions))
        if times := partitions[n][fetched[n] : fetched[n] + rng.choice([1, 3, 30])]:
            messages = [{"features": [offset]} for offset in range(len(times))]
            merging.queues[n].add(events_of(MODEL, messages, times, [n] * len(times), fetched[n]))
            fetched[n] += len(times)
        if not merging.ready:
            merging.advance([n for n, times in enumerate(partitions) if fetched[n] < len(times)])
        if merging.ready:
            events = merging.take()
            for n, offset in zip(events.partitions.tolist(), events.offsets.tolist(), strict=True):
                order.append((n, offset))
                done[n] = offset + 1
    return order


@pytest.mark.parametrize("seed", range(40))
def test_neither_fetches_nor_restarts_change_the_order(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(merge, "BATCH_EVENTS", rng.choice([1, 5, 100]))
    jitter, wild = rng.choice([1, 20]), rng.choice([0, 0.1, 0.5])

    def disturbed(time):
        return (
            rng.choice([NO_TIME, 1, 10**9]) if rng.random() < wild else time + rng.randrange(jitter)
        )

    partitions = [
        list(map(disturbed, sorted(rng.choices(range(1000, 1100), k=rng.choice([0, 3, 60])))))
        for _ in range(rng.randint(1, 5))
    ]
    places = [[(n, offset) for offset in range(len(times))] for n, times in enumerate(partitions)]

    def time_of(place):
        time = partitions[place[0]][place[1]]
        return None if time == NO_TIME else time

    assert merged(partitions, rng, restarts=0.03) == list(slow_merge(places, time_of))


@pytest.mark.parametrize("wild", [[10**9], [1], [NO_TIME], [10**9] * 4])
def test_wild_times_move_no_other_record(wild):
    partitions = [list(range(100 + n, 400, 3)) for n in range(3)]
    expected = [(n, offset) for offset in range(100) for n in range(3)]
    assert merged(partitions, random.Random(0)) == expected

    partitions[1][50 : 50 + len(wild)] = wild
    moved = [(1, 50 + i) for i in range(len(wild))]
    found = merged(partitions, random.Random(0))
    assert [p for p in found if p not in moved] == [p for p in expected if p not in moved]
    assert found.index(moved[0]) == found.index((1, 49)) + 1
