"""Reads any one record, in any format, and says why if it is unusable."""

import logging
from collections.abc import Callable, Collection
from typing import Any

from stream_svm.errors import Reason
from stream_svm.messages import debezium, decimals
from stream_svm.messages.embedded import opened
from stream_svm.messages.faults import Unusable, kind_of, quote
from stream_svm.messages.kept import publishable
from stream_svm.messages.layout import Layout, Record, locate, lookup, remove
from stream_svm.messages.parsing import Parsed, Schemas, frame_of, parse_envelope, parse_json
from stream_svm.options import Fields

logger = logging.getLogger(__name__)

_MOST_WARNINGS = 100
_NO_PRESENCE = (
    "the Protobuf {} in {} is not `optional`, so a NULL cannot be told from 0. Declare it "
    "`optional`; on Connect's converter, set optional.for.nullables=true or "
    "wrapper.for.nullables=true"
)


class RecordReader:
    """`declared` features are never taken for decimals, and `ignored` ones are never missed."""

    def __init__(
        self,
        fields: Fields,
        layout: Layout,
        registry: Schemas | None,
        declared: Collection[str],
        ignored: Collection[str],
    ) -> None:
        self._fields, self._layout, self._registry = fields, layout, registry
        self._declared, self._ignored = declared, ignored
        self._warnings: set[str] = set()
        self.names = [
            "features",
            *(part.name for part, _ in layout.parts),
            *["kept"] * bool(layout.kept),
        ]
        self._parts = [(part, at, f"the {part.name} in {quote(at)}") for part, at in layout.parts]

    def read(self, value: bytes | None, subject: str | None = None) -> dict[str, Any] | None:
        """A value for each of `names`. None for a record that is skipped, such as a deletion."""
        if value is None:
            return None
        layout, (record, time_types, lacks_presence) = self._layout, self._parse(value, subject)
        for path in layout.holders:
            _change(record, path, _opened)
        unavailable = layout.features and debezium.clear_placeholders(record, layout, self._ignored)
        row = {part.name: lookup(record, path) for part, path in layout.parts}
        features = lookup(record, layout.features) if layout.features else None
        held = features if layout.features else row["id"]
        if held is None and row.get("label") is None and debezium.is_deletion(record):
            return None
        for path in layout.deleted:
            if lookup(record, path) in (True, "true"):
                return None
        if lacks_presence:
            self._read_unsent(record, row, lacks_presence)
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
        if unavailable:
            self._warn_of_unavailable(unavailable[0])
            # As an example, this row would take the place of the whole one that waits.
            features = None if self._fields.label_wait else features
            if features is None and row["label"] is None and row.get("weight") != 0:
                return None
        if layout.features:
            _check_features(features, row, layout.features)
        for part, path, words in self._parts:
            if (given := row[part.name]) is not None:
                row[part.name] = part.checked(decimals.as_part(given, path), words)
        if layout.debezium and not frame_of(value) and type(record.get("schema")) is not dict:
            features = decimals.without_schema(features, self._declared)
        row["features"] = features
        return row

    def _read_unsent(
        self, record: Record, row: dict[str, Any], lacks_presence: Callable[[str], bool]
    ) -> None:
        """Protobuf sends neither a NULL nor a zero of a field without presence."""
        fields = self._fields
        if "label" in row and lacks_presence(fields.label):
            # Unless 0 is assumed anyway, the labels that are sent would teach only one class.
            is_safe = (fields.on_timeout or "").lower() in ("0", "false")
            if not is_safe or not (fields.features or row["label"]):
                detail = _NO_PRESENCE.format("label", quote(fields.label))
                self._warn_once(f"Records are dead-lettered: {detail}.")
                raise Unusable(Reason.BAD_SCHEMA, detail)
            row["label"] = row["label"] or None
        if row.get("weight") == 0 and lacks_presence(self._layout.weight):
            if row.get("label") is not None or fields.label_wait:
                detail = _NO_PRESENCE.format("weight", quote(self._layout.weight))
                raise Unusable(Reason.BAD_WEIGHT, detail)
            row["weight"] = None
        if fields.time and lacks_presence(fields.time):
            row["time"] = row["time"] or None
        for path in filter(lacks_presence, self._layout.datetimes):
            _change(record, path, lambda time: time or None)

    def _warn_of_unavailable(self, feature: str) -> None:
        if self._fields.label_wait:
            result = "Such an UPDATE gives only its label, and is skipped if it has none"
        else:
            result = "It is read as missing; with --label-wait, the INSERT's value would be learned"
        self._warn_once(
            f"An UPDATE from Debezium lacks the unchanged value of {quote(feature)}. {result}. "
            "For whole rows, set REPLICA IDENTITY FULL on the table."
        )

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(warning)
            logger.warning("%s", warning)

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
