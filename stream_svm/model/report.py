"""What a model tells of itself, for the metrics, `/model`, `model show` and `replay`."""

import numpy as np
from msgspec import Struct

from stream_svm.features import tokens
from stream_svm.model.encoding.vocabulary import readable_name
from stream_svm.model.learner.explain import bias_and_squared_norm
from stream_svm.model.learner.learner import Learner
from stream_svm.model.monitor.flags import Flagging
from stream_svm.model.monitor.losses import Totals
from stream_svm.model.monitor.monitor import Monitor
from stream_svm.model.monitor.ranking import Ranking
from stream_svm.model.storage.index import ABSENT

_CHECKED_FEATURES = 1000


class Report(Struct, frozen=True):
    """The model's state in a few numbers. "Recent" is about the last thousand examples."""

    step: int
    features: int
    classes: list[str]
    bias: float
    """In a multiclass model, the largest."""
    weight_norm: float
    objective: float
    """(λ/2)‖w‖² plus the recent hinge loss."""
    recent_hinge_loss: float
    recent_zero_one_loss: float
    recent_majority_error: float
    totals: Totals
    ranking: dict[str, Ranking]
    """For the windows "all" and "recent"."""
    flags: Flagging | None
    """None without a threshold or a flag rate."""

    @classmethod
    def of(cls, learner: Learner, monitor: Monitor, classes: list[str]) -> "Report":
        (bias, square), sums = bias_and_squared_norm(learner), monitor.losses.sums[0]
        return cls(
            step=learner.step,
            features=learner.vocabulary.rows - len(learner.vocabulary.shared) - 1,
            classes=list(classes),
            bias=bias,
            weight_norm=square**0.5,
            objective=learner.svm.regularisation() / 2 * square + float(sums["recent_hinge_loss"]),
            recent_hinge_loss=float(sums["recent_hinge_loss"]),
            recent_zero_one_loss=float(sums["recent_zero_one_loss"]),
            recent_majority_error=float(sums["recent_majority_error"]),
            totals=monitor.losses.totals,
            ranking=monitor.histogram.rankings(),
            flags=monitor.flagging(),
        )


class Tenant(Struct, frozen=True):
    """Test-then-train means over the tenant's examples, on all shards."""

    value: str
    examples: int
    zero_one_loss: float | None
    hinge_loss: float | None
    weights: int
    """How many features have a weight of the tenant's own, counting its bias."""


def busiest_tenants(learner: Learner, field: str, most: int | None = None) -> list[Tenant]:
    totals = learner.tenants.totals
    rows = totals.stored_rows(whole=True)
    rows = rows[np.argsort(-totals.rows["examples"][rows], kind="stable")[:most]]
    return [
        Tenant(
            value=learner.vocabulary.name(row).removeprefix(field + "="),
            examples=examples,
            zero_one_loss=errors / examples if examples else None,
            hinge_loss=hinge / examples if examples else None,
            weights=weights,
        )
        for row, (weights, examples, errors, hinge) in zip(
            rows.tolist(), totals.rows[rows].tolist(), strict=True
        )
    ]


def unknown_features(learner: Learner, data: bytes, start: int) -> list[str]:
    """The numbers, categories and words, among a packed example's first, that have no weight."""
    items, letters = tokens.this_thread.tokens[:2]
    items = items[:_CHECKED_FEATURES]
    items["row"] = 0  # A longer example may have left ABSENT there.
    learner.score_alone(data, start)
    unknown = items[(items["row"] == ABSENT) & (items["kind"] <= tokens.WORD)]
    return [
        readable_name(letters[at : at + length].tobytes(), key)
        for key, at, length in unknown[["key", "start", "length"]].tolist()
    ]
