"""Tiny random wrappers, speech models and translation models, with their own tokenizer classes."""

import io
import json
import re
from contextlib import contextmanager
from unittest import mock

from tiny_models import LETTERS, OLD_TEXT, SIZES, _bytes, write_json

TEXT = f"{OLD_TEXT} zebras and quails\n\nvex a jumpy fox\n\n"
MARKS = [f"<mark{number}>" for number in range(8)]
PICTURE_TEMPLATE = (
    "{% for m in messages %}{{ m.role }} report:{% for part in m.content %}"
    "{{ '<mark0> budget' if part.type == 'image' else part.text }}{% endfor %}</s>{% endfor %}"
)
SMALL = SIZES | {
    **dict.fromkeys(["d_model", "out_hidden_size", "projection_dim", "projector_input_dim"], 32),
    **dict.fromkeys(["projector_output_dim", "vision_output_dim"], 32),
    **dict.fromkeys(["global_head_dim", "linear_key_head_dim", "linear_value_head_dim"], 16),
    **dict.fromkeys(["hidden_size_per_layer_input", "laurel_rank", "intermediate_size_mlp"], 8),
    **dict.fromkeys(["num_heads", "attention_heads", "encoder_attention_heads", "num_hidden_layers"], 2),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
    **dict.fromkeys(["depth", "encoder_layers", "num_global_layers", "conf_num_hidden_layers"], 1),
    "num_kv_shared_layers": 0,
    "image_size": 8,
    "patch_size": 4,
}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3], "partial_rotary_factor": 1.0}
_LAYERS = ["sliding_attention", "full_attention"]
QUIRKS = {
    "gemma3": {"mm_tokens_per_image": 4},
    "gemma3n_text": {
        "altup_num_inputs": 2,
        "layer_types": _LAYERS,
        "activation_sparsity_pattern": [0.0, 0.0],
    },
    "gemma4_text": {"layer_types": _LAYERS},
    "mllama_text_model": {"cross_attention_layers": [0]},
    "qwen2_5_vl_text": {"rope_parameters": _ROPE},
    "qwen3_vl_text": {"rope_parameters": _ROPE},
    "qwen3_5_text": {"rope_parameters": _ROPE, "layer_types": ["linear_attention", "full_attention"]},
    "whisper": {"max_source_positions": 100, "suppress_tokens": None, "begin_suppress_tokens": None},
}
WRAPPERS = "gemma3 gemma3n gemma4 idefics3 llama4 llava mistral3 mllama qwen2_5_vl qwen3_5 qwen3_vl smolvlm"
WHISPER_TOKENS = (
    "startoftranscript en zh de translate transcribe startoflm startofprev nocaptions notimestamps"
)


def auto_class(model_type):
    if model_type in WRAPPERS.split():
        return "AutoModelForImageTextToText"
    special = {"whisper": "SpeechSeq2Seq", "mbart": "Seq2SeqLM", "m2m_100": "Seq2SeqLM"}
    return f"AutoModelFor{special.get(model_type, 'CausalLM')}"


def _byte_level():
    model = json.loads(_bytes(TEXT, []).to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def chat_tokenizer(name="GPT2", **named):
    """Its special tokens come last, so a trim renumbers them."""
    import transformers

    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": None}
    tokenizer = getattr(transformers, f"{name}Tokenizer")(**_byte_level(), **roles, **named)
    tokenizer.add_tokens(MARKS, special_tokens=True)
    return tokenizer


def whisper_tokenizer(*, timestamps=True):
    import transformers

    tokenizer = transformers.WhisperTokenizer(**_byte_level())
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in WHISPER_TOKENS.split()]})
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(101) if timestamps])
    tokenizer.set_prefix_tokens()
    return tokenizer


def translation_tokenizer(name, folder):
    import sentencepiece
    import transformers

    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT, TEXT, " ".join(LETTERS)]),
        model_writer=written,
        model_type="unigram" if name.startswith("MBart") else "bpe",
        vocab_size=190,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    scores = dict.fromkeys(["<s>", "<pad>", "</s>", "<unk>"], 0.0)
    scores |= {model.id_to_piece(id): model.get_score(id) for id in range(3, len(model))}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sentencepiece.bpe.model").write_bytes(written.getvalue())
    if name == "M2M100":  # its ids are in an order of their own
        tokens = [*list(scores)[:4], *sorted(list(scores)[4:])]
        write_json(folder / "vocab.json", {token: id for id, token in enumerate(tokens)})
        return transformers.M2M100Tokenizer(
            str(folder / "vocab.json"), str(folder / "sentencepiece.bpe.model")
        )
    codes = {"extra_special_tokens": ["deu_Latn", "eng_Latn", "fra_Latn"]} if name == "Nllb" else {}
    return getattr(transformers, f"{name}Tokenizer").from_pretrained(folder, **codes)


def _small(config, ids, height, *, is_text=True):
    """Arguments for a small config like this one. `ids` has each key's id, and gains any that it lacks."""
    import transformers

    stated = config.to_dict()
    found = {key: size for key, size in SMALL.items() if stated.get(key)}
    for key in stated:
        if isinstance(
            part := getattr(config, key, None) if "config" in key else None, transformers.PreTrainedConfig
        ):
            found[key] = _small(part, ids, height, is_text=key == "text_config") | {
                "model_type": part.model_type
            }
        elif is_text and key in ("vocab_size", "vocab_size_per_layer_input"):
            found[key] = height
        elif is_text and re.search("_token_(id|index)$", key):
            found[key] = ids[key] if key in ids else ids.setdefault(key, ids["marks"].pop(0))
    return found | QUIRKS.get(config.model_type, {})


@contextmanager
def without_timm():
    """Gemma 3n's vision tower is timm's. Its ids for pictures and sound are read outside the tower."""
    import torch
    from transformers import AutoModel

    def from_config(config, build=AutoModel.from_config, **options):
        return torch.nn.Identity() if config.model_type == "gemma3n_vision" else build(config, **options)

    with mock.patch.object(AutoModel, "from_config", from_config):
        yield


def save_wrapper(folder, model_type, tokenizer=None, *, spare=5, **options):
    """A random model of any of these types, saved by transformers."""
    import torch
    import transformers

    if tokenizer is None:
        tokenizer = chat_tokenizer("Qwen2" if model_type.startswith("qwen") else "GPT2")
    tokenizer.save_pretrained(folder)
    size = max([*tokenizer.get_vocab().values(), *getattr(tokenizer, "lang_token_to_id", {}).values()]) + 1
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    start = tokenizer.get_vocab().get("<|startoftranscript|>", tokenizer.eos_token_id)
    ids |= {"decoder_start_token_id": start, "forced_eos_token_id": tokenizer.eos_token_id}
    ids["marks"] = tokenizer.convert_tokens_to_ids(MARKS)
    height = {"gemma3n": size, "mllama": size - 1}.get(model_type, size + spare)
    if model_type == "mllama":  # its picture's token has an input embedding, and none in the head
        ids["image_token_index"] = height
    settings = _small(transformers.AutoConfig.for_model(model_type), ids, height) | options
    if model_type == "gemma3n":  # the last ids are for pictures and then sound, and have no second embedding
        settings["text_config"]["vocab_size_per_layer_input"] = size - 8
        settings["vision_config"] |= {"vocab_offset": size - 8, "vocab_size": 4}
        settings["audio_config"] |= {"vocab_offset": size - 4, "vocab_size": 4}
        settings |= {"image_token_id": size - 7, "audio_token_id": size - 3}
    torch.manual_seed(0)
    with without_timm():
        config = transformers.AutoConfig.for_model(model_type, **settings)
        model = getattr(transformers, auto_class(model_type)).from_config(config)
    model.save_pretrained(folder)
    return folder


def save_whisper(folder, *, timestamps=True):
    """Older Whispers have rows for their timestamps, and no tokens."""
    import transformers

    tokenizer = whisper_tokenizer(timestamps=timestamps)
    save_wrapper(folder, "whisper", tokenizer, spare=0 if timestamps else 101, init_std=0.5)
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in WHISPER_TOKENS.split()}
    transformers.GenerationConfig(
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], tokenizer.eos_token_id),
        decoder_start_token_id=ids["startoftranscript"],
        no_timestamps_token_id=ids["notimestamps"],
        prev_sot_token_id=ids["startofprev"],
        lang_to_id={f"<|{name}|>": ids[name] for name in ("en", "zh", "de")},
        task_to_id={name: ids[name] for name in ("translate", "transcribe")},
        suppress_tokens=[tokenizer.get_vocab()["("], *sorted(ids.values())[:-1]],
        begin_suppress_tokens=[tokenizer.eos_token_id],
        max_initial_timestamp_index=5,
        is_multilingual=True,
        max_length=16,
    ).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(chunk_length=2).save_pretrained(folder)
    write_json(folder / "normalizer.json", {"colour": "color"})
    return folder
