"""The id of a message that has none of its own, from its record key."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from stream_svm.limits import MAX_ID_LENGTH
from stream_svm.messages import decimals
from stream_svm.messages.embedded import opened
from stream_svm.messages.faults import Unusable
from stream_svm.messages.parsing import Schemas, parse_envelope
from stream_svm.messages.parts import ID, Id

_BINARY = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_EXTENDED_JSON = re.compile(r'\{ *"\$')
_ORDINARY_BYTES = bytes(range(32, 256)).translate(None, b'{"')


def plain_ids(keys: Sequence[Any]) -> list[Id] | None:
    """Every key as text, if all of them are ordinary text."""
    if not all(keys) or b"".join(keys).translate(None, _ORDINARY_BYTES):
        return None
    try:
        return list(map(bytes.decode, keys)) if max(map(len, keys)) <= MAX_ID_LENGTH else None
    except UnicodeDecodeError:
        return None


def key_id(key: bytes, schemas: Schemas | None, subject: str | None = None) -> Id:
    """`schemas` is given only for a key that is framed."""
    id_: Id = ID.checked(_structured(key, schemas, subject) or _text(key), "the record key")
    return id_


def _text(key: bytes) -> str | bytes:
    try:
        return key if _BINARY.search(key) else key.decode()
    except UnicodeDecodeError:
        return key


def _structured(key: bytes, schemas: Schemas | None, subject: str | None) -> str | bytes | None:
    """What a converter put in a key, so that it equals the same id in a message's own field."""
    try:
        if schemas:
            # A binary number can look framed, so an unknown id is not waited for.
            return _flattened(schemas.read(key, subject, wait=False).value)
        if key.startswith((b"{", b'"')):
            return _flattened(parse_envelope(key).value)
    except (Unusable, UnicodeError, RecursionError):
        pass  # It only looked structured. Its bytes still make an id.
    return None


def _flattened(value: Any) -> str | bytes:
    if type(value) is dict and value.keys() == {"schema", "payload"}:
        value = value["payload"]
    if type(value) is dict and len(value) == 1:
        [value] = value.values()
    if type(value) is str and _EXTENDED_JSON.match(value):
        value = opened(value)
    value = decimals.whole(decimals.as_part(value, "the record key"))
    if isinstance(value, str | bytes):
        return value
    return msgspec.json.encode(value, order="sorted").decode()
