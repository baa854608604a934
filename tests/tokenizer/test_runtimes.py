"""Wherever another runtime agrees with a source's tokenizer, it agrees with that tokenizer with terms.

`.ci/run` installs the runtimes, and names their folders in two environment variables.
"""

import json
import os
import random
import subprocess
import sys
import warnings

import phrase_families
import pytest
from native_tokenizers import CLASS_OF, native_tokenizer
from sample_texts import SCRIPTS, published
from term_families import GAPS, MAKERS, NEAR_MISSES, TERMS, TEXT, pair
from tiny_models import load_model, save_model, usual

import vocabmove as vm
from vocabmove import models
from vocabmove.tokenizer.terms import term_ids

pytestmark = pytest.mark.filterwarnings("ignore:Already one token")

# Each program reads folders and texts, and writes for each folder its ids and their texts, or an error.
TOKENIZERS_1 = """
import json, sys, tokenizers
assert int(tokenizers.__version__.split(".")[0]) >= 1
folders, texts = json.load(sys.stdin)
def run(folder):
    try:
        tokenizer = tokenizers.Tokenizer.from_file(folder + "/tokenizer.json").compile()
        encoded = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        return [[ids, tokenizer.decode(ids, skip_special_tokens=False)] for ids in encoded]
    except Exception as error:
        return str(error)
json.dump({folder: run(folder) for folder in folders}, sys.stdout)
"""
JAVASCRIPT = """
const { Tokenizer } = await import("@huggingface/tokenizers"), fs = await import("fs");
const [folders, texts] = JSON.parse(fs.readFileSync(0));
function run(folder) {
  const read = name => JSON.parse(fs.readFileSync(`${folder}/${name}.json`));
  try {
    const tokenizer = new Tokenizer(read("tokenizer"), read("tokenizer_config"));
    const decode = ids => ids.length ? tokenizer.decode(ids, { clean_up_tokenization_spaces: false }) : "";
    const encode = text => tokenizer.encode(text, { add_special_tokens: false }).ids;
    return texts.map(encode).map(ids => [ids, decode(ids)]);
  } catch (error) { return error.message.slice(-200); }
}
console.log(JSON.stringify(Object.fromEntries(folders.map(folder => [folder, run(folder)]))));
"""
PUBLISHED = ["distilbert/distilgpt2", "google-t5/t5-small", "google-bert/bert-base-cased"]
WORDS = ["HER2", "cardio", "Zürich", "心脏病", "⇶", "\n"]  # with no space inside, some pipelines change less
LISTS = {"words": WORDS, "phrases": [*TERMS, *WORDS, "a.b (c)", "\n\n\n"]}


def sample_texts():
    draw, words = random.Random(0), [*LISTS["phrases"], *NEAR_MISSES, "heart attacks", "有心脏病的", "of⇶the"]
    mixed = ["".join(draw.choice(words) + draw.choice(GAPS) for _ in range(3)) for _ in range(120)]
    return [*words, *SCRIPTS, *(text + draw.choice(words) for text in mixed), *mixed[:20]]


TEXTS = sample_texts()


def run(runtime, folders, texts):
    variable = {"tokenizers 1": "VOCABMOVE_TOKENIZERS_1", "JavaScript": "VOCABMOVE_TOKENIZERS_JS"}[runtime]
    installed = os.environ.get(variable)
    if not installed:
        give_up = pytest.fail if os.environ.get("VOCABMOVE_REQUIRE_MODELS") == "1" else pytest.skip
        give_up(f"{variable} names no folder with {runtime}; .ci/run shows how to install it")
    in_node = runtime == "JavaScript"
    done = subprocess.run(
        ["node", "--input-type=module", "-e", JAVASCRIPT]
        if in_node
        else [sys.executable, "-c", TOKENIZERS_1],
        input=json.dumps([list(map(str, folders)), texts]).encode(),
        cwd=installed,
        env=os.environ | {"PYTHONPATH": installed},
        stdout=subprocess.PIPE,
        check=True,
        timeout=300,
    )
    return list(json.loads(done.stdout).values())


def results(vocabulary, texts):
    return [[ids, vocabulary.decode(ids)] for ids in vocabulary.encode_batch(texts)]


@pytest.mark.parametrize(
    "name", [*MAKERS, *(pytest.param(name, marks=pytest.mark.hub) for name in PUBLISHED)]
)
def test_tokenizers_1_and_javascript_agree_wherever_they_did_with_the_source(name, tmp_path):
    old = pair(name)[0] if name in MAKERS else published(name)
    edited = [vm.extend(old, tokens=listed) for listed in LISTS.values()]
    edited.append(vm.extend(edited[-1], special=["<|Zürich|>"]))
    assert_agreement(old, edited, TEXTS, tmp_path)


def test_they_agree_on_terms_where_words_have_an_end_marker(tmp_path):
    old = vm.fit([*TEXTS, *TEXT[:200]], merges=100)
    edited = [vm.extend(old, tokens=[*listed, "attack rate"]) for listed in LISTS.values()]
    assert_agreement(old, edited, [*TEXTS, "a heart attack rate"], tmp_path)


@pytest.mark.filterwarnings("ignore:The corpus ran out")
@pytest.mark.parametrize("name", phrase_families.BPE)
def test_they_agree_on_phrases(name, tmp_path):
    old, new = phrase_families.pair(name)
    odd = [f"{part}{gap}of the" for part in phrase_families.PARTS[::3] for gap in phrase_families.ODD_GAPS]
    texts = [*phrase_families.HELD_OUT, *odd, *TEXTS[:80], "of the " * 300]
    assert_agreement(old, [new, vm.extend(new, tokens=TERMS)], texts, tmp_path)


def assert_agreement(old, edited, texts, tmp_path):
    folders = [tmp_path / str(number) for number in range(1 + len(edited))]
    for vocabulary, folder in zip([old, *edited], folders, strict=True):
        vocabulary.save(folder)
    expected, compared = [results(vocabulary, texts) for vocabulary in (old, *edited)], 0
    for runtime in ("tokenizers 1", "JavaScript"):
        source, *found = run(runtime, folders, texts)
        if isinstance(source, str):
            continue  # it cannot read the source
        for theirs, ours in zip(found, expected[1:], strict=True):
            assert not isinstance(theirs, str), f"{runtime}: {theirs}"
            for text, was, meant, got, wanted in zip(texts, source, expected[0], theirs, ours, strict=True):
                if was[0] == meant[0]:
                    compared += 1
                    assert got[0] == wanted[0], (runtime, text)
                    assert got[1] == wanted[1] or was[1] != meant[1], (runtime, text)
    assert compared > len(texts) * len(edited) * 0.9  # one runtime's worth, at least


@pytest.mark.models
@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("model_type", ["gpt2", "llama", "bert", "t5"])
def test_transformers_uses_the_terms_of_a_moved_model(model_type, in_memory, tmp_path):
    from transformers import AutoTokenizer

    source, (auto, _) = tmp_path / "source", usual(model_type)
    save_model(source, model_type, auto, native_tokenizer(CLASS_OF[model_type]))
    tokenizer = AutoTokenizer.from_pretrained(source) if in_memory else None
    new = vm.extend(tokenizer or source, tokens=["tamoxifen", "heart attack"])
    model = load_model(source, auto)[0] if in_memory else source
    models.move_model(model, new, tmp_path / "moved", method="mean", tokenizer=tokenizer)

    moved, texts = AutoTokenizer.from_pretrained(tmp_path / "moved"), ["the tamoxifen heart attack", *TEXTS]
    encoded = moved(texts, add_special_tokens=False).input_ids
    assert encoded == new.encode_batch(texts) and len(encoded[0]) == len(new.encode("the")) + 2
    moved.save_pretrained(tmp_path / "saved again")
    for reread in (vm.load(moved), vm.load(tmp_path / "saved again")):
        assert term_ids(reread.backend.spec) == term_ids(new.backend.spec) != set()


@pytest.mark.models
@pytest.mark.filterwarnings("ignore:The corpus ran out")
@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("model_type", ["gpt2", "llama", "qwen2"])
def test_transformers_uses_the_phrases_of_a_moved_model(model_type, in_memory, tmp_path):
    from transformers import AutoTokenizer

    source, (auto, _) = tmp_path / "source", usual(model_type)
    save_model(source, model_type, auto, native_tokenizer(CLASS_OF[model_type]))
    tokenizer = AutoTokenizer.from_pretrained(source) if in_memory else None
    new = vm.extend(tokenizer or source, phrase_families.CORPUS, add=60, phrases=True)
    model = load_model(source, auto)[0] if in_memory else source
    models.move_model(model, new, tmp_path / "moved", method="mean", tokenizer=tokenizer)

    moved, texts = AutoTokenizer.from_pretrained(tmp_path / "moved"), phrase_families.HELD_OUT
    assert moved(texts, add_special_tokens=False).input_ids == new.encode_batch(texts)
    assert vm.load(moved).has_phrases and vm.load(tmp_path / "moved").has_phrases


@pytest.mark.models
def test_an_encoder_with_terms_reads_split_words_if_it_was_extended_with_a_prefix_space(tmp_path):
    """transformers ignores `add_prefix_space=` for any tokenizer that it does not rebuild."""
    from transformers import AutoTokenizer

    source, (auto, _) = tmp_path / "source", usual("roberta")
    save_model(source, "roberta", auto, native_tokenizer("Roberta"))
    with pytest.warns(vm.VocabMoveWarning, match=r"from_pretrained\(source, add_prefix_space=True\)"):
        models.move_model(source, vm.extend(source, tokens=["tamoxifen"]), tmp_path / "bare", method="mean")
    spaced = AutoTokenizer.from_pretrained(source, add_prefix_space=True)
    with warnings.catch_warnings(action="error", category=vm.VocabMoveWarning):
        models.move_model(source, vm.extend(spaced, tokens=["tamoxifen"]), tmp_path / "moved", method="mean")
    moved = AutoTokenizer.from_pretrained(tmp_path / "moved")
    *before, end = spaced(["the", "report"], is_split_into_words=True).tokens()
    found = moved(["the", "report", "tamoxifen"], is_split_into_words=True).tokens()
    assert found == [*before, "Ġtamoxifen", end]


def test_a_file_in_the_format_of_tokenizers_1_is_refused_by_its_version(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(pair("gpt2")[0].backend.spec | {"version": "2.0"}))
    with pytest.raises(vm.VocabMoveError, match=r"format version 2\.0"):
        vm.load(tmp_path)
