"""The property that a move changes nothing but the vocabulary, as the libraries themselves read two folders.

Ids are compared as the tokens that they name, and embeddings and logits on the tokens that both folders have.
"""

import re
from pathlib import Path

import numpy as np
from tiny_models import load_model

TEXTS = ("the team read the report again", "the team was late")
# These say where a config came from, or are what a move is for.
NOT_SETTINGS = {
    "_from_model_config",
    "_name_or_path",
    "tokenizer_class",
    "transformers_version",
    "transformers_weights",
    "vocab_size",
    "vocab_size_per_layer_input",
}
HOLDS_IDS = re.compile(r"token_(id|index)$|vocab_offset$|suppress_tokens$|words_ids$|sequence_bias$")
TOKENIZER_SETTINGS = (
    "chat_template clean_up_tokenization_spaces model_input_names model_max_length padding_side "
    "special_tokens_map split_special_tokens truncation_side"
)


def assert_same_but_vocabulary(source, moved, auto, *, texts=TEXTS, changed=()):
    """`auto` names a transformers auto class. The move must leave the tokens of `texts` alone.

    `changed` has the starts of the names that may differ, such as "config.pad_token_id" or "weights.".
    """
    loaded = [load_model(Path(folder), auto) for folder in (source, moved)]
    shared = sorted(loaded[0][1].get_vocab().keys() & loaded[1][1].get_vocab().keys())
    before, after = (
        read_by_transformers(*pair, shared, texts) | read_by_sentence_transformers(Path(folder), texts)
        for pair, folder in zip(loaded, (source, moved), strict=True)
    )
    found = {name: pair for name, pair in differences(before, after).items() if not name.startswith(changed)}
    shown = "; ".join(f"{name} from {was!r:.70} to {now!r:.70}" for name, (was, now) in found.items())
    assert not found, "The move changed " + " ".join(shown.split())


def differences(before, after):
    """Each name whose values differ, with both. A name that is absent counts as None."""

    def same(first, second):
        if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
            return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=0, atol=1e-5)
        return first == second

    pairs = {name: (before.get(name), after.get(name)) for name in sorted(before.keys() | after.keys())}
    return {name: pair for name, pair in pairs.items() if not same(*pair)}


def settings_by_token(settings, tokens, prefix):
    """A config as a flat dict, with the token from the list `tokens` in place of each id."""

    def spelled(value):
        if isinstance(value, list | tuple):
            return [spelled(item) for item in value]
        return tokens[value] if type(value) is int and 0 <= value < len(tokens) else value

    found = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            found |= settings_by_token(value, tokens, f"{prefix}{key}.")
        elif key not in NOT_SETTINGS:
            value = spelled(value) if HOLDS_IDS.search(str(key)) else value
            is_a_set = value and str(key).endswith("suppress_tokens")
            found[f"{prefix}{key}"] = set(value) if is_a_set else value
    return found


def read_by_transformers(model, tokenizer, shared, texts=TEXTS):
    import torch

    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    ids, text = torch.tensor(tokenizer.convert_tokens_to_ids(shared)), model.config.get_text_config()
    embedded = len(model.get_input_embeddings().weight)
    heights = {text.vocab_size, embedded, getattr(text, "vocab_size_per_layer_input", embedded)}
    if text.vocab_size < embedded:  # Mllama's head has no row for its last token, the picture's
        ids = ids[ids != model.config.image_token_id]

    def on_shared_tokens(values):
        axis = [axis for axis, size in enumerate(values.shape) if size in heights]
        if axis:  # Gemma 3n reads row 0 for an id beyond its second matrix
            values = values.index_select(axis[-1], ids * (ids < values.shape[axis[-1]]))
        return values.float().numpy()

    found = settings_by_token(model.config.to_dict(), tokens, "config.")
    if model.can_generate():
        found |= settings_by_token(model.generation_config.to_dict(), tokens, "generation.")
    found |= {f"tokenizer.{name}": getattr(tokenizer, name) for name in TOKENIZER_SETTINGS.split()}
    found |= {"class": type(model).__name__, "dtype": model.dtype}
    found |= {f"weights.{name}": on_shared_tokens(values) for name, values in model.state_dict().items()}

    pair = tokenizer(texts[0], texts[-1])
    found |= {f"encoded.{name}": values for name, values in pair.items()}
    found["encoded.input_ids"] = [tokens[id] for id in pair.input_ids]
    found["decoded"] = tokenizer.decode(pair.input_ids)
    pads = tokenizer.pad_token is not None
    batch = tokenizer(list(texts if pads else texts[:1]), padding=pads, return_tensors="pt")
    more = {"decoder_input_ids": batch["input_ids"]} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        outputs = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"], **more)[0]
    return found | {"outputs": on_shared_tokens(outputs)}


def read_by_sentence_transformers(folder, texts=TEXTS):
    if not (folder / "modules.json").exists():
        return {}
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder))
    names = "default_prompt_name max_seq_length prompts similarity_fn_name truncate_dim"
    found = {f"sentence.{name}": getattr(model, name) for name in names.split()}
    found["sentence.modules"] = [(type(module).__name__, module.get_config_dict()) for module in model]
    return found | {"sentence.embeddings": model.encode(list(texts))}
