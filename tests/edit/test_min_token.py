"""Minimum-token encoding for every family of vocabulary, against brute force."""

import json
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shortest_cuts import shortest_cuts
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import vocabmove as vm
from vocabmove.core.pieces import BYTE_NAMES, FALLBACK_NAMES

words = st.text("abc", min_size=1, max_size=8)
pieces = st.sets(st.text("abc", min_size=2, max_size=4), max_size=12).map(sorted)
SENTENCE = "the baker  folded the dough,\nthen the report was filed."


def numbered(tokens):
    return {token: id for id, token in enumerate(dict.fromkeys(tokens))}


def loaded(model, pre_tokenizer=None, decoder=None):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoder
    return vm.load(tokenizer)


def with_fallback(tokens, unknown="<unk>"):
    vocab = numbered([*([unknown] if unknown else []), *FALLBACK_NAMES, "▁", *tokens])
    decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    model = models.BPE(vocab, [], unk_token=unknown, byte_fallback=True)
    return loaded(model, pre_tokenizers.Metaspace(prepend_scheme="never"), decoder)


def end_marked(tokens, pre_tokenizer):
    model = models.BPE(numbered(["<unk>", *tokens]), [], unk_token="<unk>", end_of_word_suffix="</w>")
    return loaded(model, pre_tokenizer, decoders.BPEDecoder())


def like_clip(tokens):
    word = pre_tokenizers.Split(Regex(r"\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"), "removed", invert=True)
    pre_tokenizer = pre_tokenizers.Sequence([word, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    return end_marked([*BYTE_NAMES, *(name + "</w>" for name in BYTE_NAMES), *tokens], pre_tokenizer)


@pytest.fixture(
    scope="module",
    params=["bpe", "wordpiece", "byte-bpe", "stream-bpe", "word", "unigram", "fallback", "clip"],
)
def old(request):
    texts = [*vm.read_corpus("pastry"), *vm.read_corpus("reports"), SENTENCE]
    if request.param == "fallback":
        return vm.fit(texts, like=with_fallback([]), merges=60)
    if request.param == "clip":
        return vm.fit(texts, like=like_clip([]), merges=60)
    if request.param == "unigram":
        template = loaded(
            models.Unigram([("<unk>", 0), ("a", -2)], 0), pre_tokenizers.Metaspace(), decoders.Metaspace()
        )
        return vm.fit(texts, like=template, size=100)
    return vm.fit(texts, scheme=request.param, **({} if request.param == "word" else {"merges": 60}))


@given(pieces, st.lists(words, min_size=1, max_size=3))
def test_byte_level_cuts_are_the_shortest(extra, text):
    tokens = [*BYTE_NAMES, *extra, *("Ġ" + piece[1:] for piece in extra)]
    pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    shortest = vm.min_token(loaded(models.BPE(numbered(tokens), []), pre_tokenizer))
    expected = sum(len(shortest_cuts("Ġ" + word, tokens)[0]) for word in text)
    assert len(shortest.encode(" ".join(text))) == expected


@given(pieces, pieces, words, words)
def test_wordpiece_cuts_are_the_shortest(starts, inners, first, second):
    tokens = ["[UNK]", *"abc", *starts, *("##" + piece for piece in [*"abc", *inners])]
    shortest = vm.min_token(loaded(models.WordPiece(numbered(tokens)), pre_tokenizers.BertPreTokenizer()))
    cuts = [shortest_cuts(word, tokens, inner="##") for word in (first, second)]
    assert shortest.tokenize(f"{first}\t {second}") in [a + b for a in cuts[0] for b in cuts[1]]


@given(pieces, pieces, words, words, st.booleans())
def test_end_marked_cuts_are_the_shortest(inners, ends, first, second, as_bytes):
    tokens = [*"abc", *inners, *(piece + "</w>" for piece in [*"abc", *ends])]
    old = like_clip(tokens) if as_bytes else end_marked(tokens, pre_tokenizers.WhitespaceSplit())
    cuts = [shortest_cuts(word, tokens, end="</w>") for word in (first, second)]
    assert vm.min_token(old).tokenize(f" {first}\n {second}") in [a + b for a in cuts[0] for b in cuts[1]]


@given(
    st.sets(st.text("ab ", min_size=2, max_size=4), max_size=12).map(sorted),
    st.text("ab ", min_size=1, max_size=9),
)
def test_stream_cuts_are_the_shortest(extra, text):
    tokens = [*"ab ", *extra]
    assert vm.min_token(loaded(models.BPE(numbered(tokens), []))).tokenize(text) in shortest_cuts(
        text, tokens
    )


@given(pieces, words, words, st.sampled_from(["<unk>", None]))
def test_cuts_round_a_byte_fallback_are_the_shortest(extra, first, second, unknown):
    tokens = [*"abc", *extra]
    cut = vm.min_token(with_fallback(tokens, unknown)).tokenize(f"{first}é{second}")
    assert cut in [
        [*a, "<0xC3>", "<0xA9>", *b]
        for a in shortest_cuts(first, tokens)
        for b in shortest_cuts(second, tokens)
    ]


@pytest.mark.parametrize("pre_tokenizer", ["WhitespaceSplit", "Whitespace", "BertPreTokenizer"])
def test_words_end_where_the_old_pre_tokenizer_ended_them(pre_tokenizer):
    text = "a,b..c_d  é²$\u00a0中文 it's\n[x]"
    letters = sorted(set(text) - set(" \n\u00a0"))
    old = end_marked(
        [*letters, *(letter + "</w>" for letter in letters)], getattr(pre_tokenizers, pre_tokenizer)()
    )
    assert vm.min_token(old).encode(text) == old.encode(text)


def test_a_tie_goes_to_the_longer_last_token():
    assert vm.min_token(loaded(models.BPE(numbered([*"abc", "ab", "bc"]), []))).tokenize("abc") == ["a", "bc"]


def test_ids_pieces_and_decoding_are_unchanged(old):
    shortest = vm.min_token(old)
    assert (shortest.tokens, shortest.pieces, shortest.roles) == (old.tokens, old.pieces, old.roles)
    ids = shortest.encode(SENTENCE)
    assert len(ids) <= len(old.encode(SENTENCE))
    assert shortest.decode(ids) == old.decode(old.encode(SENTENCE))
    assert shortest.decode([0, *ids, 0]) == old.decode([0, *ids, 0])
    assert vm.min_token(shortest) == shortest


def test_the_saved_file_is_standard_and_reads_back(old, tmp_path):
    shortest, text = vm.min_token(old), f"{SENTENCE} 中 a</w>b ##the"
    shortest.save(tmp_path / "saved")
    library = Tokenizer.from_file(str(tmp_path / "saved" / "tokenizer.json"))
    assert library.encode(text).ids == shortest.encode(text)
    for again in (vm.load(tmp_path / "saved"), vm.load(library)):
        assert (again.tokens, again.pieces, again.scheme) == (old.tokens, old.pieces, shortest.scheme)
        assert again.encode(text) == shortest.encode(text)
    assert (
        json.loads(vm.load(tmp_path / "saved").backend.files()["tokenizer.json"])["model"]
        == json.loads(shortest.backend.files()["tokenizer.json"])["model"]
    )


@pytest.mark.models
def test_transformers_gives_the_same_ids(old):
    shortest, text = vm.min_token(old), f"{SENTENCE} 中 [UNK] <unk> <0x41>"
    tokenizer = shortest.to_transformers()
    assert tokenizer(text, add_special_tokens=False)["input_ids"] == shortest.encode(text)
    assert len(tokenizer) == len(old)
    assert vm.load(tokenizer).tokens == old.tokens


def test_it_is_a_source_and_a_target_of_a_move(old):
    shortest, other = vm.min_token(old), vm.fit(vm.read_corpus("pastry"), scheme="byte-bpe")
    assert vm.move(old, shortest).sources == tuple((id,) for id in range(len(old)))
    assert vm.move(other, shortest).sources == vm.move(other, old).sources
    before, after = vm.move(old, other).to_frame(), vm.move(shortest, other).to_frame()
    clean = ~(before.reaches_unknown | before.other_position | before.lost_bytes)
    assert clean.sum() > 20
    assert not (after.reaches_unknown | after.lost_bytes)[clean].any()
    assert (after.old_ids.map(len) <= before.old_ids.map(len))[clean].all()


def test_a_marked_source_rereads_by_the_shortest_cut():
    tokens = ["[UNK]", "a", "ab", "##b", "##c", "##d", "##bcd"]
    greedy, new = (
        loaded(models.WordPiece(numbered(listed)), pre_tokenizers.WhitespaceSplit())
        for listed in (tokens, ["[UNK]", "abcd"])
    )
    assert vm.move(greedy, new).sources[1] == (2, 4, 5)
    assert vm.move(vm.min_token(greedy), new).sources[1] == (1, 6)


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe"])
def test_it_can_be_trimmed_extended_and_imitated(scheme):
    reports, pastry = list(vm.read_corpus("reports")), list(vm.read_corpus("pastry"))
    shortest = vm.min_token(vm.fit(reports + pastry, scheme=scheme, merges=40))

    def length(vocabulary):
        assert vocabulary.scheme == "min-token"
        return sum(map(len, vocabulary.encode_batch(pastry)))

    assert length(vm.extend(shortest, pastry, add=10)) <= length(shortest) - 10
    assert length(vm.trim(shortest, pastry, size=len(shortest) - 2)) == length(shortest)
    assert length(vm.fit(pastry, like=shortest, size=len(shortest))) < length(shortest)


@pytest.mark.parametrize("letters", ["A<>0x41", "A0x41", "A<0x41", "A"])
def test_a_byte_tokens_name_in_a_text_stays_text(letters):
    shortest = vm.min_token(with_fallback(letters))
    assert shortest.decode(shortest.encode("A<0x41> <0x41>")) == "A<0x41> <0x41>"


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "stream-bpe"])
@pytest.mark.parametrize("text", ["[UNK] a[UNK]a", "a</w>b </w> a", "##a a##b ##"])
def test_literal_markers_stay_text(scheme, text):
    shortest = vm.min_token(vm.fit([text] * 2, scheme=scheme, merges=1))
    assert shortest.roles["unk"] not in shortest.encode(text)
    assert shortest.decode(shortest.encode(text)) == text


def test_the_unknown_token_takes_only_what_nothing_else_can():
    shortest = vm.min_token(vm.fit(["UNK UNK"], scheme="stream-bpe", merges=0))
    assert shortest.tokenize("[UNK]") == ["[UNK]", "U", "N", "K", "[UNK]"]


def test_without_an_unknown_token_a_missing_byte_is_dropped_as_before():
    old = loaded(models.BPE(numbered("ab"), []), pre_tokenizers.ByteLevel(add_prefix_space=False))
    assert vm.min_token(old).encode("a\x04b") == old.encode("a\x04b") == [0, 1]


def test_the_one_inexact_case_warns():
    with pytest.warns(vm.VocabMoveWarning, match="'é'"):
        vm.min_token(with_fallback(["a", "éa"]))
    with warnings.catch_warnings(action="error"):
        vm.min_token(with_fallback(["a", "é", "éa"]))


def test_markers_that_cannot_be_stored_are_refused():
    with pytest.raises(vm.VocabMoveError, match="Digits"):
        vm.min_token(end_marked(["a</w>"], pre_tokenizers.Digits()))
    with pytest.raises(vm.VocabMoveError, match="hold spaces"):
        vm.min_token(loaded(models.WordPiece(numbered(["[UNK]", "a b"]))))


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "google-bert/bert-base-cased", "google-t5/t5-small"]
)
def test_published_vocabularies_never_get_longer(name):
    old = vm.load(name)
    shortest = vm.min_token(old)
    texts = [SENTENCE, "Unbelievably, the thermoregulatory policymakers overanalysed Kirchhoff's lemmatiser."]
    before, after = old.encode_batch(texts), shortest.encode_batch(texts)
    assert list(map(shortest.decode, after)) == list(map(old.decode, before))
    assert all(len(new) <= len(ids) for new, ids in zip(after, before, strict=True))
