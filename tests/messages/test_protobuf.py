import random
import sys

import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from msgspec.structs import replace

from stream_svm.errors import Fault, Reason
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields
from tests.messages.outcomes import FLAT, outcomes
from tests.messages.protos import classes, message

[Place] = classes("geo", message("Place", city="string"))
SIZE = {"name": "Size", "value": [{"name": "S", "number": 0}, {"name": "L", "number": 1}]}
CASES = {
    "big": ("int64", 2**60, 2**60),
    "zero": ("double", 0, 0.0),
    "no": ("bool", False, False),
    "sent": ("optional int32", 0, 0),
    "size": (".shop.Size", 0, "S"),
    "sizes": ("repeated .shop.Size", [1, 9], ["L", "9"]),
    "counts": ("map int32", {"b": 1, "a": 2}, {"a": 2, "b": 1}),
    "home": (".geo.Place", {"city": "Delft"}, {"city": "Delft"}),
    "at": (".google.protobuf.Timestamp", {"seconds": 60, "nanos": 5_000_000}, 60_005),
    "day": (".google.type.Date", {"year": 1970, "month": 1, "day": 11}, 10),
    "boxed": (".google.protobuf.DoubleValue", {"value": 0}, 0.0),
    "price": (".confluent.type.Decimal", {"value": b"\x07\xcf", "scale": 2}, 19.99),
    "json": (".google.protobuf.Value", {"string_value": "x"}, "x"),
}
IMPORTS = ["geo.proto", "google/type/date.proto", "confluent/type/decimal.proto"]
IMPORTS += [f"google/protobuf/{name}.proto" for name in ("timestamp", "wrappers", "struct")]
Small, Row, Wide = classes(
    "shop",
    message("Small", id="string", x="optional double", label="optional int32", tags="map int32"),
    message("Row", **{name: case[0] for name, case in CASES.items()}),
    message("Wide", rows="repeated .shop.Row"),
    imports=IMPORTS,
    enums=[SIZE],
)
ROW = Row(**{name: case[1] for name, case in CASES.items()})


def read(server, *values, keys=()):
    return outcomes(Decoder(FLAT, Registry(server.url, {})), values, keys)


def test_each_type_is_read_as_json_would_have_it(schema_registry):
    [(_, features, _, _)] = read(schema_registry, schema_registry.protobuf(Row)(ROW))
    assert repr(features) == repr({name: case[2] for name, case in CASES.items()})


def test_what_was_left_out_is_missing(schema_registry):
    write = schema_registry.protobuf(Small)
    key = schema_registry.protobuf(Place, "keys")(Place(city="k"))
    values = write(Small(x=0)), write(Small(id="a", label=0))
    assert read(schema_registry, *values, keys=[key, key]) == [
        ("k", {"x": 0}, None, None),
        ("a", None, 0, None),
    ]


@pytest.mark.parametrize(("field", "time"), [("at", 60_005), ("day", 864_000_000)])
def test_a_timestamp_or_date_is_a_time(schema_registry, field, time):
    decoder = Decoder(Fields(features=".", time=field), Registry(schema_registry.url, {}))
    assert decoder.decode([schema_registry.protobuf(Row)(ROW)]).times.tolist() == [time]


def test_the_schema_id_and_the_message_index_may_be_in_a_header(schema_registry):
    value, headers = schema_registry.in_headers(ProtobufSerializer, ROW, msg_type=Row)
    decoder = Decoder(FLAT, Registry(schema_registry.url, {}))
    assert decoder.decode([value], headers=[headers]).features[0]["price"] == 19.99


def test_a_damaged_body_has_one_outcome(schema_registry):
    value, rng = schema_registry.protobuf(Row)(ROW), random.Random(0)
    places = [rng.randrange(5, len(value)) for _ in range(2000)]
    damaged = [value[:at] + rng.randbytes(rng.randrange(3)) + value[at + 1 :] for at in places]
    damaged += [value[:5], value[:5] + b"\xff" * 100_000, value[:5] + b"\2\x7e"]
    results = read(schema_registry, *damaged)
    assert {result.reason for result in results if isinstance(result, Fault)} == {Reason.MALFORMED}
    assert all(isinstance(result, Fault) for result in results[-3:])


def test_a_small_body_cannot_stand_for_millions_of_values(schema_registry, monkeypatch):
    monkeypatch.setattr("stream_svm.messages.protobuf._MOST_VALUES", 1000)
    [fault] = read(schema_registry, schema_registry.protobuf(Wide)(Wide(rows=[{}] * 100)))
    assert fault.reason == Reason.TOO_MANY_FEATURES


def test_a_schema_given_as_text_is_compiled(schema_registry):
    place = 'syntax = "proto3"; package geo; message Place { string city = 1; }'
    row = """
        syntax = "proto3";
        import "shared/geo.proto"; import "confluent/type/decimal.proto";  // import "gone.proto";
        message Outer { message Row { geo.Place home = 1; confluent.type.Decimal price = 2; } }
    """
    schema_registry.register("place", place, "PROTOBUF")
    link = {"name": "shared/geo.proto", "subject": "place", "version": 1}
    frame = schema_registry.register("row", row, "PROTOBUF", [link])
    broken = schema_registry.register("broken", "message {", "PROTOBUF")
    body = b"\n\3\n\1a" + b"\x12\3\n\1\7"
    good, fault = read(schema_registry, frame + b"\4\0\0" + body, broken + b"\0")
    assert good[1] == {"home": {"city": "a"}, "price": 7}
    assert fault.reason == Reason.BAD_SCHEMA
    assert "line 1" in fault.detail


def test_a_map_as_javas_client_spells_it(schema_registry):
    text = """
        syntax = "proto3";
        message Row {
          repeated .Row.CountsEntry counts = 1;
          message CountsEntry {
            option map_entry = true;
            string key = 1;
            int32 value = 2;
          }
        }
    """
    value = schema_registry.register("s", text, "PROTOBUF") + b"\0" + b"\n\5\n\1a\x10\7"
    assert read(schema_registry, value) == [(None, {"counts": {"a": 7}}, None, None)]


def test_googles_types_that_the_client_does_not_load(schema_registry):
    text = """
        syntax = "proto3";
        import "google/type/decimal.proto";
        import "google/type/interval.proto";
        import "google/type/phone_number.proto";
        message Row {
          google.type.Decimal price = 1;
          google.type.Interval stay = 2;
          google.type.PhoneNumber phone = 3;
        }
    """
    body = b"\n\5\n\0032.5" + b"\x12\4\n\2\x08\1" + b"\x1a\4\n\2+1"
    [row] = read(schema_registry, schema_registry.register("s", text, "PROTOBUF") + b"\0" + body)
    assert row[1] == {"price": 2.5, "stay": {"start_time": 1000}, "phone": {"e164_number": "+1"}}


# As Connect's converter writes a table's columns by default: none can be absent.
Value, Weighed, Dated = classes(
    "table",
    message("Value", id="int64", x="double", label="int32", fraud="bool"),
    message("Weighed", x="double", label="optional int32", w="double"),
    message("Dated", x="double", day="int32", micros="int64"),
)


def read_as(fields, server, *rows):
    values = list(map(server.protobuf(type(rows[0])), rows))
    return outcomes(Decoder(fields, Registry(server.url, {})), values)


@pytest.mark.parametrize("features", [".", ""])
@pytest.mark.parametrize("label", ["label", "fraud"])
def test_a_label_that_cannot_be_null_is_refused(schema_registry, caplog, features, label):
    rows = Value(id=1, x=1), Value(id=2, x=1, label=1, fraud=True)
    for fault in read_as(Fields(features=features, label=label), schema_registry, *rows):
        assert fault.reason == Reason.BAD_SCHEMA
        assert "optional.for.nullables" in fault.detail and repr(label) in fault.detail
    assert caplog.text.count("wrapper.for.nullables") == 1


def test_where_zero_is_assumed_a_label_that_is_not_sent_is_no_label(schema_registry):
    rows = Value(id=1, x=1), Value(id=2, x=1, label=1)
    fields = Fields(features=".", label_wait=True, on_timeout="0")
    assert [row[2] for row in read_as(fields, schema_registry, *rows)] == [None, 1]
    unsent, sent = read_as(replace(fields, features="", label_value="1"), schema_registry, *rows)
    assert (unsent.reason, sent) == (Reason.BAD_SCHEMA, (2, None, 1, None))
    refused = read_as(replace(fields, on_timeout="1"), schema_registry, *rows)
    assert [fault.reason for fault in refused] == [Reason.BAD_SCHEMA] * 2


def test_a_weight_that_was_not_sent_is_not_taken_for_zero(schema_registry):
    rows = Weighed(x=1, label=0), Weighed(x=1), Weighed(x=1, label=0, w=2)
    fault, *rest = read_as(Fields(features=".", weight="w"), schema_registry, *rows)
    assert fault.reason == Reason.BAD_WEIGHT and "optional.for.nullables" in fault.detail
    assert rest == [(None, {"x": 1}, None, None), (None, {"x": 1}, 0, 2)]


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("day", 19783, "time.precision.mode=connect"),
        ("day", 1_709_301_900, 1_709_301_900_000),
        ("micros", 1_709_301_900_250_000, 1_709_301_900_250),
        ("micros", 0, "no time"),
    ],
)
def test_debeziums_times_as_bare_integers(schema_registry, field, value, expected):
    decoder = Decoder(Fields(features=".", time=field), Registry(schema_registry.url, {}))
    batch = decoder.decode([schema_registry.protobuf(Dated)(Dated(x=1, **{field: value}))])
    if type(expected) is str:
        assert batch.faults[0].reason == Reason.BAD_TIME and expected in batch.faults[0].detail
    else:
        assert batch.times.tolist() == [expected]


def test_the_missing_extra_is_named(schema_registry, monkeypatch, caplog):
    value = schema_registry.protobuf(Small)(Small(x=1))
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    [fault] = read(schema_registry, value)
    assert "pip install 'stream-svm[protobuf]'" in fault.detail
    assert "pip install 'stream-svm[protobuf]'" in caplog.text
