"""The linear SVM. It knows nothing of Kafka, JSON messages or Prometheus.

Start with losses.py (the hinge loss), learners/pegasos.py (the step) and kernel.py (the loop).
The default learner is learners/lanes.py and mixture.py, on the terms of encoding/terms.py.
"""

from stream_svm.model.batches import NO_CLASS, SCORE_NOW, UNLABELLED, Examples, Recall, Scores
from stream_svm.model.model import Model
from stream_svm.model.reports.report import Report, Totals

__all__ = [
    "NO_CLASS",
    "SCORE_NOW",
    "UNLABELLED",
    "Examples",
    "Model",
    "Recall",
    "Report",
    "Scores",
    "Totals",
]
