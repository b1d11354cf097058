"""Made-up streams whose values are the same on every machine and every version of Python.

They use only `Random.random`, whose sequence Python promises to keep, and plain arithmetic. The
pinned results were made from these very values, so add a new function rather than change one.
"""

from random import Random

START_MS = 1_711_800_000_000
"""The day before Europe's clocks went forward in 2024."""
MINUTE_MS = 60_000
CLASSES = ("ant", "bee", "cat", "dog", "eel")
WORDS = (
    *("free", "FREE", "prize!", "lunch", "0800", "12", "très", "Straße", "ﬁn", "ＷＩＮ", "½"),
    *("Привет", "ΟΔΟΣ", "İyi", "مرحبا", "שלום", "नमस्ते", "好吃", "おいしい", "맛있다", "อร่อย", "🙂"),
)


class Draws:
    def __init__(self, seed):
        self.uniform = Random(seed).random

    def below(self, count):
        return int(self.uniform() * count)

    def skewed(self, count):
        """A number below `count`, more often a small one."""
        return int(self.uniform() * self.uniform() * count)

    def one_of(self, items):
        return items[self.below(len(items))]

    def bell(self):
        """A number from -3 to 3, with a variance of 1."""
        return 2 * (self.uniform() + self.uniform() + self.uniform()) - 3


# Each of these returns one example's features, and the signal that its label follows.


def table(draw):
    x, y, country, shop = draw.bell(), draw.bell(), draw.below(5), draw.skewed(12)
    features = {"x": x, "amount": 500 + 200 * y, "country": "ABCDE"[country], "shop": f"s{shop}"}
    features |= {"new": draw.uniform() < 0.2}
    if draw.uniform() < 0.3:
        features["rare"] = 1 + draw.uniform() if draw.uniform() < 0.8 else None
    return features, (x if shop % 3 else -x) + y / 2 + x * y / 2 + (country < 2) - 0.4


def mistyped(draw):
    """A category that is a number, and a number that is a string."""
    features, signal = table(draw)
    zone, size = draw.below(5), draw.below(40)
    return features | {"zip": 1000 + zone, "size": str(size)}, signal + zone % 2 - size / 40


def text(draw, words=8, made_up=300):
    note = [draw.one_of(WORDS) for _ in range(3)]
    signal = sum(WORDS.index(word) % 3 - 1 for word in note)
    note += [f"w{draw.skewed(made_up)}" for _ in range(draw.below(words))]
    return {"note": " ".join(note), "x": draw.bell()}, signal


def long_text(draw):
    return text(draw, words=40, made_up=60)


def varied_text(draw):
    return text(draw, words=40, made_up=5000)


def vector(draw):
    values = [draw.bell() * (1 + i) for i in range(19)]
    return values, values[0] - values[3] / 4 + values[18] / 19


def nested(draw):
    age, (embedding, signal) = draw.below(80), vector(draw)
    user = {"age": age, "home": {"city": f"c{draw.skewed(20)}"}}
    return {"user": user, "embedding": embedding}, signal + age / 40 - 1


def tags(draw):
    numbers = [draw.skewed(400) for _ in range(1 + draw.below(6))]
    return {"tags": [f"t{n}" for n in numbers]}, sum(n % 3 - 1 for n in numbers)


def many_tags(draw):
    features, signal = tags(draw)
    features["tags"] += [f"r{draw.below(150_000)}" for _ in range(80)]
    return features, signal


def sparse(draw):
    values = {draw.skewed(300): 3 * draw.uniform() for _ in range(8)}
    signal = 0.0
    for number, value in values.items():  # `sum` rounds floats otherwise from Python 3.12 on.
        signal += value * (number % 3 - 1) / 2
    return {f"f{number}": value for number, value in values.items()}, signal


def dated(draw):
    month, hour = 1 + draw.below(12), draw.below(24)
    opened = f"2023-{month:02}-{1 + draw.below(28):02}T{hour:02}:30:00"
    return {"opened": opened, "x": draw.bell()}, (hour < 8) + month / 6 - 1.4


def payment(draw):
    card, terminal, size = draw.skewed(60), draw.below(25), draw.uniform()
    features = {"card": f"c{card}", "terminal": f"t{terminal}", "amount": 5 + 300 * size * size}
    return features, 2 * (terminal < 2) + (card % 10 == 0) + size - 1.6


def examples(kind, count, classes=(0, 1), seed=0):
    """Labelled examples, about a minute apart. With many classes, the last appears late."""
    draw, messages = Draws(seed), []
    for number in range(count):
        features, signal = kind(draw)
        rank = int(signal + draw.bell() / 3 + len(classes) / 2 + 100) - 100
        highest = len(classes) - 1 - (len(classes) > 3 and number < count // 3)
        label = classes[max(0, min(rank, highest))]
        at = START_MS + number * MINUTE_MS + 2 * draw.below(20_000)
        messages.append({"id": f"e{number}", "at": at, "features": features, "label": label})
    return messages


def weighted(messages):
    return [each | {"weight": (1, 0.25, 3, 0, 10)[i % 5]} for i, each in enumerate(messages)]


def drifting(messages):
    """Half-way through, the two labels change places."""
    half = len(messages) // 2
    return messages[:half] + [each | {"label": 1 - each["label"]} for each in messages[half:]]


def without(message, key):
    return {name: value for name, value in message.items() if name != key}


def late(messages, unsaid=None):
    """The examples without their labels, and the labels as messages, in order of time.

    Most labels come within 100 minutes. Some come before their example, some twice, some after
    five hours and some never. The label `unsaid` is never sent.
    """
    draw, result = Draws(1), []
    for example in messages:
        result.append(without(example, "label"))
        delay = draw.below(100)
        delays = draw.one_of([[delay]] * 6 + [[-delay], [delay, delay + 15], [300], []])
        for minutes in delays if example["label"] != unsaid else []:
            at = example["at"] + minutes * MINUTE_MS + 1  # Odd, so it ties with no example's.
            result.append(without(example, "features") | {"at": at})
    return sorted(result, key=lambda message: message["at"])
