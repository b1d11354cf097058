"""One simulated process's view of the in-memory log: every call is a point where it can fail."""

from concurrent.futures import Executor, Future

from stream_svm.errors import Unavailable
from stream_svm.log.memory import MemoryMember, MemoryReader, MemoryWriter


class FaultyLog:
    def __init__(self, log, process):
        self.log, self.process, self.record_limit = log, process, log.record_limit

    def __getattr__(self, call):
        self.process.point(call)
        return getattr(self.log, call)

    def join(self, group, topic):
        self.process.member = LaggingMember(self.log, group, topic)
        return self.process.member

    def reader(self, positions, merged=False):
        self.process.point("reader")
        return FaultyReader(self.log, positions, self.process)

    def writer(self, transactional_id, group, batch_limit):
        self.process.point("before fencing")
        writer = FaultyWriter(self.log, transactional_id, group, self.process)
        self.process.point("after fencing")
        return writer


class FaultyReader(MemoryReader):
    def __init__(self, log, positions, process):
        super().__init__(log, positions)
        self.process, self._waited = process, False

    def poll(self, limit, timeout=0.0):
        self.process.point("poll", weight=0.2)
        limit = min(limit, self.process.random.randint(1, 40))
        # With one thread, nothing could arrive during a wait.
        records = [] if self._at_end() else self._take(limit)
        waited, self._waited = self._waited, bool(timeout and not records)
        if waited and self._waited:
            raise Unavailable("timed out behind an open transaction")
        return records

    def _at_end(self):
        """Most polls find nothing, and this tells so quickly."""
        topics = self.log.topics
        for (topic, number), position in self._positions.items():
            if position != topics[topic].partitions[number].end:
                return False
        return True


class FaultyWriter(MemoryWriter):
    def __init__(self, log, transactional_id, group, process):
        super().__init__(log, transactional_id, group)
        self.process = process

    def append(self, topic, *record):
        self.process.point("write " + topic.rpartition(".")[2], weight=0.3)
        super().append(topic, *record)

    def end(self, commit):
        try:
            self.process.point("before commit", weight=2)
        except Unavailable:
            self.process.world.delayed_commits.append(self)  # The request is still on its way.
            raise
        super().end(commit)
        self.process.point("after commit", weight=2)

    def close(self):
        """The transaction stays open, as it does when the broker cannot be reached."""


class LaggingMember(MemoryMember):
    """Once expelled it goes on believing in its share for a while, as a zombie does."""

    believed, turns_to_notice = None, 0

    def owned(self):
        if self not in self.log.groups[self.group]:
            self.turns_to_notice -= 1
            if self.turns_to_notice >= 0:
                return self.believed
            self.log.groups[self.group].append(self)
        self.believed = super().owned()
        return self.believed


class Job(Future):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def run(self):
        work, self.work = self.work, None
        if work:
            try:
                self.set_result(work())
            except Exception as error:
                self.set_exception(error)

    def result(self, timeout=None):
        self.run()
        return super().result()


class SteppedExecutor(Executor):
    """Runs a job when the simulation says so, or when its result is needed."""

    def __init__(self):
        self.jobs = []

    def submit(self, function, *arguments):
        self.jobs.append(Job(lambda: function(*arguments)))
        return self.jobs[-1]
