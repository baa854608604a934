"""Safetensors files, one tensor at a time, so that memory does not follow the size of the model.

The `safetensors` library validates every file. It cannot copy a tensor without loading it, nor read
every dtype into NumPy, so the bytes are moved here.
"""

import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.embeddings import LowRank

FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class Stored:
    """Where a tensor lies on disk."""

    path: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    nbytes: int

    @property
    def float_type(self) -> np.dtype:
        if self.dtype not in FLOATS:
            raise VocabMoveError(f"{self.path.name} stores this tensor as {self.dtype}, not as a float.")
        if self.dtype == "BF16":
            import ml_dtypes  # only here: its import takes a quarter of a small move's time

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(FLOATS[self.dtype])

    def read(self) -> np.ndarray:
        values = np.fromfile(self.path, np.uint8, count=self.nbytes, offset=self.start)
        self._require_all(len(values), self.nbytes)
        return values.view(self.float_type).reshape(self.shape)

    def copy_to(self, target: BinaryIO) -> None:
        buffer = memoryview(bytearray(min(CHUNK_BYTES, self.nbytes)))
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.nbytes, CHUNK_BYTES):
                chunk = buffer[: self.nbytes - done]
                self._require_all(file.readinto(chunk), len(chunk))
                target.write(chunk)

    def _require_all(self, got: int, wanted: int) -> None:
        if got != wanted:
            raise VocabMoveError(
                f"{self.path} was truncated while it was being read. Download or save it again."
            )


@dataclass(frozen=True)
class Merged(Stored):
    """A stored weight plus a low-rank change. It is in memory only while it is written."""

    change: LowRank

    def read(self) -> np.ndarray:
        return (super().read().astype(np.float32) + self.change.left @ self.change.right).astype(
            self.float_type
        )

    def copy_to(self, target: BinaryIO) -> None:
        target.write(_bytes_of(self.read()).data)


def read_header(path: Path) -> dict[str, Stored]:
    """The tensors of one file, in the order in which they are stored."""
    try:
        with path.open("rb") as file, safe_open(path, "numpy"):
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length))
    except OSError as error:
        raise VocabMoveError(f"Could not read {path}: {error.strerror or error}.") from error
    except SafetensorError as error:
        raise VocabMoveError(
            f"{path} is truncated or is not a safetensors file ({error}). Download or save it again; "
            "in a git clone, run `git lfs pull`."
        ) from error
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        begin, end = entry["data_offsets"]
        tensors[name] = Stored(path, entry["dtype"], tuple(entry["shape"]), 8 + length + begin, end - begin)
    return tensors


def write_file(path: Path, tensors: Mapping[str, Stored | np.ndarray]) -> None:
    """Write arrays from memory and stored tensors from disk, the latter byte for byte."""
    dtype_names = {dtype: name for name, dtype in FLOATS.items()}
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in tensors.items():
        dtype = tensor.dtype if isinstance(tensor, Stored) else dtype_names[tensor.dtype.name]
        header[name] = {
            "dtype": dtype,
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            if isinstance(tensor, Stored):
                tensor.copy_to(file)
            else:
                file.write(_bytes_of(tensor).data)


def same_values(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays are the same to the byte."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    left, right = _bytes_of(first), _bytes_of(second)
    starts = range(0, len(left), CHUNK_BYTES)
    return all(np.array_equal(left[at : at + CHUNK_BYTES], right[at : at + CHUNK_BYTES]) for at in starts)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
