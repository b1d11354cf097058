"""Making kafka-python's clients, and reading their errors."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

from stream_svm.errors import BadUsage, Fatal, StreamSVMError
from stream_svm.log.cluster import REQUEST_SECONDS, close_promptly
from stream_svm.log.failures import Code, failure

logger = logging.getLogger("stream_svm.log.kafka_python")

TUNING = {
    "bootstrap_timeout_ms": REQUEST_SECONDS * 1000,
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 1000,
}


class Demoter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger.debug("%s", record.getMessage())


class Network(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        # The clients take this option, and fail to pass it on to the part that asks for topics.
        self.cluster.config["allow_auto_create_topics"] = False

    def await_ready(self, node_id: object, timeout_ms: int = 30_000) -> bool:
        """If this raises, the producer drops the request for its coordinator, and a commit hangs.

        Told False instead, it finds the coordinator anew and sends the request there.
        """
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            time.sleep(0.05)
            return False


def _keep_last_words(transport: Any) -> None:
    """kafka-python drops bytes that arrive together with the end of a connection.

    That is how a broker says "wrong password". The end is found again by the next read.
    """
    receive = transport._sock_recv

    def receive_before_failing(self: object) -> tuple[bytes, Exception | None]:
        data, error = receive(self)
        return data, None if data else error

    transport._sock_recv = receive_before_failing


_keep_last_words(KafkaTCPTransport)
_keep_last_words(KafkaSSLTransport)


def quieten() -> None:
    """kafka-python logs each failed attempt as an error, and at DEBUG its SASL exchanges."""
    theirs = logging.getLogger("kafka")
    theirs.setLevel(logging.WARNING)
    theirs.propagate = False
    theirs.handlers = [Demoter()]


def make(
    kind: Any,
    arguments: Mapping[str, Any],
    *,
    tuning: Mapping[str, object] | None = None,
    required: Mapping[str, object] | None = None,
) -> Any:
    """The user's `arguments` override `tuning`, and `required` overrides them."""
    config = {**TUNING, **(tuning or {}), **arguments, **(required or {})}
    networks = []

    def network(**options: object) -> Any:
        networks.append(Network(**options))
        return networks[-1]

    try:
        known = {key: value for key, value in config.items() if key in kind.DEFAULT_CONFIG}
        return kind(**known, kafka_client=network)
    except BaseException:
        # A client that fails to connect would leave its thread and sockets behind.
        for opened in networks:
            close_promptly(opened.close)
        raise


def translate(error: BaseException, doing: str) -> StreamSVMError:
    if isinstance(error, errors.KafkaConfigurationError):
        return BadUsage(f"bad Kafka setting: {error}")
    if isinstance(error, errors.UnsupportedCodecError):
        return Fatal(f"cannot {doing}: {error}")
    if isinstance(error, errors.LogTruncationError):
        return failure(Code.OFFSET_OUT_OF_RANGE, doing, str(error))
    # The client often wraps a broker's error in a plain one, where only the text keeps the code.
    code = re.search(r"\[Error (\d+)\]", str(error))
    return failure(int(code[1]) if code else None, doing, str(error) or "no answer in time")


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, TimeoutError) as error:
        raise translate(error, doing) from error
