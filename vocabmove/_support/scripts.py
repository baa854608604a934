"""Unicode scripts: the writing system that a character belongs to."""

from functools import cache

from vocabmove._support.errors import VocabMoveError

COMMON = "Common"  # digits, punctuation and symbols, which all scripts share
INHERITED = "Inherited"  # combining marks, which take the script of the letter before them
_LANGUAGES = {
    "Chinese": ["Han"],
    "Japanese": ["Han", "Hiragana", "Katakana"],
    "Korean": ["Hangul"],
}


@cache
def script_of(character: str) -> str:
    """The script's name, such as Latin or Han. Python's own `unicodedata` lacks this property."""
    from fontTools import unicodedata

    name = unicodedata.script_name(unicodedata.script(character))
    return COMMON if name == "Unknown" else name


def scripts_in(text: str) -> set[str]:
    """The scripts that the text's letters are written in."""
    return set(map(script_of, text)) - {COMMON, INHERITED}


def scripts_named(name: object) -> list[str]:
    """The scripts that a user means by a name or an ISO 15924 code, in any case."""
    from fontTools import unicodedata

    if isinstance(name, str):
        if name.title() in _LANGUAGES:
            return _LANGUAGES[name.title()]
        if found := unicodedata.script_name(unicodedata.script_code(name, name.title()), None):
            return [found]
    raise VocabMoveError(
        f"{name!r} is not a Unicode script. Use names such as Latin, Cyrillic, Greek, Arabic, Devanagari, "
        "Han or Hangul."
    )
