"""Creates a topic only if it is missing."""

from collections.abc import Mapping

from stream_svm.log.interface import Log, Topic


def ensure_topic(log: Log, name: str, partitions: int, config: Mapping[str, str]) -> Topic | None:
    """Returns the topic if it was there already. Asking first needs no right to create."""
    topic = log.topic(name)
    if topic is None:
        log.create_topic(name, partitions, config)
    return topic
