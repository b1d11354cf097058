"""A case for each learner and feature option. `scores.json` has what release 6880308 gave.

That release wrote the file, from a folder that holds its tree:

    PYTHONPATH=.:THIS_CHECKOUT python -m tests.compatibility.pins.scores
"""

import json
import math
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from stream_svm import StreamSVM
from tests.compatibility.pins import internals, results
from tests.compatibility.pins import streams as s
from tests.support.streams import read_jsonl, write_jsonl

FILE = results.FOLDER / "scores.json"


def replay(options, kind=s.table, count=600, classes=(0, 1), then=list):
    messages = then(s.examples(kind, count, classes))
    with tempfile.TemporaryDirectory() as folder:
        rows, output, model = (Path(folder, name) for name in ("in.jsonl", "out.jsonl", "m.json"))
        files = [write_jsonl(rows, messages), "--predictions", output, "--save", model]
        summary = json.loads(results.command("replay", *files, "--json", *options.split()))
        predictions = read_jsonl(output)
        shown = json.loads(results.command("model", "show", model, "--json"))
    return {
        "predictions": results.of_predictions(predictions),
        "distinct_scores": len({prediction["score"] for prediction in predictions}),
        "summary": summary,
        "model": results.of_model(shown),
    }


def shards(kind=s.table, labels=(0, 1), **options):
    predictions, models = internals.two_shards(s.examples(kind, 600, labels), options)
    return {
        "predictions": results.of_predictions(predictions),
        "models": list(map(results.of_model, models)),
    }


@mock.patch("numpy.exp", np.vectorize(math.exp))
def estimator(kind=s.table, labels=(0, 1), **options):
    model, said = StreamSVM(**options), []
    for example in s.examples(kind, 100, labels):
        x = example["features"]
        probabilities = list(model.predict_proba_one(x).values())
        said.append([model.predict_one(x), model.score_one(x), probabilities])
        model.learn_one(x, example["label"])
    return {"last": said[-1], "digest": results.digest(said)}


PLAIN = "--lambda 0.01"
ENTITIES = "--time-field at --entity card --entity terminal"
WAIT = "--time-field at --label-wait 2h"
MANY = {"classes": s.CLASSES}
ONLY_POSITIVES = partial(s.late, unsaid=0)

CASES = {
    "default": partial(replay, ""),
    "lambda": partial(replay, PLAIN),
    "C-epochs": partial(replay, "--C 1 --epochs 2", s.vector, 300),
    "two-classes": partial(replay, "--classes ham,spam", classes=("ham", "spam")),
    "five-classes": partial(replay, f"--classes {','.join(s.CLASSES)}", **MANY),
    "multiclass": partial(replay, "--multiclass", **MANY),
    "multiclass-lambda": partial(replay, f"--multiclass {PLAIN}", **MANY),
    "balanced": partial(replay, "--class-weight balanced", s.payment),
    "balanced-lambda": partial(replay, f"--class-weight balanced {PLAIN}", s.payment),
    "balanced-multiclass": partial(replay, "--class-weight balanced --multiclass", **MANY),
    "class-weight": partial(replay, "--class-weight 1=5", s.payment),
    "class-weight-multiclass": partial(replay, "--class-weight eel=4 --multiclass", **MANY),
    "weights": partial(replay, "", then=s.weighted),
    "weights-lambda": partial(replay, PLAIN, then=s.weighted),
    "weights-multiclass": partial(replay, "--multiclass", then=s.weighted, **MANY),
    "text": partial(replay, "--text note", s.text),
    "text-lambda": partial(replay, f"--text note {PLAIN}", s.text),
    "text-multiclass": partial(replay, "--text note --multiclass", s.text, **MANY),
    "field-types": partial(replay, "--categorical zip --numeric size --ignore shop", s.mistyped),
    "vector": partial(replay, "", s.vector),
    "vector-multiclass": partial(replay, "--multiclass", s.vector, **MANY),
    "nested": partial(replay, "", s.nested),
    "tags": partial(replay, "", s.tags),
    "sparse": partial(replay, "", s.sparse),
    "sparse-lambda": partial(replay, PLAIN, s.sparse),
    "cross": partial(replay, "--cross country,shop --cross x,shop --cross x,amount,new"),
    "cross-lambda": partial(replay, f"--cross country,shop --cross x,shop {PLAIN}"),
    "interactions": partial(replay, "--interactions", count=1500),
    "interactions-multiclass": partial(replay, "--interactions --multiclass", **MANY),
    "per": partial(replay, "--per shop"),
    "per-lambda": partial(replay, f"--per shop {PLAIN}"),
    "per-multiclass": partial(replay, "--per shop --multiclass", **MANY),
    "max-features": partial(replay, "--max-features 40", s.sparse),
    "max-features-lambda": partial(replay, f"--max-features 40 {PLAIN}", s.tags),
    "max-features-multiclass": partial(replay, "--max-features 40 --multiclass", s.tags, **MANY),
    "max-features-per": partial(replay, "--max-features 40 --per shop"),
    "many-rows": partial(replay, "--multiclass", s.many_tags, 1500, **MANY),
    "many-rows-lambda": partial(replay, f"--multiclass {PLAIN}", s.many_tags, 1500, **MANY),
    "entity": partial(replay, ENTITIES, s.payment),
    "entity-multiclass": partial(replay, f"{ENTITIES} --multiclass", s.payment, **MANY),
    "max-entities": partial(replay, f"{ENTITIES} --max-entities 20", s.payment),
    "datetime": partial(
        replay, "--datetime opened --time-field at --timezone Europe/Paris", s.dated
    ),
    "threshold": partial(replay, "--threshold 0.7"),
    "flag-rate": partial(replay, "--flag-rate 5%", count=1500),
    "many-scores": partial(replay, "", count=8000),
    "drift": partial(replay, "", s.vector, 4000, then=s.drifting),
    "late": partial(replay, f"{WAIT} --flag-rate 5%", then=lambda each: s.late(each)[:-200]),
    "late-lambda": partial(replay, f"{WAIT} {PLAIN}", then=s.late),
    "late-multiclass": partial(replay, f"{WAIT} --multiclass", then=s.late, **MANY),
    "late-per": partial(replay, f"{WAIT} --per shop", then=s.late),
    "late-entity": partial(replay, f"{WAIT} {ENTITIES}", s.payment, then=s.late),
    "on-timeout": partial(replay, f"{WAIT} --on-timeout 0", then=ONLY_POSITIVES),
    "on-timeout-multiclass": partial(
        replay, f"{WAIT} --on-timeout cat --multiclass", then=s.late, **MANY
    ),
    "on-timeout-entity": partial(
        replay, f"{WAIT} --on-timeout 0 {ENTITIES} --flag-rate 5%", s.payment, then=ONLY_POSITIVES
    ),
    "shards": partial(shards),
    "shards-lambda": partial(shards, lam=0.01),
    "shards-text": partial(shards, s.text, text=("note",), max_features=200),
    "shards-multiclass": partial(shards, labels=s.CLASSES, multiclass=True),
    "shards-multiclass-lambda": partial(shards, labels=s.CLASSES, multiclass=True, lam=0.01),
    "shards-per": partial(shards, per=("shop",)),
    "shards-per-multiclass": partial(shards, labels=s.CLASSES, multiclass=True, per=("shop",)),
    "estimator": partial(estimator),
    "estimator-multiclass": partial(estimator, s.text, s.CLASSES, classes=s.CLASSES, text="note"),
}

if __name__ == "__main__":
    results.write(FILE, {name: run() for name, run in CASES.items()})
