"""Warns of a feature whose values are all base64: Connect's decimals, sent without their schema.

No one value can tell, as `WiFi` and `SaaS` are base64 too. So the values of a field are judged
together. That verdict depends on what a process has seen, and so it never changes an outcome.
"""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from stream_svm.limits import MAX_NESTING
from stream_svm.messages.faults import quote

logger = logging.getLogger(__name__)

_FIRST_BYTES = 128 * 1024
_SAMPLE_BYTES = 256 * 1024
"""After the first bytes of a stream, one message is looked at in this many."""
_MOST_FIELDS = 1000
_ENOUGH_VALUES = 30
_HOLD_TEXT = {str, dict, list}

_BASE64 = re.compile(
    r"(?:[A-Za-z0-9+/]{4}){0,4}"  # Up to 15 bytes: more would take in UUIDs and hashes.
    r"(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)"
).fullmatch
_WORD_OR_CODE = re.compile(r"[A-Z0-9]+|[a-z0-9]+|(?:[A-Z][a-z]+)+[0-9]*").fullmatch


class Base64Watch:
    """`declared` names the features that the user has given a type, or left out."""

    def __init__(self, declared: Collection[str]) -> None:
        self._settled = set(declared)
        self._values: dict[str, set[str]] = {}
        self._bytes = 0

    def observe(self, features: Sequence[Any], size: int) -> None:
        """Looks at some of a batch's features. `size` is that of its messages, in bytes."""
        before, self._bytes = self._bytes, self._bytes + size
        if before >= _FIRST_BYTES:
            if before // _SAMPLE_BYTES == self._bytes // _SAMPLE_BYTES:
                return
            features = features[:1]
        seen: dict[str, set[str]] = {}
        for row in features:
            plain = msgspec.msgpack.decode(row) if type(row) is bytes else row
            for name, text in self._strings(plain, "", 0):
                seen.setdefault(name, set()).add(text)
        for name, texts in seen.items():
            if name in self._values or len(self._values) < _MOST_FIELDS:
                self._judge(name, texts)

    def _strings(self, value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
        if name in self._settled or depth > MAX_NESTING:
            return
        if type(value) is str and value:
            yield name, value
        elif type(value) is dict:
            for key, item in value.items():
                if type(item) in _HOLD_TEXT:
                    yield from self._strings(item, f"{name}.{key}" if name else key, depth + 1)
        elif type(value) is list and value:
            yield from self._strings(value[0], name, depth + 1)

    def _judge(self, name: str, texts: set[str]) -> None:
        """Padding gives base64 away. Without it, many values are needed, and few like words."""
        texts |= self._values.setdefault(name, set())
        if all(map(_BASE64, texts)):
            padded = any(text.endswith("=") for text in texts)
            if not padded and len(texts) < _ENOUGH_VALUES:
                self._values[name] = texts
                return
            if padded or 2 * sum(map(bool, map(_WORD_OR_CODE, texts))) < len(texts):
                logger.warning(
                    "Feature %s holds base64 such as %s, which is learned as categories. If these "
                    "are decimals, set decimal.handling.mode=double on Debezium, "
                    "numeric.mapping=best_fit on the JDBC connector or decimal.format=NUMERIC on "
                    "the converter, or turn schemas on. If not, name it in --categorical or "
                    "--ignore.",
                    quote(name),
                    quote(min(texts)),
                )
        self._settled.add(name)
