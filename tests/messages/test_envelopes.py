import json
import math

import pytest
from msgspec.structs import replace

from stream_svm.errors import Reason
from stream_svm.messages import Decoder
from stream_svm.options import Fields, ModelOptions
from tests.messages.outcomes import (
    FLAT,
    SKIPPED,
    change,
    change_with_schema,
    decimal_field,
    encoded,
    inside,
    outcome,
    outcomes,
    struct,
    unscaled,
)

AFTER = inside("payload.after")
ROW = {"id": 1, "x": 2, "label": 1}
PRICE = decimal_field("price", 2)


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        (AFTER, change_with_schema(None, PRICE, op="d", before=ROW)),
        (AFTER, {"schema": None, "payload": None}),
        (inside("after"), change(None, op="d", before=ROW)),
        (inside("after"), {"source": {}, "op": "t"}),
        (FLAT, ROW | {"__deleted": "true"}),
    ],
)
def test_a_deletion_is_skipped(fields, value):
    assert outcome(value, fields) == SKIPPED


def test_a_flattened_row_that_was_not_deleted_is_an_example():
    assert outcome(ROW | {"__deleted": "false"}, FLAT) == (1, {"x": 2}, 1, None)


def test_a_wrong_path_is_not_taken_for_a_deletion():
    assert outcome(change(ROW), AFTER).reason == Reason.NO_FEATURES


@pytest.mark.parametrize(
    ("written", "price"),
    [(unscaled(2000), 20.0), (unscaled(-1), -0.01), (unscaled(123456), 1234.56), (3.5, 3.5)],
)
def test_a_decimal_is_decoded_through_the_schema(written, price):
    value = change_with_schema(ROW | {"price": written}, PRICE)
    assert outcome(value, AFTER) == (1, {"x": 2, "price": price}, 1, None)


def test_a_decimal_beside_nan_is_decoded_too():
    value = change_with_schema({"x": math.nan, "price": unscaled(5)}, PRICE)
    assert outcome(value, AFTER)[1]["price"] == 0.05


def test_each_message_is_read_with_its_own_schema():
    row = {"price": unscaled(1234)}
    schemas = [PRICE, PRICE, decimal_field("price", 3), {"field": "price", "type": "string"}]
    results = outcomes(Decoder(AFTER), [change_with_schema(row, field) for field in schemas])
    assert [features["price"] for _, features, _, _ in results] == [12.34, 12.34, 1.234, "BNI="]


def test_decimals_in_lists_maps_and_with_their_own_scale():
    schema = struct(
        {"field": "list", "type": "array", "items": PRICE},
        {"field": "map", "type": "map", "values": PRICE},
        struct(field="own", name="io.debezium.data.VariableScaleDecimal"),
        PRICE,
    )
    own = {"scale": 3, "value": unscaled(1500)}
    payload = {"list": [unscaled(1)], "map": {"a": unscaled(250)}, "own": own, "price": None}
    features = outcome({"schema": schema, "payload": payload}, inside("payload"))[1]
    assert features == {"list": [0.01], "map": {"a": 2.5}, "own": 1.5, "price": None}


def test_an_id_a_label_and_a_weight_may_be_decimals():
    parts = {"id": unscaled(77), "label": unscaled(1), "weight": unscaled(25)}
    fields = [decimal_field("id", 0), decimal_field("label", 0), decimal_field("weight", 1)]
    assert outcome(change_with_schema(parts | {"x": 2}, *fields), AFTER) == (77, {"x": 2}, 1, 2.5)

    beside = Fields(features="payload.f", id="payload.id", label="payload.label")
    value = {"schema": struct(*fields), "payload": parts | {"f": {"x": 2}}}
    assert outcome(value, beside) == (77, {"x": 2}, 1, None)


def test_features_may_be_a_map_of_decimals():
    value = {"schema": {"type": "map", "values": PRICE}, "payload": {"a": unscaled(250)}}
    assert outcome(value, Fields(features="payload"))[1] == {"a": 2.5}


def test_a_damaged_decimal_is_refused_by_name():
    fault = outcome(change_with_schema({"price": "12.5"}, PRICE), AFTER)
    assert fault.reason == Reason.BAD_FEATURE
    assert "'price'" in fault.detail


def watched(fields, values, batch, **options):
    decoder = Decoder(fields, options=ModelOptions(**options))
    batches = (values[at : at + batch] for at in range(0, len(values), batch))
    return [features for part in batches for _, features, _, _ in outcomes(decoder, part)]


@pytest.mark.parametrize("batch", [1, 7, 100])
@pytest.mark.parametrize("first", [-250, 2000, 123_456, 10**9, 10**13, 10**30])
def test_decimals_without_their_schema_are_warned_of_once(caplog, first, batch):
    rows = [{"net": "WiFi", "order": {"price": unscaled(first + 997 * i)}} for i in range(50)]
    for fields, values in (FLAT, rows), (inside("after"), list(map(change, rows))):
        caplog.clear()
        assert watched(fields, values, batch) == rows
        [warning] = caplog.messages
        settings = ("decimal.handling.mode", "numeric.mapping", "decimal.format")
        assert all(words in warning for words in ("'order.price'", *settings))


def test_decimals_that_come_late_are_warned_of_too(caplog):
    rows = [{"note": "a b " * 250}] * 500 + [{"note": "a b " * 250, "price": "B9A="}] * 500
    assert watched(FLAT, rows, 10) == rows
    assert caplog.text.count("'price'") == 1


@pytest.mark.parametrize(
    "words",
    [
        ["WiFi", "SaaS", "PaaS", "iPad", "eBay", "Male", "McDonald"] * 20,
        ["a phrase", "B9A="],
        [f"{i * 2654435761 % 2**32:08x}" for i in range(100)],
        [f"SW{i:02}" for i in range(100)],
        [unscaled(2**126 + i) for i in range(100)],
    ],
    ids=["names", "text", "hexadecimal", "codes", "hashes"],
)
@pytest.mark.parametrize("batch", [1, 100])
def test_words_that_happen_to_be_base64_are_categories(caplog, words, batch):
    rows = [{"x": word} for word in words]
    assert watched(inside("after"), list(map(change, rows)), batch) == rows
    assert not caplog.text


def test_a_declared_field_is_not_second_guessed(caplog):
    rows = [{"device": "B9A=", "user": {"hash": "B9A="}}]
    assert watched(FLAT, rows, 1, categorical=("device",), ignore=("user",)) == rows
    assert not caplog.text


def test_a_decimal_with_its_own_scale_needs_no_schema():
    row = {"price": {"scale": 2, "value": unscaled(1999)}}
    assert outcome(change(row), inside("after"))[1] == {"price": 19.99}


def scaled(digits, scale=0):
    return {"scale": scale, "value": unscaled(digits)}


@pytest.mark.parametrize("at", [".", "after"])
def test_every_part_may_be_a_decimal_with_its_own_scale(at):
    row = {"id": scaled(700, 2), "label": scaled(1), "weight": scaled(25, 1), "x": 2}
    row |= {"time": scaled(15, 1)}
    fields = replace(FLAT, time="time") if at == "." else replace(inside(at), time="after.time")
    value = row if at == "." else change(row)
    assert repr(outcome(value, fields)) == repr((7, {"x": 2}, 1, 2.5))
    only_time = row | {"id": 1, "label": 1, "weight": 1}
    value = encoded(only_time if at == "." else change(only_time))
    assert Decoder(fields).decode([value]).times.tolist() == [1500]


@pytest.mark.parametrize("id_", [scaled(7), 7.0])
def test_a_decimal_id_is_the_same_in_a_key_and_in_a_label(id_):
    assert outcome({"x": 1}, FLAT, key={"id": id_})[0] == "7"
    assert (
        repr(outcome({"id": id_, "label": scaled(0)}, Fields(features=""))) == "(7, None, 0, None)"
    )


DOCUMENT = {
    "_id": {"$oid": "65e1c4"},
    "count": {"$numberLong": "5"},
    "items": [{"price": {"$numberDecimal": "19.99"}}],
    "at": {"$date": {"$numberLong": "1709301900250"}},
    "label": 1,
}


@pytest.mark.parametrize("at", ["after", "payload.after"])
def test_a_mongodb_document_is_read_from_its_string(at):
    value = change(json.dumps(DOCUMENT))
    value = value if at == "after" else {"schema": struct(), "payload": value}
    features = {"count": 5, "items": [{"price": 19.99}], "at": 1709301900250}
    fields = replace(inside(at), id=f"{at}._id")
    assert outcome(value, fields) == ("65e1c4", features, 1, None)
    assert outcome(value, replace(fields, features="")) == ("65e1c4", None, 1, None)
    assert outcome(value, inside(at), key={"id": json.dumps(DOCUMENT["_id"])})[0] == "65e1c4"


def test_features_may_be_a_json_column():
    fields = replace(inside("after"), features="after.data")
    assert outcome(change({"data": '{"x": 1}', "label": 0}), fields) == (None, {"x": 1}, 0, None)
    assert outcome(change({"data": '{"x": '}), fields).reason == Reason.BAD_FEATURE
