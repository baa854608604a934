"""The pictures of `compare`'s result."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

import vocabmove as vm
from vocabmove import models


def drawn(names):
    changes = [0.1 * place for place in range(len(names) + 1)]
    columns = dict.fromkeys(["tokens_saved", "loss_change", "change_low", "change_high"], changes)
    frame = pd.DataFrame(columns, index=["original", *names])
    left, right = (figure := Figure()).subplots(1, 2)
    assert models.plots.changes(frame, left) is left and models.plots.frontier(frame, right) is right
    figure.draw_without_rendering()
    return left, right


def test_each_model_gets_a_bar_and_a_point():
    left, right = drawn(["extend, 40", "extend, 80", "other, 40"])
    assert [bar.get_width() for bar in left.patches] == pytest.approx([0.1, 0.2, 0.3])
    assert [len(line[0].get_xdata()) for line in right.containers] == [2, 1]


@pytest.mark.filterwarnings("error")
def test_names_stay_text():
    jobs = ["$a_b_c$", "_hidden", "_nolegend_", "$x$"]
    names = [f"{job}, {job}" for job in jobs]
    left, right = drawn(names)
    legend = right.get_legend().get_texts()
    assert [entry.get_text() for entry in legend] == [*jobs, "original"]
    assert [tick.get_text() for tick in left.get_yticklabels()] == names
    assert not any(text.get_parse_math() for text in [*legend, *right.texts, *left.get_yticklabels()])
    drawn(["漢字, 🙂"])  # a missing glyph would warn


@pytest.mark.parametrize("plot", [models.plots.changes, models.plots.frontier])
def test_a_frame_with_nothing_to_draw_is_refused(plot):
    alone = pd.DataFrame(0.0, ["original"], ["tokens_saved", "loss_change", "change_low", "change_high"])
    for frame in (alone, pd.DataFrame({"tokens": [1]}), "scores"):
        with pytest.raises(vm.VocabMoveError, match="at least one moved model"):
            plot(frame)
