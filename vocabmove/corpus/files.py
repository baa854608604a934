"""A local file as text: decompressed, decoded strictly, and with "\\n" for every line break."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import webencodings

from vocabmove._support.errors import VocabMoveError

BLOCK_BYTES = 2**18
MAX_TEXT = 2**27  # characters that are held at once: a line, a record, a paragraph or a whole JSON file


class IsUtf8Error(VocabMoveError):
    """Another encoding was named for a file that is UTF-8."""


class NotTextError(VocabMoveError):
    """The file is an archive, a document or binary. In a folder it is skipped, with a warning."""


def require_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)  # unlike codecs.lookup, this refuses "hex"
    except (LookupError, TypeError, ValueError):
        raise VocabMoveError(
            f"encoding={encoding!r} is not a text encoding. Examples are 'utf-8', 'cp1252' and 'shift_jis'."
        ) from None


def suffixes(path: Path) -> tuple[str, str | None]:
    """The suffix that says what the file holds, in lower case, and its compression."""
    from fsspec.utils import infer_compression

    # fsspec would read only the first file of a zip archive.
    compression = None if path.suffix.lower() == ".zip" else infer_compression(path.name)
    return (Path(path.stem) if compression else path).suffix.lower(), compression


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The decompressed file. Whatever goes wrong while it is read becomes an error that names it."""
    from fsspec import core, filesystem

    try:
        # fsspec.open would take some names for URLs or globs.
        with core.OpenFile(filesystem("file"), str(path.absolute()), compression="infer") as stream:
            yield stream
    except (VocabMoveError, MemoryError):
        raise
    except Exception as error:  # each decompressor and each format's library has classes of its own
        reason = getattr(error, "strerror", None)
        reason = reason or f"it is damaged or cut short, or is not what its suffix says ({error})"
        raise VocabMoveError(f"Could not read {path}: {reason}.") from error


def read_blocks(path: Path, encoding: str | None, start: int = 0, stop: int = 2**62) -> Iterator[str]:
    """The text between two bytes, in blocks of whole lines."""
    codec = codecs.lookup(encoding or "utf-8")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    held: list[str] = []  # the line that the last block left unfinished
    with open_bytes(path) as stream:
        stream.seek(start)
        chunks: Iterator[bytes] = iter(lambda: stream.read(min(BLOCK_BYTES, stop - stream.tell())), b"")
        if not codec.name.startswith("utf"):
            chunks = _unless_utf8(chunks, path, codec.name)
        try:
            decoded, _ = webencodings.iter_decode(chunks, webencodings.Encoding(codec.name, codec), "strict")
            for text in map(newlines.decode, decoded):
                if "\0" in text:
                    raise _binary(path, line + text.count("\n", 0, text.index("\0")))
                lines, newline, rest = text.rpartition("\n")
                length = sum(map(len, held)) + (text.index("\n") if newline else len(text))
                require_short(length, path, f"line {line}")
                if newline:
                    yield _without_marks("".join([*held, lines, newline]))
                    line += text.count("\n")
                    held.clear()
                held.append(rest)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "ignore")
            line += newlines.decode(before, final=True).count("\n")
            if b"\0" in error.object and not error.encoding.startswith("utf-16"):
                raise _binary(path, line) from None
            near = before.rpartition("\n")[2][-30:]
            raise VocabMoveError(
                f"{path} is not valid {encoding or error.encoding.upper()} at line {line}, after {near!r} "
                f'({error.reason}). Unless it is damaged or cut short, name its encoding: encoding="cp1252" '
                'is usual for Western European text, "cp1251" for Russian and "shift_jis" for Japanese.'
            ) from None
    if last := _without_marks("".join(held) + newlines.decode("", final=True)):
        yield last


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    return split_lines(read_blocks(path, encoding))


def split_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Lines that end at "\\n" alone: str.splitlines would also cut at form feeds and U+2028."""
    return chain.from_iterable(map(io.StringIO, blocks))


def join_blocks(blocks: Iterable[str], path: Path, advice: str) -> str:
    held, length = [], 0
    for block in blocks:
        held.append(block)
        length += len(block)
        require_short(length, path, "the file", advice)
    return "".join(held)


def require_short(length: int, path: Path, what: str, advice: str = "Break it into shorter ones.") -> None:
    if length > MAX_TEXT:
        raise VocabMoveError(f"{path}: {what} is longer than the limit of {MAX_TEXT:,} characters. {advice}")


def _unless_utf8(chunks: Iterator[bytes], path: Path, encoding: str) -> Iterator[bytes]:
    """Almost any bytes are valid in an old encoding, so a wrong one would garble UTF-8 with no error."""
    for chunk in chunks:
        with suppress(UnicodeDecodeError):
            if not chunk.startswith(codecs.BOM_UTF8) and not codecs.utf_8_decode(chunk)[0].isascii():
                raise IsUtf8Error(f"{path} is UTF-8, not {encoding}. Read it without encoding=.")
        yield chunk
        if not chunk.isascii():
            yield from chunks


def _without_marks(lines: str) -> str:
    """Files that were joined end to end carry a byte-order mark at each seam."""
    return re.sub("(?m)^\ufeff+", "", lines) if "\ufeff" in lines else lines


def _binary(path: Path, line: int) -> VocabMoveError:
    error = VocabMoveError if suffixes(path)[0] in (".txt", ".md") else NotTextError
    return error(
        f"{path} is a binary file, not text: it holds zero bytes (line {line}). If it is compressed, end its "
        "name in .gz, .bz2, .xz or .zst. If it is UTF-16 with no byte-order mark, pass "
        'encoding="utf-16-le" or "utf-16-be". If it is UTF-32, save it as UTF-8. Otherwise remove them.'
    )
