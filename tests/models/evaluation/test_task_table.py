"""A task gives the same examples however it was saved, or an error that says what to do."""

import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vocabmove as vm
from vocabmove import models

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'Is "rye", a grain?'}]
CLEAN = [
    {"prompt": "Bread is; mostly", "answer": "flour", "choices": ["flour", "crème", "sand"]},
    {"prompt": CHAT, "answer": "no", "choices": ["yes", "no"]},
    {"prompt": "Two\nand two", "answer": "4", "choices": []},
]


def read(task, **options):
    return models.read_task(task, **options).to_dict("records")


def test_every_form_gives_the_same_examples(tmp_path):
    frame = pd.DataFrame(CLEAN).set_axis(["Question", "gold", "options"], axis=1).assign(gold=[0, 1, 4])
    as_json = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)
    frame.to_csv(tmp_path / "python.csv")
    as_json.to_csv(tmp_path / "json.csv", index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    as_json.to_excel(tmp_path / "sheet.xlsx", index=False)
    as_json.to_parquet(tmp_path / "table.parquet")
    frame.to_json(tmp_path / "lines.jsonl", orient="records", lines=True)
    frame.to_json(tmp_path / "columns.json")
    rows = [tuple(each.values()) for each in CLEAN]
    for task in [CLEAN, rows, frame, frame.assign(gold=["A", "(b)", 4.0]), *tmp_path.iterdir()]:
        assert read(task) == CLEAN, task
    assert read(models.read_task(frame)) == CLEAN


def test_the_layouts_of_well_known_data_sets():
    expected = [{"prompt": "Q", "answer": "y", "choices": ["x", "y"]}]
    assert (
        read([{"question": "Q", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"}])
        == expected
    )
    assert read([{"question": "Q", "A": "x", "B": "y", "C": None, "answer": "B"}]) == expected
    (chat,) = read([{"messages": [*CHAT, {"role": "assistant", "content": "yes"}]}])
    assert (chat["prompt"], chat["answer"]) == (CHAT, "yes")


def test_other_columns_and_encodings_can_be_named(tmp_path):
    (path := tmp_path / "task.csv").write_text("Frage,Lösung\nWas backt er,Brot\n", encoding="cp1252")
    with pytest.raises(vm.VocabMoveError, match=r"encoding= goes to models\.read_task"):
        read(path)
    with pytest.raises(vm.VocabMoveError, match=r"'Frage', 'Lösung'.*read_task\(task, prompt="):
        read(path, encoding="cp1252")
    assert read(path, prompt="frage", answer="Lösung", encoding="cp1252")[0]["answer"] == "Brot"


def test_a_number_among_numbers_is_read_as_the_whole_task_allows():
    assert read([("Q", 1, [1, 2, 3]), ("Q", 3, [1, 2, 3])])[0]["answer"] == "1"
    assert read([("Q", 1, [1, 2, 3]), ("Q", 0, [1, 2, 3])])[0]["answer"] == "2"
    assert read([("Q", "1", [1, 2, 3])])[0]["answer"] == "1"


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ([], "no examples"),
        ("missing.csv", "not a file"),
        (CLEAN[0], "must be a list of examples"),
        (["Q"], "Example 0 must have a prompt and an answer"),
        ([("Q", "a"), ("Q", float("nan"))], "Example 1 has an empty answer"),
        ([("Q", 1), ("Total", 1)], "spreadsheet's total"),
        ([("Q", ["a", "b"])], "one text or number"),
        ([("Q\ud800", "a")], "one text or number"),
        ([("Q", 1, [1, 2, 3])], "may be a text or an index"),
        ([("Q", 1, ["x", "y"]), ("Q", 2, ["x", "y"])], "Example 1.*index from 0"),
        ([("Q", "x", "x|y")], "must be a JSON list"),
        ([("Q", "xy", "['x' 'y']")], "two or more"),
        ([('[{"role": "user", ', "a")], "the chat must be a JSON list"),
        ([([{"from": "human"}], "a")], "list of messages"),
        ([{"instruction": "Q", "input": "R", "output": "a"}], "may each hold the prompt"),
        ([{"question": "Q", "context": "R", "answer": "a"}], "may each hold the prompt"),
        ([{"prompt": "Q", "Antwort": "a"}], "needs its prompts and their answers"),
    ],
)
def test_what_is_unclear_is_refused(task, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        read(task)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.text("xy ,;\"'\t|é", min_size=1).filter(str.strip), min_size=3, max_size=3), min_size=1
    )
)
def test_a_csv_file_reads_as_its_rows(tmp_path_factory, rows):
    task = [{"prompt": prompt, "answer": 1, "choices": json.dumps(choices)} for prompt, *choices in rows]
    pd.DataFrame(task).to_csv(path := tmp_path_factory.mktemp("task") / "task.csv", index=False)
    assert [(each["prompt"], each["answer"]) for each in read(path)] == [
        (row[0], row[2].strip()) for row in rows
    ]
