"""`StreamSVC`: the soft-margin SVM as a scikit-learn classifier, on the daemon's Pegasos step."""

from stream_svm.extras import require

require("sklearn", extra="sklearn", job="StreamSVC")

from stream_svm.sklearn.classifier import StreamSVC  # noqa: E402

__all__ = ["StreamSVC"]
