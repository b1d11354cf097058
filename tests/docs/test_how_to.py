"""The how-to pages' commands, run as they are written but for the broker's address."""

import json
import random
import re
import shlex
from contextlib import closing

import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.payments import fraud_options
from stream_svm.log.interface import Outgoing, Partition
from stream_svm.state.reading import read_to_end
from tests.support.deployment import ROOT, environment, run, started
from tests.support.kafka import eventually
from tests.support.streams import write_jsonl


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_files_and_topics(rows, folder, log):
    for topic, messages in rows.items():
        lines = write_jsonl(folder / f"{topic}.jsonl", messages).read_bytes().splitlines()
        log.create_topic(topic, 1, {})
        with closing(log.writer()) as writer:
            writer.commit([Outgoing(topic, lines)], {})


@pytest.fixture
def follow(broker, log, name, tmp_path):
    """Runs a page, with its daemon last. Returns the predictions, which `replay` must share."""
    settings = {"PYTHONPATH": str(ROOT), "STREAM_SVM_NAME": name, "STREAM_SVM_HTTP": "127.0.0.1:0"}

    def follow(page):
        *others, daemon = (b.replace("127.0.0.1:9092", broker.address) for b in blocks(page, "sh"))
        for block in others:
            run("bash", "-ec", block, cwd=tmp_path, env=environment(settings))
        replayed, output = read(tmp_path / "predictions.jsonl"), f"{name}.predictions"

        def published():
            assert child.process.poll() is None
            if not log.topic(output) or log.span(Partition(output, 0)).end < len(replayed):
                return []
            return [json.loads(record.value) for record in read_to_end(log, Partition(output, 0))]

        with started(["bash", "-c", f"exec {daemon}"], settings) as child:
            eventually(lambda: len(published()) >= len(replayed), 120)
            live = published()
        pairs = zip(live, replayed, strict=True)
        assert [{key: row[key] for key in expected} for row, expected in pairs] == replayed
        return replayed

    return follow


def test_the_fraud_page(follow, tmp_path):
    predictions = follow("fraud.md")
    payments = read(tmp_path / "payments.jsonl")
    frauds = {row["original"]["txn"] for row in read(tmp_path / "chargebacks.jsonl")}
    assert [row["kept"]["card"] for row in predictions] == [row["card"] for row in payments]
    assert any(row["flagged"] and row["id"] in frauds for row in predictions[:10_000])
    flagged = [row["id"] in frauds for row in predictions[30_000:50_000] if row["flagged"]]
    assert 70 < len(flagged) < 130
    assert sum(flagged) > len(flagged) / 2  # One payment in a hundred is fraud.


@pytest.mark.parametrize("page", ["fraud.md", "../README.md"])
def test_the_benchmarks_measure_the_documented_fraud_command(page):
    command = shlex.split(blocks(page, "sh")[-1].replace("\\\n", ""))
    assert command[command.index("chargebacks") + 1 :] == fraud_options("30d")


def test_the_clicks_page(follow, log, tmp_path):
    impression, click = map(json.loads, blocks("clicks.md", "json")[0].splitlines())
    chance, rows = random.Random(1), {"impressions": [], "clicks": []}
    for n in range(6000):
        at, user, ad = impression["at"] + 2 * n, chance.randrange(100), chance.randrange(20)
        shown = {"impression": f"i{n}", "at": at, "user": f"u{user}", "ad": f"a{ad}"}
        rows["impressions"].append(impression | shown)
        if chance.random() < 0.02 + 0.2 * (user < 10) + 0.2 * (ad < 2):
            rows["clicks"].append(click | {"impression": f"i{n}", "at": at + 41})
    write_files_and_topics(rows, tmp_path, log)

    later, clicked = follow("clicks.md")[3000:], {row["impression"] for row in rows["clicks"]}
    labels = [row["id"] in clicked for row in later]
    assert roc_auc_score(labels, [row["probability"] for row in later]) > 0.7


def test_the_moderation_page(follow, log, tmp_path):
    post, first, appeal = map(json.loads, blocks("moderation.md", "json")[0].splitlines())
    chance, rows, spam = random.Random(1), {"posts": [], "verdicts": []}, set()
    for n in range(4000):
        words, at = [f"w{chance.randrange(50)}" for _ in range(6)], post["at"] + 10 * n
        bait = chance.choice(["prize", "refund", *[""] * 18])
        spam |= {f"p{n}"} if bait == "prize" else set()
        rows["posts"].append(
            {"id": f"p{n}", "at": at, "features": {"text": " ".join([*words, bait])}}
        )
        if n < 1500:  # A refund is first taken for spam, and that is overturned on appeal.
            rows["verdicts"].append((first if bait else appeal) | {"id": f"p{n}", "at": at + 3})
            rows["verdicts"] += [appeal | {"id": f"p{n}", "at": at + 6}] * (bait == "refund")
    write_files_and_topics(rows, tmp_path, log)

    predictions = follow("moderation.md")
    queue = read(tmp_path / "queue.jsonl")
    assert queue == [row for row in predictions if row["flagged"] or row["review"]]
    assert 68 <= sum(row["review"] for row in queue) <= 92
    later = predictions[2000:]
    assert {row["prediction"] for row in later if "refund" in row["kept"]["features.text"]} == {
        "fine"
    }
    flagged = [row for row in later if row["flagged"]]
    assert len(flagged) > 10 and {row["id"] for row in flagged} <= spam
    assert {(r["reasons"][0]["feature"], r["reasons"][0]["value"]) for r in flagged} == {
        ("text", "prize")
    }
