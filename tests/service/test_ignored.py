"""An ignored field is stored nowhere."""

import pytest

from stream_svm.log.memory import MemoryLog
from stream_svm.messages import Decoder
from stream_svm.options import Fields, LabelWait, ModelOptions
from tests.support import streams
from tests.support.stored import stored_bytes
from tests.support.topics import published, send


@pytest.fixture
def log():
    return MemoryLog()


@pytest.mark.parametrize("label_wait", [None, LabelWait(wait_ms=10**9)], ids=["journal", "waiting"])
def test_no_topic_of_the_state_holds_an_ignored_value(label_wait, log, name, events, run, caplog):
    private = {"ssn": "secret-1", "ssn.old": "secret-2", "cards": {"secret-3": ["secret-4"]}}
    private |= {"user": {"name": "secret-5", "city": "Delft"}}
    stream = [e | {"features": e["features"] | private} for e in streams.examples(1200)]
    stream = [streams.unlabelled(e) if label_wait and i % 2 else e for i, e in enumerate(stream)]
    for i, example in enumerate(stream):  # Many new words make a journal smaller than its rows.
        example["features"]["note"] = " ".join(f"w{i}x{n}" for n in range(10))
    options = ModelOptions(ignore=("ssn", "cards", "user.name", "absent"), text=("note",))
    decoder = Decoder(Fields(keep=("features.user",)), options=options)
    daemon = run(events, options=options, decoder=decoder, label_wait=label_wait).ready()
    for start in range(0, len(stream), 400):
        send(log, events, stream[start : start + 400])
        daemon.wait_for("predictions_total", start + 400)
    daemon.stop()

    stored = stored_bytes(log, name)
    assert stored.count(b"Delft") > 100
    assert b"secret" not in stored
    assert published(log, name)[-1]["kept"] == {"features.user": private["user"]}
    [advice] = [line for line in caplog.messages if "--ignore names" in line]
    assert "'absent'" in advice
