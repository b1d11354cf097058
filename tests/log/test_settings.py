import pytest

from stream_svm.errors import BadUsage
from stream_svm.log.settings import complete, read_settings, registry_settings


@pytest.fixture
def read(tmp_path):
    def from_file(content, *pairs):
        (tmp_path / "kafka.properties").write_bytes(content)
        return read_settings(pairs, tmp_path / "kafka.properties")

    return from_file


def test_a_file_as_people_save_it(read):
    content = (
        "\ufeff# comment\r\n! another\r\n\r\n  client.id = naïve  \r\nlinger.ms: 5\r\n"
        "sasl.password=a=b#c\\\\d\r\nkey.serializer=StringSerializer\r\nacks=ALL"
    )
    expected = {"client.id": "naïve", "linger.ms": "5", "sasl.password": "a=b#c\\d"}
    assert read(content.encode()) == expected


def test_a_flag_beats_the_file_under_any_of_its_names(read):
    found = read(b"sasl.mechanism=PLAIN", "sasl.mechanisms=SCRAM-SHA-256", "sasl.password= a=\\ ")
    assert found == {"sasl.mechanism": "SCRAM-SHA-256", "sasl.password": " a=\\ "}


@pytest.mark.parametrize(
    ("options", "password"),
    [
        ('username="me" password="a b;c=d"', "a b;c=d"),
        ("password='say \"hi\"' username='me'", 'say "hi"'),
        (r'username = "me" password = "a\"b"', 'a"b'),
        ("username=me password=plain", "plain"),
    ],
)
def test_credentials_are_taken_from_a_jaas_line(options, password):
    found = read_settings([f"sasl.jaas.config=PlainLoginModule required {options};"], None)
    assert found == {"sasl.username": "me", "sasl.password": password}


def test_a_pem_key_store_holds_the_certificate_and_its_key():
    found = read_settings(["ssl.keystore.type=PEM", "ssl.keystore.location=me.pem"], None)
    assert found == {"ssl.certificate.location": "me.pem", "ssl.key.location": "me.pem"}


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        (["acks=1"], "acks can only be all"),
        (["request.required.acks=0"], "acks can only be all"),
        (["enable.idempotence=false"], "enable.idempotence"),
        (["isolation.level=read_uncommitted"], "isolation.level"),
        (["auto.offset.reset=latest"], "--start"),
        (["transactional.id=hunter2"], "transactional.id cannot be set"),
        (["group.id=hunter2"], "--name"),
        (["linger.ms=1", "hunter2"], "KEY=VALUE, and number 2"),
        (["sasl.jaas.config=Module required token=hunter2;"], "needs a username"),
        (["ssl.truststore.location=t.jks", "ssl.truststore.password=hunter2"], "keytool"),
        (["session.timeout.ms=10s"], "session.timeout.ms must be a whole number"),
        (["session.timeout.ms=400"], "must exceed heartbeat.interval.ms"),
        (["security.protocol=TLS"], "must be PLAINTEXT, SSL"),
        (["sasl.username=me", "sasl.password=hunter2"], "security.protocol with SASL"),
        (["ssl.ca.location=ca.pem"], "security.protocol with SSL"),
        (["security.protocol=SASL_SSL", "sasl.username=me"], "sasl.mechanism"),
    ],
)
def test_a_refusal_names_the_setting_and_never_quotes_a_value(pairs, cause):
    with pytest.raises(BadUsage, match=cause) as caught:
        complete("broker:9092", read_settings(pairs, None))
    assert "hunter2" not in str(caught.value)


def test_a_file_that_cannot_be_read_is_named(read, tmp_path):
    with pytest.raises(BadUsage, match=r"absent.*No such file"):
        read_settings([], tmp_path / "absent")
    with pytest.raises(BadUsage, match="not a properties file in UTF-8"):
        read("linger.ms=5".encode("utf-16"))


def test_the_address_flag_beats_the_settings_which_beat_the_defaults():
    found = complete("flag:1", {"bootstrap.servers": "file:1", "session.timeout.ms": "6000"})
    assert (found["bootstrap.servers"], found["session.timeout.ms"]) == ("flag:1", "6000")


CLOUD = """
bootstrap.servers=pkc-1.example:9092
security.protocol=SASL_SSL
sasl.jaas.config=PlainLoginModule required username='key' password='secret';
sasl.mechanism=PLAIN
client.dns.lookup=use_all_dns_ips
session.timeout.ms=45000
acks=all
ssl.protocol=TLSv1.3
ssl.enabled.protocols=TLSv1.2,TLSv1.3
schema.registry.url=https://psrc-1.example
basic.auth.credentials.source=USER_INFO
schema.registry.basic.auth.user.info=user:word
"""


def test_a_confluent_cloud_file_serves_kafka_and_the_registry(read, tmp_path):
    settings, url = read(CLOUD.encode()), "https://psrc-1.example"
    assert complete("b:1", settings).keys() - complete("b:1", {}).keys() == {
        *("security.protocol", "sasl.username", "sasl.password", "sasl.mechanism"),
        "client.dns.lookup",
    }
    login = {"basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": "user:word"}
    assert registry_settings(None, None, settings) == (url, login)
    assert registry_settings(url, tmp_path / "kafka.properties", {}) == (url, login)
    assert registry_settings("https://other", None, settings) == ("https://other", {})
    template = read(CLOUD.replace("psrc-1.example", "{{ SR_ENDPOINT }}").encode())
    assert registry_settings(None, None, template)[0] is None
