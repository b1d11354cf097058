"""Numbers that a schema calls times. Without the schema, days would pass for seconds."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stream_svm.limits import MAX_NESTING


class TimeType(NamedTuple):
    """A count of `unit` since 1970, which is a moment if `zone` is "Z", or else a local time."""

    unit: Any
    zone: str = ""

    def spell(self, value: Any) -> Any:
        """A count as ISO 8601. Any other value stays as it is."""
        if type(value) is not int or abs(value) >= 2**63:
            return value
        if not self.unit:
            return f"{value} since midnight"
        return f"{np.datetime64(value, self.unit)}{self.zone}"


TimeTypes = Callable[[str], TimeType | None]
"""The type that one schema gives to the value at a dotted path."""

DATE, MILLISECONDS, TIME_OF_DAY = TimeType("D"), TimeType("ms", "Z"), TimeType("")
_BY_NAME = {
    "date": DATE,
    "timestamp-millis": MILLISECONDS,
    "timestamp-micros": TimeType("us", "Z"),
    "timestamp-nanos": TimeType("ns", "Z"),
    "local-timestamp-millis": TimeType("ms"),
    "local-timestamp-micros": TimeType("us"),
    "local-timestamp-nanos": TimeType("ns"),
    "time-millis": TIME_OF_DAY,
    "time-micros": TIME_OF_DAY,
    "org.apache.kafka.connect.data.Date": DATE,
    "org.apache.kafka.connect.data.Timestamp": MILLISECONDS,
    "org.apache.kafka.connect.data.Time": TIME_OF_DAY,
    "io.debezium.time.Date": DATE,
    "io.debezium.time.Timestamp": TimeType("ms"),
    "io.debezium.time.MicroTimestamp": TimeType("us"),
    "io.debezium.time.NanoTimestamp": TimeType("ns"),
    "io.debezium.time.Time": TIME_OF_DAY,
    "io.debezium.time.MicroTime": TIME_OF_DAY,
    "io.debezium.time.NanoTime": TIME_OF_DAY,
}


def untyped(_path: str) -> None:
    """The time types of a value that has no schema."""


def named_time_type(schema: dict[str, Any], *keys: str) -> TimeType | None:
    """The time type that the first of these keys names."""
    names = (schema.get(key) for key in keys)
    return next((_BY_NAME[n] for n in names if type(n) is str and n in _BY_NAME), None)


def rest_of(path: str, name: str) -> str | None:
    """What is left of a path below the member of that name, or None if it leads elsewhere."""
    return path[len(name) + 1 :] if f"{path}.".startswith(f"{name}.") else None


def connect_time_type(schema: Any, path: str, depth: int = 0) -> TimeType | None:
    """The type at a path in a Connect schema, or in its JSON Schema form."""
    if type(schema) is not dict or depth > MAX_NESTING:
        return None
    if not path and (found := named_time_type(schema, "name", "title")):
        return found
    below = [(branch, path) for branch in listed(schema.get("oneOf"))]
    below += [(m, rest) for key, m in members(schema) if (rest := rest_of(path, key)) is not None]
    return next(filter(None, (connect_time_type(*pair, depth + 1) for pair in below)), None)


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def members(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The name and schema of each member of a Connect struct, or of a JSON Schema's object."""
    if type(properties := schema.get("properties")) is dict:
        return iter(properties.items())
    fields = listed(schema.get("fields"))
    return ((str(field.get("field")), field) for field in fields if type(field) is dict)
