"""What every scheme shares: the counted words, the alphabet, and which tokens may be learned."""

import re
import string
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress, islice, tee
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.progress import track
from vocabmove.core.pieces import BYTE_NAMES, FALLBACK_NAMES, Markers
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.pipelines import BLANKS, any_of
from vocabmove.tokenizer.spec import Pair, listed_symbols, markers_of, scheme_of, tokens_of
from vocabmove.tokenizer.terms import other_added_tokens
from vocabmove.tokenizer.trie import trie_of
from vocabmove.trainers.bpe import Merge, Words, to_symbols
from vocabmove.trainers.drop_list import DropList, reserved_advice
from vocabmove.trainers.joined import BREAK, SEPARATOR, Rewrite
from vocabmove.trainers.rules import Rules, kind_of, text_of
from vocabmove.trainers.word_counts import WordCounts


@dataclass
class Trainer:
    """A corpus, counted for a template: the vocabulary whose pipeline and special tokens a fit takes."""

    template: Backend
    corpus: WordCounts
    fixed: Collection[str]  # the template's special and added tokens
    rules: Rules
    dropped: DropList
    character_coverage: float = 1.0
    _merges: dict[tuple[Any, ...], Iterator[Merge]] = field(default_factory=dict)

    @cached_property
    def has_blank_pipeline(self) -> bool:
        """Whether words are split as one of our own schemes splits them, unlike a published model's."""
        spec = self.template.spec
        return spec["pre_tokenizer"] == BLANKS.get(scheme_of(spec), {}).get("pre_tokenizer")

    @cached_property
    def markers(self) -> Markers:
        return markers_of(self.template.spec)

    @cached_property
    def given(self) -> set[str]:
        """The tokens that are taken from the template, and never learned."""
        parts = (part for pair in self.given_merges for part in pair)
        return {*self.fixed, *listed_symbols(self.template.spec), *parts}

    @cached_property
    def given_merges(self) -> list[Pair]:
        """The template's merges that lead to its runs of spaces. They go before all learned ones."""
        if not self._runs or self.template.model_type != "BPE":
            return []
        made = {(left, right): self.markers.glue(left, right) for left, right in self.template.merges}
        wanted = set(self._runs)
        while parts := {part for pair, token in made.items() if token in wanted for part in pair} - wanted:
            wanted |= parts
        return [pair for pair, token in made.items() if token in wanted]

    @cached_property
    def parts(self) -> WordCounts:
        """The words to learn from, without what the given tokens read, and cut where no token crosses."""
        markers, rules = self.markers, self.rules
        cuts: list[Rewrite] = [self.dropped.cut] if self._has_dropped_words else []
        if symbols := listed_symbols(self.template.spec):
            cuts.append(partial(re.sub, f"(?<![^{SEPARATOR}])(?:{trie_of(symbols)})(?={SEPARATOR})", ""))
        if self._runs:
            cuts.append(partial(re.sub, any_of(self._runs), BREAK))
        if self._spaces_merge_last:
            cuts.append(partial(re.sub, f"▁(?=▁[^▁{SEPARATOR}])", "▁" + BREAK))
        if markers.space == "▁" and (rules.split_digits or rules.split_by_unicode_script):
            cuts.append(
                self.corpus.forbidden_pairs(
                    lambda two: two != "▁▁" and not rules.allow(text_of(two, markers)), kind_of
                )
            )
        return self.corpus.cut(cuts) if cuts else self.corpus

    @cached_property
    def counts(self) -> dict[str, int]:
        return self.parts.as_dict()

    @cached_property
    def words(self) -> Words:
        is_stream = scheme_of(self.template.spec) == "stream-bpe"  # its ties go by the order of the words
        return to_symbols(
            self.counts if is_stream else self.parts, end=self.markers.end, inner=self.markers.inner
        )

    @cached_property
    def alphabet(self) -> list[str]:
        """The one-symbol tokens from which all others are built."""
        if self.markers.whole_words:
            return []
        if self.markers.byte_level:
            symbols = self.markers.every_position(BYTE_NAMES)
        elif self.has_blank_pipeline:
            symbols = self.words.names
        else:
            # One letter at an unseen position would turn a whole word into WordPiece's unknown token.
            plain = to_symbols(self.parts)
            uses = np.bincount(plain.symbols[np.repeat(plain.lengths > 1, plain.lengths)])
            letters = set(compress(plain.names, uses))
            if self.rules.split_digits:  # a model that counts by single digits needs all ten
                letters.update(set(string.digits).intersection(tokens_of(self.template.spec)))
            symbols = sorted({*self.words.names, *self.markers.every_position(letters)})
        if self._has_dropped_words and not self.markers.byte_level:  # they can still be spelled
            whole = to_symbols(self.corpus, end=self.markers.end, inner=self.markers.inner)
            symbols = sorted({*symbols, *whole.names})
        symbols = [*FALLBACK_NAMES, *symbols] if self.markers.byte_fallback else symbols
        return [symbol for symbol in symbols if symbol not in self.given and not self._is_left_out(symbol)]

    @property
    def base_size(self) -> int:
        return len(self.given) + len(self.alphabet)

    def slots(self, size: int) -> int:
        """The tokens that are left to learn in a vocabulary of this size."""
        if size < self.base_size:
            raise VocabMoveError(
                f"size={size} is too small: the alphabet ({len(self.alphabet):,}) and the special tokens "
                f"({len(self.given):,}) alone need {self.base_size:,} tokens.{reserved_advice(self.given)}"
            )
        return size - self.base_size

    def all_tokens(self, learned: Sequence[str]) -> list[str]:
        """Special tokens stay first or last, as they were: RoBERTa and T5 count on their ids."""
        old = tokens_of(self.template.spec)
        ordinary = (id for id in reversed(range(len(old))) if old[id] not in self.fixed)
        cut = next(ordinary, -1 if self.markers.whole_words else len(old)) + 1
        head, tail = ([token for token in part if token in self.given] for part in (old[:cut], old[cut:]))
        return list(dict.fromkeys([*head, *self.alphabet, *learned, *tail]))

    def all_merges(self, learned: Sequence[Pair]) -> list[Pair]:
        if self._spaces_merge_last:
            learned = sorted(learned, key=lambda pair: not "".join(pair).strip("▁"))
        return [*self.given_merges, *learned]

    def may_learn(self, token: str) -> bool:
        if token in self.given or (self.dropped and token in self.dropped):
            return False
        return not self._has_rules or self.rules.allow(text_of(token, self.markers))

    def join(self, left: str, right: str) -> str | None:
        """The token that two tokens merge into, or None if they may not merge."""
        token = self.markers.join(left, right)
        if token is None or left in self._missing or right in self._missing:
            return None
        return token if self.may_learn(token) else None

    def merges(self, learn: Callable[..., Iterator[Merge]], limit: int | None, **rule: Any) -> list[Merge]:
        """The first `limit` merges. They are kept, so that a fit of another size can use them too."""
        key = (learn, *rule.items())
        if key not in self._merges:
            self._merges[key] = learn(self.words, self.join, **rule)
        self._merges[key], replay = tee(self._merges[key])
        return list(track(islice(replay, limit), "Merging", total=limit, unit="merge"))

    @cached_property
    def _runs(self) -> list[str]:
        """Added tokens such as Gemma's `▁▁`. No text spells them so, and only the model reaches them."""
        space = self.markers.space.strip()
        added = (token for token in other_added_tokens(self.template.spec) if not token["special"])
        return [token["content"] for token in added if space and token["content"].count(space) > 1]

    @cached_property
    def _spaces_merge_last(self) -> bool:
        """Llama 2 and Mistral merge spaces after all else, so a word keeps the last space of a run."""
        if self.markers.space != "▁" or self._runs:
            return False
        after_space = [right for left, right in self.template.merges if left == "▁"]
        return "▁" in after_space and not "".join(after_space[after_space.index("▁") :]).strip("▁")

    @property
    def _has_dropped_words(self) -> bool:
        return bool(self.dropped.names and self.dropped.words) and not self.markers.whole_words

    @cached_property
    def _has_rules(self) -> bool:
        return self.rules != Rules()

    @cached_property
    def _missing(self) -> set[str]:
        """The corpus's symbols that get no token."""
        return set(filter(self._is_left_out, self.words.names)) if self.dropped or self._rare else set()

    def _is_left_out(self, symbol: str) -> bool:
        return symbol in self._rare or bool(self.dropped and symbol in self.dropped)

    @cached_property
    def _rare(self) -> set[str]:
        """The rarest characters, at every position, that the coverage can do without."""
        if self.character_coverage == 1:
            return set()
        words = to_symbols(self.parts)
        uses = np.bincount(words.symbols, np.repeat(words.counts, words.lengths), len(words.names))
        order = np.argsort(-uses, kind="stable")
        covered_before = np.cumsum(uses[order]) - uses[order]
        rare = {words.names[at] for at in order[covered_before >= self.character_coverage * uses.sum()]}
        return set(self.markers.every_position(rare - {self.markers.space}))
