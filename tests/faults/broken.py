"""A daemon with a deliberately wrong commit order, to show that the checks can fail.

`python -m tests.faults.broken run ...` is `stream-svm run ...` with the fault built in.
"""

import time
from unittest.mock import patch

from stream_svm.cli import main
from stream_svm.service.shard.committer import Committer

_commit = Committer.commit


def outputs_first(pause=0.0):
    """Commits the predictions on their own, and only then the state. A crash between doubles."""

    def commit(self, transaction):
        self._writer.commit(transaction.records, {})
        time.sleep(pause)
        return _commit(self, transaction._replace(records=[]))

    return patch.object(Committer, "commit", commit)


def state_first():
    """Commits the state on its own, and only then the predictions. A crash between loses."""

    def commit(self, transaction):
        seconds = _commit(self, transaction._replace(records=[]))
        self._writer.commit(transaction.records, {})
        return seconds

    return patch.object(Committer, "commit", commit)


if __name__ == "__main__":
    with outputs_first(pause=3.0):
        main()
