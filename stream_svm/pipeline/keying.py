"""Whether records are keyed so that all of an entity's examples reach one shard."""

from collections.abc import Sequence
from typing import Any

from stream_svm.messages.faults import Unusable
from stream_svm.messages.keys import key_id
from stream_svm.messages.layout import lookup
from stream_svm.messages.parsing import frame_of


def find_miskeyed(
    entities: Sequence[str], features: Sequence[Any], keys: Sequence[bytes | None]
) -> list[bool]:
    """For each example, whether it has entity values and its key is none of them."""
    found = []
    for own, key in zip(features, keys, strict=True):
        values = [lookup(own, name) for name in entities] if type(own) is dict else []
        texts = [str(value) for value in values if value is not None]
        found.append(bool(texts) and not (key and _may_be_among(key, texts)))
    return found


def _may_be_among(key: bytes, values: list[str]) -> bool:
    """A binary key cannot be judged, so it passes."""
    if key.decode(errors="replace") in values or frame_of(key):
        return True
    try:
        text = str(key_id(key, None))
    except Unusable:
        return False
    return text in values or text == "0x" + key.hex()
