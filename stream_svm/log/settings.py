"""Kafka client settings: one set, under librdkafka's names, for either client.

No message here quotes a value that the user gave: any of them could be a secret.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import javaproperties

from stream_svm.errors import BadUsage
from stream_svm.log import msk

DEFAULTS = {
    "client.id": "stream-svm",
    "session.timeout.ms": "10000",
    "heartbeat.interval.ms": "500",
    "transaction.timeout.ms": "30000",
}

ALIASES = {
    "metadata.broker.list": "bootstrap.servers",
    "sasl.mechanisms": "sasl.mechanism",
    "request.required.acks": "acks",
    "queue.buffering.max.ms": "linger.ms",
    "compression.codec": "compression.type",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "max.request.size": "message.max.bytes",
    "auto.commit.enable": "enable.auto.commit",
}

# What the guarantees rest on: the values that may be given, and why no other may.
FIXED: dict[str, tuple[tuple[str, ...], str]] = {
    "acks": (("all", "-1"), "a commit must reach every in-sync replica"),
    "enable.idempotence": (("true",), "a retry must not write a record twice"),
    "isolation.level": (("read_committed",), "aborted records must stay unseen"),
    "enable.auto.commit": (("false",), "offsets are committed with the transaction"),
    "auto.offset.reset": (("error", "none"), "records must never be skipped; see --start"),
    "allow.auto.create.topics": (("false",), "topics need the right configuration"),
    "partitioner": (("murmur2_random",), "keys must go where Java's producer sends them"),
    "partition.assignment.strategy": (("range",), "all members must divide shards alike"),
    "group.protocol": (("classic",), "all members must divide shards alike"),
    "group.id": ((), "--name names the group"),
    "group.instance.id": ((), "a member that stops must leave the group at once"),
    "transactional.id": ((), "--name and the shard make the transactional id"),
    "enable.partition.eof": ((), "lag is measured with it"),
    "delivery.report.only.error": ((), "failed writes are found with it"),
}

# Usual in a file that is shared with other programs, and of no consequence here.
IGNORED = {
    "bootstrap.servers",
    "key.serializer",
    "value.serializer",
    "key.deserializer",
    "value.deserializer",
    "auto.register.schemas",
    "use.latest.version",
    "specific.avro.reader",
    "buffer.memory",
    "default.api.timeout.ms",
    "max.block.ms",
    "max.poll.records",
    "receive.buffer.bytes",
    "send.buffer.bytes",
    "ssl.protocol",  # Java's newest version of TLS. Both clients offer 1.2 and 1.3.
    "ssl.truststore.password",
}

REGISTRY_PREFIX = "schema.registry."
REGISTRY_KEYS = (REGISTRY_PREFIX, "basic.auth.", "bearer.auth.")
"""How the keys for a schema registry begin, in a file that is also for Kafka."""

HANDLERS = ("sasl.client.callback.handler.class", "sasl.login.callback.handler.class")
HARMLESS_AWS_OPTIONS = {"awsDebugCreds", "awsMaxBackOffTimeMs", "awsMaxRetries", "awsStsRegion"}

SIZES = {"batch.size", "message.max.bytes", "queue.buffering.max.kbytes"}

JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s;]+)""")


def read_settings(pairs: Sequence[str], file: Path | None) -> dict[str, str]:
    """The settings of `--kafka-config FILE`, overridden by each `--kafka KEY=VALUE`."""
    given = {}
    for position, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        if not (key.strip() and equals):
            raise BadUsage(f"--kafka takes KEY=VALUE, and number {position} is not of that form")
        given[key.strip()] = value
    return _normalise(_read_file(file) if file else {}) | _normalise(given)


def complete(bootstrap_servers: str, settings: Mapping[str, str]) -> dict[str, str]:
    """What an adapter is given: checked settings, the address, and our defaults."""
    given = {k: v for k, v in _normalise(settings).items() if not k.startswith(REGISTRY_KEYS)}
    merged = DEFAULTS | given | {"bootstrap.servers": bootstrap_servers}
    for key in DEFAULTS:
        if key.endswith(".ms") and not (merged[key].isdecimal() and int(merged[key])):
            raise BadUsage(f"the Kafka setting {key} must be a whole number of milliseconds")
    for key in merged.keys() & SIZES:
        if not merged[key].isdecimal():
            raise BadUsage(f"the Kafka setting {key} must be a whole number")
    if int(merged["heartbeat.interval.ms"]) >= int(merged["session.timeout.ms"]):
        raise BadUsage("the Kafka setting session.timeout.ms must exceed heartbeat.interval.ms")
    _check_security(merged)
    return merged


def registry_settings(
    url: str | None, file: Path | None, kafka: Mapping[str, str]
) -> tuple[str | None, dict[str, str]]:
    """The schema registry's URL and settings: its own options, or else the Kafka settings' keys."""
    own = read_settings([], file)
    if REGISTRY_PREFIX + "url" in own:  # One file for both Kafka and the registry.
        own = _registry_part(own)
    shared = _registry_part(kafka)
    named = url or own.get("url") or shared.get("url")
    # Credentials that stand beside one registry's address are not sent to another.
    settings = (shared if shared.get("url", named) == named else {}) | own
    settings.pop("url", None)
    return named, settings


def _registry_part(settings: Mapping[str, str]) -> dict[str, str]:
    """Confluent Cloud's file has {{ PLACEHOLDERS }} where no registry was chosen."""
    return {
        key.removeprefix(REGISTRY_PREFIX): value
        for key, value in settings.items()
        if key.startswith(REGISTRY_KEYS) and not re.search(r"\{\{.*\}\}", value)
    }


def seconds(settings: Mapping[str, str], key: str) -> float:
    return int(settings[key]) / 1000


def _read_file(file: Path) -> dict[str, str]:
    try:
        entries = javaproperties.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadUsage(f"cannot read the Kafka settings in {file}: {error.strerror}") from error
    except ValueError:
        raise BadUsage(f"{file} is not a properties file in UTF-8") from None
    return {key: value.strip() for key, value in entries.items()}


def _normalise(given: Mapping[str, str]) -> dict[str, str]:
    settings = {ALIASES.get(key, key): value for key, value in given.items()}
    for key, value in settings.items():
        if key in FIXED and value.lower() not in FIXED[key][0]:
            allowed, why = FIXED[key]
            rule = f"can only be {allowed[0]}" if allowed else "cannot be set"
            raise BadUsage(f"the Kafka setting {key} {rule}: {why}")
    _translate_java(settings)
    return {key: value for key, value in settings.items() if key not in IGNORED | FIXED.keys()}


def _translate_java(settings: dict[str, str]) -> None:
    """Rewrites the security settings of a Java client's file, where librdkafka has the same."""
    if any(msk.JAVA_PACKAGE in settings.get(key, "") for key in ("sasl.jaas.config", *HANDLERS)):
        _translate_iam(settings)
    if "TLSv1.2" in settings.get("ssl.enabled.protocols", ""):  # It rules out nothing we offer.
        del settings["ssl.enabled.protocols"]
    if (jaas := settings.pop("sasl.jaas.config", None)) is not None:
        options = _jaas_options(jaas)
        if not {"username", "password"} <= options.keys():
            raise BadUsage("the Kafka setting sasl.jaas.config needs a username and a password")
        settings.setdefault("sasl.username", options["username"])
        settings.setdefault("sasl.password", options["password"])
    if settings.get("ssl.endpoint.identification.algorithm") == "":
        settings["ssl.endpoint.identification.algorithm"] = "none"
    trust_is_pem = settings.pop("ssl.truststore.type", "").upper() == "PEM"
    if trust := settings.pop("ssl.truststore.location", None):
        if not trust_is_pem:
            raise BadUsage(
                "the Kafka setting ssl.truststore.location names a Java trust store: export its"
                " certificates with `keytool -list -rfc` and name that file in ssl.ca.location"
            )
        settings.setdefault("ssl.ca.location", trust)
    key_is_pem = settings.pop("ssl.keystore.type", "").upper() == "PEM"
    if key_is_pem and (store := settings.pop("ssl.keystore.location", None)):
        settings.setdefault("ssl.certificate.location", store)
        settings.setdefault("ssl.key.location", store)


def _translate_iam(settings: dict[str, str]) -> None:
    options = _jaas_options(settings.pop("sasl.jaas.config", ""))
    unknown = options.keys() - msk.OPTIONS - HARMLESS_AWS_OPTIONS
    if unknown or {"awsProfileName", "awsRoleArn"} <= options.keys():
        raise BadUsage(
            "for IAM, the Kafka setting sasl.jaas.config takes awsProfileName, or awsRoleArn and"
            " awsRoleSessionName: put anything else in that profile"
        )
    for key in HANDLERS:
        settings.pop(key, None)
    settings |= {key: options[key] for key in options.keys() & msk.OPTIONS}
    settings["sasl.mechanism"] = msk.MECHANISM


def _jaas_options(jaas: str) -> dict[str, str]:
    return {name: _unquote(text) for name, text in JAAS_OPTION.findall(jaas)}


def _unquote(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[0] in "\"'" else text


def _check_security(settings: Mapping[str, str]) -> None:
    """Both clients would ignore credentials that the protocol has no use for, and say nothing."""
    protocol = settings.get("security.protocol", "plaintext").lower()
    if protocol not in ("plaintext", "ssl", "sasl_plaintext", "sasl_ssl"):
        raise BadUsage(
            "the Kafka setting security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
        )
    for key in ("sasl.username", "ssl.ca.location", "ssl.ca.pem", "ssl.certificate.location"):
        layer = key.partition(".")[0]
        if key in settings and layer not in protocol.split("_"):
            raise BadUsage(
                f"the Kafka setting {key} needs a security.protocol with {layer.upper()}"
            )
    if settings.get("sasl.mechanism") == msk.MECHANISM and protocol != "sasl_ssl":
        raise BadUsage(f"{msk.MECHANISM} needs the Kafka setting security.protocol=SASL_SSL")
    if "sasl.username" in settings and "sasl.mechanism" not in settings:
        raise BadUsage(
            "set the Kafka setting sasl.mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
        )
