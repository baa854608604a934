"""Write a model with new embeddings. The folder takes its name only once it is checked."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import CARD, has_users_card, staged_folder
from vocabmove.models.checkpoint import configs, weights
from vocabmove.models.checkpoint.destination import check_destination, interrupted_destination
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.files import INDEX, WEIGHTS
from vocabmove.models.checkpoint.model_card import model_card
from vocabmove.models.checkpoint.plan import FolderPlan
from vocabmove.models.checkpoint.read import Checkpoint, open_checkpoint
from vocabmove.models.checkpoint.record import MOVE, RECORD, RECORD_FORMAT, without_tokens
from vocabmove.models.checkpoint.tensors import per_layer_tensor, vocabulary_tensors
from vocabmove.models.checkpoint.token_ids import ids_by_key


def write_folder(
    plan: FolderPlan,
    embeddings: Embeddings,
    output: Path,
    record: dict[str, Any],
    *,
    overwrite: bool = False,
    interrupted: bool = False,
) -> tuple[Path, list[str]]:
    """Write the folder, and return its path and all its notes. `record` says how the embeddings were built.

    What an `interrupted` run had learned goes beside `output`, and never replaces it.
    """
    source, size = plan.source, len(plan.vocabulary)
    output = check_destination(
        source, interrupted_destination(output) if interrupted else output, overwrite=overwrite
    )
    rewritten = plan.positions | vocabulary_tensors(
        source, embeddings, tokens=size, height=plan.height, keeps_padding=plan.keeps_padding
    )
    rewritten |= per_layer_tensor(source, plan.move, plan.height)
    if embeddings.body and source.is_quantised:
        raise VocabMoveError("The layers of a quantised model cannot be changed. Train the unquantised one.")
    merged = {
        name: weights.Merged(**vars(source.stored[name]), change=c) for name, c in embeddings.body.items()
    }
    rank = max((len(change.right) for change in embeddings.body.values()), default=0)
    is_untied = source.tied and embeddings.output is not None
    config = plan.config | ({"tie_word_embeddings": False} if is_untied else {})
    old, new = source.vocabulary, plan.vocabulary
    counts = {"added": len(new.ids.keys() - old.ids), "dropped": len(old.ids.keys() - new.ids)}
    kept_card = [f"Kept your {CARD}. Check that it still describes this model."] * has_users_card(output)
    record = {
        "format": RECORD_FORMAT,
        "vocabmove": version("vocabmove"),
        "source": type(source.live).__name__ if source.folder is None else _short_name(source),
        "revision": source.files.revision,
        **({"subfolder": source.files.subfolder} if source.files.subfolder else {}),
        "kind": source.kind,
        "tokens": {"old": len(old), "new": size, **counts},
        "rows": {"old": source.layout.height, "new": plan.height},
        "rewritten": sorted(rewritten),
        **({"body": {"rank": rank, "tensors": sorted(merged)}} if merged else {}),
        **({"read_only": plan.read_only} if plan.read_only else {}),
        "ids": {"old": ids_by_key(source.config), "new": ids_by_key(config)},
        **record,
        "notes": [*record.get("notes", ()), *plan.notes, *kept_card],
        "earlier": plan.earlier_record,
    }
    record = without_tokens(record, {old.tokens[id] for id in old.fixed_ids} - new.ids.keys())
    contents = plan.contents | {
        "config.json": configs.as_json(config),
        RECORD: configs.as_json(record),
        CARD: model_card(plan, record, is_untied=is_untied),
    }
    with staged_folder(output, overwrite=overwrite) as folder:
        for name, path in plan.copies.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if plan.move is not None:
            plan.move.save(folder / MOVE)
        _write_weights(source, {**rewritten, **merged}, folder)
        _check_weights(open_checkpoint(folder, tokenizer=plan.vocabulary), source, {*rewritten, *merged})
    if interrupted:
        print(f"Interrupted. What was learned is in {output}, and any earlier output is as it was.")
    return output, record["notes"]


def _write_weights(
    source: Checkpoint, rewritten: dict[str, np.ndarray | weights.Stored], folder: Path
) -> None:
    """Each tensor stays in its shard, and a newly untied head joins the embedding matrix's."""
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


def _check_weights(written: Checkpoint, source: Checkpoint, rewritten: set[str]) -> None:
    def fail(fault: str, next_step: str = "Please report this, with the model and the vocabulary.") -> None:
        raise VocabMoveError(f"The moved model failed its check and was not kept: {fault}. {next_step}")

    for name in source.stored.keys() - rewritten:
        before, after = source.stored[name], written.stored.get(name)
        if after is None or (after.dtype, after.shape) != (before.dtype, before.shape):
            fail(f"the tensor {name} was lost or changed")
    if not set(source.layout.names) <= set(written.layout.names):
        fail("one of its vocabulary tensors has the wrong height")
    for name in rewritten:
        values = written.tensor(name).reshape(-1)
        chunks = np.array_split(values, values.nbytes // weights.CHUNK_BYTES + 1)
        if not all(np.isfinite(chunk).all() for chunk in chunks):
            fail(
                f"{name} holds values that are not finite as {values.dtype}",
                "Check the source's own embeddings, or try method='mean'.",
            )


def _short_name(source: Checkpoint) -> str:
    """A folder is recorded by its name alone, since the record may be published."""
    return source.files.folder.resolve().name if source.files.is_local else str(source.files.name)
