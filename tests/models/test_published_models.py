"""Published checkpoints, moved and then loaded with plain transformers or sentence-transformers."""

import shutil

import numpy as np
import pytest
from tiny_models import load_model

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint

pytestmark = [pytest.mark.models, pytest.mark.hub]

CAUSAL, MASKED, SEQ2SEQ = "AutoModelForCausalLM", "AutoModelForMaskedLM", "AutoModelForSeq2SeqLM"
DISTILGPT2, SMOLLM = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT, ROBERTA, T5 = "google-bert/bert-base-cased", "FacebookAI/roberta-base", "google-t5/t5-small"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
AUTO = {
    DISTILGPT2: CAUSAL,
    "EleutherAI/pythia-70m": CAUSAL,
    SMOLLM: CAUSAL,
    BERT: MASKED,
    ROBERTA: MASKED,
    T5: SEQ2SEQ,
}
TEXT = "The capital of France is Paris."
SCRIPTS = "Déjà vu,  2024!\n    Привет, 世界 🙂"


@pytest.fixture
def output(tmp_path):
    yield tmp_path / "moved"
    shutil.rmtree(tmp_path)  # hundreds of megabytes each


def run(model, tokenizer):
    import torch

    batch = tokenizer(TEXT, return_tensors="pt")
    labels = {"labels": batch["input_ids"]} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model.float()(**batch, **labels).logits[0].numpy()


@pytest.mark.parametrize("name", AUTO)
def test_a_trimmed_model_gives_each_surviving_token_its_original_logit(output, name):
    old = vm.load(name)
    new = vm.trim(old, [TEXT, *vm.read_corpus("pastry")], size=len(old) * 2 // 3)
    moved = models.move_model(name, new, output, method="mean")
    model, tokenizer = load_model(moved.folder, AUTO[name])
    original, own = load_model(name, AUTO[name])

    assert model.dtype == original.dtype and len(tokenizer) == model.config.vocab_size == len(new)
    assert tokenizer.encode(SCRIPTS, add_special_tokens=False) == new.encode(SCRIPTS)
    assert tokenizer(TEXT).keys() == own(TEXT).keys() and tokenizer.model_max_length == own.model_max_length
    for role in ("bos", "eos", "pad"):
        token = getattr(own, f"{role}_token")
        assert getattr(tokenizer, f"{role}_token") == token or token is None or name.endswith("pythia-70m")
        if (id := getattr(original.config, f"{role}_token_id", None)) is not None:
            assert new.tokens[getattr(model.config, f"{role}_token_id")] == old.tokens[id]
    kept = own.convert_tokens_to_ids(list(new.tokens))
    np.testing.assert_allclose(run(model, tokenizer), run(original, own)[:, kept], atol=1e-3, rtol=1e-5)


def test_a_trimmed_t5_has_a_card_and_a_sentencepiece_model_with_its_ids(output):
    from huggingface_hub import ModelCard
    from sentencepiece import SentencePieceProcessor

    texts = list(vm.read_corpus("pastry"))
    moved = models.move_model(T5, vm.trim(T5, texts, size=2000), output)
    assert SentencePieceProcessor(str(output / "spiece.model")).encode(
        texts
    ) == moved.vocabulary.encode_batch(texts)
    card = ModelCard.load(output / "README.md").data
    assert (card.base_model, card.license) == (T5, "apache-2.0")


def test_the_same_vocabulary_changes_no_logit(output):
    name = "EleutherAI/pythia-70m"
    moved = models.move_model(name, name, output, corpus=vm.read_corpus("pastry"))
    assert np.array_equal(run(*load_model(moved.folder, CAUSAL)), run(*load_model(name, CAUSAL)))


def test_distilgpt2_on_french_saves_a_fifth_and_generates(output, shared):
    train, held_out = vm.split_corpus(vm.read_corpus(shared / "corpora" / "french.txt"))
    old = vm.load(DISTILGPT2)
    new = vm.fit(train, like=old, size=8000)
    model, tokenizer = load_model(models.move_model(DISTILGPT2, new, output, method="mean").folder, CAUSAL)
    ids = tokenizer(held_out)["input_ids"]
    assert ids == new.encode_batch(held_out)
    assert 0.75 < sum(map(len, ids)) / sum(map(len, old.encode_batch(held_out))) < 0.85
    assert (
        model.config.eos_token_id == model.generation_config.eos_token_id == new.tokens.index("<|endoftext|>")
    )
    written = model.generate(**tokenizer("Le président de la", return_tensors="pt"), max_new_tokens=8)
    assert len(tokenizer.decode(written[0]).split()) > 4


def test_a_chat_model_on_a_borrowed_tokenizer_answers_and_stops(output):
    model, tokenizer = load_model(models.move_model(SMOLLM, DISTILGPT2, output, method="mean").folder, CAUSAL)
    chat = [{"role": "user", "content": "Hello"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    written = model.float().generate(**prompt, max_new_tokens=30)[0, prompt["input_ids"].shape[1] :]
    assert "Hello" in tokenizer.decode(written) and tokenizer.decode(written).endswith("<|im_end|>")


@pytest.mark.parametrize(("name", "borrowed"), [(BERT, DISTILGPT2), (ROBERTA, BERT)])
def test_a_masked_model_on_a_borrowed_tokenizer_fills_its_mask(output, name, borrowed):
    model, tokenizer = load_model(models.move_model(name, borrowed, output, method="mean").folder, MASKED)
    texts = [f"The capital of France is {tokenizer.mask_token}.", TEXT * 2]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    guess = model(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id].argmax(-1)
    assert tokenizer.decode(guess).strip() == "Paris"
    assert (batch["input_ids"][:, 0] == tokenizer.cls_token_id).all()


def test_t5_on_a_borrowed_tokenizer_fills_its_sentinels(output):
    model, tokenizer = load_model(models.move_model(T5, BERT, output, method="mean").folder, SEQ2SEQ)
    prompt = tokenizer("The dog <extra_id_0> in the <extra_id_1> with a ball.", return_tensors="pt")
    written = tokenizer.convert_ids_to_tokens(model.generate(**prompt, max_new_tokens=12)[0])
    assert written[:2] == ["[PAD]", "<extra_id_0>"] and "<extra_id_1>" in written
    assert tokenizer.convert_tokens_to_ids("<extra_id_0>") == len(tokenizer) - 1


def test_a_sentence_model_keeps_its_embeddings_where_its_words_are_kept(output):
    from sentence_transformers import SentenceTransformer

    new = vm.trim(vm.load(MINILM), [TEXT, *vm.read_corpus("pastry")], size=8000)
    moved = SentenceTransformer(str(models.move_model(MINILM, new, output, method="mean")))
    original = SentenceTransformer(MINILM)
    texts = [TEXT, TEXT * 60]  # the second is past the model's length
    np.testing.assert_allclose(moved.encode(texts), original.encode(texts), atol=1e-5)
    assert moved.max_seq_length == original.max_seq_length and open_checkpoint(output).kind == "sentence"
