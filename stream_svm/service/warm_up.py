"""Compiles, or loads from the cache, every kernel that a shard will call."""

from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields
from stream_svm.pipeline.intake import take_in
from stream_svm.pipeline.join import Stamps
from stream_svm.pipeline.pipeline import Pipeline, predict
from stream_svm.service.config import Plan


def warm_up(plan: Plan) -> None:
    """Takes a throwaway model through one commit."""
    model, follower = Model(plan.options), Model(plan.options)
    model.set_shards(plan.shards)
    follower.set_shards(plan.shards)
    intake = take_in(Decoder(Fields()), [b'{"id": "a", "features": {"x": 1}}'])
    intake.labels[0] = plan.options.classes[0] if plan.options.classes else 1
    pipeline = Pipeline(model, Waiting(), plan.patience)
    pipeline.process(intake, Stamps([0], [0]))
    pipeline.expire(0)
    if plan.shards > 1 and (changes := model.take_changes()):
        follower.merge(changes)
    Model(plan.options).apply_delta(model.take_delta())
    predict(Model.from_snapshot(model.snapshot()), intake, explain=True)
    model.report()
