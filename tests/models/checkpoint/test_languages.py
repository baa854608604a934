"""Whisper and the translation models, whose tokenizer classes and generation compute with ids."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import OLD_TEXT, load_model, new_tokenizer, read_json, read_tensors, save_checkpoint
from tiny_wrappers import save_whisper, save_wrapper, translation_tokenizer

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.runtime.runner import Runner

pytestmark = pytest.mark.models

LEARN = ["zyxq qwyz"] * 12
SOUND = np.random.default_rng(0).normal(size=32_000).astype(np.float32)


def transcribed(folder):
    """What a random Whisper writes, with and without a language and a prompt, as its own class decodes it."""
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(folder)
    model, tokenizer = load_model(folder, "AutoModelForSpeechSeq2Seq")[0], processor.tokenizer
    features = processor(SOUND, sampling_rate=16_000, return_tensors="pt").input_features
    prompt = tokenizer.get_prompt_ids("the team", return_tensors="pt")
    written = [
        model.generate(features, return_timestamps=True, force_unique_generate_call=True, **options)[
            0
        ].tolist()
        for options in ({}, {"language": "de", "task": "translate"}, {"language": "zh", "prompt_ids": prompt})
    ]
    tokenizer.set_prefix_tokens(language="de", task="transcribe")
    return {
        "texts": [tokenizer.decode(ids, decode_with_timestamps=True) for ids in written],
        "labels": tokenizer.convert_ids_to_tokens(tokenizer(" the team").input_ids),
        "normalised": tokenizer.normalize("Colour"),
    }, [id for ids in written for id in ids]


@pytest.mark.parametrize("timestamps", [True, False])
def test_whisper_writes_the_same_words_at_the_same_times(tmp_path, timestamps):
    source = save_whisper(tmp_path / "source", timestamps=timestamps)
    (expected, ids), old = transcribed(source), vm.load(source)
    assert all("<|0." in text for text in expected["texts"]) and expected["normalised"] == "color"
    trimmed = vm.trim(old, [" the team"], keep=[old.tokens[id] for id in ids if id < len(old)])
    extended = vm.extend(old, LEARN, add=3, tokens=["tamoxifen", "(cough)"], special=["<|doctor|>"])
    assert len(trimmed) < len(old)
    for name, new in {"trimmed": trimmed, "extended": extended}.items():
        given = None if timestamps else old  # a vocabulary has no class, and the folder's must stay
        moved = models.move_model(source, new, tmp_path / name, method="mean", tokenizer=given)
        assert transcribed(moved.folder)[0] == expected

    tokenizer = load_model(moved.folder, "AutoModelForSpeechSeq2Seq")[1]
    assert tokenizer.tokenize(" tamoxifen") == ["Ġtamoxifen"] and len(tokenizer.tokenize(" tamoxifens")) > 2
    assert len(tokenizer.get_prompt_ids("tamoxifen")) == 2  # which refuses any id from the end of text on
    suppressed = read_json(moved.folder / "generation_config.json")["suppress_tokens"]
    assert (
        moved.vocabulary.ids["(cough)"] in suppressed and moved.vocabulary.ids["tamoxifen"] not in suppressed
    )


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("whisper") / "source")


@settings(max_examples=8)
@given(
    st.lists(st.sampled_from(OLD_TEXT.split()), min_size=1),
    st.sets(st.text("xyzé-", min_size=4), min_size=1, max_size=4),
)
def test_whispers_last_rows_stay_last_under_any_edit(whisper, kept, terms):
    old = vm.load(whisper)
    new = vm.extend(vm.trim(old, kept), tokens=sorted(terms))
    moved = models.move_model(whisper, new, whisper.with_name("moved"), method="mean", overwrite=True)
    count = len(old) - old.roles["eos"]
    before, after = (
        read_tensors(path)["model.decoder.embed_tokens.weight"] for path in (whisper, moved.folder)
    )
    assert moved.vocabulary.tokens[-count:] == old.tokens[-count:] and len(after) == len(new)
    np.testing.assert_array_equal(after[-count:], before[-count:])
    assert moved.vocabulary.tokenize(" ".join(terms)) == new.tokenize(" ".join(terms))


def test_what_whisper_refuses_and_what_a_verdict_says(tmp_path):
    source = save_whisper(tmp_path / "source")
    with pytest.raises(vm.VocabMoveError, match=r'only from recordings.*method="mean"'):
        models.move_model(source, vm.extend(source, tokens=["tamoxifen"]), tmp_path / "moved")
    trimmed = vm.trim(source, ["the team"])
    with pytest.raises(vm.VocabMoveError, match="Leave out pad_to_multiple_of"):
        models.move_model(source, trimmed, tmp_path / "moved", pad_to_multiple_of=64)
    said = str(models.verdict(source, models.move_model(source, trimmed, tmp_path / "moved"), ["the team"]))
    assert "trimmed" in said and "recordings" in said and "torch" not in said


def test_a_trim_of_whisper_keeps_the_space_that_it_writes_first(tmp_path):
    source = save_whisper(tmp_path / "source")
    assert vm.trim(source, ["budget report"]).tokenize(" budget report") == ["Ġbudget", "Ġreport"]


CLASSES = {
    "Nllb": ("m2m_100", "fra_Latn", "deu_Latn"),
    "M2M100": ("m2m_100", "fr", "de"),
    "MBart": ("mbart", "fr_XX", "de_DE"),
    "MBart50": ("mbart", "fr_XX", "de_DE"),
}


def save_translator(tmp_path, name):
    return save_wrapper(
        tmp_path / "source", CLASSES[name][0], translation_tokenizer(name, tmp_path / "pieces")
    )


def translated(folder, name):
    """The tokens of a pair under two language codes, and the logits of the target's."""
    model, tokenizer = load_model(folder, "AutoModelForSeq2SeqLM")
    _, tokenizer.src_lang, tokenizer.tgt_lang = CLASSES[name]
    batch = tokenizer("the team was late", text_target="the report", return_tensors="pt")
    tokens = [tokenizer.convert_ids_to_tokens(batch[key][0].tolist()) for key in ("input_ids", "labels")]
    return (type(tokenizer).__name__, tokens), model(**batch).logits[0, :, batch["labels"][0]].detach()


@pytest.mark.parametrize("name", CLASSES)
def test_language_codes_survive_each_edit(tmp_path, name):
    source = save_translator(tmp_path, name)
    (expected, logits), old = translated(source, name), vm.load(source)
    edits = {
        "trim": vm.trim(old, ["the team was late", "the report"]),
        "extend": vm.extend(old, LEARN, add=3),
        "terms": vm.extend(old, tokens=["tamoxifen", "PD-L1"]),
    }
    for job, new in edits.items():
        moved = models.move_model(source, new, tmp_path / job, method="mean")
        found = translated(moved.folder, name)
        assert len(new) != len(old) and found[0] == expected
        np.testing.assert_allclose(found[1], logits, atol=1e-5)
        text, tokenizer = (
            "zyxq tamoxifen, the PD-L1 quails",
            load_model(moved.folder, "AutoModelForSeq2SeqLM")[1],
        )
        assert tokenizer.tokenize(text) == new.tokenize(text) == vm.load(moved).tokenize(text)
        assert tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True) == text


@pytest.mark.parametrize("name", ["M2M100", "MBart"])
def test_the_default_trains_a_translator_that_writes_the_language_it_reads(tmp_path, name):
    source = save_translator(tmp_path, name)
    runner = Runner(open_checkpoint(source))
    written = runner.network.generate(**runner.inputs([[5, 2]]), max_new_tokens=3)[0].tolist()
    opening = {"M2M100": ["</s>", "__en__"], "MBart": ["en_XX"]}[name]
    assert [runner.vocabulary.tokens[id] for id in written[: len(opening)]] == opening

    new = vm.extend(source, LEARN, add=3)
    moved = models.move_model(source, new, tmp_path / "moved", [*LEARN, OLD_TEXT], minutes=0.03)
    assert moved.method == "distilled" and translated(moved.folder, name)[0] == translated(source, name)[0]


def test_a_vocabulary_that_the_class_cannot_hold_is_refused(tmp_path):
    with pytest.raises(vm.VocabMoveError, match="M2M100Tokenizer needs a SentencePiece model"):
        source = save_translator(tmp_path, "M2M100")
        models.move_model(source, new_tokenizer(tmp_path, "gpt"), tmp_path / "moved", method="mean")


def test_marian_is_refused_for_its_two_tokenizers(tmp_path):
    source = save_checkpoint(tmp_path / "source")
    for name in ("source.spm", "target.spm"):
        (source / name).touch()
    with pytest.raises(vm.VocabMoveError, match="two tokenizers"):
        vm.trim(source, ["the"])
