import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vocabmove as vm
from vocabmove.corpus.term_lists import read_terms

TERMS = ["PD-L1", "Zürich", "heart attack", "NA"]
LINES = "\n".join(TERMS) + "\n"


def table(header, row):
    return "\n".join([header, *map(row.format, TERMS)]).encode()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", LINES.encode()),
        ("a.txt", LINES.replace("\n", " \r\n\r\n").encode("utf-8-sig")),
        ("a.txt", f"# my terms\n{LINES}PD-L1".encode("utf-16")),
        ("a.txt", LINES.replace("\n", "\t12\r").encode()),
        ("a.csv", f"Term\n{LINES}".encode()),
        ("a.csv", ("drug,uses\n" + LINES.replace("\n", ",3\n")).encode()),
        ("a.csv", ("sep=;\nMy list;\n;\nnote;term\n" + "".join(f'a, b;"{t}"\n' for t in TERMS)).encode()),
        ("a.csv", b'```csv\nA,B\nterm,n\nPD-L1,1\nZ\xc3\xbcrich,1\n"heart\nattack",1\nNA,1\nTotal,4\n```'),
        ("a.csv", f"Medical term\n{LINES}".encode()),
        ("a.csv", f"Oncology glossary\n\nterm\n{LINES}".encode()),
        ("a.csv", table("Name,Term", "Ada,{}")),
        ("a.csv", table("text,keyword", "We saw {0} today,{0}")),
        ("a.csv", table("Vocabulary,\nid,term", "7,{}")),
        ("a.csv", table("term,2023,2024", "{},1,2")),
        ("a.csv", table("word,2023", "{},1")),
        ("a.csv", table("name,uses", "{},1")),
        ("a.txt", table("term;count", "{};3")),
        ("a.txt", table("Name,Term", "Ada,{}")),
        ("a.txt", table("", "\u200b{}\xa0").replace(b" ", "\xa0".encode())),
        ("a.jsonl", table("", '{{"name": "Ada", "term": "{}"}}')),
        ("a.txt", table("", '{{"term": "{}"}}')),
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
        ("a.csv", b"drug,gene\ntamoxifen,HER2\n", "column="),
        ("a.csv", b"Name,Drug\nAda,tamoxifen\n", "2 columns.*column="),
        ("a.csv", b"Source term,Target term\nheart,coeur\n", "2 columns.*column="),
        ("a.csv", b"2,4-D\n1,3-butadiene\n", "part of a term"),
        ("a.csv", b"Glossary 2024\n\nDrug\ntamoxifen\n", "header or data"),
        ("a.csv", b"HER2\ntamoxifen\n\nword\naspirin\n", "header or data"),
        ("a.csv", b"drug,2023\ntamoxifen,5\n", "header or data"),
        ("a.json", b'{"a": 0, "term": 1}', "column="),
        ("a.csv", b"long term\nshort term\n", "header or data"),
        ("a.json", b'{"HER2": "A receptor", "PD-L1": "A ligand"}', "column="),
        ("a.csv", b"term\n1,2-dichloroethane\n", "Quote it"),
        ("a.xlsx", b"PK\x03\x04\xff", "damaged"),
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


@pytest.mark.parametrize(("name", "heading"), [("a.csv", "Drug"), ("a.csv", "begriff"), ("a.csv", "ICD10")])
def test_a_first_line_that_may_be_a_heading_is_settled_by_column(name, heading, tmp_path):
    (tmp_path / name).write_text(f"{heading}\n{LINES}")
    with pytest.raises(vm.VocabMoveError, match=f"column='{heading}'.*column=1"):
        read_terms(tmp_path / name, "tokens")
    assert read_terms(tmp_path / name, "tokens", column=heading) == TERMS
    assert read_terms(tmp_path / name, "tokens", column=1) == [heading, *TERMS]


@pytest.mark.parametrize(("name", "header", "row"), [("a.txt", "", "{}"), ("a.csv", "Name;Term", "Zoë;{}")])
def test_a_list_from_windows_is_read_once_its_encoding_is_named(name, header, row, tmp_path):
    (tmp_path / name).write_bytes(table(header, row).decode().encode("cp1252"))
    with pytest.raises(vm.VocabMoveError, match='encoding="cp1252"'):
        read_terms(tmp_path / name, "tokens")
    assert read_terms(tmp_path / name, "tokens", encoding="cp1252") == TERMS


def test_commas_between_digits_stay_in_a_text_file(tmp_path):
    terms = ["2,4-D", "1,3-butadiene", "1,2-dichloroethane"]
    (tmp_path / "a.txt").write_text("\n".join(terms))
    assert read_terms(tmp_path / "a.txt", "tokens") == terms


def test_a_text_file_is_its_lines_unless_column_names_a_heading(tmp_path):
    (tmp_path / "a.txt").write_text(f"search term\n{LINES}")
    assert read_terms(tmp_path / "a.txt", "tokens") == ["search term", *TERMS]
    assert read_terms(tmp_path / "a.txt", "tokens", column="Search term") == TERMS


def test_a_list_takes_no_column():
    with pytest.raises(vm.VocabMoveError, match="apply to a file"):
        read_terms(TERMS, "tokens", column="term")


@given(
    st.lists(st.text('a1é,;|"-', max_size=5).map("x".__add__), min_size=1, max_size=6, unique=True),
    st.sampled_from(",;\t|"),
    st.permutations(["Name", "Term", "uses"]),
    st.booleans(),
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, terms, delimiter, names, has_title):
    path = tmp_path_factory.getbasetemp() / "terms.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write("Our terms\n\n" * has_title)
        writer = csv.DictWriter(file, names, delimiter=delimiter)
        writer.writeheader()
        writer.writerows({"Name": "Ada", "Term": term, "uses": 3} for term in terms)
    assert read_terms(path, "tokens") == terms
