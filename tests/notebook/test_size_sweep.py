import pytest
from sample_texts import CODE, FOUR_WORDS, SCRIPTS, published

import vocabmove as vm
from vocabmove.trainers import schemes

TEXTS = [*CODE[:300], *SCRIPTS, "aaaaa aaaaaaa [UNK] <|endoftext|> <|unk|> [SEP]"]
HELD_OUT = [*CODE[300:400], "<|endoftext|>", "☃☃ unseen"]


def check_against_one_at_a_time(sizes, via="fragment", **how):
    old = vm.fit(vm.read_corpus("reports"))
    frame = vm.sweep(old, iter(TEXTS), sizes, via=via, held_out=iter(HELD_OUT), **how)
    assert frame.index.tolist() == sorted(sizes)
    for size, row in frame.iterrows():
        new = vm.fit(TEXTS, size=size, **how)
        expected = vm.move(old, new, via=via).summary().to_dict()
        expected["pieces"] = sum(map(len, new.encode_batch(TEXTS)))
        expected["held_out_pieces"] = sum(map(len, new.encode_batch(HELD_OUT)))
        assert row.to_dict().items() <= expected.items()


@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")  # DH-BPE finds this corpus small
@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "word", "dh-bpe"])
def test_the_shortcuts_change_no_figure(scheme):
    check_against_one_at_a_time([450, 330, 380], scheme=scheme)


def test_by_the_text_route():
    check_against_one_at_a_time([330, 450], via="text")


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["EleutherAI/pythia-70m", "google-bert/bert-base-cased", "google-t5/t5-small"]
)
def test_like_a_published_tokenizer(name):
    check_against_one_at_a_time([520, 600], like=published(name))


def test_merges_are_learned_once(monkeypatch):
    calls, learn = [], schemes.learn_merges
    old = vm.fit(FOUR_WORDS)
    monkeypatch.setattr(schemes, "learn_merges", lambda *a, **k: calls.append(1) or learn(*a, **k))
    frame = vm.sweep(old, FOUR_WORDS, [12, 15, 22, 1000])
    assert len(calls) == 1 and frame["rows"].tolist() == [12, 15, 22, len(old)]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [(20, "list of sizes"), ("[20]", "list"), ([], "list"), ([20.5], "whole"), ([3], "small")],
)
def test_bad_sizes_are_named(sizes, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.sweep(vm.fit(FOUR_WORDS), FOUR_WORDS, sizes)
