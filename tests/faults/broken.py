"""A daemon with deliberate mistakes, to show that the checks can fail.

`python -m tests.faults.broken run ...` is `stream-svm run ...` with a wrong commit order.
"""

import time
from unittest.mock import patch

from stream_svm.cli import main
from stream_svm.join.disk import Disk
from stream_svm.service.shard.writer import StateWriter

_write = StateWriter.write


def outputs_first(pause=0.0):
    """Commits the predictions on their own, and only then the state. A crash between doubles."""

    def write(self, outputs, *state):
        self._writer.commit(outputs, {})
        time.sleep(pause)
        _write(self, [], *state)

    return patch.object(StateWriter, "write", write)


def state_first():
    """Commits the state on its own, and only then the predictions. A crash between loses."""

    def write(self, outputs, *state):
        _write(self, [], *state)
        self._writer.commit(outputs, {})

    return patch.object(StateWriter, "write", write)


def stale_cache():
    """Reads a run of rows from disk as they were first written, without their later labels."""
    return patch.object(Disk, "_changes_in", lambda *_: [])


if __name__ == "__main__":
    with outputs_first(pause=3.0):
        main()
