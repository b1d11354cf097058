"""The model file: JSON with a `format` version and all that is needed to go on learning.

A plain model also has `weights` by feature name and `bias`, so that any language can score it
with a dot product. A multiclass one has a pair for each class, keyed by the class's name.
They are written for other programs: loading reads `state` alone. Features that came after
`--max-features` was reached have no name, so they are in `state` only.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from stream_svm.errors import Fatal
from stream_svm.model.checkpoint import image_of
from stream_svm.model.learner.explain import coefficients
from stream_svm.model.model import Model
from stream_svm.model.storage.formats import read_model_file
from stream_svm.model.storage.forms import FORMAT, reading


def save(
    model: Model, path: str | os.PathLike[str], labels: Mapping[int, object] | None = None
) -> None:
    """Write the file whole or not at all. `labels` are the Python API's, by class number."""
    document: dict[str, object] = {"format": FORMAT, "step": model.step}
    if labels is not None:
        document["labels"] = labels
    if model.options.lam is not None:
        document["lambda"] = model.options.lam
        document["weights"], document["bias"] = coefficients(model.learner, model.classes.names)
    image = image_of(model)
    document |= {"state": image, "checksum": image.checksum()}
    write_whole(path, msgspec.json.encode(document) + b"\n")


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    draft = Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise Fatal(f"cannot write the model file {path}: {error.strerror}") from error


def load(path: str | os.PathLike[str]) -> Model:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Fatal(f"cannot read the model file {path}: {error.strerror}") from error
    with reading(os.fspath(path), "is cut short, damaged or not a model file"):
        return Model.from_image(read_model_file(data))


class _Labelled(msgspec.Struct):
    labels: dict[int, bool | int | float | str] | None = None


def labels_in(path: str | os.PathLike[str]) -> dict[int, bool | int | float | str] | None:
    """The `labels` that were saved. The model itself knows the label 2 as the name "2"."""
    return msgspec.json.decode(Path(path).read_bytes(), type=_Labelled).labels
