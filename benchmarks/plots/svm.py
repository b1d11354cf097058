"""`python -m benchmarks.plots.svm` draws StreamSVC's margin, slacks and losses at two prices C."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from stream_svm.sklearn import StreamSVC

IMAGE = Path(__file__).parents[2] / "docs/images/svm.svg"
_PRICES = (0.03, 3.0)
_BLUE, _ORANGE, _SLACK, _BAND = "#1f5fa8", "#c2410c", "#7b2d8e", "#fff6dd"


def _points() -> tuple[np.ndarray, np.ndarray]:
    y = np.repeat([-1, 1], 14)
    return np.random.default_rng(6).normal(size=(len(y), 2)) + np.outer(y, [1.2, 0.6]), y


def _mark(axes: Axes, places: np.ndarray, y: np.ndarray) -> None:
    for label, colour, marker in ((1, _BLUE, "o"), (-1, _ORANGE, "s")):
        axes.scatter(*places[y == label].T, s=22, c=colour, marker=marker, zorder=3)


def _draw_plane(axes: Axes, svm: StreamSVC, X: np.ndarray, y: np.ndarray) -> None:
    w = svm.coef_[0]
    grid = np.meshgrid([-4.6, 4.6], [-3.2, 3.2])
    scores = svm.decision_function(np.reshape(grid, (2, -1)).T).reshape(2, 2)
    axes.contourf(*grid, scores, [-1, 1], colors=_BAND)
    axes.contour(*grid, scores, [-1, 0, 1], colors="#555555", linestyles=[":", "-", ":"])
    edges = X + np.outer(y * svm.slack_, w / (w @ w))
    axes.add_collection(LineCollection(np.stack([X, edges], axis=1), colors=_SLACK, linewidths=1))
    _mark(axes, X, y)
    width, slack = 2 / np.linalg.norm(w), svm.slack_.sum()
    axes.set_title(f"C = {svm.C:g}\nmargin 2/‖w‖ = {width:.1f}, total slack Σξ = {slack:.1f}")
    axes.set(aspect="equal", xticks=[], yticks=[])


def _draw_losses(axes: Axes, svm: StreamSVC, X: np.ndarray, y: np.ndarray) -> None:
    margins = y * svm.decision_function(X)
    left, right = -1.6, 3.0
    axes.axvspan(-1, 1, color=_BAND, linewidth=0)
    axes.plot([left, 1, right], [1 - left, 0, 0], color="#555555", label="hinge loss")
    axes.plot([left, 0, 0, right], [1, 1, 0, 0], "--", color="#555555", label="0-1 loss")
    axes.vlines(margins, 0, svm.slack_, color=_SLACK, linewidth=1, label="slack ξ")
    _mark(axes, np.column_stack([margins, svm.slack_]), y)
    axes.set(xlim=(left, right), xticks=[-1, 0, 1, 2], yticks=[0, 1, 2])
    axes.set(xlabel="margin m = y(w·x + b)", ylabel="loss")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)


def draw() -> Figure:
    figure = Figure(figsize=(8.4, 5.8), layout="constrained")
    X, y = _points()
    columns = figure.subplots(2, len(_PRICES), height_ratios=[3, 2]).T
    for C, (plane, losses) in zip(_PRICES, columns, strict=True):
        svm = StreamSVC(C).fit(X, y)
        _draw_plane(plane, svm, X, y)
        _draw_losses(losses, svm, X, y)
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "svm"}):
        draw().savefig(IMAGE, metadata={"Date": None, "Creator": None})
