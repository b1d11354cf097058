"""The short form of the fault campaign, and proof that its checker can fail."""

import pytest

from tests.faults.audit import Violation, audit
from tests.faults.campaign import BROKER_PROPERTIES, Campaign
from tests.support import streams
from tests.support.daemon import Process
from tests.support.kafka import cluster, eventually
from tests.support.topics import published, send


def test_nothing_is_lost_or_doubled(tmp_path):
    faults = ["kill", "freeze", "join_mid_restore", "restart_broker", "terminate", "damage_cache"]
    with cluster(tmp_path, 1, BROKER_PROPERTIES) as brokers:
        found = Campaign(brokers, seed=0).run(faults)
    assert found["prediction"] > found["learned"] > 0
    assert found["dead letter"] > 0


def test_the_checker_catches_predictions_committed_before_the_state(
    broker, log, name, events, start
):
    send(log, events, streams.examples(10))
    arguments = ["--bootstrap-servers", broker.address, "--name", name, "--input", events]
    with Process(
        *arguments, "--kafka=session.timeout.ms=2000", module="tests.faults.broken"
    ) as bad:
        bad.ready()
        eventually(lambda: published(log, name), 60)
    start("--input", events).wait_for("model_step", 10)
    with pytest.raises(Violation, match=r"0 outcomes lost.* [1-9][0-9]* doubled"):
        audit(log, name, [events])
