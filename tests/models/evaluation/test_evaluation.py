"""Scores, against plain transformers run one text at a time."""

import math
import shutil

import numpy as np
import pytest
from learned_models import CORPUS, HELD_OUT, encoder, learned, moved, whole_words
from tiny_models import fingerprint, load_model, save_model, write_json

import vocabmove as vm
from vocabmove import models

pytestmark = pytest.mark.models


def plain_bits(model, ids, skip=0):
    """The bits of all but the first `skip + 1` ids, by transformers' own loss."""
    import torch

    labels = torch.tensor([[-100] * (skip + 1) + ids[skip + 1 :]])
    with torch.no_grad():
        return float(model(torch.tensor([ids]), labels=labels).loss) * (len(ids) - skip - 1) / math.log(2)


def plain_bits_per_byte(folder, texts):
    model, tokenizer = load_model(folder, "AutoModelForCausalLM")
    readings = tokenizer(texts, add_special_tokens=False).input_ids
    bits = sum(plain_bits(model.float(), [tokenizer.bos_token_id, *ids]) for ids in readings)
    return bits / len("".join(texts).encode()), sum(map(len, readings))


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_bits_per_byte_agree_with_transformers(model_type):
    texts = [*HELD_OUT, "é漢字 🙂", "a"]
    found = models.evaluate(learned(model_type), texts, device="cpu")
    bits, tokens = plain_bits_per_byte(learned(model_type), texts)
    assert found.bits_per_byte == pytest.approx(bits, rel=1e-5)
    assert (found.tokens, found.bytes, found.lost_bytes) == (tokens, len("".join(texts).encode()), 0)
    assert found.low < found.bits_per_byte < found.high


@pytest.mark.parametrize("model_type", ["gemma2", "gpt_neox", "opt"])
def test_capped_scaled_and_untied_models_are_scored_as_they_run(model_type, tmp_path):
    folder = save_model(tmp_path, model_type, "AutoModelForCausalLM", "gpt", spare=5)
    texts = ["the report was late", "the team"]
    assert models.evaluate(folder, texts).bits_per_byte == pytest.approx(
        plain_bits_per_byte(folder, texts)[0]
    )


@pytest.mark.hub
def test_a_real_model_agrees_with_transformers():
    texts = ["Le boulanger pétrit la pâte.", "def area(radius):\n    return 3.14 * radius**2\n"]
    found = models.evaluate("distilbert/distilgpt2", texts).bits_per_byte
    assert found == pytest.approx(plain_bits_per_byte("distilbert/distilgpt2", texts)[0], rel=1e-4)


def test_a_long_text_is_scored_in_windows_with_every_token_once():
    model, tokenizer = load_model(learned("gpt2"), "AutoModelForCausalLM")
    text = "".join(HELD_OUT[:5])
    ids, start = tokenizer.encode(text), [tokenizer.bos_token_id]
    bits = plain_bits(model, start + ids[:16])
    bits += sum(plain_bits(model, start + ids[at - 4 : at + 12], 4) for at in range(16, len(ids), 12))
    found = models.evaluate(learned("gpt2"), [text], window=16)
    assert len(ids) > 64 and found.bits_per_byte == pytest.approx(bits / len(text), rel=1e-5)
    assert found.low < found.high


def test_the_interval_is_seeded_and_narrows_with_more_text():
    few, again, many = (
        models.evaluate(learned("gpt2"), texts) for texts in (HELD_OUT, HELD_OUT, HELD_OUT * 9)
    )
    assert few.equals(again)
    assert (few.high - few.low) / (many.high - many.low) == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize(
    ("text", "lost"), [("漢字漢字漢字漢字", 24), ("the" + " " * 40 + "team", 39), (" \n", 2)]
)
def test_unknown_and_dropped_bytes_are_reported_and_charged(text, lost, tmp_path):
    folder = save_model(tmp_path, "gpt2", "AutoModelForCausalLM", "bert")
    found = models.evaluate(folder, [text])
    assert found.lost_bytes == lost
    assert found.bits_per_byte * found.bytes >= 8 * lost
    assert found.bits_per_byte > models.evaluate(folder, ["the team"]).bits_per_byte


def test_a_live_model_is_scored_without_dropout_and_left_alone():
    model, tokenizer = load_model(learned("gpt2"), "AutoModelForCausalLM")
    before = fingerprint(learned("gpt2"))
    found = models.evaluate(model.train(), HELD_OUT, tokenizer=tokenizer)
    assert found.equals(models.evaluate(learned("gpt2"), iter(HELD_OUT)))
    assert model.training and all(values.requires_grad for values in model.parameters())
    assert fingerprint(learned("gpt2")) == before


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_masked_loss_agrees_with_transformers(family, tmp_path):
    import torch

    folder = save_model(tmp_path, family, "AutoModelForMaskedLM", family)
    model, tokenizer = load_model(folder, "AutoModelForMaskedLM")
    bits = []
    for word in ("report", "folded"):  # each text has one word, so that is the one masked
        ids = torch.tensor([tokenizer.encode(f"({word})")])
        labels = torch.full_like(ids, -100)
        labels[0, 2:-2], ids[0, 2:-2] = ids[0, 2:-2].clone(), tokenizer.mask_token_id
        bits.append(model(ids, labels=labels).loss.item() * (ids.shape[1] - 4) / math.log(2))
    found = models.evaluate(folder, ["(report)", "(folded)"])
    assert found.words == 2 and found.bits_per_word == pytest.approx(np.mean(bits), rel=1e-5)
    assert models.evaluate(folder, ["".join(HELD_OUT)]).words > 50  # longer than its positions


def test_every_vocabulary_is_asked_for_the_same_words():
    from vocabmove.models.evaluation.examples import Examples
    from vocabmove.models.evaluation.losses import masked_loss
    from vocabmove.models.runtime.runner import open_runner

    runners = [open_runner(model) for model in (learned("bert"), moved("bert", "mean"))]
    old, new = (
        [r.vocabulary.decode(word.ids) for word in masked_loss(r, Examples(HELD_OUT), 0, None).words]
        for r in runners
    )
    assert old == new and set(old) <= set("".join(HELD_OUT).replace(".", "").split())


def test_an_unknown_masked_word_is_no_gain():
    found = models.evaluate(learned("bert"), ["漢字"])
    assert found.lost_bytes == 6 and found.bits_per_word > 48


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token"])
def test_sentence_agreement_agrees_with_transformers(pooling, tmp_path):
    import torch

    folder = shutil.copytree(encoder(), tmp_path / "original")
    (folder / "1_Pooling").mkdir()
    settings = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False}
    write_json(folder / "1_Pooling/config.json", settings | {f"pooling_mode_{pooling}": True})
    modules = [
        {"name": kind, "type": f"sentence_transformers.models.{kind}", "path": path}
        for kind, path in (("Transformer", ""), ("Pooling", "1_Pooling"))
    ]
    write_json(folder / "modules.json", modules)
    result = models.move_model(folder, whole_words("bert"), tmp_path / "moved")
    spaces = []
    for path in (folder, result):
        model, tokenizer = load_model(path, "AutoModel")
        states = [model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0] for text in HELD_OUT]
        pooled = torch.stack([rows[0] if pooling == "cls_token" else rows.mean(0) for rows in states])
        spaces.append(torch.nn.functional.normalize(pooled).detach())
    found = models.evaluate(result, HELD_OUT, original=folder)
    assert found.cosine_distance == pytest.approx(1 - (spaces[0] * spaces[1]).sum(1).mean().item(), abs=1e-5)
    if pooling == "mean_tokens":  # this model's first states are too alike to rank
        old, new = ((space @ space.T).fill_diagonal_(-1).topk(5).indices.tolist() for space in spaces)
        shared = np.mean([len(set(a) & set(b)) / 5 for a, b in zip(old, new, strict=True)])
        assert found.neighbours == pytest.approx(shared, abs=0.02)
    assert "mean cosine" in str(models.verdict(folder, result, HELD_OUT))
    with pytest.raises(vm.VocabMoveError, match="original="):
        models.evaluate(result, HELD_OUT)


@pytest.mark.hub
def test_a_moved_hub_encoder_finds_its_original(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    result = models.move_model(name, vm.trim(name, CORPUS, size=5000), tmp_path / "trimmed")
    found = models.evaluate(result, HELD_OUT)
    assert found.cosine_distance < 1e-5 and found.neighbours > 0.98


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "many texts"),
        (["", ""], {}, "no text"),
        (["a"], {"device": "abacus"}, "device='abacus'"),
        (["a"], {"window": 65}, "64 positions"),
        (["a"], {"window": 0}, "window must be"),
        (["a"], {"original": "other"}, "models.compare"),
    ],
)
def test_refusals(texts, options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        models.evaluate(learned("gpt2"), texts, **options)


def test_a_model_with_no_measure_is_refused(tmp_path):
    with pytest.raises(vm.VocabMoveError, match="seq2seq"):
        models.evaluate(save_model(tmp_path, "t5", "AutoModelForSeq2SeqLM", "t5"), ["a"])


def test_a_long_target_is_scored_in_windows_and_none_of_it_is_lost(tmp_path):
    import torch

    folder = save_model(tmp_path, "bart", "AutoModelForSeq2SeqLM", "roberta")
    model, tokenizer = load_model(folder, "AutoModelForSeq2SeqLM")
    target = "the report was late and the team read it" * 3
    source, ids, nats = torch.tensor([tokenizer.encode("the team")]), tokenizer.encode(target), 0
    for at, skip in [(0, 0), *((at - 4, 4) for at in range(16, len(ids), 12))]:
        labels = torch.tensor([ids[at : at + 16]])
        logits = model(source, labels=labels).logits[0]
        nats += torch.nn.functional.cross_entropy(logits[skip:], labels[0, skip:], reduction="sum").item()
    found = models.evaluate(folder, [("the team", target)], window=16)
    assert len(ids) > 28 and found.lost_bytes == 0
    assert found.bits_per_byte == pytest.approx(nats / math.log(2) / len(target), rel=1e-5)
