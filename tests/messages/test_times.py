import math
from datetime import UTC, datetime

import pytest

from stream_svm.errors import BadUsage, Reason
from stream_svm.limits import NO_TIME
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.messages.times import TimeReader, time_zone
from stream_svm.options import Fields
from tests.messages.outcomes import avro_record, change_with_schema, encoded

AT = 1_709_301_900_000
"""2024-03-01 14:05 UTC."""
HOUR = 3_600_000
MIDNIGHT = AT - 14 * HOUR - 300_000
FLAT = Fields(features=".", time="at")
SPELLINGS = {
    AT: [
        "2024-03-01T14:05:00Z",
        "2024-03-01t14:05:00z",
        "2024-03-01 14:05:00",
        " 2024-03-01 14:05 ",
        "2024-03-01 16:05:00+02",
        "2024-03-01 16:05:00 +0200",
        "2024-03-01T08:35-05:30",
        "2024-03-01 14:05:00 UTC",
        "2024-03-01 15:05:00 +0100 CET",
        "2024-03-01T15:05:00+01:00[Europe/Paris]",
        "20240301T140500Z",
        "2024-03-01T14:04:60Z",
        1709301900,
        "1709301900",
        1.7093019e18,
        {"long": AT},
        {"string": "2024-03-01T14:05:00Z"},
        "2024-03-01 02:05:00 PM",
        "1.3.2024 14:05",
        "Fri, 01 Mar 2024 14:05:00 GMT",
        "Fri, 1 Mar 2024 15:05:00 +0100",
        "01/Mar/2024:14:05:00 +0000",
        "20240301140500",
        20240301140500,
        20240301140500.0,
        "20240301140500Z",
        "20240301150500+0100",
        "20240301_140500",
        "202403011405",
        "２０２４－０３－０１ １４：０５",
        {"seconds": 1709301900},
        [2024, 3, 1, 14, 5],
    ],
    AT + 123: [
        "2024-03-01T14:05:00.123Z",
        "2024-03-01 14:05:00,123999999999",
        "2024-03-01 14:05:00.1234 utc",
        1709301900.123,
        "1709301900.123",
        AT + 123,
        AT + 123.5,
        1709301900123999,
        1709301900123999999,
        "1709301900123999999",
        "20240301140500123",
        "20240301140500123999",
        {"seconds": 1709301900, "nanoseconds": 123000000},
        {"seconds": "1709301900", "nanos": 123999999},
        {"epochSecond": 1709301900, "nano": 123000000},
        [2024, 3, 1, 14, 5, 0, 123999999],
    ],
    MIDNIGHT: ["2024-03-01", "2024-03-01Z", "2024-02-29T24:00:00", 20240301, [2024, 3, 1]],
    MIDNIGHT + 24 * 24 * HOUR: ["20240325", "3/25/2024", "25/03/2024"],
    20_241_301_000: [20241301],
    MIDNIGHT - 2 * HOUR: ["2024-03-01+02:00"],
    1701011200000: ["1701011200000"],
    -500: ["1969-12-31T23:59:59.5Z", -0.5],
}
UNREADABLE = ["", "soon", "2024-02-30", "2024-03-01 25:00:00", "01/03/2024", "14:05", "\ud800"]
UNREADABLE += ["2024-03-01 14:05:00 CST", "2024-03-01 14:05:00 PM", "9" * 5000, "1e99"]
UNREADABLE += [True, math.nan, math.inf, 10**20, [AT], {"at": AT}, {"long": None}]
UNREADABLE += [202403011405, "20241301140500", "24-03-25", [2024, 13, 1], [1, 2, 3], [2024, 3]]
UNREADABLE += [{"seconds": "soon"}, {"seconds": 10**30}, {"seconds": 1, "zone": 2}, [10**30] * 3]


@pytest.mark.parametrize(
    ("value", "expected"), [(value, time) for time, values in SPELLINGS.items() for value in values]
)
def test_every_spelling_gives_the_time(value, expected):
    reader = TimeReader("at", UTC)
    assert [reader.read(value)] == reader.read_all([value]) == [expected]
    batch = Decoder(FLAT).decode([encoded({"x": 1, "at": value})])
    assert (batch.times.tolist(), batch.features) == ([expected], [{"x": 1}])


@pytest.mark.parametrize("value", UNREADABLE, ids=lambda value: ascii(value)[:30])
def test_an_unreadable_time_costs_only_its_record(value):
    assert TimeReader("at", UTC).read(value) is None
    good = {"x": 1, "at": "2024-03-01T14:05:00Z"}
    values = [good, good | {"at": value}, {"id": 1, "label": 1, "at": value}]
    batch = Decoder(FLAT).decode(list(map(encoded, values)))
    assert batch.times.tolist() == [AT, NO_TIME, NO_TIME]
    assert (batch.features, batch.labels) == ([{"x": 1}, None, None], [None] * 3)
    assert [fault.reason for fault in batch.faults.values()] == [Reason.BAD_TIME] * 2
    assert "'at'" in batch.faults[1].detail and batch.faults[1].detail.isprintable()


def test_the_zone_is_only_for_text_without_one():
    written = ["2024-03-01 15:05:00", "2024-03-01T14:05:00Z", AT, "2024-10-27 02:30"]
    first_of_two = datetime(2024, 10, 27, 0, 30, tzinfo=UTC).timestamp() * 1000
    decoder = Decoder(Fields(features=".", time="at", timezone="Europe/Paris"))
    batch = decoder.decode([encoded({"x": 1, "at": at}) for at in written])
    assert batch.times.tolist() == [AT, AT, AT, first_of_two]


@pytest.mark.parametrize("name", ["Mars/Olympus", "Europe", "", "../zone", "a\0"])
def test_an_unknown_zone_is_refused_by_name(name):
    with pytest.raises(BadUsage, match="--timezone: no zone is named"):
        time_zone(name)


def test_only_an_example_needs_a_time_and_only_if_asked():
    values = [encoded({"x": 1}), encoded({"id": 1, "label": 1}), None]
    batch = Decoder(FLAT).decode(values)
    assert (batch.times.tolist(), batch.labels) == ([NO_TIME] * 3, [None, 1, None])
    assert list(batch.faults) == [0] and "--time-field" in batch.faults[0].detail
    batch = Decoder(FLAT).decode(values, needs_time=False)
    assert (batch.times.tolist(), batch.features[0], batch.faults) == ([NO_TIME] * 3, {"x": 1}, {})
    assert Decoder(Fields()).decode(values).times is None


def test_avro_and_connect_timestamps(schema_registry):
    decoder = Decoder(FLAT, Registry(schema_registry.url, {}))
    for unit in "millis", "micros":
        at = ["null", {"type": "long", "logicalType": f"timestamp-{unit}"}]
        write = schema_registry.avro(avro_record("Row", x="int", at=at))
        value = write({"x": 1, "at": datetime.fromtimestamp(AT / 1000, UTC)})
        assert decoder.decode([value]).times.tolist() == [AT]

    at = {"field": "at", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"}
    decoder = Decoder(Fields(features="payload.after", time="payload.after.at"))
    batch = decoder.decode([encoded(change_with_schema({"x": 1, "at": AT}, at))])
    assert (batch.times.tolist(), batch.features) == ([AT], [{"x": 1}])
