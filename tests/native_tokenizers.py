"""Tiny tokenizers of the class that each model type is published with, and the layouts that they come in."""

import json
import shutil

from tiny_models import LETTERS, OLD_TEXT, TEMPLATE, read_json, write_json
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

TEXT = f"{OLD_TEXT} def f(self):\n    return f(self):\n  2024 2024 The Team"
TEMPLATES = {"default": TEMPLATE, "tool_use": "Tools: {{ tools | length }} " + TEMPLATE}
END = "<|endoftext|>"
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
BERT = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
COHERE = ["<PAD>", "<UNK>", "<CLS>", "<SEP>", "<MASK_TOKEN>", "<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>"]
# Each class: its kind of model, its special tokens, and the model types that are published with it.
CLASSES = {
    "GPT2": ("bytes", [END], "codegen gpt2 gpt_bigcode gpt_neo gptj granite olmo2 opt phi starcoder2"),
    "GPTNeoX": ("bytes", [END, "<|padding|>"], "gpt_neox olmo stablelm"),
    "Qwen2": ("bytes", [END], "qwen2 qwen3"),
    "Cohere": ("bytes", COHERE, "cohere"),
    "Roberta": ("bytes", ROBERTA, "bart roberta"),
    "Llama": ("pieces", ["<unk>", "<s>", "</s>"], "llama mistral mixtral phi3"),
    "Gemma": ("pieces", ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"], "gemma gemma2 gemma3_text"),
    "Bert": ("words", BERT, "bert electra"),
    "DistilBert": ("words", BERT, "distilbert"),
    "MPNet": ("words", [*ROBERTA, "[UNK]"], "mpnet"),
    "T5": ("unigram", ["<pad>", "</s>", "<unk>"], "mt5 t5"),
    "XLMRoberta": ("unigram", ROBERTA, "xlm-roberta"),
    "Camembert": ("unigram", [*ROBERTA, "<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"], "camembert"),
    "Albert": ("unigram", ["<pad>", "<unk>", *BERT[2:]], "albert"),
    "DebertaV2": ("unigram", BERT, "deberta-v2"),
}
CLASS_OF = {model_type: name for name, (_, _, types) in CLASSES.items() for model_type in types.split()}
# transformers knows no class for these types, and needs their tokenizer.json.
WITH_NO_CLASS = "gpt_bigcode granite llama mistral mixtral olmo2 phi3 stablelm"


def native_tokenizer(name, *, chat=False):
    import transformers

    kind, specials, _ = CLASSES[name]
    build = getattr(transformers, f"{name}Tokenizer")
    if kind == "words":
        tokens = dict.fromkeys(
            [*specials, *LETTERS, *(f"##{letter}" for letter in LETTERS), *OLD_TEXT.split()]
        )
        tokenizer = build(vocab={token: id for id, token in enumerate(tokens)}, do_lower_case=name != "Bert")
    elif kind == "unigram":
        sentinels = [f"<extra_id_{number}>" for number in (2, 1, 0) if name == "T5"]
        tokens = dict.fromkeys(["▁", *LETTERS, *(f"▁{word}" for word in OLD_TEXT.split())])
        scored = [(token, -5.0 - id / 100) for id, token in enumerate(tokens)]
        vocab = [*((token, 0.0) for token in specials), *scored, *((token, 0.0) for token in sentinels)]
        tokenizer = build(vocab=vocab, **({"extra_ids": 3} if sentinels else {}))
    else:
        tokenizer = build(**_trained(kind, specials, name))
        if kind == "pieces":
            tokenizer.add_bos_token = True
    if chat:
        tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
        tokenizer.chat_template, tokenizer.pad_token = TEMPLATES, tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def _trained(kind, specials, name):
    raw = Tokenizer(models.BPE())
    if kind == "bytes":
        # Qwen2's splitter leaves `(self` whole, so its vocabulary has tokens that GPT-2's cannot reach.
        raw.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=name != "Qwen2")
        texts = [*(f" {word}" for word in TEXT.split()), "(self", "):\n"] if name == "Qwen2" else [TEXT]
        options = {"special_tokens": specials, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        raw.pre_tokenizer, texts = pre_tokenizers.Metaspace(), [TEXT]
        options = {"special_tokens": [*specials, *(f"<0x{byte:02X}>" for byte in range(256))]}
    raw.train_from_iterator(texts, trainers.BpeTrainer(show_progress=False, **options))
    model = json.loads(raw.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


def other_layouts(source):
    """Copies of a folder that transformers 5 saved, with its tokenizer stored as older ones store it."""
    spec, config = read_json(source / "tokenizer.json"), read_json(source / "tokenizer_config.json")
    listed = config.pop("extra_special_tokens", [])
    entries = {
        token["id"]: {key: token[key] for key in token.keys() - {"id"}} for token in spec["added_tokens"]
    }

    def copy(name, settings):
        folder = shutil.copytree(
            source, source.with_name(name), ignore=shutil.ignore_patterns("*chat_template*")
        )
        write_json(folder / "tokenizer_config.json", settings)
        return folder

    has_chat = (source / "chat_template.jinja").exists()
    templates = [{"name": name, "template": text} for name, text in TEMPLATES.items()] if has_chat else None
    older = config | {
        "added_tokens_decoder": entries,
        "additional_special_tokens": listed,
        "chat_template": templates,
    }
    yield copy("version-4", older)

    model_type, model = read_json(source / "config.json")["model_type"], spec["model"]
    if model_type not in CLASS_OF:
        return
    # As GPT-2 and BERT are published: the type alone says what the class is.
    yield copy("unsaid", {key: config[key] for key in config.keys() & {"do_lower_case", "extra_ids"}})

    if (
        model_type not in WITH_NO_CLASS.split()
        and model["type"] != "Unigram"
        and not model.get("byte_fallback")
    ):
        folder = copy("lists", config | {"add_bos_token": CLASS_OF[model_type] == "GPT2"})
        Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
        (folder / "tokenizer.json").unlink()
        beyond = {entry["content"]: id for id, entry in entries.items() if id >= len(model["vocab"])}
        write_json(folder / "added_tokens.json", beyond)
        write_json(folder / "special_tokens_map.json", {"additional_special_tokens": listed})
        yield folder


PROBES = [
    "The team didn't read f(self):\n    return  2024, 12.5!",
    "  Déjà vu: Привет, 世界, नमस्ते 🙂 ",
    "the <|im_start|>report</s> [SEP] <mask> <extra_id_0> was late",
]


def behaviour(folder):
    """All that a user gets from a folder's tokenizer, in tokens, so that it compares across numberings."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)

    def batch(*texts, by=tokenizer, **options):
        found = dict(by(*texts, **options))
        return found | {"input_ids": [by.convert_ids_to_tokens(ids) for ids in found["input_ids"]]}

    chat = [{"role": "user", "content": "the report"}]
    templates = tokenizer.chat_template or {}
    return {
        "class": type(tokenizer).__name__,
        "specials": (tokenizer.special_tokens_map, sorted(tokenizer.all_special_tokens)),
        "limit": tokenizer.model_max_length,
        "texts": batch(PROBES, padding=tokenizer.pad_token is not None),
        "pairs": batch(PROBES, PROBES[::-1], truncation=True, max_length=40),
        "words": batch(
            [OLD_TEXT.split()],
            is_split_into_words=True,
            by=AutoTokenizer.from_pretrained(folder, add_prefix_space=True),
        ),
        "decoded": tokenizer.batch_decode(tokenizer(PROBES).input_ids),
        "chats": {
            name: tokenizer.apply_chat_template(chat, tools=[], chat_template=name, tokenize=False)
            for name in (templates if isinstance(templates, dict) else [None])
        },
    }
