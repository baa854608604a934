import re
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import CODE, FOUR_WORDS, SCRIPTS, train_sentencepiece
from tokenizers import AddedToken, Tokenizer, models, normalizers

import vocabmove as vm
from vocabmove.tokenizer.backend import Backend
from vocabmove.trainers.rules import rules_of

TEXTS = [*CODE[:300], *SCRIPTS[:4] * 3, *["in 1984 it cost 250 coins"] * 9]
HINDI = [" किताबें पानी दुनिया"] * 50


def texts_of(vocabulary):
    return [piece.data.decode(errors="replace") for piece in vocabulary.pieces if piece.role is None]


def library(vocabulary, folder):
    vocabulary.save(folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_words_that_are_cut_at_marks_are_reported_and_a_pattern_keeps_them_whole():
    with pytest.warns(vm.VocabMoveWarning, match='combining marks.*pattern="marks"'):
        cut = vm.fit(HINDI, scheme="byte-bpe")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        whole = vm.fit(HINDI, scheme="byte-bpe", pattern="marks")
        assert vm.fit(HINDI, like=cut, pattern="marks") == whole == vm.fit(HINDI, like=whole)
    assert [whole.decode([id]) for id in whole.encode(HINDI[0])] == [" किताबें", " पानी", " दुनिया"]


def test_a_pattern_is_a_name_or_a_regex():
    assert vm.fit(TEXTS, scheme="byte-bpe", pattern="gpt2") == vm.fit(TEXTS, scheme="byte-bpe")
    assert vm.fit(TEXTS, scheme="byte-bpe", pattern="llama3").tokenize("1984") == ["198", "4"]
    assert vm.fit(["ab-ab"] * 2, scheme="byte-bpe", pattern=r"\S+").tokenize("ab-ab") == ["ab-ab"]
    assert vm.fit(["ab-ab"] * 2, pattern=r"\w+").tokenize("ab-ab") == ["ab</w>", "-</w>", "ab</w>"]


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "dh-bpe", "affinity"])
def test_single_digits_and_a_longest_token_hold_and_are_inherited(scheme, tmp_path):
    vm.fit(TEXTS, scheme=scheme, size=400, split_digits=True, max_token_length=4).save(tmp_path / "saved")
    fitted = vm.load(tmp_path / "saved")
    made = [fitted, vm.fit(TEXTS, like=fitted, size=420)]
    made += [vm.extend(fitted, TEXTS, add=100)] if fitted.scheme != "min-token" else []
    for vocabulary in made:
        assert max(map(len, texts_of(vocabulary))) == 4
        assert all(len(text) == 1 for text in texts_of(vocabulary) if re.search(r"\d", text))


@pytest.mark.parametrize("scheme", ["bpe", "stream-bpe"])
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="▁")))
def test_byte_fallback_spells_anything(scheme, text):
    fitted = vm.fit(
        ["low lower [UNK] <0x41>"] * 9 + ["é"], scheme=scheme, byte_fallback=True, character_coverage=0.99
    )
    assert fitted.tokenize("é")[-2:] == ["<0xC3>", "<0xA9>"]
    assert fitted.decode(fitted.encode(text)) == text


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece"])
def test_coverage_leaves_the_rarest_characters_out(scheme):
    counts = {"aa": 45, "ab": 3, "ac": 2}
    assert set("".join(texts_of(vm.fit(counts, scheme=scheme, character_coverage=0.98)))) == set("ab")
    assert set("".join(texts_of(vm.fit(counts, scheme=scheme, character_coverage=0.99)))) == set("abc")


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "mingram", "word"])
def test_keep_and_drop_hold_at_the_exact_size(scheme, tmp_path):
    texts = [*TEXTS, *["the yzq"] * 50]
    assert "yzq" in texts_of(vm.fit(texts, scheme=scheme, size=400))
    fitted = vm.fit(texts, scheme=scheme, size=400, keep=["PayPal", "PD-L1"], drop=["yzq"])
    plain = library(fitted, tmp_path / "saved")
    assert (plain.get_vocab_size(), len(plain.encode("PayPal PD-L1 PayPal").ids)) == (400, 3)
    assert not {"yzq", "Ġyzq", "yzq</w>"} & set(fitted.tokens)


def test_keep_takes_a_spelling():
    assert vm.fit(FOUR_WORDS, scheme="wordpiece", size=16, keep=["##zzz"]).tokenize("lzzz") == ["l", "##zzz"]


def test_like_a_pruned_vocabulary_prunes_in_the_same_way(tmp_path):
    first = vm.fit(CODE[:200], scheme="mingram", size=330, overshoot=2)
    first.save(tmp_path / "saved")
    expected = vm.fit(TEXTS, scheme="mingram", size=400, overshoot=2)
    assert vm.fit(TEXTS, like=tmp_path / "saved", size=400).tokens == expected.tokens
    with pytest.warns(vm.VocabMoveWarning, match="do not say which"):
        vm.fit(TEXTS, like=library(first, tmp_path / "bare"), size=400)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "tokenizer.model"
    options = {"split_digits": True, "allow_whitespace_only_pieces": True, "remove_extra_whitespaces": False}
    return vm.load(
        train_sentencepiece(
            path,
            model_type="bpe",
            byte_fallback=True,
            max_sentencepiece_length=8,
            user_defined_symbols=["<sep>"],
            **options,
        )
    )


@pytest.mark.parametrize("stated", [True, False])
def test_sentencepieces_rules_hold_whether_its_file_states_them_or_its_tokens_show_them(
    stated, llama, tmp_path
):
    old = llama if stated else vm.load(library(llama, tmp_path / "bare"))
    trimmed = vm.trim(old, ["a"], size=340)
    for new in (
        vm.fit(TEXTS, like=old, size=700),
        vm.extend(old, TEXTS, add=150),
        vm.extend(trimmed, TEXTS, add=150),
    ):
        assert new.tokenize("in 1984")[-5:] == ["▁", *"1984"]
        assert "<sep>" in new.tokenize("a<sep>b")
        learned = [token for token in new.tokens if not token.startswith("<")]
        assert not [token for token in learned if re.search(r"▁▁[^▁]|[a-z][(.,_]|[(.,_][a-z]", token)]
        assert max(map(len, learned)) == 8 or not stated
    assert "▁1984" in vm.fit(TEXTS, like=old, size=700, split_digits=False).tokens


def test_gemmas_runs_of_spaces_stay_reachable_and_its_reserved_rows_can_go(tmp_path):
    vocab = {"▁": 0, "▁▁": 1, "▁▁▁": 2, "▁▁▁▁": 3, "x": 4, "<unk>": 5}
    gemma = Tokenizer(models.BPE(vocab, [("▁", "▁"), ("▁▁", "▁▁"), ("▁▁", "▁")], unk_token="<unk>"))
    gemma.normalizer = normalizers.Replace(" ", "▁")
    names = ["▁▁", "▁▁▁", "▁▁▁▁", *(f"<unused{n}>" for n in range(100))]
    gemma.add_tokens([AddedToken(name, normalized=False) for name in names])
    with pytest.warns(vm.VocabMoveWarning, match="Of the 400 tokens, 100 are reserved"):
        vm.fit(CODE[:300], like=gemma, size=400)
    new = vm.fit(CODE[:300], like=gemma, size=400, drop=re.compile(r"<unused\d+>"))
    plain = library(new, tmp_path / "new")
    assert plain.get_vocab_size() == 400 and not any("<unused" in token for token in new.tokens)
    for text in "  ", "   ", "    ":
        assert plain.encode(f"{text}self").tokens == [*gemma.encode(text).tokens, "self"]
        assert vm.trim(new, ["x"]).tokenize(text) == gemma.encode(text).tokens


def test_a_word_keeps_the_last_space_of_a_run_and_every_digit_keeps_its_row():
    tokens = ["<unk>", "▁", "x", *"0123456789", "▁x", "▁▁"]
    vocab = {token: id for id, token in enumerate(tokens)}
    mistral = Tokenizer(models.BPE(vocab, [("▁", "x"), ("▁", "▁")], unk_token="<unk>"))
    mistral.normalizer = normalizers.Replace(" ", "▁")
    texts = ["         return 1", "return", "a return b c c"] * 5
    new = vm.fit(texts, like=mistral)
    assert new.tokenize(texts[0] + "987") == ["▁" * 8, "▁return", "▁", *"1987"]
    sizes = [len(new) - 6, len(new) - 2, len(new)]
    lengths = [sum(map(len, vm.fit(texts, like=mistral, size=size).encode_batch(texts))) for size in sizes]
    assert vm.sweep(mistral, texts, sizes, like=mistral)["pieces"].tolist() == lengths


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "gpt5"}, "neither a regex nor one of: gpt2"),
        ({"pattern": "(a"}, "not a valid regex"),
        ({"pattern": "marks", "scheme": "stream-bpe"}, "cannot replace"),
        ({"split_digits": "false"}, "True or False"),
        ({"split_digits": True, "scheme": "word"}, "no pieces"),
        ({"max_token_length": 0}, "1 or more"),
        ({"character_coverage": 99.95}, "share above 0"),
        ({"character_coverage": 0.9, "scheme": "byte-bpe"}, "alphabet of characters"),
        ({"byte_fallback": "false"}, "True or False"),
        ({"byte_fallback": True, "scheme": "wordpiece"}, "needs BPE"),
        ({"keep": ["low"], "drop": ["low"]}, "both keep and drop"),
        ({"keep": ["zebra"], "size": 12}, "keep takes 1 of the 12 tokens"),
        ({"drop": ["l"], "scheme": "byte-bpe"}, "nothing else can spell"),
    ],
)
def test_bad_controls_are_named(options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.fit(FOUR_WORDS, **options)


def test_terms_do_not_change_the_rules_that_the_tokens_show():
    old = vm.fit(TEXTS, byte_fallback=True, split_digits=True)
    new = vm.extend(old, tokens=["1984", "heart attack"])
    before, after = (rules_of(Backend(each.backend.spec, {})) for each in (old, new))
    assert before.split_digits and after == before


def test_terms_are_not_taken_for_a_pruners_gaps():
    old = vm.min_token(vm.fit(TEXTS, scheme="byte-bpe", size=300))
    with warnings.catch_warnings(action="error"):
        assert len(vm.fit(TEXTS, like=vm.extend(old, tokens=["tamoxifen", "HER2"]), size=300)) == 300


@pytest.mark.parametrize("scheme", ["bpe", "wordpiece", "byte-bpe", "stream-bpe", "mingram"])
@pytest.mark.filterwarnings("ignore:The corpus ran out")
def test_no_token_is_learned_for_a_dropped_word(scheme):
    secret = "xkqzvwüpmrtyb"
    texts = [f"low ({secret}) lower {secret}", "slow newest lowest"] * 9
    fitted = vm.fit(texts, scheme=scheme, size=400, drop=[secret, "low"])
    assert max(len(text) for text in texts_of(fitted) if text.strip(" ()") in secret) < 4
    assert fitted.decode(fitted.encode(texts[0])) == texts[0]
    assert any("lowest" in text for text in texts_of(fitted))
