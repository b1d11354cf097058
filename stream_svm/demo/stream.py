"""The demo's endless stream, which `python -m stream_svm.demo.stream` prints as JSON Lines.

The data is the Website Phishing set of the UCI Machine Learning Repository, as river ships it:
1,250 web pages, nine features each, labelled as phishing or not.
"""

import itertools
import random
import signal
import sys
from collections.abc import Iterator

import click
import msgspec

PERIOD = 6000


def examples(period: int = PERIOD) -> Iterator[bytes]:
    """The pages, shuffled anew at each pass. Every `period` rows, the two labels swap."""
    from river.datasets import Phishing

    pages = list(Phishing())
    shuffler = random.Random(0)
    passes = (shuffler.sample(pages, len(pages)) for _ in itertools.count())
    return (
        msgspec.json.encode({"id": row, "features": page, "label": phishing ^ (row // period % 2)})
        for row, (page, phishing) in enumerate(itertools.chain.from_iterable(passes))
    )


@click.command()
@click.argument("period", type=click.IntRange(min=1), default=PERIOD)
def main(period: int) -> None:
    """Prints examples for ever, swapping the labels every PERIOD rows."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for example in examples(period):
        sys.stdout.buffer.write(example + b"\n")


if __name__ == "__main__":
    main()
