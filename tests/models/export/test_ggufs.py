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
from safetensors.numpy import save_file
from tiny_ggufs import add_weights, convert, llama, llama_continuation, llama_ids, llama_settings, read_gguf
from tiny_models import NEW_TEXT, OLD_TEXT, read_json, read_tensors, save_tokenizer, write_json
from tokenizers import AddedToken, Tokenizer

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


VOCABULARY_KEYS = {f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "merges")}
VOCABULARY_KEYS |= {"llama.vocab_size", "vocabmove.checksum", "GGUF.kv_count"}


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    job=st.sampled_from(["trim", "extend", "fit", "special"]), count=st.integers(1, 20), alias=st.booleans()
)
def test_llama_cpp_reads_the_same_from_both_files_but_for_the_vocabulary(source, root, job, count, alias):
    old = vm.load(source)

    def more(writer):
        writer.add_name("tiny")
        writer.add_license("mit")
        writer.add_add_bos_token(True)
        writer.add_eot_token_id(old.ids["<|endoftext|>"])
        writer.add_uint32("tokenizer.ggml.fim_mid_token_id", old.ids["~"])
        writer.add_string("tokenizer.chat_template.tool_use", "{{ tools }}<|im_end|>")
        writer.add_array("general.tags", ["a", "b"])

    file = convert(source, root / "property.gguf", pre="olmo" if alias else "gpt-2", more=more)
    new = {
        "trim": lambda: vm.trim(old, ["the team"], size=len(old) - count),
        "extend": lambda: vm.extend(old, PROSE, add=count),
        "fit": lambda: vm.fit(PROSE, like=old, size=270 + count),
        "special": lambda: vm.extend(old, special=[f"<|tool{at}|>" for at in range(count)]),
    }[job]()
    moved = models.move_model(source, new, root / "property", method="mean", overwrite=True)
    result = models.move_gguf(file, moved, root / "moved.gguf", overwrite=True)

    def contents(path):
        metadata, tensors = read_gguf(path)
        tokens = metadata["tokenizer.ggml.tokens"]
        found = {
            key: tokens[value] if key.endswith("_token_id") else value
            for key, value in metadata.items()
            if key not in VOCABULARY_KEYS
        }
        found |= {name: tensor.data.tobytes() for name, tensor in tensors.items() if name != EMBEDDING}
        for id, (token, kind) in enumerate(zip(tokens, metadata["tokenizer.ggml.token_type"], strict=True)):
            if token in old.ids and token in new.ids:
                found["token", token] = kind, tensors[EMBEDDING].data[id].tobytes()
        return found

    assert contents(result) == contents(file)
    before, after = llama_settings(file), llama_settings(result)
    assert after["n_vocab"] == {str(len(new))} and "'<|im_end|>'" in after["EOG token"]
    sizes = {"n_vocab", "n_merges", "file size", "model params", "max token length"}
    assert {key for key in before | after if before.get(key) != after.get(key)} <= sizes


def test_a_token_with_the_ends_row_is_suppressed_and_ends_a_text(tmp_path):
    folder = tmp_path / "source"
    size, ids = save_tokenizer(folder, "gpt")
    add_weights(folder, size, **ids)
    save_tokenizer(tmp_path / "new", "roberta", NEW_TEXT)
    moved = models.move_model(folder, tmp_path / "new", tmp_path / "moved", method="mean")
    result = models.move_gguf(convert(folder, tmp_path / "original.gguf"), moved, tmp_path / "out.gguf")
    twins = read_json(moved.folder / "generation_config.json")["suppress_tokens"]
    assert read_gguf(result)[0]["tokenizer.ggml.suppress_tokens"] == twins == [moved.vocabulary.ids["<s>"]]
    assert llama_settings(result)["EOG token"] == {"'<s>'", "'</s>'"}


def test_a_new_padding_token_is_named(tmp_path):
    folder = tmp_path / "source"
    size, ids = save_tokenizer(folder, "gpt")
    file = convert(add_weights(folder, size, **ids), tmp_path / "original.gguf")
    new = vm.extend(folder, special=["<|fill|>"], roles={"pad": "<|fill|>"})
    moved = models.move_model(folder, new, tmp_path / "moved", method="mean")
    assert llama_settings(models.move_gguf(file, moved, tmp_path / "out.gguf"))["PAD token"] == {"'<|fill|>'"}


def test_no_chat_template_keeps_a_renamed_token(source, tmp_path):
    def more(writer):
        writer.add_string("tokenizer.chat_template.tool_use", "{{ tools }}<|endoftext|>")

    file = convert(source, tmp_path / "original.gguf", more=more)
    for token in ("<|endoftext|>", "<|im_start|>"):
        new = vm.extend(source, rename={token: "<|turn|>"})
        moved = models.move_model(source, new, tmp_path / "moved", method="mean", overwrite=True)
        metadata, _ = read_gguf(models.move_gguf(file, moved, tmp_path / "out.gguf", overwrite=True))
        templates = [text for key, text in metadata.items() if "chat_template" in key]
        assert templates == [moved.vocabulary.to_transformers().chat_template]


def test_a_file_named_phi3_takes_only_special_tokens_that_strip_spaces(tmp_path):
    folder, text = tmp_path / "source", "<|tool|>\n the dough"
    save_tokenizer(folder, "roberta")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|endoftext|>", AddedToken("<|spare|>", rstrip=True, normalized=False)])
    tokenizer.save(str(folder / "tokenizer.json"))
    add_weights(folder, tokenizer.get_vocab_size())
    file = convert(folder, tmp_path / "original.gguf", more=lambda writer: writer.add_name("Phi 3, or Phi3"))

    def move(new):
        return models.move_model(folder, new, tmp_path / "moved", method="mean", overwrite=True)

    refused(file, move(vm.extend(folder, special=["<|tool|>"])), "named Phi-3.*rstrip=True", tmp_path)
    refused(file, move(vm.extend(folder, rename={"<|endoftext|>": "<|tool|>"})), "cannot load", tmp_path)
    tokenizer.add_special_tokens([AddedToken("<|tool|>", rstrip=True, normalized=False)])
    for new in (tokenizer, vm.extend(folder, rename={"<|spare|>": "<|tool|>"})):
        moved = move(new)
        result = models.move_gguf(file, moved, tmp_path / "out.gguf", overwrite=True)
        assert llama_ids(result, text, tmp_path) == folder_ids(moved, text)


MIXED = "It's 2024: we'LL pay $12345.50 (déjà-vu).\n\n  x_1 = f(y)\n"


def with_pre_tokenizer(source, folder, steps, *, ignore_merges=False):
    spec = read_json(shutil.copytree(source, folder) / "tokenizer.json")
    spec["model"]["ignore_merges"] = ignore_merges
    write_json(
        folder / "tokenizer.json", spec | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    )
    return folder


def test_llama_cpp_runs_each_named_pre_tokenizer_as_the_table_says(source, tmp_path):
    from vocabmove.models.export.gguf.pre_tokenizers import BY_NAME

    # These merges cross every boundary, and only a look-up of the whole word finds the last token.
    whole = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    learned = vm.extend(with_pre_tokenizer(source, tmp_path / "whole", [whole]), [MIXED] * 20, add=30)
    learned.with_tokens([*learned.tokens, "Ġzz"], merges=learned.merges).save(tmp_path / "learned")
    add_weights(tmp_path / "learned", len(learned) + 1)
    for name, built_in in BY_NAME.items():
        ignores = name in built_in.ignoring_merges.split()
        folder = with_pre_tokenizer(
            tmp_path / "learned", tmp_path / name, built_in.steps, ignore_merges=ignores
        )
        wanted = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(f"{MIXED}a zz").ids
        assert (
            llama_ids(convert(folder, tmp_path / "file.gguf", pre=name), f"{MIXED}a zz", tmp_path) == wanted
        ), name


@pytest.mark.parametrize("pre", ["smollm", "tekken", None])
def test_a_pre_tokenizer_that_was_not_the_models_is_replaced_once_it_matters(source, trimmed, pre, tmp_path):
    file = convert(source, tmp_path / "original.gguf", pre=pre)
    assert (
        read_gguf(models.move_gguf(file, trimmed, tmp_path / "trim.gguf"))[0].get("tokenizer.ggml.pre") == pre
    )
    moved = models.move_model(
        source, vm.extend(source, [MIXED] * 20, add=20), tmp_path / "moved", method="mean"
    )
    assert llama_ids(models.move_gguf(file, moved, tmp_path / "out.gguf"), MIXED, tmp_path) == folder_ids(
        moved, MIXED
    )


def test_a_new_vocabulary_may_have_any_pre_tokenizer_that_llama_cpp_is_known_to(source, original, tmp_path):
    new = vm.fit([MIXED] * 20, scheme="byte-bpe", pattern="llama3", size=280)
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    result = models.move_gguf(original, moved, tmp_path / "out.gguf")
    assert llama_ids(result, MIXED, tmp_path) == folder_ids(moved, MIXED)


def test_a_token_that_the_files_pre_tokenizer_splits_is_refused_if_no_other_fits(source, tmp_path):
    steps = [
        {"type": "Punctuation", "behavior": "Isolated"},
        read_json(source / "tokenizer.json")["pre_tokenizer"],
    ]
    folder = with_pre_tokenizer(source, tmp_path / "source", steps)
    moved = models.move_model(
        folder, vm.extend(folder, ["2024"] * 20, add=2), tmp_path / "moved", method="mean"
    )
    refused(
        convert(folder, tmp_path / "original.gguf", pre="smollm"),
        moved,
        "'smollm', is not the model's",
        tmp_path,
    )


@pytest.mark.parametrize("spelling", ["[unused0]", "▁[unused0]"])
def test_berts_spare_tokens_keep_either_converters_spelling(spelling, tmp_path):
    folder = tmp_path / "source"
    size, _ = save_tokenizer(folder, "bert", f"{OLD_TEXT} [unused0]")

    def respell(writer):
        tokens = writer.kv_data[0]["tokenizer.ggml.tokens"].value
        tokens[tokens.index("▁[unused0]")] = spelling

    file = convert(add_weights(folder, size), tmp_path / "original.gguf", more=respell)
    moved = models.move_model(folder, vm.extend(folder, PROSE, add=9), tmp_path / "moved", method="mean")
    result = models.move_gguf(file, moved, tmp_path / "out.gguf")
    assert read_gguf(result)[0]["tokenizer.ggml.tokens"][size - 1] == spelling
    assert llama_ids(result, NEW_TEXT, tmp_path) == folder_ids(moved, NEW_TEXT)


@pytest.mark.parametrize(
    "name", [*(f"model.layers.0.self_attn.{each}_proj.weight" for each in "qkv"), "lm_head.weight"]
)
def test_a_copy_with_one_tuned_matrix_is_refused(name, tmp_path):
    folder = tmp_path / "source"
    tensors = read_tensors(add_weights(folder, save_tokenizer(folder, "chat")[0], tied=False))
    moved = models.move_model(folder, vm.trim(folder, ["the team"], size=280), tmp_path / "moved")
    save_file(tensors | {name: 1.02 * tensors[name]}, folder / "model.safetensors")
    refused(convert(folder, tmp_path / "tuned.gguf"), moved, "same tokens, but other", tmp_path)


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
