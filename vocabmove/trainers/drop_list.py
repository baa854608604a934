"""The `drop=` argument of `fit` and `trim`: which tokens it names, and when to suggest it."""

import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import takewhile

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove.core.pieces import name_bytes
from vocabmove.corpus.term_lists import Terms, read_terms
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.engine import Engine
from vocabmove.tokenizer.settings import NAMED
from vocabmove.tokenizer.spec import RESERVED, allows_phrases, markers_of, tokens_of, unknown_of
from vocabmove.tokenizer.terms import for_counting_without, plain_pipeline
from vocabmove.tokenizer.token_pieces import added_pieces
from vocabmove.tokenizer.trie import trie_of
from vocabmove.trainers.joined import BREAK, SEPARATOR

Unwanted = Terms | re.Pattern[str] | Iterable[str | re.Pattern[str]]

_MOST_RESERVED = 0.1  # of a vocabulary's tokens


def read_list(terms: Terms, name: str) -> list[str]:
    """`read_terms` for an argument that comes with no `column=` or `encoding=`, so no error advises them."""
    try:
        return read_terms(terms, name)
    except VocabMoveError as error:
        cause, *rest = re.split(r"(?<=\.) ", str(error))
        kept = list(takewhile(lambda sentence: not re.search("column=|encoding=", sentence), rest))
        if kept == rest:
            raise
        advice = f"Pass {name} a list, or a UTF-8 text file with one term a line and no heading."
        raise VocabMoveError(" ".join([cause, *kept, advice])) from None


class DropList:
    """The tokens that `drop=` names: by their spelling, as the word that they stand for, or by a regex."""

    def __init__(self, drop: Unwanted, backend: Backend) -> None:
        items = [drop] if isinstance(drop, re.Pattern) else drop
        mixed = items if isinstance(items, list | tuple | set) else []
        self.patterns = [item for item in mixed if isinstance(item, re.Pattern)]
        listed = [item for item in mixed if item not in self.patterns] if self.patterns else drop
        self.names = read_list(listed, "drop")  # type: ignore[arg-type]
        if any(not isinstance(pattern.pattern, str) for pattern in self.patterns):
            raise VocabMoveError("A regex in drop must be compiled from a string, not from bytes.")
        self._backend, self._markers = backend, markers_of(backend.spec)
        self._spellings = set(self.names)
        tokens = tokens_of(backend.spec)
        self._added = {tokens[id]: piece for id, piece in added_pieces(backend.spec).items()}

    def __bool__(self) -> bool:
        return bool(self.names or self.patterns)

    def __contains__(self, token: str) -> bool:
        """A regex passes over the tokens that cannot go. To name one of those is an error."""
        name = self.name_of(token)
        if name is None and not self._matches(token):
            return False
        reason = self._why_needed(token)
        if reason and name is not None:
            raise VocabMoveError(
                f"drop names {name!r}, but the token {token!r} cannot go: {reason}. Leave it out."
            )
        return not reason

    def name_of(self, token: str) -> str | None:
        """The item of the list that names this token."""
        return token if token in self._spellings else self.words.get(self._word(token))

    def is_in(self, text: str) -> bool:
        """Whether one of the listed words stands whole in a normalised text, or between punctuation."""
        return bool(self.words and self._listed.search(text))

    def parts_of(self, word: str) -> list[str]:
        """The pre-tokenizer's words for one of the listed ones."""
        words = self._pipeline.split(self._pipeline.normalise(word))
        return [self._markers.to_bytes(part).decode(errors="replace") for part in words]

    def hidden_from(self, backend: Backend) -> Backend:
        """The files to count with. They pass over each item that is not one word, or that phrases join."""
        if self._markers.whole_words:
            return backend
        is_joined = allows_phrases(backend.spec)
        items = [word for word in self.words if re.search(r"\w", word)]
        several = [word for word in items if is_joined or " " in word or len(self.parts_of(word)) > 1]
        return for_counting_without(backend, several)

    def cut(self, joined: str) -> str:
        """A corpus's words, with a break in place of each listed word, so that no token is learned for it."""
        listed = self._listed
        if not self._markers.byte_level:
            return listed.sub(BREAK, joined)

        def cut_bytes(word: re.Match[str]) -> str:
            parts = listed.split(self._markers.to_bytes(word[0]).decode(errors="surrogateescape"))
            return BREAK.join(name_bytes(part.encode(errors="surrogateescape")) for part in parts)

        spelled, inner = trie_of(name_bytes(word.encode()) for word in self.words), f"[^{SEPARATOR}]"
        return re.sub(f"(?<!{inner}){inner}*?{spelled}{inner}*", cut_bytes, joined)

    def _matches(self, token: str) -> bool:
        return any(
            rule.fullmatch(token) or rule.fullmatch(self._word(token) or token) for rule in self.patterns
        )

    def _word(self, token: str) -> str:
        """The word that the token can stand for. WordPiece's `##ing` stands for none."""
        if token in self._added:
            piece = self._added[token]
        elif (piece := self._markers.read(token)).starts is False and not self._markers.space:
            return ""
        return "" if self._markers.is_fallback(token) else piece.data.decode(errors="surrogateescape")

    @cached_property
    def _listed(self) -> re.Pattern[str]:
        return re.compile(rf"(?<!\w){trie_of(self.words)}(?!\w)")

    @cached_property
    def _pipeline(self) -> Engine:
        return plain_pipeline(self._backend.spec)

    @cached_property
    def words(self) -> dict[str, str]:
        """The items of the list, under their text as the normaliser leaves it."""
        normalise = self._pipeline.normalise
        unmarked = [name for name in self.names if self._markers.read(name).data == name.encode()]
        # Byte-level spellings such as `é` are also letters of real words.
        words = self.names if self._markers.byte_level else unmarked
        found = {self._markers.to_text(normalise(name)).strip(): name for name in words}
        return {word: name for word, name in (found | {name: name for name in words}).items() if word}

    def _why_needed(self, token: str) -> str:
        markers, settings = self._markers, self._backend.settings
        named = [value for key, value in settings.items() if key.endswith("_token")]
        if isinstance(extras := settings.get(NAMED), Mapping):
            named += extras.values()
        if token in named or token == unknown_of(self._backend.spec):
            return "it is a special token with a role"
        if token in self._added and json.dumps(token)[1:-1] in self._templates:
            return "the chat template or the post-processor writes it"
        is_byte = markers.is_fallback(token) or (markers.byte_level and len(markers.letters_of(token)) == 1)
        if token not in self._added and (is_byte or token == markers.space):
            return "nothing else can spell what it stands for"
        return ""

    @cached_property
    def _templates(self) -> str:
        return json.dumps([self._backend.settings.get("chat_template"), self._backend.spec["post_processor"]])


def reserved_advice(given: Iterable[str]) -> str:
    """A sentence on how to free the reserved tokens among these tokens, if there are any."""
    reserved = sorted(filter(RESERVED.fullmatch, given))
    if not reserved:
        return ""
    regex = re.sub(r"\d+", r"\\d+", re.escape(reserved[0]))
    return (
        f' {len(reserved):,} are reserved ones such as {reserved[0]}: drop=re.compile(r"{regex}") frees them.'
    )


def warn_of_reserved(given: Collection[str], size: int) -> None:
    if sum(1 for token in given if RESERVED.fullmatch(token)) > _MOST_RESERVED * size:
        message = f"Of the {size:,} tokens,{reserved_advice(given)}"
        warnings.warn(message, VocabMoveWarning, stacklevel=3)
