"""Endless streams of messages: a data set's rows over and over, or fresh ones, under new ids."""

import gzip
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec

from benchmarks import fresh
from benchmarks.figures import Failed

Message = tuple[bytes, bytes]
"""A key, which is the id, and a value."""
Rows = list[tuple[dict[str, Any], int]]

LABEL_DELAY = 500
LARGE_BATCH_BYTES, SMALL_BATCH_BYTES = 900_000, 16_384
WAIT_FOR_LABELS = ("--label-wait", "24h")
_STAND_IN_ROWS = 20_000


class Stream(Protocol):
    """What a speed trial needs of its input."""

    name: str
    options: Sequence[str]
    """What stream-svm must be told."""
    row_bytes: float
    batch_bytes: int
    """The `batch.size` of the producer that writes its backlogs."""
    first_wait: int
    """How many examples pass before the first is learned."""
    label_input: bool
    """Whether labels have a topic of their own. Then `labels(ids)` gives its messages."""

    def messages(self, ids: range) -> Iterator[Message]: ...

    def label(self, id: int) -> int: ...

    def learned(self, sent: int) -> int:
        """The least that a model has learned, once it has read that many examples."""


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    """What a script must do to the features: "numeric", "mixed", "text" or "vector"."""
    rows: Sequence[fresh.Row]
    label_delay: int = 0
    label_input = False
    more_options: tuple[str, ...] = ()
    batch_bytes: int = LARGE_BATCH_BYTES

    @property
    def options(self) -> list[str]:
        text = ["--text", "text"] if self.kind == "text" else []
        return [*text, *(WAIT_FOR_LABELS if self.label_delay else []), *self.more_options]

    @property
    def row_bytes(self) -> float:
        return 30 + sum(len(features) for features, _ in self.rows) / len(self.rows)

    @property
    def first_wait(self) -> int:
        return self.label_delay

    def label(self, id: int) -> int:
        return self.row(id)[1]

    def learned(self, sent: int) -> int:
        return sent - self.label_delay

    def row(self, id: int) -> fresh.Row:
        return self.rows[id % len(self.rows)]

    def messages(self, ids: range) -> Iterator[Message]:
        """One example for each id. A late label goes just before the example that it trails."""
        for id in ids:
            features, label = self.row(id)
            if not self.label_delay:
                yield example(id, features, label)
                continue
            if (earlier := id - self.label_delay) >= 0:
                yield b"%d" % earlier, b'{"id":"%d","label":%d}' % (earlier, self.row(earlier)[1])
            yield example(id, features)


@dataclass(frozen=True, kw_only=True)
class FreshWorkload(Workload):
    """Its rows are made as they are needed, and `rows` holds only the first few."""

    source: fresh.Fresh

    @classmethod
    def of(cls, name: str, kind: str, make: fresh.Maker) -> Self:
        source = fresh.Fresh(make)
        return cls(name, kind, source.block(0), source=source)

    def label(self, id: int) -> int:
        return self.source.label(id)

    def row(self, id: int) -> fresh.Row:
        return self.source.row(id)


def example(id: int, features: bytes, label: int | None = None) -> Message:
    if label is None:
        return b"%d" % id, b'{"id":"%d","features":%b}' % (id, features)
    return b"%d" % id, b'{"id":"%d","features":%b,"label":%d}' % (id, features, label)


def load(name: str, folder: Path | None) -> Workload:
    """The stream NAME.jsonl.gz in `folder`. With no folder, a generated one of its shape."""
    if name == "late_labels":
        return replace(load("adult", folder), name=name, label_delay=LABEL_DELAY)
    if name == "elec2_16kb":
        return replace(load("elec2", folder), name=name, batch_bytes=SMALL_BATCH_BYTES)
    if name in _GENERATED:
        return FreshWorkload.of(name, *_GENERATED[name])
    kind, generate = _STAND_INS[name]
    read = _read(folder / f"{name}.jsonl.gz") if folder else generate()
    rows = [(msgspec.json.encode(x), int(y == 1)) for x, y in read]
    if name == "sms_spam":
        return FreshWorkload.of(name, kind, fresh.spliced(rows))
    return Workload(name, kind, rows)


def read_lines(path: Path) -> list[Any]:
    try:
        lines = gzip.decompress(path.read_bytes())
    except OSError as error:
        raise Failed(f"Cannot read {path}: {error.strerror or error}") from error
    return msgspec.json.Decoder().decode_lines(lines)


def _read(path: Path) -> Rows:
    return [(row["features"], row["label"]) for row in read_lines(path)]


def _narrow() -> Rows:
    from river.datasets import synth

    stream = synth.Hyperplane(seed=1, n_features=6, mag_change=0.001).take(_STAND_IN_ROWS)
    return [({f"x{i}": round(float(v), 6) for i, v in x.items()}, y) for x, y in stream]


def _mixed(function: int) -> Rows:
    from river.datasets import synth

    stream = synth.Agrawal(function, perturbation=0.05, seed=1).take(_STAND_IN_ROWS)
    categories = {"elevel", "car", "zipcode"}
    return [
        ({k: f"{k}-{v}" if k in categories else round(v) for k, v in x.items()}, y)
        for x, y in stream
    ]


def _text() -> Rows:
    """Fifteen words with Zipf's frequencies. Each class favours its own half of them."""
    chance, words = random.Random(1), range(4000)
    weights = list(accumulate(1 / (1 + rank) for rank in words))
    rows = []
    for label in chance.choices((0, 1), k=_STAND_IN_ROWS):
        ranks = chance.choices(words, cum_weights=weights, k=15)
        text = " ".join(f"w{2 * rank + (label ^ (chance.random() < 0.35))}" for rank in ranks)
        rows.append(({"text": text}, label))
    return rows


_GENERATED = {"dense500": ("numeric", fresh.dense), "embeddings": ("vector", fresh.embeddings)}
_STAND_INS: dict[str, tuple[str, Callable[[], Rows]]] = {
    "elec2": ("numeric", _narrow),
    "adult": ("mixed", lambda: _mixed(6)),
    "bank": ("mixed", lambda: _mixed(8)),
    "sms_spam": ("text", _text),
    "waimai_zh": ("text", _text),
}
