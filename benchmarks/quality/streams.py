"""The streams to measure on: a folder of them, or those that river ships and generates."""

import gzip
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

Features = dict[str, Any]
Label = bool | str

TEXT_FIELD = "text"
_BINARY = {"1": True, "true": True, "0": False, "-1": False, "false": False}
_SYNTHETIC_ROWS = 20_000


class UnusableStream(Exception):
    """A stream that the learners could not all read alike."""


class Row(msgspec.Struct):
    features: dict[str, int | float | bool | str | None]
    label: bool | int | float | str


class Stream:
    """JSON Lines of labelled examples with flat features, which is all that the peers can read."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.digest = hashlib.sha256(content).hexdigest()
        decoder = msgspec.json.Decoder(Row)
        rows = []
        for number, line in enumerate(content.splitlines(), start=1):
            try:
                rows += decoder.decode_lines(line)
            except msgspec.DecodeError as error:
                raise UnusableStream(f"{name}, line {number}: {error}") from error
        if not rows:
            raise UnusableStream(f"{name} is empty")
        self.features: list[Features] = [row.features for row in rows]
        names = [str(row.label).lower().removesuffix(".0") for row in rows]
        self.multiclass = not set(names) <= set(_BINARY)
        self.labels: list[Label] = [name if self.multiclass else _BINARY[name] for name in names]

    @cached_property
    def classes(self) -> list[Label]:
        return list(dict.fromkeys(self.labels))


def schedule(count: int, delay: int) -> Iterator[tuple[int, int | None]]:
    """Each row to predict, and the row whose label arrives just after that prediction."""
    return ((row, row - delay if row >= delay else None) for row in range(count))


def in_folder(folder: Path, leave_out: Iterable[str]) -> Iterator[Stream]:
    for path in sorted([*folder.glob("*.jsonl"), *folder.glob("*.jsonl.gz")]):
        if _name(path) not in leave_out:
            yield from_file(path)


def from_file(path: Path) -> Stream:
    return Stream(_name(path), _read(path))


def _name(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".jsonl")


def _read(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise UnusableStream(f"{path}: {error}") from error


def from_river(leave_out: Iterable[str]) -> Iterator[Stream]:
    for name, pairs in _river_datasets().items():
        if name not in leave_out:
            messages = [{"features": x, "label": y} for x, y in pairs]
            encoder = msgspec.json.Encoder(enc_hook=lambda number: number.item())
            yield Stream(name, encoder.encode_lines(messages))


def _river_datasets() -> dict[str, Iterable[tuple[Any, Any]]]:
    from river import datasets
    from river.datasets import synth

    quarter = _SYNTHETIC_ROWS // 4
    generated = {
        "agrawal": synth.Agrawal(classification_function=6, perturbation=0.05, seed=1),
        "hyperplane_drift": synth.Hyperplane(seed=1, mag_change=0.001),
        "sea_drift": chain.from_iterable(
            synth.SEA(variant=variant, noise=0.1, seed=variant).take(quarter)
            for variant in range(4)
        ),
        "sine_drift": chain.from_iterable(
            synth.Sine(classification_function=function, seed=function).take(quarter)
            for function in range(4)
        ),
        "random_rbf": synth.RandomRBF(seed_model=1, seed_sample=1),
        "led": synth.LED(seed=1, noise_percentage=0.1, irrelevant_features=True),
        "waveform": synth.Waveform(seed=1),
    }
    return {
        "bananas": datasets.Bananas(),
        "shuttle": datasets.Shuttle(),
        "yeast": ((x, y["Class1"]) for x, y in datasets.Yeast()),
        "solar_flare": ((x, y["c-class-flares"] > 0) for x, y in datasets.SolarFlare()),
        **{name: islice(pairs, _SYNTHETIC_ROWS) for name, pairs in generated.items()},
    }
