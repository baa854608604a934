"""Carry a PEFT adapter from the original model to the moved one."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove._support.outputs import PathLike, check_output, staged_folder
from vocabmove.models.checkpoint.configs import as_json
from vocabmove.models.checkpoint.read import ModelSource
from vocabmove.models.checkpoint.weights import write_file
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.export.adapter import matching, settings
from vocabmove.models.export.adapter.reading import CONFIG, PREFIX, WEIGHTS, AdapterSource, open_adapter
from vocabmove.models.export.adapter.rows import Rebuilder
from vocabmove.models.export.history import History

KIND = "adapter"


@dataclass(frozen=True, repr=False)
class MovedAdapter(WrittenModel):
    """The result of `move_adapter`. It can stand wherever a path can.

    Attributes:
        folder: Where the adapter was written.
        notes: Each decision that was taken on the way, as a sentence.
    """

    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n- ".join([f"MovedAdapter({self.folder.name!r})", *self.notes])


def move_adapter(
    adapter: AdapterSource,
    moved: PathLike,
    output: PathLike,
    *,
    original: ModelSource | None = None,
    overwrite: bool = False,
) -> MovedAdapter:
    """Write a PEFT adapter of the original model as one of the moved model, for plain `from_pretrained`.

    Its tensors for the embedding and the head are rebuilt, and all others are copied. After a trim, it
    gives each surviving token the logit that it gave before.

    Args:
        adapter: A folder, a hub name or a `PeftModel`, trained on the model before the move.
        moved: The result of `move_model` or `calibrate`, or its folder.
        output: The folder to write.
        original: The model before the move. Some adapters need it, and it is usually found without this.
        overwrite: Replace an earlier output.

    >>> from peft import LoraConfig, get_peft_model
    >>> from transformers import AutoModelForCausalLM
    >>> name = "distilbert/distilgpt2"
    >>> lora = get_peft_model(AutoModelForCausalLM.from_pretrained(name), LoraConfig(target_modules=["wte"]))
    >>> moved = models.move_model(name, vm.trim(name, ["the croissant"], size=300), "moved")
    >>> models.move_adapter(lora, moved, "adapter").notes[0]
    'Rebuilt for 300 tokens: transformer.wte.lora_embedding_A.'
    """
    folder = check_output(output, overwrite=overwrite, kind=KIND)
    history = History(moved)
    given = None if original is None else matching.open_original(original, history)
    with open_adapter(adapter) as source:
        history.refuse_to_replace(output, [source.folder])
        settings.require_movable(source)
        matching.require_same_shapes(source, history)
        matching.require_every_layer(source, history)
        cautions = [] if given else matching.require_same_base(source, history)
        matching.require_same_tokens(source, history)

        rebuilder = Rebuilder(source, history, lambda: given or matching.find_original(source, history))
        tensors: settings.Tensors = dict(source.tensors)
        for key, name in source.names.items():
            if name.table and name.part != settings.TRAINED_ROWS:
                rebuilt = rebuilder.rebuild(key)
                tensors[key] = tensors[key] if rebuilt is None else rebuilt
        files, notes = history.model.files, list(cautions)
        config = source.config | {
            "base_model_name_or_path": str(files.folder.resolve() if files.is_local else files.name),
            "revision": files.revision,
        }
        settings.move_trained_tokens(config, tensors, rebuilder, notes)
        settings.untie(config, source, history)
        settings.respell_invocation(config, history)
        notes.insert(0, _describe(tensors, len(history.move.new)))
        if (source.folder / "tokenizer_config.json").is_file():
            notes.append("Left the adapter's old tokenizer and chat template behind. Use the moved model's.")

        with staged_folder(output, overwrite=overwrite, kind=KIND) as staging:
            (staging / CONFIG).write_bytes(as_json(config).encode())
            write_file(staging / WEIGHTS, tensors)
    for caution in cautions:
        warnings.warn(caution, VocabMoveWarning, stacklevel=2)
    return MovedAdapter(folder, tuple(notes))


def _describe(tensors: settings.Tensors, size: int) -> str:
    """Say which tensors were rebuilt, once they are known to be sound."""
    rebuilt = {key: values for key, values in tensors.items() if isinstance(values, np.ndarray)}
    for key, values in rebuilt.items():
        if not np.isfinite(values).all():
            raise VocabMoveError(
                f"The moved {key} holds values that are not finite. Check the adapter's own."
            )
    if not rebuilt:
        return "The adapter has no tensor for the embedding or the head, so its weights were copied."
    return f"Rebuilt for {size:,} tokens: {', '.join(key.removeprefix(PREFIX) for key in sorted(rebuilt))}."
