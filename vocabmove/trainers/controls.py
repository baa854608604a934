"""The controls of a fit: its splitting pattern, its rules, its alphabet, and the words to keep or drop."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from vocabmove._support.errors import VocabMoveError, require_flag
from vocabmove.corpus.term_lists import Terms
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.drop import Unwanted
from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.fences import is_tagged
from vocabmove.tokenizer.pipelines import BLANKS, BYTE_LEVEL, PATTERNS, split
from vocabmove.tokenizer.spec import Spec, markers_of, scheme_of, steps, tokens_of, with_steps
from vocabmove.tokenizer.terms import add_terms
from vocabmove.trainers.rules import Rules, checked, rules_of


class Controls(NamedTuple):
    """The arguments of `fit` that have these names."""

    pattern: str | None = None
    split_digits: bool | None = None
    max_token_length: int | None = None
    character_coverage: float = 1.0
    byte_fallback: bool = False
    keep: Terms = ()
    drop: Unwanted = ()

    def pipeline(self, spec: Spec) -> Spec:
        """The template's spec under these controls. Those that it cannot follow are refused."""
        markers, coverage = markers_of(spec), self.character_coverage
        require_flag("byte_fallback", self.byte_fallback)
        if isinstance(coverage, bool) or not isinstance(coverage, Real) or not 0 < float(coverage) <= 1:
            raise VocabMoveError(f"character_coverage is a share above 0 and up to 1, not {coverage!r}.")
        if coverage < 1 and (markers.byte_level or markers.whole_words):
            raise VocabMoveError(
                f"character_coverage needs an alphabet of characters, and {scheme_of(spec)} has none."
            )
        if self.pattern is not None:
            spec = _with_pattern(spec, self.pattern)
        if self.split_digits is False:
            spec = _with_whole_numbers(spec)
        spells_everything = markers.byte_fallback or markers.byte_level
        return _with_byte_fallback(spec) if self.byte_fallback and not spells_everything else spec

    def rules(self, template: Backend) -> Rules:
        """The template's rules, with those that the user has set."""
        chosen: dict[str, Any] = {
            "split_digits": self.split_digits,
            "max_token_length": self.max_token_length,
        }
        rules = rules_of(template)._asdict() | {
            name: value for name, value in chosen.items() if value is not None
        }
        if self.split_digits and markers_of(template.spec).whole_words:
            raise VocabMoveError(r'A word vocabulary has no pieces. To cut digits apart, use pattern=r"\d".')
        return checked(Rules(**rules))


def with_kept(
    fit: Callable[[int | None], Backend], size: int | None, names: Sequence[str], *, within_size: bool
) -> Backend:
    """A fit with a token for each name. Where those count towards the size, it learns that many fewer."""
    room = 0
    while True:
        try:
            fitted = fit(None if size is None else size - room)
        except VocabMoveError as error:
            if not room:
                raise
            raise VocabMoveError(f"keep takes {room:,} of the {size:,} rows, and then {error}") from None
        fitted = _with_names(fitted, names) if names else fitted
        surplus = len(tokens_of(fitted.spec)) - size if names and size is not None and within_size else 0
        if surplus <= 0:
            return fitted
        room += surplus  # a smaller fit may lack more of the names


def _with_names(fitted: Backend, names: Sequence[str]) -> Backend:
    """A name with a marker is a token's spelling: `▁low` stands for its word, and `##ing` for itself."""
    markers, tokens = markers_of(fitted.spec), tokens_of(fitted.spec)
    known, words, inner = set(tokens), [], []
    for name in names:
        piece = markers.read(name)
        is_spelling = piece.ends or (markers.space and piece.starts)
        if markers.inner and piece.starts is False:
            inner += [name] * (name not in known)
        elif not (is_spelling and name in known and not markers.whole_words):
            words.append(piece.data.decode(errors="replace") if is_spelling else name)
    if inner:
        merges = [(left, right) for left, right in fitted.merges]
        fitted = Backend(*fitted.with_tokens([*tokens, *inner], merges, None))
    return add_terms(fitted, words)


def _with_whole_numbers(spec: Spec) -> Spec:
    splitters = steps(spec, "pre_tokenizer")
    if any(step.get("individual_digits") for step in splitters):
        spec = with_steps(spec, pre_tokenizer=[step for step in splitters if step["type"] != "Digits"])
    if len(pipeline(spec).split("11")) > 1:
        raise VocabMoveError("split_digits=False cannot hold: the pattern cuts digits apart. Choose another.")
    return spec


def _with_pattern(spec: Spec, pattern: object) -> Spec:
    if not isinstance(pattern, str) or not pattern or (pattern.isidentifier() and pattern not in PATTERNS):
        raise VocabMoveError(f"pattern={pattern!r} is neither a regex nor one of: {', '.join(PATTERNS)}.")
    splitters, markers = steps(spec, "pre_tokenizer"), markers_of(spec)
    cut = split(PATTERNS.get(pattern, pattern), "Isolated")
    at_whitespace = BLANKS["bpe"]["pre_tokenizer"]
    if splitters[:1] == [at_whitespace]:
        chosen = [at_whitespace, cut]
    elif markers.byte_level and markers.space and splitters and not any(map(_is_irreplaceable, splitters)):
        chosen = [BYTE_LEVEL] if pattern == "gpt2" else [cut, BYTE_LEVEL | {"use_regex": False}]
        chosen = [*(step for step in splitters if step["type"] == "Digits"), *chosen]
    else:
        raise VocabMoveError(
            "pattern cannot replace this splitter. It goes with the bpe, wordpiece, word and byte-level "
            "schemes, and with like= a byte-level vocabulary that has no added terms and no prefix space."
        )
    spec = with_steps(spec, pre_tokenizer=chosen)
    try:
        pipeline(spec)
    except VocabMoveError as error:
        raise VocabMoveError(f"pattern={pattern!r} is not a valid regex. {error}") from None
    return spec


def _is_irreplaceable(step: Spec) -> bool:
    return step.get("add_prefix_space") or is_tagged(step)


def _with_byte_fallback(spec: Spec) -> Spec:
    if spec["model"]["type"] != "BPE" or not markers_of(spec).space:
        raise VocabMoveError(
            "byte_fallback needs BPE that keeps spaces: the bpe or stream-bpe scheme, or like= a "
            "SentencePiece BPE vocabulary."
        )
    decoders = [{"type": "ByteFallback"}, *steps(spec, "decoder")]
    return with_steps(spec | {"model": spec["model"] | {"byte_fallback": True}}, decoder=decoders)
