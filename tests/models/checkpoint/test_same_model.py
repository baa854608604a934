"""A move changes nothing but the vocabulary, for each tested model type and under unusual settings."""

import random
import warnings

import pytest
from native_tokenizers import CLASS_OF, native_tokenizer
from safetensors.numpy import save_file
from same_model import TEXTS, assert_same_but_vocabulary
from tiny_models import (
    NEW_TEXT,
    PLAIN_TYPES,
    load_model,
    read_json,
    read_tensors,
    save_model,
    shuffled_tokenizer,
    usual,
    write_json,
)

import vocabmove as vm
from vocabmove import models

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")]
CAUSAL = "AutoModelForCausalLM"
SAMPLING = {"do_sample": True, "typical_p": 0.7, "min_p": 0.1, "max_new_tokens": 7, "num_return_sequences": 2}


def update(path, **changes):
    write_json(path, (read_json(path) if path.exists() else {}) | changes)


def weights_under_another_name(folder):
    tensors = read_tensors(folder)
    (folder / "model.safetensors").rename(folder / "tuned.safetensors")
    decoy = {name: 2 * values for name, values in tensors.items()}
    save_file(decoy, folder / "model.safetensors", {"format": "pt"})
    update(folder / "config.json", transformers_weights="tuned.safetensors")


def generation_settings_in_the_config(folder):
    (folder / "generation_config.json").unlink(missing_ok=True)
    update(folder / "config.json", **SAMPLING)


def ids_in_the_generation_config(folder):
    vocabulary = vm.load(folder)
    team, late = vocabulary.encode(TEXTS[1])[1], vocabulary.encode(TEXTS[1])[-1]
    ids = {"suppress_tokens": [team], "begin_suppress_tokens": [late], "forced_eos_token_id": late}
    update(folder / "generation_config.json", _from_model_config=False, **SAMPLING, **ids)


def defaults_left_unsaid(folder):
    from transformers import AutoConfig

    config = read_json(folder / "config.json")
    defaults = AutoConfig.for_model(config["model_type"]).to_dict()
    kept = {key: value for key, value in config.items() if value is None or value != defaults.get(key)}
    write_json(folder / "config.json", kept | {"model_type": config["model_type"]})


def keys_of_the_owners(folder):
    task = {"name": "é", "limits": [1, 2], "stop_token_id": vm.load(folder).encode(TEXTS[1])[-1]}
    update(folder / "config.json", house_style=task)


def tokenizer_settings(folder):
    settings = {"truncation_side": "left", "model_max_length": 61, "clean_up_tokenization_spaces": True}
    update(folder / "tokenizer_config.json", **settings)


UNUSUAL = [
    weights_under_another_name,
    generation_settings_in_the_config,
    ids_in_the_generation_config,
    defaults_left_unsaid,
    keys_of_the_owners,
    tokenizer_settings,
]
JOBS = {
    "trim": lambda source: vm.trim(source, TEXTS, size=len(vm.load(source)) - 3),
    "extend": lambda source: vm.extend(source, ["zyxq qwyz"] * 12, add=2),
    "shuffle": lambda source: shuffled_tokenizer(source, source.with_name("shuffled")),
}


def assert_moves(source, job, auto):
    moved = models.move_model(source, JOBS[job](source), source.with_name(job), method="mean")
    # Positions that count from the padding id follow it, which the outputs check.
    shifted = any("counts positions" in note for note in moved.notes)
    positions = ("config.max_position_embeddings", "weights.roberta.embeddings.position_embeddings")
    assert_same_but_vocabulary(source, moved, auto, changed=positions if shifted else ())


@pytest.mark.parametrize("model_type", PLAIN_TYPES)
def test_each_type_under_seeded_settings(tmp_path, model_type):
    draw, (auto, style) = random.Random(model_type), usual(model_type)
    if model_type in CLASS_OF:
        style = native_tokenizer(CLASS_OF[model_type], chat=auto == CAUSAL)
    source = save_model(tmp_path / "source", model_type, auto, style, spare=draw.choice([0, 5]))
    for change in draw.sample(UNUSUAL, 3):
        change(source)
    assert_moves(source, draw.choice(list(JOBS)), auto)


@pytest.mark.parametrize("model_type", ["bart", "gemma3_text"])
def test_every_setting_at_once_under_new_ids(tmp_path, model_type):
    auto, style = usual(model_type)
    style = native_tokenizer(CLASS_OF[model_type])  # with the ids that its config's class has as defaults
    source = save_model(tmp_path / "source", model_type, auto, style)
    for change in UNUSUAL[::-1]:
        change(source)
    assert_moves(source, "shuffle", auto)


def test_a_sentence_model_with_prompts_and_an_older_config_file(tmp_path):
    from sentence_transformers import SentenceTransformer

    with warnings.catch_warnings(action="ignore"):
        from sentence_transformers.models import Dense, Normalize
    body = save_model(tmp_path / "body", "bert", "AutoModel", "bert")
    options = {"prompts": {"query": "the report "}, "default_prompt_name": "query", "truncate_dim": 4}
    model, source = SentenceTransformer(str(body), similarity_fn_name="dot", **options), tmp_path / "source"
    model.append(Dense(32, 5)).append(Normalize()).save(str(source), create_model_card=False)
    (source / "sentence_bert_config.json").unlink()
    write_json(source / "sentence_distilbert_config.json", {"max_seq_length": 9})
    assert_moves(source, "trim", "AutoModel")


def test_a_sentence_model_that_lowercases_is_edited_as_it_reads_and_written_as_it_was(tmp_path):
    from sentence_transformers import SentenceTransformer

    body, source = save_model(tmp_path / "body", "bert", "AutoModel", "bert"), tmp_path / "source"
    SentenceTransformer(str(body)).save(str(source), create_model_card=False)
    update(source / "sentence_bert_config.json", do_lower_case=True)
    texts = ["The Team", "the Report"]
    new = vm.trim(source, texts)
    assert new.tokenize(texts[0]) == ["the", "team"]
    moved = models.move_model(source, new, tmp_path / "moved")
    assert vm.load(moved).encode_batch(texts) == new.encode_batch(texts)
    assert_same_but_vocabulary(source, moved, "AutoModel", texts=["the Team", "the report"])


def test_a_classifier_scores_a_row_alike_when_a_new_token_pads_it(tmp_path):
    auto, end = "AutoModelForSequenceClassification", len(native_tokenizer("GPT2")) - 1
    source = save_model(tmp_path / "source", "llama", auto, native_tokenizer("GPT2"), pad_token_id=end)
    moved = models.move_model(source, vm.extend(source, roles={"pad": "<pad>"}), tmp_path / "moved")
    model, tokenizer = load_model(moved.folder, auto)
    alone, padded = (
        model(**tokenizer(texts, padding=True, return_tensors="pt")).logits[0].tolist()
        for texts in (["the team"], ["the team", NEW_TEXT])
    )
    assert model.config.pad_token_id == tokenizer.pad_token_id and padded == pytest.approx(alone, abs=1e-5)


def test_the_comparison_sees_a_stale_id_and_a_lost_setting(tmp_path):
    source = save_model(tmp_path / "source", "llama", CAUSAL, "chat", rms_norm_eps=0.1)
    moved = models.move_model(source, JOBS["shuffle"](source), tmp_path / "moved", method="mean").folder
    update(moved / "config.json", eos_token_id=2, rms_norm_eps=1e-6)
    with pytest.raises(AssertionError, match=r"(?s)config\.eos_token_id.*config\.rms_norm_eps.*outputs"):
        assert_same_but_vocabulary(source, moved, CAUSAL)
