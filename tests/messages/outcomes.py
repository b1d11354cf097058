"""Decoded batches in a form that is easy to compare."""

import json
from base64 import b64encode

from stream_svm.messages import Decoder
from stream_svm.options import Fields

SKIPPED = "skipped"
FLAT = Fields(features=".", weight="weight")


def inside(path):
    return Fields(features=path, id=f"{path}.id", label=f"{path}.label", weight=f"{path}.weight")


def encoded(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def outcomes(decoder, values, keys=()):
    """For each value: (id, features, label, weight), a Fault, or SKIPPED. Never two of them."""
    batch = decoder.decode([encoded(value) for value in values], keys)
    parts = zip(batch.ids, batch.features, batch.labels, batch.weights, strict=True)
    results = [SKIPPED if found == (None,) * 4 else found for found in parts]
    assert len(results) == len(values)
    assert all(results[i] == SKIPPED for i in batch.faults)
    return [batch.faults.get(i, result) for i, result in enumerate(results)]


def outcome(value, fields=None, key=None, **arguments):
    return outcomes(Decoder(fields or Fields(), **arguments), [value], [encoded(key)])[0]


def unscaled(number):
    """A decimal's digits as Connect writes them."""
    size = (number if number >= 0 else ~number).bit_length() // 8 + 1
    return b64encode(number.to_bytes(size, "big", signed=True)).decode()


def decimal_field(name, scale):
    return {
        "field": name,
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": str(scale)},
    }


def struct(*fields, **more):
    return {"type": "struct", "fields": list(fields), **more}


def change(after, op="c", before=None):
    return {"before": before, "after": after, "source": {"table": "orders"}, "op": op}


def change_with_schema(after, *fields, op="c", before=None):
    schema = struct(struct(*fields, field="before"), struct(*fields, field="after"))
    return {"schema": schema, "payload": change(after, op, before)}


def avro_record(record_name, /, **fields):
    members = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": record_name, "fields": members}
