"""Ever new rows, for the workloads that a model would otherwise learn by heart."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import msgspec
import numpy as np
from numpy.random import Generator, default_rng

Row = tuple[bytes, int]
"""Features as JSON, and a label."""
Maker = Callable[[Generator], list[Row]]
"""Makes a block of rows."""

BLOCK = 256
_FLIPPED_SHARE = 0.012
_encode = msgspec.json.Encoder().encode


class Fresh:
    """Each block is seeded by its number, so a row depends on its id alone."""

    def __init__(self, make: Maker) -> None:
        self._make = make
        self._labels: dict[int, bytes] = {}
        """Kept, so that checking the predictions does not make every row again."""
        self.block = lru_cache(maxsize=1)(self._block)

    def row(self, id: int) -> Row:
        return self.block(id // BLOCK)[id % BLOCK]

    def label(self, id: int) -> int:
        labels = self._labels.get(id // BLOCK)
        return labels[id % BLOCK] if labels else self.row(id)[1]

    def _block(self, number: int) -> list[Row]:
        rows = self._make(default_rng([1, number]))
        self._labels[number] = bytes(label for _, label in rows)
        return rows


def dense(chance: Generator) -> list[Row]:
    """500 named numbers. The label is the sign of the sum of every tenth."""
    vectors = chance.standard_normal((BLOCK, 500)).round(4)
    names, labels = [f"x{i}" for i in range(500)], vectors[:, ::10].sum(axis=1) > 0
    return [
        (_encode(dict(zip(names, x, strict=True))), int(y))
        for x, y in zip(vectors.tolist(), labels, strict=True)
    ]


def embeddings(chance: Generator) -> list[Row]:
    """A list of 1,536 numbers, of unit length. The label is a noisy side of one plane."""
    vectors = chance.standard_normal((BLOCK, 1536))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    labels = (vectors * _plane()).sum(axis=1) + chance.normal(0, 0.1, BLOCK) > 0
    return [
        (_encode({"embedding": x}), int(y))
        for x, y in zip(vectors.round(9).tolist(), labels, strict=True)
    ]


@cache
def _plane() -> np.ndarray:
    return default_rng(0).standard_normal(1536)


def spliced(rows: Sequence[Row]) -> Maker:
    """Joins halves of two texts of one class around a made-up word, and flips a few labels.

    The made-up words have a long tail, so the vocabulary keeps growing, ever more slowly.
    """
    heads, tails = [], {0: [], 1: []}
    for features, label in rows:
        words = msgspec.json.decode(features)["text"].split()
        heads.append((" ".join(words[: len(words) // 2]), label))
        tails[label].append(" ".join(words[len(words) // 2 :]))

    def make(chance: Generator) -> list[Row]:
        firsts, seconds = chance.integers(len(rows), size=BLOCK), chance.random(BLOCK)
        words, flips = chance.zipf(1.5, BLOCK), chance.random(BLOCK) < _FLIPPED_SHARE
        draws = (each.tolist() for each in (firsts, seconds, words, flips))
        made = []
        for first, second, word, flip in zip(*draws, strict=True):
            head, label = heads[first]
            tail = tails[label][int(second * len(tails[label]))]
            made.append((_encode({"text": f"{head} z{word:x} {tail}"}), label ^ flip))
        return made

    return make
