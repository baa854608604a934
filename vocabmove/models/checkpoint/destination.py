"""Where a model may be written: as any output may, and never over its source or into a hub cache."""

import os
from itertools import count
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike, absolute, check_output
from vocabmove.models.checkpoint.read import Checkpoint


def check_destination(source: Checkpoint, output: PathLike, *, overwrite: bool) -> Path:
    """The absolute path of the output, unless writing there could lose something."""
    from huggingface_hub.constants import HF_HUB_CACHE

    target = absolute(output)
    folders = {"the hub's cache": Path(HF_HUB_CACHE), "the source model": source.files.folder}
    origin = getattr(source.live, "name_or_path", None)
    if origin and Path(origin).is_dir():
        folders["the folder that the model was loaded from"] = Path(origin)
    for what, folder in folders.items():
        if target.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(target):
            raise VocabMoveError(
                f"Writing {output} would change {what}, which is never written. Name another folder."
            )
    linked = {tensor.path for tensor in source.stored.values()} | set(source.files.folder.iterdir())
    if any(path.resolve().is_relative_to(target) for path in linked):
        raise VocabMoveError(
            f"{output} holds files of the source model, which is never written. Name another folder."
        )
    if any(
        part.name.startswith("models--") and (part / "snapshots").is_dir()
        for part in (target, *target.parents)
    ):
        raise VocabMoveError(f"{output} is in a hub cache, which is never written. Name another folder.")
    return check_output(output, overwrite=overwrite)


def interrupted_destination(folder: Path) -> Path:
    """A free name for what an interrupted run had learned, so that it never passes for a finished model."""
    endings = (f"-interrupted{f'-{number}' * (number > 1)}" for number in count(1))
    return next(path for end in endings if not os.path.lexists(path := folder.with_name(folder.name + end)))
