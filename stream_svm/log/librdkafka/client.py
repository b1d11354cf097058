"""Makes librdkafka's clients, and translates their errors."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from stream_svm.errors import BadUsage, StreamSVMError, Unavailable
from stream_svm.log import msk
from stream_svm.log.failures import Code, failure

logger = logging.getLogger("stream_svm.log.librdkafka")

Client = TypeVar("Client")

TUNING = {
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "retry.backoff.ms": 10,  # Back-to-back transactions wait this long for the previous one.
    "reconnect.backoff.max.ms": 1000,
    "topic.metadata.propagation.max.ms": 5000,
    "enable.metrics.push": False,
}

# librdkafka's own codes for what the protocol also has a code for.
LOCAL_CODES = {
    KafkaError._FENCED: Code.PRODUCER_FENCED,
    KafkaError._AUTO_OFFSET_RESET: Code.OFFSET_OUT_OF_RANGE,
    KafkaError._LOG_TRUNCATION: Code.OFFSET_OUT_OF_RANGE,
    KafkaError._UNSUPPORTED_FEATURE: Code.UNSUPPORTED_VERSION,
}


class QuietLogger:
    """librdkafka logs each failed attempt as an error. What matters reaches us as an exception."""

    def log(self, _level: int, template: str, facility: str, *rest: object) -> None:
        # All clients get the same settings, and each warns of those meant for another kind.
        if facility != "CONFWARN":
            logger.debug(template, facility, *rest)


def make(
    kind: Callable[[dict[str, Any]], Client],
    settings: Mapping[str, str],
    *,
    tuning: Mapping[str, object] | None = None,
    required: Mapping[str, object] | None = None,
) -> Client:
    """The user's settings override `tuning`, and `required` overrides them."""
    settings, signer = msk.split(settings)
    config = {**TUNING, **(tuning or {}), **settings, **(required or {})}
    if signer:
        config["oauth_cb"] = lambda _: signer.token()
    try:
        return kind(config | {"allow.auto.create.topics": False, "logger": QuietLogger()})
    except KafkaException as error:
        if signer and error.args[0].code() != KafkaError._INVALID_ARG:
            raise Unavailable(f"cannot get a token from AWS: {error.args[0].str()}") from None
        raise BadUsage(f"bad Kafka setting: {error.args[0].str()}") from None
    except (TypeError, ValueError) as error:
        raise BadUsage(f"bad Kafka setting: {error}") from None


def translate(error: KafkaError, action: str) -> StreamSVMError:
    return failure(LOCAL_CODES.get(error.code(), error.code()), action, error.str())


@contextmanager
def translated(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise translate(error.args[0], action) from error
