"""The linear SVM. It knows nothing of Kafka, JSON messages or Prometheus.

Start with losses.py (the hinge loss), pegasos.py (the step) and kernel.py (the loop).
The default learner is lanes.py and mixture.py, on the features of features/terms.py.
"""

from stream_svm.model.batches import (
    NO_CLASS,
    SCORE_NOW,
    UNLABELLED,
    Examples,
    Floats,
    Ints,
    Packed,
    Recall,
    Scores,
)
from stream_svm.model.model import Model
from stream_svm.model.report import Report, Totals

__all__ = [
    "NO_CLASS",
    "SCORE_NOW",
    "UNLABELLED",
    "Examples",
    "Floats",
    "Ints",
    "Model",
    "Packed",
    "Recall",
    "Report",
    "Scores",
    "Totals",
]
