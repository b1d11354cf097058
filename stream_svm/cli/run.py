"""`stream-svm run`."""

import logging
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import kinds, labels, options
from stream_svm.cli.config import F, setting
from stream_svm.cli.process import exit_soon, interrupt_on_sigterm, start_logging, stop_on_signals
from stream_svm.errors import BadUsage, StreamSVMError

if TYPE_CHECKING:
    from stream_svm.messages.registry import Registry
    from stream_svm.service.config import Config

logger = logging.getLogger(__name__)


def _duration(flag: str, default: str, help: str) -> Callable[[F], F]:
    return setting(flag, type=kinds.duration, metavar="DURATION", default=default, help=help)


@click.command()
@options.cluster_options
@setting(
    "--input",
    type=kinds.topic,
    metavar="TOPIC",
    multiple=True,
    required=True,
    help="A topic of examples or labels. May repeat.",
)
@options.name_option
@setting("--output", type=kinds.topic, metavar="TOPIC", help="In place of NAME.predictions.")
@setting(
    "--start",
    type=click.Choice(["earliest", "latest"]),
    default="earliest",
    help="Where to begin a topic that the model has not read before.",
)
@setting("--accept-gap", is_flag=True, help="Go on even if input has been deleted or cut off.")
@setting("--promote", type=kinds.topic, metavar="NAME", help="Go on as that challenger, once.")
@setting("--shards", type=kinds.SHARDS, default=1, help="Parts to divide the input into.")
@_duration("--commit-interval", "100ms", "How often to commit.")
@_duration("--history-interval", "1h", "How often to keep a model to roll back to.")
@setting("--history-keep", type=kinds.COUNT, default=24, help="How many of those to keep.")
@setting("--schema-registry", metavar="URL", help="A registry of Avro, Protobuf and JSON schemas.")
@setting("--schema-registry-config", type=options.EXISTING_FILE, help="Its client's settings.")
@options.learning_options
@labels.label_options("TOPIC", labels.topic_input)
@options.http_option
@setting("--http-token", metavar="TOKEN", help="A bearer token for all but the probes.")
@setting("--log-format", type=click.Choice(["text", "json"]), default="text", help="Of log lines.")
@setting(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The least that is logged.",
)
def run(**given: Any) -> None:
    """Learn from a topic and publish predictions, exactly once.

    Each option is also an environment variable, such as STREAM_SVM_BOOTSTRAP_SERVERS, and a key of
    the --config file. Start more copies for a hot standby or, with --shards, for throughput.
    """
    interrupt_on_sigterm()
    start_logging(given["log_level"], given["log_format"])
    try:
        _serve(given)
    except BadUsage:
        raise
    except StreamSVMError as error:
        logger.error("%s", error)
        raise SystemExit(1) from error


def _serve(given: options.Given) -> None:
    from stream_svm.service.daemon import Daemon
    from stream_svm.service.metrics import Metrics
    from stream_svm.web.server import serving, url

    config = _config(given)
    with closing(options.connect(given)) as log:
        metrics = Metrics(config.names.model, given["client"])
        daemon = Daemon(log, config, metrics)
        with serving(daemon, metrics.registry, given["http"], given["http_token"]) as address:
            logger.info("Serving on %s", url(address))
            daemon.run(stop_on_signals())
    logger.info("Stopped.")
    exit_soon()


def _config(given: options.Given) -> "Config":
    from stream_svm.messages import Decoder
    from stream_svm.service.config import Config
    from stream_svm.state.names import Names

    names, seed = Names(given["name"]), options.seed_model(given)
    chosen, registry = options.model_options(given, seed), _registry(given)
    label_fields = labels.label_fields(given)
    if both := set(given["input"]) & set(label_fields):
        raise BadUsage(f"--input and --label-input both name {min(both)!r}. Keep one.")
    if given["promote"] == names.model:
        raise BadUsage("--promote names the challenger, and --name the model that it replaces.")
    config = Config(
        names=names,
        inputs=tuple(dict.fromkeys([*given["input"], *label_fields])),
        output=given["output"] or names.predictions,
        options=chosen,
        decoder=Decoder(options.fields(given), registry, chosen),
        label_decoders={topic: Decoder(fields, registry) for topic, fields in label_fields.items()},
        label_wait=labels.label_wait(given, chosen),
        state_dir=labels.state_dir(given),
        shards=given["shards"],
        seed=seed.snapshot() if seed else None,
        promote=given["promote"],
        start_latest=given["start"] == "latest",
        accept_gap=given["accept_gap"],
        accept_changes=given["accept_changes"],
        publish_from=options.publish_from(given),
        commit_interval=given["commit_interval"],
        history_interval=given["history_interval"],
        history_keep=given["history_keep"],
    )
    config.new_model()  # Refuses senseless options before any topic is made.
    return config


def _registry(given: options.Given) -> "Registry | None":
    from stream_svm.log.settings import read_settings, registry_settings

    kafka = read_settings(given["kafka"], given["kafka_config"])
    url, settings = registry_settings(
        given["schema_registry"], given["schema_registry_config"], kafka
    )
    if not url:
        return None
    from stream_svm.messages.registry import Registry

    return Registry(url, settings)
