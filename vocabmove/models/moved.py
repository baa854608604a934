"""Move a model onto a new vocabulary, from its files to a checked folder."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning, require_choice, require_count
from vocabmove._support.outputs import PathLike
from vocabmove.core import moving
from vocabmove.core.moving import Move
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.models.checkpoints import families
from vocabmove.models.checkpoints.destination import check_destination
from vocabmove.models.checkpoints.framing import Framing, frame
from vocabmove.models.checkpoints.source import ModelSource, Source, open_source
from vocabmove.models.checkpoints.stored_ids import stored_ids
from vocabmove.models.checkpoints.writing import write_model
from vocabmove.models.checkpoints.written import WrittenModel
from vocabmove.models.methods.rows import METHODS, Method, build_rows, by_text

MAX_PADDING_MULTIPLE = 65_536
MOST_USUAL_PADDING = 2_048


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
        """The new vocabulary, with the model's framing and any special tokens that the model needs."""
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
    pad_to_multiple_of: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> MovedModel:
    """Write `source` with the vocabulary `new` to the folder `output`, for plain `from_pretrained`.

    Args:
        source: A hub name, a folder, or a model in memory. It is never changed.
        new: Anything that `vm.load` takes, or a `Move` from the model's vocabulary, whose choices are kept.
        output: The folder to write.
        corpus: Texts like those that the model will read. The better methods need them.
        method: How the new rows are built. "auto" is the best that the other arguments allow.
        revision: The branch, tag or commit of a hub name.
        tokenizer: The model's own tokenizer, where it does not lie beside the weights.
        donor: A model that already has rows for `new`.
        keep_tied: Never untie the head from the input table, which would add parameters.
        pad_to_multiple_of: Round the height of the tables up to a multiple of this.
        seed: For the methods that draw random numbers.
        overwrite: Replace an earlier output.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.extend(name, ["the croissant"] * 2, add=2), "moved")
    >>> len(moved.vocabulary), moved.method
    (50259, 'mean')
    """
    require_choice("method", method, METHODS)
    require_count("seed", seed)
    if pad_to_multiple_of is not None:
        require_count("pad_to_multiple_of", pad_to_multiple_of, minimum=1)
        pad_to_multiple_of = int(pad_to_multiple_of)
        if pad_to_multiple_of > MAX_PADDING_MULTIPLE:
            raise VocabMoveError(f"pad_to_multiple_of can be at most {MAX_PADDING_MULTIPLE:,}. 64 is usual.")
    given = new if isinstance(new, Move) else None
    vocabulary = new.new if isinstance(new, Move) else load(new)
    model = open_source(source, revision=revision, tokenizer=tokenizer)
    folder = check_destination(model, output, overwrite=overwrite)
    if given is not None and given.old.tokens != model.vocabulary.tokens:
        raise VocabMoveError(
            "The move does not start from this model's vocabulary. Use vm.move(vm.load(source), new)."
        )

    framing = _frame(model, vocabulary)
    cautions = _cautions(model, framing)
    for caution in cautions:
        warnings.warn(caution, VocabMoveWarning, stacklevel=2)
    move = _plan(model.vocabulary, framing, given)
    if method == "text-mean":
        move = by_text(move)  # so that the saved move names the rows that are really used
    rows = build_rows(model, move, method=method, corpus=corpus, donor=donor, keep_tied=keep_tied, seed=seed)
    record = write_model(
        model,
        framing.vocabulary,
        rows.tables,
        folder,
        record={
            "method": rows.method,
            "seed": int(seed),
            "swapped_ids": framing.swapped,
            "notes": [*rows.notes, *framing.notes, *cautions],
        },
        overwrite=overwrite,
        move=move,
        ids=_surviving_ids(move) | framing.counterparts,
        pad_to_multiple_of=pad_to_multiple_of,
    )
    return MovedModel(folder, move, rows.method, tuple(record["notes"]))


def _frame(model: Source, vocabulary: Vocabulary) -> Framing:
    configs = (model.config, model.generation_config or {})
    needed = {index for config in configs for key, index in stored_ids(config) if "suppress" not in key}
    padding_stays = None
    if model.config.get("model_type") in families.PADDING_STAYS:
        padding_stays = model.config.get("pad_token_id", model.vocabulary.roles.get("pad"))
    return frame(
        model.vocabulary,
        vocabulary,
        needed=needed,
        padding_stays=padding_stays,
        may_pad_left=model.kind == "causal",
    )


def _cautions(model: Source, framing: Framing) -> list[str]:
    cautions = []
    if framing.swapped:
        first, second = framing.swapped
        tokens = framing.vocabulary.tokens
        cautions.append(
            f"The model's padding id must stay {first}, so `{tokens[first]}` and `{tokens[second]}` swapped "
            f"the ids {second} and {first}. Encode with the folder's tokenizer, not the one that you passed."
        )
    if model.layout.height - len(model.vocabulary) > MOST_USUAL_PADDING:
        cautions.append(
            f"The model has {model.layout.height:,} rows for {len(model.vocabulary):,} tokens. "
            "If that is not its own tokenizer, pass the right one as tokenizer=."
        )
    if (model_type := model.config.get("model_type")) not in families.TESTED:
        cautions.append(
            f"The model type {model_type!r} is untested. Its tables and stored ids were moved, but its "
            "code may assume other things of the vocabulary. Check the result with models.evaluate."
        )
    return cautions


def _plan(old: Vocabulary, framing: Framing, given: Move | None) -> Move:
    """The move onto the framed vocabulary, in which each counterpart has its own old row."""
    tokens = framing.vocabulary.tokens
    overrides: dict[str | int, tuple[int, ...]] = {
        tokens[new_id]: (old_id,) for old_id, new_id in framing.counterparts.items()
    }
    if given is None:
        return moving.move(old, framing.vocabulary, overrides=overrides)
    plain = moving.move(old, given.new, via=given.via)
    choices = zip(given.new.tokens, given.sources, plain.sources, strict=True)
    overrides |= {token: chosen for token, chosen, usual in choices if chosen != usual}
    return moving.move(old, framing.vocabulary, via=given.via, overrides=overrides)


def _surviving_ids(move: Move) -> dict[int, int]:
    """The new id of each old token that was copied, and of the same spelling if it was copied twice."""
    ids: dict[int, int] = {}
    for index, (rows, route) in enumerate(zip(move.sources, move.routes, strict=True)):
        copied = route == "copied" and len(rows) == 1
        if copied and (rows[0] not in ids or move.old.tokens[rows[0]] == move.new.tokens[index]):
            ids[rows[0]] = index
    return ids
