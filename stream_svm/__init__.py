"""A linear SVM that learns from a Kafka topic, exactly once, with no tuning.

`StreamSVM` and `sklearn.StreamSVC` are the whole public Python API. The rest is internal.

To read the source, start with:

    model/svm/pegasos.py     the step, with the hinge loss beside it in loss.py
    model/learner/loop.py    encode, score and step, for each example of a batch
    pipeline/pipeline.py     from a batch of messages to predictions
    service/daemon.py        the main loop, which drives a service/runner.py for each shard
    service/shard/shard.py   the commit
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_svm.estimator import StreamSVM

__version__ = "0.3.0"
__all__ = ["StreamSVM"]


def __getattr__(name: str) -> object:
    # Importing river and numba takes seconds, which `stream-svm --help` must not pay.
    if name == "StreamSVM":
        from stream_svm.estimator import StreamSVM

        return StreamSVM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
