"""Which of Kafka's errors are fatal, and which are retriable. Both clients use this table."""

from enum import IntEnum

from stream_svm.errors import Fatal, Fenced, OffsetGone, StreamSVMError, Unavailable


class Code(IntEnum):
    """Error codes of the Kafka protocol."""

    OFFSET_OUT_OF_RANGE = 1
    UNKNOWN_TOPIC_OR_PARTITION = 3
    MESSAGE_TOO_LARGE = 10
    INVALID_TOPIC = 17
    RECORD_LIST_TOO_LARGE = 18
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    INVALID_SESSION_TIMEOUT = 26
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    INVALID_TIMESTAMP = 32
    UNSUPPORTED_SASL_MECHANISM = 33
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_CONFIG = 40
    POLICY_VIOLATION = 44
    INVALID_PRODUCER_EPOCH = 47
    INVALID_TRANSACTION_TIMEOUT = 50
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    SASL_AUTHENTICATION_FAILED = 58
    GROUP_ID_NOT_FOUND = 69
    UNSUPPORTED_COMPRESSION_TYPE = 76
    INVALID_RECORD = 87
    PRODUCER_FENCED = 90


class TooLarge(Fatal):
    """A topic, or the client, refused a batch for its size."""


class KeyMissing(Fatal):
    """A compacted topic refused a record."""


REFUSALS: dict[int, type[Fatal]] = {
    Code.MESSAGE_TOO_LARGE: TooLarge,
    Code.RECORD_LIST_TOO_LARGE: TooLarge,
    Code.INVALID_RECORD: KeyMissing,
}

TOO_LARGE = (
    "a record or batch is too large: raise the topic's max.message.bytes, or lower batch.size"
)

FATAL_CAUSES: dict[int, str] = {
    Code.MESSAGE_TOO_LARGE: TOO_LARGE,
    Code.RECORD_LIST_TOO_LARGE: TOO_LARGE,
    Code.INVALID_TOPIC: "that is not a valid topic name",
    Code.INCONSISTENT_GROUP_PROTOCOL: "another program uses this group: choose another --name",
    Code.INVALID_GROUP_ID: "that is not a valid group name",
    Code.INVALID_SESSION_TIMEOUT: "session.timeout.ms is outside the range the brokers allow",
    Code.TOPIC_AUTHORIZATION_FAILED: "not authorised: an ACL on the topic is missing",
    Code.GROUP_AUTHORIZATION_FAILED: "not authorised: an ACL on the group is missing",
    Code.CLUSTER_AUTHORIZATION_FAILED: "not authorised: an ACL on the cluster is missing",
    Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: (
        "not authorised: an ACL on the transactional id is missing"
    ),
    Code.INVALID_TIMESTAMP: "this machine's clock is too far from the brokers'",
    Code.UNSUPPORTED_SASL_MECHANISM: "the brokers do not offer this sasl.mechanism",
    Code.UNSUPPORTED_VERSION: "the brokers are too old, or do not offer this request",
    Code.INVALID_PARTITIONS: "that number of partitions is refused",
    Code.INVALID_REPLICATION_FACTOR: "there are fewer brokers than default.replication.factor",
    Code.INVALID_CONFIG: "the topic's configuration is refused",
    Code.POLICY_VIOLATION: "the cluster's policy, or the topic's cleanup.policy, forbids it",
    Code.INVALID_TRANSACTION_TIMEOUT: "transaction.timeout.ms is above what the brokers allow",
    Code.SASL_AUTHENTICATION_FAILED: (
        "authentication failed: wrong user name or password, wrong sasl.mechanism, or a"
        " refused token"
    ),
    Code.UNSUPPORTED_COMPRESSION_TYPE: "the compression type is not supported",
    Code.INVALID_RECORD: "a record was refused; a compacted topic takes none without a key",
}

TLS_ADVICE = (
    "the TLS handshake failed: check security.protocol, ssl.ca.location, the host name in the"
    " broker's certificate, and the client certificate (ssl.certificate.location)"
)


def failure(code: int | None, action: str, detail: str) -> StreamSVMError:
    """`action` completes "cannot ..." and names the resource. An unknown code is worth a retry."""
    if code in FATAL_CAUSES:
        return REFUSALS.get(code, Fatal)(f"cannot {action}: {FATAL_CAUSES[code]} ({detail})")
    if code == Code.OFFSET_OUT_OF_RANGE:
        return OffsetGone(f"cannot {action}: the offset is not in the partition ({detail})")
    if code in (Code.PRODUCER_FENCED, Code.INVALID_PRODUCER_EPOCH):
        return Fenced(f"cannot {action}: this writer has been fenced ({detail})")
    return Unavailable(f"cannot {action}: {detail}")


def commit_action(topics: list[str], transactional_id: str | None, group: str | None) -> str:
    """Names all that a commit touches: a client does not always say which part was refused."""
    named = [f"transactional id {transactional_id}"] if transactional_id else []
    named += [f"group {group}"] if group else []
    action = f"write to {', '.join(dict.fromkeys(topics))}" if topics else "commit"
    return f"{action} ({', '.join(named)})" if named else action
