"""Fitting a vocabulary to a corpus."""

import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import cached_property
from itertools import islice, tee
from typing import Any

from vocabmove.corpora.texts import Texts
from vocabmove.errors import VocabMoveError, VocabMoveWarning, require_choice, require_count
from vocabmove.formats.blanks import BLANKS
from vocabmove.formats.settings import own_settings
from vocabmove.formats.spec import for_counting
from vocabmove.learning.counting import count_words
from vocabmove.learning.merging import Merge, Words, learn_merges, spell_out
from vocabmove.learning.pruning import PRUNERS
from vocabmove.learning.unigram import CANDIDATES_PER_ROW, learn_unigram
from vocabmove.learning.wordpiece import learn_wordpiece
from vocabmove.pieces import BYTE_NAMES, FALLBACK_NAMES
from vocabmove.progress import track
from vocabmove.shortest import min_token
from vocabmove.vocabulary import Vocabulary, load


def fit(
    texts: Texts,
    *,
    size: int | None = None,
    merges: int | None = None,
    scheme: str | None = None,
    like: Any = None,
    executor: Executor | None = None,
    **options: Any,
) -> Vocabulary:
    """Learn a vocabulary from strings, or from a mapping of word counts.

    `size` counts every row and `merges` only the learned ones. With neither, merging goes on until no
    pair occurs twice. `scheme` is "bpe" by default. `like` takes the normaliser, splitter, markers and
    special tokens of another vocabulary. `executor` counts words in parallel; `options` go to the scheme.
    """
    if size is not None and merges is not None:
        raise VocabMoveError("Give size or merges, not both.")
    for name, value in (("size", size), ("merges", merges)):
        if value is not None:
            require_count(name, value)
    fitter = _Fitter(texts, scheme, like, executor, options)
    if merges is not None and fitter.scheme in {"word", "unigram", "min-token"}:
        raise VocabMoveError(f"A {fitter.scheme} vocabulary has no merges. Give size instead.")
    wanted = size if merges is None else fitter.base_size + merges
    vocabulary = fitter.vocabulary(wanted)
    if wanted is not None and len(vocabulary) < wanted:
        message = f"The corpus ran out of things to learn at {len(vocabulary):,} rows, short of {wanted:,}."
        warnings.warn(f"{message} More text would fill the rest.", VocabMoveWarning, stacklevel=2)
    return vocabulary


def fit_sizes(
    texts: Texts, sizes: Sequence[int], *, scheme: str | None = None, like: Any = None
) -> tuple[list[Vocabulary], dict[str, int]]:
    """One vocabulary a size, and the word counts. Merges are learned once: a smaller fit is a prefix."""
    for size in sizes:
        require_count("size", size)
    fitter = _Fitter(texts, scheme, like, None, {})
    return [fitter.vocabulary(size) for size in sizes], fitter.counts


def count_for(vocabulary: Vocabulary, texts: Texts, executor: Executor | None = None) -> dict[str, int]:
    """The corpus as the words that this vocabulary's model would be given."""
    spec = for_counting(vocabulary._spec)
    if vocabulary._settings.get("split_special_tokens"):
        spec = {**spec, "added_tokens": [added for added in spec["added_tokens"] if not added["special"]]}
    counts = count_words(texts, spec, executor=executor)
    if not any(vocabulary.markers.to_bytes(word).strip() for word in counts):
        raise VocabMoveError("The corpus is empty: it holds no words to learn from.")
    return counts


class _Fitter:
    """A counted corpus and a template, from which vocabularies of any size can be made."""

    def __init__(
        self, texts: Texts, scheme: str | None, like: Any, executor: Executor | None, options: dict[str, Any]
    ) -> None:
        self.template, self.scheme = _template(scheme, like)
        _check_options(self.scheme, options)
        self.options, self.markers = options, self.template.markers
        self.fixed = {self.template.tokens[id]: id for id in sorted(self.template._fixed_ids)}
        # Published WordPiece vocabularies come from count-scored merges, which shorten text far more.
        blank = BLANKS.get(self.scheme, {})
        self.is_own = self.template._spec["pre_tokenizer"] == blank.get("pre_tokenizer")
        self.by_likelihood = self.scheme == "wordpiece" and (self.is_own or scheme is not None)
        self.counts = count_for(self.template, texts, executor)
        self._merges: dict[int, Iterator[Merge]] = {}

    @cached_property
    def words(self) -> Words:
        return spell_out(self.counts, end=self.markers.end, inner=self.markers.inner)

    @cached_property
    def alphabet(self) -> list[str]:
        if self.scheme == "word":
            return []
        if self.markers.byte_level:
            symbols = self.markers.every_position(BYTE_NAMES)
        elif self.is_own:
            symbols = self.words.names
        else:
            # One letter at an unseen position would turn a whole word into WordPiece's unknown token.
            letters = {letter for word in self.counts if len(word) > 1 for letter in word}
            symbols = sorted({*self.words.names, *self.markers.every_position(letters)})
        symbols = [*FALLBACK_NAMES, *symbols] if self.markers.byte_fallback else symbols
        return [symbol for symbol in symbols if symbol not in self.fixed]

    @property
    def base_size(self) -> int:
        return len(self.fixed) + len(self.alphabet)

    def vocabulary(self, size: int | None) -> Vocabulary:
        if size is not None and size < self.base_size:
            raise VocabMoveError(
                f"size={size} is too small: the alphabet ({len(self.alphabet):,}) and the special tokens "
                f"({len(self.fixed):,}) alone need {self.base_size:,} rows."
            )
        slots = None if size is None else size - self.base_size
        if self.scheme == "word":
            ranked = sorted(
                self.counts.keys() - self.fixed.keys(), key=lambda word: (-self.counts[word], word)
            )
            return self.assemble(sorted(ranked[:slots]))
        if self.scheme in PRUNERS:
            if slots is None:
                raise VocabMoveError(f"{self.scheme} prunes to a target, so it needs size.")
            return min_token(
                self.assemble(PRUNERS[self.scheme](self.counts, slots, self.join, **self.options))
            )
        if self.scheme == "unigram":
            return self.unigram(slots)
        # Stream BPE may merge pairs seen once, but only on the way to a stated size.
        merges = self.merges(slots, min_count=1 if self.scheme == "stream-bpe" and slots is not None else 2)
        return self.assemble([m.token for m in merges], merges=[(m.left, m.right) for m in merges])

    def unigram(self, slots: int | None) -> Vocabulary:
        merges = self.merges(None if slots is None else int(slots * CANDIDATES_PER_ROW), min_count=2)
        candidates = [merge.token for merge in merges]
        scores = learn_unigram(
            self.counts, self.words.names, candidates, len(merges) if slots is None else slots
        )
        learned = [token for token in scores if len(token) > 1]
        scores = dict.fromkeys(self.alphabet, min(scores.values())) | scores
        return self.assemble(learned, scores=scores)

    def merges(self, limit: int | None, *, min_count: int) -> list[Merge]:
        if min_count not in self._merges:
            ties = "first" if self.scheme == "stream-bpe" else "smallest"
            self._merges[min_count] = (
                learn_wordpiece(self.words, self.join)
                if self.by_likelihood
                else learn_merges(self.words, self.join, min_count=min_count, ties=ties)
            )
        self._merges[min_count], replay = tee(self._merges[min_count])
        return list(track(islice(replay, limit), "Merging", total=limit, unit="merge"))

    def join(self, left: str, right: str) -> str | None:
        token = self.markers.join(left, right)
        return None if token in self.fixed else token

    def assemble(self, learned: Sequence[str], **model: Any) -> Vocabulary:
        """Special tokens stay first or last, as they were: RoBERTa and T5 count on their ids."""
        ordinary = (id for id in reversed(range(len(self.template))) if id not in self.template._fixed_ids)
        last = next(ordinary, -1 if self.scheme == "word" else len(self.template))
        head = [token for token, id in self.fixed.items() if id < last]
        tail = [token for token, id in self.fixed.items() if id > last]
        return self.template._with_tokens(
            list(dict.fromkeys([*head, *self.alphabet, *learned, *tail])), **model
        )


def _template(scheme: str | None, like: Any) -> tuple[Vocabulary, str]:
    if like is None:
        scheme = "bpe" if scheme is None else scheme
        require_choice("scheme", scheme, [*BLANKS, *PRUNERS])
        blank = BLANKS["byte-bpe" if scheme in PRUNERS else scheme]
        return Vocabulary(blank, own_settings(blank)), scheme
    template = load(like)
    prunable = template.markers.byte_level and template.markers.space
    if scheme not in {None, template.scheme, *(PRUNERS if prunable else ())}:
        raise VocabMoveError(
            f"scheme={scheme!r} does not go with like= a {template.scheme} vocabulary. Leave one out. "
            f"Only a byte-level vocabulary can be combined with {', '.join(PRUNERS)}."
        )
    return template, scheme or template.scheme


def _check_options(scheme: str, options: Mapping[str, Any]) -> None:
    parameters = inspect.signature(PRUNERS[scheme]).parameters.values() if scheme in PRUNERS else ()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    for name in options.keys() - known:
        takes = f"It takes: {', '.join(known)}." if known else "It takes no options."
        raise VocabMoveError(f"The {scheme} scheme has no option {name!r}. {takes}")
