"""Whatever holds a tokenizer, read into a spec and its settings."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tokenizers import Tokenizer

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import auto, m2m, sentencepiece, tiktoken_ranks, vocab_files
from vocabmove.tokenizer.auto import TokenizerClass
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.files import read_bytes, read_json, read_text
from vocabmove.tokenizer.hub import Repo, without_library_warnings
from vocabmove.tokenizer.prompts import with_prompts
from vocabmove.tokenizer.round_trip import probes_for
from vocabmove.tokenizer.settings import (
    GENERIC_CLASS,
    Settings,
    class_options,
    content_of,
    is_generic,
    named_tokens,
    reconcile,
    with_config_tokens,
)
from vocabmove.tokenizer.spec import Spec, post_processor_tokens, steps, with_steps
from vocabmove.tokenizer.tokenizer_json import canonical

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor
    from tiktoken import Encoding
    from transformers import PreTrainedTokenizerBase

LiveTokenizer: TypeAlias = "Tokenizer | PreTrainedTokenizerBase | SentencePieceProcessor | Encoding"
_TOKEN_FILES = ("tokenizer.json", "vocab.json", "vocab.txt")
RENUMBERED_FILE = "pieces.model"  # a name that no tokenizer class reads, and so none renumbers
SENTENCEPIECE_FILES = (
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
    RENUMBERED_FILE,
)
_TEMPLATES = "additional_chat_templates/*.jinja"
_CONFIG_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
# What transformers reports for a setting that neither a config nor a class states.
_UNSET = {
    "clean_up_tokenization_spaces": False,
    "model_max_length": int(1e30),
    "padding_side": "right",
    "truncation_side": "right",
}
_WAY_OUT = "copy its token files alone to a new folder and load that, which for a model goes in tokenizer="
_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[A-Za-z0-9+/]+={0,2} \d+[ \t]*[\r\n]")
_WORD_VECTORS = re.compile(rb"(\xef\xbb\xbf)?(\d+ \d+\s*[\r\n])?\S+( -?\d+\.\d+(e[-+]?\d+)?){2}")


class Loaded(NamedTuple):
    spec: Spec
    settings: Settings
    tokenizer_class: TokenizerClass = TokenizerClass()


def read(
    source: Any,
    *,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
    for_a_model: bool = False,
    **where: Any,
) -> Loaded:
    """`where` has the arguments of a `Repo`. `for_a_model` refuses a tokenizer that needs remote code."""
    try:
        is_named = isinstance(source, str | os.PathLike)
        if isinstance(source, Repo) or (is_named and not Path(source).expanduser().is_file()):
            repo = source if isinstance(source, Repo) else Repo(source, **where)
            return _as_the_model_uses_it(_from_repo(repo, pattern, special_tokens, for_a_model), repo)
        refuse_unused(
            "a hub name or a folder", revision=where.get("revision"), subfolder=where.get("subfolder")
        )
        if is_named:
            return _from_file(Path(source).expanduser(), pattern, special_tokens, for_a_model)
        _refuse_rank_options(pattern, special_tokens)
        return _from_object(source)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        name = source.name if isinstance(source, Repo) else source
        raise VocabMoveError(
            f"{name} is not laid out as a tokenizer should be ({type(error).__name__}: {error})."
        ) from error


def files_of(repo: Repo) -> dict[str, Path]:
    """The files of the repository's tokenizer, downloaded if need be."""
    tokens = ["tokenizer.json"]
    if not repo.find("tokenizer.json"):
        tokens = [*_TOKEN_FILES, "merges.txt", *SENTENCEPIECE_FILES, "tokenizer.model.*"]
    elif repo.glob(m2m.MODEL):
        tokens += ["vocab.json", m2m.MODEL] * bool(repo.glob("vocab.json"))
    names = repo.glob(*tokens, *_CONFIG_FILES, _TEMPLATES)
    return {name: path for name in names if (path := repo.find(name))}


def sentence_config(repo: Repo) -> dict[str, Any]:
    """The settings that sentence-transformers runs the transformer with, or none."""
    names = repo.glob("sentence_*_config.json") if repo.find("modules.json") else []
    return repo.optional_json(names[0]) if names else {}


def lowercased(spec: Spec) -> Spec:
    """The spec itself if it lowercases already."""
    found = steps(spec, "normalizer")
    if any(step["type"] == "Lowercase" or step.get("lowercase") for step in found):
        return spec
    return with_steps(spec, normalizer=[{"type": "Lowercase"}, *found])


def refuse_unused(applies_to: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise VocabMoveError(f"{name}= applies only to {applies_to}, and would be ignored. Leave it out.")


def _refuse_rank_options(pattern: str | None, specials: Mapping[str, int] | None) -> None:
    refuse_unused("a tiktoken rank file", pattern=pattern, special_tokens=specials)


def _as_the_model_uses_it(found: Loaded, repo: Repo) -> Loaded:
    spec = lowercased(found.spec) if sentence_config(repo).get("do_lower_case") else found.spec
    tokenizer_class = replace(found.tokenizer_class, lowercased_outside=spec is not found.spec)
    return Loaded(spec, with_prompts(found.settings, repo), tokenizer_class)


def _from_object(found: Any) -> Loaded:
    if hasattr(found, "backend_tokenizer"):
        return Loaded(*reconcile(canonical(auto.spec_of(found)), auto.config_of(found)), auto.class_of(found))
    if type(found).__name__ == m2m.CLASS:
        return Loaded(*reconcile(canonical(m2m.to_spec(found)), auto.config_of(found)), auto.class_of(found))
    if isinstance(found, Tokenizer):
        return Loaded(*reconcile(canonical(json.loads(found.to_str())), {}))
    if hasattr(found, "_mergeable_ranks"):
        spec = tiktoken_ranks.to_spec(found._mergeable_ranks, found._pat_str, found._special_tokens)
        return Loaded(*reconcile(canonical(spec), {}))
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
        return Loaded(*reconcile(canonical(spec), {}))
    _refuse_rank_options(pattern, specials)
    # A config describes the folder's own tokenizer, not any other file that happens to lie there.
    beside = Repo(path.parent) if path.name in {*_TOKEN_FILES, "merges.txt"} else None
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


def _from_repo(
    repo: Repo, pattern: str | None, specials: Mapping[str, int] | None, for_a_model: bool
) -> Loaded:
    if repo.glob("source.spm") and repo.glob("target.spm"):
        raise VocabMoveError(
            f"{repo.name} has two tokenizers, one for each language, as Marian's models do. No vocabulary "
            "stands for both, so it cannot be edited or moved. To read one, load its .spm file."
        )
    files = files_of(repo)
    if path := next((files[name] for name in _TOKEN_FILES if name in files), None):
        _refuse_rank_options(pattern, specials)
        return _with_config(path, repo, for_a_model)

    path = next((files[name] for name in SENTENCEPIECE_FILES if name in files), None)
    is_configured = repo.find("config.json") or "tokenizer_config.json" in files
    if path and is_configured and pattern is None and specials is None:
        return _as_transformers_reads(path, repo)  # a class may renumber it (XLM-R) or add to it (T5)
    versioned = [path for name, path in files.items() if name.startswith("tokenizer.model.")]
    if path := path or (versioned[0] if len(versioned) == 1 else None):
        return _from_file(path, pattern, specials)
    raise VocabMoveError(
        f"{repo.name} holds no tokenizer: expected tokenizer.json, vocab.json with merges.txt, vocab.txt "
        f"or one of {', '.join(SENTENCEPIECE_FILES)}. A file under another name can be passed itself."
    )


def _with_config(path: Path, repo: Repo | None, for_a_model: bool) -> Loaded:
    """transformers takes seconds to import, so it is asked only where a class has a say."""
    if repo is not None:
        config = repo.optional_json("tokenizer_config.json") or {}
        stated, has_model = config.get("tokenizer_class"), repo.find("config.json") is not None
        has_class = not is_generic(stated) if stated else has_model
        # Remote code is never run. The file will do for a vocabulary, but a model may depend on that code.
        file_will_do = config.get("auto_map") and path.name == "tokenizer.json" and not for_a_model
        if (has_class or config.get("fix_mistral_regex")) and not file_will_do:
            return _as_transformers_reads(path, repo)
    return _as_written(path, repo)


def _as_written(path: Path, repo: Repo | None) -> Loaded:
    raw = _read_spec(path)
    config = _padding_settings(raw) | (_read_config(repo, raw) if repo else {})
    spec, settings = reconcile(with_config_tokens(canonical(raw), config), config)
    return Loaded(spec, settings, TokenizerClass(options=class_options(config)))


def _as_transformers_reads(path: Path, repo: Repo) -> Loaded:
    file = _read_spec(path) if path.name == "tokenizer.json" else None
    is_sentencepiece = path.name in SENTENCEPIECE_FILES
    way_out = f"pass {path.name} itself, for SentencePiece's own ids" if is_sentencepiece else _WAY_OUT
    try:
        tokenizer = auto.auto_tokenizer(repo.folder)
    except VocabMoveError as error:
        raise VocabMoveError(f"{repo.name} has a tokenizer, but {error}. Instead, {way_out}.") from error
    found, stated = auto.class_of(tokenizer), repo.optional_json("tokenizer_config.json") or {}
    config = {
        key: value
        for key, value in auto.config_of(tokenizer).items()
        if key in stated or (key, value) not in _UNSET.items()
    }
    if found.name == GENERIC_CLASS and "tokenizer_class" not in stated:
        del config["tokenizer_class"]  # so that unnamed special tokens are told from their spellings
    if hasattr(tokenizer, "backend_tokenizer"):
        return Loaded(*reconcile(canonical(auto.spec_of(tokenizer, file)), config), found)

    if found.name == m2m.CLASS:
        return Loaded(*reconcile(canonical(m2m.to_spec(tokenizer, file)), config), found)

    # The class is written in Python, so its files must do the same without it.
    if not is_sentencepiece and (path.name != "vocab.json" or repo.find("merges.txt")):
        spec, settings = reconcile(_as_written(path, repo).spec, config)
        probes = probes_for(spec)
        with without_library_warnings():
            ids, added = tokenizer(probes, add_special_tokens=False).input_ids, tokenizer("").input_ids
        has_same_specials = set(added) == {id for _, id in post_processor_tokens(spec)}
        if has_same_specials and ids == Backend(spec, settings).engine.encode_all(probes):
            return Loaded(spec, settings, found)
    raise VocabMoveError(
        f"{found.name} tokenizes by rules of its own, which the files of {repo.name} do not state and a "
        f"tokenizer.json cannot hold. To do without those rules, {way_out}."
    )


def _read_spec(path: Path) -> Spec:
    if path.suffix.lower() == ".txt":
        return vocab_files.wordpiece_spec(path)
    content = read_json(path)
    if isinstance(content.get("model"), dict):
        if (version := str(content.get("version", "1.0"))) != "1.0":
            raise VocabMoveError(
                f"{path} has format version {version}, and only 1.0 can be read. tokenizers 1 saves version "
                "2.0. Use the file that it was made from, or one "
                "saved with tokenizers 0.23."
            )
        return content
    if content and all(isinstance(id, int) for id in content.values()):
        return vocab_files.bpe_spec(content, path)
    raise VocabMoveError(f"{path} is neither a tokenizer.json nor a vocab.json. Try its folder instead.")


def _padding_settings(raw: Spec) -> Settings:
    """What transformers takes from the padding and truncation that a tokenizer.json states."""
    padding, truncation = raw.get("padding") or {}, raw.get("truncation") or {}
    sides = {"padding_side": padding.get("direction"), "truncation_side": truncation.get("direction")}
    found = {key: side.lower() for key, side in sides.items() if side}
    known = {token["content"] for token in raw.get("added_tokens") or ()}
    return found | ({"pad_token": padding["pad_token"]} if padding.get("pad_token") in known else {})


def _read_config(repo: Repo, raw: Spec) -> Settings:
    """tokenizer_config.json, with the files that add to it."""
    config = repo.optional_json("tokenizer_config.json") or {}
    if "added_tokens_decoder" not in config:
        # Like transformers, read the older files only where the config does not replace them.
        config |= repo.optional_json("special_tokens_map.json") or {}
        specials = set(map(content_of, named_tokens(config)))
        known = {token["content"] for token in raw.get("added_tokens") or ()}
        if added := repo.optional_json("added_tokens.json"):
            config["added_tokens_decoder"] = {
                id: {"content": token, "normalized": token not in specials}
                for token, id in added.items()
                if token not in known
            }
    paths = {"default": repo.find("chat_template.jinja")}
    paths |= {Path(name).stem: repo.find(name) for name in repo.glob(_TEMPLATES)}
    if templates := {name: read_text(path).replace("\r\n", "\n") for name, path in paths.items() if path}:
        config["chat_template"] = auto.listed_templates(templates)
    return config
