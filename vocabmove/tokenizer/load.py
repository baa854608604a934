"""Whatever holds a tokenizer, read into a spec and its settings."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tokenizers import Tokenizer

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import live, sentencepiece, tiktoken_ranks, token_lists
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.configured import Loaded, configure
from vocabmove.tokenizer.files import read_bytes, read_json, read_text
from vocabmove.tokenizer.hub import Place
from vocabmove.tokenizer.settings import Settings, content_of, named_tokens, reconcile
from vocabmove.tokenizer.spec import Spec, tokens_of
from vocabmove.tokenizer.tidying import tidy

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor
    from tiktoken import Encoding
    from transformers import PreTrainedTokenizerBase

LiveTokenizer: TypeAlias = "Tokenizer | PreTrainedTokenizerBase | SentencePieceProcessor | Encoding"
_TOKEN_FILES = ("tokenizer.json", "vocab.json", "vocab.txt")
_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model")
_TEMPLATES = "additional_chat_templates"
_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[A-Za-z0-9+/]+={0,2} \d+[ \t]*[\r\n]")
_WORD_VECTORS = re.compile(rb"(\xef\xbb\xbf)?(\d+ \d+\s*[\r\n])?\S+( -?\d+\.\d+(e[-+]?\d+)?){2}")


def read(
    source: Any,
    *,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
    for_a_model: bool = False,
    **where: Any,
) -> Loaded:
    """`where` has the arguments of a `Place`. `for_a_model` has transformers read what is not modelled."""
    try:
        is_named = isinstance(source, str | os.PathLike)
        if isinstance(source, Place) or (is_named and not Path(source).expanduser().is_file()):
            place = source if isinstance(source, Place) else Place(source, **where)
            return _from_place(place, pattern, special_tokens, for_a_model)
        refuse_unused(
            "a hub name or a folder", revision=where.get("revision"), subfolder=where.get("subfolder")
        )
        if is_named:
            return _from_file(Path(source).expanduser(), pattern, special_tokens, for_a_model)
        _refuse_rank_options(pattern, special_tokens)
        return _from_object(source)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        name = source.name if isinstance(source, Place) else source
        raise VocabMoveError(
            f"{name} is not laid out as a tokenizer should be ({type(error).__name__}: {error})."
        ) from error


def refuse_unused(applies_to: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise VocabMoveError(f"{name}= applies only to {applies_to}, and would be ignored. Leave it out.")


def _refuse_rank_options(pattern: str | None, specials: Mapping[str, int] | None) -> None:
    refuse_unused("a tiktoken rank file", pattern=pattern, special_tokens=specials)


def _from_object(found: Any) -> Loaded:
    if hasattr(found, "backend_tokenizer"):
        spec = tidy(json.loads(found.backend_tokenizer.to_str()))
        return Loaded(*reconcile(spec, live.config_of(found)), live.class_of(found))
    if isinstance(found, Tokenizer):
        return Loaded(*reconcile(tidy(json.loads(found.to_str())), {}))
    if hasattr(found, "_mergeable_ranks"):
        spec = tiktoken_ranks.to_spec(found._mergeable_ranks, found._pat_str, found._special_tokens)
        return Loaded(*reconcile(tidy(spec), {}))
    if hasattr(found, "serialized_model_proto"):
        return Loaded(*reconcile(*sentencepiece.to_spec(found.serialized_model_proto(), "The processor")))
    raise VocabMoveError(
        f"A {type(found).__name__} cannot be read as a vocabulary. Pass a hub name, a folder, a file, "
        "or a tokenizers, transformers (fast), sentencepiece or tiktoken object. "
        "For a list of tokens, use from_tokens."
    )


def _from_file(
    path: Path, pattern: str | None, specials: Mapping[str, int] | None, for_a_model: bool = False
) -> Loaded:
    start = read_bytes(path, first=4096)
    if _WORD_VECTORS.match(start) or path.suffix == ".vec":
        raise VocabMoveError(
            f"{path} holds word vectors, as word2vec and GloVe write them, and is no tokenizer. "
            "Pass its words to from_tokens, and its numbers to the `apply` of a move."
        )
    if _RANK_LINE.match(start) or path.suffix == ".tiktoken":
        spec = tiktoken_ranks.to_spec(tiktoken_ranks.read(path), pattern, specials or {})
        return Loaded(*reconcile(tidy(spec), {}))
    _refuse_rank_options(pattern, specials)
    # A config describes the folder's own tokenizer, not any other file that happens to lie there.
    beside = Place(path.parent) if path.name in {*_TOKEN_FILES, "merges.txt"} else None
    if path.name.endswith("merges.txt"):
        path = path.with_name(path.name.removesuffix("merges.txt") + "vocab.json")
    if path.suffix.lower() in {".json", ".txt"}:
        return _with_config(path, beside, for_a_model)
    if ".model" in path.suffixes or sentencepiece.START.match(start):
        return Loaded(*reconcile(*sentencepiece.to_spec(read_bytes(path), str(path))))
    raise VocabMoveError(
        f"{path} is not a tokenizer file that can be read: expected tokenizer.json, vocab.json with "
        "merges.txt, vocab.txt, a SentencePiece .model or a tiktoken rank file."
    )


def _from_place(
    place: Place, pattern: str | None, specials: Mapping[str, int] | None, for_a_model: bool
) -> Loaded:
    configured = place.find("tokenizer_config.json") or place.find("config.json")
    for name in _TOKEN_FILES:
        if path := place.find(name):
            _refuse_rank_options(pattern, specials)
            if name == "vocab.json":
                place.find("merges.txt")  # downloads it beside the other
            return _with_config(path, place, for_a_model)

    path = next(filter(None, map(place.find, _SENTENCEPIECE_FILES)), None)
    if path and configured and pattern is None and specials is None:
        # A tokenizer class may renumber its SentencePiece model (XLM-R) or add to it (T5).
        reason = (
            f"{place.name} has no tokenizer.json, and only transformers knows how its class numbers tokens."
        )
        way_out = f"pass {path.name} itself for SentencePiece's own ids"
        found = live.auto_tokenizer(place, reason, way_out)
        if not hasattr(found, "backend_tokenizer"):
            raise VocabMoveError(
                f"{reason} {type(found).__name__} has no tokenizer.json form. Instead, {way_out}."
            )
        return _from_object(found)
    versioned = [] if path else [name for name in place.names_in("") if name.startswith("tokenizer.model.")]
    if path := path or (place.find(versioned[0]) if len(versioned) == 1 else None):
        return _from_file(path, pattern, specials)
    raise VocabMoveError(
        f"{place.name} holds no tokenizer: expected tokenizer.json, vocab.json with merges.txt, vocab.txt "
        f"or one of {', '.join(_SENTENCEPIECE_FILES)}. A file under another name can be passed itself."
    )


def _with_config(path: Path, place: Place | None, for_a_model: bool) -> Loaded:
    raw, states_pipeline = _read_spec(path)
    if place is None:
        return configure(tidy(raw), _padding_settings(raw), {}, states_pipeline=states_pipeline)
    config = _padding_settings(raw) | _read_config(place, raw if states_pipeline else None)
    model_config = place.optional_json("config.json", dispensable="tokenizer_class" in config) or {}
    loaded = configure(tidy(raw), config, model_config, states_pipeline=states_pipeline)
    if loaded.tokenizer_class.unmodelled and (for_a_model or not states_pipeline):
        return _as_transformers_reads(place, loaded)
    return loaded


def _as_transformers_reads(place: Place, ours: Loaded) -> Loaded:
    found = ours.tokenizer_class
    unmodelled = " and ".join(found.unmodelled)
    reason = f"The tokenizer of {place.name} has {unmodelled}, which only transformers can read."
    way_out = "copy its token files alone to a new folder and load that, which for a model goes in tokenizer="
    witness = live.auto_tokenizer(place, reason, way_out)
    if hasattr(witness, "backend_tokenizer"):
        spec, settings, theirs = _from_object(witness)
        return Loaded(spec, settings, dataclasses.replace(found, name=theirs.name, witness=witness))
    spec, settings = reconcile(ours.spec, live.config_of(witness))
    probes = live.probes_for(tokens_of(spec))
    if (
        Backend(spec, settings).engine.encode_all(probes)
        != witness(probes, add_special_tokens=False).input_ids
    ):
        raise VocabMoveError(
            f"{type(witness).__name__} cuts text by rules of its own, which the files of {place.name} do not "
            f"state and a tokenizer.json cannot hold. To do without those rules, {way_out}."
        )
    return Loaded(spec, settings, dataclasses.replace(found, witness=witness))


def _read_spec(path: Path) -> tuple[Spec, bool]:
    """The file's spec, and whether the file itself states the pipeline."""
    if path.suffix.lower() == ".txt":
        return token_lists.wordpiece_spec(path), False
    content = read_json(path)
    if isinstance(content.get("model"), dict):
        return content, True
    if content and all(isinstance(id, int) for id in content.values()):
        return token_lists.bpe_spec(content, path), False
    raise VocabMoveError(f"{path} is neither a tokenizer.json nor a vocab.json. Try its folder instead.")


def _padding_settings(raw: Spec) -> Settings:
    """What transformers takes from the padding and truncation that a tokenizer.json states."""
    padding, truncation = raw.get("padding") or {}, raw.get("truncation") or {}
    sides = {"padding_side": padding.get("direction"), "truncation_side": truncation.get("direction")}
    found = {key: side.lower() for key, side in sides.items() if side}
    known = {token["content"] for token in raw.get("added_tokens") or ()}
    return found | ({"pad_token": padding["pad_token"]} if padding.get("pad_token") in known else {})


def _read_config(place: Place, raw: Spec | None) -> Settings:
    """tokenizer_config.json, with the files that add to it."""
    config = place.optional_json("tokenizer_config.json") or {}
    if "added_tokens_decoder" not in config:
        # Like transformers, read the older files only where the config does not replace them.
        config |= place.optional_json("special_tokens_map.json") or {}
        specials = set(map(content_of, named_tokens(config)))
        known = {token["content"] for token in (raw or {}).get("added_tokens") or ()}
        if added := place.optional_json("added_tokens.json"):
            config["added_tokens_decoder"] = {
                id: {"content": token, "normalized": token not in specials}
                for token, id in added.items()
                if token not in known
            }
    default = place.find("chat_template.jinja")
    names = [name for name in place.names_in(_TEMPLATES, dispensable=not default) if name.endswith(".jinja")]
    paths = {"default": default} | {
        name.removesuffix(".jinja"): place.find(f"{_TEMPLATES}/{name}") for name in names
    }
    if templates := {name: _read_template(path) for name, path in paths.items() if path}:
        config["chat_template"] = live.listed_templates(templates)
    return config


def _read_template(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n")
