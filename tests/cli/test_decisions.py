"""The options of docs/decisions.md, on the command line."""

import json
import os

import pytest

from tests.support import streams
from tests.support.daemon import cli


def test_replay_reports_them_and_a_warm_start_does_not_supply_them(tmp_path):
    stream, out, model = list(streams.examples(500)), tmp_path / "out", tmp_path / "model"
    replay = ["replay", streams.write_jsonl(tmp_path / "in", stream), "--predictions", out]
    (config := tmp_path / "config.toml").write_text('flag-by = "amount"\nreasons = 2\n')
    settings = {"STREAM_SVM_REVIEW_RATE": "10%", "STREAM_SVM_THRESHOLD": "600"}
    done = cli(*replay, "--config", config, "--json", "--save", model, env=os.environ | settings)
    summary, said = json.loads(done.stdout), streams.read_jsonl(out)

    amounts = [abs(example["features"]["amount"]) for example in stream]
    rows = list(zip(said, amounts, (example["label"] for example in stream), strict=True))
    assert all(p["flagged"] == (p["probability"] * amount >= 600) for p, amount, _ in rows[1:])
    assert {len(p["reasons"]) for p in said if p["flagged"]} == {2}
    caught = sum(amount * label for p, amount, label in rows if p["flagged"])
    whole = sum(amount * label for _, amount, label in rows)
    assert summary["amount_recall"] == pytest.approx(caught / whole)
    assert summary["reviews"] == sum(p["review"] for p in said) == pytest.approx(50, rel=0.15)

    cli(*replay, "--warm-start", model)
    assert not {"flagged", "review", "reasons"} & streams.read_jsonl(out)[0].keys()


def test_flag_by_refuses_a_field_that_is_only_the_weight(tmp_path):
    (table := tmp_path / "in.csv").write_text("amount,label\n" + "900,1\n5,0\n" * 20)
    replay = ["replay", table, "--json", "--flag-by", "amount", "--threshold", "100"]
    assert "--numeric" in cli(*replay, "--weight-field", "amount", status=2).stderr
    done = cli(*replay, "--weight-field", "amount", "--numeric", "amount")
    assert json.loads(done.stdout)["caught_amount"] == 19 * 900
