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
from vocabmove.core import move as moving
from vocabmove.core.move import Move
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.models.checkpoint import families
from vocabmove.models.checkpoint.choices import listing
from vocabmove.models.checkpoint.destination import (
    announce_interrupted,
    check_destination,
    interrupted_destination,
)
from vocabmove.models.checkpoint.framing import Framing, frame
from vocabmove.models.checkpoint.read import Checkpoint, ModelSource, open_checkpoint
from vocabmove.models.checkpoint.stored_ids import stored_ids
from vocabmove.models.checkpoint.tokenizer_files import with_qwen2s_splitter
from vocabmove.models.checkpoint.write import write_model
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.embeddings.new_specials import find_new_specials, with_distinct_rows
from vocabmove.models.embeddings.rows import METHODS, Method, build_rows
from vocabmove.tokenizer.terms import is_term, with_decoding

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
        pad_to_multiple_of = int(pad_to_multiple_of)
        if pad_to_multiple_of > MAX_PADDING_MULTIPLE:
            raise VocabMoveError(f"pad_to_multiple_of can be at most {MAX_PADDING_MULTIPLE:,}. 64 is usual.")
    given = new if isinstance(new, Move) else None
    vocabulary = new.new if isinstance(new, Move) else load(new, token=token, cache_dir=cache_dir)
    model = open_checkpoint(
        source, revision=revision, tokenizer=tokenizer, subfolder=subfolder, token=token, cache_dir=cache_dir
    )
    model.files.refuse_applied_adapter()
    if isinstance(donor, str) and (token is not None or cache_dir is not None):
        donor = open_checkpoint(donor, token=token, cache_dir=cache_dir).files.folder
    folder = check_destination(model, output, overwrite=overwrite)
    if given is not None and given.old.tokens != model.vocabulary.tokens:
        raise VocabMoveError(
            "The move does not start from this model's vocabulary. Use vm.move(vm.load(source), new)."
        )

    chosen = _overrides(given)
    framing = _frame(model, vocabulary, chosen)
    cautions = _cautions(model, framing, guessed_tokenizer=model.live is not None and tokenizer is None)
    for caution in cautions:
        warnings.warn(caution, VocabMoveWarning, stacklevel=2)
    overrides = _kept_rows(model.vocabulary, framing) | {
        vocabulary.tokens[id]: rows for id, rows in chosen.items()
    }
    # The saved move must name the rows that are really used.
    via = "text" if method == "text-mean" else given.via if given else "fragment"
    move, specials = find_new_specials(
        moving.move(model.vocabulary, framing.vocabulary, via=via, overrides=overrides)
    )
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
    record = write_model(
        model,
        framing.vocabulary,
        rows.tables,
        folder,
        record={
            "method": rows.method,
            "seed": int(seed),
            **({"training": training} if training else {}),
            "swapped_ids": framing.swapped,
            "notes": [*rows.notes, *framing.notes, *cautions],
        },
        overwrite=overwrite,
        move=move,
        ids=_surviving_ids(move) | framing.counterparts,
        pad_to_multiple_of=pad_to_multiple_of,
    )
    if training.get("interrupted"):
        announce_interrupted(folder, training["tokens"])
    return MovedModel(folder, move, rows.method, tuple(record["notes"]))


def _overrides(given: Move | None) -> dict[int, tuple[int, ...]]:
    """The old rows that the user chose for each new id. A move saved by version 0.1 does not mark them."""
    if given is None:
        return {}
    plain = moving.move(given.old, given.new, via=given.via)
    choices = enumerate(zip(given.sources, plain.sources, strict=True))
    return {id: rows for id, (rows, usual) in choices if id in given.overridden or rows != usual}


def _frame(model: Checkpoint, vocabulary: Vocabulary, overrides: dict[int, tuple[int, ...]]) -> Framing:
    configs = (model.config, model.generation_config or {})
    needed = {index for config in configs for key, index in stored_ids(config) if "suppress" not in key}
    padding_stays = None
    if model.config.get("model_type") in families.PADDING_STAYS:
        padding_stays = model.config.get("pad_token_id", model.vocabulary.roles.get("pad"))
    vocabulary, notes = _mended(model, vocabulary)
    framing = frame(
        model.vocabulary,
        vocabulary,
        needed=needed,
        padding_stays=padding_stays,
        causal=model.kind == "causal",
        overrides=_renamed(model.vocabulary, vocabulary) | overrides,
    )
    return replace(framing, notes=(*framing.notes, *notes))


def _mended(model: Checkpoint, vocabulary: Vocabulary) -> tuple[Vocabulary, list[str]]:
    """The same tokens, in a pipeline that works in the model's folder."""
    spec = vocabulary.backend.spec
    if _added_to(model.vocabulary, vocabulary) and (decodable := with_decoding(spec)) is not spec:
        note = "The decoder has a further step, so that added tokens with accents decode to themselves."
        return Vocabulary(decodable, vocabulary.backend.settings), [note]
    if resplit := with_qwen2s_splitter(model, vocabulary):
        return resplit, ["Texts are normalised and split as Qwen2's class insists, which suits these tokens."]
    return vocabulary, []


def _added_to(old: Vocabulary, new: Vocabulary) -> list[str]:
    """The added tokens that the model lacks, bar the terms of `extend`."""
    added = (entry["content"] for entry in new.backend.added_tokens if not is_term(entry))
    return [token for token in added if token not in old.ids]


def _renamed(old: Vocabulary, new: Vocabulary) -> dict[int, tuple[int, ...]]:
    """The old id of each token that `extend` gave a new name."""
    return {
        new.ids[token]: (old.ids[sources[0]],)
        for token, sources in new.backend.settings.get(moving.ROW_SOURCES, {}).items()
        if token in new.ids and len(sources) == 1 and sources[0] in old.ids and sources[0] not in new.ids
    }


def _cautions(model: Checkpoint, framing: Framing, *, guessed_tokenizer: bool) -> list[str]:
    cautions = list(framing.cautions)
    if framing.swapped:
        first, second = framing.swapped
        tokens = framing.vocabulary.tokens
        cautions.append(
            f"The model's padding id must stay {first}, so `{tokens[first]}` and `{tokens[second]}` swapped "
            f"the ids {second} and {first}. Encode with the folder's tokenizer, not the one that you passed."
        )
    old, height = model.vocabulary, model.layout.height
    added = _added_to(old, framing.vocabulary)
    # A table is padded to a round height. Any other spare rows were more likely added for some tokens.
    if added and height > len(old) and (guessed_tokenizer or height % 8):
        cautions.append(
            f"The model has {height - len(old):,} rows beyond its tokenizer, which were taken for padding. "
            f"If they were trained for {listing(added)}, pass the tokenizer that has them as tokenizer=."
        )
    elif height - len(old) > MOST_USUAL_PADDING:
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


def _kept_rows(old: Vocabulary, framing: Framing) -> dict[str | int, tuple[int, ...]]:
    """Each counterpart has its own old row, and so has an old token that was given a role."""
    new = framing.vocabulary
    holders = [new.tokens[id] for role, id in new.roles.items() if role != "unk"]
    rows: dict[str | int, tuple[int, ...]] = {
        token: (old.ids[token],) for token in holders if token in old.ids
    }
    return rows | {new.tokens[new_id]: (old_id,) for old_id, new_id in framing.counterparts.items()}


def _surviving_ids(move: Move) -> dict[int, int]:
    """The new id of each old token that was copied, and of the same spelling if it was copied twice."""
    ids: dict[int, int] = {}
    for index, (rows, route) in enumerate(zip(move.sources, move.routes, strict=True)):
        is_namesake = rows == (move.old.ids.get(move.new.tokens[index]),)
        copied = is_namesake or (route == "copied" and len(rows) == 1)
        if copied and (rows[0] not in ids or is_namesake):
            ids[rows[0]] = index
    return ids
