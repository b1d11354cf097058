"""How the main loop gives way to requests, on a clock that only its work and its waits move."""

import pytest

from stream_svm.service.priority import LONGEST_WAIT_SECONDS, RECENT_SECONDS, Priority


class Loop:
    """No request is ever answered in time, so each wait lasts as long as it may."""

    def __init__(self, monkeypatch):
        self.now = self.waited = 0.0
        self.priority = Priority(lambda: self.now)
        monkeypatch.setattr(self.priority._answered, "wait", self.wait)

    def wait(self, seconds):
        self.now, self.waited = self.now + seconds, self.waited + seconds
        return False

    def work(self, seconds):
        self.now += seconds
        self.priority.give_way()


@pytest.fixture
def loop(monkeypatch):
    return Loop(monkeypatch)


def test_it_waits_only_while_a_request_is_in_the_server(loop):
    loop.work(1)
    loop.priority.begin_request()
    loop.priority.end_request()
    loop.work(1)
    assert loop.waited == 0


def test_a_request_that_never_ends_holds_it_up_once(loop):
    loop.priority.begin_request()
    for _ in range(10):
        loop.work(1)
    assert loop.waited == LONGEST_WAIT_SECONDS


def test_a_flood_of_requests_leaves_it_half_of_the_time(loop):
    for _ in range(1000):
        loop.priority.begin_request()
        loop.work(0.001)
    assert loop.waited == pytest.approx(loop.now / 2)


def test_batches_are_small_only_while_predict_is_in_use(loop, monkeypatch):
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    assert not loop.priority.predicting
    loop.priority.note_prediction()
    assert loop.priority.predicting
    loop.work(RECENT_SECONDS)
    assert not loop.priority.predicting
