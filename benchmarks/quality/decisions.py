"""`python -m benchmarks.quality.decisions FOLDER`: `--flag-by`, `--review-rate` and `--reasons`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec
import numpy as np

from benchmarks import payments
from benchmarks.figures import Failed, machine, spread, table
from benchmarks.quality.replay import replay
from benchmarks.workloads import read_lines
from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields, LabelWait, ModelOptions
from stream_svm.pipeline.events import decode
from stream_svm.pipeline.pipeline import Pipeline

Row = dict[str, Any]

REVIEW_RATE, VERDICTS_EVERY = 0.02, 20
_SEEDS, _LAST_MESSAGES = 10, 2000
_TIMED_MESSAGES, _TIMED_BATCH, _ROUNDS = 100_000, 2000, 5


def money(folder: Path) -> str:
    """The chargebacks are the truth, whichever labels teach. Every payment counts."""
    stream, rows = payments.read(folder), []
    ids, frauds = [p.txn for p in stream], np.array([p.reported is not None for p in stream])
    losses = frauds * [payment.amount for payment in stream]
    for labels, wait in ("chargebacks", "7d"), ("disputes", "30d"):
        inputs = folder / "payments.jsonl.gz", folder / f"{labels}.jsonl.gz"
        for by in (), ("--flag-by", "amount"):
            options = payments.fraud_options(wait, "--flag-rate", "0.2%", *by)
            flagged = replay(ids, *inputs, options).flagged
            shares = flagged[frauds].mean(), losses[flagged].sum() / losses.sum()
            ranking = "`--flag-by amount`" if by else "Score"
            rows.append([labels, ranking, f"{flagged.sum():,}", *(f"{s:.1%}" for s in shares)])
    head = ["Labels", "Flags go by", "Flags", "Frauds caught", "Fraud money caught"]
    return table("Payments, with `--flag-rate 0.2%`", head, rows)


class _Stream:
    """A model on one topic: messages in, and predictions out, as JSON."""

    def __init__(self, options: ModelOptions, fields: Fields, wait: LabelWait | None) -> None:
        self._pipeline = Pipeline(Model(options), Waiting(), wait)
        self._decoder = Decoder(fields)

    def send(self, messages: Sequence[bytes]) -> bytes:
        times = np.full(len(messages), 1_700_000_000_000)
        events = decode(self._decoder, self._pipeline.model, messages, (), times)
        return self._pipeline.process(events).predictions.as_lines()


class Loop(NamedTuple):
    wrong: np.ndarray
    labelled: np.ndarray


def closed_loop(rows: Sequence[Row], chosen: np.ndarray | None = None) -> Loop:
    """An untaught model gets only the labels that it asks for, or else those that are `chosen`."""
    options = ModelOptions(text=("text",), review_rate=REVIEW_RATE)
    stream = _Stream(options, Fields(label_wait=True), LabelWait(wait_ms=3_600_000))
    loop, encode = Loop(*np.zeros((2, len(rows)), bool)), msgspec.json.encode
    for start in range(0, len(rows), VERDICTS_EVERY):
        ids = range(start, min(start + VERDICTS_EVERY, len(rows)))
        lines = stream.send([encode({"id": n, "features": rows[n]["features"]}) for n in ids])
        for n, said in zip(ids, map(msgspec.json.decode, lines.splitlines()), strict=True):
            loop.wrong[n] = (said["score"] > 0) != (rows[n]["label"] > 0)
            loop.labelled[n] = said["review"] if chosen is None else chosen[n]
        if asked := [n for n in ids if loop.labelled[n]]:
            stream.send([encode({"id": n, "label": rows[n]["label"]}) for n in asked])
    return loop


def reviews(folder: Path) -> str:
    """Each seed shuffles the stream. The random picks are exactly as many as the reviews."""
    rows = []
    for name in "sms_spam", "waimai_zh":
        messages, figures = read_lines(folder / f"{name}.jsonl.gz"), []
        for random in map(np.random.default_rng, range(_SEEDS)):
            shuffled = [messages[n] for n in random.permutation(len(messages))]
            asked = closed_loop(shuffled)
            drawn = closed_loop(shuffled, random.permutation(asked.labelled))
            errors = (loop.wrong[-_LAST_MESSAGES:].mean() for loop in (asked, drawn))
            figures.append([asked.labelled.mean(), *errors])
        shares, ours, theirs = 100 * np.transpose(figures)
        cells = [spread(column.tolist()) for column in (shares, ours, theirs)]
        rows.append([name, *cells, f"{ours.mean() / theirs.mean():.2f}"])
    head = ["Stream", "Reviewed, %", "Error, %", "With random labels, %", "Ratio of the means"]
    return table(f"The last {_LAST_MESSAGES:,} messages, with `--review-rate 2%`", head, rows)


def reasons(folder: Path) -> str:
    """CPU time from JSON to JSON, with no Kafka to dilute it. The two models take turns."""
    flagging, encode = ModelOptions(flag_rate=0.005), msgspec.json.encode
    replace, rows = msgspec.structs.replace, []
    paid = [p.message(labelled=True)[1] for p in payments.read(folder)[:_TIMED_MESSAGES]]
    texts, numbers = (read_lines(folder / f"{n}.jsonl.gz") for n in ("sms_spam", "spambase"))
    with_entities = replace(flagging, entity=("card", "terminal"), time_field="at")
    flat = Fields(features=".", id="txn", time="at")
    for name, messages, options, fields in [
        ("payments", paid, with_entities, flat),
        ("payments, by amount", paid, replace(with_entities, flag_by="amount"), flat),
        ("sms_spam", list(map(encode, texts)), replace(flagging, text=("text",)), Fields()),
        ("spambase", list(map(encode, numbers)), flagging, Fields()),
    ]:
        messages = (messages * -(-_TIMED_MESSAGES // len(messages)))[:_TIMED_MESSAGES]
        pair = options, replace(options, reasons=3)
        _seconds(pair, fields, messages[:_TIMED_BATCH])  # Loads the compiled code.
        without, given = np.transpose([_seconds(pair, fields, messages) for _ in range(_ROUNDS)])
        each = without / len(messages) * 1e6
        rows.append([name, spread(each.tolist()), spread((100 * (given / without - 1)).tolist())])
    head = ["Stream", "µs a message without", "More with `--reasons 3`, %"]
    return table(f"Reasons, with `--flag-rate 0.5%`, on {machine()}", head, rows)


def _seconds(models: Sequence[ModelOptions], fields: Fields, messages: list[bytes]) -> np.ndarray:
    streams, seconds = [_Stream(each, fields, None) for each in models], np.zeros(len(models))
    for turn, start in enumerate(range(0, len(messages), _TIMED_BATCH)):
        for i in np.roll(np.arange(len(streams)), turn):
            began = time.process_time()
            streams[i].send(messages[start : start + _TIMED_BATCH])
            seconds[i] += time.process_time() - began
    return seconds


_PARTS = {"money": money, "reviews": reviews, "reasons": reasons}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", type=click.Choice(list(_PARTS)), nargs=-1)
def main(folder: Path, parts: tuple[str, ...]) -> None:
    """Prints a Markdown table for each part.

    FOLDER holds payments, chargebacks, disputes, sms_spam, waimai_zh and spambase as .jsonl.gz.
    """
    try:
        for part in parts or _PARTS:
            click.echo(_PARTS[part](folder))
    except Failed as failure:
        raise click.ClickException(str(failure)) from failure


if __name__ == "__main__":
    main()
