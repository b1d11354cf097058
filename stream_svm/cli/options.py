"""The groups of options that several commands share, and the values that they make."""

import logging
import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import kinds
from stream_svm.cli.config import config_option, setting, together
from stream_svm.limits import MAX_REASONS
from stream_svm.log import CLIENTS

if TYPE_CHECKING:
    from stream_svm.log.interface import Log
    from stream_svm.model import Model
    from stream_svm.options import Fields, ModelOptions

logger = logging.getLogger(__name__)

Given = dict[str, Any]
"""A command's options, by name."""

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _repeatable(flag: str, metavar: str, help: str) -> Any:
    return setting(flag, multiple=True, metavar=metavar, help=help)


cluster_options = together(
    config_option,
    setting("--bootstrap-servers", metavar="HOST:PORT", help="The Kafka cluster."),
    setting(
        "--client",
        type=click.Choice(CLIENTS),
        default="librdkafka",
        help="The Kafka client library.",
    ),
    _repeatable("--kafka", "KEY=VALUE", "A client setting, by librdkafka's name."),
    setting("--kafka-config", type=EXISTING_FILE, help="A properties file of client settings."),
)
name_option = setting(
    "--name",
    type=kinds.topic,
    metavar="NAME",
    default="stream-svm",
    help="Names the model, its consumer group and its topics.",
)
stored_model = together(cluster_options, name_option)
model_file = click.argument("file", type=EXISTING_FILE, required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
http_option = setting(
    "--http",
    type=kinds.address,
    metavar="HOST:PORT",
    default="127.0.0.1:8000",
    help="Where to serve metrics, probes, predictions and the live page.",
)
file_options = together(
    click.option(
        "--format",
        type=click.Choice(["jsonl", "csv", "libsvm", "parquet"]),
        help="If it cannot be told.",
    ),
    click.option("--no-header", is_flag=True, help="The columns are named 1, 2, 3 and so on."),
    click.option("--encoding", metavar="NAME", default="utf-8", help="The file's encoding."),
)
reading_options = together(
    _repeatable("--text", "FIELD", "Read this feature as free text."),
    _repeatable("--categorical", "FIELD", "Read this feature as a category."),
    _repeatable("--numeric", "FIELD", "Read this feature as a number."),
    _repeatable("--ignore", "FIELD", "Leave this feature out."),
    setting("--id-field", metavar="PATH", default="id", help="Where the id is."),
    setting("--label-field", metavar="PATH", default="label", help="Where the label is."),
    setting(
        "--weight-field",
        metavar="PATH",
        help="Where the weight is. By default `weight`, unless that is among the features.",
    ),
    setting(
        "--features-field",
        metavar="PATH",
        default="features",
        help="Where the features are; '.' for every other field of a flat record.",
    ),
    setting(
        "--time-field",
        metavar="PATH",
        help="Where the time is, in place of the record's timestamp.",
    ),
    setting(
        "--timezone",
        metavar="NAME",
        help="For times that have no zone, and the calendar. UTC by default.",
    ),
)
decision_options = together(
    setting("--threshold", type=float, metavar="P", help="Flag probabilities of at least P."),
    setting(
        "--flag-rate",
        type=kinds.share,
        metavar="SHARE",
        help="Flag this top share of recent scores, such as 0.5%.",
    ),
    setting(
        "--flag-by",
        metavar="FIELD",
        help="Flag by probability times this number. --threshold is then in its unit.",
    ),
    setting(
        "--reasons",
        type=click.IntRange(0, MAX_REASONS),
        metavar="N",
        help="Give each flag the N features that raised its score most.",
    ),
    setting(
        "--review-rate",
        type=kinds.share,
        metavar="SHARE",
        help="Mark the share of examples whose labels would teach most, such as 2%.",
    ),
)
learning_options = together(
    setting(
        "--lambda",
        "lam",
        type=kinds.positive,
        metavar="L",
        help="Plain Pegasos with this regularisation, in place of the self-tuning learner.",
    ),
    _repeatable("--classes", "A,B", "The label values. With two, the second is positive."),
    setting("--multiclass", is_flag=True, help="Add classes as they appear."),
    _repeatable("--class-weight", "balanced|CLASS=W", "Weigh the loss by class."),
    reading_options,
    decision_options,
    _repeatable("--keep", "PATH", "Copy this field of the input into the prediction."),
    _repeatable("--entity", "FIELD", "A card, user or address, whose recent past gives features."),
    setting("--max-entities", type=kinds.COUNT, help="The most values of those to remember."),
    _repeatable("--datetime", "FIELD", "Read this feature as a time: hour, weekday and age."),
    _repeatable("--cross", "A,B", "Add features for the combinations of these fields."),
    setting("--interactions", is_flag=True, help="Find non-linear structure among the fields."),
    _repeatable("--per", "FIELD", "One model for each value of this field, on a shared one."),
    setting("--max-features", type=kinds.COUNT, help="The most features with a weight each."),
    setting("--warm-start", type=EXISTING_FILE, help="A model file that seeds a new model."),
    setting(
        "--accept-changes", is_flag=True, help="Let the stored model's feature options change."
    ),
    setting(
        "--publish-from", metavar="TIME", help="Older examples are learned, and not published."
    ),
)


def value(given: Given, flag: str) -> Any:
    return given[flag.removeprefix("--").replace("-", "_")]


def connect(given: Given) -> "Log":
    from stream_svm.log.connect import connect
    from stream_svm.log.settings import read_settings

    settings = read_settings(given["kafka"], given["kafka_config"])
    servers = given["bootstrap_servers"] or settings.get("bootstrap.servers")
    if not servers:
        raise click.UsageError("Missing option '--bootstrap-servers'.")
    return connect(servers, given["client"], settings)


def read_model(file: Path | None, given: Given) -> "Model":
    """The model in the file, or without one, the last that was committed to Kafka."""
    from stream_svm.model.file import load
    from stream_svm.state.names import Names
    from stream_svm.state.reading import read_state

    if file:
        return load(file)
    with closing(connect(given)) as log:
        return read_state(log, Names(given["name"])).model


def fields(given: Given) -> "Fields":
    from stream_svm.options import Fields

    if {"", "."} & set(given.get("keep", ())):
        raise click.UsageError("--keep takes the path of one field.")
    paths = {part: given[f"{part}_field"] for part in ("id", "label", "weight", "features")}
    return Fields(
        **paths,
        time=given["time_field"] or "",
        timezone=given["timezone"] or "UTC",
        keep=tuple(given.get("keep", ())),
        label_wait=bool(given.get("label_wait")),
        on_timeout=given.get("on_timeout"),
    )


def how_saved(given: Given) -> dict[str, Any]:
    """The keywords of `ExampleFile` that hold for every file of a command."""
    return {"has_header": not given["no_header"], "encoding": given["encoding"]}


def model_options(given: Given, seed: "Model | None" = None) -> "ModelOptions":
    """The command's options, or else the --warm-start model's, but not its DECISION_OPTIONS."""
    from msgspec.structs import replace

    from stream_svm.options import DECISION_OPTIONS, ModelOptions

    if given.get("max_entities") and not (given["entity"] or (seed and seed.options.entity)):
        raise click.UsageError("--max-entities needs --entity.")
    chosen = {name: given[name] for name in ModelOptions.__struct_fields__ if given.get(name)}
    chosen |= {
        name: kinds.items(chosen[name]) for name in chosen.keys() & {"classes", "class_weight"}
    }
    if crosses := chosen.get("cross"):
        chosen["cross"] = tuple(",".join(kinds.items((cross,))) for cross in crosses)
    if path := chosen.get("time_field"):  # Its calendar is named as any feature beside it is.
        name = path.removeprefix(given["features_field"] + ".")
        chosen["time_field"] = path if path in given["ignore"] else name
    for name in DECISION_OPTIONS:
        chosen[name] = getattr(ModelOptions(), name) if given.get(name) is None else given[name]
    options = replace(seed.options if seed else ModelOptions(), **chosen)
    weight = (given["weight_field"] or "").removeprefix(given["features_field"] + ".")
    if weight and weight == options.flag_by and weight not in options.numeric:
        raise click.UsageError(
            f"--flag-by needs a feature, and --weight-field takes {weight!r} out of them. "
            "Name it with --numeric too."
        )
    return options


def publish_from(given: Given) -> int:
    from stream_svm.limits import NO_TIME
    from stream_svm.messages.times import TimeReader, time_zone

    if not given["publish_from"]:
        return NO_TIME
    zone = time_zone(given["timezone"] or "UTC")
    time = TimeReader("--publish-from", zone).read(given["publish_from"])
    if time is None or re.fullmatch(r"\d{1,7}", given["publish_from"]):  # A year or a month.
        raise click.UsageError("--publish-from takes a time such as 2025-03-01T12:00:00Z.")
    return time


def seed_model(given: Given) -> "Model | None":
    """The --warm-start model. Its time zone becomes the command's, unless --timezone is given."""
    from stream_svm.known_fields import load_with_known_fields

    if not given["warm_start"]:
        return None
    seed = load_with_known_fields(given["warm_start"])
    given["timezone"] = given["timezone"] or seed.options.timezone
    if seed.options.time_field and not given["time_field"]:
        logger.warning("The --warm-start model had a --time-field, and this command has none.")
    return seed
