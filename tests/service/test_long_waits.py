"""Waiting examples on disk: the cache may be lost, stale or full, and no score changes."""

import json
import random
import shutil
import stat
import subprocess
import sys
import time
from contextlib import closing

import pytest
import rocksdict
from click.testing import CliRunner
from msgspec.structs import replace

from stream_svm.admin.controls import request, wait_until_applied
from stream_svm.admin.reshard import reshard
from stream_svm.admin.rollback import history, request_rollback
from stream_svm.cli import main
from stream_svm.join import disk, store, waiting
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.service.recovery import row_reader
from stream_svm.service.shard import spiller, trimmer
from stream_svm.state.control import Control
from stream_svm.state.frames import decode_chunk
from stream_svm.state.names import Names
from stream_svm.state.reading import peek_state, read_to_end, state_topic
from tests.support import streams
from tests.support.kafka import read_topic
from tests.support.stored import waiting_bytes
from tests.support.threaded import Threaded
from tests.support.topics import published, send

NAMES, START, ROUND = Names("m"), 10**12, 1000
WAIT = LabelWait(wait_ms=2_500_000, on_timeout="0")
"""Two and a half rounds."""


def payment(n):
    chance = random.Random(n)
    return {
        "id": n,
        "features": {"card": f"card-{n % 50}!", "amount": chance.random() + is_fraud(n)},
    }


def is_fraud(n):
    return n % 7 == 0


def timed_messages(number):
    """A payment a second, and the chargebacks that come meanwhile, after 1 to 2,400 seconds."""
    ids = range(number * ROUND, (number + 1) * ROUND)
    reports = {n: n + 1 + n * 31 % 2400 for n in range(ids.stop) if is_fraud(n)}
    labels = [(at, {"id": n, "label": 1}) for n, at in reports.items() if at in ids]
    return sorted([(n, payment(n)) for n in ids] + labels, key=lambda pair: pair[0])


def has_spilled(shard):
    rows = shard.state.waiting.store
    return not (rows.is_crowded or rows._frozen or shard.spiller.busy)


class Site:
    """A log, and the daemons that run on it."""

    def __init__(self, folder, partitions=1):
        self.log, self.folder, self.daemons = MemoryLog(), folder, []
        self.rounds = self.labels = 0
        self.log.create_topic("in", partitions, {})

    def start(self, **config):
        usual = {"options": ModelOptions(entity=("card",)), "commit_interval": 0.01}
        usual |= {"label_wait": WAIT, "state_dir": self.folder}
        self.daemons.append(Threaded(self.log, "m", ["in"], **usual | config))
        return self.daemons[-1]

    def send(self):
        seconds, messages = zip(*timed_messages(self.rounds), strict=True)
        send(self.log, "in", messages, [START + 1000 * second for second in seconds])
        self.rounds, self.labels = self.rounds + 1, self.labels + len(messages) - ROUND

    def feed(self, daemon, rounds):
        """Each round is a segment or more, and is spilled before the next."""
        for _ in range(rounds):
            before = daemon.ready().metric("predictions_total")
            self.send()
            daemon.wait_for("predictions_total", before + ROUND)
            runners = daemon.service.runners.values()
            daemon.until(lambda: all(has_spilled(r.shard) for r in runners))  # noqa: B023
        return daemon

    def labels_that(self, outcome):
        return sum(daemon.metric("late_labels_total", outcome=outcome) for daemon in self.daemons)

    def tables(self):
        return sorted(self.folder.rglob("*.sst"))

    def scores(self):
        return [(each["id"], each["score"]) for each in published(self.log, "m")]

    def close(self):
        for daemon in self.daemons:
            daemon.stop()


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 50_000)


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path / "state")) as site:
        yield site


@pytest.fixture(scope="module")
def unbroken():
    """The scores of five rounds, with every row in memory."""
    with closing(Site(None)) as site:
        site.feed(site.start(), 5)
    return site.scores()


def delete(site, _):
    shutil.rmtree(site.folder)


def cut_short(site, _):
    for path in site.tables():
        path.write_bytes(path.read_bytes()[:-100])


def damage(site, _):
    """Only a read of the rows finds it."""
    for path in site.tables():
        data = bytearray(path.read_bytes())
        data[len(data) // 3] ^= 0xFF
        path.write_bytes(data)


def put_back(site, older):
    shutil.rmtree(site.folder)
    older.rename(site.folder)


def swap_for_another_models(site, _):
    shutil.rmtree(site.folder)
    with closing(Site(site.folder)) as other:
        other.rounds = 7
        other.feed(other.start(), 3)


@pytest.mark.parametrize(
    "fault", [None, delete, cut_short, damage, put_back, swap_for_another_models]
)
def test_no_fault_of_the_folder_changes_a_score(fault, site, unbroken, tmp_path):
    site.feed(site.start(), 1).stop()
    older = shutil.copytree(site.folder, tmp_path / "older")
    site.feed(site.start(), 2).stop()
    assert site.tables()
    if fault:
        fault(site, older)
    daemon = site.start()
    site.send()
    site.send()
    daemon.wait_for("predictions_total", 2 * ROUND)
    assert site.scores() == unbroken
    assert site.labels_that("joined") == site.labels


def test_a_restart_reads_only_what_the_folder_lacks_and_a_rebuild_shows_progress(
    site, monkeypatch, caplog
):
    site.feed(site.start(), 2).stop()
    said, apply = [], store.Store.apply

    def watched(*arguments):
        said.append(site.daemons[-1].service.not_ready())
        apply(*arguments)

    monkeypatch.setattr(store.Store, "apply", watched)
    monkeypatch.setattr(row_reader, "_RECORDS_PER_POLL", 1)
    monkeypatch.setattr(row_reader, "_REPORT_SECONDS", 0)
    caplog.set_level("INFO")
    site.start().ready().stop()
    with_folder, said[:] = len(said), []
    shutil.rmtree(site.folder)
    site.start().ready()
    assert with_folder < len(said)
    assert "of 2,000 waiting rows have been read" in said[-1]
    assert "of 2,000 waiting rows have been read" in caplog.text


def test_a_rebuild_applies_a_slow_streams_small_pages_together(site, unbroken, monkeypatch):
    monkeypatch.setattr(waiting, "PAGE_ROWS", 20)
    site.feed(site.start(), 3).stop()
    shutil.rmtree(site.folder)
    sizes, apply = [], store.Store.apply

    def watched(self, page, offset):
        sizes.append(len(page.new.rows))
        apply(self, page, offset)

    monkeypatch.setattr(store.Store, "apply", watched)
    site.feed(site.start(), 2)
    assert sum(sizes) >= 2.5 * ROUND and len(sizes) < sum(sizes) / 200
    assert site.scores() == unbroken
    assert site.labels_that("joined") == site.labels


def test_a_standby_keeps_a_folder_of_its_own_and_takes_over(site, unbroken):
    active = site.feed(site.start(), 1)
    standby = site.start().ready()
    site.feed(active, 2)
    standby.until(lambda: len({path.parent for path in site.tables()}) == 2)
    active.stop()
    standby.wait_for("owned_shards", 1)
    site.feed(standby, 2)
    assert site.scores() == unbroken


def test_a_full_disk_holds_the_input_up_and_says_why(site, unbroken, monkeypatch, caplog):
    monkeypatch.setattr(spiller, "RETRY_SECONDS", 0.02)
    active = site.feed(site.start(), 1)
    standby = site.start().ready()
    with monkeypatch.context() as full:
        full.setattr(disk, "_SPARE_BYTES", 2**60)
        site.send()
        for daemon in active, standby:
            problem = daemon.until(daemon.service.not_ready)
            assert str(site.folder) in problem and "--state-dir" in problem
            assert problem in caplog.text
        site.send()
        time.sleep(0.5)  # Fifty commit intervals. What was learned before may still commit.
        assert active.metric("predictions_total") <= 2 * ROUND
        assert active.service.alive()
    active.wait_for("predictions_total", 3 * ROUND)
    site.feed(active, 2)
    standby.ready()
    assert site.scores() == unbroken


OPEN_WITH_NO_DESCRIPTORS = """
import pathlib, resource, sys
from stream_svm.join.folder import shard_folder
from stream_svm.join.store import Store

folder = shard_folder(pathlib.Path(sys.argv[1]), "m", 0)
folder.claim()
resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
try:
    Store(folder)
except Exception as error:
    print(error)
"""


def test_a_lack_of_file_descriptors_is_named_and_not_taken_for_damage(site):
    site.feed(site.start(), 2).stop()
    command = [sys.executable, "-c", OPEN_WITH_NO_DESCRIPTORS, site.folder]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "ulimit -n" in done.stdout and "rebuilt" not in done.stderr


def test_a_standby_that_lacks_file_descriptors_is_not_ready_and_says_why(site, monkeypatch):
    def refuse(*_):
        raise Exception("IO error: While open a file for random read: Too many open files")

    site.feed(site.start(), 1)
    with monkeypatch.context() as lacking:
        lacking.setattr(rocksdict, "Rdict", refuse)
        standby = site.start()
        standby.until(lambda: "ulimit -n" in (standby.service.not_ready() or ""))
    standby.ready()


def test_only_its_owner_can_enter_the_cache_whose_size_is_exported(site):
    daemon = site.feed(site.start(), 2)
    (folder,) = site.folder.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert daemon.metric("state_dir_used_bytes") > 100 * ROUND
    free = shutil.disk_usage(folder).free
    assert daemon.metric("state_dir_free_bytes") == pytest.approx(free, rel=0.2)


@pytest.mark.parametrize("label_wait", [None, LabelWait(wait_ms=20_000)], ids=["none", "short"])
def test_no_wait_and_a_short_one_touch_no_disk(label_wait, site):
    daemon = site.start(label_wait=label_wait)
    for number in range(1, 4):
        site.send()
        daemon.wait_for("predictions_total", number * ROUND)
    assert not site.folder.exists()
    assert bool(site.log.topic(NAMES.waiting)) == bool(label_wait)


def cached_bytes(site):
    return b"".join(path.read_bytes() for path in site.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("most_rewritten", [0, 10**6], ids=["many", "few"])
def test_forget_reaches_the_cache_of_the_owner_and_of_a_standby(most_rewritten, site, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_REWRITTEN", most_rewritten)
    monkeypatch.setattr(disk, "_COMPRESSION", rocksdict.DBCompressionType.none())
    site.feed(site.start(), 2).stop()
    assert b"card-7!" in cached_bytes(site)
    active, standby = site.start().ready(), site.start().ready()
    forget = Control(state_topic(site.log, NAMES).id, "forget", field="card", value="card-7!")
    assert wait_until_applied(site.log, NAMES, request(site.log, NAMES, forget), 30)

    shard = active.service.runners[0].shard
    active.until(lambda: active.metric("pending_labels") == 2 * ROUND * 49 // 50)
    active.until(lambda: not (shard.spiller.busy or shard.state.waiting.store.owes_purge(1)))
    active.stop()
    standby.wait_for("owned_shards", 1).stop()
    assert b"card-7!" not in (cached := cached_bytes(site))
    assert b"card-8!" in cached


def test_rows_on_disk_follow_a_reshard_which_cleans_up(tmp_path):
    with closing(Site(tmp_path / "state", partitions=2)) as site:
        site.feed(site.start(), 2).stop()
        reshard(site.log, NAMES, 2, site.folder)
        assert {path.suffix for path in (site.folder / "copies").iterdir()} <= {".lock"}
        site.feed(site.start(shards=2), 3).stop()
    assert site.labels_that("joined") == site.labels
    assert len({path.parent.parent for path in site.tables()}) == 2


def test_a_shard_that_a_reshard_removes_leaves_no_rows_behind(tmp_path):
    with closing(Site(tmp_path / "state", partitions=2)) as site:
        site.feed(site.start(shards=2), 2).stop()
        assert list(site.folder.glob("m.1/*/*.sst"))
        assert read_topic(site.log, NAMES.exchange)
        reshard(site.log, NAMES, 1, site.folder)
        assert not read_topic(site.log, NAMES.exchange)
        assert not list(read_to_end(site.log, Partition(NAMES.waiting, 1)))
        assert not any(b"card-7!" in each for each in frames_of(site, Partition(NAMES.state, 1)))
        assert peek_state(site.log, NAMES, 1).head.shards == 1
        site.feed(site.start(), 3).stop()
    assert site.labels_that("joined") == site.labels
    assert not list(site.folder.glob("m.1/*/"))


def frames_of(site, partition):
    return [bytes(decode_chunk(record).body) for record in read_to_end(site.log, partition)]


def test_giving_up_the_wait_deletes_the_cache_and_no_other_models(site):
    site.feed(site.start(), 2).stop()
    others = [shutil.copytree(site.folder / "m.0", site.folder / n) for n in ("m.1.0", "mm.0")]
    site.start(label_wait=None, accept_changes=True).ready()
    assert sorted({path.parent.parent for path in site.tables()}) == others


def test_forget_reaches_the_cache_of_a_shard_that_has_moved_away(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_REWRITTEN", 0)
    monkeypatch.setattr(disk, "_COMPRESSION", rocksdict.DBCompressionType.none())
    with closing(Site(tmp_path / "state", partitions=2)) as site:
        first = site.feed(site.start(shards=2), 2)
        site.start(shards=2, state_dir=tmp_path / "elsewhere").wait_for("owned_shards", 1)
        first.until(lambda: first.metric("owned_shards") == 1)
        assert len({path.parent.parent for path in site.tables()}) == 2
        forget = Control(state_topic(site.log, NAMES).id, "forget", field="card", value="card-7!")
        assert wait_until_applied(site.log, NAMES, request(site.log, NAMES, forget), 30)
        (shard,) = (runner.shard for runner in first.service.runners.values())
        first.until(lambda: not shard.state.waiting.store.owes_purge(1) and has_spilled(shard))
    assert b"card-7!" not in (cached := cached_bytes(site))
    assert b"card-" in cached


def test_replay_deletes_what_a_killed_replay_left(tmp_path):
    left = tmp_path / "state/replay/0"
    left.mkdir(parents=True)
    rows = streams.write_jsonl(tmp_path / "in", streams.examples(10))
    result = CliRunner().invoke(main, ["replay", str(rows), "--state-dir", str(tmp_path / "state")])
    assert result.exit_code == 0, result.output
    assert not left.exists()


def test_by_default_more_than_a_million_wait_and_none_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 32 << 20)
    count, path = 1_020_000, tmp_path / "in.jsonl"
    with path.open("w") as file:
        file.writelines(f'{{"id":{n},"features":{{"x":1}}}}\n' for n in range(count))
        file.writelines(f'{{"id":{n},"label":1}}\n' for n in (0, count - 1))
    options = ["--label-wait", "30d", "--state-dir", str(tmp_path / "state"), "--json"]
    result = CliRunner().invoke(main, ["replay", str(path), *options])
    assert result.exit_code == 0, result.output
    summary = json.loads(result.stdout)
    assert (summary["examples"], summary["pending"], summary["expired"]) == (2, count - 2, 0)


def test_rows_on_disk_get_their_labels_after_a_rollback(site):
    daemon = site.feed(site.start(), 2)
    first = next(history(site.log, NAMES))
    assert wait_until_applied(site.log, NAMES, request_rollback(site.log, NAMES, first), 30)
    daemon.until(lambda: daemon.metric("model_step") == first.step < 2 * ROUND)
    site.feed(daemon, 3)
    assert site.labels_that("joined") == site.labels


def test_a_lower_max_pending_takes_no_label_from_its_example(site):
    site.feed(site.start(), 2).stop()
    daemon = site.feed(site.start(label_wait=replace(WAIT, max_pending=100)), 3)
    assert daemon.metric("expired_examples_total", cause="overflow") > ROUND
    counted = daemon.metric("examples_total")
    positives = ("true_positive", "false_negative")
    assert counted == 2 * ROUND
    assert sum(daemon.metric("confusion_total", outcome=each) for each in positives) == sum(
        map(is_fraud, range(2 * ROUND))
    )


def test_rows_are_written_to_kafka_once_and_trimmed_as_they_expire(site, monkeypatch):
    monkeypatch.setattr(trimmer, "_TRIM_SECONDS", 0)
    monkeypatch.setattr("stream_svm.service.shard.writer.ASK_SECONDS", 0)
    monkeypatch.setattr("stream_svm.service.shard.writer.SMALLEST_SNAPSHOT_GAP", 0)
    daemon = site.feed(site.start(), 2)
    assert waiting_bytes(site.log, "m").count(b"card-7!") == 2 * ROUND // 50
    site.feed(daemon, 5)
    daemon.until(lambda: site.log.span(Partition(NAMES.waiting, 0)).start > 0)
    daemon.until(lambda: waiting_bytes(site.log, "m").count(b"card-7!") <= 5 * ROUND // 50)


def test_the_cache_stops_growing_after_one_wait(site):
    daemon = site.feed(site.start(), 3)

    def blocks():
        """Only their files hold features."""
        return sum(len(data) for path in site.tables() if b"amount" in (data := path.read_bytes()))

    daemon.stop()
    full = blocks()
    site.feed(site.start(), 6).stop()
    assert 0 < blocks() < 1.6 * full  # Files go whole. With no expiry it would be 3 times.


def test_replay_gives_the_same_scores_from_disk_and_cleans_up(tmp_path, monkeypatch):
    timed = [pair for number in range(5) for pair in timed_messages(number)]
    rows = streams.write_jsonl(tmp_path / "in", [m | {"at": 10**9 + at} for at, m in timed])
    spills, write = [], disk.Disk.write
    monkeypatch.setattr(disk.Disk, "write", lambda *given: spills.append(write(*given)))

    def replay(name):
        options = ["--time-field", "at", "--label-wait", "2500s", "--on-timeout", "0"]
        options += ["--state-dir", tmp_path / "state", "--predictions", tmp_path / name]
        result = CliRunner().invoke(main, ["replay", str(rows), *map(str, options)])
        assert result.exit_code == 0, result.output
        return (tmp_path / name).read_bytes()

    from_disk = replay("first")
    assert spills
    assert not any(path.stat().st_size for path in (tmp_path / "state").glob("*/*"))
    monkeypatch.setattr(store, "SEGMENT_BYTES", 10**9)
    assert replay("second") == from_disk
