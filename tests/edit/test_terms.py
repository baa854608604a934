import functools
import itertools
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from term_families import FAMILIES, MAKERS, NEAR_MISSES, TERMS, TEXT, metaspace, pair, texts_of

import vocabmove as vm
from vocabmove.core.move import starts_from
from vocabmove.tokenizer import terms, trie
from vocabmove.tokenizer.spec import steps

pytestmark = pytest.mark.filterwarnings("ignore:Already one token")


@functools.cache
def sources(name):
    return vm.move(*pair(name)).sources


def as_decoded(name, term):
    return term.lower().replace("ü", "u") if name == "uncased" else term


@functools.cache
def auto_tokenizer(name):
    return pair(name)[1].to_transformers()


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
        assert term not in lacking or as_decoded(name, term) in said, new.tokenize(text)
    if old.markers.space and old.roles.get("unk") not in old.encode(text):
        assert new.decode(new.encode(text)) == old.decode(old.encode(text))


@pytest.mark.parametrize("name", FAMILIES)
@given(texts_of(NEAR_MISSES) | st.text(st.characters(exclude_categories=["Cs", "Cn"])))
@example('cardio_x, "cardio2\n\n2cardio x_cardio (cardio2 Zürich2 cardio\u0301')
def test_no_other_text_is_cut_differently(name, text):
    old, new = pair(name)
    ids = new.encode(text)
    if old.scheme == "unigram":  # inside a word, a term can stand for the very pieces that were there
        ids = [source for id in ids for source in sources(name)[id]]
    begins_a_word = old.scheme == "wordpiece" and re.search(r"(?<![^\W_])(cardio|HER2|Zürich|heart)", text)
    assert ids == old.encode(text) or occurrences(text.upper()) or begins_a_word


def test_in_wordpiece_a_term_can_begin_a_longer_word_but_not_go_on_one():
    old, new = pair("cased")
    assert new.tokenize("HER25") == ["HER2", "##5"] and new.encode("xHER2") == old.encode("xHER2")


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
    assert new.decode(new.encode("her2 ZURICH")) == "her2 zurich"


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
        ({"tokens": ["##qq"]}, "means something else"),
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
    assert {piece.data.decode() for piece in terms.term_pieces(spec).values()} <= {
        as_decoded(name, t) for t in TERMS
    }
    others = [token["content"] for token in terms.other_added_tokens(spec)]
    assert others == [*(token["content"] for token in old.backend.added_tokens), "<|tool|>"]
    for stage in ("normalizer", "pre_tokenizer", "decoder"):
        assert steps(terms.without_term_matching(spec), stage) == steps(old.backend.spec, stage)


@given(st.sets(st.text("ab (?:|)\\\n.", min_size=1, max_size=4), min_size=1))
@example({"".join(letters) for letters in itertools.product("ab-]^&\\[~(é ", repeat=3)})
def test_a_trie_matches_its_texts_and_can_be_read_back(texts):
    regex = trie.trie_of(texts)
    assert all(re.fullmatch(regex, text) for text in texts)
    assert sorted(trie.texts_of(regex + ")(?:more)")) == sorted(texts)


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("gpt2", ["ĠZÃ¼rich", "ZÃ¼rich", "ĠheartĠattack", "heartĠattack"]),
        ("llama2", ["▁Zürich", "Zürich", "▁heart▁attack", "heart▁attack"]),
        ("unigram", ["▁Zürich", "Zürich", "▁heart▁attack", "heart▁attack"]),
        ("cased", ["Zürich", "heart attack"]),
    ],
)
def test_a_term_is_an_ordinary_token_of_the_model(name, spellings):
    old = pair(name)[0]
    new = vm.extend(old, tokens=["Zürich", "heart attack"])
    assert list(new.tokens[len(old) :]) == spellings and len(new.backend.spec["model"]["vocab"]) == len(new)
    for part in ("added_tokens", "normalizer"):
        assert new.backend.spec[part] == old.backend.spec[part]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_terms_offsets_cover_it_and_at_most_its_space(name):
    old, new = pair(name)
    text = 'PD-L1 (HER2) "heart attack",\nPD-L1 of HER2'
    ids, offsets = new.backend.engine.locate(text)
    spans = [text[start:stop] for id, (start, stop) in zip(ids, offsets, strict=True) if id >= len(old)]
    assert [span.lstrip() for span in spans] == ["PD-L1", "HER2", "heart attack", "PD-L1", "HER2"]


@pytest.mark.parametrize("name", FAMILIES)
def test_symbols_and_line_breaks_are_found_beside_any_letter(name):
    new = vm.extend(pair(name)[0], tokens=["⇶", "⇶⇶", "\n", "\n\n\n"])
    for text, symbol in [("the⇶of", "⇶"), ("the⇶⇶2", "⇶⇶"), ("the\nof", "\n"), ("the\n\n\nof", "\n\n\n")]:
        assert symbol in [new.decode([id]) for id in new.encode(text)], new.tokenize(text)
    with pytest.warns(vm.VocabMoveWarning, match="not added again"):
        assert vm.extend(new, tokens=["⇶", "\n", "\n\n\n"]) == new


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama2", "gemma", "mistral"])
def test_terms_wake_no_token_that_no_merge_reaches(name):
    old = pair(name)[0]
    unreached = [old.markers.space + "ofthe", "ofthe", "oftheofthe"]
    old = old.with_tokens([*old.tokens, *unreached], merges=old.merges)
    new = vm.extend(old, tokens=["HER2"])
    for text in ("ofthe", " ofthe", "the ofthe\nofthe", "oftheofthe", "<0x41>", "<unk>", "<s>"):
        assert new.encode(text) == old.encode(text)
    assert old.ids[unreached[0]] not in new.encode("HER2 ofthe")
    named = vm.extend(new, tokens=["ofthe"])
    assert len(named) == len(new) and named.encode("HER2 ofthe")[1:] == [old.ids[unreached[0]]]


def test_a_token_that_would_wake_and_cannot_be_cut_is_refused():
    old = vm.fit(["low"], scheme="byte-bpe")
    old = old.with_tokens([*old.tokens, "Ã©"], merges=old.merges)
    with pytest.raises(vm.VocabMoveError, match=r"No merge reaches.*Ã©"):
        vm.extend(old, tokens=["HER2"])


@pytest.mark.parametrize("name", [*MAKERS, "bpe"])
def test_terms_stay_whole_words_in_every_later_edit(name):
    new = pair(name)[1] if name in MAKERS else vm.extend(vm.fit(TEXT, size=500), tokens=TERMS)
    texts = [*TEXT[:200], *["HER2 HER25 cardiovascular heart attack"] * 9]
    edits = [vm.extend(new, texts, add=20), vm.trim(new, texts), vm.fit(texts, like=new, size=len(new) - 30)]
    for edited in edits:
        assert len(set(edited.tokens)) == len(edited)
        assert len(edited.encode("HER2 heart attack PD-L1")) == 3
        assert len(terms.term_ids(edited.backend.spec)) == len(terms.term_ids(new.backend.spec))
        assert "nothing" not in vm.move(new, edited).routes
    assert edits[1].tokenize(texts[-1]) == new.tokenize(texts[-1])


@pytest.mark.parametrize("name", ["gpt2", "llama2", "cased"])
def test_terms_survive_the_minimum_token_encoder(name, tmp_path):
    fewest = vm.min_token(pair(name)[1])
    fewest.save(tmp_path)
    assert len(vm.load(tmp_path).encode("HER2 heart attack PD-L1")) == 3


@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize("name", [*MAKERS, "bpe"])
def test_a_dropped_term_is_in_no_saved_file(name, tmp_path):
    source = pair(name)[0] if name in MAKERS else vm.fit(TEXT, size=500)
    old = vm.extend(source, tokens=["zqnightjar", "zqnight-jar", "HER2"])
    dropped, texts = ["zqnightjar", "zqnight-jar"], TEXT[:200]
    for new in (vm.trim(old, texts, drop=dropped), vm.fit(texts, like=old, size=len(old) - 30, drop=dropped)):
        new.save(tmp_path / "new", overwrite=True)
        move = vm.move(old, new)
        move.save(tmp_path / "move.json", overwrite=True)
        for path in tmp_path.rglob("*.json"):
            assert not re.search("qnight|ightjar|ight-jar", path.read_text("utf-8")), path
        saved = vm.load_move(tmp_path / "move.json")
        assert (saved.new, saved.sources, len(saved.old)) == (new, move.sources, len(old))
        assert starts_from(saved, old) and not starts_from(saved, source)
        assert len(new.encode("HER2")) == len(saved.old.encode("HER2")) == 1


@pytest.mark.parametrize("name", ["gpt2", "llama3", "smollm"])
def test_a_phrase_that_touches_a_digit_keeps_its_ids(name):
    old = pair(name)[0]
    text = "heart attack2, 2heart attack, the heart attack_"
    assert vm.extend(old, tokens=["heart attack"]).encode(text) == old.encode(text)


@given(texts_of([*TERMS, *NEAR_MISSES, "heart attacks", "attack rate", "<", "w"]))
@example("a heart attack rate, PD-L1 xPD L1 heart attacks <w>")
def test_a_word_end_marker_is_written_after_whole_terms_only(text):
    old, new = end_marked()
    tokens = new.tokenize(text)
    assert "".join(new.decode(tokens.ids).split()) == "".join(text.split())
    assert tokens.count("HER2</w>") == len(re.findall(r"(?<!\w)HER2(?!\w)", text))
    assert tokens.count("attack rate</w>") == len(re.findall(r"(?<!\w)attack rate(?!\w)", text))
    assert tokens.count("heart attack</w>") == len(re.findall(r"(?<!\w)heart attack(?!\w| rate\b)", text))
    assert occurrences(text) or re.search("rate|<|w", text) or tokens == old.tokenize(text)


@functools.cache
def end_marked():
    alphabet = [f"{letter}{letter} {letter}" for letter in set("".join([*TERMS, *TEXT, "<w>"]))]
    old = vm.fit([*TEXT[:200], *alphabet], merges=100)
    return old, vm.extend(old, tokens=[*TERMS, "attack rate", "<", "w"])
