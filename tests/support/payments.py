"""Made-up payments whose fraud shows only against each card's and terminal's past."""

import random
from datetime import UTC, datetime, timedelta

from stream_svm.options import Fields, LabelWait, ModelOptions

FIELDS = Fields(features=".", id="txn", time="at")
OPTIONS = ModelOptions(entity=("card", "terminal"), time_field="at")
WAIT = LabelWait(wait_ms=3_600_000, on_timeout="0")
FLAGS = [
    *("--features-field", ".", "--id-field", "txn", "--time-field", "at"),
    *("--label-id-field", "original.txn", "--label-time-field", "reported", "--label-value", "1"),
    *("--label-wait", "1h", "--on-timeout", "0", "--entity", "card", "--entity", "terminal"),
]
START = datetime(2024, 3, 4, tzinfo=UTC)


def payments(count, seed=0, cards=200):
    """The payments, ten seconds apart, and the chargebacks, which come 55 minutes later."""
    rng, made, charged_back = random.Random(seed), [], []
    usual = [10 ** rng.uniform(0, 3) for _ in range(cards)]
    for txn in range(count):
        card, at, fraud = (
            rng.randrange(cards),
            START + timedelta(seconds=10 * txn),
            rng.random() < 0.03,
        )
        amount = round(usual[card] * rng.uniform(0.7, 1.3) * (4 if fraud else 1), 2)
        made.append(
            {
                "txn": txn,
                "at": at.isoformat(),
                "card": f"c{card}",
                "terminal": txn % 37,
                "amount": amount,
            }
        )
        if fraud:
            reported = (at + timedelta(minutes=55, seconds=1)).isoformat()
            charged_back.append(
                {"case": len(charged_back), "original": {"txn": txn}, "reported": reported}
            )
    return made, charged_back
