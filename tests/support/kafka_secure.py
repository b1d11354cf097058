"""A real broker that wants TLS, passwords or certificates, and enforces ACLs."""

import datetime
import ipaddress
import uuid
from contextlib import closing, contextmanager

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stream_svm.broker import Broker, free_port
from stream_svm.log.connect import connect
from tests.support.kafka import require_kafka

PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-for-the-key"


class SecureBroker:
    """User `admin` may do anything; other users, what `allow` grants them.

    `.address` takes SASL over TLS, `.mtls_address` a client certificate, and `.open_address`
    anyone, in plain text and with all rights, for setting a test up.
    """

    def __init__(self, folder):
        self.folder = folder
        ports = {"SASL_SSL": free_port(), "SSL": free_port()}
        self.address, self.mtls_address = (f"127.0.0.1:{port}" for port in ports.values())
        authority = _issue(folder, "authority")
        _issue(folder, "broker", authority)
        _issue(folder, "admin", authority, KEY_PASSWORD)
        _issue(folder, "stranger")
        keystore = folder / "keystore.pem"
        keystore.write_text("".join((folder / f"broker.{e}").read_text() for e in ("key", "pem")))
        self.broker = Broker(folder / "data", 0, _properties(folder), listeners=ports)
        self.open_address = self.broker.address

    def sasl(self, user="admin", mechanism="SCRAM-SHA-512"):
        """Client settings for `.address`."""
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.folder / "authority.pem"),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": PASSWORD,
        }

    def mtls(self, certificate="admin"):
        """Client settings for `.mtls_address`. The broker does not trust "stranger"."""
        return {
            "security.protocol": "SSL",
            "ssl.ca.location": str(self.folder / "authority.pem"),
            "ssl.certificate.location": str(self.folder / f"{certificate}.pem"),
            "ssl.key.location": str(self.folder / f"{certificate}.key"),
            "ssl.key.password": KEY_PASSWORD,
        }

    def add_user(self, user):
        with self._changing() as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                info = ScramCredentialInfo(mechanism, 4096)
                change = UserScramCredentialUpsertion(user, info, PASSWORD.encode())
                admin.alter_user_scram_credentials([change])[user].result()

    def allow(self, user, *grants):
        """A grant is like ("TOPIC", "examples", "READ"). A name that ends in * is a prefix."""
        bindings = [
            AclBinding(
                ResourceType[kind],
                name.removesuffix("*"),
                ResourcePatternType["PREFIXED" if name.endswith("*") else "LITERAL"],
                f"User:{user}",
                "*",
                AclOperation[operation],
                AclPermissionType.ALLOW,
            )
            for kind, name, *operations in grants
            for operation in operations
        ]
        with self._changing() as admin:
            for answer in admin.create_acls(bindings).values():
                answer.result()

    @contextmanager
    def _changing(self):
        """An admin client, whose changes are in force when the block ends."""
        with AdminClient({"bootstrap.servers": self.open_address}) as admin:
            yield admin
            # The broker applies the controller's changes in order: once it has a later one, done.
            with closing(connect(self.open_address, "librdkafka", {})) as log:
                log.create_topic(f"marker-{uuid.uuid4().hex}", 1, {})


@contextmanager
def running_secure_broker(folder):
    require_kafka()
    secure = SecureBroker(folder)
    secure.broker.start()
    try:
        secure.add_user("admin")
        yield secure
    finally:
        secure.broker.kill()


def _properties(folder):
    login = "org.apache.kafka.common.security"
    scram = f"{login}.scram.ScramLoginModule required;"
    return {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin;User:CN=admin",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "keystore.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "authority.pem"),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        # Kafka's own validator takes any unsigned JSON web token that has not expired.
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f"{login}.oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": "3600000",
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{login}.plain.PlainLoginModule required user_admin="{PASSWORD}";'
        ),
    }


def _issue(folder, name, issuer=None, password=None):
    """Writes NAME.pem and NAME.key. Without an issuer, the certificate is its own authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    signs = x509.KeyUsage(True, False, False, False, False, issuer is None, False, False, False)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    for extension, critical in [
        (x509.BasicConstraints(ca=issuer is None, path_length=None), True),
        (signs, True),
        (x509.SubjectAlternativeName([loopback]), False),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False),
    ]:
        builder = builder.add_extension(extension, critical)
    pem = serialization.Encoding.PEM
    encryption = (
        serialization.BestAvailableEncryption(password.encode())
        if password
        else serialization.NoEncryption()
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption)
    (folder / f"{name}.pem").write_bytes(
        builder.sign(issuer_key, hashes.SHA256()).public_bytes(pem)
    )
    (folder / f"{name}.key").write_bytes(private)
    return subject, key
