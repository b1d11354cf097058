"""The `model` commands that every shard applies: rollback, pause, resume and forget."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import options
from stream_svm.cli.process import printable, spell_time
from stream_svm.errors import BadUsage, Fatal

if TYPE_CHECKING:
    from stream_svm.log.interface import Log
    from stream_svm.state.names import Names

_WAIT_SECONDS = 60


@click.command()
@options.stored_model
@click.option("--to-step", type=click.IntRange(min=0), required=True, metavar="N")
def rollback(to_step: int, **given: Any) -> None:
    """Go back to the last model kept at or before step N. The input does not go back."""
    from stream_svm.admin.rollback import choose, history, request_rollback
    from stream_svm.state.names import Names

    names = Names(given["name"])
    with closing(options.connect(given)) as log:
        archive = choose(history(log, names), to_step)
        target = f"step {archive.step}, kept at {spell_time(archive.time)}"
        offset = request_rollback(log, names, archive)
        _see_through(log, names, offset, f"roll back to {target}", f"Rolled back to {target}.")


@click.command()
@options.stored_model
def pause(**given: Any) -> None:
    """Stop learning. Predictions and losses go on."""
    _ask(given, "pause", "Learning is paused.")


@click.command()
@options.stored_model
def resume(**given: Any) -> None:
    """Start learning again."""
    _ask(given, "resume", "Learning has resumed.")


@click.command()
@click.argument("pair", metavar="FIELD=VALUE")
@options.model_file
@options.stored_model
def forget(pair: str, file: Path | None, **given: Any) -> None:
    """Remove a value's own weights, history and waiting examples, in Kafka or in FILE."""
    from stream_svm.model.file import labels_in, load, save

    field, _, value = pair.partition("=")
    if not (field and value and pair.isprintable()):
        raise BadUsage("Name what to forget as FIELD=VALUE, such as tenant=acme.")
    done = f"Forgot {printable(pair)}."
    if file:
        model, labels = load(file), labels_in(file)
        had_examples = model.learner.has_kept_examples
        if model.forget(field, value):
            save(model, file, labels)
            click.echo(done)
        elif had_examples:
            save(model, file, labels)
            click.echo(f"{printable(pair)} has no weights. The model's kept examples are dropped.")
        else:
            click.echo(f"The model holds nothing of {printable(pair)}.")
    else:
        _ask(given, "forget", done, field=field, value=value)


def _ask(given: options.Given, action: Any, done: str, **details: Any) -> None:
    from stream_svm.admin.controls import request
    from stream_svm.state.control import Control
    from stream_svm.state.names import Names
    from stream_svm.state.reading import state_topic

    names = Names(given["name"])
    with closing(options.connect(given)) as log:
        offset = request(log, names, Control(state_topic(log, names).id, action, **details))
        _see_through(log, names, offset, action, done)


def _see_through(log: "Log", names: "Names", offset: int, to_do: str, done: str) -> None:
    from stream_svm.admin.controls import wait_until_applied

    if not log.members(names.group):
        click.echo(f"No daemon is running. At its next start it will {to_do}.")
    elif wait_until_applied(log, names, offset, _WAIT_SECONDS):
        click.echo(done)
    else:
        raise Fatal(f"Some shards have yet to {to_do}. They will once they run.")
