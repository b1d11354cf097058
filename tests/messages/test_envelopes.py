import math

import pytest

from stream_svm.errors import Reason
from stream_svm.messages import Decoder
from stream_svm.options import Fields, ModelOptions
from tests.messages.outcomes import (
    FLAT,
    SKIPPED,
    change,
    change_with_schema,
    decimal_field,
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


@pytest.mark.parametrize("digits", [0, 99, -250, 2000, 100_000, 123_456, 10**9, 10**13, 10**30])
def test_a_decimal_without_its_schema_is_refused(digits):
    row = {"price": unscaled(digits)}
    for fields, value in (inside("after"), change(row)), (AFTER, {"payload": change(row)}):
        fault = outcome(value, fields)
        assert fault.reason == Reason.BAD_FEATURE
        assert "'price'" in fault.detail
        assert "decimal.handling.mode" in fault.detail


@pytest.mark.parametrize(
    "word", ["Male", "male", "AMEX", "Bachelor", "McDonald", "a3f09c1b", "SW1A"]
)
def test_a_word_that_happens_to_be_base64_is_a_category(word):
    assert outcome(change({"x": word}), inside("after"))[1] == {"x": word}


def test_a_declared_field_is_not_second_guessed():
    row = {"device": "XPs9", "user": {"hash": "B9A="}}
    options = ModelOptions(categorical=("device",), ignore=("user.hash",))
    assert outcome(change(row), inside("after"), options=options)[1] == row


def test_a_decimal_with_its_own_scale_needs_no_schema():
    row = {"price": {"scale": 2, "value": unscaled(1999)}}
    assert outcome(change(row), inside("after"))[1] == {"price": 19.99}
