"""Compiles, or loads from the cache, every kernel that a shard will call."""

import msgspec

from stream_svm.compiled.strings import ByteStrings
from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.messages.same_keys import SameKeys
from stream_svm.model import Model
from stream_svm.options import Fields
from stream_svm.pipeline.events import decode
from stream_svm.pipeline.merge import Merge
from stream_svm.pipeline.pipeline import Pipeline, predict
from stream_svm.pipeline.timeline import Timeline
from stream_svm.service.config import Config


def warm_up(config: Config) -> None:
    """Takes a throwaway model through one commit."""
    model, follower = Model(config.options), Model(config.options)
    model.set_shards(config.shards)
    follower.set_shards(config.shards)
    label = config.options.classes[0] if config.options.classes else 1
    features = dict.fromkeys(["x", *config.options.entity], 1)
    example = msgspec.json.encode({"id": "a", "features": features, "label": label})
    events, merge = decode(Decoder(Fields()), model, [example]), Merge([Timeline()] * 2)
    SameKeys("features", list(features)).count(events.values)
    ByteStrings.gathered([events.keys, events.values]).tolist()
    for queue in merge.queues:
        queue.add(events)
    merge.advance(behind=())
    Pipeline(model, Waiting(), config.label_wait).process(merge.take())
    if config.shards > 1 and (changes := model.take_changes()):
        follower.merge(changes)
    Model(config.options).apply_delta(model.take_delta())
    predict(Model.from_snapshot(model.snapshot()), events, explain=True)
    model.report()
