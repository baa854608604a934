"""Which stages a distillation has, and how many tokens each gets.

| Model and move                          | Stages after the hidden states | LM head          |
|-----------------------------------------|--------------------------------|------------------|
| Causal: read-only                       | reading                        | not trained      |
| Causal: a large extension, with text    | head                           | untied           |
| Causal: a replacement                   | head                           | untied           |
| Causal: any other, or a head kept tied  | next token                     | as it was        |
| Encoder-decoder                         | next token                     | as it was        |
| Masked, sentence encoder or classifier  |                                | as it was        |

Both `reading` and `next token` lower the KL divergence of the next token. The first does so over the old
tokens alone. The amounts here are the defaults, and `minutes=` stretches or shrinks them without limit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vocabmove.models.embeddings.change import Change


class Amount(NamedTuple):
    """How many tokens of training for each new token, and the bounds on them all."""

    each: int
    least: int
    most: int


HIDDEN_STATES = Amount(64, 0, 40_960)
# Such encoders are small, and every position counts in their output.
SENTENCE_HIDDEN_STATES = Amount(96, 0, 131_072)
EXTENSION_HIDDEN_STATES = Amount(72, 0, 86_016)
HEAD = Amount(16, 4_096, 20_480)
EXTENSION_HEAD = Amount(40, 4_096, 47_104)
HEAD_REPLAY = Amount(4, 1_024, 4_096)
# Copying from phrases is one skill, which takes about as long to learn for a hundred as for a thousand.
READ_ONLY = Amount(1_280, 8_192, 122_880)
# Beyond that, each phrase must still be met often enough.
MANY_READ_ONLY = Amount(100, 0, 163_840)
READ_ONLY_REPLAY = Amount(100, 1_024, 10_240)
# Where the new tokens are few, each gets more: the shared map has nothing to pool.
FEW_HIDDEN_STATES = Amount(640, 0, 12_288)
NEXT_TOKEN = Amount(768, 0, 16_384)
DECODER_NEXT_TOKEN = Amount(256, 0, 8_192)
SUPPRESSION_REPLAY = Amount(128, 1_024, 2_048)
PROMPTS = Amount(12, 0, 192)  # texts, not tokens
SYNTHETIC_CORPUS = 8_192
VALIDATION = 768

STAGES = ("hidden_states", "reading", "next_token", "head")
# The least of each amount, however short the run.
LEAST = dict.fromkeys((*STAGES, "synthetic_corpus"), 512) | {"replay": 128, "prompts": 24}


@dataclass(frozen=True)
class Schedule:
    """Amounts are in tokens. A stage with none is left out."""

    hidden_states: int
    reading: int = 0
    head: int = 0
    next_token: int = 0
    synthetic_corpus: int = 0  # that the original writes, where the user's is too short
    replay: int = 0
    prompts: int = 0
    prompts_each: float = PROMPTS.each  # the most for one token
    validation: int = VALIDATION
    is_timed: bool = False  # then the amounts are only estimates, and the clock ends each stage
    trains_body: bool = False
    suppresses: bool = False  # the head stays tied, so read-only tokens must be held down in it
    learning_rate: float = 1  # as a multiple of the usual

    def costs(self) -> dict[str, float]:
        """Each step of the run in order, roughly, in forward passes of one token."""
        return {
            "synthetic corpus": self.synthetic_corpus * 2.5,
            "prompts": self.prompts * 48,
            "replay": self.replay * 3,
            "outputs": self.next_token * (not self.prompts),
            "hidden states": self.hidden_states * 1.1,
            "reading": self.reading * 3,
            "next token": self.next_token * 3.3,
            **head_costs(self.head, self.replay * bool(self.head), is_timed=self.is_timed),
        }

    def lasting(self, passes: float) -> Schedule:
        """The same stages, for a run of that length. A long run needs only a little more made-up text."""
        factor = passes / sum(self.costs().values())
        others = factor if factor < 1 else factor**0.5
        amounts: dict[str, Any] = {}
        for name, least in LEAST.items():
            amount = getattr(self, name)
            scaled = int(amount * (factor if name in STAGES else others))
            amounts[name] = max(scaled, min(amount, least))
        validation = int(min(max(passes / 100, 64), VALIDATION))
        return replace(
            self, **amounts, prompts_each=PROMPTS.each * max(others, 1), validation=validation, is_timed=True
        )

    def within(self, tokens: int) -> Schedule:
        """The same stages, for a run that was given a number of tokens."""
        total = sum(getattr(self, name) for name in STAGES)
        amounts: dict[str, Any] = {name: getattr(self, name) * tokens // total for name in STAGES}
        return replace(self, **amounts, replay=min(self.replay, tokens // 4))


def head_costs(tokens: int, replay: int, name: str = "head", *, is_timed: bool = False) -> dict[str, float]:
    """A timed run reads most of its text between the solver's steps."""
    before, during = (0.4, 1.6) if is_timed else (1.1, 0.9)
    return {f"{name} states": before * tokens + replay, name: during * tokens}


def schedule_for(change: Change, kind: str, *, untied_head: bool, read_only: bool = False) -> Schedule:
    def amount(rule: Amount) -> int:
        return min(max(rule.each * len(change.trainable), rule.least), rule.most)

    hidden = amount(SENTENCE_HIDDEN_STATES if kind == "sentence" else HIDDEN_STATES)
    if untied_head:
        if change.replaces:  # the whole head learns then, however few tokens were built
            return Schedule(hidden, head=HEAD.most)
        return Schedule(
            amount(EXTENSION_HIDDEN_STATES), head=amount(EXTENSION_HEAD), replay=amount(HEAD_REPLAY)
        )
    hidden = max(hidden, amount(FEW_HIDDEN_STATES))
    if read_only:
        reading = max(amount(READ_ONLY), amount(MANY_READ_ONLY))
        return Schedule(hidden, reading, replay=amount(READ_ONLY_REPLAY), prompts=amount(PROMPTS))
    if kind != "causal":
        return Schedule(hidden, next_token=amount(DECODER_NEXT_TOKEN) * (kind == "seq2seq"))
    replay = 0 if change.replaces else amount(SUPPRESSION_REPLAY)
    return Schedule(hidden, next_token=amount(NEXT_TOKEN), replay=replay, prompts=amount(PROMPTS))
