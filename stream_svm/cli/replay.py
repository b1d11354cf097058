"""`stream-svm replay`."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import kinds, labels, options
from stream_svm.cli.config import config_option
from stream_svm.cli.process import interrupt_on_sigterm, printable, start_logging, with_progress
from stream_svm.cli.rejects import RejectReport
from stream_svm.errors import BadUsage, Fatal, shell_word

if TYPE_CHECKING:
    from stream_svm.files import Rows
    from stream_svm.files.roles import Unlabelled
    from stream_svm.model import Model
    from stream_svm.offline.replay import FileInput, Replay
    from stream_svm.options import ModelOptions

logger = logging.getLogger(__name__)

_FEWEST_LABELS = 10
_NO_LABEL_JOINED = (
    "no label found its example. Check that --label-id-field and --id-field hold the same ids, "
    "and that --label-wait is long enough."
)


@click.command()
@click.argument("file")
@config_option
@options.file_options
@options.learning_options
@labels.label_options("FILE", labels.file_input)
@click.option("--C", "c", type=kinds.positive, metavar="C", help="--lambda 1/(C·N), for N rows.")
@click.option("--epochs", type=kinds.COUNT, default=1, help="Passes over the file.")
@click.option("--shuffle", type=click.IntRange(min=0), metavar="SEED", help="Shuffle each pass.")
@click.option("--no-learn", is_flag=True, help="Score and measure, and leave the weights alone.")
@click.option("--predictions", metavar="OUT.jsonl", help="Write the predictions to this file.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Save the model.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
def replay(**given: Any) -> None:
    """Learn from FILE as the daemon would from a topic. '-' is standard input."""
    from stream_svm.known_fields import near_twins
    from stream_svm.model.file import save

    interrupt_on_sigterm()
    start_logging()
    _check_usage(given)
    inputs, model, job = _prepare(given)
    path, step = given["predictions"], model.report().step
    reports = list(map(RejectReport, ["", *labels.label_fields(given)]))
    with closing(job), click.open_file(path, "wb") if path else nullcontext() as output:
        for epoch in range(given["epochs"]):
            for predictions in job.run(inputs.next_epoch()):
                _report(job, reports, first_epoch=epoch == 0)
                if output:
                    output.write(predictions.as_lines())
            _report(job, reports, first_epoch=epoch == 0)
            for warning in model.take_warnings(final=True) if epoch == 0 else []:
                logger.warning("%s", warning)
    for warning in near_twins(model):
        logger.warning("%s", warning)
    for report in reports:
        report.finish(some_usable=0 in job.usable_inputs)

    summary = job.summary()
    failure = _failure(given, job, reports, bool(summary["examples"]) or model.report().step > step)
    failure = failure or _one_class(given, job, model)
    if given["save"] and not failure:
        save(model, given["save"])
    click.echo(json.dumps(summary) if given["as_json"] else _table(summary), err=path == "-")
    if failure:
        raise Fatal(printable(failure))
    if given["label_input"] and not job.joined_a_label:
        click.echo(f"--label-input taught nothing: {_NO_LABEL_JOINED}", err=True)


def _failure(
    given: options.Given, job: "Replay", reports: list[RejectReport], learned: bool
) -> str | None:
    """Why the run was of no use, and which option to set next."""
    if 0 not in job.usable_inputs:
        cause = reports[0].first_cause or "It holds no examples."
        return f"No row of {given['file']} was usable. {cause}"
    for number, source in enumerate(labels.label_fields(given), 1):
        if number not in job.usable_inputs and reports[number].lacks_a_field:
            return f"No row of {source} was usable. {reports[number].first_cause}"
    if given["label_input"] and not job.examples_have_ids:
        return f"No label can join: no example has an id in {given['id_field']!r}. Set --id-field."
    only_scores = given["warm_start"] or not given["label_field"]
    if learned or given["no_learn"] or (only_scores and not given["label_input"]):
        return None
    if given["on_timeout"]:
        return "Nothing was learned: the file ends too soon after it begins. Shorten --label-wait."
    if given["label_input"]:
        return f"Nothing was learned: {_NO_LABEL_JOINED}"
    return (
        f"Nothing was learned: no example has a label in {given['label_field']!r}. Name their "
        "field with --label-field, or a file of labels with --label-input. Or pass "
        "--label-field '' to score without learning."
    )


def _one_class(given: options.Given, job: "Replay", model: "Model") -> str | None:
    """A new model whose late labels left it with one class can tell nothing apart."""
    totals = model.report().totals
    positives = totals.true_positives + totals.false_negatives
    negatives = totals.true_negatives + totals.false_positives
    if not given["label_input"] or given["warm_start"] or model.classes.multiclass:
        return None
    if min(positives, negatives) or max(positives, negatives) < _FEWEST_LABELS:
        return None
    if not job.joined_a_label:
        return f"Only one class was learned: {_NO_LABEL_JOINED}"
    if given["on_timeout"]:
        return None
    other = (model.options.classes or ("0", "1"))[0 if positives else 1]
    return (
        f"Only one class was learned: pass --on-timeout {shell_word(other)} if the examples that "
        "get no label are of the other."
    )


def _report(job: "Replay", reports: list[RejectReport], first_epoch: bool) -> None:
    rejects = job.take_rejects(count=first_epoch)
    for number, report in enumerate(reports if first_epoch else []):
        report.add({line: fault for (n, line), fault in rejects.items() if n == number})


def _check_usage(given: options.Given) -> None:
    if given["c"] and given["lam"]:
        raise BadUsage("--C and --lambda set the same thing. Give one of them.")
    if given["no_learn"] and not given["warm_start"]:
        raise BadUsage("--no-learn needs --warm-start: a new model scores everything 0.")
    for flag in ("--label-input", "--on-timeout", "--publish-from"):
        if options.value(given, flag) and not given["time_field"]:
            raise BadUsage(f"{flag} needs --time-field: the field of each example's time.")
    label_fields = labels.label_fields(given)
    if not all(fields.time for fields in label_fields.values()):
        raise BadUsage("--label-input needs --label-time-field: the field of each label's time.")
    if given["time_field"] and given["label_wait"] and given["shuffle"] is not None:
        raise BadUsage("--shuffle would break the order of time that --label-wait goes by.")
    if given["on_timeout"] and given["epochs"] > 1:
        raise BadUsage("--epochs would send time back, so --on-timeout's waits could not end.")
    if given["entity"] and (given["epochs"] > 1 or given["shuffle"] is not None):
        raise BadUsage("--epochs and --shuffle would let --entity see each example's future.")
    if given["entity"] and not given["time_field"]:
        logger.warning("Without --time-field, --entity's history never fades.")
    files = [given["file"], *label_fields, given["predictions"], given["save"]]
    paths = [os.path.realpath(file) for file in files if file and file != "-"]
    if len(set(paths)) < len(paths):
        raise BadUsage("FILE, --label-input, --predictions and --save must be different files.")
    if given["save"] and not os.access(given["save"].parent, os.W_OK):
        raise Fatal(f"Cannot save {given['save']}: its folder is missing or not writable.")


def _if_unlabelled(given: options.Given, seed: "Model | None") -> "Unlabelled":
    inputs = labels.label_fields(given).values()
    if any(each.label == given["label_field"] and each.label_value is None for each in inputs):
        return "expect"
    if given["label_input"] or given["on_timeout"] or given["no_learn"]:
        return "accept"
    return "warn" if seed else "refuse"


class _Inputs:
    """The file of examples, and then the files of labels."""

    def __init__(self, given: options.Given, chosen: "ModelOptions", seed: "Model | None") -> None:
        from stream_svm.files import ExampleFile
        from stream_svm.messages import Decoder
        from stream_svm.offline.replay import Passes

        fields, read_again = options.fields(given), bool(given["c"]) or given["epochs"] > 1
        saved = options.how_saved(given)
        unlabelled, label_fields = _if_unlabelled(given, seed), labels.label_fields(given)
        files = [
            ExampleFile(
                given["file"], fields, chosen, given["format"], unlabelled=unlabelled, **saved
            )
        ]
        files += [ExampleFile(path, each, chosen, **saved) for path, each in label_fields.items()]
        self.is_table = files[0].format in ("csv", "parquet")
        self._decoders = [Decoder(file.fields, options=chosen) for file in files]
        self._passes = [
            Passes(file, read_again and not os.path.isfile(path), given["shuffle"])
            for file, path in zip(files, [given["file"], *label_fields], strict=True)
        ]

    def in_order(self) -> list["FileInput"]:
        return self._paired([passes.in_order() for passes in self._passes])

    def next_epoch(self) -> list["FileInput"]:
        examples, *others = (passes.next_epoch() for passes in self._passes)
        return self._paired([with_progress(examples, self._passes[0].length), *others])

    def _paired(self, batches: list[Iterator["Rows"]]) -> list["FileInput"]:
        from stream_svm.offline.replay import FileInput

        return list(map(FileInput, self._decoders, batches))


def _prepare(given: options.Given) -> tuple[_Inputs, "Model", "Replay"]:
    from msgspec.structs import replace

    from stream_svm.model import Model
    from stream_svm.offline.replay import Replay

    seed = options.seed_model(given)
    chosen = options.model_options(given, seed)
    label_wait, publish_from = labels.label_wait(given, chosen), options.publish_from(given)
    inputs = _Inputs(given, chosen, seed)
    if given["c"]:
        count = Replay(Model(chosen), label_wait).count_labelled(inputs.in_order())
        chosen = replace(chosen, lam=1 / (given["c"] * max(count, 1)))

    model = seed or Model(chosen)
    model.configure(chosen, given["accept_changes"])
    model.frozen = given["no_learn"]
    model.clear_totals()
    model.fields.input_will_end = True
    if inputs.is_table:  # Its reader has checked these against the header, and drops the ignored.
        model.fields.take_as_found(
            chosen.text + chosen.categorical + chosen.numeric + chosen.ignore + chosen.per
        )
    names = [printable(name) for name in (given["file"], *labels.label_fields(given))]
    return inputs, model, Replay(model, label_wait, publish_from, names, labels.state_dir(given))


def _table(summary: dict[str, float | None]) -> str:
    return "\n".join(
        f"{name.replace('_', ' '):<18}{_figure(value):>12}" for name, value in summary.items()
    )


def _figure(value: float | None) -> str:
    return "n/a" if value is None else format(value, "," if isinstance(value, int) else ".4f")
