import os
import subprocess
import sys

from vocabmove._support.progress import progress_bar, track

LONG_JOB = """
from vocabmove._support import progress
progress.QUIET_SECONDS = 0
for _ in progress.track(range(2), "Outer"):
    assert list(progress.track("abcde", "Inner")) == list("abcde")
"""


def long_job(**environment):
    inherited = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    command = [sys.executable, "-W", "error", "-c", LONG_JOB]
    return subprocess.run(command, env=inherited | environment, capture_output=True, check=True).stderr


def test_a_short_job_is_silent(capsys):
    assert list(track(iter("abc"), "Working")) == ["a", "b", "c"]
    with progress_bar("Working", 10) as bar:
        bar.set_postfix(loss=1.5)
        bar.update(10)
    assert capsys.readouterr() == ("", "")


def test_long_jobs_show_their_totals_on_one_line_and_erase_it():
    shown = long_job()
    assert b"Outer" in shown and b"0/2" in shown and b"Inner" in shown and b"0/5" in shown
    assert b"\n" not in shown and b"\x1b" not in shown and shown.endswith(b"     \r")


def test_the_bars_can_be_turned_off():
    assert long_job(TQDM_DISABLE="1") == b""


def test_a_bar_takes_tqdms_options(capsys):
    with progress_bar("Training", 10, unit="step", delay=0, disable=False):
        assert "Training:   0%" in capsys.readouterr().err
