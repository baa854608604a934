"""Move a model onto a new vocabulary, from its files to a checked folder."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from vocabmove._support.errors import (
    VocabMoveError,
    VocabMoveWarning,
    require_choice,
    require_count,
    require_flag,
)
from vocabmove._support.outputs import PathLike
from vocabmove.core.move import Move
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.models.checkpoint.adapt import adapt
from vocabmove.models.checkpoint.destination import (
    announce_interrupted,
    check_destination,
    interrupted_destination,
)
from vocabmove.models.checkpoint.plan import plan_folder
from vocabmove.models.checkpoint.read import ModelSource, open_checkpoint
from vocabmove.models.checkpoint.write import write_folder
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.embeddings.new_specials import find_new_specials, with_distinct_rows
from vocabmove.models.embeddings.rows import METHODS, Method, build_rows

MAX_PADDING_MULTIPLE = 65_536


@dataclass(frozen=True, repr=False)
class MovedModel(WrittenModel):
    """The result of `move_model`. It can stand wherever a path can.

    Attributes:
        folder: Where the model was written.
        move: Where each of its rows came from.
        method: The method that built the rows.
        notes: Each decision that was taken on the way, as a sentence.
    """

    move: Move
    method: str
    notes: tuple[str, ...]

    @property
    def vocabulary(self) -> Vocabulary:
        """The new vocabulary, with the model's post-processor and any special tokens that it needs."""
        return self.move.new

    def __repr__(self) -> str:
        sizes = f"{len(self.move.old):,} to {len(self.vocabulary):,} tokens"
        return "\n- ".join(
            [f"MovedModel({self.folder.name!r}, {sizes}, method={self.method!r})", *self.notes]
        )


def move_model(
    source: ModelSource,
    new: VocabularySource | Move,
    output: PathLike,
    corpus: Iterable[str] | None = None,
    method: Method = "auto",
    *,
    revision: str | None = None,
    tokenizer: VocabularySource | None = None,
    donor: ModelSource | None = None,
    keep_tied: bool = False,
    freeze_old: bool = False,
    minutes: float | None = None,
    device: str | None = None,
    pad_to_multiple_of: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: PathLike | None = None,
) -> MovedModel:
    """Write `source` with the vocabulary `new` to the folder `output`, for plain `from_pretrained`.

    Args:
        source: A hub name, a folder, or a model in memory. It is never changed.
        new: Anything that `vm.load` takes, or a `Move` from the model's vocabulary, whose choices are kept.
        output: The folder to write.
        corpus: Texts like those that the model will read. The better methods need them.
        method: How the new rows are built. "auto" trains them, which needs torch, or refuses.
        revision: The branch, tag or commit of a hub name.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        donor: A model that already has rows for `new`.
        keep_tied: Never untie the head from the input table, which would add parameters.
        freeze_old: Keep every copied row exactly, even the output rows of the new tokens' first pieces.
        minutes: The most time to teach the new rows for. Loading and writing add a little.
        device: The torch device to teach on. By default a CUDA GPU if there is one, and otherwise the CPU.
        pad_to_multiple_of: Round the height of the tables up to a multiple of this.
        seed: For the methods that draw random numbers.
        overwrite: Replace an earlier output.
        subfolder: The folder inside `source` that holds the model.
        token: The hub access token. By default, the one that `hf auth login` stored.
        cache_dir: Where downloads are kept. By default, the hub's own cache.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved", method="mean")
    >>> len(moved.vocabulary), moved.method
    (50259, 'mean')
    """
    require_choice("method", method, METHODS)
    require_count("seed", seed)
    require_flag("keep_tied", keep_tied)
    if pad_to_multiple_of is not None:
        require_count("pad_to_multiple_of", pad_to_multiple_of, minimum=1)
        if pad_to_multiple_of > MAX_PADDING_MULTIPLE:
            raise VocabMoveError(f"pad_to_multiple_of can be at most {MAX_PADDING_MULTIPLE:,}. 64 is usual.")

    # Read the model, and plan its new folder. All that can refuse the move comes before any training.
    new = new if isinstance(new, Move) else load(new, token=token, cache_dir=cache_dir)
    model = open_checkpoint(
        source, revision=revision, tokenizer=tokenizer, subfolder=subfolder, token=token, cache_dir=cache_dir
    )
    if isinstance(donor, str) and (token is not None or cache_dir is not None):
        donor = open_checkpoint(donor, token=token, cache_dir=cache_dir).files.folder
    folder = check_destination(model, output, overwrite=overwrite)
    adapted = adapt(model, new, via_text=method == "text-mean")
    move, specials = find_new_specials(adapted.move)
    plan = plan_folder(model, move, adapted.counterparts, pad_to_multiple_of)
    for caution in adapted.cautions:
        warnings.warn(caution, VocabMoveWarning, stacklevel=2)

    # Build the new embeddings.
    rows = build_rows(
        model,
        move,
        method=method,
        corpus=corpus,
        donor=donor,
        keep_tied=keep_tied,
        freeze_old=freeze_old,
        minutes=minutes,
        device=device,
        seed=seed,
    )
    rows = with_distinct_rows(rows, move, specials, int(seed))
    training = rows.training or {}
    if training.get("interrupted"):
        folder = interrupted_destination(folder, training["tokens"])

    # Write the folder, which takes its name only once it is whole and checked.
    record = {
        "method": rows.method,
        "seed": int(seed),
        **({"training": training} if training else {}),
        "swapped_ids": adapted.swapped,
        "notes": [*rows.notes, *adapted.notes, *adapted.cautions],
    }
    written = write_folder(plan, rows.tables, folder, record=record, overwrite=overwrite)
    if training.get("interrupted"):
        announce_interrupted(folder, training["tokens"])
    return MovedModel(folder, move, rows.method, tuple(written["notes"]))
