from html.parser import HTMLParser

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS, SCRIPTS

import vocabmove as vm
from vocabmove import display, models

AWKWARD = ["<script>alert(1)</script>", "$$", "a</w>", "&amp;", '"x"', "🥐", "مرحبا", "汉字", "nan"]
OUR_TAGS = {
    "div",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
    "code",
    "span",
    "small",
    "b",
    "br",
    "wbr",
    "p",
}


class Page(HTMLParser):
    """What a browser would make of some HTML: the text of each token, and the text outside them."""

    def __init__(self, shown):
        super().__init__()
        self.open, self.tokens, self.prose = [], [], []
        self.feed(shown._repr_html_())
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        assert tag in OUR_TAGS and {name for name, _ in attributes} <= {"class", "style", "dir", "title"}
        self.open += [tag] * (tag not in ("br", "wbr"))
        self.tokens += [""] * (tag == "code")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if "code" in self.open:
            self.tokens[-1] += data
        else:
            self.prose.append(data)


@pytest.mark.parametrize(
    ("token", "shown"),
    [
        (" the", "␣the"),
        ("␣", r"\u2423"),
        ("\n\t\0", r"\n\t\x00"),
        ("\\n", r"\\n"),
        ("\xa0\u202e", r"\u00a0\u202e"),
        (b"r\xc3", r"r\xc3"),
        ("é".encode(), "é"),
        ("\u0301", "◌\u0301"),
    ],
)
def test_visible(token, shown):
    assert display.visible(token) == shown


@given(st.lists(st.binary(max_size=4) | st.text(max_size=4).map(str.encode), unique=True))
def test_different_tokens_never_look_alike(tokens):
    shown = list(map(display.visible, tokens))
    assert len(set(shown)) == len(tokens)
    assert not any(letter.isspace() for letter in "".join(shown))


def test_tables_keep_text_as_text():
    frame = pd.DataFrame(
        {"token": AWKWARD, "<i>$a$": AWKWARD, "parts": [[text] for text in AWKWARD]}, AWKWARD
    )
    page = Page(display.table(frame))
    assert page.tokens == [text for text in AWKWARD for _ in range(2)]
    assert all("".join(page.prose).count(text) >= 2 for text in AWKWARD)
    assert all(run == "$" or "$" not in run for run in page.prose), "MathJax needs both dollars in one run"


def test_a_long_text_with_marked_spaces_can_wrap_and_reads_the_same():
    shown = display.table(pd.Series([" one <two>" * 20 + "\n" * 40]))
    runs = Page(shown).prose
    assert "␣one␣<two>" * 20 + r"\n" * 40 in "".join(runs)
    assert max(map(len, shown.html.split("<wbr>")[1:-1])) < 20


def test_the_notes_of_a_result_are_paragraphs_of_text(tmp_path):
    page = Page(models.CalibratedModel(tmp_path / "a", (), False, tuple(AWKWARD)))
    assert "".join(page.prose) == "- ".join(["CalibratedModel('a')", *AWKWARD])


def test_a_table_in_plain_text():
    frame = pd.DataFrame(
        {
            "id": [12345, 2, 3],
            "rows": [12345, 2, 3],
            "share": [0.5, float("nan"), 1],
            "text": [" a", "b c", ""],
        }
    )
    assert repr(display.table(frame, rows=2)).splitlines() == [
        "   id    rows  share  text",
        "12345  12,345    0.5  ␣a",
        "    2       2         b c",
        "The first 2 of 3 rows; rows= shows more. The DataFrame itself holds everything.",
    ]
    assert repr(display.table(frame.head(0))).endswith("No rows.")
    assert repr(display.table(pd.Series({"lost": True}))).split() == ["value", "lost", "yes"]


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "word"])
def test_every_repr_is_escaped_and_repeatable(scheme):
    def shown():
        new = vm.fit([*SCRIPTS, *AWKWARD] * 2, scheme=scheme)
        return [new, new.tokenize(" ".join(AWKWARD)), vm.move(vm.fit(FOUR_WORDS), new)]

    for first, second in zip(shown(), shown(), strict=True):
        assert first._repr_html_() == second._repr_html_()
        assert Page(first).tokens


def test_markers_spaces_and_partial_bytes_show():
    both = {
        "bpe": vm.fit(FOUR_WORDS, merges=3),
        "wordpiece": vm.fit(FOUR_WORDS, scheme="wordpiece", size=22),
        "bytes": vm.fit({" é": 2}, scheme="byte-bpe"),
    }
    assert Page(both["bpe"].tokenize("lowest z")).tokens == ["lo", "w", "est</w>", "[UNK]"]
    assert Page(both["wordpiece"].tokenize("lowest")).tokens == ["low", "##est"]
    assert Page(both["bytes"].tokenize("è é\n")).tokens == [r"\xc3", r"\xa8", "␣é", r"\n"]
    assert repr(display.side_by_side("low z", both)).splitlines()[1].split()[:3] == ["bpe", "3", "1"]


def test_large_things_are_cut_short():
    large = vm.from_tokens([f"token{number}" for number in range(5000)] + ["x" * 10_000])
    assert len(Page(large).tokens) == 90 and len(large._repr_html_()) < 30_000
    assert "850 more" in "".join(Page(vm.fit(FOUR_WORDS, merges=10).tokenize("low " * 1000)).prose)


def test_an_edited_reading_shows_what_it_now_holds():
    reading = vm.fit(FOUR_WORDS, merges=3).tokenize("low")
    reading.append("<b>")
    assert Page(reading).tokens == ["lo", "w</w>", "<b>"]


def test_move_rows_selects_by_query():
    moved = vm.move(vm.fit(FOUR_WORDS, merges=2), vm.fit(FOUR_WORDS, merges=10), via="text")
    wanted = ["lo"]
    assert Page(display.move_rows(moved, "token in @wanted")).tokens == [*wanted, "l", "[UNK]"]
    assert repr(display.move_rows(moved, "false_marker")).endswith("e w</w>   false marker")
    with pytest.raises(vm.VocabMoveError, match="false_marker"):
        display.move_rows(moved, "false_markers")


def test_importing_the_module_does_not_break_ipythons_display(capsys):
    display("still works")
    assert "still works" in capsys.readouterr().out


def test_a_move_is_searched_by_what_its_table_shows():
    moved = vm.move(vm.fit(FOUR_WORDS, scheme="byte-bpe"), vm.fit({" хлеб BOM": 2}, scheme="byte-bpe"))
    for shown in (display.move_rows(moved, find="␣BOM"), display.move_rows(moved, "text == '␣BOM'")):
        assert Page(shown).tokens[0] == "␣BOM"
    assert "␣хлеб" in Page(display.move_rows(moved, find="хлеб")).tokens
    assert "find=" in repr(display.move_rows(moved, "token == 'хлеб'"))
    with pytest.raises(vm.VocabMoveError, match="find="):
        display.move_rows(moved, "хлеб")


def test_whatever_is_cut_short_says_how_to_see_the_rest():
    large, long = vm.fit(FOUR_WORDS, scheme="byte-bpe"), "low " * 200
    moved = vm.move(large, large)
    for shown, advice in [
        (large, ".find("),
        (large.tokenize(long), "list()"),
        (moved, ".find("),
        (display.move_rows(moved), "rows="),
        (display.side_by_side(long, {"large": large}), "tokenize"),
        (display.table(moved.to_frame()), "rows="),
    ]:
        assert advice in shown._repr_html_()
    assert "<small>" not in display.side_by_side("low", {"large": large})._repr_html_()


def test_side_by_side_takes_a_folder(tmp_path):
    vm.from_tokens(list("ACGT")).save(tmp_path)
    assert Page(display.side_by_side("GA", {"saved": tmp_path})).tokens == ["G", "A"]


def test_the_tokens_that_a_search_finds_stay_text():
    vocabulary = vm.fit([" $ $$ $$ $<b> $<b> $"], scheme="stream-bpe")
    move = vm.move(vm.fit(["$"], scheme="byte-bpe"), vocabulary)
    for found in (vocabulary.find("$"), move.find("$"), move.to_frame().query("text.str.contains('[$]')")):
        page, expected = Page(found), [display.visible(token) for token in found["token"]]
        assert isinstance(found, pd.DataFrame) and "␣$" in expected and any("<b>" in t for t in expected)
        assert set(expected) <= set(page.tokens)
        assert all(text == "$" for text in page.prose if "$" in text)  # MathJax pairs none across elements
