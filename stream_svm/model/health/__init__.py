"""The health of the input's fields, and advice on a loss that would mislead. See docs/metrics.md.

It is plain Python and numpy, on a sample of the examples. Start with monitor.py.
"""

from stream_svm.model.health.advice import TOPICS, Advice
from stream_svm.model.health.fields import FieldReport
from stream_svm.model.health.monitor import Health, HealthMonitor

__all__ = ["TOPICS", "Advice", "FieldReport", "Health", "HealthMonitor"]
