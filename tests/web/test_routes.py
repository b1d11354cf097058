import json
import socket
import threading
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_svm.errors import Fatal, Unavailable
from stream_svm.web import bodies
from stream_svm.web.server import serving
from tests.support.kafka import eventually

EXAMPLE = b'{"features": {"amount": 1}}'
ANY_PORT = ("127.0.0.1", 0)


def call(address, path, body=None, **headers):
    connection = HTTPConnection(*address, timeout=10)
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    is_json = response.headers["Content-Type"] == "application/json"
    return SimpleNamespace(
        status=response.status, headers=response.headers, body=json.loads(text) if is_json else text
    )


@pytest.fixture
def address(service):
    with serving(service, service.registry, ANY_PORT, None) as bound:
        yield bound


@pytest.fixture
def guarded(service):
    with serving(service, service.registry, ANY_PORT, "s3crét") as bound:
        yield bound


def test_probes_follow_the_daemon_and_name_the_cause(service, address):
    assert [call(address, path).status for path in ("/healthz", "/readyz")] == [200, 200]
    service.trouble = "the broker does not answer"
    ready = call(address, "/readyz")
    assert (ready.status, ready.body) == (503, "the broker does not answer\n")
    assert call(address, "/healthz").status == 200
    service.stuck = True
    assert call(address, "/healthz").status == 503


def test_a_request_has_priority_from_before_it_is_scored_until_its_answer(service, address):
    calls, predict = [], service.predict
    service.priority.begin_request = lambda: calls.append("begin")
    service.priority.end_request = lambda: calls.append("end")
    service.predict = lambda *arguments: calls.append("predict") or predict(*arguments)
    assert call(address, "/predict", EXAMPLE).status == 200
    eventually(lambda: calls[-3:] == ["begin", "predict", "end"])


def test_metrics_and_model(service, address):
    assert "stream_svm_examples_total 7.0" in call(address, "/metrics").body
    assert call(address, "/model").body == service.describe()


@pytest.mark.parametrize(("path", "body"), [("/model", None), ("/predict", EXAMPLE)])
def test_reads_wait_for_the_restore(service, address, path, body):
    service.restored, service.trouble = False, "restoring"
    response = call(address, path, body)
    assert (response.status, response.body) == (503, {"error": "restoring"})


@pytest.mark.parametrize("kind", ["application/json", "application/x-www-form-urlencoded", "a/b"])
def test_the_body_reaches_the_decoder_untouched(service, address, kind):
    response = call(address, "/predict?explain=True", EXAMPLE, **{"Content-Type": kind})
    assert (response.status, response.body["score"]) == (200, 1.25)
    assert service.asked == [([EXAMPLE], True)]


def test_an_unusable_example_is_refused_with_its_reason(address):
    response = call(address, "/predict", b"{}")
    assert response.status == 400
    assert response.body == {"error": "no features in {}", "reason": "no_features"}


def test_a_list_is_answered_item_by_item_in_one_read(service, address):
    response = call(address, "/predict", b" [%s, {}]" % EXAMPLE)
    assert response.status == 200
    assert [answer.get("reason") for answer in response.body] == [None, "no_features"]
    assert service.asked == [([EXAMPLE, b"{}"], False)]


TEXTS = st.text(st.characters(), max_size=4) | st.sampled_from(["NaN", '"],[', "\\ud", "\ud800"])
VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(VALUES, max_size=5), st.sampled_from([b",", b" ,\n "]))
def test_whatever_python_writes_is_split_byte_for_byte(values, comma):
    messages = [json.dumps(value).encode() for value in values]
    assert bodies.split(b"[" + comma.join(messages) + b"]") == messages


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        pytest.param("/predict", b"[{}, ", 400, "truncated", id="cut short"),
        pytest.param("/predict", b"[" * 100_000, 400, "nested", id="deep"),
        pytest.param("/predict", b"[" + b"{}," * 1000 + b"{}]", 413, "limit is 1,000", id="long"),
        pytest.param("/predict", b" " * (bodies.MAX_BODY_BYTES + 1), 413, "4,194,304", id="large"),
        pytest.param("/predict", [b" " * 2**20] * 5, 413, "4,194,304", id="large in chunks"),
        pytest.param("/predict?explain=1", b"[" + b" " * 2**18 + b"]", 413, "262,144", id="wordy"),
        pytest.param("/predict?explain=maybe", EXAMPLE, 400, "true or false", id="explain"),
        pytest.param("/model", EXAMPLE, 405, "not allowed", id="method"),
        pytest.param("/nowhere", None, 404, "not found", id="path"),
    ],
)
def test_a_bad_request_is_told_why_and_never_reaches_the_model(
    service, address, path, body, status, cause
):
    response = call(address, path, body)
    assert response.status == status
    assert cause in response.body["error"]
    assert service.asked == []


def test_the_longest_list_is_served(address):
    assert len(call(address, "/predict", b"[%s]" % b",".join([EXAMPLE] * 1000)).body) == 1000


def test_a_schema_registry_outage_is_not_the_callers_fault(service, address):
    service.failure = Unavailable("the schema registry does not answer")
    response = call(address, "/predict", EXAMPLE)
    assert (response.status, response.body["error"]) == (503, str(service.failure))


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_need_no_token(guarded, path):
    assert call(guarded, path).status == 200


@pytest.mark.parametrize("path", ["/", "/status", "/metrics", "/model", "/predict"])
def test_everything_else_needs_the_token(service, guarded, path):
    body = EXAMPLE if path == "/predict" else None
    for header in ("", "Bearer", "Bearer s3cr", "Bearer s3crét!", "Basic s3crét"):
        refused = call(guarded, path, body, Authorization=header.encode())
        assert (refused.status, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert service.name not in str(refused.body)
    assert service.asked == []
    assert call(guarded, path, body, Authorization="bearer s3crét".encode()).status == 200


def test_a_busy_port_names_the_option(service, address):
    busy = serving(service, service.registry, address, None)
    with pytest.raises(Fatal, match=r"already in use.*--http"), busy:
        pass


def test_leaving_closes_open_connections_and_frees_the_port(service):
    before = set(threading.enumerate())
    with serving(service, service.registry, ANY_PORT, None) as address:
        idle = socket.create_connection(address, timeout=5)
        call(address, "/healthz")
        started = set(threading.enumerate()) - before
    with idle:
        assert idle.recv(1) == b""
    for thread in started:
        thread.join(5)
        assert not thread.is_alive()
    with serving(service, service.registry, address, None):
        assert call(address, "/healthz").status == 200
