"""When a runner sleeps and when it seals, on a clock that only its work and its naps move."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from stream_svm.service.runner import IDLE_CHECK_SECONDS, ShardRunner

INTERVAL, BATCH, SECONDS_PER_RECORD = 0.1, 1000, 1e-6


class World:
    """A runner whose shard gets `records` all at once, at the time `arrival`."""

    def __init__(self, arrival, records, interval=INTERVAL):
        self.now, self.arrival, self.left, self.unsealed = 0.0, arrival, records, 0
        self.sealed, self.ticks, self.works = [], 0, 0
        config = SimpleNamespace(commit_interval=interval)
        self.runner = ShardRunner(0, None, config, Mock(), Mock(), lambda: self.now)
        self.runner.shard = Mock(work=self.work, commit=self.seal, trims={})
        self.runner.shard.inputs.silent = lambda: self.now < self.arrival or not self.left

    def work(self, briefly):
        self.works += 1
        taken = min(BATCH, self.left) if self.now >= self.arrival else 0
        self.left, self.unsealed = self.left - taken, self.unsealed + taken
        self.now += taken * SECONDS_PER_RECORD
        return taken == BATCH

    def seal(self, executor):
        if not self.unsealed:
            return None
        self.sealed.append((self.now - self.arrival, self.unsealed))
        self.unsealed = 0
        return "receipt", Mock()

    def run(self, seconds):
        while self.now < seconds:
            self.ticks += 1
            if not self.runner.tick():
                self.now += self.runner.nap()
        return self


def test_an_idle_runner_wakes_once_for_each_commit_interval():
    assert World(0, 0).run(100 * INTERVAL).ticks == pytest.approx(100, abs=2)


def test_an_idle_runner_sees_to_more_than_its_input_after_each_rest():
    assert World(0, 0).run(20 * IDLE_CHECK_SECONDS).works == pytest.approx(20, abs=2)


@pytest.mark.parametrize("records", [1, 8 * BATCH])
@pytest.mark.parametrize("arrival", [0.31, 0.35, 0.39])
def test_what_comes_during_an_idle_nap_goes_whole_into_the_next_commit(arrival, records):
    [(waited, sealed)] = World(arrival, records).run(1).sealed
    assert sealed == records
    assert waited < 1.3 * INTERVAL


@pytest.mark.parametrize("interval", [0.02, 0.25, 0.5])
def test_a_rest_ends_when_input_comes_whatever_the_commit_interval(interval):
    [(waited, _)] = World(1.13, 1, interval).run(4).sealed
    assert waited < 1.3 * interval
