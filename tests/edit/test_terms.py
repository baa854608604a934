import functools
import io
import re

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_texts import MIXED, SCRIPTS, published
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

import vocabmove as vm
from vocabmove.tokenizer import terms
from vocabmove.tokenizer.spec import steps

pytestmark = pytest.mark.filterwarnings("ignore:Already one token")

# Some overlap, and `self` and `parser` are in the small vocabularies already, at least in one form.
TERMS = ["HER2", "PD-L1", "L1", "Zürich", "heart attack", "heart", "cardio", "C++", "self", "parser"]
NEAR_MISSES = ["cardiovascular", "xcardio", "HER25", "Züricher", "cardio_x", "hearts", "the", "of", "2024"]
GAPS = [" ", "  ", "\n", "\n\n", "\n    ", "\t", ", ", ". ", " (", ") ", '"', "/", "'s "]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXT = [*MIXED[:900], *SCRIPTS, *NEAR_MISSES, *GAPS, "ü"]


def trained(model, trainer, normalizer, pre_tokenizer, decoder, **options):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    tokenizer.train_from_iterator(TEXT, trainer(vocab_size=700, show_progress=False, **options))
    return tokenizer


def byte_level(pre_tokenizer):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return trained(
        models.BPE(),
        trainers.BpeTrainer,
        None,
        pre_tokenizer,
        decoders.ByteLevel(),
        initial_alphabet=alphabet,
    )


def wordpiece(lowercase):
    stages = (
        normalizers.BertNormalizer(lowercase=lowercase),
        pre_tokenizers.BertPreTokenizer(),
        decoders.WordPiece(),
    )
    return trained(models.WordPiece(), trainers.WordPieceTrainer, *stages, special_tokens=["[UNK]"])


def metaspace(scheme):
    stages = (
        normalizers.NFKC(),
        pre_tokenizers.Metaspace(prepend_scheme=scheme),
        decoders.Metaspace(prepend_scheme=scheme),
    )
    return trained(models.BPE(), trainers.BpeTrainer, *stages)


def piece_model(kind, **options):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=written,
        model_type=kind,
        vocab_size=800,
        byte_fallback=True,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())


KEEPS_ALL = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
BYTES_ONLY = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
MAKERS = {
    "gpt2": lambda: byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "llama3": lambda: byte_level(
        pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(LLAMA_3), "isolated"), BYTES_ONLY])
    ),
    "roberta": lambda: byte_level(pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "llama2": lambda: piece_model("bpe", **KEEPS_ALL),
    "gemma": lambda: piece_model("bpe", add_dummy_prefix=False, **KEEPS_ALL),
    "mistral": lambda: metaspace("first"),
    "metaspace": lambda: metaspace("always"),
    "unigram": lambda: piece_model("unigram"),
    "cased": lambda: wordpiece(False),
    "uncased": lambda: wordpiece(True),
}
PUBLISHED = ["HuggingFaceTB/SmolLM2-135M", "google-t5/t5-small"]
FAMILIES = [*MAKERS, *(pytest.param(name, marks=pytest.mark.hub) for name in PUBLISHED)]


@functools.cache
def pair(name):
    old = vm.load(MAKERS[name]()) if name in MAKERS else published(name)
    return old, vm.extend(old, tokens=TERMS)


@functools.cache
def auto_tokenizer(name):
    return pair(name)[1].to_transformers()


def texts_of(words):
    parts = st.lists(st.tuples(st.sampled_from(words), st.sampled_from(GAPS)), min_size=1, max_size=6)
    return st.builds(
        lambda first, rest, last: first + "".join(word + gap for word, gap in rest) + last,
        st.sampled_from(["", *GAPS]),
        parts,
        st.sampled_from(["", *words]),
    )


def occurrences(text):
    """Where the terms stand as whole words, by Python's own regexes."""
    longest_first = "|".join(map(re.escape, sorted(TERMS, key=len, reverse=True)))
    return [match.group() for match in re.finditer(rf"(?<!\w)(?:{longest_first})(?!\w)", text)]


@pytest.mark.parametrize("name", FAMILIES)
@given(texts_of([*TERMS, *NEAR_MISSES, "heart attacks"]))
def test_each_term_is_one_token_that_decodes_to_itself(name, text):
    old, new = pair(name)
    lacking = [term for term in TERMS if len(old.encode(f"({term}")) > 2 or len(old.encode(term)) > 1]
    said = iter(new.decode([id]).strip() for id in new.encode(text))
    for term in occurrences(text):
        assert term not in lacking or term in said, new.tokenize(text)
    if old.markers.space and old.roles.get("unk") not in old.encode(text):
        assert new.decode(new.encode(text)) == old.decode(old.encode(text))


@pytest.mark.parametrize("name", FAMILIES)
@given(texts_of(NEAR_MISSES) | st.text(st.characters(exclude_categories=["Cs", "Cn"])))
def test_no_other_text_is_cut_differently(name, text):
    old, new = pair(name)
    assert new.encode(text) == old.encode(text) or occurrences(text.upper())


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "llama3"])
@given(texts_of(["HER2", "PD-L1", "Zürich", "heart attack", "the", "of"]))
def test_the_text_round_a_term_keeps_its_tokens(name, text):
    """Llama 3's pattern is left out, since it puts `(` into the same word as the letters after it."""
    old, new = pair(name)
    before = iter(old.encode(text))
    kept = [id for id in new.encode(text) if id < len(old)]
    straddles = old.markers.space == "▁" and re.search(r"\S[HPZh]|[2h1k][^\w\s]", text)
    assert straddles or all(id in before for id in kept), (old.tokenize(text), new.tokenize(text))


@pytest.mark.models
@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=20)
@given(texts_of([*TERMS, *NEAR_MISSES]))
def test_auto_tokenizer_gives_the_same_ids_and_text(name, text):
    new, tokenizer = pair(name)[1], auto_tokenizer(name)
    ids = tokenizer(text, add_special_tokens=False).input_ids
    assert ids == new.encode(text)
    assert tokenizer.decode(ids, clean_up_tokenization_spaces=False) == new.decode(ids)


@pytest.mark.parametrize("name", MAKERS)
def test_terms_survive_saving_learning_trimming_and_more_terms(name, tmp_path):
    old, new = pair(name)
    text = "HER2 (PD-L1) in Zürich\ncardio cardiovascular heart attacks"
    new.save(tmp_path)
    assert vm.load(tmp_path) == new
    in_two_steps = vm.extend(vm.extend(old, tokens=TERMS[:4]), tokens=TERMS)
    assert in_two_steps.tokenize(text) == new.tokenize(text) and len(in_two_steps) == len(new)
    assert vm.trim(new, [text], size=len(new) - 20).tokenize(text) == new.tokenize(text)
    for both in (vm.extend(old, TEXT[:200], add=5, tokens=TERMS), vm.extend(new, TEXT[:200], add=5)):
        assert both.decode(both.encode("the heart attack")[-1:]).strip() == "heart attack"


@pytest.mark.parametrize("name", MAKERS)
def test_a_terms_rows_come_from_its_old_pieces(name):
    old, new = pair(name)
    moved = vm.move(old, new)
    assert moved.sources[: len(old)] == tuple((id,) for id in range(len(old)))
    for before in ("the", "the\n") if name in {"gpt2", "llama2", "gemma"} else ("the",):
        text = before + " " * (before == "the") + "heart attack"
        assert [source for id in new.encode(text) for source in moved.sources[id]] == old.encode(text)


@pytest.mark.parametrize("name", ["gpt2", "llama2", "cased"])
def test_a_term_is_found_in_text_without_spaces(name):
    new = vm.extend(pair(name)[0], tokens=["心脏病", "HER2"])
    said = [new.decode([id]) for id in new.encode("有心脏病的HER2阳性")]
    assert "心脏病" in said and "HER2" in said


def test_an_uncased_vocabulary_finds_a_term_in_any_case():
    new = pair("uncased")[1]
    assert new.decode(new.encode("her2 ZURICH")) == "HER2 Zürich"


def test_wordpiece_keeps_its_pipeline_unless_terms_overlap():
    old = pair("cased")[0]
    new = vm.extend(old, tokens=["HER2", "PD-L1", "heart attack"])
    assert new.backend.spec | {"added_tokens": []} == old.backend.spec | {"added_tokens": []}


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "stream-bpe", "word"])
def test_our_own_schemes_take_terms_too(scheme):
    old = vm.fit({"low": 5, "lower": 2, "newest low": 6}, scheme=scheme)
    new = vm.extend(old, tokens=["lo", "new-low"])
    assert len(new.encode("lo new-low")) == 2 and new.encode("lower") == old.encode("lower")
    assert new.decode(new.encode("lo new-low low")) == "lo new-low low"


def test_a_term_that_is_one_token_already_is_reported_and_not_added():
    old = vm.fit(["low low lower"] * 2, scheme="byte-bpe")
    with pytest.warns(vm.VocabMoveWarning, match="not added again: 'low'"):
        assert vm.extend(old, tokens=["low"]) == old
    with pytest.warns(vm.VocabMoveWarning, match="only the other form is added: 'lower'"):
        new = vm.extend(old, tokens=["lower", "lower "])
    assert len(new) == len(old) + 1 and new.encode("lower lower") == [len(old), old.ids["Ġlower"]]


def test_a_term_spelled_like_a_bytes_name_gets_its_own_row():
    new = vm.extend(pair("gpt2")[0], tokens=["Ø"])
    assert new.decode(new.encode("Ø (Ø) ا")) == "Ø (Ø) ا" and len(new.encode("Ø")) == 1


def test_runs_of_spaces_that_are_added_tokens_are_read_as_spaces():
    gemma = metaspace("never")
    gemma.add_tokens(["▁" * 9])
    moved = vm.move(pair("gpt2")[0], gemma)
    assert moved.old.decode(moved.sources[gemma.token_to_id("▁" * 9)]) == " " * 9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "nothing to add"),
        ({"add": 5}, "both texts and add"),
        ({"texts": ["HER2"]}, "pass tokens="),
        ({"tokens": "HER2"}, "not a file"),
        ({"tokens": [" "]}, "blank"),
        ({"tokens": ["x" * 201]}, "limit"),
        ({"tokens": ["a[UNK]b"]}, "cannot be one token"),
        ({"tokens": ["<a>"], "special": ["<a>"]}, "Choose one"),
    ],
)
def test_bad_terms_are_refused_with_the_cause(options, cause):
    with pytest.raises(vm.VocabMoveError, match=cause):
        vm.extend(pair("cased")[0], **options)


@pytest.mark.parametrize("name", MAKERS)
def test_terms_are_told_apart_whatever_their_storage(name):
    old, new = pair(name)
    spec = vm.extend(new, special=["<|tool|>"]).backend.spec
    assert terms.term_ids(spec) == set(terms.term_pieces(spec)) == set(range(len(old), len(new)))
    assert {piece.data.decode() for piece in terms.term_pieces(spec).values()} <= set(TERMS)
    others = [token["content"] for token in terms.other_added_tokens(spec)]
    assert others == [*(token["content"] for token in old.backend.added_tokens), "<|tool|>"]
    for stage in ("normalizer", "pre_tokenizer", "decoder"):
        assert steps(terms.without_term_matching(spec), stage) == steps(old.backend.spec, stage)
