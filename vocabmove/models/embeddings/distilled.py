"""The `distilled` method: the original model, reading the old tokens, teaches the rows of the new ones."""

from dataclasses import replace

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.embeddings.estimate import require_resources
from vocabmove.models.embeddings.first_piece import first_piece_tables
from vocabmove.models.embeddings.job import Job, Rows
from vocabmove.models.embeddings.task_loss import task_loss
from vocabmove.models.embeddings.teaching.budget import Budget
from vocabmove.models.embeddings.teaching.contexts import Author
from vocabmove.models.embeddings.teaching.course import Course
from vocabmove.models.embeddings.teaching.head import has_linear_head
from vocabmove.models.embeddings.teaching.plan import plan_lessons
from vocabmove.models.runtime.runner import Runner, kind_of
from vocabmove.trainers.token_counts import count_ids

# With more of the old tokens lost than this allows, made-up contexts cannot stand in for a corpus.
LEAST_KEPT_WITHOUT_CORPUS = 0.9
WRITTEN_TOKENS = 8_192


def distilled_rows(job: Job, start: Embeddings) -> Rows:
    change = job.change
    if not len(change.taught):
        return Rows(job.mean, "distilled", ("No row had to be built, so there was nothing to teach.",))
    passages = [] if job.corpus is None else job.passages
    lacks_text = change.kept_share < LEAST_KEPT_WITHOUT_CORPUS and not job.can_teach_head
    own_head = job.wants_own_head and (job.can_teach_head or lacks_text)
    plan = plan_lessons(change, kind_of(job.source), own_head=own_head, freeze_old=job.freeze_old)
    writing = WRITTEN_TOKENS * (lacks_text and job.source.kind == "causal")
    passes = sum(plan.costs(1 / 3).values()) + 2.5 * writing
    require_resources(job.source, passes, minutes=job.minutes, device=job.device)

    with Budget("Teaching the new rows", job.minutes) as budget:
        runner = Runner(job.source, job.device)
        if lacks_text:
            budget.plan({"replay": 2.5 * writing, "the rest": passes})
            written = Author(runner, budget, job.seed + 1).replay(writing)
            passages = [*passages, *written]
        if own_head and has_linear_head(runner):
            counts = count_ids(job.move.new.encode_batch(passages), len(job.move.new))
            first = first_piece_tables(job.old, job.move, counts)
            start = first if job.donor is None else replace(first, input=start.input)
        else:
            plan = plan_lessons(change, runner.kind, own_head=False, freeze_old=job.freeze_old)
        course = Course(runner, change, job.old, start, plan, budget, job.seed)
        course.run(passages)
        tables, notes = course.tables, _describe(course)
        if course.check and not budget.interrupted:
            ours, mean = course.divergences or (
                task_loss(runner, change, job.old, t, course.check) for t in (tables, job.mean)
            )
            if not ours <= mean:
                tables = job.mean
                notes = [f"After {course.spent:,} tokens, the best state on validation text was the mean."]
    facts = {"tokens": course.spent, "interrupted": budget.interrupted, "out_of_time": budget.cut_short}
    return Rows(tables, "distilled", tuple(notes), facts)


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
