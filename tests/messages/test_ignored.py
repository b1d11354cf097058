"""Clearing ignored values changes nothing that the model reads, and leaves none of them."""

from copy import deepcopy
from random import Random

import pytest

from stream_svm.messages.ignored import clear_ignored
from stream_svm.options import ModelOptions
from tests.support.learning import feed, new_model

KEYS = ["a", "b", "a.b", "0", "ab"]


def tree(chance, depth=0):
    match chance.randrange(3 if depth == 0 else 6) if depth < 3 else 5:
        case 0 | 1:
            return {key: tree(chance, depth + 1) for key in chance.sample(KEYS, 3)}
        case 2:
            return [tree(chance, depth + 1) for _ in range(2)]
    return chance.choice([1.5, -2, "x", "y", None])


@pytest.mark.parametrize(
    "options",
    [
        {"ignore": ("a",)},
        {"ignore": ("a.b", "0", "b.1")},
        {"ignore": ("a", "a.b.a"), "categorical": ("a.b",), "text": ("a.0",)},
        {"ignore": ("a", "b"), "per": ("a.ab",)},
    ],
)
def test_the_scores_are_those_of_the_whole_examples(options):
    chance = Random(0)
    whole = [tree(chance) for _ in range(500)]
    labels, cleared = [chance.randrange(2) for _ in whole], deepcopy(whole)
    clear_ignored(ModelOptions(**options), cleared)
    assert cleared != whole
    before, after = (feed(new_model(**options), rows, labels).scores for rows in (whole, cleared))
    assert before.tolist() == after.tolist()


def test_only_what_another_option_reads_is_left():
    user = {"id": 7, "born": "2000-01-01", "age": 25, "name": "A", "ssn": "1"}
    examples = [{"user": user, "user.nick": "B", "users": 2, "ip": "c", "v": [1, 2, "t"]}, [1, 2]]
    options = ModelOptions(
        ignore=("user", "user.ssn", "ip", "v.1", "0"),
        entity=("user.id", "ip"),
        datetime=("user.born",),
        numeric=("user.age",),
    )
    clear_ignored(options, examples)
    left = {"id": 7, "born": "2000-01-01", "age": 25, "ssn": None}
    assert examples == [
        {"user": left, "user.nick": None, "users": 2, "ip": "c", "v": [1, None, "t"]},
        [None, 2],
    ]
    assert user["name"] == "A"
