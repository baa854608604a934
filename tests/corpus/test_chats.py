"""Records that nest their text. No case here may warn, unless it says so."""

import io
import json

import pandas as pd
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vocabmove as vm

pytestmark = pytest.mark.filterwarnings("error::vocabmove.VocabMoveWarning")

CHATS = [["Why knead the dough?", "It builds gluten, which traps gas."], ["How hot?", "Very", "Thank you!"]]
SAID = [text for chat in CHATS for text in chat]


def turns(chat, speaker="role", speech="content"):
    return [{speaker: ["user", "assistant"][at % 2], speech: text} for at, text in enumerate(chat)]


def parts(chat):
    return turns([[{"type": "image", "url": "a.png"}, {"type": "text", "text": text}] for text in chat])


LAYOUTS = {
    "messages": lambda chat: {"prompt_id": f"{len(chat)}af" * 21, "messages": turns(chat)},
    "only messages": lambda chat: {"messages": turns(chat)},
    "beside a prompt": lambda chat: {"prompt": chat[0], "messages": turns(chat)},
    "sharegpt": lambda chat: {"system": "Be kind.", "conversations": turns(chat, "from", "value")},
    "another name": lambda chat: {"source": "our own shop", "log": turns(chat, "speaker", "text")},
    "parts": lambda chat: {"messages": parts(chat)},
    "gemini": lambda chat: {"contents": turns([[{"text": text}] for text in chat], speech="parts")},
    "strings": lambda chat: {"topic": "Baking bread", "dialog": chat},
    "pairs": lambda chat: {"id": "a", "history": [chat[:2], chat[2:]]},
    "deeper": lambda chat: {"request": {"model": "m", "messages": turns(chat)}},
    "as a string": lambda chat: {"id": 1, "messages": json.dumps(turns(chat))},
}


def save(folder, suffix, records):
    path = folder / f"data.{suffix}"
    if suffix == "jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif suffix == "json":
        path.write_text(json.dumps(records, indent=1))
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif suffix == "feather":
        pyarrow.feather.write_feather(pyarrow.Table.from_pylist(records), path, chunksize=1)
    else:
        pd.DataFrame(records).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    return lambda records, suffix="jsonl", **options: vm.read_corpus(save(folder, suffix, records), **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chat_gives_what_was_said(read, layout):
    for suffix in ("jsonl", "json", "parquet", "feather"):
        assert list(read([LAYOUTS[layout](chat) for chat in CHATS], suffix)) == SAID


def test_chats_in_a_csv_file_as_bare_lists_and_alone(read):
    assert list(read([{"id": 1, "messages": turns(chat)} for chat in CHATS], "csv")) == SAID
    assert list(read([turns(chat) for chat in CHATS])) == list(read(CHATS, "json")) == SAID
    for column in (None, "conversations"):
        assert list(read(LAYOUTS["sharegpt"](CHATS[0]), "json", column=column)) == CHATS[0]


def test_a_chat_of_pairs_gives_both_sides(read):
    pair = {"asked": SAID[0], "answered": SAID[1], "stars": 5}
    assert list(read([{"source": "our own shop", "conversation": [pair] * 2}])) == SAID[:2] * 2


def test_a_chat_may_mix_strings_parts_and_tool_calls(read):
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "oven"}]}
    assert list(read([{"messages": [*turns(CHATS[0]), call]}, {"messages": parts(CHATS[1])}])) == SAID


@settings(max_examples=40)
@given(st.lists(st.lists(st.text("a é\n[{", max_size=5).map("x".__add__), min_size=1), min_size=1))
def test_any_chats_come_back(read, chats):
    records = [{"id": "a1", "messages": turns(chat)} for chat in chats]
    assert list(read(records)) == [text for chat in chats for text in chat]


def test_a_corpus_shows_its_column_and_takes_any_name_for_it(read):
    records = [LAYOUTS["messages"](chat) for chat in CHATS]
    corpus = read(records, "parquet")
    assert "data.parquet; column 'messages.content', not 'prompt_id', 'messages.role'>" in repr(corpus)
    assert corpus.text_columns == {corpus.files[0]: ("messages.content",)}
    for column in ("messages", "Messages.Content", "content"):
        assert list(read(records, "parquet", column=column)) == SAID


def test_squad_gives_its_passages(read):
    questions = [{"id": "1", "question": "Why so?", "answers": [{"text": "for gas", "answer_start": 3}]}]
    passages = [{"context": text, "qas": questions} for text in CHATS[0]]
    squad = {"version": "1.1", "data": [{"title": "Bread and butter", "paragraphs": passages}]}
    assert list(read(squad, "json")) == CHATS[0]
    assert list(read(squad, "json", column="question")) == ["Why so?"] * 2


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_list_of_words_is_one_text_and_a_list_of_ids_is_none(read, suffix):
    tagged = [{"lang": "en", "tokens": text.split(), "tags": ["O", "B-FOOD"]} for text in SAID]
    assert list(read(tagged, suffix)) == SAID
    with pytest.raises(vm.VocabMoveError, match="Say which holds the text"):
        read([{"lang": "en", "tokens": [5, 7]}] * 3, suffix)


def test_short_lists_do_not_compete_with_the_text(read):
    record = {"review": SAID[1], "authors": ["A Baker"], "tags": ["a", "b"]}
    assert list(read([record] * 2)) == [SAID[1]] * 2 and list(read(record, "json")) == [SAID[1]]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_several_columns_are_read_only_when_listed(read, suffix):
    records = [{"instruction": chat[0], "output": " ".join(chat[1:])} for chat in CHATS]
    with pytest.raises(vm.VocabMoveError, match="column='output', or list several"):
        read(records, suffix)
    both = [text for record in records for text in record.values()]
    assert list(read(records, suffix, column=["instruction", "output"])) == both


def test_two_chats_in_a_record_are_not_chosen_between(read):
    with pytest.raises(vm.VocabMoveError, match=r"'chosen\.content'.*'rejected\.content'"):
        read([{"chosen": turns(CHATS[0]), "rejected": turns(CHATS[1])}])


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_a_guess_that_loses_text_is_a_warning(read, suffix):
    records = [{"text": "A title", "article": text} for text in SAID]
    with pytest.warns(vm.VocabMoveWarning, match="most of the text is in others, such as 'article'"):
        read(records, suffix)
    assert list(read(records, suffix, column="text")) == ["A title"] * 5
    with pytest.warns(vm.VocabMoveWarning, match="1 record.* without 'text'"):
        list(read([{"text": SAID[1], "note": None}, {"text": None, "note": "Only a note"}], suffix))


def test_a_folder_that_datasets_saved(tmp_path):
    table = pyarrow.Table.from_pylist([LAYOUTS["messages"](chat) for chat in CHATS])
    sink = io.BytesIO()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    (tmp_path / "train").mkdir()
    for name in ("data-00000-of-00001.arrow", "cache-0a1b.arrow"):
        (tmp_path / "train" / name).write_bytes(sink.getvalue())
    for name in ("dataset_dict.json", "train/state.json", "train/dataset_info.json"):
        (tmp_path / name).write_text('{"description": "Not the text"}')
    assert list(vm.read_corpus(tmp_path)) == SAID
