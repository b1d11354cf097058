"""How the main loop gives way to requests."""

import pytest

from stream_svm.log.memory import MemoryLog
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.service.priority import LONGEST_WAIT_SECONDS, RECENT_SECONDS, Priority
from tests.support import streams
from tests.support.threaded import Threaded
from tests.support.topics import published, send


class Loop:
    """Only its work and its waits move its clock, and each wait lasts as long as it may."""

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


def test_small_batches_change_no_prediction(monkeypatch):
    log, lengths, process = MemoryLog(), {}, Pipeline.process
    log.create_topic("events", 3, {})
    send(log, "events", streams.examples(5000))

    def noted(pipeline, events):
        lengths[name] = max(lengths.get(name, 0), events.length)
        return process(pipeline, events)

    monkeypatch.setattr(Pipeline, "process", noted)
    for name in ("full", "small"):
        monkeypatch.setattr(Priority, "predicting", name == "small")
        Threaded(log, name, ["events"]).wait_for("examples_total", 5000).stop()
    assert [each | {"model": "full"} for each in published(log, "small")] == published(log, "full")
    assert lengths["small"] <= 500 < lengths["full"]
