"""Moved GGUF files, read by the gguf package and run by llama.cpp's own programs."""

import argparse
import inspect
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_ggufs import add_weights, convert, llama, llama_continuation, llama_ids, read_gguf
from tiny_models import NEW_TEXT, OLD_TEXT, read_json, read_tensors, save_tokenizer, write_json
from tokenizers import Tokenizer

import vocabmove as vm
from vocabmove import models

gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.models

PROSE = [*vm.read_corpus("reports"), *vm.read_corpus("pastry")]
CODE = inspect.getsource(textwrap)
EMBEDDING, HEAD = "token_embd.weight", "output.weight"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("ggufs")


@pytest.fixture(scope="module")
def source(root):
    """A tied chat model with padding rows."""
    size, ids = save_tokenizer(root / "source", "chat")
    return add_weights(root / "source", size + 6, **ids)


@pytest.fixture(scope="module")
def original(source, root):
    return convert(source, root / "original.gguf")


@pytest.fixture(scope="module")
def trimmed(source, root):
    return models.move_model(source, vm.trim(source, ["the team"], size=280), root / "trimmed")


@pytest.fixture(scope="module")
def untied(source, root):
    new = vm.extend(source, [NEW_TEXT] * 2, add=12)
    return models.move_model(
        source, new, root / "untied", [NEW_TEXT] * 9, "first-piece", pad_to_multiple_of=64
    )


def folder_ids(moved, text):
    return (
        Tokenizer.from_file(str(moved.folder / "tokenizer.json")).encode(text, add_special_tokens=False).ids
    )


def quantised(original, kind, tmp_path):
    llama("quantize", "--token-embedding-type", kind, original, tmp_path / "quantised.gguf", "Q4_K_M", 1)
    return tmp_path / "quantised.gguf"


def error(tensor, rows):
    return np.linalg.norm(gguf.dequantize(tensor.data, tensor.tensor_type) - rows, axis=1)


@pytest.mark.parametrize("kind", ["bf16", "q8_0", "q4_0", "mxfp4", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"])
def test_unchanged_rows_keep_their_bytes_and_the_rest_are_the_folders(
    source, original, untied, kind, tmp_path
):
    file = quantised(original, kind, tmp_path)
    result = models.move_gguf(file, untied, tmp_path / "out.gguf")
    (_, before), (metadata, after) = read_gguf(file), read_gguf(result)
    size = len(untied.vocabulary)
    assert metadata["llama.vocab_size"] == len(metadata["tokenizer.ggml.tokens"]) == size
    assert after.keys() == before.keys() | {HEAD}
    for name in before.keys() - {EMBEDDING}:
        assert after[name].data.tobytes() == before[name].data.tobytes()

    old, folder = read_tensors(source)["model.embed_tokens.weight"], read_tensors(untied.folder)
    worst = error(before[EMBEDDING], old).max()
    for name, key in [(EMBEDDING, "model.embed_tokens.weight"), (HEAD, "lm_head.weight")]:
        rows = folder[key][:size]
        same = np.flatnonzero((rows[: size - 12] == old[: size - 12]).all(axis=1))
        assert 250 < len(same) < size and after[name].tensor_type == before[EMBEDDING].tensor_type
        assert after[name].data[same].tobytes() == before[EMBEDDING].data[same].tobytes()
        assert error(after[name], rows).max() < 1.4 * worst
    llama_continuation(result, "the baker", 2)  # it loads, with its new head


@settings(max_examples=20)
@given(
    kind=st.sampled_from(["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]),
    seed=st.integers(0, 99),
    scale=st.sampled_from([0, 0.01, 1, 300]),
    shift=st.sampled_from([-3, 0, 3]),
)
def test_the_library_reads_back_each_k_quant(kind, seed, scale, shift):
    from vocabmove.models.export.gguf.quants import quantise

    random, bits = np.random.default_rng(seed), int(kind[1])
    rows = scale * (random.normal(size=(3, 512)) + shift) * random.uniform(0.3, 1, 32).repeat(16)
    kind = gguf.GGMLQuantizationType[kind]
    step = 2 * np.abs(rows).max() / (2**bits - 1)
    assert np.abs(gguf.dequantize(quantise(rows, kind), kind) - rows).max() <= 1.05 * step


def test_a_type_that_cannot_be_written_is_kept_by_a_trim_only(original, trimmed, untied, tmp_path):
    file = quantised(original, "iq4_xs", tmp_path)
    before = read_gguf(file)[1][EMBEDDING]
    after = read_gguf(models.move_gguf(file, trimmed, tmp_path / "trimmed.gguf"))[1][EMBEDDING]
    assert after.data.tobytes() == before.data[[ids[0] for ids in trimmed.move.sources]].tobytes()
    with pytest.warns(vm.VocabMoveWarning, match="cannot be written as IQ4_XS"):
        after = read_gguf(models.move_gguf(file, untied, tmp_path / "untied.gguf"))[1][EMBEDDING]
    rows = read_tensors(untied.folder)["model.embed_tokens.weight"][: len(untied.vocabulary)]
    assert (error(after, rows) < 0.01 * np.linalg.norm(rows, axis=1)).all()


def test_calibrated_rows_come_from_the_folder(original, trimmed, tmp_path):
    tuned = models.calibrate(trimmed, [OLD_TEXT] * 30, tmp_path / "tuned", 512, keep_tied=True)
    rows, plain = (read_tensors(found.folder)["model.embed_tokens.weight"] for found in (tuned, trimmed))
    after = read_gguf(models.move_gguf(original, tuned, tmp_path / "out.gguf"))[1][EMBEDDING]
    assert error(after, rows).max() < error(after, plain).max() / 2


def sentencepiece_model(folder, kind):
    import sentencepiece

    folder.mkdir()
    as_llama = {
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    as_t5 = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "normalization_rule_name": "identity"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CODE.splitlines()),
        model_prefix=folder / "tokenizer",
        model_type=kind,
        character_coverage=1.0,
        minloglevel=2,
        num_threads=1,
        **({"vocab_size": 700, **as_llama} if kind == "bpe" else {"vocab_size": 400, **as_t5}),
    )
    return len(vm.load(folder))


@pytest.mark.parametrize("style", ["chat", "bert", "bpe", "unigram"])
def test_llama_cpp_gives_the_folders_ids(style, tmp_path):
    folder, text = tmp_path / "source", f"{' '.join(PROSE)}\n{inspect.getsource(argparse.Action)}".strip()
    if style in ("bpe", "unigram"):
        size = sentencepiece_model(folder, style)
    else:
        size, _ = save_tokenizer(folder, style, CODE.lower() if style == "bert" else CODE)
    if style == "bert":
        text = text.lower()  # llama.cpp's WordPiece always does so
    file, old = convert(add_weights(folder, size), tmp_path / "original.gguf"), vm.load(folder)
    assert llama_ids(file, text, tmp_path) == old.encode(text)
    corpus = [line.lower() for line in PROSE]
    for name, new in {
        "trim": vm.trim(old, corpus, size=size - 150),
        "extend": vm.extend(old, corpus, add=40),
        "fit": vm.fit(corpus, like=old, size={"bert": 150, "unigram": 120}.get(style, 380)),
    }.items():
        moved = models.move_model(folder, new, tmp_path / name, method="mean")
        result = models.move_gguf(file, moved, tmp_path / f"{name}.gguf")
        assert llama_ids(result, text, tmp_path) == folder_ids(moved, text) != old.encode(text), name


def test_ids_types_and_the_template_follow_a_new_order(source, tmp_path):
    def more(writer):
        writer.add_custom_alignment(128)
        writer.add_uint32("tokenizer.ggml.fim_pre_token_id", vm.load(source).ids["Ġbudget"])
        writer.add_array("tokenizer.ggml.suppress_tokens", [vm.load(source).ids["q"]])

    file = convert(source, tmp_path / "original.gguf", pre="smollm", more=more)
    save_tokenizer(tmp_path / "new", "gpt", NEW_TEXT)
    moved = models.move_model(source, tmp_path / "new", tmp_path / "moved", method="mean")
    result = models.move_gguf(file, moved, tmp_path / "out.gguf")
    before, after, new = read_gguf(file)[0], read_gguf(result)[0], moved.vocabulary
    for role in ("bos", "eos", "padding"):
        key = f"tokenizer.ggml.{role}_token_id"
        assert (
            new.tokens[after[key]] == before["tokenizer.ggml.tokens"][before[key]]
            and after[key] != before[key]
        )
    assert "tokenizer.ggml.fim_pre_token_id" not in after
    assert after["tokenizer.ggml.suppress_tokens"] == [new.ids["q"]]
    assert after["tokenizer.chat_template"] == before["tokenizer.chat_template"]
    assert {at for at, kind in enumerate(after["tokenizer.ggml.token_type"]) if kind == 3} == new.fixed_ids
    chat = f"<|im_start|>user {NEW_TEXT}<|im_end|>"
    assert llama_ids(result, chat, tmp_path) == folder_ids(moved, chat)
    llama_continuation(result, chat, 2)  # it loads, with its alignment


def test_a_new_end_of_turn_stops_llama_cpp(source, original, tmp_path):
    new = vm.extend(source, special=["<|done|>"], roles={"eos": "<|done|>"})
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    result = models.move_gguf(original, moved, tmp_path / "out.gguf")
    metadata, done = read_gguf(result)[0], moved.vocabulary.ids["<|done|>"]
    assert metadata["tokenizer.ggml.eos_token_id"] == done
    assert llama_ids(result, "a<|done|>", tmp_path) == [moved.vocabulary.ids["a"], done]


def test_a_split_file_and_a_second_move(original, trimmed, tmp_path):
    llama("gguf-split", "--split-max-tensors", 5, original, tmp_path / "part")
    parts = sorted(tmp_path.glob("part-*"))
    first = models.move_gguf(parts[1], trimmed, tmp_path / "first.gguf")
    assert (
        first.path.read_bytes()
        == models.move_gguf(original, trimmed, tmp_path / "whole.gguf").path.read_bytes()
    )
    parts[2].unlink()
    with pytest.raises(vm.VocabMoveError, match="00003-of-00003"):
        models.move_gguf(parts[0], trimmed, tmp_path / "out.gguf")

    twice = models.move_model(trimmed, vm.extend(trimmed, PROSE, add=9), tmp_path / "twice", method="mean")
    with pytest.raises(vm.VocabMoveError, match=r"moved more than once.*'trimmed'"):
        models.move_gguf(original, twice, tmp_path / "out.gguf")
    second = models.move_gguf(first, twice, tmp_path / "second.gguf")
    assert llama_ids(second, NEW_TEXT, tmp_path) == folder_ids(twice, NEW_TEXT)


def refused(file, moved, match, tmp_path):
    with pytest.raises(vm.VocabMoveError, match=match):
        models.move_gguf(file, moved, tmp_path / "refused.gguf")
    assert list(tmp_path.glob("*refused*")) == []


def test_files_that_are_refused(source, original, trimmed, untied, tmp_path):
    twin = add_weights(shutil.copytree(source, tmp_path / "twin"), len(vm.load(source)) + 6, seed=1)
    other = convert(twin, tmp_path / "other.gguf")
    for file in (other, quantised(other, "q4_k", tmp_path)):
        refused(file, untied, "same tokens, but other weights", tmp_path)
    refused(convert(twin, tmp_path / "unknown.gguf", architecture="new"), trimmed, "other rows", tmp_path)
    add_weights(twin, save_tokenizer(twin, "chat", NEW_TEXT)[0])
    refused(convert(twin, other), trimmed, "another model: its token", tmp_path)
    refused(models.move_gguf(original, trimmed, tmp_path / "done.gguf"), trimmed, "already", tmp_path)
    refused(convert(source, other, architecture="gemma"), untied, "keep_tied=True", tmp_path)

    def second_table(writer):
        writer.add_tensor("per_layer_token_embd.weight", np.ones((len(vm.load(source)) + 6, 4), np.float32))

    refused(convert(source, other, more=second_table), trimmed, "further embedding matrix", tmp_path)
    refused(original, source, "not a moved model", tmp_path)
    refused(source, trimmed, "There is no file", tmp_path)
    data = original.read_bytes()
    count = data.index(b"tokenizer.ggml.token_type") + len("tokenizer.ggml.token_type") + 8
    for damaged in (b"", b"version https://git-lfs", data[:900], data[:-40], data[:count] + b"\x7f" * 99):
        other.write_bytes(damaged)
        refused(other, trimmed, "truncated or is not", tmp_path)


def test_vocabularies_that_llama_cpp_would_tokenize_differently(source, original, tmp_path):
    def edited(name, **changes):
        vm.load(source).save(tmp_path / name)
        write_json(tmp_path / name / "tokenizer.json", read_json(source / "tokenizer.json") | changes)
        return tmp_path / name

    splitter = read_json(source / "tokenizer.json")["pre_tokenizer"]
    for at, (new, match) in enumerate([
        (vm.extend(source, tokens=["cardio"]), "'cardio' inside longer words"),
        (vm.min_token(source), "min-token"),
        (vm.fit(PROSE, scheme="wordpiece", size=90), "wordpiece"),
        (edited("lower", normalizer={"type": "Lowercase"}), "another normalizer"),
        (edited("prefix", pre_tokenizer=splitter | {"add_prefix_space": True}), "another pre_tokenizer"),
    ]):  # fmt: skip
        moved = models.move_model(source, new, tmp_path / f"moved-{at}", method="mean")
        refused(original, moved, f"tokenize text differently.*{match}", tmp_path)


def test_an_earlier_move_that_only_filled_padding_rows_is_not_missed(source, original, tmp_path):
    def moved_twice(name, **added):
        once = models.move_model(source, vm.extend(source, **added), tmp_path / f"{name}-1", method="mean")
        return models.move_model(once, vm.trim(once, ["the team"], size=290), tmp_path / f"{name}-2")

    for name, added in [("term", {"tokens": ["cardio"]}), ("special", {"special": ["<|tool|>"]})]:
        refused(original, moved_twice(name, **added), "moved more than once", tmp_path)


def test_a_sentencepiece_token_that_no_merge_makes_is_refused(tmp_path):
    folder = tmp_path / "source"
    size = sentencepiece_model(folder, "bpe")
    file, old = convert(add_weights(folder, size), tmp_path / "original.gguf"), vm.load(folder)
    moved = models.move_model(
        folder, old.with_tokens([*old.tokens, "qx"], merges=old.merges), tmp_path / "new", method="mean"
    )
    refused(file, moved, "would join 'q' and 'x'", tmp_path)


def test_only_an_untouched_earlier_output_is_replaced(original, trimmed, untied, tmp_path):
    first = models.move_gguf(original, trimmed, tmp_path / "out.gguf")
    with pytest.raises(vm.VocabMoveError, match="overwrite=True"):
        models.move_gguf(original, untied, first)
    copy = Path(shutil.copy(original, tmp_path))
    for output in (original, copy, quantised(first, "q8_0", tmp_path)):
        before = output.read_bytes()
        with pytest.raises(vm.VocabMoveError, match=r"is an input|not a GGUF file that vocabmove wrote"):
            models.move_gguf(original, trimmed, output, overwrite=True)
        assert output.read_bytes() == before
    assert HEAD in read_gguf(models.move_gguf(original, untied, first, overwrite=True))[1]


@pytest.mark.hub
def test_smollm2_has_the_same_ids_and_answers_and_stops(tmp_path):
    from huggingface_hub import hf_hub_download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        folder = Path(hf_hub_download(name, file)).parent
    file = convert(folder, tmp_path / "original.gguf", pre="smollm")
    question = "What is the capital of France? Answer in one sentence."
    question = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    new = vm.extend(vm.trim(name, [question, "The capital of France is Paris."], size=16_000), [CODE], add=50)
    moved = models.move_model(name, new, tmp_path / "moved", method="mean")
    result = models.move_gguf(file, moved, tmp_path / "moved.gguf")
    text = f"{question}{CODE}{' '.join(PROSE)} 12345 déjà vu, Привет, 世界 🙂"
    assert llama_ids(result, text, tmp_path) == folder_ids(moved, text)
    answer = llama_continuation(result, question, 60)
    assert "Paris" in answer and "[end of text]" in answer


@pytest.mark.parametrize("short_by", [1, 100, 5_000])
def test_a_disk_that_fills_in_the_last_bytes_leaves_the_earlier_file(original, trimmed, short_by, tmp_path):
    resource = pytest.importorskip("resource")
    output = models.move_gguf(original, trimmed, tmp_path / "out.gguf").path
    whole, limits = output.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) - short_by, limits[1]))
    try:
        with pytest.raises(vm.VocabMoveError, match="Could not write"):
            models.move_gguf(original, trimmed, output, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_bytes() == whole
