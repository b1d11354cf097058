"""Warns, once for each field, of strings that were probably not meant as categories.

It looks at a sample of the categories that got a row since it last looked, so the kernel pays
nothing for it. What it has seen is not part of the model's state.
"""

import re
from dataclasses import dataclass

import numpy as np

from stream_svm.features.tokens import CATEGORY
from stream_svm.model.storage.store import Store
from stream_svm.options import ModelOptions

_SAMPLE = 256
_MOST_FIELDS = 1000
_ENOUGH = 30
_ENOUGH_FOR_AN_ID = 500
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


@dataclass
class _Evidence:
    since: int
    values: float = 0.0
    numbers: float = 0.0
    sentences: float = 0.0

    def add(self, value: str, stands_for: float) -> None:
        self.values += stands_for
        self.numbers += stands_for * bool(_NUMBER.fullmatch(value))
        unspaced = len(value) >= 6 and len(value.encode()) > 2.5 * len(value)
        self.sentences += stands_for * (unspaced or len(value.split()) >= 4)

    def warning(self, field: str, examples: int) -> str | None:
        new_share = self.values / max(examples - self.since, 1)
        if self.values >= _ENOUGH and self.numbers > 0.9 * self.values:
            return (
                f"feature {field!r} looks like numbers sent as strings, and each is being learned "
                f"as a category: pass --numeric {field}, or --categorical {field} if that is right"
            )
        if self.values >= _ENOUGH and self.sentences > 0.5 * self.values and new_share > 0.2:
            return (
                f"feature {field!r} looks like free text, and each whole value is being learned "
                f"as a category: pass --text {field}"
            )
        if self.values >= _ENOUGH_FOR_AN_ID and new_share > 0.8:
            return (
                f"feature {field!r} looks like an id, since nearly every value is new, and it "
                f"only uses up --max-features: pass --ignore {field}"
            )
        return None


class Adviser:
    def __init__(self, store: Store) -> None:
        self._evidence: dict[str, _Evidence] = {}
        self._settled: set[str] = set()
        self.skip_to(store)

    def skip_to(self, store: Store) -> None:
        """Pass over the rows there are now: another process has learned them."""
        self._row = store.named_rows
        self._step = int(store.state.core["step"][0])

    def take_warnings(self, store: Store, options: ModelOptions) -> list[str]:
        kinds = store.state.entries["kind"][self._row : store.named_rows]
        rows = self._row + np.flatnonzero(kinds == CATEGORY)
        sample = rows
        if len(rows) > _SAMPLE:  # At random, because fields take turns.
            sample = np.random.default_rng(self._row).choice(rows, _SAMPLE, replace=False)
        fields = set()
        for row in sample.tolist():
            name, cut = store.name(row).encode(), int(store.state.entries["field_length"][row])
            field = name[:cut].decode(errors="ignore")
            if field in self._evidence or len(self._evidence) < _MOST_FIELDS:
                evidence = self._evidence.setdefault(field, _Evidence(since=self._step))
                evidence.add(name[cut + 1 :].decode(errors="ignore"), len(rows) / len(sample))
                fields.add(field)
        self.skip_to(store)
        declared = tuple(f"{path}." for path in options.categorical + options.text)
        warnings = []
        for field in sorted(fields - self._settled):
            warning = self._evidence[field].warning(field, self._step)
            if warning and field.isprintable() and not f"{field}.".startswith(declared):
                warnings.append(warning)
                self._settled.add(field)
        return warnings
