"""Extending a vocabulary: merging goes on from where its own reading of a corpus stops."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from itertools import chain, islice

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_count
from vocabmove._support.progress import track
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.editing.specials import Rows, add_specials, check_roles, give_roles, name_rows, rename_slots
from vocabmove.formats.spec import Pair, listed_symbols, scores_of
from vocabmove.formats.term_lists import Terms, read_terms
from vocabmove.formats.terms import add_terms, missing_forms
from vocabmove.learning.counting import count_for
from vocabmove.learning.merging import Words, learn_merges, to_symbols
from vocabmove.learning.rules import rules_of, warn_of_cut_marks
from vocabmove.learning.unigram import log_share

_MARGIN = 0.01  # by which a new Unigram token must beat every other way to spell it


def extend(
    vocabulary: VocabularySource,
    texts: Texts | None = None,
    *,
    add: int | None = None,
    tokens: Terms = (),
    special: Terms | Rows = (),
    roles: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    executor: Executor | None = None,
) -> Vocabulary:
    """The vocabulary with more tokens: those that you name, those learned from texts, or both.

    Every old token keeps its id. Learned tokens come first, then terms, then special tokens.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The strings to learn from, or a mapping of word counts.
        add: How many tokens to learn from the texts.
        tokens: Terms, each to be one token wherever it stands as a whole word: a list, or a file's path.
        special: New special tokens: a list, or a mapping from each to the old tokens or words whose rows
            it starts from.
        roles: The special token for a role, such as {"eos": "<|end_of_turn|>"}. It is added if need be.
        rename: A new name for each reserved slot, such as {"[unused1]": "[DRUG]"}. It keeps its id and row.
        executor: Counts words in parallel, as in `fit`.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.extend(vm.fit(words, merges=3), words, add=2).tokens[-2:]
    ('ew', 'ewest</w>')
    >>> vm.extend(vm.fit(words, scheme="byte-bpe"), tokens=["PD-L1"]).tokenize("low PD-L1")
    ['low', ' PD-L1']
    """
    if (texts is None) != (add is None):
        raise VocabMoveError(
            "To learn tokens, give both texts and add=, their number. To add a list of terms, pass tokens=."
        )
    old, roles = load(vocabulary), {} if roles is None else roles
    check_roles(roles)
    terms = read_terms(tokens, "tokens")
    specials = read_terms(special, "special")
    if add is None and not (terms or specials or roles or rename):
        raise VocabMoveError("There is nothing to add. Give tokens=, special=, or texts with add=.")
    if both := set(terms).intersection(specials):
        raise VocabMoveError(f"{min(both)!r} is in both tokens and special. Choose one.")

    new = rename_slots(old, {} if rename is None else rename)
    if texts is not None and add is not None:
        new = _learn(new, texts, add, executor)
    if terms:
        new = Vocabulary(add_terms(new.backend, terms).spec, new.backend.settings)
    new = add_specials(new, [*specials, *roles.values()])
    new = give_roles(name_rows(new, special if isinstance(special, Mapping) else {}, old), roles, old)

    _report_present(old, terms, specials)
    return new


def _report_present(old: Vocabulary, terms: Sequence[str], specials: Sequence[str]) -> None:
    forms = missing_forms(old.backend, terms)
    whole = [term.text for term in forms if not (term.spaced or term.bare)]
    half = [term.text for term in forms if old.markers.space and term.spaced != term.bare]
    findings = {
        "Already one token, so not added again": [*whole, *(name for name in specials if name in old.ids)],
        "Already one token either after a space or with none, so only the other form is added": half,
    }
    if any(findings.values()):
        _warn(" ".join(f"{what}: {_some(found)}." for what, found in findings.items() if found), depth=1)


def _warn(message: str, depth: int = 0) -> None:
    warnings.warn(message, VocabMoveWarning, stacklevel=3 + depth)


def _some(items: Sequence[str], most: int = 20) -> str:
    return ", ".join(map(repr, items[:most])) + f" and {len(items) - most:,} more" * (len(items) > most)


def _learn(old: Vocabulary, texts: Texts, add: int, executor: Executor | None) -> Vocabulary:
    require_count("add", add)
    if old.scheme == "word":
        raise VocabMoveError(
            "A word vocabulary has no pieces to merge. Use fit or from_tokens for a longer list."
        )
    counts = count_for(old.backend, texts, executor)
    letters = dict(_missing_letters(old, counts).most_common(add))
    total = sum(len(word) * count for word, count in counts.items())
    base = _with_more(old, letters, [], total) if letters else old
    warn_of_cut_marks(counts, old.markers, stacklevel=4)
    joins = rules_of(old.backend).joiner(old.markers)
    fixed = {*(old.tokens[id] for id in old.fixed_ids), *listed_symbols(old.backend.spec)}

    def join(left: str, right: str) -> str | None:
        token = joins(left, right)
        is_fixed = left in fixed or right in fixed
        # Making an old token again could set off old merges, and the reading would no longer be this one.
        return None if is_fixed or token in base.ids else token

    words = _read(base, counts)
    slots = add - len(letters)
    merges = list(track(islice(learn_merges(words, join), slots), "Merging", total=slots, unit="merge"))
    learned = {merge.token: merge.count for merge in merges}
    new = _with_more(base, learned, [(m.left, m.right) for m in merges], int(words.lengths @ words.counts))
    if len(new) < len(old) + add:
        message = (
            f"The corpus ran out of things to learn after {len(new) - len(old):,} of {add:,} new tokens."
        )
        _warn(f"{message} More text would fill the rest.", depth=1)
    return new


def _missing_letters(vocabulary: Vocabulary, counts: Mapping[str, int]) -> Counter[str]:
    """Letters that the corpus repeats and the vocabulary lacks. No merge can reach across one."""
    words = to_symbols(counts, end=vocabulary.markers.end, inner=vocabulary.markers.inner)
    uses = np.bincount(words.symbols, np.repeat(words.counts, words.lengths), len(words.names))
    seen = zip(words.names, uses.astype(int).tolist(), strict=True)
    return Counter({letter: count for letter, count in seen if count > 1 and letter not in vocabulary.ids})


def _read(vocabulary: Vocabulary, counts: Mapping[str, int]) -> Words:
    readings = vocabulary.backend.engine.segment(list(counts))
    return Words(
        symbols=np.fromiter(chain.from_iterable(readings), np.int32),
        lengths=np.fromiter(map(len, readings), np.int64),
        counts=np.fromiter(counts.values(), np.int64),
        names=list(vocabulary.tokens),
    )


def _with_more(old: Vocabulary, counts: Mapping[str, int], merges: Sequence[Pair], total: int) -> Vocabulary:
    scores = scores_of(old.backend.spec) if old.scheme == "unigram" else {}
    if scores:
        for token in sorted(counts, key=len):  # shortest first, since only shorter tokens compete
            rivals = _best_score(token, scores)
            scores[token] = round(max(log_share(counts[token], total), rivals + _MARGIN), 6)
    # Published WordPiece files list no merges, and a partial list would mislead.
    merges = [*old.merges, *merges] if old.merges or old.scheme != "wordpiece" else []
    return old.with_tokens([*old.tokens, *counts], merges=merges, scores=scores)


def _best_score(text: str, scores: Mapping[str, float]) -> float:
    best = [0.0]
    for stop in range(1, len(text) + 1):
        best.append(max(best[start] + scores.get(text[start:stop], -np.inf) for start in range(stop)))
    return best[-1]
