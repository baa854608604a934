"""Calibrating an extended causal model: more of the lessons that the move gave.

The original is not needed, since an extension still holds its input rows.
"""

from dataclasses import replace

import numpy as np

from vocabmove.models.checkpoint import record
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.embeddings.change import Change, head_of
from vocabmove.models.embeddings.job import each_table
from vocabmove.models.embeddings.teaching.budget import Budget
from vocabmove.models.embeddings.teaching.course import Course
from vocabmove.models.embeddings.teaching.plan import plan_lessons
from vocabmove.models.runtime.runner import Runner

READING_SHARE = 0.6  # of the tokens
LATER_PACE = 0.6  # for rows that have been taught before


def was_taught(source: Checkpoint) -> bool:
    return record.method(source.files) in ("distilled", "fitted") or record.is_calibrated(source.files)


def further_course(
    runner: Runner,
    change: Change,
    tokens: int,
    budget: Budget,
    seed: int,
    *,
    own_head: bool,
    freeze_old: bool,
) -> Course:
    source = runner.source
    start = source.embeddings()
    old = each_table(start, lambda table: _old_rows(table, change))
    is_taught = was_taught(source)
    # Once a first piece's output row has been shared out, the head is its own teacher.
    is_fresh = own_head and (source.tied or not (is_taught or record.method(source.files) == "first-piece"))
    if own_head:
        start = replace(start, output=head_of(start))

    plan = plan_lessons(change, "causal", own_head=own_head, freeze_old=freeze_old)
    reading = int(READING_SHARE * tokens)
    if own_head:
        plan = replace(plan, reading_tokens=reading, head_tokens=tokens - reading)
    else:
        writing = min(plan.writing_tokens, tokens - reading)
        plan = replace(plan, reading_tokens=min(plan.reading_tokens, reading), writing_tokens=writing)
    plan = replace(
        plan,
        replay_tokens=min(plan.replay_tokens, tokens // 4),
        is_fresh=is_fresh,
        knows_lost=False,
        pace=LATER_PACE if is_taught else 1,
    )
    # Another seed than the move's, so that it reads other text.
    return Course(runner, change, old, start, plan, budget, seed + 1_000_003)


def _old_rows(table: np.ndarray, change: Change) -> np.ndarray:
    """The old table, with the mean row for each token that was lost."""
    rows = table[change.copies]
    rows[change.copies < 0] = table.mean(axis=0, dtype=np.float32)
    return rows
