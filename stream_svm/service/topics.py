"""Creates a model's topics, or checks those that an administrator made."""

import logging
from collections.abc import Mapping

from stream_svm.errors import BadUsage, Fatal
from stream_svm.log.interface import MAX_RECORD_BYTES, Log, Topic, config_if_allowed
from stream_svm.service.config import Config
from stream_svm.service.record_limits import RecordLimits
from stream_svm.state.frames import CHUNK_BYTES
from stream_svm.state.names import Names

logger = logging.getLogger(__name__)

_KEPT_UNTIL_TRIMMED = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_SMALL_SEGMENTS = {"segment.bytes": str(64 * 1024 * 1024)}  # A trim frees whole segments only.
_CHUNK_HEADER_BYTES = 64
_SMALLEST_RECORD_LIMIT = 1_000_000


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


def prepare_topics(log: Log, config: Config) -> dict[str, Topic]:
    """Makes sure that the model's own topics are there and fit, and describes the inputs."""
    names = config.names
    own = [config.output, names.dead_letters, names.state, names.history, names.exchange]
    own += [names.waiting, names.label_log]
    for name in own:
        if name in config.inputs or own.count(name) > 1:
            raise BadUsage(f"{name!r} is given two roles. Change --input, --output or --name.")
    if RecordLimits(log.record_limit).room < CHUNK_BYTES + _CHUNK_HEADER_BYTES:
        raise BadUsage(
            f"The Kafka settings allow records of {log.record_limit:,} bytes, too few for the "
            f"state. Raise max.request.size (message.max.bytes) to {_SMALLEST_RECORD_LIMIT}."
        )
    inputs = describe_inputs(log, config)
    if problem := join_problem(inputs, config):
        raise Fatal(problem)
    for name in inputs:
        _warn_if_compacted(log, name)

    state = log.topic(names.state)
    if state and state.partitions < config.shards:
        raise Fatal(
            f"--shards is {config.shards}, but {names.state} has {state.partitions} partition(s). "
            f"Stop every process and run `stream-svm model reshard --shards {config.shards}`; "
            "or, if there is no model yet, add the partitions."
        )
    log.create_topic(config.output, max(topic.partitions for topic in inputs.values()), {})
    log.create_topic(names.dead_letters, 1, {"max.message.bytes": str(MAX_RECORD_BYTES)})
    prepare_state_topics(log, names, config.shards, bool(config.label_wait))
    return inputs


def _warn_if_compacted(log: Log, name: str) -> None:
    """Compaction leaves the log's start offset as it is, so a reader cannot see what it lost."""
    if "compact" in config_if_allowed(log, name).get("cleanup.policy", ""):
        logger.warning(
            "The input topic %s is compacted. Kafka may remove a record before it is read, once "
            "a later one has the same key, so a label or an update can erase its own example. "
            "Such a gap cannot be detected. Set cleanup.policy=delete on that topic, or a "
            "min.compaction.lag.ms longer than this model may ever be behind.",
            name,
        )


def prepare_state_topics(log: Log, names: Names, shards: int, waits: bool) -> None:
    wanted = {names.state: shards, names.history: 2}
    if shards > 1:
        wanted[names.exchange] = shards
    if waits:
        wanted[names.waiting] = shards
    for name, partitions in wanted.items():
        log.create_topic(name, partitions, _KEPT_UNTIL_TRIMMED | _SMALL_SEGMENTS)
        _check_config(name, log.topic_config(name))
        log.grow_topic(name, partitions)


def _check_config(name: str, config: Mapping[str, str]) -> None:
    needed = _KEPT_UNTIL_TRIMMED | {"max.message.bytes": str(_SMALLEST_RECORD_LIMIT)}
    if untold := [f"{key}={value}" for key, value in needed.items() if key not in config]:
        logger.warning(
            "The cluster does not report every setting of %s. Make sure that it acts as with %s, "
            "or the model could be lost.",
            name,
            ", ".join(untold),
        )
    if config.get("unclean.leader.election.enable") == "true":
        logger.warning(
            "%s allows unclean leader election, which can lose commits and so repeat predictions. "
            "Set unclean.leader.election.enable=false on that topic.",
            name,
        )
    config = needed | dict(config)
    wrong = [f"{key}={value}" for key, value in _KEPT_UNTIL_TRIMMED.items() if config[key] != value]
    if int(config["max.message.bytes"]) < _SMALLEST_RECORD_LIMIT:
        wrong.append(f"max.message.bytes={_SMALLEST_RECORD_LIMIT}")
    if wrong:
        raise Fatal(
            f"The settings of {name} could lose the model. Set {', '.join(wrong)} on that topic; "
            "stream-svm trims it itself."
        )
