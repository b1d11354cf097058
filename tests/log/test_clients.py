"""What only real clients can get wrong: agreeing with each other and with Java, and memory."""

import gc
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import psutil
import pytest
from confluent_kafka import Producer
from kafka.protocol.producer import ProduceRequest

from stream_svm.broker import free_port, run_tool
from stream_svm.errors import BadUsage, Fatal, Fenced, Unavailable
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing, Partition, records_of
from tests.log import batches
from tests.support.kafka import JAVA_PARTITIONS, eventually, read_topic

TOOLS = "org.apache.kafka.tools"


@pytest.fixture
def log(broker, client, keep):
    return keep(connect(broker.address, client, {}))


@pytest.fixture
def other(broker, client, keep):
    """The same cluster, through the other client."""
    (name,) = set(CLIENTS) - {client}
    return keep(connect(broker.address, name, {}))


def test_both_spell_topic_ids_alike(log, other, name):
    # Only an id with one of these two characters tells the alphabets of base 64 apart.
    for attempt in range(60):
        log.create_topic(f"{name}-{attempt}", 1, {})
        topic = log.topic(f"{name}-{attempt}")
        assert topic == other.topic(f"{name}-{attempt}")
        if set(topic.id) & set("-_"):
            return
    pytest.fail("no id had a - or a _")


def test_a_commit_fails_when_librdkafka_ignores_its_time_limit(broker, name, keep, monkeypatch):
    """It can, once the group's coordinator has left the cluster: librdkafka's issue 5456."""
    released, closed = threading.Event(), []

    class Deaf(Producer):
        def send_offsets_to_transaction(self, *_):
            released.wait(60)

        def close(self):
            closed.append(self)

    log = keep(connect(broker.address, "librdkafka", {"transaction.timeout.ms": "3000"}))
    log.create_topic(name, 1, {})
    with monkeypatch.context() as patch:
        patch.setattr("stream_svm.log.librdkafka.producer.Producer", Deaf)
        with closing(log.writer(name, name)) as stuck, pytest.raises(Unavailable, match="in time"):
            stuck.commit([Outgoing(name, [b"lost"])], {Partition(name, 0): 1})
    assert not closed
    patient = keep(connect(broker.address, "librdkafka", {}))
    keep(patient.writer(name, name)).commit([Outgoing(name, [b"kept"])], {})
    released.set()
    assert [record.value for record in read_topic(log, name)] == [b"kept"]


def test_both_share_one_group_and_the_first_is_served_first(log, other, name, keep):
    log.create_topic(name, 3, {})
    first = keep(log.join(name, name))
    eventually(first.owned)
    second = keep(other.join(name, name))
    eventually(lambda: (first.owned(), second.owned()) == ({0, 1}, {2}))
    first.close()
    eventually(lambda: second.owned() == {0, 1, 2})


def test_added_partitions_are_dealt_out(broker, client, name, keep):
    refresh = (
        "topic.metadata.refresh.interval.ms" if client == "librdkafka" else "metadata.max.age.ms"
    )
    log = keep(connect(broker.address, client, {refresh: "200"}))
    log.create_topic(name, 1, {})
    member = keep(log.join(name, name))
    eventually(member.owned)
    log.grow_topic(name, 2)
    eventually(lambda: member.owned() == {0, 1})


MEMBER = """
import sys, time
from stream_svm.log.connect import connect

address, client, name = sys.argv[1:]
member = connect(address, client, {"session.timeout.ms": "2000"}).join(name, name)
last = None
while True:
    if (share := member.owned()) is not None and share != last:
        print(sorted(share), flush=True)
        last = share
    time.sleep(0.01)
"""


def test_a_member_that_was_expelled_comes_back_as_the_newest(log, broker, client, name, keep):
    log.create_topic(name, 1, {})
    command = [sys.executable, "-c", MEMBER, broker.address, client, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as frozen:
        try:
            assert frozen.stdout.readline() == "[0]\n"
            frozen.send_signal(signal.SIGSTOP)
            heir = keep(log.join(name, name))
            eventually(heir.owned)
            frozen.send_signal(signal.SIGCONT)
            assert frozen.stdout.readline() == "[]\n"
            assert heir.owned() == {0}
        finally:
            frozen.kill()


def test_reading_or_joining_does_not_create_a_topic(log, name, keep):
    reader = keep(log.reader({Partition(name, 0): 0}))
    keep(log.join(name, name))
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        with suppress(Unavailable):
            reader.poll(1, 0.1)
        assert log.topic(name) is None


def test_one_fences_the_other(log, other, name, keep):
    log.create_topic(name, 1, {})
    old = keep(log.writer(name, name))
    keep(other.writer(name, name))
    with pytest.raises(Fenced):
        old.commit([], {Partition(name, 0): 1})


def test_javas_producer_is_read_and_javas_consumer_reads_commits(broker, name, keep):
    logs = [keep(connect(broker.address, client, {})) for client in CLIENTS]
    logs[0].create_topic(name, 7, {})
    logs[0].create_topic(f"{name}.out", 1, {})
    server = f"--bootstrap-server={broker.address}"
    run_tool(
        f"{TOOLS}.ConsoleProducer",
        *(server, f"--topic={name}", "--property=parse.key=true", "--compression-codec=snappy"),
        stdin=b"".join(key + b"\tvalue\n" for key in JAVA_PARTITIONS),
    )
    for client, log in zip(CLIENTS, logs, strict=True):
        assert {r.key: r.partition for r in read_topic(log, name)} == JAVA_PARTITIONS
        keep(log.writer(name)).commit([Outgoing(f"{name}.out", [client.encode()])], {})
    printed = run_tool(
        f"{TOOLS}.consumer.ConsoleConsumer",
        *(server, f"--topic={name}.out", "--partition=0", "--offset=0", "--max-messages=2"),
        "--isolation-level=read_committed",
    )
    assert tuple(printed.decode().split()) == CLIENTS


def test_javas_consumer_reads_every_part_of_many_batches(log, broker, name, keep):
    log.create_topic(name, 1, {"retention.ms": "-1"})  # Or Kafka deletes records this old.
    numbers = range(3000)
    keys = [b"key-%d" % n if n % 7 else None for n in numbers]
    values = [b"v" * (n % 1500) if n % 11 else None for n in numbers]
    headers = [[("n", b"%d" % n), ("é", None)][: n % 3] for n in numbers]
    times = [1_700_000_000_000 + n * (-1) ** n for n in numbers]
    keep(log.writer(name)).commit([Outgoing(name, values, keys, headers, timestamps=times)], {})
    printed = run_tool(
        f"{TOOLS}.consumer.ConsoleConsumer",
        *(f"--bootstrap-server={broker.address}", f"--topic={name}", "--partition=0"),
        *("--offset=0", f"--max-messages={len(numbers)}", "--isolation-level=read_committed"),
        *(f"--formatter-property=print.{part}=true" for part in ("timestamp", "headers", "key")),
    )
    assert printed.splitlines() == [
        b"CreateTime:%d\t%b\t%b\t%b"
        % (
            time,
            b",".join(name.encode() + b":" + (text or b"null") for name, text in own)
            or b"NO_HEADERS",
            key or b"null",
            b"null" if value is None else value,
        )
        for time, own, key, value in zip(times, headers, keys, values, strict=True)
    ]


def test_every_compression_is_read_and_written(log, broker, client, name, keep):
    log.create_topic(name, 1, {})
    written = []
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        values = [f"{codec} {n} ".encode() * 50 for n in range(20)]
        with Producer({"bootstrap.servers": broker.address, "compression.type": codec}) as producer:
            for value in values:
                producer.produce(name, value)
            assert producer.flush(10) == 0
        compressing = keep(connect(broker.address, client, {"compression.type": codec}))
        keep(compressing.writer()).commit([Outgoing(name, values)], {})
        written += values * 2
    assert [record.value for record in read_topic(log, name)] == written


LARGE_COMMIT = """
import sys, psutil
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing

address, client, name = sys.argv[1:]
writer = connect(address, client, {}).writer(name)
sizes = []

def chunks():
    for n in range(300):
        sizes.append(psutil.Process().memory_info().rss)
        yield b"%03d" % n * 170_000

writer.commit([Outgoing(name, chunks())], {})
print(max(sizes) - sizes[0])
"""


def test_a_commit_far_beyond_the_buffer_takes_bounded_memory(log, broker, client, name, keep):
    log.create_topic(name, 1, {})
    command = [sys.executable, "-c", LARGE_COMMIT, broker.address, client, name]
    growth = int(subprocess.run(command, capture_output=True, check=True).stdout)
    assert growth < 75e6  # Of 153 MB.
    reader, seen = keep(log.reader({Partition(name, 0): 0})), []
    while len(seen) < 300:
        seen += [(r.value[:3], len(r.value)) for r in records_of(reader.poll(50, 1))]
    assert seen == [(b"%03d" % n, 510_000) for n in range(300)]
    log.trim(Partition(name, 0), 300)


def test_closing_leaves_no_threads_or_sockets(broker, client, name):
    def use():
        with closing(connect(broker.address, client, {})) as log:
            log.create_topic(name, 1, {})
            with closing(log.join(name, name)) as member, closing(log.writer(name, name)) as writer:
                eventually(member.owned)
                writer.commit([Outgoing(name, [b"a"])], {Partition(name, 0): 0})
                read_topic(log, name)

    gc.collect()
    process = psutil.Process()
    threads, files = {thread.id for thread in process.threads()}, process.num_fds()
    use()
    eventually(lambda: {thread.id for thread in process.threads()} <= threads, 10)
    eventually(lambda: process.num_fds() <= files, 10)


@pytest.mark.parametrize(
    "settings",
    [{"sasl.pasword": "hunter2"}, {"fetch.min.bytes": "many"}, {"compression.type": "rar"}],
)
def test_a_bad_setting_is_named_before_any_request(client, settings):
    (key,) = settings
    with pytest.raises(BadUsage, match=key.removesuffix(".type")) as caught:
        connect(f"127.0.0.1:{free_port()}", client, settings)
    assert "hunter2" not in str(caught.value)


def test_limits_that_the_broker_refuses_are_fatal(broker, client, name, keep):
    settings = {"transaction.timeout.ms": "3600000", "session.timeout.ms": "900"}
    log = keep(connect(broker.address, client, settings))
    log.create_topic(name, 1, {})
    with pytest.raises(Fatal, match=r"transaction\.timeout\.ms"):
        log.writer(name)
    with pytest.raises(Fatal, match=r"session\.timeout\.ms"):
        eventually(keep(log.join(name, name)).owned)
    with pytest.raises(Fatal, match="not a valid topic name"):
        log.create_topic("no spaces", 1, {})


def test_a_batch_whose_offsets_repeat_is_accepted_and_read_past(broker, name, keep):
    """kafka-python skips the repeat, as Java does. librdkafka hands it over."""
    logs = {client: keep(connect(broker.address, client, {})) for client in CLIENTS}
    log = logs["kafka-python"]
    log.create_topic(name, 1, {})
    now = int(time.time() * 1000)
    records = [(delta, (now, None, b"%d" % i, [])) for i, delta in enumerate([0, 0, 2])]
    data = [(name, [(0, batches.batch(0, records, last=2))])]
    request = ProduceRequest(acks=-1, timeout_ms=5000, topic_data=data, max_version=9)
    answer = log._admin.ask("write a batch", lambda send: send(request))
    assert answer.responses[0].partition_responses[0].error_code == 0
    keep(log.writer()).commit([Outgoing(name, [b"3"])], {})
    read = {client: [r.value for r in read_topic(logs[client], name)] for client in CLIENTS}
    assert read == {"kafka-python": [b"0", b"2", b"3"], "librdkafka": [b"0", b"1", b"2", b"3"]}
