"""Cuts a list posted to `/predict` into messages, which are then decoded as on the topic."""

import re

import msgspec
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from stream_svm.limits import MAX_MESSAGE_BYTES

MAX_BODY_BYTES = MAX_MESSAGE_BYTES
MAX_EXAMPLES = 1000
MAX_EXPLAINED_LIST_BYTES = 256 * 1024
"""Naming a feature costs far more than scoring it, and learning waits for both."""

_OPENS_LIST = re.compile(rb"\s*\[")
_NOT_STRICT_JSON = re.compile(rb"NaN|Infinity|(?<=\\u)[dD]")


def is_list(body: bytes) -> bool:
    return _OPENS_LIST.match(body) is not None


def split(body: bytes) -> list[bytes]:
    """The items of a JSON list, byte for byte.

    Python writes NaN, Infinity and half surrogate pairs, which the topic takes but strict JSON
    does not. So the cuts are found in a copy where digits stand in their place.
    """
    strict = _NOT_STRICT_JSON.sub(lambda found: b"1" * len(found[0]), body)
    items = _raw_items(strict)
    if len(items) > MAX_EXAMPLES:
        raise RequestEntityTooLarge(
            f"the list has {len(items):,} examples, and the limit is {MAX_EXAMPLES:,}"
        )
    messages = []
    end = strict.index(b"[") + 1
    for item in items:
        start = strict.index(item, end)
        end = start + len(item)
        messages.append(body[start:end])
    return messages


def _raw_items(body: bytes) -> list[msgspec.Raw]:
    try:
        return msgspec.json.decode(body, type=list[msgspec.Raw])
    except msgspec.DecodeError as error:
        raise BadRequest(str(error)) from None
    except RecursionError:
        raise BadRequest("the list is nested too deeply") from None
