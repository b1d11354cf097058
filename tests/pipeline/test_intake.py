"""A batch is decoded in pieces, and nothing shows where one ends."""

import json
import random

import msgspec
import pytest

from stream_svm.features.packing import encode_all
from stream_svm.limits import MAX_KEY_BYTES
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields, ModelOptions
from stream_svm.pipeline.intake import take_in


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


def test_pieces_add_up_to_the_whole_batch(monkeypatch):
    chance, decoder, model = random.Random(1), Decoder(Fields()), Model(ModelOptions())
    keys, values = zip(*(record(chance, n) for n in range(3000)), strict=True)
    decode, pieces = decoder.decode, []
    whole = decode(values, keys)
    packed = model.pack(whole.features)
    assert whole.faults and whole.skipped and packed.faults

    monkeypatch.setattr(decoder, "decode", lambda *piece: pieces.append(piece) or decode(*piece))
    intake = take_in(decoder, values, keys)
    assert len(pieces) > 10
    assert intake.rows.tolist() == whole.rows
    for column in ("ids", "labels", "weights", "faults", "skipped"):
        assert getattr(intake, column) == getattr(whole, column)
    assert intake.features == packed.data
    assert intake.value_bytes == pytest.approx(sum(map(len, filter(None, values))), rel=0.02)


@pytest.mark.parametrize("count", [0, 1, 15, 16, 2**16 - 1, 2**16])
def test_a_piece_of_any_length_packs_to_its_examples_alone(count):
    examples = [[n] for n in range(count)]
    packed = Model(ModelOptions()).pack_encoded(
        encode_all(examples) + encode_all([None]), count + 1
    )
    assert packed.data == b"".join(map(msgspec.msgpack.encode, [*examples, None]))
    assert packed.has_features.tolist() == [True] * count + [False]
