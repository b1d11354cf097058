"""What a model tells of itself, for the metrics, `/model`, `model show` and `replay`."""

from msgspec import Struct


class Totals(Struct, frozen=True):
    """Unweighted test-then-train sums over the examples this model learned itself.

    They only rise: a rollback keeps them, and other shards' examples are not in them.
    In a multiclass model the confusion counts are summed over the classes, each against the rest.
    """

    examples: int = 0
    hinge_loss: float = 0.0
    zero_one_loss: int = 0
    inside_margin: int = 0
    beyond_margin: int = 0
    majority_errors: int = 0
    true_positives: int = 0
    false_positives: int = 0
    true_negatives: int = 0
    false_negatives: int = 0
    drift_events: int = 0

    def mean(self, field: str) -> float:
        """A sum's mean over the examples, or 0 before the first."""
        return float(getattr(self, field) / max(self.examples, 1))


class Ranking(Struct, frozen=True):
    """A window of a binary model's labelled predictions. None where there is nothing to measure."""

    positives: float = 0.0
    negatives: float = 0.0
    auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None


class Point(Struct, frozen=True):
    """What flagging every score from this one up would have given."""

    score: float
    precision: float
    recall: float


class Flagging(Struct, frozen=True):
    """The flags that were published, and how they turned out. The counts only rise."""

    threshold: float | None
    """The score in force. None while no score would be flagged, or every one."""
    flagged: int
    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int
    precision: float | None
    recall: float | None


class Report(Struct, frozen=True):
    """The model's state in a few numbers. "Recent" is about the last thousand examples."""

    step: int
    features: int
    classes: list[str]
    bias: float
    weight_norm: float
    objective: float
    recent_hinge_loss: float
    recent_zero_one_loss: float
    recent_majority_error: float
    totals: Totals
    ranking: dict[str, Ranking]
    """For the windows "all" and "recent"."""
    flags: Flagging | None
    """None without a threshold or a flag rate."""
