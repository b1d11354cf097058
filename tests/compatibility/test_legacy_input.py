"""A model that a release stored goes on reading its fields as that release did."""

import json
import pickle
from pathlib import Path

import pytest
from click.testing import CliRunner

from stream_svm import StreamSVM
from stream_svm.cli import main
from stream_svm.messages import Decoder
from stream_svm.options import Fields
from tests.compatibility.stored import CONFIG, NAME, load_log
from tests.faults.audit import shard_states
from tests.support.streams import write_jsonl
from tests.support.threaded import Threaded
from tests.support.topics import send

HERE = Path(__file__).parent
RELEASED = pytest.mark.parametrize("format", ["format-1", "format-2"])
ROWS = [{"shop": shop, "weight": 3, "label": 1} for shop in ("12.0", "True", " NL", "")]


def learned(folder, *options):
    rows, saved = write_jsonl(folder / "rows.jsonl", ROWS), folder / "model.json"
    command = ["replay", rows, "--features-field=.", "--save", saved, *options]
    assert CliRunner().invoke(main, list(map(str, command))).exit_code == 0
    weights = json.loads(saved.read_text())["weights"]
    return {name for name in weights if name.startswith(("shop=", "weight"))}


@RELEASED
def test_a_model_file_keeps_its_reading_when_it_is_saved_again(tmp_path, format):
    as_written = {"shop=12.0", "shop=True", "shop= NL", "shop="}
    assert learned(tmp_path, "--warm-start", HERE / format / "plain.json") >= as_written
    again = (tmp_path / "model.json").rename(tmp_path / "again.json")
    assert learned(tmp_path, "--warm-start", again) & {"weight", "shop=12", "shop=NL"} == set()


def test_a_new_model_reads_them_the_new_way(tmp_path):
    assert learned(tmp_path, "--lambda=0.1") == {"shop=12", "shop=true", "shop=NL", "weight"}


@RELEASED
def test_a_daemon_keeps_its_reading(format):
    log = load_log(HERE / format / "log.msgpack.gz")
    send(log, "events", [{"shop": "12.0", "weight": 3, "label": "low"}])
    daemon = Threaded(log, NAME, ["events"], decoder=Decoder(Fields(features=".")), **CONFIG)
    daemon.wait_for("model_step", 2 * 101).stop()
    for state in shard_states(log, NAME):
        vocabulary = state.model.learner.vocabulary
        names = set(map(vocabulary.name, vocabulary.named()))
        assert names & {"shop=12", "shop=12.0", "weight"} == {"shop=12.0"}


@RELEASED
def test_a_pickle_keeps_its_reading(format):
    old = pickle.loads((HERE / "pickles" / f"{format}.pickle").read_bytes())["estimators"][0][0]
    for model, tells_apart in (old, True), (StreamSVM(), False):
        model.learn_many([{"tag": "12.0"}, {"tag": "12"}] * 20, [True, False] * 20)
        assert (model.score_one({"tag": "12.0"}) != model.score_one({"tag": "12"})) == tells_apart
