"""JSON, JSON Lines, Parquet and Arrow files as records."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.corpus.columns import SAMPLE_ROWS, Reading, fold
from vocabmove.corpus.decoding import split_lines
from vocabmove.corpus.nested import Fields, Number, record_texts, with_chats_parsed
from vocabmove.corpus.plain import join_blocks

BATCH_ROWS = 1024
# NaN is an empty cell.
_parse = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None).decode


def read_json_texts(blocks: Iterator[str], reading: Reading, named_lines: bool) -> Iterator[str]:
    """Either kind is often saved under the other's suffix, so the first lines decide."""
    path = reading.path
    head = "".join(islice(blocks, 2))
    blocks = chain([head], blocks)
    first, _, rest = head.strip().partition("\n")
    is_document = first.strip() == "{" or first.startswith("[") or not named_lines
    if not is_document or (rest and _is_json(first)):
        lines = enumerate(split_lines(blocks), 1)
        records = ((number, _load(line, path, number)) for number, line in lines if not line.isspace())
        return record_texts(records, reading, "line")
    document = join_blocks(blocks, path, "Save it as JSON Lines, which streams.")
    unwrapped = _unwrap(_load(document, path, 1), reading.asked) if document.strip() else []
    return record_texts(enumerate(unwrapped, 1), reading, "record")


def read_parquet(stream: Any, reading: Reading) -> Iterator[str]:
    import pyarrow.parquet

    def batches(names: list[str] | None) -> Iterable[Any]:
        # Without these two options, whole row groups are read ahead and memory follows the file.
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        return file.iter_batches(BATCH_ROWS if names else SAMPLE_ROWS, columns=names)

    return _batch_texts(batches, reading, "Parquet")


def read_arrow(stream: Any, reading: Reading) -> Iterator[str]:
    """Arrow's stream format, which `datasets` saves, or its file format, which Feather is."""
    import pyarrow.ipc

    def batches(names: list[str] | None) -> Iterable[Any]:
        stream.seek(0)
        if stream.peek(6).startswith(b"ARROW1"):
            file = pyarrow.ipc.open_file(stream)
            found = map(file.get_batch, range(file.num_record_batches))
        else:
            found = pyarrow.ipc.open_stream(stream)
        return (batch.select(names) if names else batch for batch in found)

    return _batch_texts(batches, reading, "Arrow")


def _batch_texts(
    batches: Callable[[list[str] | None], Iterable[Any]], reading: Reading, kind: str
) -> Iterator[str]:
    """The first rows are read whole, and the rest in only the columns that those show to be needed."""
    import pyarrow

    def rows(names: list[str] | None, step: int) -> Iterator[Any]:
        for batch in batches(names):
            for start in range(0, len(batch), step):
                yield from map(with_chats_parsed, batch.slice(start, step).to_pylist())

    try:
        if sample := list(islice(rows(None, SAMPLE_ROWS), SAMPLE_ROWS)):
            fields = Fields(sample, reading)
            needed = list(filter(fields.is_needed, sample[0]))
            yield from fields.texts(enumerate(rows(needed, BATCH_ROWS), 1), "row")
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise VocabMoveError(f"{reading.path} is not a readable {kind} file: {error}") from None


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


def _unwrap(document: Any, asked: tuple[str, ...]) -> list[Any]:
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
    if lists and _outweighs_its_lists(document):
        return [document]
    if len(tables) == 1:
        is_named = any(document.get(name.partition(".")[0]) is tables[0] for name in asked)
        return [document] if is_named else tables[0]
    if lists and len(set(map(len, lists))) == 1:
        names = [name for name, value in document.items() if isinstance(value, list)]
        return [dict(zip(names, row, strict=True)) for row in zip(*lists, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdigit, values[0])):
            return [{name: cells.get(key) for name, cells in document.items()} for key in values[0]]
        return values
    return values if all(map(str.isdigit, document)) else [document]


def _outweighs_its_lists(document: dict[str, Any]) -> bool:
    """Whether this is one record with a few lists, such as its tags, and no wrapper round a table."""
    strings = sum(len(value) for value in document.values() if isinstance(value, str))
    return strings > sum(len(str(value[:SAMPLE_ROWS])) for value in document.values() if type(value) is list)
