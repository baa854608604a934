"""Learning more tokens: BPE training goes on from the way that a vocabulary tokenizes a corpus."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, chain, islice, pairwise

import numpy as np

from vocabmove._support.memory import collector_paused
from vocabmove._support.progress import track
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.alphabet import count_letters
from vocabmove.edit.append import _best_score, append_tokens
from vocabmove.edit.phrases import PhraseRules, merge_test
from vocabmove.tokenizer.phrases import phrase_test
from vocabmove.tokenizer.spec import listed_symbols, scores_of
from vocabmove.trainers.bpe import Merge, Words, learn_merges
from vocabmove.trainers.rules import Rules

_LARGE_CORPUS = 100_000  # words
_BATCH = 10_000  # words, whose ids are Python objects at one time

Segmented = Mapping[str, list[int]]  # each word's ids


def default_min_frequency(counts: Mapping[str, int], space: str) -> int:
    """In a large corpus a rare token saves nothing, and is how names and passwords get in."""
    words = sum(count * (word.strip(space).count(space) + 1) for word, count in counts.items())
    return 10 if words > _LARGE_CORPUS else 2


@collector_paused()
def learn_tokens(
    old: Vocabulary,
    counts: Mapping[str, int],
    add: int | None,
    *,
    min_frequency: int,
    rules: Rules,
    prompt_words: Collection[str],
    general_words: Collection[str],
    phrases: PhraseRules | None = None,
) -> Vocabulary:
    """The vocabulary with up to `add` more tokens, or all that there are, learned from these words.

    The prompts' words keep their tokens. Those of the corpus and the general ones take no more than before.
    """
    # Letters that the corpus repeats and the vocabulary lacks come first: no merge can reach across one.
    seen = {} if phrases else count_letters(counts, old.markers)  # with phrases, each is a run of old tokens
    missing = {
        letter: uses for letter, uses in seen.items() if uses >= min_frequency and letter not in old.ids
    }
    if old.markers.byte_fallback:  # the model knows these as bytes, as Llama 2 does a line break
        missing = {letter: uses for letter, uses in missing.items() if letter not in "".join(prompt_words)}
    letters = dict(Counter(missing).most_common(add))
    total = sum(len(word) * count for word, count in counts.items())
    base = append_tokens(old, letters, [], total) if letters else old

    joins, prompts = rules.joiner(old.markers), _segment(base, prompt_words)
    fixed = {*(old.tokens[id] for id in old.fixed_ids), *listed_symbols(old.backend.spec)}
    # Making an old token again could set off old merges, which this training does not replay.
    banned = set(base.tokens)
    banned.update(
        old.markers.glue(base.tokens[a], base.tokens[b]) for ids in prompts.values() for a, b in pairwise(ids)
    )

    words, slots = _to_words(base, counts), None if add is None else add - len(letters)
    is_phrase = phrase_test(old.backend.spec)
    allows = merge_test(base, words, list(prompts.values()), phrases) if phrases else None

    def join(left: str, right: str) -> str | None:
        if is_phrase(left + right):  # the vocabulary's own rules would forbid any phrase
            token = old.markers.join(left, right) if phrases else None
        else:
            token = joins(left, right)
        if token is None or left in fixed or right in fixed or token in banned:
            return None
        return token if allows is None or allows(left, right) else None

    # BPE's new merges come after the old ones, so they only join tokens. Other encoders can cut a word anew.
    can_recut = old.scheme in {"wordpiece", "unigram", "min-token"}
    guarded = _segment(base, [*counts, *general_words, *prompt_words] if can_recut else [])
    while True:
        merges = islice(learn_merges(words, join, min_count=min_frequency), slots)
        new = _with_merges(base, list(track(merges, "Merging", total=slots, unit="merge")))
        if not (harmful := _harmful(base, new, guarded, prompts)):
            return new
        banned |= harmful


def lengthening(old: Vocabulary, new: Vocabulary, words: Collection[str]) -> set[str]:
    """New tokens that make these words take more tokens than they did: the first such in each word."""
    return _harmful(old, new, _segment(old, words), {})


def _with_merges(old: Vocabulary, merges: Sequence[Merge]) -> Vocabulary:
    """A Unigram token scores only just above its pieces, so that it replaces them and leaves other cuts."""
    tokens = list(dict.fromkeys(merge.token for merge in merges))
    if old.scheme != "unigram":
        return append_tokens(old, dict.fromkeys(tokens, 0), [(m.left, m.right) for m in merges], 0)
    scores = scores_of(old.backend.spec)
    in_order = sorted([*scores, *tokens])
    # Unequal margins leave no tie for a runtime's rounding to settle. The earlier merge wins, as in BPE.
    margins = {token: 0.01 + 0.2 / math.sqrt(rank) for rank, token in enumerate(tokens, 1)}
    for token in sorted(tokens, key=len):
        scores[token] = round(_best_score(token, scores, in_order) + margins[token], 6)
    return old.with_tokens([*old.tokens, *tokens], scores=scores)


def _harmful(old: Vocabulary, new: Vocabulary, guarded: Segmented, prompts: Segmented) -> set[str]:
    """The new tokens that lengthen a guarded word, make it unknown, or change a prompt's."""
    unknown, added = old.roles.get("unk"), new.tokens[len(old) :]
    found: set[str] = set()

    def ends(ids: list[int]) -> list[int]:
        return list(accumulate(len(new.markers.read(new.tokens[id]).spaced) for id in ids))

    for word, now in _segment(new, guarded).items():
        was = guarded[word]
        if now == was or unknown in was:
            continue
        if unknown in now:
            found.update(token for token in added if token.removeprefix(new.markers.inner) in word)
        elif len(now) > len(was) or word in prompts:
            cuts = {0, *ends(was)}
            spans = {
                id: span for id, span in zip(now, pairwise([0, *ends(now)]), strict=True) if id >= len(old)
            }
            crossing = [id for id, span in spans.items() if not cuts.issuperset(span)]
            found.update(new.tokens[id] for id in (crossing or list(spans))[:1])
    return found


def _segment(vocabulary: Vocabulary, words: Collection[str]) -> Segmented:
    return dict(zip(words, vocabulary.backend.engine.segment(list(words)), strict=True)) if words else {}


def _to_words(vocabulary: Vocabulary, counts: Mapping[str, int]) -> Words:
    listed, symbols, lengths = list(counts), array("i"), array("q")
    for start in range(0, len(listed), _BATCH):
        encoded = vocabulary.backend.engine.segment(listed[start : start + _BATCH])
        symbols.extend(chain.from_iterable(encoded))
        lengths.extend(map(len, encoded))
    return Words(
        symbols=np.array(symbols, np.int32),
        lengths=np.array(lengths, np.int64),
        counts=np.fromiter(counts.values(), np.int64),
        names=list(vocabulary.tokens),
    )
