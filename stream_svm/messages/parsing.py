"""From the bytes of one value or key to plain Python values, whatever wrote them."""

import json
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, Protocol, Self

import msgspec

from stream_svm.errors import Reason
from stream_svm.limits import MAX_NESTING
from stream_svm.messages import decimals
from stream_svm.messages.faults import Unusable, cause
from stream_svm.messages.time_types import TimeTypes, connect_time_type, untyped

FRAME_BYTES = 5
_FRAME_BYTES = {b"\0": FRAME_BYTES, b"\1": 17}
"""A registry's frame is a zero byte and a four-byte schema id, or a one and a GUID."""

TOO_DEEP = f"the value is nested more than {MAX_NESTING} levels deep"
_LONGEST_CACHED_SCHEMA = 256 * 1024
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Parsed(NamedTuple):
    value: Any
    time_types: TimeTypes = untyped
    lacks_presence: Callable[[str], bool] | None = None
    """In Protobuf: whether the field at a path reads as 0 or false when it was not sent."""


class Schemas(Protocol):
    def read(self, framed: bytes, subject: str | None = None, wait: bool = True) -> Parsed:
        """Decodes a framed value by its schema. Raises Unusable, Unavailable or Fatal.

        With `wait`, a schema that the registry does not have is Unavailable for a while.
        """


class ConnectSchema(NamedTuple):
    """What a Connect schema says of its envelope."""

    fix: decimals.Fix | None
    """For the payload."""
    time_types: TimeTypes

    @classmethod
    def of(cls, schema: Any) -> Self:
        envelope = {"properties": {"payload": schema}}
        return cls(decimals.plan(schema), cache(partial(connect_time_type, envelope)))


def frame_of(data: bytes) -> bytes:
    """The frame that the data start with, or nothing."""
    size = _FRAME_BYTES.get(data[:1], 0)
    return data[:size] if len(data) >= size else b""


def parse_json(data: bytes) -> Any:
    """JSON, and the NaN and Infinity that Python's own encoder adds to it."""
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            return json.loads(data.decode("utf-8-sig"))
    except RecursionError:
        raise Unusable(Reason.TOO_DEEP, TOO_DEEP) from None
    except UnicodeDecodeError:
        raise Unusable(Reason.MALFORMED, "not JSON: the bytes are not UTF-8 text") from None
    except ValueError as error:
        why = cause(error) if data.strip() else "the value is empty"
        raise Unusable(Reason.MALFORMED, f"not JSON: {why}") from None


def parse_envelope(data: bytes) -> Parsed:
    """JSON that may be Connect's `schema` and `payload`, with the payload's decimals decoded.

    The schema is most of the message and seldom changes, so it is parsed once, and left empty.
    """
    try:
        members = _members(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        record = parse_json(data)
        fix, time_types = ConnectSchema.of(record.get("schema") if type(record) is dict else None)
    else:
        schema = bytes(members.pop("schema", b""))
        record = {key: parse_json(bytes(raw)) for key, raw in members.items()}
        if schema:
            record["schema"] = {} if schema.startswith(b"{") else None
        fix, time_types = connect_schema(schema or b"null")
    if fix and "payload" in record:
        record["payload"] = fix(record["payload"])
    return Parsed(record, time_types)


def connect_schema(data: bytes, parse: Callable[[bytes], Any] = parse_json) -> ConnectSchema:
    return (_cached if len(data) <= _LONGEST_CACHED_SCHEMA else _cached.__wrapped__)(data, parse)


@lru_cache(maxsize=64)
def _cached(data: bytes, parse: Callable[[bytes], Any]) -> ConnectSchema:
    return ConnectSchema.of(parse(data))
