"""The stored form of a table: pages of keys removed, or of rows added with a payload for each.

A field added to `ROW` takes its default in the rows that were stored without it.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.join.keys import Keys
from stream_svm.join.store import ROW, Rows
from stream_svm.join.table import NO_KEYS, Excerpt, Payloads
from stream_svm.model.storage.formats import read_page
from stream_svm.model.storage.forms import FORMAT, StoredPage, reading
from stream_svm.model.storage.sections import from_sections, to_sections

_PAGE_BYTES = 400_000
_KEYS_PER_PAGE = _PAGE_BYTES // 16
_EMPTY: dict[str, Records] = {"removed": NO_KEYS, "rows": np.empty(0, ROW)}
_TYPES = {"removed": NO_KEYS.dtype, "rows": ROW}


def encode_pages(excerpts: Iterable[Excerpt]) -> Iterator[bytes]:
    """Pages are encoded as they are drawn, so that no copy of a table piles up."""
    for number, (removed, rows, places, payloads) in enumerate(excerpts):
        for start in range(0, len(removed), _KEYS_PER_PAGE):
            sections = to_sections({"removed": removed[start : start + _KEYS_PER_PAGE]})
            yield msgspec.msgpack.encode(StoredPage(FORMAT, number, sections, []))
        for page in _slices(payloads):
            sections = to_sections({"rows": rows.take(places[page])})
            yield msgspec.msgpack.encode(
                StoredPage(FORMAT, number, sections, payloads[page].tolist())
            )


def decode_page(data: bytes) -> tuple[int, Keys, Rows, Payloads]:
    with reading("a page of waiting rows"):
        page = read_page(data)
        arrays = _EMPTY | from_sections(page.sections, _TYPES)
    payloads = np.fromiter(page.payloads, object, len(page.payloads))
    return page.table, arrays["removed"].copy(), arrays["rows"], payloads


def _slices(payloads: Payloads) -> list[slice]:
    if not len(payloads):
        return []
    sizes = np.fromiter(map(len, payloads), np.int64, len(payloads)) + ROW.itemsize
    starts = 1 + np.flatnonzero(np.diff(sizes.cumsum() // _PAGE_BYTES))
    return [slice(*ends) for ends in pairwise([0, *starts.tolist(), len(payloads)])]
