"""How stages share a budget, on a clock that the test winds by hand."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocabmove.models.embeddings.training import budget
from vocabmove.models.embeddings.training.schedule import Schedule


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


def test_a_step_that_would_mostly_come_too_late_is_not_begun(clock):
    with budget.Budget({"only": 1}, minutes=1) as job:
        for _ in job.steps("only", range(10)):
            clock.seconds += 28
    assert clock.seconds == 56


def test_with_minutes_the_bar_follows_the_clock(clock, monkeypatch):
    bar = SimpleNamespace(n=0, close=lambda: None, update=lambda more: setattr(bar, "n", bar.n + more))
    monkeypatch.setattr(budget, "progress_bar", lambda *_, **__: bar)
    with budget.Budget({"first": 9, "last": 1}, minutes=1) as job:
        for stage, count in (("first", 3), ("last", 1000)):
            for _ in job.steps(stage, range(count)):
                assert bar.n == pytest.approx(clock.seconds / 60)
                clock.seconds += 1
    assert clock.seconds == 60


@given(st.floats(1e4, 1e10), st.floats(1.5, 100))
def test_more_time_gives_every_stage_more_tokens_without_limit(passes, times):
    usual = Schedule(40_000, reading=20_000, head=30_000, replay=4_000)
    short, long = usual.lasting(passes), usual.lasting(passes * times)
    assert long.reading == pytest.approx(times * short.reading, rel=0.01)
    assert long.hidden_states > short.hidden_states and long.head > short.head and not long.next_token
    assert 0.5 < sum(long.costs().values()) / (passes * times) < 1.1
