"""Reading a splitting pattern: which characters it tells apart, and which neighbours it looks at together.

A pattern is taken apart into atoms, such as `\\p{L}` or `[^\\r\\n]`, that each match one character. What an
atom means is left to the library. Only the structure around the atoms is read here, and only where Python's
`re` gives it the same meaning as the library's Oniguruma. Anything else raises `Unreadable`.
"""

import re
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import product
from typing import NamedTuple

ANY = r"[\s\S]"
MAX_ATOMS = 200

_MEMBER = r"\\.|[^\[\]\\]"
_ATOM = re.compile(
    rf"\[(?!\^?\])(?:{_MEMBER}|\[(?:{_MEMBER})+\])+\]"
    r"|\\(?:[pP]\{[^}]+\}|x\{[0-9a-fA-F]+\}|x[0-7][0-9a-fA-F]|u[0-9a-fA-F]{4}|[sSdDwWrntfv]|[^0-9A-Za-z])"
    r"|[^\\()\[\]{}|?*+^$]",
    re.DOTALL,
)
_GROUP = re.compile(r"\((\?(?:i?:|<?[=!])|(?![?*]))")
_REPEAT = re.compile(r"[?*+][?+]?|\{(?!0+(?:,0+)?\})(\d+)(?:,\d*)?\}")
_ANCHOR = re.compile(r"\\A|\\z|\$")
_AS_LOOKAROUND = {r"\A": f"(?<!{ANY})", r"\z": f"(?!{ANY})", "$": r"(?![^\n])"}
# Without case, one character can match two: ß is "ss", and ligatures are the rest.
_CASELESS = re.compile(r"(?!.*(?:s[st]|f[fil]))(?:[A-Za-z'|]|\[[A-Za-z]+\])+", re.IGNORECASE | re.ASCII)


class Unreadable(Exception):
    """Only the library can be trusted with this pattern or step."""


class _Part(NamedTuple):
    """A part of a pattern. The sets hold atoms."""

    python: str = ""  # for `re`, with `<n>` in place of the nth atom
    first: frozenset[str] = frozenset()  # those that may be tried on its first character
    last: frozenset[str] = frozenset()  # those that may take its last character
    certain: frozenset[str] = frozenset()  # a character of one of these is a match, whatever surrounds it
    may_be_empty: bool = True
    is_optional: bool = True  # it can always match nothing, which a lookahead cannot


class Pattern:
    """A regex of the library, as atoms and the ways in which they follow one another."""

    def __init__(self, source: str) -> None:
        self.atoms = [ANY]
        self.neighbours: set[tuple[str, str]] = set()  # atoms that one match may try on adjacent characters
        self._rest = source
        whole = _either(self._alternatives())
        if self._rest or whole.may_be_empty:
            raise Unreadable(source)
        self.certain, self._python = whole.certain, whole.python
        # Many patterns are one atom, alone or repeated. Those need no regex engine.
        self.lone_repeat = {"<1>": "", "<1>+": "+"}.get(whole.python)
        try:
            self.compile(lambda atom: "a")
        except (re.error, OverflowError) as error:
            raise Unreadable(source) from error

    def compile(self, spell: Callable[[str], str]) -> re.Pattern[str]:
        """The pattern as one group for Python's `re`, with each atom as `spell` writes it."""
        spelled = list(map(spell, self.atoms))
        return re.compile(re.sub(r"<(\d+)>", lambda found: spelled[int(found[1])], f"({self._python})"))

    def _take(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        if found := syntax.match(self._rest):
            self._rest = self._rest[found.end() :]
        return found

    def _alternatives(self, caseless: bool = False) -> list[_Part]:
        found = [_Part()]
        while self._rest and self._rest[0] != ")":
            if self._rest[0] == "|":
                self._rest = self._rest[1:]
                found.append(_Part())
            else:
                found[-1] = self._then(found[-1], self._repeated(self._item(caseless)))
        return found

    def _item(self, caseless: bool) -> _Part:
        if anchor := self._take(_ANCHOR):
            self._rest = _AS_LOOKAROUND[anchor[0]] + self._rest
        if group := self._take(_GROUP):
            return self._group(group[1])
        if not (found := self._take(_ATOM)) or len(self.atoms) > MAX_ATOMS:
            raise Unreadable(self._rest)
        atom = f"(?i:{found[0]})" if caseless else found[0]
        if atom not in self.atoms:
            self.atoms.append(atom)
        alone = frozenset([atom])
        return _Part(f"<{self.atoms.index(atom)}>", alone, alone, alone, False, False)

    def _group(self, kind: str) -> _Part:
        if kind == "?i:" and not _CASELESS.fullmatch(self._rest.partition(")")[0]):
            raise Unreadable(self._rest)
        options = self._alternatives(caseless=kind == "?i:")
        self._rest, inner = self._rest[1:], _either(options)  # the library has checked that ")" is there
        if kind in ("?=", "?!"):
            return _Part(f"({kind}{inner.python})", inner.first, is_optional=False)
        if kind in ("?<=", "?<!"):
            if any("(" in option.python.replace("(?:", "") for option in options):
                raise Unreadable(inner.python)  # it looks around in turn
            self._link(inner.last, [ANY])
            # Python looks behind by one width at a time.
            each = ("|" if kind == "?<=" else "").join(f"({kind}{option.python})" for option in options)
            return _Part(f"(?:{each})", is_optional=False)
        return inner._replace(python=f"(?:{inner.python})")

    def _repeated(self, part: _Part) -> _Part:
        if not (repeat := self._take(_REPEAT)):
            return part
        sign, possessive = repeat[0], repeat[0][1:] == "+"
        # The two engines part ways on empty repeats, and early Python 3.11 fails on possessive groups.
        if part.may_be_empty or (possessive and part.python[0] == "("):
            raise Unreadable(sign)
        least = int(repeat[1] or sign[0] == "+")
        if sign[0] != "?":
            self._link(part.last, part.first)
        part = part._replace(
            python=part.python + sign,
            certain=part.certain if least <= 1 else frozenset(),
            may_be_empty=not least,
            is_optional=not least and not possessive,
        )
        if repeat[1] and self._rest[:1] == "+":  # to Oniguruma, this repeats the repeat
            return self._repeated(part._replace(python=f"(?:{part.python})"))
        return part

    def _then(self, head: _Part, tail: _Part) -> _Part:
        self._link(head.last, tail.first)
        none: frozenset[str] = frozenset()
        return _Part(
            head.python + tail.python,
            head.first | (tail.first if head.may_be_empty else none),
            tail.last | (head.last if tail.may_be_empty else none),
            (head.certain if tail.is_optional else none) | (tail.certain if head.is_optional else none),
            head.may_be_empty and tail.may_be_empty,
            head.is_optional and tail.is_optional,
        )

    def _link(self, before: Iterable[str], after: Iterable[str]) -> None:
        self.neighbours.update(product(before, after))


def _either(options: list[_Part]) -> _Part:
    def either(one: _Part, other: _Part) -> _Part:
        return _Part(
            f"{one.python}|{other.python}",
            one.first | other.first,
            one.last | other.last,
            one.certain | other.certain,
            one.may_be_empty or other.may_be_empty,
            one.is_optional or other.is_optional,
        )

    return reduce(either, options)
