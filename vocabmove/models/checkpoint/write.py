"""Write a model with new tables and a new vocabulary. The folder takes its name only once it is checked."""

import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from vocabmove._support.outputs import PathLike, staged_folder
from vocabmove.core.move import Move
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint import configs, tensors, weights
from vocabmove.models.checkpoint.check import check_folder
from vocabmove.models.checkpoint.choices import listing
from vocabmove.models.checkpoint.destination import check_destination
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.record import MOVE, RECORD, RECORD_FORMAT, read_record
from vocabmove.models.checkpoint.repositories import INDEX, WEIGHTS
from vocabmove.models.checkpoint.stored_ids import Config, Remapper, stored_ids
from vocabmove.models.checkpoint.tokenizer_files import tokenizer_files


def write_model(
    source: Checkpoint,
    vocabulary: Vocabulary,
    tables: Embeddings,
    output: PathLike,
    *,
    record: dict[str, Any],
    overwrite: bool = False,
    move: Move | None = None,
    ids: Mapping[int, int] | None = None,
    pad_to_multiple_of: int | None = None,
) -> dict[str, Any]:
    """Write the folder, and return its record with the writer's own decisions added to the notes.

    `ids` gives the new id of each old token that survives `move`. By default, no id changes.
    """
    check_destination(source, output, overwrite=overwrite)
    source.files.refuse_applied_adapter()
    notes = list(record.get("notes", ()))
    size = len(vocabulary)
    same_tokens = vocabulary.tokens == source.vocabulary.tokens
    if pad_to_multiple_of is None:
        height = max(size, source.layout.height) if same_tokens else size
    else:
        height = size + -size % pad_to_multiple_of

    rewritten = tensors.vocabulary_tensors(source, tables, tokens=size, height=height)
    if same_tokens and size < height == source.layout.height and tensors.is_unchanged(source, tables):
        rewritten = {}  # so that even the padding rows keep their logits
    ids = {index: index for index in range(size)} if ids is None else ids
    kept_padding = {} if rewritten else {index: index for index in range(size, height)}
    remapper = Remapper(source.vocabulary, vocabulary, {**ids, **kept_padding})
    config = configs.model_config(
        source, remapper, height=height, untie=source.tied and tables.output is not None
    )
    padding = range(size, height if rewritten else size)
    rewritten |= tensors.shift_positions(source, config, notes)
    suppress = [*padding, *_twins_of_the_end(source, move, config, ids, notes)]
    generation = configs.generation_config(source, remapper, config, suppress)
    texts = {"config.json": configs.as_json(config)}
    texts |= tokenizer_files(source, vocabulary, texts["config.json"], ids, notes)
    if generation is not None:
        texts["generation_config.json"] = configs.as_json(generation)
    notes += [*remapper.notes, *_describe_heights(source, size, height, padding)]
    earlier_record = read_record(source.files)
    earlier_move = source.files.find(MOVE) if earlier_record and move is None else None
    if unreached := sorted(set(source.files.unreached)):
        notes.append(f"The hub could not be asked for {listing(unreached, 9)}. Any that exist are left out.")

    record = {
        "format": RECORD_FORMAT,
        "vocabmove": version("vocabmove"),
        "source": type(source.live).__name__ if source.folder is None else _short_name(source),
        "revision": source.files.revision,
        **({"subfolder": source.files.subfolder} if source.files.subfolder else {}),
        "kind": source.kind,
        "tokens": {"old": len(source.vocabulary), "new": size},
        "rows": {"old": source.layout.height, "new": height},
        "rewritten": sorted(rewritten),
        "ids": {"old": _ids_by_key(source.config), "new": _ids_by_key(config)},
        **record,
        "notes": notes,
        "earlier": earlier_record,
    }
    with staged_folder(output, overwrite=overwrite) as folder:
        for name, path in source.companions.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
        for name, text in (texts | {RECORD: configs.as_json(record)}).items():
            (folder / name).write_bytes(text.encode())
        if move is not None:
            move.save(folder / MOVE)
        elif earlier_move:
            shutil.copyfile(earlier_move, folder / MOVE)
        _write_weights(source, rewritten, folder)
        check_folder(folder, source, vocabulary, set(rewritten))
    return record


def _write_weights(source: Checkpoint, rewritten: dict[str, np.ndarray], folder: Path) -> None:
    """Each tensor stays in its shard, and a newly untied head joins the input table's."""
    places: dict[str, str] = {}
    total = 0
    for file, shard in source.shards.items():
        names = list(shard)
        if source.layout.inputs[0] in shard:
            at = names.index(source.layout.inputs[0])
            names[at:at] = [name for name in rewritten if name not in source.stored]
        contents = {name: rewritten[name] if name in rewritten else shard[name] for name in names}
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        weights.write_file(folder / file, contents)
        places |= dict.fromkeys(names, file)
        total += sum(tensor.nbytes for tensor in contents.values())
    if list(source.shards) != [WEIGHTS]:
        index = {"metadata": {"total_size": total}, "weight_map": dict(sorted(places.items()))}
        (folder / INDEX).write_bytes(configs.as_json(index).encode())


def _twins_of_the_end(
    source: Checkpoint, move: Move | None, config: Config, ids: Mapping[int, int], notes: list[str]
) -> list[int]:
    """Special tokens seeded by the end of text, which could be generated in its place without stopping."""
    end = source.vocabulary.roles.get("eos")
    if move is None or end is None or source.kind not in ("causal", "seq2seq"):
        return []
    stops = {*_ids_by_key(config).get("eos_token_id", ()), move.new.roles["eos"], ids.get(end)}
    twins = [index for index, rows in enumerate(move.sources) if rows == (end,) and index not in stops]
    twins = [index for index in twins if move.new.pieces[index].role is not None]
    if twins:
        listed = listing(move.new.tokens[index] for index in twins)
        notes.append(f"Generation suppresses the other tokens that share the end of text's row: {listed}.")
    return twins


def _describe_heights(source: Checkpoint, size: int, height: int, padding: range) -> list[str]:
    notes = []
    spare = source.layout.height - len(source.vocabulary)
    if spare < 0:
        notes.append(
            f"The model had no rows for its last {-spare} special tokens, so they count as its mean row."
        )
    if spare > 0 and height == size:
        notes.append(f"Dropped the {spare:,} padding rows that belonged to no token.")
    if padding:
        notes.append(
            f"Padded the tables with {len(padding)} rows that belong to no token and are never generated."
        )
    return notes


def _ids_by_key(config: Config) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for key, index in stored_ids(config):
        found.setdefault(key, []).append(index)
    return found


def _short_name(source: Checkpoint) -> str:
    """A folder is recorded by its name alone, since the record may be published."""
    return source.files.folder.resolve().name if source.files.is_local else str(source.files.name)
