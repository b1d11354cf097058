"""What is stored, and the refusal of what is newer or damaged.

Snapshots, deltas, updates and pages are MessagePack, and a model file is JSON.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from stream_svm.errors import Fatal
from stream_svm.model.storage.sections import Sections, Unknown, refuse_unknown
from stream_svm.options import ModelOptions

FORMAT = 3


class Versioned(msgspec.Struct):
    format: int


class Image(Versioned, forbid_unknown_fields=True):
    """A model, or the rows of it that have changed."""

    options: dict[str, Any]
    classes: list[str]
    whole: bool
    """Whether it replaces the model."""
    sections: Sections
    entities: Sections = msgspec.field(default_factory=dict)
    journal: Sections = msgspec.field(default_factory=dict)
    """In a delta: examples to learn again, in place of the rows that they changed."""
    fields: Sections = msgspec.field(default_factory=dict)
    eras: tuple[float, ...] = ()

    def model_options(self) -> ModelOptions:
        refuse_unknown("option", self.options, ModelOptions.__struct_fields__)
        return msgspec.convert(self.options, ModelOptions)

    def checksum(self) -> int:
        checksum = 0
        parts = self.sections, self.entities, self.fields
        for name, section in (item for part in parts for item in sorted(part.items())):
            label = msgspec.json.encode((name, section.type, section.shape))
            checksum = zlib.crc32(section.data, zlib.crc32(label, checksum))
        return checksum


class ModelFile(Versioned):
    """The keys that loading reads. The others are written for other programs."""

    state: Image
    checksum: int


class StoredUpdate(Versioned, forbid_unknown_fields=True):
    """What one shard tells the others: see sharing/update.py."""

    classes: list[str]
    sections: Sections


class StoredPage(Versioned, forbid_unknown_fields=True):
    """A piece of a table of waiting rows, up to format 2: see join/format2.py."""

    table: int
    sections: Sections
    payloads: list[bytes]


@contextmanager
def reading(what: str, damage: str = "is cut short or damaged") -> Iterator[None]:
    """Turn any failure to read `what` into a Fatal that names it."""
    try:
        yield
    except (Unknown, msgspec.DecodeError, ValueError, LookupError, RecursionError) as error:
        _, unknown, field = str(error).partition("Object contains unknown field ")
        if not unknown and not isinstance(error, Unknown):
            raise Fatal(f"{what} {damage}: {error}") from error
        raise Fatal(
            f"{what} has {f'the field {field}' if unknown else error}, which is newer than this "
            "stream-svm reads: upgrade stream-svm"
        ) from error
