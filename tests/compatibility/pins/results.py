"""How a result is obtained, shortened to a pin, and compared with one.

Sums, products and square roots give the same bits on any machine. `exp`, `log` and `pow` come from
the system's C library, and probabilities and many scores pass through them. So the pins hold where
that library rounds as the one that made them did, which `libm_digest` tells.
NumPy has an `exp` of its own for processors with AVX-512, so a case that needs it takes C's.
"""

import hashlib
import json
import logging
import math
import signal
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

import stream_svm
from stream_svm.cli import main
from tests.support.needs import missing

FOLDER = Path(__file__).parent
COLUMNS = ("id", "prediction", "score", "probability", "step", "flagged")
TOLERANCES = {"log_loss": 1e-6, "weight_norm": 1e-12, "objective": 1e-12}
"""Relative. NumPy sums the last two, in an order that depends on the processor."""


def command(*arguments):
    """A command's standard output. It leaves this process's logging and signals as they were."""
    logger = logging.getLogger("stream_svm")
    level = logger.level
    with mock.patch.object(logging, "basicConfig"), mock.patch.object(signal, "signal"):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    logger.setLevel(level)
    assert result.exit_code == 0, result.output
    return result.stdout


def digest(value):
    """JSON spells each float with the digits that tell it from every other."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def of_predictions(predictions):
    """A few of the predictions, to show how far off a failure is, and a digest of each column."""
    columns = [column for column in COLUMNS if column in predictions[0]]
    last = len(predictions) - 1
    samples = {str(i): [predictions[i][c] for c in columns] for i in (1, 10, last // 2, last)}
    digests = {column: digest([each[column] for each in predictions]) for column in columns}
    return {"count": len(predictions), "samples": samples, "digests": digests}


def of_model(figures):
    """What `model show --json` says, with a digest in place of each long list."""
    figures = json.loads(json.dumps(figures))
    strongest, curves = figures.pop("strongest"), figures.pop("precision_recall")
    del figures["options"]
    digests = {"strongest_digest": digest(strongest), "precision_recall_digest": digest(curves)}
    return figures | {"strongest": strongest[:2]} | digests


def differences(found, pinned, path=""):
    """Where a result differs from its pin. It may have keys that the pin lacks."""
    if isinstance(pinned, list) and isinstance(found, list) and len(found) == len(pinned):
        found, pinned = dict(enumerate(found)), dict(enumerate(pinned))
    if isinstance(pinned, dict) and isinstance(found, dict) and (pinned or not found):
        return [
            difference
            for key, value in pinned.items()
            for difference in differences(found.get(key, "absent"), value, f"{path}/{key}")
        ]
    tolerance = pinned and TOLERANCES.get(path.rpartition("/")[2])
    expected = pytest.approx(pinned, rel=tolerance) if tolerance else pinned
    return [] if found == expected else [f"{path}: {found!r}, but the release gave {pinned!r}"]


def check(found, pinned):
    wrong = differences(found, pinned)
    assert not wrong, "\n".join(wrong)


def counts_of(totals):
    """How many examples the losses took, and how many of those were positive."""
    return totals["examples"], totals["true_positives"] + totals["false_negatives"]


def libm_digest():
    points = [i / 997 for i in range(1, 20_000)]
    return digest([(math.exp(-x), math.log(x), math.log1p(x), x**0.3) for x in points])


def read(path):
    """The pins in a file, by case."""
    pins = json.loads(path.read_text(encoding="utf-8"))
    if pins.pop("libm") != libm_digest():
        missing("The pins need a C library that rounds exp, log and pow as glibc on x86-64 does.")
    return pins


def write(path, pins):
    """One line a case. Only a release may write pins, and only once."""
    assert not Path(stream_svm.__file__).is_relative_to(FOLDER.parents[2]), "This is no release."
    pins = {"libm": libm_digest()} | pins
    lines = [json.dumps({name: pin}, ensure_ascii=False)[1:-1] for name, pin in pins.items()]
    with path.open("x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
