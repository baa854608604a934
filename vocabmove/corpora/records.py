"""JSON, JSON Lines and Parquet: one text a record."""

import json
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning
from vocabmove._support.texts import find_surrogate
from vocabmove.corpora.columns import SAMPLE_ROWS, choose_column, fold
from vocabmove.corpora.decoding import split_lines
from vocabmove.corpora.plain import join_blocks

# A number stays as it was written, as it would in a CSV file; NaN is an empty cell.
_parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
_ABSENT = object()


def read_json_texts(
    blocks: Iterator[str], path: Path, column: str | None, named_lines: bool
) -> Iterator[str]:
    """Either kind is often saved under the other's suffix, so the first lines decide."""
    head = "".join(islice(blocks, 2))
    blocks = chain([head], blocks)
    first, _, rest = head.strip().partition("\n")
    is_document = first.strip() == "{" or first.startswith("[") or not named_lines
    if not is_document or (rest and _is_json(first)):
        lines = enumerate(split_lines(blocks), 1)
        records = ((number, _load(line, path, number)) for number, line in lines if not line.isspace())
        return _texts(records, path, column, "line")
    document = join_blocks(blocks, path, "Save it as JSON Lines, which streams.")
    return _texts(
        enumerate(_unwrap(_load(document, path, 1)) if document.strip() else [], 1), path, column, "record"
    )


def read_parquet(stream: Any, path: Path, column: str | None) -> Iterator[str]:
    import pyarrow
    import pyarrow.parquet

    try:
        # Without these two options, whole row groups are read ahead and memory follows the file.
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        if not (sample := next(file.iter_batches(SAMPLE_ROWS), None)):
            return
        name = _choose([_flatten(row) for row in sample.to_pylist()], path, column)
        rows = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(1024, columns=[name]))
        yield from _texts(enumerate(rows, 1), path, name, "row")
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise VocabMoveError(f"{path} is not a readable Parquet file: {error}") from None


def _is_json(text: str) -> bool:
    try:
        _parse(text)
    except (ValueError, RecursionError):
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


def _unwrap(document: Any) -> list[Any]:
    """The records of a JSON document, in the layouts that pandas, `datasets` and web APIs write."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    lists = [value for value in values if isinstance(value, list)]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        with_names = [str(name) for name in document["columns"]]
        return [
            dict(zip(with_names, row, strict=False)) if isinstance(row, list) else row
            for row in document["data"]
        ]
    if any(fold(name) == "text" and isinstance(value, str) for name, value in document.items()):
        return [document]
    if len(tables) == 1:
        return tables[0]
    if lists and len(set(map(len, lists))) == 1:
        names = [name for name, value in document.items() if isinstance(value, list)]
        return [dict(zip(names, row, strict=True)) for row in zip(*lists, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdigit, values[0])):
            return [{name: cells.get(key) for name, cells in document.items()} for key in values[0]]
        return values
    return values if all(map(str.isdigit, document)) else [document]


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields under dotted names, such as "article.text"."""
    flat = {}
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            flat.update(_flatten(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value
    return flat


def _choose(records: list[dict[str, Any]], path: Path, column: str | None) -> str:
    names = list(dict.fromkeys(chain.from_iterable(records)))
    # Spellings that differ only in case are one field, unless a record has both.
    if all(len({fold(name) for name in record}) == len(record) for record in records):
        names = list({fold(name): name for name in names}.values())
    rows = [[record.get(name) for name in names] for record in records]
    return names[choose_column(names, rows, path, column)]


def _texts(records: Iterable[tuple[int, Any]], path: Path, column: str | None, unit: str) -> Iterator[str]:
    records = iter(records)
    first = list(islice(records, SAMPLE_ROWS))
    sample = [_flatten(record) for _, record in first if isinstance(record, dict)]
    name = _choose(sample, path, column) if sample else None
    skipped, first_skipped = 0, 0
    for number, record in chain(first, records):
        text = _field(record, name) if name is not None and isinstance(record, dict) else record
        if text is _ABSENT:
            skipped, first_skipped = skipped + 1, first_skipped or number
        elif not isinstance(text, str | None):
            field = f" under {name!r}" if text is not record else ""
            raise VocabMoveError(
                f"{path}: {unit} {number} holds a {type(text).__name__}{field}, not a string. "
                "Name another column=, or build the texts yourself and pass them as a list or a generator."
            )
        elif text:
            if not text.isascii() and (surrogate := find_surrogate(text)):
                raise VocabMoveError(
                    f"{path}: {unit} {number} holds a lone surrogate, {surrogate}, which is half of a "
                    "character. Mend or remove it."
                )
            yield text
    if skipped:
        warnings.warn(
            f"{path}: skipped {skipped} record(s) without {name!r}, from {unit} {first_skipped}.",
            VocabMoveWarning,
            2,
        )


def _field(record: dict[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    flat = _flatten(record)
    if name in flat:
        return flat[name]
    for key, value in flat.items():
        if fold(key) == fold(name) or (value is None and name.startswith(f"{key}.")):
            return value
    return _ABSENT
