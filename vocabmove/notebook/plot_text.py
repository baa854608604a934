"""Users' text on a plot: no mathtext, and no empty box where a font lacks a character."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.text import Text


def text_ticks(axis: Axis, labels: Sequence[str]) -> None:
    """Label the positions 0, 1, 2, ... of an axis."""
    drawn = list(map(drawable, labels))
    axis.set_ticks(range(len(drawn)), [text for text, _ in drawn])
    for tick, (_, font) in zip(axis.get_ticklabels(), drawn, strict=True):
        tick.set(**font)


def make_drawable(labels: Iterable[Text]) -> None:
    for label in labels:
        text, font = drawable(label.get_text())
        label.set(text=text, **font)


def drawable(text: str) -> tuple[str, dict[str, Any]]:
    """The text, and the Text properties that draw it. A character that no font has becomes its name."""
    from matplotlib import font_manager, rcParams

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
    from matplotlib import font_manager, ft2font

    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # removed since matplotlib listed it, or unreadable
        return frozenset()
    # Colour emoji fonts list characters that matplotlib cannot draw.
    drawn = font.scalable and ft2font.FaceFlags.COLOR not in font.face_flags
    return frozenset(font.get_charmap() if drawn else ())


@cache
def _family_with(code: int) -> str | None:
    from matplotlib import font_manager

    for family in _families():
        if code in _characters(font_manager.findfont(font_manager.FontProperties(family=[family]))):
            return family
    return None


@cache
def _families() -> list[str]:
    """Installed families with a regular face, sans-serif first. Last Resort draws only boxes."""
    from matplotlib import font_manager

    fonts = font_manager.fontManager.ttflist
    names = {font.name for font in fonts if (font.style, font.weight) == ("normal", 400)}
    usable = [name for name in names if "lastresort" not in name.lower().replace(" ", "")]
    return sorted(usable, key=lambda name: ("Sans" not in name, name))


def _name(letter: str) -> str:
    name = unicodedata.name(letter, "")
    is_picture = unicodedata.category(letter) == "So" and name
    return f"⟨{name.lower()}⟩" if is_picture else f"⟨U+{ord(letter):04X}⟩"
