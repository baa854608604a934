"""The table of schemes that `fit` can learn. A new scheme is one function and one entry in `LEARNERS`."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.pipelines import BLANKS
from vocabmove.tokenizer.spec import Pair, Spec
from vocabmove.trainers.bpe import Merge, learn_merges
from vocabmove.trainers.material import Material
from vocabmove.trainers.pruning import PRUNERS
from vocabmove.trainers.unigram import CANDIDATES_PER_ROW, learn_unigram
from vocabmove.trainers.wordpiece import learn_wordpiece

Scheme = Literal[
    "bpe",
    "byte-bpe",
    "stream-bpe",
    "wordpiece",
    "word",
    "dh-bpe",
    "pruned-bpe",
    "mingram",
    "mingram-pp",
    "affinity",
]


class Learned(NamedTuple):
    """The tokens beyond the alphabet, and what the encoder needs to know about them."""

    tokens: Sequence[str]
    merges: Sequence[Pair] = ()
    scores: Mapping[str, float] | None = None


class Learner(NamedTuple):
    """`learn(material, slots, **options)` fills `slots` rows, or as many as it can where that is None."""

    learn: Callable[..., Learned]
    blank: Spec | None = None  # the pipeline to fit into; a scheme without one is reached through `like=`
    takes_merges: bool = True  # whether `merges=` can state its size
    prunes: bool = False  # it chooses byte-level tokens for the minimum-token encoder, and needs a size
    options: Sequence[str] = ()

    def check_options(self, scheme: str, given: Collection[str]) -> None:
        for name in sorted(set(given) - set(self.options)):
            takes = f"It takes: {', '.join(self.options)}." if self.options else "It takes no options."
            raise VocabMoveError(f"The {scheme} scheme has no option {name!r}. {takes}")


def _from_merges(merges: Sequence[Merge]) -> Learned:
    return Learned([merge.token for merge in merges], [(merge.left, merge.right) for merge in merges])


def _bpe(material: Material, slots: int | None) -> Learned:
    return _from_merges(material.merges(learn_merges, slots))


def _stream_bpe(material: Material, slots: int | None) -> Learned:
    # It may merge pairs that were seen once, but only on the way to a stated size.
    min_count = 2 if slots is None else 1
    return _from_merges(material.merges(learn_merges, slots, min_count=min_count, ties="first"))


def _wordpiece(material: Material, slots: int | None) -> Learned:
    if material.has_own_splitter or material.scheme_was_named:
        return _from_merges(material.merges(learn_wordpiece, slots))
    # Published WordPiece vocabularies come from merges scored by count, which shorten text far more.
    return _bpe(material, slots)


def _whole_words(material: Material, slots: int | None) -> Learned:
    counts = material.counts
    ranked = sorted(filter(material.may_learn, counts), key=lambda word: (-counts[word], word))
    return Learned(sorted(ranked[:slots]))


def _unigram(material: Material, slots: int | None) -> Learned:
    candidates = _bpe(material, None if slots is None else int(slots * CANDIDATES_PER_ROW)).tokens
    slots = len(candidates) if slots is None else slots
    scores = learn_unigram(material.parts, material.words.names, candidates, slots)
    unseen_letters = dict.fromkeys(material.alphabet, min(scores.values()))
    return Learned([token for token in scores if len(token) > 1], scores=unseen_letters | scores)


def _pruned(prune: Callable[..., list[str]], material: Material, slots: int, **options: Any) -> Learned:
    return Learned(prune(material.counts, slots, material.join, **options))


def _pruning_learner(prune: Callable[..., list[str]]) -> Learner:
    parameters = inspect.signature(prune).parameters.values()
    options = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    return Learner(partial(_pruned, prune), BLANKS["byte-bpe"], prunes=True, options=options)


LEARNERS: dict[str, Learner] = {
    "bpe": Learner(_bpe, BLANKS["bpe"]),
    "wordpiece": Learner(_wordpiece, BLANKS["wordpiece"]),
    "byte-bpe": Learner(_bpe, BLANKS["byte-bpe"]),
    "stream-bpe": Learner(_stream_bpe, BLANKS["stream-bpe"]),
    "word": Learner(_whole_words, BLANKS["word"], takes_merges=False),
    "unigram": Learner(_unigram, takes_merges=False),
    "min-token": Learner(_bpe, takes_merges=False),
    **{name: _pruning_learner(prune) for name, prune in PRUNERS.items()},
}
