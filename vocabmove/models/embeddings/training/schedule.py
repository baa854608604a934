"""Which stages a distillation has, and how many tokens each gets. The amounts grow with the new tokens."""

from __future__ import annotations

from dataclasses import dataclass, replace

from vocabmove.models.embeddings.change import Change

# For each amount: how much for each new token, the least in all, and the most.
HIDDEN_STATES = (64, 0, 40_960)
SENTENCE_HIDDEN_STATES = (
    96,
    0,
    131_072,
)  # such encoders are small, and every position counts in their output
HEAD = (16, 4_096, 20_480)
HEAD_REPLAY = (4, 1_024, 4_096)
# Where the new tokens are few, each gets more: the shared map has nothing to pool.
FEW_HIDDEN_STATES = (640, 0, 12_288)
NEXT_TOKEN = (768, 0, 16_384)
DECODER_NEXT_TOKEN = (256, 0, 8_192)
SUPPRESSION_REPLAY = (128, 1_024, 2_048)
PROMPTS = (12, 0, 192)  # texts, not tokens
WRITTEN_CORPUS = 8_192


@dataclass(frozen=True)
class Schedule:
    """Amounts are in tokens. A model that writes has either `head` or `next_token`, and no other has."""

    hidden_states: int
    head: int = 0
    next_token: int = 0
    written_corpus: int = 0  # that the original writes, where the user's is too short
    replay: int = 0
    prompts: int = 0
    learning_rate: float = 1  # as a multiple of the usual

    def costs(self) -> dict[str, float]:
        """Each step of the run in order, roughly, in forward passes of one token."""
        return {
            "written corpus": self.written_corpus * 2.5,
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


def schedule_for(change: Change, kind: str, *, own_head: bool) -> Schedule:
    def amount(rule: tuple[int, int, int]) -> int:
        each, least, most = rule
        return min(max(each * len(change.trainable), least), most)

    hidden = amount(SENTENCE_HIDDEN_STATES if kind == "sentence" else HIDDEN_STATES)
    if own_head:
        if change.replaces:  # the whole head learns then, however few tokens were built
            return Schedule(hidden, head=HEAD[-1])
        return Schedule(hidden, head=amount(HEAD), replay=amount(HEAD_REPLAY))
    hidden = max(hidden, amount(FEW_HIDDEN_STATES))
    if kind != "causal":
        return Schedule(hidden, next_token=amount(DECODER_NEXT_TOKEN) * (kind == "seq2seq"))
    replay = 0 if change.replaces else amount(SUPPRESSION_REPLAY)
    return Schedule(hidden, next_token=amount(NEXT_TOKEN), replay=replay, prompts=amount(PROMPTS))
