"""The class and the settings of a moved tokenizer, as transformers reads them."""

import numpy as np
import pytest
from native_tokenizers import CLASS_OF, CLASSES, PROBES, behaviour, native_tokenizer
from sample_texts import train_sentencepiece
from tiny_models import (
    NEW_TEXT,
    OLD_TEXT,
    fingerprint,
    load_model,
    new_tokenizer,
    read_json,
    read_tensors,
    save_checkpoint,
    save_model,
    write_json,
)

import vocabmove as vm
from vocabmove import models

pytestmark = pytest.mark.models
CAUSAL = "AutoModelForCausalLM"


def checkpoint(folder, name, **options):
    model_type = next(model_type for model_type, found in CLASS_OF.items() if found == name)
    return save_checkpoint(folder, style=native_tokenizer(name, **options), model_type=model_type)


def configure(folder, **changes):
    write_json(folder / "tokenizer_config.json", read_json(folder / "tokenizer_config.json") | changes)
    return folder


def auto_tokenizer(folder, **options):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, **options)


def assert_gives_its_ids(moved):
    tokenizer, texts = auto_tokenizer(moved), [*PROBES, NEW_TEXT]
    assert tokenizer(texts, add_special_tokens=False).input_ids == moved.vocabulary.encode_batch(texts)
    assert len(tokenizer) == len(moved.vocabulary)
    return tokenizer


@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize("name", CLASSES)
def test_a_class_stays_after_extend_and_trim_and_goes_where_it_would_give_other_ids(tmp_path, name):
    source = checkpoint(tmp_path / "source", name)
    old, before = vm.load(source), auto_tokenizer(source)
    edits = {
        "extend": vm.extend(old, [NEW_TEXT] * 3, add=5),
        "trim": vm.trim(old, ["the"], size=len(old) - 3),
    }
    for job, new in edits.items():
        moved = models.move_model(source, new, tmp_path / job, method="mean")
        assert type(assert_gives_its_ids(moved)) is type(before)
        assert not any("class" in note for note in moved.notes)

    folded = vm.Vocabulary(old.backend.spec | {"normalizer": {"type": "Nmt"}}, old.backend.settings)
    moved = models.move_model(source, folded, tmp_path / "folded", method="mean")
    after = assert_gives_its_ids(moved)
    assert any(f"`{name}Tokenizer` would not" in note for note in moved.notes)
    assert (after.padding_side, after.special_tokens_map) == (before.padding_side, before.special_tokens_map)


@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize("name", CLASSES)
def test_transformers_finds_added_terms_under_whichever_class_is_written(tmp_path, name):
    source = checkpoint(tmp_path / "source", name)
    new = vm.extend(source, tokens=["Croissant", "pâte feuilletée"])
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    text = "Croissant, the pâte feuilletée (Croissant) Croissants"
    ids = assert_gives_its_ids(moved).encode(text, add_special_tokens=False)
    assert ids == new.encode(text) and max(ids) >= len(vm.load(source))


def test_a_class_that_departs_from_its_own_file_stays_only_on_the_same_vocabulary(tmp_path):
    source = checkpoint(tmp_path / "source", "GPT2")
    spec = read_json(source / "tokenizer.json")
    splitters = [{"type": "Digits", "individual_digits": True}, spec["pre_tokenizer"]]
    write_json(
        source / "tokenizer.json", spec | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters}}
    )
    same = models.move_model(source, source, tmp_path / "same")
    assert behaviour(same.folder) == behaviour(source)
    assert same.vocabulary.tokenize("2024") == list("2024")
    new = vm.trim(source, ["  2024"], size=len(same.vocabulary) - 3)
    assert_gives_its_ids(models.move_model(source, new, tmp_path / "trimmed", method="mean"))


def test_llama_2s_older_pipeline_keeps_its_class_after_a_trim(tmp_path):
    source = checkpoint(tmp_path / "source", "Llama", chat=True)
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    older = {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}
    write_json(source / "tokenizer.json", read_json(source / "tokenizer.json") | older)
    new = vm.trim(source, [*PROBES, OLD_TEXT], size=len(vm.load(source)) - 1)
    assert behaviour(models.move_model(source, new, tmp_path / "moved", method="mean").folder) == behaviour(
        source
    )


def test_a_live_tokenizer_keeps_its_class_unless_its_pipeline_was_changed(tmp_path):
    from tokenizers import normalizers

    source = checkpoint(tmp_path / "source", "Roberta", chat=True)
    live = auto_tokenizer(source)
    assert behaviour(
        models.move_model(source, live, tmp_path / "same", tokenizer=live, method="mean").folder
    ) == behaviour(source)
    live.add_special_tokens({"extra_special_tokens": ["<tool>"]})
    live.backend_tokenizer.normalizer = normalizers.Lowercase()
    written = assert_gives_its_ids(models.move_model(source, live, tmp_path / "lower", method="mean"))
    assert written.tokenize("The") == written.tokenize("the")
    assert {"<tool>", "<|im_end|>"} <= set(written.all_special_tokens)


def test_a_sentencepiece_file_alone_moves_as_its_class_reads_it(tmp_path):
    from transformers import LlamaTokenizer

    (tmp_path / "pieces").mkdir()
    train_sentencepiece(tmp_path / "pieces" / "tokenizer.model", model_type="bpe", byte_fallback=True)
    source = save_checkpoint(tmp_path / "source", style=LlamaTokenizer.from_pretrained(tmp_path / "pieces"))
    (source / "tokenizer.json").unlink()
    (tmp_path / "pieces" / "tokenizer.model").rename(source / "tokenizer.model")
    configure(source, add_bos_token=True, pad_token="</s>")
    assert behaviour(models.move_model(source, source, tmp_path / "moved").folder) == behaviour(source)


def test_every_setting_is_carried(tmp_path):
    settings = {"truncation_side": "left", "response_template": {"fields": {}}, "house_style": 3}
    source = configure(
        checkpoint(tmp_path / "source", "GPT2", chat=True), image_token="<|im_end|>", **settings
    )
    for name, new in {"same": source, "other": new_tokenizer(tmp_path, "bert")}.items():
        written = auto_tokenizer(models.move_model(source, new, tmp_path / name, method="mean"))
        assert settings.items() <= written.init_kwargs.items() and written.image_token == "<|im_end|>"


def test_a_class_sets_the_options_of_the_files_steps(tmp_path):
    source = configure(checkpoint(tmp_path / "source", "Bert"), do_lower_case=True)
    assert read_json(source / "tokenizer.json")["normalizer"]["lowercase"] is False
    assert vm.load(source).tokenize("The Report") == auto_tokenizer(source).tokenize("The Report")
    assert vm.load(source).tokenize("The Report") == ["the", "report"]


def test_a_model_that_keeps_its_vocabulary_keeps_its_tokenizers_files(tmp_path):
    source = checkpoint(tmp_path / "source", "Gemma", chat=True)
    before, after = (
        fingerprint(source),
        fingerprint(models.move_model(source, source, tmp_path / "same").folder),
    )
    names = [name for name in before if "token" in name or "template" in name]
    assert len(names) == 4 and all(after[name] == before[name] for name in names)


def test_remote_code_is_never_run(tmp_path):
    source = save_checkpoint(tmp_path / "source", model_type="novel")
    configure(source, tokenizer_class="Novel", auto_map={"AutoTokenizer": [None, "novel.Novel"]})
    (source / "novel.py").write_text("raise SystemExit('this must never run')")
    from_file = vm.load(source)
    with pytest.raises(vm.VocabMoveError, match=r"custom code.*tokenizer="):
        models.move_model(source, from_file, tmp_path / "refused")
    with pytest.warns(vm.VocabMoveWarning, match="untested"):
        assert_gives_its_ids(models.move_model(source, from_file, tmp_path / "moved", tokenizer=from_file))


def test_a_rare_class_is_kept_where_it_holds_and_refused_where_no_file_can_say_what_it_does(tmp_path):
    source = configure(checkpoint(tmp_path / "source", "GPT2"), tokenizer_class="BlenderbotTokenizer")
    configure(source, **dict.fromkeys(["pad_token", "sep_token", "cls_token", "mask_token"], "<|endoftext|>"))
    assert behaviour(models.move_model(source, source, tmp_path / "same").folder) == behaviour(source)
    assert_gives_its_ids(
        models.move_model(source, new_tokenizer(tmp_path, "bert"), tmp_path / "other", method="mean")
    )

    (source / "tokenizer.json").unlink()
    (source / "vocab.txt").write_text("\n".join([*CLASSES["Bert"][1], *"これはペンです"]), encoding="utf-8")
    options = {"tokenizer_class": "BertJapaneseTokenizer", "subword_tokenizer_type": "character"}
    write_json(source / "tokenizer_config.json", options)
    with pytest.raises(vm.VocabMoveError, match="BertJapaneseTokenizer tokenizes by rules of its own"):
        vm.load(source)


@pytest.mark.parametrize("has_auto_map", [False, True])
def test_a_checkpoint_saved_from_a_moved_qwen2_gives_the_same_ids(tmp_path, has_auto_map):
    source, text = checkpoint(tmp_path / "source", "Qwen2"), "the year 2024"
    new = vm.fit([text] * 2, **({"scheme": "byte-bpe"} if has_auto_map else {"like": source, "size": 262}))
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    assert ("auto_map" in read_json(moved.folder / "tokenizer_config.json")) == has_auto_map
    assert_gives_its_ids(moved).save_pretrained(tmp_path / "checkpoint")
    (tmp_path / "checkpoint" / "config.json").write_bytes((moved.folder / "config.json").read_bytes())
    saved = auto_tokenizer(tmp_path / "checkpoint", trust_remote_code=not has_auto_map)
    assert saved.encode(text) == new.encode(text)


def test_rows_added_in_memory_are_kept_or_the_move_is_refused(tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}
    model, tokenizer = load_model(
        save_model(tmp_path / "source", "llama", CAUSAL, "chat", rope_parameters=rope), CAUSAL
    )
    tokenizer.add_tokens(["<query>"], special_tokens=True)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight.data[-1] = 3.0
    new = vm.trim(tokenizer, [OLD_TEXT], size=280)
    with pytest.raises(vm.VocabMoveError, match=r"resized.*tokenizer="):
        models.move_model(model, new, tmp_path / "moved", method="mean")
    moved = models.move_model(model, new, tmp_path / "moved", tokenizer=tokenizer, method="mean")
    assert np.all(read_tensors(moved.folder)["model.embed_tokens.weight"][new.ids["<query>"]] == 3.0)

    assert read_json(moved.folder / "config.json").keys() == read_json(tmp_path / "source/config.json").keys()
    assert load_model(moved.folder, CAUSAL)[0].config.rope_parameters == rope
