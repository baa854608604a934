"""What the user chose holds, or is named."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import (
    NEW_TEXT,
    TEMPLATE,
    new_tokenizer,
    read_json,
    read_tensors,
    save_checkpoint,
    write_json,
)
from tokenizers import Tokenizer

import vocabmove as vm
from vocabmove import models

TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"
OTHER_TEMPLATE = "{% for m in messages %}<|header|>{{ m.content }}<|eot|>{% endfor %}"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat") / "source"
    return save_checkpoint(folder, style="chat", tensors=lambda height: {HEAD: (height, 8)})


def edited(folder, target, specials=(), **changes):
    """A copy of a folder's tokenizer, as a user would leave it after adding tokens and setting attributes."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(specials))
    target.mkdir()
    tokenizer.save(str(target / "tokenizer.json"))
    write_json(target / "tokenizer_config.json", read_json(folder / "tokenizer_config.json") | changes)
    return vm.load(target)


def other_family(tmp_path, **changes):
    specials = ["<|header|>", "<|eot|>"]
    return edited(
        new_tokenizer(tmp_path, "gpt"), tmp_path / "other", specials, eos_token="<|eot|>", **changes
    )


def test_a_template_special_tokens_and_roles_set_on_the_models_own_tokenizer_hold(tmp_path, source):
    chosen = {
        "chat_template": OTHER_TEMPLATE,
        "eos_token": "<|eot|>",
        "pad_token": "<|endoftext|>",
        "padding_side": "right",
        "additional_special_tokens": ["<|header|>"],
    }
    new = edited(source, tmp_path / "new", ["<|header|>", "<|eot|>"], **chosen)
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    assert chosen.items() <= read_json(moved.folder / "tokenizer_config.json").items()
    generation, config = (read_json(moved.folder / f"{name}config.json") for name in ("generation_", ""))
    assert generation["eos_token_id"] == new.encode("<|eot|><|im_end|>")
    assert "suppress_tokens" not in generation
    assert [config["eos_token_id"], config["pad_token_id"]] == new.encode("<|eot|><|endoftext|>")
    before = read_tensors(source)[TABLE]
    np.testing.assert_array_equal(read_tensors(moved.folder)[TABLE][: len(before)], before)


def test_an_ordinary_token_that_becomes_the_end_keeps_its_row(tmp_path, source):
    new = edited(source, tmp_path / "new", eos_token="$")
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    np.testing.assert_array_equal(read_tensors(moved.folder)[TABLE], read_tensors(source)[TABLE])
    assert read_json(moved.folder / "generation_config.json")["eos_token_id"] == new.encode("$<|im_end|>")


def test_a_role_that_was_only_guessed_is_no_choice(tmp_path, source):
    bare = vm.load(Tokenizer.from_file(str(source / "tokenizer.json")))
    assert bare.tokens[bare.roles["eos"]] == "<|endoftext|>"
    moved = models.move_model(source, bare, tmp_path / "moved", method="mean")
    assert moved.vocabulary.tokens[moved.vocabulary.roles["eos"]] == "<|im_end|>"


def test_a_choice_that_cannot_hold_is_named(tmp_path, source):
    new = other_family(tmp_path, chat_template=OTHER_TEMPLATE)
    with pytest.warns(vm.VocabMoveWarning, match=r"chat template.*`<\|header\|>`.*overrides="):
        moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    assert moved.vocabulary.backend.settings["chat_template"] == TEMPLATE
    assert any("`eos_token` is the model's" in note for note in moved.notes)

    bert = save_checkpoint(tmp_path / "bert", style="bert", architectures=["BertModel"])
    with pytest.raises(vm.VocabMoveError, match=r"`cls_token` cannot become `\[NEW\]`.*rename="):
        models.move_model(
            bert,
            edited(bert, tmp_path / "cls", ["[NEW]"], cls_token="[NEW]"),
            tmp_path / "out",
            method="mean",
        )


@pytest.mark.parametrize("template", [None, OTHER_TEMPLATE])
@pytest.mark.parametrize("method", ["mean", "text-mean"])
def test_with_overrides_a_model_takes_exactly_anothers_vocabulary(tmp_path, source, method, template):
    old, new = vm.load(source), other_family(tmp_path, chat_template=template)
    overrides = {"<|header|>": ["<|im_start|>"], "<|eot|>": ["<|im_end|>"], "Ġbaker": ["Ġteam"]}
    vm.move(old, new, overrides=overrides).save(tmp_path / "move.json")
    moved = models.move_model(source, vm.load_move(tmp_path / "move.json"), tmp_path / "moved", method=method)

    assert moved.vocabulary.tokens == new.tokens
    before, after = read_tensors(source), read_tensors(moved.folder)
    for name in (TABLE, HEAD):
        for token, (chosen,) in overrides.items():
            np.testing.assert_array_equal(after[name][new.ids[token]], before[name][old.ids[chosen]])
    respelled = TEMPLATE.replace("<|im_start|>", "<|header|>").replace("<|im_end|>", "<|eot|>")
    assert read_json(moved.folder / "tokenizer_config.json")["chat_template"] == (template or respelled)
    assert read_json(moved.folder / "generation_config.json")["eos_token_id"] == new.ids["<|eot|>"]


def test_a_renamed_token_keeps_its_job(tmp_path, source):
    new = vm.extend(source, rename={"<|im_end|>": "<|eot|>"})
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    assert moved.vocabulary.tokens == new.tokens
    assert moved.vocabulary.backend.settings["chat_template"] == TEMPLATE.replace("<|im_end|>", "<|eot|>")


@settings(max_examples=6)
@given(
    names=st.lists(st.from_regex(r"<[a-z]{4,6}>", fullmatch=True), min_size=2, max_size=20, unique=True),
    method=st.sampled_from(["mean", "text-mean", "first-piece"]),
    seed=st.integers(0, 99),
)
def test_new_special_tokens_are_distinct_and_never_the_likeliest(
    tmp_path_factory, source, names, method, seed
):
    new = vm.extend(source, special=names, roles={"eos": names[0]})
    moved = models.move_model(source, new, tmp_path_factory.mktemp("moved"), [NEW_TEXT], method, seed=seed)
    tensors = read_tensors(moved.folder)
    for name in (TABLE, HEAD):
        assert len(np.unique(tensors[name].astype(np.float16), axis=0)) == len(new)
    logits = np.random.default_rng(seed).normal(size=(500, 8)) @ tensors[HEAD].T
    assert logits.argmax(axis=1).max() < len(new) - len(names)
    assert new.ids[names[0]] in read_json(moved.folder / "generation_config.json")["eos_token_id"]


def test_a_borrowed_tokenizers_template_does_not_replace_one_of_plain_text(tmp_path):
    source, own = save_checkpoint(tmp_path / "source"), "[INST] {{ messages[0].content }} [/INST]"
    write_json(
        source / "tokenizer_config.json", read_json(source / "tokenizer_config.json") | {"chat_template": own}
    )
    new = edited(
        new_tokenizer(tmp_path, "bert"), tmp_path / "new", chat_template="Q: {{ messages[0].content }}"
    )
    with pytest.warns(vm.VocabMoveWarning, match="Left out the new tokenizer's chat template"):
        moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    assert read_json(moved.folder / "tokenizer_config.json")["chat_template"] == own


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"spare": 1}, "adds `<query>`"),
        ({"spare": 5000}, "more than padding"),
        ({"spare": 16, "eos_token_id": 310}, "eos_token_id is one of them"),
    ],
)
def test_spare_rows_that_may_have_been_trained_need_the_users_word(tmp_path, options, reason):
    source = save_checkpoint(tmp_path / "source", **options)
    new, output = edited(source, tmp_path / "new", ["<query>"]), tmp_path / "moved"
    with pytest.raises(vm.VocabMoveError, match=f"{reason}.*tokenizer="):
        models.move_model(source, new, output, method="mean")
    assert not output.exists()
    spare = read_tensors(source)[TABLE][new.ids["<query>"]]
    for tokenizer in (new, source):
        models.move_model(source, new, output, method="mean", tokenizer=tokenizer, overwrite=True)
        assert np.array_equal(read_tensors(output)[TABLE][new.ids["<query>"]], spare) == (tokenizer is new)


def test_padding_rows_stay_suppressed_on_the_same_vocabulary(tmp_path, source):
    padded = models.move_model(source, source, tmp_path / "padded", pad_to_multiple_of=64)
    again = models.move_model(padded, padded, tmp_path / "again")
    suppressed = read_json(again.folder / "generation_config.json")["suppress_tokens"]
    assert suppressed == list(range(len(again.vocabulary), 320))
