"""Made-up streams with something to learn in them."""

import json
import random
from collections import defaultdict, deque

WORDS = ["free", "prize", "win", "meeting", "lunch", "report", "好吃", "难吃", "très", "bien"]


def examples(count, seed=0, classes=None, first_id=0):
    """Labelled examples with numbers, a category and free text in the field `note`."""
    rng = random.Random(seed)
    for number in range(first_id, first_id + count):
        x, amount, country = rng.gauss(0, 1), rng.gauss(500, 200), rng.choice("ABCDE")
        words = rng.choices(WORDS, k=3)
        signal = x + (amount - 500) / 200 + (country in "AB") + ("prize" in words) - 0.7
        signal += rng.gauss(0, 0.3)
        label = classes[(signal > -0.7) + (signal > 0.7)] if classes else int(signal > 0)
        features = {"x": x, "amount": amount, "country": country, "note": " ".join(words)}
        yield {"id": f"e{number}", "features": features, "label": label}


def unlabelled(example):
    return {"id": example["id"], "features": example["features"]}


def label_of(example):
    return {"id": example["id"], "label": example["label"]}


def delayed(stream, rows):
    """Each example without its label, and that label `rows` examples later."""
    waiting = deque()
    for example in stream:
        yield unlabelled(example)
        waiting.append(label_of(example))
        if len(waiting) > rows:
            yield waiting.popleft()
    yield from waiting


def disputed(stream, seed=0):
    """Each example a second after the last, and up to three later labels, which may be withdrawals.

    Only the last of those labels is sure to be right. Every message has its time in `at`.
    """
    rng, due = random.Random(seed), defaultdict(list)
    for second, example in enumerate(stream, 1_700_000_000):
        yield unlabelled(example) | {"at": second}
        others = [{"label": 0}, {"label": 1}, {"weight": 0}]
        labels = [*rng.choices(others, k=rng.choice([0, 0, 1, 2])), label_of(example)]
        for label, delay in zip(labels, sorted(rng.sample(range(400), 3)), strict=False):
            due[second + delay].append(label | {"id": example["id"], "at": second + delay})
        yield from due.pop(second, [])


def encode(message):
    return json.dumps(message).encode() if isinstance(message, dict) else message


def write_jsonl(path, messages):
    path.write_bytes(b"".join(encode(message) + b"\n" for message in messages))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def losses(predictions, labels):
    """Summed hinge and 0-1 loss, recomputed from published scores and `labels` by id."""
    margins = [p["score"] * (1 if labels[p["id"]] == 1 else -1) for p in predictions]
    return sum(max(0.0, 1 - margin) for margin in margins), sum(margin <= 0 for margin in margins)
