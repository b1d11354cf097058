"""Both clients against a real broker that wants TLS and credentials, and enforces ACLs."""

import logging
import traceback
from contextlib import closing
from functools import partial
from logging.handlers import BufferingHandler

import pytest

from stream_svm.broker import free_port
from stream_svm.errors import BadUsage, Fatal
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing, Partition
from stream_svm.log.settings import read_settings
from tests.support.kafka import eventually, read_topic, together
from tests.support.kafka_secure import KEY_PASSWORD, PASSWORD

WRONG_PASSWORD = "not-the-right-horse"


@pytest.fixture(autouse=True)
def nothing_leaks(caplog, capfd):
    """Even with every logger at DEBUG, no secret is logged, and no client writes on its own."""
    caplog.set_level(logging.DEBUG)
    handler = BufferingHandler(capacity=10**9)
    logging.root.addHandler(handler)
    yield
    logging.root.removeHandler(handler)
    records = handler.buffer
    assert_no_secret("\n".join(record.getMessage() for record in records))
    assert [record for record in records if record.levelno > logging.DEBUG] == []
    assert capfd.readouterr() == ("", "")


def assert_no_secret(text):
    assert not [secret for secret in (PASSWORD, KEY_PASSWORD, WRONG_PASSWORD) if secret in text]


def assert_refused(address, client, settings, cause, kind=Fatal):
    with pytest.raises(kind, match=cause) as caught:
        connect(address, client, settings)
    assert_no_secret("".join(traceback.format_exception(caught.value)))


def assert_works(log, name, keep):
    log.create_topic(name, 1, {})
    assert eventually(keep(log.join(name, name)).owned) == {0}
    keep(log.writer(name, name)).commit([Outgoing(name, [b"hello"])], {Partition(name, 0): 1})
    assert [record.value for record in read_topic(log, name)] == [b"hello"]


class TestCredentials:
    @pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
    def test_sasl_over_tls(self, secure_broker, client, mechanism, name, keep):
        settings = secure_broker.sasl(mechanism=mechanism)
        assert_works(keep(connect(secure_broker.address, client, settings)), name, keep)

    def test_mutual_tls(self, secure_broker, client, name, keep):
        log = keep(connect(secure_broker.mtls_address, client, secure_broker.mtls()))
        assert_works(log, name, keep)

    def test_a_java_clients_file(self, secure_broker, client, name, keep, tmp_path):
        file = tmp_path / "client.properties"
        file.write_text(
            "# For the console tools too\n"
            "bootstrap.servers=overridden.invalid:9092\n"
            "security.protocol=SASL_SSL\n"
            "sasl.mechanism=SCRAM-SHA-256\n"
            "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n"
            f'    username="admin" password="{PASSWORD}";\n'
            "ssl.truststore.type=PEM\n"
            f"ssl.truststore.location={secure_broker.folder}/authority.pem\n"
            "client.dns.lookup=use_all_dns_ips\n"
            "session.timeout.ms=45000\n"
            "linger.ms=5\n"
            "acks=all\n"
        )
        log = keep(connect(secure_broker.address, client, read_settings([], file)))
        assert_works(log, name, keep)

    @pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
    def test_a_wrong_password(self, secure_broker, client, mechanism):
        settings = secure_broker.sasl(mechanism=mechanism) | {"sasl.password": WRONG_PASSWORD}
        assert_refused(secure_broker.address, client, settings, "wrong user name or password")

    def test_a_broker_signed_by_another_authority(self, secure_broker, client):
        other = {"ssl.ca.location": str(secure_broker.folder / "stranger.pem")}
        cause = "ssl.ca.location.*certificate verify failed"
        assert_refused(secure_broker.address, client, secure_broker.sasl() | other, cause)

    def test_a_host_name_that_the_certificate_lacks(self, secure_broker, client, keep):
        address = secure_broker.address.replace("127.0.0.1", "localhost")
        assert_refused(address, client, secure_broker.sasl(), "host name.*verify failed")
        unchecked = secure_broker.sasl() | {"ssl.endpoint.identification.algorithm": ""}
        assert keep(connect(address, client, unchecked)).topic("missing") is None

    def test_a_client_certificate_that_is_not_trusted(self, secure_broker, client):
        settings = secure_broker.mtls("stranger")
        assert_refused(secure_broker.mtls_address, client, settings, "client certificate")

    @pytest.mark.parametrize(
        ("key", "value", "named"),
        [
            ("ssl.key.password", WRONG_PASSWORD, "ssl.key"),
            ("ssl.ca.location", "missing.pem", "ssl.ca.location"),
            ("ssl.certificate.location", "missing.pem", "ssl.certificate.location"),
        ],
    )
    def test_a_file_that_cannot_be_used(self, secure_broker, client, key, value, named):
        settings = secure_broker.mtls() | {key: value}
        assert_refused(secure_broker.mtls_address, client, settings, named, BadUsage)

    def test_a_port_that_is_closed_or_speaks_another_protocol(self, secure_broker):
        closed = f"127.0.0.1:{free_port()}"
        cases = [
            (closed, {}, f"(?i){closed}.*refused.*--bootstrap-servers"),
            (secure_broker.address, {}, "security.protocol"),
            (secure_broker.open_address, secure_broker.sasl(), "security.protocol"),
        ]
        together(  # Each waits a few seconds for the cluster.
            partial(assert_refused, address, client, settings, cause)
            for address, settings, cause in cases
            for client in CLIENTS
        )


class TestAcls:
    @pytest.fixture
    def admin(self, secure_broker, name, keep):
        log = keep(connect(secure_broker.open_address, "librdkafka", {}))
        log.create_topic(name, 1, {})
        secure_broker.add_user(name)
        return log

    @pytest.fixture
    def user(self, secure_broker, admin, client, name, keep):
        return keep(connect(secure_broker.address, client, secure_broker.sasl(name)))

    def test_the_documented_rights_suffice_for_topics_made_beforehand(
        self, secure_broker, admin, user, name, keep
    ):
        state = Partition(f"{name}.state", 0)
        admin.create_topic(state.topic, 1, {})
        secure_broker.allow(
            name,
            ("TOPIC", name, "READ"),
            ("TOPIC", f"{name}.*", "READ", "WRITE", "DELETE", "DESCRIBE_CONFIGS"),
            ("GROUP", name, "READ"),
            ("TRANSACTIONAL_ID", f"{name}-*", "WRITE"),
        )
        user.create_topic(state.topic, 1, {})
        user.grow_topic(state.topic, 1)
        assert user.topic_config(state.topic)["cleanup.policy"] == "delete"
        assert eventually(keep(user.join(name, state.topic)).owned) == {0}
        assert user.members(name) == 1
        writer = keep(user.writer(f"{name}-0", name))
        writer.commit([Outgoing(state.topic, [b"a", b"b"])], {Partition(name, 0): 0})
        keep(user.writer()).commit([Outgoing(state.topic, [b"c"])], {})
        user.trim(state, 1)
        assert [record.value for record in read_topic(user, state.topic)] == [b"b", b"c"]
        assert read_topic(user, name) == []

    def test_each_denial_is_fatal_and_names_the_resource(self, secure_broker, user, name, keep):
        partition = Partition(name, 0)

        def denied(resource, action):
            with pytest.raises(Fatal, match=f"{resource}.*not authorised"):
                action()

        def write(offsets, *values):
            with closing(user.writer(f"{name}-0", name)) as writer:
                writer.commit([Outgoing(name, values)], offsets)

        denied(f"topic {name}", lambda: user.topic(name))
        denied(f"group {name}", lambda: user.members(name))
        denied(f"transactional id {name}-0", lambda: user.writer(f"{name}-0"))
        secure_broker.allow(
            name, ("TOPIC", f"{name}*", "DESCRIBE"), ("TRANSACTIONAL_ID", f"{name}-0", "WRITE")
        )
        reader = keep(user.reader({partition: 0}))
        denied(f"topic {name}", lambda: eventually(lambda: reader.poll(1)))
        denied(f"group {name}", lambda: eventually(keep(user.join(name, name)).owned))
        denied(f"topic {name}.new", lambda: user.create_topic(f"{name}.new", 1, {}))
        denied(f"topic {name}", lambda: user.grow_topic(name, 2))
        denied(f"topic {name}", lambda: user.topic_config(name))
        denied(f"topic {name}", lambda: user.trim(partition, 0))
        denied(name, lambda: write({}, b"a"))
        denied(name, lambda: write({partition: 0}, *[bytes(100_000)] * 1000))
        denied(name, lambda: keep(user.writer()).commit([Outgoing(name, [b"a"])], {}))
        secure_broker.allow(name, ("TOPIC", name, "WRITE"))
        denied(f"group {name}", lambda: write({partition: 0}, b"a"))
        secure_broker.allow(name, ("GROUP", name, "READ"))
        denied(name, lambda: write({partition: 0}, b"a"))
