"""What a written folder says about itself: its record in `vocabmove.json`, and its saved move."""

from typing import Any, NamedTuple

from vocabmove.core.move import Move, load_move
from vocabmove.models.checkpoint.files import ModelFiles

RECORD = "vocabmove.json"
MOVE = "vocabmove_move.json"
RECORD_FORMAT = 1


class HubModel(NamedTuple):
    name: str
    revision: str


def read_record(files: ModelFiles) -> dict[str, Any] | None:
    """The folder's record, or None if vocabmove did not write the folder."""
    return files.optional_json(RECORD)


def is_calibrated(files: ModelFiles) -> bool:
    return "calibration" in (read_record(files) or {})


def hub_original(files: ModelFiles) -> HubModel | None:
    """The model at the start of the folder's history, or None if that was not on the hub."""
    first = read_record(files) or {}
    while first.get("earlier"):
        first = first["earlier"]
    is_whole_repository = first.get("revision") and not first.get("subfolder")
    return HubModel(first["source"], first["revision"]) if is_whole_repository else None


def saved_move(files: ModelFiles) -> Move | None:
    path = files.find(MOVE)
    return None if path is None else load_move(path)
