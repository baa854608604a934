import re
import string
import unicodedata
import warnings
from collections import Counter

import numpy as np
import pytest
from edited import DOMAIN, SOURCES, WORDS, reloaded
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import CODE, FOUR_WORDS, SCRIPTS, TOKENIZERS, published
from tokenizers import Tokenizer, models

import vocabmove as vm

ENGLISH = list(vm.read_corpus("pastry"))


def written_in(script, tokens):
    return {
        token
        for token in tokens
        if any(unicodedata.name(c, "").startswith(script) for c in token.removesuffix("</w>"))
    }


@pytest.mark.parametrize("name", SOURCES)
def test_trim_loses_no_text_and_cuts_surviving_text_as_before(name, source, tmp_path):
    old = source(name)
    size = 500 if len(old) < 1000 else 3000
    new = vm.trim(old, [*DOMAIN, *CODE[:200]], size=size)
    kept = set(new.tokens)
    assert (len(new), reloaded(new, tmp_path).get_vocab_size()) == (size, size)
    assert new.tokens == tuple(token for token in old.tokens if token in kept)
    survivors = 0
    for text in [*SCRIPTS, *CODE[:600], *DOMAIN[:36]]:
        before, after = old.tokenize(text), new.tokenize(text)
        if old.roles.get("unk") not in before.ids:
            assert new.decode(after.ids) == old.decode(before.ids)
        if kept.issuperset(before):
            survivors += 1
            assert after == before
    assert survivors > 50


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe"])
@given(WORDS, WORDS, st.integers(0, 10))
def test_any_trim_still_spells_what_could_be_spelled(scheme, words, needed, drop):
    old = vm.fit(words * 2, scheme=scheme)
    new = vm.trim(old, needed, size=len(old) - min(drop, len(old.merges)))
    for word in words:
        assert new.decode(new.encode(word)) == word
        assert new.tokenize(word) == old.tokenize(word) or not set(new.tokens).issuperset(old.tokenize(word))


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece"])
@given(WORDS, WORDS)
def test_with_no_size_the_texts_are_cut_as_before_and_no_row_is_spare(scheme, words, needed):
    old = vm.fit(words * 2, scheme=scheme)
    new = vm.trim(old, needed)
    assert [new.tokenize(word) for word in needed] == [old.tokenize(word) for word in needed]
    used = {token for word in needed for token in old.tokenize(word)}
    parts = {part for pair in new.merges for part in pair} if scheme == "bpe" else set()
    assert set(new.tokens) <= used | parts | set(old.tokens[: len(old) - len(old.merges)])


def test_trim_drops_what_the_text_needs_least():
    new = vm.trim(vm.fit(FOUR_WORDS, merges=10), {"widest": 3, "low": 1}, size=17)
    assert new.tokens[12:] == ("es", "est</w>", "dest</w>", "idest</w>", "widest</w>")


@pytest.mark.hub
def test_trim_then_extend_keeps_the_size_and_most_rows():
    old = published(TOKENIZERS[0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        new = vm.extend(vm.trim(old, CODE, size=len(old) - 250), CODE, add=250)
    assert len(new) == len(old)
    assert vm.move(old, new).summary().reread <= 250
    assert sum(map(len, new.encode_batch(CODE))) < 0.7 * sum(map(len, old.encode_batch(CODE)))


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "sp-unigram"])
def test_scripts_choose_the_alphabets(name, source):
    old = source(name)
    letters = {token for token in old.tokens if len(old.markers.letters_of(token)) == 1}
    greek, cyrillic = written_in("GREEK", letters), written_in("CYRILLIC", letters)
    assert greek and cyrillic
    assert set(vm.trim(old, ENGLISH).tokens) >= letters

    seen = vm.trim(old, ENGLISH, scripts="seen")
    assert not (greek | cyrillic) & set(seen.tokens)
    assert written_in("LATIN", letters) <= set(seen.tokens)
    assert [seen.tokenize(text) for text in ENGLISH] == [old.tokenize(text) for text in ENGLISH]

    listed = set(vm.trim(old, ENGLISH, scripts=["latin", "Grek"], size=len(seen) + 60).tokens)
    assert greek <= listed and not cyrillic & listed


def test_a_rare_letter_gives_way_only_when_the_used_tokens_do_not_fit(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[UNK]", "a", "##a", "b", "##b", "z", "ab", "ba"]))
    counts = {"ab": 50_000, "ba": 50_000, "z": 1}
    old = vm.load(tmp_path)
    assert vm.trim(old, counts, scripts="seen", size=7).tokens == (
        "[UNK]",
        "a",
        "##a",
        "b",
        "##b",
        "ab",
        "ba",
    )
    assert "z" in vm.trim(old, counts, scripts="seen").ids
    assert "z" in vm.trim(old, counts, size=7).ids


def test_spare_rows_go_to_the_corpus_script_and_a_quotation_is_not_a_script(source):
    old = source("sp-unigram")
    corpus = [*ENGLISH * 9, "ы"]
    least = vm.trim(old, corpus)
    spare = set(vm.trim(old, corpus, size=len(least) + 300).tokens) - set(least.tokens)
    assert written_in("CYRILLIC", set(old.tokens) - set(least.tokens))
    assert not written_in("CYRILLIC", spare)
    assert written_in("CYRILLIC", vm.trim(old, corpus, scripts="seen").tokens) == {"ы"}


@pytest.mark.parametrize("name", ["byte-bpe", "wordpiece", "sp-bpe", "sp-unigram"])
def test_kept_words_are_cut_as_before(name, source, tmp_path):
    old, last = source(name), source(name).tokens[-200]
    (tmp_path / "keep.txt").write_text("argument\nparser\n")
    text = "argument parser argument"
    assert vm.trim(old, ["a"], keep=tmp_path / "keep.txt").tokenize(text) == old.tokenize(text)
    assert last in vm.trim(old, ["a"], keep=[last]).ids


def test_drop_names_a_word_or_a_spelling_and_takes_what_is_built_from_it():
    old = vm.fit(FOUR_WORDS, merges=10)
    assert set(old.tokens) - set(vm.trim(old, FOUR_WORDS, drop=["low"], size=21).tokens) == {"low</w>"}
    with pytest.warns(vm.VocabMoveWarning, match="go too: 'idest</w>', 'widest</w>'"):
        assert vm.trim(old, FOUR_WORDS, drop=["dest</w>"]).tokenize("widest") == ["w", "i", "d", "est</w>"]
    with pytest.warns(vm.VocabMoveWarning, match="not tokens.*'wide'"):
        vm.trim(old, FOUR_WORDS, drop=["wide"])
    with pytest.warns(vm.VocabMoveWarning, match="cannot spell.*'zoo'"):
        vm.trim(old, FOUR_WORDS, keep=["zoo"])


def test_reserved_rows_are_named_and_can_be_dropped(source, tmp_path):
    plain = reloaded(source("byte-bpe"), tmp_path / "plain")
    plain.add_special_tokens([f"<unused{n}>" for n in range(100)] + ["<eos>"])
    with pytest.warns(vm.VocabMoveWarning, match=r'100 are reserved.*re.compile\(r"<unused\\d\+>"\)'):
        vm.trim(plain, ENGLISH, size=500)
    new = vm.trim(plain, ENGLISH, size=500, drop=re.compile(r"<unused\d+>|<eos>|\d"))
    assert not any("unused" in token for token in new.tokens)
    assert reloaded(new, tmp_path / "new").encode("1<eos>").ids == [new.ids["1"], 499]


def test_weights_are_shares_whatever_the_length():
    old = vm.from_tokens(["cat", "dog", "eel"])
    corpora = {"cats": ["cat"] * 1000, "dogs": ["dog"]}
    assert vm.trim(old, corpora, size=3, weights={"dogs": 2, "cats": 1}).tokens[0] == "dog"
    assert vm.trim(old, list(corpora.values()), size=3, weights=[2, 1]).tokens[0] == "cat"
    assert vm.trim(old, corpora).tokens[:-2] == ("cat", "dog")
    assert vm.trim(old, corpora, weights=[0, 1]).tokens[:-2] == ("dog",)


def test_a_plain_table_trims_with_its_word_list():
    old = vm.from_tokens(["the", "cat", "sat", "on", "mat"], pad_token=None, unk_token=None)
    table, texts = np.arange(10.0).reshape(5, 2), ["mat mat sat unlisted"]
    assert vm.trim_curve(old, texts, [1, 2], held_out=["sat unlisted"])["untouched"].tolist() == [0, 1]
    assert vm.trim(old, texts, size=1).tokens == ("mat",)
    assert vm.trim(old, texts, size=3).tokens == ("the", "sat", "mat")
    assert vm.move(old, vm.trim(old, texts, keep=["cat"])).apply(table).tolist() == table[[1, 2, 4]].tolist()


@pytest.mark.parametrize("name", ["wordpiece", "byte-bpe", "sp-unigram"])
def test_a_term_survives_and_stays_out_of_longer_words(name, source):
    old = vm.extend(source(name), tokens=["cardio"])
    new = vm.trim(old, ["cardio cardiovascular"])
    assert new.tokenize("cardio cardiovascular") == old.tokenize("cardio cardiovascular")
    assert len(new.encode("cardio")) == 1
    if name == "byte-bpe":  # WordPiece and Unigram cannot keep a token out of longer words
        assert not any("cardio" in token for token in new.tokenize("cardiovascular"))
    assert not any("cardio" in token for token in vm.trim(old, ["a"], drop=["cardio"]).tokens)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 11}, r'22 tokens.*need 12.*scripts="seen"'),
        ({"size": 23}, r"22 tokens.*need 12"),
        ({"size": 12, "keep": ["low"]}, "need 14"),
        ({"scripts": "French"}, "not a Unicode script"),
        ({"scripts": []}, "scripts must be"),
        ({"keep": "low"}, "not a file"),
        ({"keep": ["low"], "drop": ["low"]}, "keep needs the token 'low</w>'"),
        ({"drop": ["[UNK]"]}, "special token with a role"),
        ({"weights": [1]}, "several corpora"),
        ({"texts": {"a": ["low"]}, "weights": {"b": 1}}, "one number for each"),
        ({"texts": {"a": ["low"]}, "weights": [-1]}, "0 or more"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.trim(vm.fit(FOUR_WORDS, merges=10), **{"texts": FOUR_WORDS} | options)


def test_the_librarys_own_errors_do_not_leak():
    lacks_its_unknown = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], unk_token="[UNK]"))
    with pytest.raises(vm.VocabMoveError, match="cannot encode"):
        vm.trim(lacks_its_unknown, ["abc"], size=2)


@pytest.mark.parametrize("name", ["byte-bpe", "sp-unigram"])
def test_the_curve_is_what_trimming_gives(name, source):
    old, texts, held_out = source(name), CODE[:300], [line for line in CODE[300:500] if line.strip()]
    curve = vm.trim_curve(old, texts, [800, 400, 600], held_out=[*held_out, " "], width=250, scripts="seen")
    assert curve["megabytes"].to_dict() == {400: 0.4, 600: 0.6, 800: 0.8}
    for size, share in curve["untouched"].items():
        new = vm.trim(old, texts, size=size, scripts="seen")
        assert share == np.mean([new.tokenize(text) == old.tokenize(text) for text in held_out])


def test_the_curve_holds_text_out_and_reads_the_width_from_a_model(source, tmp_path):
    source("byte-bpe").save(tmp_path / "model")
    (tmp_path / "model" / "config.json").write_text('{"n_embd": 500, "dtype": "bfloat16"}')
    curve = vm.trim_curve(tmp_path / "model", CODE[:200])
    assert curve.iloc[-1].to_dict() == {"rows": 900, "megabytes": 0.9, "untouched": 1}
    assert curve.loc[len(vm.trim(source("byte-bpe"), vm.split_corpus(CODE[:200])[0])), "untouched"] < 1


@pytest.mark.hub
@pytest.mark.parametrize("language", ["french", "russian"])
def test_a_third_fewer_sentences_change_than_under_the_five_line_rule(language, shared):
    old = published("google-bert/bert-base-multilingual-cased")
    train, rest = vm.split_corpus(
        (shared / "corpora" / f"{language}.txt").read_text("utf-8").splitlines()[:300]
    )
    sentences = [
        sentence for line in rest for sentence in re.split(r"(?<=[.!?])\s+", line) if sentence.strip()
    ]
    used, letters = Counter(id for ids in old.encode_batch(train) for id in ids), set("".join(train))
    spelled = [letters.issuperset(token.removeprefix("##")) for token in old.tokens]
    rule = set(sorted(range(len(old)), key=lambda id: (-used[id], not spelled[id]))[:32_000])
    new = vm.trim(old, train, size=32_000, scripts="seen")
    changed = sum(new.tokenize(sentence) != old.tokenize(sentence) for sentence in sentences)
    assert changed <= 2 / 3 * sum(not rule.issuperset(ids) for ids in old.encode_batch(sentences))
    assert new.roles["unk"] not in new.encode(string.printable.replace("`", ""))


@pytest.mark.parametrize("given", [list, iter])
def test_a_token_of_many_texts_outranks_a_commoner_one_of_one_text(given):
    texts = ["kiln " * 8, "oven", "oven", "oven", "oven"]
    old = vm.fit({"kiln": 2, "oven": 2}, scheme="wordpiece")
    size = len(old) - len(old.merges) + 1
    assert {"kiln", "oven"}.intersection(vm.trim(old, given(texts), size=size).tokens) == {"oven"}
    assert {"kiln", "oven"}.intersection(vm.trim(old, {"kiln": 8, "oven": 4}, size=size).tokens) == {"kiln"}


def test_warnings_point_at_the_callers_line():
    old = vm.fit(FOUR_WORDS, merges=10)
    with pytest.warns(vm.VocabMoveWarning) as caught:
        vm.trim(old, FOUR_WORDS, keep=["zoo"], drop=["wide", "dest</w>"])
        vm.extend(old, tokens=["low"])
    assert [warning.filename for warning in caught] == [__file__] * 4


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "byte-bpe", "sp-bpe", "sp-unigram"])
@pytest.mark.parametrize("add", [12, 40])  # part of the password is learned, or all of it
@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
def test_a_dropped_word_takes_the_tokens_that_only_built_it(name, add, source):
    secret, others = "xkqzvwpmrtybncldhgfs", ["the oven"] * 20
    texts = [f"a {secret}"] * 30 + others
    old = vm.extend(source(name), texts, add=add)

    def pieces(vocabulary):
        learned = (old.pieces[old.ids[token]] for token in set(vocabulary.tokens) - set(source(name).tokens))
        return [piece.data for piece in learned if len(piece.data) > 2 and piece.data.decode() in secret]

    assert pieces(old)
    for corpus in (texts, others):
        most = vm.trim_curve(old, corpus, drop=[secret], held_out=others)["rows"].max()
        for size in (None, most):
            new = vm.trim(old, corpus, drop=[secret], size=size)
            assert not pieces(new) and new.tokenize(others[0]) == old.tokenize(others[0])
            assert new.decode(new.encode(secret)) == old.decode(old.encode(secret))


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe"])
@given(WORDS)
@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
def test_a_piece_that_another_word_uses_stays(scheme, words):
    old, word = vm.fit([*words * 2, "abcx abcx"], scheme=scheme), "abcx"
    new = vm.trim(old, [*words, word], drop=[word])
    assert [new.tokenize(other) for other in words] == [old.tokenize(other) for other in words]


def test_a_saved_move_does_not_spell_what_was_dropped(source, tmp_path):
    texts = ["a xkqzvwpmrtyb"] * 2
    old = vm.extend(source("byte-bpe"), texts, add=12)
    assert "xkqzvwpmrtyb" in old.tokens[-1]
    vm.move(old, vm.trim(old, texts, drop=["xkqzvwpmrtyb"])).save(tmp_path / "move.json")
    assert not re.search("xkq|qzv|vwp|pmr|tyb", (tmp_path / "move.json").read_text())


@pytest.mark.filterwarnings("error::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize("scheme", ["byte-bpe", "bpe", "wordpiece"])
def test_an_item_of_several_words_takes_the_pieces_that_only_built_it(scheme):
    secrets = ["quokka77zyzzyva", "Xiomara Vuyk"]
    texts = [*ENGLISH, *["use quokka77zyzzyva for Xiomara Vuyk now"] * 9, "the user Xiomara"]
    old = vm.fit(texts, scheme=scheme)
    assert "Vuyk" in str(old.tokens) and "zyzzyva" in str(old.tokens)
    for new in (vm.trim(old, texts, drop=secrets), vm.fit(texts * 2, scheme=scheme, drop=secrets)):
        assert not re.search("quo|okk|zyz|yva|Vu|uyk", str(new.tokens))
        assert len(new.encode(" Xiomara")) == 1  # it also stands alone
