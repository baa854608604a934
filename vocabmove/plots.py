"""Pictures of vocabularies and moves. Each function draws on `ax`, or a new figure, and returns the Axes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.notebook.markup import token_parts, visible
from vocabmove.notebook.move_stats import outcomes_of
from vocabmove.notebook.plot_text import drawable, make_drawable, text_ticks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

    from vocabmove.core.move import Move
    from vocabmove.core.vocabulary import Vocabulary

__all__ = [
    "axes",
    "census",
    "lengths",
    "routes",
    "sources",
    "sweep",
    "tiles",
    "token_ticks",
    "trade",
    "trim_curve",
]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#777777", "#F0E442")
OUTCOME_COLOURS = {
    "special": "#CCCCCC",
    "copied": "#8FC4F0",
    "read again intact": "#A5DC96",
    "other position": "#F5EE8E",
    "false marker": "#F0B840",
    "letters lost": "#E58348",
    "only unknown": "#A3201A",
    "no rows": "#222222",
}
# A census counts a row under every flaw that it has, so the labels say which counts lie within which.
CENSUS_LABELS = {
    "other_position": "other position",
    "false_marker": "of those, false marker",
    "lost_bytes": "letters lost",
    "reaches_unknown": "of those, to the unknown token",
    "only_unknown": "of those, only unknown",
    "no_rows": "no rows",
}
DARK_OUTCOMES = ("only unknown", "no rows")
MOST_TILES, TILES_ACROSS, LONGEST_TILE = 156, 12, 15
MOST_SOURCES = 40


def axes(ax: Axes | None = None, *, size: tuple[float, float] = (7.5, 3.4)) -> Axes:
    """The given Axes as it is, or else a new one in this package's style.

    Args:
        ax: An Axes to return unchanged.
        size: The width and height of a new figure, in inches.

    >>> ax = plots.axes(size=(4, 3))
    """
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained", facecolor="white")[1]
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_prop_cycle(color=COLOURS)
    return ax


def token_ticks(axis: Axis, tokens: Iterable[str | bytes]) -> None:
    """Label the positions 0, 1, 2, ... of an axis with tokens in any script.

    Args:
        axis: `ax.xaxis` or `ax.yaxis`.
        tokens: The text or bytes of each token.

    >>> plots.token_ticks(plots.axes().xaxis, [" the", "$x$"])
    """
    text_ticks(axis, list(map(visible, tokens)))


def routes(move: Move, ax: Axes | None = None) -> Axes:
    """How many new rows came by each route, with the flawed ones counted apart.

    Args:
        move: The result of `vm.move`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> move = vm.move(vm.fit(reports), vm.fit(pastry))
    >>> ax = plots.routes(move)
    """
    counts = outcomes_of(move).value_counts(sort=False).loc[lambda count: count > 0]
    ax = axes(ax, size=(7.5, 0.9 + 0.36 * len(counts)))
    bars = ax.barh(list(counts.index), counts, color=[OUTCOME_COLOURS[name] for name in counts.index])
    ax.bar_label(bars, [f"{count:,} ({count / len(move.new):.1%})" for count in counts], padding=3)
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.2)
    ax.set(xlabel=f"new rows, in {move.via} mode")
    return ax


def tiles(move: Move, ax: Axes | None = None) -> Axes:
    """The new vocabulary in id order, coloured by where each row came from. A large one is sampled evenly.

    Args:
        move: The result of `vm.move`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> move = vm.move(vm.fit(reports), vm.fit(pastry))
    >>> ax = plots.tiles(move)
    """
    from matplotlib.patches import Patch, Rectangle

    size = len(move.new)
    ids = np.linspace(0, size - 1, min(size, MOST_TILES)).round().astype(int)
    outcomes, height = outcomes_of(move), -(-len(ids) // TILES_ACROSS)
    ax = axes(ax, size=(10, 1 + 0.3 * height))
    for place, id in enumerate(ids):
        (y, x), outcome = divmod(place, TILES_ACROSS), outcomes.iloc[id]
        ax.add_artist(Rectangle((x, y), 0.96, 0.88, color=OUTCOME_COLOURS[outcome], linewidth=0))
        text, font = drawable(_label(move.new, id))
        text = text if len(text) <= LONGEST_TILE else text[: LONGEST_TILE - 1] + "…"
        points = min(8.5, 86 / max(len(text), 1))
        ink = "white" if outcome in DARK_OUTCOMES else "black"
        ax.text(x + 0.48, y + 0.46, text, ha="center", va="center", size=points, color=ink, **font)
    counts = outcomes.value_counts(sort=False)
    keys = [Patch(color=OUTCOME_COLOURS[name], label=f"{name}: {n:,}") for name, n in counts.items() if n]
    ax.legend(handles=keys, ncols=4, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False, fontsize=9)
    shown = f"The {size:,} new rows" if len(ids) == size else f"{len(ids)} of the {size:,} new rows"
    ax.set(xlim=(0, TILES_ACROSS), ylim=(height, 0), title=f"{shown}, in {move.via} mode")
    ax.set_axis_off()
    return ax


def sources(move: Move, ax: Axes | None = None) -> Axes:
    """A small move as a matrix: the share that each old row has in each new row's mean.

    Args:
        move: The result of `vm.move`, for vocabularies of up to 40 rows.
        ax: The Axes to draw on. By default a new figure is made.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> ax = plots.sources(vm.move(vm.fit(words, merges=3), vm.fit(words, merges=10)))
    """
    if max(len(move.old), len(move.new)) > MOST_SOURCES:
        raise VocabMoveError(f"sources draws up to {MOST_SOURCES} rows each way. For more, use plots.tiles.")
    ax = axes(ax, size=(1.8 + 0.3 * len(move.old), 1.4 + 0.23 * len(move.new)))
    for id, (old_ids, outcome) in enumerate(zip(move.sources, outcomes_of(move), strict=True)):
        columns, uses = np.unique(old_ids, return_counts=True)
        areas, colour = 150 * uses / max(len(old_ids), 1), OUTCOME_COLOURS[outcome]
        ax.scatter(columns, [id] * len(columns), areas, colour, edgecolors="#333", label=outcome, zorder=2)
    for axis, vocabulary in ((ax.xaxis, move.old), (ax.yaxis, move.new)):
        text_ticks(axis, [_label(vocabulary, id) for id in range(len(vocabulary))])
    keys = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    ax.legend(keys.values(), keys, loc="upper right", fontsize=9)
    ax.tick_params("x", labelrotation=90)
    ax.grid(color="#E8E8E8")
    ax.set(xlabel="old row", ylabel="new row", ylim=(len(move.new) - 0.3, -0.7))
    return ax


def lengths(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The tokens in the result of `vm.lengths`: a group for each corpus, a colour for each vocabulary.

    Args:
        frame: The result of `vm.lengths`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> old, new = vm.fit(reports), vm.fit(pastry)
    >>> ax = plots.lengths(vm.lengths({"old": old, "new": new}, {"pastry": pastry}))
    """
    pieces = frame["pieces"].unstack().loc[frame.index.unique(0), frame.index.unique(1)]
    return _bars(pieces, "tokens", ax)


def census(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """How many new rows have each flaw, with text mode beside fragment mode.

    Args:
        frame: The result of `vm.census`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> old, new = vm.fit(reports), vm.fit(pastry)
    >>> ax = plots.census(vm.census(old, new))
    """
    flaws = frame.loc[list(CENSUS_LABELS)].rename(index=CENSUS_LABELS)
    return _bars(flaws.rename(columns="{} mode".format), "new rows", ax)


def sweep(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The rows copied and read again at each size in the result of `vm.sweep`.

    Args:
        frame: The result of `vm.sweep`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> ax = plots.sweep(vm.sweep(vm.fit(reports), pastry, [60, 90, 120]))
    """
    ax = axes(ax)
    for column, name, colour in (("copied", "copied", COLOURS[0]), ("reread", "read again", COLOURS[2])):
        ax.plot(frame.index, frame[column], marker="o", label=name, color=colour)
    ax.set(xlabel="size asked", ylabel="new rows", ylim=(0, None))
    ax.legend(frameon=False)
    return ax


def trade(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Corpus length against rows read again, a point for each size in the result of `vm.sweep`.

    Args:
        frame: The result of `vm.sweep`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> reports, pastry = vm.read_corpus("reports"), vm.read_corpus("pastry")
    >>> ax = plots.trade(vm.sweep(vm.fit(reports), pastry, [60, 90, 120]))
    """
    ax, points = axes(ax), frame.drop_duplicates("rows")
    ax.plot(points["reread"], points["pieces"], marker="o", color=COLOURS[0])
    for row in points.itertuples():
        ax.annotate(f"{row.rows:,}", (row.reread, row.pieces), (5, 5), textcoords="offset points", size=9)
    ax.margins(0.08, 0.12)
    ax.set(xlabel="rows read again (each point is labelled with its size)", ylabel="tokens in the corpus")
    return ax


def trim_curve(frame: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The share of held-out texts that a trim leaves untouched, against its rows and its megabytes.

    Args:
        frame: The result of `vm.trim_curve`.
        ax: The Axes to draw on. By default a new figure is made.

    >>> pastry = vm.read_corpus("pastry")
    >>> ax = plots.trim_curve(vm.trim_curve(vm.fit(pastry), pastry, width=256))
    """
    ax, rows = axes(ax), frame["rows"].to_numpy()
    ax.plot(rows, frame["untouched"], marker="o", color=COLOURS[0], clip_on=False)
    ax.set(xlabel="rows kept", ylabel="held-out texts cut as before", ylim=(0, 1), xlim=(0, None))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.grid(color="#E8E8E8")
    if (per_row := frame["megabytes"].iloc[-1] / rows[-1]) > 0:  # it is NaN where the width is unknown
        top = ax.secondary_xaxis(1.04, functions=(lambda x: x * per_row, lambda x: x / per_row))
        top.set_xlabel("megabytes in the embedding matrix")
    return ax


def _bars(frame: pd.DataFrame, unit: str, ax: Axes | None) -> Axes:
    """A group of bars for each row of the frame, and a colour for each column."""
    ax, thickness = axes(ax, size=(7.5, 1 + 0.27 * frame.size)), 0.8 / frame.shape[1]
    for place, (name, values) in enumerate(frame.items()):
        heights = np.arange(len(frame)) - 0.4 + (place + 0.5) * thickness
        bars = ax.barh(heights, values, thickness, color=COLOURS[place % len(COLOURS)], label=f" {name}")
        ax.bar_label(bars, [f"{value:,.0f}" for value in values], padding=3, size=9)
    legend = ax.legend(title=frame.columns.name, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    make_drawable(legend.get_texts())
    text_ticks(ax.yaxis, list(map(str, frame.index)))
    ax.yaxis.set_inverted(True)
    ax.set(xlabel=unit, xlim=(0, 1.15 * max(frame.max(axis=None), 1)))
    ax.locator_params("x", nbins=6, integer=True)
    return ax


def _label(vocabulary: Vocabulary, id: int) -> str:
    return "".join(token_parts(vocabulary, id))
