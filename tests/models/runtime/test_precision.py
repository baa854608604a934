"""16-bit weights on a CPU, and where the weights are loaded."""

import pytest
from learned_models import CORPUS, learned, whole_words
from tiny_models import load_model, read_json, save_model

from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.runtime import load, precision
from vocabmove.models.runtime.generate import sample_ids
from vocabmove.models.runtime.runner import open_runner

pytestmark = pytest.mark.models

CAUSAL = "AutoModelForCausalLM"


@pytest.fixture
def slow_cpu(monkeypatch):
    monkeypatch.setattr(load, "cpu_has_bfloat16", lambda: False)
    monkeypatch.setattr(precision, "BLOCK_VALUES", 700)


def in_bfloat16(folder, model_type):
    import torch

    model = load_model(save_model(folder, model_type, CAUSAL, "gpt"), CAUSAL)[0]
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "phi", "mixtral", "falcon"])
def test_bfloat16_weights_give_the_logits_and_gradients_of_float32(model_type, tmp_path, slow_cpu):
    import torch

    runner = open_runner(in_bfloat16(tmp_path, model_type), device="cpu", dtype="bfloat16")
    found = []
    for network in (runner.network, load_model(tmp_path, CAUSAL)[0].float()):
        inputs = network.get_input_embeddings()(torch.arange(5, 45).view(2, 20)).detach().requires_grad_()
        logits = network(inputs_embeds=inputs).logits
        found.append((logits, *torch.autograd.grad(logits.square().sum(), inputs)))
    assert all(ours.allclose(theirs, atol=1e-4, rtol=1e-3) for ours, theirs in zip(*found, strict=True))
    assert runner.embedding.weight.dtype == runner.head.weight.dtype == torch.bfloat16


def test_only_a_large_model_stays_in_bfloat16_by_default(tmp_path, slow_cpu, monkeypatch):
    import torch

    folder = in_bfloat16(tmp_path, "llama")
    assert open_runner(folder, device="cpu").dtype == torch.float32
    monkeypatch.setattr(load, "LARGE_BYTES", 1000)
    assert open_runner(folder, device="cpu").dtype == torch.bfloat16


@pytest.mark.parametrize("has", ["_is_amx_tile_supported", "_is_avx512_bf16_supported", None])
def test_a_cpu_that_multiplies_in_bfloat16_runs_a_model_as_it_is_stored(has, tmp_path, monkeypatch):
    import torch

    for name in ("_is_amx_tile_supported", "_is_avx512_bf16_supported"):
        monkeypatch.setattr(torch.cpu, name, lambda name=name: name == has)
    runner = open_runner(in_bfloat16(tmp_path / "half", "llama"), device="cpu")
    assert runner.dtype == (torch.bfloat16 if has else torch.float32) and not runner.upcasts
    assert open_runner(learned("llama"), device="cpu").dtype == torch.float32


def test_writing_a_batch_never_multiplies_by_a_copy_of_the_head_for_each_text(tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr(load, "cpu_has_bfloat16", lambda: True)
    runner = open_runner(in_bfloat16(tmp_path, "llama"), device="cpu")
    with torch.profiler.profile(record_shapes=True) as profile:
        sample_ids(runner, [[5, 6, 7]] * 3, 2, None)
    products = [
        event.input_shapes[1] for event in profile.events() if event.name in ("aten::mm", "aten::bmm")
    ]
    head = list(runner.head.weight.T.shape)
    assert head in products and [3, *head] not in products


def test_weights_go_straight_to_their_device(tmp_path, monkeypatch):
    import torch
    import transformers

    source, asked = open_checkpoint(in_bfloat16(tmp_path, "llama")), []
    loader = transformers.AutoModelForCausalLM.from_pretrained

    def on_the_cpu(folder, device_map, **options):
        asked.append((device_map, options["dtype"]))
        return loader(folder, device_map="cpu", **options)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", on_the_cpu)
    load.load_network(source, torch.bfloat16, torch.device("cuda:1"))
    assert asked == [(torch.device("cuda:1"), torch.bfloat16)]


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize("read_only", [False, True])
def test_a_model_in_bfloat16_trains_as_well_as_in_float32(
    read_only, is_native, tmp_path, slow_cpu, monkeypatch
):
    import torch

    monkeypatch.setattr(load, "cpu_has_bfloat16", lambda: is_native)
    model, tokenizer = load_model(learned("llama"), CAUSAL)
    model.to(torch.bfloat16).save_pretrained(tmp_path / "old")
    tokenizer.save_pretrained(tmp_path / "old")
    monkeypatch.setattr(precision, "LEAST_PACKED", 1000)
    losses = {}
    for dtype in ("float32", "bfloat16"):
        moved = models.move_model(
            tmp_path / "old", whole_words("llama"), tmp_path / dtype, CORPUS, dtype=dtype, read_only=read_only
        )
        losses[dtype] = [
            loss for _, loss in read_json(moved.folder / "vocabmove.json")["training"]["history"]
        ]
    assert losses["bfloat16"] == pytest.approx(losses["float32"], rel=0.1)
    assert min(losses["bfloat16"]) < 0.9 * losses["bfloat16"][0]
