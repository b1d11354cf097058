"""The decoder: a quick pass over the batch, then a careful one over whatever that left."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

from stream_svm.errors import Fault, Reason
from stream_svm.messages.faults import Unusable, kind_of, quote
from stream_svm.messages.parts import Id, Parts, Splitter
from stream_svm.messages.quick import QuickReader, absent
from stream_svm.options import Fields, ModelOptions


class Messages(NamedTuple):
    """A decoded batch. Each value is exactly one of: in `rows`, in `faults`, or skipped."""

    rows: Sequence[int]
    ids: list[Id]
    features: list[Any]
    labels: list[Any]
    weights: list[float | None]
    faults: dict[int, Fault]
    skipped: int


class Decoder:
    def __init__(
        self, fields: Fields, registry: Any = None, options: ModelOptions | None = None
    ) -> None:
        self._fields = fields
        self._quick = QuickReader(fields)
        self._splitter = Splitter(fields)

    def decode(
        self, values: Sequence[bytes | None], keys: Sequence[bytes | None] | None = None
    ) -> Messages:
        ids, features, labels, weights, doubtful = self._quick.read(values)
        doubtful.update(i for i in absent(features) if labels[i] is None)
        faults: dict[int, Fault] = {}
        kept = [True] * len(values)
        skipped = 0
        for i in sorted(doubtful):
            value = values[i]
            kept[i] = False
            if value is None:
                skipped += 1
                continue
            try:
                ids[i], features[i], labels[i], weights[i] = self._read(value)
                kept[i] = True
            except Unusable as unusable:
                faults[i] = unusable.fault
        if keys:
            for i in list(absent(ids)):
                if key := keys[i]:
                    ids[i] = key.decode(errors="backslashreplace")
        if not faults and not skipped:
            return Messages(range(len(values)), ids, features, labels, weights, faults, 0)
        return Messages(
            list(compress(range(len(values)), kept)),
            list(compress(ids, kept)),
            list(compress(features, kept)),
            list(compress(labels, kept)),
            list(compress(weights, kept)),
            faults,
            skipped,
        )

    def _read(self, value: bytes) -> Parts:
        try:
            record = json.loads(value.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise Unusable(Reason.MALFORMED, f"not JSON: {error}") from None
        if not isinstance(record, dict):
            raise Unusable(Reason.MALFORMED, f"the value is {kind_of(record)}, not an object")
        parts = self._splitter.split(record)
        if parts.features is None and parts.label is None:
            name = quote(self._fields.features)
            raise Unusable(Reason.NO_FEATURES, f"no features in {name}; see --features-field")
        return parts
