"""`python -m benchmarks.plots.hinge` draws the hinge loss over the 0-1 loss."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

IMAGE = Path(__file__).parents[2] / "docs/images/hinge.svg"
_LEFT, _RIGHT, _TOP = -1.5, 2.5, 2.9
_ZONES = (
    ("wrong", _LEFT, 0, "#fbe9e7"),
    ("inside", 0, 1, "#fff6dd"),
    ("beyond", 1, _RIGHT, "#e8f3e8"),
)


def draw() -> Figure:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for zone, start, end, colour in _ZONES:
        axes.axvspan(start, end, color=colour, linewidth=0)
        axes.text((start + end) / 2, _TOP - 0.25, zone, ha="center", color="#555555")
    hinge = {"color": "#1f5fa8", "linewidth": 2.5}
    axes.plot([_LEFT, 1, _RIGHT], [1 - _LEFT, 0, 0], label="hinge loss: max(0, 1 − m)", **hinge)
    zero_one = {"color": "#c2410c", "linewidth": 2, "linestyle": "--"}
    axes.plot([_LEFT, 0], [1, 1], label="0-1 loss: 1 if m ≤ 0", **zero_one)
    axes.plot([0, _RIGHT], [0, 0], **zero_one)
    axes.scatter([0, 0], [1, 0], c=[zero_one["color"], "white"], ec=zero_one["color"], zorder=3)
    axes.set(xlim=(_LEFT, _RIGHT), ylim=(-0.12, _TOP), xticks=[-1, 0, 1, 2], yticks=[0, 1, 2])
    axes.set(xlabel="margin m = y(w·x + b)", ylabel="loss")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right")
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hinge"}):
        draw().savefig(IMAGE, metadata={"Date": None, "Creator": None})
