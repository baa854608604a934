"""Which stages a distillation has, and how many tokens each gets.

| Model and move                          | Stages                         | LM head          |
|-----------------------------------------|--------------------------------|------------------|
| Causal: a large extension, with text    | hidden states, head            | untied           |
| Causal: a replacement                   | hidden states, head            | untied           |
| Causal: any other, or a head kept tied  | hidden states, next token      | as it was        |
| Encoder-decoder                         | hidden states, next token      | as it was        |
| Masked, sentence encoder or classifier  | hidden states                  | as it was        |
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from vocabmove.models.embeddings.change import Change


class Amount(NamedTuple):
    """How many tokens of training for each new token, and the bounds on them all."""

    each: int
    least: int
    most: int


HIDDEN_STATES = Amount(64, 0, 40_960)
SENTENCE_HIDDEN_STATES = Amount(
    96,
    0,
    131_072,
)  # such encoders are small, and every position counts in their output
HEAD = Amount(16, 4_096, 20_480)
HEAD_REPLAY = Amount(4, 1_024, 4_096)
# Where the new tokens are few, each gets more: the shared map has nothing to pool.
FEW_HIDDEN_STATES = Amount(640, 0, 12_288)
NEXT_TOKEN = Amount(768, 0, 16_384)
DECODER_NEXT_TOKEN = Amount(256, 0, 8_192)
SUPPRESSION_REPLAY = Amount(128, 1_024, 2_048)
PROMPTS = Amount(12, 0, 192)  # texts, not tokens
SYNTHETIC_CORPUS = 8_192


@dataclass(frozen=True)
class Schedule:
    """Amounts are in tokens. A model that writes has either `head` or `next_token`, and no other has."""

    hidden_states: int
    head: int = 0
    next_token: int = 0
    synthetic_corpus: int = 0  # that the original writes, where the user's is too short
    replay: int = 0
    prompts: int = 0
    learning_rate: float = 1  # as a multiple of the usual

    def costs(self) -> dict[str, float]:
        """Each step of the run in order, roughly, in forward passes of one token."""
        return {
            "synthetic corpus": self.synthetic_corpus * 2.5,
            "prompts": self.prompts * 48,
            "replay": self.replay * 2.5,
            "outputs": self.next_token * (not self.prompts),
            "hidden states": self.hidden_states * 4 / 3,
            "next token": self.next_token * 3.5,
            **head_costs(self.head, self.replay * bool(self.head)),
        }

    def within(self, tokens: int) -> Schedule:
        """The same stages, for a run that was given a number of tokens."""
        first = int(0.6 * tokens)
        if self.head:
            amounts = replace(self, hidden_states=first, head=tokens - first)
        else:
            next_token = min(self.next_token, tokens - first)
            amounts = replace(self, hidden_states=min(self.hidden_states, first), next_token=next_token)
        return replace(amounts, replay=min(self.replay, tokens // 4))


def head_costs(tokens: int, replay: int, name: str = "head") -> dict[str, float]:
    return {f"{name} states": 1.1 * tokens + replay, name: 0.6 * tokens}


def schedule_for(change: Change, kind: str, *, untied_head: bool) -> Schedule:
    def amount(rule: Amount) -> int:
        return min(max(rule.each * len(change.trainable), rule.least), rule.most)

    hidden = amount(SENTENCE_HIDDEN_STATES if kind == "sentence" else HIDDEN_STATES)
    if untied_head:
        if change.replaces:  # the whole head learns then, however few tokens were built
            return Schedule(hidden, head=HEAD.most)
        return Schedule(hidden, head=amount(HEAD), replay=amount(HEAD_REPLAY))
    hidden = max(hidden, amount(FEW_HIDDEN_STATES))
    if kind != "causal":
        return Schedule(hidden, next_token=amount(DECODER_NEXT_TOKEN) * (kind == "seq2seq"))
    replay = 0 if change.replaces else amount(SUPPRESSION_REPLAY)
    return Schedule(hidden, next_token=amount(NEXT_TOKEN), replay=replay, prompts=amount(PROMPTS))
