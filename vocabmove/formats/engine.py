"""Turning a spec into the `tokenizers` objects that encode."""

import json
from collections.abc import Sequence
from typing import TypeAlias

from tokenizers import AddedToken, Tokenizer

from vocabmove.errors import VocabMoveError
from vocabmove.formats.min_token import mark_words, to_stored
from vocabmove.formats.spec import Spec, without_prefix_space

Engine: TypeAlias = Tokenizer
_NO_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}


def build(spec: Spec, *, split_special_tokens: bool = False) -> Engine:
    stored = json.dumps(to_stored(spec))
    try:
        engine = Tokenizer.from_str(stored)
    except BaseException as error:
        # The library raises a bare Exception, or a Rust panic that is no Exception at all.
        if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
            raise
        raise VocabMoveError(f"The tokenizer is not valid: {error}") from None
    engine.encode_special_tokens = split_special_tokens
    return engine


def pipeline(spec: Spec) -> Engine:
    """Everything but the model, which is the slow part to build."""
    return build({**spec, "model": _NO_MODEL, "added_tokens": []})


def with_defaults(spec: Spec) -> Spec:
    """The spec with its pipeline as the library would write it today: old files leave much unsaid."""
    return {
        **json.loads(pipeline(spec).to_str()),
        "added_tokens": spec["added_tokens"],
        "model": spec["model"],
    }


def fragment_engine(spec: Spec, engine: Engine) -> Engine:
    """Encodes text as the middle of something longer, and never as a special token."""
    fragments = pipeline(without_prefix_space({**spec, "post_processor": None}))
    fragments.model = engine.model
    flags = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
    fragments.add_tokens(
        [AddedToken(**{flag: token[flag] for flag in flags}) for token in spec["added_tokens"]]
    )
    fragments.encode_special_tokens = True
    return fragments


def encode_all(engine: Engine, texts: Sequence[str]) -> list[list[int]]:
    try:
        return [encoding.ids for encoding in engine.encode_batch_fast(texts, add_special_tokens=False)]
    except Exception as error:  # the library has no error class of its own
        raise VocabMoveError(f"This vocabulary cannot encode the text: {error}") from error


def segment(engine: Engine, words: Sequence[str]) -> list[list[int]]:
    """Ids for words that are already normalised, split and in the model's own spelling."""
    decoder = engine.decoder and json.loads(engine.decoder.__getstate__())
    return encode_all(Tokenizer(engine.model), mark_words(words, decoder))


def normalise(engine: Engine, text: str) -> str:
    return text if engine.normalizer is None else engine.normalizer.normalize_str(text)


def split(engine: Engine, normalised: str) -> list[str]:
    """The words that the model receives, in its own spelling."""
    if engine.pre_tokenizer is None:
        return [normalised] if normalised else []
    return [word for word, _ in engine.pre_tokenizer.pre_tokenize_str(normalised)]
