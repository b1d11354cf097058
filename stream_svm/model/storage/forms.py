"""What is stored. Snapshots, deltas, updates and pages are MessagePack; a model file is JSON."""

import zlib
from typing import Any

import msgspec

from stream_svm.model.storage.sections import Sections, refuse_unknown
from stream_svm.model.storage.versions import Versioned
from stream_svm.options import ModelOptions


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
    """A piece of one of the join's tables: see join/pages.py."""

    table: int
    sections: Sections
    payloads: list[bytes]
