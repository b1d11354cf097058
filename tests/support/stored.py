"""What a model's topics hold, with the compression taken off."""

from stream_svm.join.pages import decode_page
from stream_svm.state.frames import Assembler, decode_chunk
from tests.support.kafka import read_topic


def stored_bytes(log, name):
    """All of the state topic, and the features in the waiting topic if there is one."""
    state = b"".join(decode_chunk(record).body for record in read_topic(log, f"{name}.state"))
    return state + (waiting_bytes(log, name) if log.topic(f"{name}.waiting") else b"")


def waiting_bytes(log, name):
    records = sorted(read_topic(log, f"{name}.waiting"), key=lambda record: record.partition)
    assembler = Assembler()
    pages = filter(None, (assembler.add(decode_chunk(record), record) for record in records))
    return b"".join(decode_page(page).new.payloads.data.tobytes() for page in pages)
