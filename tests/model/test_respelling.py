"""Packing gives each string the spelling that `spelling.py` asks for, and changes nothing else."""

import random

import msgspec

from stream_svm.features.packing import encode_all
from stream_svm.features.respelling import respelled
from stream_svm.limits import MAX_NESTING
from stream_svm.model import Model
from stream_svm.options import ModelOptions
from stream_svm.spelling import canonical_category
from tests.support.offline import replayed

PIECES = ["", " ", "\t", "\u00a0", "1", "-", ".", "0", ".0", "e\u0300", "７", "猫", "x" * 40]
PIECES += ["True", "TRUE", "False", "FALSE"]


def value(rng, depth=0):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(4)))

    members = [value(rng, depth + 1) for _ in range(rng.randrange(4) * (depth < 3))]
    return rng.choice([text(), text(), 2.0, None, members, {text(): m for m in members}])


def slowly(given):
    if type(given) is dict:
        return {key: slowly(member) for key, member in given.items()}
    if type(given) is list:
        return list(map(slowly, given))
    return canonical_category(given) or None if type(given) is str else given


def test_it_matches_a_walk_in_python():
    rng = random.Random(0)
    examples = [{"a ": value(rng)} if i % 9 else None for i in range(3000)]
    assert slowly(examples) != examples
    assert respelled(encode_all(examples)) == encode_all(slowly(examples))


def test_what_is_nested_too_deep_costs_only_its_example():
    deep = msgspec.json.decode("[" * 2 * MAX_NESTING + '" a"' + "]" * 2 * MAX_NESTING)
    packed = Model(ModelOptions()).pack([deep, {"x": " a"}])
    assert list(packed.faults) == [0]
    assert msgspec.msgpack.decode(packed.data[packed.bounds[1] :]) == {"x": "a"}


def test_a_value_is_forgotten_by_any_of_its_spellings():
    model = replayed([{"features": {"shop": "12.0"}, "label": 1}]).pipeline.model
    assert model.forget("shop", "12.00")
    assert not model.forget("shop", "12")
