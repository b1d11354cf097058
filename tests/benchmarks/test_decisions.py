"""The closed loop of the decisions benchmark, on made-up text."""

import numpy as np
import pytest

from benchmarks.quality.decisions import REVIEW_RATE, closed_loop


def test_reviews_teach_more_than_as_many_random_labels():
    random, rows = np.random.default_rng(0), []
    for spam in (random.random(5000) < 0.15).tolist():
        words = [f"{'offer' if spam else 'chat'}{n}" for n in random.integers(40, size=4)]
        words += [f"any{n}" for n in random.integers(20, size=4)]
        rows.append({"features": {"text": " ".join(words)}, "label": int(spam)})
    asked = closed_loop(rows)
    drawn = closed_loop(rows, random.permutation(asked.labelled))
    assert asked.labelled.mean() == drawn.labelled.mean() == pytest.approx(REVIEW_RATE, rel=0.15)
    assert asked.wrong[-2000:].sum() < drawn.wrong[-2000:].sum() / 2
