"""Bad input gets a message with the next step, and nothing is lost."""

import errno
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_models import (
    fingerprint,
    new_tokenizer,
    read_json,
    read_tensors,
    save_checkpoint,
    save_tokenizer,
    write_json,
)

import vocabmove as vm
from vocabmove import models
from vocabmove.models import move
from vocabmove.models.checkpoint import configs, weights
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.plan import plan_folder
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.checkpoint.write import write_folder
from vocabmove.tokenizer import auto

TABLE = "model.embed_tokens.weight"


@pytest.fixture
def source(tmp_path):
    return save_checkpoint(tmp_path / "source")


@pytest.fixture
def refused(tmp_path):
    """Expects a move to fail with a message, and to leave every file and folder as it was."""
    new = new_tokenizer(tmp_path, "gpt")

    def check(source, message, output=tmp_path / "moved", **options):
        before = fingerprint(tmp_path), set(tmp_path.rglob("*"))
        with pytest.raises(vm.VocabMoveError, match=message):
            models.move_model(source, new, output, **{"method": "mean"} | options)
        assert (fingerprint(tmp_path), set(tmp_path.rglob("*"))) == before

    return check


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": np.int8}, "quantised: .* I8"),
        ({"model_type": "chameleon"}, "pictures as ranges of its tokens"),
        ({"model_type": "clip", "text_config": {"model_type": "clip_text_model"}}, "by the largest id"),
        ({"text_config": {"vocab_size": 9}}, "no tensor with a known name"),
        ({"tensors": lambda height: {"model.layers.0.ple.ngram_embedding.weight": (9, 4)}}, "arithmetic"),
        ({"transformers_weights": "gone.safetensors"}, "no such safetensors file"),
        ({"model_type": "xglm", "pad_token_id": 280}, "depend on its padding id"),
        ({"vocab_size": None}, "no vocab_size"),
        ({"vocab_size": 7}, "no tensor with a known name"),
        ({"tensors": lambda height: {TABLE: None, "lookup": (height, 8)}}, "no tensor with a known name"),
        ({"tensors": lambda height: {TABLE: (8, height)}}, "unexpected shape"),
        (
            {"tensors": lambda height: {"second_head.weight": (height, 8)}},
            "second_head.weight .* one entry a token",
        ),
        ({"tensors": lambda height: {"model.layers.0.routes": (height, 2)}}, "routes .* one entry a token"),
        (
            {"tensors": lambda height: {"decoder.embed_tokens.weight": (height, 8)}},
            "several different embedding matrices",
        ),
        (
            {"tensors": lambda height: {"model.embed_tokens_extra.weight": (99, 4)}},
            "second embedding matrix",
        ),
        (
            {"tensors": lambda height: {"model.more": (99, 4)}, "vocab_size_more": 99},
            "second embedding matrix",
        ),
        ({"tie_word_embeddings": False}, "no tensor has a known name for a head"),
        ({"spare": -20}, "do not belong together"),
        ({"decoder_start_token_id": 280}, "decoder_start_token_id is the ordinary token"),
    ],
)
def test_a_model_that_cannot_be_moved_correctly(tmp_path, refused, options, message):
    refused(save_checkpoint(tmp_path / "source", **options), message)


def test_a_trim_that_ends_below_a_fixed_padding_id(tmp_path):
    end = len(vm.load(save_checkpoint(tmp_path / "sized"))) - 1
    source = save_checkpoint(tmp_path / "source", model_type="xglm", pad_token_id=end)
    with pytest.raises(vm.VocabMoveError, match=f"padding id, {end}.*size={end + 1}"):
        models.move_model(source, vm.trim(source, ["the"]), tmp_path / "moved")


def test_a_sentence_model_that_would_go_on_loading_its_old_tokenizer(source, refused):
    write_json(source / "modules.json", [{"type": "models.Transformer", "path": ""}])
    write_json(source / "sentence_bert_config.json", {"tokenizer_name_or_path": "elsewhere"})
    refused(source, "remove its tokenizer_name_or_path")


def test_a_pickle_is_never_opened(source, refused):
    (source / "model.safetensors").rename(source / "pytorch_model.bin")
    refused(source, "pickle.*save_pretrained")


@pytest.mark.parametrize("keeps_config", [False, True])
def test_an_adapter_alone(source, refused, keeps_config):
    (source / "model.safetensors").rename(source / "adapter_model.safetensors")
    write_json(source / "adapter_config.json", {"base_model_name_or_path": "some/base"})
    if not keeps_config:
        (source / "config.json").unlink()
    refused(source, "adapter for some/base.*merge_and_unload")


@pytest.mark.parametrize("keep", [0, 5, 20, -1])
@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors.index.json", "model-00002-of-00002.safetensors"]
)
def test_a_truncated_file(tmp_path, refused, name, keep):
    path = save_checkpoint(tmp_path / "source", shards=2) / name
    path.write_bytes(path.read_bytes()[:keep])
    refused(path.parent, f"{name} is truncated.*again")


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("absent.safetensors", "missing its shard"),
        ("../outside.safetensors", "lies outside"),
        ("model-00002-of-00002.safetensors", "lacks model.embed_tokens"),
        (3, "no valid weight_map"),
    ],
)
def test_a_wrong_index(tmp_path, refused, file, message):
    index = save_checkpoint(tmp_path / "source", shards=2) / "model.safetensors.index.json"
    write_json(index, {"weight_map": read_json(index)["weight_map"] | {TABLE: file}})
    refused(index.parent, message)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ({"type": "sparse.SpladePooling", "path": "1"}, "may depend on the vocabulary"),
        ({"type": "models.Dense", "path": "2_Dense"}, "pickle"),
        ({"type": "models.Pooling", "path": "1_Pooling"}, "no config.json"),
        ("Pooling", "damaged"),
    ],
)
def test_a_sentence_module_that_cannot_be_copied(source, refused, module, message):
    (source / "2_Dense").mkdir()
    write_json(source / "2_Dense" / "config.json", {})
    write_json(source / "modules.json", [{"type": "models.Transformer", "path": ""}, module])
    refused(source, message)


def test_what_is_not_a_model(tmp_path, source, refused):
    save_tokenizer(tmp_path / "tokenizer", "gpt")
    refused(tmp_path / "tokenizer", "no config.json")
    refused(source / "model.safetensors", "is a file")
    refused(tmp_path / "absent", "no file or folder")
    refused(vm.load(source), "not Vocabulary")


@pytest.mark.parametrize(
    "options",
    [
        {"method": "best"},
        {"pad_to_multiple_of": 0},
        {"pad_to_multiple_of": 10**12},
        {"seed": -1},
        {"revision": "v2"},
        {"subfolder": "../source"},
        {"keep_tied": "false"},
    ],
)
def test_a_bad_option(source, refused, options):
    refused(source, next(iter(options)), **options)


def test_an_existing_output_needs_overwrite(tmp_path, source, refused):
    output = models.move_model(
        save_checkpoint(tmp_path / "two", shards=2), source, tmp_path / "out", method="mean"
    ).folder
    refused(source, "overwrite=True", output)
    models.move_model(source, source, output, overwrite=True)
    assert [path.name for path in output.glob("model*")] == ["model.safetensors"]


def test_overwrite_spares_the_source_however_it_is_reached(tmp_path, source, refused):
    (tmp_path / "link").symlink_to(source)
    for output in (source, tmp_path / "link", source / "inside", source / ".." / "source", tmp_path):
        refused(source, "source model", output, overwrite=True)
    (tmp_path / "view").mkdir()
    for path in source.iterdir():
        (tmp_path / "view" / path.name).symlink_to(path)
    refused(tmp_path / "view", "files of the source model", source, overwrite=True)


def test_overwrite_spares_any_hub_cache(tmp_path, monkeypatch, source, refused):
    cached = save_checkpoint(tmp_path / "home" / "hub" / "models--a--b" / "snapshots" / "0")
    refused(source, "hub cache", cached, overwrite=True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "home" / "hub"))
    for output in (tmp_path / "home", tmp_path / "home" / "hub" / "new"):
        refused(source, "hub's cache", output, overwrite=True)


@pytest.mark.parametrize("name", ["thesis.tex", "config.json", "checkpoint-500/config.json"])
def test_overwrite_spares_a_folder_that_is_not_an_output(tmp_path, source, refused, name):
    path = tmp_path / "mine" / name
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    refused(source, "leaves it alone", tmp_path / "mine", overwrite=True)
    refused(source, "is a file", path, overwrite=True)


def test_a_row_that_is_not_finite_fails_the_check(source, refused):
    tensors = read_tensors(source)
    tensors[TABLE][5] = np.nan
    save_file(tensors, source / "model.safetensors")
    refused(source, "finite")


def test_tables_that_overflow_or_do_not_fit_are_not_written(tmp_path):
    opened = open_checkpoint(save_checkpoint(tmp_path / "source", dtype=np.float16))
    table = opened.embeddings().input.astype(np.float32)
    faults = {
        "not finite as float16": Embeddings(table * 1e6),
        "shape": Embeddings(table[1:]),
        "bias": Embeddings(table, None, table[:, 0]),
    }
    for message, tables in faults.items():
        with pytest.raises(vm.VocabMoveError, match=message):
            write_folder(plan_folder(opened), tables, tmp_path / "moved", record={})
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.mark.parametrize("fault", ["stale id", "ordinary id", "round trip", "output"])
def test_a_refusal_comes_before_the_embeddings_are_built(tmp_path, monkeypatch, source, refused, fault):
    monkeypatch.setattr(
        move, "build_embeddings", lambda *args, **options: pytest.fail("built the embeddings")
    )
    if fault == "stale id":
        monkeypatch.setattr(configs, "generation_config", lambda *args: {"eos_token_id": 50256})
        refused(source, "eos_token_id would be 50256")
    elif fault == "ordinary id":
        write_json(source / "generation_config.json", {"decoder_start_token_id": 280})
        refused(source, "is the ordinary token")
    elif fault == "round trip":
        other = auto.auto_tokenizer(source)
        monkeypatch.setattr(auto, "auto_tokenizer", lambda folder: other)
        refused(source, "round trip.*other tokens")
    else:
        refused(source, "source model", source / "inside")


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_leaves_the_old_output(tmp_path, monkeypatch, source, failure):
    def copy_to(self, target):
        target.write(b"half")
        raise failure

    output = models.move_model(source, source, tmp_path / "earlier").folder
    before = fingerprint(tmp_path)
    monkeypatch.setattr(weights.Stored, "copy_to", copy_to)
    with pytest.raises(vm.VocabMoveError if isinstance(failure, OSError) else KeyboardInterrupt):
        models.move_model(source, source, output, overwrite=True)
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize("existed", [False, True])
def test_a_process_that_dies_midway_leaves_the_old_output_or_none(tmp_path, source, existed):
    output = tmp_path / "moved"
    before = fingerprint(models.move_model(source, source, output).folder) if existed else None
    script = (
        "import os, sys; from vocabmove import models; from vocabmove.models.checkpoint import weights;"
        "weights.Stored.copy_to = lambda *args: os._exit(9); models.move_model(*sys.argv[1:], overwrite=True)"
    )
    assert subprocess.run([sys.executable, "-c", script, source, source, output]).returncode == 9
    assert (fingerprint(output) if output.exists() else None) == before
    assert models.move_model(source, source, output, overwrite=True).folder == output


def test_an_adapter_beside_full_weights(source, refused):
    write_json(source / "adapter_config.json", {"base_model_name_or_path": "some/base"})
    refused(source, "adapter beside its weights.*merge_and_unload")


def test_weights_that_may_not_be_read_are_not_called_truncated(monkeypatch, source):
    def refuse(*args):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(type(source), "open", refuse)
    with pytest.raises(vm.VocabMoveError, match=r"Could not read .*: Permission denied"):
        weights.read_header(source / "model.safetensors")
