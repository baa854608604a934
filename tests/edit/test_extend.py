import re
import warnings

import openpyxl
import pytest
from edited import DOMAIN, SOURCES, WORDS, reloaded
from hypothesis import assume, given
from hypothesis import strategies as st
from sample_texts import FOUR_WORDS, train_sentencepiece
from tokenizers import Tokenizer, models

import vocabmove as vm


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


@pytest.mark.parametrize("name", ["sp-bpe", "sp-unigram"])
def test_extend_keeps_digits_apart_where_the_vocabulary_does(name, tmp_path):
    old = train_sentencepiece(tmp_path / "sp.model", model_type=name[3:], split_digits=True)
    new = vm.extend(old, [*DOMAIN, *["in 1984 it cost 250 coins"] * 40], add=30)
    assert new.tokenize("1984")[-4:] == list("1984")


def test_a_long_unspaced_paragraph_gives_reachable_unigram_tokens():
    letters = [chr(0x4E00 + number) for number in range(150)]
    old = Tokenizer(models.Unigram([("<unk>", 0.0), *((letter, -7.0) for letter in letters)], unk_id=0))
    new = vm.extend(old, ["".join(letters)] * 2, add=149)
    assert new.encode_batch(new.tokens[1:]) == [[id] for id in range(1, len(new))]


@pytest.mark.parametrize(("corpus", "general"), [([], ["remembrance"]), (["remembrance"], None)])
def test_a_token_that_would_lengthen_a_word_is_passed_over(corpus, general, tmp_path):
    letters = sorted(set("remembrance"))
    tokens = ["[UNK]", *letters, *(f"##{letter}" for letter in letters), "re", "##membrance"]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens))
    texts = ["rem rem rem an an"]
    assert len(vm.extend(tmp_path, texts, add=1).encode("remembrance")) > 2
    new = vm.extend(tmp_path, [*texts, *corpus], add=1, general=general)
    assert (new.tokens[-1], new.tokenize("remembrance")) == ("an", ["re", "##membrance"])
    with pytest.warns(vm.VocabMoveWarning, match=r"words of general=: 'rem'\."):
        joined = vm.extend(tmp_path, tokens=vm.extend(tmp_path, texts, add=2), general=["remembrance"])
    assert joined.tokens == new.tokens


def test_a_token_that_would_make_a_word_unknown_is_passed_over(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[UNK]", "a", "b", "##a", "##b", "##bc"]))
    new = vm.extend(tmp_path, ["ab ab ab ba ba"], add=1, general=["abc"])
    assert (new.tokens[-1], new.tokenize("abc")) == ("ba", ["a", "##bc"])


@pytest.mark.parametrize("scheme", ["wordpiece", "unigram"])
@given(WORDS, WORDS, st.lists(st.floats(-12, -1), min_size=25, max_size=25))
def test_no_word_of_the_corpus_gets_longer(scheme, pieces, words, scores):
    if scheme == "unigram":
        scored = dict(zip(pieces, scores, strict=False)) | dict.fromkeys("abc", -5.0)
        old = vm.load(Tokenizer(models.Unigram([("<unk>", 0.0), *scored.items()], unk_id=0)))
    else:
        old = vm.fit([*pieces * 2, "abc bca cab"], scheme=scheme)
    with warnings.catch_warnings(action="ignore"):
        new = vm.extend(old, words * 2, add=4)
    assert all(length(new, [word]) <= length(old, [word]) for word in words)


def test_a_frequent_unigram_token_leaves_other_words_cut_as_before():
    scores = {"<unk>": 0.0, "m": -6.0, "i": -6.0, "s": -6.0, "miss": -15.0, "mi": -8.0}
    old = Tokenizer(models.Unigram(list(scores.items()), unk_id=0))
    new = vm.extend(old, ["ss"] * 100, add=1)
    assert (new.tokenize("ss"), new.tokenize("miss")) == (["ss"], ["miss"])


def test_a_large_corpus_teaches_no_rare_token_unless_asked():
    old, rare = vm.fit(["the the"], scheme="byte-bpe"), {"xKqz": 9, "oven": 10}

    def learned(words, **options):
        with pytest.warns(vm.VocabMoveWarning, match="ran out") as caught:
            new = vm.extend(old, {"the": words - 19} | rare, add=50, **options)
        return set(rare).intersection(new.tokens), str(caught[0].message)

    found, message = learned(100_001)
    assert found == {"oven"} and "10 or more times" in message and "lower min_frequency=" in message
    assert learned(100_001, min_frequency=9)[0] == set(rare)
    found, message = learned(100_000)
    assert found == set(rare) and "min_frequency" not in message


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "byte-bpe", "sp-unigram"])
def test_max_token_length_bounds_what_is_learned(name, source):
    def longest(**options):
        pieces = vm.extend(source(name), DOMAIN, add=60, **options).pieces[len(source(name)) :]
        return max(len(piece.data.decode(errors="replace")) for piece in pieces)

    assert longest(max_token_length=3) == 3 < longest()


@pytest.mark.parametrize(
    "options",
    [
        {"texts": ["a"], "add": 1, "min_frequency": 0},
        {"texts": ["a"], "add": 1, "max_token_length": 1.5},
        {"tokens": ["a"], "min_frequency": 3},
        {"tokens": ["a"], "column": "term"},
        {"special": ["<a>"], "encoding": "cp1252"},
    ],
)
def test_an_argument_that_cannot_apply_is_named(options):
    with pytest.raises(vm.VocabMoveError, match=list(options)[-1]):
        vm.extend(vm.fit(FOUR_WORDS), **options)


def test_terms_come_from_the_column_and_the_encoding_that_are_named(source, tmp_path):
    book = openpyxl.Workbook()
    for row in ["word", "drug"], ["Ann", "crème"]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.txt").write_text("crème\n", encoding="cp1252")
    old = source("byte-bpe")
    expected = vm.extend(old, tokens=["crème"])
    assert vm.extend(old, tokens=tmp_path / "a.xlsx", column="drug") == expected
    assert vm.extend(old, tokens=tmp_path / "a.txt", encoding="cp1252") == expected


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("a.txt", "crème\n".encode("cp1252"), "not valid UTF-8"),
        ("a.txt", "low\nnew\n".encode("utf-16-le"), "a.txt"),
        ("a.csv", b"low,new\nlower,newest\n", "a.csv"),
        ("a.csv", b"term,term\nlow,newest\n", "a.csv"),
    ],
)
@pytest.mark.parametrize(
    ("call", "argument"),
    [
        ("extend", "special"),
        ("trim", "keep"),
        ("trim", "drop"),
        ("trim_curve", "keep"),
        ("fit", "drop"),
        ("fit", "keep"),
    ],
)
def test_an_error_advises_no_argument_that_the_call_lacks(call, argument, file, content, cause, tmp_path):
    (tmp_path / file).write_bytes(content)
    old, texts = vm.fit(FOUR_WORDS), ["low lower"] * 20
    given = {"extend": [old], "fit": [texts]}.get(call, [old, texts])
    with pytest.raises(vm.VocabMoveError, match=f"{cause}.*Pass {argument} a list") as caught:
        getattr(vm, call)(*given, **{argument: tmp_path / file})
    assert not re.search("column=|encoding=", str(caught.value))


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "byte-bpe", "sp-bpe", "sp-unigram"])
def test_another_vocabularys_missing_tokens_are_added_and_used(name, source, tmp_path):
    old = source(name)
    other = vm.fit(DOMAIN, like=old, size=500)
    other.save(tmp_path / "other")
    new = vm.extend(old, tokens=tmp_path / "other")
    assert new.tokens[: len(old)] == old.tokens and len(set(new.tokens)) == len(new)
    assert set(other.tokens) <= set(new.tokens)
    plain = reloaded(new, tmp_path / "new")
    for id in range(len(old), len(new)):
        if name != "bpe" or new.pieces[id].ends:
            assert plain.model.tokenize(new.tokens[id].removesuffix("</w>"))[0].id == id, new.tokens[id]
    assert length(new, DOMAIN[:36]) < 0.8 * length(old, DOMAIN[:36])


def test_tokens_of_another_family_are_spelled_this_ones_way(source):
    other = vm.fit({"croissant": 9, "(x)": 9}, scheme="wordpiece")
    with pytest.warns(vm.VocabMoveWarning, match=r"Not added.*'\(x\)'"):
        new = vm.extend(source("byte-bpe"), tokens=other)
    assert new.tokenize("a croissant") == ["a", "Ġcroissant"]
    listed = vm.extend(source("wordpiece"), tokens=vm.from_tokens(["croissant", "PD-L1"]))
    assert listed.tokens[len(source("wordpiece")) :] == ("croissant", "PD-L1")


def test_the_librarys_own_errors_do_not_leak():
    lacks_its_unknown = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], unk_token="[UNK]"))
    with pytest.raises(vm.VocabMoveError, match="cannot encode"):
        vm.extend(lacks_its_unknown, ["abc"], add=2)


def test_an_added_token_stays_a_word_through_extend_and_min_token(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[UNK]", *"the", "##h", "##e"]))
    bert = reloaded(vm.load(tmp_path), tmp_path / "saved")
    bert.add_tokens(["COVID"])
    shortest = vm.min_token(vm.extend(bert, ["the the"], add=2))
    assert shortest.decode(shortest.encode("the covid the")).lower() == "the covid the"
