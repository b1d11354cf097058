"""Writing examples to a log, and reading what a model made of them."""

import json
from contextlib import closing

from stream_svm.log.interface import Outgoing
from tests.support.kafka import read_topic
from tests.support.streams import encode


def batch(topic, messages):
    """Messages keyed by their "key", or else by id. Bytes and None go as they are, with no key."""
    messages = list(messages)
    keys = [m.get("key", m.get("id")) if isinstance(m, dict) else None for m in messages]
    keys = [None if key is None else str(key).encode() for key in keys]
    return Outgoing(topic, [encode(message) for message in messages], keys)


def send(log, topic, messages, timestamps=None):
    with closing(log.writer()) as writer:
        writer.commit([batch(topic, messages)._replace(timestamps=timestamps)], {})


def published(log, name):
    return [json.loads(record.value) for record in read_topic(log, f"{name}.predictions")]


def dead_letters(log, name):
    """Each dead letter's value, and its headers as text."""
    return [
        (record.value, {k: v and v.decode(errors="replace") for k, v in record.headers})
        for record in read_topic(log, f"{name}.dead-letters")
    ]
