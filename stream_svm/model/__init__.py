"""The linear SVM. It knows nothing of Kafka, JSON messages or Prometheus.

Start with svm/loss.py (the hinge loss), svm/pegasos.py (the step) and learner/loop.py (the loop).
The default learner is svm/ensemble.py. A *term* is one non-zero of x: see encoding/terms.py.
"""

from stream_svm.model.batches import NO_CLASS, UNLABELLED, Examples, LateLabels, Scores
from stream_svm.model.model import Model
from stream_svm.model.monitor.losses import Totals
from stream_svm.model.report import Report

__all__ = [
    "NO_CLASS",
    "UNLABELLED",
    "Examples",
    "LateLabels",
    "Model",
    "Report",
    "Scores",
    "Totals",
]
