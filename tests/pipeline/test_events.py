"""A batch is decoded in pieces, and nothing shows where one ends."""

import json
import random
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from stream_svm.features.packing import encode_all
from stream_svm.limits import MAX_KEY_BYTES
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields, ModelOptions
from stream_svm.pipeline.events import RECORD_OVERHEAD, concatenate, decode


def record(chance, n):
    example = {"features": {"n": n, "padding": "x" * chance.randrange(900)}, "label": n % 2}
    value = json.dumps(example).encode()
    oddities = [
        (b"tombstone", None),
        (b"broken", value[:-1]),
        (b"k" * (MAX_KEY_BYTES + 1), value),
        (None, b'{"id": 7, "label": 1, "weight": 2}'),
        (None, b'{"features": {"huge": 1%b}}' % (b"0" * 30)),
        (None, b'{"features": {"deep": %b}}' % (b"[" * 40 + b"]" * 40)),
    ]
    return chance.choice(oddities) if chance.random() < 0.05 else (b"%d" % n, value)


def columns(events):
    features = [events.data[start:end] for start, end in pairwise(events.bounds)]
    return repr([*(column.tolist() for column in events[:-2]), features])


def test_pieces_add_up_to_the_whole_batch(monkeypatch):
    chance, decoder, model = random.Random(1), Decoder(Fields()), Model(ModelOptions())
    keys, values = zip(*(record(chance, n) for n in range(3000)), strict=True)
    decode_piece, pieces = decoder.decode, []
    whole = decode_piece(values, keys)
    packed = model.pack(whole.features)
    assert whole.faults and packed.faults

    monkeypatch.setattr(
        decoder, "decode", lambda *part, **how: pieces.append(part) or decode_piece(*part, **how)
    )
    monkeypatch.setattr("stream_svm.pipeline.events._OPAQUE_PIECE_BYTES", 100_000)
    events = decode(decoder, model, values, keys)
    assert len(pieces) > 10
    faults = {row: fault for row, fault in enumerate(events.faults) if fault}
    assert faults == whole.faults | packed.faults
    assert events.usable.tolist() == [bool(v) and i not in faults for i, v in enumerate(values)]
    assert (events.ids.tolist(), events.labels.tolist()) == (whole.ids, whole.labels)
    assert events.data == packed.data
    size = sum(map(len, filter(None, values))) + RECORD_OVERHEAD * len(values)
    assert events.sizes.sum() == pytest.approx(size, rel=0.02)


def test_events_can_be_cut_joined_and_reordered():
    chance = random.Random(2)
    keys, values = zip(*(record(chance, n) for n in range(200)), strict=True)
    events = decode(Decoder(Fields()), Model(ModelOptions()), values, keys)
    swapped = concatenate([events.cut(120, 200), events.cut(0, 120)])
    assert columns(swapped) != columns(events)
    assert columns(swapped.take(np.roll(np.arange(200), 120))) == columns(events)


@pytest.mark.parametrize("count", [0, 1, 15, 16, 2**16 - 1, 2**16])
def test_a_piece_of_any_length_packs_to_its_examples_alone(count):
    examples = [[n] for n in range(count)]
    packed = Model(ModelOptions()).pack_encoded(
        encode_all(examples) + encode_all([None]), count + 1
    )
    assert packed.data == b"".join(map(msgspec.msgpack.encode, [*examples, None]))
    assert packed.has_features.tolist() == [True] * count + [False]
