"""The merge by time, one record at a time in plain Python: what the real one must equal."""

import math


def slow_merge(partitions, time_of):
    """Takes each partition's records, and yields them all. `time_of` may give None."""
    left = [list(records) for records in partitions]

    def turn(records):
        time, *following = map(time_of, records[:8])
        following = [other for other in following if other is not None]
        wild = time is None or sum(other < time for other in following) > len(following) / 2
        return -math.inf if wild else time

    while left := [records for records in left if records]:
        yield min(left, key=turn).pop(0)
