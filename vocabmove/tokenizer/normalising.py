"""Normalising by a table of single characters, which is learned from the library and is much quicker."""

import re
from collections.abc import Callable

from vocabmove.tokenizer.splitting import require_short

# These rewrite one character, or one cluster of characters, at a time.
LOCAL = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer", "Nmt", "Precompiled"}
# Each of these is a cluster of its own beside any other, and no normal form composes it with the one before.
# They are the letters and signs of Latin, Greek, Cyrillic, Chinese, Japanese and Korean, without the marks.
INDEPENDENT = (
    r"\0-\x0c\x0e-\u02af\u0386-\u0482\u048a-\u052f\u1e00-\u1eff\u2000-\u200b\u2010-\u205f\u20a0-\u20bf"
    r"\u2190-\u27bf\u3000-\u3029\u3041-\u3096\u30a0-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff01-\uff5e"
)
_DEPENDENT = re.compile(f"[^{INDEPENDENT}]")
_STRETCH = re.compile(r".{1,65536}[!-~](?=[ -~])|.+?[!-~](?=[ -~])|.+", re.DOTALL)  # ends between clusters


class _Images(dict[int, str]):
    """What each character becomes, as a table for `str.translate`."""

    def __init__(self, normalise: Callable[[str], str]) -> None:
        self._normalise = normalise

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._normalise(chr(code)))


def by_table(normalise: Callable[[str], str]) -> Callable[[list[str]], list[str]]:
    """A local normaliser for many texts at once. They come back in another order."""
    images = _Images(normalise)
    of_ascii = [images[code] for code in range(128)]
    if not all(len(image) <= 1 and image.isascii() for image in of_ascii):
        return lambda texts: [normalise(require_short(text)) for text in texts]
    table = bytes(ord(image or "\0") for image in of_ascii) + bytes(range(128, 256))
    deleted = bytes(code for code, image in enumerate(of_ascii) if not image)
    changes_ascii = of_ascii != list(map(chr, range(128)))

    def normalise_one(text: str) -> str:
        if not _DEPENDENT.search(text):
            return text.translate(images)
        stretches = [text] if len(text) <= 2**16 else _STRETCH.findall(text)
        return "".join(map(normalise, map(require_short, stretches)))

    def normalise_all(texts: list[str]) -> list[str]:
        # "\r\n" is the one cluster of two ASCII characters.
        plain = [text for text in texts if text.isascii() and "\r" not in text]
        others = (
            [text for text in texts if not text.isascii() or "\r" in text] if len(plain) < len(texts) else []
        )
        if plain and changes_ascii:
            data = "\xff".join(plain).encode("latin-1")
            plain = data.translate(table, deleted).decode("latin-1").split("\xff")
        return plain + list(map(normalise_one, others))

    return normalise_all
