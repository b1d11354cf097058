"""Opens what any release stored, and gives it in today's format. Call these within `reading`."""

from collections.abc import Callable
from typing import Any

import msgspec

from stream_svm.model.storage import format1, format2
from stream_svm.model.storage.forms import (
    FORMAT,
    Image,
    ModelFile,
    StoredPage,
    StoredUpdate,
    Versioned,
)
from stream_svm.model.storage.sections import Unknown

_unpack = msgspec.msgpack.decode


def _version(data: bytes, decode: Callable[..., Any] = _unpack) -> int:
    version: int = decode(data, type=Versioned).format
    if version > FORMAT:
        raise Unknown(f"format {version}")
    return version


def read_image(data: bytes) -> Image:
    """A snapshot or a delta. Archives and pickles of StreamSVM hold a snapshot."""
    image = format1.image(data) if _version(data) == 1 else _unpack(data, type=Image)
    return image if image.format == FORMAT else format2.image(image)


def read_model_file(data: bytes) -> Image:
    decode = msgspec.json.decode
    file = format1.model_file(data) if _version(data, decode) == 1 else decode(data, type=ModelFile)
    if file.checksum != file.state.checksum():
        raise ValueError("its checksum does not match")
    return file.state if file.format == FORMAT else format2.image(file.state)


def read_update(data: bytes, learners: int) -> StoredUpdate:
    old = _version(data) == 1
    update = format1.update(data, learners) if old else _unpack(data, type=StoredUpdate)
    return update if update.format == FORMAT else format2.update(update)


def read_page(data: bytes) -> StoredPage:
    old = format1.is_page(data) or _version(data) == 1
    page = format1.page(data) if old else _unpack(data, type=StoredPage)
    return format2.page(page)
