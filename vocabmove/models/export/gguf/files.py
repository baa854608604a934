"""A GGUF as metadata and tensors. The tensors stay on disk until they are written."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGUFValue, GGUFValueType
from gguf.gguf_writer import SHARD_NAME_FORMAT

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike

Metadata = dict[str, GGUFValue]

KEYS = gguf.Keys.Tokenizer
ARCHITECTURE = gguf.Keys.General.ARCHITECTURE
SUPPRESSED = "tokenizer.ggml.suppress_tokens"
EMBEDDING, HEAD, BIAS = "token_embd.weight", "output.weight", "output.bias"
# The SHA-256 of all that follows it. A program that copies the metadata into a file of its own breaks it.
CHECKSUM = "vocabmove.checksum"
_CHECKSUM_FIELD = re.compile(re.escape(CHECKSUM.encode()) + rb".{12}([0-9a-f]{64})", re.DOTALL)
_PART = re.compile(r"(.*)-\d{5}-of-\d{5}\.gguf")


class Tensor(NamedTuple):
    """`data` has the model's own shape, but in a quantised type each row is its bytes."""

    type: gguf.GGMLQuantizationType
    data: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        is_bytes = self.data.dtype == np.uint8
        return gguf.quant_shape_from_byte_shape(self.data.shape, self.type) if is_bytes else self.data.shape


@dataclass(frozen=True)
class GGUFFile:
    parts: list[Path]
    metadata: Metadata
    tensors: dict[str, Tensor]

    def get(self, key: str, default: Any = None) -> Any:
        return self.metadata[key].value if key in self.metadata else default

    def architecture_key(self, template: str) -> str:
        return template.format(arch=self.get(ARCHITECTURE))

    @property
    def architecture(self) -> gguf.MODEL_ARCH | None:
        """None if the gguf package does not know it."""
        known = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
        return known.get(self.get(ARCHITECTURE))


class _Reader(gguf.GGUFReader):
    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> np.ndarray:
        # The library slices a memmap for each token, which is slow and lets a damaged count run on for ever.
        return np.frombuffer(self.data, dtype, int(count), int(offset))


class _CheckedWrite(np.ndarray):
    def tofile(self, file: Any, *_: Any) -> None:
        # NumPy's own method ignores an error in its last buffer, as on a full disk.
        file.write(np.ascontiguousarray(self).reshape(-1).view(np.uint8).data)


def read(source: PathLike) -> GGUFFile:
    """Any part of a split file stands for the whole."""
    if not isinstance(source, str | os.PathLike):
        raise VocabMoveError(f"source_gguf must be the path of a GGUF file, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    parts, (metadata, tensors) = [path], _read_part(path)
    count = metadata["split.count"].value if "split.count" in metadata else 1
    if count > 1:
        named = _PART.fullmatch(path.name)
        if named is None:
            raise VocabMoveError(f"{path} is one of {count} parts. Name them as llama-gguf-split did.")
        parts = [path.with_name(SHARD_NAME_FORMAT.format(named[1], at, count)) for at in range(1, count + 1)]
        contents = [(metadata, tensors) if part == path else _read_part(part) for part in parts]
        metadata = contents[0][0]
        tensors = {name: tensor for _, found in contents for name, tensor in found.items()}
    kept = {key: value for key, value in metadata.items() if not key.startswith("split.") and key != CHECKSUM}
    return GGUFFile(parts, kept, tensors)


def _read_part(path: Path) -> tuple[Metadata, dict[str, Tensor]]:
    if not path.is_file():
        raise VocabMoveError(
            f"There is no file {path}. Pass the original model's .gguf file, with all its parts."
        )
    try:
        reader = _Reader(path)
        fields = [field for name, field in reader.fields.items() if not name.startswith("GGUF.")]
        # The library can write no empty list, and llama.cpp reads a missing one alike.
        metadata = {
            field.name: GGUFValue(field.contents(), *field.types[:2]) for field in fields if field.data
        }
    except (ValueError, KeyError, IndexError, OverflowError, RecursionError, OSError) as error:
        raise VocabMoveError(
            f"{path} is truncated or is not a little-endian GGUF file that the gguf package can read "
            f"({error}). Download it again, or upgrade gguf; in a git clone, run `git lfs pull`."
        ) from error
    if nested := [field.name for field in fields if len(field.types) > 2]:
        raise VocabMoveError(f"{path} has a list of lists ({nested[0]}), which the gguf package cannot copy.")
    return metadata, {tensor.name: Tensor(tensor.tensor_type, tensor.data) for tensor in reader.tensors}


def write(
    path: Path, metadata: Metadata, tensors: dict[str, Tensor], makers: dict[str, Callable[[], np.ndarray]]
) -> None:
    """A tensor that has a maker gets its data from that, in the same type and shape."""
    writer = gguf.GGUFWriter(path, metadata[ARCHITECTURE].value)
    writer.add_key_value(CHECKSUM, "0" * 64, GGUFValueType.STRING)
    for key, field in metadata.items():
        if key != ARCHITECTURE:
            writer.add_key_value(key, field.value, field.type, field.sub_type)
    if "general.alignment" in metadata:
        writer.data_alignment = metadata["general.alignment"].value
    for name, tensor in tensors.items():
        writer.add_tensor_info(name, tensor.data.shape, tensor.data.dtype, tensor.data.nbytes, tensor.type)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            writer.write_tensor_data((makers[name]() if name in makers else tensor.data).view(_CheckedWrite))
    finally:
        writer.close()
    _, at, digest = _checksums(path)
    with path.open("rb+") as file:
        file.seek(at)
        file.write(digest)


def is_ours(path: Path) -> bool:
    """Whether the file is as `write` left it."""
    stated, _, digest = _checksums(path)
    return stated is not None and stated == digest


def _checksums(path: Path) -> tuple[bytes | None, int, bytes]:
    """The stated checksum, where it lies, and the true one."""
    with path.open("rb") as file:
        found = _CHECKSUM_FIELD.search(file.read(512))
        if found is None:
            return None, 0, b""
        file.seek(found.end())
        return found[1], found.start(1), hashlib.file_digest(file, "sha256").hexdigest().encode()
