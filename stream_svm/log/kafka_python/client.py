"""Makes kafka-python's clients, and translates their errors."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kafka import errors

from stream_svm.errors import BadUsage, Fatal, StreamSVMError
from stream_svm.log.cluster import REQUEST_SECONDS, close_promptly
from stream_svm.log.failures import Code, failure
from stream_svm.log.kafka_python.internals import Network

logger = logging.getLogger("stream_svm.log.kafka_python")

TUNING = {
    "bootstrap_timeout_ms": REQUEST_SECONDS * 1000,
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 1000,
}


class DebugHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger.debug("%s", record.getMessage())


def demote_logs() -> None:
    """kafka-python logs each failed attempt as an error, and at DEBUG its SASL exchanges."""
    theirs = logging.getLogger("kafka")
    theirs.setLevel(logging.WARNING)
    theirs.propagate = False
    theirs.handlers = [DebugHandler()]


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


def translate(error: BaseException, action: str) -> StreamSVMError:
    if isinstance(error, errors.KafkaConfigurationError):
        return BadUsage(f"bad Kafka setting: {error}")
    if isinstance(error, errors.UnsupportedCodecError):
        return Fatal(f"cannot {action}: {error}")
    if isinstance(error, errors.LogTruncationError):
        return failure(Code.OFFSET_OUT_OF_RANGE, action, str(error))
    # The client often wraps a broker's error in a plain one, where only the text keeps the code.
    code = re.search(r"\[Error (\d+)\]", str(error))
    return failure(int(code[1]) if code else None, action, str(error) or "no answer in time")


@contextmanager
def translated(action: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, TimeoutError) as error:
        raise translate(error, action) from error
