"""`model compare`: which examples it judges, and how often its verdict is right."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

from stream_svm.admin import pairing
from stream_svm.admin.compare import compare, judge
from stream_svm.cli import main, options
from stream_svm.errors import Fatal
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.state.names import Names
from tests.support import streams
from tests.support.challengers import Arena

WAIT = LabelWait(wait_ms=3_600_000)
ASSUMING = LabelWait(wait_ms=3_600_000, on_timeout="0")
BLIND = ModelOptions(ignore=("x",), flag_rate=0.2)
SEEING = {"options": ModelOptions(flag_rate=0.2), "accept_changes": True}


def compared(arena, first="champion", second="next"):
    return compare(arena.log, Names(first), Names(second))


def forked(stream, **config):
    arena = Arena(**config)
    arena.run("champion", stream[:200])
    arena.fork()
    arena.run("champion", stream[200:])
    return arena


@pytest.mark.parametrize("lagging", ["champion", "next"])
def test_a_fork_with_the_same_options_ties_exactly_although_one_lags(lagging):
    stream = list(streams.delayed(streams.examples(900), 100))
    arena = forked(stream[:1000], label_wait=WAIT)
    arena.run("next")
    arena.run(({"champion", "next"} - {lagging}).pop(), stream[1000:])
    found = compared(arena)
    assert found.models["champion"] == found.models["next"]
    assert (found.better, found.lead, found.margin) == (None, 0, 0)
    # The fork came after 150 examples. Of the next 400, a lagging fork lacks 100 labels.
    assert found.examples == {"champion": 400, "next": 300}[lagging]


@pytest.mark.parametrize(
    "config", [{}, {"partitions": 2, "shards": 2, "label_wait": WAIT}], ids=["plain", "late-shards"]
)
def test_the_figures_are_those_of_the_published_predictions(config):
    examples = list(streams.examples(1200))
    stream = list(streams.delayed(examples, 50)) if config else examples
    arena = forked(stream, options=BLIND, **config)
    arena.run("next", **SEEING)
    found, since = compared(arena), arena.answers("next")
    labels = {e["id"]: e["label"] for e in examples if e["id"] in since}
    truth = list(labels.values())
    assert (found.examples, found.positives) == (len(since), sum(truth))
    assert found.better == compared(arena, "next", "champion").better == "next"
    for name, figures in found.models.items():
        answers = arena.answers(name)
        own = [answers[id] for id in labels]
        scores, chances, flags = ([p[k] for p in own] for k in ("score", "probability", "flagged"))
        hinge, errors = streams.losses(own, labels)
        assert figures == pytest.approx(
            {
                "average_precision": metrics.average_precision_score(truth, scores),
                "auc": metrics.roc_auc_score(truth, scores),
                "log_loss": metrics.log_loss(truth, chances),
                "hinge_loss": hinge / len(own),
                "zero_one_loss": errors / len(own),
                "flag_rate": np.mean(flags),
                "flag_precision": metrics.precision_score(truth, flags),
                "flag_recall": metrics.recall_score(truth, flags),
            }
        )


def test_each_example_counts_once_with_its_latest_label_before_its_wait_is_over():
    examples = list(map(streams.unlabelled, streams.examples(300)))
    labels = [
        {"id": "e0", "label": 1},  # It was scored before the fork.
        {"id": "e210", "label": 1},
        {"id": "e211", "label": 1},
        {"id": "e211", "label": 0},
        {"id": "e212", "label": 1, "weight": 0},
        {"id": "e300", "label": 1},  # Its example has yet to come.
    ]
    last = [examples[299] | {"id": "e300"}, examples[213], {"id": "e213", "label": 1}]
    later = map(streams.unlabelled, streams.examples(200, first_id=400))
    arena = forked([*examples, *labels, *last, *later], label_wait=ASSUMING)
    arena.run("next")
    found = compared(arena)
    assert (found.examples + found.too_recent, found.positives) == (300, 3)
    assert found.assumed == found.examples - 4
    assert (found.better, found.margin) == (None, None)


def test_examples_whose_labels_are_still_on_their_way_are_not_taken_for_negatives():
    examples = list(streams.examples(1500))
    stream = [m for m in streams.delayed(examples, 500) if m.get("label") != 0]
    last = stream.index(streams.unlabelled(examples[-1]))
    arena = forked(stream[: last + 1], label_wait=ASSUMING)
    arena.run("next")
    found = compared(arena)
    assert (found.examples, found.too_recent) == (799, 501)
    assert found.positives == sum(e["label"] for e in examples[200:999])


def test_shards_that_number_the_classes_differently_are_judged_by_name():
    examples = list(streams.examples(1500, classes=["low", "mid", "high"]))
    config = {"partitions": 3, "shards": 3}
    arena = forked(examples, options=ModelOptions(multiclass=True, ignore=("x",)), **config)
    arena.run("next", options=ModelOptions(multiclass=True), accept_changes=True)
    found = compared(arena)
    assert (found.better, found.judged_by, found.positives) == ("next", "zero_one_loss", None)
    for name, figures in found.models.items():
        answers = arena.answers(name)
        wrong = [answers[e["id"]]["prediction"] != e["label"] for e in examples[200:]]
        assert figures == {"zero_one_loss": np.mean(wrong)}


def test_a_long_log_is_sampled_by_example(monkeypatch):
    arena = forked(list(streams.delayed(streams.examples(2200), 100)), label_wait=WAIT)
    arena.run("next")
    monkeypatch.setattr(pairing, "MOST_ENTRIES", 1500)
    found = compared(arena)
    assert found.share == 0.25
    assert found.examples == pytest.approx(2050 / 4, rel=0.2)
    assert found.lead == 0


def test_two_models_of_which_neither_is_a_fork_are_refused():
    arena = Arena()
    arena.run("champion", streams.examples(10))
    arena.run("next")
    with pytest.raises(Fatal, match="Neither 'champion' nor 'next' was made by"):
        compared(arena)


def test_the_commands(monkeypatch, tmp_path):
    def model(*arguments):
        done = CliRunner().invoke(main, ["model", *arguments, "--name", "champion"])
        assert done.exit_code == 0, done.output
        return done.stdout

    arena, examples = Arena(), list(streams.examples(1000))
    monkeypatch.setattr(options, "connect", lambda _: arena.log)
    arena.run("champion", examples[:200], options=BLIND)
    assert "Forked at step 200" in model("fork", "--to", "next", "--state-dir", str(tmp_path))
    arena.run("next", **SEEING)
    assert "too few labels" in model("compare", "--with", "next")
    arena.run("champion", examples[200:], options=BLIND)
    arena.run("next", **SEEING)
    assert "\nnext is better: average_precision" in model("compare", "--with", "next")
    found = json.loads(model("compare", "--with", "next", "--json"))
    assert (found["better"], found["examples"]) == ("next", 800)


def trial(seed, edge, bursts, count=20_000):
    """About 0.5% are positive. The second model sees them `edge` deviations more clearly.

    With `bursts`, ten positives in a row are one fraudster's, and a model errs alike on them all.
    """
    rng, each = np.random.default_rng(seed), 10 if bursts else 1
    labels = np.repeat(rng.random(count // each) < 0.005 * (4 if bursts else 1), each).astype(int)
    shared, answers = rng.normal(size=count), {}
    for name, signal in ("old", 2.5), ("new", 2.5 + edge):
        noise = np.where(labels, np.repeat(rng.normal(size=count // each), each), 0)
        noise += np.where(labels, 0, rng.normal(size=count))
        answers[name] = np.zeros(count, pairing.ANSWER)
        answers[name]["score"] = signal * labels + 0.8 * shared + 0.6 * noise - 9
    return judge(labels, answers, binary=True)


@pytest.mark.parametrize("bursts", [False, True], ids=["independent", "bursts"])
def test_over_seeded_trials_luck_seldom_wins_and_a_better_ranking_does(bursts):
    equal = [trial(seed, 0.0, bursts) for seed in range(100)]
    better = [trial(seed, 0.7, bursts) for seed in range(40)]
    assert Counter(verdict.better for verdict in equal)[None] >= 96
    wins = Counter(verdict.better for verdict in better)
    assert wins["new"] >= 34 and not wins["old"]
    for verdict in better:  # No score is above 0, so the 0-1 loss could not tell them apart.
        assert verdict.models["old"]["zero_one_loss"] == verdict.models["new"]["zero_one_loss"]


def rare(seed, count):
    """Three fields tell alike of the 3% that are positive, and only those get a label, late."""
    rng, due = random.Random(seed), {}
    for number in range(count):
        positive = rng.random() < 0.03
        yield {"id": number, "features": {field: rng.gauss(1.5 * positive, 1) for field in "abc"}}
        if positive:
            due.setdefault(number + rng.randrange(500), []).append({"id": number, "label": 1})
        yield from due.pop(number, [])


@pytest.mark.parametrize("seed", range(3))
def test_over_seeded_streams_more_fields_win_and_an_equal_field_does_not(seed):
    arena, stream = Arena(label_wait=ASSUMING), list(rare(seed, 8000))
    ignored = {"champion": ("b", "c"), "more": (), "equal": ("a", "c")}
    arena.run("champion", stream[:100], options=ModelOptions(ignore=ignored["champion"]))
    arena.fork(target="more")
    arena.fork(target="equal")
    arena.send(stream[100:])
    for name, fields in ignored.items():
        arena.run(name, options=ModelOptions(ignore=fields), accept_changes=True)
    assert compared(arena, "champion", "more").better == "more"
    assert compared(arena, "equal", "more").better == "more"
    assert compared(arena, "champion", "equal").better is None
