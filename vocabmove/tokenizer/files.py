"""Reading the bytes, text or JSON of a tokenizer file, however an editor saved it."""

import json
from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError

MAX_FILE_BYTES = 256 * 2**20  # the largest published tokenizer files are near 35 MB


def read_bytes(path: Path, *, first: int | None = None) -> bytes:
    """The whole file, or only its `first` bytes."""
    try:
        if first is None and path.stat().st_size > MAX_FILE_BYTES:
            raise VocabMoveError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB for a tokenizer.")
        with path.open("rb") as file:
            data = file.read(first)
    except OSError as error:
        raise VocabMoveError(f"Could not read {path}: {error.strerror}.") from error
    if data.startswith(b"version https://git-lfs"):
        raise VocabMoveError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if not data.strip() and len(data) != first:
        raise VocabMoveError(
            f"{path} is truncated or was never filled: it is empty. Download or save it again."
        )
    return data


def read_text(path: Path) -> str:
    data = read_bytes(path)
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a mark
    except UnicodeDecodeError as error:
        raise VocabMoveError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None


def read_lines(path: Path) -> list[str]:
    # str.splitlines() would also cut at U+2028 and its kin, which some vocabularies hold as tokens.
    text = read_text(path).replace("\r\n", "\n")
    return (text if "\n" in text else text.replace("\r", "\n")).rstrip(" \t\n").split("\n")


def read_json(path: Path, expected: type = dict) -> Any:
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise VocabMoveError(
            f"{path} is truncated or is not valid JSON ({error}). Download or save it again."
        ) from None
    if not isinstance(value, expected):
        wanted = "object" if expected is dict else "list"
        raise VocabMoveError(f"{path} should hold one JSON {wanted}, not a {type(value).__name__}.")
    return value
