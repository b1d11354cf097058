"""The standard messages that a table's rows become."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import msgspec

from stream_svm.options import Fields


class Example(msgspec.Struct, omit_defaults=True, gc=False):
    id: Any = None
    features: Any = None
    label: Any = None
    weight: Any = None
    time: Any = None
    kept: dict[str, Any] | None = None


def standard_fields(fields: Fields) -> Fields:
    """How to decode the messages made from a table that has these fields."""
    return Fields(
        features="features" if fields.features else "",
        time="time" if fields.time else "",
        timezone=fields.timezone,
        keep=fields.keep,
        kept_under="kept.",
        label_value=fields.label_value,
        label_weight=fields.label_weight,
    )


def objects(columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """One object for each row. With no columns, they are empty and never end."""
    rows = zip(*columns.values(), strict=True) if columns else repeat(())
    return map(dict, map(zip, repeat(list(columns)), rows))


def encoded(examples: list[Example]) -> list[bytes]:
    return msgspec.json.Encoder().encode_lines(examples).splitlines()
