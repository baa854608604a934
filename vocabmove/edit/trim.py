"""Trimming a vocabulary: dropping the tokens that a corpus needs least."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_count
from vocabmove._support.memory import collector_paused
from vocabmove._support.scripts import scripts_named
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.corpus.term_lists import Terms, read_terms
from vocabmove.edit.mixtures import Corpora, Weights, weigh
from vocabmove.edit.ranking import Corpus, Needs, Ranking
from vocabmove.edit.repeats import count_with_repeats
from vocabmove.tokenizer.drop import Dropped, Unwanted, reserved_advice, warn_of_reserved, without_tokens
from vocabmove.tokenizer.spec import listed_symbols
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

    The tokens that the texts use come first. Spare rows go to those that more such text is likeliest to use.
    A text whose tokens all survive is cut exactly as before.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The strings whose tokens matter, a mapping of word counts, or a mapping of names to corpora.
        size: How many rows to keep. By default, as many as the texts use.
        scripts: The alphabets to keep. With "all", any text that could be encoded still can. "seen" keeps
            those that the texts are written in, and a list such as ["Latin", "Greek"] those that it names.
        keep: Tokens that must stay, or words that must be cut as before: a list, or a file's path.
        drop: Tokens that must go, or words whose tokens must: a list, a file's path, or a compiled regex.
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
    trimmer = Trimmer(
        load(vocabulary), weigh(texts, weights), scripts, keep, drop, executor, has_size=size is not None
    )
    ranking = trimmer.rank()
    new = trimmer.cut(ranking, ranking.used if size is None else size)
    warn_of_reserved(set(trimmer.given).intersection(new.tokens), len(new))
    return new


class Trimmer:
    """The checked arguments of `trim`, with the corpora counted."""

    def __init__(
        self,
        old: Vocabulary,
        mixture: Sequence[tuple[Texts, float]],
        scripts: str | Iterable[str],
        keep: Terms,
        drop: Unwanted,
        executor: Executor | None,
        *,
        has_size: bool,
    ) -> None:
        self._has_size = has_size  # without one every used token stays, so their order does not matter
        self.old, self.scripts = old, _read_scripts(scripts)
        kept, dropped = (
            _kept_ids(old, read_terms(keep, "keep")),
            _dropped_ids(old, Dropped(drop, old.backend)),
        )
        corpora = [
            Corpus(*count_with_repeats(old, part, executor, needs_repeats=has_size), weight)
            for part, weight in mixture
        ]
        with collector_paused():
            self.needs = Needs(old, corpora, self.scripts)

        built = self.needs.built_from(dropped) if dropped else set()
        if lost := sorted(built - old.fixed_ids):
            _warn(
                "BPE builds other tokens from those in drop, so they go too", [old.tokens[id] for id in lost]
            )
        self.kept, self.dropped = kept, dropped.union(lost)
        if clash := sorted(self.dropped.intersection(kept)):
            raise VocabMoveError(
                f"keep needs the token {old.tokens[clash[0]]!r} for {kept[clash[0]]!r}, and drop removes it."
            )
        given = [*(old.tokens[id] for id in old.fixed_ids), *listed_symbols(old.backend.spec)]
        self.given = [token for token in given if old.ids[token] not in self.dropped]

    @collector_paused()
    def rank(self) -> Ranking:
        return self.needs.rank(self.kept, self.dropped, with_spare=self._has_size)

    def require_size(self, ranking: Ranking, size: int) -> None:
        if ranking.least <= size <= len(ranking.ids):
            return
        markers, advice = self.old.markers, ""
        if size < ranking.least:
            has_letters = not (markers.byte_level or markers.byte_fallback or markers.whole_words)
            advice = ' scripts="seen" lets other alphabets go.' * (has_letters and self.scripts == "all")
            advice += reserved_advice(self.given)
        raise VocabMoveError(
            f"size={size:,} is out of range. The vocabulary has {len(ranking.ids):,} rows"
            f"{' after drop' * bool(self.dropped)}, and its alphabet, special tokens and kept tokens need "
            f"{ranking.least:,} of them.{advice}"
        )

    @collector_paused()
    def cut(self, ranking: Ranking, size: int) -> Vocabulary:
        self.require_size(ranking, size)
        if not size:
            raise VocabMoveError(
                "No token would be left. Give a size of 1 or more, or texts that use the tokens."
            )
        gone = {self.old.tokens[id] for id in (*ranking.ids[size:].tolist(), *self.dropped)}
        # Fewer tokens could seem to show other rules.
        new = with_rules(without_tokens(self.old.backend, gone), rules_of(self.old.backend))
        return Vocabulary(new.spec, new.settings)


def _read_scripts(scripts: str | Iterable[str]) -> str | set[str]:
    if isinstance(scripts, str) and scripts in {"all", "seen"}:
        return scripts
    names = [scripts] if isinstance(scripts, str) else scripts
    if not isinstance(names, Iterable) or not (names := list(names)):
        raise VocabMoveError(f'scripts must be "all", "seen" or a list such as ["Latin"], not {scripts!r}.')
    return {script for name in names for script in scripts_named(name)}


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
    if unknown:
        _warn("keep names words that the vocabulary cannot spell, and that only extend can add", unknown, 1)
    return kept


def _dropped_ids(old: Vocabulary, dropped: Dropped) -> set[int]:
    ids = {id for id, token in enumerate(old.tokens) if token in dropped} if dropped else set()
    named = {name for id in ids for name in (old.tokens[id], dropped.name_of(old.tokens[id]))}
    if idle := [name for name in dropped.names if name not in named]:
        _warn("drop names words that are not tokens, and their pieces stay", idle, 1)
    elif dropped and not ids:
        _warn("drop matches no token that can go", [rule.pattern for rule in dropped.patterns], 1)
    return ids


def _warn(finding: str, items: Sequence[str], depth: int = 0) -> None:
    more = f" and {len(items) - 10:,} more" * (len(items) > 10)
    warnings.warn(
        f"{finding}: {', '.join(map(repr, items[:10]))}{more}.", VocabMoveWarning, stacklevel=4 + depth
    )
