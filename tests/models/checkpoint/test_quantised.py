"""Checkpoints with quantised layers, which are stand-ins with the names and dtypes of each method."""

import ml_dtypes
import numpy as np
import pytest
from learned_models import CORPUS, learned, whole_words
from learned_models import moved as moved_unquantised
from safetensors import deserialize
from safetensors.numpy import save_file
from tiny_models import read_json, read_tensors, save_checkpoint, write_json

import vocabmove as vm
from vocabmove import models

LAYER = "model.layers.0.mlp.down_proj"
PACKED = {
    "gptq": {".qweight": np.int32, ".qzeros": np.int32, ".scales": np.float16, ".g_idx": np.int32},
    "awq": {".qweight": np.int32, ".qzeros": np.int32, ".scales": np.float16},
    "bitsandbytes": {".weight": np.uint8, ".weight.absmax": np.float32},
    "fp8": {".weight": ml_dtypes.float8_e4m3fn, ".weight_scale_inv": np.float32},
    "mxfp4": {"_blocks": np.uint8, "_scales": np.uint8},
}


def quantised(folder, method, rows=4, module=LAYER):
    values = np.random.default_rng(0).integers(1, 99, (rows, 2))
    tensors = {name: found for name, found in read_tensors(folder).items() if name != f"{module}.weight"}
    tensors |= {module + ending: values.astype(dtype) for ending, dtype in PACKED[method].items()}
    save_file(tensors, folder / "model.safetensors")
    config = read_json(folder / "config.json") | {"quantization_config": {"quant_method": method, "bits": 4}}
    write_json(folder / "config.json", config)
    return folder


def stored(folder):
    return dict(deserialize((folder / "model.safetensors").read_bytes()))


@pytest.mark.parametrize("method", PACKED)
def test_the_layers_are_copied_to_the_byte_even_if_they_are_as_tall_as_the_vocabulary(tmp_path, method):
    source = save_checkpoint(tmp_path / "source")
    new = vm.trim(source, ["the team"])
    moved = models.move_model(quantised(source, method, rows=len(new)), new, tmp_path / "moved")
    before, after = stored(source), stored(moved.folder)
    assert [name for name in before if before[name] != after[name]] == ["model.embed_tokens.weight"]
    assert read_json(moved.folder / "config.json")["quantization_config"]["quant_method"] == method


@pytest.mark.parametrize("module", ["lm_head", "model.embed_tokens"])
@pytest.mark.parametrize("method", ["gptq", "fp8"])
def test_quantised_embeddings_are_refused(tmp_path, method, module):
    source = quantised(save_checkpoint(tmp_path / "source"), method, module=module)
    with pytest.raises(vm.VocabMoveError, match=f"quantised: {module}.*Move the unquantised"):
        models.move_model(source, source, tmp_path / "moved")


@pytest.mark.models
@pytest.mark.parametrize("method", ["gptq", "mxfp4", None])
def test_layers_that_cannot_run_get_the_unquantised_models_embeddings_exactly(tmp_path, method):
    import shutil

    source, new = (
        quantised(shutil.copytree(learned("llama"), tmp_path / "source"), method or "gptq"),
        whole_words("llama"),
    )
    if method is None:  # the config does not say that they are quantised
        write_json(source / "config.json", read_json(learned("llama") / "config.json"))
    with pytest.raises(vm.VocabMoveError, match=r'cannot be run here.*method="donor"'):
        models.move_model(source, new, tmp_path / "moved", CORPUS)
    with pytest.raises(vm.VocabMoveError, match="cannot be run here"):
        models.evaluate(source, CORPUS[:2])

    trained = moved_unquantised("llama", "distilled")
    moved = models.move_model(source, new, tmp_path / "moved", method="donor", donor=trained)
    theirs, ours = stored(trained.folder), stored(moved.folder)
    assert all(ours[name] == theirs[name] for name in ("model.embed_tokens.weight", "lm_head.weight"))
    assert all(ours[name] == values for name, values in stored(source).items() if "embed" not in name)
