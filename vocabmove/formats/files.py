"""Reading the bytes, text or JSON of a tokenizer file, however an editor saved it."""

import json
from pathlib import Path
from typing import Any

from vocabmove.errors import VocabMoveError

MAX_FILE_BYTES = 256 * 2**20  # the largest published tokenizer files are near 35 MB


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise VocabMoveError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB for a tokenizer.")
        data = path.read_bytes()
    except OSError as error:
        raise VocabMoveError(f"Could not read {path}: {error.strerror}.") from error
    if data.startswith(b"version https://git-lfs"):
        raise VocabMoveError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if not data.strip():
        raise VocabMoveError(f"{path} is empty.")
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


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise VocabMoveError(
            f"{path} is not valid JSON: {error}. If it was cut short, fetch it again."
        ) from None
    if not isinstance(value, dict):
        raise VocabMoveError(f"{path} should hold one JSON object, not a {type(value).__name__}.")
    return value
