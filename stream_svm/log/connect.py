"""Opens a Kafka cluster as a `Log`. Only the client that is asked for is imported."""

from collections.abc import Mapping

from stream_svm.errors import BadUsage, Fatal, Unavailable
from stream_svm.log import CLIENTS, msk
from stream_svm.log.cluster import ClusterLog
from stream_svm.log.interface import Log
from stream_svm.log.settings import complete


def connect(bootstrap_servers: str, client: str, settings: Mapping[str, str]) -> Log:
    """Raises Fatal, naming the cause, unless the cluster answers within a few seconds."""
    if client == "kafka-python" and "session.timeout.ms" not in settings:
        # Its heartbeats are most of what an idle process costs.
        settings = {"heartbeat.interval.ms": "1000", **settings}
    settings = complete(bootstrap_servers, settings)
    if signer := msk.split(settings)[1]:
        signer.token()  # Within a client, a failure to get one would show only as a timeout.
    log = _adapter(client)(settings)
    try:
        log.bootstrap()
    except BaseException as error:
        log.close()
        if isinstance(error, Unavailable):
            raise Fatal(f"{error}. Check --bootstrap-servers and security.protocol") from error
        raise
    return log


def _adapter(client: str) -> type[ClusterLog]:
    if client == "librdkafka":
        from stream_svm.log.librdkafka.log import LibrdkafkaLog

        return LibrdkafkaLog
    if client == "kafka-python":
        from stream_svm.log.kafka_python.log import KafkaPythonLog

        return KafkaPythonLog
    raise BadUsage(f"unknown client {client!r}: choose {' or '.join(CLIENTS)}")
