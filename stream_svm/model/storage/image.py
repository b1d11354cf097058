"""The stored form of a model. Snapshots and deltas are its MessagePack; a model file, its JSON."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from stream_svm.errors import Fatal
from stream_svm.model.storage.store import Arrays
from stream_svm.options import ModelOptions

FORMAT = 1


class Versioned(Struct):
    format: int


T = TypeVar("T", bound=Versioned)


class Image(Versioned):
    options: ModelOptions
    classes: list[str]
    whole: bool
    """Whether it replaces the model. If not, it holds the rows that have changed."""
    arrays: Arrays


def check_format(version: int, what: str) -> None:
    if version > FORMAT:
        raise Fatal(
            f"{what} has format {version}, which is newer than this stream-svm reads ({FORMAT}): "
            "upgrade stream-svm"
        )


def decode(data: bytes, kind: type[T], what: str) -> T:
    try:
        check_format(msgspec.msgpack.decode(data, type=Versioned).format, what)
        return msgspec.msgpack.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise Fatal(f"{what} is cut short or damaged: {error}") from error
