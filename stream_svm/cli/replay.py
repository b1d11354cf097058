"""`stream-svm replay`."""

import json
import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import kinds, options
from stream_svm.cli.config import config_option
from stream_svm.cli.process import (
    interrupt_on_sigterm,
    printable,
    report_rejects,
    start_logging,
    with_progress,
)
from stream_svm.errors import BadUsage, Fatal

if TYPE_CHECKING:
    from stream_svm.model import Model
    from stream_svm.offline.replay import Passes, Replay


@click.command()
@click.argument("file")
@config_option
@options.format_option
@options.learning_options
@click.option("--C", "c", type=kinds.positive, metavar="C", help="--lambda 1/(C·N), for N rows.")
@click.option("--epochs", type=kinds.COUNT, default=1, help="Passes over the file.")
@click.option("--shuffle", type=click.IntRange(min=0), metavar="SEED", help="Shuffle each pass.")
@click.option("--predictions", metavar="OUT.jsonl", help="Write the predictions to this file.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Save the model.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
def replay(**given: Any) -> None:
    """Learn from FILE as the daemon would from a topic. '-' is standard input."""
    from stream_svm.model.storage.file import save

    interrupt_on_sigterm()
    start_logging()
    _check_usage(given)
    passes, model, job = _prepare(given)
    path = given["predictions"]
    with click.open_file(path, "wb") if path else nullcontext() as output:
        for epoch in range(given["epochs"]):
            for rows in with_progress(passes.next_epoch(), passes.length):
                predictions, faults = job.feed(rows, first_epoch=epoch == 0)
                report_rejects(faults)
                if output:
                    output.write(predictions.as_lines())

    if given["save"] and job.used_a_row:
        save(model, given["save"])
    summary = job.summary()
    click.echo(json.dumps(summary) if given["as_json"] else _table(summary), err=path == "-")
    if not job.used_a_row:
        raise Fatal(f"No row of {given['file']} was usable.")
    if given["label_field"] and not (summary["examples"] or given["warm_start"]):
        field = printable(given["label_field"])
        click.echo(f"Nothing was learned: no example has '{field}'. See --label-field.", err=True)


def _check_usage(given: options.Given) -> None:
    if given["c"] and given["lam"]:
        raise BadUsage("--C and --lambda set the same thing. Give one of them.")
    files = [given["file"], given["predictions"], given["save"]]
    paths = [os.path.realpath(file) for file in files if file and file != "-"]
    if len(set(paths)) < len(paths):
        raise BadUsage("FILE, --predictions and --save must be different files.")
    if given["save"] and not os.access(given["save"].parent, os.W_OK):
        raise Fatal(f"Cannot save {given['save']}: its folder is missing or not writable.")


def _prepare(given: options.Given) -> tuple["Passes", "Model", "Replay"]:
    from msgspec.structs import replace

    from stream_svm.files import ExampleFile
    from stream_svm.messages import Decoder
    from stream_svm.model import Model
    from stream_svm.offline.replay import Passes, Replay, count_labelled

    seed, label_wait = options.seed_model(given), options.label_wait(given)
    chosen = options.model_options(given, seed)
    file = ExampleFile(
        given["file"], options.fields(given), chosen, given["format"], needs_label=not seed
    )
    decoder = Decoder(file.fields, options=chosen)
    read_again = bool(given["c"]) or given["epochs"] > 1
    passes = Passes(file, read_again and not os.path.isfile(given["file"]), given["shuffle"])
    if given["c"]:
        count = count_labelled(passes.in_order(), decoder, Model(chosen), bool(label_wait))
        chosen = replace(chosen, lam=1 / (given["c"] * max(count, 1)))

    model = seed or Model(chosen)
    model.configure(chosen)
    model.clear_totals()
    return passes, model, Replay(model, decoder, label_wait)


def _table(summary: dict[str, float]) -> str:
    return "\n".join(
        f"{name.replace('_', ' '):<18}{value:>12{',' if isinstance(value, int) else '.4f'}}"
        for name, value in summary.items()
    )
