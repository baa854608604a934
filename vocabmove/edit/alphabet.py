"""A vocabulary's alphabet, and which of its letters a trim keeps under `scripts=`."""

import string
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.scripts import COMMON, INHERITED, is_written_in, script_of, scripts_named
from vocabmove.core.pieces import Markers
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.usage import EncodedWords, Usage
from vocabmove.tokenizer.spec import RESERVED
from vocabmove.trainers.bpe import to_symbols

_QUOTED = 0.001  # a script with a smaller share of a corpus's letters is only quoted there
_RARE = 1e-4  # a letter with a smaller share of a corpus's characters may go, if the size is too small


def read_scripts(scripts: str | Iterable[str]) -> str | set[str]:
    """The `scripts` argument as "all", "seen", or a set of Unicode's names."""
    if isinstance(scripts, str) and scripts in {"all", "seen"}:
        return scripts
    names = [scripts] if isinstance(scripts, str) else scripts
    if not isinstance(names, Iterable) or not (names := list(names)):
        raise VocabMoveError(f'scripts must be "all", "seen" or a list such as ["Latin"], not {scripts!r}.')
    return {script for name in names for script in scripts_named(name)}


def count_letters(counts: Mapping[str, int], markers: Markers) -> dict[str, int]:
    """How often these words have each letter, spelled with the marker of its position."""
    words = to_symbols(counts, end=markers.end, inner=markers.inner)
    uses = np.bincount(words.symbols, np.repeat(words.counts, words.lengths), len(words.names))
    return dict(zip(words.names, uses.astype(int).tolist(), strict=True))


class Alphabet:
    """The letters of a vocabulary, by id: the tokens that nothing smaller can stand in for."""

    def __init__(self, vocabulary: Vocabulary, corpora: Sequence[Usage], scripts: str | set[str]) -> None:
        self._vocabulary, self._corpora, self._chosen = vocabulary, corpora, scripts
        self._markers = vocabulary.markers
        self._has_bytes = self._markers.byte_level or self._markers.byte_fallback

    def required(self) -> list[int]:
        """The letters that `scripts` keeps. All 256 bytes stay, so that any text can still be spelled."""
        if self._chosen == "all" or self._has_bytes:
            return self._letters
        seen, is_listed = set(string.printable).union(*self._characters), self._chosen != "seen"
        return [
            id
            for id in self._letters
            if all(c in seen or (is_listed and is_written_in(c, self.scripts)) for c in self.texts[id])
        ]

    def rare(self, among: Collection[int]) -> list[int]:
        """Under "seen", the letters among these that no corpus has often, at their own position."""
        if self._chosen != "seen" or self._has_bytes:
            return []
        common = {self._markers.space}
        for corpus in self._corpora:
            uses = count_letters(corpus.counts, self._markers)
            least = _RARE * sum(uses.values())
            common.update(letter for letter, count in uses.items() if count >= least)
        return [id for id in self._letters if id in among and self._vocabulary.tokens[id] not in common]

    def in_scripts(self) -> list[int]:
        """The letters that are written in the kept scripts."""
        if self._markers.byte_fallback:  # a model knows ASCII letters better than their bytes
            tokens = self._vocabulary.tokens
            return [id for id, token in enumerate(tokens) if len(token) == 1 and token.isascii()]
        return [id for id in self._letters if all(is_written_in(c, self.scripts) for c in self.texts[id])]

    @cached_property
    def scripts(self) -> set[str]:
        """The scripts that were listed, or else those that the corpora are written in."""
        shared = {COMMON, INHERITED}
        if not isinstance(self._chosen, str):
            return shared | self._chosen
        found = set(shared)
        for characters in self._characters:
            uses: Counter[str] = Counter()
            for character, count in characters.items():
                if (script := script_of(character)) not in shared:
                    uses[script] += count
            found.update(script for script, count in uses.items() if count >= _QUOTED * uses.total())
        return found

    @cached_property
    def texts(self) -> list[str]:
        """Each token's text, with a space before it if it starts a word."""
        read = self._markers.read
        return [read(token).spaced.decode(errors="replace") for token in self._vocabulary.tokens]

    @cached_property
    def _characters(self) -> list[dict[str, int]]:
        return [_count_characters(corpus.words) for corpus in self._corpora]

    @cached_property
    def _letters(self) -> list[int]:
        markers, ids = self._markers, self._vocabulary.ids
        if markers.whole_words:
            return []
        if markers.byte_fallback:
            return [id for token, id in ids.items() if markers.is_fallback(token) or token == markers.space]

        def is_letter(token: str) -> bool:
            letters = markers.letters_of(token)
            return len(letters) == 1 or not all(letter in ids for letter in letters)

        # Most tokens have only letters that are known at every position, and need no closer look.
        safe = {c for c in set("".join(ids)) if all(spelled in ids for spelled in markers.every_position(c))}
        shortest = len(markers.inner + markers.end) + 1
        doubtful = (token for token in ids if len(token) <= shortest or not safe.issuperset(token))
        return [ids[token] for token in doubtful if is_letter(token) and not RESERVED.fullmatch(token)]


def _count_characters(words: EncodedWords) -> dict[str, int]:
    codes = np.frombuffer("".join(words.texts).encode("utf-32-le"), np.uint32)
    uses = np.bincount(codes, np.repeat(words.counts, [len(text) for text in words.texts]))
    return {chr(code): int(uses[code]) for code in np.flatnonzero(uses)}
