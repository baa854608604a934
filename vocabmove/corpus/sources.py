"""Finding a corpus's files, and telling by name those in a folder that hold no text."""

import difflib
import glob
import os
import re
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from vocabmove._support.bundled import bundled_folder
from vocabmove._support.errors import VocabMoveError, VocabMoveWarning

BUNDLED = ("reports", "pastry", "reports_held_out", "pastry_held_out", "support_requests", "python")
_CLUTTER = {"__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini"}
_SETTINGS = re.compile(r"(package(-lock)?|composer|[tj]sconfig(\..+)?|(.+[._-])?config|dataset_infos?)\.json")
_BOOKKEEPING = re.compile(r"(state|dataset_dict)\.json|cache-\w+\.arrow")  # of a folder that `datasets` saved
_BINARY = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|ico|tiff?|mp[34]|wav|flac|ogg|mov|[ot]tf|woff2?|so|dll|dylib|exe|o|pyc|class"
    r"|np[yz]|pt|safetensors)"
)
_SOURCE_CODE = re.compile(
    r"\.(py|ipynb|[mc]?[jt]sx?|vue|[ch](pp)?|cc|cs|go|rs|java|kt|scala|rb|php|swift|jl|r)"
)


def is_source_code(path: Path) -> bool:
    return _SOURCE_CODE.fullmatch(path.suffix.lower()) is not None


def why_left_out(path: Path) -> str | None:
    """Why a file that lies in a folder is no part of the corpus, if its name says so."""
    if _SETTINGS.fullmatch(path.name):
        return "settings"
    if _BOOKKEEPING.fullmatch(path.name) and any(path.parent.glob("dataset_[di]*.json")):
        return "a data set's bookkeeping"
    # Office keeps a lock file beside each open document.
    return "binary" if _BINARY.fullmatch(path.suffix.lower()) or path.name.startswith("~$") else None


def find_files(source: object) -> list[Path]:
    """Absolute paths in a fixed order, so that neither a change of folder nor the file system matters."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source) or "\n" in str(source):
        raise VocabMoveError(
            f"read_corpus takes the name of a file, a folder or a bundled corpus, not {source!r:.60}. "
            "Texts that are already in memory go straight to fit, as a list."
        )
    if source in BUNDLED and os.path.exists(source):
        message = f"{source!r} means the bundled corpus. For the one in this folder, write './{source}'."
        warnings.warn(message, VocabMoveWarning, stacklevel=2)
    if source == "python":
        return sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    if source in BUNDLED:
        return [bundled_folder("data") / f"{source}.txt"]
    name = os.path.expanduser(source)
    if os.path.exists(name):
        matches = [name]
    elif not (matches := glob.glob(name, recursive=True)):
        raise _not_found(name)
    elif any(map(os.path.isfile, matches)):
        # "**" also matches folders, whose files must not be counted a second time.
        matches = [
            match for match in matches if os.path.isfile(match) and _CLUTTER.isdisjoint(Path(match).parts)
        ]
    files = sorted({file for match in matches for file in _walk(Path(match).absolute())})
    if not files:
        raise VocabMoveError(f"{source} holds no files, apart from hidden ones.")
    return files


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        if not path.is_file():
            raise VocabMoveError(
                f"{path} is not a regular file, so it cannot be read twice. Pass its lines to fit instead."
            )
        yield path
        return
    try:
        children = [child for child in path.iterdir() if child.name[0] != "." and child.name not in _CLUTTER]
    except OSError as error:
        raise VocabMoveError(f"Could not read {path}: {error.strerror}.") from error
    for child in children:
        if child.is_file() or (child.is_dir() and not child.is_symlink()):
            yield from _walk(child)


def _not_found(name: str) -> VocabMoveError:
    if "://" in name:
        return VocabMoveError(f"read_corpus reads local files only. Download {name} first.")
    folder, base = os.path.split(name)
    nearby = glob.glob("*", root_dir=folder or ".") + ([] if folder else list(BUNDLED))
    close = difflib.get_close_matches(base, nearby, n=1)
    hint = f" Did you mean {os.path.join(folder, close[0])!r}?" if close else ""
    place = "" if os.path.isabs(name) else f" in {os.getcwd()}"
    return VocabMoveError(
        f"No file or folder matches {name[:200]!r}{place}.{hint} "
        f"The bundled corpora are {', '.join(BUNDLED)}."
    )
