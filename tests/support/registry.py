"""A stand-in for Confluent Schema Registry on loopback, and Confluent's own serializers for it.

It implements the few routes that those serializers and the daemon use. As in Confluent's, each
context numbers its own schemas, and a subject leads to the context that has it.
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

_ONLY_THE_TOPIC = {"subject.name.strategy.type": "TOPIC"}


class StandInRegistry:
    """A context manager. Set `authorization`, `failure` or `stalled` to change how it answers."""

    def __init__(self, tls=None):
        self.authorization = None
        """The Authorization header that every request must carry."""
        self.failure = None
        """An HTTP status to give to every request, with a proxy's HTML page."""
        self.stalled = False
        self.readable = None
        """The subjects that ACLs allow. As on Redpanda, every other id is then forbidden."""
        self.requests = []
        self.has_guids = True
        self._schemas = {"": []}
        """By context."""
        self._subjects = {}
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def avro(self, schema, topic="examples", references=()):
        """A function from a record to its framed bytes. `references` are (name, subject) pairs."""
        links = [SchemaReference(name, subject, 1) for name, subject in references]
        described = Schema(json.dumps(schema), "AVRO", links)
        return _bound(AvroSerializer(self._client(), described, conf=_ONLY_THE_TOPIC), topic)

    def json_schema(self, schema, topic="examples"):
        serializer = JSONSerializer(json.dumps(schema), self._client(), conf=_ONLY_THE_TOPIC)
        return _bound(serializer, topic)

    def protobuf(self, message_class, topic="examples"):
        serializer = ProtobufSerializer(message_class, self._client(), conf=_ONLY_THE_TOPIC)
        return _bound(serializer, topic)

    def in_headers(self, serializer_class, record, field=MessageField.VALUE, **arguments):
        """A record's bytes with no frame, and the headers that hold the schema's GUID."""
        conf = _ONLY_THE_TOPIC | {"schema.id.serializer": header_schema_id_serializer}
        serializer = serializer_class(schema_registry_client=self._client(), conf=conf, **arguments)
        context = SerializationContext("examples", field, headers=[])
        return serializer(record, context), context.headers

    def register(self, subject, schema, kind="AVRO", references=()):
        """Stores any schema, valid or not, and returns the five bytes that frame its values."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        entry = self._store(
            subject, {"schema": text, "schemaType": kind, "references": list(references)}
        )
        return b"\0" + entry["id"].to_bytes(4, "big")

    def _client(self):
        return SchemaRegistryClient({"url": self.url})

    def _store(self, subject, body):
        schema = {key: body[key] for key in ("schema", "schemaType", "references") if body.get(key)}
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]  # The registry leaves out its default.
        schemas = self._schemas.setdefault(_context(subject), [])
        if schema not in schemas:
            schemas.append(schema)
        versions = self._subjects.setdefault(subject, [])
        guid = str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(schema)))
        place = {"subject": subject, "version": len(versions) + 1}
        versions.append(schema | {"id": schemas.index(schema) + 1, "guid": guid} | place)
        return versions[-1]

    def answer(self, path, authorization, body, query):
        self.requests.append(path)
        if self.stalled:
            self._closing.wait()
        if self.failure:
            return self.failure, "<html>Try later</html>"
        if self.authorization and authorization != self.authorization:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        allowed = [s for s in self._subjects if self.readable is None or s in self.readable]
        if path == "/subjects":
            return 200, allowed
        versions = [version for subject in allowed for version in self._subjects[subject]]
        if found := re.fullmatch(r"/schemas/ids/(\d+)(/versions)?", path):
            uses = [version for version in versions if version["id"] == int(found[1])]
            if self.readable is not None and not uses:
                return 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}
            if wanted := query.get("subject"):
                uses = [use for use in uses if use["subject"].rpartition(":")[2] == wanted]
            else:
                uses = [use for use in uses if not _context(use["subject"])]
            if found[2]:
                return 200, [{key: use[key] for key in ("subject", "version")} for use in uses]
            return self._first(uses, query, 40403)
        if self.has_guids and (found := re.fullmatch(r"/schemas/guids/(.+)", path)):
            return self._first([v for v in versions if v["guid"] == found[1]], query, 40403)
        if found := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            versions = self._subjects.get(unquote(found[1]), [])
            return self._first([v for v in versions if v["version"] == int(found[2])], query, 40402)
        if body and (found := re.fullmatch(r"/subjects/([^/]+)", path)):
            versions, text = self._subjects.get(unquote(found[1]), []), json.loads(body)["schema"]
            return self._first([v for v in versions if v["schema"] == text], query, 40403)
        if body and (found := re.fullmatch(r"/subjects/([^/]+)/versions", path)):
            return 200, self._store(unquote(found[1]), json.loads(body))
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _first(self, versions, query, error_code):
        if not versions:
            return 404, {"error_code": error_code, "message": "Not found"}
        if query.get("format") != "serialized" and versions[0].get("schemaType") == "PROTOBUF":
            return 200, versions[0] | {"schema": "// Its text, which this stand-in cannot write."}
        return 200, versions[0]


def _bound(serializer, topic):
    return lambda record: serializer(record, SerializationContext(topic, MessageField.VALUE))


def _context(subject):
    return subject.rpartition(":")[0]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url, authorization = urlsplit(self.path), self.headers.get("Authorization")
        query = dict(parse_qsl(url.query))
        status, reply = self.server.registry.answer(url.path, authorization, body, query)
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def schema_registry(monkeypatch):
    """To use it, import it into a conftest.py. It never lags, so no unknown id is waited for."""
    monkeypatch.setattr("stream_svm.messages.registry.LAG_SECONDS", 0)
    with StandInRegistry() as registry:
        yield registry
