"""What a move writes, read back with the safetensors library and plain JSON. None of this needs torch."""

import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from tiny_models import (
    NEW_TEXT,
    OLD_TEXT,
    fingerprint,
    new_tokenizer,
    read_json,
    read_tensors,
    save_checkpoint,
    write_json,
)

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.plan import plan_folder
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.checkpoint.write import write_folder

TABLE = "model.embed_tokens.weight"


def with_head(height):
    return {"lm_head.weight": (height, 8), "lm_head.bias": (height,)}


def move(tmp_path, style="gpt", **options):
    new = new_tokenizer(tmp_path, style)
    return models.move_model(tmp_path / "source", new, tmp_path / "moved", method="mean", **options)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_tables_are_rebuilt_and_every_other_tensor_stays_the_same_to_the_byte(tmp_path, dtype, shards):
    source = save_checkpoint(tmp_path / "source", dtype=dtype, shards=shards, spare=3, tensors=with_head)
    untouched = fingerprint(source)
    moved = move(tmp_path)
    before, after = read_tensors(source), read_tensors(moved.folder)

    assert fingerprint(source) == untouched and before.keys() == after.keys()
    for name, old in before.items():
        expected = old
        if name in (TABLE, "lm_head.weight", "lm_head.bias"):
            means = [old[list(rows)].astype(np.float64).mean(axis=0) for rows in moved.move.sources]
            expected = np.array(means)
            np.testing.assert_allclose(after[name].astype(np.float64), expected, rtol=0.01, atol=1e-3)
        else:
            assert after[name].tobytes() == old.tobytes()
        assert (after[name].dtype, after[name].shape) == (old.dtype, expected.shape)
    if shards > 1:
        index = read_json(moved.folder / "model.safetensors.index.json")
        assert index["weight_map"] == read_json(source / "model.safetensors.index.json")["weight_map"]
        assert index["metadata"]["total_size"] == sum(values.nbytes for values in after.values())


@pytest.mark.parametrize("width", ["intermediate_size", "max_position_embeddings"])
def test_a_layer_as_wide_as_the_vocabulary_is_left_alone(tmp_path, width):
    size = read_json(save_checkpoint(tmp_path / "sized") / "config.json")["vocab_size"]
    more = {"model.wpe.weight": (size, 8)} if width == "max_position_embeddings" else {}
    save_checkpoint(tmp_path / "source", tensors=lambda _: more, **{width: size})
    assert read_json(move(tmp_path).folder / "vocabmove.json")["rewritten"] == [TABLE]


def test_every_stored_id_follows_its_token(tmp_path):
    source = save_checkpoint(tmp_path / "source", style="chat", task={"forced_eos_token_id": 2})
    old = vm.load(source)
    the, report = old.encode(" the report")
    generation = {
        "eos_token_id": [2, 0, the],
        "decoder_start_token_id": 1,
        "suppress_tokens": [the, report],
        "begin_suppress_tokens": [2],
        "bad_words_ids": [old.encode(" butter"), [report]],
        "force_words_ids": [[[the], [report]]],
        "sequence_bias": [[[the, the], -2.0]],
        "forced_decoder_ids": [[1, the]],
        "max_new_tokens": 2,
    }
    write_json(source / "generation_config.json", generation)
    moved = move(tmp_path)
    start, end, text_end, the = moved.vocabulary.encode("<|im_start|><|im_end|><|endoftext|> the")
    butter, report = moved.vocabulary.encode(" butter"), moved.vocabulary.encode(" report")
    assert read_json(moved.folder / "generation_config.json") == {
        "eos_token_id": [end, text_end, the],
        "decoder_start_token_id": start,
        "suppress_tokens": [the],
        "begin_suppress_tokens": [end],
        "bad_words_ids": [butter, report],
        "force_words_ids": [[[the], report]],
        "sequence_bias": [[[the, the], -2.0]],
        "forced_decoder_ids": [[1, the]],
        "max_new_tokens": 2,
    }
    config = read_json(moved.folder / "config.json")
    assert [config[f"{role}_token_id"] for role in ("bos", "eos", "pad")] == [start, end, end]
    assert config["task"] == {"forced_eos_token_id": end}
    assert any("suppress_tokens" in note for note in moved.notes)


def test_an_id_that_was_unsaid_or_out_of_range_is_written_from_its_role(tmp_path):
    source = save_checkpoint(tmp_path / "source", bos_token_id=50256, pad_token_id=-1)
    config = read_json(source / "config.json")
    del config["eos_token_id"]
    write_json(source / "config.json", config)
    moved = move(tmp_path)
    config, end = read_json(moved.folder / "config.json"), moved.vocabulary.tokens.index("<|endoftext|>")
    assert [config[f"{role}_token_id"] for role in ("bos", "eos", "pad")] == [end, end, None]


def test_tokens_that_share_the_end_of_texts_row_cannot_be_generated_in_its_place(tmp_path):
    save_checkpoint(tmp_path / "source")
    moved = move(tmp_path, "roberta")
    generation, table = read_json(moved.folder / "generation_config.json"), read_tensors(moved.folder)[TABLE]
    end = generation["eos_token_id"]
    twins = [id for id, row in enumerate(table) if id != end and (row == table[end]).all()]
    assert moved.vocabulary.tokens[end] == "</s>" and twins and generation["suppress_tokens"] == twins


def test_files_that_describe_the_old_vocabulary_are_left_behind(tmp_path):
    source = save_checkpoint(tmp_path / "source", tokenizer_class="GPT2Tokenizer")
    write_json(source / "special_tokens_map.json", {"eos_token": "<|endoftext|>"})
    for name in ("merges.txt", "pytorch_model.bin", "README.md", "LICENSE"):
        (source / name).write_text("old")
    folder = move(tmp_path, "bert").folder
    assert sorted(fingerprint(folder)) == [
        "LICENSE",
        "README.md",
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
        "vocabmove.json",
        "vocabmove_move.json",
    ]
    assert "tokenizer_class" not in read_json(folder / "config.json")
    assert (folder / "README.md").read_text() != "old"


def test_the_record_holds_the_move_and_its_decisions_and_a_run_repeats_to_the_byte(tmp_path):
    save_checkpoint(tmp_path / "source", style="chat")
    moved = move(tmp_path, pad_to_multiple_of=np.int64(64))
    record = read_json(moved.folder / "vocabmove.json")
    assert (record["format"], record["source"], record["method"]) == (1, "source", "mean")
    assert record["rows"]["new"] == len(read_tensors(moved.folder)[TABLE]) == 320
    assert tuple(record["notes"]) == moved.notes and all(note in repr(moved) for note in moved.notes)
    assert vm.load_move(moved.folder / "vocabmove_move.json").sources == moved.move.sources
    assert vm.load(moved).tokens == moved.vocabulary.tokens

    first = fingerprint(moved.folder)
    assert fingerprint(move(tmp_path, pad_to_multiple_of=64, overwrite=True).folder) == first
    again = models.move_model(moved, tmp_path / "source", tmp_path / "back", method="mean")
    assert read_json(again.folder / "vocabmove.json")["earlier"] == record
    assert "suppress_tokens" not in read_json(again.folder / "generation_config.json")


def test_a_move_brings_its_overrides(tmp_path):
    source = save_checkpoint(tmp_path / "source", style="chat")
    old, new = vm.load(source), vm.load(new_tokenizer(tmp_path, "gpt"))
    moved = models.move_model(
        source, vm.move(old, new, overrides={"Ġbaker": ["Ġteam"]}), tmp_path / "moved", method="mean"
    )
    row = read_tensors(moved.folder)[TABLE][new.tokens.index("Ġbaker")]
    assert (row == read_tensors(source)[TABLE][old.tokens.index("Ġteam")]).all()
    with pytest.raises(vm.VocabMoveError, match="does not start from"):
        models.move_model(source, vm.move(new, old), tmp_path / "backwards", method="mean")


@pytest.mark.parametrize("job", ["extend", "trim"])
def test_surviving_tokens_keep_their_rows_exactly(tmp_path, job):
    source = save_checkpoint(tmp_path / "source", style="chat", dtype=ml_dtypes.bfloat16)
    old = vm.load(source)
    new = vm.extend(old, [NEW_TEXT] * 2, add=9) if job == "extend" else vm.trim(old, [OLD_TEXT], size=280)
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    before = dict(zip(old.tokens, read_tensors(source)[TABLE], strict=True))
    after = dict(zip(new.tokens, read_tensors(moved.folder)[TABLE], strict=True))
    assert all(before[token].tobytes() == after[token].tobytes() for token in before.keys() & after.keys())


def test_a_special_token_without_a_row_is_given_one(tmp_path):
    save_checkpoint(tmp_path / "source", spare=-1)
    moved = move(tmp_path)
    mean = read_tensors(tmp_path / "source")[TABLE].mean(axis=0)
    np.testing.assert_allclose(read_tensors(moved.folder)[TABLE][-1], mean, atol=1e-6)
    assert any("no embeddings" in note for note in moved.notes)


def test_an_untied_head_joins_the_index_of_a_sharded_model(tmp_path):
    source = open_checkpoint(save_checkpoint(tmp_path / "source", shards=3, dtype=np.float16))
    table = source.embeddings().input
    write_folder(
        plan_folder(source),
        Embeddings(table, -table.astype(np.float32)),
        tmp_path / "untied",
        record={},
    )
    untied = open_checkpoint(tmp_path / "untied")
    assert (source.tied, untied.tied, untied.config["tie_word_embeddings"]) == (True, False, False)
    assert read_tensors(tmp_path / "untied")["lm_head.weight"].tobytes() == (-table).tobytes()


@pytest.mark.parametrize(("architecture", "side"), [("LlamaForCausalLM", "left"), ("LlamaModel", None)])
def test_only_a_causal_model_takes_left_padding_from_the_new_vocabulary(tmp_path, architecture, side):
    save_checkpoint(tmp_path / "source", architectures=[architecture])
    moved = move(tmp_path, "chat")
    assert read_json(moved.folder / "tokenizer_config.json").get("padding_side") == side
    assert any(f"padded on the {side or 'right'}" in note for note in moved.notes)


def test_an_untested_model_type_moves_with_a_warning(tmp_path):
    save_checkpoint(tmp_path / "source", model_type="qwen3_moe")
    with pytest.warns(vm.VocabMoveWarning, match="'qwen3_moe' is untested"):
        assert any("untested" in note for note in move(tmp_path).notes)


def test_a_model_with_its_own_code_keeps_its_special_ids_unless_the_user_has_checked(tmp_path):
    source = save_checkpoint(tmp_path / "source", model_type="novel", auto_map={"AutoModel": "novel.Model"})
    (source / "novel.py").write_text("raise SystemExit('a model\\'s own code must never run')")
    with pytest.raises(vm.VocabMoveError, match=r"its own code.*allow_untested=True"):
        move(tmp_path, "chat")
    assert (move(tmp_path, "chat", allow_untested=True).folder / "novel.py").exists()
    with pytest.warns(vm.VocabMoveWarning, match="'novel' is untested"):
        models.move_model(source, vm.extend(source, special=["<new>"]), tmp_path / "extended")


def test_memory_follows_the_tables_and_not_the_model(tmp_path):
    save_checkpoint(tmp_path / "source", tensors=lambda _: {"model.layers.0.large.weight": (4000, 2000)})
    move(tmp_path)  # so that imports are not counted
    tracemalloc.start()
    try:
        move(tmp_path, overwrite=True)
        assert tracemalloc.get_traced_memory()[1] < 4000 * 2000 * 4 / 4
    finally:
        tracemalloc.stop()


def test_a_generic_tokenizer_loads_without_transformers_and_a_move_needs_no_torch(tmp_path):
    script = """
import sys
sys.modules["torch"] = None
import vocabmove as vm
from vocabmove import models
source, new, output = sys.argv[1:]
trimmed = vm.trim(source, ["the report"], size=270)
vm.load(new + "/tokenizer.json")
assert not {"transformers", "pandas"} & sys.modules.keys()
models.move_model(source, trimmed, output + "/trimmed")
models.move_model(source, new, output + "/moved", method="mean")
"""
    folders = save_checkpoint(tmp_path / "source"), new_tokenizer(tmp_path, "bert"), tmp_path
    done = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(read_tensors(tmp_path / "trimmed")[TABLE]) == 270
    assert (tmp_path / "moved" / "model.safetensors").exists()


def test_the_saved_move_names_the_rows_that_text_mean_used(tmp_path):
    save_checkpoint(tmp_path / "source")
    new = new_tokenizer(tmp_path, "bert")
    moved = models.move_model(tmp_path / "source", new, tmp_path / "moved", method="text-mean")
    saved = vm.load_move(moved.folder / "vocabmove_move.json")
    assert saved.via == moved.move.via == "text"
    expected = saved.apply(read_tensors(tmp_path / "source")[TABLE])
    has_rows = [route != "nothing" for route in saved.routes]
    np.testing.assert_array_equal(read_tensors(moved.folder)[TABLE][has_rows], expected[has_rows])
