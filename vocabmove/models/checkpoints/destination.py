"""Where a model may be written."""

import json
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike, check_output
from vocabmove.models.checkpoints.source import Source


def check_destination(source: Source, output: PathLike, *, overwrite: bool) -> Path:
    """The absolute path of the output, unless writing there could lose something."""
    from huggingface_hub.constants import HF_HUB_CACHE

    target = Path(output).expanduser().resolve()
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
    check_output(output, overwrite=overwrite)
    if target.is_file():
        raise VocabMoveError(f"{output} is a file, and the output is a folder. Use another name.")
    if target.is_dir() and any(target.iterdir()) and not _holds_an_output(target):
        raise VocabMoveError(
            f"{output} does not hold a model or a vocabulary, so even overwrite=True leaves it alone. "
            "Name another folder, or delete this one yourself."
        )
    return target


def _holds_an_output(folder: Path) -> bool:
    if (folder / ".git").exists():
        return False
    try:
        return (folder / "tokenizer.json").is_file() or "model_type" in json.loads(
            (folder / "config.json").read_bytes()
        )
    except (OSError, ValueError, TypeError):
        return False
