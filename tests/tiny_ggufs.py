"""GGUF files built with the gguf package as llama.cpp's converter builds them, and llama.cpp's programs."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import ml_dtypes  # noqa: F401 (safetensors reads bfloat16 only after this)
import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_models import read_json, read_tensors, write_json

WIDTH = 256  # the least that a K-quant takes
LAYERS = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"]
LAYERS += ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
NORMS = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]


def add_weights(folder, height, *, tied=True, seed=0, **config):
    """A whole Llama of one layer, beside the tokenizer that is in the folder."""
    shapes = {f"model.layers.0.{name}.weight": (WIDTH, WIDTH) for name in LAYERS}
    shapes |= dict.fromkeys(["model.embed_tokens.weight"] + ["lm_head.weight"] * (not tied), (height, WIDTH))
    random = np.random.default_rng(seed)
    tensors = {name: 0.05 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tensors |= {f"model.{name}.weight": np.ones(WIDTH, np.float32) for name in NORMS}
    save_file(tensors, folder / "model.safetensors")
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "vocab_size": height}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "max_position_embeddings": 128}
    kind = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": tied}
    write_json(folder / "config.json", kind | sizes | config)
    return folder


def convert(folder, path, *, pre="gpt-2", architecture="llama", more=lambda writer: None):
    """A Llama's folder as an F16 GGUF. `more` can add to the writer."""
    import gguf

    config, writer = read_json(folder / "config.json"), gguf.GGUFWriter(path, architecture)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_freq_base(config.get("rope_theta", 10_000))
    writer.add_vocab_size(config["vocab_size"])
    if (folder / "tokenizer.model").exists():
        _add_sentencepiece(writer, folder)
    else:
        _add_tokenizer(writer, folder, config["vocab_size"], pre)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in read_tensors(folder).items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and transformers halves
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        values = values.astype(np.float32).astype(np.float16 if values.ndim == 2 else np.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
    more(writer)
    return _finish(writer, path)


def write_gguf(folder, path, architecture, layers, heads, tensors):
    """Just what `move_gguf` reads, for an architecture that `convert` does not know."""
    import gguf

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    _add_tokenizer(writer, folder, len(tensors["token_embd.weight"]), "gpt-2")
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    return _finish(writer, path)


def _finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, folder, height, pre):
    import gguf

    spec = read_json(folder / "tokenizer.json")
    vocab, added = spec["model"]["vocab"], {entry["id"]: entry["content"] for entry in spec["added_tokens"]}
    known = {index: token for token, index in vocab.items()} | added
    tokens = [known.get(index, f"[PAD{index}]") for index in range(height)]
    if spec["model"]["type"] == "WordPiece":
        tokens = [t if at in added else t[2:] if t[:2] == "##" else f"▁{t}" for at, t in enumerate(tokens)]
    writer.add_tokenizer_model("bert" if spec["model"]["type"] == "WordPiece" else "gpt2")
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types([3 if index in added else 1 if index in known else 5 for index in range(height)])
    gguf.SpecialVocab(folder, load_merges="merges" in spec["model"]).add_to_gguf(writer, quiet=True)


def _add_sentencepiece(writer, folder):
    """The special ids are left unsaid, since they are llama.cpp's defaults."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString((folder / "tokenizer.model").read_bytes())
    is_bpe = model.trainer_spec.model_type == model.trainer_spec.BPE
    writer.add_tokenizer_model("llama" if is_bpe else "t5")
    writer.add_token_list([piece.piece for piece in model.pieces])
    writer.add_token_scores([piece.score for piece in model.pieces])
    writer.add_token_types([piece.type for piece in model.pieces])
    if model.normalizer_spec.precompiled_charsmap:
        writer.add_precompiled_charsmap(model.normalizer_spec.precompiled_charsmap)
    writer.add_add_space_prefix(True)
    writer.add_add_eos_token(False)
    writer.add_remove_extra_whitespaces(not is_bpe)


def read_gguf(path):
    """The metadata, and the library's own record of each tensor."""
    import gguf

    reader = gguf.GGUFReader(path)
    metadata = {name: field.contents() for name, field in reader.fields.items()}
    return metadata, {tensor.name: tensor for tensor in reader.tensors}


def llama(program, *arguments, log=False):
    """What one of llama.cpp's programs prints, or logs."""
    found = shutil.which(f"llama-{program}")
    if found is None:
        pytest.skip("needs llama.cpp's programs on the PATH")
    run = subprocess.run(
        [found, *map(str, arguments)], stdin=subprocess.DEVNULL, capture_output=True, timeout=300
    )
    assert run.returncode == 0, run.stderr.decode(errors="replace")[-2000:]
    return (run.stderr if log else run.stdout).decode(errors="replace")


def llama_settings(path):
    """What llama.cpp says that it has read from a file, defaults included. A token is given by its text."""
    options = ["--model", path, "--prompt", "a", "--predict", 0, "--no-warmup", "-no-cnv", "--threads", 1]
    # It logs from another thread, and on a busy machine can exit before that has written everything.
    logs = (llama("completion", *options, "--verbose", log=True) for _ in range(10))
    log = next(log for log in logs if "max token length" in log and "load_tensors" in log)
    found = {}
    for name, value in re.findall(r"print_info: (.+?) *= (.*)", log):
        found.setdefault(name, set()).add(re.sub(r"^\d+ (?=')", "", value))
    found.pop("no_alloc", None)  # it loads a file twice, and may exit before it has logged the second time
    return found


def llama_ids(path, text, tmp_path):
    (tmp_path / "prompt.txt").write_bytes(text.encode())
    options = ["--ids", "--no-bos", "--no-escape", "--log-disable"]
    return json.loads(llama("tokenize", "--model", path, "--file", tmp_path / "prompt.txt", *options))


def llama_continuation(path, prompt, tokens, *more):
    options = [
        "--threads",
        1,
        "--temp",
        0,
        "--ctx-size",
        256,
        "--no-warmup",
        "--no-display-prompt",
        "-no-cnv",
    ]
    return llama("completion", "--model", path, "--prompt", prompt, "--predict", tokens, *options, *more)


def llama_log_probabilities(path, ids):
    """Those of the ten likeliest next ids, from a llama-server that is sent these."""
    if shutil.which("llama-server") is None:
        pytest.skip("needs llama.cpp's programs on the PATH")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = ["--model", path, "--host", "127.0.0.1", "--port", port, "--threads", 1, "--ctx-size", 128]
    command = ["llama-server", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            assert any("server is listening" in line for line in server.stdout)
            with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as client:
                # It gives no probabilities where it has sampled part of a character.
                request = {"prompt": ids, "n_predict": 1, "n_probs": 10, "grammar": 'root ::= "a"'}
                client.request("POST", "/completion", json.dumps(request))
                [answer] = json.load(client.getresponse())["completion_probabilities"]
        finally:
            server.kill()
    return {entry["id"]: entry["logprob"] for entry in answer["top_logprobs"]}


def with_changed_body(source, new, output, *, size=0.05, only="", read_only=False):
    """A moved folder, with a change of rank 8 in each layer's matrices. `size` is relative to each."""
    from vocabmove.core.move import move
    from vocabmove.models.checkpoint.embeddings import Embeddings, LowRank
    from vocabmove.models.checkpoint.plan import plan_folder
    from vocabmove.models.checkpoint.read import open_checkpoint
    from vocabmove.models.checkpoint.write import write_folder

    model, random, body = open_checkpoint(source), np.random.default_rng(len(new)), {}
    for name, stored in model.stored.items():
        if len(stored.shape) == 2 and re.search(rf"\.\d+\..*{only}", name):
            left, right = (random.standard_normal((side, 8), np.float32) for side in stored.shape)
            scale = size * np.linalg.norm(stored.read().astype(np.float32)) / np.linalg.norm(left @ right.T)
            body[name] = LowRank(scale * left, right.T)
    moving, old = move(model.vocabulary, new), model.embeddings()
    rows = [None if m is None else moving.apply(m.astype(np.float32)) for m in (old.input, old.output)]
    plan = plan_folder(model, moving, read_only=read_only)
    return write_folder(plan, Embeddings(*rows, body=body), output, {"method": "distilled"})[0]
