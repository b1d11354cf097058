"""Judges a fork and another model by what both have published for the same examples.

Binary models are ranked by average precision, which suits rare positives. Other models are ranked
by 0-1 loss. The verdict does not wait out `--label-wait`: it goes by the latest labels of the
examples that are old enough for most labels to have come.

Neighbouring examples are not independent: a fraud comes in bursts, and a model is wrong for a
while. So the lead's standard error comes from a jackknife over whole stretches of the stream.
"""

from collections.abc import Callable

import numpy as np
from msgspec import Struct, structs

from stream_svm.admin.pairing import read_answers, read_labels
from stream_svm.compiled.arrays import Flags, Floats, Ints, Records
from stream_svm.errors import BadUsage, Fatal
from stream_svm.log.interface import Log
from stream_svm.model.monitor.ranking import Ranking, ranking_of
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from stream_svm.state.shard_state import Head

_STRETCHES = 20
_STUDENTS_T = 2.861
"""For 99% confidence, with one degree of freedom fewer than there are stretches."""
FEWEST = 20
"""A verdict needs this many examples outside the commonest class."""
_LEAST_DOUBT = float(np.finfo(float).eps)

Figures = dict[str, float | None]


class Verdict(Struct, kw_only=True):
    better: str | None
    judged_by: str
    lead: float | None
    """By how much the second model is better than the first in that figure."""
    margin: float | None
    """The lead that chance explains. None while there are too few examples to tell."""
    examples: int
    positives: int | None
    models: dict[str, Figures]


class Comparison(Verdict, kw_only=True):
    assumed: int
    """Examples that stand with their `--on-timeout` label, and may still get another."""
    too_recent: int
    """Examples that are left out, because most labels take longer than they have had."""
    share: float
    """Below 1 if the examples are a random sample."""


def compare(log: Log, first: Names, second: Names) -> Comparison:
    if first == second:
        raise BadUsage("--with names the other model, not the one that --name does.")
    states = {names: read_state(log, names) for names in (first, second)}
    heads = {names: state.head for names, state in states.items()}
    witness = _witness(heads)
    labels, fork, answers = read_labels(log, witness), heads[witness].fork, {}
    for names, head in heads.items():
        starts = fork.offsets if fork and fork.source == names.model else {}
        output = head.output or names.predictions
        answers[names.model] = read_answers(log, names.model, output, starts, labels)
    both = answers[first.model]["found"] & answers[second.model]["found"]
    binary = not any(state.model.classes.multiclass for state in states.values())
    used = both & labels.mature
    verdict = judge(labels.labels[used], {name: own[used] for name, own in answers.items()}, binary)
    return Comparison(
        **structs.asdict(verdict),
        assumed=int(labels.assumed[used].sum()),
        too_recent=int((both & ~used).sum()),
        share=labels.share,
    )


def _witness(heads: dict[Names, Head]) -> Names:
    """The model whose label log is used: the other's fork, or else any fork."""
    models = {names.model for names in heads}
    forks = {names: head.fork.source in models for names, head in heads.items() if head.fork}
    if not forks:
        first, second = heads
        raise Fatal(
            f"Neither {first.model!r} nor {second.model!r} was made by `stream-svm model fork`, "
            "and only a fork keeps the labels that a comparison needs."
        )
    return max(forks, key=forks.__getitem__)


def judge(labels: Ints, answers: dict[str, Records], binary: bool) -> Verdict:
    """`answers` has two models, each with an `ANSWER` for every label, in the stream's order."""
    count, lead, margin, better = len(labels), None, None, None
    first, second = (_merit(labels, own, binary) for own in answers.values())
    if count - np.bincount(labels).max(initial=0) >= FEWEST:
        stretches = np.arange(count) * _STRETCHES // count
        lead = second(stretches >= 0) - first(stretches >= 0)
        leads = [second(stretches != n) - first(stretches != n) for n in range(_STRETCHES)]
        margin = _STUDENTS_T * float(np.sqrt((_STRETCHES - 1) * np.var(leads)))
        better = list(answers)[lead > 0] if abs(lead) > margin else None
    return Verdict(
        better=better,
        judged_by="average_precision" if binary else "zero_one_loss",
        lead=lead,
        margin=margin,
        examples=count,
        positives=int(labels.sum()) if binary else None,
        models={name: _figures(labels, own, binary) for name, own in answers.items()},
    )


def _merit(labels: Ints, answers: Records, binary: bool) -> Callable[[Flags], float]:
    """How good a model is on any part of the examples. More is better."""
    if not binary:
        return lambda part: float((answers["class"] == labels)[part].mean())
    rank = _ranker(labels, answers["score"])
    return lambda part: rank(part).average_precision or 0.0


def _ranker(labels: Ints, scores: Floats) -> Callable[[Flags], Ranking]:
    distinct, ranks = np.unique(-scores, return_inverse=True)
    cells, size = 2 * ranks + labels, 2 * len(distinct)
    return lambda part: ranking_of(np.bincount(cells, part, size).astype(float).reshape(-1, 2), 0.0)


def _figures(labels: Ints, answers: Records, binary: bool) -> Figures:
    if not binary:
        return {"zero_one_loss": _mean(answers["class"] != labels)}
    positive, flags = labels == 1, answers["flagged"]
    ranking = _ranker(labels, answers["score"])(labels >= 0)
    margins = np.where(positive, answers["score"], -answers["score"])
    chances = np.where(positive, answers["probability"], 1 - answers["probability"])
    return {
        "average_precision": ranking.average_precision,
        "auc": ranking.auc,
        "log_loss": _mean(-np.log(chances[~np.isnan(chances)].clip(min=_LEAST_DOUBT))),
        "hinge_loss": _mean(np.maximum(0.0, 1 - margins)),
        "zero_one_loss": _mean(margins <= 0),
        "flag_rate": _mean(flags[flags >= 0]),
        "flag_precision": _mean(positive[flags == 1]),
        "flag_recall": _mean(flags[positive & (flags >= 0)]),
    }


def _mean(values: Records) -> float | None:
    return float(values.mean()) if len(values) else None
