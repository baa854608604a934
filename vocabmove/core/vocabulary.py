"""A vocabulary: its tokens, and how it turns text into ids and back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from tempfile import TemporaryDirectory
from types import MappingProxyType
from typing import TYPE_CHECKING, TypeAlias

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.html import as_html
from vocabmove._support.memory import collector_paused
from vocabmove._support.outputs import PathLike, write_folder
from vocabmove._support.texts import Texts, as_texts
from vocabmove.core.pieces import Markers, Piece, spell
from vocabmove.tokenizer import load as loading
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.phrases import phrase_ids
from vocabmove.tokenizer.search import find_ids, readable
from vocabmove.tokenizer.settings import Settings
from vocabmove.tokenizer.spec import Pair, Spec, markers_of, scheme_of, tokens_of
from vocabmove.tokenizer.terms import term_ids
from vocabmove.tokenizer.token_pieces import pieces_of, roles_of

if TYPE_CHECKING:
    import pandas as pd
    from transformers import PreTrainedTokenizerFast


# What `load` takes: a hub name, a folder, a file, or a tokenizer object of another library.
VocabularySource: TypeAlias = "Vocabulary | PathLike | loading.LiveTokenizer"


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """An immutable tokenizer. Get one from `fit`, `load` or `from_tokens`; `len()` counts its tokens.

    `backend`, `markers`, `fixed_ids`, `with_tokens` and `check_id` serve the rest of the package, and may
    change between releases.

    >>> vm.fit({"low": 5, "lower": 2}, merges=2)
    <Vocabulary: bpe, 9 tokens, 2 merges>
    """

    _spec: Spec
    _settings: Settings

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """Every token's spelling, in id order."""
        return tuple(tokens_of(self._spec))

    @cached_property
    def merges(self) -> tuple[Pair, ...]:
        """The merges as (left, right), in learned order. Empty where the scheme keeps none."""
        return tuple((left, right) for left, right in self.backend.merges)

    @cached_property
    def scheme(self) -> str:
        """How it encodes: bpe, byte-bpe, stream-bpe, wordpiece, word, unigram or min-token."""
        return scheme_of(self._spec)

    @cached_property
    def ids(self) -> Mapping[str, int]:
        """The id of each token's spelling."""
        return MappingProxyType({token: id for id, token in enumerate(self.tokens)})

    @cached_property
    def roles(self) -> Mapping[str, int]:
        """The id of each special token that has a role: unk, pad, bos, eos, cls, sep or mask."""
        return MappingProxyType(roles_of(self.backend))

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        """What each token stands for, in id order."""
        return tuple(pieces_of(self._spec, self.tokens, self.roles))

    @cached_property
    def has_phrases(self) -> bool:
        """Whether it has tokens that `extend(phrases=True)` learned across words. Terms do not count."""
        return bool(phrase_ids(self._spec))

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special tokens added.

        Args:
            text: One string.

        >>> vm.from_tokens(list("ACGT")).encode("GATA")
        [2, 0, 3, 0]
        """
        if not isinstance(text, str):
            raise VocabMoveError(
                f"Expected one string, not {type(text).__name__}. For many, use encode_batch."
            )
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Texts) -> list[list[int]]:
        """The ids of each text, encoded on all cores.

        Args:
            texts: Any number of strings.

        >>> vm.from_tokens(list("ACGT")).encode_batch(["GA", "T"])
        [[2, 0], [3]]
        """
        return self.backend.engine.encode_all(list(as_texts(texts)))

    def tokenize(self, text: str) -> Tokens:
        """The tokens of a text: a list of strings that displays as coloured pieces, and has their `ids`.

        Args:
            text: One string.

        >>> vm.fit({"low": 5, "lower": 2}, merges=2).tokenize("low lower")
        ['low</w>', 'lo', 'w', 'e', 'r</w>']
        """
        return Tokens(self, self.encode(text))

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids. Special tokens stay in it, so that an unknown token shows.

        Args:
            ids: A flat list or array of ids.

        >>> vm.from_tokens(list("ACGT")).decode([2, 0, 5])
        'GA[UNK]'
        """
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            raise VocabMoveError(f"decode takes a list of ids, not {type(ids).__name__}.")
        checked = [self.check_id(id) for id in (ids.tolist() if hasattr(ids, "tolist") else ids)]
        if self._spec["decoder"] is None and any(self.markers):
            return spell(self.pieces[id] for id in checked).decode(errors="replace").removeprefix(" ")
        return self.backend.engine.decode(checked)

    def find(self, text: str) -> pd.DataFrame:
        """The tokens that hold a text, in any case, the closest first: their `id`, `token` and `text`.

        Args:
            text: What to look for: as you would type it, as a display shows it, or as the file spells it.

        >>> vm.fit({" хлеб": 2}, scheme="byte-bpe").find("хлеб").text.tolist()
        ['хлеб', ' хлеб']
        """
        from vocabmove.core.token_frame import TokenFrame

        ids = find_ids(text, self._spec, self.pieces, self.ids)
        texts = readable([self.pieces[id] for id in ids], self.markers)
        frame = TokenFrame({"id": ids, "token": [self.tokens[id] for id in ids], "text": texts})
        return frame.astype({"id": int, "token": str, "text": str})

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a standard `tokenizer.json` and `tokenizer_config.json`.

        Args:
            folder: The folder to write. It is created if need be.
            overwrite: Replace a vocabulary that was saved there before.

        >>> vm.from_tokens(list("ACGT")).save("dna")
        >>> vm.load("dna").tokens
        ('A', 'C', 'G', 'T', '[PAD]', '[UNK]')
        """
        write_folder(folder, self.backend.files(), overwrite=overwrite)

    def to_transformers(self) -> PreTrainedTokenizerFast:
        """The same vocabulary as a transformers tokenizer. It needs the `models` extra.

        >>> vm.from_tokens(list("ACGT")).to_transformers()("GATA").input_ids
        [2, 0, 3, 0]
        """
        try:
            from transformers import AutoTokenizer
        except ImportError:
            raise VocabMoveError(
                'to_transformers needs transformers: pip install "vocabmove[models]".'
            ) from None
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

    def _repr_html_(self) -> str | None:
        return as_html(self)

    @cached_property
    def backend(self) -> Backend:
        """The contents of its files, and the engine that runs them."""
        return Backend(self._spec, self._settings)

    @cached_property
    def markers(self) -> Markers:
        """How it spells its pieces."""
        return markers_of(self._spec)

    @cached_property
    def fixed_ids(self) -> frozenset[int]:
        """The special tokens, added tokens and terms, which are given and not learned."""
        added = (token["id"] for token in self.backend.added_tokens)
        return frozenset([*self.roles.values(), *added, *term_ids(self._spec)])

    def with_tokens(
        self, tokens: Sequence[str], *, merges: Sequence[Pair] = (), scores: Mapping[str, float] | None = None
    ) -> Vocabulary:
        """The same pipeline and special tokens over other tokens."""
        return Vocabulary(*self.backend.with_tokens(tokens, merges, scores))

    def check_id(self, id: object) -> int:
        """The id as a plain int, or an error if it names no token."""
        if isinstance(id, bool) or not isinstance(id, Integral):
            raise VocabMoveError(f"Expected one id, 0 to {len(self) - 1}, not {id!r:.40}. Pass a flat list.")
        if not 0 <= int(id) < len(self):
            raise VocabMoveError(f"The id {id!r} is out of range: this vocabulary has 0 to {len(self) - 1}.")
        return int(id)


class Tokens(list[str]):
    """One text's tokens, with their `ids` and their `vocabulary`."""

    def __init__(self, vocabulary: Vocabulary, ids: list[int]) -> None:
        super().__init__(vocabulary.tokens[id] for id in ids)
        self.vocabulary, self.ids = vocabulary, ids

    def _repr_html_(self) -> str | None:
        return as_html(self)


@collector_paused()
def load(
    source: VocabularySource,
    *,
    revision: str | None = None,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: PathLike | None = None,
) -> Vocabulary:
    """Read a vocabulary from a hub name, a folder, a file or a live tokenizer object.

    Args:
        source: A hub name; a folder; a tokenizer.json, vocab.json, vocab.txt, SentencePiece model or tiktoken
            rank file; or an object of tokenizers, transformers, sentencepiece or tiktoken.
        revision: The branch, tag or commit of a hub name.
        pattern: For a tiktoken rank file, the regex that splits text into words.
        special_tokens: For a tiktoken rank file, the id of each special token.
        subfolder: The folder inside a hub model or a folder that holds the files.
        token: The hub access token. By default, the one that `hf auth login` stored.
        cache_dir: Where downloads are kept. By default, the hub's own cache.

    >>> vm.load("distilbert/distilgpt2").tokenize("Moving words")
    ['Moving', 'Ġwords']
    """
    options: dict = {
        "revision": revision,
        "pattern": pattern,
        "special_tokens": special_tokens,
        "subfolder": subfolder,
    }
    if isinstance(source, Vocabulary):
        loading.refuse_unused("a source that is not yet loaded", **options)
        return source
    loaded = loading.read(source, token=token, cache_dir=cache_dir, **options)
    vocabulary = Vocabulary(loaded.spec, loaded.settings)
    vocabulary.encode("")  # a broken file should fail here, not at its first use
    return vocabulary
