"""What each demo sends, how its daemon is set up, and what it prints each second."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from stream_svm.demo import payments, stream
from stream_svm.log.interface import Outgoing
from stream_svm.messages import Decoder
from stream_svm.model.monitor.flags import Flagging
from stream_svm.model.report import Report
from stream_svm.options import Fields, LabelWait, ModelOptions
from stream_svm.service.config import Config
from stream_svm.state.names import Names

TICKS_A_SECOND = 10
BAR_WIDTH = 50


class Tick(NamedTuple):
    """What one tick sends."""

    records: list[Outgoing]
    examples: int
    news: str = ""


class Scenario(Protocol):
    config: Config
    about: str
    caveat: str
    """What the page must say beside the losses, if anything."""
    heading: str

    def batches(self) -> Iterator[Tick]: ...

    def line(self, report: Report) -> str: ...


class Phishing:
    RATE = 500
    caveat = "It repeats the same 1,250 rows, so the losses are lower than on new data."
    about = f"Streaming UCI's Website Phishing data, {RATE} rows a second.\n{caveat}"
    heading = "  learned   hinge loss   0-1 loss   majority guess"

    def __init__(self) -> None:
        names = Names("phishing")
        self.config = Config(names=names, inputs=("examples",), output=names.predictions)

    def batches(self) -> Iterator[Tick]:
        rows, size = stream.examples(), self.RATE // TICKS_A_SECOND
        for sent in itertools.count(0, size):
            swaps = sent and sent % stream.PERIOD == 0
            records = [Outgoing("examples", list(itertools.islice(rows, size)))]
            yield Tick(records, size, "The stream changes: its two labels swap." if swaps else "")

    def line(self, report: Report) -> str:
        return (
            f"{report.step:9,} {report.recent_hinge_loss:12.3f} "
            f"{report.recent_zero_one_loss:10.1%} {report.recent_majority_error:16.1%}   "
            + _bar(report.recent_zero_one_loss)
        )


class Fraud:
    DAYS_A_SECOND, FLAG_RATE, LINES_MEASURED = 2, 0.01, 5
    caveat = ""
    about = (
        f"Streaming made-up payments, {DAYS_A_SECOND} days a second. No row repeats.\n"
        "Analysts review a few within hours, and chargebacks take from minutes to weeks.\n"
        f"The top {FLAG_RATE:.0%} are flagged. Precision and recall are the flag's, on the "
        f"payments whose {payments.WAIT.days} days' wait\nended in the last {LINES_MEASURED} lines."
    )
    heading = "  learned    flagged   precision   recall"

    def __init__(self) -> None:
        names, fields = Names("fraud"), Fields(features=".", id="txn", time="at", keep=("card",))
        options = ModelOptions(
            entity=("card", "terminal"), time_field="at", flag_rate=self.FLAG_RATE
        )
        chargebacks = Fields(features="", id="original.txn", time="reported", label_value="1")
        reviews = Fields(features="", id="payment", time="decided", label="verdict")
        self.config = Config(
            names=names,
            inputs=tuple(payments.TOPICS.values()),
            output=names.predictions,
            options=options,
            decoder=Decoder(fields, None, options),
            label_decoders={"chargebacks": Decoder(chargebacks), "reviews": Decoder(reviews)},
            label_wait=LabelWait(wait_ms=int(payments.WAIT.total_seconds() * 1000), on_timeout="0"),
        )
        self._history: deque[Flagging] = deque(maxlen=self.LINES_MEASURED + 1)

    def batches(self) -> Iterator[Tick]:
        records = payments.records()
        size = self.DAYS_A_SECOND * payments.PAYMENTS_A_DAY // TICKS_A_SECOND
        while True:
            some = list(itertools.islice(records, size))
            lines = payments.encoded(some)
            outgoing = [Outgoing(topic, values) for topic, values in lines.items()]
            yield Tick(outgoing, len(lines["payments"]), _attack_news(some))

    def line(self, report: Report) -> str:
        assert report.flags is not None
        self._history.append(now := report.flags)
        then = self._history[0]
        caught = now.true_positives - then.true_positives
        false_alarms = now.false_positives - then.false_positives
        missed = now.false_negatives - then.false_negatives
        return (
            f"{report.step:9,} {now.flagged:10,} {_share(caught, false_alarms):>11} "
            f"{_share(caught, missed):>8}   {_bar(caught / max(caught + missed, 1))}"
        )


SCENARIOS: dict[str, type[Scenario]] = {"phishing": Phishing, "fraud": Fraud}


def _attack_news(records: list[payments.Record]) -> str:
    for record in records:
        if isinstance(record, payments.Payment) and payments.starts_attack(record.txn):
            return f"Terminal {record.terminal} is attacked. Analysts confirm it within minutes."
    return ""


def _share(part: int, rest: int) -> str:
    return f"{part / (part + rest):.1%}" if part + rest else "n/a"


def _bar(share: float) -> str:
    return "#" * round(BAR_WIDTH * share)
