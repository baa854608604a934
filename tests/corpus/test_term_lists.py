import pandas as pd
import pytest

import vocabmove as vm
from vocabmove.corpus.term_lists import read_terms

TERMS = ["PD-L1", "Zürich", "heart attack", "NA"]
LINES = "\n".join(TERMS) + "\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", LINES.encode()),
        ("a.txt", LINES.replace("\n", " \r\n\r\n").encode("utf-8-sig")),
        ("a.txt", f"# my terms\n{LINES}PD-L1".encode("utf-16")),
        ("a.txt", LINES.replace("\n", "\t12\r").encode()),
        ("a.csv", LINES.encode()),
        ("a.csv", f"Term\n{LINES}".encode()),
        ("a.csv", ("drug,uses\n" + LINES.replace("\n", ",3\n")).encode()),
        ("a.csv", ("sep=;\nMy list;\n;\nnote;term\n" + "".join(f'a, b;"{t}"\n' for t in TERMS)).encode()),
        ("a.csv", b'```csv\nA,B\nterm,n\nPD-L1,1\nZ\xc3\xbcrich,1\n"heart\nattack",1\nNA,1\nTotal,4\n```'),
        ("a.json", str(TERMS).replace("'", '"').encode()),
    ],
)
def test_a_file_gives_the_same_terms_however_it_was_saved(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    assert read_terms(tmp_path / name, "tokens") == read_terms(str(tmp_path / name), "tokens") == TERMS


def test_a_list_is_taken_as_it_is(tmp_path):
    assert read_terms(iter([" the", "\n", " the"]), "keep") == [" the", "\n"]
    assert read_terms(pd.Series(TERMS), "keep") == read_terms(LINES.splitlines(True), "keep") == TERMS
    (tmp_path / "a.txt").write_text("1,2-dichloroethane\n")
    assert read_terms(tmp_path / "a.txt", "keep") == ["1,2-dichloroethane"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", b"HER2, PD-L1, tamoxifen", "several terms"),
        ("a.txt", LINES.encode("cp1252"), "UTF-8"),
        ("a.txt", b"# nothing yet\n", "no terms"),
        ("a.csv", b"drug,gene\ntamoxifen,HER2\n", "2 columns"),
        ("a.csv", b"term\n1,2-dichloroethane\n", "Quote it"),
        ("a.xlsx", b"PK\x03\x04\xff", "not plain text"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(vm.VocabMoveError, match=cause):
        read_terms(tmp_path / name, "tokens")


@pytest.mark.parametrize("given", ["tamoxifen", 5, [5], [""], [float("nan")], pd.DataFrame({"term": TERMS})])
def test_anything_else_is_refused_by_the_arguments_name(given):
    with pytest.raises(vm.VocabMoveError, match="keep"):
        read_terms(given, "keep")
