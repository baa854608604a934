"""The one table reader: a file of any format as numbered records. Corpora and term lists both use it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.cells import Number, fold
from vocabmove.corpus.delimited import find_delimiter, read_rows
from vocabmove.corpus.files import (
    NotTextError,
    join_blocks,
    open_bytes,
    read_blocks,
    read_lines,
    split_lines,
    suffixes,
)
from vocabmove.corpus.headers import SAMPLE_ROWS, Wanted, rows_as_records
from vocabmove.corpus.workbooks import read_sheet

Records = Iterator[tuple[int, Any]]  # each with its line, or its number where the format has no lines

COMMENT = re.compile(r"#\s|```\w*\s*$")  # in a term list: a remark, or a fence that was pasted from Markdown
_VAGUE_SUFFIXES = ("", ".txt", ".text", ".dat", ".data", ".log")  # tables are saved under these too
_ARCHIVES = re.compile(r"\.(zip|tar|tgz|7z|rar)")
_DOCUMENTS = re.compile(r"\.(pdf|docx?|rtf|od[tsp]|pptx?|xlsb?|epub|pages|numbers)")
# NaN is an empty cell.
_parse = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None).decode


@dataclass
class Table:
    path: Path
    format: str  # a key of READERS
    encoding: str | None
    wanted: Wanted
    # Set once the first records are seen, so that a columnar file need not read the other columns.
    needed: list[str] | None = None

    def __iter__(self) -> Records:
        return READERS[self.format](self)

    def place(self, number: int) -> str:
        return f"{'line' if self.format in ('.csv', '.jsonl') else 'row'} {number}"


def table_format(path: Path, encoding: str | None, wanted: Wanted, *, by_content: bool = True) -> str | None:
    """The suffix that the table has or ought to have, or None for plain text."""
    with suppress(OSError):  # reading reports it
        if path.stat().st_size < 200 and path.read_bytes().startswith(b"version https://git-lfs"):
            raise VocabMoveError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    suffix, _ = suffixes(path)
    if suffix in FORMATS:
        return FORMATS[suffix]
    if _ARCHIVES.fullmatch(suffix):
        raise NotTextError(f"{path} is an archive. Unpack it, and read its files.")
    if _DOCUMENTS.fullmatch(suffix):
        raise NotTextError(f"{path} is a PDF or an Office file. Save it as text, CSV or .xlsx.")
    start = next(read_blocks(path, encoding), "")
    if not by_content or (suffix not in _VAGUE_SUFFIXES and not wanted.terms):
        return None
    head = list(islice(_without_comments(split_lines([start]), wanted), 40))
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', start):
        filled = [line for line in head if line.strip()]
        if len(filled) > 1 and all(map(_is_json, filled[:3])):
            return ".jsonl"
        if _is_json(start, or_its_start=True):
            return ".json"
    return ".csv" if find_delimiter(head, wanted, may_be_prose=True) else None


def _without_comments(lines: Iterator[str], wanted: Wanted) -> Iterator[str]:
    return ("\n" if COMMENT.match(line) else line for line in lines) if wanted.terms else lines


def _read_csv(table: Table) -> Records:
    lines = _without_comments(read_lines(table.path, table.encoding), table.wanted)
    return rows_as_records(read_rows(lines, table.path, table.wanted), table.path, table.wanted)


def _read_json(table: Table) -> Records:
    """JSON and JSON Lines are often saved under each other's suffix, so the first line decides."""
    blocks = read_blocks(table.path, table.encoding)
    head = "".join(islice(blocks, 2))
    blocks = chain([head], blocks)
    first, _, rest = head.strip().partition("\n")
    is_document = first.strip() == "{" or first.startswith("[") or table.format == ".json"
    if not is_document or (rest and _is_json(first)):
        lines = enumerate(split_lines(blocks), 1)
        return ((number, _load(line, table.path, number)) for number, line in lines if not line.isspace())
    document = join_blocks(blocks, table.path, "Save it as JSON Lines, which streams.")
    return enumerate(_unwrap(_load(document, table.path, 1), table.wanted.names) if first else [], 1)


def _is_json(text: str, *, or_its_start: bool = False) -> bool:
    try:
        _parse(text)
    except json.JSONDecodeError as error:
        return or_its_start and error.pos >= len(text.rstrip())
    except RecursionError:
        return False
    return True


def _load(text: str, path: Path, line: int) -> Any:
    try:
        return _parse(text.rstrip())
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1} is not valid JSON ({error.msg}: column {error.colno})"
    except RecursionError:
        place = f"the JSON that starts on line {line} is nested too deeply"
    raise VocabMoveError(f"{path}: {place}. Mend or remove it.")


def _unwrap(document: Any, asked: tuple[str, ...]) -> list[Any]:
    """The records of a JSON document, in the layouts that pandas, `datasets` and web APIs write."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= lists.keys():
        names = list(map(str, lists["columns"]))
        return [
            dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in lists["data"]
        ]
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdigit, values[0])):
            return [{name: cells.get(key) for name, cells in document.items()} for key in values[0]]
        return values
    # One list of records in a wrapper, unless the wrapper holds more text than they do.
    tables = [name for name, value in lists.items() if value and isinstance(value[0], dict)]
    if len(tables) == 1 and tables[0] not in (name.partition(".")[0] for name in asked):
        records, beside = lists[tables[0]], sum(len(value) for value in values if isinstance(value, str))
        if "text" not in map(fold, document) and len(str(records[:SAMPLE_ROWS])) > beside:
            return records
    elif len(lists) == len(values) and len(set(map(len, values))) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*values, strict=True)]
    return values if all(map(str.isdigit, document)) else [document]


def _read_parquet(table: Table) -> Records:
    import pyarrow.parquet

    with open_bytes(table.path) as stream:
        # Without these two options, whole row groups are read ahead and memory follows the file.
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        yield from islice(_batch_rows(file.iter_batches(SAMPLE_ROWS), table), SAMPLE_ROWS)
        batches = file.iter_batches(5 * SAMPLE_ROWS, columns=_needed(file.schema_arrow.names, table))
        yield from islice(_batch_rows(batches, table), SAMPLE_ROWS, None)


def _read_arrow(table: Table) -> Records:
    """Arrow's stream format, which `datasets` saves, or its file format, which Feather is."""
    import pyarrow.ipc

    with open_bytes(table.path) as stream:
        try:
            file = pyarrow.ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
        except pyarrow.ArrowInvalid:
            stream.seek(0)
            batches = pyarrow.ipc.open_stream(stream)
        yield from _batch_rows(batches, table)


def _batch_rows(batches: Any, table: Table) -> Records:
    parts = (batch.slice(at, SAMPLE_ROWS) for batch in batches for at in range(0, len(batch), SAMPLE_ROWS))
    rows = (part.select(_needed(part.schema.names, table)).to_pylist() for part in parts)
    return enumerate(chain.from_iterable(rows), 1)


def _needed(names: list[str], table: Table) -> list[str]:
    return [
        name for name in names if any(f"{each}.".startswith(f"{name}.") for each in table.needed or names)
    ]


READERS: dict[str, Callable[[Table], Records]] = {
    ".csv": _read_csv,
    ".xlsx": lambda table: rows_as_records(read_sheet(table.path, table.wanted), table.path, table.wanted),
    ".json": _read_json,
    ".jsonl": _read_json,
    ".parquet": _read_parquet,
    ".arrow": _read_arrow,
}
FORMATS = {suffix: suffix for suffix in READERS}  # by suffix
FORMATS |= {".tsv": ".csv", ".tab": ".csv", ".xlsm": ".xlsx", ".ndjson": ".jsonl"}
FORMATS |= {".pq": ".parquet", ".feather": ".arrow"}
