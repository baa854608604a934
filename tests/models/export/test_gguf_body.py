"""A body that training changed, and read-only tokens, against a conversion of the moved folder itself."""

import re
import shlex
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_ggufs import (
    WIDTH,
    add_weights,
    convert,
    llama,
    llama_continuation,
    llama_log_probabilities,
    read_gguf,
    with_changed_body,
    write_gguf,
)
from tiny_models import NEW_TEXT, read_json, read_tensors, save_model, save_tokenizer

import vocabmove as vm
from vocabmove import models

gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("bodies")


@pytest.fixture(scope="module")
def source(root):
    """Tied, with fewer heads for keys than for queries."""
    size, ids = save_tokenizer(root / "source", "chat")
    folder = add_weights(root / "source", size, num_key_value_heads=2, **ids)
    tensors = read_tensors(folder)
    halved = {name: values[: WIDTH // 2] for name, values in tensors.items() if re.search("[kv]_proj", name)}
    save_file(tensors | halved, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def original(source, root):
    return convert(source, root / "original.gguf")


@pytest.fixture(scope="module")
def changed(source, root):
    return with_changed_body(source, vm.extend(source, [NEW_TEXT] * 2, add=12), root / "changed", size=0.02)


def body_of(path):
    tensors = read_gguf(path)[1].items()
    return {
        name: gguf.dequantize(t.data, t.tensor_type)
        for name, t in tensors
        if re.match(r"blk.*(?<!norm)\.w", name)
    }


def quantised(file, kind, path):
    llama("quantize", "--pure", "--token-embedding-type", "q8_0", file, path, kind, 1)
    return path


def are_equal(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("size", [0.001, 0.02, 0.5])
def test_the_body_is_that_of_the_moved_folder_after_each_of_two_changes(source, original, size, tmp_path):
    folder, file = source, original
    for step in (1, 2):
        new = vm.extend(folder, special=[f"<|tool{step}|>"])
        folder = with_changed_body(folder, new, tmp_path / f"moved{step}", size=size)
        before, file = body_of(file), models.move_gguf(file, folder, tmp_path / f"moved{step}.gguf")
        assert are_equal(body_of(file), body_of(convert(folder, tmp_path / "direct.gguf")))
        assert len(before) == 7 and not are_equal(body_of(file), before)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K", "Q2_K"])
def test_a_quantised_file_keeps_a_change_that_is_smaller_than_its_steps(original, changed, kind, tmp_path):
    result = models.move_gguf(quantised(original, kind, tmp_path / "in.gguf"), changed, tmp_path / "out.gguf")
    direct = convert(changed, tmp_path / "direct.gguf")
    files = (original, direct, result, quantised(direct, kind, tmp_path / "theirs.gguf"))
    old, new, ours, theirs = (
        np.vstack([body[name] for name in sorted(body)]) for body in map(body_of, files)
    )
    change = (new - old).ravel()
    assert (ours - old).ravel() @ change / (change @ change) == pytest.approx(1, abs=0.1)
    assert np.linalg.norm(ours - new) < 1.15 * np.linalg.norm(theirs - new)
    llama_continuation(result, "the baker", 2)


@pytest.mark.filterwarnings("ignore:llama.cpp cannot run")
def test_a_clients_phrase_ids_give_the_folders_probabilities(source, original, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    new = vm.extend(source, [f"{at} the team read the report" for at in range(20)], add=3, phrases=True)
    folder = with_changed_body(source, new, tmp_path / "moved", size=0.1, read_only=True)
    ids, old = new.encode("so the team read the report"), len(vm.load(source))
    found = llama_log_probabilities(models.move_gguf(original, folder, tmp_path / "out.gguf"), ids)
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([ids])).logits[0, -1, :old]
    assert max(ids) >= old > max(found)
    assert list(found.values()) == pytest.approx(logits.log_softmax(0)[list(found)].tolist(), abs=0.02)


def test_what_cannot_carry_the_change_is_refused(source, original, changed, tmp_path):
    def refused(file, match):
        with pytest.raises(vm.VocabMoveError, match=match):
            models.move_gguf(file, changed, tmp_path / "out.gguf")
        assert not list(tmp_path.glob("*out*"))

    refused(quantised(original, "IQ4_XS", tmp_path / "in.gguf"), "as IQ4_XS. Pass an F16.*llama-quantize")
    refused(convert(source, tmp_path / "in.gguf", architecture="new"), "not one matrix.*freeze_old=True")
    tuned = with_changed_body(source, vm.load(source), tmp_path / "tuned", only="k_proj")
    refused(convert(tuned, tmp_path / "in.gguf"), "attn_k.weight is not the original's")


def as_gpt2(tensors):
    names = {
        "attn_qkv": "attn.c_attn",
        "attn_output": "attn.c_proj",
        "ffn_up": "mlp.c_fc",
        "ffn_down": "mlp.c_proj",
    }
    body = {f"blk.0.{name}.weight": tensors[f"transformer.h.0.{key}.weight"].T for name, key in names.items()}
    return body | {"token_embd.weight": tensors["transformer.wte.weight"]}


def as_gptneox(tensors):
    fused = tensors["gpt_neox.layers.0.attention.query_key_value.weight"]
    by_head = fused.reshape(2, 3, -1, fused.shape[1])
    return {
        "blk.0.attn_qkv.weight": np.vstack(
            [by_head[:, part].reshape(-1, fused.shape[1]) for part in range(3)]
        ),
        "token_embd.weight": tensors["gpt_neox.embed_in.weight"],
    }


@pytest.mark.parametrize(
    ("model_type", "arrange", "only"), [("gpt2", as_gpt2, ""), ("gpt_neox", as_gptneox, "query")]
)
def test_transposed_and_fused_matrices(model_type, arrange, only, tmp_path):
    options = {"num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": True}
    source = save_model(tmp_path / "source", model_type, "AutoModelForCausalLM", "gpt", **options)
    architecture = model_type.replace("_", "")
    file = write_gguf(source, tmp_path / "in.gguf", architecture, 1, 2, arrange(read_tensors(source)))
    moved = with_changed_body(source, vm.extend(source, [NEW_TEXT] * 2, add=3), tmp_path / "moved", only=only)
    found = read_gguf(models.move_gguf(file, moved, tmp_path / "out.gguf"))[1]
    assert are_equal({name: tensor.data for name, tensor in found.items()}, arrange(read_tensors(moved)))


def test_a_tuned_expert_is_refused_and_an_unknown_order_of_rows_is_not(source, tmp_path):
    folder, random = shutil.copytree(source, tmp_path / "source"), np.random.default_rng(0)
    tensors, experts = read_tensors(folder), random.standard_normal((3, 32, WIDTH), np.float32)
    tensors |= {f"model.layers.0.mlp.experts.{at}.up_proj.weight": each for at, each in enumerate(experts)}
    save_file(tensors, folder / "model.safetensors")
    moved = models.move_model(folder, vm.trim(folder, ["the team"], size=280), tmp_path / "moved")
    own = {
        "token_embd.weight": tensors["model.embed_tokens.weight"],
        "blk.0.attn_q.weight": random.permutation(tensors["model.layers.0.self_attn.q_proj.weight"]),
        "blk.0.ffn_up_exps.weight": experts,
    }
    models.move_gguf(write_gguf(folder, tmp_path / "in.gguf", "llama", 1, 4, own), moved, tmp_path / "a.gguf")
    for name in ("blk.0.attn_q.weight", "blk.0.ffn_up_exps.weight"):
        tuned = own[name].copy()
        tuned[-1] *= 1.5
        file = write_gguf(folder, tmp_path / "in.gguf", "llama", 1, 4, own | {name: tuned})
        with pytest.raises(vm.VocabMoveError, match=f"other weights, as in {name}"):
            models.move_gguf(file, moved, tmp_path / "b.gguf")


def eager_to_write(source, folder, read_only):
    """A moved model whose new tokens, ` qqqq` and its parts, would often be the likeliest."""
    new = vm.extend(source, ["a qqqq"] * 9, add=3)
    moved = models.move_model(source, new, folder, method="mean", read_only=read_only, keep_tied=True)
    tensors = read_tensors(folder)
    tensors["model.embed_tokens.weight"][-3:] = 2 * np.random.default_rng(0).normal(size=(3, WIDTH))
    save_file(tensors, folder / "model.safetensors")
    return moved


def sample(file, *options):
    return llama_continuation(file, "a qqqq", 200, "--temp", 1.5, "--seed", 0, "--ignore-eos", *options)


def test_llama_cpp_never_samples_a_read_only_token(source, original, tmp_path):
    free, read_only = (eager_to_write(source, tmp_path / str(flag), flag) for flag in (False, True))
    assert sample(models.move_gguf(original, free, tmp_path / "free.gguf")).count("qq") > 50
    result = models.move_gguf(original, read_only, tmp_path / "out.gguf")
    assert "qq" not in sample(result) and len(sample(result)) > 100 and "logit-bias" not in result.command

    trimmed = vm.trim(read_only, ["a qqqq"], size=len(read_only.vocabulary) - 5)
    twice = models.move_model(read_only, trimmed, tmp_path / "twice")
    second = models.move_gguf(result, twice, tmp_path / "second.gguf")
    assert "qq" not in sample(second)
    suppressed = read_json(twice.folder / "generation_config.json")["suppress_tokens"]
    assert read_gguf(second)[0]["tokenizer.ggml.suppress_tokens"] == suppressed != []


def test_where_the_head_is_always_tied_the_command_bans_read_only_tokens(source, original, tmp_path):
    free, read_only = (eager_to_write(source, tmp_path / str(flag), flag) for flag in (False, True))
    with pytest.warns(vm.VocabMoveWarning, match="only `command` keeps it"):
        file = convert(source, tmp_path / "in.gguf", architecture="gemma")
        result = models.move_gguf(file, read_only, tmp_path / "out.gguf")
    assert "output.weight" not in read_gguf(result)[1]
    eager = models.move_gguf(original, free, tmp_path / "free.gguf")  # the same rows, in a file that runs
    assert "qq" not in sample(eager, *shlex.split(result.command)[3:])
