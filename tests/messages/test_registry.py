import datetime
import logging
import shutil
import ssl
import subprocess
import uuid
from base64 import b64encode
from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace

import pytest

from stream_svm.errors import BadUsage, Fatal, Reason, Unavailable
from stream_svm.messages import Decoder
from stream_svm.messages import registry as registry_module
from stream_svm.messages.registry import Registry
from tests.messages.outcomes import FLAT, SKIPPED, avro_record, inside, outcomes, unscaled
from tests.support.needs import missing
from tests.support.registry import StandInRegistry

SECRET = "s3cret/pa,ss"
BASIC = "Basic " + b64encode(f"reader:{SECRET}".encode()).decode()
SIMPLE = avro_record("Row", x="long")
X_IS_1 = (None, {"x": 1}, None, None)
HUGE_COUNT = b"\xfe" + b"\xff" * 7 + b"\x7f"


def read(url, *values, fields=FLAT, keys=(), settings=None):
    return outcomes(Decoder(fields, Registry(url, settings or {})), values, keys)


def test_old_and_new_schemas_and_plain_json_share_a_topic(schema_registry):
    old = schema_registry.avro(avro_record("Row", id="string", x="int", gone="string"))
    new = schema_registry.avro(avro_record("Row", id="string", x="double", label=["null", "int"]))
    first = old({"id": "a", "x": 1, "gone": "g"})
    values = [first, new({"id": "b", "x": 2.5, "label": 1}), {"x": 1}, first]
    schema_registry.requests.clear()
    assert read(schema_registry.url, *values) == [
        ("a", {"x": 1, "gone": "g"}, None, None),
        ("b", {"x": 2.5}, 1, None),
        X_IS_1,
        ("a", {"x": 1, "gone": "g"}, None, None),
    ]
    assert schema_registry.requests == ["/schemas/ids/1", "/schemas/ids/2"]


def test_logical_and_complex_types(schema_registry):
    money = {"logicalType": "decimal", "precision": 9, "scale": 2}
    cases = {
        "price": ({"type": "bytes"} | money, Decimal("-19.99"), -19.99),
        "cost": ({"type": "fixed", "name": "Cost", "size": 8} | money, Decimal("0.10"), 0.1),
        "again": (["null", "Cost"], Decimal("7.00"), 7.0),
        "own": (
            avro_record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"),
            {"scale": 1, "value": b"\x19"},
            2.5,
        ),
        "day": ({"type": "int", "logicalType": "date"}, datetime.date(1970, 1, 11), 10),
        "at": (
            {"type": "long", "logicalType": "timestamp-millis"},
            datetime.datetime(1970, 1, 1, 0, 1, tzinfo=datetime.UTC),
            60_000,
        ),
        "never": ({"type": "long", "logicalType": "timestamp-micros"}, 2**63 - 1, 2**63 - 1),
        "user": (
            {"type": "string", "logicalType": "uuid"},
            uuid.UUID(int=1),
            str(uuid.UUID(int=1)),
        ),
        "raw": (
            {"type": "fixed", "name": "Raw", "size": 16, "logicalType": "uuid"},
            uuid.UUID(int=2).bytes,
            str(uuid.UUID(int=2)),
        ),
        "size": ({"type": "enum", "name": "Size", "symbols": ["S", "L"]}, "L", "L"),
        "tags": ({"type": "array", "items": "string"}, ["a", "b"], ["a", "b"]),
        "more": ({"type": "map", "values": "boolean"}, {"k": True}, {"k": True}),
    }
    kinds, written, expected = ({name: case[i] for name, case in cases.items()} for i in range(3))
    value = schema_registry.avro(avro_record("shop.Row", **kinds))(written)
    assert read(schema_registry.url, value)[0][1] == expected


def test_a_schema_may_refer_to_others(schema_registry):
    schema_registry.register("place", avro_record("Place", city="string") | {"namespace": "geo"})
    write = schema_registry.avro(
        avro_record("shop.Row", home="geo.Place"), references=[("geo.Place", "place")]
    )
    row = {"home": {"city": "Delft"}}
    assert read(schema_registry.url, write(row))[0][1] == row


def test_debezium_in_avro_with_a_framed_key(schema_registry):
    row = avro_record("Value", x="long", label="int")
    write = schema_registry.avro(
        avro_record("db.Envelope", before=["null", row], after=["null", "Value"], op="string")
    )
    key = schema_registry.avro(avro_record("Key", id="long"), topic="keys")({"id": 42})
    created = write({"before": None, "after": {"x": 1, "label": 0}, "op": "c"})
    deleted = write({"before": {"x": 1, "label": 0}, "after": None, "op": "d"})
    keys = [key, key, (5).to_bytes(8, "big")]
    assert read(
        schema_registry.url, created, deleted, created, fields=inside("after"), keys=keys
    ) == [
        ("42", {"x": 1}, 0, None),
        SKIPPED,
        ("0x0000000000000005", {"x": 1}, 0, None),
    ]


def test_json_schema_with_a_connect_decimal(schema_registry):
    price = {"title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}}
    properties = {"price": {"oneOf": [{"type": "null"}, price]}}
    write = schema_registry.json_schema({"title": "Row", "properties": properties})
    value = write({"id": 3, "price": unscaled(1250), "label": True})
    assert read(schema_registry.url, value) == [(3, {"price": 12.5}, True, None)]


@pytest.mark.parametrize(
    ("schema", "kind", "words"),
    [
        ('syntax = "proto3";', "THRIFT", "THRIFT"),
        ("{", "AVRO", "cannot use schema 1"),
        (avro_record("Row", x="Absent"), "AVRO", "unknown type Absent"),
        (avro_record("Row", x={"type": "array", "items": "null"}), "AVRO", "no bytes"),
        (avro_record("Row", x={"type": "array", "items": avro_record("E")}), "AVRO", "no bytes"),
    ],
)
def test_a_schema_that_cannot_be_read(schema_registry, schema, kind, words):
    [fault] = read(schema_registry.url, schema_registry.register("s", schema, kind) + HUGE_COUNT)
    assert fault.reason == Reason.BAD_SCHEMA
    assert words in fault.detail


def test_an_unknown_id_is_asked_for_once_and_again_later(schema_registry, monkeypatch):
    value = b"\0\0\0\0\1\2"
    first, second = read(schema_registry.url, value, value)
    assert first == second == (Reason.BAD_SCHEMA, first.detail)
    assert "schema 1" in first.detail
    assert len(schema_registry.requests) == 1

    monkeypatch.setattr(registry_module, "REFUSAL_SECONDS", 0)
    decoder = Decoder(FLAT, Registry(schema_registry.url, {}))
    assert outcomes(decoder, [value]) == [first]
    schema_registry.register("s", SIMPLE)
    assert outcomes(decoder, [value]) == [X_IS_1]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(registry_module, "time", clock)
    return clock


@pytest.mark.parametrize("lagging", ["schema", "reference"])
def test_a_node_that_lags_behind_a_new_schema_costs_no_record(clock, lagging):
    with StandInRegistry() as server:
        decoder, value = Decoder(FLAT, Registry(server.url, {})), b"\0\0\0\0\1\2"
        if lagging == "reference":
            server.register("s", SIMPLE, references=[{"name": "P", "subject": "p", "version": 1}])
        for _ in range(3):
            with pytest.raises(Unavailable, match="does not have schema 1"):
                decoder.decode([value])
            clock.now += 7
        server.register("p", SIMPLE if lagging == "schema" else avro_record("P"))
        assert outcomes(decoder, [value]) == [X_IS_1]


def test_junk_that_looks_like_ids_holds_up_the_input_for_a_bounded_time(clock):
    def seconds_held(number):
        began = clock.now
        while True:
            with suppress(Unavailable):
                [fault] = outcomes(decoder, [b"\0jun" + bytes([number])])
                assert fault.reason == Reason.BAD_SCHEMA
                return clock.now - began
            clock.now += 1

    with StandInRegistry() as server:
        decoder = Decoder(FLAT, Registry(server.url, {}))
        assert [seconds_held(number) for number in (1, 2, 1, 3, 4, 5)] == [15, 15, 0, 15, 0, 0]
        clock.now += 600
        assert [seconds_held(number) for number in (1, 6)] == [0, 15]
        value, key = server.register("s", SIMPLE) + b"\2", (2**40).to_bytes(8, "big")
        assert outcomes(decoder, [value], [key])[0][0] == "0x0000010000000000"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("long", b""),
        ("long", b"\2\2"),
        ("string", HUGE_COUNT),
        ("string", b"\2\xff"),
        (["null", "long"], b"\x08"),
        ({"type": "array", "items": "long"}, HUGE_COUNT + b"\2"),
        ({"type": "array", "items": "boolean"}, HUGE_COUNT),
        ({"type": "array", "items": ["null", "long"]}, HUGE_COUNT),
        ({"type": "map", "values": "null"}, HUGE_COUNT),
        (["null", "Row"], b"\2" * 1_000_000),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_corrupt_avro_body_is_refused(schema_registry, kind, body):
    [fault] = read(
        schema_registry.url, schema_registry.register("s", avro_record("Row", x=kind)) + body
    )
    assert fault.reason == Reason.MALFORMED


def test_a_recursive_schema_is_read(schema_registry):
    write = schema_registry.avro(avro_record("Row", x="long", parent=["null", "Row"]))
    row = {"x": 1, "parent": {"x": 2, "parent": None}}
    assert read(schema_registry.url, write(row))[0][1] == row


@pytest.mark.parametrize("status", [200, 404, 429, 500, 503])
def test_an_outage_is_never_the_records_fault(schema_registry, status):
    value = schema_registry.register("s", SIMPLE) + b"\2"
    decoder = Decoder(FLAT, Registry(schema_registry.url, {}))
    schema_registry.failure = status
    with pytest.raises(Unavailable, match=schema_registry.url):
        decoder.decode([value])
    schema_registry.failure = None
    assert outcomes(decoder, [value]) == [X_IS_1]


def test_a_403_for_one_id_is_told_from_bad_credentials(schema_registry):
    value = schema_registry.register("s", SIMPLE) + b"\2"
    schema_registry.readable = {"s"}
    junk, good = read(schema_registry.url, b"\0junk", value)
    assert (junk.reason, good) == (Reason.BAD_SCHEMA, X_IS_1)
    assert "ACL" in junk.detail

    schema_registry.readable = set()
    with pytest.raises(Fatal, match="ACLs"):
        read(schema_registry.url, value)
    schema_registry.readable, schema_registry.failure = {"s"}, 403
    with pytest.raises(Fatal, match="credentials"):
        read(schema_registry.url, value)


def test_a_registry_that_hangs_or_is_gone():
    with StandInRegistry() as registry:
        value = registry.register("s", SIMPLE) + b"\2"
        registry.stalled = True
        with pytest.raises(Unavailable, match="Timeout"):
            read(registry.url, value, settings={"timeout": "0.1"})
    with pytest.raises(Unavailable, match="refused"):
        read(registry.url, value)


def test_a_second_address_is_tried(schema_registry):
    value = schema_registry.register("s", SIMPLE) + b"\2"
    with StandInRegistry() as broken:
        broken.failure = 503
        assert read(f"{broken.url},{schema_registry.url}", value) == [X_IS_1]


@pytest.mark.parametrize(
    ("header", "userinfo", "settings"),
    [
        (BASIC, f"reader:{SECRET}@", {}),
        (BASIC, "reader:s3cret%2Fpa%2Css@", {}),
        (
            BASIC,
            "",
            {
                "basic.auth.user.info": f"reader:{SECRET}",
                "basic.auth.credentials.source": "USER_INFO",
            },
        ),
        (f"Bearer {SECRET}", "", {"bearer.auth.token": SECRET}),
    ],
)
def test_credentials_are_sent_and_never_shown(schema_registry, caplog, header, userinfo, settings):
    caplog.set_level(logging.DEBUG)
    value = schema_registry.register("s", SIMPLE) + b"\2"
    url = schema_registry.url.replace("://", "://" + userinfo)
    schema_registry.authorization = header
    assert read(url, value, settings=settings) == [X_IS_1]

    schema_registry.authorization = "another"
    with pytest.raises(Fatal, match="refused access") as refusal:
        read(url, value, settings=settings)
    shown = caplog.text + str(refusal.value)
    assert "s3cret" not in shown
    assert header not in shown


@pytest.mark.parametrize(
    ("prefix", "settings", "words"),
    [
        ("reader:s3cret@", {}, "http://"),
        ("http://", {"pasword": "s3cret"}, "pasword"),
        ("http://", {"timeout": "s3cret"}, "timeout"),
        ("http://", {"basic.auth.user.info": "s3cret"}, "basic.auth.user.info"),
    ],
)
def test_bad_settings_are_named(schema_registry, prefix, settings, words):
    with pytest.raises(BadUsage, match=words) as refusal:
        Registry(schema_registry.url.replace("http://", prefix), settings)
    assert "s3cret" not in str(refusal.value)


def test_mutual_tls(tmp_path):
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    settings = {
        "ssl.ca.location": certificate,
        "ssl.certificate.location": certificate,
        "ssl.key.location": key,
    }
    with StandInRegistry(tls) as registry:
        value = registry.register("s", SIMPLE) + b"\2"
        assert read(registry.url, value, settings=settings) == [X_IS_1]
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            read(registry.url, value)
        with pytest.raises(Fatal, match="ssl"):
            Registry(registry.url, {"ssl.ca.location": str(tmp_path / "absent.pem")})
