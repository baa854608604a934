"""Reading a task: the user's prompts, each with its right answer and perhaps with choices."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import find_surrogate
from vocabmove.corpus.cells import Converted, Number, fold, is_number, listed
from vocabmove.corpus.files import require_encoding
from vocabmove.corpus.headers import Wanted
from vocabmove.corpus.tables import Table, table_format
from vocabmove.models.evaluation.prompts import as_chat

if TYPE_CHECKING:
    import pandas as pd

TaskSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any] | Sequence[Any]]"

# Each part's own name, then the names that well-known data sets give it.
NAMES = {
    "prompt": ("prompt", "messages", "question", "query", "instruction", "input", "text", "sentence"),
    "answer": (
        *("answer", "expected", "gold", "answerkey", "label", "category"),
        *("target", "output", "completion", "response"),
    ),
    "choices": ("choices", "options", "endings"),
}
MORE_PROMPT = ("context", "passage", "system")  # columns without which a question would be another
NAME_THEM = 'Head them `prompt` and `answer`, or name them: models.read_task(task, prompt="…", answer="…").'


class Question(NamedTuple):
    prompt: Any  # text, a chat, or a classifier's pair of texts
    answer: str
    choices: list[str]
    place: str  # for messages


def read_task(
    task: TaskSource,
    *,
    prompt: str | None = None,
    answer: str | None = None,
    choices: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """A task as `verdict` reads it: a row for each example, with its `prompt`, `answer` and `choices`.

    Use it to name columns or an encoding, or to edit or sample the examples. An answer that is a choice's
    letter, or its index from 0, becomes that choice's text.

    Args:
        task: A table's path, a DataFrame, or a list of dicts or of (prompt, answer) pairs.
        prompt: The column of texts or chats. By default `prompt`, or a usual name such as `question`.
        answer: The column of right answers. By default `answer`, or a usual name such as `label`.
        choices: The column of lists to choose from. By default `choices` or `options`, if there is one.
        encoding: A file's encoding. By default it is UTF-8, unless a byte-order mark says otherwise.

    >>> models.read_task([{"question": "Bread is", "options": ["baked", "mined"], "gold": 0}]).answer[0]
    'baked'
    """
    import pandas as pd

    given = {"prompt": prompt, "answer": answer, "choices": choices}
    found = read_questions(
        task, {part: str(name) for part, name in given.items() if name is not None}, encoding
    )
    return pd.DataFrame([each[:3] for each in found], columns=list(NAMES), dtype=object)


def read_questions(
    task: TaskSource, named: Mapping[str, str] | None = None, encoding: str | None = None
) -> list[Question]:
    named = named or {}
    records = [(place, _as_cells(record, place)) for place, record in _records(task, named, encoding)]
    if not records:
        raise VocabMoveError("The task has no examples.")
    columns = _find_columns(list(dict.fromkeys(name for _, cells in records for name in cells)), named)
    questions = [_question(cells, columns, place) for place, cells in records]
    if (last := questions[-1]).prompt in ("Total", "TOTAL", "Grand Total") and is_number(last.answer):
        raise VocabMoveError(f"{last.place} is a spreadsheet's total, and not an example. Remove it.")
    return resolve_answers(questions)


def resolve_answers(questions: list[Question], *, letters: bool = True) -> list[Question]:
    """Each answer as its choice's text. A way of giving answers that fits all the examples comes first."""
    readings = [_readings(each, letters) if each.choices else {} for each in questions]
    shared = {way for way in ("text", "index", "letter") if all(way in found for found in readings if found)}
    resolved = []
    for question, found in zip(questions, readings, strict=True):
        found = {way: found[way] for way in found if way in shared or not shared}
        if "text" in found and not isinstance(question.answer, Number):
            found = {"text": found["text"]}
        meant = set(found.values())
        if question.choices and len(meant) != 1:
            fault = "may be a text or an index among" if meant else "is not one of"
            ways = "its letter" if meant and letters else "its text" if meant else "its text or index from 0"
            raise VocabMoveError(
                f"{question.place}: the answer {question.answer!r:.60} {fault} "
                f"{listed(question.choices, 8)}. Give the right one by {ways}."
            )
        resolved.append(question._replace(answer=meant.pop()) if meant else question)
    return resolved


def _readings(question: Question, letters: bool) -> dict[str, str]:
    answer, choices = question.answer, question.choices
    alike = [each for each in choices if each == answer] or [c for c in choices if fold(c) == fold(answer)]
    found = {"text": alike[0]} if len(set(alike)) == 1 else {}
    if re.fullmatch(r"[0-9]{1,9}(\.0+)?", answer) and float(answer) < len(choices):
        found["index"] = choices[int(float(answer))]
    letter = re.fullmatch(r"\(?([a-z])[.)]?", answer.lower())
    if letters and letter and ascii_lowercase.index(letter[1]) < len(choices):
        found["letter"] = choices[ascii_lowercase.index(letter[1])]
    return found


def _records(task: Any, named: Mapping[str, str], encoding: str | None) -> Iterator[tuple[str, Any]]:
    if isinstance(task, str | os.PathLike):
        yield from _file_records(Path(task).expanduser(), named, encoding)
        return
    if encoding is not None:
        raise VocabMoveError("encoding= applies to a file, and this task is not a file's path.")
    if hasattr(task, "columns") and hasattr(task, "to_dict"):
        task = task.astype(object).where(task.notna(), None).to_dict("records")
    if isinstance(task, Mapping | bytes) or not isinstance(task, Iterable):
        raise VocabMoveError(
            f"The task must be a list of examples, a DataFrame or a file's path, not {type(task).__name__}."
        )
    yield from ((f"Example {at}", record) for at, record in enumerate(task))


def _file_records(path: Path, named: Mapping[str, str], encoding: str | None) -> Iterator[tuple[str, Any]]:
    if not os.path.isfile(path):
        raise VocabMoveError(
            f"The task {str(path)!r:.200} is not a file. Pass a path, or a list of examples."
        )
    require_encoding(encoding)
    wanted = Wanted((*named.values(), *NAMES["prompt"], *NAMES["answer"]), advice=NAME_THEM)
    try:
        table = Table(path, table_format(path, encoding, wanted) or ".csv", encoding, wanted)
        for number, record in table:
            if table.format in (".csv", ".xlsx"):  # whose cells do not say whether they are numbers
                record = {name: Number(c) if c.strip().isdigit() else c for name, c in record.items()}
            if record is not None:
                yield f"{path}: {table.place(number)}", record
    except VocabMoveError as error:
        if "encoding=" not in str(error):
            raise
        raise VocabMoveError(f"{error} A task's encoding= goes to models.read_task.") from None


def _as_cells(record: Any, place: str) -> dict[str, Any]:
    if isinstance(record, Mapping):
        return {fold(str(name)): _plain(value) for name, value in record.items()}
    if isinstance(row := _plain(record), list) and len(row) in (2, 3):
        return dict(zip(NAMES, row, strict=False))
    raise VocabMoveError(
        f"{place} must have a prompt and an answer, as a dict or as a pair, and is {record!r:.60}."
    )


def _plain(value: Any) -> Any:
    """Without NumPy's types, and with None for NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and value != value else value


def _find_columns(names: list[str], named: Mapping[str, str]) -> dict[str, str]:
    has, columns = f"The task has the columns {listed(names)}", {}
    free = [name for name in names if name not in map(fold, named.values())]
    for part, usual in NAMES.items():
        if part in named and fold(named[part]) not in names:
            raise VocabMoveError(f"{has}, and no {named[part]!r}.")
        found = [name for name in usual if name in free]
        if part in named or part in found:
            found = [fold(named.get(part, part))]
        elif part == "prompt" and found:
            found += [name for name in MORE_PROMPT if name in free]
        if len(found) > 1:
            raise VocabMoveError(
                f"{has}, and {listed(found)} may each hold the {part}. Join them in a column `{part}`, or "
                f"name one: models.read_task(task, {part}={found[0]!r})."
            )
        columns[part] = found[0] if found else ""
    if not columns["prompt"] or not (columns["answer"] or columns["prompt"] == "messages"):
        raise VocabMoveError(f"{has}, and needs its prompts and their answers. {NAME_THEM}")
    return columns


def _question(cells: dict[str, Any], columns: dict[str, str], place: str) -> Question:
    prompt, answer, choices = (cells.get(columns[part]) for part in NAMES)
    if isinstance(prompt, str) and re.match(r"""\s*\[\s*\{\s*['"](role|content)['"]""", prompt):
        prompt = _parsed(prompt, "the chat", place)
    if isinstance(prompt, list) and len(prompt) == 2 and all(isinstance(half, str) for half in prompt):
        prompt = tuple(_text(half, "prompt", place) for half in prompt)
    elif isinstance(prompt, list | Mapping):
        prompt = as_chat(prompt, f"{place}: the prompt")
        if not columns["answer"] and len(prompt) > 1 and prompt[-1]["role"] == "assistant":
            answer = prompt.pop().get("content")
    else:
        prompt = str(_text(prompt, "prompt", place))
    answer = _text(answer, "answer", place)
    answer = type(answer)(answer.strip())

    if not columns["choices"] and {"a", "b"} <= cells.keys() - set(columns.values()):  # a column a choice
        choices = [
            cells[name] for name in takewhile(lambda name: cells.get(name) not in (None, ""), "abcdefgh")
        ]
    if isinstance(choices, str):
        choices = _parsed(choices, "the choices", place) if choices.strip() else None
    if isinstance(choices, Mapping):  # each under its label, which the answer gives
        is_arc = {"label", "text"} <= choices.keys()
        pairs = zip(choices["label"], choices["text"], strict=False) if is_arc else choices.items()
        labelled = {str(label): _text(text, "choice", place) for label, text in pairs}
        answer, choices = str(labelled.get(answer, answer)).strip(), list(labelled.values())
    if choices is not None and (not isinstance(choices, list) or len(choices) == 1):
        raise VocabMoveError(f"{place}: the choices must be a list of two or more, not {choices!r:.60}.")
    return Question(prompt, answer, [_text(each, "choice", place).strip() for each in choices or ()], place)


def _text(value: Any, part: str, place: str) -> str:
    """A number stays marked as one, since it may be an index."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Number(int(value) if isinstance(value, float) and value.is_integer() else value)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise VocabMoveError(f"{place} has an empty {part}. Fill it in, or remove the example.")
    if isinstance(value, Converted):
        raise VocabMoveError(
            f"{place}: the {part} {value!r} is a date, formatted number, error or formula. Save it as text."
        )
    if not isinstance(value, str | bool) or find_surrogate(str(value)):
        raise VocabMoveError(f"{place}: the {part} must be one text or number, not {value!r:.60}.")
    return value if isinstance(value, Number) else str(value)


def _parsed(cell: str, what: str, place: str) -> Any:
    """A list in a cell is JSON, or Python if pandas wrote it."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return _plain(parse(cell.strip()))
    raise VocabMoveError(f'{place}: {what} must be a JSON list, such as ["a", "b"], not {cell!r:.60}.')
