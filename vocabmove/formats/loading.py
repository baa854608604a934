"""Whatever holds a tokenizer, read into a spec and its settings."""

import functools
import importlib.util
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tokenizers import Tokenizer

from vocabmove._support.errors import VocabMoveError
from vocabmove.formats import engine, sentencepiece, tiktoken_ranks, token_lists
from vocabmove.formats.files import read_bytes, read_json, read_text
from vocabmove.formats.hub import locate
from vocabmove.formats.min_token import from_stored
from vocabmove.formats.settings import Settings, reconcile
from vocabmove.formats.spec import Spec, added_token

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor
    from tiktoken import Encoding
    from transformers import PreTrainedTokenizerBase

LiveTokenizer: TypeAlias = "Tokenizer | PreTrainedTokenizerBase | SentencePieceProcessor | Encoding"
Finder = Callable[..., Path | None]
_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model")
_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[A-Za-z0-9+/]+={0,2} \d+[ \t]*[\r\n]")


def read(
    source: Any, *, revision: str | None, pattern: str | None, special_tokens: Mapping[str, int] | None
) -> tuple[Spec, Settings]:
    try:
        if not isinstance(source, str | os.PathLike):
            return _from_object(source)
        path = Path(source).expanduser()
        if path.is_file():
            return _from_file(path, pattern, special_tokens)
        return _from_repository(source, functools.partial(locate, source, revision=revision))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise VocabMoveError(
            f"{source} is not laid out as a tokenizer should be ({type(error).__name__}: {error})."
        ) from error


def _from_object(live: Any) -> tuple[Spec, Settings]:
    if hasattr(live, "backend_tokenizer"):
        names = ("model_input_names", "model_max_length", "padding_side", "truncation_side", "chat_template")
        config = {name: getattr(live, name) for name in names} | live.special_tokens_map
        config["tokenizer_class"] = "TokenizersBackend"  # the live pipeline is already the final one
        config["split_special_tokens"] = live.split_special_tokens or None
        config["wordpiece_merges"] = live.init_kwargs.get("wordpiece_merges")
        if isinstance(config["chat_template"], dict):
            config["chat_template"] = [{"name": n, "template": t} for n, t in config["chat_template"].items()]
        return reconcile(_tidy(json.loads(live.backend_tokenizer.to_str())), config)
    if isinstance(live, Tokenizer):
        return reconcile(_tidy(json.loads(live.to_str())), {})
    if hasattr(live, "_mergeable_ranks"):
        return reconcile(
            _tidy(tiktoken_ranks.to_spec(live._mergeable_ranks, live._pat_str, live._special_tokens)), {}
        )
    if hasattr(live, "serialized_model_proto"):
        return reconcile(*sentencepiece.to_spec(live.serialized_model_proto(), "The processor"))
    raise VocabMoveError(
        f"A {type(live).__name__} cannot be read as a vocabulary. Pass a hub name, a folder, a file, "
        "or a tokenizers, transformers (fast), sentencepiece or tiktoken object. "
        "For a list of tokens, use from_tokens."
    )


def _from_file(path: Path, pattern: str | None, specials: Mapping[str, int] | None) -> tuple[Spec, Settings]:
    beside = functools.partial(locate, path.parent)
    standard_name = path.name in {"tokenizer.json", "vocab.json", "merges.txt", "vocab.txt"}
    if _RANK_LINE.match(read_bytes(path)) or path.suffix == ".tiktoken":
        return reconcile(
            _tidy(tiktoken_ranks.to_spec(tiktoken_ranks.read(path), pattern, specials or {})), {}
        )
    if path.suffix == ".model":
        return reconcile(*sentencepiece.to_spec(read_bytes(path), str(path)))
    if path.name.endswith("merges.txt"):
        path = path.with_name(path.name.removesuffix("merges.txt") + "vocab.json")
    if path.suffix.lower() not in {".json", ".txt"}:
        raise VocabMoveError(
            f"{path} is not a tokenizer file that can be read: expected tokenizer.json, vocab.json with "
            "merges.txt, vocab.txt, a SentencePiece .model or a tiktoken rank file."
        )
    # A config describes the folder's own tokenizer, not any other file that happens to lie there.
    return _with_config(_read_spec(path), beside if standard_name else lambda name: None)


def _from_repository(source: object, find: Finder) -> tuple[Spec, Settings]:
    for name in ("tokenizer.json", "vocab.json", "vocab.txt"):
        if path := find(name):
            if name == "vocab.json":
                find("merges.txt")  # downloads it beside the other
            return _with_config(_read_spec(path), find)
    for name in _SENTENCEPIECE_FILES:
        if path := find(name, last_try=name == _SENTENCEPIECE_FILES[-1]):
            configured = find("tokenizer_config.json") or find("config.json")
            return _through_transformers(path) if configured else _from_file(path, None, None)
    raise VocabMoveError(
        f"{source} holds no tokenizer: expected tokenizer.json, vocab.json with merges.txt, vocab.txt "
        f"or one of {', '.join(_SENTENCEPIECE_FILES)}. A file under another name can be passed itself."
    )


def _through_transformers(path: Path) -> tuple[Spec, Settings]:
    """A tokenizer class may renumber its SentencePiece model (XLM-R) or add to it (T5), so ask the class."""
    if importlib.util.find_spec("transformers") is None:
        raise VocabMoveError(
            f"{path.parent} has no tokenizer.json, and only transformers knows how its class numbers the "
            f"tokens. Install the `models` extra, or pass {path.name} itself for SentencePiece's own ids."
        )
    from transformers import AutoTokenizer

    return _from_object(AutoTokenizer.from_pretrained(path.parent, trust_remote_code=False))


def _read_spec(path: Path) -> Spec:
    if path.suffix.lower() == ".txt":
        return _tidy(token_lists.wordpiece_spec(path))
    content = read_json(path)
    if isinstance(content.get("model"), dict):
        return _tidy(content)
    if content and all(isinstance(id, int) for id in content.values()):
        return _tidy(token_lists.bpe_spec(content, path))
    raise VocabMoveError(f"{path} is neither a tokenizer.json nor a vocab.json. Try its folder instead.")


def _with_config(spec: Spec, find: Finder) -> tuple[Spec, Settings]:
    def optional(name: str) -> dict[str, Any]:
        path = find(name)
        return read_json(path) if path else {}

    config = optional("tokenizer_config.json")
    if "added_tokens_decoder" not in config:
        # Like transformers, read the older files only where the config does not replace them.
        config |= optional("special_tokens_map.json")
        if added := optional("added_tokens.json"):
            config["added_tokens_decoder"] = {id: {"content": token} for token, id in added.items()}
    if template := find("chat_template.jinja"):
        config["chat_template"] = read_text(template)
    return reconcile(spec, config, optional("config.json").get("model_type"))


def _tidy(raw: Spec) -> Spec:
    """One form for what published files write in several ways, and nothing that changes a token count."""
    model = dict(raw["model"])
    vocab = model["vocab"]
    if "type" not in model:
        guesses = {"Unigram": isinstance(vocab, list), "BPE": "merges" in model}
        guesses |= {"WordPiece": "max_input_chars_per_word" in model, "WordLevel": True}
        model = {"type": next(kind for kind, fits in guesses.items() if fits), **model}
    raw = from_stored({**raw, "model": model})
    model, vocab = raw["model"], raw["model"]["vocab"]
    if model["type"] == "BPE":
        model["dropout"] = None
        model["merges"] = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]

    listed = list(raw.get("added_tokens") or [])
    if isinstance(vocab, dict):
        taken = set(vocab.values())
        if (
            len(taken) < len(vocab)
            or min(taken, default=0) < 0
            or max(taken, default=0) > 2 * len(vocab) + 1000
        ):
            raise VocabMoveError("The tokenizer's ids must be distinct and count up from 0, with few gaps.")
        # A gap still has a row in the model's table, so it gets a name.
        stated = {token["id"]: token["content"] for token in listed if token["content"] not in vocab}
        gaps = {
            stated.get(id, f"<|unused_{id}|>"): id for id in range(max(taken, default=0)) if id not in taken
        }
        listed += [added_token(name, id) for name, id in gaps.items() if id not in stated]
        model["vocab"] = vocab | gaps
        ids = dict(model["vocab"])
    else:
        ids = {token: id for id, (token, _) in enumerate(vocab)}

    added, size = [], len(model["vocab"])
    for token in listed:
        if token["content"] not in ids:  # the library numbers these in order, whatever the file says
            ids[token["content"]], size = size, size + 1
        added.append(added_token(token["content"], 0) | token | {"id": ids[token["content"]]})
    if not size:
        raise VocabMoveError("The tokenizer has no tokens.")
    return engine.with_defaults(
        {**raw, "model": model, "added_tokens": added, "padding": None, "truncation": None}
    )
