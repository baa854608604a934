"""Tokens as pieces: some bytes, and what the spelling claims about where they sit in a word.

`</w>`, `##`, `Ġ`, `▁` and `<0x0A>` are all spellings of that. No other module interprets them.
"""

import codecs
import re
from collections.abc import Iterable
from typing import NamedTuple

ROLES = ("eos", "bos", "sep", "cls", "mask", "pad", "unk")  # a token with several goes by the earliest
KIN = {"eos": "sep", "sep": "eos", "bos": "cls", "cls": "bos"}  # roles that can stand in for each other


def _byte_names() -> tuple[str, ...]:
    """GPT-2's names: a printable byte is itself, and the others take the code points from 256 on."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = iter(range(256, 512))
    return tuple(chr(byte if byte in printable else next(spare)) for byte in range(256))


BYTE_NAMES = _byte_names()
FALLBACK_NAMES = tuple(f"<0x{byte:02X}>" for byte in range(256))
_NAMED_BYTES = codecs.charmap_build("".join(BYTE_NAMES))
_ALL_BYTE_NAMES = re.compile(f"[{re.escape(''.join(BYTE_NAMES))}]*")
_FALLBACK_BYTES = {name: bytes([byte]) for byte, name in enumerate(FALLBACK_NAMES)}

# WordPiece looks text up whole, so a word that begins with a literal `##` or `[UNK]` would be taken for a
# marker. Our WordPiece fits swap its first character for one that Unicode reserves for internal use.
ESCAPES = {"##": "\ufdd0", "[UNK]": "\ufdd1"}
_UNESCAPE = {ord(escape): literal[0] for literal, escape in ESCAPES.items()}


class Piece(NamedTuple):
    """`starts` and `ends` say whether the piece starts or ends a word. None means unsaid."""

    data: bytes
    starts: bool | None = None
    ends: bool | None = None
    role: str | None = None  # one of ROLES, or "reserved" for any other special token

    @property
    def spaced(self) -> bytes:
        """The bytes, after the space that starting a word stands for."""
        return b" " + self.data if self.starts else self.data

    def fits(self, starts: bool | None, ends: bool | None) -> bool:
        """Whether this piece can sit at that position without contradicting it."""
        return (starts is None or self.starts is None or starts == self.starts) and (
            ends is None or self.ends is None or ends == self.ends
        )


class Markers(NamedTuple):
    """How one vocabulary spells its pieces."""

    end: str = ""  # the suffix of a word's last piece
    inner: str = ""  # the prefix of every piece but a word's first
    space: str = ""  # how a space is written, or empty where whitespace is dropped
    byte_level: bool = False
    byte_fallback: bool = False
    whole_words: bool = False

    def read(self, token: str) -> Piece:
        """The piece that a token spells: `##est` is `est`, and does not start a word."""
        if self.is_fallback(token):
            return Piece(_FALLBACK_BYTES[token], False if self.space else None)
        if self.space:
            return self.literal(self.to_bytes(token))
        starts = ends = True if self.whole_words else None
        if self.inner:
            starts = token == self.inner or not token.startswith(self.inner)
            token = token if starts else token.removeprefix(self.inner)
        if self.end:
            ends = token.endswith(self.end)
            token = token.removesuffix(self.end)
        return Piece(self.to_bytes(token), starts, ends)

    def write(self, piece: Piece) -> str | None:
        """The spelling of a piece, or None if it holds part of a character and only bytes could say that."""
        data = piece.spaced if self.space else piece.data
        if self.byte_level:
            letters = name_bytes(data)
        elif (text := data.decode(errors="replace")).encode() == data:
            letters = text.replace(" ", self.space or " ")
        else:
            return None
        return self.inner * (piece.starts is False) + letters + self.end * bool(piece.ends)

    def literal(self, data: bytes) -> Piece:
        """The piece for bytes that carry no marker. Where spaces are kept, a leading one starts a word."""
        if not self.space:
            return Piece(data)
        if data[:1] == b" " and data[1:2].strip():
            return Piece(data[1:], True)
        return Piece(data, False)

    def read_added(self, content: str, *, whole_word: bool) -> Piece:
        """The piece for an added token, which is written as text. Only `▁` is a marker there."""
        data = self.to_text(content).encode()
        return Piece(data, True, True) if whole_word and not self.space else self.literal(data)

    def to_bytes(self, spelling: str) -> bytes:
        """The bytes behind letters as the model writes them, with no position marker."""
        if self.byte_level and _ALL_BYTE_NAMES.fullmatch(spelling):
            return codecs.charmap_encode(spelling, "strict", _NAMED_BYTES)[0]
        return self.to_text(spelling).encode()

    def to_text(self, normalised: str) -> str:
        """Undo the markers that a normaliser may write."""
        if self.space:
            return normalised if self.byte_level else normalised.replace(self.space, " ")
        return normalised if normalised.isascii() else normalised.translate(_UNESCAPE)

    def symbols(self, data: bytes) -> list[bytes]:
        """The smallest units that this vocabulary builds from: bytes, or else characters."""
        if self.byte_level:
            return [bytes([byte]) for byte in data]
        return [letter.encode(errors="surrogateescape") for letter in data.decode(errors="surrogateescape")]

    def letters_of(self, token: str) -> list[str]:
        """A token as the one-symbol tokens that merge into it."""
        if self.is_fallback(token):
            return [token]
        piece = self.read(token)
        head = self.inner if piece.starts is False else ""
        tail = self.end if piece.ends else ""
        letters = token.removeprefix(head).removesuffix(tail)
        if len(letters) < 2:
            return [token]
        spelled = [head + letters[0], *(self.inner + letter for letter in letters[1:])]
        return [*spelled[:-1], spelled[-1] + tail]

    def every_position(self, letters: Iterable[str]) -> list[str]:
        """Each letter's spelling at each position that this vocabulary tells apart."""
        heads, tails = dict.fromkeys(["", self.inner]), dict.fromkeys(["", self.end])
        letters = list(letters)
        return [head + letter + tail for head in heads for tail in tails for letter in letters]

    def glue(self, left: str, right: str) -> str:
        """The spelling of two merged tokens."""
        return left + right.removeprefix(self.inner)

    def join(self, left: str, right: str) -> str | None:
        """`glue`, or None if the result's letters would be mistaken for a marker."""
        token = self.glue(left, right)
        if self.end and token.endswith(self.end) and not right.endswith(self.end):
            return None
        if self.inner and token.startswith(self.inner) and not left.startswith(self.inner):
            return None
        if self.byte_fallback and any(map(self.is_fallback, (left, right, token))):
            return None
        return token

    def is_fallback(self, token: str) -> bool:
        """Whether the token is a byte's name, such as `<0x0A>`."""
        return self.byte_fallback and token in _FALLBACK_BYTES


def name_bytes(data: bytes) -> str:
    """Bytes under GPT-2's printable names."""
    return "".join([BYTE_NAMES[byte] for byte in data])


def spell(pieces: Iterable[Piece]) -> bytes:
    """The bytes of consecutive pieces, with a space wherever one of them marks a word's edge."""
    parts: list[bytes] = []
    ended = False
    for piece in pieces:
        parts.append(b" " + piece.data if ended or piece.starts else piece.data)
        ended = bool(piece.ends)
    return b"".join(parts)
