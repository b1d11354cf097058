"""The stored form of a table. It must never change.

A page is a MessagePack array: the table's number, the keys removed (16 bytes each), the rows
added (`ROW`), and a payload for each of those. All numbers inside the bytes are little-endian.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import msgspec
import numpy as np

from stream_svm.join.keys import Keys
from stream_svm.join.store import ROW, Rows
from stream_svm.join.table import Excerpt, Payloads

_PAGE_BYTES = 400_000
_KEYS_PER_PAGE = _PAGE_BYTES // 16
_decoder = msgspec.msgpack.Decoder(tuple[int, bytes, bytes, list[bytes]])


def encode_pages(excerpts: Iterable[Excerpt]) -> Iterator[bytes]:
    """Pages are encoded as they are drawn, so that no copy of a table piles up."""
    for number, (removed, rows, places, payloads) in enumerate(excerpts):
        for start in range(0, len(removed), _KEYS_PER_PAGE):
            keys = removed[start : start + _KEYS_PER_PAGE].astype("<u8")
            yield msgspec.msgpack.encode((number, keys.tobytes(), b"", []))
        for page in _slices(payloads):
            added = rows.take(places[page]).tobytes()
            yield msgspec.msgpack.encode((number, b"", added, payloads[page].tolist()))


def decode_page(page: bytes) -> tuple[int, Keys, Rows, Payloads]:
    number, removed, rows, payloads = _decoder.decode(page)
    keys = np.frombuffer(removed, "<u8").astype(np.uint64).reshape(-1, 2)
    return number, keys, np.frombuffer(rows, ROW), np.fromiter(payloads, object, len(payloads))


def _slices(payloads: Payloads) -> list[slice]:
    if not len(payloads):
        return []
    sizes = np.fromiter(map(len, payloads), np.int64, len(payloads)) + ROW.itemsize
    starts = 1 + np.flatnonzero(np.diff(sizes.cumsum() // _PAGE_BYTES))
    return [slice(*ends) for ends in pairwise([0, *starts.tolist(), len(payloads)])]
