"""`move_gguf`: the original model's GGUF, with the moved model's vocabulary and embeddings."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike, check_file, staged_file
from vocabmove.models.export.gguf import commands
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.models.export.notes import Notes
from vocabmove.notebook import markup

KIND = "GGUF"


@dataclass(frozen=True, repr=False)
class MovedGGUF:
    """The result of `move_gguf`. It can stand wherever a path can.

    Attributes:
        path: The file that was written.
        notes: Each decision that was taken on the way, as a sentence.
        command: A line for a POSIX shell that runs the file in llama.cpp: a chat, if it has a chat template.
    """

    path: Path
    notes: tuple[str, ...]
    command: str
    _chat: commands.ChatFormat

    @property
    def modelfile(self) -> str:
        """The text of a Modelfile for `ollama create`, with the file's own chat template."""
        return commands.modelfile(self.path, self._chat)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def resolve(self) -> Path:
        return self.path  # NumPy calls this on any path that it maps, as gguf's reader has it do

    def __repr__(self) -> str:
        return "\n- ".join([f"MovedGGUF({self.path.name!r})", *self.notes])

    def _repr_html_(self) -> str:
        return markup.paragraphs(repr(self))


def move_gguf(
    source_gguf: PathLike, moved: PathLike, output: PathLike, *, overwrite: bool = False
) -> MovedGGUF:
    """Write the moved model as a GGUF for llama.cpp, from the original's. It needs the `gguf` extra.

    The embeddings, the LM head, the vocabulary and the stored ids are replaced, and so is any matrix that
    training changed. In a quantised file, all that the move left alone keeps its bytes.

    Args:
        source_gguf: The GGUF of the model before the move, or any part of a split one. It is never changed.
        moved: The result of `move_model` or `calibrate`, or its folder.
        output: The file to write.
        overwrite: Replace an earlier output.

    >>> name = "distilbert/distilgpt2"
    >>> moved = models.move_model(name, vm.trim(name, ["the croissant"], size=300), "moved")
    >>> models.move_gguf("distilgpt2.gguf", moved, "moved.gguf").notes[0]  # doctest: +SKIP
    'token_embd.weight: 300 rows keep their Q8_0 bytes, and 0 are new.'
    """
    if importlib.util.find_spec("gguf") is None:
        raise VocabMoveError('move_gguf needs the `gguf` extra: pip install "vocabmove[gguf]".')
    from vocabmove.models.export.gguf import body, checks, files, metadata, tensors, tokenizer

    target, source, notes = MovedFolder(moved, KIND), files.read(source_gguf), Notes()
    target.check_not_an_input(output, source.parts)
    path = check_file(output, overwrite=overwrite, kind=KIND, is_ours=files.is_ours)
    checks.check_tokens(source, target)
    checks.check_shapes(source, target)
    checks.check_weights(source, target)
    tokenizer.check_tokenizer(source, target)

    hidden = tokenizer.hidden_ids(source, target)
    new_tensors = tensors.move_tensors(source, target, hidden, notes)
    new_body = body.move_body(source, target, notes)
    new_metadata = metadata.move_metadata(source, target, hidden, notes)
    with staged_file(output, overwrite=overwrite, kind=KIND, is_ours=files.is_ours) as staging:
        files.write(staging, new_metadata, new_tensors, new_body)
    chat = metadata.chat_format(files.GGUFFile([path], new_metadata, new_tensors))
    banned = () if files.HEAD in new_tensors else target.read_only
    return MovedGGUF(path, notes.finish(), commands.llama_command(path, chat, banned), chat)
