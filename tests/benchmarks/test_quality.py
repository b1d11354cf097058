"""The quality benchmark from end to end, less Vowpal Wabbit, which only the bench extra has."""

import json
import random

from click.testing import CliRunner

from benchmarks.quality import cache, peers
from benchmarks.quality.__main__ import main


def test_a_tiny_stream_is_measured_and_its_figures_replace_the_old(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "_vowpal_wabbit", lambda *_: ())
    monkeypatch.setattr(cache, "PEER_PACKAGES", ("river",))
    chance = random.Random(1)
    numbers = [chance.gauss() for _ in range(500)]
    lines = [json.dumps({"features": {"x": x}, "label": x > 0}) for x in numbers]
    (tmp_path / "signs.jsonl").write_text("\n".join(lines))
    page, frame = (
        tmp_path / "page.md",
        "Top\n<!-- figures: folder -->{}<!-- end of figures -->\nEnd",
    )
    page.write_text(frame.format("old"))

    arguments = [str(tmp_path), "--cache", str(tmp_path / "cache"), "--update", str(page)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)

    assert result.exit_code == 0, result.output
    assert page.read_text(encoding="utf-8") == frame.format(f"\n\n{result.stdout}\n")
    rows = [line.split(" | ") for line in result.stdout.splitlines() if line.startswith("| signs")]
    immediate, delayed = (float(row[2].strip("*")) for row in rows)
    assert immediate < 10 and immediate < delayed < 25  # Per cent. A guess gets 50 wrong.
