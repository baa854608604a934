"""Draw the diagram that opens notebook 00, and store it there as the first cell's attachment.

Usage: python docs/draw_diagram.py
"""

import base64
import io
from pathlib import Path

import nbformat
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "00_overview.ipynb"
FITTED, MOVED, KEPT = "#A5DC96", "#F0B840", "#DDDDDD"
# Each part, what it holds, its colour, and what it passes on.
PARTS = [
    ("vocabulary", "cuts text into\nnumbered tokens", FITTED, "ids\n41, 7"),
    ("embedding\nmatrix", "one row for\neach token", MOVED, "rows"),
    ("body", "the model's\nlayers", KEPT, "hidden\nstate"),
    ("head", "one row for\neach token", MOVED, "logits: a score\nfor each token"),
]
FATES = {FITTED: "fitted to your text", MOVED: "moved", KEPT: "left as it is"}


def draw() -> bytes:
    figure = Figure(figsize=(9.2, 2.3), facecolor="white")
    ax = figure.add_axes((0, 0, 1, 1), xlim=(-1.1, 10.7), ylim=(-1.45, 1.5))
    ax.set_axis_off()
    centred = {"ha": "center", "va": "center"}

    def arrow(start: float, stop: float, label: str) -> None:
        ax.annotate("", (stop, 0), (start, 0), arrowprops={"arrowstyle": "-|>", "color": "black"})
        ax.text((start + stop) / 2, 0.1, label, ha="center", va="bottom", size=9)

    arrow(-1, -0.08, "text\n“the baker”")
    for place, (name, holds, colour, passed) in enumerate(PARTS):
        left = 2.5 * place
        ax.add_patch(FancyBboxPatch((left, -0.7), 1.55, 1.4, boxstyle="round,pad=0.04", fc=colour, ec="none"))
        ax.text(left + 0.78, 0.33, name, weight="bold", size=11, **centred)
        ax.text(left + 0.78, -0.33, holds, size=9, **centred)
        ax.text(left + 0.78, -1.05, FATES[colour], style="italic", size=10, **centred)
        arrow(left + 1.63, left + (3.1 if name == "head" else 2.42), passed)
    ax.plot([3.28, 3.28, 8.28, 8.28], [0.78, 1.1, 1.1, 0.78], color="black", linestyle=":", linewidth=1)
    ax.text(5.78, 1.28, "in a tied model, these two are one matrix", size=9, **centred)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100, metadata={"Software": None})
    return picture.getvalue()


if __name__ == "__main__":
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells[0].attachments = {"model.png": {"image/png": base64.b64encode(draw()).decode()}}
    nbformat.write(notebook, NOTEBOOK)
