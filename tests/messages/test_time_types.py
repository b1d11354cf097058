"""Numbers that a schema calls dates or timestamps."""

import pytest

from stream_svm.errors import Reason
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields, ModelOptions
from tests.messages.outcomes import avro_record, change, change_with_schema, encoded

DAY, HOUR = 86_400_000, 3_600_000
CONNECT, DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
CASES = [
    ("date", f"{CONNECT}Date", 19_783, 19_783 * DAY - HOUR),
    (None, f"{DEBEZIUM}Date", -1, -DAY - HOUR),
    ("timestamp-millis", f"{CONNECT}Timestamp", 5000, 5000),
    ("local-timestamp-micros", f"{DEBEZIUM}MicroTimestamp", 5_000_999, 5000 - HOUR),
    (None, f"{DEBEZIUM}NanoTimestamp", 19_783 * DAY * 10**6, 19_783 * DAY - HOUR),
    ("time-millis", f"{DEBEZIUM}Time", 5000, None),
    ("date", f"{DEBEZIUM}Date", 2**31 - 1, None),
    (None, f"{DEBEZIUM}Date", 2**63 - 1, None),
    (None, f"{DEBEZIUM}MicroTimestamp", 9223372036825200000, None),  # PostgreSQL's infinity.
    (None, "another.Type", 5, 5000),
]


def forms(server, logical, name, count):
    """The path of the row, and a message, in each format that has schemas."""
    row = {"at": count, "x": 1}
    yield "payload.after", change_with_schema(row, {"field": "at", "name": name})
    kind = {"type": "long"} | ({"logicalType": logical} if logical else {"connect.name": name})
    if logical in ("date", "time-millis"):
        kind["type"] = "int"
    value = avro_record("Value", at=["null", kind], x="int")
    envelope = avro_record("db.Envelope", before=["null", value], after=["null", "Value"])
    yield "after", server.avro(envelope)(change(row))
    after = {"properties": {"at": {"oneOf": [{"type": "null"}, {"title": name}]}}}
    yield "after", server.json_schema({"title": "E", "properties": {"after": after}})(change(row))


@pytest.mark.parametrize(("logical", "name", "count", "expected"), CASES)
def test_the_time_field(schema_registry, logical, name, count, expected):
    registry = Registry(schema_registry.url, {})
    for at, value in forms(schema_registry, logical, name, count):
        fields = Fields(features=at, time=f"{at}.at", timezone="Europe/Paris", keep=(f"{at}.at",))
        batch = Decoder(fields, registry).decode([encoded(value)])
        if expected is None:
            assert batch.faults[0].reason == Reason.BAD_TIME
        else:
            assert (batch.times.tolist(), batch.kept) == ([expected], [{f"{at}.at": count}])


def test_a_date_among_the_features_is_a_count_of_days_unless_it_is_a_datetime(schema_registry):
    registry = Registry(schema_registry.url, {})
    for at, value in forms(schema_registry, "date", f"{DEBEZIUM}Date", 10):
        for datetime, expected in ((), 10), (("at",), "1970-01-11"):
            decoder = Decoder(Fields(features=at), registry, ModelOptions(datetime=datetime))
            assert decoder.decode([encoded(value)]).features == [{"at": expected, "x": 1}]
