"""Compiles, or loads from the cache, the machine code that a shard will call."""

from itertools import product

import msgspec
import numpy as np

from stream_svm.compiled.strings import ByteStrings
from stream_svm.features.search import have_value
from stream_svm.join.waiting import Waiting
from stream_svm.limits import LONGEST_WAIT_MS
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields, LabelWait, ModelOptions
from stream_svm.pipeline.events import decode
from stream_svm.pipeline.merge import Merge
from stream_svm.pipeline.pipeline import Pipeline, predict
from stream_svm.pipeline.timeline import Timeline


def warm_up_all() -> None:
    """For every kind of model, whatever its options."""
    for lam, multiclass, cross in product((None, 1.0), (False, True), ((), ("x,y",))):
        options = ModelOptions(lam=lam, multiclass=multiclass, cross=cross, entity=("card",))
        warm_up(options, LabelWait(wait_ms=1000), shards=2)
    warm_up(ModelOptions(flag_rate=0.01, flag_by="x", reasons=1))
    model = Model(options)
    model.forget("card", "1")
    model.rewind(Model(options))
    have_value(b"", np.zeros(0, np.int64), "card", "1", options)


def warm_up(options: ModelOptions, label_wait: LabelWait | None = None, shards: int = 1) -> None:
    """Takes a throwaway model through one commit."""
    model, follower = Model(options), Model(options)
    model.set_shards(shards)
    follower.set_shards(shards)
    label = options.classes[0] if options.classes else 1
    features = dict.fromkeys(["x", *options.entity], 1)
    example = msgspec.json.encode({"id": "a", "features": features, "label": label})
    events, merge = decode(Decoder(Fields()), model, [example]), Merge([Timeline()] * 2)
    ByteStrings.gathered([events.keys, events.values]).tolist()
    for queue in merge.queues:
        queue.add(events)
    merge.advance(behind=())
    pipeline = Pipeline(model, Waiting(), label_wait)
    pipeline.process(merge.take())
    pipeline.pass_silence(LONGEST_WAIT_MS)  # With --on-timeout, only this counts the example.
    if shards > 1 and (changes := model.take_changes()):
        follower.merge(changes)
    Model(options).apply_delta(model.take_delta())
    predict(Model.from_snapshot(model.snapshot()), events, explained=True)
    model.report()
    model.pack([{"unusable": b""}])
