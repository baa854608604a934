"""Pictures of `models.compare`'s result. Each draws on `ax`, or on a new figure, and returns the Axes."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.plots import COLOURS, axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

__all__ = ["changes", "frontier"]

LOSS_LABEL = "loss against the original (lower is better)"
# Extend and trim-extend often coincide, and each must still show.
LINE_STYLES: tuple[dict[str, Any], ...] = (
    {"marker": "o"},
    {"marker": "s", "markersize": 11, "fillstyle": "none"},
    {"marker": "o", "linestyle": "--"},
)


def changes(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each model's change in loss, with its 95% interval.

    Args:
        frame: The result of `models.compare`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> scores = {"tokens_saved": [0.2], "loss_change": [0.05], "change_low": [0.04], "change_high": [0.06]}
    >>> ax = models.plots.changes(pd.DataFrame(scores, index=["extend, 2000"]))
    """
    moved = frame.drop(index="original", errors="ignore")
    ax = axes(ax, size=(7.5, 1 + 0.36 * len(moved)))
    change = moved["loss_change"]
    colours = [COLOURS[4] if value > 0 else COLOURS[2] for value in change]
    bars = ax.barh(range(len(moved)), change, color=colours, xerr=_reach(moved), capsize=3)
    ax.bar_label(bars, [f"{value:+.1%}" for value in change], padding=4)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(len(moved)), list(map(str, moved.index)), parse_math=False)
    ax.yaxis.set_inverted(True)
    ax.xaxis.set_major_formatter("{x:+.0%}")
    ax.margins(x=0.15)
    ax.set(xlabel=LOSS_LABEL)
    return ax


def frontier(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Tokens saved against the change in loss. Models named `job, size` get a line for each job.

    Args:
        frame: The result of `models.compare`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> scores = {"tokens_saved": [0.2], "loss_change": [0.05], "change_low": [0.04], "change_high": [0.06]}
    >>> ax = models.plots.frontier(pd.DataFrame(scores, index=["extend, 2000"]))
    """
    moved = frame.drop(index="original", errors="ignore")
    ax = axes(ax, size=(7.5, 4.2))
    jobs, _, labels = zip(*(str(name).partition(", ") for name in moved.index), strict=True)
    for style, (job, line) in zip(
        cycle(LINE_STYLES), moved.assign(label=labels).groupby(list(jobs), sort=False)
    ):
        saved, change = line["tokens_saved"], line["loss_change"]
        drawn = ax.errorbar(saved, change, _reach(line), elinewidth=0.7, label=job, **style)
        for label, *point in zip(line["label"], saved, change, strict=True):
            font = {"size": 9, "color": drawn[0].get_color(), "parse_math": False}
            ax.annotate(label, tuple(point), (6, 4), textcoords="offset points", **font)
    ax.plot(0, 0, "*", color="black", markersize=11, label="original")
    ax.axhline(0, color="black", linewidth=0.5)
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.yaxis.set_major_formatter("{x:+.0%}")
    ax.margins(0.1)
    ax.set(xlabel="tokens saved", ylabel=LOSS_LABEL)
    ax.legend(frameon=False)
    return ax


def _reach(frame: pd.DataFrame) -> np.ndarray:
    ends = frame[["change_low", "change_high"]].to_numpy(float).T
    return np.nan_to_num(np.abs(ends - frame["loss_change"].to_numpy(float)))
