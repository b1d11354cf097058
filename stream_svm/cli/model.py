"""`stream-svm model`: look at, save and change a model."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from stream_svm.cli import challengers, controls, kinds, labels, options
from stream_svm.cli.fields import fields
from stream_svm.cli.process import interrupt_on_sigterm, printable, spell_time, start_logging


@click.group(commands=[fields, controls.rollback, controls.pause, controls.resume, controls.forget])
def model() -> None:
    """Look at, save and change a model."""
    interrupt_on_sigterm()
    start_logging()


model.add_command(challengers.fork)
model.add_command(challengers.compare)


@model.command()
@options.model_file
@options.stored_model
@options.json_option
def show(file: Path | None, as_json: bool, **given: Any) -> None:
    """Describe the model in Kafka, or in FILE."""
    from stream_svm.model.file import load
    from stream_svm.state.names import Names
    from stream_svm.state.reading import read_state
    from stream_svm.state.shard_state import describe

    if file:
        facts = describe(load(file))
    else:
        with closing(options.connect(given)) as log:
            state = read_state(log, Names(given["name"]))
        facts = {"name": given["name"], **state.describe()}
    click.echo(json.dumps(facts) if as_json else "\n".join(_outline(facts)))


def _in_a_line(figures: dict[str, float | None]) -> str:
    known = {name: figure for name, figure in figures.items() if figure is not None}
    return "  ".join(f"{name} {round(figure, 4)}" for name, figure in known.items())


def _outline(facts: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for name, value in facts.items():
        if not indent and name == "precision_recall":  # A curve is for --json.
            continue
        label = indent + printable(name)
        if not indent and name == "tenants":
            lines += [label, *_outline({key: _in_a_line(row) for key, row in value.items()}, "  ")]
        elif isinstance(value, dict) or (not indent and name == "strongest"):
            lines += [label, *_outline(dict(value), indent + "  ")]
        elif isinstance(value, list | tuple):
            lines += [f"{label:<28} {printable(', '.join(value))}"] if value else []
        elif value is not None:
            lines.append(f"{label:<28} {value:{'.6g' if isinstance(value, float) else ''}}")
    return lines


@model.command()
@options.model_file
@options.stored_model
@click.option(
    "--to",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The file to write: ONNX if it ends in .onnx, and otherwise a model file.",
)
def export(file: Path | None, to: Path, **given: Any) -> None:
    """Save the last committed model, or the one in FILE, as a model file or as ONNX."""
    from stream_svm.model.file import labels_in, save

    if as_onnx := to.suffix.lower() == ".onnx":
        from stream_svm.export import save_onnx
    stored = options.read_model(file, given)
    if as_onnx:
        save_onnx(stored, to)
    else:
        save(stored, to, labels_in(file) if file else None)
    click.echo(f"Saved the model at step {stored.step} to {to}.")


@model.command()
@options.stored_model
@options.json_option
def history(as_json: bool, **given: Any) -> None:
    """List the models that can be rolled back to, with their recent losses."""
    from stream_svm.admin import rollback
    from stream_svm.state.names import Names

    with closing(options.connect(given)) as log:
        entries: list[dict[str, Any]] = [
            {
                "step": archive.step,
                "time": spell_time(archive.time),
                "hinge_loss": archive.hinge_loss,
                "zero_one_loss": archive.zero_one_loss,
            }
            for archive in rollback.history(log, Names(given["name"]))
        ]
    if as_json:
        click.echo(json.dumps(entries))
        return
    click.echo(f"{'step':>12}  {'time':<25}  hinge loss  0-1 loss")
    for entry in entries:
        click.echo("{step:>12}  {time}  {hinge_loss:>10.4f}  {zero_one_loss:>8.4f}".format(**entry))


@model.command()
@options.stored_model
@click.option("--shards", type=kinds.SHARDS, required=True, help="The new number of shards.")
@labels.state_dir_option
def reshard(shards: int, **given: Any) -> None:
    """Move a stopped model to another number of shards, keeping its place in the input."""
    from stream_svm.admin.reshard import reshard
    from stream_svm.state.names import Names

    with closing(options.connect(given)) as log:
        step = reshard(log, Names(given["name"]), shards, labels.state_dir(given)).model.step
    click.echo(f"The model is at step {step}. Start it with --shards {shards}.")
