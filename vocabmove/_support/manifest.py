"""The manifest: the checksum of each file that vocabmove wrote into a folder, kept in `vocabmove.json`.

A file's name proves nothing, since everyone's weights are `model.safetensors`.
"""

import json
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

RECORD = "vocabmove.json"
VOCABULARY = "vocabulary"
CHUNK_BYTES = 2**20
LEAST_CACHED_BYTES = 2**25

_large_checksums: dict[tuple[int, ...], str] = {}


class Output(NamedTuple):
    """What vocabmove wrote into a folder."""

    kind: str | None
    files: frozenset[str]  # those that are still as it wrote them


def write_manifest(folder: Path, kind: str) -> None:
    """List the folder's files in its record. A vocabulary needs none, and so stays two standard files."""
    names = _file_names(folder)
    if kind == VOCABULARY and set(names) == _vocabulary_files(folder):
        return
    files = {name: _checksum(folder / name) for name in names if name != RECORD}
    record = _read_json(folder / RECORD) | {"output": kind, "files": files}
    (folder / RECORD).write_bytes((json.dumps(record, indent=2, ensure_ascii=False) + "\n").encode())


def earlier_output(folder: Path) -> Output:
    record = _read_json(folder / RECORD)
    if isinstance(listed := record.get("files"), dict) and "output" in record:
        found = [name for name in _file_names(folder) if name in listed]
        intact = {name for name in found if _checksum(folder / name) == listed[name]}
        return Output(record["output"], frozenset({RECORD, *intact}))
    files = _vocabulary_files(folder)
    return Output(VOCABULARY if files else None, files)


def holds_an_output(folder: Path) -> bool:
    return (folder / RECORD).is_file() or bool(_vocabulary_files(folder))


def other_entries(folder: Path, own: frozenset[str], prefix: str = "") -> list[str]:
    """Everything but the files `own`. A folder that holds none of those is named whole."""
    others = []
    for path in sorted((folder / prefix).iterdir()):
        name = prefix + path.name
        if any(file.startswith(f"{name}/") for file in own):
            others += other_entries(folder, own, f"{name}/")
        elif name not in own:
            others.append(name)
    return others


def _file_names(folder: Path, prefix: str = "") -> list[str]:
    """The plain files. vocabmove writes no link and no hidden folder."""
    names = []
    for path in sorted((folder / prefix).iterdir()):
        if path.is_symlink():
            continue
        if path.is_file():
            names.append(prefix + path.name)
        elif path.is_dir() and not path.name.startswith("."):
            names += _file_names(folder, f"{prefix}{path.name}/")
    return names


def _vocabulary_files(folder: Path) -> frozenset[str]:
    """A saved vocabulary is known by its layout, which neither tokenizers nor transformers writes."""
    config = folder / "tokenizer_config.json"
    settings = _read_json(config)
    as_saved = json.dumps(settings, ensure_ascii=False, indent=1, sort_keys=True) + "\n"
    if not settings or config.read_bytes() != as_saved.encode():
        return frozenset()
    spec = folder / "tokenizer.json"
    is_on_one_line = _is_plain_file(spec) and re.fullmatch(rb'\{"\w+": [^\n]*\}\n', spec.read_bytes())
    return frozenset({config.name, spec.name} if is_on_one_line else {config.name})


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if _is_plain_file(path) else None
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _checksum(path: Path) -> str:
    """The size and the CRC-32. One write checks its folder several times, so large files are read once."""
    stat = path.stat()
    state = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if state in _large_checksums:
        return _large_checksums[state]
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    checksum = f"{stat.st_size}:{crc:08x}"
    if stat.st_size >= LEAST_CACHED_BYTES:  # a small file can change again within one tick of the clock
        _large_checksums[state] = checksum
    return checksum
