"""`run --promote`: each shard becomes a copy of the challenger's same shard, at its next takeover.

1. Copy the challenger's last committed state.
2. If that is ahead in the input, run the champion until it has published as far.
3. Write the copy's waiting rows. No state names them yet.
4. Commit the copy as this shard's snapshot, with how far the champion has published. Records
   before that point are learned and not published.

Step 4 is one transaction of the shard's one writer, so a kill leaves the champion or the copy.
The snapshot names the challenger, which is why the option does nothing the next time.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace

from msgspec import structs

from stream_svm.errors import Fatal, Unavailable
from stream_svm.log.interface import Log, Outgoing, Writer, same_topic
from stream_svm.service.config import Config
from stream_svm.service.recovery.copying import read_copy
from stream_svm.service.recovery.dealing import copy_rows
from stream_svm.service.recovery.positions import update_positions
from stream_svm.service.shard.shard import Shard
from stream_svm.service.topics import describe_inputs
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from stream_svm.state.shard_state import Head, ShardState

logger = logging.getLogger(__name__)

_NAP_SECONDS = 0.02


class Promoted(Unavailable):
    """The shard has a new state, and must be taken over again."""


def due_challenger(config: Config, head: Head) -> Names | None:
    return Names(config.promote) if config.promote and config.promote not in head.promoted else None


def check_challenger(log: Log, config: Config, names: Names) -> None:
    """Refuses a challenger that this command could not go on as. It goes by shard 0."""
    try:
        state = read_state(log, names)
        head, reads = state.head, state.head.reads or tuple(state.head.inputs)
        if head.shards != config.shards:
            raise Fatal(
                f"It has {head.shards} shard(s), and --shards is {config.shards}. Stop it, and run "
                f"`stream-svm model reshard --name {names.model} --shards {config.shards}`."
            )
        if set(reads) != set(config.inputs):
            raise Fatal(
                f"It reads {', '.join(reads)}, and this command reads {', '.join(config.inputs)}. "
                "Give both the same --input and --label-input."
            )
        config.check_layout(state)
        config.check_options(state)
        if head.shards > 1 and log.members(names.group):
            raise Fatal(
                "It is still running, so its shards would be copied at different moments. Stop "
                "it first; a process that was killed counts until its session times out."
            )
    except Fatal as error:
        raise Fatal(f"{names.model!r} cannot be promoted: {error}") from error


def promote(
    log: Log,
    config: Config,
    names: Names,
    champion: ShardState,
    writer: Writer,
    resume: Callable[[Config], Shard],
    cancelled: threading.Event,
) -> None:
    """`resume` makes a running shard of the champion's state, with this same writer."""
    config.check_shards(champion)
    check_challenger(log, config, names)
    number = champion.head.shard
    logger.info("Shard %d is copying %r.", number, names.model)
    with ExitStack() as stack:
        (copy,) = stack.enter_context(read_copy(log, names, [number], config.state_dir, cancelled))
        start = _where_it_goes_on(log, config, names, copy.head)
        shared = tuple(t for t in config.inputs if _both_read(t, champion.head, start))
        if _is_behind(champion.head, start, shared):
            logger.info("Shard %d goes on as it was, until it has read as far as that.", number)
            own = replace(config, inputs=shared, options=champion.model.options)
            shard = resume(replace(own, accept_changes=True))
            stack.callback(shard.close)
            _run_while(shard, lambda: _is_behind(champion.head, start, shared), cancelled)
        if not config.label_wait:
            copy.waiting.restart(0)
        head = _promoted_head(champion.head, copy.head, names)
        state = ShardState(head, copy.model, copy_rows(log, config.names, writer, copy))
        writer.commit([Outgoing(config.names.state, state.snapshot(), partition=number)], {})
    logger.info("Shard %d has become %r, at step %d.", number, names.model, state.model.step)


def _where_it_goes_on(log: Log, config: Config, names: Names, head: Head) -> Head:
    """A gap in the challenger's input is refused while the champion still stands."""
    head = deepcopy(head)
    try:
        update_positions(log, config, head, describe_inputs(log, config))
    except Fatal as error:
        raise Fatal(f"{names.model!r} cannot be promoted: {error}") from error
    return head


def _both_read(topic: str, champion: Head, challenger: Head) -> bool:
    own, other = champion.inputs.get(topic), challenger.inputs.get(topic)
    return bool(own and other and same_topic(own.topic_id, other.topic_id))


def _is_behind(champion: Head, challenger: Head, topics: tuple[str, ...]) -> bool:
    return any(
        champion.inputs[topic].offsets.get(number, 0) < offset
        for topic in topics
        for number, offset in challenger.inputs[topic].offsets.items()
    )


def _run_while(shard: Shard, condition: Callable[[], bool], cancelled: threading.Event) -> None:
    with ThreadPoolExecutor(2) as executor:
        while condition():
            if cancelled.is_set():
                raise Unavailable("The promotion was called off.")
            more = shard.work()
            if begun := shard.commit(executor):
                begun[1].result()
            shard.spiller.tick(executor)
            if not more:
                time.sleep(_NAP_SECONDS)


def _promoted_head(champion: Head, challenger: Head, names: Names) -> Head:
    """The challenger's place in the input, and the champion's place in its own topics."""
    inputs = champion.inputs | challenger.inputs
    for topic, own in champion.inputs.items():
        if _both_read(topic, champion, challenger):
            published = {n: max(at, own.published.get(n, 0)) for n, at in own.offsets.items()}
            inputs[topic] = structs.replace(inputs[topic], published=published)
    return structs.replace(
        champion,
        sequence=champion.sequence + 1,
        inputs=inputs,
        reads=challenger.reads,
        labels_lost_before=challenger.labels_lost_before,
        promoted=champion.promoted | {names.model: time.time()},
        snapshots_owed=2,  # So that a trim spares later restores the champion's state.
        archives=[],
        archived_step=-1,
        archived_at=0.0,
    )
