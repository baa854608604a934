"""Users' text on a plot: no mathtext, and no empty box where a font lacks a character."""

import unicodedata
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams

_COLOUR_FACE = 1 << 14  # FreeType's FT_FACE_FLAG_COLOR


def drawable(text: str) -> tuple[str, dict[str, Any]]:
    """The text, and the Text properties that draw it. A character that no font has becomes its name."""
    families = list(rcParams["font.family"])
    usual = font_manager.findfont(font_manager.FontProperties())
    # Without a left-to-right mark in front, `</w>` after an Arabic word would be drawn mirrored.
    letters = ["\u200e"] if any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text) else []
    for letter in text:
        family = "" if letter == "\n" or ord(letter) in _characters(usual) else _family_with(ord(letter))
        if family and family not in families:
            families.append(family)
        letters.append(_name(letter) if family is None else letter)
    return "".join(letters), {"fontfamily": families, "parse_math": False, "usetex": False}


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # removed since matplotlib listed it, or unreadable
        return frozenset()
    # Colour emoji fonts list characters that matplotlib cannot draw.
    flags: Any = getattr(font.face_flags, "value", font.face_flags)  # a plain int before matplotlib 3.10
    drawn = font.scalable and not flags & _COLOUR_FACE
    return frozenset(font.get_charmap() if drawn else ())


@cache
def _family_with(code: int) -> str | None:
    for family in _families():
        if code in _characters(font_manager.findfont(font_manager.FontProperties(family=[family]))):
            return family
    return None


@cache
def _families() -> list[str]:
    """Installed families with a regular face, sans-serif first. Last Resort draws only boxes."""
    fonts = font_manager.fontManager.ttflist
    names = {font.name for font in fonts if (font.style, font.weight) == ("normal", 400)}
    usable = [name for name in names if "lastresort" not in name.lower().replace(" ", "")]
    return sorted(usable, key=lambda name: ("Sans" not in name, name))


def _name(letter: str) -> str:
    name = unicodedata.name(letter, "")
    is_picture = unicodedata.category(letter) == "So" and name
    return f"⟨{name.lower()}⟩" if is_picture else f"⟨U+{ord(letter):04X}⟩"
