"""The order of events and their believed times depend on the records alone."""

import random

import pytest

from stream_svm.join.clock import present_ms
from stream_svm.limits import NO_TIME
from stream_svm.model import Model
from stream_svm.options import ModelOptions
from stream_svm.pipeline import merge, timeline
from stream_svm.pipeline.merge import Merge
from stream_svm.pipeline.timeline import Timeline
from tests.support.offline import events_of
from tests.support.slow_merge import slow_merge

MODEL = Model(ModelOptions())
MINUTE, HOUR, DAY, YEAR = 60_000, 3_600_000, 86_400_000, 365 * 86_400_000
START, NOW = 10**12, 15 * 10**11


@pytest.fixture(autouse=True)
def still_present(monkeypatch):
    monkeypatch.setattr("time.time", lambda: NOW / 1000)


def merged(partitions, rng, restarts=0.0, fetches=(1, 3, 30)):
    """((partition, offset), believed time) of each, fetched in any amounts, with restarts."""
    order, done, timelines = [], [0] * len(partitions), [Timeline()] * len(partitions)
    merging = None
    while len(order) < sum(map(len, partitions)):
        if merging is None or rng.random() < restarts:
            timelines = merging.timelines() if merging else timelines
            merging, fetched = Merge(timelines), done.copy()
        n = rng.randrange(len(partitions))
        if times := partitions[n][fetched[n] : fetched[n] + rng.choice(fetches)]:
            messages = [{"features": [offset]} for offset in range(len(times))]
            merging.queues[n].add(events_of(MODEL, messages, times, [n] * len(times), fetched[n]))
            fetched[n] += len(times)
        if not merging.ready:
            merging.advance([n for n, times in enumerate(partitions) if fetched[n] < len(times)])
        if merging.ready:
            events = merging.take()
            for n, offset, time in zip(
                events.partitions, events.offsets, events.times, strict=True
            ):
                order.append(((int(n), int(offset)), None if time == NO_TIME else int(time)))
                done[n] = offset + 1
    return order


def disturbed_times(rng):
    step, jitter = rng.choice([1, MINUTE, 5 * HOUR]), rng.choice([1, 20])
    wrong, times, error = rng.choice([0, 0.05, 0.3]), [], 0
    for tick in sorted(rng.choices(range(100), k=rng.choice([0, 3, 60, 60]))):
        if rng.random() < wrong:
            error = rng.choice([0, 0, 0, 0, 6 * DAY, -6 * DAY, YEAR, -YEAR, -YEAR, 50 * YEAR])
        time = START + step * (tick + rng.randrange(jitter)) + error
        times.append(NO_TIME if rng.random() < wrong / 3 else time)
    return times


@pytest.mark.parametrize("seed", range(120))
def test_neither_fetches_nor_restarts_change_the_order_or_the_times(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(merge, "BATCH_EVENTS", rng.choice([1, 5, 100]))
    monkeypatch.setattr(timeline, "WINDOW", rng.choice([3, 11, 2001]))
    partitions = [disturbed_times(rng) for _ in range(rng.randint(1, 5))]
    places = [[(n, offset) for offset in range(len(times))] for n, times in enumerate(partitions)]

    def time_of(place):
        time = partitions[place[0]][place[1]]
        return None if time == NO_TIME else time

    expected = list(slow_merge(places, time_of, timeline.tolerance(None), present_ms()))
    assert merged(partitions, rng, restarts=0.03) == expected


@pytest.mark.parametrize("wild", [[10**9], [1], [NO_TIME], [10**9] * 4, [10**5] * 4, [2**63 - 1]])
def test_wild_times_move_no_other_record(wild):
    def order():
        return [place for place, _ in merged(partitions, random.Random(0))]

    partitions = [list(range(100 + n, 400, 3)) for n in range(3)]
    expected = [(n, offset) for offset in range(100) for n in range(3)]
    assert order() == expected

    partitions[1][50 : 50 + len(wild)] = wild
    moved, found = [(1, 50 + i) for i in range(len(wild))], order()
    assert [p for p in found if p not in moved] == [p for p in expected if p not in moved]
    assert found.index(moved[0]) == found.index((1, 49)) + 1


def believed(*partitions):
    """The first partition's believed times."""
    found = merged(partitions, random.Random(0), fetches=[500, 3000])
    return [time for (n, _), time in found if n == 0]


def steady(count, step=MINUTE, start=START):
    return list(range(start, start + count * step, step))


@pytest.mark.parametrize("error", [DAY, 6 * DAY, YEAR, 50 * YEAR, -DAY, -6 * DAY, -YEAR])
@pytest.mark.parametrize("length", [1, 5, 1000])
def test_a_run_of_wrong_times_keeps_its_pace_from_the_time_before_it(error, length):
    times, run = steady(4000), range(1500, 1500 + length)
    stated = [time + error * (n in run) for n, time in enumerate(times)]
    assert believed(stated) == [time - MINUTE * (n in run) for n, time in enumerate(times)]


def test_a_run_of_times_that_are_each_wrong_in_their_own_way_stays_within_its_span():
    rng, times = random.Random(0), steady(5000)
    stated = times.copy()
    stated[1500:2500] = [
        START + rng.choice([-1, 1]) * rng.randrange(6 * DAY, YEAR) for _ in range(1000)
    ]
    found = believed(stated)
    assert found[:1500] + found[2500:] == times[:1500] + times[2500:]
    assert times[1499] - HOUR <= min(found[1500:2500]) <= max(found[1500:2500]) <= times[2500]


@pytest.mark.parametrize("error", [2 * HOUR, 20 * HOUR, YEAR, 50 * YEAR])
@pytest.mark.parametrize("length", [5, 1000])
def test_a_partition_that_starts_ahead_is_set_back_to_where_it_goes_on(error, length):
    times = steady(4000)
    stated = [time + error * (n < length) for n, time in enumerate(times)]
    assert believed(stated) == [time + MINUTE * (n < length) for n, time in enumerate(times)]


@pytest.mark.parametrize("error", [-YEAR, -2 * HOUR, 2 * HOUR, YEAR, 50 * YEAR])
def test_a_first_time_is_believed_although_wrong_ones_follow_it(error):
    times, run = steady(4000), range(1, 51)
    stated = [time + error * (n in run) for n, time in enumerate(times)]
    assert believed(stated) == [time - MINUTE * (n in run) for n, time in enumerate(times)]


@pytest.mark.parametrize("error", [6 * DAY, YEAR])
def test_wrong_times_at_the_start_or_near_the_end_hold_up_no_others(error):
    times = steady(3000)
    assert believed([time + error for time in times[:1000]] + times[1000:])[1000:] == times[1000:]
    assert (
        believed(times[:2000] + [t + error for t in times[2000:-3]] + times[-3:])[-3:] == times[-3:]
    )


@pytest.mark.parametrize(
    "times",
    [
        steady(2000) + steady(2000, start=START + 4 * DAY),
        steady(3) + steady(2, start=START + YEAR),
        steady(50, 3 * DAY),
        steady(3000, 5 * HOUR),
        steady(3000) + steady(3000, start=START - YEAR),
        steady(3000) + steady(3000, start=START - 6 * DAY),
    ],
    ids=["a weekend", "a year", "days apart", "sparse", "a back-fill", "a recent back-fill"],
)
def test_real_leaps_are_believed(times):
    assert believed(times) == times


@pytest.mark.parametrize("error", [-DAY, -3 * DAY, DAY, 2 * DAY, YEAR])
def test_a_real_leap_is_believed_although_a_wrong_time_follows_it(error):
    times = steady(100) + steady(3000, start=START + 3 * DAY)
    stated = [time + error * (n == 150) for n, time in enumerate(times)]
    assert believed(stated) == [time - MINUTE * (n == 150) for n, time in enumerate(times)]


def test_a_partition_that_steps_back_for_good_keeps_pace_with_the_others():
    times = steady(6000)
    stated = times[:1500] + [time - YEAR for time in times[1500:]]
    assert believed(stated, times) == times[:1500] + [time - MINUTE for time in times[1500:]]


def test_a_back_fill_of_every_partition_is_merged_by_its_own_times():
    new, old = steady(1500), steady(3000, start=START - YEAR)
    found = merged([new + old, new + old], random.Random(0), fetches=[500])
    assert found == [((n, offset), time) for offset, time in enumerate(new + old) for n in (0, 1)]


def test_no_time_is_believed_past_the_present():
    times = steady(100, start=NOW - 50 * MINUTE)
    assert max(believed(times)) <= present_ms()
    assert max(believed([time + YEAR for time in times])) <= present_ms()


def test_a_record_without_a_time_has_that_of_the_one_before_it():
    found = believed([NO_TIME, START, NO_TIME, START + 5, NO_TIME])
    assert found == [START, START, START, START + 5, START + 5]


def test_large_records_are_not_held_by_the_thousand(monkeypatch):
    monkeypatch.setattr(timeline, "WINDOW_BYTES", 10_000)
    merging = Merge([Timeline()])
    merging.queues[0].add(events_of(MODEL, [{"features": {"x": "a" * 1000}}] * 30, steady(30, DAY)))
    merging.advance(behind=[0])
    assert merging.take().length == 20
