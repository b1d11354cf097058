"""The pipeline in this process, with no log."""

import json
from typing import NamedTuple

import numpy as np

from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields, ModelOptions
from stream_svm.pipeline.events import decode
from stream_svm.pipeline.pipeline import Pipeline
from tests.support.streams import encode


class Replayed(NamedTuple):
    predictions: list
    faults: dict
    pipeline: Pipeline


def events_of(model, messages, times=None, partitions=None, first=0, fields=None):
    """Messages as one topic's records, with these timestamps and offsets from `first` on."""
    values = [encode(message) for message in messages]
    partitions, times = (np.array(c or [0] * len(values), np.int64) for c in (partitions, times))
    events = decode(Decoder(fields or Fields()), model, values, (), times)
    return events.placed(0, partitions, first + np.arange(len(values)))


def replayed(
    messages, options=None, label_wait=None, batch=1000, times=None, pipeline=None, model=None
):
    """Runs the messages in batches. Faults are by position among all the messages."""
    messages = list(messages)
    model = model or Model(options or ModelOptions())
    pipeline = pipeline or Pipeline(model, Waiting(), label_wait)
    result = Replayed([], {}, pipeline)
    for start in range(0, len(messages), batch):
        part = slice(start, start + batch)
        events = events_of(pipeline.model, messages[part], times and times[part], first=start)
        predictions, faults = pipeline.process(events)
        result.predictions.extend(map(json.loads, predictions.as_lines().splitlines()))
        result.faults.update({start + row: fault for row, fault in faults.items()})
    return result
