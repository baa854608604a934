"""All of a new model folder that does not depend on its embeddings.

Building those may take an hour, so whatever could refuse the folder is decided here, beforehand.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import Move
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint import configs
from vocabmove.models.checkpoint.architecture import GENERATES
from vocabmove.models.checkpoint.licence import Licence, licence_of
from vocabmove.models.checkpoint.parts import text_part
from vocabmove.models.checkpoint.processor_files import processor_files
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.read_only import spellings_after
from vocabmove.models.checkpoint.record import MOVE, Spellings, read_only_tokens, read_record
from vocabmove.models.checkpoint.tensors import shift_positions
from vocabmove.models.checkpoint.token_ids import Config, Remapper, ids_by_key, stored_ids
from vocabmove.models.checkpoint.tokenizer_files import sentencepiece_file, tokenizer_files
from vocabmove.models.checkpoint.tokenizer_settings import listing


@dataclass(frozen=True)
class FolderPlan:
    source: Checkpoint
    vocabulary: Vocabulary
    move: Move | None
    height: int  # of the embedding matrix: the tokens, and then any padding rows
    keeps_padding: bool  # the padding rows are the source's own
    config: Config
    contents: dict[str, str | bytes]  # the generation config and the tokenizer's files, by name
    copies: dict[str, Path]  # the files that are copied as they are
    positions: dict[str, np.ndarray]  # position embeddings that follow the padding id
    read_only: Spellings
    licence: Licence
    earlier_record: Config | None
    notes: tuple[str, ...]


def plan_folder(
    source: Checkpoint,
    move: Move | None = None,
    counterparts: Mapping[int, int] | None = None,
    pad_to_multiple_of: int | None = None,
    *,
    read_only: bool = False,
) -> FolderPlan:
    """With no `move`, the vocabulary stays. `counterparts` has the new ids of the old special tokens."""
    source.files.refuse_applied_adapter()
    old = source.vocabulary
    new = old if move is None else move.new
    size, same_tokens = len(new), new.tokens == old.tokens
    # Rows after tokens that are known by their places may be more such, as an older Whisper's timestamps are.
    spare = source.layout.height - len(old) if same_tokens or source.last_ids else -1
    height = size + max(spare, 0)
    if pad_to_multiple_of is not None:
        padded = size + -size % int(pad_to_multiple_of)
        if source.last_ids and padded != height:
            raise VocabMoveError(
                "This model knows its last rows by their places, so none can be added. Leave out "
                f"pad_to_multiple_of, and choose the vocabulary's size instead: it has {height:,} rows now."
            )
        height = padded
    keeps_padding = height - size == spare
    new_padding = range(size, size if keeps_padding else height)

    ids = {id: id for id in range(size)} if move is None else {**_surviving_ids(move), **(counterparts or {})}
    ids |= {len(old) + at: size + at for at in range(spare) if keeps_padding}
    notes: list[str] = []
    remapper = Remapper(old, new, ids, (source.layout.height, height))
    config = configs.model_config(source, remapper, height)
    _require_fixed_padding(source, config)
    positions = shift_positions(source, config, notes)
    spellings = read_only_tokens(source.files)
    if move is not None:
        spellings = spellings_after(source, move, ids, read_only=read_only)
    suppress = [*new_padding, *spellings, *_twins_of_the_end(source, move, config, ids, notes)]
    suppress += _made_of_suppressed(source, move, notes)
    generation = configs.generation_config(source, remapper, config, suppress)
    for key, id in [*stored_ids(config), *stored_ids(generation or {})]:
        if (
            not 0 <= id < (height if keeps_padding or "suppress" in key else size)
            and (key, id) not in remapper.rowless
        ):
            raise VocabMoveError(
                f"The moved model's {key} would be {id}, and there are {size} tokens. "
                "Please report this, with the model and the vocabulary."
            )

    contents: dict[str, str | bytes] = {}
    if generation is not None:
        contents["generation_config.json"] = configs.as_json(generation)
    licence = licence_of(source)
    copies = source.companions | licence.files
    if new == old and source.has_own_tokenizer:
        copies |= source.files.tokenizer_files()
    else:
        config.pop("tokenizer_class", None)
        contents |= tokenizer_files(source, new, configs.as_json(config), notes)
        contents |= sentencepiece_file(source, new, notes)
        contents |= processor_files(source, remapper, counterparts or {})
    earlier_record = read_record(source.files)
    if move is None and earlier_record and (earlier_move := source.files.find(MOVE)):
        copies[MOVE] = earlier_move
    notes += [*remapper.notes, *_describe_heights(source, size, height, new_padding)]
    return FolderPlan(
        source,
        new,
        move,
        height,
        keeps_padding,
        config,
        contents,
        copies,
        positions,
        spellings,
        licence,
        earlier_record,
        tuple(notes),
    )


def _require_fixed_padding(source: Checkpoint, config: Config) -> None:
    before, after = source.text_config.get("pad_token_id"), text_part(config).get("pad_token_id")
    if source.architecture.padding_id == "fixed" and before not in (None, after):
        raise VocabMoveError(
            f"This model's positions depend on its padding id, {before}, which would become {after}. "
            "Use a vocabulary that keeps that id and gives no other token the padding role."
        )


def _surviving_ids(move: Move) -> dict[int, int]:
    """The new id of each old token that was copied, and of the same spelling if it was copied twice."""
    ids: dict[int, int] = {}
    for index, (rows, route) in enumerate(zip(move.sources, move.routes, strict=True)):
        is_namesake = rows == (move.old.ids.get(move.new.tokens[index]),)
        copied = is_namesake or (route == "copied" and len(rows) == 1)
        if copied and (rows[0] not in ids or is_namesake):
            ids[rows[0]] = index
    return ids


def _twins_of_the_end(
    source: Checkpoint, move: Move | None, config: Config, ids: Mapping[int, int], notes: list[str]
) -> list[int]:
    """Special tokens seeded by the end of text, which could be generated in its place without stopping."""
    end = source.vocabulary.roles.get("eos")
    if move is None or end is None or source.kind not in GENERATES:
        return []
    stops = {*ids_by_key(config).get("eos_token_id", ()), move.new.roles["eos"], ids.get(end)}
    twins = [index for index, rows in enumerate(move.sources) if rows == (end,) and index not in stops]
    twins = [index for index in twins if move.new.pieces[index].role is not None]
    if twins:
        listed = listing(move.new.tokens[index] for index in twins)
        notes.append(f"Generation suppresses the other tokens with the end of text's embedding: {listed}.")
    return twins


def _made_of_suppressed(source: Checkpoint, move: Move | None, notes: list[str]) -> list[int]:
    """New tokens that would let a speech model write what it must not, such as a bracket round a noise."""
    if move is None or source.kind != "speech":
        return []
    suppressed = set((source.generation_config or source.config).get("suppress_tokens") or ())
    found = [id for id, rows in enumerate(move.sources) if len(rows) > 1 and suppressed.intersection(rows)]
    if found:
        notes.append(
            f"Generation suppresses {len(found):,} new tokens, as it does one of the pieces of each."
        )
    return found


def _describe_heights(source: Checkpoint, size: int, height: int, padding: range) -> list[str]:
    notes = []
    spare = source.layout.height - len(source.vocabulary)
    if spare < 0:
        notes.append(f"The model had no embeddings for its last {-spare} special tokens, which get its mean.")
    if spare > 0 and height == size:
        notes.append(f"Dropped the {spare:,} padding rows that belonged to no token.")
    if padding:
        notes.append(f"Added {len(padding)} padding rows, which belong to no token and are never generated.")
    return notes
