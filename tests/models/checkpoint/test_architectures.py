"""Tiny random models of real architectures, moved and then loaded with plain transformers."""

import copy
import warnings

import numpy as np
import pytest
from native_tokenizers import CLASS_OF, WITH_NO_CLASS, behaviour, native_tokenizer, other_layouts
from safetensors.numpy import save_file
from tiny_models import (
    NEW_TEXT,
    OLD_TEXT,
    PLAIN_TYPES,
    load_model,
    new_tokenizer,
    read_json,
    read_tensors,
    save_model,
    shuffled_tokenizer,
    usual,
    write_json,
)

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.plan import plan_folder
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.checkpoint.write import write_folder

pytestmark = pytest.mark.models

CAUSAL, MASKED, SEQ2SEQ = "AutoModelForCausalLM", "AutoModelForMaskedLM", "AutoModelForSeq2SeqLM"
CLASSIFIER = "AutoModelForSequenceClassification"
ONE_OF_EACH_CLASS = {name: model_type for model_type, name in reversed(CLASS_OF.items())}.values()
TEXTS = [OLD_TEXT, "the team was late"]


def outputs(folder, auto, texts=TEXTS):
    """A padded batch's logits by token, whatever the tokens' ids, and greedy text, in it and alone."""
    import torch

    model, tokenizer = load_model(folder, auto)
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**batch, **({"labels": batch["input_ids"]} if auto == SEQ2SEQ else {})).logits
        prompts = [batch, tokenizer(texts[-1], return_tensors="pt")] if model.can_generate() else []
        generated = [
            ids for prompt in prompts for ids in model.generate(**prompt, max_new_tokens=3, do_sample=False)
        ]
    if auto != CLASSIFIER:
        logits = logits[batch["attention_mask"].bool()][
            :, [id for _, id in sorted(tokenizer.get_vocab().items())]
        ]
    return logits.numpy(), list(map(tokenizer.convert_ids_to_tokens, generated))


def assert_same_outputs(source, moved, auto):
    """`source` is a folder, or its outputs."""
    before, wrote_before = source if isinstance(source, tuple) else outputs(source, auto)
    after, wrote_after = outputs(moved, auto)
    np.testing.assert_allclose(after, before, atol=1e-5)
    assert wrote_after == wrote_before


def plain_qwen2(folder):
    """Make AutoTokenizer read a test's own tokenizer as written, so that the original is a fair oracle."""
    settings = read_json(folder / "tokenizer_config.json")
    write_json(
        folder / "tokenizer_config.json", settings | {"auto_map": {"AutoTokenizer": [None, "absent.Class"]}}
    )


@pytest.mark.filterwarnings("ignore:The model's padding id must stay")
@pytest.mark.parametrize("model_type", PLAIN_TYPES)
def test_no_output_changes_on_its_own_vocabulary_or_shuffled_or_untied(tmp_path, model_type):
    auto, style = usual(model_type)
    if model_type in CLASS_OF:
        style = native_tokenizer(CLASS_OF[model_type], chat=auto == CAUSAL)
    source = save_model(tmp_path / "source", model_type, auto, style, tie_word_embeddings=True)
    if model_type in ("bloom", "gpt2"):  # their published files were saved from the model's body alone
        tensors = {name.removeprefix("transformer."): values for name, values in read_tensors(source).items()}
        save_file(tensors, source / "model.safetensors", metadata={"format": "pt"})
    layouts = other_layouts(source) if model_type in ONE_OF_EACH_CLASS else ()
    for layout in (*layouts, source):
        new = vm.load(layout)
        if layout.name != "unsaid" or model_type not in WITH_NO_CLASS.split():  # whose roles are only guessed
            # With one more setting, its files are written anew and not copied.
            new = vm.Vocabulary(new.backend.spec, new.backend.settings | {"mark": 1})
        same = models.move_model(layout, new, tmp_path / f"{layout.name}-moved")
        assert behaviour(same.folder) == behaviour(layout), layout.name
    expected = outputs(source, auto)
    assert_same_outputs(expected, same.folder, auto)

    new = shuffled_tokenizer(source, tmp_path / "new")
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    assert_same_outputs(expected, moved.folder, auto)

    opened = open_checkpoint(moved)
    must_stay_tied = auto == SEQ2SEQ or model_type.startswith(("cohere", "gemma"))
    assert opened.tied and opened.can_untie != must_stay_tied
    if opened.can_untie:
        old = opened.embeddings()
        untied = Embeddings(old.input, -old.input, None if old.bias is None else -old.bias)
        write_folder(plan_folder(opened), untied, tmp_path / "untied", record={})
        np.testing.assert_allclose(outputs(tmp_path / "untied", auto)[0], -expected[0], atol=1e-5)


@pytest.mark.parametrize("model_type", ["bart", "bert", "gpt2", "llama", "roberta"])
def test_a_classifier_gives_the_same_classes(tmp_path, model_type):
    source = save_model(tmp_path / "source", model_type, CLASSIFIER, usual(model_type)[1])
    moved = models.move_model(
        source, shuffled_tokenizer(source, tmp_path / "new"), tmp_path / "moved", method="mean"
    )
    assert_same_outputs(source, moved.folder, CLASSIFIER)


@pytest.mark.parametrize("model_type", ["bert", "gemma", "gpt_neox", "llama", "phi", "roberta"])
def test_an_untied_head_moves_with_its_bias(tmp_path, model_type):
    auto, style = usual(model_type)
    source = save_model(tmp_path / "source", model_type, auto, style, tie_word_embeddings=False)
    moved = models.move_model(
        source, shuffled_tokenizer(source, tmp_path / "new"), tmp_path / "moved", method="mean"
    )
    assert_same_outputs(source, moved.folder, auto)


@pytest.mark.filterwarnings("ignore:The model's padding id must stay")
@pytest.mark.parametrize("style", ["gpt", "bert", "t5"])
@pytest.mark.parametrize("model_type", ["bert", "gemma", "llama", "mpnet", "qwen2", "roberta", "t5"])
def test_another_family_of_tokenizer_gives_the_same_states_for_words_that_both_have(
    tmp_path, model_type, style
):
    import torch

    auto, own_style = usual(model_type)
    source = save_model(tmp_path / "source", model_type, auto, own_style)
    if model_type == "qwen2":
        plain_qwen2(source)
    new = vm.load(new_tokenizer(tmp_path, style, OLD_TEXT + " " + NEW_TEXT))
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    states = []
    for folder in (source, moved.folder):
        model, tokenizer = load_model(folder, auto)
        batch = tokenizer([" report was late again", " team read"], padding=True, return_tensors="pt")
        with torch.no_grad():
            body = model.encoder if auto == SEQ2SEQ else model.base_model
            states.append(body(**batch).last_hidden_state.numpy())
    np.testing.assert_allclose(states[1], states[0], atol=1e-5)

    text = "The baker's 1234 croissants,\n  cafe\u0301!"
    assert len(tokenizer) == len(moved.vocabulary) == model.config.vocab_size
    assert tokenizer.encode(text, add_special_tokens=False) == moved.vocabulary.encode(text)
    assert tokenizer.pad_token_id == model.config.pad_token_id
    assert (moved.vocabulary.tokens[: len(new)] == new.tokens) == (model_type != "mpnet")


@pytest.mark.parametrize("model_type", ["bert", "gpt_neox", "t5"])
def test_the_same_vocabulary_changes_no_logit_even_of_a_padding_row(tmp_path, model_type):
    source = save_model(tmp_path / "source", model_type, *usual(model_type), spare=5)
    moved = models.move_model(source, source, tmp_path / "moved")
    before, after = read_tensors(source), read_tensors(moved.folder)
    assert before.keys() == after.keys() and all(
        before[name].tobytes() == after[name].tobytes() for name in before
    )
    assert_same_outputs(source, moved.folder, usual(model_type)[0])


@pytest.mark.parametrize("model_type", ["bart", "bert", "gpt_neox", "llama"])
def test_padding_rows_take_no_probability(tmp_path, model_type):
    import torch

    auto, style = usual(model_type)
    source = save_model(tmp_path / "source", model_type, auto, style)
    moved = models.move_model(
        source, new_tokenizer(tmp_path, style), tmp_path / "moved", pad_to_multiple_of=128, method="mean"
    )
    model, tokenizer = load_model(moved.folder, auto)
    size = len(tokenizer)
    with torch.no_grad():
        logits = model(**tokenizer(NEW_TEXT, return_tensors="pt")).logits
    assert logits.shape[-1] % 128 == 0 and size < logits.shape[-1] < size + 128
    assert (logits[..., size:].amax(-1) <= logits[..., :size].mean(-1) + 1e-4).all()
    if model.can_generate():  # a random model is nearly uniform, so sampling would soon find such a row
        prompt = tokenizer("the", return_tensors="pt")
        sampled = model.generate(**prompt, do_sample=True, top_k=0, max_new_tokens=5, num_return_sequences=40)
        assert sampled.max() < size


@pytest.mark.filterwarnings("ignore:The model's padding id must stay")
@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "word", "min-token"])
@pytest.mark.parametrize("model_type", ["gpt2", "mpnet"])
def test_transformers_reads_each_of_our_own_schemes_as_we_do(tmp_path, model_type, scheme):
    auto, style = usual(model_type)
    source = save_model(tmp_path / "source", model_type, auto, style)
    texts = [NEW_TEXT] * 2
    new = vm.min_token(vm.fit(texts)) if scheme == "min-token" else vm.fit(texts, scheme=scheme)
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    model, tokenizer = load_model(moved.folder, auto)
    text = f"{NEW_TEXT} é [UNK] <|unk|> ##er </w> {tokenizer.eos_token} the"
    assert tokenizer.encode(text, add_special_tokens=False) == moved.vocabulary.encode(text)
    assert moved.vocabulary.tokenize(NEW_TEXT) == new.tokenize(NEW_TEXT)
    assert model.config.eos_token_id in moved.vocabulary.encode(text)
    assert len(tokenizer) == model.config.vocab_size


def test_a_t5_with_a_head_of_its_own_keeps_it(tmp_path):
    source = save_model(tmp_path / "source", "t5", SEQ2SEQ, "t5")
    tensors = read_tensors(source)
    save_file(tensors | {"lm_head.weight": -tensors["shared.weight"]}, source / "model.safetensors")
    write_json(source / "config.json", read_json(source / "config.json") | {"tie_word_embeddings": False})
    moved = models.move_model(
        source, shuffled_tokenizer(source, tmp_path / "new"), tmp_path / "moved", method="mean"
    )
    assert_same_outputs(source, moved.folder, SEQ2SEQ)


def test_qwen2s_own_pipeline_needs_no_auto_map(tmp_path):
    from transformers import Qwen2Tokenizer

    source = save_model(tmp_path / "source", "qwen2", CAUSAL, "chat")
    Qwen2Tokenizer.from_pretrained(source).save_pretrained(source)
    new = vm.fit([NEW_TEXT] * 2, like=vm.load(source), size=280)
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    tokenizer = load_model(moved.folder, CAUSAL)[1]
    assert "auto_map" not in read_json(moved.folder / "tokenizer_config.json")
    assert len(tokenizer) == 280 and tokenizer.encode(NEW_TEXT + " 12\n") == new.encode(NEW_TEXT + " 12\n")


def test_a_chat_template_survives_a_vocabulary_that_lacked_its_tokens(tmp_path):
    source = save_model(tmp_path / "source", "llama", CAUSAL, "chat")
    moved = models.move_model(source, new_tokenizer(tmp_path, "gpt"), tmp_path / "moved", method="mean")
    model, tokenizer = load_model(moved.folder, CAUSAL)
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "the baker"}])["input_ids"]
    assert (ids[0], ids[-1]) == (model.config.bos_token_id, model.generation_config.eos_token_id)
    assert tokenizer.decode(ids) == "<|im_start|>user the baker<|im_end|>"


@pytest.mark.parametrize("model_type", ["gpt_neox", "llama", "bert"])
def test_a_model_in_memory_moves_like_its_folder_and_is_left_alone(tmp_path, model_type):
    import torch

    auto, style = usual(model_type)
    source = save_model(tmp_path / "source", model_type, auto, style)
    model, tokenizer = load_model(source, auto)
    model.to(torch.bfloat16).config.architectures = None
    config, state = model.config.to_dict(), copy.deepcopy(model.state_dict())
    new = new_tokenizer(tmp_path, style)
    live = models.move_model(model, new, tmp_path / "live", tokenizer=tokenizer, method="mean")
    assert model.config.to_dict() == config
    assert all(torch.equal(values, state[name]) for name, values in model.state_dict().items())

    model.save_pretrained(source)
    stored = read_tensors(models.move_model(source, new, tmp_path / "stored", method="mean").folder)
    assert {name: values.tobytes() for name, values in read_tensors(live.folder).items()} == {
        name: values.tobytes() for name, values in stored.items()
    }
    with pytest.raises(vm.VocabMoveError, match="loaded from"):
        models.move_model(model, new, source, overwrite=True, method="mean")
    model.name_or_path = ""
    with pytest.raises(vm.VocabMoveError, match="tokenizer="):
        models.move_model(model, new, tmp_path / "nameless", method="mean")


def test_a_sentence_model_keeps_its_modules_from_a_folder_and_from_memory(tmp_path):
    from sentence_transformers import SentenceTransformer

    with warnings.catch_warnings(action="ignore"):
        from sentence_transformers.models import Dense, Normalize
    original = SentenceTransformer(str(save_model(tmp_path / "body", "bert", "AutoModel", "bert")))
    original.append(Dense(32, 5)).append(Normalize())
    original.save(str(tmp_path / "source"), create_model_card=False)
    new = shuffled_tokenizer(tmp_path / "body", tmp_path / "new")
    for name, source in {"stored": tmp_path / "source", "live": original}.items():
        moved = models.move_model(source, new, tmp_path / name, method="mean")
        np.testing.assert_allclose(
            SentenceTransformer(str(moved)).encode(TEXTS), original.encode(TEXTS), atol=1e-5
        )
