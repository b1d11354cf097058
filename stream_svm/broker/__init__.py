"""A real Apache Kafka broker on loopback, with no container: for the demo, trials and tests."""

from stream_svm.broker.java import run_tool
from stream_svm.broker.server import Broker, Quorum, free_port

__all__ = ["Broker", "Quorum", "free_port", "run_tool"]
