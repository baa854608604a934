"""Running a spec with the `tokenizers` library. No other layer handles that library's objects."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.min_token import mark_words, to_stored
from vocabmove.tokenizer.spec import Spec, tokens_of, unknown_of

_NO_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
_UNLISTED = "\0unlisted\0"


class Located(NamedTuple):
    """A text's ids, and the range of characters that each one covers."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class Engine:
    """Encodes and decodes as one spec says."""

    def __init__(self, spec: Spec, *, split_special_tokens: bool = False) -> None:
        stored = to_stored(spec)
        try:
            self._library = Tokenizer.from_str(json.dumps(stored))
        except BaseException as error:
            # The library raises a bare Exception, or a Rust panic that is no Exception at all.
            if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
                raise
            raise VocabMoveError(f"The tokenizer is not valid: {error}") from None
        self._library.encode_special_tokens = split_special_tokens
        self._spec, self._decoder = spec, stored.get("decoder")

    def __len__(self) -> int:
        return self._library.get_vocab_size()

    def encode_all(self, texts: Sequence[str], *, skip_unlisted: bool = False) -> list[list[int]]:
        """The ids of each text, with no special tokens added.

        A word list with no unknown token refuses a word that it lacks, unless told to skip it.
        """
        if self._with_unknown is None:
            with _encoding():
                return [
                    found.ids for found in self._library.encode_batch_fast(texts, add_special_tokens=False)
                ]
        encoded, unlisted = self._with_unknown.encode_all(texts), len(self)
        for text, ids in zip(texts, encoded, strict=True):
            if unlisted in ids and not skip_unlisted:
                start, stop = self._with_unknown.locate(text).offsets[ids.index(unlisted)]
                raise VocabMoveError(
                    f"{text[start:stop]!r:.60} is not listed, and this vocabulary has no unknown token to "
                    "stand for it. To encode any text, make the vocabulary with an unk_token."
                )
        return [[id for id in ids if id != unlisted] for ids in encoded]

    def locate(self, text: str) -> Located:
        encoding = self._library.encode(text, add_special_tokens=False)
        return Located(encoding.ids, encoding.offsets)

    def segment(self, words: Sequence[str]) -> list[list[int]]:
        """The ids of words that are already normalised, split and in the model's own spelling."""
        if self._with_unknown is not None:
            unlisted = len(self)
            return [[id for id in ids if id != unlisted] for ids in self._with_unknown.segment(words)]
        tokenize = self._library.model.tokenize  # half the work of a batch, which makes an Encoding for each
        with _encoding():
            return [
                [token.id for token in tokenize(word)] if word else []
                for word in mark_words(words, self._decoder)
            ]

    def decode(self, ids: Sequence[int]) -> str:
        return self._library.decode(ids, skip_special_tokens=False)

    def normalise(self, text: str) -> str:
        normaliser = self._library.normalizer
        return text if normaliser is None else normaliser.normalize_str(text)

    def split(self, normalised: str) -> list[str]:
        """The words that the model receives, in its own spelling."""
        if self._library.pre_tokenizer is None:
            return [normalised] if normalised else []
        return [word for word, _ in self._library.pre_tokenizer.pre_tokenize_str(normalised)]

    def special_ids_around(self, text: str) -> tuple[list[int], list[int]]:
        """The special ids that the post-processor puts before this text, and those that it puts after."""
        encoding = self._library.encode(text)
        inside = [at for at, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return (encoding.ids[: inside[0]], encoding.ids[inside[-1] + 1 :]) if inside else ([], [])

    def with_pipeline(self, spec: Spec) -> "Engine":
        """This model and its added tokens behind another spec's pipeline. No special token is matched."""
        other = pipeline(spec | {"post_processor": None})
        flags = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
        other._decoder = self._decoder
        other._library.model = self._library.model  # shared, because it is slow to build
        other._library.add_tokens(
            [AddedToken(**{flag: token[flag] for flag in flags}) for token in self._spec["added_tokens"]]
        )
        other._library.encode_special_tokens = True
        return other

    @cached_property
    def _with_unknown(self) -> "Engine | None":
        """For a word list with no unknown token, an engine that has one after all the others."""
        model = self._spec["model"]
        if model["type"] != "WordLevel" or model is _NO_MODEL or unknown_of(self._spec) is not None:
            return None
        vocab = {token: id for id, token in enumerate([*tokens_of(self._spec), _UNLISTED])}
        spec = self._spec | {"model": model | {"vocab": vocab, "unk_token": _UNLISTED}}
        return Engine(spec, split_special_tokens=self._library.encode_special_tokens)


def pipeline(spec: Spec) -> Engine:
    """An engine with everything but the model, which is the slow part to build."""
    return Engine({**spec, "model": _NO_MODEL, "added_tokens": []})


def with_defaults(spec: Spec) -> Spec:
    """The spec with its pipeline as the library would write it today: old files leave much unsaid."""
    written = json.loads(pipeline(spec)._library.to_str())
    return {**written, "added_tokens": spec["added_tokens"], "model": spec["model"]}


@contextmanager
def _encoding() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the library has no error class of its own
        raise VocabMoveError(f"This vocabulary cannot encode the text: {error}") from error
