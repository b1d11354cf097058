"""Creates a model's topics, or checks those that an administrator made."""

from collections.abc import Mapping
from contextlib import suppress

from stream_svm.errors import BadUsage, Fatal
from stream_svm.log.interface import MAX_RECORD_BYTES, Log, Topic
from stream_svm.service.config import Config
from stream_svm.state.frames import CHUNK_BYTES
from stream_svm.state.names import Names

_KEPT_UNTIL_TRIMMED = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_SMALL_SEGMENTS = {"segment.bytes": str(64 * 1024 * 1024)}  # A trim frees whole segments only.
_SMALLEST_RECORD_LIMIT = 2 * CHUNK_BYTES


def describe_inputs(log: Log, config: Config) -> dict[str, Topic]:
    topics = {}
    for name in config.inputs:
        topic = log.topic(name)
        if topic is None:
            raise Fatal(f"The input topic {name!r} does not exist. Create it, or fix its name.")
        topics[name] = topic
    return topics


def join_problem(topics: Mapping[str, Topic], config: Config) -> str | None:
    """Why an example and its label, keyed alike, might not reach the same shard."""
    if (
        not config.label_wait
        or config.shards == 1
        or len({t.partitions for t in topics.values()}) == 1
    ):
        return None
    counts = ", ".join(f"{name} has {topic.partitions}" for name, topic in topics.items())
    return (
        "With --shards and --label-wait, every input needs the same number of partitions, "
        f"so that a label reaches its example's shard: {counts}."
    )


def record_limit(log: Log, topic: str) -> int:
    """The most bytes that a topic takes in one record, or in one batch of them."""
    return min(int(log.topic_config(topic)["max.message.bytes"]), MAX_RECORD_BYTES)


def batch_limit(log: Log, config: Config) -> int:
    limits = [record_limit(log, config.names.dead_letters)]
    with suppress(Fatal):  # An --output of one's own may grant no more than the right to write.
        limits.append(record_limit(log, config.output))
    return min(limits)


def prepare_topics(log: Log, config: Config) -> dict[str, Topic]:
    """Makes sure that the model's own topics are there and fit, and describes the inputs."""
    names = config.names
    own = [config.output, names.dead_letters, names.state, names.history, names.exchange]
    for name in own:
        if name in config.inputs or own.count(name) > 1:
            raise BadUsage(f"{name!r} is given two roles. Change --input, --output or --name.")
    inputs = describe_inputs(log, config)
    if problem := join_problem(inputs, config):
        raise Fatal(problem)

    state = log.topic(names.state)
    if state and state.partitions < config.shards:
        raise Fatal(
            f"--shards is {config.shards}, but {names.state} has {state.partitions} partition(s). "
            f"Stop every process and run `stream-svm model reshard --shards {config.shards}`; "
            "or, if there is no model yet, add the partitions."
        )
    log.create_topic(config.output, max(topic.partitions for topic in inputs.values()), {})
    log.create_topic(names.dead_letters, 1, {"max.message.bytes": str(MAX_RECORD_BYTES)})
    prepare_state_topics(log, names, config.shards)
    return inputs


def prepare_state_topics(log: Log, names: Names, shards: int) -> None:
    wanted = {names.state: shards, names.history: 2}
    if shards > 1:
        wanted[names.exchange] = shards
    for name, partitions in wanted.items():
        log.create_topic(name, partitions, _KEPT_UNTIL_TRIMMED | _SMALL_SEGMENTS)
        _check_config(name, log.topic_config(name))
        log.grow_topic(name, partitions)


def _check_config(name: str, config: Mapping[str, str]) -> None:
    wrong = [f"{key}={value}" for key, value in _KEPT_UNTIL_TRIMMED.items() if config[key] != value]
    if int(config["max.message.bytes"]) < _SMALLEST_RECORD_LIMIT:
        wrong.append(f"max.message.bytes={_SMALLEST_RECORD_LIMIT}")
    if wrong:
        raise Fatal(
            f"The settings of {name} could lose the model. Set {', '.join(wrong)} on that topic; "
            "stream-svm trims it itself."
        )
