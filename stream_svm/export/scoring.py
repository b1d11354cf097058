"""The whole graph: an input for each field, the scores, and the calibrated probability."""

import json
import logging
from functools import partial, reduce
from pathlib import Path

import numpy as np
from onnx import TensorProto

from stream_svm.export.fields import ModelInputs, fields_of
from stream_svm.export.graph import Graph, Tensor
from stream_svm.export.terms import Terms
from stream_svm.model import Model
from stream_svm.model.file import write_whole
from stream_svm.model.learner.explain import biases
from stream_svm.model.monitor.calibration import FLAT_BEYOND

logger = logging.getLogger(__name__)

_OUTPUTS = ("score", "probability")


def save_onnx(model: Model, path: Path) -> None:
    """Write the file whole or not at all. A model that ONNX cannot express is Fatal."""
    fields, multiclass = fields_of(model), model.classes.multiclass
    outputs = (*_OUTPUTS, "prediction") if multiclass else _OUTPUTS
    names = _input_names([*fields.numbers, *fields.categories], outputs)
    g = Graph(reserved=[*names.values(), *outputs])
    known = _known_classes(model) if multiclass else [0]
    scores = _scores(g, model, fields, names, known)
    if multiclass:
        score, lead, winner = _winner(g, scores, len(known))
    else:
        score = lead = g("Squeeze", scores, [1])
    g.output("score", TensorProto.DOUBLE, score)
    g.output("probability", TensorProto.DOUBLE, _probability(g, model, lead))
    if multiclass:
        classes = np.array([model.classes.outputs[number] for number in known], object)
        g.output("prediction", TensorProto.STRING, g("Gather", classes, winner))
    classes_json = json.dumps([name for name in model.classes.outputs if name is not None])
    write_whole(path, g.serialise({"step": str(model.step), "classes": classes_json}))


def _input_names(fields: list[str], outputs: tuple[str, ...]) -> dict[str, str]:
    """An input's name can be neither empty nor an output's."""
    names = dict(zip(fields, fields, strict=True))
    for field in names.keys() & {"", *outputs}:
        while names[field] in names:
            names[field] = f"features.{names[field]}"
        logger.warning("In ONNX, the field %r is the input %r.", field, names[field])
    return names


def _known_classes(model: Model) -> list[int]:
    return list(filter(model.learner.svm.classes.is_known, range(len(model.classes.names))))


def _scores(
    g: Graph, model: Model, fields: ModelInputs, names: dict[str, str], outputs: list[int]
) -> Tensor:
    """w·x + b, as [example, output]."""
    terms, parts = Terms(g, model.learner, outputs), []
    if fields.numbers:
        inputs = [g.input(names[f], TensorProto.DOUBLE, len(v)) for f, v in fields.numbers.items()]
        parts += terms.numbers(g("Concat", *inputs, axis=1), list(fields.numbers.values()))
    for field, rows in fields.categories.items():
        parts.append(terms.category(g.input(names[field], TensorProto.STRING, None), rows))
    return reduce(partial(g, "Add"), parts, g.constant(biases(model.learner)[outputs]))


def _winner(g: Graph, scores: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best score, its lead over the next, and its place. A lone class leads over zero."""
    best, places = g.several(2, "TopK", scores, [min(classes, 2)])
    score = g("Gather", best, 0, axis=1)
    lead = g("Sub", score, g("Gather", best, 1, axis=1)) if classes > 1 else score
    return score, lead, g("Gather", places, 0, axis=1)


def _probability(g: Graph, model: Model, lead: Tensor) -> Tensor:
    """model/monitor/calibration.py, as ONNX operators."""
    intercept, *slopes = model.monitor.calibration["curve"][0].tolist()
    pieces = (
        g("Clip", g("Add", lead, 1.0), -FLAT_BEYOND, 0.0),
        g("Clip", lead, -1.0, 1.0),
        g("Clip", g("Sub", lead, 1.0), 0.0, FLAT_BEYOND),
    )
    rises = [g("Mul", piece, slope) for piece, slope in zip(pieces, slopes, strict=True)]
    return g("Sigmoid", reduce(partial(g, "Add"), rises, g.constant(intercept)))
