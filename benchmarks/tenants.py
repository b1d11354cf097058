"""Streams of mail for many tenants, who partly disagree about what is spam."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_TOPICS, _DISPUTED = 30, 12
_TOPIC_WORDS, _COMMON_WORDS = 60, 20_000
_WORDS_OF_EACH = 6, 9
_NOISE = 0.01
_DISPUTED_WORDS = 20


class Mail(NamedTuple):
    tenant: str
    text: str
    spam: bool


def mail(count: int, tenants: int, seed: int = 0) -> Iterator[Mail]:
    """Each is on one topic, with words of that topic and common ones, both by Zipf's law.

    Half of the undisputed topics are spam to all. On a disputed one, each tenant has its own view.
    Tenants join one by one through the first half of the stream, and then all are equally busy.
    """
    random = np.random.default_rng(seed)
    views = np.tile(np.arange(_TOPICS) % 2 == 0, (tenants, 1))
    views[:, :_DISPUTED] = random.random((tenants, _DISPUTED)) < np.linspace(0.2, 0.8, _DISPUTED)
    joined = np.minimum(1 + np.arange(count) * 2 * tenants // count, tenants)
    senders, topics = random.integers(joined), random.integers(_TOPICS, size=count)
    spam = views[senders, topics] ^ (random.random(count) < _NOISE)
    own = _zipf(random, _TOPIC_WORDS, (count, _WORDS_OF_EACH[0])) + topics[:, None] * _TOPIC_WORDS
    common = _zipf(random, _COMMON_WORDS, (count, _WORDS_OF_EACH[1])) + _TOPICS * _TOPIC_WORDS
    words = random.permuted(np.hstack([own, common]), axis=1)
    for sender, numbers, label in zip(senders.tolist(), words, spam.tolist(), strict=True):
        yield Mail(f"customer{sender}", " ".join(f"w{n}" for n in numbers.tolist()), label)


def disputed(
    messages: Sequence[tuple[str, bool]], count: int, tenants: int, seed: int = 0
) -> Iterator[Mail]:
    """Real messages, drawn with replacement, for tenants who are busy by Zipf's law.

    Every third tenant wants the spam that has either of two words, from the commonest in spam.
    """
    random = np.random.default_rng(seed)
    in_spam = Counter(word for text, spam in messages if spam for word in words_of(text))
    common = [word for word, _ in in_spam.most_common() if len(word) > 3][:_DISPUTED_WORDS]
    wanted = [set(random.choice(common, 0 if tenant % 3 else 2)) for tenant in range(tenants)]
    for tenant in _zipf(random, tenants, (count, 1)).ravel().tolist():
        text, spam = messages[random.integers(len(messages))]
        yield Mail(f"customer{tenant}", text, spam and wanted[tenant].isdisjoint(words_of(text)))


def words_of(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+", text.lower())))


def _zipf(random: np.random.Generator, words: int, shape: tuple[int, int]) -> np.ndarray:
    chances = 1 / np.arange(1, words + 1)
    return random.choice(words, shape, p=chances / chances.sum())
