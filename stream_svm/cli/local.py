"""`stream-svm broker`, `demo` and `compile`: commands that need nothing but this machine."""

import time
from pathlib import Path

import click

from stream_svm.cli import kinds, options
from stream_svm.cli.process import interrupt_on_sigterm, start_logging, stop_on_signals
from stream_svm.errors import Fatal


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=9092, show_default=True)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for its topics. It is kept, and can be used again.",
)
def broker(port: int, data: Path) -> None:
    """Run a real one-node Apache Kafka on loopback, for trying things."""
    from stream_svm.broker import Broker

    interrupt_on_sigterm()
    start_logging()
    with Broker(data, port) as server:
        click.echo(f"ready {server.address}")
        while server.pid:
            time.sleep(0.2)
        raise Fatal(f"Kafka stopped by itself. See {server.output}.")


@click.command()
@click.option(
    "--scenario",
    type=click.Choice(["phishing", "fraud"]),
    default="phishing",
    show_default=True,
    help="1,250 real rows, repeated, or made-up payments and chargebacks that never repeat.",
)
@click.option("--duration", type=kinds.duration, metavar="DURATION", help="Stop after this long.")
@options.http_option
def demo(scenario: str, duration: float | None, http: tuple[str, int]) -> None:
    """Watch it learn: a broker, a stream and the daemon together."""
    stop = stop_on_signals()
    start_logging("warning")
    from stream_svm.demo import scenarios, show

    show.run(scenarios.SCENARIOS[scenario](), http, duration, stop)


@click.command("compile")
def compile_all() -> None:
    """Compile the machine code for every kind of model, so that no later start has to."""
    start_logging()
    from stream_svm.log.kafka_python.producer import warm_up
    from stream_svm.service.warm_up import warm_up_all

    warm_up()
    warm_up_all()
