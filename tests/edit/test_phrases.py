import functools
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from phrase_families import BPE, CORPUS, FAMILIES, GAPS, HELD_OUT, ODD_GAPS, PARTS, pair
from sample_texts import CODE, SCRIPTS
from sentencepiece import SentencePieceProcessor
from term_families import MAKERS

import vocabmove as vm
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.tokenizer.phrases import phrase_ids, without_phrase_step
from vocabmove.tokenizer.sentencepiece_writer import CannotHold, to_model
from vocabmove.tokenizer.spec import with_steps

pytestmark = pytest.mark.filterwarnings("ignore:Already one token", "ignore:The corpus ran out")

NOISE = st.text(st.characters(exclude_categories=["Cs", "Cn"]), max_size=3)
TEXTS = st.lists(st.sampled_from([*PARTS, *GAPS]) | st.sampled_from(ODD_GAPS) | NOISE, max_size=14).map(
    "".join
)
SAMPLES = [
    *HELD_OUT,
    *SCRIPTS,
    "".join(CODE[:200]),
    *(f"{gap}{part}{gap}{part}{gap}" for part in PARTS for gap in ODD_GAPS),
]


def expanded(old, new, texts):
    sources = vm.move(old, new).sources
    return [[source for id in ids for source in sources[id]] for ids in new.encode_batch(texts)]


@functools.cache
def sources(name):
    return vm.move(*pair(name)).sources


def learned(old, new):
    return [piece.spaced.decode(errors="replace") for piece in new.pieces[len(old) :]]


def ids_outside(vocabulary, text, part):
    start, located = text.index(part), vocabulary.backend.engine.locate(text)
    return [id for id, (a, b) in zip(*located, strict=True) if a < start or b > start + len(part)]


def saved(old, new, texts):
    before, after = (sum(map(len, vocabulary.encode_batch(texts))) for vocabulary in (old, new))
    return 1 - after / before


@pytest.mark.parametrize("name", FAMILIES)
@given(st.lists(TEXTS, max_size=4))
@example(SAMPLES)
@example(["of the " * 400])  # longer than a chunk
def test_each_new_token_is_a_fixed_run_of_old_ones(name, texts):
    old, new = pair(name)
    for text, was, ids in zip(texts, old.encode_batch(texts), new.encode_batch(texts), strict=True):
        assert [source for id in ids for source in sources(name)[id]] == was, text
        assert new.decode(ids) == old.decode(was)


@pytest.mark.parametrize("name", FAMILIES)
def test_phrases_shorten_text_within_their_limits(name):
    old, new = pair(name)
    ids, texts = phrase_ids(new.backend.spec), learned(old, new)
    assert new.has_phrases and not old.has_phrases and new.tokens[: len(old)] == old.tokens
    assert saved(old, new, HELD_OUT) > 0.2
    assert {id for id, text in enumerate(texts, len(old)) if re.search(r"\S \S", text)} <= ids
    assert min(ids) >= len(old) and max(len(sources(name)[id]) for id in ids) <= 4
    assert not any(re.search(r"[\d\n]", text) for text in texts)
    assert (
        min(sum(text.strip() in passage for passage in CORPUS) for text in texts if "\ufffd" not in text)
        >= 10
    )
    assert without_phrase_step(new.backend.spec) | {
        "model": old.backend.spec["model"]
    } == old.backend.spec | {"added_tokens": new.backend.added_tokens}


def test_the_length_of_a_phrase_can_be_limited():
    old = pair("llama2")[0]
    pairs = vm.extend(old, CORPUS, add=100, phrases=True, max_pieces=2)
    assert {len(vm.move(old, pairs).sources[id]) for id in phrase_ids(pairs.backend.spec)} == {2}
    assert max(map(len, learned(old, vm.extend(old, CORPUS, add=100, phrases=True, max_token_length=6)))) == 6


@pytest.mark.parametrize(
    ("extra", "is_learned"),
    [
        ([f"x{n} and or" for n in range(10)], True),
        ([f"x{n} and or and or and or" for n in range(9)], False),
        (["x and or"] * 50, False),
        ([f"x{n}\nx  and or" for n in range(50)], False),  # a signature
        (["\n".join(f"{n} and or{' 1' * 300}" for n in range(20))], True),  # one long text
        ([" ".join(f"{n} and or{' 1' * 300}" for n in range(20))], True),  # one long line
    ],
)
def test_a_phrase_needs_ten_different_passages(extra, is_learned):
    old = pair("gpt2")[0]
    assert (" and or" in learned(old, vm.extend(old, extra, add=20, phrases=True))) == is_learned


@pytest.mark.parametrize("name", ["gpt2", "llama3", "mistral"])
def test_a_chat_templates_own_text_keeps_its_ids(name):
    from transformers.utils.chat_template_utils import render_jinja_template

    template = "It is not the value. {% for m in messages %}help: {{ m.content }} to be\n{% endfor %}the name"
    source, free = pair(name)
    old = Vocabulary(source.backend.spec, source.backend.settings | {"chat_template": template})
    new = vm.extend(old, CORPUS, add=300, phrases=True)
    for content in ("use of the", "of the value such as", "in the,"):
        (text,), _ = render_jinja_template([[{"role": "user", "content": content}]], chat_template=template)
        kept = ids_outside(old, text, f" {content}")
        assert ids_outside(new, text, f" {content}") == kept != ids_outside(free, text, f" {content}")
        assert len(new.encode(text)) < len(old.encode(text))


@pytest.mark.parametrize("name", BPE)
def test_phrases_and_terms_work_in_either_order(name, tmp_path):
    old, first = pair(name)
    terms, text = (
        ["heart attack", "cardio", "PD-L1"],
        "of the heart attack in the cardio of the PD-L1\n\ncardio",
    )
    only_terms = vm.extend(old, tokens=terms)
    second = vm.extend(only_terms, CORPUS, add=100, phrases=True)
    near = ["a heart attack2", "x_heart attack", "the cardio2 of the", "2cardio", "heart attacks"]
    assert not only_terms.has_phrases
    assert expanded(only_terms, second, [*SAMPLES, *near]) == only_terms.encode_batch([*SAMPLES, *near])
    for new in (vm.extend(first, tokens=terms), second):
        said = [new.decode([id]).strip() for id in new.encode(text)]
        assert [word for word in said if word in terms] == ["heart attack", "cardio", "PD-L1", "cardio"]
        assert "of the" in said and new.decode(new.encode(text)) == old.decode(old.encode(text))
        new.save(tmp_path, overwrite=True)
        assert vm.load(tmp_path) == new and vm.load(tmp_path / "tokenizer.json").has_phrases
    plain = [text for text in SAMPLES if not re.search("heart|cardio", text)]
    assert vm.extend(first, tokens=terms).encode_batch(plain) == first.encode_batch(plain)


def test_a_learned_phrase_that_is_named_as_a_term_is_always_one_token():
    new = pair("gpt2")[1]
    assert (
        "Ġthe" in new.ids and "ĠtheĠvalue" in new.ids and "ĠtheĠvalue" not in new.tokenize("a of the value")
    )
    assert "ĠtheĠvalue" in vm.extend(new, tokens=["the value"]).tokenize("a of the value")


@pytest.mark.parametrize("name", BPE)
def test_a_vocabulary_with_phrases_can_be_extended_trimmed_and_fitted_like(name):
    old, new = pair(name)
    for phrases in (True, False):
        more = vm.extend(new, [*CORPUS, *CODE[:100]], add=20, phrases=phrases)
        assert expanded(new, more, SAMPLES) == new.encode_batch(SAMPLES)
        assert (phrase_ids(more.backend.spec) > phrase_ids(new.backend.spec)) == phrases
    few = vm.trim(new, HELD_OUT[:3])
    assert few.has_phrases and len(few) < len(old)
    assert list(map(few.tokenize, HELD_OUT[:3])) == list(map(new.tokenize, HELD_OUT[:3]))
    assert all(
        old.tokens[piece] in few.ids
        for id in phrase_ids(few.backend.spec)
        for piece in sources(name)[new.ids[few.tokens[id]]]
    )
    assert not vm.trim(new, ["a"]).has_phrases
    assert vm.fit(CORPUS, like=new, merges=40).tokens == vm.fit(CORPUS, like=old, merges=40).tokens


@pytest.mark.filterwarnings("ignore:BPE builds")
@pytest.mark.parametrize("name", ["llama3", "llama2", "unsplit gemma"])
def test_a_dropped_word_takes_the_phrases_that_hold_it(name):
    new = vm.extend(pair(name)[0], CORPUS, add=300, phrases=True, max_pieces=12)
    assert any(re.search(r"\w attack", text) for text in learned((), new)) or name == "llama3"
    trimmed = vm.trim(new, CORPUS, drop=["attack"])
    assert trimmed.has_phrases and "attac" not in str(trimmed.backend.files())


def test_a_sentencepiece_model_is_written_only_with_the_same_ids():
    source = MAKERS["llama2"]()
    original, split = source.serialized_model_proto(), vm.load(source)
    with pytest.raises(CannotHold, match="long paragraph"):
        to_model(vm.extend(split, CORPUS, add=50, phrases=True).backend, split.backend, original)
    old = Vocabulary(with_steps(split.backend.spec, pre_tokenizer=[]), split.backend.settings)
    new, texts = vm.extend(old, CORPUS, add=100, phrases=True), [*SAMPLES, "a " + "of the " * 400]
    written = SentencePieceProcessor(model_proto=to_model(new.backend, old.backend, original))
    assert written.encode(texts) == new.encode_batch(texts)


@pytest.mark.parametrize(("name", "phrases"), [("gpt2", True), ("llama2", False), ("cased", False)])
def test_save_adds_the_fewest_tokens_that_save_the_share(name, phrases):
    old = vm.load(MAKERS[name]())
    learning, set_aside = vm.split_corpus(CORPUS)
    new = vm.extend(old, iter(CORPUS), save=0.15, phrases=phrases)
    fewer = vm.extend(old, learning, add=len(new) - len(old) - 1, phrases=phrases)
    assert saved(old, fewer, set_aside) < 0.15 <= saved(old, new, set_aside)
    assert saved(old, new, HELD_OUT) == pytest.approx(0.15, abs=0.04)


@pytest.mark.parametrize("phrases", [False, True])
def test_a_share_out_of_reach_is_refused_with_the_ceiling(phrases):
    old = pair("gpt2")[0]
    with pytest.raises(vm.VocabMoveError, match="ceiling is") as refusal:
        vm.extend(old, CORPUS, save=0.95, phrases=phrases)
    message, (learning, set_aside) = str(refusal.value), vm.split_corpus(CORPUS)
    with pytest.warns(vm.VocabMoveWarning, match="10 different" if phrases else "phrases=True"):
        most = vm.extend(old, learning, add=10_000, phrases=phrases)
    ceiling = float(re.search(r"([\d.]+)%", message)[1]) / 100
    assert ceiling <= saved(old, most, set_aside) < ceiling + 0.001
    assert ("phrases=True" in message) != phrases


def test_the_saving_curve_is_what_each_smaller_extension_saves():
    old, new = pair("llama2")
    curve = vm.saving_curve(old, new, HELD_OUT)
    for added in (0, 7, len(new) - len(old)):
        smaller = vm.extend(old, CORPUS, add=added, phrases=True)
        assert curve.saved[added] == pytest.approx(saved(old, smaller, HELD_OUT))
    with pytest.raises(vm.VocabMoveError, match="result of extend"):
        vm.saving_curve(new, old, HELD_OUT)


@pytest.mark.parametrize(
    ("name", "texts", "options", "message"),
    [
        ("cased", CORPUS, {"add": 5, "phrases": True}, "wordpiece and drops them.*tokens="),
        ("unigram", CORPUS, {"add": 5, "phrases": True}, "is unigram"),
        ("gpt2", {"of the": 50}, {"add": 5, "phrases": True}, "running text"),
        ("gpt2", ["", " "], {"add": 5, "phrases": True}, "empty"),
        ("gpt2", CORPUS, {"add": 5, "phrases": "yes"}, "True or False"),
        ("gpt2", CORPUS, {"add": 5, "max_pieces": 3}, "phrases=True"),
        ("gpt2", CORPUS, {"add": 5, "save": 0.1}, "not both"),
        ("gpt2", CORPUS, {"save": 20}, "between 0 and 1"),
        ("gpt2", None, {"save": 0.2}, "both texts"),
        ("gpt2", None, {"tokens": ["a b"], "phrases": True}, "phrases"),
    ],
)
def test_what_cannot_be_learned_is_refused(name, texts, options, message):
    old = pair(name)[0] if name in BPE else vm.load(MAKERS[name]())
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.extend(old, texts, **options)
