"""`/predict` on a real daemon, against what the same daemon puts on its topics."""

import json
import math
import random
from contextlib import closing

import pytest

from stream_svm.log.connect import connect
from tests.support.daemon import Process
from tests.support.deployment import fetch
from tests.support.topics import dead_letters, published, send

LEARNED = 300
FIELDS = ("id", "prediction", "score", "probability", "step")
AWKWARD = [
    b'{"id": "nan", "features": {"amount": NaN, "<b>": -Infinity, "user": {"age": 1e999}}}',
    b'{"id": "half a pair", "features": {"country": "\\ud800"}}',
    b'{"id": "new", "features": {"never seen": 1}}',
    b'{"id": "no features"}',
    b'{"id": [], "features": {"amount": 1}}',
    b'{"id": "deep", "features": ' + b'{"a": ' * 40 + b"1" + b"}" * 41,
    b"7",
]


def example(n):
    draw = random.Random(n)
    country = draw.choice(["NL", "DE", "FR"])
    features = {
        "amount": draw.gauss(50 if country == "NL" else 20, 10),
        "country": country,
        "user": {"age": draw.randrange(18, 80)},
        "note": draw.choice(["pay now", "thank you", "see you"]),
        "<b>": draw.random(),
    }
    return {"id": n, "features": features}


@pytest.mark.parametrize(
    ("options", "label"),
    [
        pytest.param([], lambda features: features["amount"] > 35, id="default"),
        pytest.param(["--lambda", 0.01], lambda features: features["amount"] > 35, id="plain"),
        pytest.param(["--multiclass"], lambda features: features["country"], id="multiclass"),
    ],
)
def test_predict_agrees_with_the_topic_and_explains_its_score(broker, name, options, label):
    lessons = [each | {"label": label(each["features"])} for each in map(example, range(LEARNED))]
    questions = [json.dumps(example(-n)).encode() for n in range(1, 20)] + AWKWARD
    source = ["--bootstrap-servers", broker.address, "--input", name, "--name", name]
    with closing(connect(broker.address, "librdkafka", {})) as log:
        log.create_topic(name, 1, {})
        send(log, name, lessons)
        with Process(*source, "--text", "note", *options) as daemon:
            daemon.wait_for("examples_total", LEARNED)
            route = f"http://127.0.0.1:{daemon.port}/predict?explain=true"
            before = daemon.request("/model")
            assert daemon.request("/predict", lessons)[0] == 200
            answers = json.loads(fetch(route, b"[%s]" % b", ".join(questions))[1])
            assert [json.loads(fetch(route, each)[1]) for each in questions] == answers
            assert daemon.request("/model") == before

            scored = [answer for answer in answers if "error" not in answer]
            send(log, name, questions)
            daemon.wait_for("dead_letters_total", len(answers) - len(scored))
        on_topic, refused = published(log, name)[LEARNED:], dead_letters(log, name)

    assert [[each[f] for f in FIELDS] for each in scored] == [
        [each[f] for f in FIELDS] for each in on_topic
    ]
    assert [(each["reason"], each["error"]) for each in answers if "error" in each] == [
        (headers["reason"], headers["detail"]) for _, headers in refused
    ]
    assert {"nan", "new"} <= {answer["id"] for answer in scored}
    for answer in scored:
        total = math.fsum([*answer["contributions"].values(), answer["bias"]])
        assert total == pytest.approx(answer["score"], rel=1e-9, abs=1e-9)
    unknown = {answer["id"]: answer["unknown"] for answer in scored}
    assert (unknown[-1], unknown["new"], unknown["nan"]) == ([], ["never seen"], [])
    country = example(-1)["features"]["country"]
    assert {"amount", f"country={country}", "user.age", "<b>"} <= scored[0]["contributions"].keys()
