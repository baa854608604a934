import pytest
from plain_moves import UNKNOWN, Plain, move_counts

import vocabmove as vm
from vocabmove import essay
from vocabmove._support.bundled import bundled_folder


def test_the_bundled_corpora_are_as_their_readme_says():
    names = ["reports", "pastry", "reports_held_out", "pastry_held_out"]
    reports, pastry, report, cake = texts = [(bundled_folder("data") / f"{n}.txt").read_text() for n in names]
    old, new = Plain(reports), Plain(pastry)
    assert [len(text.splitlines()) for text in texts] == [18, 18, 1, 1]
    assert set(pastry) <= set(reports) and report not in reports and cake not in pastry
    assert (len(old.tokens), len(new.tokens)) == (137, 125)
    assert len(new.read(cake)) < len(old.read(cake)) and len(new.read(report)) > len(old.read(report))
    assert 0 < old.read(report).count(UNKNOWN) < new.read(report).count(UNKNOWN)
    assert all(move_counts(old, new).values())


def test_held_out_text_is_given_or_beside_the_corpus_or_cut_from_it(tmp_path):
    lines = [f"line {number}\n" for number in range(10)]
    corpus = tmp_path / "mine.txt"
    corpus.write_text("".join(lines))
    assert essay.read_with_held_out(corpus) == (lines[:9], lines[9:])
    (tmp_path / "mine_held_out.txt").write_text("beside")
    assert essay.read_with_held_out(corpus) == (lines, ["beside"])
    (tmp_path / "other.txt").write_text("given")
    assert essay.read_with_held_out(corpus, tmp_path / "other.txt") == (lines, ["given"])


def test_compare():
    assert essay.compare({"copied": 3}).to_dict("index") == {"Copied": {"here": 3, "essay": 57}}
    with pytest.raises(vm.VocabMoveError, match="copied"):
        essay.compare({"copyed": 3})


def test_caveats_name_a_small_file_and_another_alphabet():
    reports, pastry = (vm.fit(vm.read_corpus(name)) for name in ("reports", "pastry"))
    assert essay.caveats(reports, pastry, ["The baker dusts the pastry."]) == []
    found = essay.caveats(reports, vm.fit(["面包师烤面包"]), ["今天烤面包"])
    assert [text.split()[:3] for text in found] == [
        ["The", "new", "vocabulary"],
        ["The", "alphabets", "differ:"],
        ["The", "new", "corpus"],
    ]


def test_a_dict_gives_each_corpus_its_own_options(tmp_path):
    for name, encoding in {"a.csv": "cp1252", "a_held_out.csv": "cp1252", "b.csv": "cp1251"}.items():
        word = "été" if encoding == "cp1252" else "лето"
        (tmp_path / name).write_text(f"left,right\nto the left,{word} too\n", encoding=encoding)
    a, b = str(tmp_path / "a.csv"), str(tmp_path / "b.csv")
    options = {"column": {a: "right", b: ["left", "right"]}, "encoding": {a: "cp1252", b: "cp1251"}}
    assert essay.read_with_held_out(a, **options) == (["été too"], ["été too"])
    assert essay.read_texts(b, **options) == ["to the left", "лето too"]
