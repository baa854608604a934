"""A vocabulary: its tokens, and how it turns text into ids and back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType
from typing import Any

from vocabmove.corpora import as_texts
from vocabmove.errors import VocabMoveError
from vocabmove.formats import engine, loading
from vocabmove.formats.min_token import to_stored
from vocabmove.formats.settings import Settings
from vocabmove.formats.spec import Pair, Spec, markers_of, scheme_of, tokens_of, unknown_of, with_tokens
from vocabmove.garbage import collector_paused
from vocabmove.outputs import PathLike, staged_folder
from vocabmove.pieces import ROLES, Markers, Piece, spell


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """An immutable tokenizer. Get one from `fit`, `load` or `from_tokens`."""

    _spec: Spec  # the contents of tokenizer.json
    _settings: Settings  # the contents of tokenizer_config.json

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """Every token's spelling, in id order."""
        return tuple(tokens_of(self._spec))

    @cached_property
    def merges(self) -> tuple[Pair, ...]:
        """The merges as (left, right), in learned order. Empty where the scheme keeps none."""
        pairs = self._spec["model"].get("merges") or self._settings.get("wordpiece_merges", ())
        return tuple((left, right) for left, right in pairs)

    @cached_property
    def scheme(self) -> str:
        """How it encodes: bpe, byte-bpe, stream-bpe, wordpiece, word, unigram or min-token."""
        return scheme_of(self._spec)

    @cached_property
    def markers(self) -> Markers:
        return markers_of(self._spec)

    @cached_property
    def roles(self) -> Mapping[str, int]:
        """The id of each special token that has a job: unk, pad, bos, eos, cls, sep or mask."""
        names = {role: self._settings.get(f"{role}_token") for role in ROLES}
        # GPT-2 calls its end-of-text token unknown too, but never emits it as that.
        nominal = list(names.values()).count(names["unk"]) > 1
        names["unk"] = unknown_of(self._spec) or (None if nominal else names["unk"])
        return MappingProxyType({role: self._ids[name] for role, name in names.items() if name in self._ids})

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        """What each token stands for, in id order."""
        pieces = list(map(self.markers.read, self.tokens))
        if not self.markers.space:
            for id in self._isolated_ids():
                pieces[id] = Piece(pieces[id].data)
        for added in self._spec["added_tokens"]:
            data = added["content"].encode()
            pieces[added["id"]] = (
                Piece(data, role="reserved") if added["special"] else self.markers.literal(data)
            )
        for role, id in reversed(list(self.roles.items())):
            pieces[id] = Piece(self.tokens[id].encode(), role=role)
        return tuple(pieces)

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special tokens added."""
        if not isinstance(text, str):
            raise VocabMoveError(
                f"Expected one string, not {type(text).__name__}. For many, use encode_batch."
            )
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        """The ids of each text, on all cores."""
        return engine.encode_all(self._engine, list(as_texts(texts)))

    def tokenize(self, text: str) -> "Reading":
        """The tokens of a text: a list of strings that displays as coloured pieces."""
        return Reading(self, self.encode(text))

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids. Special tokens stay in it, so a loss to the unknown token shows."""
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            raise VocabMoveError(f"decode takes a list of ids, not {type(ids).__name__}.")
        checked = [self._check_id(id) for id in (ids.tolist() if hasattr(ids, "tolist") else ids)]
        if self._spec["decoder"] is None and any(self.markers):
            return spell(self.pieces[id] for id in checked).decode(errors="replace").removeprefix(" ")
        return self._engine.decode(checked, skip_special_tokens=False)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a standard `tokenizer.json` and `tokenizer_config.json`."""
        files, target = self._files(), Path(folder).expanduser()
        others = sorted({path.name for path in target.glob("[!.]*")} - files.keys())
        if overwrite and others:
            raise VocabMoveError(
                f"{folder} holds more than a vocabulary ({others[0]}), so it is not replaced."
            )
        with staged_folder(folder, overwrite=overwrite) as staging:
            for name, text in files.items():
                (staging / name).write_bytes(text.encode())

    def to_transformers(self) -> Any:
        """The same vocabulary as a transformers tokenizer."""
        try:
            from transformers import AutoTokenizer
        except ImportError:
            raise VocabMoveError("to_transformers needs transformers: install the `models` extra.") from None
        with TemporaryDirectory() as folder:
            self.save(folder)
            tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.name_or_path = ""
        return tokenizer

    def __len__(self) -> int:
        return len(self.tokens)

    def __hash__(self) -> int:
        return hash(self.tokens)

    def __reduce__(self) -> tuple[type, tuple[Spec, Settings]]:
        return Vocabulary, (self._spec, self._settings)

    def __repr__(self) -> str:
        merges = f", {len(self.merges):,} merges" if self.merges else ""
        return f"<Vocabulary: {self.scheme}, {len(self):,} tokens{merges}>"

    def _repr_html_(self) -> str:
        from vocabmove.display import vocabulary_html

        return vocabulary_html(self)

    @cached_property
    def _engine(self) -> engine.Engine:
        return engine.build(self._spec, split_special_tokens=bool(self._settings.get("split_special_tokens")))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: id for id, token in enumerate(self.tokens)}

    @cached_property
    def _fixed_ids(self) -> frozenset[int]:
        """The special and added tokens, which are given and not learned."""
        return frozenset([*self.roles.values(), *(added["id"] for added in self._spec["added_tokens"])])

    @cached_property
    def _ids_by_bytes(self) -> dict[bytes, list[int]]:
        """The tokens that spell some bytes, with the one that a model meets most in training first.

        An added token shadows the model's own, byte fallback is a last resort, and low ids are frequent.
        """
        fallbacks = [id for id, token in enumerate(self.tokens) if self.markers.is_fallback(token)]
        ordinary = sorted(set(range(len(self))).difference(fallbacks))
        index: dict[bytes, list[int]] = {}
        for id in dict.fromkeys([*sorted(self._fixed_ids), *ordinary, *fallbacks]):
            if self.pieces[id].role is None:
                index.setdefault(self.pieces[id].data, []).append(id)
        return index

    def _with_tokens(
        self, tokens: Sequence[str], *, merges: Sequence[Pair] = (), scores: Mapping[str, float] | None = None
    ) -> "Vocabulary":
        """The same pipeline and special tokens over other tokens."""
        settings = {key: value for key, value in self._settings.items() if key != "wordpiece_merges"}
        if merges and self.scheme == "wordpiece":  # its tokenizer.json has no place for them
            settings["wordpiece_merges"] = [list(pair) for pair in merges]
        return Vocabulary(with_tokens(self._spec, tokens, merges=merges, scores=scores), settings)

    def _isolated_ids(self) -> list[int]:
        """Tokens that the splitter always cuts out, like BERT's comma. They claim nothing about position."""
        splitter = engine.pipeline(self._spec)
        return [
            id
            for id, token in enumerate(self.tokens)
            if (self.markers.whole_words or (self.markers.inner and len(token) == 1))
            and len(engine.split(splitter, engine.normalise(splitter, token * 2))) > 1
        ]

    def _check_id(self, id: object) -> int:
        if isinstance(id, bool) or not isinstance(id, Integral):
            raise VocabMoveError(f"Expected one id, 0 to {len(self) - 1}, not {id!r:.40}. Pass a flat list.")
        if not 0 <= int(id) < len(self):
            raise VocabMoveError(f"The id {id!r} is out of range: this vocabulary has 0 to {len(self) - 1}.")
        return int(id)

    def _files(self) -> dict[str, str]:
        return {
            "tokenizer.json": json.dumps(to_stored(self._spec), ensure_ascii=False) + "\n",
            "tokenizer_config.json": json.dumps(self._settings, ensure_ascii=False, indent=1, sort_keys=True)
            + "\n",
        }


class Reading(list[str]):
    """One text's tokens."""

    def __init__(self, vocabulary: Vocabulary, ids: list[int]) -> None:
        super().__init__(vocabulary.tokens[id] for id in ids)
        self.vocabulary, self.ids = vocabulary, ids

    def _repr_html_(self) -> str:
        from vocabmove.display import reading_html

        return reading_html(self)


@collector_paused()
def load(
    source: Any,
    *,
    revision: str | None = None,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
) -> Vocabulary:
    """Read a vocabulary from a hub name, a folder, a file or a live tokenizer object.

    `revision` is for a hub name. `pattern` and `special_tokens` are for a tiktoken rank file.
    """
    if isinstance(source, Vocabulary):
        return source
    vocabulary = Vocabulary(
        *loading.read(source, revision=revision, pattern=pattern, special_tokens=special_tokens)
    )
    vocabulary.encode("")  # a broken file should fail here, not at its first use
    return vocabulary
