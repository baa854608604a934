import functools
import warnings

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sample_texts import CODE, FOUR_WORDS, MIXED, SCRIPTS, TOKENIZERS, published, train_sentencepiece
from tokenizers import Tokenizer, models

import vocabmove as vm

OURS = ["bpe", "wordpiece", "byte-bpe", "stream-bpe"]
SOURCES = [
    *OURS,
    "sp-bpe",
    "sp-unigram",
    *(pytest.param(name, marks=pytest.mark.hub) for name in TOKENIZERS[1:-1]),
]
DOMAIN = [*vm.read_corpus("pastry"), *vm.read_corpus("reports"), *SCRIPTS[:4]] * 3
WORDS = st.lists(st.text("abc", min_size=1, max_size=8), min_size=3, max_size=25)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    @functools.cache
    def make(name):
        if name.startswith("sp-"):
            path = tmp_path_factory.mktemp("sp") / "sp.model"
            return vm.load(train_sentencepiece(path, model_type=name[3:], byte_fallback=name == "sp-bpe"))
        return vm.fit(MIXED, scheme=name, size=900) if name in OURS else published(name)

    return make


def reloaded(vocabulary, folder):
    """The library refuses a file with a dangling merge."""
    vocabulary.save(folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def length(vocabulary, texts):
    return sum(map(len, vocabulary.encode_batch(texts)))


@pytest.mark.parametrize("name", SOURCES)
def test_extend_keeps_old_ids_and_every_new_token_is_reachable(name, source, tmp_path):
    old = source(name)
    new = vm.extend(old, DOMAIN, add=40)
    assert (new.tokens[: len(old)], len(set(new.tokens)), new.roles) == (old.tokens, len(old) + 40, old.roles)
    plain = reloaded(new, tmp_path)
    assert [plain.token_to_id(token) for token in new.tokens] == list(range(len(new)))
    for id in range(len(old), len(new)):
        if name == "bpe":  # only a word's last piece can be given to this model alone
            spelling = new.tokens[id].removesuffix("</w>") if new.pieces[id].ends else new.tokens[id] + "☃"
        else:
            spelling = new.tokens[id]
        assert plain.model.tokenize(spelling)[0].id == id, new.tokens[id]
    unknown = old.roles.get("unk")
    known = [text for text in DOMAIN if unknown not in old.encode(text)]
    assert length(new, known) < length(old, known)


@given(WORDS, st.integers(0, 6))
def test_extending_on_the_same_text_is_fitting_for_longer(words, first):
    whole = vm.fit(words)
    assume(len(whole.merges) >= first)
    assert vm.extend(vm.fit(words, merges=first), words, add=len(whole.merges) - first) == whole


def test_extend_learns_a_missing_letter_first():
    new = vm.extend(vm.fit(FOUR_WORDS, merges=3), ["zlow zlow"], add=2)
    assert new.tokens[15:] == ("z", "low</w>")


def test_extend_says_when_the_corpus_runs_out():
    with pytest.warns(vm.VocabMoveWarning, match="after 1 of 5"):
        vm.extend(vm.fit(FOUR_WORDS, merges=3), ["low low"], add=5)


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
    assert length(new, CODE) < 0.7 * length(old, CODE)


@pytest.mark.parametrize("size", [11, 23])
def test_a_trim_out_of_range_states_the_range(size):
    with pytest.raises(vm.VocabMoveError, match=r"22 rows.*need 12"):
        vm.trim(vm.fit(FOUR_WORDS, merges=10), FOUR_WORDS, size=size)


def test_the_librarys_own_errors_do_not_leak():
    lacks_its_unknown = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], unk_token="[UNK]"))
    with pytest.raises(vm.VocabMoveError, match="cannot encode"):
        vm.trim(lacks_its_unknown, ["abc"], size=2)


def test_an_added_token_stays_a_word_through_extend_and_min_token(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[UNK]", *"the", "##h", "##e"]))
    bert = reloaded(vm.load(tmp_path), tmp_path / "saved")
    bert.add_tokens(["COVID"])
    shortest = vm.min_token(vm.extend(bert, ["the the"], add=2))
    assert shortest.decode(shortest.encode("the covid the")).lower() == "the covid the"
