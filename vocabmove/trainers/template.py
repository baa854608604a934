"""The template of a fit: the vocabulary whose pipeline and special tokens the new one takes."""

from numbers import Real

from vocabmove._support.errors import VocabMoveError, require_flag
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.drop import without_tokens
from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.phrases import phrase_ids, without_phrase_step
from vocabmove.tokenizer.pipelines import BLANKS, BYTE_LEVEL, FALLBACK_BLANK, PATTERNS, split
from vocabmove.tokenizer.settings import own_settings
from vocabmove.tokenizer.spec import Spec, allows_phrases, markers_of, scheme_of, steps, tokens_of, with_steps
from vocabmove.tokenizer.terms import without_term_matching
from vocabmove.trainers.schemes import SCHEMES


def make_template(
    scheme: str,
    like: Backend | None,
    pattern: str | None = None,
    split_digits: bool | None = None,
    byte_fallback: bool = False,
) -> Backend:
    """`like`, or the scheme's blank, changed as these arguments of `fit` ask. What cannot hold is refused."""
    require_flag("byte_fallback", byte_fallback)
    if like is None:
        blank = FALLBACK_BLANK if scheme == "bpe" and byte_fallback else SCHEMES[scheme].blank
        assert blank  # `choose_scheme` refuses the others
        like = Backend(blank, own_settings(blank))
    if allows_phrases(like.spec):  # a fit learns inside words, as the phrases' source did
        tokens = tokens_of(like.spec)
        like = without_tokens(like, [tokens[id] for id in phrase_ids(like.spec)])
        like = Backend(without_phrase_step(like.spec), like.settings)
    spec, markers = like.spec, markers_of(like.spec)
    if split_digits and markers.whole_words:
        raise VocabMoveError(r'A word vocabulary has no pieces. To cut digits apart, use pattern=r"\d".')
    if pattern is not None:
        spec = _with_pattern(spec, pattern)
    if split_digits is False:
        spec = _with_whole_numbers(spec)
    if byte_fallback and not (markers.byte_fallback or markers.byte_level):
        spec = _with_byte_fallback(spec)
    return Backend(spec, like.settings)


def require_coverage(coverage: object, template: Backend) -> None:
    if isinstance(coverage, bool) or not isinstance(coverage, Real) or not 0 < float(coverage) <= 1:
        raise VocabMoveError(f"character_coverage is a share above 0 and up to 1, not {coverage!r}.")
    markers = markers_of(template.spec)
    if coverage < 1 and (markers.byte_level or markers.whole_words):
        raise VocabMoveError(
            f"character_coverage needs an alphabet of characters, and {scheme_of(template.spec)} has none."
        )


def _with_whole_numbers(spec: Spec) -> Spec:
    listed = steps(spec, "pre_tokenizer")
    if any(step.get("individual_digits") for step in listed):
        spec = with_steps(spec, pre_tokenizer=[step for step in listed if step["type"] != "Digits"])
    if len(pipeline(spec).split("11")) > 1:
        raise VocabMoveError("split_digits=False cannot hold: the pattern cuts digits apart. Choose another.")
    return spec


def _with_pattern(spec: Spec, pattern: object) -> Spec:
    if not isinstance(pattern, str) or not pattern or (pattern.isidentifier() and pattern not in PATTERNS):
        raise VocabMoveError(f"pattern={pattern!r} is neither a regex nor one of: {', '.join(PATTERNS)}.")
    listed, markers = steps(spec, "pre_tokenizer"), markers_of(spec)
    cut = split(PATTERNS.get(pattern, pattern), "Isolated")
    at_whitespace = BLANKS["bpe"]["pre_tokenizer"]
    if listed[:1] == [at_whitespace]:
        chosen = [at_whitespace, cut]
    elif markers.byte_level and markers.space and _is_replaceable(spec):
        chosen = [BYTE_LEVEL] if pattern == "gpt2" else [cut, BYTE_LEVEL | {"use_regex": False}]
        chosen = [*(step for step in listed if step["type"] == "Digits"), *chosen]
    else:
        raise VocabMoveError(
            "pattern cannot replace this pre-tokenizer. It goes with the bpe, wordpiece, word and byte-level "
            "schemes, and with like= a byte-level vocabulary that has no added terms and no prefix space."
        )
    spec = with_steps(spec, pre_tokenizer=chosen)
    try:
        pipeline(spec)
    except VocabMoveError as error:
        raise VocabMoveError(f"pattern={pattern!r} is not a valid regex. {error}") from None
    return spec


def _is_replaceable(spec: Spec) -> bool:
    listed = steps(spec, "pre_tokenizer")
    matches_terms = listed != steps(without_term_matching(spec), "pre_tokenizer")
    return bool(listed) and not matches_terms and not any(step.get("add_prefix_space") for step in listed)


def _with_byte_fallback(spec: Spec) -> Spec:
    if spec["model"]["type"] != "BPE" or not markers_of(spec).space:
        raise VocabMoveError(
            "byte_fallback needs BPE that keeps spaces: the bpe or stream-bpe scheme, or like= a "
            "SentencePiece BPE vocabulary."
        )
    decoders = [{"type": "ByteFallback"}, *steps(spec, "decoder")]
    return with_steps(spec | {"model": spec["model"] | {"byte_fallback": True}}, decoder=decoders)
