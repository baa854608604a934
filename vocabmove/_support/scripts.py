"""Unicode scripts: the writing system that a character belongs to."""

from collections.abc import Collection
from functools import cache

from vocabmove._support.errors import VocabMoveError

COMMON = "Common"  # digits, punctuation and symbols, which all scripts share
INHERITED = "Inherited"  # combining marks, which take the script of the letter before them
_FIRST_PICTURE = "\u2190"  # arrows, mathematics, boxes and emoji follow the punctuation and currency signs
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


def is_written_in(character: str, scripts: Collection[str]) -> bool:
    """Whether it is a letter of these scripts, or a digit, mark or punctuation that goes with them."""
    from fontTools import unicodedata

    if script_of(character) not in {COMMON, INHERITED}:
        return script_of(character) in scripts
    users = {unicodedata.script_name(code) for code in unicodedata.script_extension(character)}
    return character < _FIRST_PICTURE or not (users - {COMMON, INHERITED}).isdisjoint(scripts)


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
