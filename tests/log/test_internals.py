"""The private parts of kafka-python that we use: all in one module, and all still there."""

import ast
import inspect
import re
from functools import reduce
from pathlib import Path

import kafka
import pytest
from kafka.consumer.fetcher import Fetcher
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.producer.sender import Sender
from kafka.protocol.api_message import ApiMessage
from kafka.protocol.parser import KafkaProtocol
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from stream_svm.log.kafka_python import internals

USED = [
    "consumer._cluster.partitions_for_topic",
    "consumer._cluster.unauthorized_topics",
    "consumer._cluster.request_update",
    "consumer._coordinator.need_rejoin",
    "consumer._coordinator.poll_heartbeat",
    "consumer._coordinator.heartbeat.session_timeout_expired",
    "consumer._fetcher.PartitionRecords",
    "consumer._fetcher._parse_fetched_data",
    "producer._ensure_valid_record_size",
    "producer._sender._can_split",
    "producer._sender.wakeup",
    "producer._sender.force_close",
    "producer._sender.join",
    "producer._accumulator._tp_lock",
    "producer._accumulator._batches",
    "producer._accumulator._incomplete.add",
    "producer._transaction_manager.maybe_add_partition_to_transaction",
    "producer._transaction_manager.last_error",
    "producer._transaction_manager._pending_requests",
    "fetched._buffer",
    "records._builder._buffer",
    "records._builder._num_records",
    "records._builder._last_offset",
    "records._builder._first_timestamp",
    "records._builder._max_timestamp",
    "transport._sock",
]
ADAPTER = Path(internals.__file__).parent


def private_names(path):
    """Of other objects' attributes. A named tuple's methods only look private."""
    return {
        node.attr
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and re.match("_(?!_|make$|replace$)", node.attr)
        and ast.unparse(node.value) != "self"
    }


@pytest.fixture(scope="module")
def clients(broker):
    consumer = kafka.KafkaConsumer(bootstrap_servers=broker.address, group_id="internals")
    producer = kafka.KafkaProducer(bootstrap_servers=broker.address, transactional_id="internals")
    yield {
        "consumer": consumer,
        "producer": producer,
        "fetched": MemoryRecords(b""),
        "records": MemoryRecordsBuilder(2, 0, 100),
        "transport": KafkaTCPTransport(None, None),
    }
    consumer.close()
    producer.close(0)


@pytest.mark.parametrize("name", USED)
def test_the_client_still_has(clients, name):
    root, *path = name.split(".")
    missing = object()
    found = reduce(lambda holder, part: getattr(holder, part, missing), path, clients[root])
    assert found is not missing, f"kafka-python {kafka.__version__} has no {name}"


@pytest.mark.parametrize(
    ("caller", "call"),
    [
        (KafkaTCPTransport, "self._sock_recv()"),
        (KafkaSSLTransport, "def _sock_recv(self)"),
        (KafkaProtocol, "self._rbuffer = KafkaBytes(nbytes)"),
        (ApiMessage, "data = memoryview(data.read())"),
        (Sender, "node_delay_ms = self._client.connection_delay(node)"),
        (Fetcher, "self._parse_fetched_data(completion)"),
        (Fetcher, "self.PartitionRecords(fetch_offset, tp, records,"),
        *((Fetcher, f" {name}=") for name in ("check_crcs", "aborted_transactions", "on_drain")),
    ],
)
def test_the_client_still_calls_what_we_replace(caller, call):
    assert call in inspect.getsource(caller)


def test_the_client_asks_no_more_of_a_fetch_than_ours_has():
    source = inspect.getsource(Fetcher).partition("class PartitionRecords")[0]
    asked = set(re.findall(r"\b(?:part|parked|_?(?:next_)?partition_records)\.(\w+)", source))
    ours = internals._PartitionFetch(0, None, MemoryRecords(b""))
    assert "take" in asked
    assert {name for name in asked if not hasattr(ours, name)} == set()


def test_every_private_name_is_in_one_module_and_is_listed_here():
    found = {path.name: names for path in ADAPTER.glob("*.py") if (names := private_names(path))}
    listed = {part for name in USED for part in name.split(".") if part.startswith("_")}
    assert found == {"internals.py": listed | {"_sock_recv"}}
