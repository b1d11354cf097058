"""Damages record batches and reads them, with numba checking every index.

`python -m tests.log.fuzz 100000` tries that many.
"""

import os
import sys
from collections import Counter
from random import Random

HUGE = [
    b"\xff" * 9 + b"\x01",
    b"\xfe" + b"\xff" * 8 + b"\x01",
    b"\xfe\xff\xff\xff\x0f",
    b"\xff" * 12,
]


def damaged(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(min(len(data), chance.choice([61, 90, len(data)])))
        junk = chance.choice([*HUGE, *[chance.randbytes(1)] * 6, b"\0", b"\1", b"\x7f", b"\x80"])
        data[at : at + len(junk)] = junk
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.1 else data)


def fuzz(cases):
    import numpy as np
    import pytest
    from kafka.errors import CorruptRecordError, UnsupportedCodecError

    from stream_svm.log.kafka_python import unpacking
    from tests.log import batches

    with pytest.raises(IndexError):  # The checks are on: this is told of bytes that are not there.
        heads = np.array([[0, 1, 0, 0, 1, 100]])
        unpacking._find_records(np.frombuffer(b"\x20", np.uint8), heads, 0, np.zeros((8, 1), int))

    chance, outcomes = Random(1), Counter()
    for case in range(cases):
        if case % 50 == 0:
            valid, aborted, start, _ = batches.partition(chance)
        hit = chance.randrange(len(valid))
        data = b"".join([*valid[max(hit - 1, 0) : hit], damaged(chance, valid[hit])])
        try:
            for run in unpacking.unpack(data, start, aborted, check_crcs=False).runs:
                for column in (run.keys, run.values, run.headers):  # Copying these checks nothing.
                    assert (column.starts >= 0).all() and (column.sizes >= -1).all()
                    assert (column.starts + column.lengths <= len(column.data)).all()
            batches.read_by_us(data, start, aborted, check_crcs=False)
            outcomes["read"] += 1
        except (CorruptRecordError, UnsupportedCodecError) as error:
            _, named, problem = str(error).partition("the batch at offset ")
            assert named, error
            outcomes[" ".join(problem.split()[1:4]).rstrip(":")] += 1
    return outcomes


if __name__ == "__main__":
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    for outcome, count in fuzz(int(sys.argv[1])).most_common():
        print(count, outcome)
