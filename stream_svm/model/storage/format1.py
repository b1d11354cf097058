"""Reads format 1, which stored arrays as bare bytes, by giving each the type that it had.

What it gives is laid out as format 2 is, and format2.py takes it from there.
"""

import math
import zlib
from typing import Any

import msgspec

from stream_svm.model.storage.forms import Image, ModelFile, StoredPage, StoredUpdate
from stream_svm.model.storage.sections import Section, Sections, item_size

_CORE = (
    "step:i8 clock:f8 rows:i8 name_chunks:i8 mean_square:f8 weight_sum:f8 weight_squares:f8 "
    "mistakes:f8*2*8 mixture:f8*2*8 curve:f8*4 curve_squared_gradients:f8*4"
)
_TOTALS = (
    "examples:i8 hinge_loss:f8 zero_one_loss:i8 inside_margin:i8 beyond_margin:i8 "
    "majority_errors:i8 true_positives:i8 false_positives:i8 true_negatives:i8 false_negatives:i8 "
    "drift_events:i8 recent_hinge_loss:f8 recent_zero_one_loss:f8 recent_majority_error:f8 "
    "block_errors:i8 blocks:i8"
)
_ENTRY = "key:u8 chunk:u4 length:u2 field_length:u1 kind:u1"
_MOMENTS = "count:f8 born:f8 mean:f8 variance:f8 lowest:f8 highest:f8"
_ROW = "low:u8 high:u8 time:i8 weight:f8 partition:i4 detail:i4"
_RENAMED = {"effort": "squared_gradients"}
_COMMON: dict[str, tuple[Any, ...]] = {
    "core": (_CORE, -1),
    "class_counts": ("f8", -1),
    "entries": (_ENTRY, -1),
    "names": ("u1", -1, 8),
    "moments": (_MOMENTS, -1),
    "effort": ("f4", -1),
}
"""Each array's type and shape, in which -1 stands for what the size of its bytes implies."""


class _Arrays(msgspec.Struct):
    rows: dict[str, bytes]
    data: dict[str, bytes]


class _Image(msgspec.Struct):
    options: dict[str, Any]
    classes: list[str]
    whole: bool
    arrays: _Arrays


class _File(msgspec.Struct):
    state: _Image
    checksum: int


def image(data: bytes) -> Image:
    return _image(msgspec.msgpack.decode(data, type=_Image))


def model_file(data: bytes) -> ModelFile:
    """Its checksum, which covers the bare bytes, is checked here."""
    file, checksum = msgspec.json.decode(data, type=_File), 0
    for part in (file.state.arrays.rows, file.state.arrays.data):
        for name in sorted(part):
            checksum = zlib.crc32(part[name], checksum)
    if checksum != file.checksum:
        raise ValueError("its checksum does not match")
    state = _image(file.state)
    return ModelFile(1, state, state.checksum())


def _image(old: _Image) -> Image:
    rows = len(old.arrays.rows["stepped"]) // 4
    layouts = _COMMON | dict.fromkeys(("added", "spelled", "measured", "stepped"), ("u4", -1))
    layouts |= {"totals": (_TOTALS, -1), "blocks": ("u1", -1)}
    layouts |= {"sums": ("f8", rows, -1, 2), "weights": ("f4", rows, -1, 2, 8)}
    sections = _sections(old.arrays.rows | old.arrays.data, layouts)
    return Image(1, old.options, old.classes, old.whole, sections)


def update(data: bytes, learners: int) -> StoredUpdate:
    """The message does not say whether it holds plain Pegasos's one learner or eight."""
    old = msgspec.msgpack.decode(data)
    values = ("f8" if learners == 1 else "f4", len(old["hits"]) // 4, -1, learners)
    layouts = _COMMON | {"values": values, "steps": values, "hits": ("f4", -1)}
    layouts |= {"pace": ("f8", -1), "shared": ("i8", -1), "measured": ("i8", -1)}
    return StoredUpdate(1, old["classes"], _sections(old, layouts))


def is_page(data: bytes) -> bool:
    """A page was a MessagePack array of four, with no version. Later ones are maps."""
    return data.startswith(b"\x94")


def page(data: bytes) -> StoredPage:
    table, removed, rows, payloads = msgspec.msgpack.decode(
        data, type=tuple[int, bytes, bytes, list[bytes]]
    )
    layouts = {"removed": ("u8", -1, 2), "rows": (_ROW, -1)}
    return StoredPage(1, table, _sections({"removed": removed, "rows": rows}, layouts), payloads)


def _sections(arrays: dict[str, bytes], layouts: dict[str, tuple[Any, ...]]) -> Sections:
    sections = {}
    for name, (kind, *shape) in layouts.items():
        if data := arrays[name]:
            implied = len(data) // (item_size(kind) * -math.prod(shape))
            sizes = tuple(implied if size < 0 else size for size in shape)
            sections[_RENAMED.get(name, name)] = Section(kind, sizes, data)
    return sections
