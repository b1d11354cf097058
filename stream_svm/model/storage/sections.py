"""Sections: arrays stored with their field names, types and shapes, so that they can grow.

A field that the stored array lacks takes its default. A field or section that this release does
not know is refused, because the next write would drop it.
"""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, cast

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from stream_svm.compiled.arrays import Records

Type = np.dtype[Any]
Arrays = dict[str, Records]
_FIELD = re.compile(r"(?:(\w+):)?(b1|[iu][1248]|f[248])((?:\*\d+)*)")


class Unknown(Exception):
    """Something that only a newer release can have stored. The message is its name."""


class Section(Struct, array_like=True, forbid_unknown_fields=True):
    type: str
    """Such as "f4", or for records "step:i8 mixture:f8*2*8"."""
    shape: tuple[int, ...]
    data: bytes
    """Little-endian, in C order, with no padding."""


Sections = dict[str, Section]


def record(**defaults: ArrayLike) -> Type:
    """A record type whose fields have the types and shapes of these values, and start as them."""
    values = {name: np.asarray(value) for name, value in defaults.items()}
    fields = [(name, value.dtype, value.shape) for name, value in values.items()]
    nonzero = {name: value for name, value in values.items() if value.any()}
    return np.dtype((np.record, np.dtype(fields, align=True)), metadata=nonzero)


def with_defaults(zeros: Records) -> Records:
    """Give a fresh array the defaults of its `record`. Any other type's default is zero."""
    for name, value in (zeros.dtype.metadata or {}).items():
        zeros[name] = value
    return zeros


def to_sections(arrays: Mapping[str, Records], copy: bool = True) -> Sections:
    """An empty array is left out, so a feature that is not in use stores nothing.

    Without `copy` the sections are views, to be encoded before the arrays next change.
    """
    return {name: _to_section(array, copy) for name, array in arrays.items() if array.size}


def _to_section(array: Records, copy: bool) -> Section:
    text = _describe(array.dtype)
    if array.itemsize != item_size(text):
        array = array.astype(_parse(text))
    data = array.tobytes() if copy else cast(bytes, array.reshape(-1).view(np.uint8).data)
    return Section(text, array.shape, data)


def from_sections(sections: Sections, types: Mapping[str, Type | None]) -> Arrays:
    """The stored arrays, read-only, in today's `types`. None takes the type that was stored."""
    refuse_unknown("section", sections, types)
    return {name: _from_section(name, section, types[name]) for name, section in sections.items()}


def _from_section(name: str, section: Section, wanted: Type | None) -> Records:
    stored = _parse(section.type)
    wanted = stored if wanted is None else wanted
    alike = section.type == _describe(wanted)
    if alike and stored.itemsize == wanted.itemsize:
        return np.frombuffer(section.data, wanted).reshape(section.shape)
    old = np.frombuffer(section.data, stored).reshape(section.shape)
    new = with_defaults(np.zeros(section.shape, wanted))
    if alike:  # It lacks only the padding.
        new[...] = old
    else:
        refuse_unknown(f"{name} field", stored.names or (), wanted.names or ())
        pairs = [(old[field], new[field]) for field in stored.names or ()] or [(old, new)]
        for source, target in pairs:
            if source.shape != target.shape or not np.can_cast(source.dtype, target.dtype):
                raise Unknown(f"the section {name!r} as {section.type!r}")
            target[...] = source
    new.flags.writeable = False
    return new


def item_size(text: str) -> int:
    return _parse(text).itemsize


def refuse_unknown(kind: str, stored: Collection[str], known: Collection[str]) -> None:
    for name in stored:
        if name not in known:
            raise Unknown(f"the {kind} {name!r}")


@lru_cache
def _describe(dtype: Type) -> str:
    if dtype.names:
        return " ".join(f"{name}:{_describe(dtype[name])}" for name in dtype.names)
    return "*".join([dtype.base.str[1:], *map(str, dtype.shape)])


@lru_cache
def _parse(text: str) -> Type:
    fields = []
    for field in text.split(" "):
        if not (match := _FIELD.fullmatch(field)):
            raise Unknown(f"the type {field!r}")
        fields.append((match[1], "<" + match[2], tuple(map(int, match[3].split("*")[1:]))))
    return np.dtype(fields) if ":" in text else np.dtype(fields[0][1])
