"""The rules for the parts of a message, stated once.

A part's row gives both the type that msgspec checks as it parses, and the words for a value that
does not fit. Its name is that of its path in `Fields`.
"""

import re
import sys
from functools import reduce
from operator import or_
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from stream_svm.errors import Reason
from stream_svm.limits import MAX_ID_LENGTH, MAX_LABEL_LENGTH, MAX_WEIGHT
from stream_svm.messages.decimals import whole
from stream_svm.messages.faults import Unusable, kind_of

Id = str | int | None


class Bounds(NamedTuple):
    """Of a number, or of the length of a string."""

    low: Any
    high: Any
    refusal: str = "has {size:,} characters; the limit is {high:,}"


class Part(NamedTuple):
    name: str
    reason: Reason
    accepts: dict[type, Bounds | None]
    refusal: str
    """What follows "is a list," for a value of any other type."""

    def annotation(self) -> Any:
        kinds: list[Any] = []
        for kind, bounds in self.accepts.items():
            low, high = ("min_length", "max_length") if kind is str else ("ge", "le")
            meta = Meta(**{low: bounds.low, high: bounds.high}) if bounds else Meta()
            kinds.append(Annotated[kind, meta])
        return reduce(or_, kinds) | None

    def checked(self, value: Any, subject: str) -> Any:
        """The value, if it fits. `subject` starts the words that refuse it."""
        value = whole(value) if self is ID else value
        if self is ID and (type(value) is bytes or (type(value) is int and value not in _INT64)):
            # JSON holds no bytes, and MessagePack no such integer.
            value = "0x" + value.hex() if type(value) is bytes else str(value)
        kind = float if type(value) is int and int not in self.accepts else type(value)
        size = len(value) if kind is str else value
        if kind not in self.accepts:
            what = "a floating-point number" if kind is float else kind_of(value)
            problem = f"is {what}, {self.refusal}"
        elif (bounds := self.accepts[kind]) and not bounds.low <= size <= bounds.high:
            problem = bounds.refusal.format(size=size, high=bounds.high)
        elif kind is str and not value.isascii() and _SURROGATE.search(value):
            problem = "has half of a surrogate pair"
        else:
            return kind(value)
        raise Unusable(self.reason, f"{subject} {problem}")


_SURROGATE = re.compile("[\ud800-\udfff]")
_INT64 = range(-(2**63), 2**63)
_INTEGER = Bounds(_INT64[0], _INT64[-1], "does not fit in 64 bits")
_FINITE = Bounds(-sys.float_info.max, sys.float_info.max, "is not a finite number")

ID = Part(
    "id",
    Reason.BAD_ID,
    {int: _INTEGER, str: Bounds(0, MAX_ID_LENGTH)},
    "not a string or an integer",
)
LABEL = Part(
    "label",
    Reason.LABEL_NOT_IN_CLASSES,
    {bool: None, int: _INTEGER, float: _FINITE, str: Bounds(0, MAX_LABEL_LENGTH)},
    "which cannot be one of the --classes",
)
WEIGHT = Part(
    "weight",
    Reason.BAD_WEIGHT,
    {float: Bounds(0, MAX_WEIGHT, "is not a number from 0 to {high:,.0f} (see --weight-field)")},
    "not a number (see --weight-field)",
)
TIME = Part(
    "time",
    Reason.BAD_TIME,
    dict.fromkeys([int, float, str, dict, list]),
    "not ISO 8601 text or a number since 1970",
)
PARTS = (ID, LABEL, WEIGHT, TIME)
"""A record is refused for the first of these that does not fit."""
