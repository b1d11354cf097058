"""Decodes a batch and packs its features. It changes nothing, so it needs no lock."""

from collections.abc import Iterator
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from stream_svm.errors import Fault
from stream_svm.messages import Decoder
from stream_svm.messages.decoder import Values
from stream_svm.messages.parts import Id
from stream_svm.model import Model
from stream_svm.model.batches import Ints, Packed

RECORD_OVERHEAD = 64
"""Counted on top of a value's bytes, so that a batch of tiny records is bounded too."""
_PIECE_BYTES = 50_000
"""Decoded, this much fits the processor's cache, and is packed and freed while it is there."""
_SAMPLE = 8


class Intake(NamedTuple):
    """`Messages` with packed features."""

    rows: Ints
    ids: list[Id]
    packed: Packed
    labels: list[Any]
    weights: list[float | None]
    faults: dict[int, Fault]
    skipped: int
    value_bytes: int


def take_in(decoder: Decoder, model: Model, values: Values, keys: Values = ()) -> Intake:
    """Passes on the errors of `Decoder.decode`."""
    ids: list[Id] = []
    labels: list[Any] = []
    weights: list[float | None] = []
    faults: dict[int, Fault] = {}
    kept, value_bytes = np.ones(len(values), np.bool_), 0

    def features_by_piece() -> Iterator[list[Any]]:
        nonlocal value_bytes
        for piece in _pieces(values):
            messages = decoder.decode(values[piece], keys[piece])
            ids.extend(messages.ids)
            labels.extend(messages.labels)
            weights.extend(messages.weights)
            value_bytes += messages.value_bytes
            if messages.faults or messages.skipped:
                faults.update({piece.start + row: fault for row, fault in messages.faults.items()})
                kept[piece] = False
                kept[piece][messages.rows] = True
            yield messages.features

    packed = model.pack_pieces(features_by_piece())
    rows, skipped = kept.nonzero()[0], len(values) - len(ids) - len(faults)
    return Intake(rows, ids, packed, labels, weights, faults, skipped, value_bytes)


def _pieces(values: Values) -> Iterator[slice]:
    typical = sum(map(length_hint, values[:_SAMPLE])) // _SAMPLE + RECORD_OVERHEAD
    size = max(1, _PIECE_BYTES // typical)
    return (slice(start, start + size) for start in range(0, len(values), size))
