"""One stream of payments, with its schema in Avro and in Protobuf."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from google.protobuf.timestamp_pb2 import Timestamp

from tests.messages.outcomes import avro_record
from tests.messages.protos import classes, message

PROTO = """
syntax = "proto3";
package forms;
import "google/protobuf/timestamp.proto";

message Payment {
  string id = 1;
  google.protobuf.Timestamp at = 2;
  double price = 3;
  oneof some_count { int64 count = 4; }
  string network = 5;
  User user = 6;
  oneof some_label { int32 label = 7; }
}
message User { double age = 1; bool new = 2; }
"""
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
        price="double",
        count="optional int64",
        network="string",
        user=".forms.User",
        label="optional int32",
    ),
    message("User", age="double", new="bool"),
    imports=["google/protobuf/timestamp.proto"],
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
    at = Timestamp(seconds=int(row["at"].timestamp()))
    return Payment(**as_json(row) | {"at": at})
