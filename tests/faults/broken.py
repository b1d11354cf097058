"""A daemon with deliberate mistakes, to show that the checks can fail.

`python -m tests.faults.broken run ...` is `stream-svm run ...` with a wrong commit order.
"""

import time
from unittest.mock import patch

from stream_svm.cli import main
from stream_svm.join.pages import Place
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


def trusting_the_cache():
    """Names pages by their number alone, so that an aborted one passes for the one committed."""
    return patch.object(Place, "next", lambda place: Place(place.generation, place.number + 1))


if __name__ == "__main__":
    with outputs_first(pause=3.0):
        main()
