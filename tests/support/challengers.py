"""A champion and its challengers on the in-memory log, run one stretch of input at a time."""

from contextlib import contextmanager

from stream_svm.admin.fork import fork
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.state.names import Names
from tests.support.threaded import Threaded
from tests.support.topics import published, send


class Arena:
    """Its models read the topic "events", unless a call says otherwise."""

    def __init__(self, partitions=1, **config):
        self.log, self.config = MemoryLog(), {"commit_interval": 0.005} | config
        self.log.create_topic("events", partitions, {})

    def send(self, messages):
        send(self.log, "events", messages)

    @contextmanager
    def running(self, name, inputs=("events",), **config):
        daemon = Threaded(self.log, name, inputs, **self.config | config)
        try:
            yield daemon
        finally:
            daemon.stop()

    def catch_up(self, daemon):
        def done():
            """Until a promoted shard commits, the group's offsets are those of the model before."""
            offsets = dict(self.log.offsets.get(daemon.config.names.group, {}))
            for runner in list(daemon.service.runners.values()):
                if not (shard := runner.shard):
                    return False
                offsets |= shard._offsets()
            return all(
                offsets.get(Partition(topic, n), 0) == self.log.span(Partition(topic, n)).end
                for topic in daemon.config.inputs
                for n in range(self.log.topic(topic).partitions)
            )

        daemon.ready().until(done)

    def run(self, name, messages=(), inputs=("events",), **config):
        """Sends the messages, and runs the model until it has read all that there is."""
        self.send(messages)
        with self.running(name, inputs, **config) as daemon:
            self.catch_up(daemon)
        return daemon

    def fork(self, source="champion", target="next", **more):
        return fork(self.log, Names(source), Names(target), **more)

    def answers(self, name):
        """Each prediction by its id, without the name of its model. No id may have two."""
        found = published(self.log, name)
        assert len({p["id"] for p in found}) == len(found)
        return {p["id"]: p | {"model": None} for p in found}
