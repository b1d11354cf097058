"""A steady load on a topic, for as long as a `with` block lasts."""

import threading
from contextlib import closing, suppress
from itertools import islice

from stream_svm.errors import Unavailable
from tests.support.topics import batch


class Feeder(threading.Thread):
    """Sends `each` messages every 20 ms. Lone labels go to the last topic, the rest to the first.

    What fails to go in an outage is not sent again, so no message is in a topic twice.
    """

    def __init__(self, log, topics, messages, each):
        super().__init__(daemon=True)
        self.log, self.topics, self.messages, self.each = log, topics, iter(messages), each
        self.sent, self.done = [], threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.join()

    def run(self):
        while not self.done.is_set():
            with suppress(Unavailable), closing(self.log.writer()) as writer:
                while not self.done.wait(0.02):
                    self._send(writer, list(islice(self.messages, self.each)))

    def _send(self, writer, messages):
        by_topic = {topic: [] for topic in self.topics}
        for message in messages:
            lone_label = isinstance(message, dict) and "features" not in message
            by_topic[self.topics[-1 if lone_label else 0]].append(message)
        writer.commit([batch(topic, some) for topic, some in by_topic.items()], {})
        self.sent += messages
