"""What numbers and categories add to the scores: model/encoding/terms.py, as ONNX operators.

Each function returns tensors of [example, output], which sum to the fields' share of the scores.
"""

import numpy as np
from onnx import TensorProto

from stream_svm.compiled.arrays import Floats, Records
from stream_svm.export.fields import Number
from stream_svm.export.graph import Graph, Tensor
from stream_svm.features.tokens import CATEGORY, NUMBER
from stream_svm.features.walk import SHORTEST_VECTOR, VECTOR_HEAD
from stream_svm.model.encoding.scaling import CLIP, LARGEST, presence
from stream_svm.model.encoding.terms import (
    ALWAYS,
    COMMON_COUNT,
    COMMON_SHARE,
    KNOTS_EACH_SIDE,
    SIZES,
)
from stream_svm.model.encoding.vocabulary import KNOT, MAGNITUDE, STANDARD
from stream_svm.model.learner.learner import Learner

Vectors = list[list[Number | None]]
"""The numbers of each input. A field that is no list has one."""

_KNOTS = 2 * KNOTS_EACH_SIDE + 1
_MAGNITUDE_BITS = 13
"""A double's exponent and the first two bits of its fraction. The 50 bits below are dropped."""
_NO_ROW = 0
"""Row 0 is the bias, so no feature has it. Here it stands for a weight of zero."""


class Terms:
    def __init__(self, graph: Graph, learner: Learner, outputs: list[int]) -> None:
        self._graph, self._learner, self._outputs = graph, learner, outputs

    def _weights(self, rows: list[int], kind: int) -> Floats:
        """[row, output], times the size of that kind of term."""
        at = np.array(rows, np.int64)
        weights: Floats = self._learner.served_matrix(at)[:, self._outputs]
        weights[at == _NO_ROW] = 0
        return weights * (float(SIZES[kind]) if self._learner.scaler else 1.0)

    def _weighted(self, table: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        """The sum over an example's columns of each value times the table's row at its index."""
        g = self._graph
        parts = g("Mul", g("Gather", table, indices), g("Unsqueeze", values, [2]))
        return g("ReduceSum", parts, [1], keepdims=0)

    def category(self, strings: Tensor, rows: dict[str, int]) -> Tensor:
        """`strings` is [example, tag]. A category is one tag, and a repeated tag counts once."""
        g, places = self._graph, {row: i for i, row in enumerate(dict.fromkeys(rows.values()), 1)}
        indices = g.look_up(strings, {value: places[row] for value, row in rows.items()})
        same = g("Equal", g("Unsqueeze", indices, [1]), g("Unsqueeze", indices, [2]))
        repeats = g("ReduceSum", g("Cast", same, to=TensorProto.DOUBLE), [2], keepdims=0)
        table = g.constant(self._weights([_NO_ROW, *places], CATEGORY))
        return self._weighted(table, indices, g("Reciprocal", repeats))

    def numbers(self, given: Tensor, vectors: Vectors) -> list[Tensor]:
        """`given` is [example, column]. What is not finite is missing, and adds nothing."""
        g, scaler = self._graph, self._learner.scaler
        numbers = [number or Number(_NO_ROW, {}) for vector in vectors for number in vector]
        rows = [number.row for number in numbers]
        finite = g("Less", g("Abs", given), np.inf)
        x = g("Clip", g("Where", finite, given, 0.0), -LARGEST, LARGEST)
        if scaler is None:
            return [g("MatMul", x, self._weights(rows, NUMBER))]
        moments, clock = scaler.moments.rows[rows], self._learner.clock
        share = np.array([presence(each, clock) for each in moments])
        common = (share >= COMMON_SHARE) | (moments["count"] >= COMMON_COUNT)
        present = g("Cast", finite, to=TensorProto.DOUBLE)
        counted = g("Mul", present, common.astype(float))
        detailed = self._outside_long_lists(counted, present, vectors)
        varies = (moments["variance"] > 0).astype(float)
        varied, knotted = g("Mul", counted, varies), g("Mul", detailed, varies)
        return [
            self._relative(x, rows, moments, share),
            *self._magnitude(x, detailed, numbers),
            *self._standard_and_knots(x, varied, knotted, numbers, moments),
        ]

    def _outside_long_lists(self, counted: Tensor, present: Tensor, vectors: Vectors) -> Tensor:
        """`counted`, less the numbers past the head of a long list, which have only a z-score.

        A shorter list in the same field does give them knots and magnitudes. The input is padded,
        so a list is long if it has a number at a position that only a long one reaches.
        """
        g, starts = self._graph, np.cumsum([0, *map(len, vectors)])
        for vector, start in zip(vectors, starts, strict=False):
            if _has_been_long_and_short(vector):
                far, tail = np.zeros((starts[-1], 1)), np.zeros(starts[-1])
                far[start + SHORTEST_VECTOR - 1 : start + len(vector)] = 1
                tail[start + VECTOR_HEAD : start + len(vector)] = 1
                is_long = g("Min", g("MatMul", present, far), 1.0)
                counted = g("Mul", counted, g("Sub", 1.0, g("Mul", is_long, tail)))
        return counted

    def _relative(self, x: Tensor, rows: list[int], moments: Records, share: Floats) -> Tensor:
        g = self._graph
        typical = np.sqrt(moments["mean"] ** 2 + moments["variance"])
        scaled = g("Clip", g("Div", x, np.where(typical > 0, typical, 1.0)), -CLIP, CLIP)
        sizes = np.where(share < ALWAYS, np.sqrt(1 - share), 0.0)
        weights = self._weights(rows, NUMBER) * sizes[:, None]
        return g("MatMul", g("Where", typical > 0, scaled, g("Sign", x)), weights)

    def _magnitude(self, x: Tensor, counted: Tensor, numbers: list[Number]) -> list[Tensor]:
        """ONNX cannot read a double's bits, so a binary search finds them, one at a time."""
        g, codes = self._graph, 1 << _MAGNITUDE_BITS
        rows = {
            2 * codes * column + part: row
            for column, number in enumerate(numbers)
            for (kind, part), row in number.derived.items()
            if kind == MAGNITUDE
        }
        if not rows:
            return []
        edges = (np.arange(codes) << 50).view(np.float64)
        lowest = g.constant(np.where(np.isfinite(edges), edges, np.inf))
        size, bits = g("Abs", x), g.constant(0)
        for bit in reversed(range(_MAGNITUDE_BITS)):
            higher = g("Add", bits, 1 << bit)
            bits = g("Where", g("Less", size, g("Gather", lowest, higher)), bits, higher)
        signed = g("Where", g("Less", x, 0.0), g("Sub", bits, codes), bits)
        keys = g("Add", signed, 2 * codes * np.arange(len(numbers)))
        indices = g.look_up(keys, {key: i for i, key in enumerate(rows, start=1)})
        table = g.constant(self._weights([_NO_ROW, *rows.values()], MAGNITUDE))
        return [self._weighted(table, indices, counted)]

    def _standard_and_knots(
        self, x: Tensor, varied: Tensor, knotted: Tensor, numbers: list[Number], moments: Records
    ) -> list[Tensor]:
        g = self._graph
        deviation = np.sqrt(np.where(moments["variance"] > 0, moments["variance"], 1.0))
        z = g("Clip", g("Div", g("Sub", x, moments["mean"]), deviation), -1e9, 1e9)
        slopes = self._weights([n.derived.get((STANDARD, 0), _NO_ROW) for n in numbers], STANDARD)
        standard = g("MatMul", g("Mul", g("Clip", z, -CLIP, CLIP), varied), slopes)

        rows = [n.derived.get((KNOT, knot), _NO_ROW) for n in numbers for knot in range(_KNOTS)]
        table = g.constant(self._weights(rows, KNOT))
        squashed = g("Div", z, g("Add", g("Abs", z), 1.0))
        place = g("Mul", g("Add", squashed, 1.0), float(KNOTS_EACH_SIDE))
        knot = g("Cast", place, to=TensorProto.INT64)
        past = g("Mul", g("Sub", place, g("Cast", knot, to=TensorProto.DOUBLE)), knotted)
        below = g("Add", knot, _KNOTS * np.arange(len(numbers)))
        return [
            standard,
            self._weighted(table, below, g("Sub", knotted, past)),
            self._weighted(table, g("Add", below, 1), past),
        ]


def _has_been_long_and_short(vector: list[Number | None]) -> bool:
    """Only a long list gives a number a z-score alone. Fields named `v.0`, `v.1`, ... never do."""
    kinds = [{kind for kind, _ in number.derived} for number in vector[VECTOR_HEAD:] if number]
    return {STANDARD} in kinds and any(MAGNITUDE in each for each in kinds)
