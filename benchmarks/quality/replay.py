"""Runs `stream-svm replay` as a user would, and reads its predictions back."""

import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.children import ROOT, STREAM_SVM
from benchmarks.figures import Failed

Input = Path | Iterable[bytes]
"""A file, or its lines."""


class Predictions(NamedTuple):
    """In the order of the examples."""

    score: np.ndarray
    probability: np.ndarray
    flagged: np.ndarray


class _Prediction(msgspec.Struct, gc=False):
    id: int
    score: float
    probability: float
    flagged: bool = False


def replay(
    ids: Sequence[int], examples: Input, labels: Input, options: Sequence[str]
) -> Predictions:
    """Fails unless the examples with these `ids` each get one prediction, in that order."""
    with tempfile.TemporaryDirectory(prefix="stream-svm-benchmark-") as scratch:
        output = Path(scratch, "predictions.jsonl")
        command = [*STREAM_SVM, "replay", _file(examples, Path(scratch, "examples.jsonl"))]
        command += ["--label-input", _file(labels, Path(scratch, "labels.jsonl"))]
        command += [*options, "--predictions", output]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
        if done.returncode:
            raise Failed(f"replay failed:\n{done.stderr[-2000:]}")
        rows = msgspec.json.Decoder(_Prediction).decode_lines(output.read_bytes())
    if [row.id for row in rows] != list(ids):
        raise Failed(f"replay's {len(rows):,} predictions are not those of {len(ids):,} examples.")
    return Predictions(
        *(np.array([getattr(row, name) for row in rows]) for name in Predictions._fields)
    )


def _file(source: Input, spare: Path) -> Path:
    if isinstance(source, Path):
        return source.resolve()
    spare.write_bytes(b"".join(line + b"\n" for line in source))
    return spare
