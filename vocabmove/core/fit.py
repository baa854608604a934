"""Fitting a vocabulary to a corpus."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_count
from vocabmove._support.memory import collector_paused
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource
from vocabmove.corpus.term_lists import Terms
from vocabmove.tokenizer import load as loading
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.drop import Unwanted, warn_of_reserved
from vocabmove.trainers.controls import Controls, with_kept
from vocabmove.trainers.count import count_for
from vocabmove.trainers.learners import Scheme
from vocabmove.trainers.material import Material
from vocabmove.trainers.planning import Plan, plan_fit
from vocabmove.trainers.rules import warn_of_cut_marks


def fit(
    texts: Texts,
    *,
    size: int | None = None,
    merges: int | None = None,
    scheme: Scheme | None = None,
    like: VocabularySource | None = None,
    pattern: str | None = None,
    split_digits: bool | None = None,
    max_token_length: int | None = None,
    character_coverage: float = 1.0,
    byte_fallback: bool = False,
    keep: Terms = (),
    drop: Unwanted = (),
    executor: Executor | None = None,
    **options: float | bool | None,
) -> Vocabulary:
    """Learn a vocabulary from texts.

    With neither `size` nor `merges`, merging goes on until no pair occurs twice.

    Args:
        texts: Strings, such as a list or the result of `read_corpus`, or a mapping of word counts.
        size: The number of rows, including the alphabet and the special tokens.
        merges: The number of rows to learn, beyond the alphabet and the special tokens.
        scheme: One of those below. By default it is "bpe", or the scheme of `like`.
        like: A vocabulary whose normaliser, splitter, markers, special tokens and rules the new one takes.
        pattern: What cuts text into words: "gpt2", "llama3", "marks" (which keeps combining marks inside
            words, as Hindi needs), or a regex that matches each word.
        split_digits: Make each digit a token of its own. By default, only if `like` does.
        max_token_length: The most characters in a learned token.
        character_coverage: The share of the corpus's characters that the alphabet covers, such as 0.9995.
        byte_fallback: Spell other characters with 256 byte tokens, and not with the unknown token.
        keep: Words that must be one token each: a list, or a file's path.
        drop: Tokens or words that must not be tokens: a list, a file's path, or a compiled regex.
        executor: Counts words in parallel: a `ProcessPoolExecutor`, or Dask's `client.get_executor()`.
        **options: The scheme's own options, which are listed below.

    Schemes:
        "bpe": Byte-pair encoding over the letters of words, with `</w>` at each word's end.
        "byte-bpe": GPT-2's byte-level BPE, which can encode any text.
        "stream-bpe": BPE over whole texts, so that a token can cross a space.
        "wordpiece": Merges chosen by likelihood, with `##` before each inner piece.
        "word": The most frequent whole words.
        "dh-bpe", "pruned-bpe": Learn too many merges and keep those that are used. Options: `overshoot`
            (candidates for each row), `ratio` (the uses that a token needs) and `protect_spaces`.
        "mingram", "mingram-pp": Learn too many merges and drop the least useful. Option: `overshoot`.
        "affinity": Choose among all frequent substrings. Option: `ratio` (how rare a candidate may be).

        The last five are byte-level, need `size`, and cut each word into the fewest tokens.

    >>> vocabulary = vm.fit({"low": 5, "lower": 2, "newest": 6, "widest": 3}, merges=3)
    >>> vocabulary.merges
    (('e', 's'), ('es', 't</w>'), ('l', 'o'))
    """
    if size is not None and merges is not None:
        raise VocabMoveError("Give size or merges, not both.")
    for name, value in (("size", size), ("merges", merges)):
        if value is not None:
            require_count(name, value)
    controls = Controls(
        pattern, split_digits, max_token_length, character_coverage, byte_fallback, keep, drop
    )
    plan = plan_fit(scheme, _files_of(like), controls, options, has_size=size is not None)
    if merges is not None and not plan.learner.takes_merges:
        raise VocabMoveError(f"A {plan.scheme} vocabulary has no merges. Give size instead.")
    material = _count(texts, plan, executor)
    wanted = size if merges is None else material.base_size + merges
    fitted = with_kept(partial(_learn, plan, material), wanted, plan.keep, within_size=merges is None)
    vocabulary = Vocabulary(fitted.spec, fitted.settings)
    warn_of_reserved(material.given, len(vocabulary))
    if wanted is not None and len(vocabulary) < wanted:
        message = f"The corpus ran out of things to learn at {len(vocabulary):,} rows, short of {wanted:,}."
        warnings.warn(f"{message} More text would fill the rest.", VocabMoveWarning, stacklevel=2)
    return vocabulary


def fit_sizes(
    texts: Texts, sizes: Sequence[int], *, scheme: Scheme | None = None, like: VocabularySource | None = None
) -> tuple[list[Vocabulary], dict[str, int]]:
    """A vocabulary of each size, and the word counts. The merges are learned only once."""
    for size in sizes:
        require_count("size", size)
    plan = plan_fit(scheme, _files_of(like), Controls(), {}, has_size=True)
    material = _count(texts, plan, None)
    fits = [_learn(plan, material, size) for size in sizes]
    return [Vocabulary(fitted.spec, fitted.settings) for fitted in fits], material.corpus.as_dict()


@collector_paused()
def _files_of(like: VocabularySource | None) -> Backend | None:
    if like is None or isinstance(like, Vocabulary):
        return None if like is None else like.backend
    loaded = loading.read(like)  # `load` would also build its encoder, which is slow and never used
    return Backend(loaded.spec, loaded.settings)


def _count(texts: Texts, plan: Plan, executor: Executor | None) -> Material:
    template = Vocabulary(plan.template.spec, plan.template.settings)
    counts = count_for(plan.template, texts, executor)
    warn_of_cut_marks(counts, template.markers, stacklevel=4)
    return plan.material(counts, {template.tokens[id] for id in template.fixed_ids})


@collector_paused()
def _learn(plan: Plan, material: Material, size: int | None) -> Backend:
    """The template's pipeline and special tokens, over the alphabet and what the learner finds."""
    if size is None and plan.learner.prunes:
        raise VocabMoveError(f"{plan.scheme} prunes to a target, so it needs size.")
    learned = plan.learner.learn(material, None if size is None else material.slots(size), **plan.options)
    tokens, merges = material.all_tokens(learned.tokens), material.all_merges(learned.merges)
    return plan.finish(Backend(*plan.template.with_tokens(tokens, merges, learned.scores)))
