import datetime

import openpyxl
import pytest

import vocabmove as vm
from vocabmove.corpus.term_lists import read_terms

TYPED = {
    "NA": "NA",
    "null": "null",
    "007": "007",
    5: "5",
    2.5: "2.5",
    10**12: "1000000000000",
    "Zürich": "Zürich",
}


def save(path, *sheets, formats=()):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    for cell, number_format in formats:
        sheet[cell].number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize("above", [[], [["Glossary"], []]])
@pytest.mark.parametrize("left", [[], [None], [datetime.date(2024, 3, 1)]])
def test_cells_give_what_was_typed(tmp_path, above, left):
    def rows(heading):
        return [*above, [*(cell and "Added" for cell in left), heading], *([*left, cell] for cell in TYPED)]

    assert read_terms(save(tmp_path / "a.xlsx", rows("Medical term")), "tokens") == list(TYPED.values())
    assert list(vm.read_corpus(save(tmp_path / "a.xlsx", rows("Text")))) == list(TYPED.values())


@pytest.mark.parametrize(
    ("value", "number_format"),
    [
        (datetime.date(2024, 9, 2), "d-mmm"),
        (0.5, "0%"),
        (7, "000"),
        (2.31e19, "General"),
        ("#NAME?", "General"),
        ("=UPPER(A2)", "General"),  # which no spreadsheet has calculated
    ],
)
def test_a_cell_that_the_spreadsheet_converted_is_refused(tmp_path, value, number_format):
    path = save(tmp_path / "a.xlsx", [["term"], ["HER2"], [value]], formats=[("A3", number_format)])
    with pytest.raises(vm.VocabMoveError, match=r"row 3 holds.*Format the column as text"):
        read_terms(path, "tokens")


def test_the_sheet_is_the_one_that_has_the_column(tmp_path):
    notes, drugs, genes = (
        [["About this list"]],
        [["term", "drug"], ["a", "b"]],
        [["term", "gene"], ["c", "d"]],
    )
    assert read_terms(save(tmp_path / "a.xlsx", notes, drugs), "tokens") == ["a"]
    path = save(tmp_path / "a.xlsx", drugs, genes)
    with pytest.raises(vm.VocabMoveError, match="has the sheets"):
        read_terms(path, "tokens")
    assert read_terms(path, "tokens", column="gene") == ["d"]


def test_a_workbook_without_texts_is_left_out_of_a_folder(tmp_path):
    (tmp_path / "a.txt").write_text("prose")
    save(tmp_path / "budget.xlsx", [["in", "out"], [1, 2]])
    with pytest.warns(vm.VocabMoveWarning, match=r"budget\.xlsx"):
        assert list(vm.read_corpus(tmp_path)) == ["prose"]
