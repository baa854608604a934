"""Ranking a vocabulary's tokens by how much a corpus needs them. A trim of any size is a head of the list."""

from __future__ import annotations

import heapq
import string
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from vocabmove._support.scripts import COMMON, INHERITED, is_written_in, script_of
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.forecast import Words, forecast
from vocabmove.tokenizer.spec import RESERVED, listed_symbols
from vocabmove.trainers.bpe import replay_merges, to_symbols
from vocabmove.trainers.token_counts import count_ids

_SEEN = 0.001  # a script with a smaller share of a corpus's letters is only quoted there
_ORDINARY = 1e-4  # a letter with this share of a corpus's characters stays at any size
_NAME = 0.6  # what a use in a capitalised word counts for
_ROWS_PER_LETTER = 3  # one spare row in so many goes to a letter that the corpus has not used


class Corpus(NamedTuple):
    counts: Mapping[str, int]
    repeats: np.ndarray  # for each token, its uses in a text that had used it already
    weight: float


class Ranking(NamedTuple):
    ids: np.ndarray  # the most needed first, without those that were dropped by name
    least: int  # how many of them must stay
    used: int  # the shortest head that holds those and all that the corpora use


class Needs:
    """What some corpora need of one vocabulary.

    `scripts` is "all", "seen", or the names of the scripts whose alphabets must stay.
    """

    def __init__(
        self, vocabulary: Vocabulary, corpora: Sequence[Corpus], scripts: str | Collection[str]
    ) -> None:
        self.vocabulary, self.scripts = vocabulary, scripts
        self.words = [self._read(corpus.counts) for corpus in corpora]
        # A weight is a corpus's share of the mixture, whatever its length.
        lengths = [words.counts.astype(float) @ list(map(len, words.readings)) for words in self.words]
        self.scales = [
            corpus.weight / max(length, 1) for corpus, length in zip(corpora, lengths, strict=True)
        ]
        useful = map(self._useful_uses, self.words, (corpus.repeats for corpus in corpora))
        self.uses = np.dot(self.scales, list(useful))
        self._essential = self._needed()
        if scripts == "seen" and not (vocabulary.markers.byte_level or vocabulary.markers.byte_fallback):
            rare = self._rare_letters(corpora)
            self._essential.difference_update(rare)
            self.uses[rare] += (
                min(self.scales) / 100
            )  # they count as used, so they go only when rows run short

    def rank(self, kept: Collection[int], dropped: Collection[int], *, with_spare: bool) -> Ranking:
        """Without `with_spare`, the whole alphabets of the corpora's scripts stay, and no guess is made."""
        essential = self._essential | set(kept)
        letters = [id for id in self._own_letters if id not in essential and not self.uses[id]]
        if not with_spare:
            essential.update(letters)
        spare = self._spare_order(essential, letters) if with_spare else np.arange(len(self.vocabulary))
        order, uses = self._drop_order(essential - set(dropped), set(dropped), spare)
        stays = np.ones(len(self.vocabulary), bool)
        stays[[*order, *dropped]] = False
        least = int(stays.sum())
        ids = np.concatenate([np.flatnonzero(stays), np.array(order[::-1], np.int64)])
        return Ranking(ids, least, least + int(np.count_nonzero(uses[order])))

    def built_from(self, ids: Collection[int]) -> set[int]:
        """The other tokens that BPE can reach only through these."""
        found = set(ids)
        while more := {id for id, pair in self._halves.items() if not found.isdisjoint(pair)} - found:
            found |= more
        return found - set(ids)

    def _drop_order(
        self, essential: set[int], dropped: set[int], spare: np.ndarray
    ) -> tuple[list[int], np.ndarray]:
        """The least used go first. In BPE a token goes only once nothing is built from it, and its uses
        then pass to its two halves."""
        place = np.empty(len(spare), np.int64)
        place[spare] = np.arange(len(spare))
        stay = essential | dropped
        if not self._halves:
            return [id for id in np.lexsort((-place, self.uses)).tolist() if id not in stay], self.uses
        uses, places = self.uses.tolist(), place.tolist()
        for id in sorted(dropped, key=lambda id: -len(self.vocabulary.tokens[id])):
            for half in self._halves.get(id, ()):
                uses[half] += uses[id]
        dependants = Counter(half for id, pair in self._halves.items() if id not in dropped for half in pair)
        leaves = [
            (uses[id], -places[id], id) for id in range(len(uses)) if not dependants[id] and id not in stay
        ]
        heapq.heapify(leaves)
        order = []
        while leaves:
            order.append(id := heapq.heappop(leaves)[-1])
            for half in self._halves.get(id, ()):
                uses[half] += uses[id]
                dependants[half] -= 1
                if not dependants[half] and half not in stay:
                    heapq.heappush(leaves, (uses[half], -places[half], half))
        return order, np.array(uses)

    def _spare_order(self, essential: set[int], letters: Sequence[int]) -> np.ndarray:
        """All ids, in the order that decides between tokens that are used equally often."""
        vocabulary, texts = self.vocabulary, self._texts
        foreign = {letter for letter in set("".join(texts)) if script_of(letter) not in self._own_scripts}
        ids = np.flatnonzero([bool(text) and foreign.isdisjoint(text) for text in texts] | (self.uses > 0))
        chance = np.zeros(len(texts))
        if vocabulary.markers.whole_words:
            chance[ids] = 1  # a word list is usually in order of frequency
        elif len(ids):
            candidates = [texts[id] or " " for id in ids]
            for words, scale in zip(self.words, self.scales, strict=True):
                chance[ids] += scale * forecast(candidates, ids, words, len(texts))
        chance[self._reserved] = -1
        order = np.argsort(-chance, kind="stable")

        is_spare = self.uses == 0
        is_spare[list(essential)] = False
        place = np.empty(len(order))
        place[order] = np.cumsum(is_spare[order])
        likeliest = sorted(letters, key=place.__getitem__)
        turns = (_ROWS_PER_LETTER - 1) * np.arange(1, len(likeliest) + 1)
        place[likeliest] = np.minimum(place[likeliest], turns)
        return order[np.argsort(place[order], kind="stable")]

    def _read(self, counts: Mapping[str, int]) -> Words:
        vocabulary, markers = self.vocabulary, self.vocabulary.markers
        if markers.whole_words:  # a plain word list has no unknown token to give
            readings = [[vocabulary.ids[word]] if word in vocabulary.ids else [] for word in counts]
        else:
            readings = vocabulary.backend.engine.segment(list(counts))
        lead = "" if markers.space else " "
        texts = [lead + markers.to_bytes(word).decode(errors="replace") for word in counts]
        return Words(texts, np.fromiter(counts.values(), np.int64, len(counts)), readings)

    def _useful_uses(self, words: Words, repeats: np.ndarray) -> np.ndarray:
        """Each token's uses. One counts for less where it is less likely to recur, in a name or as a repeat
        within one text, and beside a rarer token, without which the word changes anyway."""
        uses = count_ids(words.readings, len(self.vocabulary), words.counts)
        if self.vocabulary.markers.whole_words:
            return uses
        ids = np.fromiter(chain.from_iterable(words.readings), np.int64)
        word = np.repeat(np.arange(len(words.texts)), list(map(len, words.readings)))
        rarest = np.full(len(words.texts), uses.max())
        np.minimum.at(rarest, word, uses[ids])
        worth = words.counts * np.where([text.lstrip()[:1].isupper() for text in words.texts], _NAME, 1)
        first_uses = np.maximum(uses - repeats, 1) / np.maximum(uses, 1)
        return np.bincount(ids, worth[word] * np.sqrt(first_uses[ids] * rarest[word] / uses[ids]), len(uses))

    @cached_property
    def _texts(self) -> list[str]:
        """Each token's text, with a space before it if it starts a word."""
        read = self.vocabulary.markers.read
        return [read(token).spaced.decode(errors="replace") for token in self.vocabulary.tokens]

    @cached_property
    def _reserved(self) -> list[int]:
        return [id for id, token in enumerate(self.vocabulary.tokens) if RESERVED.fullmatch(token)]

    @cached_property
    def _characters(self) -> list[dict[str, float]]:
        """How often each corpus has each character."""
        found = []
        for words in self.words:
            codes = np.frombuffer("".join(words.texts).encode("utf-32-le"), np.uint32)
            uses = np.bincount(codes, np.repeat(words.counts, [len(text) for text in words.texts]))
            found.append({chr(code): uses[code] for code in np.flatnonzero(uses)})
        return found

    @cached_property
    def _own_scripts(self) -> set[str]:
        """The scripts that spare rows are spent on."""
        shared = {COMMON, INHERITED}
        if not isinstance(self.scripts, str):
            return {*shared, *self.scripts}
        found = set(shared)
        for characters in self._characters:
            uses: dict[str, float] = {}
            for character, count in characters.items():
                if (script := script_of(character)) not in shared:
                    uses[script] = uses.get(script, 0) + count
            found.update(script for script, count in uses.items() if count >= _SEEN * sum(uses.values()))
        return found

    def _is_own(self, character: str) -> bool:
        return is_written_in(character, self._own_scripts)

    @cached_property
    def _own_letters(self) -> list[int]:
        if self.vocabulary.markers.byte_fallback:  # a model knows ASCII letters better than their bytes
            return [
                id for id, token in enumerate(self.vocabulary.tokens) if len(token) == 1 and token.isascii()
            ]
        return [id for id in self._alphabet if all(map(self._is_own, self._texts[id]))]

    @cached_property
    def _alphabet(self) -> list[int]:
        """The tokens that nothing smaller can stand in for."""
        markers, ids = self.vocabulary.markers, self.vocabulary.ids
        if markers.whole_words:
            return []
        if markers.byte_fallback:
            return [id for token, id in ids.items() if markers.is_fallback(token) or token == markers.space]
        # Most tokens have only letters that are known at every position, and need no closer look.
        characters = set("".join(ids))
        safe = {letter for letter in characters if all(s in ids for s in markers.every_position(letter))}
        shortest = len(markers.inner + markers.end) + 1
        doubtful = (token for token in ids if len(token) <= shortest or not safe.issuperset(token))
        return [
            ids[token]
            for token in doubtful
            if (
                len(letters := markers.letters_of(token)) == 1 or not all(letter in ids for letter in letters)
            )
            and not RESERVED.fullmatch(token)
        ]

    def _rare_letters(self, corpora: Sequence[Corpus]) -> list[int]:
        """The needed letters that no corpus has often, at the position that their spelling claims."""
        vocabulary, ordinary = self.vocabulary, {self.vocabulary.markers.space}
        for corpus in corpora:
            words = to_symbols(corpus.counts, end=vocabulary.markers.end, inner=vocabulary.markers.inner)
            uses = np.bincount(words.symbols, np.repeat(words.counts, words.lengths), len(words.names))
            ordinary.update(compress(words.names, uses >= _ORDINARY * uses.sum()))
        letters = self._essential.intersection(self._alphabet) - vocabulary.fixed_ids
        return [id for id in letters if vocabulary.tokens[id] not in ordinary]

    def _needed(self) -> set[int]:
        vocabulary, alphabet = self.vocabulary, self._alphabet
        if self.scripts != "all" and not (vocabulary.markers.byte_level or vocabulary.markers.byte_fallback):
            needed = set(string.printable).union(*self._characters)
            is_named = self.scripts != "seen"
            alphabet = [
                id
                for id in alphabet
                if all(c in needed or (is_named and self._is_own(c)) for c in self._texts[id])
            ]
        symbols = [vocabulary.ids[token] for token in listed_symbols(vocabulary.backend.spec)]
        return {*vocabulary.fixed_ids, *symbols, *alphabet}

    @cached_property
    def _halves(self) -> dict[int, tuple[int, int]]:
        """The one merge that really makes each BPE token. Converted vocabularies list every possible one."""
        vocabulary, ids, glue = self.vocabulary, self.vocabulary.ids, self.vocabulary.markers.glue
        if vocabulary.backend.model_type != "BPE":
            return {}
        ranks = {pair: (rank, glue(*pair)) for rank, pair in enumerate(vocabulary.merges)}
        listed: dict[str, list[tuple[str, str]]] = {}
        for pair, (_, token) in ranks.items():
            listed.setdefault(token, []).append(pair)
        halves = {}
        for token, pairs in listed.items():
            parts = replay_merges(vocabulary.markers.letters_of(token), ranks, until=2) if pairs[1:] else []
            left, right = parts if tuple(parts) in ranks else pairs[0]
            halves[ids[token]] = ids[left], ids[right]
        return halves
