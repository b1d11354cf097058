"""Decodes a batch and encodes its features for the kernel. It changes nothing and needs no lock."""

from collections.abc import Iterator
from itertools import compress
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.errors import Fault
from stream_svm.features.packing import encode_all
from stream_svm.messages import Decoder
from stream_svm.messages.decoder import Values
from stream_svm.messages.parts import Id

RECORD_OVERHEAD = 64
"""Counted on top of a value's bytes, so that a batch of tiny records is bounded too."""
_PIECE_BYTES = 50_000
"""Decoded, this much fits the processor's cache, and is encoded and freed while it is there."""
_SAMPLE = 8


class Intake(NamedTuple):
    """`Messages`, with the features ready for `Model.pack_encoded`."""

    rows: Ints
    ids: list[Id]
    features: bytes
    labels: list[Any]
    weights: list[float | None]
    faults: dict[int, Fault]
    skipped: int
    value_bytes: int


def take_in(decoder: Decoder, values: Values, keys: Values = ()) -> Intake:
    """Passes on the errors of `Decoder.decode`."""
    ids: list[Id] = []
    labels: list[Any] = []
    weights: list[float | None] = []
    features, value_bytes = [], 0
    faults: dict[int, Fault] = {}
    dropped: list[int] = []
    for piece in _pieces(values):
        messages = decoder.decode(values[piece], keys[piece])
        pairs = zip(messages.features, messages.labels, strict=True)
        usable = [item is not None or label is not None for item, label in pairs]
        ids += compress(messages.ids, usable)
        features.append(encode_all(list(compress(messages.features, usable))))
        labels += compress(messages.labels, usable)
        weights += compress(messages.weights, usable)
        value_bytes += messages.value_bytes
        faults |= {piece.start + row: fault for row, fault in messages.faults.items()}
        dropped += [row for row, used in enumerate(usable, piece.start) if not used]
    rows, skipped = np.delete(np.arange(len(values)), dropped), len(dropped) - len(faults)
    return Intake(rows, ids, b"".join(features), labels, weights, faults, skipped, value_bytes)


def _pieces(values: Values) -> Iterator[slice]:
    typical = sum(map(length_hint, values[:_SAMPLE])) // _SAMPLE + RECORD_OVERHEAD
    size = max(1, _PIECE_BYTES // typical)
    return (slice(start, start + size) for start in range(0, len(values), size))
