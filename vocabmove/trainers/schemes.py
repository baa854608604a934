"""The schemes that `fit` can learn. A new scheme is one function and one entry in `SCHEMES`."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Literal, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice
from vocabmove._support.memory import collector_paused
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.pipelines import BLANKS
from vocabmove.tokenizer.spec import Pair, Spec, markers_of, scheme_of, tokens_of
from vocabmove.tokenizer.terms import stored_terms
from vocabmove.trainers.bpe import Merge, learn_merges
from vocabmove.trainers.pruning import PRUNERS
from vocabmove.trainers.rules import with_rules
from vocabmove.trainers.trainer import Trainer
from vocabmove.trainers.unigram import CANDIDATES_PER_TOKEN, learn_unigram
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
_LEARNED_BY = "learned_by"  # a key of the settings, since every pruning scheme writes the same kind of file


class Learned(NamedTuple):
    """The tokens beyond the alphabet, and what the encoder needs to know about them."""

    tokens: Sequence[str]
    merges: Sequence[Pair] = ()
    scores: Mapping[str, float] | None = None


class Algorithm(NamedTuple):
    """`learn(trainer, slots, **options)` learns `slots` tokens, or as many as it can where that is None."""

    learn: Callable[..., Learned]
    blank: Spec | None = None  # the pipeline to fit into; a scheme without one is reached through `like=`
    takes_merges: bool = True  # whether `merges=` can state its size

    @property
    def options(self) -> list[str]:
        parameters = inspect.signature(self.learn).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def _from_merges(merges: Sequence[Merge]) -> Learned:
    return Learned([merge.token for merge in merges], [(merge.left, merge.right) for merge in merges])


def _bpe(trainer: Trainer, slots: int | None) -> Learned:
    return _from_merges(trainer.merges(learn_merges, slots))


def _stream_bpe(trainer: Trainer, slots: int | None) -> Learned:
    # It may merge pairs that were seen once, but only on the way to a stated size.
    return _from_merges(
        trainer.merges(learn_merges, slots, min_count=2 if slots is None else 1, ties="first")
    )


def _wordpiece(trainer: Trainer, slots: int | None) -> Learned:
    return _from_merges(trainer.merges(learn_wordpiece, slots))


def _wordpiece_by_count(trainer: Trainer, slots: int | None) -> Learned:
    """Published WordPiece vocabularies come from merges scored by count, which shorten text far more."""
    return _wordpiece(trainer, slots) if trainer.has_blank_pipeline else _bpe(trainer, slots)


def _whole_words(trainer: Trainer, slots: int | None) -> Learned:
    counts = trainer.counts
    ranked = sorted(filter(trainer.may_learn, counts), key=lambda word: (-counts[word], word))
    return Learned(sorted(ranked[:slots]))


def _unigram(trainer: Trainer, slots: int | None) -> Learned:
    candidates = _bpe(trainer, None if slots is None else int(slots * CANDIDATES_PER_TOKEN)).tokens
    slots = len(candidates) if slots is None else slots
    scores = learn_unigram(trainer.parts, trainer.words.names, candidates, slots)
    unseen_letters = dict.fromkeys(trainer.alphabet, min(scores.values()))
    return Learned([token for token in scores if len(token) > 1], scores=unseen_letters | scores)


def _pruned(prune: Callable[..., list[str]]) -> Callable[..., Learned]:
    @wraps(prune)  # so that it shows the pruner's options
    def learn(trainer: Trainer, slots: int, **options: Any) -> Learned:
        return Learned(prune(trainer.counts, slots, trainer.join, **options))

    return learn


SCHEMES: dict[str, Algorithm] = {
    "bpe": Algorithm(_bpe, BLANKS["bpe"]),
    "wordpiece": Algorithm(_wordpiece, BLANKS["wordpiece"]),
    "byte-bpe": Algorithm(_bpe, BLANKS["byte-bpe"]),
    "stream-bpe": Algorithm(_stream_bpe, BLANKS["stream-bpe"]),
    "word": Algorithm(_whole_words, BLANKS["word"], takes_merges=False),
    "unigram": Algorithm(_unigram, takes_merges=False),
    "min-token": Algorithm(_bpe, takes_merges=False),
    "inherited wordpiece": Algorithm(_wordpiece_by_count),
    **{name: Algorithm(_pruned(prune), BLANKS["byte-bpe"]) for name, prune in PRUNERS.items()},
}


@collector_paused()
def train(trainer: Trainer, scheme: str, options: Mapping[str, Any], size: int | None) -> Backend:
    """The template's pipeline and special tokens, over the alphabet and the tokens that the scheme learns."""
    learned = SCHEMES[scheme].learn(trainer, None if size is None else trainer.slots(size), **options)
    tokens, merges = trainer.all_tokens(learned.tokens), trainer.all_merges(learned.merges)
    spec, settings = trainer.template.with_tokens(tokens, merges, learned.scores)
    settings = {key: value for key, value in settings.items() if key != _LEARNED_BY}
    if scheme in PRUNERS:
        spec, settings = Backend(spec, settings).with_min_token_encoder()
        settings[_LEARNED_BY] = {
            "scheme": scheme,
            **{name: _as_json(value) for name, value in options.items()},
        }
    return with_rules(Backend(spec, settings), trainer.rules)


def choose_scheme(
    scheme: str | None, like: Backend | None, options: Mapping[str, Any], *, has_size: bool
) -> tuple[str, dict[str, Any]]:
    """The key in `SCHEMES` that these arguments of `fit` stand for, and its options."""
    inherited: dict[str, Any] = {}
    if like is None:
        scheme = "bpe" if scheme is None else scheme
        require_choice("scheme", scheme, [name for name, algorithm in SCHEMES.items() if algorithm.blank])
    else:
        own, markers = scheme_of(like.spec), markers_of(like.spec)
        prunable = markers.byte_level and markers.space
        if scheme not in [None, own, *(PRUNERS if prunable else ())]:
            raise VocabMoveError(
                f"scheme={scheme!r} does not go with like= a {own} vocabulary. Leave one out. "
                f"Only a byte-level vocabulary can be combined with {', '.join(PRUNERS)}."
            )
        if scheme is None and own == "min-token" and prunable:
            scheme, inherited = _recorded_pruner(like, has_size)
        scheme = scheme or ("inherited wordpiece" if own == "wordpiece" else own)
    options, known = {**inherited, **options}, SCHEMES[scheme].options
    for name in sorted(set(options) - set(known)):
        takes = f"It takes: {', '.join(known)}." if known else "It takes no options."
        raise VocabMoveError(f"The {scheme} scheme has no option {name!r}. {takes}")
    return scheme, options


def _recorded_pruner(like: Backend, has_size: bool) -> tuple[str | None, dict[str, Any]]:
    """The scheme and options that chose a minimum-token vocabulary's tokens, if they can be used again."""
    record = like.settings.get(_LEARNED_BY)
    options = dict(record) if isinstance(record, Mapping) else {}
    pruner = options.pop("scheme", None)
    if pruner in list(PRUNERS) and has_size:
        return pruner, options
    if pruner or _has_gaps(like):
        cause = f"{pruner} needs size" if pruner else "its files do not say which"
        warnings.warn(
            f"A pruning scheme chose the tokens of like=, but {cause}, so this fit learns plain BPE's. "
            f"Give size and a scheme: {', '.join(PRUNERS)}.",
            VocabMoveWarning,
            stacklevel=4,
        )
    return None, {}


def _has_gaps(backend: Backend) -> bool:
    """Whether many tokens are not two others joined, as all of BPE's are."""
    tokens = set(tokens_of(backend.spec)) - {added["content"] for added in backend.added_tokens}
    learned = [token for token in tokens.difference(stored_terms(backend.spec)) if len(token) > 1]
    joined = sum(any(t[:cut] in tokens and t[cut:] in tokens for cut in range(1, len(t))) for t in learned)
    return joined < 0.99 * len(learned)


def _as_json(option: Any) -> float | bool | None:
    if isinstance(option, bool | np.bool_):
        return bool(option)
    return None if option is None else float(option)
