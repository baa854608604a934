"""SentencePiece's normalisation rules, as steps with which `tokenizers` gives the same text.

Its `Precompiled` step is right only for a character that stands alone. It misses rules for several, such as
those that compose Hangul, and it can drop the marks after a character that it changes.
So marks are set apart for that step, and NFC then composes just those pairs that a rule has.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, pairwise

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import engine
from vocabmove.tokenizer.pipelines import new_spec, replace, word_model
from vocabmove.tokenizer.spec import Spec

# Noncharacters, which no rule has. They are gone again before the text is tokenized.
_APART, _UNCOMPOSED = "\ufdee", "\ufdef"
_JOINS_A_GRAPHEME = "\\p{M}\u200c\u200d\u0e33\u0eb3"
_RULES_TRIED = 2_000


@lru_cache(maxsize=4)
def charsmap_steps(charsmap: bytes) -> tuple[Spec, ...]:
    rules = [(text, result) for text, result in _rules(charsmap) if len(text) > 1]
    before: dict[str, set[str]] = defaultdict(set)
    for first, second in {pair for text, _ in rules for pair in pairwise(text)}:
        before[second].add(first)
    after = defaultdict(list)
    for second, firsts in sorted(before.items()):
        after[_ranges(firsts)].append(second)
    mark = f"[{_JOINS_A_GRAPHEME}{_ranges(before)}]"
    in_a_rule = "|".join(f"(?=[{_ranges(seconds)}])(?<=[{firsts}])" for firsts, seconds in after.items())

    precompiled = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()}
    steps = [replace(rf"(?={mark})(?<=[\s\S])|(?=\n)(?<=\r)", _APART), precompiled, replace(_APART, "")]
    if rules:
        uncomposed = replace(rf"(?={mark})(?<=[\s\S])(?!{in_a_rule})", _UNCOMPOSED)
        steps = [uncomposed, {"type": "NFC"}, *steps, {"type": "NFC"}, replace(_UNCOMPOSED, "")]
    normalise = engine.pipeline(new_spec(word_model(""), normalizer=steps)).normalise
    for text, result in rules[:: len(rules) // _RULES_TRIED + 1]:
        # NFC is let off a few rules: those of the newest scripts, and for case-folded Greek and styled `I`.
        if normalise(text) != result and max(text) <= "\uffff" and not {"\u0307", "\u0345"} & set(text):
            raise VocabMoveError(
                f"This SentencePiece model has a rule that turns {text!r} into {result!r}, which a "
                "tokenizer.json cannot hold. Load the model's folder, for the ids that transformers gives."
            )
    return tuple(steps)


def _rules(charsmap: bytes) -> list[tuple[str, str]]:
    from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2

    proto = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    proto.normalizer_spec.precompiled_charsmap = charsmap
    try:
        return SentencePieceNormalizer(model_proto=proto.SerializeToString()).decompile()
    except RuntimeError as error:
        raise VocabMoveError("This SentencePiece model's rules are damaged. Fetch it again.") from error


def _ranges(characters: Iterable[str]) -> str:
    """The inside of a regex's character class."""

    def escaped(point: int) -> str:
        return f"\\x{point:02x}" if point < 128 else chr(point)

    numbered = enumerate(sorted(map(ord, characters)))
    runs = ([point for _, point in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0]))
    return "".join(escaped(run[0]) + f"-{escaped(run[-1])}" * (len(run) > 1) for run in runs)
