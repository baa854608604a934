"""Which lessons a move gets, and how long each one is. The amounts grow with the number of rows to teach."""

from __future__ import annotations

from dataclasses import dataclass

from vocabmove.models.embeddings.change import Change

# For each lesson: the tokens for each row to teach, the least in all, and the most.
READING = (64, 0, 40_960)
SENTENCE_READING = (96, 0, 131_072)  # such encoders are small, and every position counts in their output
HEAD = (16, 4_096, 20_480)
REPLAY = (4, 1_024, 4_096)
# Where the rows are few, each gets more: the shared map has nothing to pool.
FEW_READING = (640, 0, 12_288)
WRITING = (768, 0, 16_384)
GUARD = (128, 1_024, 2_048)
CONTEXTS = (12, 0, 192)  # texts, not tokens
CONTEXT_TOKENS = 32


@dataclass(frozen=True)
class Plan:
    """Amounts are in tokens. A causal model has either `head_tokens` or `writing_tokens`, and no other has.

    `is_fresh` says that the head is built again from the old rows, and `knows_lost` that the teacher has rows
    for the old tokens that the move dropped.
    """

    reading_tokens: int
    head_tokens: int = 0
    writing_tokens: int = 0
    replay_tokens: int = 0
    contexts: int = 0
    freeze_old: bool = False
    is_fresh: bool = True
    knows_lost: bool = True
    pace: float = 1  # scales the size of every step on the input rows

    def costs(self, depth: float) -> dict[str, float]:
        """Roughly, in forward passes of one token. `depth` is the share of the layers that reading runs."""
        costs = {
            "contexts": self.contexts * CONTEXT_TOKENS * 1.5,
            "replay": self.replay_tokens * 2.5,
            "reading": self.reading_tokens * 4 * depth,
            "writing": self.writing_tokens * 3.5,
        }
        if self.head_tokens:
            costs["corpus states"] = self.head_tokens
            costs["check states"] = self.head_tokens / 10
            costs["replay states"] = self.replay_tokens
            costs["head"] = self.head_tokens * 0.6
        return costs


def plan_lessons(change: Change, kind: str, *, own_head: bool, freeze_old: bool) -> Plan:
    def amount(rule: tuple[int, int, int]) -> int:
        each, least, most = rule
        return min(max(each * len(change.taught), least), most)

    reading = amount(SENTENCE_READING if kind == "sentence" else READING)
    if own_head:
        if change.replaces:  # every row of the head learns then, however few were built
            return Plan(reading, head_tokens=HEAD[-1], freeze_old=freeze_old)
        return Plan(reading, head_tokens=amount(HEAD), replay_tokens=amount(REPLAY), freeze_old=freeze_old)
    reading = max(reading, amount(FEW_READING))
    if kind != "causal":
        return Plan(reading)
    guard = 0 if change.replaces else amount(GUARD)
    return Plan(reading, writing_tokens=amount(WRITING), replay_tokens=guard, contexts=amount(CONTEXTS))
