"""Finds the examples that two models have both answered, with their labels and both answers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Flags, Ints, Records
from stream_svm.errors import Fatal
from stream_svm.log.interface import Log, Partition, Record
from stream_svm.model.batches import ASSUMED, COUNT, SCORE, UNLABELLED
from stream_svm.model.storage.forms import reading
from stream_svm.pipeline.label_log import ENTRY, LabelPage, first_place
from stream_svm.state.frames import decode_chunk
from stream_svm.state.names import Names
from stream_svm.state.reading import read_to_end

MOST_ENTRIES = 4_000_000
"""Past this many in the label log, a random half of the examples is left out, and so on."""
_MATURE = 0.9
"""An example is old enough to judge once this share of the labels would have come."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_RECORDS_PER_POLL = 8192

ANSWER = np.dtype(
    [("found", "?"), ("class", "i2"), ("score", "f8"), ("probability", "f8"), ("flagged", "i1")]
)
"""`flagged` is -1 if the model flags nothing."""


class Labels(NamedTuple):
    """Labelled examples, in the order in which the fork scored them."""

    places: Records
    labels: Ints
    """The number of each one's latest label. In a binary model, 1 is the positive class."""
    assumed: Flags
    """Whether that is only the `--on-timeout` label, and the wait is not over."""
    mature: Flags
    """Whether it is old enough for its label to have come, if it was to get one."""
    classes: dict[int | str | None, int]
    share: float
    """Of all the examples since the fork."""


def read_labels(log: Log, names: Names) -> Labels:
    classes: dict[int | str | None, int] = {}
    parts, held, halvings = [np.empty(0, ENTRY)], 0, 0
    for record in read_to_end(log, Partition(names.label_log, 0)):
        parts.append(_sampled(_entries(record, classes), halvings))
        held += len(parts[-1])
        while held > MOST_ENTRIES:
            halvings += 1
            parts = [_sampled(np.concatenate(parts), halvings)]
            held = len(parts[0])
    entries = np.concatenate(parts)
    scored, changed, latest = _histories(entries)
    known = entries["label"][latest] != UNLABELLED
    scored, changed, latest = scored[known], changed[known], latest[known]
    places, labels = entries["place"][scored], entries["label"][latest]
    assumed = entries["action"][latest] & (ASSUMED | COUNT) == ASSUMED
    clock = np.cumsum(entries["action"] & SCORE != 0)
    delays = (clock[changed] - clock[scored])[changed > scored]
    mature = _mature(clock.max(initial=0) - clock[scored], assumed, delays)
    return Labels(places, labels, assumed, mature, classes, 0.5**halvings)


def _mature(ages: Ints, assumed: Flags, delays: Ints) -> Flags:
    """Whether each example is old enough for its label to have come.

    Among the newest, a positive that a model has rightly found still looks negative. That would
    count against the model that has improved most. Ages and delays are in examples.
    """
    delay = np.quantile(delays, _MATURE) if len(delays) else -1
    return (ages > delay) | ~np.logical_or.accumulate(assumed)


def _entries(record: Record, classes: dict[int | str | None, int]) -> Records:
    """Each shard numbers the classes in its own way, so they are numbered anew, by name."""
    with reading(f"a page of {record.topic}"):
        page = msgspec.msgpack.decode(decode_chunk(record).body, type=LabelPage)
        entries = np.frombuffer(page.entries, ENTRY).copy()
    numbers = [classes.setdefault(name, len(classes)) for name in page.classes if name is not None]
    entries["label"] = np.array([*numbers, UNLABELLED])[entries["label"]]
    return entries


def _sampled(entries: Records, halvings: int) -> Records:
    kept: Records = entries[entries["key"] * _MIXER <= np.uint64((1 << (64 - halvings)) - 1)]
    return kept


def _histories(entries: Records) -> tuple[Ints, Ints, Ints]:
    """For each example, the entry that scored it, that which last changed its label, and its last.

    An id that is scored again is another example.
    """
    order = np.argsort(entries["key"], kind="stable")
    keys, labels = entries["key"][order], entries["label"][order]
    scores = entries["action"][order] & SCORE != 0
    firsts = np.flatnonzero(scores | (keys != np.roll(keys, 1)))
    lasts = np.append(firsts, len(keys))[1:] - 1
    changes = np.maximum.accumulate(
        np.arange(len(keys)) * (scores | (labels != np.roll(labels, 1)))
    )
    own = np.flatnonzero(scores[firsts])  # The others were scored before the fork.
    own = own[np.argsort(order[firsts[own]])]
    return order[firsts[own]], order[changes[lasts[own]]], order[lasts[own]]


class _Prediction(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    prediction: int | str | None
    score: float
    probability: float | None = None
    flagged: bool | None = None
    model: str | None = None


def read_answers(
    log: Log, model: str, output: str, starts: Mapping[int, int], labels: Labels
) -> Records:
    """What the model has published for each of the examples. `starts` spares older records."""
    answers, order = np.zeros(len(labels.places), ANSWER), np.argsort(labels.places)
    places = labels.places[order]
    own = (p for p in _predictions(_records(log, output, starts)) if p.model in (model, None))
    while len(places) and (some := list(islice(own, _RECORDS_PER_POLL))):
        wanted = np.array([first_place(p.topic, p.partition) + p.offset for p in some], np.uint64)
        at = places.searchsorted(wanted).clip(max=len(places) - 1)
        found = np.flatnonzero(places[at] == wanted)
        answers[order[at[found]]] = [_answer(some[i], labels) for i in found.tolist()]
    return answers


def _answer(p: _Prediction, labels: Labels) -> tuple[bool, int, float, float, int]:
    probability = np.nan if p.probability is None else p.probability
    flagged = -1 if p.flagged is None else p.flagged
    return True, labels.classes.get(p.prediction, UNLABELLED), p.score, probability, flagged


def _records(log: Log, name: str, starts: Mapping[int, int]) -> Iterator[Record]:
    topic = log.topic(name)
    if topic is None:
        raise Fatal(f"{name} does not exist, so there are no predictions to compare.")
    for number in range(topic.partitions):
        span, start = log.span(partition := Partition(name, number)), starts.get(number, 0)
        start = start if span.start <= start <= span.end else span.start
        with closing(read_to_end(log, partition, start, _RECORDS_PER_POLL)) as records:
            yield from records


def _predictions(records: Iterable[Record]) -> Iterator[_Prediction]:
    decode = msgspec.json.Decoder(_Prediction).decode
    for record in records:
        with suppress(msgspec.DecodeError):  # Other programs may write to an `--output` topic.
            yield decode(record.value or b"")
