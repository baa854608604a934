"""Tiny tokenizers and checkpoints, built with the libraries that own their formats and not with vocabmove."""

import hashlib
import json
import random
import string

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from vocabmove.models.checkpoint.architecture import ARCHITECTURES

OLD_TEXT = "the report was late and the team read the report again before the long meeting on the budget"
NEW_TEXT = "the baker folds the butter into the dough and the dough rests before the baker rolls the pastry"
LETTERS = string.ascii_letters + string.digits + string.punctuation
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"


def _bytes(text, specials):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def _gpt(text):
    tokenizer = _bytes(text, [])
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer, dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>")


def _chat(text):
    tokenizer = _bytes(text, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    roles = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
    return tokenizer, roles | {"chat_template": TEMPLATE, "padding_side": "left", "model_max_length": 48}


def _roberta(text):
    tokenizer = _bytes(text, ["<s>", "<pad>", "</s>", "<unk>"])
    tokenizer.add_special_tokens(["<mask>"])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    roles = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
    return tokenizer, {f"{role}_token": token for role, token in roles.items()}


def _bert(text):
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = dict.fromkeys([*specials, *LETTERS, *(f"##{letter}" for letter in LETTERS), *text.split()])
    tokenizer = Tokenizer(models.WordPiece({token: id for id, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(specials)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    return tokenizer, {f"{token[1:-1].lower()}_token": token for token in specials}


def _t5(text):
    specials, sentinels = ["<pad>", "</s>", "<unk>"], [f"<extra_id_{number}>" for number in (2, 1, 0)]
    tokens = dict.fromkeys([*specials, "▁", *LETTERS, *(f"▁{word}" for word in text.split()), *sentinels])
    tokenizer = Tokenizer(
        models.Unigram([(token, -5.0 - id / 100) for id, token in enumerate(tokens)], unk_id=2)
    )
    tokenizer.add_special_tokens(specials + sentinels)
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.Sequence(
        [
            processors.TemplateProcessing(
                single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
            )
        ]
    )
    roles = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return tokenizer, roles | {"additional_special_tokens": sentinels}


STYLES = {"gpt": _gpt, "chat": _chat, "roberta": _roberta, "bert": _bert, "t5": _t5}


def save_tokenizer(folder, style, text=OLD_TEXT):
    """Returns the number of tokens, and the ids that a config stores. A style may be a live tokenizer."""
    if not isinstance(style, str):
        style.save_pretrained(folder)
        return len(style), {
            key: getattr(style, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")
        }
    tokenizer, settings = STYLES[style](text)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", settings | {"tokenizer_class": "PreTrainedTokenizerFast"})
    roles = [role for role in ("bos", "eos", "pad") if f"{role}_token" in settings]
    ids = {f"{role}_token_id": tokenizer.token_to_id(settings[f"{role}_token"]) for role in roles}
    return tokenizer.get_vocab_size(), ids


def new_tokenizer(tmp_path, style, text=NEW_TEXT):
    save_tokenizer(tmp_path / f"new-{style}", style, text)
    return tmp_path / f"new-{style}"


def shuffled_tokenizer(source, folder):
    """The same tokens under other ids, with no framing. A correct move onto it changes no output."""
    spec = read_json(source / "tokenizer.json")
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    tokens = sorted(ids)
    random.Random(0).shuffle(tokens)
    model = spec["model"]
    if model["type"] == "Unigram":
        scores, unknown = dict(model["vocab"]), model["vocab"][model["unk_id"]][0]
        model["vocab"], model["unk_id"] = [[token, scores[token]] for token in tokens], tokens.index(unknown)
    else:
        model["vocab"] = {token: id for id, token in enumerate(tokens)}
    spec["added_tokens"] = [entry | {"id": tokens.index(entry["content"])} for entry in spec["added_tokens"]]
    folder.mkdir()
    write_json(folder / "tokenizer.json", spec | {"post_processor": None})
    return folder


def save_checkpoint(folder, *, style="gpt", dtype=np.float32, shards=1, spare=0, tensors=None, **config):
    """A Llama-shaped folder, without torch. `tensors(height)` gives more shapes; None drops a tensor."""
    size, ids = save_tokenizer(folder, style)
    height = size + spare
    rng = np.random.default_rng(0)
    shapes = {
        "model.embed_tokens.weight": (height, 8),
        "model.layers.0.mlp.up_proj.weight": (config.get("intermediate_size", 12), 8),
        "model.norm.weight": (8,),
    } | (tensors(height) if tensors else {})
    stored = {
        name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items() if shape is not None
    }
    stored |= {
        "model.layers.0.mask": np.arange(3, dtype=np.uint8),
        "model.layers.0.scale": np.array(2, np.float32),
    }
    files = [f"model-{number:05}-of-{shards:05}.safetensors" for number in range(1, shards + 1)]
    places = {
        name: files[at % shards] if shards > 1 else "model.safetensors" for at, name in enumerate(stored)
    }
    for file in set(places.values()):
        save_file({name: stored[name] for name in stored if places[name] == file}, folder / file)
    if shards > 1:
        write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    defaults = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": 8,
        "num_attention_heads": 2,
        "vocab_size": height,
    }
    write_json(folder / "config.json", defaults | ids | config)
    return folder


SIZES = {
    "hidden_size": 32,
    "embedding_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rotary_dim": 8,
    "max_position_embeddings": 64,
    "num_local_experts": 2,
    **dict.fromkeys(
        ["intermediate_size", "hidden_dim", "ffn_dim", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"], 24
    ),
    **dict.fromkeys(["decoder_layers", "num_decoder_layers"], 1),
    "decoder_attention_heads": 2,
    "word_embed_proj_dim": 32,
}
QUIRKS = {
    "codegen": {"num_attention_heads": 4},
    "gpt_neo": {"attention_types": [[["global"], 1]]},
    "modernbert": {"cls_token_id": 2, "sep_token_id": 3},
    "bart": {"decoder_start_token_id": 2, "forced_eos_token_id": 2},
    "t5": {"decoder_start_token_id": 0},
    "mt5": {"decoder_start_token_id": 0},
}


# These are built by tiny_wrappers.py, and `save_model` builds the other tested types.
BUILT_APART = {
    *["gemma3", "gemma3n", "gemma3n_text", "gemma4", "gemma4_text", "idefics3", "llama4", "llava", "m2m_100"],
    *["mbart", "mistral3", "mllama", "qwen2_5_vl", "qwen3_5", "qwen3_vl", "smolvlm", "whisper"],
}
PLAIN_TYPES = sorted({name for name, found in ARCHITECTURES.items() if found.is_tested} - BUILT_APART)


def usual(model_type):
    """The auto class and the style of tokenizer that a tested type comes with."""
    found = ARCHITECTURES[model_type]
    if found.kind == "causal":
        return "AutoModelForCausalLM", "chat"
    if found.kind == "masked":
        return "AutoModelForMaskedLM", "roberta" if found.padding_id else "bert"
    return "AutoModelForSeq2SeqLM", "roberta" if model_type == "bart" else "t5"


def save_model(folder, model_type, auto, style, *, spare=0, **options):
    """A random model of a real architecture, saved by transformers."""
    import torch
    import transformers

    size, ids = save_tokenizer(folder, style)
    usual = transformers.AutoConfig.for_model(model_type)
    stored = usual.to_dict().keys() | usual.attribute_map.keys()
    sizes = {name: value for name, value in SIZES.items() if name in stored}
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]) | ids
    settings = sizes | ids | QUIRKS.get(model_type, {}) | {"vocab_size": size + spare} | options
    torch.manual_seed(0)
    model = getattr(transformers, auto).from_config(transformers.AutoConfig.for_model(model_type, **settings))
    with torch.no_grad():
        for name, values in [*model.named_parameters(), *model.named_buffers()]:
            if name.endswith("bias") and values.is_floating_point():  # zeros would hide a bias left behind
                values.normal_(std=0.1)
    model.save_pretrained(folder)
    return folder


def load_model(folder, auto):
    """With plain transformers, which must find every tensor that it wants."""
    import transformers

    model, report = getattr(transformers, auto).from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def read_tensors(folder):
    found = {}
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "numpy") as file:
            found |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    return found


def fingerprint(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def read_json(path):
    return json.loads(path.read_bytes())


def write_json(path, contents):
    path.write_text(json.dumps(contents))
