"""What a move will cost, before it is made."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from vocabmove._support.texts import as_texts
from vocabmove.core.move import Move
from vocabmove.core.vocabulary import VocabularySource, load
from vocabmove.models.checkpoint.adapt import adapt_vocabulary
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.checkpoint.read_only import is_read_only_by_default
from vocabmove.models.embeddings.methods import Inputs, plan_training
from vocabmove.models.embeddings.training.config import TrainingConfig


@dataclass(frozen=True, repr=False)
class Estimate:
    """The result of `estimate`.

    Attributes:
        minutes: Of training, or 0 if there is nothing to train.
        megabytes_before: The size of the original's weights.
        megabytes_after: The same once it is moved. It is less if training finds no reason to untie the head.
        unties_head: Whether the LM head will get embeddings of its own.
    """

    minutes: float
    megabytes_before: float
    megabytes_after: float
    unties_head: bool

    def __repr__(self) -> str:
        digits = 0 if abs(self.megabytes_after - self.megabytes_before) >= 10 else 1
        before, after = (f"{size:,.{digits}f}" for size in (self.megabytes_before, self.megabytes_after))
        size = f"stay at {after} MB" if before == after else f"go from {before} to {after} MB"
        reason = ", with the LM head untied (keep_tied=True avoids that)" * self.unties_head
        length = f"about {self.minutes:,.0f} minutes" if self.minutes >= 1.5 else "about a minute or less"
        time = f"Training will take {length}." if self.minutes else "Nothing needs training."
        return f"{time} The weights will {size}{reason}."


def estimate(
    source: ModelSource,
    new: VocabularySource | Move,
    corpus: Iterable[str] | None = None,
    *,
    tokenizer: VocabularySource | None = None,
    read_only: bool | None = None,
    keep_tied: bool = False,
    minutes: float | None = None,
    device: str | None = None,
    dtype: str | None = None,
) -> Estimate:
    """How long `move_model` will train with these arguments, and how large the result will be.

    The model is downloaded, and not run. The time comes from the device's speed at one matrix product,
    and on a GPU from the time that Python needs to keep it busy.

    Args:
        source: A hub name, a folder, or a model in memory.
        new: The new vocabulary, or a `Move`.
        corpus: The texts to train on.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        read_only: The model reads the new tokens, and writes only old ones. The default for phrases.
        keep_tied: Never untie the LM head from the embedding matrix.
        minutes: How long to train for.
        device: The torch device to train on.
        dtype: What the model runs in.

    >>> name = "distilbert/distilgpt2"
    >>> models.estimate(name, vm.extend(name, tokens=["croissant"]), minutes=2)
    Training will take about 2 minutes. The weights will stay at 352.8 MB.
    """
    config = TrainingConfig(dtype, device, minutes, keep_tied=keep_tied, read_only=read_only or False)
    model = open_checkpoint(source, tokenizer=tokenizer)
    move = adapt_vocabulary(model, new if isinstance(new, Move) else load(new), allow_untested=True).move
    if read_only is None:
        config = replace(config, read_only=is_read_only_by_default(model, move))
    inputs = Inputs(model, move, None if corpus is None else as_texts(corpus), None, config)
    plan = plan_training(inputs) if inputs.change.needs_training else None
    unties = bool(plan and plan.untied_head and model.tied)
    before = sum(tensor.nbytes for tensor in model.stored.values())
    after = before + _growth(model, len(move.new), unties=unties)
    return Estimate(plan.minutes if plan else 0, before / 1e6, after / 1e6, unties)


def _growth(model: Checkpoint, tokens: int, *, unties: bool) -> float:
    """In bytes."""
    layout = model.layout
    each = sum(model.stored[name].nbytes for name in layout.names) / layout.height
    head = model.stored[layout.inputs[0]].nbytes / layout.height * tokens
    return each * (tokens - layout.height) + head * (unties and not layout.tied_copies)
