"""Compiles, or loads from the cache, the code that packs and unpacks batches."""

from functools import cache

from stream_svm.log.interface import Outgoing
from stream_svm.log.kafka_python.internals import as_builder
from stream_svm.log.kafka_python.packing import by_key, chunks, pack
from stream_svm.log.kafka_python.unpacking import unpack


@cache
def warm_up() -> None:
    """Takes one record there and back."""
    (chunk,) = chunks(Outgoing("warm-up", [b"value"], [b"key"]))
    ((_, rows),) = by_key(chunk.keys, 2, 0)
    (packed,) = pack(chunk, rows, 1000)
    records = as_builder(packed, 0)
    records.close()
    unpack(bytes(records.buffer()), 0, ()).runs[0].values.tolist()
