"""JSON inside a string: MongoDB's documents from Debezium, JSON columns and outbox payloads."""

from typing import Any

from stream_svm.limits import MAX_NESTING
from stream_svm.messages.faults import Unusable
from stream_svm.messages.parsing import parse_json

_EXTENDED: dict[str, Any] = {
    "$oid": str,
    "$uuid": str,
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": float,
    "$numberDecimal": float,
    "$date": lambda time: time,
}
"""MongoDB's Extended JSON puts these values in an object of one key."""


def opened(text: str) -> Any:
    """The object or list that the text spells, or else the text."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        value = parse_json(text.encode(errors="surrogatepass"))
    except Unusable:
        return text
    return _unwrapped(value, 0) if '"$' in text else value


def _unwrapped(value: Any, depth: int) -> Any:
    if depth > MAX_NESTING or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_unwrapped(item, depth + 1) for item in value]
    value = {key: _unwrapped(item, depth + 1) for key, item in value.items()}
    if len(value) == 1 and (key := next(iter(value))) in _EXTENDED:
        try:
            return _EXTENDED[key](value[key])
        except (ValueError, TypeError, OverflowError):
            pass  # It only looked like Extended JSON.
    return value
