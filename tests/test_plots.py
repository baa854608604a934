import io

import matplotlib
import pytest
from matplotlib.figure import Figure
from sample_texts import FOUR_WORDS, SCRIPTS

import vocabmove as vm
from vocabmove import plots
from vocabmove.notebook import plot_text

# matplotlib warns of each character that it draws as a box.
pytestmark = pytest.mark.filterwarnings("error")
AWKWARD = ["$$", "$x^$", "<script>", "a</w>", "🥐", "مرحبا", "汉字", "\x07", " the", b"\xc3", "\U000e0fff"]


@pytest.fixture
def ax():
    ax = Figure(dpi=40).subplots()
    yield ax
    ax.figure.savefig(io.BytesIO())


@pytest.fixture(scope="module")
def grow():
    return vm.move(vm.fit(FOUR_WORDS, merges=3), vm.fit(FOUR_WORDS, merges=10), via="text")


def texts(artists):
    return [artist.get_text() for artist in artists]


def widths(ax):
    return [bar.get_width() for bar in ax.patches]


def test_the_trim_curve_shows_megabytes_only_where_they_are_known():
    pastry = vm.read_corpus("pastry")
    for width, extra_axes in (256, 1), (None, 0):
        curve = vm.trim_curve(vm.fit(pastry), pastry, width=width)
        ax = plots.trim_curve(curve)
        assert ax.lines[0].get_xydata().tolist() == curve[["rows", "untouched"]].to_numpy().tolist()
        assert len(ax.child_axes) == extra_axes


def test_ticks_in_any_script(ax):
    plots.token_ticks(ax.xaxis, AWKWARD)
    labels = texts(ax.get_xticklabels())
    assert labels[:4] == AWKWARD[:4] and labels[7:10] == [r"\x07", "␣the", r"\xc3"]
    assert labels[5] == "\u200eمرحبا"


def test_a_character_that_no_font_has_is_named(ax, monkeypatch):
    monkeypatch.setattr(plot_text, "_family_with", lambda code: None)
    plots.token_ticks(ax.yaxis, ["🥐", "a汉"])
    assert texts(ax.get_yticklabels()) == ["⟨croissant⟩", "a⟨U+6C49⟩"]


def test_routes(ax, grow):
    assert plots.routes(grow, ax) is ax
    bars = dict(zip(texts(ax.get_yticklabels()), widths(ax), strict=True))
    assert bars == {"special": 1, "copied": 14, "read again intact": 6, "false marker": 1}


def test_tiles_show_every_token_of_a_small_vocabulary(ax, grow):
    assert plots.tiles(grow, ax) is ax
    assert texts(ax.texts) == list(grow.new.tokens)


@pytest.mark.parametrize("scheme", ["bpe", "byte-bpe"])
def test_tiles_sample_a_large_one(ax, grow, scheme):
    moved = vm.move(grow.old, vm.fit(SCRIPTS * 2, scheme=scheme, pattern="marks"))
    plots.tiles(moved, ax)
    assert len(ax.texts) == 156 and ax.get_title().startswith(f"156 of the {len(moved.new)} ")
    with pytest.raises(vm.VocabMoveError, match="use plots"):
        plots.sources(moved, ax)


def test_sources(ax, grow):
    assert plots.sources(grow, ax) is ax
    low = ax.collections[grow.new.tokens.index("low</w>")]
    assert {grow.old.tokens[int(x)] for x, _ in low.get_offsets()} == {"lo", "w</w>"}


def test_lengths_keep_their_order_and_their_names(ax, grow):
    frame = vm.lengths({"z$^$": grow.old, "_汉": grow.new}, {"y🥐": ["newest"], "$b^$": ["low low low"]})
    assert plots.lengths(frame, ax) is ax
    assert widths(ax) == [4, 6, 1, 3]
    assert len(ax.get_legend().get_texts()) == 2


def test_census(ax, grow):
    assert plots.census(vm.census(grow.old, grow.new), ax) is ax
    false_marker = texts(ax.get_yticklabels()).index("of those, false marker")
    assert [bars[false_marker].get_width() for bars in ax.containers] == [1, 0]


def test_sweep_and_trade(ax, grow):
    frame = vm.sweep(grow.old, FOUR_WORDS, [22, 15])
    assert plots.sweep(frame, ax) is ax and plots.trade(frame, ax) is ax
    points = [line.get_xydata().tolist() for line in ax.lines]
    assert points == [[[15, 14], [22, 14]], [[15, 0], [22, 7]], [[0, 54], [7, 22]]]


def test_a_new_figure_leaves_the_users_settings_alone(grow):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    before = dict(matplotlib.rcParams)
    plt.close(plots.routes(grow).figure)
    assert dict(matplotlib.rcParams) == before
