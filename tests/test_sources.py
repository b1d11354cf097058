"""One table gives the same scores and joins from every source, and to a model from any other."""

import json
import random
import unicodedata
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from stream_svm import StreamSVM
from stream_svm.cli import main
from stream_svm.known_fields import load_with_known_fields
from stream_svm.log.memory import MemoryLog
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.model.file import save
from stream_svm.options import Fields, LabelWait, ModelOptions
from tests.faults.audit import shard_states
from tests.messages.outcomes import avro_record
from tests.messages.protos import classes, message
from tests.support.registry import schema_registry
from tests.support.streams import read_jsonl
from tests.support.threaded import Threaded
from tests.support.topics import published, send

__all__ = ["schema_registry"]

FILES, TOPICS, FRAMES = ["csv", "jsonl", "parquet"], ["avro", "protobuf"], ["pandas", "arrow"]
SOURCES = FILES + TOPICS + FRAMES
ROWS, START = 60, 1_709_301_900
TYPES = {"id": "long", "at": "long", "amount": "double", "items": "long", "new": "boolean"}
TYPES |= {"town": "string", "branch": "string", "card": "long", "label": "long"}
IN_PROTOBUF = {"long": "int64", "boolean": "bool"}
[Row] = classes(
    "sources", message("Row", **{n: f"optional {IN_PROTOBUF.get(t, t)}" for n, t in TYPES.items()})
)
OPTIONS = {"time_field": "at", "entity": ("card",)}


def table(seed, branches=("007", "110", "204", "305")):
    """Any feature may have gaps, for which pandas turns whole numbers into fractions."""
    rng = random.Random(seed)
    for i in range(ROWS):
        row = {
            "amount": rng.randrange(10_000) / 100,
            "items": rng.randrange(5),
            "new": rng.random() < 0.5,
            "town": rng.choice(["Sète", "Le Mans", "Ulm", "東京"]),
            "branch": rng.choice(branches),
            "card": 4000 + rng.randrange(6),
        }
        label = int(row["amount"] / 50 + (row["town"] == "Sète") + (row["branch"] == "204") > 1.5)
        row = {name: None if rng.random() < 0.1 else value for name, value in row.items()}
        yield {"id": 1000 + i, "at": START + 900 * i, **row, "label": label}


def roughened(rows, source):
    """Each source has its own habits of padding, accents and blanks."""
    rng = random.Random(source)
    for row in rows:
        if town := row.get("town"):
            town = unicodedata.normalize(rng.choice(["NFC", "NFD"]), town)
            yield row | {"town": town + rng.choice(["", " ", "\u00a0"])}
        else:
            yield row | ({"town": rng.choice([None, ""])} if "town" in row else {})


def unlabelled(rows):
    return [row | {"label": None} for row in rows]


class Run(NamedTuple):
    scores: list
    model: str
    """The file that it was saved in."""


class Sender:
    """Sends rows to a new model, or to the one in a file, by any source."""

    def __init__(self, folder, registry):
        self.folder, self.registry, self.runs = folder, registry, 0

    def run(self, source, rows, start=None, labels=None, labels_source=None):
        self.runs += 1
        saved, rows = str(self.folder / f"model-{self.runs}"), list(roughened(rows, source))
        by = self.replay if source in FILES else self.daemon if source in TOPICS else self.python
        return Run(by(source, rows, start, saved, labels, labels_source), saved)

    def written(self, source, rows, name):
        frame, path = pd.DataFrame(rows), str(self.folder / f"{name}.{source}")
        if source == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{source}")(path, index=False)
        return path

    def replay(self, source, rows, start, saved, labels, labels_source):
        out = self.folder / "out"
        options = ["--features-field=.", "--time-field=at", "--entity=card", "--json"]
        options += [f"--save={saved}", f"--predictions={out}"]
        options += [f"--warm-start={start}"] * bool(start)
        if labels:
            options += ["--label-input", self.written(labels_source, labels, "labels")]
            options += ["--label-time-field=at", "--label-wait=7d"]
        result = CliRunner().invoke(main, ["replay", self.written(source, rows, "rows"), *options])
        assert result.exit_code == 0, result.stderr
        assert json.loads(result.stdout)["rejected"] == bool(labels)  # The label with no id.
        return [prediction["score"] for prediction in read_jsonl(out)]

    def framed(self, source, rows):
        if source == "protobuf":
            return list(map(self.registry.protobuf(Row), (Row(**row) for row in rows)))
        if source == "avro":
            schema = avro_record("Row", **{name: ["null", TYPES[name]] for name in rows[0]})
            return list(map(self.registry.avro(schema), rows))
        return [row | {"id": f"{row['id']}.0"} for row in rows]

    def daemon(self, source, rows, start, saved, labels, labels_source):
        log, registry = MemoryLog(), Registry(self.registry.url, {})
        seed = start and load_with_known_fields(start)
        config = {"options": ModelOptions(**OPTIONS), "seed": seed and seed.snapshot()}
        config["decoder"] = Decoder(Fields(features=".", time="at"), registry)
        if labels:
            config["label_wait"] = LabelWait(wait_ms=7 * 86_400_000)
            config["label_decoders"] = {"labels": Decoder(Fields(features="", time="at"), registry)}
        inputs = {"rows": (source, rows)} | ({"labels": (labels_source, labels)} if labels else {})
        for topic, sent in inputs.items():
            log.create_topic(topic, 1, {})
            send(log, topic, self.framed(*sent))
        daemon = Threaded(log, "model", inputs, **config).ready()
        daemon.wait_for("examples_total", sum(r["label"] is not None for r in labels or rows))
        daemon.until(lambda: len(published(log, "model")) == len(rows))
        daemon.stop()
        save(shard_states(log, "model")[0].model, saved)
        return [prediction["score"] for prediction in published(log, "model")]

    def python(self, source, rows, start, saved, *_):
        model, scores = StreamSVM.load(start) if start else StreamSVM(**OPTIONS), []
        frame = pd.DataFrame(rows) if source == "pandas" else pa.Table.from_pylist(rows)
        frame = frame.drop(columns=["id", "label"])
        for i, row in enumerate(rows):
            scores += pd.Series(model.score_many(frame[i : i + 1])).tolist()
            if row["label"] is not None:
                model.learn_many(frame[i : i + 1], [row["label"]])
        model.save(saved)
        return scores


@pytest.fixture
def sender(tmp_path, schema_registry):
    return Sender(tmp_path, schema_registry)


def strangers(rows):
    """Scoring in Python leaves no history, so each of these has a card of its own, or none."""
    cards = [4000 + i if i < 6 else None for i in range(len(rows))]
    return [row | {"card": c, "at": row["at"] + 10**5} for row, c in zip(rows, cards, strict=True)]


@pytest.mark.parametrize("seed", range(2))
def test_every_source_gives_the_same_scores_and_scores_the_others_alike(sender, seed):
    trained = {source: sender.run(source, table(seed)) for source in SOURCES}
    assert len(set(trained["csv"].scores)) > ROWS / 2
    assert [source for source in SOURCES if trained[source].scores != trained["csv"].scores] == []

    # No code among these has a leading zero, so a CSV file's column looks like numbers.
    later = strangers(unlabelled(table(seed + 100, branches=("110", "204", "305"))))
    pairs = [(first, second) for first in SOURCES for second in SOURCES][seed::2]
    scored = {(a, b): sender.run(b, later, trained[a].model).scores for a, b in pairs}
    assert len(set(expected := scored[pairs[0]])) > ROWS / 2
    assert [pair for pair in pairs if scored[pair] != expected] == []


def test_every_source_gives_the_same_joins(sender):
    rows = list(table(2))
    # The last has no id, so pandas saves the others' as 1002.0.
    labels = [{"id": row["id"], "at": START + 10**5, "label": row["label"]} for row in rows[::2]]
    in_files = [*labels, labels[-1] | {"id": None}]
    pairs = [(first, second) for first in FILES for second in FILES]
    pairs += [(first, second) for first in TOPICS for second in [*TOPICS, "json"]]
    later, scored = strangers(unlabelled(table(3))), {}
    for first, second in pairs:
        sent = in_files if first in FILES else labels
        model = sender.run(first, unlabelled(rows), None, sent, second).model
        assert load_with_known_fields(model).step == len(labels), (first, second)
        scored[first, second] = sender.run("pandas", later, model).scores
    assert [pair for pair in pairs if scored[pair] != scored["csv", "csv"]] == []


def test_a_daemon_keeps_a_loaded_models_reading_after_a_restart(tmp_path):
    model, log = StreamSVM(), MemoryLog()
    model.learn_many([{"branch": "110"}, {"branch": "204"}] * 20, [True, False] * 20)
    model.save(tmp_path / "model")
    log.create_topic("rows", 1, {})
    for count, seed in enumerate([load_with_known_fields(tmp_path / "model").snapshot(), None], 1):
        send(log, "rows", [{"features": {"branch": 110}}])
        daemon = Threaded(log, "model", ["rows"], seed=seed).ready()
        daemon.until(lambda count=count: len(published(log, "model")) == count)
        daemon.stop()
    assert [p["score"] for p in published(log, "model")] == [model.score_one({"branch": "110"})] * 2
