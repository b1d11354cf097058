"""Values framed for Confluent Schema Registry, each read with the schema that wrote it."""

import json
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from fastavro.schema import SchemaParseException

from stream_svm.errors import BadUsage, Fatal, Reason, Unavailable
from stream_svm.messages import decimals
from stream_svm.messages.avro import avro_reader
from stream_svm.messages.faults import Unusable, cause
from stream_svm.messages.parsing import FRAME_BYTES, parse_json

T = TypeVar("T")
Reader = Callable[[bytes], Any]

REFUSAL_SECONDS = 30
"""How long an unusable schema id is remembered: it may yet be registered."""
_MOST_REMEMBERED = 10_000
_DEFAULTS = {"timeout": "3", "max.retries": "0"}
_NUMBERS = ("timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms", "cache.capacity")
_SCHEMA_ERRORS = (ValueError, LookupError, TypeError, RecursionError, SchemaParseException)
_URL = re.compile(r"\s*(https?://)(?:(.*)@)?([^@\s]+)\s*")


class Registry:
    """Fetches each schema once, when a record first needs it."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        try:
            config = _configuration(url, settings)
            self._client = SchemaRegistryClient(config)
        except (ValueError, TypeError) as error:
            raise BadUsage(f"bad schema registry settings: {error}") from None
        except OSError as error:
            raise Fatal(f"cannot load the schema registry's ssl.* files: {error}") from None
        self._name = f"the schema registry at {config['url']}"
        self._readers: dict[int, Reader] = {}
        self._refusals: dict[int, tuple[float, str]] = {}

    def read(self, framed: bytes) -> Any:
        schema_id = int.from_bytes(framed[1:FRAME_BYTES], "big", signed=True)
        reader = self._readers.get(schema_id) or self._load(schema_id)
        return reader(framed[FRAME_BYTES:])

    def _load(self, schema_id: int) -> Reader:
        until, why = self._refusals.get(schema_id, (0.0, ""))
        if time.monotonic() >= until:
            try:
                reader = self._readers[schema_id] = self._reader(schema_id)
            except _SCHEMA_ERRORS as error:
                why = f"cannot use schema {schema_id}: {cause(error)}"
            else:
                return reader
            if len(self._refusals) >= _MOST_REMEMBERED:
                self._refusals.clear()
            self._refusals[schema_id] = time.monotonic() + REFUSAL_SECONDS, why
        raise Unusable(Reason.BAD_SCHEMA, why)

    def _reader(self, schema_id: int) -> Reader:
        if schema_id <= 0:
            raise LookupError("no registry gives out that id")
        schema = self._ask(partial(self._client.get_schema, schema_id), "it")
        match schema.schema_type or "AVRO":
            case "AVRO":
                references = self._references(schema, {})
                return avro_reader(_document(schema), list(map(_document, references.values())))
            case "JSON":
                fix = decimals.plan(_document(schema))
                return (lambda body: fix(parse_json(body))) if fix else parse_json
            case other:
                raise ValueError(f"it is {other}, and only Avro and JSON Schema can be read")

    def _references(self, schema: Schema, found: dict[object, Schema]) -> dict[object, Schema]:
        for reference in schema.references or ():
            key = reference.subject or "", reference.version or 0
            if key not in found:
                fetch = partial(self._client.get_version, *key, deleted=True)
                found[key] = self._ask(fetch, f"its reference {reference.name}").schema
                self._references(found[key], found)
        return found

    def _ask(self, request: Callable[[], T], subject: str | None) -> T:
        """Only the registry's own word that it has no such schema counts against a record.

        With ACLs, Redpanda answers 403 for an id that does not exist. Credentials that can list a
        subject are good, so then the 403 is about the `subject` of this request.
        """
        try:
            return request()
        except SchemaRegistryError as error:
            status = error.http_status_code
            if subject and status == 404 and error.error_code in range(40401, 40500):
                raise LookupError(f"the registry does not have {subject}") from None
            if subject and status == 403 and self._ask(self._client.get_subjects, None):
                raise LookupError(
                    f"the registry does not have {subject}, or no ACL allows reading it"
                ) from None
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


def _document(schema: Schema) -> Any:
    return json.loads(schema.schema_str or "")


def _configuration(url: str, settings: Mapping[str, str]) -> dict[str, Any]:
    """The client's settings. Credentials leave the URL, which the HTTP library logs."""
    config: dict[str, Any] = _DEFAULTS | dict(settings)
    config.pop(
        "basic.auth.credentials.source", None
    )  # Java's client needs it; this one refuses it.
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
