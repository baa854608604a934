"""From a file's bytes to text: decompressed, decoded strictly, and with "\\n" for every line break."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from vocabmove._support.errors import VocabMoveError, VocabMoveWarning

BLOCK_BYTES = 2**18
MAX_TEXT = 2**27  # characters that are held at once: a line, a record, a paragraph or a whole JSON file

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz", ".zst", ".zstd"}
_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's, so it is tried first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DOCUMENTS = {
    rb"PK\x03\x04": "a zip archive, or an Office file. Unpack it, or save it as text or CSV",
    rb"\xd0\xcf\x11\xe0": "an Office file. Save it as text or CSV",
    rb"(?s).{257}ustar[\0 ]": "a tar archive. Unpack it, and read the folder",
    rb"%PDF-\d": "a PDF. Extract its text first",
}
_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|(?s:RIFF....WEBP)")
_CONTROLS = re.compile(rb"[\x00-\x06\x0e-\x19]")


class BinaryFileError(VocabMoveError):
    """The file is not text in any encoding."""


class DocumentError(BinaryFileError):
    """The file may hold text, but in a form that is not read."""


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The file's bytes. Compression is recognised by content, because downloads often misname it."""
    with path.open("rb") as file:
        head = file.peek(64)
        if re.match(rb"(\xef\xbb\xbf)?version https://git-lfs", head):
            raise VocabMoveError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        with _decompressor(head)(file) as stream:
            yield stream


def _decompressor(head: bytes) -> Callable[[Any], Any]:
    if head.startswith(b"\x1f\x8b"):
        return gzip.open
    if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", head):
        return bz2.open
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.open
    if re.match(rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18", head):  # pzstd begins with a frame that is skipped
        import pyarrow

        return partial(pyarrow.CompressedInputStream, compression="zstd")
    return nullcontext


def read_blocks(stream: Any, path: Path, encoding: str | None) -> Iterator[str]:
    """The text in blocks of whole lines."""
    head = stream.read(BLOCK_BYTES)
    encoding = _choose_encoding(head, path, encoding)
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line, offset = 1, 0
    held: list[str] = []  # the line that the last block left unfinished
    for data in chain([head], iter(lambda: stream.read(BLOCK_BYTES), b""), [b""]):
        offset += len(data)
        try:
            text = newlines.decode(decoder.decode(data, final=not data), final=not data)
        except UnicodeDecodeError as error:
            raise _undecodable(error, path, encoding, line, offset) from None
        except UnicodeError as error:
            raise VocabMoveError(f"{path} is not {encoding}: {error}. Pass another encoding=.") from None
        if "\0" in text:
            raise _binary(path, data, line + text.count("\n", 0, text.index("\0")))
        lines, newline, rest = text.rpartition("\n")
        require_short(
            sum(map(len, held)) + (text.index("\n") if newline else len(text)), path, f"line {line}"
        )
        if newline:
            yield _without_marks("".join([*held, lines, newline]))
            line += text.count("\n")
            held.clear()
        held.append(rest)
    if last := _without_marks("".join(held)):
        yield last


def split_lines(blocks: Iterator[str]) -> Iterator[str]:
    """Lines that end at "\\n" alone: str.splitlines would also cut at form feeds and U+2028."""
    return chain.from_iterable(map(io.StringIO, blocks))


def require_short(length: int, path: Path, what: str, advice: str = "Break it into shorter ones.") -> None:
    if length > MAX_TEXT:
        raise VocabMoveError(f"{path}: {what} is longer than the limit of {MAX_TEXT:,} characters. {advice}")


def _without_marks(lines: str) -> str:
    """Files that were joined end to end carry a byte-order mark at each seam."""
    return re.sub("(?m)^\ufeff+", "", lines) if "\ufeff" in lines else lines


def _choose_encoding(head: bytes, path: Path, asked: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    for signature, kind in _DOCUMENTS.items():
        if re.match(signature, head):
            raise DocumentError(f"{path} is a binary file: {kind}.")
    if _PICTURE.match(head):
        raise BinaryFileError(f"{path} is a binary file: a picture.")
    if asked is None:
        # This one legacy encoding is also valid UTF-8, so decoding would not catch it.
        if head.isascii() and (escape := re.search(rb"\x1b\$[B@]", head)):
            raise VocabMoveError(
                f'{path} is not UTF-8: byte {escape.start()} switches to Japanese. Try encoding="iso2022_jp".'
            )
        return "utf-8"
    if not asked.startswith("utf") and (text := _attempt(head, "utf-8")) and not text.isascii():
        warnings.warn(
            f"{path} looks like UTF-8, and encoding={asked!r} will garble it if so.", VocabMoveWarning, 2
        )
    return asked


def _attempt(data: bytes, encoding: str) -> str | None:
    """The text, if the data decode. They may stop in the middle of a character."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        return None


def _binary(path: Path, data: bytes, line: int) -> VocabMoveError:
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = _attempt(data, encoding) or ""
        # Both byte orders often decode, but only the right one has spaces or line breaks.
        if re.search(r"[ \n]", text) and not _CONTROLS.search(text.encode()):
            return VocabMoveError(
                f"{path} has zero bytes on line {line}, like {encoding[:6].upper()} with no byte-order mark. "
                f'Try encoding="{encoding}", which reads {text[:40]!r}.'
            )
    return BinaryFileError(
        f"{path} is a binary file, not text: line {line} holds zero bytes or other control codes. "
        "To leave it out, name the files you want with a glob such as 'folder/**/*.txt'."
    )


def _undecodable(error: UnicodeDecodeError, path: Path, encoding: str, line: int, end: int) -> VocabMoveError:
    data, at = bytes(error.object), error.start
    before = data[:at].decode(encoding, "ignore")
    line += len(re.findall("\r\n?|\n", before))
    place = f"{path} is not valid {encoding} at line {line} (byte {end - len(data) + at}, 0x{data[at]:02X})."
    if encoding.startswith(("utf-16", "utf-32")):
        return VocabMoveError(f"{place} It may be cut short or damaged; otherwise pass another encoding=.")
    if b"\0" in data or len(_CONTROLS.findall(data)) > len(data) / 50:
        return _binary(path, data, line)
    as_utf8 = data.decode("utf-8", "replace")
    faults = as_utf8.count("\ufffd")
    if encoding.startswith("utf-8") and len(re.findall("[^\0-\x7f]", as_utf8)) > 2 * faults:
        return VocabMoveError(
            f"{place} Other characters near it are UTF-8, so it is damaged or mixes encodings, and no "
            "encoding= reads all of it. Mend that line."
        )
    start = data.rfind(b"\n", 0, at) + 1
    guess = _guess_encoding(data[start:], tried=encoding)
    reading = data[start : at + 30].decode(guess, "ignore").partition("\n")[0][-50:]
    return VocabMoveError(
        f'{place} Try encoding="{guess}", which reads {reading!r}. If that is wrong, name the right one.'
    )


def _guess_encoding(data: bytes, tried: str) -> str:
    from charset_normalizer import from_bytes

    # In Western European text the accented letters stand apart. The detector often misjudges those.
    runs = re.findall(rb"[\x80-\xff]+", data)
    apart = sum(map(len, runs)) < min(1.5 * len(runs), 0.25 * len(data) + 2)
    guesses = ["utf-8", "cp1252"] if apart else ["utf-8"]
    guesses += [match.encoding for match in from_bytes(data.rpartition(b"\n")[0] or data)]
    usable = (guess for guess in guesses if codecs.lookup(guess).name != tried and _attempt(data, guess))
    return next(usable, "latin-1")
