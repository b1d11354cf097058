"""Decimals that Kafka Connect writes as base64, which must not be mistaken for categories."""

import re
from base64 import b64decode
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from stream_svm.errors import Reason
from stream_svm.limits import MAX_NESTING
from stream_svm.messages.faults import Unusable, quote

Fix = Callable[[Any], Any]
"""Returns a decoded JSON value with the decimals in it turned into numbers."""

DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_LONGEST_DECIMAL_BYTES = 1024

_ENCODED = re.compile(
    r"""
      (?:[A-Za-z0-9+/]{4}){0,6}                                 # Padding gives base64 away.
      (?:[A-Za-z0-9+/][AQgw]== | [A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)
    | (?=(?:[A-Za-z0-9+/]{4}){1,2}\Z)                           # Without it, three or six bytes
      (?=.*[A-Z]) (?=.*[a-z])                                   # in both letter cases,
      (?!(?:[A-Z]?[a-z])?(?:[A-Z]?[a-z]{2,}/?)+[0-9]*\Z) .*     # but not as words have them.
    """,
    re.VERBOSE,
)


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
    for branch in _listed(schema.get("oneOf")):
        if fix := plan(branch, name, depth + 1):
            return fix
    items = schema.get("items") or schema.get("values") or schema.get("additionalProperties")
    if fix := plan(items, name, depth + 1):
        return partial(_fix_items, fix)
    fixes = {key: fix for key, member in _members(schema) if (fix := plan(member, key, depth + 1))}
    return partial(_fix_members, fixes) if fixes else None


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _members(schema: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    if type(properties := schema.get("properties")) is dict:
        return properties.items()
    fields = _listed(schema.get("fields"))
    return [(str(field.get("field")), field) for field in fields if type(field) is dict]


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


def is_suspect(values: Iterable[object]) -> bool:
    """Whether `without_schema` could change or refuse a row with these values."""
    values = list(values)
    kinds = set(map(type, values))
    if dict in kinds or list in kinds:
        return True
    texts = {value for value in values if type(value) is str} if str in kinds else ()
    return any(map(_ENCODED.fullmatch, texts))


def without_schema(value: Any, declared: Collection[str], name: str = "", depth: int = 0) -> Any:
    """Decodes the decimals that carry their scale, and refuses what looks like any other."""
    if name in declared or depth > MAX_NESTING:
        return value
    if type(value) is list:
        return [without_schema(item, declared, name, depth + 1) for item in value]
    if type(value) is dict:
        if depth and value.keys() == {"scale", "value"} and type(value["scale"]) is int:
            return _variable_scale_decimal(name, value)
        prefix = name and name + "."
        return {k: without_schema(v, declared, prefix + k, depth + 1) for k, v in value.items()}
    if type(value) is str and _ENCODED.fullmatch(value):
        raise Unusable(
            Reason.BAD_FEATURE,
            f"{quote(name)} looks like a base64 decimal, and no schema gives its scale; set the "
            "connector's decimal.handling.mode to double, or name it in --ignore or --categorical",
        )
    return value
