"""One stream's figures: stream-svm through `replay`'s own path, the baselines and the peers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.quality import cache, nonlinear
from benchmarks.quality.peers import Guesses, error_rate
from benchmarks.quality.streams import TEXT_FIELD, Label, Stream, UnusableStream, schedule
from stream_svm.files import Rows
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.offline.replay import FileInput, Replay
from stream_svm.options import Fields, LabelWait, ModelOptions

_BATCH_ROWS = 2000
_BINS = 10


class Result(NamedTuple):
    stream: str
    rows: int
    multiclass: bool
    error: float
    calibration_error: float
    majority: float
    last_label: float
    peers: dict[str, float]

    @property
    def best_peer(self) -> float:
        return min(self.peers.values())

    def ratio(self, error: float) -> float:
        """`error` ÷ the best peer's. Each counts as one mistake at least, to keep it finite."""
        return max(error, 1 / self.rows) / max(self.best_peer, 1 / self.rows)


def measure(stream: Stream, delay: int, cache_folder: Path, interactions: bool = False) -> Result:
    """With `interactions`, the peers that learn them run too."""
    guesses, probabilities = _stream_svm(stream, delay, interactions)
    peers = cache.peer_errors(stream, delay, cache_folder)
    if interactions:
        peers |= cache.peer_errors(stream, delay, cache_folder, nonlinear)
    right = [guess == label for guess, label in zip(guesses, stream.labels, strict=True)]
    majority, last_label = _baselines(stream.labels, delay)
    return Result(
        stream=stream.name,
        rows=len(stream.labels),
        multiclass=stream.multiclass,
        error=error_rate(guesses, stream.labels),
        calibration_error=calibration_error(
            probabilities, right if stream.multiclass else stream.labels
        ),
        majority=error_rate(majority, stream.labels),
        last_label=error_rate(last_label, stream.labels),
        peers=peers,
    )


def calibration_error(probabilities: Sequence[float], happened: Sequence[object]) -> float:
    """The gap between probability and frequency in equal-width bins, weighted by their sizes."""
    promised = np.array(probabilities)
    bins = np.minimum((promised * _BINS).astype(int), _BINS - 1)
    gaps = np.bincount(bins, weights=promised - np.array(happened, float))
    return float(np.abs(gaps).sum() / len(promised))


def _stream_svm(stream: Stream, delay: int, interactions: bool) -> tuple[Guesses, list[float]]:
    model = Model(
        ModelOptions(text=(TEXT_FIELD,), multiclass=stream.multiclass, interactions=interactions)
    )
    replay = Replay(model, LabelWait(wait_ms=1) if delay else None)
    values = list(map(msgspec.json.encode, _messages(stream, delay)))
    guesses, probabilities = [], []
    batches = (values[start : start + _BATCH_ROWS] for start in range(0, len(values), _BATCH_ROWS))
    file = FileInput(Decoder(Fields()), (Rows(range(len(batch)), batch, {}) for batch in batches))
    for published in replay.run([file]):
        for fault in replay.take_rejects(count=True).values():
            raise UnusableStream(f"{stream.name}: {fault.detail}")
        guesses += [published.outputs[number] for number in published.scores.classes]
        probabilities += published.scores.probabilities.tolist()
    return guesses if stream.multiclass else [guess == 1 for guess in guesses], probabilities


def _messages(stream: Stream, delay: int) -> Iterator[dict[str, object]]:
    """A delayed label is a message of its own, which the pipeline joins by id."""
    for row, labelled in schedule(len(stream.labels), delay):
        if labelled == row:
            yield {"features": stream.features[row], "label": stream.labels[row]}
            continue
        yield {"id": row, "features": stream.features[row]}
        if labelled is not None:
            yield {"id": labelled, "label": stream.labels[labelled]}


def _baselines(labels: list[Label], delay: int) -> tuple[Guesses, Guesses]:
    """The commonest label so far, and the latest one, among those that have arrived."""
    counts: Counter[Label | None] = Counter()
    commonest = latest = None
    majority, last_label = [], []
    for _, labelled in schedule(len(labels), delay):
        majority.append(commonest)
        last_label.append(latest)
        if labelled is not None:
            latest = labels[labelled]
            counts[latest] += 1
            commonest = max(commonest, latest, key=counts.__getitem__)
    return majority, last_label
