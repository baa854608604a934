import numpy as np
import pytest
from tiny_models import new_tokenizer, save_model

import vocabmove as vm
from vocabmove import models


@pytest.fixture
def chat(tmp_path):
    return vm.load(new_tokenizer(tmp_path, "chat"))


@pytest.mark.parametrize("style", ["chat", "bert", "t5"])
def test_a_special_token_is_matched_anywhere_and_survives_saving(style, tmp_path):
    old = vm.load(new_tokenizer(tmp_path, style))
    new = vm.extend(old, special={"<|tool|>": ["the", "dough"], "<|ünï|>": []})
    assert new.tokens == (*old.tokens, "<|tool|>", "<|ünï|>") and new.roles == old.roles
    assert len(old) in new.encode("the<|tool|>dough") and new.decode([len(old) + 1]) == "<|ünï|>"
    new.save(tmp_path / "saved")
    moved = vm.move(old, tmp_path / "saved")
    assert "the" in old.decode(moved.sources[-2]) and "dough" in old.decode(moved.sources[-2])
    assert (moved.routes[-1], moved.overridden) == ("nothing", {len(old)})
    moved.save(tmp_path / "move.json")
    assert vm.load_move(tmp_path / "move.json") == moved


def test_a_role_changes_hands_and_no_row_does(chat):
    new = vm.extend(chat, roles={"eos": "<|endoftext|>", "pad": "<|pad|>"})
    assert (new.roles["eos"], new.roles["pad"]) == (chat.ids["<|endoftext|>"], len(chat))
    assert vm.move(chat, new).sources == (*((id,) for id in range(len(chat))), ())


@pytest.mark.parametrize(
    ("style", "slot"), [("t5", "<extra_id_1>"), ("bert", "[SEP]"), ("chat", "<|im_end|>")]
)
def test_a_renamed_slot_keeps_its_id_and_row(style, slot, tmp_path):
    old = vm.load(new_tokenizer(tmp_path, style))
    vm.extend(old, rename={slot: "<|mine|>"}).save(tmp_path / "saved")
    new = vm.load(tmp_path / "saved")
    assert new.tokens == tuple("<|mine|>" if token == slot else token for token in old.tokens)
    assert new.encode("<|mine|>") == [old.ids[slot]] and new.roles == old.roles
    assert slot not in new.backend.settings.get("chat_template", "")
    assert vm.move(old, new).apply(np.arange(len(old))).tolist() == list(range(len(old)))


def test_berts_unused_rows_are_slots_too(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[unused1]\na\n")
    new = vm.extend(tmp_path, rename={"[unused1]": "[DRUG]"})
    assert new.encode("a [DRUG]") == [2, 1] and vm.move(tmp_path, new).sources[1] == (1,)


def test_a_special_token_that_is_there_already_is_reported(chat):
    with pytest.warns(vm.VocabMoveWarning, match="not added again"):
        assert vm.extend(chat, special=["<|im_end|>"]).tokens == chat.tokens


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rename": {"a": "<x>"}}, "not a reserved slot"),
        ({"rename": {"<nowhere>": "<x>"}}, "lacks"),
        ({"rename": {"<|im_end|>": "<|im_start|>"}}, "another token"),
        ({"rename": ["<x>"]}, "rename maps"),
        ({"roles": {"end": "<x>"}}, "eos"),
        ({"special": {"<x>": 5}}, "special maps"),
        ({"special": {"<|im_end|>": "a"}}, "has an embedding already"),
        ({"special": "<x>"}, "not a file"),
        ({"special": [" "]}, "blank"),
    ],
)
def test_bad_special_tokens_are_refused_with_the_cause(options, cause, chat):
    with pytest.raises(vm.VocabMoveError, match=cause):
        vm.extend(chat, **options)


@pytest.mark.models
def test_a_moved_model_has_the_rows_and_stops_on_the_new_end_token(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    source, output = tmp_path / "source", tmp_path / "output"
    save_model(source, "llama", "AutoModelForCausalLM", "chat")
    old = vm.load(source)
    special = {"<think>": [], "</think>": [], "<|tool|>": ["<|im_start|>"]}
    options = {"roles": {"eos": "<|done|>"}, "rename": {"<|endoftext|>": "<|doc|>"}}
    new = vm.extend(old, tokens=["Zürich", "PD-L1"], special=special, **options)
    models.move_model(source, new, output, method="mean")

    tokenizer, model = AutoTokenizer.from_pretrained(output), AutoModelForCausalLM.from_pretrained(output)
    text = "<think>the PD-L1 (Zürich)</think><|doc|><|done|>"
    assert tokenizer.encode(text) == new.encode(text) and tokenizer.decode(new.encode(text)) == text
    assert tokenizer.eos_token == "<|done|>" and {*special, "<|doc|>"} <= set(tokenizer.all_special_tokens)
    before = AutoModelForCausalLM.from_pretrained(source).get_input_embeddings().weight
    rows = model.get_input_embeddings().weight
    assert torch.equal(rows[: len(old)], before)
    assert torch.equal(rows[new.ids["<|tool|>"]], before[old.ids["<|im_start|>"]])
    unnamed = [new.ids[name] for name in ("<think>", "</think>", "<|done|>")]
    for table in (rows, model.get_output_embeddings().weight):
        assert len(torch.unique(table[unnamed], dim=0)) == 3

    prompt = torch.tensor([new.encode("the")])
    written = model.generate(prompt, max_new_tokens=5, sequence_bias=[[[new.ids["<|done|>"]], 100.0]])
    assert written[0, prompt.shape[1] :].tolist() == [new.ids["<|done|>"]]
