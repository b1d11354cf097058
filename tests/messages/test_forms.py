"""One stream in every format, from its bytes to its scores."""

from contextlib import closing

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

from stream_svm.cli import main
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing
from stream_svm.log.memory import MemoryLog
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields, ModelOptions
from tests.messages.outcomes import avro_record
from tests.messages.payments import AVRO, Payment, as_json, as_protobuf, payments
from tests.support.streams import read_jsonl, write_jsonl
from tests.support.threaded import Threaded
from tests.support.topics import published

OPTIONS = ModelOptions(time_field="at")
FIELDS = Fields(features=".", time="at")


def replay(path):
    out = path.with_suffix(".out")
    options = ["--features-field=.", "--time-field=at", f"--predictions={out}"]
    result = CliRunner().invoke(main, ["replay", str(path), *options])
    assert result.exit_code == 0 and "warning" not in result.stderr, result.output
    return [(prediction["id"], prediction["score"]) for prediction in read_jsonl(out)]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("forms") / "rows.jsonl"
    scores = replay(write_jsonl(path, map(as_json, payments())))
    assert len({score for _, score in scores}) > 190
    return scores


def test_csv(tmp_path, expected):
    pd.json_normalize(list(payments()))[
        ["id", "at", "price", "count", "network", "user.age", "user.new", "label"]
    ].to_csv(tmp_path / "rows.csv", index=False)
    assert replay(tmp_path / "rows.csv") == expected


def test_parquet(tmp_path, expected):
    pq.write_table(pa.Table.from_pylist(list(payments())), tmp_path / "rows.parquet", 64)
    assert replay(tmp_path / "rows.parquet") == expected


def learn(log, name, server, values, headers=None):
    """The daemon's scores. It meets the records while the registry is down."""
    log.create_topic(name, 1, {})
    with closing(log.writer()) as writer:
        writer.commit([Outgoing(name, values, headers=headers)], {})
    server.requests.clear()
    server.failure = 503
    decoder = Decoder(FIELDS, Registry(server.url, {}), OPTIONS)
    daemon = Threaded(log, name, [name], decoder=decoder, options=OPTIONS)
    try:
        daemon.until(lambda: server.requests)
        server.failure = None
        daemon.wait_for("predictions_total", len(values))
    finally:
        daemon.stop()
    return [(prediction["id"], prediction["score"]) for prediction in published(log, name)]


def test_avro_and_protobuf_in_a_context(schema_registry, name, expected):
    schema_registry.register("another-value", avro_record("Other"))
    avro = schema_registry.avro(AVRO, f":.eu:{name}")
    protobuf = schema_registry.protobuf(Payment, f":.eu:{name}")
    values = [protobuf(as_protobuf(r)) if i % 2 else avro(r) for i, r in enumerate(payments())]
    assert learn(MemoryLog(), name, schema_registry, values) == expected


@pytest.mark.parametrize("client", CLIENTS)
def test_schema_ids_in_headers(schema_registry, broker, client, name, expected):
    _, headers = schema_registry.in_headers(ProtobufSerializer, Payment(), msg_type=Payment)
    values = [as_protobuf(row).SerializeToString() for row in payments()]
    with closing(connect(broker.address, client, {})) as log:
        assert learn(log, name, schema_registry, values, [headers] * len(values)) == expected
