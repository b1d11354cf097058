"""Tells whether trims pause commits, from the topics alone."""

import time
from bisect import bisect
from itertools import pairwise
from statistics import median

from stream_svm.log.interface import Partition
from tests.support.kafka import read_topic

_NEAR_MS = 1000


def watch_trims(log, name, seconds):
    """The times at which shard 0 trimmed its part of the exchange topic, as it does every 5 s."""
    partition, deadline = Partition(f"{name}.exchange", 0), time.monotonic() + seconds
    start, trims = log.span(partition).start, []
    while time.monotonic() < deadline:
        time.sleep(0.05)
        if (now := log.span(partition).start) > start:
            start = now
            trims.append(time.time() * 1000)
    return trims


def compare_pauses(log, name, trims):
    """The longest wait between two of shard 0's commits around each trim, and midway between."""
    # A prediction goes to the partition of its input's number, and is stamped as it is committed.
    records = read_topic(log, f"{name}.predictions")
    commits = sorted({record.timestamp for record in records if record.partition % 2 == 0})

    def longest(around):
        near = commits[
            bisect(commits, around - _NEAR_MS) - 1 : bisect(commits, around + _NEAR_MS) + 1
        ]
        return max(later - earlier for earlier, later in pairwise(near))

    at_trims = [longest(trim) for trim in trims[1:]]
    between = [longest((earlier + later) / 2) for earlier, later in pairwise(trims)]
    return "\n".join(
        f"Longest wait for a commit, in 2 s {where}: median {median(waits):.0f} ms, "
        f"at most {max(waits)} ms, of {len(waits)}"
        for where, waits in [("around a trim", at_trims), ("between trims", between)]
    )
