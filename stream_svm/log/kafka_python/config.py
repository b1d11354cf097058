"""librdkafka's settings, translated into kafka-python's arguments."""

import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_svm.errors import BadUsage, Fatal
from stream_svm.log import msk


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, signer: msk.Signer) -> None:
        self._signer = signer

    def token(self) -> str:
        try:
            return self._signer.token()[0]
        except Fatal as error:  # There was a token at the start, so this may pass.
            raise KafkaConnectionError(str(error)) from None


def _boolean(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _codec(text: str) -> str | None:
    return {"none": None, "gzip": "gzip", "snappy": "snappy", "lz4": "lz4", "zstd": "zstd"}[text]


def _mechanism(text: str) -> str:
    if text not in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        raise ValueError
    return text


def _lookup(text: str) -> str:
    if text not in ("use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"):
        raise ValueError
    return text


# The same name in both clients, but for dots and underscores, and how to read the value.
SAME_NAME: dict[str, Callable[[str], object]] = {
    "batch.size": int,
    "bootstrap.servers": lambda text: [address.strip() for address in text.split(",")],
    "check.crcs": _boolean,
    "client.dns.lookup": _lookup,
    "client.id": str,
    "client.rack": str,
    "compression.type": _codec,
    "connections.max.idle.ms": int,
    "fetch.max.bytes": int,
    "fetch.min.bytes": int,
    "heartbeat.interval.ms": int,
    "linger.ms": float,
    "max.partition.fetch.bytes": int,
    "max.poll.interval.ms": int,
    "metadata.max.age.ms": int,
    "reconnect.backoff.max.ms": int,
    "reconnect.backoff.ms": int,
    "request.timeout.ms": int,
    "retry.backoff.ms": int,
    "sasl.mechanism": _mechanism,
    "security.protocol": str.upper,
    "session.timeout.ms": int,
    "transaction.timeout.ms": int,
}

TRANSLATIONS = {key: (key.replace(".", "_"), read) for key, read in SAME_NAME.items()} | {
    "fetch.wait.max.ms": ("fetch_max_wait_ms", int),
    "message.max.bytes": ("max_request_size", int),
    "sasl.password": ("sasl_plain_password", str),
    "sasl.username": ("sasl_plain_username", str),
}

TLS_KEYS = {
    "enable.ssl.certificate.verification",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
}


def arguments(settings: Mapping[str, str]) -> dict[str, Any]:
    """Arguments for all of kafka-python's clients together. Each takes those that it knows."""
    settings, signer = msk.split(settings)
    translated: dict[str, Any] = {}
    if signer:
        translated["sasl_mechanism"] = settings.pop("sasl.mechanism")
        translated["sasl_oauth_token_provider"] = _Tokens(signer)
    for key in sorted(settings.keys() - TLS_KEYS):
        if key not in TRANSLATIONS:
            raise BadUsage(f"the Kafka setting {key} is unknown, or needs --client librdkafka")
        name, read = TRANSLATIONS[key]
        try:
            translated[name] = read(settings[key])
        except (KeyError, ValueError):
            raise BadUsage(f"kafka-python cannot take that value of the setting {key}") from None
    protocol = settings.get("security.protocol", "").upper()
    if protocol.startswith("SASL") and not signer:
        for key in ("sasl.mechanism", "sasl.username", "sasl.password"):
            if not settings.get(key):
                raise BadUsage(f"the Kafka setting {key} is needed with {protocol}")
    if protocol.endswith("SSL"):
        translated["ssl_context"] = _tls_context(settings)
    return translated


def _tls_context(settings: Mapping[str, str]) -> ssl.SSLContext:
    context = _context_with_ca(settings.get("ssl.ca.location"), settings.get("ssl.ca.pem"))
    if settings.get("ssl.endpoint.identification.algorithm", "").lower() == "none":
        context.check_hostname = False
    if settings.get("enable.ssl.certificate.verification", "").lower() == "false":
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate := settings.get("ssl.certificate.location"):
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = settings.get("ssl.key.password", "")
            context.load_cert_chain(certificate, settings.get("ssl.key.location"), password)
        except OSError as error:
            raise BadUsage(
                "bad Kafka setting: ssl.certificate.location, ssl.key.location or"
                f" ssl.key.password: {error.strerror}"
            ) from None
    return context


def _context_with_ca(location: str | None, pem: str | None) -> ssl.SSLContext:
    try:
        if location and Path(location).is_dir():
            return ssl.create_default_context(capath=location, cadata=pem)
        return ssl.create_default_context(cafile=location, cadata=pem)
    except OSError as error:
        key = "ssl.ca.location" if location else "ssl.ca.pem"
        raise BadUsage(f"bad Kafka setting: {key}: {error.strerror}") from None
