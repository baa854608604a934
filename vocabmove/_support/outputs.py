"""Atomic outputs. Every call that writes follows two rules.

A file or folder takes its name only once it is whole. And `overwrite=True` replaces only what vocabmove
wrote: a folder's hidden entries, such as `.git`, and the user's own README are kept, and anything else causes
a refusal that names it.
"""

import glob
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_flag
from vocabmove._support.manifest import (
    RECORD,
    VOCABULARY,
    earlier_output,
    holds_an_output,
    other_entries,
    write_manifest,
)

PathLike = str | os.PathLike[str]
MOST_NAMED = 8
CARD = "README.md"
_KEPT = re.compile(r"\..*|readme(\.\w+)?", re.IGNORECASE)


def absolute(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise VocabMoveError(f"The output must be a path, such as 'runs/first', not {path!r:.60}.")
    return Path(path).expanduser().resolve()


def check_output(path: PathLike, *, overwrite: bool, kind: str = "model") -> Path:
    """The absolute path, if a folder may be written there. Call this before long work, to refuse early."""
    require_flag("overwrite", overwrite)
    target = absolute(path)
    with _os_errors_explained(path):
        _recover(target)
        if not target.exists():
            return target
        if not target.is_dir():
            raise VocabMoveError(f"{path} is a file, and the output is a folder. Use another name.")
        if Path.cwd().is_relative_to(target):
            raise VocabMoveError(f"{path} holds the working directory. Name a new folder for the output.")
        earlier = earlier_output(target)
        if others := [name for name in other_entries(target, earlier.files) if not _KEPT.fullmatch(name)]:
            raise VocabMoveError(
                f"{path} already exists, and even overwrite=True leaves it alone, because it holds what "
                f"vocabmove has no record of writing, or what has changed since: {_listed(others)}. "
                "Name another folder, or move or delete that yourself."
            )
        if earlier.kind not in (None, VOCABULARY, kind):
            raise VocabMoveError(
                f"{path} already exists and holds an earlier {earlier.kind} "
                f"({_listed(sorted(earlier.files))}), which no {kind} replaces. Name another folder."
            )
        if any(target.iterdir()) and not overwrite:
            raise _already_exists(path)
    return target


def has_users_card(folder: Path) -> bool:
    """Whether the folder has a README.md that the user added or edited, which no output replaces."""
    names = [path.name for path in folder.glob("*") if path.name.lower() == CARD.lower()]
    return bool(names) and not earlier_output(folder).files.issuperset(names)


def check_file(path: PathLike, *, overwrite: bool, kind: str, is_ours: Callable[[Path], bool]) -> Path:
    """The same for one file. `is_ours` says whether a file that is there is a `kind` that vocabmove wrote."""
    require_flag("overwrite", overwrite)
    target = absolute(path)
    with _os_errors_explained(path):
        if not target.exists():
            return target
        if target.is_dir():
            raise VocabMoveError(f"{path} is a folder, and the output is a file. Use another name.")
        if not target.is_file() or (target.stat().st_size and not is_ours(target)):
            raise VocabMoveError(
                f"{path} already exists and is not a {kind} file that vocabmove wrote, so even "
                "overwrite=True leaves it alone. Use another name."
            )
    if not overwrite:
        raise _already_exists(path)
    return target


@contextmanager
def staged_folder(path: PathLike, *, overwrite: bool, kind: str = "model") -> Iterator[Path]:
    """An empty folder to fill. It replaces `path` if the block ends without an error."""
    target = check_output(path, overwrite=overwrite, kind=kind)
    with _os_errors_explained(path), _scratch_folder(target) as work:
        staging = work / "new"
        staging.mkdir()
        yield staging
        if has_users_card(target):
            (staging / CARD).unlink(missing_ok=True)
        files = [file for file in staging.rglob("*") if file.is_file()]
        with ThreadPoolExecutor(1) as pool:  # the checksums are taken while the disk is busy
            manifest = pool.submit(write_manifest, staging, kind)
            _fsync(files)
            manifest.result()
        _fsync(list(staging.glob(RECORD)))
        check_output(path, overwrite=overwrite, kind=kind)  # the folder may have changed meanwhile
        _swap(staging, target, aside=work.with_suffix(".previous"))


@contextmanager
def staged_file(
    path: PathLike, *, overwrite: bool, kind: str, is_ours: Callable[[Path], bool]
) -> Iterator[Path]:
    """A path at which to write one file. That replaces `path` if the block ends without an error."""
    target = check_file(path, overwrite=overwrite, kind=kind, is_ours=is_ours)
    with _os_errors_explained(path), _scratch_folder(target) as work:
        staging = work / "new"
        yield staging
        _fsync([staging])
        check_file(path, overwrite=overwrite, kind=kind, is_ours=is_ours)
        staging.replace(target)


def write_folder(path: PathLike, files: Mapping[str, str], *, overwrite: bool) -> None:
    """Write a vocabulary's text files, given by name."""
    with staged_folder(path, overwrite=overwrite, kind=VOCABULARY) as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(text.encode())


def write_text(path: PathLike, text: str, *, overwrite: bool) -> None:
    """Write one file. It can replace only a JSON file of ours that names the same format."""
    data = text.encode()
    kind = _json_format(data)

    def is_ours(found: Path) -> bool:
        with found.open("rb") as file:
            return kind is not None and _json_format(file.read(64)) == kind

    with staged_file(path, overwrite=overwrite, kind=kind or "text", is_ours=is_ours) as staging:
        staging.write_bytes(data)


def _json_format(start: bytes) -> str | None:
    """The kind, such as "move", of one of our JSON files, each of which begins by naming it."""
    found = re.match(rb'\{\s*"format":\s*"vocabmove-(\w+)"', start)
    return found[1].decode() if found else None


def _already_exists(path: PathLike) -> VocabMoveError:
    return VocabMoveError(f"{path} already exists. Pass overwrite=True to replace it, or use another name.")


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


@contextmanager
def _os_errors_explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VocabMoveError(
            f"Could not write {path}: {error.strerror or error}. Any earlier output is unchanged. "
            "Free some space or choose another place."
        ) from error


@contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """A scratch folder beside the target, because a rename is atomic only within one file system."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", suffix=".partial", dir=target.parent) as work:
        yield Path(work)


def _fsync(files: list[Path]) -> None:
    for file in files:
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def _swap(staging: Path, target: Path, aside: Path) -> None:
    if not target.exists():
        staging.rename(target)
        return
    shutil.copymode(target, staging)
    try:
        target.rename(aside)
        staging.rename(target)
    finally:
        if aside.exists():
            _settle(aside, target)


def _recover(target: Path) -> None:
    """Deal with the earlier output that a killed run had set aside."""
    random = "[!.]" * 8  # the part of the name that tempfile chose
    for aside in list(target.parent.glob(f".{glob.escape(target.name)}.{random}.previous")):
        _settle(aside, target)
        if not aside.exists():
            shutil.rmtree(aside.with_suffix(".partial"), ignore_errors=True)


def _settle(aside: Path, target: Path) -> None:
    """Put the earlier output back. If a new one has taken its name, move the user's files over to that."""
    if target.is_dir() and not any(target.iterdir()):
        target.rmdir()
    if not target.exists():
        aside.rename(target)
        return
    try:
        others = other_entries(aside, earlier_output(aside).files)
        is_replaced = target.is_dir() and holds_an_output(target)
        if not is_replaced or any(os.path.lexists(target / name) for name in others):
            raise FileExistsError("other files have taken its place")
        for name in others:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (aside / name).rename(target / name)
        with _scratch_folder(target) as work:  # so that a kill never leaves half of an output to be restored
            aside.rename(work / "replaced")
    except OSError as error:
        message = f"What {target} held before is still in {aside} ({error}). Take what you need from there."
        warnings.warn(message, VocabMoveWarning, stacklevel=2)
