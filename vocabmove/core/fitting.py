"""Fitting a vocabulary to a corpus."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice, require_count
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.formats.settings import own_settings
from vocabmove.learning.counting import count_for
from vocabmove.learning.learners import LEARNERS, Material, Scheme


def fit(
    texts: Texts,
    *,
    size: int | None = None,
    merges: int | None = None,
    scheme: Scheme | None = None,
    like: VocabularySource | None = None,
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
        like: A vocabulary whose normaliser, splitter, markers and special tokens the new one takes.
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
    fitter = _Fitter(texts, scheme, like, executor, options)
    if merges is not None and not fitter.learner.takes_merges:
        raise VocabMoveError(f"A {fitter.scheme} vocabulary has no merges. Give size instead.")
    wanted = size if merges is None else fitter.base_size + merges
    vocabulary = fitter.vocabulary(wanted)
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
    fitter = _Fitter(texts, scheme, like, None, {})
    return [fitter.vocabulary(size) for size in sizes], fitter.material.counts


class _Fitter:
    """A counted corpus and a template, from which vocabularies of any size can be made."""

    def __init__(
        self,
        texts: Texts,
        scheme: str | None,
        like: VocabularySource | None,
        executor: Executor | None,
        options: Mapping[str, object],
    ) -> None:
        self.template, self.scheme = _template(scheme, like)
        self.learner, self.options = LEARNERS[self.scheme], options
        self.learner.check_options(self.scheme, options)
        self.fixed = {self.template.tokens[id]: id for id in sorted(self.template.fixed_ids)}
        backend = self.template.backend
        self.material = Material(
            count_for(backend, texts, executor),
            self.template.markers,
            self.fixed,
            has_own_splitter=backend.spec["pre_tokenizer"] == (self.learner.blank or {}).get("pre_tokenizer"),
            scheme_was_named=scheme is not None,
        )
        self.base_size = len(self.fixed) + len(self.material.alphabet)

    def vocabulary(self, size: int | None) -> Vocabulary:
        alphabet = self.material.alphabet
        if size is None and self.learner.prunes:
            raise VocabMoveError(f"{self.scheme} prunes to a target, so it needs size.")
        if size is not None and size < self.base_size:
            raise VocabMoveError(
                f"size={size} is too small: the alphabet ({len(alphabet):,}) and the special tokens "
                f"({len(self.fixed):,}) alone need {self.base_size:,} rows."
            )
        learned = self.learner.learn(
            self.material, None if size is None else size - self.base_size, **self.options
        )
        tokens = self._among_fixed_tokens([*alphabet, *learned.tokens])
        fitted = self.template.with_tokens(tokens, merges=learned.merges, scores=learned.scores)
        return Vocabulary(*fitted.backend.with_min_token_encoder()) if self.learner.prunes else fitted

    def _among_fixed_tokens(self, tokens: Sequence[str]) -> list[str]:
        """Special tokens stay first or last, as they were: RoBERTa and T5 count on their ids."""
        template = self.template
        ordinary = (id for id in reversed(range(len(template))) if id not in template.fixed_ids)
        last = next(ordinary, -1 if template.markers.whole_words else len(template))
        head = [token for token, id in self.fixed.items() if id < last]
        tail = [token for token, id in self.fixed.items() if id > last]
        return list(dict.fromkeys([*head, *tokens, *tail]))


def _template(scheme: str | None, like: VocabularySource | None) -> tuple[Vocabulary, str]:
    """The vocabulary whose pipeline and special tokens the fit takes, and the scheme that it learns."""
    if like is None:
        blanks = {name: learner.blank for name, learner in LEARNERS.items() if learner.blank}
        scheme = "bpe" if scheme is None else scheme
        require_choice("scheme", scheme, blanks)
        return Vocabulary(blanks[scheme], own_settings(blanks[scheme])), scheme
    template = load(like)
    pruners = [name for name, learner in LEARNERS.items() if learner.prunes]
    prunable = template.markers.byte_level and template.markers.space
    if scheme not in {None, template.scheme, *(pruners if prunable else ())}:
        raise VocabMoveError(
            f"scheme={scheme!r} does not go with like= a {template.scheme} vocabulary. Leave one out. "
            f"Only a byte-level vocabulary can be combined with {', '.join(pruners)}."
        )
    return template, scheme or template.scheme
