"""Avro bodies as the plain values that the same data would give in JSON."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS

from stream_svm.errors import Reason
from stream_svm.limits import MAX_NESTING
from stream_svm.messages.decimals import VARIABLE_SCALE_DECIMAL, to_number
from stream_svm.messages.faults import Unusable, cause
from stream_svm.messages.parsing import Parsed
from stream_svm.messages.time_types import TimeType, named_time_type, rest_of

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
_DEEPEST = MAX_NESTING + 8
"""Leaves room for an envelope around the features."""

_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "bytes-stream-svm-decimal": lambda data, schema, _: to_number(data, schema["scale"]),
    "fixed-stream-svm-decimal": lambda data, schema, _: to_number(data, schema["scale"]),
    "record-stream-svm-decimal": lambda data, _schema, _: to_number(data["value"], data["scale"]),
    "fixed-stream-svm-uuid": lambda data, _schema, _: str(UUID(bytes=data)),
}
LOGICAL_READERS.update(_CONVERSIONS)


def avro_reader(schema: Any, references: Sequence[Any]) -> Callable[[bytes], Parsed]:
    """Reads bodies written with a schema, which may use the types that `references` define."""
    rewriter = _Rewriter()
    for document in (*references, schema):
        rewriter.declare(document, "")
    parsed = fastavro.parse_schema(rewriter.rewrite(schema, "", 0))

    time_types = cache(partial(rewriter.time_type, schema, ""))

    def read(body: bytes) -> Parsed:
        stream = BytesIO(body)
        try:
            value = fastavro.schemaless_reader(stream, parsed)
        except (EOFError, ValueError, LookupError, ArithmeticError, TypeError) as error:
            raise Unusable(
                Reason.MALFORMED, f"the Avro body does not fit its schema: {cause(error)}"
            ) from None
        if stream.tell() < len(body):
            raise Unusable(Reason.MALFORMED, "the Avro body is longer than its schema allows")
        return Parsed(value, time_types)

    return read


class _Rewriter:
    """Makes a schema with the same encoding that is safe to read any bytes with.

    fastavro recurses in C with no limit, and builds as many items as an array claims to have.
    So a recursive type is unrolled to a fixed depth, and items must take at least a byte each.
    Of the logical types only decimals and UUIDs are converted: a time stays the number it is.
    """

    def __init__(self) -> None:
        self._named: dict[str, tuple[dict[str, Any], str]] = {}
        self._is_empty: dict[str, bool] = {"null": True}
        """Whether each type written so far takes no bytes."""

    def declare(self, node: Any, namespace: str) -> None:
        if isinstance(node, list):
            for branch in node:
                self.declare(branch, namespace)
        elif isinstance(node, dict):
            if node["type"] in ("record", "error", "enum", "fixed"):
                name = _full_name(node["name"], node.get("namespace", namespace))
                namespace = name.rpartition(".")[0]
                self._named[name] = node, namespace
            fields = [field["type"] for field in node.get("fields", ())]
            self.declare([node["type"], node.get("items"), node.get("values"), *fields], namespace)

    def time_type(self, node: Any, namespace: str, path: str) -> TimeType | None:
        """The type at a path below a node of the schema as it was given."""
        if isinstance(node, list):
            return next(filter(None, (self.time_type(b, namespace, path) for b in node)), None)
        if isinstance(node, str):
            named = self._named.get(_full_name(node, namespace)) or self._named.get(node)
            return self.time_type(*named, path) if named and node not in _PRIMITIVES else None
        if not path:
            return named_time_type(node, "logicalType", "connect.name")
        for field in node["fields"] if node["type"] in ("record", "error") else ():
            if (rest := rest_of(path, str(field["name"]))) is not None:
                name = _full_name(node["name"], node.get("namespace", namespace))
                return self.time_type(field["type"], name.rpartition(".")[0], rest)
        return None

    def rewrite(self, node: Any, namespace: str, depth: int) -> Any:
        if isinstance(node, list):
            return [self.rewrite(branch, namespace, depth) for branch in node]
        if isinstance(node, str):
            return node if node in _PRIMITIVES else self._reference(node, namespace, depth)
        match node["type"]:
            case "record" | "error" | "enum" | "fixed":
                return self._reference(node["name"], node.get("namespace", namespace), depth)
            case "array":
                items = self.rewrite(node["items"], namespace, depth + 1)
                if self._takes_no_bytes(items):
                    raise ValueError("it has an array whose items take no bytes")
                return {"type": "array", "items": items}
            case "map":
                return {"type": "map", "values": self.rewrite(node["values"], namespace, depth + 1)}
            case "bytes":
                return {"type": "bytes"} | _logical(node)
        return self.rewrite(node["type"], namespace, depth)

    def _reference(self, name: str, namespace: str, depth: int) -> Any:
        """A named type at one depth: its definition the first time, and then its new name."""
        full_name = _full_name(name, namespace)
        if full_name not in self._named and name not in self._named:
            raise ValueError(f"it uses the unknown type {name}")
        node, namespace = self._named.get(full_name) or self._named[name]
        alias = f"{full_name}_{depth}".replace(".", "__")
        if alias in self._is_empty:
            return alias
        self._is_empty[alias] = False
        if depth > _DEEPEST:
            return {"type": "enum", "name": alias, "symbols": []}  # Reading this always fails.
        if node["type"] == "enum":
            return {"type": "enum", "name": alias, "symbols": node["symbols"]}
        if node["type"] == "fixed":
            self._is_empty[alias] = node["size"] <= 0
            return {"type": "fixed", "name": alias, "size": node["size"]} | _logical(node)
        fields = [
            {"name": field["name"], "type": self.rewrite(field["type"], namespace, depth + 1)}
            for field in node["fields"]
        ]
        self._is_empty[alias] = all(self._takes_no_bytes(field["type"]) for field in fields)
        logical = (
            {"logicalType": "stream-svm-decimal"} if full_name == VARIABLE_SCALE_DECIMAL else {}
        )
        return {"type": "record", "name": alias, "fields": fields} | logical

    def _takes_no_bytes(self, node: Any) -> bool:
        name = node.get("name") if isinstance(node, dict) else node
        return isinstance(name, str) and self._is_empty.get(name, False)


def _full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _logical(node: dict[str, Any]) -> dict[str, Any]:
    match node.get("logicalType"):
        case "decimal":
            return {"logicalType": "stream-svm-decimal", "scale": int(node.get("scale", 0))}
        case "uuid":
            return {"logicalType": "stream-svm-uuid"}
    return {}
