"""The checker. It reads the topics alone, and trusts nothing that a process says of itself."""

import json
from collections import Counter

from stream_svm.state.names import Names
from stream_svm.state.reading import peek_state
from tests.support.kafka import read_topic
from tests.support.topics import dead_letters, published


class Violation(AssertionError):
    pass


def audit(
    log, name, inputs, rolled_back=False, to_learn=None, truncated=(), states=None, to_count=None
):
    """Checks a model that has read all its input, and returns what it counted.

    Unless `to_learn` says how many examples are due to be learned, late labels must all be within
    their wait, and each id's example must be sent once. `truncated` are input records that were
    read, and then lost by the brokers. `states` are the `shard_states`, if the caller has them.
    `to_count` is how many examples the losses are due to take, if withdrawals make that fewer.
    """
    expected, labelled = _expectations(
        [*truncated, *(r for t in inputs for r in read_topic(log, t))]
    )
    labelled = labelled if to_learn is None else to_learn
    found = Counter(
        (p["topic"], p["partition"], p["offset"], "prediction") for p in published(log, name)
    )
    found.update(
        (h["topic"], int(h["partition"]), int(h["offset"]), "dead letter")
        for _, h in dead_letters(log, name)
    )
    lost, doubled = expected - found, found - expected
    if lost or doubled:
        raise Violation(
            f"{lost.total()} outcomes lost, such as {list(lost)[:3]}; "
            f"{doubled.total()} doubled or unasked for, such as {list(doubled)[:3]}"
        )

    states = states or shard_states(log, name)
    steps = [state.model.step for state in states]
    learned = sum(state.model.report().totals.examples for state in states)
    to_count = labelled if to_count is None else to_count
    if learned != to_count or (not rolled_back and set(steps) != {labelled}):
        raise Violation(
            f"{to_count} examples to count and {learned} counted; "
            f"{labelled} to learn and shards at steps {steps}"
        )
    return Counter(outcome for *_, outcome in found) + Counter(learned=learned)


def shard_states(log, name):
    first = peek_state(log, Names(name))
    return [first, *(peek_state(log, Names(name), n) for n in range(1, first.head.shards))]


def _expectations(records):
    """The outcome due to each input record, and how many examples have a label."""
    expected, seen, answered = Counter(), set(), set()
    for record in records:
        place = (record.topic, record.partition, record.offset)
        if record.value is None:
            continue
        try:
            message = json.loads(record.value)
        except ValueError:
            expected[*place, "dead letter"] += 1
            continue
        if "features" in message:
            expected[*place, "prediction"] += 1
            seen.add(message["id"])
        if "label" in message:
            answered.add(message["id"])
    return expected, len(seen & answered)
