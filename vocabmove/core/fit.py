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
from vocabmove.tokenizer.drop import mark_drops, without_tokens
from vocabmove.tokenizer.spec import tokens_of
from vocabmove.trainers.count import count_for
from vocabmove.trainers.drop_list import DropList, Unwanted, read_list, warn_of_reserved
from vocabmove.trainers.keep import with_kept
from vocabmove.trainers.pruning import PRUNERS
from vocabmove.trainers.rules import rules_of, warn_of_cut_marks
from vocabmove.trainers.schemes import SCHEMES, Scheme, choose_scheme, train
from vocabmove.trainers.template import make_template, require_coverage
from vocabmove.trainers.trainer import Trainer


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
        size: The number of tokens, including the alphabet and the special tokens.
        merges: The number of tokens to learn, beyond the alphabet and the special tokens.
        scheme: One of those below. By default it is "bpe", or the scheme of `like`.
        like: A vocabulary whose pipeline, markers, special tokens and rules the new one takes.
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
            (candidates for each token), `ratio` (the uses that a token needs) and `protect_spaces`.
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

    # 1. What to learn, and the template: the pipeline and special tokens that the new vocabulary takes.
    files = _files_of(like)
    chosen, options = choose_scheme(scheme, files, options, has_size=size is not None)
    if merges is not None and not SCHEMES[chosen].takes_merges:
        raise VocabMoveError(f"A {chosen} vocabulary has no merges. Give size instead.")
    if size is None and merges is None and chosen in PRUNERS:
        raise VocabMoveError(f"{chosen} prunes to a target, so it needs size.")
    template = make_template(chosen, files, pattern, split_digits, byte_fallback)

    # 2. Which tokens it may have, and which it must.
    require_coverage(character_coverage, template)
    rules = rules_of(template, split_digits=split_digits, max_token_length=max_token_length)
    kept, dropped = read_list(keep, "keep"), DropList(drop, template)
    if both := [word for word in kept if dropped.name_of(word) is not None]:
        raise VocabMoveError(f"{both[0]!r} is in both keep and drop. Choose one.")
    if dropped and (gone := [token for token in tokens_of(template.spec) if token in dropped]):
        template = without_tokens(template, gone)

    # 3. Count the corpus's words.
    counts = count_for(dropped.hidden_from(template), texts, executor)
    trainer = Trainer(template, counts, _fixed_tokens(template), rules, dropped, float(character_coverage))
    warn_of_cut_marks(counts, trainer.markers)

    # 4. Learn the tokens.
    wanted = size if merges is None else trainer.base_size + merges
    fitted = with_kept(partial(train, trainer, chosen, options), wanted, kept, within_size=merges is None)
    fitted = mark_drops(fitted) if dropped else fitted
    vocabulary = Vocabulary(fitted.spec, fitted.settings)
    warn_of_reserved(trainer.given, len(vocabulary))
    if wanted is not None and len(vocabulary) < wanted:
        message = f"The corpus ran out of things to learn at {len(vocabulary):,} tokens, short of {wanted:,}."
        warnings.warn(f"{message} More text would fill the rest.", VocabMoveWarning, stacklevel=2)
    return vocabulary


def fit_sizes(
    texts: Texts, sizes: Sequence[int], *, scheme: Scheme | None = None, like: VocabularySource | None = None
) -> tuple[list[Vocabulary], dict[str, int]]:
    """A vocabulary of each size, and the word counts. The merges are learned only once."""
    for size in sizes:
        require_count("size", size)
    files = _files_of(like)
    chosen, options = choose_scheme(scheme, files, {}, has_size=True)
    template = make_template(chosen, files)
    counts = count_for(template, texts)
    trainer = Trainer(template, counts, _fixed_tokens(template), rules_of(template), DropList((), template))
    warn_of_cut_marks(counts, trainer.markers)
    fits = [train(trainer, chosen, options, size) for size in sizes]
    return [Vocabulary(fitted.spec, fitted.settings) for fitted in fits], counts.as_dict()


@collector_paused()
def _files_of(like: VocabularySource | None) -> Backend | None:
    if like is None or isinstance(like, Vocabulary):
        return None if like is None else like.backend
    loaded = loading.read(like)  # `load` would also build its encoder, which is slow and never used
    return Backend(loaded.spec, loaded.settings)


def _fixed_tokens(template: Backend) -> set[str]:
    vocabulary = Vocabulary(template.spec, template.settings)
    return {vocabulary.tokens[id] for id in vocabulary.fixed_ids}
