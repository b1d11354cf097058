"""A broken field and labels of one class, as a daemon tells of them, on real Kafka."""

import json

from click.testing import CliRunner

from stream_svm.cli import main
from tests.support.topics import send


def test_a_break_is_told_everywhere_and_survives_a_restart(broker, log, name, events, run, caplog):
    rows = [{"a": i % 7, "b": 1 if i < 1000 else None} for i in range(1500)]
    send(log, events, [{"features": row, "label": 1} for row in rows])
    run(events).wait_for("examples_total", 1500).stop()
    assert "field 'b' has gone missing" in caplog.text

    daemon = run(events).ready()
    assert [daemon.metric("field_presence", field=field) for field in "ab"] == [1, 0]
    assert daemon.metric("field_shift", field="b") == daemon.metric("field_broken") == 1
    assert daemon.metric("advice", topic="one_class") == 1
    advice = daemon.service.describe()["advice"]
    assert [each.topic for each in advice] == ["one_class", "broken_field"]
    command = ["model", "fields", "--json", "--bootstrap-servers", broker.address, "--name", name]
    listed = json.loads(CliRunner().invoke(main, command).stdout)
    assert [(each["field"], each["broken"]) for each in listed] == [("b", "missing"), ("a", None)]
