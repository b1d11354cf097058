"""A linear SVM that learns from a Kafka topic, exactly once, with no tuning.

`StreamSVM` and `sklearn.StreamSVC` are the whole public Python API. The rest is internal.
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
