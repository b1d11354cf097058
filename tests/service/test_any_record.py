"""No record, whatever it holds, can stop the daemon or go by without an outcome."""

import json
import math
import zlib
from collections import Counter
from contextlib import closing
from random import Random

import pytest
from confluent_kafka import Producer

from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields, LabelWait, ModelOptions
from tests.support.kafka import read_topic
from tests.support.registry import StandInRegistry
from tests.support.threaded import Threaded
from tests.support.topics import dead_letters, published

RECORDS = 1000
NAMES = ["id", "label", "weight", "features", "payload", "schema", "x", "note", "", "\0", "a.b"]
SCALARS = [
    *(None, True, False, 0, 1, -1, 0.5, -0.0, 2**63, -(2**64), 10**400, 1e308, 5e-324),
    *(math.nan, math.inf, "", "1", "a", "\n", "\0", "\ud800", "好 é", "2026-01-01", "x" * 3000),
]
HEADER_NAMES = ["", "reason", "offset", "é", "__value_schema_id", "__key_schema_id"]
TIMESTAMPS = [0, 0, 0, 1, -1, 2**31, 2**53, 2**63 - 1]
SCHEMA = {"type": "record", "name": "Row", "fields": [{"name": "x", "type": "string"}]}
ENORMOUS = [
    (None, b"{" * 2_000_000, []),
    (b"k" * 2_000_000, b'{"features": {"x": 1}}', []),
    (b"k", b'{"features": {"x": 1}}', [("h", b"h" * 2_000_000)]),
    (b"k", b'{"features": {"x": 1}}', [("h", None)] * 100_001),
    (b"k", b"[" * 500_000, []),
    (b"k", b'{"features": {"note": "%s"}}' % (b"a " * 2_500_000), []),
]


class NotUtf8(str):
    """A header name that kafka-python sends as bytes that are no text."""

    def encode(self, *_):
        return b"\xff\xfe"


class Arbitrary(Random):
    def __init__(self, seed, frame):
        super().__init__(seed)
        self.frame = frame

    def document(self, depth=0):
        match self.randrange(8) if depth < 4 else 7:
            case 0:
                return [self.document(depth + 1) for _ in range(self.randrange(4))]
            case 1 | 2:
                return self.fields(depth + 1)
        return self.choice(SCALARS)

    def fields(self, depth):
        return {name: self.document(depth) for name in self.sample(NAMES, self.randrange(4))}

    def message(self):
        sound = {"id": self.randrange(50), "label": self.randrange(2), "features": {"x": 1}}
        sound["features"] |= self.fields(2)
        kept = dict(self.sample(list(sound.items()), self.choice([2, 3, 3])))
        return json.dumps(kept | self.fields(1) if self.randrange(2) else kept).encode()

    def noise(self):
        return self.choice(
            [
                None,
                b"",
                self.randbytes(self.choice([1, 4, 5, 8, 17, 6000, 20_000])),
                self.frame + self.randbytes(self.randrange(4)),
                b"\0" + self.randbytes(self.randrange(12)),
                b"\1" + self.randbytes(16),
                zlib.compress(self.message()),
                json.dumps(self.document()).encode(),
            ]
        )

    def record(self):
        value = bytearray(self.message())
        if not self.randrange(8):
            value[self.randrange(len(value))] = self.randrange(256)
        headers = [(self.choice(HEADER_NAMES), self.noise()) for _ in range(self.choice([0, 0, 3]))]
        key = self.choice([b"key", self.noise()])
        return key, bytes(value) if self.randrange(4) else self.noise(), headers


@pytest.mark.parametrize(("seed", "client"), list(enumerate(CLIENTS * 2)))
def test_every_record_has_one_outcome(seed, client, broker, name, monkeypatch):
    """The later seeds also join labels, keep fields, and write to small, compacted topics."""
    monkeypatch.setattr("stream_svm.messages.registry.LAG_SECONDS", 0.01)
    harsh = seed >= len(CLIENTS)
    settings = {"max.request.size": "1048576"}
    with StandInRegistry() as registry, closing(connect(broker.address, client, settings)) as log:
        anything = {
            "max.message.bytes": "9000000",
            "message.timestamp.after.max.ms": str(2**63 - 1),
        }
        log.create_topic(name, 1, anything | {"retention.ms": "-1"})
        for topic in ("predictions", "dead-letters") * harsh:
            small = {"max.message.bytes": "5000", "cleanup.policy": "compact"}
            log.create_topic(f"{name}.{topic}", 1, small)

        arbitrary = Arbitrary(seed, registry.register("s", SCHEMA))
        records = [arbitrary.record() for _ in range(RECORDS)] + ENORMOUS
        arbitrary.shuffle(records)
        producer = Producer({"bootstrap.servers": broker.address, "message.max.bytes": 9_000_000})
        for key, value, headers in records:
            timestamp = arbitrary.choice(TIMESTAMPS)
            producer.produce(name, value, key, headers=headers, timestamp=timestamp)
        assert producer.flush(30) == 0
        del producer
        odd = [(b"k", arbitrary.message(), [(header, b"v")]) for header in ("h", NotUtf8(), "h")]
        keys, values, headers = zip(*odd, strict=True)
        other = connect(broker.address, "kafka-python", {})
        with closing(other), closing(other.writer()) as writer:
            writer.commit([Outgoing(name, values, keys, headers)], {})
        records += odd
        assert [r.value for r in read_topic(log, name)] == [value for _, value, _ in records]

        options = ModelOptions(text=("note",))
        fields = Fields(keep=("features.note",) * harsh)
        daemon = Threaded(
            log,
            name,
            [name],
            options=options,
            decoder=Decoder(fields, Registry(registry.url, {}), options),
            label_wait=LabelWait(wait_ms=10**9) if harsh else None,
        )
        try:
            daemon.until(lambda: stored_offset(daemon, name) == len(records))
        finally:
            daemon.stop()
        offsets = Counter(prediction["offset"] for prediction in published(log, name))
        offsets.update(int(headers["offset"]) for _, headers in dead_letters(log, name))

    assert set(offsets.values()) == {1}
    silent = [value for offset, (_, value, _) in enumerate(records) if offset not in offsets]
    labels = [json.loads(v.decode(errors="replace")) for v in silent if v and v != b"null"]
    assert all(harsh and label["label"] is not None for label in labels), labels
    assert daemon.metric("skipped_total") == len(silent) - len(labels)
    assert daemon.metric("retries_total") == 0
    assert daemon.metric("examples_total") > RECORDS / 50


def stored_offset(daemon, topic):
    shards = [runner.shard for runner in daemon.service.runners.copy().values() if runner.shard]
    return shards and shards[0].state.head.inputs[topic].offsets[0]
