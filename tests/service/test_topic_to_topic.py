"""The command on real Kafka, with nothing going wrong but the input."""

import json
import resource

import pytest

from stream_svm.broker import run_tool
from stream_svm.log import CLIENTS
from tests.support import streams
from tests.support.daemon import cli
from tests.support.kafka import read_topic
from tests.support.topics import dead_letters, published, send


@pytest.mark.parametrize("client", CLIENTS)
def test_each_example_gets_one_prediction_and_the_losses_add_up(
    client, broker, log, name, start, tmp_path
):
    stream = list(streams.examples(3000))
    file = streams.write_jsonl(tmp_path / "in.jsonl", stream)
    connection = ["--bootstrap-servers", broker.address, "--client", client]
    cli("produce", file, *connection, "--topic", name, "--partitions", 3)
    daemon = start("--input", name, "--client", client, "--text", "note", "--log-format", "json")
    daemon.wait_for("examples_total", 3000)

    records = read_topic(log, f"{name}.predictions")
    predictions = [json.loads(record.value) for record in records]
    assert sorted(p["id"] for p in predictions) == sorted(e["id"] for e in stream)
    assert [record.key.decode() for record in records] == [p["id"] for p in predictions]
    assert sorted(p["step"] for p in predictions) == list(range(3000))
    assert {p["partition"] for p in predictions} == {0, 1, 2}

    hinge, errors = streams.losses(predictions, {e["id"]: e["label"] for e in stream})
    assert daemon.metric("hinge_loss_total") == pytest.approx(hinge, abs=1e-9)
    assert daemon.metric("zero_one_loss_total") == errors < 500
    assert daemon.metric("running_hinge_loss", window="all") == pytest.approx(hinge / 3000)
    assert daemon.metric("margin_zone_total", zone="wrong") == errors
    for counter in ("predictions_total", "margin_zone_total", "confusion_total", "model_step"):
        assert daemon.metric(counter) == 3000
    daemon.stop()
    assert [json.loads(line)["level"] for line in daemon.logs.splitlines()] == ["info"] * 3

    again = start("--input", name, "--client", CLIENTS[client == "librdkafka"], "--text", "note")
    again.wait_for("model_step", 3000)
    assert again.metric("examples_total") == 0
    assert again.metric("running_zero_one_loss", window="all") == errors / 3000


def test_bad_records_are_dead_lettered_once_and_later_rows_flow(log, name, events, start):
    log.create_topic(f"{name}.dead-letters", 1, {"max.message.bytes": "100000"})
    good, huge = list(streams.examples(2)), b"{" * 200_000
    bad = [b"", b"{", b"\xff\xfe", b"[]", b'{"features": 3}', b'{"features": {}, "label": 2}']
    send(log, events, [good[0], None, *bad, streams.label_of(good[0]), huge, good[1]])
    daemon = start("--input", events)
    daemon.wait_for("examples_total", 2)

    assert [p["offset"] for p in published(log, name)] == [0, 10]
    values, headers = zip(*dead_letters(log, name), strict=True)
    assert values[:6] == tuple(bad)
    assert [(h["topic"], h["partition"], h["offset"]) for h in headers] == [
        (events, "0", str(offset)) for offset in range(2, 10)
    ]
    assert "--classes" in headers[5]["detail"]
    assert "--label-wait" in headers[6]["detail"]
    assert values[7] is None
    assert "200,000 bytes" in headers[7]["detail"]
    assert daemon.metric("dead_letters_total") == 8
    assert daemon.metric("skipped_total") == 1


def test_kafkas_own_console_tools_write_examples_and_read_predictions(broker, name, events, start):
    lines = b"".join(streams.encode(example) + b"\n" for example in streams.examples(20))
    servers = ("--bootstrap-server", broker.address)
    run_tool("org.apache.kafka.tools.ConsoleProducer", *servers, "--topic", events, stdin=lines)
    start("--input", events).wait_for("predictions_total", 20)
    output = run_tool(
        "org.apache.kafka.tools.consumer.ConsoleConsumer",
        *servers,
        *("--topic", f"{name}.predictions", "--from-beginning", "--max-messages", "20"),
        *("--isolation-level", "read_committed"),
    )
    ids = [json.loads(line)["id"] for line in output.splitlines() if line.startswith(b"{")]
    assert ids == [f"e{number}" for number in range(20)]


def test_the_daemon_may_open_as_many_files_as_the_system_allows(events, start):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    try:
        daemon = start("--input", events)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(daemon.ready().child.pid, resource.RLIMIT_NOFILE) == (hard, hard)


def test_a_missing_topic_and_a_wrong_address_are_named(broker, name):
    run = ["run", "--input", name, "--http", "127.0.0.1:0", "--bootstrap-servers"]
    assert f"{name!r} does not exist" in cli(*run, broker.address, status=1).stderr
    assert "127.0.0.1:1" in cli(*run, "127.0.0.1:1", status=1).stderr


def test_a_warm_start_scores_alike_in_a_file_on_a_topic_and_exported(
    log, name, events, cluster, start, tmp_path
):
    train = streams.write_jsonl(tmp_path / "train.jsonl", streams.examples(1000))
    probes = [streams.unlabelled(example) for example in streams.examples(50, seed=1)]
    probe_file = streams.write_jsonl(tmp_path / "probes.jsonl", probes)
    cli("replay", train, "--text", "note", "--save", tmp_path / "saved.json")

    send(log, events, probes)
    start("--input", events, "--warm-start", tmp_path / "saved.json").wait_for(
        "predictions_total", 50
    )
    cli("model", "export", *cluster, "--to", tmp_path / "exported.json")
    assert json.loads(cli("model", "show", *cluster, "--json").stdout)["step"] == 1000

    on_topic = [p["score"] for p in published(log, name)]
    assert len(set(on_topic)) == 50
    for model in ("saved.json", "exported.json"):
        out = tmp_path / "out.jsonl"
        cli("replay", probe_file, "--warm-start", tmp_path / model, "--predictions", out)
        assert [p["score"] for p in streams.read_jsonl(out)] == on_topic
