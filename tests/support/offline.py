"""The pipeline in this process, with no log."""

import json
from typing import NamedTuple

from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields, ModelOptions
from stream_svm.pipeline.intake import take_in
from stream_svm.pipeline.join import Stamps
from stream_svm.pipeline.pipeline import Pipeline
from tests.support.streams import encode


class Replayed(NamedTuple):
    predictions: list
    faults: dict
    pipeline: Pipeline


def replayed(
    messages, options=None, label_wait=None, batch=1000, times=None, pipeline=None, model=None
):
    """Runs the messages in batches. Faults are by position among all the messages."""
    values = [encode(message) for message in messages]
    times = times or [0] * len(values)
    pipeline = pipeline or Pipeline(
        model or Model(options or ModelOptions()), Waiting(), label_wait
    )
    result, decoder = Replayed([], {}, pipeline), Decoder(Fields())
    for start in range(0, len(values), batch):
        some = values[start : start + batch]
        stamps = Stamps(times[start : start + batch], [0] * len(some))
        predictions, faults = pipeline.process(take_in(decoder, some), stamps)
        result.predictions.extend(map(json.loads, predictions.as_lines().splitlines()))
        result.faults.update({start + row: fault for row, fault in faults.items()})
    return result
