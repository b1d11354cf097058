"""The learners, written slowly and obviously, for the kernel to be held against.

Weights are dense and shrunk at every step, means are summed iterate by iterate, and features are
dictionaries. Classes are numbered from 0, and two classes share one output.
"""

import math
from collections import defaultdict

import numpy as np

from stream_svm.model.svm import ensemble


def dot(weights, x):
    return sum(weights.get(name, 0.0) * value for name, value in x.items())


def margin_and_rival(scores, label):
    """The margin, and the sign with which each output's score enters it."""
    if len(scores) == 1:
        y = 1 if label else -1
        return y * scores[0], {0: y}
    rival = max((c for c in range(len(scores)) if c != label), key=lambda c: scores[c])
    return scores[label] - scores[rival], {label: 1, rival: -1}


def predict(scores):
    return int(scores[0] > 0) if len(scores) == 1 else int(np.argmax(scores))


class Linear:
    def __init__(self, outputs):
        self.w = [defaultdict(float) for _ in range(outputs)]
        self.b = [0.0] * outputs

    def scores(self, x):
        return [dot(w, x) + b for w, b in zip(self.w, self.b, strict=True)]

    def shrink(self, factor):
        for w in self.w:
            for name in w:
                w[name] *= factor

    def add(self, other, factor, bias_factor):
        for output, w in enumerate(other.w):
            self.b[output] += bias_factor * other.b[output]
            for name, weight in w.items():
                self.w[output][name] += factor * weight


class Pegasos:
    def __init__(self, lam, outputs):
        self.lam, self.t, self.mass = lam, 0, 0.0
        self.latest, self.total = Linear(outputs), Linear(outputs)

    def scores(self, x):
        return [score / (self.mass or 1) for score in self.total.scores(x)]

    def learn(self, x, label, weight):
        self.t += 1
        eta = 1 / (self.lam * (self.t + 1 / self.lam))
        margin, signs = margin_and_rival(self.latest.scores(x), label)
        self.latest.shrink(1 - eta * self.lam)
        if margin < 1:
            size = weight * min(eta, min(1 - margin, 1) / (dot(x, x) + 1))
            for output, y in signs.items():
                self.latest.b[output] += size * y
                for name, value in x.items():
                    self.latest.w[output][name] += size * y * value
        self.total.add(self.latest, 1 / eta, 1 / eta)
        self.mass += 1 / eta


def clip(value, low, high):
    return min(max(value, low), high)


class Number:
    """One numeric feature's statistics, and the terms that they give."""

    def __init__(self):
        self.seen, self.born, self.mean, self.variance = [], 0, 0.0, 0.0

    def terms(self, value, t):
        share = min(len(self.seen) / (t - self.born + min(self.born + 1, 10)), 1)
        if share < 0.99 and value:
            typical = math.sqrt(self.mean**2 + self.variance) or abs(value)
            yield "number", clip(value / typical, -3, 3) * math.sqrt(1 - share)
        if share >= 0.5 or len(self.seen) >= 300:
            mantissa, exponent = math.frexp(value)
            yield f"detail {int(mantissa * 8)} × 2^{exponent}", 0.6
            if self.variance:
                z = (value - self.mean) / math.sqrt(self.variance)
                yield "z", clip(z, -3, 3)
                for knot in range(11):
                    yield (
                        f"detail knot {knot}",
                        0.8 * max(1 - abs(5 + 5 * z / (1 + abs(z)) - knot), 0),
                    )

    def observe(self, value, t):
        count = len(self.seen) + 1
        if count == 1:
            self.born, self.mean = t, value
        elif count == 3:
            self.mean = float(np.median([*self.seen, value]))
        elif count > 3:
            reach = 8 * math.sqrt(self.variance)
            low, high = self.mean - reach, self.mean + reach
            if not reach:
                low, high = min(self.seen), max(self.seen)
            deviation, share = clip(value, low, high) - self.mean, 1 / (count - 2)
            self.mean += share * deviation
            self.variance = (1 - share) * (self.variance + share * deviation**2)
        self.seen.append(value)


class Learner:
    """One row of ensemble.SCHEDULES."""

    def __init__(self, schedule, outputs):
        self.fixed, self.detailed, _, self.adaptive, self.bias, self.decay = schedule
        self.latest, self.total, self.mass = Linear(outputs), Linear(outputs), 0.0

    def lanes(self, x):
        return self.latest.scores(x), [s / (self.mass or 1) for s in self.total.scores(x)]

    def step(self, x, label, weight, t, squared_gradients, mean_square):
        margin, signs = margin_and_rival(self.latest.scores(x), label)
        eta = 1 / (1 + self.decay * t)
        self.latest.shrink(1 - eta * self.decay)
        rates = {
            name: (self.detailed if "detail" in name else self.fixed) / mean_square
            + self.adaptive / math.sqrt(1 + squared_gradients[name])
            for name in x
        }
        reach = len(signs) * (sum(rates[name] * x[name] ** 2 for name in x) + self.bias)
        size = min(eta * weight, 1.5 * max(1 - margin, 0) / reach)
        for output, y in signs.items():
            self.latest.b[output] += size * y * self.bias
            for name, value in x.items():
                self.latest.w[output][name] += size * y * rates[name] * value
        mass = t**3 * (1 + 0.75 * self.decay * t)
        self.total.add(self.latest, (t**3 - (t - 1) ** 3) / eta, mass - self.mass)
        self.mass = mass


class SelfTuning:
    """For numbers and categories, and fewer than a thousand examples."""

    def __init__(self, outputs):
        self.learners = [Learner(schedule, outputs) for schedule in ensemble.SCHEDULES]
        self.numbers, self.squared_gradients = defaultdict(Number), defaultdict(float)
        self.squares, self.weights = [], []
        self.mistakes = np.zeros(2 * len(self.learners))

    def encode(self, features):
        x = {}
        for name, value in features.items():
            if isinstance(value, str):
                x[f"{name}={value}"] = 1.0
            else:
                terms = self.numbers[name].terms(value, len(self.squares))
                x |= {f"{name} {part}": size for part, size in terms}
        return x

    def lane_scores(self, x):
        return [lane for learner in self.learners for lane in learner.lanes(x)]

    def scores(self, features):
        beliefs = (1 + 0.3 * self.mistakes / 8) ** -8
        return beliefs @ self.lane_scores(self.encode(features)) / beliefs.sum()

    def learn(self, features, label, weight):
        x = self.encode(features)
        self.judge([predict(scores) != label for scores in self.lane_scores(x)], weight)
        stepping = np.mean(
            [margin_and_rival(one.latest.scores(x), label)[0] < 1 for one in self.learners]
        )
        for name, value in x.items():
            self.squared_gradients[name] += stepping * value**2
        for name, value in features.items():
            if not isinstance(value, str):
                self.numbers[name].observe(value, len(self.squares))
        self.squares.append(1 + dot(x, x))
        for learner in self.learners:
            learner.step(
                x, label, weight, len(self.squares), self.squared_gradients, np.mean(self.squares)
            )

    def judge(self, wrong, weight):
        self.weights.insert(0, weight)
        faded = 0.9999 ** np.arange(len(self.weights)) * self.weights
        worth = weight * faded.sum() / (faded @ self.weights)
        mistakes = self.mistakes * (1 - 0.0005 * worth) + worth * np.array(wrong)
        self.mistakes = np.minimum(mistakes - mistakes.min(), 60)
