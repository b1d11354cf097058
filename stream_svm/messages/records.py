"""Reads any one record, in any format, and says why if it is unusable."""

from collections.abc import Callable, Collection
from typing import Any

from stream_svm.errors import Reason
from stream_svm.messages import decimals
from stream_svm.messages.embedded import opened
from stream_svm.messages.faults import Unusable, kind_of, quote
from stream_svm.messages.kept import publishable
from stream_svm.messages.layout import Layout, Record, locate, lookup, remove
from stream_svm.messages.parsing import Parsed, Schemas, frame_of, parse_envelope, parse_json


class RecordReader:
    """`declared` names the features that are never taken for decimals."""

    def __init__(self, layout: Layout, registry: Schemas | None, declared: Collection[str]) -> None:
        self._layout, self._registry, self._declared = layout, registry, declared
        self.names = [
            "features",
            *(part.name for part, _ in layout.parts),
            *["kept"] * bool(layout.kept),
        ]
        self._parts = [(part, at, f"the {part.name} in {quote(at)}") for part, at in layout.parts]

    def read(self, value: bytes | None, subject: str | None = None) -> dict[str, Any] | None:
        """A value for each of `names`. None for a tombstone or a deletion."""
        if value is None:
            return None
        layout, (record, time_types) = self._layout, self._parse(value, subject)
        for path in layout.holders:
            _change(record, path, _opened)
        row = {part.name: lookup(record, path) for part, path in layout.parts}
        features = lookup(record, layout.features) if layout.features else None
        held = features if layout.features else row["id"]
        if held is None and row.get("label") is None and _is_deletion(record):
            return None
        for path in layout.deleted:
            if lookup(record, path) in (True, "true"):
                return None
        if layout.kept:
            row["kept"] = publishable({name: lookup(record, p) for name, p in layout.kept.items()})
        if layout.time and (time_type := time_types(layout.time)):
            row["time"] = time_type.spell(row["time"])
        for path in layout.datetimes:
            if time_type := time_types(path):
                _change(record, path, time_type.spell)
        if layout.taken and type(features) is dict:
            for path in layout.taken + layout.deleted:
                remove(record, path, layout.features)
            features = features or None
        if layout.features:
            _check_features(features, row, layout.features)
        for part, path, words in self._parts:
            if (given := row[part.name]) is not None:
                row[part.name] = part.checked(decimals.as_part(given, path), words)
        if layout.debezium and not frame_of(value) and type(record.get("schema")) is not dict:
            features = decimals.without_schema(features, self._declared)
        row["features"] = features
        return row

    def _parse(self, value: bytes, subject: str | None) -> Parsed:
        if not frame_of(value):
            parsed = parse_envelope(value) if self._layout.connect else Parsed(parse_json(value))
        elif self._registry:
            parsed = self._registry.read(value, subject)
        else:
            raise Unusable(
                Reason.BAD_SCHEMA,
                "the value is framed for a schema registry; set --schema-registry",
            )
        if type(parsed.value) is not dict:
            raise Unusable(Reason.MALFORMED, f"the value is {kind_of(parsed.value)}, not an object")
        return parsed


def _change(record: Record, path: str, change: Callable[[Any], Any]) -> None:
    if place := locate(record, path):
        holder, key = place
        holder[key] = change(holder[key])


def _opened(value: Any) -> Any:
    return opened(value) if type(value) is str else value


def _check_features(features: object, row: dict[str, Any], path: str) -> None:
    if features is None and row["label"] is None and row.get("weight") != 0:
        raise Unusable(
            Reason.NO_FEATURES,
            f"no features in {quote(path)} and no label; if they are elsewhere, "
            "set --features-field ('.' for a flat record)",
        )
    if not isinstance(features, dict | list | None):
        raise Unusable(
            Reason.BAD_FEATURE,
            f"{quote(path)} is {kind_of(features)}, "
            "but features are an object or a list of numbers",
        )


def _is_deletion(record: Record) -> bool:
    """Connect's wrapped tombstone, or Debezium's delete, truncate or logical message."""
    event = record.get("payload", record)
    if event is None:
        return "schema" in record
    return (
        type(event) is dict
        and event.get("op") in ("d", "t", "m")
        and ("before" in event or "source" in event)
    )
