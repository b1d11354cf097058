"""A stand-in for Confluent Schema Registry on loopback, and Confluent's own serializers for it.

It implements the few routes that those serializers and the daemon use.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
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
        self._schemas = []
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

    def register(self, subject, schema, kind="AVRO"):
        """Stores any schema, valid or not, and returns the five bytes that frame its values."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        entry = self._store(subject, {"schema": text, "schemaType": kind})
        return b"\0" + entry["id"].to_bytes(4, "big")

    def _client(self):
        return SchemaRegistryClient({"url": self.url})

    def _store(self, subject, body):
        schema = {key: body[key] for key in ("schema", "schemaType", "references") if body.get(key)}
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]  # The registry leaves out its default.
        if schema not in self._schemas:
            self._schemas.append(schema)
        versions = self._subjects.setdefault(subject, [])
        schema_id = self._schemas.index(schema) + 1
        versions.append(
            schema | {"id": schema_id, "subject": subject, "version": len(versions) + 1}
        )
        return versions[-1]

    def answer(self, path, authorization, body):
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
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            ids = [version["id"] for subject in allowed for version in self._subjects[subject]]
            if self.readable is not None and int(found[1]) not in ids:
                return 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}
            return _numbered(self._schemas, found[1], 40403)
        if found := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            return _numbered(self._subjects.get(unquote(found[1]), []), found[2], 40402)
        if body and (found := re.fullmatch(r"/subjects/([^/]+)/versions", path)):
            return 200, self._store(unquote(found[1]), json.loads(body))
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


def _bound(serializer, topic):
    return lambda record: serializer(record, SerializationContext(topic, MessageField.VALUE))


def _numbered(items, number, error_code):
    if 1 <= int(number) <= len(items):
        return 200, items[int(number) - 1]
    return 404, {"error_code": error_code, "message": "Not found"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, authorization = urlsplit(self.path).path, self.headers.get("Authorization")
        status, reply = self.server.registry.answer(path, authorization, body)
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def schema_registry():
    """To use it, import it into a conftest.py."""
    with StandInRegistry() as registry:
        yield registry
