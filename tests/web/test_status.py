"""When each finding holds, on a clock that the test turns."""

from dataclasses import replace

import pytest

from stream_svm.model import Totals
from stream_svm.model.monitor.ranking import Ranking
from stream_svm.web.readings import POINTS, Readings
from stream_svm.web.status import findings
from tests.support.site import waits

LABELLED = {"predictions": 100, "examples": 100}


class Watch:
    def __init__(self, service):
        self.service, self.now = service, 0.0
        self.readings = Readings(service, service.registry, lambda: self.now)

    def run(self, seconds, **each_second):
        """Returns the titles of the findings at the end."""
        for _ in range(seconds):
            self.now += 1
            self.service.count(**each_second)
            self.readings.sample()
        return self.titles

    @property
    def titles(self):
        return [finding.title for finding in findings(self.readings)]

    @property
    def text(self):
        return next(findings(self.readings)).text


@pytest.fixture
def watch(service):
    return Watch(service)


def test_the_points_skip_the_restore_and_stay_bounded(service, watch):
    service.restored = False
    watch.run(1)
    assert not watch.readings.points
    service.restored = True
    assert watch.run(POINTS + 5, **LABELLED) == []
    assert [point["recent_hinge_loss"] for point in watch.readings.points] == [0.3] * POINTS


def test_dead_letters_count_by_their_share_and_are_forgotten(watch):
    assert watch.run(70, **LABELLED, dead_letters=("bad_id", 1)) == []
    assert watch.run(70, **LABELLED, dead_letters=("bad_id", 25)) == [
        "20% of messages are dead-lettered"
    ]
    assert watch.run(2, dead_letters=("malformed", 100)) == ["Every message is dead-lettered"]
    assert "for 2 s. Dead-lettered in that time: 200 as `malformed`." in watch.text
    assert watch.run(60, **LABELLED) == []


def test_a_slow_stream_is_given_time(watch):
    watch.run(60)
    for _ in range(10):
        watch.run(1, predictions=1, examples=1)
        assert watch.run(59) == []
    assert watch.run(500) == []
    assert watch.run(100) == ["Input has stopped"]
    assert "on `payments` for 11 minutes" in watch.text


def test_when_all_input_stops_the_labels_are_not_blamed(watch):
    watch.run(30, **LABELLED)
    watch.run(1, predictions=50)
    assert watch.run(9) == []
    assert watch.run(1) == ["Input has stopped"]


def test_after_a_restart_rare_labels_are_due_at_their_stored_share(service, watch):
    waits(service, on_timeout="0")
    service.totals = Totals(examples=1_000_000, zero_one_loss=900, majority_errors=1000)
    assert watch.run(150, **LABELLED, expired_examples=("timeout", 100)) == []
    assert watch.run(100, **LABELLED, expired_examples=("timeout", 100)) == ["Labels have stopped"]


def test_rare_labels_are_missed_only_when_many_were_due(service, watch):
    waits(service, on_timeout="0")
    service.totals = Totals()
    assert watch.run(5, predictions=100) == ["No labels yet"]
    for _ in range(10):
        watch.run(9, **LABELLED)
        assert watch.run(1, **LABELLED, late_labels=("joined", 1)) == []
    assert watch.run(150, **LABELLED) == []
    assert watch.run(100, **LABELLED) == ["Labels have stopped"]
    assert "25,000 examples were scored. Each is taken to be of class 0" in watch.text


def test_labels_that_never_join_and_examples_that_are_lost(service, watch):
    waits(service, on_timeout="0")
    service.totals = Totals(examples=2000)
    assert watch.run(1, predictions=100, expired_examples=("timeout", 5)) == ["No labels"]
    titles = watch.run(1, late_labels=("unmatched", 50), expired_examples=("overflow", 5))
    assert titles == ["No labels", "Labels find no example", "Waiting examples are dropped"]


def test_wrong_times_count_by_their_share(watch):
    assert watch.run(60, **LABELLED, wrong_times=1) == []
    assert watch.run(1, **LABELLED, wrong_times=50) == ["Times are wrong"]


def test_records_that_wait_are_a_stall_only_once_they_have_waited(service, watch):
    watch.run(5, **LABELLED)
    watch.run(100)
    service.lag.set(50_000)
    assert "Stalled" not in watch.run(29)
    assert watch.run(1) == ["Stalled"]
    assert watch.run(60, **LABELLED) == ["Behind the input"]
    assert "50,000 records are waiting: 8 minutes of work" in watch.text
    assert watch.run(60, predictions=10_000, examples=10_000) == []


def test_a_model_that_errs_like_a_guess_must_at_least_rank(service, watch):
    service.recent_loss = 0.44
    assert watch.run(1, **LABELLED) == ["No better than guessing"]
    waits(service, on_timeout="0")
    assert watch.text.endswith("These are its predictions of 7 days ago.")
    service.ranking = {"recent": Ranking(auc=0.9)}
    assert watch.run(1, **LABELLED) == []


def test_a_standby_is_not_blamed_for_its_silence(service, watch):
    service.role = "standby"
    assert watch.run(100) == ["Standby"]


def test_a_backfill_that_publishes_nothing_is_no_stall(service, watch):
    service.config = replace(service.config, publish_from=1)
    service.lag.set(50_000)
    service.registry.unregister(service._counters["predictions"])
    assert watch.run(100, examples=100) == ["Not publishing yet"]


def test_readings_that_have_stopped_are_not_trusted(watch):
    assert watch.run(5, **LABELLED) == []
    watch.now += 31
    assert watch.titles == ["Stuck"]
