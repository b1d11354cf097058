"""The values that `--keep` copies to a prediction, made fit for JSON."""

import math
from itertools import chain
from typing import Any

import msgspec

from stream_svm.errors import Reason
from stream_svm.limits import MAX_KEPT_BYTES, MAX_NESTING
from stream_svm.messages.faults import Unusable

_PLAIN = {str, int, bool, type(None)}


def are_publishable(column: list[dict[str, Any]]) -> bool:
    """Whether a glance shows that `publishable` would leave every one of these as it is."""
    kinds = set(map(type, chain.from_iterable(map(dict.values, column))))
    return kinds <= _PLAIN and len(msgspec.json.encode(column)) <= MAX_KEPT_BYTES


def publishable(kept: dict[str, Any]) -> dict[str, Any]:
    """NaN and infinity become null, bytes hexadecimal, and half a surrogate pair a "?"."""
    plain: dict[str, Any] = _plain(kept, 0)
    if (size := len(msgspec.json.encode(plain))) > MAX_KEPT_BYTES:
        detail = f"the fields to --keep take {size:,} bytes; the limit is {MAX_KEPT_BYTES:,}"
        raise Unusable(Reason.TOO_LARGE, detail)
    return plain


def _plain(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else value.encode(errors="replace").decode()
    if kind is float:
        return value if math.isfinite(value) else None
    if kind is not dict and kind is not list:
        return "0x" + value.hex() if kind is bytes else value
    if depth > MAX_NESTING:
        detail = f"a field to --keep is nested more than {MAX_NESTING} levels deep"
        raise Unusable(Reason.TOO_DEEP, detail)
    if kind is list:
        return [_plain(item, depth + 1) for item in value]
    return {_plain(key, depth): _plain(item, depth + 1) for key, item in value.items()}
