"""From the arguments of `fit` to a plan: the template to fit into, the learner, and the rules."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice
from vocabmove.corpus.term_lists import read_terms
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.drop import Dropped, without_tokens
from vocabmove.tokenizer.pipelines import FALLBACK_BLANK
from vocabmove.tokenizer.settings import own_settings
from vocabmove.tokenizer.spec import markers_of, scheme_of, tokens_of
from vocabmove.trainers.controls import Controls
from vocabmove.trainers.learners import LEARNERS, Learner
from vocabmove.trainers.material import Material
from vocabmove.trainers.pruning import PRUNERS
from vocabmove.trainers.rules import Rules, with_rules
from vocabmove.trainers.word_counts import WordCounts

_LEARNED_BY = "learned_by"  # a key of the settings, since every pruning scheme writes the same kind of file


class Plan(NamedTuple):
    template: Backend  # its pipeline and special tokens are the fit's
    scheme: str
    scheme_was_named: bool
    options: Mapping[str, Any]
    rules: Rules
    character_coverage: float
    keep: list[str]
    dropped: Dropped

    @property
    def learner(self) -> Learner:
        return LEARNERS[self.scheme]

    def material(self, counts: WordCounts, fixed: Collection[str]) -> Material:
        return Material(
            self.template,
            counts,
            fixed,
            self.rules,
            self.dropped,
            self.character_coverage,
            has_own_splitter=self.template.spec["pre_tokenizer"]
            == (self.learner.blank or {}).get("pre_tokenizer"),
            scheme_was_named=self.scheme_was_named,
        )

    def finish(self, fitted: Backend) -> Backend:
        """The fit under its encoder, with what a later `like=` or `extend` needs to know about it."""
        spec, settings = (
            fitted.with_min_token_encoder() if self.learner.prunes else (fitted.spec, fitted.settings)
        )
        settings = {key: value for key, value in settings.items() if key != _LEARNED_BY}
        if self.learner.prunes:
            options = {name: _plain(value) for name, value in self.options.items()}
            settings[_LEARNED_BY] = {"scheme": self.scheme, **options}
        return with_rules(Backend(spec, settings), self.rules)


def plan_fit(
    scheme: str | None,
    like: Backend | None,
    controls: Controls,
    options: Mapping[str, Any],
    *,
    has_size: bool,
) -> Plan:
    named = scheme is not None
    if like is None:
        scheme = "bpe" if scheme is None else scheme
        template = _blank(scheme, controls)
    else:
        scheme, inherited = _scheme_like(like, scheme, has_size)
        template, options = like, {**inherited, **options}
    LEARNERS[scheme].check_options(scheme, options)

    template = Backend(controls.pipeline(template.spec), template.settings)
    rules, dropped = controls.rules(template), Dropped(controls.drop, template)
    keep = read_terms(controls.keep, "keep")
    if both := [name for name in keep if dropped.name_of(name) is not None]:
        raise VocabMoveError(f"{both[0]!r} is in both keep and drop. Choose one.")
    if dropped and (gone := [token for token in tokens_of(template.spec) if token in dropped]):
        template = without_tokens(template, gone)
    return Plan(template, scheme, named, options, rules, float(controls.character_coverage), keep, dropped)


def _blank(scheme: str, controls: Controls) -> Backend:
    blanks = {name: learner.blank for name, learner in LEARNERS.items() if learner.blank}
    require_choice("scheme", scheme, blanks)
    spec = FALLBACK_BLANK if scheme == "bpe" and controls.byte_fallback else blanks[scheme]
    return Backend(spec, own_settings(spec))


def _scheme_like(like: Backend, scheme: str | None, has_size: bool) -> tuple[str, dict[str, Any]]:
    """The scheme to learn, and the options that it inherits."""
    own, markers = scheme_of(like.spec), markers_of(like.spec)
    prunable = markers.byte_level and markers.space
    if scheme not in [None, own, *(PRUNERS if prunable else ())]:
        raise VocabMoveError(
            f"scheme={scheme!r} does not go with like= a {own} vocabulary. Leave one out. "
            f"Only a byte-level vocabulary can be combined with {', '.join(PRUNERS)}."
        )
    if scheme is not None or own != "min-token" or not prunable:
        return scheme or own, {}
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
    return own, {}


def _has_gaps(backend: Backend) -> bool:
    """Whether many tokens are not two others joined, as all of BPE's are."""
    tokens = set(tokens_of(backend.spec)) - {added["content"] for added in backend.added_tokens}
    learned = [token for token in tokens if len(token) > 1]
    joined = sum(any(t[:cut] in tokens and t[cut:] in tokens for cut in range(1, len(t))) for t in learned)
    return joined < 0.99 * len(learned)


def _plain(option: object) -> float | bool | None:
    """An option as JSON can hold it."""
    if isinstance(option, bool | np.bool_):
        return bool(option)
    return None if option is None else float(option)  # type: ignore[arg-type]
