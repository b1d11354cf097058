"""The programs that stream-svm is compared with. Each takes ADDRESS NAME INPUT KIND.

None keeps its model anywhere but in memory, and none exports metrics. They get the client settings
that stream-svm uses, so that no difference comes from those.
"""

import gc

COMMIT_SECONDS = 0.1
POLL_SECONDS = 0.025
BATCH = 2000

_BOTH = {"socket.nagle.disable": True, "retry.backoff.ms": 10, "enable.metrics.push": False}
CONSUMER = _BOTH | {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "queued.max.messages.kbytes": 32 * 1024,
}
PRODUCER = _BOTH | {"linger.ms": 50, "batch.size": 900_000, "batch.num.messages": 100_000}


def calm_the_collector() -> None:
    """The garbage collector's settings in stream-svm."""
    gc.set_threshold(200_000)
    gc.freeze()
