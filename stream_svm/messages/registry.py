"""Values framed for Confluent Schema Registry, each read with the schema that wrote it."""

import json
import logging
import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any, TypeVar
from urllib.parse import unquote
from uuid import UUID

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from fastavro.schema import SchemaParseException

from stream_svm.errors import BadUsage, Fatal, MissingExtra, Reason, Unavailable
from stream_svm.extras import require
from stream_svm.messages import decimals
from stream_svm.messages.avro import avro_reader
from stream_svm.messages.faults import Unusable, cause
from stream_svm.messages.parsing import FRAME_BYTES, Parsed, frame_of, parse_json
from stream_svm.messages.time_types import connect_time_type

logger = logging.getLogger(__name__)

T = TypeVar("T")
Reader = Callable[[bytes], Parsed]
Key = tuple[bytes, str | None]
"""A frame, and the subject under which it was met. An id is unique only within a context."""
_References = dict[tuple[str, str, int], Schema]
"""By name, subject and version."""

LAG_SECONDS = 15
"""How long an unknown id holds up the input: a registry's node may lag behind a new schema."""
_MOST_VAIN_WAITS, _VAIN_WAITS_SECONDS = 3, 600
"""Junk can look like endless ids. After this many fruitless waits in that time, none begins."""
REFUSAL_SECONDS = 5
"""How long an unusable schema id is remembered: it may yet be registered."""
_MOST_REMEMBERED = 10_000
_DEFAULTS = {"timeout": "3", "max.retries": "0"}
_NUMBERS = ("timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms", "cache.capacity")
_SCHEMA_ERRORS = (ValueError, LookupError, TypeError, RecursionError, SchemaParseException)
_NO_ROUTE = (400, 404, 405)
_CONTEXT = re.compile(r":\.[^:]*:")
_URL = re.compile(r"\s*(https?://)(?:(.*)@)?([^@\s]+)\s*")


class _Unknown(LookupError):
    """The registry says that it does not have a schema."""


class Registry:
    """Fetches each schema once, when a record first needs it."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        try:
            self._config = config = _configuration(url, settings)
            self._client = SchemaRegistryClient(config)
        except (ValueError, TypeError) as error:
            raise BadUsage(f"bad schema registry settings: {error}") from None
        except OSError as error:
            raise Fatal(f"cannot load the schema registry's ssl.* files: {error}") from None
        self._name = f"the schema registry at {config['url']}"
        self._readers: dict[Key, Reader] = {}
        self._refusals: dict[Key, tuple[float, str]] = {}
        self._waiting_until: dict[Key, float] = {}
        self._vain_waits: deque[float] = deque(maxlen=_MOST_VAIN_WAITS)
        """When the latest waits for a schema that never came ended."""

    def read(self, framed: bytes, subject: str | None = None, wait: bool = True) -> Parsed:
        """The registry takes the id from the context that has this `subject`."""
        frame = frame_of(framed)
        reader = self._readers.get((frame, subject)) or self._load((frame, subject), wait)
        return reader(framed[len(frame) :])

    def _load(self, key: Key, wait: bool) -> Reader:
        until, why = self._refusals.get(key, (0.0, ""))
        if time.monotonic() >= until:
            schema_id = _id_in(key[0])
            try:
                reader = self._readers[key] = self._reader(schema_id, key[1])
            except _SCHEMA_ERRORS as error:
                why = f"cannot use schema {schema_id}: {cause(error)}"
                is_new = key not in self._refusals
                if isinstance(error, _Unknown) and wait and is_new and self._may_lag(key):
                    raise Unavailable(
                        f"{self._name} does not have schema {schema_id}, or one that it refers "
                        f"to; asking again for up to {LAG_SECONDS} s"
                    ) from None
            else:
                self._waiting_until.pop(key, None)
                return reader
            if len(self._refusals) >= _MOST_REMEMBERED:
                self._refusals.clear()
                self._waiting_until.clear()
            self._refusals[key] = time.monotonic() + REFUSAL_SECONDS, why
        raise Unusable(Reason.BAD_SCHEMA, why)

    def _may_lag(self, key: Key) -> bool:
        """Whether it is too early to believe that the registry lacks the schema."""
        now = time.monotonic()
        if key not in self._waiting_until:
            recent = sum(now < ended + _VAIN_WAITS_SECONDS for ended in self._vain_waits.copy())
            if recent >= _MOST_VAIN_WAITS:
                return False
        if now < self._waiting_until.setdefault(key, now + LAG_SECONDS):
            return True
        self._waiting_until.pop(key, None)
        self._vain_waits.append(now)
        return False

    def _reader(self, schema_id: int | UUID, subject: str | None) -> Reader:
        try:
            schema = self._schema(schema_id, subject)
        except LookupError:
            if subject is None or isinstance(schema_id, UUID):
                raise
            return self._reader(schema_id, None)  # The subjects may be named after the records.
        match schema.schema_type or "AVRO":
            case "AVRO":
                references = self._references(schema, self._context(schema_id, subject, schema), {})
                return avro_reader(_document(schema), list(map(_document, references.values())))
            case "JSON":
                return _json_reader(_document(schema))
            case "PROTOBUF":
                make, context = _protobuf_reader(), self._context(schema_id, subject, schema)
                schema = self._schema(schema_id, subject, "serialized")
                imports = self._references(schema, context, {}, "serialized")
                texts = {key[0]: found.schema_str or "" for key, found in imports.items()}
                return make(schema.schema_str or "", texts)
            case other:
                raise ValueError(f"it is {other}, not Avro, JSON Schema or Protobuf")

    def _schema(
        self, schema_id: int | UUID, subject: str | None, form: str | None = None
    ) -> Schema:
        client = self._second_client if form else self._client
        if isinstance(schema_id, UUID):
            return self._ask(partial(client.get_schema_by_guid, str(schema_id), form), "it", True)
        if schema_id <= 0:
            raise LookupError("no registry gives out that id")
        return self._ask(partial(client.get_schema, schema_id, subject, form), "it")

    @cached_property
    def _second_client(self) -> SchemaRegistryClient:
        """For Protobuf's serialized form. A client remembers a schema in the first form it got."""
        return SchemaRegistryClient(self._config)

    def _context(self, schema_id: int | UUID, subject: str | None, schema: Schema) -> str:
        """The prefix, such as ":.eu:", of the subjects that the schema's references mean."""
        if not (schema.references and subject) or isinstance(schema_id, UUID):
            return ""
        try:
            uses = self._ask(
                partial(self._client.get_schema_versions, schema_id, subject), "it", True
            )
        except LookupError:
            return ""
        return next((_context_of(use.subject or "") for use in uses), "")

    def _references(
        self, schema: Schema, context: str, found: _References, form: str | None = None
    ) -> _References:
        client = self._second_client if form else self._client
        for reference in schema.references or ():
            subject, version = reference.subject or "", reference.version or 0
            subject = subject if _context_of(subject) else context + subject
            if (key := (reference.name or "", subject, version)) not in found:
                fetch = partial(client.get_version, subject, version, deleted=True, fmt=form)
                found[key] = self._ask(fetch, f"its reference {reference.name}").schema
                self._references(found[key], _context_of(subject), found, form)
        return found

    def _ask(self, request: Callable[[], T], subject: str | None, optional: bool = False) -> T:
        """Only the registry's own word that it has no such schema counts against a record.

        With ACLs, Redpanda answers 403 for an id that does not exist. Credentials that can list a
        subject are good, so then the 403 is about the `subject` of this request. Likewise, a
        registry that lists its subjects may lack the route of an `optional` request.
        """
        try:
            return request()
        except SchemaRegistryError as error:
            status = error.http_status_code
            if subject and status == 404 and error.error_code in range(40401, 40500):
                raise _Unknown(f"the registry does not have {subject}") from None
            if subject and status == 403 and self._ask(self._client.get_subjects, None):
                raise _Unknown(
                    f"the registry does not have {subject}, or no ACL allows reading it"
                ) from None
            if optional and status in _NO_ROUTE:
                self._ask(self._client.get_subjects, None)
                raise LookupError(f"the registry cannot look {subject} up") from None
            if status in (401, 403):
                raise Fatal(
                    f"{self._name} refused access (HTTP {status}); check the credentials in its "
                    "URL or in --schema-registry-config, and their ACLs"
                ) from None
            raise Unavailable(f"{self._name} answered HTTP {status}") from None
        except Exception as error:
            # The client passes on whatever its HTTP library raises, and that may quote a header.
            kind = type(error).__name__
            why = cause(error) if kind == "ConnectError" else kind
            raise Unavailable(f"{self._name} gave no usable answer: {why}") from None


def _json_reader(schema: Any) -> Reader:
    fix, time_types = decimals.plan(schema), cache(partial(connect_time_type, schema))
    return lambda body: Parsed(fix(parse_json(body)) if fix else parse_json(body), time_types)


def _protobuf_reader() -> Callable[[str, Mapping[str, str]], Reader]:
    """A missing extra makes dead letters, as one stray record must not stop the daemon."""
    try:
        for module in ("google.protobuf", "google.type", "grpc_tools"):
            require(module, "protobuf", "Protobuf")
    except MissingExtra as error:
        logger.warning("%s", error)
        raise LookupError(str(error)) from None
    from stream_svm.messages.protobuf import protobuf_reader

    return protobuf_reader


def _context_of(subject: str) -> str:
    return found[0] if (found := _CONTEXT.match(subject)) else ""


def _id_in(frame: bytes) -> int | UUID:
    if len(frame) == FRAME_BYTES:
        return int.from_bytes(frame[1:], "big", signed=True)
    return UUID(bytes=frame[1:])


def _document(schema: Schema) -> Any:
    return json.loads(schema.schema_str or "")


def _configuration(url: str, settings: Mapping[str, str]) -> dict[str, Any]:
    """The client's settings. Credentials leave the URL, which the HTTP library logs."""
    config: dict[str, Any] = _DEFAULTS | dict(settings)
    # Java's client needs this setting, and this one refuses it.
    config.pop("basic.auth.credentials.source", None)
    addresses = []
    for item in re.split(r",(?=\s*https?://)", url):
        if not (parts := _URL.fullmatch(item)):
            raise ValueError("--schema-registry must be a URL that starts with http:// or https://")
        addresses.append(parts[1] + parts[3])
        if parts[2]:
            config.setdefault("basic.auth.user.info", unquote(parts[2]))
    if "bearer.auth.token" in config:
        config.setdefault("bearer.auth.credentials.source", "STATIC_TOKEN")
        config.setdefault("bearer.auth.logical.cluster", "")
    for key in config.keys() & _NUMBERS:
        if not re.fullmatch(r"\d+(\.\d+)?", config[key]):
            raise ValueError(f"{key} must be a number")
        config[key] = float(config[key])
    return config | {"url": ",".join(addresses)}
