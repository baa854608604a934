"""`move_adapter`: a PEFT adapter of the original model, rewritten for the moved one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike, check_output, staged_folder
from vocabmove.models.checkpoint.configs import as_json
from vocabmove.models.checkpoint.read import ModelSource
from vocabmove.models.checkpoint.weights import write_file
from vocabmove.models.checkpoint.written import WrittenModel
from vocabmove.models.export.adapter import checks, config, tokenizer
from vocabmove.models.export.adapter.files import CONFIG, PREFIX, WEIGHTS, AdapterSource, open_adapter
from vocabmove.models.export.adapter.tensors import TensorMover
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.models.export.notes import Notes

KIND = "adapter"
ALL_COPIED = "The adapter has no tensor for the embedding or the head, so its weights were copied."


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
            Passing it also says that the adapter belongs to it, whichever base the adapter names.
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
    target, notes = MovedFolder(moved, KIND), Notes()
    base = None if original is None else target.open_original(original)
    with open_adapter(adapter) as source:
        target.check_not_an_input(output, [source.folder])
        checks.check_method(source)
        checks.check_body_shapes(source, target)
        checks.check_layer_count(source, target)
        if base is None:
            checks.check_base_model(source, target)
        checks.check_embeddings(source, target)
        checks.check_changed_body(source, target, notes)

        mover = TensorMover(source, target, base)
        token_ids, token_rows = config.trainable_tokens(mover, notes)
        rebuilt = mover.move_all() | token_rows
        if broken := [key for key, values in rebuilt.items() if not np.isfinite(values).all()]:
            raise VocabMoveError(
                f"The moved {broken[0]} holds values that are not finite. Check the adapter's own."
            )
        copied = {
            key: tensor for key, tensor in source.tensors.items() if key not in source.trainable_token_keys
        }
        settings = source.config | config.base_model(moved, target) | token_ids
        settings |= config.weight_tying(source, target) | config.invocation_tokens(source, target)
        texts = {CONFIG: as_json(settings)} | tokenizer.tokenizer_files(source, target)

        with staged_folder(output, overwrite=overwrite, kind=KIND) as staging:
            for name, text in texts.items():
                (staging / name).write_bytes(text.encode())
            write_file(staging / WEIGHTS, copied | rebuilt)
        if source.tokenizer:
            notes.append("Its tokenizer has the new vocabulary, and the adapter's own template and settings.")
    names = ", ".join(key.removeprefix(PREFIX) for key in sorted(rebuilt))
    notes.insert(0, f"Rebuilt for {len(target.new):,} tokens: {names}." if rebuilt else ALL_COPIED)
    return MovedAdapter(folder, notes.finish())
