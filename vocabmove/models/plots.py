"""Pictures of `models.compare`'s result. Each draws on `ax`, or on a new figure, and returns the Axes."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.notebook.plot_text import make_drawable, text_ticks
from vocabmove.plots import COLOURS, axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

__all__ = ["changes", "frontier"]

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
    moved = _moved_rows(frame)
    ax = axes(ax, size=(7.5, 1 + 0.36 * len(moved)))
    change = moved["loss_change"]
    colours = [COLOURS[4] if value > 0 else COLOURS[2] for value in change]
    bars = ax.barh(range(len(moved)), change, color=colours, xerr=_error_bars(moved), capsize=3)
    ax.bar_label(bars, [f"{value:+.1%}" for value in change], padding=4)
    ax.axvline(0, color="black", linewidth=0.8)
    text_ticks(ax.yaxis, list(map(str, moved.index)))
    ax.yaxis.set_inverted(True)
    ax.xaxis.set_major_formatter(_signed_percent)
    ax.margins(x=0.15)
    ax.set(xlabel=_loss_label(frame))
    return ax


def frontier(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Tokens saved against the change in loss. Models named `job, size` get a line for each job.

    Args:
        frame: The result of `models.compare`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> scores = {"tokens_saved": [0.2], "loss_change": [0.05], "change_low": [0.04], "change_high": [0.06]}
    >>> ax = models.plots.frontier(pd.DataFrame(scores, index=["extend, 2000"]))
    """
    moved = _moved_rows(frame)
    ax = axes(ax, size=(7.5, 4.2))
    jobs, _, labels = zip(*(str(name).partition(", ") for name in moved.index), strict=True)
    keys: list[tuple[Any, str]] = []
    for style, (job, line) in zip(
        cycle(LINE_STYLES), moved.assign(label=labels).groupby(list(jobs), sort=False)
    ):
        saved, change = line["tokens_saved"], line["loss_change"]
        drawn = ax.errorbar(saved, change, _error_bars(line), elinewidth=0.7, **style)
        keys.append((drawn, job))
        for label, *point in zip(line["label"], saved, change, strict=True):
            font = {"size": 9, "color": drawn[0].get_color()}
            make_drawable([ax.annotate(label, tuple(point), (6, 4), textcoords="offset points", **font)])
    keys.append((ax.plot(0, 0, "*", color="black", markersize=11)[0], "original"))
    ax.axhline(0, color="black", linewidth=0.5)
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.yaxis.set_major_formatter(_signed_percent)
    ax.margins(0.1)
    ax.set(xlabel="tokens saved", ylabel=_loss_label(frame))
    # The names go in afterwards, because matplotlib leaves out any that starts with an underscore.
    legend = ax.legend([handle for handle, _ in keys], ["name"] * len(keys), frameon=False)
    for entry, (_, name) in zip(legend.get_texts(), keys, strict=True):
        entry.set_text(name)
    make_drawable(legend.get_texts())
    return ax


def _moved_rows(frame: pd.DataFrame) -> pd.DataFrame:
    needed = {"loss_change", "change_low", "change_high"}
    if not needed <= set(getattr(frame, "columns", ())) or frame.index.isin(["original"]).all():
        raise VocabMoveError("Expected the result of models.compare, with at least one moved model in it.")
    return frame.drop(index="original", errors="ignore")


def _loss_label(frame: pd.DataFrame) -> str:
    return f"loss{' on continuations' * ('scored' in frame)} against the original (lower is better)"


def _signed_percent(change: float, _: object) -> str:
    """With as many decimals as a tick needs, since good moves differ by under 1%."""
    return f"{round(100 * change, 6) + 0:+g}%"


def _error_bars(frame: pd.DataFrame) -> np.ndarray:
    ends = frame[["change_low", "change_high"]].to_numpy(float).T
    return np.nan_to_num(np.abs(ends - frame["loss_change"].to_numpy(float)))
