"""The daemon with other people's schemas, and on a cluster that wants a password."""

from contextlib import closing

import pytest

from stream_svm.errors import Fatal
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields
from tests.support import streams
from tests.support.daemon import Process, cli
from tests.support.kafka import eventually
from tests.support.kafka_secure import PASSWORD
from tests.support.offline import replayed
from tests.support.registry import StandInRegistry
from tests.support.threaded import Threaded
from tests.support.topics import dead_letters, published, send

STREAM = list(streams.examples(200))
FLAT = [{"id": e["id"], **e["features"], "label": e["label"]} for e in STREAM]
TYPES = {"id": "string", "x": "double", "amount": "double", "country": "string", "note": "string"}
SCHEMA = {
    "type": "record",
    "name": "Example",
    "fields": [{"name": name, "type": kind} for name, kind in (TYPES | {"label": "int"}).items()],
}


def assert_the_usual_scores(log, name):
    expected = [(p["id"], p["score"]) for p in replayed(STREAM).predictions]
    assert [(p["id"], p["score"]) for p in published(log, name)] == expected


def test_flat_json_and_avro_score_alike_and_a_dead_registry_is_waited_for(log, name, events, start):
    with StandInRegistry() as registry:
        avro = registry.avro(SCHEMA)
        send(log, events, [*FLAT[:100], *map(avro, FLAT[100:])])
        registry.failure = 503
        daemon = start(
            "--input", events, "--features-field", ".", "--schema-registry", registry.url
        )
        eventually(lambda: "registry" in daemon.request("/readyz")[1].lower(), 120)
        registry.failure = None
        daemon.wait_for("examples_total", 200)
    assert_the_usual_scores(log, name)
    assert (dead_letters(log, name), daemon.metric("restores_total")) == ([], 1)


def test_a_debezium_envelope_scores_alike(log, name, events, start):
    changes = [{"payload": {"before": None, "after": row, "op": "c"}} for row in FLAT]
    delete = {"payload": {"before": FLAT[0], "after": None, "op": "d"}}
    send(log, events, [*changes[:50], delete, None, *changes[50:]])
    paths = {"features": "payload.after", "id": "payload.after.id", "label": "payload.after.label"}
    daemon = start("--input", events, *(f"--{part}-field={path}" for part, path in paths.items()))
    daemon.wait_for("examples_total", 200)
    assert_the_usual_scores(log, name)
    assert daemon.metric("skipped_total") == 2


def test_a_produced_csv_scores_alike(broker, log, name, run, tmp_path):
    rows = [FLAT[0].keys(), *(row.values() for row in FLAT)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    (tmp_path / "in.csv").write_text(text, encoding="utf-8")
    cli("produce", tmp_path / "in.csv", "--bootstrap-servers", broker.address, "--topic", name)
    run(name).wait_for("examples_total", 200)
    assert_the_usual_scores(log, name)


@pytest.mark.parametrize("client", CLIENTS)
def test_every_command_works_over_tls_with_only_the_documented_rights(
    client, secure_broker, name, tmp_path
):
    secure_broker.add_user(name)
    secure_broker.allow(
        name,
        ("TOPIC", name, "READ", "WRITE", "CREATE"),
        ("TOPIC", f"{name}.*", "READ", "WRITE", "DESCRIBE_CONFIGS", "DELETE", "CREATE"),
        ("GROUP", name, "READ"),
        ("TRANSACTIONAL_ID", f"{name}-*", "WRITE"),
    )
    settings = tmp_path / "client.properties"
    settings.write_text("".join(f"{k}={v}\n" for k, v in secure_broker.sasl(name).items()))
    kafka = ["--bootstrap-servers", secure_broker.address, "--kafka-config", settings]
    kafka += ["--client", client]
    arguments = [*kafka, "--name", name, "--input", name, "--log-level", "debug"]

    file = streams.write_jsonl(tmp_path / "in.jsonl", [e | {"at": 10**9} for e in STREAM])
    cli("produce", file, *kafka, "--topic", name, "--time-field", "at")
    with Process(*arguments) as daemon:
        daemon.wait_for("examples_total", 200)
        cli("model", "rollback", *kafka, "--name", name, "--to-step", 200)
        daemon.stop()
        assert PASSWORD not in daemon.logs
    with closing(connect(secure_broker.open_address, client, {})) as log:
        assert_the_usual_scores(log, name)

    wrong = ["--kafka", "sasl.password=open-sesame", "--http", "127.0.0.1:0"]
    refusal = cli("run", *arguments, *wrong, status=1).stderr
    assert "wrong user name or password" in refusal
    assert "open-sesame" not in refusal


def test_a_registry_that_refuses_us_costs_no_record(log, name, events, run):
    with StandInRegistry() as registry:
        send(log, events, map(registry.avro(SCHEMA), FLAT))
        decoder = Decoder(Fields(features="."), Registry(registry.url, {}))
        registry.failure = 401
        with pytest.raises(Fatal, match="registry"):
            run(events, decoder=decoder).wait_for("examples_total", 1)
        registry.failure = None
        run(events, decoder=decoder).wait_for("examples_total", 200)
    assert_the_usual_scores(log, name)


@pytest.mark.parametrize("client", CLIENTS)
def test_topics_made_beforehand_with_a_small_size_limit_work(client, broker, log, name, events):
    for topic in ("predictions", "dead-letters"):
        log.create_topic(f"{name}.{topic}", 1, {"max.message.bytes": "20000"})
    send(log, events, [*[b"{" * 1000] * 500, *STREAM])
    with closing(connect(broker.address, client, {})) as own:
        Threaded(own, name, [events]).wait_for("examples_total", 200).stop()
    assert len(dead_letters(log, name)) == 500
    assert_the_usual_scores(log, name)


def test_the_registry_in_a_kafka_client_file_is_used(log, name, events, start, tmp_path):
    with StandInRegistry() as registry:
        send(log, events, map(registry.avro(SCHEMA), FLAT))
        registry.authorization = "Basic YTpi"
        file = tmp_path / "client.properties"
        file.write_text(
            f"ssl.protocol=TLSv1.3\nschema.registry.url={registry.url}\n"
            "basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=a:b\n"
        )
        daemon = start("--input", events, "--features-field", ".", "--kafka-config", file)
        daemon.wait_for("examples_total", 200)
    assert_the_usual_scores(log, name)
