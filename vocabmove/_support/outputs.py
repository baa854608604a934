"""Atomic output: a file or folder takes its name only once it is whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from vocabmove._support.errors import VocabMoveError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, *, overwrite: bool) -> Path:
    """The absolute path, if it may be written. Call this before long work, so that a refusal comes early."""
    target = Path(path).expanduser().resolve()
    if target.is_dir() and Path.cwd().is_relative_to(target):
        raise VocabMoveError(f"{path} holds the working directory. Name a new folder for the output.")
    taken = any(target.iterdir()) if target.is_dir() else target.exists()
    if taken and not overwrite:
        raise VocabMoveError(
            f"{path} already exists. Pass overwrite=True to replace it, or use another name."
        )
    return target


@contextmanager
def staged_folder(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """An empty folder to fill. It replaces `path` if the block ends without an error."""
    with _staged(path, overwrite=overwrite, folder=True) as staging:
        staging.mkdir()
        yield staging


def write_folder(path: PathLike, files: Mapping[str, str], *, overwrite: bool) -> None:
    """Write a folder of text files, given by name."""
    others = sorted({found.name for found in Path(path).expanduser().glob("[!.]*")} - files.keys())
    if overwrite and others:
        raise VocabMoveError(f"{path} holds more than a vocabulary ({others[0]}), so it is not replaced.")
    with staged_folder(path, overwrite=overwrite) as staging:
        for name, text in files.items():
            (staging / name).write_bytes(text.encode())


def write_text(path: PathLike, text: str, *, overwrite: bool) -> None:
    with _staged(path, overwrite=overwrite, folder=False) as staging:
        staging.write_bytes(text.encode())


@contextmanager
def _staged(path: PathLike, *, overwrite: bool, folder: bool) -> Iterator[Path]:
    target = check_output(path, overwrite=overwrite)
    if target.exists() and target.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise VocabMoveError(f"{path} is a {found}, and the output is a {wanted}. Use another name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, because a rename is atomic only within one file system.
        with tempfile.TemporaryDirectory(
            prefix=f".{target.name}.", suffix=".partial", dir=target.parent
        ) as work:
            staging = Path(work, "new")
            yield staging
            _flush(staging)
            check_output(path, overwrite=overwrite)  # another run may have taken the name meanwhile
            _swap(staging, target, aside=Path(work, "old"))
    except OSError as error:
        raise VocabMoveError(
            f"Could not write {path}: {error.strerror or error}. Any earlier output is unchanged. "
            "Free some space or choose another place."
        ) from error


def _flush(staging: Path) -> None:
    for file in (staging, *staging.rglob("*")):
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def _swap(staging: Path, target: Path, aside: Path) -> None:
    if not target.is_dir():
        staging.replace(target)
        return
    try:
        target.rename(aside)
        staging.rename(target)
    finally:
        if aside.exists() and not target.exists():
            shutil.move(aside, target)
