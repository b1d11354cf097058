"""What Kafka Connect's and Debezium's envelopes ask of the quick path."""

from itertools import chain, compress, count
from typing import Any

import msgspec

from stream_svm.messages import decimals
from stream_svm.messages.faults import Unusable
from stream_svm.messages.parsing import plan_for
from stream_svm.messages.parts import is_among, lookup
from stream_svm.options import Fields


class Envelope:
    """The path to the features tells which envelopes to expect. Other streams pay nothing."""

    def __init__(self, fields: Fields) -> None:
        top, *self._below = fields.features.split(".")
        self._path = fields.features
        self.connect = top == "payload"
        self.debezium = "after" in (top, *self._below[:1])
        self._only_features_matter = all(
            is_among(path, fields.features) or not is_among(path, "payload")
            for path in (fields.id, fields.label, fields.weight)
        )

    def review(self, features: list[Any], schemas: list[msgspec.Raw], doubtful: set[int]) -> None:
        """Decodes the decimals among a batch's features, or marks their rows as doubtful."""
        all_described = bool(schemas)
        previous, fix = None, None
        for i, schema in enumerate(schemas):
            if i in doubtful:
                continue
            try:
                if schema != previous:
                    text = bytes(schema) or b"null"
                    all_described &= text.startswith(b"{")
                    fix, previous = plan_for(text), schema
                if fix and not (self._only_features_matter and self._fix(fix, features[i])):
                    doubtful.add(i)
            except Unusable:
                doubtful.add(i)
        if self.debezium and not all_described:
            rows = [item.values() if type(item) is dict else item or () for item in features]
            if decimals.is_suspect(chain.from_iterable(rows)):
                doubtful.update(compress(count(), map(decimals.is_suspect, rows)))

    def _fix(self, fix: decimals.Fix, features: Any) -> bool:
        """A fix takes the whole payload, so wrap the features. True if it worked in place."""
        value = features
        for key in reversed(self._below):
            value = {key: value}
        return lookup({"payload": fix(value)}, self._path) is features
