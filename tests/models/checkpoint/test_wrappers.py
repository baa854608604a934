"""Models that read pictures too, moved and then read by plain transformers, processors included."""

import numpy as np
import pytest
from same_model import assert_same_but_vocabulary
from tiny_models import BUILT_APART, OLD_TEXT, load_model, new_tokenizer, read_json, read_tensors, write_json
from tiny_wrappers import (
    MARKS,
    PICTURE_TEMPLATE,
    WRAPPERS,
    auto_class,
    chat_tokenizer,
    save_wrapper,
    without_timm,
)

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.embeddings.change import Change, each_matrix
from vocabmove.models.embeddings.training.alignment import Aligner
from vocabmove.models.runtime.runner import Runner

pytestmark = pytest.mark.models

TYPES = [*WRAPPERS.split(), "gemma3n_text", "gemma4_text"]
TEXTS = ("the team read the report", "the team was late<mark3><mark6>")
CHAT = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "the team"}]}]


@pytest.fixture(autouse=True)
def _no_timm():
    with without_timm():
        yield


def edited(source):
    """Fewer old tokens, so that every special id changes, and some new ones."""
    return vm.extend(vm.trim(source, TEXTS), ["zyxq qwyz"] * 12, add=3, tokens=["tamoxifen"])


def test_every_tested_type_is_built_somewhere():
    assert {*TYPES, "whisper", "mbart", "m2m_100"} == BUILT_APART


@pytest.mark.parametrize("model_type", TYPES)
def test_nothing_changes_but_the_vocabulary(tmp_path, model_type):
    source = save_wrapper(tmp_path / "source", model_type)
    moved = models.move_model(source, edited(source), tmp_path / "moved", method="mean")
    assert moved.vocabulary.ids["<mark0>"] != vm.load(source).ids["<mark0>"]
    assert_same_but_vocabulary(source, moved, auto_class(model_type), texts=TEXTS)

    # The runner gives the text model's logits, and knows its layers.
    runner, (model, tokenizer) = (
        Runner(open_checkpoint(moved)),
        load_model(moved.folder, auto_class(model_type)),
    )
    inputs = runner.inputs([tokenizer("the team read tamoxifen").input_ids])
    np.testing.assert_allclose(runner.network(**inputs).logits, model(**inputs).logits.detach(), atol=1e-5)
    assert runner.kind == "causal" and runner.distillation_layer is runner.body.layers[1]
    assert runner.hidden_states([[1, 2, 3]]).shape == (1, 3, 32)


@pytest.mark.parametrize("model_type", ["gemma3", "idefics3"])
def test_a_config_as_it_is_published(tmp_path, model_type):
    """Gemma 3's leaves the text model's ids unsaid, and SmolVLM's repeats vocab_size at the top."""
    from transformers import Gemma3TextConfig

    source = save_wrapper(tmp_path / "source", model_type)
    config = read_json(source / "config.json")
    with pytest.MonkeyPatch.context() as patch:
        if model_type == "gemma3":
            for key in ("vocab_size", "pad_token_id", "eos_token_id"):
                patch.setattr(Gemma3TextConfig, key, config["text_config"].pop(key))
        else:
            config["vocab_size"] = config["text_config"]["vocab_size"]
        write_json(source / "config.json", config)
        moved = models.move_model(source, edited(source), tmp_path / "moved", method="mean")
    model, tokenizer = load_model(moved.folder, auto_class(model_type))
    text = model.config.text_config
    assert text.vocab_size == getattr(model.config, "vocab_size", len(tokenizer)) == len(tokenizer)
    assert (text.pad_token_id, text.eos_token_id) == (tokenizer.pad_token_id, tokenizer.eos_token_id)


def test_ids_of_another_vocabulary_and_ids_with_no_row_stay(tmp_path):
    source = save_wrapper(tmp_path / "source", "llava")
    config, end = read_json(source / "config.json"), vm.load(source).roles["eos"]
    config["vision_config"] |= {"vocab_size": config["text_config"]["vocab_size"], "eos_token_id": end}
    write_json(source / "config.json", config | {"video_token_index": -200})
    moved = models.move_model(source, edited(source), tmp_path / "moved", method="mean")
    after = read_json(moved.folder / "config.json")
    assert after["vision_config"] == config["vision_config"] and after["video_token_index"] == -200


def with_processor(folder, template_file):
    import transformers

    named = {"boi_token": MARKS[0], "eoi_token": MARKS[1], "image_token": MARKS[2]}
    tokenizer = chat_tokenizer(extra_special_tokens=named)
    save_wrapper(folder, "gemma3", tokenizer, spare=0, image_token_index=tokenizer.image_token_id)
    pictures = transformers.Gemma3ImageProcessorPil(size={"height": 8, "width": 8})
    transformers.Gemma3Processor(pictures, tokenizer, PICTURE_TEMPLATE, image_seq_length=4).save_pretrained(
        folder
    )
    if template_file == "chat_template.json":
        (folder / "chat_template.jinja").unlink()
        write_json(folder / template_file, {"chat_template": PICTURE_TEMPLATE})
    return folder


def described(folder):
    """The tokens of a chat with a picture, and the logits that follow it for the letters."""
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(folder)
    picture = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    inputs = processor(text=processor.apply_chat_template(CHAT), images=[picture], return_tensors="pt")
    logits = load_model(folder, auto_class("gemma3"))[0](**inputs).logits[0, -1].detach()
    tokenizer = processor.tokenizer
    return tokenizer.convert_ids_to_tokens(inputs.input_ids[0]), logits[
        tokenizer.convert_tokens_to_ids(list("abc"))
    ]


@pytest.mark.parametrize("template_file", ["chat_template.jinja", "chat_template.json"])
def test_the_processor_writes_the_same_prompt_and_the_model_sees_the_same_picture(tmp_path, template_file):
    source = with_processor(tmp_path / "source", template_file)
    tokens, logits = described(source)
    assert {"ĊĊ", "Ġbudget"} <= set(tokens)  # the processor's and the template's, which the texts lack
    moved = models.move_model(source, edited(source), tmp_path / "moved", method="mean")
    assert described(moved.folder)[0] == tokens
    np.testing.assert_allclose(described(moved.folder)[1], logits, atol=1e-5)


def test_a_model_in_memory_gets_the_processor_that_it_was_saved_with(tmp_path):
    source = with_processor(tmp_path / "source", "chat_template.jinja")
    model = load_model(source, auto_class("gemma3"))[0]
    moved = models.move_model(model, edited(source), tmp_path / "moved", method="mean")
    assert described(moved.folder)[0] == described(source)[0]


def test_the_tokens_that_a_processor_may_name_are_never_lost(tmp_path):
    source = with_processor(tmp_path / "source", "chat_template.jinja")
    moved = models.move_model(source, new_tokenizer(tmp_path, "gpt"), tmp_path / "moved", method="mean")
    assert moved.vocabulary.ids.keys() >= set(MARKS) and described(moved.folder)[0].count(MARKS[2]) == 4
    with pytest.raises(vm.VocabMoveError, match="may look for `<mark7>`"):
        models.move_model(source, vm.extend(source, rename={"<mark7>": "<drug>"}), tmp_path / "renamed")


def test_a_new_chat_template_reaches_the_processor(tmp_path):
    source = with_processor(tmp_path / "source", "chat_template.json")
    old = vm.load(source)
    template = PICTURE_TEMPLATE.replace("report", "meeting")
    new = vm.Vocabulary(old.backend.spec, old.backend.settings | {"chat_template": template})
    assert "Ġmeeting" in described(models.move_model(source, new, tmp_path / "moved").folder)[0]


@pytest.mark.parametrize("model_type", ["gemma3n", "gemma4_text"])
def test_training_reads_the_second_matrix_as_it_is_written(tmp_path, model_type):
    source = save_wrapper(tmp_path / "source", model_type)
    moved = models.move_model(source, edited(source), tmp_path / "moved", method="mean")
    before, after = (
        next(values for name, values in read_tensors(folder).items() if "tokens_per_layer" in name)
        for folder in (source, moved.folder)
    )
    pieces = vm.load(source).encode(" tamoxifen")
    np.testing.assert_allclose(after[moved.vocabulary.ids["Ġtamoxifen"]], before[pieces].mean(0), atol=1e-7)

    model, ids = (
        load_model(moved.folder, auto_class(model_type))[0],
        moved.vocabulary.encode("the tamoxifen team"),
    )
    runner = Runner(open_checkpoint(source))
    old = runner.source.embeddings()
    aligner = Aligner(Change(moved.move), old, ([], []), 64)
    runner.use(aligner.join(each_matrix(old, moved.move.apply)))
    logits = runner.network(**runner.inputs([aligner.joint_ids[ids].tolist()])).logits[
        0, :, aligner.joint_ids
    ]
    np.testing.assert_allclose(logits, model(**runner.inputs([ids])).logits[0].detach(), atol=1e-5)


@pytest.mark.parametrize("model_type", ["gemma3n", "llama4"])
def test_the_default_trains_a_wrapper_and_a_verdict_runs_it(tmp_path, model_type):
    source = save_wrapper(tmp_path / "source", model_type)
    new = vm.extend(source, tokens=["tamoxifen"])
    moved = models.move_model(source, new, tmp_path / "moved", minutes=0.03)
    assert moved.method == "distilled"
    assert_same_but_vocabulary(source, moved, auto_class(model_type), texts=TEXTS)
    result = models.verdict(source, moved, [OLD_TEXT], samples=1)
    assert abs(result.moved["loss_change"]) < 0.01 and "bits per byte" in str(result)
