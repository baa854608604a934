"""How stages share a budget, on a clock that the test winds by hand."""

from types import SimpleNamespace

import pytest

from vocabmove.models.embeddings.teaching import budget


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setenv("TQDM_DISABLE", "1")
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def steps_taken(job, stage, count, clock):
    taken = 0
    for _ in job.steps(stage, count):
        clock.seconds += 1
        taken += 1
    return taken


def test_stages_share_the_minutes_by_cost_and_pass_on_what_they_leave(clock):
    with budget.Budget("Working", minutes=1) as job:
        job.plan({"skipped": 100, "first": 1, "short": 1, "last": 2})
        wanted = {"first": 1000, "short": 5, "last": 1000}
        assert [steps_taken(job, *stage, clock) for stage in wanted.items()] == [15, 5, 40]
    assert job.cut_short


def test_without_minutes_every_step_is_taken_until_an_interrupt(clock):
    with budget.Budget("Working") as job:
        job.plan({"first": 1, "last": 1})
        assert list(job.steps("first", 4)) == [0, 0.25, 0.5, 0.75] and not job.cut_short
        job.interrupted = True
        assert steps_taken(job, "last", 4, clock) == 0
