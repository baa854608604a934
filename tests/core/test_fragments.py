"""The fragment route between real tokenizers.

The check over all pairs takes a sample of each new vocabulary. VOCABMOVE_EVERY_TOKEN=1 takes them whole.
"""

import contextlib
import functools
import os
import re

import pytest
from sample_texts import MIXED, TOKENIZERS, published, train_sentencepiece
from tokenizers import pre_tokenizers

import vocabmove as vm

pytestmark = pytest.mark.hub
GPT2, SMOLLM2, PYTHIA, ROBERTA, CASED, UNCASED, T5, XLMR = TOKENIZERS
OURS = ["bpe", "wordpiece", "byte-bpe", "stream-bpe"]
FLAGS = ["reaches_unknown", "lost_bytes"]

_PRINTABLE = [ord(name) for name in pre_tokenizers.ByteLevel.alphabet() if ord(name) < 256]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
BYTE_OF |= {chr(256 + at): byte for at, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


@functools.cache
def vocabulary(name):
    return vm.fit(MIXED, scheme=name, size=900) if name in OURS else published(name)


@functools.cache
def sampled(name):
    whole = vocabulary(name)
    if name in OURS or os.environ.get("VOCABMOVE_EVERY_TOKEN") == "1":
        return whole
    step = len(whole) // 500
    kept = {*range(0, len(whole), step), *range(300), *whole.fixed_ids}
    return whole.with_tokens([whole.tokens[id] for id in sorted(kept)])


def raw_bytes(name, token):
    """A token's bytes with its word-start marker as a space, by each family's published rules."""
    if name in {GPT2, SMOLLM2, PYTHIA, ROBERTA, "byte-bpe"}:
        return bytes(map(BYTE_OF.get, token)) if set(token) <= BYTE_OF.keys() else token.encode()
    if name in {CASED, UNCASED, "wordpiece"}:
        return re.sub("^##(?=.)", "", token).replace("\ufdd0", "#").encode()
    return (token.removesuffix("</w>") if name == "bpe" else token.replace("▁", " ")).encode()


@pytest.mark.parametrize("old_name", TOKENIZERS + OURS)
def test_old_pieces_spell_each_new_token_or_its_row_is_flagged(old_name):
    old = vocabulary(old_name)
    normaliser = old.backend.engine._library.normalizer
    keeps_every_byte = old_name in {GPT2, ROBERTA, "byte-bpe"}
    for new_name in TOKENIZERS + OURS:
        frame = vm.move(old, sampled(new_name)).to_frame()
        frame = frame[frame.route.isin(["copied", "reread"])]
        flagged = frame[FLAGS].any(axis=1)
        assert not (keeps_every_byte and (flagged.any() or frame.other_position.any())), new_name
        assert flagged.mean() < 0.05 or old_name in {CASED, UNCASED, T5, XLMR, *OURS} or new_name == XLMR
        for token, old_tokens in zip(frame.token[~flagged], frame.old_tokens[~flagged], strict=True):
            spelled = b"".join(raw_bytes(old_name, part) for part in old_tokens)
            wanted = {raw_bytes(new_name, token)}
            with contextlib.suppress(UnicodeDecodeError):
                text = raw_bytes(new_name, token).decode()
                if normaliser is not None:
                    wanted.add(normaliser.normalize_str(text).replace("\ufdd0", "#").encode())
            if keeps_every_byte:
                assert spelled in wanted or spelled.removeprefix(b" ") in wanted, (
                    new_name,
                    token,
                    old_tokens,
                )
            else:
                assert spelled.replace(b" ", b"") in {w.replace(b" ", b"") for w in wanted}, (new_name, token)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_moving_to_the_same_vocabulary_is_the_identity(name):
    same = published(name)
    assert vm.move(same, same).sources == tuple((id,) for id in range(len(same)))


@pytest.mark.parametrize(
    ("old", "new", "token", "expected"),
    [
        (GPT2, CASED, "house", ["Ġhouse"]),
        (GPT2, CASED, "##ing", ["ing"]),
        (GPT2, CASED, ",", [","]),
        (GPT2, T5, "▁château", ["Ġch", "Ã¢", "te", "au"]),
        (CASED, GPT2, "Ġhouse", ["house"]),
        (CASED, GPT2, "que", ["##que"]),
        (CASED, GPT2, "'s", ["'", "s"]),
        (CASED, GPT2, ",", [","]),
        (UNCASED, CASED, "Paris", ["paris"]),
        (UNCASED, GPT2, "ĠcafÃ©", ["cafe"]),
        (T5, GPT2, "Ġhouse", ["▁house"]),
        (T5, GPT2, "ing", ["ing"]),
        (PYTHIA, SMOLLM2, "ĠĠĠĠ", ["    "]),
        (SMOLLM2, PYTHIA, "    ", ["ĠĠĠĠ"]),
        (SMOLLM2, GPT2, "Ġ2019", ["Ġ", "2", "0", "1", "9"]),
        (ROBERTA, CASED, "[MASK]", ["<mask>"]),
        (ROBERTA, CASED, "[CLS]", ["<s>"]),
        (CASED, ROBERTA, "<pad>", ["[PAD]"]),
        (CASED, GPT2, "<|endoftext|>", ["[SEP]"]),
        (GPT2, T5, "</s>", ["<|endoftext|>"]),
        (GPT2, CASED, "[UNK]", []),
        (T5, XLMR, "<unk>", ["<unk>"]),
    ],
)
def test_known_traps(old, new, token, expected):
    old, new = published(old), published(new)
    kept = {*new.fixed_ids, new.tokens.index(token)}
    few = new.with_tokens([new.tokens[id] for id in sorted(kept)])
    assert vm.move(old, few).to_frame().set_index("token").old_tokens[token] == expected


def test_a_byte_that_the_old_vocabulary_silently_drops_is_flagged():
    new = vm.fit(["!\x04"] * 2, scheme="byte-bpe")
    frame = vm.move(published(SMOLLM2), new).to_frame()
    assert frame.no_rows.sum() == 21
    assert frame.iloc[-1][["old_tokens", "lost_bytes"]].tolist() == [["!"], True]


def test_text_that_spells_a_special_token_is_not_that_token():
    new = vm.fit(["a</s>"], scheme="stream-bpe", merges=4)
    old_tokens = vm.move(published(XLMR), new).to_frame().old_tokens.iloc[-1]
    assert "".join(old_tokens) == "a</s>"
    assert "</s>" not in old_tokens


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_byte_fallback_keeps_bytes_both_ways(model_type, tmp_path):
    fallback = vm.load(train_sentencepiece(tmp_path / "sp.model", model_type=model_type, byte_fallback=True))
    into = vm.move(fallback, sampled(GPT2)).to_frame().set_index("token")
    assert into.old_tokens["Ã"] == ["<0xC3>"]
    assert into.old_tokens["a"] == ["a"]
    assert not into[FLAGS].any(axis=None)
    back = vm.move(published(GPT2), fallback).to_frame().set_index("token")
    assert (back.old_tokens["<0x0A>"], back.old_tokens["<0xC3>"]) == (["Ċ"], ["Ã"])
    assert vm.move(fallback, fallback).sources == tuple((id,) for id in range(len(fallback)))
