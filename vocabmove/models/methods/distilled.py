"""The `distilled` method: the original model, reading the old tokens, teaches the rows of the new ones."""

import warnings
from collections.abc import Sequence

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove.models.checkpoints.tables import Rows
from vocabmove.models.methods.first_piece import first_piece_tables
from vocabmove.models.methods.job import Job
from vocabmove.models.methods.teaching.budget import Budget
from vocabmove.models.methods.teaching.course import Course
from vocabmove.models.methods.teaching.head import has_linear_head
from vocabmove.models.methods.teaching.plan import plan_lessons
from vocabmove.models.running.loading import choose_device, require_torch
from vocabmove.models.running.runner import Runner


class CannotTeach(VocabMoveError):
    """The model cannot be run, or there is nothing to run it on. `auto` then builds rows without it."""


def distilled_rows(job: Job) -> Rows:
    require_torch()
    if not len(job.change.taught):
        return Rows(job.mean, "distilled", ("No row had to be built, so there was nothing to teach.",))
    passages = [] if job.corpus is None else job.passages
    with Budget("Teaching the new rows", job.minutes) as budget:
        choose_device(job.device)  # a device that cannot be used is the caller's to hear of, even under auto
        try:
            course = _taught(job, passages, budget)
        except VocabMoveError as error:
            raise CannotTeach(str(error)) from error
        except Exception as error:  # an architecture that cannot be run can fail with an error of any class
            cause = f"{type(error).__name__}: {error}"
            warnings.warn(f"The teaching failed unexpectedly, with {cause}", VocabMoveWarning, stacklevel=5)
            raise CannotTeach(cause) from error
    notes = _describe(course)
    if budget.interrupted:
        warnings.warn(notes[-1], VocabMoveWarning, stacklevel=5)
    return Rows(course.tables, "distilled", tuple(notes))


def _taught(job: Job, passages: Sequence[str], budget: Budget) -> Course:
    runner = Runner(job.source, job.device)
    own_head = job.wants_own_head and job.can_teach_head and has_linear_head(runner)
    start = first_piece_tables(job.old, job.move, job.counts) if own_head else job.mean
    plan = plan_lessons(job.change, runner.kind, own_head=own_head, freeze_old=job.freeze_old)
    course = Course(runner, job.change, job.old, start, plan, budget, job.seed)
    course.run(passages)
    return course


def _describe(course: Course) -> list[str]:
    change, budget, notes = course.change, course.budget, []
    if course.distances:
        before, after = course.distances
        notes.append(
            f"The original taught {len(change.taught):,} rows on {course.spent:,} tokens. On text set aside, "
            f"the distance from its hidden states fell by {1 - after / before if before else 0:.0%}."
        )
        if unreached := len(change.taught) - course.reached:
            notes.append(
                f"No lesson held {unreached:,} of those tokens, so they learned only from the others."
            )
    if course.plan.head_tokens and change.replaces:
        notes.append("The head was taught on the corpus, so it leans towards such text.")
    elif course.plan.head_tokens and not course.plan.freeze_old:
        notes.append("Of the old rows, only the output rows of the new tokens' first pieces changed.")
    else:
        notes.append("No old row changed.")
    if budget.interrupted:
        notes.append("The teaching was interrupted, and the best rows so far were kept.")
    elif budget.cut_short:
        notes.append("minutes= cut the teaching short. More time would give better rows.")
    return notes
