"""How stages share a budget, on a clock that the test winds by hand."""

from types import SimpleNamespace

import pytest

from vocabmove.models.embeddings.training import budget


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setenv("TQDM_DISABLE", "1")
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def steps_taken(job, stage, count, clock):
    taken = 0
    for _ in job.steps(stage, range(count)):
        clock.seconds += 1
        taken += 1
    return taken


def test_stages_share_the_minutes_by_cost_and_pass_on_what_they_leave(clock):
    with budget.Budget({"skipped": 100, "first": 1, "short": 1, "last": 2}, minutes=1) as job:
        wanted = {"first": 1000, "short": 5, "last": 1000}
        assert [steps_taken(job, *stage, clock) for stage in wanted.items()] == [15, 5, 40]
    assert job.out_of_time


def test_reserved_time_is_kept_back(clock):
    with budget.Budget({"only": 1}, minutes=1) as job:
        job.reserve(10)
        assert steps_taken(job, "only", 1000, clock) == 50


def test_without_minutes_every_step_is_taken(clock):
    with budget.Budget({"first": 1, "last": 1}, None) as job:
        assert list(job.steps("first", "ab")) == [(0, "a"), (0.5, "b")] and not job.out_of_time
