"""`stream-svm produce`."""

import logging
from contextlib import closing
from typing import Any

import click

from stream_svm.cli import kinds, options
from stream_svm.cli.process import (
    interrupt_on_sigterm,
    start_logging,
    with_progress,
)
from stream_svm.cli.rejects import RejectReport
from stream_svm.errors import Fatal

logger = logging.getLogger(__name__)

_KEEP = {"retention.ms": "-1"}


@click.command()
@click.argument("file")
@options.cluster_options
@click.option("--topic", type=kinds.topic, metavar="TOPIC", required=True, help="Where to send.")
@click.option("--partitions", type=kinds.COUNT, default=1, help="For a topic that is missing.")
@click.option("--rate", type=kinds.positive, metavar="N", help="Rows a second.")
@options.file_options
@options.reading_options
def produce(**given: Any) -> None:
    """Send the rows of FILE to a topic, keyed by id. '-' is standard input.

    With --time-field, each record's timestamp is its row's time.
    """
    from stream_svm.files import ExampleFile
    from stream_svm.log.interface import config_if_allowed
    from stream_svm.offline.produce import RowProducer

    interrupt_on_sigterm()
    start_logging()
    topic, chosen = given["topic"], options.model_options(given)
    file = ExampleFile(
        given["file"],
        options.fields(given),
        chosen,
        given["format"],
        unlabelled="warn",
        **options.how_saved(given),
    )
    rejects = RejectReport()
    with closing(options.connect(given)) as log:
        # Kafka deletes records by their timestamps, and a file's may be years old.
        log.create_topic(topic, given["partitions"], _KEEP if given["time_field"] else {})
        if given["time_field"] and config_if_allowed(log, topic).get("retention.ms", "-1") != "-1":
            logger.warning("%s deletes rows whose times are older than its retention.ms.", topic)
        with closing(log.writer()) as writer:
            producer = RowProducer(writer, topic, file.fields, given["rate"])
            for rows in with_progress(file.batches()):
                rejects.add(rows.faults)
                producer.send(rows.values)
    rejects.finish()
    if not producer.sent:
        raise Fatal(f"No row of {given['file']} could be sent.")
    click.echo(f"Sent {producer.sent:,} {'row' if producer.sent == 1 else 'rows'} to {topic}.")
