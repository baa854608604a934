"""Trimming a vocabulary: dropping the tokens that a corpus needs least."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.memory import collector_paused
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.corpus.term_lists import Terms
from vocabmove.edit.alphabet import Alphabet, read_scripts
from vocabmove.edit.dropped_tokens import dropped_ids, leftover_pieces, warn_of_idle
from vocabmove.edit.messages import naming, warn_all
from vocabmove.edit.mixtures import Corpora, Weights, weigh
from vocabmove.edit.prompts import ids_in, possible_prompts, prompts_of
from vocabmove.edit.trim_order import drop_order, halves_of, likeliest_first
from vocabmove.edit.usage import count_usage
from vocabmove.tokenizer.drop import mark_drops, without_tokens
from vocabmove.tokenizer.spec import listed_symbols
from vocabmove.trainers.drop_list import DropList, Unwanted, read_list, reserved_advice, warn_of_reserved
from vocabmove.trainers.rules import rules_of, with_rules


def trim(
    vocabulary: VocabularySource,
    texts: Corpora,
    *,
    size: int | None = None,
    scripts: str | Iterable[str] = "all",
    keep: Terms = (),
    drop: Unwanted = (),
    weights: Weights | None = None,
    executor: Executor | None = None,
) -> Vocabulary:
    """The vocabulary cut to the tokens that the texts need most, in their old order.

    The tokens that the texts use come first. Any room that is left goes to those that more such text is
    likeliest to use. A text whose tokens all survive is tokenized exactly as before, and so are the
    model's chat templates and stored prompts.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The strings whose tokens matter, a mapping of word counts, or a mapping of names to corpora.
        size: How many tokens to keep. By default, as many as the texts use.
        scripts: The alphabets to keep. With "all", any text that could be encoded still can. "seen" keeps
            those that the texts are written in, and a list such as ["Latin", "Greek"] those that it names.
        keep: Tokens that must stay, or words that must be tokenized as before: a list, or a file's path.
        drop: Tokens that must go, or words whose tokens must: a list, a file's path, or a compiled regex.
            Their pieces go too, unless another word or token needs them.
        weights: Each corpus's share, whatever its length, such as {"news": 3, "chat": 1}.
        executor: Counts words in parallel, as in `fit`.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.trim(vm.fit(words), ["low low"], size=14).tokenize("low")
    ['low</w>']
    >>> vm.trim(vm.fit(words), ["low low"], keep=["newest"]).tokenize("newest widest")
    ['newest</w>', 'w', 'i', 'd', 'est</w>']
    """
    if size is not None:
        require_count("size", size)
    old = load(vocabulary)
    ranking = rank_tokens(
        old, weigh(texts, weights), scripts, keep, drop, executor, has_size=size is not None
    )
    size = ranking.used if size is None else size
    ranking.require_size(size)
    if not size:
        raise VocabMoveError(
            "No token would be left. Give a size of 1 or more, or texts that use the tokens."
        )
    with collector_paused():
        gone = [old.tokens[id] for id in np.delete(np.arange(len(old)), ranking.ids[:size]).tolist()]
        # The rules are inferred from the tokens, and fewer tokens could seem to show others.
        trimmed = with_rules(without_tokens(old.backend, gone), rules_of(old.backend))
    if ranking.has_drops:
        trimmed = mark_drops(trimmed)
    new = Vocabulary(trimmed.spec, trimmed.settings)
    warn_of_reserved([new.tokens[id] for id in _given_ids(new)], len(new))
    return new


class Ranking(NamedTuple):
    """A vocabulary's tokens, the most needed first. A trim of any size is a head of this list."""

    ids: np.ndarray  # without those that `drop` names
    least: int  # how many of them must stay
    used: int  # the shortest head that holds those and all that the corpora use
    advice: str  # how `least` could be lowered
    has_drops: bool

    def require_size(self, size: int) -> None:
        if not self.least <= size <= len(self.ids):
            raise VocabMoveError(
                f"size={size:,} is out of range. The vocabulary has {len(self.ids):,} tokens"
                f"{' after drop' * self.has_drops}, and its alphabet, special tokens, prompts and "
                f"kept tokens need {self.least:,} of them.{self.advice if size < self.least else ''}"
            )


def rank_tokens(
    old: Vocabulary,
    mixture: Sequence[tuple[Texts, float]],
    scripts: str | Iterable[str],
    keep: Terms,
    drop: Unwanted,
    executor: Executor | None,
    *,
    has_size: bool,
) -> Ranking:
    """Count the corpora and rank the tokens, under the arguments of `trim`.

    Without a size, every used token stays and no other does, so neither repeats nor a forecast are needed.
    """
    chosen = read_scripts(scripts)
    with collector_paused():
        halves = halves_of(old)
    kept = _kept_ids(old, read_list(keep, "keep"))
    unwanted, in_prompts = DropList(drop, old.backend), ids_in(old, prompts_of(old))
    dropped = dropped_ids(old, unwanted, halves, in_prompts)
    if clash := sorted(dropped.intersection(kept)):
        raise VocabMoveError(
            f"keep needs the token {old.tokens[clash[0]]!r} for {kept[clash[0]]!r}, and drop removes it. "
            "Take it out of one of them."
        )
    corpora = [
        count_usage(old, texts, weight, executor, with_repeats=has_size, drop=unwanted)
        for texts, weight in mixture
    ]

    with collector_paused():
        scales = [corpus.scale for corpus in corpora]
        uses = np.dot(scales, [corpus.uses for corpus in corpora])
        alphabet, given = Alphabet(old, corpora, chosen), _given_ids(old)
        required = given.union(alphabet.required())
        rare = alphabet.rare(required - old.fixed_ids)
        uses[rare] += min(scales) / 100  # they count as used, so they go only when the size is too small
        required = required.difference(rare).union(kept, in_prompts)
        dropped |= leftover_pieces(old, unwanted, dropped, corpora, required)
        warn_of_idle(old, unwanted, dropped)
        required |= ids_in(old, possible_prompts(old)) - dropped
        if has_size:
            ties = likeliest_first(old, corpora, alphabet, uses, required)
        else:
            ties = np.arange(len(old))
            required.update(id for id in alphabet.in_scripts() if not uses[id])
        order, used = drop_order(old, halves, uses, ties, required, dropped)

    staying = np.delete(np.arange(len(old)), np.array([*order, *dropped], np.int64))
    has_letters = not (old.markers.byte_level or old.markers.byte_fallback or old.markers.whole_words)
    advice = ' scripts="seen" lets other alphabets go.' if has_letters and chosen == "all" else ""
    advice += reserved_advice(old.tokens[id] for id in given - dropped)
    ids = np.concatenate([staying, np.array(order[::-1], np.int64)])
    return Ranking(ids, len(staying), len(staying) + used, advice, bool(dropped))


def _given_ids(vocabulary: Vocabulary) -> set[int]:
    """The special and added tokens, and SentencePiece's user-defined symbols."""
    symbols = listed_symbols(vocabulary.backend.spec)
    return {*vocabulary.fixed_ids, *(vocabulary.ids[token] for token in symbols)}


def _kept_ids(old: Vocabulary, names: Sequence[str]) -> dict[int, str]:
    """The tokens that each name spells or is cut into, at a text's start and after a space."""
    kept = {old.ids[name]: name for name in names if name in old.ids}
    if old.markers.whole_words:
        words = [name for name in names if name not in old.ids]
    else:  # a spelling with a marker is no word, but a byte-level `é` may be either
        markers = [marker for marker in (old.markers.space, old.markers.inner, old.markers.end) if marker]
        words = [name for name in names if name not in old.ids or not any(mark in name for mark in markers)]
    unknown = []
    for word in words:
        try:
            ids = [*old.encode(word), *old.encode(f" {word}")]
        except VocabMoveError:  # a plain word list has no unknown token
            ids = []
        kept.update(dict.fromkeys(ids, word))
        if word not in old.ids and (not ids or old.roles.get("unk") in ids):
            unknown.append(word)
    what = "keep names words that the vocabulary cannot spell, and that only extend can add"
    warn_all(naming(what, unknown), stacklevel=4)
    return kept
