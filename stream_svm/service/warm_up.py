"""Compiles, or loads from the cache, every kernel that a shard will call."""

from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields
from stream_svm.pipeline.intake import take_in
from stream_svm.pipeline.join import Stamps
from stream_svm.pipeline.pipeline import Pipeline, predict
from stream_svm.service.config import Config


def warm_up(config: Config) -> None:
    """Takes a throwaway model through one commit."""
    model, follower = Model(config.options), Model(config.options)
    model.set_shards(config.shards)
    follower.set_shards(config.shards)
    intake = take_in(Decoder(Fields()), [b'{"id": "a", "features": {"x": 1}}'])
    intake.labels[0] = config.options.classes[0] if config.options.classes else 1
    pipeline = Pipeline(model, Waiting(), config.label_wait)
    pipeline.process(intake, Stamps([0], [0]))
    pipeline.expire(0)
    if config.shards > 1 and (changes := model.take_changes()):
        follower.merge(changes)
    Model(config.options).apply_delta(model.take_delta())
    predict(Model.from_snapshot(model.snapshot()), intake, explain=True)
    model.report()
