"""A daemon on a thread of the test's own process, which starts far sooner than a command."""

import threading

from stream_svm.service.config import Config
from stream_svm.service.daemon import Daemon
from stream_svm.service.metrics import Metrics
from stream_svm.state.names import Names
from tests.support.kafka import eventually


class Threaded(threading.Thread):
    """Its methods raise whatever ended the daemon."""

    def __init__(self, log, name, inputs, **config):
        super().__init__(daemon=True)
        names = Names(name)
        self.config = Config(names=names, inputs=tuple(inputs), output=names.predictions, **config)
        self.service = Daemon(log, self.config, Metrics(name, "test"))
        self.stopping, self.error = threading.Event(), None
        self.start()

    def run(self):
        try:
            self.service.run(self.stopping)
        except Exception as error:
            self.error = error

    def stop(self):
        self.stopping.set()
        self.join()
        self.check()

    def check(self):
        error, self.error = self.error, None
        if error:
            raise error

    def until(self, condition, seconds=90):
        return eventually(lambda: self.check() or condition(), seconds)

    def ready(self):
        self.until(lambda: self.service.not_ready() is None)
        return self

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in self.service.metrics.registry.collect()
            for sample in family.samples
            if sample.name == f"stream_svm_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_for(self, name, value, **labels):
        self.until(lambda: self.metric(name, **labels) >= value)
        return self
