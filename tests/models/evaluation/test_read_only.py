"""Read-only models and copying, against plain transformers run one text at a time."""

import math
import shutil
import weakref
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learned_models import CORPUS, HELD_OUT, learned, sentences, whole_words
from tiny_models import load_model, read_json, save_tokenizer, write_json

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.evaluation import copying
from vocabmove.models.evaluation.continuations import Speller, splits
from vocabmove.models.runtime import runner

pytestmark = pytest.mark.models

CAUSAL = "AutoModelForCausalLM"
LONG = "".join(sentences(25, seed=99))  # 150 words
QUICK = {"general": HELD_OUT[:1], "samples": 0}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The original with a long context, a read-only move of it, and a move that writes its new tokens."""
    home = tmp_path_factory.mktemp("read-only")
    old = shutil.copytree(learned("llama"), home / "old")
    write_json(old / "config.json", read_json(old / "config.json") | {"max_position_embeddings": 1024})
    new = whole_words("llama")
    for name in ("reads", "writes"):
        models.move_model(old, new, home / name, method="mean", read_only=name == "reads")
    return old, home / "reads", home / "writes"


def plain_bits(folder, speller, pairs):
    """The bits on each token that `speller`'s tokenizer gives a continuation, among that one's tokens."""
    import torch

    (model, tokenizer), (_, writer) = load_model(folder, CAUSAL), load_model(speller, CAUSAL)
    for prompt, continuation in pairs:
        read, written = [tokenizer.bos_token_id, *tokenizer.encode(prompt)], writer.encode(continuation)
        logits = model(torch.tensor([read + written])).logits[0, len(read) - 1 : -1, : len(writer)]
        yield -logits.log_softmax(-1)[range(len(written)), written].detach().numpy() / math.log(2)


def test_both_models_are_scored_on_the_same_continuations(folders):
    old, reads, writes = folders
    words, short = [f" {word}" for word in LONG.split()], [f" {word}" for word in HELD_OUT[0].split()]
    pairs = [(words[:80], words[80:110]), (words[40:120], words[120:]), (short[:13], short[13:])]
    pairs = [("".join(prompt), "".join(rest)) for prompt, rest in pairs]
    size, texts = sum(len(rest) for _, rest in pairs), [LONG, HELD_OUT[0], "baker"]
    expected = [
        sum(map(sum, plain_bits(model, speller, pairs))) / size
        for model, speller in ((old, old), (reads, old), (writes, writes))
    ]
    frame = models.compare(old, {"reads": reads, "writes": writes}, texts)
    assert frame.bits_per_byte.tolist() == pytest.approx(expected, rel=1e-4)
    assert set(frame.scored) == {"continuations"} and set(frame.scored_bytes) == {size}
    alone = models.evaluate(reads, texts)
    assert (alone.bits_per_byte, alone.scored) == (frame.bits_per_byte["reads"], "continuations")
    assert models.evaluate(old, texts, continuations=True).bits_per_byte == frame.bits_per_byte["original"]
    assert "scored" not in models.evaluate(writes, texts)
    damage = models.damage(old, reads, texts)
    assert damage.words.sum() == 65
    assert (damage.words * damage.moved).sum() == pytest.approx(expected[1] * size, rel=1e-4)
    with pytest.raises(vm.VocabMoveError, match="two words or more"):
        models.evaluate(reads, ["baker"])


def test_a_read_only_model_in_memory_or_saved_again_is_not_scored_as_a_writer(folders, tmp_path):
    model, tokenizer = load_model(folders[1], CAUSAL)
    assert models.evaluate(model, HELD_OUT[:3]).equals(models.evaluate(folders[1], HELD_OUT[:3]))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(vm.VocabMoveError, match=r"never writes .* vocabmove\.json"):
        models.evaluate(tmp_path, HELD_OUT[:3])


def test_a_read_only_model_writes_no_new_token(folders):
    from vocabmove.models.runtime.generate import prompt_ids, sample_ids

    size = len(vm.load(folders[0]))
    for folder, writes_new in zip(folders[1:], (False, True), strict=True):
        model = runner.open_runner(folder)
        rows = sample_ids(model, [prompt_ids(model, text, 20) for text in CORPUS[:16]], 20, 0)
        assert (max(map(max, rows)) >= size) == writes_new


def test_copying_is_counted_in_the_originals_tokens(folders):
    old, reads, writes = folders
    passage = HELD_OUT[3].strip()
    pair = [(f"Passage: {passage}\nThe same passage, word for word:", f" {passage}")]
    before, after, wide = (
        next(plain_bits(model, speller, pair)) < 1
        for model, speller in ((old, old), (reads, old), (writes, writes))
    )
    result = models.verdict(old, reads, [passage], **QUICK)
    assert (result.original_copied, result.copied) == pytest.approx((before.mean(), after.mean()))
    assert 0 < result.copied < 1 and "what follows a prompt" in str(result)
    assert result.cache_saved == pytest.approx(result.tokens_saved)
    # One layer's keys and values, of 32 floats each.
    assert result.moved.cache_megabytes == pytest.approx(result.moved.tokens * 2 * 32 * 4 / 1e6)
    new = vm.load(writes)
    weights = [len(vm.load(old).encode(new.decode([id]))) for id in new.encode(f" {passage}")]
    assert max(weights) > 1
    copied = models.verdict(old, writes, [passage], **QUICK).copied
    assert copied == pytest.approx(np.average(wide, weights=weights))
    assert models.verdict(old, old, [passage], **QUICK).copied is None


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.tuples(st.integers(1, 4), st.sampled_from([0.01, 0.6, 3])), min_size=1), min_size=1)
)
def test_a_model_that_gives_each_word_the_originals_probability_copies_as_well(words):
    original = copying.Repeat(*map(np.array, zip(*chain(*words), strict=True)))
    moved = copying.Repeat(*(np.array([sum(token[at] for token in word) for word in words]) for at in (0, 1)))
    copied = sum(len(word) for word in words if sum(bits for _, bits in word) < 1)
    found = copying.compare_repeats([original], [moved], 0)
    assert found.before == found.after == copied / len(original.bits)


def test_one_model_is_in_memory_at_a_time(folders, monkeypatch):
    loaded, load = [], runner.load_network

    def watched(*arguments):
        assert len(loaded) % 2 == 0 or loaded[-1]() is None  # the original is gone
        network = load(*arguments)
        network.cycle = [network]
        loaded.append(weakref.ref(network.lm_head.weight))
        return network

    monkeypatch.setattr(runner, "load_network", watched)
    task = [{"prompt": "today the", "answer": "baker", "choices": ["baker", "folds"]}, ("today the", "baker")]
    models.verdict(*folders[:2], HELD_OUT[:2], task=task, general=HELD_OUT[:1], samples=2)
    models.damage(*folders[:2], HELD_OUT[:2])
    assert len(loaded) == 4


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([" a", " word", "\n\nb.", "  c,"]), min_size=2, max_size=400))
def test_splits_fall_between_words_and_score_no_word_twice(words):
    words = [f"{word}{at}" for at, word in enumerate(words)]
    text, found = "".join(words), splits("".join(words))
    scored = [word for split in found for word in split.continuation.split()]
    assert len(set(scored)) == len(scored) >= 0.2 * len(words) and set(scored) <= set(text.split())
    for prompt, continuation in found:
        assert prompt + continuation in text and continuation[0].isspace()
        assert 1 <= len(prompt.split()) <= 80 and len(continuation.split()) <= 30


def test_text_without_spaces_is_split_too():
    assert [tuple(map(len, split)) for split in splits("面包师傅" * 55)] == [(160, 60)]
    assert splits("ACGT" * 12) == [("ACGT" * 6, "ACGT" * 6)]


@pytest.mark.parametrize("style", ["gpt", "t5"])
def test_a_continuation_gains_no_space_and_takes_nothing_from_its_prompt(style, tmp_path):
    folder = shutil.copytree(learned("llama"), tmp_path / "model")
    save_tokenizer(folder, style, " baker folds")
    speller = Speller(open_checkpoint(folder))
    for prompt, rest in [(" baker", " folds"), (" baker fol", "ds")]:
        ids = speller.vocabulary.encode(prompt) + speller.after(prompt, rest)
        assert speller.vocabulary.decode(ids).strip() == "baker folds"
