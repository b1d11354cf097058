"""Quix Streams + river, exactly once. It runs in a virtual environment of its own."""

import sys
import tempfile

from quixstreams import Application

from benchmarks.speed.peers import (
    COMMIT_SECONDS,
    CONSUMER,
    POLL_SECONDS,
    PRODUCER,
    calm_the_collector,
)
from benchmarks.speed.peers.learner import Learner


def main(address: str, name: str, topic: str, kind: str) -> None:
    app = Application(
        address,
        consumer_group=name,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=COMMIT_SECONDS,
        consumer_poll_timeout=POLL_SECONDS,
        consumer_extra_config=CONSUMER,
        producer_extra_config=PRODUCER,
        state_dir=tempfile.gettempdir(),  # It makes a folder, though it keeps no state.
        loglevel="WARNING",
    )
    handle = Learner(kind).handle
    rows = app.dataframe(app.topic(topic))
    predictions = rows.apply(lambda row: handle(row["id"], row.get("features"), row.get("label")))
    predictions.filter(bool).to_topic(app.topic(f"{name}.predictions"))
    calm_the_collector()
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
