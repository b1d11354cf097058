"""Protobuf bodies as the plain values that the same data would give in JSON."""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from functools import cache, lru_cache, partial
from importlib import import_module
from io import BytesIO
from typing import Any

import confluent_kafka.schema_registry.protobuf  # noqa: F401 (It loads the types that are built in.)
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import SerializationError
from google.protobuf import descriptor_pool, json_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from stream_svm.errors import Reason
from stream_svm.limits import MAX_FEATURES_PER_EXAMPLE
from stream_svm.messages.decimals import to_number
from stream_svm.messages.faults import Unusable, cause
from stream_svm.messages.parsing import FRAME_BYTES, Parsed
from stream_svm.messages.protoc import compile_text, imports_of
from stream_svm.messages.time_types import DATE, MILLISECONDS, TIME_OF_DAY, TimeType

_INDEX_BYTES = 256
_GOOGLE_FILE = re.compile(r"(google/(?:protobuf|type)/[a-z_]+)\.proto")
_MOST_DAYS = 100_000
_MOST_VALUES = 10 * MAX_FEATURES_PER_EXAMPLE
"""An empty message takes two bytes, and stands for a zero in each of its fields."""
_BODY_ERRORS = (
    DecodeError,
    SerializationError,
    json_format.Error,
    EOFError,
    ValueError,
    LookupError,
    OverflowError,
    AttributeError,
    TypeError,
)
_WRAPPERS = ["Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"]


def _milliseconds(time: Any) -> Any:
    return time.seconds * 1000 + time.nanos // 1_000_000


def _days(day: Any) -> int | None:
    """A date may leave out its year or its day, and then it is no count of days."""
    whole = day.year and day.month and day.day
    return (date(day.year, day.month, day.day) - date(1970, 1, 1)).days if whole else None


def _as_json(message: Any) -> Any:
    return json.loads(json_format.MessageToJson(message, indent=None, sort_keys=True))


_WELL_KNOWN: dict[str, Callable[[Any], Any]] = {
    **{f"google.protobuf.{kind}Value": lambda wrapper: wrapper.value for kind in _WRAPPERS},
    **{f"google.protobuf.{kind}": _as_json for kind in ("Struct", "Value", "ListValue")},
    "google.protobuf.Timestamp": _milliseconds,
    "google.protobuf.Duration": _milliseconds,
    "google.type.Date": _days,
    "google.type.TimeOfDay": lambda t: _milliseconds(t) + (t.hours * 60 + t.minutes) * 60_000,
    "google.type.Decimal": lambda decimal: float(decimal.value or 0),
    "confluent.type.Decimal": lambda decimal: to_number(decimal.value, decimal.scale),
}
_TIME_TYPES = {
    "google.protobuf.Timestamp": MILLISECONDS,
    "google.type.Date": DATE,
    "google.type.TimeOfDay": TIME_OF_DAY,
}


def protobuf_reader(schema: str, references: Mapping[str, str]) -> Callable[[bytes], Parsed]:
    """Reads bodies written with a schema, which may import the files in `references`."""
    pool, files = descriptor_pool.DescriptorPool(), dict[str, Any]()

    def add(name: str, text: str | None) -> Any:
        """Adds a file after those that it imports. Without a text, it is one that is built in."""
        file = _built_in(name) if text is None else _from_base64(text)
        for other in imports_of(text or "") if file is None else file.dependency:
            if other not in files:
                add(other, references.get(other))
        if file is None and text is not None:
            file = compile_text(text, files.values())
        if file is not None:
            file.name, files[name] = name, file
            pool.Add(file)
        return file

    file = add("the schema", schema)

    @lru_cache(maxsize=256)
    def message_type(*indexes: int) -> tuple[Any, Any, Any]:
        """The indexes lead from the file to the message, through those that it is nested in."""
        names, choices = [file.package], file.message_type
        for index in indexes:
            if index not in range(len(choices)):
                raise LookupError(f"the schema has no message {index}")
            names.append(choices[index].name)
            choices = choices[index].nested_type
        found = pool.FindMessageTypeByName(".".join(filter(None, names)))
        lacks_presence = cache(partial(_lacks_presence, found))
        return GetMessageClass(found), cache(partial(_time_type, found)), lacks_presence

    def read(body: bytes) -> Parsed:
        try:
            frame, start = SchemaId("PROTOBUF"), BytesIO(bytes(FRAME_BYTES) + body[:_INDEX_BYTES])
            frame.from_bytes(start)
            kind, time_types, lacks_presence = message_type(*frame.message_indexes or ())
            message = kind.FromString(body[start.tell() - FRAME_BYTES :])
            return Parsed(_Converter().message(message), time_types, lacks_presence)
        except _BODY_ERRORS as error:
            detail = f"the Protobuf body does not fit its schema: {cause(error)}"
            raise Unusable(Reason.MALFORMED, detail) from None

    return read


def _built_in(name: str) -> Any:
    """A registry lists no reference for Google's files, and the client loads only some of them."""
    if google := _GOOGLE_FILE.fullmatch(name):
        with suppress(ImportError):
            import_module(google[1].replace("/", ".") + "_pb2")
    try:
        found = descriptor_pool.Default().FindFileByName(name)
    except KeyError:
        return None  # If it is really imported, the file that does so is refused.
    return FileDescriptorProto.FromString(found.serialized_pb)


def _from_base64(text: str) -> Any:
    """The file descriptor, or None if the schema is in Protobuf's own language."""
    try:
        return FileDescriptorProto.FromString(b64decode(text, validate=True))
    except (ValueError, DecodeError):
        return None


def _field_at(message_type: Any, path: str) -> Any:
    field = None
    for name in path.split("."):
        field = message_type and message_type.fields_by_name.get(name)
        message_type = field and field.message_type
    return None if field is None or field.is_repeated else field


def _lacks_presence(message_type: Any, path: str) -> bool:
    """An enum's schema says what its zero means, and an empty string is read as missing."""
    field = _field_at(message_type, path)
    if field is None or field.has_presence:
        return False
    return field.cpp_type not in (field.CPPTYPE_ENUM, field.CPPTYPE_STRING)


def _time_type(message_type: Any, path: str) -> TimeType | None:
    if (field := _field_at(message_type, path)) is None:
        return None
    name = field.message_type and field.message_type.full_name
    if field.type == field.TYPE_INT32 or name == "google.protobuf.Int32Value":
        return _SecondsOrDays("s", "Z")
    return _TIME_TYPES.get(name)


class _SecondsOrDays(TimeType):
    """Connect's converter writes Debezium's DATE as a bare int32, without the name of its type."""

    def spell(self, value: Any) -> Any:
        if value is not None and abs(value) < _MOST_DAYS:
            detail = (
                f"the time {value} is an int32 that may count days or seconds; on Debezium, set "
                "time.precision.mode=connect, so that the schema says which"
            )
            raise Unusable(Reason.BAD_TIME, detail)
        return value


class _Converter:
    """Protobuf does not send a zero, so a number that cannot be absent is 0 unless it was sent."""

    def __init__(self) -> None:
        self._values = 0

    def message(self, message: Any) -> Any:
        described = message.DESCRIPTOR
        if convert := _WELL_KNOWN.get(described.full_name):
            return convert(message)
        if described.name == "VariableScaleDecimal":
            return to_number(message.value, message.scale)
        self._values += len(described.fields)
        if self._values > _MOST_VALUES:
            raise Unusable(Reason.TOO_MANY_FEATURES, f"it holds over {_MOST_VALUES:,} values")
        members = {}
        for field in described.fields:
            value = getattr(message, field.name)
            if message.HasField(field.name) if field.has_presence else _is_given(value):
                members[field.name] = self._field(field, value)
        return members

    def _field(self, field: Any, value: Any) -> Any:
        if not field.is_repeated:
            return self._item(field, value)
        if isinstance(value, Mapping):
            entry = field.message_type.fields_by_name["value"]
            # A map's order differs between processes, and the order of features counts in sums.
            return {str(key): self._item(entry, value[key]) for key in sorted(value)}
        return [self._item(field, item) for item in value]

    def _item(self, field: Any, value: Any) -> Any:
        if field.message_type:
            return self.message(value)
        if field.enum_type:
            known = field.enum_type.values_by_number.get(value)
            return known.name if known else str(value)
        return value


def _is_given(value: Any) -> bool:
    """An empty string, list or map is how such a field is left out."""
    return isinstance(value, int | float) or len(value) > 0
