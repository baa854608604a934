import errno
from pathlib import Path

import pytest

from vocabmove import VocabMoveError
from vocabmove._support.outputs import staged_folder, write_text


@pytest.fixture
def output(tmp_path):
    with staged_folder(tmp_path / "out", overwrite=False) as folder:
        (folder / "a").write_text("old")
    return tmp_path / "out"


def everything(folder):
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_text() for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    ("fault", "seen"),
    [(OSError(errno.ENOSPC, "No space left"), VocabMoveError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_output_and_no_litter(output, fault, seen):
    with pytest.raises(seen), staged_folder(output, overwrite=True) as folder:
        (folder / "a").write_text("new")
        raise fault
    assert everything(output.parent) == {"out": False, "out/a": "old"}


def test_a_failed_swap_puts_the_old_output_back(output, monkeypatch):
    rename = Path.rename

    def fail_on_the_new(path, target):
        if path.name == "new":
            raise OSError(errno.EIO, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_on_the_new)
    with pytest.raises(VocabMoveError), staged_folder(output, overwrite=True) as folder:
        (folder / "a").write_text("new")
    assert everything(output.parent) == {"out": False, "out/a": "old"}


def test_a_file_never_replaces_a_folder(output):
    with pytest.raises(VocabMoveError, match="is a folder"):
        write_text(output, "text", overwrite=True)


def test_the_working_directory_is_never_replaced(output, monkeypatch):
    monkeypatch.chdir(output)
    with pytest.raises(VocabMoveError, match="working directory"), staged_folder("..", overwrite=True):
        pass
