"""What a written folder says about itself: its record in `vocabmove.json`, and its saved move."""

from collections.abc import Collection
from typing import Any, NamedTuple

from vocabmove.core.move import Move, load_move
from vocabmove.tokenizer.hub import Repo

RECORD = "vocabmove.json"
MOVE = "vocabmove_move.json"
RECORD_FORMAT = 1

Spellings = dict[int, tuple[int, ...]]


class HubModel(NamedTuple):
    name: str
    revision: str


def read_record(files: Repo) -> dict[str, Any] | None:
    """The folder's record, or None if vocabmove did not write the folder."""
    return files.optional_json(RECORD)


def without_tokens(record: dict[str, Any], dropped: Collection[str]) -> dict[str, Any]:
    """The record, with no note of its own or of an earlier record spelling a token that was dropped."""
    notes = list(record.get("notes", ()))
    everything = "\n".join(notes)
    for quoted in sorted((f"`{token}`" for token in dropped if f"`{token}`" in everything), key=len)[::-1]:
        notes = [note.replace(quoted, "(a dropped token)") for note in notes]
    earlier = record.get("earlier")
    changed = {"notes": notes, "earlier": earlier and without_tokens(earlier, dropped)}
    return {key: changed.get(key, value) for key, value in record.items()}


def is_calibrated(files: Repo) -> bool:
    return "calibration" in (read_record(files) or {})


def read_only_tokens(files: Repo) -> Spellings:
    """Each id that the model reads and never writes, with the ids that it writes for the same text."""
    return {int(id): tuple(ids) for id, ids in (read_record(files) or {}).get("read_only", {}).items()}


def changed_body(files: Repo) -> set[str]:
    """The tensors into which training has merged a low-rank change, in any step of the folder's history."""
    record, names = read_record(files), set()
    while record:
        names |= set(record.get("body", {}).get("tensors", ()))
        record = record.get("earlier")
    return names


def hub_original(files: Repo) -> HubModel | None:
    """The model at the start of the folder's history, or None if that was not on the hub."""
    first = read_record(files) or {}
    while first.get("earlier"):
        first = first["earlier"]
    is_whole_repository = first.get("revision") and not first.get("subfolder")
    return HubModel(first["source"], first["revision"]) if is_whole_repository else None


def saved_move(files: Repo) -> Move | None:
    path = files.find(MOVE)
    return None if path is None else load_move(path)
