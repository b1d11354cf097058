"""From the bytes of one value or key to plain Python values, whatever wrote them."""

import json
from functools import lru_cache
from typing import Any, Protocol

import msgspec

from stream_svm.errors import Reason
from stream_svm.limits import MAX_NESTING
from stream_svm.messages import decimals
from stream_svm.messages.faults import Unusable, cause

FRAME_BYTES = 5
"""A registry's frame is a zero byte and a four-byte schema id."""

TOO_DEEP = f"the value is nested more than {MAX_NESTING} levels deep"
_LONGEST_CACHED_SCHEMA = 256 * 1024
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Schemas(Protocol):
    def read(self, framed: bytes) -> Any:
        """Decodes a framed value by its schema. Raises Unusable, Unavailable or Fatal."""


def is_framed(data: bytes) -> bool:
    return len(data) >= FRAME_BYTES and data[0] == 0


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


def parse_envelope(data: bytes) -> Any:
    """JSON that may be Connect's `schema` and `payload`, with the payload's decimals decoded.

    The schema is most of the message and seldom changes, so it is parsed once, and left empty.
    """
    try:
        members = _members(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        record = parse_json(data)
        fix = decimals.plan(record.get("schema")) if type(record) is dict else None
    else:
        schema = bytes(members.pop("schema", b""))
        record = {key: parse_json(bytes(raw)) for key, raw in members.items()}
        if schema:
            record["schema"] = {} if schema.startswith(b"{") else None
        fix = plan_for(schema or b"null")
    if fix and "payload" in record:
        record["payload"] = fix(record["payload"])
    return record


def plan_for(schema: bytes) -> decimals.Fix | None:
    """The fix for the decimals of a Connect schema, given as JSON."""
    return _plan(schema) if len(schema) <= _LONGEST_CACHED_SCHEMA else _plan.__wrapped__(schema)


@lru_cache(maxsize=64)
def _plan(schema: bytes) -> decimals.Fix | None:
    return decimals.plan(parse_json(schema))
