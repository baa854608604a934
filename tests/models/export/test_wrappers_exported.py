"""Adapters and GGUFs of wrappers, which are right or refused."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_ggufs import add_weights, convert, read_gguf
from tiny_models import load_model, read_json, read_tensors, save_tokenizer, write_json
from tiny_wrappers import auto_class, save_whisper, save_wrapper

import vocabmove as vm
from vocabmove import models

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::UserWarning:peft")]

TEXT = "the team was late"


def trimmed(source):
    return models.move_model(source, vm.trim(source, [TEXT]), source.with_name("moved"))


def adapted(source, model_type, **options):
    from peft import LoraConfig, get_peft_model

    model, tokenizer = load_model(source, auto_class(model_type))
    return get_peft_model(model, LoraConfig(r=2, init_lora_weights=False, **options)).eval(), tokenizer


@pytest.mark.parametrize("model_type", ["llava", "qwen2_5_vl", "whisper"])
def test_an_adapter_gives_the_same_logits(tmp_path, model_type):
    import torch
    from peft import PeftModel
    from transformers import AutoTokenizer

    def logits(model, tokenizer):
        ids = tokenizer(TEXT, return_tensors="pt").input_ids
        heard = {"input_features": torch.ones(1, 80, 200), "decoder_input_ids": ids}
        return model(**heard if model_type == "whisper" else {"input_ids": ids}).logits[0, :, ids[0]].detach()

    source = tmp_path / "source"
    save_whisper(source) if model_type == "whisper" else save_wrapper(source, model_type)
    head = "proj_out" if model_type == "whisper" else "lm_head"
    lora, tokenizer = adapted(source, model_type, target_modules=["q_proj", "embed_tokens", head])
    moved = trimmed(source)
    lora.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    tokenizer.save_pretrained(tmp_path / "lora")
    adapter = models.move_adapter(tmp_path / "lora", moved, tmp_path / "adapter")
    model, new_tokenizer = load_model(moved.folder, auto_class(model_type))
    if model_type == "whisper":
        assert type(AutoTokenizer.from_pretrained(adapter.folder)) is type(tokenizer)
    found = logits(PeftModel.from_pretrained(model, adapter.folder), new_tokenizer)
    np.testing.assert_allclose(found, logits(lora, tokenizer), atol=1e-4)


def test_an_adapter_of_rows_that_do_not_move_with_it_is_refused(tmp_path):
    source = save_wrapper(tmp_path / "gemma" / "source", "gemma4_text")
    lora = adapted(source, "gemma4_text", target_modules=["embed_tokens_per_layer"])[0]
    with pytest.raises(vm.VocabMoveError, match="second embedding matrix"):
        models.move_adapter(lora, trimmed(source), tmp_path / "adapter")
    source = save_whisper(tmp_path / "whisper" / "source", timestamps=False)
    lora = adapted(source, "whisper", target_modules=["proj_out"])[0]
    with pytest.raises(vm.VocabMoveError, match="belong to no token"):
        models.move_adapter(lora, trimmed(source), tmp_path / "adapter")


def wrapped(text, folder, **more):
    """The same text model, as a LLaVA's folder holds it."""
    shutil.copytree(text, folder)
    tensors = {f"language_model.{name}": values for name, values in read_tensors(text).items()}
    save_file(tensors | more, folder / "model.safetensors")
    config = {"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"]}
    write_json(folder / "config.json", config | {"text_config": read_json(text / "config.json")})
    return folder


def test_the_gguf_of_a_wrappers_text_model_moves_as_that_models_own_does(tmp_path):
    text = tmp_path / "text" / "source"
    size, ids = save_tokenizer(text, "gpt")
    file = convert(add_weights(text, size, **ids), tmp_path / "text.gguf")
    moved = trimmed(wrapped(text, tmp_path / "wrapper" / "source"))
    models.move_gguf(file, trimmed(text), tmp_path / "expected.gguf")
    models.move_gguf(file, moved, tmp_path / "found.gguf")
    expected, found = (read_gguf(tmp_path / f"{name}.gguf") for name in ("expected", "found"))
    assert found[0] == expected[0]
    assert all(np.array_equal(found[1][name].data, tensor.data) for name, tensor in expected[1].items())

    second = {"language_model.model.embed_tokens_per_layer.weight": np.ones((size, 4), np.float32)}
    with pytest.raises(vm.VocabMoveError, match="own converter"):
        models.move_gguf(
            file, trimmed(wrapped(text, tmp_path / "two" / "source", **second)), tmp_path / "no.gguf"
        )
    other = convert(add_weights(text, size, seed=1, **ids), tmp_path / "other.gguf")
    with pytest.raises(vm.VocabMoveError, match=r"other weights, as in blk\.0"):
        models.move_gguf(other, moved, tmp_path / "no.gguf")
