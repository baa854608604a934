"""Move a model onto a new vocabulary, from its files to a checked folder."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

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
from vocabmove.models.checkpoint.adapt import adapt_vocabulary
from vocabmove.models.checkpoint.destination import check_destination
from vocabmove.models.checkpoint.plan import plan_folder
from vocabmove.models.checkpoint.read import ModelSource, open_checkpoint
from vocabmove.models.checkpoint.read_only import is_read_only_by_default
from vocabmove.models.checkpoint.write import write_folder
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.embeddings.methods import METHODS, build_embeddings
from vocabmove.models.embeddings.special_tokens import find_new_specials, with_distinct_specials
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.runtime.runner import runtime_kind

MAX_PADDING_MULTIPLE = 65_536


@dataclass(frozen=True, repr=False)
class MovedModel(WrittenModel):
    """The result of `move_model`. It can stand wherever a path can.

    Attributes:
        folder: Where the model was written.
        move: Where each of its embeddings came from.
        method: The method that built the embeddings.
        notes: Each decision that was taken on the way, as a sentence.
    """

    move: Move
    method: str
    notes: tuple[str, ...]

    @property
    def vocabulary(self) -> Vocabulary:
        """The new vocabulary, with the model's post-processor and any special tokens that it needs."""
        return self.move.new

    @property
    def kind(self) -> str:
        """What sort of model it is, such as "causal", "masked", "sentence", "seq2seq" or "speech"."""
        return runtime_kind(open_checkpoint(self.folder))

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
    method: str = "auto",
    *,
    revision: str | None = None,
    tokenizer: VocabularySource | None = None,
    donor: ModelSource | None = None,
    read_only: bool | None = None,
    keep_tied: bool = False,
    freeze_old: bool = False,
    minutes: float | None = None,
    device: str | None = None,
    dtype: str | None = None,
    pad_to_multiple_of: int | None = None,
    allow_untested: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: PathLike | None = None,
) -> MovedModel:
    """Write `source` with the vocabulary `new` to the folder `output`, for plain `from_pretrained`.

    By default, the embeddings of old tokens are copied, so a trim needs no torch. Those of new tokens are
    trained, with the original as the teacher. For a large change to a causal model, the LM head is untied,
    and its embeddings for the new tokens' first pieces change too. A read-only model's head is untied too,
    and its layers get a low-rank change.

    Args:
        source: A hub name, a folder, or a model in memory. It is never changed.
        new: Anything that `vm.load` takes, or a `Move` from the model's vocabulary, whose choices are kept.
        output: The folder to write.
        corpus: Texts like those that the model will read, to train on. Without them it writes its own.
        method: How the new embeddings are built. "auto" trains them, which needs torch, or refuses. The
            others are "distilled", "mean", "text-mean", "first-piece", "similar", "donor" and "noise".
        revision: The branch, tag or commit of a hub name.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        donor: A model that already has the vocabulary `new`.
        read_only: The model reads the new tokens, and writes only old ones. The default for phrases.
        keep_tied: Never untie the LM head from the embedding matrix, which would add parameters.
        freeze_old: Change no old weight: not in the head, nor in the layers of a read-only model.
        minutes: How long to train for; longer gives a better model. Loading and writing come on top.
        device: The torch device to train on. By default a CUDA GPU if there is one, and otherwise the CPU.
        dtype: What the model runs in, such as "bfloat16". By default as it is stored, where that is faster.
        pad_to_multiple_of: Round the vocabulary size up to a multiple of this.
        allow_untested: Change the special ids of a model with its own code, which you have checked.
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
    require_choice("method", method, ["auto", *METHODS])
    require_flag("allow_untested", allow_untested)
    config = TrainingConfig(dtype, device, minutes, seed, keep_tied, freeze_old, read_only or False)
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
    via = METHODS[method].via if method in METHODS else None
    adapted = adapt_vocabulary(model, new, via=via, allow_untested=allow_untested)
    move, specials = find_new_specials(adapted.move)
    if read_only is None:
        config = replace(config, read_only=is_read_only_by_default(model, move))
    plan = plan_folder(model, move, adapted.counterparts, pad_to_multiple_of, read_only=config.read_only)
    for caution in adapted.cautions:
        warnings.warn(caution, VocabMoveWarning, stacklevel=2)

    # Build the new embeddings.
    built = build_embeddings(model, move, method, corpus, donor, config)
    built = with_distinct_specials(built, move, specials, config.seed)

    # Write the folder, which takes its name only once it is whole and checked.
    record = {
        "method": built.method,
        "seed": config.seed,
        **({"training": built.training.record()} if built.training else {}),
        "swapped_ids": adapted.swapped,
        "notes": [*built.notes, *adapted.notes, *adapted.cautions],
    }
    interrupted = bool(built.training and built.training.interrupted)
    folder, notes = write_folder(
        plan, built.embeddings, folder, record, overwrite=overwrite, interrupted=interrupted
    )
    return MovedModel(folder, move, built.method, tuple(notes))
