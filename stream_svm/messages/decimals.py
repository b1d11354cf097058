"""Decimals that Kafka Connect writes as base64, which must not be mistaken for categories."""

from base64 import b64decode
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from stream_svm.errors import Reason
from stream_svm.limits import MAX_NESTING
from stream_svm.messages.faults import Unusable, quote
from stream_svm.messages.time_types import listed, members

Fix = Callable[[Any], Any]
"""Returns a decoded JSON value with the decimals in it turned into numbers."""

DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_LONGEST_DECIMAL_BYTES = 1024
_SCALED = {"scale", "value"}


def to_number(unscaled: bytes, scale: int) -> int | float:
    """The number that the same digits would give in JSON."""
    if len(unscaled) > _LONGEST_DECIMAL_BYTES:
        raise ValueError("the decimal is too long")
    digits = int.from_bytes(unscaled, "big", signed=True)
    return float(f"{digits}e{-scale}") if scale else digits


def plan(schema: Any, name: str = "", depth: int = 0) -> Fix | None:
    """The fix for values of a Connect schema or its JSON Schema form, if it has a decimal."""
    if type(schema) is not dict or depth > MAX_NESTING:
        return None
    logical = schema.get("name") or schema.get("title")
    if logical == DECIMAL:
        parameters = schema.get("parameters") or schema.get("connect.parameters")
        return partial(
            _decimal, name, parameters.get("scale") if type(parameters) is dict else None
        )
    if logical == VARIABLE_SCALE_DECIMAL:
        return partial(_variable_scale_decimal, name)
    for branch in listed(schema.get("oneOf")):
        if fix := plan(branch, name, depth + 1):
            return fix
    items = schema.get("items") or schema.get("values") or schema.get("additionalProperties")
    if fix := plan(items, name, depth + 1):
        return partial(_fix_items, fix)
    fixes = {key: fix for key, member in members(schema) if (fix := plan(member, key, depth + 1))}
    return partial(_fix_members, fixes) if fixes else None


def fix_at(fix: Any, keys: Iterable[str]) -> Fix | None:
    """From the `plan` for an object, the one for its value at a path."""
    for key in keys if fix else ():
        if fix.func is _variable_scale_decimal:
            return _refuse
        fix = fix.args[0].get(key) if fix.func is _fix_members else fix.args[0]
        if not callable(fix):
            return None
    found: Fix | None = fix
    return found


def _refuse(_: Any) -> Any:
    raise ValueError("the path leads into a decimal")


def _fix_members(fixes: dict[str, Fix], value: Any) -> Any:
    if type(value) is dict:
        for key, fix in fixes.items():
            if key in value:
                value[key] = fix(value[key])
    return value


def _fix_items(fix: Fix, value: Any) -> Any:
    if type(value) is dict:
        return {key: fix(item) for key, item in value.items()}
    return list(map(fix, value)) if type(value) is list else value


def _decimal(name: str, scale: Any, value: Any) -> Any:
    if type(value) is not str:
        return value
    try:
        return to_number(b64decode(value, validate=True), int(scale))
    except (ValueError, TypeError, OverflowError):
        raise Unusable(
            Reason.BAD_FEATURE, f"{quote(name)} is a decimal, but not base64 digits with a scale"
        ) from None


def _variable_scale_decimal(name: str, value: Any) -> Any:
    if type(value) is not dict:
        return value
    return _decimal(name, value.get("scale"), value.get("value"))


def has_own_scale(value: object) -> bool:
    """True of Debezium's `{"scale": 2, "value": "B9A="}`, which needs no schema."""
    return type(value) is dict and value.keys() == _SCALED and type(value["scale"]) is int


def as_part(value: Any, name: str) -> Any:
    """An id, label, weight or time, as a number if it is a decimal with its own scale."""
    return _variable_scale_decimal(name, value) if has_own_scale(value) else value


def whole(value: Any) -> Any:
    """7.0 as 7, which is how a decimal id arrives. Past 2⁵³ a float has lost digits."""
    is_whole = type(value) is float and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def is_nested(values: Iterable[object]) -> bool:
    """Whether `without_schema` could change a row with these values."""
    return not {dict, list}.isdisjoint(map(type, values))


def without_schema(value: Any, declared: Collection[str], name: str = "", depth: int = 0) -> Any:
    """Decodes the decimals that carry their scale."""
    if name in declared or depth > MAX_NESTING:
        return value
    if type(value) is list:
        return [without_schema(item, declared, name, depth + 1) for item in value]
    if type(value) is dict:
        if depth and has_own_scale(value):
            return _variable_scale_decimal(name, value)
        prefix = name and name + "."
        return {k: without_schema(v, declared, prefix + k, depth + 1) for k, v in value.items()}
    return value
