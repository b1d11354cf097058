"""Wide records are parsed into structs where that can be done. No result may show it."""

import json
from random import Random

import msgspec
import pytest

from stream_svm.features.packing import encode_all
from stream_svm.messages import Decoder
from stream_svm.options import Fields, ModelOptions

KEYS = [f"x{number}" for number in range(40)]
VALUES = [0, -1.5, 2**63, 2**64, None, True, "", "text", '"x3":', "{", "\\", [1, 2], {"x5": 1}, {}]


def members(keys, chance):
    return ",".join(f'"{key}":{chance.random():.4f}' for key in keys)


def usual(chance):
    return f'{{"id":"a","features":{{{members(KEYS, chance)}}},"label":1}}'


def unusual(chance):
    keys, (i, j) = KEYS.copy(), sorted(chance.sample(range(len(KEYS)), 2))
    swapped = [*keys[:i], keys[j], *keys[i + 1 : j], keys[i], *keys[j + 1 :]]
    odd = dict.fromkeys(chance.choice([keys, swapped]), 1) | {keys[i]: chance.choice(VALUES)}
    features = chance.choice(
        [
            json.dumps(odd),
            json.dumps(odd, separators=(",", " : ")),
            *(
                f"{{{members(each, chance)}}}"
                for each in (swapped, keys[1:], keys[:-1], [*keys, "more"], [keys[j], *keys])
            ),
            f'{{"x0":{{"x1":1}},{members([*keys[2:], "x1"], chance)}}}',
            f"{{{members(['x1', 'x0', *keys[2:]], chance)}}},{members(keys, chance)}",
            *("null", "[1,2]", "{}", "7", '{"x0":'),
        ]
    )
    name = chance.choice(['"features":'] * 4 + ['"features" :', '"feature\\u0073":', '"other":'])
    decoy = f'"features":{{{members(keys, chance)}}}'
    name = chance.choice([""] * 4 + [f"{decoy},", f'"meta":{{{decoy}}},']) + name
    return f'{{"id":"a",{name}{features},"label":0}}'


def packed(decoder, lines, opaque):
    messages = decoder.decode([line.encode() for line in lines], opaque=opaque)
    structs = sum(isinstance(each, msgspec.Struct) for each in messages.features)
    return (encode_all(messages.features), messages._replace(features=None)), structs


def test_records_with_the_same_keys_need_no_dicts_and_late_labels_may_come_between():
    chance, decoder = Random(1), Decoder(Fields())
    lines = [usual(chance), '{"id":"a","label":1}'] * 5
    assert [packed(decoder, lines, True)[1] for _ in range(3)] == [0, 5, 5]
    assert packed(decoder, lines, False)[1] == 0


def test_whatever_comes_among_them_is_packed_as_its_dict_would_be():
    chance, decoder, as_structs = Random(2), Decoder(Fields()), 0
    for _ in range(1000):
        lines = [usual(chance) for _ in range(4)]
        packed(decoder, lines, True)
        lines.insert(chance.randrange(5), unusual(chance))
        found, structs = packed(decoder, lines, True)
        alike = found == packed(decoder, lines, False)[0]
        assert alike, lines
        as_structs += structs > 0
    assert 100 < as_structs < 900


@pytest.mark.parametrize("key", ['quo"te', "back\\slash", "new\nline", "né", "", "a.b", "class"])
def test_any_key_is_kept(key):
    decoder, features = Decoder(Fields()), dict.fromkeys([key, *KEYS], 1)
    lines = [json.dumps({"features": features}, ensure_ascii=False)] * 4
    for _ in range(2):
        assert packed(decoder, lines, True)[0][0] == encode_all([features] * 4)


def test_base64_is_noticed_in_a_struct(caplog):
    decoder = Decoder(Fields(), options=ModelOptions())
    for amount in (1.5, "AeI="):
        line = json.dumps({"features": dict.fromkeys(KEYS, 1) | {"amount": amount}})
        _, structs = packed(decoder, [line] * 4, True)
    assert structs == 4
    assert "Feature 'amount' holds base64" in caplog.text.replace('"', "'")
