"""Debezium's change events: deletions, and the columns that an UPDATE does not hold.

PostgreSQL stores a large value apart from its row (TOAST), and leaves it out of the log when an
UPDATE does not change it. Debezium then writes a placeholder, in the type of the column.
"""

import hashlib
from base64 import b64encode
from collections.abc import Collection
from typing import Any
from uuid import UUID

from stream_svm.messages.layout import Layout, Record, locate, lookup

_TEXT = "__debezium_unavailable_value"
_BYTES = _TEXT.encode()
_UUID = str(UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3))
_SPELLINGS = (_TEXT, b64encode(_BYTES).decode(), _BYTES.hex())
"""For text, and for `bytea` under each `binary.handling.mode` that makes a string of it."""
_SCALARS = frozenset([*_SPELLINGS, _BYTES, f'{{"{_TEXT}":"{_TEXT}"}}'])
_CONTAINERS = (
    *([item] for item in (*_SPELLINGS, _BYTES, _UUID)),
    list(_BYTES),
    {_TEXT: _TEXT},
    [{"key": _TEXT, "value": _TEXT}],
)
"""For arrays of text, bytes, UUIDs and numbers, and for `hstore` as a map or as its entries."""
_IN_JSON = [spelling.encode() for spelling in _SPELLINGS]
_IN_JSON_LISTS = [_UUID.encode(), b"[%d" % _BYTES[0]]


def is_deletion(record: Record) -> bool:
    """Connect's wrapped tombstone, or Debezium's delete, truncate or logical message."""
    event = record.get("payload", record)
    if event is None:
        return "schema" in record
    return (
        type(event) is dict
        and event.get("op") in ("d", "t", "m")
        and ("before" in event or "source" in event)
    )


def may_hold_placeholder(json: bytes) -> bool:
    """Searches the JSON text for a placeholder, which is far cheaper than looking at each value."""
    return any(map(json.__contains__, _IN_JSON)) or (
        b"[" in json and any(map(json.__contains__, _IN_JSON_LISTS))
    )


def clear_placeholders(record: Record, layout: Layout, ignored: Collection[str]) -> list[str]:
    """Sets each placeholder among the features to None. Returns the features that this loses."""
    features = lookup(record, layout.features)
    if _is_placeholder(features) and (place := locate(record, layout.features)):
        place[0][place[1]] = None
        return [layout.features]
    if type(features) is not dict or not layout.may_be_table:
        return []
    columns = [name for name, value in features.items() if _is_placeholder(value)]
    features.update(dict.fromkeys(columns))
    return [name for name in columns if name not in ignored]


def _is_placeholder(value: Any) -> bool:
    kind = type(value)
    if kind is str or kind is bytes:
        return value in _SCALARS
    return (kind is list or kind is dict) and value in _CONTAINERS
