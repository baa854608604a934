import os
import subprocess
import sys

from vocabmove._support import progress
from vocabmove._support.progress import track

LONG_JOB = """
import sys
sys.modules["ipywidgets"] = None
from vocabmove._support import progress
progress.QUIET_SECONDS = 0
assert list(progress.track(range(5), "Working")) == [0, 1, 2, 3, 4]
"""


def long_job():
    inherited = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    command = [sys.executable, "-W", "error", "-c", LONG_JOB]
    return subprocess.run(command, env=inherited, capture_output=True, text=True, check=True).stderr


def test_a_short_job_is_silent(capsys):
    assert list(track(iter("abc"), "Working")) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_a_long_job_shows_a_bar_with_its_total():
    assert "Working:  20%" in long_job()


def test_a_job_known_to_be_long_shows_its_time_left_at_once(capsys, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    with progress.Progress("Teaching", total=10, is_long=True) as bar:
        bar.update(0)
        shown = capsys.readouterr().err
    assert "Teaching" in shown and "left" in shown


def test_the_bar_can_be_turned_off_before_tqdm_has_a_say(monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    assert list(track(range(3), "Working")) == [0, 1, 2]


def test_a_script_that_imported_ipykernel_is_no_notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    assert not progress.in_notebook()
