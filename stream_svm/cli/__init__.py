"""The `stream-svm` command. It only wires, and imports what is heavy only once a command runs."""

import gc
import os

import click

from stream_svm import __version__
from stream_svm.cli.local import broker, compile_all, demo
from stream_svm.cli.model import model
from stream_svm.cli.process import raise_open_file_limit
from stream_svm.cli.produce import produce
from stream_svm.cli.replay import replay
from stream_svm.cli.run import run
from stream_svm.errors import BadUsage, StreamSVMError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BadUsage as error:
            raise click.UsageError(str(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly.
        except (StreamSVMError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            return None


@click.group(
    cls=_Commands,
    commands=[run, replay, produce, demo, broker, model, compile_all],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="stream-svm")
def main() -> None:
    """A linear SVM that learns from a Kafka topic, exactly once, with no tuning."""
    raise_open_file_limit()
    # Batches make many short-lived objects and no cycles, and no matrix is big enough for threads.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Once it has freed a block this large, glibc keeps smaller ones for reuse (see mallopt(3)).
    # Otherwise every batch's buffers go back to the kernel, and return as page faults.
    bytes(8 * 1024 * 1024)
