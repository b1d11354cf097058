"""One stream in every format, from its bytes to its scores."""

import random
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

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
from tests.messages.protos import classes, message
from tests.support.streams import read_jsonl, write_jsonl
from tests.support.threaded import Threaded
from tests.support.topics import published

OPTIONS = ModelOptions(time_field="at")
FIELDS = Fields(features=".", time="at")
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
AVRO = avro_record(
    "Payment",
    id="string",
    at={"type": "long", "logicalType": "timestamp-micros"},
    price=MONEY,
    count=["null", "long"],
    network="string",
    user=avro_record("User", age="double", new="boolean"),
    label=["null", "int"],
)
Payment, _ = classes(
    "forms",
    message(
        "Payment",
        id="string",
        at=".google.protobuf.Timestamp",
        price=".confluent.type.Decimal",
        count="optional int64",
        network="string",
        user=".forms.User",
        label="optional int32",
    ),
    message("User", age="double", new="bool"),
    imports=["google/protobuf/timestamp.proto", "confluent/type/decimal.proto"],
)


def payments():
    rng = random.Random(0)
    for i in range(200):
        price, network = Decimal(rng.randrange(-500, 5000)) / 100, rng.choice(["WiFi", "SaaS"])
        yield {
            "id": f"p{i}",
            "at": datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=47 * i),
            "price": price,
            "count": rng.choice([None, 0, 3]),
            "network": network,
            "user": {"age": rng.uniform(18, 80), "new": rng.random() < 0.5},
            "label": int(price + 10 * (network == "WiFi") > 25) if i % 10 else None,
        }


def as_json(row):
    return row | {"at": row["at"].isoformat(), "price": float(row["price"])}


def as_protobuf(row):
    digits = int(row["price"] * 100).to_bytes(2, "big", signed=True)
    at = {"seconds": int(row["at"].timestamp())}
    return Payment(**row | {"at": at, "price": {"value": digits, "scale": 2}})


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
